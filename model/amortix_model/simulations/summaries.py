"""Long tables, each reduced once to the state that the network reads, so that many steps can learn from it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amortix_model.arrays.namespace import NUMPY
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.columns import joined
from amortix_model.encoding.features import Features
from amortix_model.encoding.layout import Bools, Ints, Tokens
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.network.chain_network import waves
from amortix_model.simulations.masks import with_gaps
from amortix_model.simulations.simulation import GOLDEN, Source
from amortix_model.simulations.tables import table_of

# Tables have this many rows or more. A shorter one is the start of one of them.
SHORTEST = 32
# A block has tables of so many lengths, and fewer of the longer ones, by this power of the length.
LENGTHS, FEWER = 4, 0.35
# Rows of each table that its states do not hold, to be predicted.
SPARE_ROWS = 12
SHARE_WITH_GAPS = 0.7
# Shares of the tables whose start is summarized too: as a context of few rows, and as up to so many rows in the buffer.
SHARE_FEW, SHARE_BUFFERED, MOST_BUFFERED = 0.3, 0.2, 128
# So many rows are embedded at once, which the processor's cache holds.
ROWS_AT_ONCE = 1024
STREAM = 12


class Summaries(NamedTuple):
    """Each array has a leading axis of states. A `buffered` one holds drawn rows, so only data are asked of it."""

    parameters: Tokens
    states: Tokens
    spare: Tokens
    buffered: Bools
    tables: int
    dropped: int

    @staticmethod
    def join(parts: list[Summaries]) -> Summaries:
        parameters, states, spare, buffered = (np.concatenate([part[i] for part in parts]) for i in range(4))
        tables = sum(part.tables for part in parts)
        return Summaries(parameters, states, spare, buffered, tables, sum(part.dropped for part in parts))

    @property
    def size(self) -> int:
        return self.parameters.size + self.states.size + self.spare.size


@dataclass(frozen=True)
class Summarizer:
    """It needs no torch, so other processes start quickly."""

    source: Source
    codec: Codec
    features: Features
    frequencies: Tokens
    longest: int
    tables: int  # of the shortest length, in a block
    seed: int

    def block(self, number: int) -> Summaries:
        """The same for the same number. Lengths are spread evenly on a log scale, a few of them the longest."""
        rng = np.random.default_rng([self.seed, number, STREAM])
        places = (np.arange(LENGTHS) + (number * GOLDEN + 0.5) % 1) / LENGTHS
        lengths = np.minimum(SHORTEST * (1.15 * self.longest / SHORTEST) ** places, self.longest).astype(int)
        return Summaries.join([self._of_length(length, rng) for length in lengths.tolist()])

    def _of_length(self, length: int, rng: np.random.Generator) -> Summaries:
        stored = self.source.table(math.ceil(self.tables * (SHORTEST / length) ** FEWER), length + SPARE_ROWS, rng)
        parameters, data = table_of(stored, self.codec, self.features)
        observed = self.features.observed
        assert isinstance(observed, PooledRows)
        # A dataset's tables may have no rows to spare, and then give up a few.
        whole = data[:, :-SPARE_ROWS][:, :length]
        some = np.flatnonzero(rng.random(len(data)) < SHARE_WITH_GAPS)
        whole[some] = with_gaps(whole[some], observed.outputs, np.full((len(some), 1), length), rng)
        few, buffered = (np.arange(math.ceil(share * len(data))) for share in (SHARE_FEW, SHARE_BUFFERED))
        start, _ = _starts(data[few, : min(SHORTEST, whole.shape[1])], observed.outputs, rng)
        longer, sizes = _starts(whole[buffered, :MOST_BUFFERED], observed.outputs, rng)
        # The fit check's replay starts from nothing.
        in_context = (sizes * rng.uniform(-1, 1, sizes.shape)).astype(np.int64)
        states = [
            self._states(observed, whole),
            self._states(observed, start),
            self._states(observed, longer, in_context),
        ]
        table = np.concatenate([np.arange(len(data)), few, buffered])
        is_buffered = np.arange(len(table)) >= len(data) + len(few)
        return Summaries(
            parameters[table], np.concatenate(states), data[table, -SPARE_ROWS:], is_buffered, len(data), stored.dropped
        )

    def _states(self, observed: PooledRows, tables: Tokens, in_context: Ints | None = None) -> Tokens:
        states, rows = observed.of_table(tables, in_context)
        count = min(len(rows), -(-rows[..., 0].size // ROWS_AT_ONCE))
        parts = zip(np.array_split(observed.in_pools(tables), count), np.array_split(rows, count), strict=True)
        totals = np.concatenate([pools @ waves(NUMPY, self.frequencies, part) for pools, part in parts])
        return joined([states, totals.reshape(len(rows), -1)])


def _starts(tables: Tokens, outputs: int, rng: np.random.Generator) -> tuple[Tokens, Ints]:
    """The first rows of each, and their number. None at all are unlike any other number, and so are drawn often."""
    sizes = ((2 + tables.shape[1]) ** rng.random((len(tables), 1))).astype(np.int64) - 1
    return with_gaps(tables, outputs, sizes, rng), sizes
