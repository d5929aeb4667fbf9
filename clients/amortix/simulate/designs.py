"""Where a simulator is asked for observations."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Covariate

# Replicates lie this share of the range apart: the same place to a model, and increasing to an ODE solver.
APART = 1e-9
# Of the tables of trials: those in which a covariate follows an earlier one, and those in which a number has levels.
SHARE_CONFOUNDED, SHARE_AT_LEVELS = 0.15, 0.55
MOST_LEVELS = 8


def is_grid(covariates: Sequence[Covariate]) -> bool:
    return bool(covariates) and all(covariate.values for covariate in covariates)


def grid_size(covariates: Sequence[Covariate]) -> tuple[int, int]:
    """The points of the grid that crosses all the lists of values, and the most of them at one place."""
    for first, second in itertools.permutations(covariates, 2):
        if len(first.values) < len(first.replicated) == len(second.replicated):
            raise InvalidInput(
                f"it repeats values and lists as many as {second.name}, so the two lists could be the columns of one "
                "design, or be crossed. To cross them, list each value once, and add "
                'Covariate("replicate", values=[1, 2]) for replicates. For other designs give bounds without values, '
                "or a table to Dataset.from_columns",
                first.name,
            )
    most = math.prod(max(Counter(c.replicated).values()) for c in covariates)
    return math.prod(len(c.replicated) for c in covariates), most


def grid_points(covariates: Sequence[Covariate]) -> Floats:
    return np.array(list(itertools.product(*(c.replicated for c in covariates))))


def draw_design(covariates: Sequence[Covariate], rows: int, points: int, rng: np.random.Generator) -> Floats:
    """[rows, points, covariates], in order of the first: scattered, regular, dense at the start, or replicated."""
    if is_grid(covariates):
        return grid_points(covariates)[None].repeat(rows, 0)
    x = np.empty((rows, points, len(covariates)))
    for d, covariate in enumerate(covariates):
        assert covariate.bounds is not None
        low, high = covariate.bounds
        each = (rows, 1)
        unit = rng.random((rows, points))
        if d == 0:
            unit = np.where(rng.random(each) < 0.15, np.linspace(0, 1, points), np.sort(unit))
            unit = unit ** np.where(rng.random(each) < 0.35, rng.uniform(1, 3.5, each), 1.0)
            unit[:, 0] *= rng.random(rows) < 0.5
        unit = unit * np.where(rng.random(each) < 0.15, rng.uniform(0.2, 1, each), 1.0)
        levels = rng.integers(3, 65, each)
        unit = np.where(rng.random(each) < 0.12, np.round(unit * levels) / levels, unit)
        unit = unit * (1 - APART * points) + APART * np.arange(points)
        x[..., d] = np.clip(low + (high - low) * unit, low, high)
        if covariate.values:
            chosen = rng.choice(covariate.values, (rows, points))
            x[..., d] = np.sort(chosen) if d == 0 else chosen
    return x


def draw_trials(covariates: Sequence[Covariate], tables: int, trials: int, rng: np.random.Generator) -> Floats:
    """[tables, trials, covariates], with a label as its position.

    Each table has a design of its own, from which its trials are drawn independently. So any part of it is a table of
    that design.
    """
    x = np.empty((len(covariates), tables, trials))
    units = rng.random(x.shape, np.float32)
    for d, covariate in enumerate(covariates):
        unit = units[d]
        if d and len(tied := np.flatnonzero(rng.random(tables) < SHARE_CONFOUNDED)):
            follows = rng.random((len(tied), trials), np.float32) < rng.uniform(0.3, 1.4, (len(tied), 1))
            unit[tied] = np.where(follows, units[rng.integers(d, size=len(tied)), tied], unit[tied])
        if listed := range(len(covariate.labels)) if covariate.labels else covariate.values:
            levels = rng.permuted(np.tile(np.array(listed, np.float64), (tables, 1)), axis=1)
            used = np.where(rng.random(tables) < 0.2, rng.integers(1, max(len(listed), 2), tables), len(listed))
            x[d] = _at_levels(levels, used, unit, rng)
        else:
            x[d] = _within(covariate, unit, rng)
    return np.moveaxis(x, 0, 2)


def _within(covariate: Covariate, unit: NDArray[np.float32], rng: np.random.Generator) -> Floats:
    """Over the bounds or a part of them, evenly or skewed towards either end, anywhere or at a few levels."""
    assert covariate.bounds is not None
    tables = len(unit)
    narrowed, skewed, scattered, mirrored = rng.random((4, tables, 1)) < [[[0.4]], [[0.3]], [[0.3]], [[0.5]]]
    ends = np.sort(rng.uniform(-0.3, 1.3, (2, tables, 1)), 0).clip(0, 1)
    low, high = np.interp(np.where(narrowed, ends, [[[0.0]], [[1.0]]]), (0, 1), covariate.bounds)
    start, end = np.where(mirrored, (high, low), (low, high))
    power = np.where(skewed, rng.uniform(1, 4, skewed.shape), 1).astype(np.float32)
    used = 1 + (MOST_LEVELS * rng.random(tables) ** 1.3).astype(np.int64)
    even = np.arange(MOST_LEVELS) / np.maximum(used - 1, 1)[:, None]
    levels = np.where(scattered, rng.random(even.shape), even) ** power
    place = np.empty(unit.shape)
    fixed = rng.random(tables) < SHARE_AT_LEVELS
    place[fixed] = _at_levels(levels[fixed], used[fixed], unit[fixed], rng)
    place[~fixed] = unit[~fixed] ** power[~fixed]
    place *= end - start
    place += start
    return place.clip(*covariate.bounds, out=place)


def _at_levels(
    levels: NDArray[Any], used: NDArray[np.int64], unit: NDArray[np.float32], rng: np.random.Generator
) -> Floats:
    """Each table's first `used` levels, in equal or in random shares, as `unit` [tables, trials] picks them."""
    tables, count = levels.shape
    shares = rng.exponential(size=levels.shape) ** rng.choice([0.0, 0.5, 1.0], (tables, 1), p=[0.35, 0.35, 0.3])
    ends = (shares * (np.arange(count) < used[:, None])).cumsum(1)
    ends = (ends / ends[:, -1:]).astype(np.float32)
    level = np.zeros(unit.shape, np.min_scalar_type(count))
    for end in ends.T[: used.max(initial=1) - 1]:
        level += unit >= end[:, None]
    return np.asarray(levels.take(level + count * np.arange(tables)[:, None]))
