"""A population in one figure."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from amortix.client.results.plots import ALARM, BLUE, INK, captioned, new_figure, plain
from amortix.populations.estimates import Estimates
from amortix.populations.parameters import Parameter
from amortix.populations.report import verdicts
from amortix.populations.rows import describe
from amortix.spec.arrays import Floats

ROWS_SHOWN, PARAMETERS_SHOWN = 40, 24
COLUMNS = 4
CURVES = 60


def draw(population: Estimates, on: Any = None) -> Any:
    parameters = population.shown_parameters(PARAMETERS_SHOWN)
    draws = list(population.draws.values())
    columns = min(len(parameters), COLUMNS)
    lines = math.ceil(len(parameters) / columns)
    shown = min(len(population.residuals), ROWS_SHOWN)
    heights = [2.0] * lines + [1 + 0.17 * shown]
    figure = new_figure(9, sum(heights) + 1, on)
    above, below = figure.subfigures(2, 1, height_ratios=[sum(heights[:-1]), heights[-1]])
    for place, i in enumerate(parameters, 1):
        parameter = population.parameters[i]
        centres = parameter.to_scale(draws[2 * i].ravel())
        spreads = draws[2 * i + 1].ravel()
        _patients(above.add_subplot(lines, columns, place), parameter, centres, spreads)
    values, misses = below.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    _rows(values, misses, population)
    return captioned(figure, " ".join(verdicts(population)), population.warnings)


def _patients(axes: Any, parameter: Parameter, centres: Floats, spreads: Floats) -> None:
    """One curve for each of some posterior draws: the share of patients below each value."""
    normals = np.linspace(-2.6, 2.6, 41)
    shares = [(1 + math.erf(z / math.sqrt(2))) / 2 for z in normals]
    for i in np.linspace(0, len(centres) - 1, CURVES).astype(int):
        axes.plot(parameter.from_scale(centres[i] + spreads[i] * normals), shares, color=BLUE, alpha=0.15, lw=0.8)
    axes.plot(parameter.from_scale(np.median(centres) + np.median(spreads) * normals), shares, color=INK)
    ends = np.quantile(centres - 2.6 * spreads, 0.05), np.quantile(centres + 2.6 * spreads, 0.95)
    if ends[1] > ends[0]:
        axes.set_xlim(parameter.from_scale(np.array(ends)))
    axes.set_xlabel(plain(f"{parameter.name} ({parameter.unit})" if parameter.unit else parameter.name))
    if axes.get_subplotspec().is_first_col():
        axes.set_ylabel("share of patients below")


def _rows(values: Any, misses: Any, population: Estimates) -> None:
    worst = sorted(population.residuals, key=lambda residual: -abs(residual.z))[:ROWS_SHOWN]
    residuals = sorted(worst, key=lambda residual: residual.row.row)
    places = range(len(residuals))
    low, high, printed = np.array([(r.low, r.high, r.row.value) for r in residuals]).T
    values.hlines(places, low, high, color=BLUE, alpha=0.4, lw=5, label="predicted, 90% of cohorts")
    values.plot(printed, places, "o", color=INK, ms=4, label="printed")
    least, most = min(low.min(), printed.min()), max(high.max(), printed.max())
    values.set_xscale("log" if least > 0 and most > 50 * least else "linear")
    values.set_yticks(places, [plain(describe(r.row)[:50]) for r in residuals], fontsize=7)
    some = f", the {len(worst)} worst of {len(population.residuals)} rows" * (len(worst) < len(population.residuals))
    values.set(ylim=(len(residuals) - 0.5, -0.5), xlabel=f"value{some}")
    values.legend(fontsize=8, frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    misses.axvspan(-2, 2, color="0.92")
    misses.barh(places, [r.z for r in residuals], 0.5, color=[ALARM if abs(r.z) > 3 else BLUE for r in residuals])
    misses.set_xlabel("residual (SDs)")
