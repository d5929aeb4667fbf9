"""Whether a model learned, as its card has it."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.results import conversions, display, plots
from amortix.client.results.base import ByName, absent
from amortix.spec.cards import Card, LatentRecovery, VariableQuality
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable, base_name
from amortix.tables import format_table

MOST_PANELS, ABREAST = 8, 4
WIDTH = 120
# In nats. Importance sampling understates a larger KL.
SURE_KL = 2.0


class Diagnosis(ByName[LatentRecovery]):
    """Each latent on held-out simulations, by name: `diagnosis["rate"].contraction`. It prints as a table.

    `uninformed` names the latents that the model learns nothing about, and `advice` says what to do next.
    `kl` is from the exact posterior, in nats, or None without a likelihood.
    """

    _verb = "diagnosed"

    def __init__(self, card: Card) -> None:
        self.card = card
        self._scores = card.quality.variables if card.quality else {}
        self._recovery = card.quality.recovery if card.quality else None
        self._members = self._recovery.latents if self._recovery else {}
        self.uninformed = [name for name, latent in self.items() if latent.verdict == "not learned"]
        self.kl = card.quality.joint.kl if card.quality and card.quality.joint else None
        self.advice = card.training.advice if card.training else ""

    def records(self) -> list[dict[str, Any]]:
        """Convert without pandas.

        Returns:
            A dictionary for each latent, with the columns of `to_pandas`.
        Example:
            model.diagnose().records()[0]["contraction"]
        """
        figures = ("verdict", "calibration", "recovery", "contraction")
        return [
            {"variable": name}
            | {figure: getattr(self.get(name), figure, None) for figure in figures}
            | {"coverage_50": self._scores[name].coverage_50, "coverage_90": self._scores[name].coverage_90}
            for name in self._names()
        ]

    def to_pandas(self) -> Any:
        """Convert to a table.

        Returns:
            A data frame with a row for each latent.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            model.diagnose().to_pandas()["contraction"]
        """
        return conversions.data_frame(self.records(), ["variable"])

    def plot(self, *names: str, figure: Any = None) -> Any:
        """Plot recovery, contraction and calibration, on `figure` if given.

        Args:
            names: The latents that get panels of their own. By default all do, or the eight that did worst.
        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            model.diagnose().plot("beta")
        """
        every = self._names()
        if not every:
            raise InvalidInput(self._footer())
        chosen = [v.name for name in names for v in self.card.named.get(name, ()) if v.name in every]
        if unknown := [name for name in names if name not in chosen and name not in map(base_name, chosen)]:
            raise InvalidInput(absent(unknown[0], every, "diagnosed").args[0])
        chosen = chosen or sorted(sorted(every, key=self._merit)[:MOST_PANELS], key=every.index)
        columns = min(len(chosen), ABREAST)
        each = 2 if self else 1
        rows = each * -(-len(chosen) // columns) + bool(self)
        figure = plots.new_figure(max(7.5, 2.9 * columns), 0.9 + 2.3 * rows, figure)
        grid = figure.add_gridspec(rows, columns)
        for place, name in enumerate(chosen):
            row, column = divmod(place, columns)
            if self:
                _draw_recovery(figure.add_subplot(grid[each * row, column]), self.card.named[name][0], self[name])
            _draw_ranks(figure.add_subplot(grid[each * row + each - 1, column]), name, self._scores[name])
        if self:
            _draw_contraction(figure.add_subplot(grid[-1, :]), self)
        return plots.captioned(figure, self._footer(), [])

    def _names(self) -> list[str]:
        """The latents, or the data of a model that has none."""
        return [v.name for v in self.card.parameters if v.name in self._scores] or list(self._scores)

    def _merit(self, name: str) -> tuple[bool, float]:
        latent = self.get(name)
        return (
            (latent.calibration == "calibrated", latent.recovery) if latent else (True, -self._scores[name].rank_error)
        )

    def _grid(self) -> display.Grid:
        rows = []
        for name in self._names():
            covers = f"{self._scores[name].coverage_90:.1%}"
            if latent := self.get(name):
                shares = (f"{round(each, 3) + 0.0:.3f}" for each in (latent.recovery, latent.contraction))
                rows.append([name, latent.verdict, latent.calibration, *shares, covers])
            else:
                rows.append([name, *[""] * (4 * bool(self)), covers])
        if not self:
            return ["", "90% covers"], rows, 1
        return ["", "verdict", "intervals", "recovery", "contraction", "90% covers"], rows, 3

    def _footer(self) -> str:
        card = self.card
        how = f"`amortix evaluate {card.reference}` measures it, with `--task file.py:name` for your own simulator"
        if not card.quality:
            return f"{card.reference} was never evaluated. {how}."
        text = f"{card.reference}: {card.quality.verdict}"
        if self.uninformed and not card.quality.learned_nothing:
            text += f"; nothing learned about {listed(self.uninformed)}"
        if self._recovery and card.field:
            text += f". Recovery is of {self._recovery.cases} held-out recordings"
        elif self._recovery:
            sizes = " to ".join(map(str, dict.fromkeys(self._recovery.observations)))
            text += f". Recovery is of {self._recovery.cases} held-out simulations with {sizes} observation"
            text += "s" * (sizes != "1")
            text += ", within its focus" * bool(card.focus)
        elif any(v.role == "latent" and v.has_default_prior for v in card.parameters):
            text += f". Its card has no recovery: {how}"
        if self.kl is not None:
            text += f". The KL from the exact posterior is {self.kl:.3f} nats" + " or more" * (self.kl > SURE_KL)
        return f"{text}."

    def __repr__(self) -> str:
        table = [format_table(*self._grid())] if self._scores else []
        return "\n".join([*table, *(textwrap.fill(text, WIDTH) for text in (self._footer(), self.advice) if text)])

    def _repr_html_(self) -> str:
        return display.html([self._grid()], f"{self._footer()} {self.advice}")


def _draw_recovery(axes: Any, variable: Variable, latent: LatentRecovery) -> None:
    if variable.labels:
        pairs, counts = np.unique([latent.truth, latent.estimate], axis=1, return_counts=True)
        axes.scatter(*pairs, 400 * counts / counts.max(), plots.BLUE)
        _name_ticks(axes.xaxis, variable.labels)
        _name_ticks(axes.yaxis, variable.labels)
        axes.margins(0.25)
    else:
        axes.vlines(latent.truth, latent.low, latent.high, color=plots.BLUE, alpha=0.3)
        axes.plot(latent.truth, latent.estimate, "o", color=plots.BLUE, markersize=3)
        axes.plot(*[[min(latent.truth), max(latent.truth)]] * 2, color=plots.INK, linewidth=1)
        if variable.scale == "log" and variable.type != "count":
            axes.set(xscale="log", yscale="log")
    axes.set(xlabel=f"true {plots.titled(variable)}", ylabel="likeliest label" if variable.labels else "median and 90%")
    colour = plots.ALARM if latent.verdict == "not learned" else plots.INK
    axes.set_title(f"{variable.name}: {latent.verdict}", fontsize=10, color=colour)


def _draw_ranks(axes: Any, name: str, scores: VariableQuality) -> None:
    """Flat, and mostly within the grey band, for a calibrated model."""
    bins = len(scores.ranks)
    count = sum(scores.ranks)
    margin = 2.58 * math.sqrt((bins - 1) / count)
    axes.axhspan(1 - margin, 1 + margin, color="0.88")
    axes.stairs(np.array(scores.ranks) * bins / count, np.linspace(0, 1, bins + 1), baseline=None, color=plots.BLUE)
    axes.set(xlabel="quantile of the truth", xlim=(0, 1), ylim=(0, max(2.0, axes.get_ylim()[1])))
    axes.set_title(f"{name}: 90% covers {scores.coverage_90:.1%}", fontsize=10)


def _draw_contraction(axes: Any, latents: Mapping[str, LatentRecovery]) -> None:
    axes.bar(
        range(len(latents)), [each.contraction for each in latents.values()], 0.6, color=plots.BLUE, label="contraction"
    )
    axes.plot(
        [max(each.recovery, 0) for each in latents.values()], "o", color=plots.INK, clip_on=False, label="recovery"
    )
    _name_ticks(axes.xaxis, list(latents))
    axes.set(ylim=(0, 1), ylabel="share of the prior's variance")
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def _name_ticks(axis: Any, names: Sequence[str]) -> None:
    step = -(-len(names) // plots.MOST_TICKS)
    axis.set_ticks(range(0, len(names), step), [plots.plain(name) for name in names[::step]])
