"""When a network begins to learn its dataset by heart, an emulator's rows join the real ones.

Not before, and not if they differ from real rows: an emulator's errors would then only blur the posterior.
"""

from __future__ import annotations

import copy

import numpy as np

from amortix.spec.progress import Report
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.tables import Table, table_of
from amortix_model.simulations.training_data import TrainingData
from amortix_model.training.callbacks import Callback
from amortix_model.training.chain_batches import ChainBatches
from amortix_model.training.checkpoint import Record, TrainState
from amortix_model.training.early_stopping import EarlyStopping
from amortix_model.training.emulator import STREAM, Emulator

# The cost of a draw, and its error, grow with the columns.
MOST_COLUMNS = 64
# It starts when the training rows have gained so many more nats than the held-out ones, with a third of a run left.
MOST_GAP = 0.05
# With fewer steps left, those that an emulator takes are missed more, so the gap must be twice as large.
AMPLE_STEPS = 2000
# Over a small part of the prior an emulator is accurate, so there it starts at once if a run has so many passes left.
MOST_PASSES = 40
SHARE = 0.85
# It is not used if the network does so many nats worse on so many of its rows than on held-out ones.
MOST_EXCESS, JUDGED_ROWS = 0.4, 2048
# The emulator's steps, as a share of those that the run has left, and within these.
STEP_SHARE, FEWEST_STEPS, MOST_STEPS = 0.3, 100, 4000
# It draws a row for every so many that the run will take, up to this number.
REUSE, MOST_ROWS = 8, 400_000


def can_emulate(batches: ChainBatches) -> bool:
    features = batches.features
    return not features.observed.row_size and features.latents > 0 and len(features.data) <= MOST_COLUMNS


class Emulation(Callback):
    """It follows `stopping`, whose average it scores on training rows."""

    def __init__(
        self, batches: ChainBatches, training_data: TrainingData, stopping: EarlyStopping, report: Report
    ) -> None:
        self._batches = batches
        self._training_data = training_data
        self._stopping = stopping
        self._report = report
        self._trained_on = batches.held_out(0)

    def after_round(self, record: TrainState, loss: float) -> None:
        assert isinstance(record, Record)
        left = record.total_steps - record.step
        is_scored = bool(record.held_out_losses) and record.held_out_losses[-1][0] == record.step
        if record.emulator_steps or not is_scored or 2 * left < record.step or STEP_SHARE * left < FEWEST_STEPS:
            return
        held_out = record.held_out_losses[-1][1]
        gap = held_out - float(np.mean(self._stopping.score(self._trained_on)))
        # Part of a gap is the chance of which rows were held out, and that is there from the start.
        record.least_gap = min(gap, np.inf if record.least_gap is None else record.least_gap)
        passes = left * self._batches.rows[0] / self._training_data.trained_rows
        most_gap = MOST_GAP if left >= AMPLE_STEPS else 2 * MOST_GAP
        if gap - record.least_gap > most_gap or (self._training_data.proposal and passes > MOST_PASSES):
            record.emulator_steps = min(int(STEP_SHARE * left), MOST_STEPS)
            emulator = self._train(record.emulator_steps)
            if self._loss_on(emulator) - (held_out - record.least_gap) < MOST_EXCESS:
                record.emulated_rows = min(left * self._batches.rows[0] // REUSE, MOST_ROWS)
                self._mix_in(emulator, record.emulated_rows)

    def resume(self, record: Record) -> None:
        """The rows follow from the seed and the record, so they are the same again."""
        if record.emulated_rows and record.step < record.total_steps:
            self._mix_in(self._train(record.emulator_steps), record.emulated_rows)

    def _train(self, steps: int) -> Emulator:
        data = self._training_data
        real = self._table(self._batches.source, min(data.trained_rows, MOST_ROWS))
        emulator = Emulator(self._batches, real, self._stopping.learner.device)
        emulator.train(self._table(data.unseen(), data.held_out), steps, self._report)
        return emulator

    def _loss_on(self, emulator: Emulator) -> float:
        emulated = copy.copy(self._batches)
        emulated.mix_in(self._draw(emulator, JUDGED_ROWS), 1.0)
        return float(np.mean(self._stopping.score(emulated.held_out(JUDGED_ROWS))))

    def _mix_in(self, emulator: Emulator, rows: int) -> None:
        self._batches.mix_in(self._draw(emulator, rows), SHARE)
        self._stopping.expect_recovery()

    def _draw(self, emulator: Emulator, rows: int) -> Table:
        return emulator.draw(rows, not self._training_data.failed, self._training_data.proposal)

    def _table(self, source: Source, count: int) -> Table:
        stored = source.table(count, 0, np.random.default_rng([self._batches.config.seed, 2, STREAM]))
        return table_of(stored, self._batches.codec, self._batches.features)
