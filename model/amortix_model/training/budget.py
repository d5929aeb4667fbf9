"""A budget in minutes: how it is shared, and how the steps keep to it."""

from __future__ import annotations

import statistics
from collections import deque

from amortix.spec.cards import Limits
from amortix.spec.declarations import MOST_VALUES
from amortix_model.training.callbacks import Callback
from amortix_model.training.checkpoint import HeldOutState, TrainState
from amortix_model.training.distributed import ProcessGroup

# Measuring and publishing the model get this share of the budget, within these seconds, and never over half.
EVALUATION_SHARE, FEWEST_SECONDS, MOST_SECONDS = 0.07, 2.5, 60.0
# Large contexts take longer: a second more for so many observations.
OBSERVATIONS_A_SECOND = 300
# However long the preparations took, the steps get this share of the budget.
LEAST_SHARE = 0.25
TIMED_ROUNDS = 15


def evaluation_seconds(minutes: float, limits: Limits) -> float:
    fewest = FEWEST_SECONDS + min(limits.max_observations, MOST_VALUES) / OBSERVATIONS_A_SECOND
    return min(max(EVALUATION_SHARE * 60 * minutes, fewest), MOST_SECONDS, 30 * minutes)


def training_seconds(minutes: float, limits: Limits, spent: float) -> float:
    return max(60 * minutes - evaluation_seconds(minutes, limits) - spent, LEAST_SHARE * 60 * minutes)


class Deadline(Callback):
    """Sets the number of steps again after each round, from the time that is left and the recent speed."""

    def __init__(self, record: TrainState, processes: ProcessGroup) -> None:
        self._processes = processes
        self._last = record.step, record.seconds
        self._step_seconds = deque[float](maxlen=TIMED_ROUNDS)

    def after_round(self, record: TrainState, loss: float) -> None:
        assert isinstance(record, HeldOutState)
        self._step_seconds.append((record.seconds - self._last[1]) / (record.step - self._last[0]))
        self._last = record.step, record.seconds
        if record.budget and record.step < record.total_steps:
            left = (record.budget - record.seconds) / max(statistics.median(self._step_seconds), 1e-6)
            total = self._processes.from_leader(record.step + max(1, int(left)), int)
            record.total_steps = min(total, record.total_steps) if record.levelled_off else total
