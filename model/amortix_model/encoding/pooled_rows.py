"""Independent rows, pooled: the mean of their embeddings, with their number and each column's statistics."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from amortix_model.encoding.columns import USUAL_KNEE, Columns, joined
from amortix_model.encoding.layout import Ints, Layout, Tokens
from amortix_model.encoding.observed import Cells, Observed, Views

# Below every squashed value, for the extremes of no values.
NO_EXTREME = -500.0
# Above every stage and every row's number, to sort by owner first.
STRIDE = 2**24


class PooledRows(Observed):
    """A state holds sums over the finished rows, their extremes, the row being drawn, and the sum of embeddings.

    A row's columns are its outputs, and then its `conditions`. A row that holds nothing is NaN in all of them.
    """

    def __init__(self, layout: Layout, outputs: Columns, width: int) -> None:
        assert outputs.knee is not None
        self.outputs = len(outputs)
        self._labels = np.array([len(c.labels or ()) for c in layout.covariates], np.int64)
        ones = np.ones(len(self._labels), np.float32)
        self.columns = columns = Columns(
            np.concatenate([outputs.var, np.full(len(ones), -1)]),
            np.concatenate([outputs.labels, self._labels]),
            joined([outputs.centre, 0 * ones]),
            joined([outputs.spread, 3**-0.5 * ones]),
            joined([outputs.knee, USUAL_KNEE * ones]),
            tuple(np.flatnonzero(layout.may_lack_number[outputs.var]).tolist()),
        )
        self._column = np.zeros(len(layout.variables), np.int64)
        self._column[outputs.var] = np.arange(len(outputs))
        nothing = np.full((1, 0, len(columns)), np.nan, np.float32)
        self.row_size = self.row_features(nothing).shape[-1]
        self._sums = self.row_size + len(columns)
        self._own = self._sums + 2 * len(columns)
        self._embedded = self._own + len(columns)
        self.empty = joined([self.of_table(nothing), np.zeros((1, width))])

    def conditions(self, x: Tokens) -> Tokens:
        """Covariates on the network's scale, from -1 to 1, as columns: a label is its position."""
        x = x[..., : len(self._labels)]
        return np.where(self._labels > 0, np.rint((x + 1) * (self._labels - 1) / 2), x).astype(np.float32)

    def row_features(self, rows: Tokens) -> Tokens:
        """The first says whether the row holds anything."""
        return joined([~np.isnan(rows).all(-1, keepdims=True), self.columns.features(rows)])

    def of_table(self, rows: Tokens) -> Tokens:
        """States for tables [states, rows, columns] with no row being drawn, and without the embeddings."""
        sums, extremes = self._statistics(rows)
        return joined([sums.sum(1), extremes.max(1, initial=NO_EXTREME), np.full((len(rows), rows.shape[2]), np.nan)])

    def column_of(self, var: Ints, x: Tokens) -> Ints:
        return self._column[var]

    def extended(self, states: Tokens, cells: Cells, views: Views, embed: Callable[[Tokens], Tokens]) -> Tokens:
        """Rows come one after another, so a view adds those before its own."""
        extended = states[views.owner]
        extended[:, self._own : self._embedded] = np.nan
        if not len(cells.owner):
            return extended
        numbered = np.where(cells.row > 0, cells.row, STRIDE - 1 - np.arange(len(cells.row)))
        keys, row = np.unique(cells.owner * STRIDE + numbered, return_inverse=True)
        table = np.full((len(keys), len(self.columns)), np.nan, np.float32)
        stages = np.zeros(table.shape, np.int64)
        table[row, cells.column] = cells.value
        table[row, self.outputs :] = self.conditions(cells.x)
        stages[row, cells.column] = cells.stage

        own = np.minimum(np.searchsorted(keys, views.owner * STRIDE + views.row), len(keys) - 1)
        has_own = keys[own] == views.owner * STRIDE + views.row
        seen = has_own[:, None] & (stages[own] <= views.stage[:, None])
        extended[:, self._own : self._embedded] = np.where(seen, table[own], np.nan)

        owner = keys // STRIDE
        finished = owner * STRIDE + stages.max(1)
        order = np.argsort(finished, kind="stable")
        start = np.searchsorted(finished[order], views.owner * STRIDE)
        end = np.searchsorted(finished[order], views.owner * STRIDE + views.stage, "right")
        end -= has_own & (stages[own].max(1) <= views.stage)
        if (end > start).any():
            self._add(extended, table[order], owner[order], start, end, embed)
        return extended

    def features(self, states: Tokens) -> Tokens:
        size = len(self.columns)
        rows, totals, counts, labels, squares, extremes = np.split(
            states[:, : self._own], [1, 1 + size, 1 + 2 * size, self.row_size, self._sums], 1
        )
        some = np.maximum(counts, 1)
        mean = totals / some
        sd = np.sqrt(np.maximum(squares / some - mean**2, 0))
        log_sd = 0.5 * np.log(sd + 1e-3) * ((counts > 1) & (self.columns.labels == 0))
        extremes = np.where(extremes > NO_EXTREME / 2, 0.5 * extremes, 0)
        sizes = [0.5 * np.log1p(rows) - 1, 2 / np.sqrt(1 + rows)]
        shares = np.concatenate([counts, labels], 1) / np.maximum(rows, 1)
        return joined([mean, sd, log_sd, extremes, 0.5 * np.log1p(counts) - 1, shares, *sizes])

    def initial_sd(self) -> Tokens:
        count = self.features(self.empty).shape[1]
        return np.full(count, 0.4 * count**-0.5, np.float32)

    def pooled(self, states: Tokens) -> Tokens:
        return np.asarray(states[:, self._embedded :] / np.maximum(states[:, :1], 1))

    def beside(self, states: Tokens, view: Ints, column: Ints, x: Tokens) -> Tokens:
        """The earlier values of its row, and that row's conditions."""
        own = states[np.broadcast_arrays(view, column)[0], self._own : self._embedded]
        own[..., self.outputs :] = self.conditions(x)
        return self.columns.features(own)

    def _statistics(self, rows: Tokens) -> tuple[Tokens, Tokens]:
        """What each row adds to the sums, and what it offers to the greatest values and the negatives of the least."""
        features = self.row_features(rows)
        numbers = features[..., 1 : 1 + len(self.columns)]
        both = np.where(np.tile(np.isfinite(rows), 2), joined([numbers, -numbers]), np.float32(NO_EXTREME))
        return joined([features, numbers**2]), both

    def _add(
        self, states: Tokens, rows: Tokens, owner: Ints, start: Ints, end: Ints, embed: Callable[[Tokens], Tokens]
    ) -> None:
        """To each state, its stretch of the rows, which are sorted by owner. Running totals keep this linear."""
        sums, extremes = self._statistics(rows)
        embedded = embed(np.ascontiguousarray(sums[:, : self.row_size]))
        # Each piece of rows lies wholly within a stretch or outside it.
        cuts = np.unique(np.concatenate([[0], start, end, np.flatnonzero(np.diff(owner)) + 1]))
        cuts = cuts[cuts < len(rows)]
        first, last = np.searchsorted(cuts, start), np.searchsorted(cuts, end)
        for part, each in ((slice(self._sums), sums), (slice(self._embedded, None), embedded)):
            running = np.zeros((len(cuts) + 1, each.shape[1]))
            np.cumsum(np.add.reduceat(each, cuts, dtype=np.float64), 0, out=running[1:])
            states[:, part] += running[last] - running[first]
        # Lifting each owner's above the one's before starts the running maximum afresh.
        lift = -4 * NO_EXTREME * owner[cuts, None]
        running = np.maximum.accumulate(np.maximum.reduceat(extremes, cuts) + lift) - lift
        greatest = np.where((last > first)[:, None], running[last - 1], NO_EXTREME)
        states[:, self._sums : self._own] = np.maximum(states[:, self._sums : self._own], greatest)
