"""From what a user brings, and the settings that they chose, to all that a run needs."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.simulate.dry_run import dry_run
from amortix.simulate.parallel import block_size, cores
from amortix.simulate.simulators import FEW_TRIALS, Simulator
from amortix.spec.declarations import MOST_OBSERVATIONS
from amortix.spec.errors import InvalidInput
from amortix.spec.progress import Report, ignore
from amortix_model.network.config import NetworkConfig
from amortix_model.publishing.declared import check_declared
from amortix_model.publishing.defaults import suited_config
from amortix_model.publishing.example import example_of
from amortix_model.simulations.manifest import Manifest
from amortix_model.simulations.pool import fill_pool
from amortix_model.simulations.training_data import TrainingData, of_rows, of_simulator, origin_of
from amortix_model.tasks import Subject, is_shipped
from amortix_model.training.checkpoint import Record, load_checkpoint
from amortix_model.training.config import DEFAULT_MINUTES, TrainConfig, to_config
from amortix_model.training.distributed import ALONE, ProcessGroup

# A simulator that takes much longer for a draw than the network does to learn from it gets a pool,
SLOW_SECONDS = {"attention": 0.004, "pooled": 0.002, "fixed": 0.0004}
# which is filled in this share of the budget.
POOL_SHARE = 0.4
FEWEST_POOLED, MOST_POOLED = 1000, 100_000
TIMED_DRAWS, TIMED_SECONDS = 100, 0.5
PARALLEL_MINUTES = 0.5


@dataclass(frozen=True)
class Plan:
    training_data: TrainingData
    config: TrainConfig
    workers: int = 0
    seconds: float = 0.0  # of the budget, that went into making it


def make_plan(
    subject: Subject,
    settings: Mapping[str, Any],
    checkpoint: Path,
    *,
    pool: Path | None = None,
    workers: int | None = None,
    report: Report = ignore,
    processes: ProcessGroup = ALONE,
) -> Plan:
    """Without a folder of its own, a pool lies in the store's `.pools`, under a name that its simulator decides."""
    began = time.monotonic()
    chosen = to_config(settings)
    if (is_shipped(subject) or not isinstance(subject, Simulator)) and (chosen.simulations or pool):
        raise InvalidInput("only your own simulator can fill a pool; leave simulations and pool out", "simulations")
    unfinished = _unfinished(checkpoint, processes)
    if isinstance(subject, Dataset | DatasetFile):
        origin = origin_of(subject)
        config = suited_config(subject, True, settings, _resumed_network(unfinished, origin, settings))
        return Plan(within_reach(of_rows(subject, origin), config), config, 0, time.monotonic() - began)

    if is_shipped(subject):
        if chosen.network.encoder != "attention":
            raise InvalidInput("a shipped task takes the encoder attention; leave this out", "network.encoder")
        # Its recipe has all its settings, and its name says where a model came from.
        return Plan(of_simulator(subject), chosen, workers or 0)
    if chosen.simulations or pool:
        subject.check_storable()

    manifest = Manifest.of(subject, chosen.seed)
    folder = pool or checkpoint.parent.with_name(".pools") / manifest.origin
    if not any(folder.glob("*.safetensors")):  # A simulator that filled a pool may be slow, and has been run enough.
        dry_run(subject)
    check_declared(subject)
    # A pool is filled in small blocks. Fresh simulations come in large calls, which share their fixed costs.
    in_blocks = seconds = _seconds_a_draw(subject, block_size(subject) // 2)
    if not (chosen.simulations or subject.vectorized) and TIMED_DRAWS * seconds < TIMED_SECONDS:
        seconds = _seconds_a_draw(subject, TIMED_DRAWS)
    count = chosen.simulations or 0
    if not count and subject.is_storable:
        is_slow = seconds >= SLOW_SECONDS[suited_config(subject, False, settings).network.encoder]
        if subject.schema.trials:
            # A pool holds each table at full length, and most that training takes are short.
            is_slow = False
            in_blocks *= subject.schema.points[0] / FEW_TRIALS
        count = processes.from_leader(_pool_size(chosen, unfinished, in_blocks, workers, bool(pool), is_slow), int)
    network = _resumed_network(unfinished, manifest.origin, settings)
    config = suited_config(subject, bool(count), {**settings, "simulations": count or None}, network)
    if count:
        training_data = of_rows(
            fill_pool(subject, manifest, folder, count, workers, report, processes), manifest.origin
        )
        workers = 0
        if chosen.simulations:  # Simulations that were asked for by number come on top of the budget.
            began = time.monotonic()
    else:
        training_data = of_simulator(subject, manifest.origin)
        if workers is None:
            workers = min(cores() // processes.size - 1, int(2000 * seconds))
            # No step is taken while long tables are summarized, so that can have every core, if it repays their start.
            if config.network.long_tables and cores() > processes.size and not config.steps:
                workers = cores() // processes.size * ((config.minutes or DEFAULT_MINUTES) >= PARALLEL_MINUTES)
    training_data = within_reach(training_data, config)
    example = training_data.example or example_of(training_data, config.network)
    return Plan(
        replace(training_data, example=example, simulator=subject), config, max(workers, 0), time.monotonic() - began
    )


def _unfinished(checkpoint: Path, processes: ProcessGroup) -> Record | None:
    """The record of the leader's checkpoint, if it has one."""
    if not processes.from_leader(checkpoint.is_file(), bool):
        return None
    return processes.from_leader(processes.leads and load_checkpoint(checkpoint)[0], Record)


def _resumed_network(unfinished: Record | None, origin: str, settings: Mapping[str, Any]) -> NetworkConfig | None:
    """The one that the run began with, whatever the defaults are now. None unless the same run is asked for."""
    if not unfinished or unfinished.origin != origin:
        return None
    network = unfinished.config.network
    wanted = to_config(settings).network
    stated = msgspec.to_builtins(settings.get("network", {}))
    return network if all(getattr(wanted, name) == getattr(network, name) for name in stated) else None


def within_reach(training_data: TrainingData, config: TrainConfig) -> TrainingData:
    """Attention takes fewer observations than a declaration's own encoder might."""
    limits = training_data.limits
    if config.network.encoder == "attention" and (
        names := [v.name for v in training_data.variables if v.nan_is_outcome]
    ):
        raise InvalidInput(
            f"NaN is an outcome of {names[0]}, which only pooled rows can hold; leave this out", "network"
        )
    if config.network.encoder != "attention" or limits.max_observations <= MOST_OBSERVATIONS:
        return training_data
    return replace(training_data, limits=msgspec.structs.replace(limits, max_observations=MOST_OBSERVATIONS))


def _seconds_a_draw(simulator: Simulator, count: int) -> float:
    """Of a call for so many, with its checks."""
    start = time.process_time()
    waited = time.monotonic()
    Dataset.of(*simulator.run(count, np.random.default_rng(0), simulator.few_points))
    busy = time.process_time() - start
    waited = time.monotonic() - waited
    # A short wait is a busy machine; a long one is a simulator that runs another program.
    return (waited if waited > 0.1 else busy) / count


def _pool_size(
    config: TrainConfig, unfinished: Record | None, seconds: float, workers: int | None, wanted: bool, is_slow: bool
) -> int:
    """0 for fresh simulations throughout. A budget in steps never lets the clock decide."""
    if unfinished:
        return unfinished.config.simulations or 0
    if config.steps:
        if wanted:
            raise InvalidInput("say how many simulations the pool is to hold", "simulations")
        return 0
    if not (is_slow or wanted):
        return 0
    processes = min(max(cores() if workers is None else workers, 1), cores())
    affordable = POOL_SHARE * 60 * (config.minutes or DEFAULT_MINUTES) * processes / seconds
    return int(np.clip(affordable, FEWEST_POOLED, MOST_POOLED)) // FEWEST_POOLED * FEWEST_POOLED
