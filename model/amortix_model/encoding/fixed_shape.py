"""Data of a fixed shape as one token: a column for each variable, or for each of its places on a grid."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from amortix_model.encoding.columns import Columns, joined, squash
from amortix_model.encoding.layout import Bools, Ints, Layout, Tokens
from amortix_model.encoding.observed import Cells, Observed, Views

SHORTEST_SUMMARIZED = 12
LEAST_VARIANCE = 1e-4
LEARNED_PARTNERS = 2


def column_variables(layout: Layout) -> Ints:
    """The variable of each column. Those at covariates come last."""
    data = np.array(layout.data)
    placed = layout.is_placed[data]
    return np.concatenate([data[~placed], data[placed].repeat(math.prod(len(c.values) for c in layout.covariates))])


def partners_by_place(layout: Layout) -> Tokens:
    """For each column, those of all the variables at its place. Without a grid, there is room for others."""
    var = column_variables(layout)
    if not len(placed := np.flatnonzero(layout.is_placed[var])):
        return np.full((len(var), LEARNED_PARTNERS), -1, np.float32)
    by_place = placed.reshape(layout.is_placed[layout.data].sum(), -1).T
    partners = np.full((len(var), by_place.shape[1]), -1, np.float32)
    partners[by_place] = by_place[:, None]
    return partners


def has_root(layout: Layout, var: Ints) -> Bools:
    """Counts on a log scale are also given as square roots, whose noise is alike for few and for many."""
    return np.array([v.type == "count" and v.scale == "log" for v in layout.variables]).take(var)


class FixedShape(Observed):
    """A state is each column's squashed value. Along a single covariate, gaps are interpolated as well as marked."""

    def __init__(self, layout: Layout, columns: Columns, roots: Tokens, partners: Tokens) -> None:
        """`roots` [3, columns] turn a value z into a standardized root: (exp(rate * z) - centre) / spread.

        `partners` [columns, some] are the columns that each is predicted from directly, or -1.
        """
        self._rooted = np.flatnonzero(has_root(layout, columns.var))
        self._roots = roots[:, self._rooted]
        self.columns = columns
        self.empty = np.full((1, len(columns)), np.nan, np.float32)
        self._is_placed = layout.is_placed
        self._first = np.zeros(len(layout.variables), np.int64)
        variables, first = np.unique(columns.var, return_index=True)
        self._first[variables] = first
        self._grids = [
            2 * (np.array(c.values) - c.bounds[0]) / np.ptp(c.bounds) - 1 for c in layout.covariates if c.bounds
        ]
        # Each column's first covariate, or NaN.
        self.x = np.full(len(columns), np.nan, np.float32)
        placed = layout.is_placed[columns.var]
        if self._grids:
            self.x[placed] = np.resize(np.meshgrid(*self._grids, indexing="ij")[0], placed.sum())
        self._partners = partners.astype(np.int64)
        self._length = len(self._grids[0]) if len(self._grids) == 1 else 0
        self._series_start = int((~placed).sum()) if self._length else len(columns)

    def column_of(self, var: Ints, x: Tokens) -> Ints:
        place = np.zeros(x.shape[:-1], np.int64)
        for d, grid in enumerate(self._grids):
            place = place * len(grid) + np.searchsorted((grid[1:] + grid[:-1]) / 2, x[..., d])
        return np.asarray(self._first[var] + place * self._is_placed[var])

    def extended(self, states: Tokens, cells: Cells, views: Views, embed: Callable[[Tokens], Tokens]) -> Tokens:
        values = states.copy()
        values[cells.owner, cells.column] = self.columns.squashed(cells.value, cells.column)
        if cells.stage.max(initial=0) <= views.stage.min():
            return values[views.owner]
        stages = np.zeros(states.shape, np.int32)
        stages[cells.owner, cells.column] = cells.stage
        return np.where(stages[views.owner] <= views.stage[:, None], values[views.owner], np.float32(np.nan))

    def features(self, states: Tokens) -> Tokens:
        missing = np.isnan(states)
        numbers = np.where(missing | (self.columns.labels > 0), np.float32(0), states)
        if self._length and len(gaps := np.flatnonzero(missing.any(1))):
            series = numbers[gaps, self._series_start :]
            left, right = self._nearest(missing[gaps])
            own = np.arange(series.shape[1], dtype=np.int32)
            sides = np.take_along_axis(series, left % len(own), 1), np.take_along_axis(series, right % len(own), 1)
            numbers[gaps, self._series_start :] = _between(*sides, _nearness(own, left), _nearness(own, right))
        return joined(
            [
                numbers,
                missing,
                self.columns.one_hot(states),
                self._root_features(numbers),
                self._series_features(numbers),
            ]
        )

    def initial_sd(self) -> Tokens:
        own = self.columns.initial_sd(0.3)
        return joined([own, np.full(self.features(self.empty).shape[1] - len(own), own[0])])

    def pooled(self, states: Tokens) -> Tokens:
        return states[:, :0]

    def beside(self, states: Tokens, view: Ints, column: Ints, x: Tokens | None = None) -> Tokens:
        """Its neighbours in its own series, and its partners, whose noise it may share."""
        neighbours = self._neighbours(states, view, column)
        if not self._partners.size:
            return neighbours
        partners = self._partners[column]
        values = states[view[..., None], partners]
        is_there = ~np.isnan(values) & (partners >= 0)
        return joined([neighbours, np.where(is_there, values, 0), is_there])

    def _neighbours(self, states: Tokens, view: Ints, column: Ints) -> Tokens:
        """The nearest value on either side, how near each is, and the line between them."""
        if not self._length:
            return np.zeros((*np.broadcast(view, column).shape, 0), np.float32)
        start = self._series_start
        own = np.maximum(column - start, 0)
        sides = []
        nearness = []
        for nearest in self._nearest(np.isnan(states)):
            index = np.where((column >= start) & (self.columns.labels[column] == 0), nearest[view, own], -1)
            sides.append(np.where(index < 0, 0, states[view, start + index]))
            nearness.append(_nearness(own, index))
        return np.stack([_between(*sides, *nearness), *sides, *nearness], -1, dtype=np.float32)

    def _root_features(self, numbers: Tokens) -> Tokens:
        if not len(self._rooted):
            return numbers[:, :0]
        rate, centre, spread = self._roots
        z = self.columns.unsquashed(numbers[:, self._rooted], self._rooted)
        return squash((np.exp(np.minimum(rate * z, 40)) - centre) / spread)

    def _series_features(self, numbers: Tokens) -> Tokens:
        """Each series' level, its variance, and how its steps depend on its level and on each other.

        These are the same sums at every place, which a weight for each place would take far more simulations to find.
        """
        if self._length < SHORTEST_SUMMARIZED:
            return numbers[:, :0]
        start = self._series_start
        centre, spread = (each[start:].reshape(-1, self._length) for each in (self.columns.centre, self.columns.spread))
        series = numbers[:, start:].reshape(len(numbers), *centre.shape) * spread + (
            centre - centre.mean(1, keepdims=True)
        )
        series /= spread.mean(1, keepdims=True)
        levels = series[..., :-1] - series[..., :-1].mean(2, keepdims=True)
        steps = np.diff(series)
        steps -= steps.mean(2, keepdims=True)
        variance, roughness, pull, momentum = (
            np.einsum("nst,nst->ns", *pair) / self._length
            for pair in ((levels, levels), (steps, steps), (steps, levels), (steps[..., 1:], steps[..., :-1]))
        )
        variance += LEAST_VARIANCE
        roughness += LEAST_VARIANCE
        sizes = 0.5 * np.log(variance) + 1, 0.5 * np.log(roughness) + 2
        return joined([series.mean(2), *sizes, np.arcsinh(10 * pull / variance), 2 * momentum / roughness])

    def _nearest(self, missing: np.ndarray) -> tuple[Ints, Ints]:
        """For each column of a series, the last observed one up to it and the first from it on, or -1."""
        series = missing[:, self._series_start :].reshape(len(missing), -1, self._length)
        own = np.arange(series[0].size, dtype=np.int32).reshape(series.shape[1:])
        left = np.maximum.accumulate(np.where(series, -1, own), 2)
        right = np.minimum.accumulate(np.where(series, own.size, own)[..., ::-1], 2)[..., ::-1]
        return left.reshape(len(missing), -1), np.where(right == own.size, -1, right).reshape(len(missing), -1)


def _nearness(own: np.ndarray, other: Ints) -> Tokens:
    return np.asarray((other >= 0) / np.maximum(np.abs(own - other), 1).astype(np.float32))


def _between(left: Tokens, right: Tokens, near_left: Tokens, near_right: Tokens) -> Tokens:
    return np.asarray((left * near_left + right * near_right) / np.maximum(near_left + near_right, 1e-9))
