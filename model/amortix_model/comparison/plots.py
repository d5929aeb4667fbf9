"""Paired results as figures: both arms above, and their difference below."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.spec.extras import require
from amortix_model.comparison.paired import Paired
from amortix_model.comparison.spectrum_log import History
from amortix_model.encoding.layout import Floats
from amortix_model.evaluation.spectra import TITLES

COLOURS = {"a": "#0072B2", "b": "#D55E00", "difference": "0.15"}
COLUMNS = 6
BY_STEP = ("ecs_rank", "stable_rank", "alpha", "erg_gap")


def scores(rows: Sequence[Paired], title: str) -> bytes:
    """A thin line joins the two runs of a seed. What only one arm has, or is the same in every run, is left out."""
    rows = [row for row in rows if row.difference and len({*row.a_by_seed, *row.b_by_seed}) > 1] or rows[:1]
    figure, panels = _figure(len(rows), title, 2.3)
    for row, (above, below) in zip(rows, panels, strict=True):
        runs = np.array([row.a_by_seed, row.b_by_seed], np.float64)
        above.plot([0.15, 0.85], runs, ".-", color="0.65", linewidth=0.7)
        _bars(above, [0], [row], "a")
        _bars(above, [1], [row], "b")
        above.set(xlim=(-0.4, 1.4), xticks=[0, 1], xticklabels=["A", "B"])
        above.set_title(row.title.replace(", ", "\n"), fontsize=10, parse_math=False)
        below.plot(np.full(runs.shape[1], 0.25), runs[1] - runs[0], ".", color="0.55")
        _bars(below, [0], [row], "difference")
        below.set(xlim=(-1, 1), xticks=[])
    return _png(figure)


def layers(rows: Sequence[Paired], title: str) -> bytes:
    measures = list(dict.fromkeys(row.measure for row in rows))
    most = max(sum(row.measure == measure for row in rows) for measure in measures)
    figure, panels = _figure(len(measures), title, max(3.0, 1 + 0.17 * most), 4, 6.0)
    for measure, (above, below) in zip(measures, panels, strict=True):
        own = [row for row in rows if row.measure == measure]
        places = np.arange(len(own), dtype=np.float64)
        _bars(above, places - 0.17, own, "a")
        _bars(above, places + 0.17, own, "b")
        _bars(below, places, own, "difference")
        above.set(title=measure, xticks=[], xlim=(-0.7, len(own) - 0.3))
        below.set_xticks(places, [row.of for row in own], rotation=90, fontsize=8)
        below.set_xlim(above.get_xlim())
    panels[0][0].legend()
    return _png(figure)


def curves(times: Floats, rows: Sequence[Paired], time_name: str, title: str) -> bytes:
    """One row for each time."""
    figure, [(above, below)] = _figure(1, title, 8.0)
    for axes, part in ((above, "a"), (above, "b"), (below, "difference")):
        mean, margin = _estimates(rows, part)
        axes.plot(times, mean, color=COLOURS[part], linewidth=1.2, label=part.upper())
        axes.fill_between(times, mean - margin, mean + margin, color=COLOURS[part], alpha=0.18, linewidth=0)
    above.set_ylabel(rows[0].measure)
    above.legend()
    for axes in (above, below):
        axes.locator_params("x", integer=True)
    below.set_xlabel(time_name)
    return _png(figure)


def spectra_by_step(histories: Mapping[tuple[str, int], History], title: str) -> bytes:
    """A row for each layer, and a line for each run, by its arm and seed. Runs may differ in length and in layers."""
    names = list(dict.fromkeys(layer for history in histories.values() for layer in history))
    every = [s for history in histories.values() for spectra in history.values() for s in spectra.values()]
    measures = [measure for measure in BY_STEP if any(getattr(s, measure) is not None for s in every)]
    height = 1.5 + 1.15 * len(names)
    figure = require("matplotlib.figure", "plot").Figure((10, height))
    figure.suptitle(f"{title}\nOne line for each seed", y=1 - 0.1 / height, fontsize=11, parse_math=False)
    # A layout that measures so many panels would take seconds.
    margins = {"left": 0.08, "right": 0.98, "top": 1 - 0.9 / height, "bottom": 0.6 / height, "wspace": 0.25}
    grid = figure.subplots(len(names), len(measures), squeeze=False, gridspec_kw=margins)
    last = max(step for history in histories.values() for spectra in history.values() for step in spectra)
    lines = {}
    for (row, column), axes in np.ndenumerate(grid):
        for (arm, _), history in histories.items():
            spectra = history.get(names[row], {})
            values = np.array([getattr(s, measures[column]) for s in spectra.values()], np.float64)
            style = "-" if arm == "A" else "--"
            [lines[arm]] = axes.plot(list(spectra), values, style, color=COLOURS[arm.lower()], linewidth=0.9)
        axes.set_xlim(0, last)
        axes.locator_params(nbins=3)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_visible(row == len(names) - 1)
    for axes, name in zip(grid[:, 0], names, strict=True):
        axes.set_ylabel(name, fontsize=8)
    for above, below, measure in zip(grid[0], grid[-1], measures, strict=True):
        above.set_title(TITLES[measure], fontsize=10)
        below.set_xlabel("steps")
    figure.legend(lines.values(), lines, loc="upper right", frameon=False)
    return _png(figure)


def _figure(
    count: int, title: str, width: float, most: int = COLUMNS, height: float = 4.6
) -> tuple[Any, list[tuple[Any, Any]]]:
    lines = -(-count // most)
    columns = -(-count // lines)
    size = (max(width * columns, 8.0), 0.7 + height * lines)
    figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    figure.suptitle(f"{title}\nMeans over seeds, with 95% Student-t intervals", fontsize=11, parse_math=False)
    grid = figure.add_gridspec(2 * lines, columns)
    panels = []
    for line, column in (divmod(place, columns) for place in range(count)):
        above, below = figure.add_subplot(grid[2 * line, column]), figure.add_subplot(grid[2 * line + 1, column])
        below.axhline(0, color="0.7", linewidth=0.8)
        below.set_ylabel("B - A")
        panels.append((above, below))
    return figure, panels


def _bars(axes: Any, places: Sequence[float] | Floats, rows: Sequence[Paired], part: str) -> None:
    mean, margin = _estimates(rows, part)
    axes.errorbar(places, mean, margin, fmt="o", markersize=3.5, capsize=2, color=COLOURS[part], label=part.upper())


def _estimates(rows: Sequence[Paired], part: str) -> tuple[Floats, Floats]:
    found = [getattr(row, part) for row in rows]
    mean, margin = np.array([(e.mean, e.margin) if e else (np.nan, np.nan) for e in found]).T
    return mean, margin


def _png(figure: Any) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
