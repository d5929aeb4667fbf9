"""Where simulations failed: a small classification tree over the latents and settings, whose leaves read as ranges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from amortix.simulate.dataset import Dataset
from amortix.spec.cards import FailedRegion
from amortix.spec.variables import Variable
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.simulations.sources import AllBut, Fresh, Rows, usable_in
from amortix_model.simulations.training_data import TrainingData

# The tree reads so many failed simulations at most, and so many others.
MOST_FAILED, MOST_USABLE = 1500, 2500
# Fresh simulations were not kept, so more are made: enough for so many failures, and up to this share of training's.
WANTED_FAILURES, PILOT_SHARE, FEWEST_RUNS, MOST_RUNS, RUNS_AT_ONCE = 600, 0.01, 500, 20_000, 250
STREAM = 23
MOST_LEAVES = 12
# The log likelihood that a split must gain. Among 128 variables, chance gains so much about once in a thousand trees.
LEAST_GAIN = 16.0
LEAST_LOST, STANDARD_ERRORS = 0.02, 3.0


@dataclass(frozen=True)
class _Leaf:
    rows: Ints
    ranges: dict[str, tuple[float | None, float | None]]
    # Its best split.
    gain: float
    column: int
    threshold: float


def failed_regions(training_data: TrainingData, tried: int, dropped: int) -> tuple[FailedRegion, ...] | None:
    """Training `tried` so many fresh simulations and `dropped` some. None if there is nothing to tell regions by."""
    source = training_data.source
    if isinstance(source, AllBut) and training_data.failed:
        schema = source.rows.schema
        usable, failed = _sample(source.rows)
        counts = usable_in(source.rows), schema.failed
    elif isinstance(source, Fresh) and dropped:
        simulator = source.simulator
        schema = simulator.schema
        wanted = min(
            max(WANTED_FAILURES * tried / dropped, MOST_USABLE), MOST_RUNS, max(PILOT_SHARE * tried, FEWEST_RUNS)
        )
        rng = np.random.default_rng([0, 0, STREAM])
        blocks = range(math.ceil(wanted / RUNS_AT_ONCE))
        parts = [_sample(Dataset.of(*simulator.run(RUNS_AT_ONCE, rng, simulator.few_points))) for _ in blocks]
        usable, failed = (np.concatenate(each) for each in zip(*parts, strict=True))
        counts = len(usable), len(failed)
    else:
        return None
    if not (schema.parameters and len(usable) and len(failed)):
        return None
    return regions_of(schema.parameters, usable[:MOST_USABLE], failed[:MOST_FAILED], counts)


def regions_of(
    variables: Sequence[Variable], usable: Floats, failed: Floats, counts: tuple[int, int]
) -> tuple[FailedRegion, ...]:
    """From samples [simulations, variables] of each kind, of which there were `counts`. Most failures first."""
    values = np.concatenate([usable, failed])
    is_failed = np.arange(len(values)) >= len(usable)
    leaves = [_leaf(variables, values, is_failed, np.arange(len(values)), {})]
    while len(leaves) < MOST_LEAVES and (best := max(leaves, key=lambda leaf: leaf.gain)).gain > LEAST_GAIN:
        leaves = [leaf for leaf in leaves if leaf is not best]
        name = variables[best.column].name
        low, high = best.ranges.get(name, (None, None))
        above = values[best.rows, best.column] > best.threshold
        for side, ends in ((~above, (low, best.threshold)), (above, (best.threshold, high))):
            leaves.append(_leaf(variables, values, is_failed, best.rows[side], best.ranges | {name: ends}))
    tallies = np.array([np.bincount(is_failed[leaf.rows], minlength=2) for leaf in leaves])
    shares = tallies / (len(usable), len(failed))
    failing = shares[:, 1] * counts[1] / (shares @ counts)
    # Failures that are as common everywhere leave the prior as it is, so a leaf must clearly exceed the least.
    rates = tallies[:, 1] / tallies.sum(1)
    errors = np.sqrt((tallies + 1).prod(1) / (tallies + 1).sum(1) ** 3)
    least = (rates + STANDARD_ERRORS * errors).argmin()
    is_clear = rates - rates[least] > STANDARD_ERRORS * np.hypot(errors, errors[least])
    lost = is_clear * (failing - failing[least]) / max(1 - failing[least], 1e-9)
    regions = [
        FailedRegion(leaf.ranges, *(round(float(each), 3) for each in figures))
        for leaf, *figures in zip(leaves, failing, lost, shares[:, 1], strict=True)
    ]
    return tuple(sorted((each for each in regions if each.lost >= LEAST_LOST), key=lambda each: -each.of_failures))


def _sample(rows: Rows) -> tuple[Floats, Floats]:
    """The latents and settings of some usable simulations, and of some that failed."""
    rng = np.random.default_rng(0)
    count = usable_in(rows)
    usable = rng.choice(count, min(count, MOST_USABLE), replace=False)
    failed = count + rng.choice(rows.schema.failed, min(rows.schema.failed, MOST_FAILED), replace=False)
    values = rows.take(np.sort(np.r_[usable, failed]), slice(len(rows.schema.parameters)))
    return values[: len(usable)], values[len(usable) :]


def _leaf(
    variables: Sequence[Variable],
    values: Floats,
    is_failed: Bools,
    rows: Ints,
    ranges: dict[str, tuple[float | None, float | None]],
) -> _Leaf:
    if not 0 < (total := is_failed[rows].sum()) < len(rows):
        return _Leaf(rows, ranges, 0.0, 0, 0.0)
    order = values[rows].argsort(0)
    ordered = np.take_along_axis(values[rows], order, 0)
    below = is_failed[rows][order].cumsum(0)[:-1]
    sizes = np.arange(1, len(rows))[:, None]
    gains = _log_likelihood(below, sizes) + _log_likelihood(total - below, len(rows) - sizes)
    gains = np.where(ordered[1:] > ordered[:-1], gains - _log_likelihood(total, len(rows)), 0.0)
    place, column = np.unravel_index(gains.argmax(), gains.shape)
    low, high = ordered[place : place + 2, column].tolist()
    threshold = _roundest(low, high) if variables[int(column)].type == "continuous" else low + 0.5
    return _Leaf(rows, ranges, float(gains[place, column]), int(column), threshold)


def _log_likelihood(failures: Ints, count: Ints | int) -> Floats:
    return np.asarray(-count * (special.entr(failures / count) + special.entr(1 - failures / count)))


def _roundest(low: float, high: float) -> float:
    """The number between two that has the fewest digits."""
    shortened = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((each for each in shortened if low <= each < high), low)
