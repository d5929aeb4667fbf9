"""From a field simulator, or its trajectories, to a published model that takes fields."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from amortix.fields.features import FEATURES_VERSION
from amortix.fields.reader import Reader
from amortix.fields.simulators import FieldSimulator, draw_parameters
from amortix.fields.streams import each, read, streamed_rows
from amortix.fields.trajectories import Trajectories
from amortix.simulate.dataset import Dataset
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.extras import require
from amortix.spec.field_card import Check, FieldCard, ReaderCard
from amortix.spec.job_wire import model_name
from amortix.spec.progress import Progress, Report, ignore
from amortix.storage.checksums import checksum
from amortix_model.fields import findings
from amortix_model.fields.calibration import (
    CAUTIONED,
    GROSS_MISFIT,
    MISFITTING,
    observer_of,
    scales_of,
    threshold_of,
    with_categories,
    with_doubts,
)
from amortix_model.fields.checks import compare, composition_checks, feature_divergences, prior_checks, recorded
from amortix_model.fields.config import FieldConfig, WorldConfig
from amortix_model.fields.exploration import Explorer
from amortix_model.fields.law_fitting import with_law
from amortix_model.fields.observer import SOURCE, Observer
from amortix_model.fields.posterior import intervals, train_posterior
from amortix_model.fields.reader_training import Cells, ReaderRun
from amortix_model.fields.replacing import compared
from amortix_model.fields.section import OBSERVER, READER, STUDY, TOKENIZER, WORLD
from amortix_model.fields.serving import weights_of
from amortix_model.fields.stage import Stage
from amortix_model.fields.study import Study, pack
from amortix_model.fields.surprisal import Surprisal
from amortix_model.fields.tokenizer import Tokenizer
from amortix_model.fields.tokenizer_training import TokenizerRun
from amortix_model.fields.truth import Record, Truth, simulated
from amortix_model.fields.workspace import Arrays, Workspace, digest
from amortix_model.fields.world import World, channel_scales
from amortix_model.fields.world_training import WorldRun
from amortix_model.publishing.replacing import model_of
from amortix_model.publishing.train import checkpoint_path
from amortix_model.runtime.gpus import choose_device
from amortix_model.store import Store, as_part, release
from amortix_model.training.run import Trained

ROLLOUT_BLOCK = 250
SCALED_VALUES = 2**24
STREAM = 15


def train_fields(
    subject: FieldSimulator | Trajectories,
    config: FieldConfig,
    store: Store,
    name: str | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
    force: bool = False,
    restart: bool = False,
    keep: bool = False,
    report: Report = ignore,
) -> Card:
    """An interrupted run goes on where it was. With `keep`, a later run with other settings also uses what it can."""
    name = name or model_name(subject.schema.name)
    workspace = Workspace(checkpoint_path(store, name))
    if restart:
        workspace.clear()
    card = release(store, *Pipeline(subject, config, workspace, device, workers, report).run(store, name), force)
    if not keep:
        workspace.clear()
    return card


@dataclass
class Pipeline:
    subject: FieldSimulator | Trajectories
    config: FieldConfig
    workspace: Workspace
    device: str = "auto"
    workers: int | None = None
    report: Report = ignore
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run(self, store: Store, name: str) -> Trained:
        """The card, and the arrays of the model and of its parts, compared with the name's current version."""
        require("vector_quantize_pytorch", "fields")
        self.workspace.discard_damaged()
        truth = self.truth()
        tokenizer = self.tokenizer(truth)
        schema = truth.trajectories.schema
        known = tokenizer.tokenize(truth.features)
        test = known.take(truth.test)
        novelty = tokenizer.novelty(known.take(truth.validation))
        threshold = threshold_of(novelty)
        reader, readings = self.reader(truth)
        observer = observer_of(tokenizer, reader, known, readings, truth.training, truth.validation)
        misfits = observer.misfit(known, readings)
        caution = threshold_of(misfits[truth.validation], MISFITTING)
        refused = (tokenizer.novelty(test) > threshold) | (misfits[truth.test] > GROSS_MISFIT * caution)
        parameters = truth.trajectories.parameters[: len(readings)]
        true = Dataset(
            schema.table(observer.variables()), np.column_stack([parameters, observer.data(known, readings)])
        )
        study = Study(
            schema=schema,
            config=self.config,
            held_out=len(truth.test),
            families=findings.family_use(tokenizer, test),
            refused=float(refused.mean()),
            usual_surprisal=float(Surprisal(tokenizer, known.tokens[truth.training]).of(test.tokens).mean()),
            seconds=self.seconds,
        )
        parts = (
            as_part(TOKENIZER, tokenizer.arrays) | as_part(READER, reader.arrays) | as_part(OBSERVER, observer.arrays)
        )
        pictures = findings.category_pictures(truth, tokenizer)
        checks = list[Check]()
        rollouts = None
        if self.config.world:
            world = self._explored(truth, tokenizer, self.world(truth, self.config.world), study)
            comparison = compare(world, tokenizer, truth.examples(truth.test), self._record(truth))
            later = tokenizer.later_features
            checks = composition_checks(tokenizer, comparison, test)
            initial = known.features[:, : tokenizer.sizes[0]]
            checks += prior_checks(parameters, initial, schema.failed)
            study.worst_feature_kl = float(
                feature_divergences(test.features, comparison.predicted.features)[later].max()
            )
            parts |= as_part(WORLD, world.arrays())
            pictures |= findings.rollout_pictures(truth, world, comparison)
            rollouts = self._rollouts(truth, world, observer, checks)

        card, weights, used = self._posterior(truth, true, rollouts, name)
        study.intervals = intervals(model_of(card, weights), true.rows[truth.test])
        described = FieldCard(
            shape=schema.shape,
            features_version=FEATURES_VERSION,
            tokens=self.config.tokenizer.tokens,
            categories=len(tokenizer.arrays["centroids"]),
            reconstruction_error=round(float(test.errors.mean()), 6),
            threshold=threshold,
            caution=threshold_of(novelty, CAUTIONED),
            checks=tuple(checks),
            trajectories=truth.trajectories.usable,
            rollouts=used,
            reader=ReaderCard(readings.shape[1], GROSS_MISFIT * caution, caution, checksum(weights_of(reader))),
        )
        assert card.training is not None
        self.seconds["posterior"] = 60 * card.training.minutes
        parts |= as_part(STUDY, pack(study, pictures))
        # With one posterior and another world model, it is another version.
        run = digest(card.training.run, self.config)
        training = replace(card.training, run=run, notes=(*self.notes, *card.training.notes))
        card = replace(card, field=described, training=training)
        return compared(store, card, {**weights, **parts}, truth, true.rows)

    def truth(self) -> Truth:
        subject = self.subject
        config = self.config
        if isinstance(subject, FieldSimulator):
            subject = simulated(subject, config.simulations, config.seed, self.workspace, self.workers, self.report)
        return Truth.of(subject)

    def tokenizer(self, truth: Truth) -> Tokenizer:
        config = self.config.tokenizer
        seed = self.config.seed
        features = truth.features[truth.training]
        scales = scales_of(features)
        path = self.workspace.path("tokenizer", truth.origin, config, seed)
        standard = (features - scales["centre"]) / scales["spread"]
        run = TokenizerRun(standard, truth.trajectories.schema.shape[1], config, seed, path)
        self._train(run, "the tokenizer")
        tokenizer = Tokenizer(run.arrays() | scales)
        known = tokenizer.tokenize(features)
        held_out = tokenizer.tokenize(truth.features[truth.validation])
        return with_doubts(with_categories(tokenizer, known, config.categories), known, held_out)

    def reader(self, truth: Truth) -> tuple[Reader, Floats]:
        """With its reading of each true recording."""
        trajectories = truth.trajectories
        config = self.config.reader
        seed = self.config.seed
        path = self.workspace.path("reader", truth.origin, config, seed)

        def trained() -> Arrays:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=path.parent) as file:
                cells = Cells(
                    lambda row: read(trajectories.recordings, truth.training[row]),
                    len(truth.training),
                    file,
                    self.report,
                )
                run = ReaderRun(
                    cells, trajectories.schema.variables, trajectories.parameters[truth.training], config, seed, path
                )
                self._train(run, "the reader")
            reader = Reader(trajectories.schema.shape, with_law(run.arrays(), truth))
            return reader.arrays | {
                "readings": np.array([reader.read(field) for field in each(trajectories.recordings)])
            }

        arrays = self.workspace.kept(self.workspace.path("readings", path.name, "with a law"), trained)
        readings = arrays.pop("readings")
        return Reader(trajectories.schema.shape, arrays), readings

    def world(self, truth: Truth, config: WorldConfig) -> World:
        fields = truth.trajectories.fields
        seed = self.config.seed
        scaled = truth.training[: max(1, SCALED_VALUES // math.prod(fields.shape[1:]))]
        scales = channel_scales(streamed_rows(fields, scaled.tolist())[:])
        world = World(truth.trajectories.schema, config, scales, torch.device(choose_device(self.device)), seed)
        path = self.workspace.path("world", truth.origin, config, seed, *scales.values())
        self._train(WorldRun(world, truth.examples(truth.training), config, seed, path), "the world model")
        return world

    def explorer(self, truth: Truth, tokenizer: Tokenizer, world: World) -> Explorer:
        assert isinstance(self.subject, FieldSimulator)
        known, features = truth.examples(truth.training), truth.features[truth.training]
        validation = truth.examples(truth.validation)
        config = self.config.exploration
        return Explorer(
            self.subject, tokenizer, world, known, features, validation, config, self.workspace, self.workers or 0
        )

    def _explored(self, truth: Truth, tokenizer: Tokenizer, world: World, study: Study) -> World:
        """Only with the true simulator at hand."""
        if not isinstance(self.subject, FieldSimulator):
            return world
        explorer = self.explorer(truth, tokenizer, world)
        for number in range(1, self.config.exploration.rounds + 1):
            explorer, told = explorer.advance(self.config.seed, report=self._about(f"on exploration round {number}"))
            study.rounds.append(told)
        return explorer.world

    def _rollouts(self, truth: Truth, world: World, observer: Observer, checks: Sequence[Check]) -> Floats | None:
        """Rows for the posterior, with parameters from the prior. A world model that fails a check makes none."""
        if failed := [f"{c.name} is {c.value:.3g}, above {c.limit:.3g}" for c in checks if not c.passed]:
            self.notes.append(
                f"The world model failed its checks ({'; '.join(failed)}), so the posterior learned from true "
                "trajectories alone. More steps for the world model, or more simulations, may help."
            )
            return None
        total = self.config.rollouts
        rows = []
        made_by = digest(*world.arrays().values(), *observer.arrays.values(), truth.origin, self.config.seed)
        for start in range(0, total, ROLLOUT_BLOCK):
            make = partial(self._rollout_block, truth, world, observer, start)
            rows.append(self.workspace.kept(self.workspace.path("rollouts", made_by, start), make)["rows"])
            self.report(Progress(min(start + ROLLOUT_BLOCK, total), total, None, None, "simulating", "by world model"))
        return np.concatenate(rows)[:total] if rows else None

    def _rollout_block(self, truth: Truth, world: World, observer: Observer, start: int) -> Arrays:
        rng = np.random.default_rng([self.config.seed, start, STREAM])
        subject = self.subject
        parameters = draw_parameters(world.schema.variables, ROLLOUT_BLOCK, rng)
        if isinstance(subject, FieldSimulator):
            initial = (subject.initial(rng) for _ in parameters)
        else:
            initial = (read(subject.fields, row, slice(1))[0] for row in rng.choice(truth.training, ROLLOUT_BLOCK))
        record = self._record(truth)
        data = [observer.data_of(recorded(fields, record, rng)) for _, fields in world.rollouts(parameters, initial)]
        rows = np.column_stack([parameters, np.concatenate(data)])
        rows[:, -1] = SOURCE.labels.index("rollout")
        return {"rows": rows}

    def _record(self, truth: Truth) -> Record:
        return self.subject.record if isinstance(self.subject, FieldSimulator) else truth.record

    def _posterior(self, truth: Truth, true: Dataset, rollouts: Floats | None, name: str) -> tuple[Card, Arrays, int]:
        """With how many rollouts it learned from."""
        report = self._about("the posterior")
        card, weights = train_posterior(truth, true, rollouts, self.config, name, self.workspace, self.device, report)
        if rollouts is None or (card.quality and card.quality.calibrated):
            return card, dict(weights), 0 if rollouts is None else len(rollouts)
        self.notes.append(
            "A posterior that learned from rollouts was not calibrated on held-out true trajectories, so this one "
            "learned from true trajectories alone."
        )
        return self._posterior(truth, true, None, name)

    def _train(self, run: Stage, part: str) -> None:
        run.train(self._about(part))
        self.seconds[part.removeprefix("the ")] = run.record.seconds

    def _about(self, part: str) -> Report:
        return lambda progress: self.report(replace(progress, part=part))
