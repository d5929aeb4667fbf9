"""Points as an optimizer leaves them: scattered at first, then bunched around the best so far."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from amortix_model.encoding.layout import Bools, Floats, Ints

# Points are placed in rounds, each this much longer than all before it.
GROWTH = 0.25


def run_campaigns(
    measure: Callable[[Floats], Floats],
    observed: Ints,
    points: int,
    rng: np.random.Generator,
    used: Bools | None = None,
) -> None:
    """An adaptive design over [-1, 1], which is 0 where `used` [rows, inputs] is not. By default there is one input.

    Searches with `used` are of an optimizer that looks closer, so some of them converge.
    """
    converges = used is not None
    if used is None:
        used = np.ones((len(observed), 1), bool)
    rows, inputs = used.shape
    each = (rows, 1)
    shape = (rows, points)
    place = np.arange(points)
    later = place >= observed[:, None]
    greed = np.where(rng.random(each) < 0.2, 0.0, rng.uniform(0.2, 0.95, each))
    near = np.where(later, rng.random(shape) < 0.55, (rng.random(shape) < greed) & (place >= rng.integers(2, 12, each)))
    # Steps shrink as a search goes on, by a factor of up to 20 over its first 50 points.
    shrink = np.exp(-rng.uniform(0, 3, each) * np.minimum(np.minimum(place, observed[:, None]) / 50, 1))
    size = np.exp(rng.normal(np.log(0.25), 0.75, shape)) * shrink
    if converges:
        # Some shrink a further 300 times, and still take steps of every size. So do the points after the context.
        progress = np.minimum(place, observed[:, None]) / np.maximum(observed[:, None], 30)
        depth = rng.uniform(0, 5.7, each) * (rng.random(each) < 0.45) * progress
        size *= np.exp(-depth * np.minimum(rng.uniform(-0.1, 1.5, shape), 1) * np.where(later, 0.7, 1.0))
        # A stride goes on in the direction from a worse point to a better one, so it follows a valley.
        strides = np.where(rng.random(shape) < 0.5 * greed, rng.uniform(-0.6, 1.0, shape), 0.0)
        behind = 1 + rng.integers(2 + used.sum(1, keepdims=True), size=shape)
        size *= np.where(strides != 0, 0.3, 1.0)
    steps = size[..., None] * rng.normal(size=(*shape, inputs)) / np.sqrt(used.sum(1))[:, None, None] ** 0.5
    # Searches like the faces and corners of their box.
    reach = np.where(rng.random(each) < 0.4, rng.uniform(1, 1.5, each), 1.0)
    x = rng.uniform(-1, 1, steps.shape) * reach[..., None]
    y = np.empty(shape)
    ranks = rng.random(shape) ** 4 * (rng.random(shape) < 0.5)

    row = np.arange(rows)[:, None]
    start = 0
    while start < points:
        end = points if start >= observed.max() else start + 2 + int(GROWTH * start)
        part = slice(start, end)
        seen = np.minimum(start, observed)[:, None]
        if start:
            order = np.argsort(np.where(later[:, :start], np.inf, y[:, :start]), 1)
            rank = (ranks[:, part] * seen).astype(np.int64)
            parent = x[row, order[row, rank]]
            moved = parent + steps[:, part]
            if converges:
                worse = x[row, order[row, np.minimum(rank + behind[:, part], seen - 1)]]
                moved += strides[:, part, None] * (parent - worse)
            x[:, part] = np.where((near[:, part] & (seen > 0))[..., None], moved, x[:, part])
        x[:, part] = np.clip(x[:, part], -1, 1) * used[:, None]
        y[:, part] = measure(x[:, part])
        start = end
