"""Joint draws of a group and its people, and their summary."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.client.results import Estimate, conversions, display, plots
from amortix.client.results.arrays import NamedArrays
from amortix.client.results.base import ByName, Result
from amortix.client.results.derived import as_derived, as_latent, parts_of
from amortix.client.results.estimates import as_grids, brief, marginal_of, summary_levels
from amortix.groups.wire import PoolReply, name_of
from amortix.spec.cards import Card
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require
from amortix.spec.variables import Variable, base_name
from amortix.spec.wire import Query
from amortix.tables import format_table

MOST_DERIVED = 9


class GroupDraws(NamedArrays):
    """By name: [n] for a group's `drift_mean` and `drift_sd`, and [n, people] for each latent, such as `drift`.

    A vector's parts add a last axis. `people` names the columns, and `ess` is how many draws are effective.
    `logs` names the latents whose group mean and SD are of their log.
    """

    def __init__(self, card: Card, people: Sequence[Hashable], reply: PoolReply, logs: Sequence[str]) -> None:
        super().__init__(reply)
        self.card = card
        self.people = list(people)
        self.logs = list(logs)
        self.seed = reply.seed
        self.ess = reply.ess
        self._group: dict[str, NDArray[Any]] = {name: np.array(row) for name, row in reply.group.items()}
        self._latents: dict[str, NDArray[Any]] = {}
        for name, columns in reply.people.items():
            variable = card.named[name][0]
            table = np.stack([np.frombuffer(column, "<f8") for column in columns], 1)  # type: ignore[arg-type]
            table = table if variable.type == "continuous" else table.astype(np.int64)
            self._latents[name] = np.array(variable.labels)[table] if variable.labels else table
        self._members = self._group | self._latents
        self._derived: set[str] = set()
        self.n = len(next(iter(self._group.values())))

    def __setitem__(self, name: str, values: Any) -> None:
        """Add a derived quantity: [n] for the group or [n, people], with one more axis for a vector's parts.

        draws["ratio"] = draws["drift"] / draws["boundary"]
        """
        taken = {*self.card.named, *(base_name(part) for part in self)} - self._derived
        values = as_derived(name, values, self.n, taken, axes=3)
        by_person = values.shape[1:2] == (len(self.people),)
        if values.ndim == 3 and not by_person:
            raise InvalidInput(f"this has the shape {list(values.shape)}; there are {len(self.people)} people", name)
        self._derived.add(name)
        for each in (self._group, self._latents):
            for part in [part for part in each if base_name(part) == name]:
                del each[part]
        (self._latents if by_person else self._group).update(parts_of(name, values, values.ndim > 1 + by_person))
        self._members = self._group | self._latents

    def _variable(self, name: str) -> Variable:
        return self.card.named[name][0] if name in self.card.named else as_latent(name, self._members[name])

    def summary(self, level: float = 0.9) -> GroupSummary:
        """Summarize the group and each person, with intervals of probability `level`.

        Returns:
            The `GroupSummary`.
        Raises:
            InvalidInput: The level is not between 0 and 1.
        Example:
            group_draws.summary().people["anna"]["mu"].mean
        """
        group = {name: _estimate(row, level) for name, row in self._group.items()}
        labels = {name: self._variable(name).labels for name in self._latents}
        people = {
            person: {name: _estimate(table[:, column], level, labels[name]) for name, table in self._latents.items()}
            for column, person in enumerate(self.people)
        }
        return GroupSummary(self, group, people, level)

    def columns(self) -> dict[str, NDArray[Any]]:
        """Convert without pandas.

        Returns:
            An array for each quantity, named as "mu_mean", or as "mu(anna)" for a person.
        Example:
            group_draws.columns()["mu(anna)"]
        """
        tables = self._latents.items()
        return self._group | {f"{name}({who})": t[:, i] for name, t in tables for i, who in enumerate(self.people)}

    def to_pandas(self) -> Any:
        """Convert to a table.

        Returns:
            A data frame of `columns`, with a row for each draw.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            group_draws.to_pandas()["mu_mean"].median()
        """
        return conversions.data_frame(self.columns(), result=self)

    def to_arviz(self) -> Any:
        """Export the draws as one chain, with the dimension `data_set`.

        Returns:
            An `InferenceData`, or since ArviZ 1.0 a `DataTree`.
        Raises:
            MissingExtra: ArviZ is not installed.
        Example:
            group_draws.to_arviz().posterior
        """
        xarray = require("xarray", "notebook")
        arrays = {}
        for name in dict.fromkeys(base_name(part) for part in self):
            coords: dict[str, Any] = {"chain": [0], "draw": np.arange(self.n)}
            if name in self._latents or any(part.startswith(f"{name}[") for part in self._latents):
                coords["data_set"] = [str(who) if isinstance(who, tuple) else who for who in self.people]
            dims = [*coords, *[f"{name}_part"] * (name not in self._members)]
            arrays[name] = xarray.DataArray(self[name][None], coords, dims)
        fixed = [
            name for name, each in arrays.items() if "data_set" not in each.dims and (each == each[0, 0].data).all()
        ]
        constants = {name: arrays.pop(name)[0, 0].drop_vars(["chain", "draw"]) for name in fixed}
        return conversions.for_arviz({"posterior": arrays, "constant_data": constants}, self, self.seed)

    def plot(self, alone: Mapping[Hashable, Mapping[str, Estimate]] | None = None, figure: Any = None) -> Any:
        """Plot each pooled latent by person, beside their summaries `alone`, and on `figure`, if those are given.

        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            group_draws.plot(posteriors.summaries)
        """
        summary = self.summary()
        derived = [name for name in self if base_name(name) in self._derived][:MOST_DERIVED]
        pooled = [self._variable(n) for n in self._latents if n in derived or name_of(n, "mean") in self._group]
        whole = [self._variable(name) for name in derived if name in self._group]
        every = plots.panels(len(pooled) + len(whole), figure)
        for axes, variable in zip(every[len(pooled) :], whole, strict=True):
            plots.draw_marginal(axes, variable, self[variable.name])
        places = np.arange(len(self.people))
        for axes, variable in zip(every, pooled, strict=False):
            for label, each, colour, shift in (
                ("alone", alone, "0.6", -0.15),
                ("pooled", summary.people, plots.BLUE, 0),
            ):
                if each and variable.name in each[self.people[0]]:
                    plots.draw_estimates(
                        axes, places + shift, [each[who][variable.name] for who in self.people], colour
                    )
                    axes.collections[-1].set_label(label)
            names = [name_of(variable.name, kind) for kind in ("mean", "sd")]
            title = ", ".join(f"{name} {brief(summary[name])}" for name in names if name in summary)
            axes.set_title(plots.plain(title + ", of the log" * (variable.name in self.logs)), fontsize=9)
            axes.set_ylabel(plots.titled(variable))
            plots.name_places(axes, self.people)
        every[0].legend(frameon=False, fontsize=8)
        return plots.finish(every[0].figure, self)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.items())
        heading = f"{self.n} joint draws of a group, worth {self.ess:.0f}, from {self.model} (seed {self.seed})"
        return self._with_warnings(f"{heading}: {shapes}")


def _estimate(draws: NDArray[Any], level: float, labels: Sequence[str] = ()) -> Estimate:
    return Estimate.of(marginal_of(Query(""), draws, summary_levels(level), labels))


class GroupSummary(Result, ByName[Estimate]):
    """`summary["drift_sd"].median` is the group's, and `summary.people["anna"]["drift"].mean` a person's."""

    _verb = "summarized for the group"

    def __init__(
        self, draws: GroupDraws, group: dict[str, Estimate], people: dict[Hashable, dict[str, Estimate]], level: float
    ) -> None:
        self.model = draws.model
        self.fit = draws.fit
        self.warnings = draws.warnings
        self.logs = draws.logs
        self.level = level
        self.people = people
        self._members = group

    def to_pandas(self) -> Any:
        """Convert to a table.

        Returns:
            A data frame whose rows are named as "mu_mean" and "mu(anna)".
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            group.summary().to_pandas().loc["mu_mean", "mean"]
        """
        own = {f"{name}({who})": each for who, latents in self.people.items() for name, each in latents.items()}
        records = [{"variable": name, **record} for name, e in (dict(self) | own).items() for record in e.records()]
        return conversions.data_frame(records, ["variable"], self)

    def _grids(self) -> list[display.Grid]:
        rows = [[str(who), *map(brief, latents.values())] for who, latents in self.people.items()]
        return [as_grids(list(self.items()), self.level)[0], (["", *next(iter(self.people.values()))], rows, 1)]

    def __repr__(self) -> str:
        tables = "\n\n".join(format_table(*grid) for grid in self._grids())
        return self._with_warnings(f"{tables}\n{self._footer()}")

    def _repr_html_(self) -> str:
        return display.html(self._grids(), self._footer(), self.warnings)

    def _footer(self) -> str:
        logs = f". The group's mean and SD are of the log for {listed(self.logs)}." if self.logs else ""
        return display.verdict(self.model, self.fit) + logs
