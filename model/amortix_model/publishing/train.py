"""Train a model, then calibrate and evaluate it, ready to be published."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch

from amortix.spec.cards import Card, FailedRegion, Training, TriedDesign
from amortix.spec.progress import Progress, Report, ignore
from amortix_model.drafts import tidy_models
from amortix_model.encoding.layout import Layout
from amortix_model.evaluation.failed_regions import failed_regions
from amortix_model.inference.tried_designs import places_of, tried_designs
from amortix_model.publishing.advice import advice, advised
from amortix_model.publishing.measuring import measure
from amortix_model.publishing.replacing import compared, model_of, seen_in
from amortix_model.runtime.gpus import choose_device
from amortix_model.simulations.sources import Fresh
from amortix_model.simulations.training_data import TrainingData
from amortix_model.store import Store, check_publishable
from amortix_model.tasks import own_origin
from amortix_model.training.budget import evaluation_seconds
from amortix_model.training.checkpoint import Record
from amortix_model.training.config import DEFAULT_MINUTES, TrainConfig
from amortix_model.training.distributed import ALONE, ProcessGroup
from amortix_model.training.run import Run, Trained
from amortix_model.training.threads import torch_threads

# The fewest and the most simulations for the quality, and for each size of the fit check's calibration.
MEASURED = 500, 4000
REGIONS_TOLD = 3
# The fewest and the most contexts of each range of sizes that show what a design makes.
DESIGNS_TRIED = 64, 512


def candidate(run: Run, training_data: TrainingData, store: Store, name: str, report: Report) -> Trained:
    """All that is published of a finished run, compared with the name's current version."""
    card, weights = describe(run, training_data, name, report)
    return compared(store, card, weights, training_data), {**weights, **seen_in(training_data)}


def finish_run(
    training_data: TrainingData,
    config: TrainConfig,
    checkpoint: Path | None,
    device: str,
    workers: int,
    report: Report,
    processes: ProcessGroup = ALONE,
    spent: float = 0.0,
) -> Run:
    """An interrupted run goes on from its checkpoint when it is started again with the same settings."""
    if processes.size > 1 and device in ("auto", "cuda") and choose_device(device) != "cpu":
        device = f"cuda:{processes.local_rank}"
        torch.cuda.set_device(choose_device(device))
    place = torch.device(choose_device(device))
    # Without attention, operations are so short that threads which wait for a busy core make a step 50 times slower.
    threads = torch.get_num_threads()
    with torch_threads(threads if config.network.encoder == "attention" else max(1, threads // 3)):
        run = Run(training_data, config, checkpoint, place, workers, processes, spent, report)
        run.train(report)
    return run


def describe(run: Run, training_data: TrainingData, name: str, report: Report = ignore) -> Trained:
    """A finished run's weights, and a card with their measured quality, as its callbacks leave them."""
    record = run.record
    weights = run.weights()
    report(Progress(record.step, record.total_steps, record.losses[-1][1] if record.losses else None, 0, "evaluating"))
    # Measuring takes a tenth or so of the simulations that training did, within bounds.
    simulations = int(np.clip(record.simulations // 100, *MEASURED))
    seconds = evaluation_seconds(record.config.minutes or DEFAULT_MINUTES, record.limits) if record.budget else None
    failures = failed_regions(training_data, record.summarized_tables or record.simulations, record.dropped)
    model = model_of(card_of(run, training_data, name, failures), weights)
    card = measure(model, weights, training_data, simulations, seconds)
    trained: Trained = advised(card, record, training_data.trained_rows), weights
    for plugin in run.plugins.values():
        trained = plugin.after_evaluation(trained, training_data, report)
    return trained


def card_of(run: Run, training_data: TrainingData, name: str, failures: Sequence[FailedRegion] | None = None) -> Card:
    """All but what is measured."""
    record = run.record
    return Card(
        name=name,
        designs=tuple(_designs(run, training_data)) or msgspec.UNSET,
        failures=tuple(failures) if failures else msgspec.UNSET,
        description=training_data.description,
        variables=record.variables,
        limits=record.limits,
        scaling=record.scaling,
        network=msgspec.to_builtins(record.config.network),
        example=list(training_data.example),
        training=Training(
            task=training_data.name,
            steps=record.step,
            simulations=record.simulations,
            minutes=round(record.seconds / 60, 2),
            device=record.device,
            config=msgspec.to_builtins(record.config),
            dropped_simulations=training_data.failed or record.dropped,
            dataset_rows=training_data.rows,
            origin=record.origin or own_origin(training_data.task),
            run=record.run,
            advice=advice(record, training_data.trained_rows),
            notes=(
                *_notes(record, training_data, failures),
                *(note for plugin in run.plugins.values() for note in plugin.notes()),
            ),
        ),
    )


def _designs(run: Run, training_data: TrainingData) -> Iterator[TriedDesign]:
    """Those of stored trials, or of a user's `design`. The places of a search for an optimum are its own to choose."""
    layout = Layout(run.record.variables)
    if training_data.conditions:
        yield from tried_designs(layout.covariates, training_data.conditions())
    source = training_data.unselected()
    is_own = isinstance(source, Fresh) and source.simulator.has_design and not training_data.task
    if not (is_own and any(c.bounds for c in layout.covariates)) or any(v.optimum_of for v in layout.variables):
        return
    rng = np.random.default_rng(0)
    count = int(np.clip(run.record.simulations // 400, *DESIGNS_TRIED))
    limits = run.record.limits
    most = max(limits.min_observations - 1, 0)
    while (least := most + 1) <= limits.max_observations:
        most = min(2 * least, limits.max_observations)
        sizes = np.linspace(least, most, count).round().astype(np.int64)
        drawn = source.draw(sizes, sizes, most + 1, rng)
        designs = (places_of(layout, points[:size]) for points, size in zip(drawn.points, sizes, strict=True))
        yield from tried_designs(layout.covariates, designs, most)


def _notes(record: Record, training_data: TrainingData, failures: Sequence[FailedRegion] | None) -> list[str]:
    notes = list(record.notes)
    if failed := training_data.failed or record.dropped:
        share = failed / (failed + (training_data.rows or record.summarized_tables or record.simulations))
        notes.append(
            f"{failed} simulations ({100 * share:.2g}%) gave NaN or infinity and were dropped. The model takes it as "
            "given that the simulation succeeded, so its prior has less weight, or none, where simulations fail."
        )
        if failures:
            told = failures[:REGIONS_TOLD]
            places = "; or where ".join(region.describe(record.variables) for region in told)
            notes[-1] += f" {sum(region.of_failures for region in told):.0%} of the failures lie where {places}."
        elif failures is not None:
            notes[-1] += " No range of the latents stands out among them."
    return notes


def checkpoint_path(store: Store, name: str) -> Path:
    """Every run starts here, so a name that could not be published is refused before any work.

    What killed runs left half written is removed.
    """
    check_publishable(store, name)
    tidy_models(store.folder)
    return store.folder / ".checkpoints" / f"{name}.safetensors"
