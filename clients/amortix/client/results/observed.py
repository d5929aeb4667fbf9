"""A context's observations as arrays, and the places at which a model can be asked for more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.rows import coordinates, observations_of, places_array, tokens_by_name
from amortix.spec.variables import Variable
from amortix.spec.wire import Query, Token


@dataclass(frozen=True)
class Observed:
    """One data variable's observations. `x` is [observations, inputs], and holds objects if there are labels."""

    variable: Variable
    x: Floats
    values: NDArray[Any]

    @classmethod
    def of(cls, variable: Variable, tokens: Sequence[Token]) -> Observed:
        own = list(observations_of(variable, tokens))
        x = places_array([coordinates(token.x) for token in own])
        values = np.array([token.value for token in own], object if variable.labels else np.float64)
        inputs = sum(not covariate.optional for covariate in variable.covariates)
        return cls(variable, x if own else np.zeros((0, inputs)), values)

    @property
    def inputs(self) -> int:
        return int(self.x.shape[1])

    @property
    def has_calendar(self) -> bool:
        return any(covariate.span for covariate in self.variable.covariates)

    @property
    def spacing(self) -> float:
        """The least, along the one input. Totals have it as their period, unless that is given."""
        return float(np.diff(np.sort(self.x[:, 0])).min())

    def grid(self, size: int, reach: Sequence[float] = ()) -> Floats:
        """Along the one input, over the observations and `reach`, or else over all that the model knows."""
        covariate = self.variable.covariates[0]
        ends = [*self.x[:, 0], *reach]
        if covariate.values:
            return self.open(np.array(covariate.values)[:, None])[:, 0]
        if len(set(ends)) < 2 and covariate.bounds:
            ends = list(covariate.bounds)
        if not ends:
            return np.zeros(0)
        grid = np.linspace(min(ends), max(ends), size)
        if self.variable.covers and len(self.x) > 1:  # Totals line up with the observed ones.
            return np.asarray(self.x[0, 0] + self.spacing * np.unique(np.trunc((grid - self.x[0, 0]) / self.spacing)))
        is_daily = self.variable.type == "count" and not (np.array(ends) % 1).any() and max(ends) - min(ends) >= 5
        return self.open(np.unique(grid.round() if is_daily else grid)[:, None])[:, 0]

    def following(self, count: int) -> Floats:
        """The next places along the one input, at the usual spacing. There are fewer if the model has no more."""
        seen = np.unique(self.x[:, 0])
        fixed = np.array(self.variable.covariates[0].values)
        if len(fixed):
            return self.open(fixed[fixed > seen.max(initial=-np.inf), None])[:count, 0]
        if len(seen) < 2:
            return np.zeros(0)
        step = np.quantile(np.diff(seen), 0.5, method="lower")
        return np.array([float(f"{seen[-1] + step * i:.14g}") for i in range(1, count + 1)])

    def open(self, places: Floats) -> Floats:
        """Without those that have as many observations as any simulation had."""
        if not self.variable.repeats:
            return places
        taken = np.isclose(places[:, None], self.x[None], rtol=1e-6).all(-1).sum(1)
        return np.asarray(places[taken < self.variable.repeats_at(places)])


def observations(card: Card, tokens: Sequence[Token]) -> list[Observed]:
    """Of each data variable."""
    mentions = tokens_by_name(tokens)
    return [Observed.of(v, mentions.get(v.name, ())) for v in card.data]


def observed_queries(card: Card, tokens: Sequence[Token]) -> list[Query]:
    """The variable and place of each of `observations`."""
    mentions = tokens_by_name(tokens)
    own = (token for v in card.data for token in observations_of(v, mentions.get(v.name, ())))
    return [Query(token.var, x[0] if len(x := coordinates(token.x)) == 1 else x or None) for token in own]
