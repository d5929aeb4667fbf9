"""What the tokenizer's and the world model's training share: the trainer's loop, with steps that its seed decides."""

from __future__ import annotations

import secrets
import time
from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from amortix_model.fields.config import Budget
from amortix_model.training.checkpoint import Tally, read_checkpoint
from amortix_model.training.loop import TIMED_STEPS, Loop, scheduled_rate
from amortix_model.training.optimizer import Optimizer

LESSON_STEPS, WARMUP_STEPS = 10, 50
WEIGHT_DECAY = 0.01


class Stage(Loop):
    """A checkpoint's path stands for all that decides the weights, so one that exists is this run's."""

    stream: int

    def __init__(
        self, network: nn.Module, budget: Budget, rows: int, seed: int, checkpoint: Path | None, device: torch.device
    ) -> None:
        self.checkpoint, self.device, self.seed = checkpoint, device, seed
        self._network, self._peak, self._rows = network.to(device), budget.learning_rate, rows
        self._optimizer = Optimizer(network, WEIGHT_DECAY)
        if checkpoint and checkpoint.exists():
            self.record, tensors = read_checkpoint(checkpoint, Tally)
            self._restore(tensors)
        else:
            self.record = Tally(total_steps=budget.steps, run=secrets.token_hex(8))
            if budget.minutes:
                self.record.total_steps = self._steps_in(budget.minutes)
            self._save()

    @abstractmethod
    def _loss(self, step: int, rng: np.random.Generator) -> Tensor: ...

    def _lessons(self) -> Generator[float, None, None]:
        record, total = self.record, self.record.total_steps
        warmup = min(WARMUP_STEPS, max(1, total // 10))
        while True:
            steps = range(record.step, min(record.step + LESSON_STEPS, total))
            loss = float(np.mean([self._step(step, scheduled_rate(self._peak, step, total, warmup)) for step in steps]))
            self._count(len(steps), len(steps) * self._rows, loss)
            yield loss

    def _step(self, step: int, rate: float) -> float:
        rng = np.random.default_rng([self.seed, step, self.stream])
        with seeded(int(rng.integers(2**63)), self.device):
            loss = self._loss(step, rng)
        self._optimizer.rate.fill_(rate)
        self._optimizer.step(loss)
        return float(loss.detach())

    def _steps_in(self, minutes: float) -> int:
        """Time a few steps, then undo them."""
        untouched = self._snapshot()
        self._step(0, 0.0)
        start = time.monotonic()
        for step in range(TIMED_STEPS):
            self._step(step, 0.0)
        each = (time.monotonic() - start) / TIMED_STEPS
        self._restore(untouched)
        return max(1, round(60 * minutes / each))

    def _state(self) -> dict[str, Tensor]:
        weights = {f"network.{name}": tensor for name, tensor in self._network.state_dict().items()}
        return weights | {f"optimizer.{name}": tensor for name, tensor in self._optimizer.state.items()}


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """For code that draws from torch's own generators, which are left as they were."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield
