"""Independent rows, pooled: the mean of their embeddings, with their number and each column's statistics."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from amortix_model.encoding.columns import USUAL_KNEE, Columns, joined, squash
from amortix_model.encoding.layout import Bools, Ints, Layout, NetworkSettings, Tokens
from amortix_model.encoding.missing_patterns import MissingPatterns, ObservedConditions
from amortix_model.encoding.observed import Cells, Observed, Views

# Below every squashed value, for the extremes of no values.
NO_EXTREME = -500.0
# Above every stage and every row's number, to sort by owner first.
STRIDE = 2**24
LEAST_DEVIATION = 1e-3


class PooledRows(Observed):
    """A state holds sums over the finished rows, their extremes, the row being drawn, and the sum of embeddings.

    A row's columns are its outputs, and then its `conditions`. A row that holds nothing is NaN in all of them.

    A long table's rows are embedded relative to their context's own centre and spread, which the state holds too.
    The mean embedding then tells only a shape, which changes slowly with the latents, and so is learned precisely.
    With two pools, the first has the complete rows, so that other rows do not dilute what they tell.
    """

    def __init__(self, layout: Layout, outputs: Columns, config: NetworkSettings) -> None:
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
        self._standardized = np.flatnonzero((outputs.labels == 0) & config.long_tables)
        self._pools = config.pools
        self._patterns = MissingPatterns(outputs.labels[: self.outputs * config.reads_patterns])
        self._conditions = ObservedConditions(self.outputs * config.reads_patterns, columns.labels)
        nothing = np.full((1, 0, len(columns)), np.nan, np.float32)
        self.row_size = self.row_features(nothing).shape[-1]
        self._complete = self.row_size + len(columns)
        self._conditioned = self._complete + self._patterns.size
        self._sums = self._conditioned + self._conditions.size
        self._own = self._sums + 2 * len(columns)
        self._scales = self._own + len(columns)
        self._embedded = self._scales + 2 * len(self._standardized)
        self.empty = joined([self.of_table(nothing)[0], np.zeros((1, config.pools * config.row_width))])

    def conditions(self, x: Tokens) -> Tokens:
        """Covariates on the network's scale, from -1 to 1, as columns: a label is its position."""
        x = x[..., : len(self._labels)]
        return np.where(self._labels > 0, np.rint((x + 1) * (self._labels - 1) / 2), x).astype(np.float32)

    def row_features(self, rows: Tokens) -> Tokens:
        """The first says whether the row holds anything."""
        return joined([~np.isnan(rows).all(-1, keepdims=True), self.columns.features(rows)])

    def of_table(self, rows: Tokens, in_context: Ints | None = None) -> tuple[Tokens, Tokens]:
        """For tables [states, rows, columns]: their states up to the embeddings, and what is embedded of each row.

        Rows beyond the first `in_context` [states, 1] came through the buffer.
        """
        sums, extremes = self._statistics(rows)
        drawn = np.full((len(rows), rows.shape[2]), np.nan)
        is_context = np.arange(rows.shape[1]) < (rows.shape[1] if in_context is None else in_context)
        scales = self._scales_of(sums, is_context, np.arange(len(rows))[:, None], len(rows))
        states = joined([sums.sum(1), extremes.max(1, initial=NO_EXTREME), drawn, scales])
        return states, self._standardize(sums[..., : self.row_size], scales[:, None])

    def column_of(self, var: Ints, x: Tokens) -> Ints:
        return self._column[var]

    def table(self, cells: Cells) -> tuple[Tokens, Ints, Ints]:
        """The cells as rows, each cell's row, and the rows' keys, which sort by owner and then by number."""
        numbered = np.where(cells.row > 0, cells.row, STRIDE - 1 - np.arange(len(cells.row)))
        keys, row = np.unique(cells.owner * STRIDE + numbered, return_inverse=True)
        table = np.full((len(keys), len(self.columns)), np.nan, np.float32, order="F")
        table[row, cells.column] = cells.value
        table[row, self.outputs :] = self.conditions(cells.x)
        return table, row, keys

    def extended(self, states: Tokens, cells: Cells, views: Views, embed: Callable[[Tokens], Tokens]) -> Tokens:
        """Rows come one after another, so a view adds those before its own."""
        extended = states[views.owner]
        extended[:, self._own : self._scales] = np.nan
        if not len(cells.owner):
            return extended
        table, row, keys = self.table(cells)
        stages = np.zeros(table.shape, np.int64)
        stages[row, cells.column] = cells.stage

        own = np.minimum(np.searchsorted(keys, views.owner * STRIDE + views.row), len(keys) - 1)
        has_own = keys[own] == views.owner * STRIDE + views.row
        seen = has_own[:, None] & (stages[own] <= views.stage[:, None])
        extended[:, self._own : self._scales] = np.where(seen, table[own], np.nan)

        owner = keys // STRIDE
        finished = owner * STRIDE + stages.max(1)
        order = np.argsort(finished, kind="stable")
        start = np.searchsorted(finished[order], views.owner * STRIDE)
        end = np.searchsorted(finished[order], views.owner * STRIDE + views.stage, "right")
        end -= has_own & (stages[own].max(1) <= views.stage)
        if (end > start).any():
            owner = owner[order]
            sums, extremes = self._statistics(table[order])
            # A state that has a context keeps its scales, and the others have zeros.
            scales = states[:, self._scales : self._embedded]
            scales = scales + self._scales_of(sums, finished[order] % STRIDE == 0, owner, len(states))
            extended[:, self._scales : self._embedded] = scales[views.owner]
            embedded = embed(self._standardize(np.array(sums[:, : self.row_size], order="C"), scales[owner]))
            if self._pools > 1:
                embedded = (self.pool_sizes(sums)[..., None] * embedded[:, None]).reshape(len(sums), -1)
            self._add(extended, sums, extremes, embedded, owner, start, end)
        return extended

    def features(self, states: Tokens) -> Tokens:
        size = len(self.columns)
        starts = [1, 1 + size, 1 + 2 * size, self.row_size, self._complete, self._conditioned, self._sums]
        rows, totals, counts, labels, squares, patterns, conditions, extremes = np.hsplit(
            states[:, : self._own], starts
        )
        some = np.maximum(counts, 1)
        mean = totals / some
        sd = np.sqrt(np.maximum(squares / some - mean**2, 0))
        log_sd = 0.5 * np.log(sd + 1e-3) * ((counts > 1) & (self.columns.labels == 0))
        extremes = np.where(extremes > NO_EXTREME / 2, 0.5 * extremes, 0)
        sizes = [0.5 * np.log1p(rows) - 1, 2 / np.sqrt(1 + rows)]
        shares = np.concatenate([counts, labels], 1) / np.maximum(rows, 1)
        return joined(
            [
                mean,
                sd,
                log_sd,
                extremes,
                0.5 * np.log1p(counts) - 1,
                shares,
                *sizes,
                *self._patterns.features(patterns, rows),
                *self._conditions.features(conditions, rows, counts, mean),
                states[:, self._scales : self._embedded],
            ]
        )

    def initial_sd(self) -> Tokens:
        count = self.features(self.empty).shape[1]
        return np.full(count, 0.4 * count**-0.5, np.float32)

    def pooled(self, states: Tokens) -> Tokens:
        sizes = np.maximum(self.pool_sizes(states), 1)
        totals = states[:, self._embedded :]
        return np.asarray(totals / sizes.repeat(totals.shape[1] // self._pools, 1))

    def pool_sizes(self, states: Tokens) -> Tokens:
        """[states, pools]: how many rows each has."""
        if self._pools == 1:
            return states[:, :1]
        complete = states[:, self._complete]
        return np.column_stack([complete, states[:, 0] - complete])

    def in_pools(self, rows: Tokens) -> Tokens:
        """[tables, pools, rows]: 1 where a row of tables [tables, rows, columns] belongs to a pool."""
        lacks = np.isnan(rows[..., : self.outputs])
        is_there, is_complete = ~lacks.all(2), ~lacks.any(2)
        return np.stack([is_complete, is_there & ~is_complete] if self._pools > 1 else [is_there], 1, dtype=np.float32)

    def usual_values(self, states: Tokens, few_rows: int) -> Tokens:
        """[states, outputs, 2]: the centre and spread that a context suggests. Few rows say less."""
        scales = np.zeros((len(states), self.outputs, 2), np.float32)
        own = states[:, self._scales : self._embedded] * states[:, :1] / (states[:, :1] + few_rows)
        scales[:, self._standardized] = own.reshape(len(states), -1, 2)
        outputs = np.arange(self.outputs)
        centre = self.columns.unsquashed(scales[..., 0], outputs)
        return np.stack([centre, self.columns.spread[outputs] * np.exp(scales[..., 1])], -1)

    def beside(self, states: Tokens, view: Ints, column: Ints, x: Tokens) -> Tokens:
        """The earlier values of its row, and that row's conditions."""
        own = states[np.broadcast_arrays(view, column)[0], self._own : self._scales]
        own[..., self.outputs :] = self.conditions(x)
        return self.columns.features(own)

    def _statistics(self, rows: Tokens) -> tuple[Tokens, Tokens]:
        """What each row adds to the sums, and what it offers to the greatest values and the negatives of the least."""
        # NumPy is several times quicker where each column lies together in memory.
        rows = np.moveaxis(np.ascontiguousarray(np.moveaxis(rows, -1, 0)), 0, -1)
        features = self.row_features(rows)
        size = len(self.columns)
        _, numbers, is_there, one_hot, _ = np.split(features, np.cumsum([1, size, size, self.columns.labels.sum()]), -1)
        both = joined([np.where(np.isfinite(rows), each, np.float32(NO_EXTREME)) for each in (numbers, -numbers)])
        gaps = *self._patterns.sums(rows, numbers), *self._conditions.sums(numbers, is_there, one_hot)
        return joined([features, numbers**2, *gaps]), both

    def _scales_of(self, features: Tokens, is_context: Bools, owner: Ints, count: int) -> Tokens:
        """[count, some]: each standardized output's mean and log mean deviation, or zeros for no rows."""
        scales = np.zeros((count, len(self._standardized), 2), np.float32)
        for place, column in enumerate(self._standardized):
            counted = (features[..., 1 + len(self.columns) + column] > 0) & is_context
            numbers = features[..., 1 + column][counted]
            own = np.broadcast_to(owner, counted.shape)[counted]
            rows = np.bincount(own, minlength=count).clip(min=1)
            scales[:, place, 0] = mean = np.bincount(own, numbers, count) / rows
            deviation = np.bincount(own, np.abs(numbers - mean[own]), count) / rows
            scales[:, place, 1] = (rows - 1) / (rows + 2) * np.log(deviation + LEAST_DEVIATION)
        return scales.reshape(count, -1)

    def _standardize(self, features: Tokens, scales: Tokens) -> Tokens:
        """In place."""
        for place, column in enumerate(self._standardized):
            standard = (features[..., 1 + column] - scales[..., 2 * place]) * np.exp(-scales[..., 2 * place + 1])
            features[..., 1 + column] = squash(standard) * features[..., 1 + len(self.columns) + column]
        return features

    def _add(
        self, states: Tokens, sums: Tokens, extremes: Tokens, embedded: Tokens, owner: Ints, start: Ints, end: Ints
    ) -> None:
        """To each state, its stretch of the rows, which are sorted by owner. Running totals keep this linear."""
        # Each piece of rows lies wholly within a stretch or outside it.
        cuts = np.unique(np.concatenate([[0], start, end, np.flatnonzero(np.diff(owner)) + 1]))
        cuts = cuts[cuts < len(owner)]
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
