"""The training of a model that answers, and the seam through which applications join it."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from msgspec.structs import replace

from amortix.spec.cards import Card, Limits
from amortix.spec.errors import InvalidInput
from amortix.spec.progress import Report, ignore
from amortix.spec.variables import Variable
from amortix_model import plugins
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.features import Features
from amortix_model.network.building import network_for
from amortix_model.network.chain_network import FREQUENCIES
from amortix_model.network.transformer import Transformer
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.training_data import TrainingData
from amortix_model.training.batches import AnyBatch, Batches
from amortix_model.training.budget import Deadline, training_seconds
from amortix_model.training.callbacks import Callback, Checkpoint
from amortix_model.training.chain_batches import ChainBatches
from amortix_model.training.checkpoint import Record, Tensors, load_checkpoint
from amortix_model.training.config import DEFAULT_MINUTES, TrainConfig
from amortix_model.training.distributed import ALONE, ProcessGroup, chunks, own_rows
from amortix_model.training.early_stopping import EarlyStopping
from amortix_model.training.emulation import Emulation, can_emulate
from amortix_model.training.learner import Learner
from amortix_model.training.loop import TIMED_STEPS, Round, Trainer, steps_in
from amortix_model.training.optimizer import Tuning, scheduled_rate
from amortix_model.training.pilot import run_pilot
from amortix_model.training.row_embedding import learn_embedding
from amortix_model.training.summary_batches import SummaryBatches
from amortix_model.training.warm_start import carried_over, starting_card

# The held-out rows that are scored during a run.
FEWEST_SCORED, MOST_SCORED = 512, 1024
# As a multiple of the weight decay, for a fixed shape. Of fewer values than many, fewer are noise.
INPUT_DECAY, MANY_INPUTS = 25.0, 10
# Small matrices learn narrow posteriors better from updates that are only roughly orthogonal.
SMALL_ITERATIONS = 4
BALANCE = 10.0

Trained = tuple[Card, Mapping[str, np.ndarray]]


class RunCallback(Callback):
    """A plugin of the `callbacks` seam. A run has one for each section that its settings give."""

    def __init__(self, run: Run, settings: Any) -> None:
        self.run = run
        self.settings = settings

    @staticmethod
    def check(settings: Any, training_data: TrainingData, config: TrainConfig) -> None:
        """Refuse, before any work, what it could not do."""

    def affordable(self, steps: int) -> int:
        """How many steps with it take as long as so many without."""
        return steps

    def notes(self) -> list[str]:
        """For the model's card."""
        return []

    def metrics(self) -> dict[str, float | None]:
        return {}

    def warnings(self) -> list[str]:
        """Why the finished run says little about its section. Each goes on from the words "the run"."""
        return []

    def after_evaluation(self, trained: Trained, training_data: TrainingData, report: Report) -> Trained:
        """What is to be published."""
        return trained


class Run(Trainer[AnyBatch]):
    record: Record

    def __init__(
        self,
        training_data: TrainingData,
        config: TrainConfig,
        checkpoint: Path | None = None,
        device: torch.device | None = None,
        workers: int = 0,
        processes: ProcessGroup = ALONE,
        spent: float = 0.0,
        report: Report = ignore,
    ) -> None:
        """So many seconds of a budget in minutes were `spent` before. Long tables take a while to prepare."""
        began = time.monotonic() - spent
        check_sections(training_data, config)
        self.checkpoint = Checkpoint(checkpoint if processes.leads else None, self._state)
        self.device = device or torch.device("cpu")
        self.workers = workers
        self.processes = processes
        self._training_data = training_data
        self.record, tensors = self._begin(training_data, config, report)
        config = self.record.config
        is_new = not self.record.total_steps
        self._scales = {name: tensor for name, tensor in tensors.items() if name.startswith("scales.")}
        self._codec = Codec(training_data.variables, self.record.scaling, config.network)
        self._frequencies = tensors.get(f"network.{FREQUENCIES}")
        self.batches = self._batches_of(training_data.source)
        if isinstance(self.batches, SummaryBatches):
            self.batches.summarize(workers, report)
            self.workers = 0
        network = network_for(self._codec.layout, config.network)
        self.learner = Learner(network, config.seed, tuning_of(config, self.record.limits), self.device, processes)
        if self._frequencies is not None:
            self.learner.network.get_parameter(FREQUENCIES).detach().copy_(self._frequencies)
        if is_new and config.start_from:
            assert isinstance(network, Transformer)
            for name, weight in carried_over(starting_card(training_data, config), network, self.batches).items():
                self.learner.network.get_parameter(name).detach().copy_(torch.from_numpy(weight))
        self.plugins: dict[str, RunCallback] = {
            name: plugins.load("callbacks", name)(self, settings) for name, settings in config.sections().items()
        }
        self.callbacks = list[Callback](self.plugins.values())
        self._stopping: EarlyStopping | None = None
        different = training_data.trained_rows or self.record.summarized_tables
        if different or self.record.budget:
            unseen = self._batches_of(training_data.unseen())
            if isinstance(unseen, SummaryBatches):
                unseen.hold_out()
            scored = int(np.clip(2 * training_data.held_out or MOST_SCORED, FEWEST_SCORED, MOST_SCORED))
            pass_steps = different / config.batch_size or math.inf
            self._stopping = EarlyStopping(self.learner, unseen.held_out(scored), pass_steps)
            self.callbacks.append(self._stopping)
        if is_new:
            self._plan(began)
            self.checkpoint.save(self.record)
        else:
            self.checkpoint.restore(tensors)

    def train(self, report: Report = ignore, more: Sequence[Callback] = ()) -> None:
        record = self.record
        callbacks = list(more)
        batches = self.batches
        if self._stopping and self._training_data.rows and isinstance(batches, ChainBatches) and can_emulate(batches):
            callbacks.append(emulation := Emulation(batches, self._training_data, self._stopping, report))
            emulation.resume(record)
        super().train(report, [*callbacks, Deadline(record, self.processes)])

    def weights(self) -> dict[str, np.ndarray]:
        """As they are published."""
        network = self._stopping.best if self._stopping and self.record.best_step else self.learner.network
        kind = self.record.config.network.stored_as
        return {key: tensor.cpu().numpy().astype(kind) for key, tensor in (network.state_dict() | self._scales).items()}

    def _batches_of(self, source: Source) -> Batches:
        config = self.record.config
        if not self._scales:
            return Batches(source, self._codec, self.record.limits, config)
        scales = {name: tensor.numpy() for name, tensor in self._scales.items()}
        features = Features(self._codec.layout, config.network, scales)
        if self._frequencies is None:
            return ChainBatches(source, self._codec, self.record.limits, config, features)
        return SummaryBatches(source, self.record, self._codec, features, self._frequencies.numpy())

    def _plan(self, began: float) -> None:
        record = self.record
        if record.budget:
            each = self._seconds_each()
            record.budget = training_seconds(record.budget / 60, record.limits, time.monotonic() - began)
            steps = steps_in(record.budget / 60, each)
            for plugin in self.plugins.values():
                steps = plugin.affordable(steps)
            record.total_steps = self.processes.from_leader(steps, int)
        else:
            record.total_steps = record.config.steps or 0

    def _rounds(self) -> Generator[Round[AnyBatch], None, None]:
        record = self.record
        first = record.step // self.batches.chunk_steps
        with closing(chunks(self.batches, first, self.workers, self.processes)) as feed:
            for chunk in feed:
                record.dropped += chunk.dropped
                batches = chunk.batches[: record.total_steps - record.step]
                self.learner.loss_sum.zero_()
                yield Round(batches, len(batches), sum(len(batch[0]) for batch in batches) // self.batches.reuse)

    def _rate(self, step: int) -> float:
        total = self.record.total_steps
        if self.record.levelled_off:
            start, planned = self.record.levelled_off
            return self._scheduled_rate(start, planned) * (total - step) / (total - start)
        return self._scheduled_rate(step, total)

    def _scheduled_rate(self, step: int, total: int) -> float:
        config = self.record.config
        restart = min(config.restart_at or total, total)
        if step < restart:
            return scheduled_rate(config.learning_rate, step, restart, config.warmup_steps)
        return scheduled_rate(config.learning_rate / 2, step - restart, total - restart, config.warmup_steps)

    def _step(self, batch: AnyBatch, rate: float) -> None:
        self.learner.step(own_rows(batch, self.processes, self.batches.multiple), rate)

    def _mean_loss(self, steps: int) -> float:
        return float(self.processes.mean(self.learner.loss_sum)) / steps

    def _state(self) -> Tensors:
        added = {name: tensor for callback in self.callbacks for name, tensor in callback.state().items()}
        return self.learner.state() | self._scales | added

    def _begin(self, training_data: TrainingData, config: TrainConfig, report: Report) -> tuple[Record, Tensors]:
        """The leader's record, and its checkpoint's tensors or else a new run's scales."""
        record = None
        tensors = Tensors()
        if (path := self.checkpoint.path) and path.exists():
            record, tensors = load_checkpoint(path)
            _check_same_run(record, training_data, config, path)
        elif self.processes.leads:
            record, tensors = _new_record(training_data, config, self.device, report)
        shared = self.processes.from_leader(record, Record)
        return shared, safetensors.torch.load(self.processes.share(safetensors.torch.save(tensors)))

    def _seconds_each(self) -> float:
        """Of a step, with its simulations."""
        start = time.monotonic()
        batches = self.batches.chunk(0).batches
        simulating = (time.monotonic() - start) / len(batches) / self.processes.size
        one_of_each_shape = {tuple(part.shape for part in batch): batch for batch in batches}
        learning = self._seconds_a_step(list(one_of_each_shape.values()), batches[:TIMED_STEPS])
        return max(learning, simulating / self.workers) if self.workers else learning + simulating


def tuning_of(config: TrainConfig, limits: Limits) -> Tuning:
    if config.network.encoder == "attention":
        return Tuning(config.weight_decay)
    noisy = min(1.0, limits.max_observations / MANY_INPUTS) * (config.network.encoder == "fixed")
    return Tuning(
        config.weight_decay, noisy * INPUT_DECAY * config.weight_decay, SMALL_ITERATIONS, BALANCE, FREQUENCIES
    )


def check_sections(training_data: TrainingData, config: TrainConfig) -> None:
    for name, settings in config.sections().items():
        plugins.load("callbacks", name).check(settings, training_data, config)


def _new_record(
    training_data: TrainingData, config: TrainConfig, device: torch.device, report: Report
) -> tuple[Record, Tensors]:
    pilot = run_pilot(training_data, config)
    config = replace(config, network=pilot.network)
    record = Record(
        variables=training_data.variables,
        limits=training_data.limits,
        config=config,
        scaling=dict(starting_card(training_data, config).scaling) if config.start_from else pilot.scaling,
        total_steps=0,
        origin=training_data.origin,
        run=secrets.token_hex(8),
        notes=pilot.notes,
        budget=None if config.steps else 60 * (config.minutes or DEFAULT_MINUTES),
    )
    arrays = pilot.scales
    if config.network.long_tables:
        codec = Codec(record.variables, record.scaling, config.network)
        tuning = tuning_of(config, record.limits)
        arrays |= learn_embedding(training_data.source, record, codec, arrays, tuning, device, report)
    return record, {name: torch.from_numpy(array) for name, array in arrays.items()}


def _declared(variables: Sequence[Variable]) -> list[Variable]:
    """Without what only limits the answers, which a checkpoint may lack."""
    return [replace(variable, fewer_repeats=msgspec.UNSET) for variable in variables]


def _check_same_run(record: Record, training_data: TrainingData, config: TrainConfig, path: Path) -> None:
    changed = [name for name in config.__struct_fields__ if getattr(config, name) != getattr(record.config, name)]
    changed += ["variables"] * (_declared(record.variables) != _declared(training_data.variables))
    changed += ["limits"] * (record.limits != training_data.limits)
    changed += ["simulator or dataset"] * (record.origin != training_data.origin)
    if changed:
        raise InvalidInput(
            f"{path} holds an unfinished run with other {', '.join(changed)}; "
            "use the same ones to resume it, or delete the file (amortix train --restart) to start again",
            code="other_run",
        )
