"""Joint draws as a figure: latents in pairs, vectors by part, and curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from amortix.client.results import plots
from amortix.client.results.arrays import DrawArrays
from amortix.client.results.observed import Observed
from amortix.client.results.plots import BLUE, plain, titled
from amortix.spec.declarations import by_name
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable, base_name
from amortix.spec.wire import Fit

MOST_PAIRED = 8
CURVES = 40


def plot_draws(draws: DrawArrays, names: Sequence[str]) -> Any:
    if unknown := [name for name in names if not any(name in (n, base_name(n)) for n in draws)]:
        raise InvalidInput(f"this was not drawn; there are {', '.join(draws)}", unknown[0])

    def is_wanted(variable: Variable) -> bool:
        return not names or variable.name in names or base_name(variable.name) in names

    paired = list(filter(is_wanted, plots.varying(draws)))
    curves = [v for v in draws.card.variables if v.name in list(draws) and draws[v.name].ndim > 1 and is_wanted(v)]
    vectors = [parts for parts in by_name(paired).values() if len(parts) > 1 and not parts[0].labels]
    # Long vectors are shown part by part, where there would be too many pairs.
    vectors *= len(paired) > MOST_PAIRED
    in_vectors = {v.name for parts in vectors for v in parts}
    paired = [v for v in paired if v.name not in in_vectors]
    if not (paired or curves or vectors):
        raise InvalidInput("these draws do not vary, so there is nothing to plot")
    if len(paired) > MOST_PAIRED:
        raise InvalidInput(f"name up to {MOST_PAIRED} variables, as in plot({paired[0].name!r}, {paired[1].name!r})")
    size = len(paired)
    side = max(3.2, 1.9 * size) if size else 0
    below = len(curves) + len(vectors)
    figure = plots.new_figure(max(side, 7 if below else 4.5), side + 2.8 * below + 0.5)
    heights = [side] * bool(size) + [2.8] * below
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    if paired:
        _draw_pairs(figure, grid[0].subgridspec(size, size), paired, draws)
    for place, variable in enumerate(curves, bool(size)):
        _draw_curves(figure.add_subplot(grid[place]), variable, draws)
    for place, parts in enumerate(vectors, bool(size) + len(curves)):
        axes = figure.add_subplot(grid[place])
        plots.draw_vector(axes, draws, parts)
        plots.draw_parts(axes, [Observed.of(parts[0], ())], Fit(True, 1.0))
        plots.legend(axes)
    return plots.finish(figure, draws)


def _draw_pairs(figure: Any, grid: Any, variables: Sequence[Variable], draws: DrawArrays) -> None:
    diagonal = [figure.add_subplot(grid[i, i]) for i in range(len(variables))]
    values = [plots.draw_marginal(axes, v, draws[v.name]) for axes, v in zip(diagonal, variables, strict=True)]
    rng = np.random.default_rng(0)  # Labels and small counts are spread out, or their draws would hide each other.
    for i, variable in enumerate(variables):
        values[i] = values[i][:3000] + (variable.type != "continuous") * rng.uniform(-0.3, 0.3, len(values[i][:3000]))
        for j in range(i):
            axes = figure.add_subplot(grid[i, j], sharex=diagonal[j])
            limits = diagonal[j].get_xlim()
            axes.plot(values[j], values[i], ".", color=BLUE, markersize=2, alpha=0.25, rasterized=True)
            axes.set(xlim=limits, yscale=diagonal[i].get_xscale(), ylim=diagonal[i].get_xlim())
            if variable.labels:
                axes.set_yticks(range(len(variable.labels)), map(plain, variable.labels), fontsize=8)
            axes.set(xlabel=titled(variables[j]), ylabel=titled(variable))
    for axes in figure.axes:
        axes.label_outer()


def _draw_curves(axes: Any, variable: Variable, draws: DrawArrays) -> None:
    values = plots.positions(variable, draws[variable.name][:CURVES])
    x = draws.x.get(variable.name)
    along = x is not None and plots.has_axis(variable, x)
    where = x.ravel() if x is not None and along else np.arange(1, values.shape[1] + 1)
    order = np.argsort(where, kind="stable")
    if variable.labels:
        axes.set_yticks(range(len(variable.labels)), map(plain, variable.labels))
    axes.plot(where[order], values[:, order].T, "-" if along and len(where) > 1 else ".", color=BLUE, alpha=0.3, lw=1)
    if along and not (variable.labels or variable.trials) and len((seen := Observed.of(variable, draws.tokens)).values):
        plots.draw_observations(axes, seen)
    axes.set(xlabel=titled(variable.covariates[0]) if along else "query", ylabel=titled(variable))
