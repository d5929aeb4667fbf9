"""What a set of simulations holds, and where each number of one simulation lies in its row."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from msgspec import UNSET, Struct, UnsetType, ValidationError, convert
from msgspec.structs import replace

from amortix.spec.arrays import Floats
from amortix.spec.cards import Card, Limits
from amortix.spec.declarations import (
    MOST_CELLS,
    MOST_JOINT,
    MOST_POINTS,
    MOST_VARIABLES,
    Encoder,
    by_name,
    check_storable,
    check_variables,
    covariates_of,
    encoder_of,
    listed,
    most_observations,
    most_trials,
)
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Covariate, Variable, base_name
from amortix.spec.wire import Token

FORMAT_VERSION = 2


class Schema(Struct, frozen=True, kw_only=True):
    """A row holds each latent and setting, then for each data variable its `points` values and their covariates.

    Trials instead come one after another, each with its outputs and then its covariates. A category is its label's
    position, a value that was not observed is NaN, and an independent row's outcome of NaN is infinity. The last
    `failed` rows are simulations that failed, of which only the latents and settings mean anything.
    """

    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    variables: tuple[Variable, ...]
    limits: Limits
    points: tuple[int, ...]
    failed: int = 0
    example: tuple[dict[str, Any], ...] | UnsetType = UNSET
    is_focused: bool | UnsetType = UNSET  # The latents fill only a region of their prior.

    def __post_init__(self) -> None:
        check_variables(self.variables)
        if len(self.name) > 200 or len(self.description) > 2000 or not (self.name + self.description).isprintable():
            raise InvalidInput("use one line of text: up to 200 characters for a name, 2000 for a description", "name")
        is_whole = len(self.points) == len(self.data) and min(self.points) >= 1
        # A table also holds the rows that are predicted.
        most = 2 * MOST_CELLS if is_whole and self.encoder == "pooled" else MOST_POINTS
        if not is_whole or sum(self.points) > most:
            raise InvalidInput(f"each data variable needs a point or more, and {most} at most in all", "points")
        if self.trials and len(set(self.points)) > 1:
            raise InvalidInput("the outputs of trials are equally long", "points")
        if self.encoder != "pooled" and any(v.nan_is_outcome for v in self.variables):
            raise InvalidInput("NaN is an outcome only in independent rows", "variables")
        limits = self.limits
        self._check_count(len(self.data))
        most = most_observations(self.variables, self.points)
        if limits.max_observations > most or limits.max_joint > MOST_JOINT:
            raise InvalidInput(
                f"a model of such data takes at most {most} observations, and {MOST_JOINT} values jointly", "limits"
            )
        if limits.max_observations > sum(self.points) or limits.max_prior_strength > 10**6:
            raise InvalidInput("the limits promise more than these simulations can teach", "limits")
        if self.example:
            self._check_example()

    def _check_example(self) -> None:
        try:
            tokens = convert(self.example, list[Token])
        except ValidationError as error:
            raise InvalidInput(f'give tokens, such as [{{"var": "y", "value": 0.3}}]: {error}', "example") from None
        names = [token.var for token in tokens if not token.rows]
        if unknown := set(names) - {v.name for v in self.variables}:
            raise InvalidInput(f"{min(unknown)!r:.80} is not declared", "example")
        least, most = self.limits.min_observations, self.limits.max_observations
        data = {v.name for v in self.data}
        observations = sum(name in data for name in names)
        in_rows = sum(len(column) for token in tokens for name, column in (token.rows or {}).items() if name in data)
        if not least <= observations + in_rows <= most or len(names) > observations + len(self.parameters):
            raise InvalidInput(f"give {least} to {most} observations, and other variables once at most", "example")

    def _check_count(self, count: int) -> None:
        if count > MOST_VARIABLES and self.encoder != "fixed":
            raise InvalidInput(f"only data of a fixed shape can make over {MOST_VARIABLES} variables", "variables")

    def check_trainable(self) -> None:
        """A network takes fewer latents and settings than can be simulated."""
        if len(self.parameters) > MOST_VARIABLES:
            raise InvalidInput(f"a model has at most {MOST_VARIABLES} latents and settings", "variables")
        self._check_count(len(self.variables))

    def check_storable(self) -> None:
        """Stored simulations have fixed ranges."""
        check_storable(self.variables)
        if unbounded := [c.name for c in self.covariates if c.bounds is None]:
            raise InvalidInput("give the covariate's bounds (low, high), or its values", unbounded[0])

    @property
    def parameters(self) -> list[Variable]:
        return [v for v in self.variables if v.role != "data"]

    @property
    def data(self) -> list[Variable]:
        return [v for v in self.variables if v.role == "data"]

    @property
    def order_of_outputs(self) -> str:
        """For a message about a value that may be another output's."""
        names = by_name(self.data)
        return f". Outputs are read in the declared order: {listed(names)}" * (len(names) > 1)

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        return covariates_of(self.variables)

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self.variables, self.points)

    @property
    def trials(self) -> int:
        """The most rows of a data set, or 0 unless they were declared as `trials`."""
        return most_trials(self.variables)

    @property
    def width(self) -> int:
        if self.trials:
            return len(self.parameters) + self.points[0] * (len(self.points) + len(self.covariates))
        sizes = (count * (1 + len(v.covariates)) for v, count in zip(self.data, self.points, strict=True))
        return len(self.parameters) + sum(sizes)

    def untrained_card(self) -> Card:
        """Enough to read data by, before there is a model."""
        network = {"encoder": self.encoder}
        return Card(name=self.name, variables=self.variables, limits=self.limits, scaling={}, network=network)

    def series(self, rows: Floats) -> Iterator[tuple[Variable, Floats, Floats]]:
        """Each data variable, with views of its values [rows, points] and covariates [rows, points, covariates]."""
        if self.trials:
            table = self.table(rows)
            yield from ((v, table[..., i], table[..., len(self.points) :]) for i, v in enumerate(self.data))
            return
        start = len(self.parameters)
        for variable, count in zip(self.data, self.points, strict=True):
            middle = start + count
            end = start + count * (1 + len(variable.covariates))
            x = rows[:, middle:end].reshape(len(rows), count, len(variable.covariates))
            yield variable, rows[:, start:middle], x
            start = end

    def table(self, rows: Floats) -> Floats:
        """Of independent rows: a view [rows, points, outputs and then covariates]."""
        data = rows[:, len(self.parameters) :]
        if self.trials:
            return data.reshape(len(rows), self.points[0], len(self.points) + len(self.covariates))
        return np.swapaxes(data.reshape(len(rows), len(self.points), self.points[0]), 1, 2)

    def with_points(self, points: int) -> Schema:
        """Of simulations whose series or tables have this length, where that is open."""
        sizes = tuple(1 if v.repeats == 1 else points for v in self.data)
        return replace(self, points=sizes, limits=Limits(1), example=UNSET)

    def with_outcomes(self, others: Iterable[Schema]) -> Schema:
        """NaN is an outcome wherever it is one in any of the `others`."""
        names = {v.name for other in others for v in other.variables if v.nan_is_outcome}
        return self.marking(names)

    def marking(self, outcomes: Collection[str]) -> Schema:
        """With NaN as an outcome of the variables of these names too."""
        variables = tuple(replace(v, nan_is_outcome=True) if v.name in outcomes else v for v in self.variables)
        return replace(self, variables=variables) if outcomes else self

    def vectors(self, rows: Floats) -> dict[str, Floats]:
        """Views [parts, rows, points] of the vectors of data that are numbers without covariates, side by side."""
        found: dict[str, Floats] = {}
        if self.trials:
            return found
        start = len(self.parameters)
        for name, run in groupby(zip(self.data, self.points, strict=True), lambda each: base_name(each[0].name)):
            parts, counts = zip(*run, strict=True)
            end = start + sum(counts) * (1 + len(parts[0].covariates))
            if len(parts) > 1 and len(set(counts)) == 1 and not any(v.covariates or v.labels for v in parts):
                found[name] = rows[:, start:end].reshape(len(rows), len(parts), counts[0]).swapaxes(0, 1)
            start = end
        return found

    def show(self, row: Floats) -> str:
        """One simulation's latents and settings, as a user would write them."""
        pairs = zip(self.parameters, row.tolist(), strict=False)
        return ", ".join(f"{v.name}={v.labels[int(n)]!r}" if v.labels else f"{v.name}={n:.6g}" for v, n in pairs)
