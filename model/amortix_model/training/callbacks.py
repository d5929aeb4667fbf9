"""What happens around the loop's steps: the history of losses, checkpoints and progress."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from amortix.spec.errors import BadModel, TrainingFailed
from amortix.spec.progress import Progress, Report
from amortix_model.training.checkpoint import Tensors, TrainState, restore, save_checkpoint, snapshot

CHECKPOINT_SECONDS = 20.0
LOSS_POINTS = 200


class Callback:
    """The loop calls each hook of its callbacks in their order. Steps count from 0."""

    def before_step(self, step: int, batch: Any) -> None: ...

    def after_step(self, step: int) -> None: ...

    def after_round(self, record: TrainState, loss: float) -> None:
        """The record counts the round already. Lowering its `total_steps` ends the run."""

    def state(self) -> Tensors:
        """The live tensors that it adds to a checkpoint."""
        return {}


class LossHistory(Callback):
    def after_round(self, record: TrainState, loss: float) -> None:
        if math.isfinite(loss) and len(record.losses) <= LOSS_POINTS * record.step / record.total_steps:
            record.losses.append((record.step, loss))


class FiniteLoss(Callback):
    """Only at the end, since a run recovers from a bad batch."""

    def after_round(self, record: TrainState, loss: float) -> None:
        if record.step == record.total_steps and not math.isfinite(loss):
            raise TrainingFailed("the loss is not finite; lower learning_rate, or check the simulator's range")


class Checkpoint(Callback):
    """Saves the tensors that `live` gives, now and then and at the end. Without a path it saves nothing."""

    def __init__(self, path: Path | None, live: Callable[[], Tensors]) -> None:
        self.path = path
        self._live = live
        self._saved = time.monotonic()

    def after_round(self, record: TrainState, loss: float) -> None:
        if time.monotonic() - self._saved > CHECKPOINT_SECONDS or record.step == record.total_steps:
            self.save(record)

    def save(self, record: TrainState) -> None:
        self._saved = time.monotonic()
        if self.path:
            save_checkpoint(self.path, record, snapshot(self._live()))

    def restore(self, saved: Tensors) -> None:
        live = self._live()
        if {name: t.shape for name, t in saved.items()} != {name: t.shape for name, t in live.items()}:
            raise BadModel(f"{self.path} does not hold this network's weights; delete it to start again")
        restore(live, saved)


@dataclass(frozen=True)
class ProgressReport(Callback):
    """An exception from `report` stops the run, after `on_stop`."""

    report: Report
    stage: Literal["training", "practising", "emulating", "embedding"] = "training"
    on_stop: Callable[[TrainState], None] | None = None

    def after_round(self, record: TrainState, loss: float) -> None:
        left = record.seconds / record.step * (record.total_steps - record.step)
        shown = loss if math.isfinite(loss) else None
        try:
            self.report(Progress(record.step, record.total_steps, shown, left, self.stage))
        except BaseException:
            if self.on_stop:
                self.on_stop(record)
            raise
