"""Simulations at Sobol points across all of a simulator's bounds, for an emulator to learn from."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np
from msgspec.structs import replace

from amortix.populations.rows import clock_of
from amortix.simulate.dataset import Dataset
from amortix.simulate.parallel import STREAM, simulate_blocks
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats, as_floats, whole
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require
from amortix.spec.progress import progress_bar

USUAL_POOL, LEAST_POOL, MOST_POOL = 8192, 256, 262_144
# With more latents than this, the usual pool is twice as large.
FEW_LATENTS = 24
# In more dimensions, some pairs of Sobol's go together, and a Latin hypercube takes their place.
MOST_SOBOL = 32
PROBES = 16


def sobol_pool(
    simulator: Simulator,
    times: Iterable[float] = (),
    simulations: int | None = None,
    *,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Dataset:
    """Simulate a pool once, for `Client.population` to take in the simulator's place.

    The first fit trains an emulator, which is kept with the pool, so that later tables are quicker.

    Args:
        simulator: Of one patient. If it draws noise it runs twice at each point, to tell that from an emulator's error.
        times: Every readout is simulated at each, unless the simulator has fixed times of its own.
        simulations: From 256 to 262,144. By default 8,192, or 16,384 for more than 24 latents.
        seed: The same one gives the same pool.
        workers: Processes that simulate. By default, as many as help.
        progress: Whether to show a bar.

    Returns:
        An ordinary dataset, spread evenly across all the bounds.

    Raises:
        InvalidInput: An argument is out of range, or the times are missing.
        TrainingFailed: The simulator raised an exception.

    Example:
        amortix.sobol_pool(bolus, times=[1, 4, 12]).save("pool.safetensors")
    """
    if not isinstance(simulator, Simulator):
        raise InvalidInput("give a function marked with @amortix.simulator(...)", "simulator")
    if simulations is None:
        simulations = USUAL_POOL * (1 + (sum(v.role == "latent" for v in simulator.schema.variables) > FEW_LATENTS))
    if not isinstance(simulations, int | np.integer) or not LEAST_POOL <= simulations <= MOST_POOL:
        raise InvalidInput(f"use a whole number from {LEAST_POOL} to {MOST_POOL}", "simulations")
    seed = whole(seed, "seed", 0)
    try:
        wanted = as_floats(list(times)).ravel().tolist()
    except (TypeError, ValueError):
        raise InvalidInput("give a list of numbers", "times") from None
    if not wanted and any(not covariate.values for covariate in simulator.schema.covariates):
        raise InvalidInput("give the times that your summaries are of", "times")
    timed = at_times(simulator, wanted)
    repeats = 1 if len(exact_readouts(timed)) == len(timed.schema.data) else 2
    with progress_bar(progress) as report:
        draw = partial(_block, int(simulations), repeats)
        return Dataset.join(list(simulate_blocks(timed, [range(simulations)], seed, workers, report, draw)))


def exact_readouts(timed: Simulator) -> dict[str, Floats]:
    """Those that two runs at a few points give alike, with their values there. Its times must be fixed."""
    places = _sobol(len(timed.schema.parameters), LEAST_POOL, 0)[:PROBES]
    (schema, first, failed), (_, second, again) = (
        timed.run(PROBES, np.random.default_rng(k), 1, places) for k in (0, 1)
    )
    both = ~failed & ~again
    pairs = zip(schema.series(first[both]), schema.series(second[both]), strict=True)
    return {v.name: one for (v, one, _), (_, other, _) in pairs if both.any() and np.array_equal(one, other)}


def at_times(simulator: Simulator, times: Iterable[float]) -> Simulator:
    simulator.check_storable()
    if not (clock := clock_of(simulator.schema)) or clock.values:
        return simulator
    assert clock.bounds is not None
    clock = replace(clock, values=sorted(set(times)) or [clock.bounds[1]])
    variables = [replace(v, covariates=(clock,)) if v.covariates else v for v in simulator.schema.variables]
    return Simulator(simulator.function, variables, simulator.vectorized)


def _block(total: int, repeats: int, simulator: Simulator, seed: int, block: range) -> Dataset:
    places = _sobol(len(simulator.schema.parameters), total, seed)[np.array(block) // repeats]
    return Dataset.of(*simulator.run(len(block), np.random.default_rng([seed, block.start, STREAM]), 1, places))


@lru_cache(maxsize=1)
def _sobol(dimensions: int, count: int, seed: int) -> Floats:
    qmc = require("scipy.stats.qmc", "population")
    if dimensions > MOST_SOBOL:
        return np.asarray(qmc.LatinHypercube(dimensions, seed=seed).random(count))
    return np.asarray(qmc.Sobol(dimensions, seed=seed).random_base2((count - 1).bit_length()))
