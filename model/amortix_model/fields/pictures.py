"""The report's pictures, from a study and its arrays."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from amortix.client.results.plots import ALARM, BLUE, INK, plain
from amortix.fields.schema import FAMILIES
from amortix.spec.extras import require
from amortix_model.fields.study import Study
from amortix_model.fields.workspace import Arrays

CELL_INCHES = 0.8
MOST_PAIRS = 6


def categories(study: Study, pictures: Arrays) -> Any:
    central, others, frames = pictures["central"], pictures["others"], pictures["frames"]
    shares = np.bincount(pictures["categories"], minlength=len(central)) / len(pictures["categories"])
    titles = [f"frame {frame}" for frame in frames] + ["another's\nlast frame"] * others.shape[1]
    figure, grid = _tiles(np.concatenate([central, others], 1), titles)
    for category, (row, share) in enumerate(zip(grid, shares, strict=True)):
        _name(row[0], f" {category}: {share:.0%} ", bbox={"facecolor": _colours()[category], "alpha": 0.5, "lw": 0})
    return figure


def parameter_map(study: Study, pictures: Arrays) -> Any:
    variables = study.schema.variables
    parameters = pictures["parameters"]
    labels = pictures["categories"]
    explored = np.array([row for told in study.rounds for row in told.parameters]).reshape(-1, len(variables))
    pairs = list(combinations(range(len(variables)), 2))[:MOST_PAIRS]
    columns = min(3, len(pairs) or 1)
    rows = -(-(len(pairs) or 1) // columns)
    figure = _figure(1.5 + 5.5 * columns**0.8, 5 * rows)
    for place, (up, across) in enumerate(pairs or [(-1, 0)], 1):
        axes = figure.add_subplot(rows, columns, place)
        for category in np.unique(labels):
            own = parameters[labels == category]
            heights = own[:, up] if pairs else np.full(len(own), category)
            axes.scatter(own[:, across], heights, 9, color=_colours()[category], lw=0, label=f"category {category}")
        if len(explored):
            heights = explored[:, up] if pairs else np.full(len(explored), -1)
            axes.scatter(explored[:, across], heights, 22, color=INK, marker="x", lw=0.9, label="explored")
        for axis, index in (("x", across), ("y", up)):
            if index >= 0:
                axes.set(**{f"{axis}label": plain(variables[index].name), f"{axis}scale": variables[index].scale})
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", markerscale=2, frameon=False)
    return figure


def rollouts(study: Study, pictures: Arrays) -> Any:
    true, predicted, frames = pictures["true"], pictures["predicted"], pictures["frames"]
    titles = [f"{side}\nframe {frame}" for side in ("true", "predicted") for frame in frames]
    figure, grid = _tiles(np.concatenate([true, predicted], 1), titles, true)
    for row, level, error in zip(grid, pictures["shown_quantiles"], pictures["shown_errors"], strict=True):
        _name(row[0], f"{'worst' if level == 1 else f'at {level:.0%}'}\nRMSE {error:.2f}")
    return figure


def errors(study: Study, pictures: Arrays) -> Any:
    figure = _figure(5.5, 3.2)
    axes = figure.add_subplot()
    frames = np.arange(1, study.schema.shape[0])
    for curve, name, colour in zip(
        pictures["errors"], ("world model", "repeating frame 0"), (BLUE, ALARM), strict=True
    ):
        axes.plot(frames, curve, color=colour, label=name)
    axes.set(xlabel="frame", ylabel="RMSE, in the field's sd", ylim=(0, None))
    axes.legend(frameon=False)
    return figure


def transitions(study: Study, pictures: Arrays) -> Any:
    moves = np.array([pair for told in study.rounds for pair in told.transitions])
    changed = np.concatenate([np.not_equal(r.tokens_before, r.tokens_after) for r in study.rounds if r.transitions])
    counts = np.zeros((len(pictures["central"]),) * 2, np.int64)
    np.add.at(counts, tuple(moves.T), 1)
    figure = _figure(9.5, 3.8)
    left, right = figure.subplots(1, 2)
    left.imshow(counts, cmap="Blues", vmin=0, vmax=1.6 * counts.max())
    for start, end in np.argwhere(counts):
        left.text(end, start, counts[start, end], ha="center", va="center", fontsize=8)
    ticks = range(len(counts))
    left.set(xlabel="category after the perturbation", ylabel="category before", xticks=ticks, yticks=ticks)
    places = np.split(np.arange(changed.shape[1]), np.cumsum(study.config.tokenizer.tokens)[:-1])
    for family, own in zip(FAMILIES, places, strict=True):
        right.plot(own - own[0], changed[:, own].mean(0), "o-", label=family)
    right.set(xlabel="token, from coarse to fine", ylabel="share that changed", ylim=(0, 1.03))
    right.legend(frameon=False)
    return figure


def _tiles(fields: np.ndarray, titles: list[str], scaled_by: np.ndarray | None = None) -> tuple[Any, Any]:
    """The last channel of [rows, columns, channels, height, width], all on one scale."""
    rows, columns = fields.shape[:2]
    shown = (fields if scaled_by is None else scaled_by)[:, :, -1]
    figure = _figure(1.8 + CELL_INCHES * columns, 0.45 + CELL_INCHES * rows)
    figure.get_layout_engine().set(w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)
    grid = figure.subplots(rows, columns, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        image = axes.imshow(fields[row, column, -1], vmin=shown.min(), vmax=shown.max(), aspect="auto")
        axes.set(xticks=[], yticks=[])
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=8)
    figure.colorbar(image, ax=grid, shrink=0.5, pad=0.01, label=f"channel {fields.shape[2] - 1}")
    return figure, grid


def _name(axes: Any, text: str, **style: Any) -> None:
    axes.set_ylabel(text, rotation=0, ha="right", va="center", fontsize=9, labelpad=8, **style)


def _figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "fields").Figure((width, height), layout="constrained")


def _colours() -> list[Any]:
    """Ten strong ones, and then their pale partners."""
    colours = require("matplotlib", "fields").colormaps["tab20"].colors
    return [*colours[::2], *colours[1::2]]
