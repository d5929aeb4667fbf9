"""One configuration on one seed, trained once and kept in a folder that is named for all that decides it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
import torch
from msgspec import Struct

from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card, Quality
from amortix.spec.errors import BadModel
from amortix.spec.progress import Progress, Report
from amortix.storage.checksums import seal_json, seal_tensors, verify_json, verify_tensors
from amortix.storage.files import write_atomically
from amortix_model.comparison.digests import DigestedSource, DigestLog
from amortix_model.comparison.spectrum_log import History, SpectrumLog, read_history
from amortix_model.encoding.layout import Layout
from amortix_model.evaluation.quality import evaluate
from amortix_model.loading import load_model
from amortix_model.network.building import network_for
from amortix_model.publishing.defaults import possible_configs
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.train import card_of
from amortix_model.simulations.manifest import digest
from amortix_model.simulations.training_data import fingerprint, training_data_of
from amortix_model.store import Weights
from amortix_model.tasks import Subject
from amortix_model.training.checkpoint import load_checkpoint
from amortix_model.training.config import TrainConfig
from amortix_model.training.run import Run, check_sections

# Part of each folder's name, so no release reads another's runs.
FORMAT_VERSION = 3
SUMMARY = "run.json"
SPECTRA = "spectra.safetensors"

Kept = TypeVar("Kept", bound=Struct)


class Trained(Struct, frozen=True):
    """The `metrics` and `warnings` are those of the run's callbacks."""

    card: Card
    losses: list[tuple[int, float]]
    seconds: float
    metrics: dict[str, int | float | None]
    warnings: list[str]


class Score(Struct, frozen=True):
    """`cases` is the digest of the held-out cases."""

    quality: Quality
    cases: str


@dataclass(frozen=True)
class Result:
    folder: Path
    trained: Trained
    score: Score
    digests: DigestLog
    weights: Weights
    history: History


class Runs:
    def __init__(self, subject: Subject, folder: Path, device: str, workers: int | None) -> None:
        self.subject = subject
        self.folder = folder
        self.device = torch.device(device)
        self.workers = workers
        # Scored on fresh simulations even after a pool, since pools of two sizes hold out different rows.
        self.training_data = training_data_of(subject)
        release = [FORMAT_VERSION, metadata.version("amortix"), self.device.type]
        self._identity = [*release, fingerprint(subject), self.training_data.variables, self.training_data.limits]

    def key(self, settings: Mapping[str, Any]) -> str:
        """Equal for two ways to write the same settings."""
        plain = msgspec.to_builtins(TrainConfig())
        configs = msgspec.to_builtins(possible_configs(self.subject, settings))
        chosen = [{name: value for name, value in config.items() if value != plain[name]} for config in configs]
        return digest(msgspec.json.encode([self._identity, chosen]))

    def check(self, settings: Mapping[str, Any]) -> None:
        """Raise now what training would raise at its start, which for B is after all of a run of A."""
        if not (self._folder(settings) / SUMMARY).exists():
            if isinstance(self.subject, Simulator) and self.subject.is_storable:
                # A plan might fill a pool, which leaves the network as it is.
                config = possible_configs(self.subject, settings)[0]
            else:
                config = make_plan(self.subject, settings, self.folder).config
            network_for(Layout(self.training_data.variables, config.network), config.network)
            check_sections(self.training_data, config)

    def result(self, settings: Mapping[str, Any], cases: int, report: Report) -> Result:
        """Only what the folder lacks is done. The seed also chooses the held-out cases."""
        folder = self._folder(settings)
        seed = settings["seed"]
        digests = DigestLog(folder / "digests.bin")
        summary = folder / SUMMARY
        stored = folder / "weights.safetensors"
        if not summary.exists():
            self._train(settings, digests, summary, stored, report)
        cases = min(cases, self.training_data.held_out or cases)
        scored = folder / f"score-{cases}.json"
        with _refusing_damage(folder):
            trained = _read(summary, Trained)
            verify_tensors(stored, ())
            weights = {name: array.astype(np.float32) for name, array in safetensors.numpy.load_file(stored).items()}
            score = _read(scored, Score) if scored.exists() else None
            history = read_history(folder / SPECTRA, weights)
        if not trained.card.training or digests.steps != trained.card.training.steps:
            raise BadModel(f"{digests.path} lacks some steps; delete its folder to train that run again")
        if score is None:
            report(Progress(digests.steps, digests.steps, stage="evaluating"))
            source = DigestedSource(self.training_data.unseen())
            quality = evaluate(load_model(trained.card, weights), source, self.training_data.task, cases, seed)
            _write(scored, score := Score(quality, source.digest.hex()))
        return Result(folder, trained, score, digests, weights, history)

    def _folder(self, settings: Mapping[str, Any]) -> Path:
        return self.folder / f"{settings['seed']}-{self.key(settings)}"

    def _train(
        self, settings: Mapping[str, Any], digests: DigestLog, summary: Path, stored: Path, report: Report
    ) -> None:
        checkpoint = summary.with_name("checkpoint.safetensors")
        if checkpoint.exists() and load_checkpoint(checkpoint)[0].step > digests.steps:
            checkpoint.unlink()  # A power cut took the evidence of what it had learned from.
        plan = make_plan(self.subject, settings, checkpoint, workers=self.workers, report=report)
        run = Run(plan.training_data, plan.config, checkpoint, self.device, plan.workers)
        digests.start(run.learner.network, run.record.step)
        with _refusing_damage(summary.parent):
            spectra = SpectrumLog(summary.with_name(SPECTRA), run.learner.network, run.record)
        run.train(report, [digests, spectra])
        trained = Trained(
            card_of(run, plan.training_data, "compared"),
            run.record.losses,
            run.record.seconds,
            {name: value for plugin in run.plugins.values() for name, value in plugin.metrics().items()},
            [warning for plugin in run.plugins.values() for warning in plugin.warnings()],
        )
        write_atomically(stored, seal_tensors(safetensors.numpy.save(run.weights())))
        _write(summary, trained)
        checkpoint.unlink()


@contextmanager
def _refusing_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, msgspec.MsgspecError, safetensors.SafetensorError) as error:
        raise BadModel(f"{folder} is damaged ({error}); delete it to train that run again") from error


def _write(path: Path, kept: Struct) -> None:
    write_atomically(path, seal_json(msgspec.json.decode(msgspec.json.encode(kept))))


def _read(path: Path, kind: type[Kept]) -> Kept:
    verify_json(content := path.read_bytes(), kind.__struct_fields__)
    return msgspec.json.decode(content, type=kind)
