"""Observed data against their replicates, in the form that suits each kind of data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.client.results import plots
from amortix.client.results.arrays import DrawArrays
from amortix.client.results.base import absent
from amortix.client.results.observed import Observed, observations
from amortix.client.results.plots import BLUE, ENDS, INK, draw_bands, plain, positions, quantiles_of, titled
from amortix.spec.arrays import Floats
from amortix.spec.declarations import by_name
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Fit

MOST_PANELS, MOST_LEVELS, BINS, CURVES = 18, 8, 6, 12
QUANTILES = (0.1, 0.5, 0.9)
# Told apart under the common kinds of colour blindness (Okabe and Ito 2008).
COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999")


def plot_replicates(draws: DrawArrays, names: Sequence[str], heading: str, is_prior: bool, figure: Any) -> Any:
    seen = {each.variable.name: each for each in observations(draws.card, draws.tokens)}
    drawn = set(draws)
    outputs = by_name([v for v in draws.card.data if v.name in drawn])
    if unknown := [name for name in names if name not in outputs]:
        raise absent(unknown[0], outputs, "replicated")
    painters: list[Callable[[Any], None]] = []
    for name in names or outputs:
        parts = outputs[name]
        if len(parts) > 1 and all(draws[v.name].ndim == 1 and not v.labels for v in parts):
            painters.append(partial(_draw_vector, draws, [seen[v.name] for v in parts]))
        else:
            painters += [
                each for v in parts[:MOST_PANELS] for each in _Output.of(draws, seen[v.name], is_prior).painters()
            ]
    painters = painters[:MOST_PANELS]
    columns = len(painters) if len(painters) < 4 else 2 if len(painters) == 4 else 3
    rows = -(-len(painters) // columns)
    figure = plots.new_figure(max(6.5, 3.7 * columns), 0.5 + rows * (3.6 if columns == 1 else 2.9), figure)
    for place, paint in enumerate(painters):
        paint(axes := figure.add_subplot(rows, columns, place + 1))
        plots.legend(axes, is_above=columns > 1)
    return plots.captioned(figure, heading, draws.warnings)


@dataclass(frozen=True)
class _Output:
    """`drawn` is [replicates, points] and `seen` [points], or empty. Labels are positions."""

    variable: Variable
    x: Any
    drawn: Floats
    seen: Floats
    fit: Fit
    is_prior: bool

    @classmethod
    def of(cls, draws: DrawArrays, observed: Observed, is_prior: bool) -> _Output:
        variable = observed.variable
        drawn = positions(variable, draws[variable.name].reshape(draws.n, -1)).astype(np.float64)
        x = draws.x.get(variable.name, np.zeros(0)).reshape(drawn.shape[1], -1)
        return cls(variable, x, drawn, positions(variable, observed.values).astype(np.float64), draws.fit, is_prior)

    def painters(self) -> Iterator[Callable[[Any], None]]:
        variable = self.variable
        is_series = self.x.shape[1] == 1 and not variable.trials and not variable.labels
        if is_series:
            yield self._series
            return
        if variable.labels:
            yield self._shares
        else:
            yield self._against_median if self.x.size and len(self.seen) and not variable.trials else self._histogram
        for covariate, x in zip(variable.covariates, self.x.T, strict=False):
            if len(set(x.tolist())) > 1:
                yield partial(self._by_condition, covariate, x)

    def _series(self, axes: Any) -> None:
        order = np.argsort(self.x[:, 0], kind="stable")
        x = self.x[order, 0]
        draw_bands(axes, x, self.drawn[:, order], is_curve=len(set(x)) > 1)
        if self.is_prior:  # Its bands are too wide to show what one data set looks like.
            axes.plot(x, self.drawn[:CURVES, order].T, color=BLUE, alpha=0.4, linewidth=0.6)
        if len(self.seen):
            plots.draw_observations(axes, Observed(self.variable, self.x, self.seen))
        axes.set(xlabel=titled(self.variable.covariates[0]), ylabel=titled(self.variable))
        plots.mark_misfits(axes, self.fit, self.variable, lambda suspect: suspect.x)
        self._scale(axes)

    def _against_median(self, axes: Any) -> None:
        median = quantiles_of(self.drawn, [0.5], 0)[0]
        draw_bands(axes, median, self.drawn, is_curve=False)
        plots.draw_against(axes, median, Observed(self.variable, self.x, self.seen), self.fit)
        axes.set(xlabel="median of the replicates", ylabel=titled(self.variable))

    def _histogram(self, axes: Any) -> None:
        """Of one value, its replicates. Of several, each replicate's own histogram."""
        variable = self.variable
        seen = self.seen[~np.isnan(self.seen)]
        if self.drawn.shape[1] == 1 or np.isnan(self.drawn).all():
            plots.draw_marginal(axes, variable, self.drawn.ravel())
            for value in seen[:1]:
                axes.axvline(value, color=INK, label="observed")
        else:
            ends = [*np.nanquantile(self.drawn, [0.005, 0.995]), *seen]
            low, high = min(ends), max(ends)
            count = int(np.clip(1.5 * np.sqrt(self.drawn.shape[1]), 6, 30))
            if variable.type == "count":
                width = np.ceil((high - low + 1) / count)
                edges = np.arange(np.floor(low) - 0.5, high + width, width)
            elif variable.scale == "log" and high > 20 * low > 0:
                edges = np.geomspace(low, high, count + 1)
                axes.set_xscale("log")
            else:
                edges = np.histogram_bin_edges([low, high], count)
            heights = quantiles_of(np.array([np.histogram(row, edges)[0] for row in self.drawn]), ENDS, 0)
            for inset, alpha, label in ((0, 0.18, "90%"), (1, 0.35, "50%")):
                axes.stairs(
                    heights[-1 - inset], edges, baseline=heights[inset], fill=True, color=BLUE, alpha=alpha, label=label
                )
            axes.stairs(heights[2], edges, baseline=None, color=BLUE, label="median")
            if len(seen):
                axes.plot(
                    (edges[1:] + edges[:-1]) / 2, np.histogram(seen, edges)[0], "o", color=INK, ms=4, label="observed"
                )
            axes.set(xlabel=titled(variable), ylabel="observations")
        if variable.nan_is_outcome:
            observed = f", against {np.isnan(self.seen).mean():.0%} observed" if len(self.seen) else ""
            axes.set_xlabel(f"{titled(variable)}\nNaN: {np.isnan(self.drawn).mean():.0%}{observed}")
        # Those of one condition are shaded in its own panel.
        conditions = [covariate.name for covariate in variable.covariates]
        others = tuple(each for each in self.fit.misfits if not (each.where and each.where.name in conditions))
        plots.mark_misfits(axes, replace(self.fit, misfits=others), variable)

    def _labels(self) -> list[str]:
        return [*map(plain, self.variable.labels), *["NaN"] * bool(self.variable.nan_is_outcome)]

    def _share(self, values: Floats) -> Floats:
        """[labels, ...] of values [..., points]."""
        labelled = np.nan_to_num(values, nan=len(self.variable.labels))
        return np.array([(labelled == place).mean(-1) for place in range(len(self._labels()))])

    def _shares(self, axes: Any) -> None:
        places = np.arange(len(labels := self._labels()))
        if self.drawn.shape[1] == 1:
            axes.bar(places, self._share(self.drawn[:, 0]), color=BLUE, alpha=0.6)
        else:
            draw_bands(axes, places, self._share(self.drawn).T, is_curve=False)
        if len(self.seen):
            shares = self._share(self.seen)
            shown = (shares > 0) | (len(self.seen) > 1)
            axes.plot(places[shown], shares[shown], "o", color=INK, markersize=4, label="observed", zorder=3)
        axes.set(xlabel=titled(self.variable), ylabel="share", xlim=(-0.6, len(labels) - 0.4), ylim=(0, 1.05))
        axes.set_xticks(places, labels, rotation=90 * (len("".join(labels)) > 40))

    def _by_condition(self, covariate: Covariate, x: Any, axes: Any) -> None:
        """At each level of the condition: the share of each label, or three quantiles of a number."""
        variable = self.variable
        x = positions(covariate, x).astype(np.float64)
        edges = np.unique(x)
        if not covariate.labels and len(edges) > MOST_LEVELS:
            edges = np.unique(np.quantile(x, np.arange(BINS) / BINS, method="lower"))
        levels = [np.searchsorted(edges, x, "right") - 1 == level for level in range(len(edges))]
        places = np.array([x[level].mean() for level in levels])

        def statistics(values: Floats) -> Floats:
            each = [
                self._share(values[..., at]) if variable.labels else quantiles_of(values[..., at], QUANTILES, -1)
                for at in levels
            ]
            return np.stack(each, -1)

        names = self._labels() if variable.labels else ["10%", "median", "90%"]
        drawn = statistics(self.drawn)
        seen = statistics(self.seen) if len(self.seen) else None
        # Of two labels, the second says it all.
        shown = [1] if len(names) == 2 else range(min(len(names), len(COLOURS)))
        gap = np.diff(places).min() / 8 * bool(variable.labels)
        for turn, row in enumerate(shown):
            at = places + gap * (turn - (len(shown) - 1) / 2)
            low, median, high = quantiles_of(drawn[row], ENDS[::2], 0)
            axes.vlines(at, low, high, color=COLOURS[turn], alpha=0.45, linewidth=7, label=names[row])
            axes.plot(at, median, "_" if covariate.labels else "-", color=COLOURS[turn], linewidth=1, markersize=11)
            if seen is not None:
                axes.plot(at, seen[row], "o", color=INK, mfc=COLOURS[turn], markersize=5)
        axes.plot([], "o", color=INK, mfc="none", markersize=5, label="observed" * (seen is not None))
        axes.set(
            xlabel=titled(covariate), ylabel=f"{'share' if variable.labels else 'quantiles'} of {titled(variable)}"
        )
        if covariate.labels:
            axes.set_xticks(places, [plain(covariate.labels[int(place)]) for place in places])
            axes.set_xlim(places[0] - 0.6, places[-1] + 0.6)
        plots.shade_misfits(axes, self.fit, variable, covariate)
        if not variable.labels:
            self._scale(axes)

    def _scale(self, axes: Any) -> None:
        """A wide prior would press the data flat against the axis."""
        low, median, high = np.nanquantile(self.drawn, [0.05, 0.5, 0.95])
        if self.variable.type == "count" and self.is_prior and high > 30 * max(median, 1):
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.set_ylim(-0.2, 2 * np.nanmax([*self.seen, np.nanquantile(self.drawn, 0.995)]))
        elif self.variable.scale == "log" and self.variable.type != "count" and high > 20 * low > 0:
            axes.set_yscale("log")


def _draw_vector(draws: DrawArrays, parts: Sequence[Observed], axes: Any) -> None:
    plots.draw_vector(axes, draws, [each.variable for each in parts])
    plots.draw_parts(axes, parts, draws.fit)
