"""Curves and surfaces of many kinds, in any units."""

from __future__ import annotations

import numpy as np

from amortix.simulate.simulators import simulator
from amortix.spec.variables import Covariate, data
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.encoding.scaling import EXTRAPOLATION
from amortix_model.tasks.random_functions import RandomFunctions

INPUTS = 4


def design(observed: Ints, points: int, rng: np.random.Generator) -> Floats:
    """Even, bunched, skewed, gridded and repeated inputs. The context spans [-1, 1]; unused inputs are 0."""
    rows = len(observed)
    each = (rows, 1, INPUTS)
    shape = (rows, points, INPUTS)
    inputs = rng.choice(1 + np.arange(INPUTS), (rows, 1, 1), p=[0.52, 0.17, 0.14, 0.17])
    seen = (np.arange(points) < observed[:, None])[..., None]

    shared = rng.uniform(-1, 1, each) * (rng.random((rows, 1, 1)) < 0.5)
    normal = shared * rng.normal(size=(rows, points, 1)) + np.sqrt(1 - shared**2) * rng.normal(size=shape)
    skew = rng.uniform(0.2, 1.0, each) * rng.choice([1, -1], each, p=[0.85, 0.15])
    kind = rng.random(each) - 0.3 * (inputs == 1)
    x = np.select([kind < 0.4, kind < 0.75], [rng.random(shape), normal], np.exp(skew * normal) * np.sign(skew))
    x = _span_context(x, seen)
    levels = np.floor(np.exp(rng.uniform(0, np.log(100), each)))
    x = np.where(rng.random(each) < 0.25, np.round((x + 1) / 2 * levels) / levels * 2 - 1, x)

    # A regular series, complete or with gaps: the points after the context fall on the same grid.
    length = np.ceil(observed[:, None] * np.maximum(1, rng.uniform(0.6, 1.6, (rows, 1))))
    ticks = np.argsort(np.where(np.arange(points) < length, rng.random((rows, points)), 1 + np.arange(points)))
    regular = rng.random((rows, 1)) < np.where(inputs[:, 0] == 1, 0.45, 0.1)
    x[..., 0] = np.where(regular, ticks, x[..., 0])
    x = _span_context(x, seen)

    reach = 1 + 2 * EXTRAPOLATION
    anywhere = rng.random((rows, points, 1)) < rng.choice([0.05, 0.3, 1.0], (rows, 1, 1), p=[0.55, 0.3, 0.15])
    spread = rng.choice([1.0, 1.3, reach], (rows, 1, 1)) * rng.uniform(-1, 1, shape)
    # A forecast: the first input goes on beyond the context, in any order. A regular series mostly keeps to its grid.
    ahead = rng.random((rows, 1)) < np.where(regular, 0.4, 0.12)
    future = 1 + rng.uniform(0.1, reach - 1, (rows, 1)) * rng.random((rows, points))
    time = np.where(ahead, future, spread[..., 0])
    tick = 2 / np.maximum(np.ptp(np.where(seen[..., 0], ticks, ticks[:, :1]), 1, keepdims=True), 1)
    on_grid = np.minimum(np.ceil((time + 1) / tick), np.floor((reach + 1) / tick)) * tick - 1
    spread[..., 0] = np.where(regular & (rng.random((rows, 1)) < 0.7), on_grid, time)
    anywhere = anywhere | (ahead[..., None] & (np.arange(INPUTS) == 0))
    x = np.where(~seen & (anywhere | (np.abs(x) > reach)), spread, x)
    varies = x.max(1, where=seen, initial=-1, keepdims=True) > x.min(1, where=seen, initial=1, keepdims=True)
    return np.asarray(x * (varies & (np.arange(INPUTS) < inputs)))


def _span_context(x: Floats, seen: np.ndarray) -> Floats:
    low = x.min(1, where=seen, initial=np.inf, keepdims=True)
    high = x.max(1, where=seen, initial=-np.inf, keepdims=True)
    return np.asarray(2 * (x - low) / np.maximum(high - low, 1e-9) - 1)


@simulator(
    data("y", at=[Covariate(f"x{d + 1}", optional=d > 0) for d in range(INPUTS)], any_units=True),
    vectorized=True,
    min_observations=3,
    max_observations=512,
    max_joint=128,
    design=design,
    example=[
        {"var": "y", "x": x, "value": value}
        for x, value in enumerate((12.1, 14.8, 19.5, 22.9, 27.4, 28.8, 31.2, 30.6, 32.5, 31.9))
    ],
)
def regression(x1: Floats, x2: Floats, x3: Floats, x4: Floats, rng: np.random.Generator) -> Floats:
    """Calibrated curves through y at one to four inputs, in any units."""
    return RandomFunctions(np.stack([x1, x2, x3, x4], -1), rng).observe()
