"""Training the world model on its own rollouts, with truncated backpropagation through time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from amortix_model.fields.config import Budget
from amortix_model.fields.stage import Stage
from amortix_model.fields.truth import Example
from amortix_model.fields.world import World
from amortix_model.training.checkpoint import TrainState, read_checkpoint

# By the end of a run a rollout goes on into another window this often. At the start, none does.
CARRIED = 0.8
# Keeps the root's slope finite where a frame is exactly right.
SOFTENING = 1e-4
# A batch has fewer rows of a grid with more cells than this, so that a step's time and memory stay bounded.
USUAL_CELLS = 64 * 64


class WorldRun(Stage):
    """Each row of a batch is a rollout under way. A step takes it one window further, from the state that the last
    step left and without that step's gradient, or else starts it afresh from a true frame.

    The loss is each frame's root mean squared error, and again that of the first step from an initial state. With
    `focus`, a trained model is fine-tuned: half of the rollouts are of those examples.
    """

    stream = 13

    def __init__(
        self,
        world: World,
        examples: Sequence[Example],
        budget: Budget,
        seed: int,
        checkpoint: Path | None = None,
        focus: Sequence[Example] = (),
    ) -> None:
        self.world = world
        self._examples = [*examples, *focus]
        self._focused = len(focus)
        frames, channels, *grid = world.schema.shape
        rows = max(2, int(world.config.batch_size * min(1, USUAL_CELLS / math.prod(grid))))
        if checkpoint and checkpoint.exists():  # A run that began with whole batches of a large grid keeps them.
            rows = len(read_checkpoint(checkpoint, TrainState)[1].get("example", range(rows)))
        self._last = frames - 1
        self._window = min(world.config.window, frames - 1)
        self._example = torch.zeros(rows, dtype=torch.int64)
        self._frame = torch.full((rows,), frames)
        self._carried = torch.zeros(rows, *grid, channels, device=world.device)
        super().__init__(world.network, budget, rows, seed, checkpoint, world.device)

    def _loss(self, step: int, rng: np.random.Generator) -> Tensor:
        world = self.world
        window = self._window
        example = self._example.numpy()
        frame = self._frame.numpy()
        afresh = self._restart(step, rng)
        chosen = [self._examples[i] for i in example]
        truth = world.standardize(np.stack([f[at : at + window + 1] for (_, f), at in zip(chosen, frame, strict=True)]))
        state = torch.where(afresh[:, None, None, None], truth[:, 0], self._carried)
        errors = []
        with world.precision():
            films = world.films(np.stack([parameters for parameters, _ in chosen]))
            for target in truth[:, 1:].unbind(1):
                state = world.network(state, films)
                errors.append(((state - target).square().mean((1, 2, 3)) + SOFTENING).sqrt())
        initial = (self._frame == 0).to(self.device)
        self._carried.copy_(state.detach())
        self._frame += window
        from_initial: Tensor = (errors[0] * initial).sum() / initial.sum().clamp(min=1)
        return torch.stack(errors).mean() + world.config.initial_weight * from_initial

    def _restart(self, step: int, rng: np.random.Generator) -> Tensor:
        example = self._example.numpy()
        frame = self._frame.numpy()
        rows = self._rows
        carried = CARRIED * (1.0 if self._focused else step / self.record.total_steps)
        afresh = (frame + self._window > self._last) | (rng.random(rows) >= carried)
        plain = len(self._examples) - self._focused
        drawn = rng.integers(plain, size=rows)
        if self._focused:
            drawn[::2] = plain + rng.integers(self._focused, size=len(drawn[::2]))
        example[afresh] = drawn[afresh]
        # Early frames more often: their errors have longest to grow, and rollouts reach the later ones anyway.
        frame[afresh] = ((self._last - self._window + 1) * rng.random(rows) ** 2)[afresh]
        return torch.from_numpy(afresh).to(self.device)

    def _state(self) -> dict[str, Tensor]:
        return super()._state() | {"example": self._example, "frame": self._frame, "carried": self._carried}
