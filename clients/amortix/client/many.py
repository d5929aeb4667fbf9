"""The posteriors of many data sets, side by side."""

from __future__ import annotations

from collections.abc import Callable, Hashable, ItemsView, Iterable, Iterator, KeysView, Mapping
from typing import Any, Generic, TypeVar

from amortix.client.batch import Outcome
from amortix.client.conditioned import Conditioned, warn
from amortix.client.results import conversions, display, interval_levels, plots
from amortix.client.results.estimates import brief
from amortix.spec.declarations import some_of
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Notice
from amortix.tables import format_table

P = TypeVar("P")


class Posteriors(Generic[P]):
    """As a pandas Series: index it by a data set's name or position, and iterate over the posteriors.

    `summaries` has each one's summary, and `errors` the data sets that were refused and skipped.
    """

    def __init__(self, outcomes: Mapping[Hashable, Outcome], wrap: Callable[[Conditioned], P]) -> None:
        self._posteriors: dict[Any, P] = {name: wrap(o[0]) for name, o in outcomes.items() if isinstance(o, tuple)}
        self.summaries = {name: o[1] for name, o in outcomes.items() if isinstance(o, tuple)}
        self.errors = {name: o for name, o in outcomes.items() if isinstance(o, InvalidInput)}
        told = {name: [Notice("skipped", str(error))] for name, error in self.errors.items()}
        self.warnings = summed_up(told | {name: s.warnings for name, s in self.summaries.items()}, len(outcomes))
        warn(self.warnings)

    def __getitem__(self, name: Hashable) -> P:
        return self._posteriors[name]

    def __contains__(self, name: Hashable) -> bool:
        return name in self._posteriors

    def __iter__(self) -> Iterator[P]:
        return iter(self._posteriors.values())

    def __len__(self) -> int:
        return len(self._posteriors)

    def keys(self) -> KeysView[Any]:
        """List the data sets that were answered.

        Returns:
            Their names or positions.
        Example:
            list(posteriors.keys())
        """
        return self._posteriors.keys()

    def items(self) -> ItemsView[Any, P]:
        """Go through the data sets.

        Returns:
            Each name with its posterior.
        Example:
            [name for name, each in posteriors.items() if not each.fit.ok]
        """
        return self._posteriors.items()

    def to_pandas(self) -> Any:
        """Convert the summaries.

        Returns:
            A data frame with a row for each data set and latent, and the fit check.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            posteriors.to_pandas().xs("mu", level="variable")
        """
        records = [
            {"data_set": name, **record, "fit_ok": summary.fit.ok, "fit_p_value": summary.fit.p_value}
            for name, summary in self.summaries.items()
            for record in summary.records() or [{}]
        ]
        return conversions.data_frame(records, ["data_set", "variable"])

    def plot(self) -> Any:
        """Plot each numeric latent by data set, in red where the fit check failed.

        Returns:
            The matplotlib figure.
        Raises:
            InvalidInput: The model has no numeric latents.
        Example:
            posteriors.plot()
        """
        summaries = list(self.summaries.values())
        latents = [name for first in summaries[:1] for name, estimate in first.items() if not estimate.probs]
        if not latents:
            raise InvalidInput("there are no numeric latents to compare; plot each posterior by itself")
        colours = [plots.BLUE if summary.fit.ok else plots.ALARM for summary in summaries]
        every = plots.panels(len(latents), None)
        for axes, latent in zip(every, latents, strict=True):
            plots.draw_estimates(axes, range(len(summaries)), [summary[latent] for summary in summaries], colours)
            axes.set_ylabel(plots.plain(latent))
            plots.name_places(axes, list(self.summaries))
        low, high = interval_levels(summaries[0].level)
        title = f"Medians, and {low:.1%} to {high:.1%}. {self._footer()}".replace(".0%", "%")
        return plots.captioned(every[0].figure, title, [])

    def __repr__(self) -> str:
        header, rows, _ = self._grid()
        table = format_table(header, display.shortened(rows))
        return "\n".join([*display.warning_lines(self.warnings), table, self._footer()])

    def _repr_html_(self) -> str:
        return display.html([self._grid()], self._footer(), self.warnings)

    def _grid(self) -> display.Grid:
        rows = [
            [str(name), *map(brief, summary.values()), f"{'FAILED, ' * (not summary.fit.ok)}{summary.fit.p_value:.2g}"]
            for name, summary in self.summaries.items()
        ]
        return ["", *next(iter(self.summaries.values()), ()), "fit p"], rows, 1

    def _footer(self) -> str:
        passed = sum(summary.fit.ok for summary in self.summaries.values())
        model = next((f"{summary.model}: " for summary in self.summaries.values()), "")
        return f"{model}{passed} of {len(self)} data sets passed the fit check"


def summed_up(notices: Mapping[Any, Iterable[Notice]], total: int) -> list[Notice]:
    """One warning of each kind, however many data sets have it."""
    found: dict[str, dict[Hashable, str]] = {}
    for name, own in notices.items():
        for notice in own:
            found.setdefault(notice.code, {}).setdefault(name, notice.message)
    summed = []
    for code, messages in found.items():
        first = next(iter(messages))
        verb = "skipped" if code == "skipped" else "in"
        summed.append(Notice(code, f"{verb} {some_of(messages, total)}; {first}: {messages[first]}"))
    return summed
