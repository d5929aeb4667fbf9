"""TraceWall in the trainer: when a correction is due, and the rows that its probe holds."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from amortix_model.arrays.tensors import Module
from amortix_model.encoding.layout import Layout
from amortix_model.network.building import network_for
from amortix_model.simulations.sources import AllBut
from amortix_model.simulations.training_data import TrainingData
from amortix_model.tracewall.config import TraceWallConfig
from amortix_model.tracewall.correction import copies, correct, select
from amortix_model.tracewall.rotation import Rotation
from amortix_model.training.batches import AnyBatch
from amortix_model.training.config import TrainConfig
from amortix_model.training.optimizer import warmup_steps
from amortix_model.training.run import Run, RunCallback

# Fresh simulations never come round again, so a run of them counts as the original experiment's number of epochs.
FRESH_EPOCHS = 20
BLOCK_MATRICES = ("blocks.*.weight",)
# A correction takes about as long as learning from its probe this many times.
PASSES = 2.5
STREAM = 7


def _corrected(module: torch.nn.Module, settings: TraceWallConfig) -> dict[str, Tensor]:
    return select(dict(module.named_parameters()), settings.matrices or BLOCK_MATRICES)


class TraceWallCallback(RunCallback):
    """Follows a step with a correction, if one is due. No CUDA graph holds any of this."""

    def __init__(self, run: Run, settings: TraceWallConfig) -> None:
        super().__init__(run, settings)
        batches = run.batches
        self.matrices = _corrected(run.learner.network, settings)
        self._before: list[Tensor] = []
        self.tried = torch.zeros((), dtype=torch.int64)
        self.accepted = torch.zeros((), dtype=torch.int64)
        self._step_rows = float(np.take(batches.rows, batches.kinds(np.arange(1000))).mean())
        self._probe_rows = settings.probe_rows
        self._every = settings.every
        if isinstance(source := batches.source, AllBut):
            self._rotation = Rotation(source.count, self._probe_rows, batches.config.seed)
            self._probe_rows = self._rotation.size
            self._every = self._every or max(1, round(source.count / self._step_rows))

    @staticmethod
    def check(settings: TraceWallConfig, training_data: TrainingData, config: TrainConfig) -> None:
        network = network_for(Layout(training_data.variables, config.network), config.network)
        _corrected(Module(network), settings)

    def state(self) -> dict[str, Tensor]:
        """The number tried is also the probe's place in its rotation."""
        return {"tracewall.tried": self.tried, "tracewall.accepted": self.accepted}

    def notes(self) -> list[str]:
        return [f"TraceWall accepted {int(self.accepted)} of {int(self.tried)} corrections."]

    def metrics(self) -> dict[str, float | None]:
        tried = int(self.tried)
        return {"corrections tried": tried, "share accepted": int(self.accepted) / tried if tried else None}

    def warnings(self) -> list[str]:
        return [] if self.tried else ["ended before any correction was due; lower tracewall.every"]

    def affordable(self, steps: int) -> int:
        cost = PASSES * self._probe_rows / self._step_rows
        if self._every:
            return max(1, round(steps / (1 + cost / self._every)))
        return max(1, round(steps - FRESH_EPOCHS * cost), round(steps / (1 + cost)))

    def before_step(self, step: int, batch: AnyBatch) -> None:
        self._before = copies(self.matrices) if self._is_due(step + 1) else []

    def after_step(self, step: int) -> None:
        if not self._before:
            return
        if self.run.processes.leads:
            batches = self.probe(int(self.tried))
            rows = sum(len(batch[0]) for batch in batches)
            probe = [partial(self._share, batch, len(batch[0]) / rows) for batch in batches]
            self.accepted += correct(self.matrices, self._before, probe, self.settings, step + 1).accepted
            self.tried += 1
        if self.run.processes.size > 1:
            self._follow_leader()

    def probe(self, number: int) -> list[AnyBatch]:
        """Batches like those of training: a dataset's training rows in rotation, or else fresh simulations."""
        batches = copy.copy(self.run.batches)
        left = self._probe_rows
        probe = []
        if isinstance(batches.source, AllBut):
            batches.source = batches.source.in_turn(self._rotation.draw(number))
        rng = np.random.default_rng([batches.config.seed, number, STREAM])
        for kind in batches.kinds(number * left + np.arange(left)):
            if not (rows := min(batches.rows[kind], left)):
                break
            probe.append(batches.build(rows, batches.lengths[kind], rng)[0])
            left -= rows
        return probe

    def _is_due(self, done: int) -> bool:
        config = self.run.record.config
        total = self.run.record.total_steps
        ends_epoch = done % self._every == 0 if self._every else done * FRESH_EPOCHS % total < FRESH_EPOCHS
        return ends_epoch and done >= warmup_steps(config.warmup_steps, min(total, config.restart_at or total))

    def _share(self, batch: AnyBatch, share: float, with_gradient: bool) -> tuple[float, Sequence[Tensor]]:
        loss, gradients = self.run.learner.probe(batch, list(self.matrices.values()) if with_gradient else [])
        return share * loss, [share * gradient for gradient in gradients]

    def _follow_leader(self) -> None:
        """One process decides, since rounding could make them disagree on whether to accept."""
        live = {name: tensor.detach() for name, tensor in (self.matrices | self.state()).items()}
        sent = safetensors.torch.save({name: tensor.cpu() for name, tensor in live.items()})
        for name, tensor in safetensors.torch.load(self.run.processes.share(sent)).items():
            live[name].copy_(tensor)
