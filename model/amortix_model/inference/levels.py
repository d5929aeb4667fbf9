"""Uniform numbers that are spread more evenly than chance would, so that averages over them carry less noise."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import special

from amortix_model.encoding.layout import Floats


def even_points(count: int, inputs: int, rng: np.random.Generator) -> Floats:
    """Roberts's sequence in the unit cube, shifted at random. Importing SciPy's would slow every server's start."""
    root = 2.0
    for _ in range(32):
        root = (1 + root) ** (1 / (inputs + 1))
    return np.asarray((rng.random(inputs) + np.arange(count)[:, None] / root ** np.arange(1, inputs + 1)) % 1)


def even_levels(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """Uniform numbers [count, dimensions]: one in each of `count` equal slices of every dimension, and even jointly."""
    ranks = even_points(count, dimensions, rng).argsort(0).argsort(0)
    return np.asarray((ranks + rng.random(ranks.shape)) / count)


@lru_cache(maxsize=64)
def spread_levels(count: int, dimensions: int, seed: int = 0) -> Floats:
    """Uniform numbers whose normal scores have exactly their mean and covariance, so moments carry little noise."""
    rng = np.random.default_rng(seed)
    scores = special.ndtri(even_levels(count, dimensions, rng) if dimensions < 7 else rng.random((count, dimensions)))
    scores -= scores.mean(0)
    if count > 2 * dimensions:
        values, axes = np.linalg.eigh(scores.T @ scores / count)
        scores = scores @ (axes / np.sqrt(values)) @ axes.T
    return np.asarray(special.ndtr(scores))
