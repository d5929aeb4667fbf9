"""Training batches from long tables, which are too dear to embed anew in every step, and so are summarized once."""

from __future__ import annotations

import math
import time
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from amortix.simulate.parallel import in_order
from amortix.spec.progress import Progress, Report
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.features import Features
from amortix_model.encoding.layout import Ints, Tokens
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.summaries import SHORTEST, SPARE_ROWS, Summaries, Summarizer
from amortix_model.simulations.tables import Table
from amortix_model.training.chain_batches import Asked, ChainBatches
from amortix_model.training.checkpoint import Record

# Summarizing takes this share of a budget in minutes, or so many blocks for each step of a budget in steps.
SUMMARY_SHARE, BLOCKS_A_STEP = 0.3, 0.05
# The summaries hold up to so many numbers.
MOST_SUMMARIZED = 2**27
# One more block is held out for so many, within these bounds.
BLOCKS_A_HELD_OUT, MOST_HELD_OUT = 40, 8
# A state is taken as often as its rows to this power.
OFTENER = 0.55


class SummaryBatches(ChainBatches):
    """Long tables are the dearest, so they are the fewest, and are taken most often."""

    summaries: Summaries

    def __init__(self, source: Source, record: Record, codec: Codec, features: Features, frequencies: Tokens) -> None:
        config = replace(record.config, longest_row=record.config.shortest_row)
        super().__init__(source, codec, record.limits, config, features)
        self.reuse = 1
        self._record = record
        longest = -(-record.limits.max_observations // len(features.data))
        self._summarizer = Summarizer(source, codec, features, frequencies, longest, record.block_tables, config.seed)

    def summarize(self, workers: int, report: Report) -> None:
        """The record keeps the number of blocks that there was time for, so that a resumed run makes the same again."""
        record = self._record
        wanted = record.summary_blocks or math.ceil(BLOCKS_A_STEP * (record.config.steps or 0))
        began = time.monotonic()
        parts: list[Summaries] = []
        with closing(in_order(self._summarizer.block, range(wanted or MOST_SUMMARIZED), workers)) as blocks:
            for count, block in enumerate(blocks, 1):
                parts.append(block)
                spent = time.monotonic() - began
                done = count / wanted if wanted else spent / (SUMMARY_SHARE * (record.budget or 1))
                done = min(max(done, count * block.size / MOST_SUMMARIZED), 1)
                tables = count * block.tables
                report(Progress(tables, round(tables / done), None, spent / done - spent, "simulating"))
                if done == 1:
                    break
        self._keep(parts)
        record.summary_blocks = len(parts)
        record.summarized_tables = self.summaries.tables
        record.dropped = self.summaries.dropped

    def hold_out(self) -> None:
        """Summarize a few blocks that come after those of training."""
        first = self._record.summary_blocks
        count = min(1 + first // BLOCKS_A_HELD_OUT, MOST_HELD_OUT)
        self._keep([self._summarizer.block(number) for number in range(first, first + count)])

    def table(self, count: int, length: int, rng: np.random.Generator) -> tuple[Table, int]:
        """Its data are the summaries' numbers."""
        for_data, for_latents = (np.searchsorted(each, rng.random(count) * each[-1]) for each in self._chances)
        chosen = np.where(self.asks_data(count)[:, 0], for_data, for_latents)
        return Table(self.summaries.parameters[chosen], chosen), 0

    def _keep(self, parts: list[Summaries]) -> None:
        self.summaries = Summaries.join(parts)
        chances = np.maximum(self.summaries.states[:, 0], SHORTEST, dtype=np.float64) ** OFTENER
        self._chances = np.arange(1, len(chances) + 1), np.cumsum(chances * ~self.summaries.buffered)

    def _observe(self, table: Table, column: Ints, length: int, rng: np.random.Generator) -> Asked:
        chosen = table.data.astype(np.int64)
        states = self.summaries.states[chosen]
        spare = (rng.integers(SPARE_ROWS, size=(len(chosen), 1)) + np.arange(self.links)) % SPARE_ROWS
        beside, truths = self._in_rows(self.summaries.spare[chosen[:, None], spare], column, rng)
        return Asked(states, self.features.pooled(states), beside, truths)
