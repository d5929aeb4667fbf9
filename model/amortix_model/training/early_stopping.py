"""Average the weights, score them on held-out rows, keep the best, and end a run that no longer gains."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from amortix_model.training.batches import AnyBatch
from amortix_model.training.callbacks import Callback
from amortix_model.training.checkpoint import HeldOutState, TrainState
from amortix_model.training.learner import Learner

# The average reaches back over about this share of the steps so far.
AVERAGED_SHARE = 0.06
# Scores come this often in a run, and at least once in this many passes over the dataset.
CHECKS = 24
MOST_PASSES = 8
# A run stops after this many scores that are worse by this many standard errors.
PATIENCE = 4
STANDARD_ERRORS = 2.0
# And no sooner than at so many times the step of its lowest score.
WAITING = 1.5
# With a budget in minutes, a run has levelled off when tripling its steps has gained less than so many nats.
# Its learning rate then falls to zero within so many times its steps.
LEVEL_GAIN, FEWEST_LEVEL_STEPS, COOLING = 0.01, 1500, 1.3


class EarlyStopping(Callback):
    def __init__(self, learner: Learner, held_out: Sequence[AnyBatch], pass_steps: float) -> None:
        """A pass over the training rows takes `pass_steps`, which is infinite for fresh simulations."""
        self.learner = learner
        self.average, self.best = copy.deepcopy(learner.network), copy.deepcopy(learner.network)
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._live: list[Tensor] = list(learner.network.parameters())
        self._pass_steps = pass_steps
        self._batches = held_out
        self._waiting = WAITING

    def expect_recovery(self) -> None:
        """New rows have joined, and what was learned by heart takes a while to fade."""
        self._waiting = 2 * WAITING

    def state(self) -> dict[str, Tensor]:
        networks = {"average": self.average, "best": self.best}
        return {f"{key}.{name}": t for key, network in networks.items() for name, t in network.state_dict().items()}

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + AVERAGED_SHARE * step))

    def after_round(self, record: TrainState, loss: float) -> None:
        assert isinstance(record, HeldOutState)
        if self._is_due(record):
            self._note(record, self.score(self._batches))

    def _is_due(self, record: HeldOutState) -> bool:
        last = record.held_out_losses[-1][0] if record.held_out_losses else 0
        every = min(record.total_steps / CHECKS, max(MOST_PASSES * self._pass_steps, record.step / CHECKS))
        if record.budget:
            every = min(every, max(FEWEST_LEVEL_STEPS / 6, record.step / 6))
        return record.step - last >= every or record.step == record.total_steps

    @torch.no_grad()
    def score(self, batches: Sequence[AnyBatch]) -> list[float]:
        """The average's loss on each."""
        losses = [self.learner.loss(*self.learner.tensors(batch), network=self.average) for batch in batches]
        return list(self.learner.optimizer.processes.mean(torch.stack(losses)).tolist())

    def _note(self, record: HeldOutState, losses: list[float]) -> None:
        """Keep the average unless it is clearly worse than the lowest score yet. A run that stays so ends here.

        The lowest score alone would stop many runs by the chance of which rows were held out.
        """
        if not np.isfinite(losses).all():
            return
        excess = np.subtract(losses, record.lowest_losses or losses)
        if excess.mean() <= 0:
            record.lowest_losses = losses
        if excess.mean() <= STANDARD_ERRORS * excess.std() / len(excess) ** 0.5:
            self.best.load_state_dict(self.average.state_dict())
            record.best_step = record.step
        record.held_out_losses.append((record.step, float(np.mean(losses))))
        since = sum(step > record.best_step for step, _ in record.held_out_losses)
        # Fresh simulations cannot be learned by heart, so there a worse score is chance.
        is_overfitted = since >= PATIENCE and np.isfinite(self._pass_steps)
        lowest_step, _ = min(record.held_out_losses, key=lambda scored: scored[1])
        if is_overfitted and record.total_steps > record.step >= self._waiting * lowest_step:
            record.total_steps = record.step
            record.stopped_early = True
        elif _has_levelled_off(record):
            record.levelled_off = (record.step, record.total_steps)
            record.total_steps = round(COOLING * record.step)


def gain_since(record: HeldOutState, step: float) -> float:
    """How much lower the best held-out loss is than it was at that step."""
    before = [loss for at, loss in record.held_out_losses if at <= step]
    return min(before, default=np.inf) - min((loss for _, loss in record.held_out_losses), default=0.0)


def _has_levelled_off(record: HeldOutState) -> bool:
    may_end = record.budget and not record.levelled_off
    saves_time = FEWEST_LEVEL_STEPS <= record.step < record.total_steps / COOLING**2
    return bool(may_end and saves_time and gain_since(record, record.step / 3) < LEVEL_GAIN)
