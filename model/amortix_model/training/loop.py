"""The training loop: a budget, a schedule, progress and checkpoints."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from amortix.errors import InvalidInput, TrainingFailed
from amortix_model.codec import Codec
from amortix_model.tasks.task import Task
from amortix_model.training.batches import Batches
from amortix_model.training.checkpoint import Record, load_checkpoint, save_checkpoint
from amortix_model.training.config import DEFAULT_MINUTES, TrainConfig
from amortix_model.training.feed import chunks
from amortix_model.training.learner import Learner
from amortix_model.training.simulation import Simulator, Source, learn_scaling

CHECKPOINT_SECONDS = 20.0
PILOT_ROWS = 1024
LOSS_POINTS = 200


@dataclass(frozen=True)
class Progress:
    step: int
    total_steps: int
    loss: float
    seconds_left: float


class Run:
    """A run goes on from its checkpoint if there is one, and ends just as an unbroken one would."""

    def __init__(
        self,
        task: Task,
        config: TrainConfig,
        checkpoint: Path | None = None,
        device: torch.device | None = None,
        workers: int = 0,
        source: Source | None = None,
    ) -> None:
        self.checkpoint, self.workers = checkpoint, workers
        source = source or Simulator(task)
        if checkpoint and checkpoint.exists():
            self.record, tensors = load_checkpoint(checkpoint)
            _check_same_run(self.record, task, config, checkpoint)
        else:
            self.record, tensors = _new_record(task, config, source), {}
        codec = Codec(task.variables, self.record.scaling)
        self.batches = Batches(source, codec, task.limits, config)
        self.learner = Learner(codec.layout, config, device or torch.device("cpu"))
        if tensors:
            self.learner.restore(tensors)
        else:
            self.record.total_steps = config.steps or self._steps_in(config.minutes or DEFAULT_MINUTES)
            self._save()

    def train(self, report: Callable[[Progress], None] = lambda progress: None) -> None:
        """Take the remaining steps. An exception from `report` stops the run, and keeps its checkpoint."""
        record, size, device = self.record, self.batches.chunk_steps, self.learner.device
        if record.step == record.total_steps:
            return
        record.device = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        saved = last = time.monotonic()
        with closing(chunks(self.batches, record.step // size, self.workers)) as feed:
            while record.step < record.total_steps:
                chunk = next(feed)
                batches = chunk.batches[: record.total_steps - record.step]
                self.learner.loss_sum.zero_()
                for step, batch in enumerate(batches, record.step):
                    self.learner.step(batch, self._rate(step))
                loss = float(self.learner.loss_sum) / len(batches)
                now = time.monotonic()
                record.step += len(batches)
                record.simulations += sum(len(batch.sources) for batch in batches)
                record.dropped += chunk.dropped
                record.seconds, last = record.seconds + now - last, now
                if math.isfinite(loss) and len(record.losses) <= LOSS_POINTS * record.step / record.total_steps:
                    record.losses.append((record.step, loss))
                if now - saved > CHECKPOINT_SECONDS or record.step == record.total_steps:
                    self._save()
                    saved = now
                left = record.seconds / record.step * (record.total_steps - record.step)
                try:
                    report(Progress(record.step, record.total_steps, loss, left))
                except BaseException:
                    self._save()
                    raise
        if not math.isfinite(loss):
            raise TrainingFailed("the loss is not finite; lower learning_rate, or check the simulator's range")

    def _rate(self, step: int) -> float:
        config, total = self.record.config, self.record.total_steps
        warmup = min(config.warmup_steps, max(1, total // 10))
        return config.learning_rate * min((step + 1) / warmup, (total - step) / max(total - warmup, 1))

    def _steps_in(self, minutes: float) -> int:
        """Time a few steps, then undo them."""
        untouched, start = self.learner.snapshot(), time.monotonic()
        batches = self.batches.chunk(0).batches
        simulating = (time.monotonic() - start) / len(batches)
        for batch in {batch.sources.shape: batch for batch in batches}.values():
            self.learner.step(batch, 0.0)
        float(self.learner.loss_sum)
        start = time.monotonic()
        for batch in batches[:16]:
            self.learner.step(batch, 0.0)
        float(self.learner.loss_sum)
        learning = (time.monotonic() - start) / 16
        self.learner.restore(untouched)
        each = max(learning, simulating / self.workers) if self.workers else learning + simulating
        return max(1, round(60 * minutes / each))

    def _save(self) -> None:
        if self.checkpoint:
            save_checkpoint(self.checkpoint, self.record, self.learner.snapshot())


def _new_record(task: Task, config: TrainConfig, source: Source) -> Record:
    points = max(task.limits.min_observations, min(task.limits.max_observations, 32))
    series = np.full(PILOT_ROWS, points)
    pilot = source.draw(series, series, points, np.random.default_rng([config.seed, 0, 1]))
    scaling = learn_scaling(Codec(task.variables, {}), pilot.points)
    return Record(variables=tuple(task.variables), limits=task.limits, config=config, scaling=scaling, total_steps=0)


def _check_same_run(record: Record, task: Task, config: TrainConfig, path: Path) -> None:
    changed = [name for name in config.__struct_fields__ if getattr(config, name) != getattr(record.config, name)]
    changed += ["variables"] * (record.variables != tuple(task.variables))
    changed += ["limits"] * (record.limits != task.limits)
    if changed:
        raise InvalidInput(
            f"{path} holds an unfinished run with other {', '.join(changed)}; "
            "use the same ones to resume it, or delete the file to start again"
        )
