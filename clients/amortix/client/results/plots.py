"""Answers drawn on matplotlib's axes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from amortix.client.results.arrays import DrawArrays
from amortix.client.results.base import Result
from amortix.client.results.display import verdict
from amortix.client.results.estimates import Estimate, query_name
from amortix.client.results.marginals import Marginals
from amortix.client.results.observed import Observed
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require
from amortix.spec.variables import Covariate, Variable, base_name, part_number
from amortix.spec.wire import Fit, Notice, Suspect

BLUE, INK, ALARM = "#0072b2", "#222222", "#c23b00"
MOST_TICKS = 12
ENDS = (0.05, 0.25, 0.5, 0.75, 0.95)


def new_figure(width: float, height: float, figure: Any = None) -> Any:
    """pyplot's, so that `plt.show()` shows it, unless one is given to draw on."""
    if figure is None:
        pyplot = require("matplotlib.pyplot", "plot")
        figure = pyplot.figure()
        if "inline" in pyplot.get_backend():
            _show_once(figure, pyplot)
    figure.set(size_inches=(width, height), layout_engine="constrained")
    return figure


def blank_figure() -> Any:
    """For a file. pyplot would look for a screen."""
    return require("matplotlib.figure", "plot").Figure()


def finish(figure: Any, result: Result) -> Any:
    """A figure travels without its table, so it carries the fit check and the warnings."""
    return captioned(figure, verdict(result.model, result.fit), result.warnings)


def captioned(figure: Any, heading: str, warnings: Sequence[Notice]) -> Any:
    texts = [heading, *(f"Warning: {notice.message}" for notice in warnings)]
    lines = [textwrap.fill(text, int(13 * figure.get_figwidth())) for text in texts]
    figure.suptitle(plain("\n".join(lines)), fontsize=9, color=ALARM if warnings else "0.35")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def plain(text: str) -> str:
    """matplotlib would read text between two $ as a formula."""
    return text.replace("$", r"\$")


def titled(each: Variable | Covariate) -> str:
    return plain(f"{each.name} ({each.unit})" if each.unit else each.name)


def panels(count: int, figure: Any) -> list[Any]:
    """One above the other, or abreast if there are many."""
    columns = 1 if count <= 3 else 2 if count == 4 else 3
    rows = -(-count // columns)
    figure = new_figure(7.5 if columns == 1 else 11, 0.6 + rows * (3.4 if count == 1 else 2.4), figure)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def plot_prediction(prediction: Marginals, axes: Any = None) -> Any:
    asked = {marginal.var for marginal in prediction.marginals}
    variables = [v for v in prediction.card.variables if v.name in asked]
    if axes is not None and len(variables) > 1:
        raise InvalidInput("one axes shows one variable; pick it with prediction[name]", "ax")
    every = panels(len(variables), None) if axes is None else [axes]
    for each, variable in zip(every, variables, strict=True):
        draw_prediction(each, prediction[variable.name], Observed.of(variable, prediction.tokens))
    if axes is not None and not prediction.fit.ok:
        axes.set_title(plain(verdict(prediction.model, prediction.fit)), fontsize=9, color=ALARM)
    return finish(every[0].figure, prediction) if axes is None else axes.figure


def draw_prediction(axes: Any, prediction: Marginals, seen: Observed) -> None:
    """Bands along one input, with the observations; otherwise an interval for each query."""
    seen, x = _along_one_condition(seen, prediction.x.reshape(len(prediction), -1))
    variable = seen.variable
    along = has_axis(variable, x)
    order = np.argsort(x[:, 0], kind="stable") if along else np.arange(len(x))
    where = x[order, 0] if along else order + 1
    if variable.labels:
        _draw_probabilities(axes, prediction, seen, where if along or len(x) > 1 else None, order)
    else:
        inner, outer = (np.array(prediction.interval(level))[:, order] for level in (0.5, 0.9))
        draw_intervals(axes, where, prediction.quantile(0.5)[order], inner, outer, along and len(x) > 1)
        if along and len(seen.values):
            draw_observations(axes, seen)
            mark_misfits(axes, prediction.fit, variable, lambda each: each.x if isinstance(each.x, float) else None)
        axes.set_ylabel(titled(variable))
        legend(axes)
    if along:
        axes.set_xlabel(titled(variable.covariates[0]))
    elif variable.trials and variable.covariates and 1 < len(x) <= MOST_TICKS:
        names = (plain(query_name("", marginal.x)[1:-1]) for marginal in prediction.marginals)
        axes.set_xticks(where, names, fontsize=8, rotation=20)
    elif len(x) > 1:
        axes.set_xlabel("query")
    elif not variable.labels:
        axes.set_xticks([])


def draw_intervals(axes: Any, x: Any, median: Any, inner: Any, outer: Any, is_curve: bool) -> None:
    """The central 50 and 90%, as bands or as bars."""
    for (low, high), alpha, thickness, label in ((outer, 0.18, 2, "90%"), (inner, 0.35, 6, "50%")):
        if is_curve:
            axes.fill_between(x, low, high, color=BLUE, alpha=alpha, linewidth=0, label=label)
        else:
            axes.vlines(x, low, high, color=BLUE, alpha=2 * alpha, linewidth=thickness, label=label)
    axes.plot(x, median, "-" if is_curve else "_", color=BLUE, markersize=11, label="median")


def draw_bands(axes: Any, x: Any, drawn: Floats, is_curve: bool) -> None:
    low, lower, median, upper, high = quantiles_of(drawn, ENDS, 0)
    draw_intervals(axes, x, median, (lower, upper), (low, high), is_curve)


def quantiles_of(values: Floats, levels: Sequence[float], axis: int) -> Floats:
    """Of the values that are not NaN. NumPy's own way with NaN takes a call for each slice."""
    ordered = np.sort(np.moveaxis(values, axis, 0), 0)
    last = np.maximum((ordered == ordered).sum(0) - 1, 0)
    return np.array(
        [np.take_along_axis(ordered, (level * last).round().astype(np.int64)[None], 0)[0] for level in levels]
    )


def legend(axes: Any, is_above: bool = False) -> None:
    """Each label once. A small panel has no room for it inside."""
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4, "columnspacing": 1, "handlelength": 1.2}
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        axes.legend(entries.values(), entries, frameon=False, fontsize=8, **above if is_above else {})


def mark_misfits(axes: Any, fit: Fit, variable: Variable, place: Callable[[Suspect], Any] | None = None) -> None:
    """Rings around the values that the fit check names, each at its `place`; without that, marks along the x axis."""
    for misfit in fit.misfits:
        if misfit.var not in (variable.name, base_name(variable.name)) or variable.labels:
            continue
        own = [each for each in misfit.observations if each.value is not None]
        style = {"color": ALARM, "label": misfit.sign.replace("_", " "), "zorder": 4}
        if place is None:
            draw_rug(axes, [each.value for each in own], **style)
        elif points := [(x, each.value) for each in own if (x := place(each)) is not None]:
            axes.plot(*zip(*points, strict=True), "o", ms=10 if len(points) < 30 else 7, mfc="none", mew=1.4, **style)


def draw_rug(axes: Any, values: Any, **style: Any) -> None:
    axes.plot(values, [0.04] * len(values), "|", ms=14, transform=axes.get_xaxis_transform(), **style)


def draw_against(axes: Any, expected: Floats, seen: Observed, fit: Fit) -> None:
    """Each observation over what was expected of it, for several inputs, which have no one axis to lie along."""
    axes.plot(expected, seen.values, "o", color=INK, markersize=3, label="observed", zorder=3)
    mark_misfits(axes, fit, seen.variable, lambda each: expected[np.abs(seen.x - np.array(each.x)).sum(1).argmin()])


def shade_misfits(axes: Any, fit: Fit, variable: Variable, covariate: Covariate) -> None:
    """The stretch or the label of this condition in which the fit check found something."""
    for misfit in fit.misfits:
        if misfit.var == variable.name and (where := misfit.where) and where.name == covariate.name:
            ends = where.between or np.array([-0.3, 0.3]) + list(covariate.labels or ()).index(str(where.label))
            label = plain(f"{misfit.label or ''} {misfit.sign.replace('_', ' ')}".strip())
            axes.margins(y=0.12)
            axes.axvspan(*ends, color=ALARM, alpha=0.1, linewidth=0, zorder=0)
            axes.text(
                np.mean(ends),
                0.02,
                label,
                color=ALARM,
                fontsize=8,
                ha="center",
                va="bottom",
                transform=axes.get_xaxis_transform(),
            )


def draw_vector(axes: Any, draws: DrawArrays, parts: Sequence[Variable]) -> None:
    drawn = np.column_stack([draws[v.name] for v in parts])
    draw_bands(axes, [part_number(v.name) for v in parts], drawn, is_curve=len(parts) > 40)


def draw_parts(axes: Any, parts: Sequence[Observed], fit: Fit) -> None:
    """A vector's observed values, by their place in it."""
    if points := [(part_number(each.variable.name), value) for each in parts for value in each.values]:
        axes.plot(*zip(*points, strict=True), "o", color=INK, ms=4 if len(points) < 100 else 2, label="observed")
    variable = parts[0].variable
    axes.set(xlabel="part", ylabel=titled(replace(variable, name=base_name(variable.name))))
    axes.locator_params(axis="x", integer=True)
    mark_misfits(axes, fit, variable, lambda suspect: part_number(suspect.var))


def _along_one_condition(seen: Observed, x: NDArray[Any]) -> tuple[Observed, NDArray[Any]]:
    """New trials that differ in one number alone lie along it, as do the observed ones that agree in the rest."""
    varies = (x != x[0]).any(0)
    if not (seen.variable.trials and seen.inputs > 1 and varies.sum() == 1):
        return seen, x
    covariate = seen.variable.covariates[varies.argmax()]
    if covariate.labels:
        return seen, x
    agree = (seen.x[:, ~varies] == x[0, ~varies]).all(1)
    variable = replace(seen.variable, covariates=(covariate,))
    return Observed(variable, seen.x[agree][:, varies].astype(float), seen.values[agree]), x[:, varies].astype(float)


def has_axis(variable: Variable, x: NDArray[Any]) -> bool:
    """Whether its places are one number each."""
    return bool(variable.covariates) and x.size == len(x) and not variable.covariates[0].labels


def positions(variable: Variable | Covariate, values: NDArray[Any]) -> NDArray[Any]:
    """Where they lie on an axis. An outcome of NaN has no place there."""
    if not variable.labels:
        return values
    places = np.full(values.shape, np.nan)
    for place, label in enumerate(variable.labels):
        places[values == label] = place
    return places if np.isnan(places).any() else places.astype(np.int64)


def draw_observations(axes: Any, seen: Observed) -> None:
    axes.plot(seen.x[:, 0], seen.values, "o", color=INK, markersize=4 if len(seen.x) < 100 else 2, label="observed")
    axes.set(xlabel=titled(seen.variable.covariates[0]), ylabel=titled(seen.variable))


def draw_estimates(axes: Any, places: Any, estimates: Sequence[Estimate], colours: Any) -> None:
    """Medians within their intervals."""
    axes.vlines(places, [e.low for e in estimates], [e.high for e in estimates], colours, alpha=0.6)
    axes.scatter(places, [e.median for e in estimates], 12, colours)


def name_places(axes: Any, names: Sequence[object]) -> None:
    if len(names) <= 30:
        labels = [plain(str(name)) for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=90 * (len("".join(labels)) > 40), fontsize=8)


def draw_marginal(axes: Any, variable: Variable, values: NDArray[Any]) -> NDArray[Any]:
    """A histogram. Returns the values as they lie on the axis."""
    axes.set(xlabel=titled(variable), yticks=[])
    axes.spines["left"].set_visible(False)
    every = positions(variable, values)
    values = every[~np.isnan(every)]
    if not len(values):
        return every
    if variable.labels:
        counts = np.bincount(values.astype(np.int64), minlength=len(variable.labels))
        axes.bar(range(len(variable.labels)), counts, color=BLUE, alpha=0.6)
        axes.set_xticks(range(len(variable.labels)), map(plain, variable.labels), fontsize=8, rotation=20)
        return every
    low, high = np.quantile(values, [0.001, 0.999], method="nearest").astype(np.float64)
    lower, upper = np.quantile(values, [0.25, 0.75], method="nearest")
    if variable.prior and upper > lower:
        # A heavy tail would leave the bulk in one bar.
        low, high = max(low, lower - 6 * (upper - lower)), min(high, upper + 6 * (upper - lower))
    if variable.type == "count" and high - low < 60:
        edges = np.arange(low - 0.5, high + 1)
    elif variable.scale == "log" and high > 20 * low > 0:
        edges = np.geomspace(low, high, 36)
        axes.set_xscale("log")
    else:
        edges = np.histogram_bin_edges(values, 35, (low, high))
    axes.hist(values, edges, color=BLUE, alpha=0.6)
    if axes.get_xscale() == "linear":
        axes.locator_params(axis="x", nbins=4)
    return every


def varying(draws: DrawArrays) -> list[Variable]:
    """The variables drawn once in each draw, without those that are known."""
    single = [v for v in draws.card.variables if v.name in list(draws) and draws[v.name].ndim == 1]
    return [v for v in single if (v.labels and v.role != "setting") or len(np.unique(draws[v.name])) > 1]


def _draw_probabilities(axes: Any, prediction: Marginals, seen: Observed, where: Any, order: NDArray[Any]) -> None:
    labels = [plain(label) for label in prediction.probs]
    lines = []
    if where is None:
        axes.bar(labels, [p[0] for p in prediction.probs.values()], color=BLUE, alpha=0.6)
    else:
        for label, p in prediction.probs.items():
            lines += axes.plot(where, p[order], ".-", markersize=3)
            if seen.inputs == 1 and not seen.variable.trials:
                at = seen.x[[value == label for value in seen.values], 0]
                axes.plot(at, np.full(len(at), 1.04), "v", color=lines[-1].get_color(), markersize=4)
        axes.legend(lines, labels, frameon=False, fontsize=8)
    axes.set(ylabel=f"probability of {titled(seen.variable)}", ylim=(0, 1.08))


def _show_once(figure: Any, pyplot: Any) -> None:
    """A notebook shows a cell's last value and also each open figure, which would be this one twice."""

    def show() -> None:
        del figure._ipython_display_
        require("IPython.display", "notebook").display(figure)
        pyplot.close(figure)

    figure._ipython_display_ = show
