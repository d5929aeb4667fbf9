"""Whether a replay's normal scores differ between conditions, in their mean or their spread.

Over all the data such a misfit cancels out, or passes for more noise. A network's own error is mostly shared by the
conditions, so a contrast needs less leeway than the scores' lean and width do.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from amortix.spec.variables import Covariate
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Layout

# A number is cut at its quantiles into so many bins, and each stretch of them is a condition.
BINS = 8
STRETCHES = 1.0 * (np.arange(BINS)[:, None] >= np.triu_indices(BINS - 1)[0])
STRETCHES *= np.arange(BINS)[:, None] <= np.triu_indices(BINS - 1)[1]
# A score counts only up to here, so that one stray value makes no contrast.
CLIP = 4.0
SD_OF_SIZE = math.sqrt(1 - 2 / math.pi)


def least_contrast(layout: Layout, z: Floats, points: Floats, real: Bools) -> Floats:
    """For each row of scores [rows, n], a bound on the p-value of the condition that differs most from the rest."""
    own = 1.0 * ((points[..., col.POINT_VAR, None] == layout.data) & real[..., None])
    counts = own.sum(1, keepdims=True).clip(1)
    centred = own * (z[..., None] - z[:, None] @ own / counts).clip(-CLIP, CLIP)
    terms = np.stack([own, centred, np.abs(centred) / SD_OF_SIZE])
    places = np.moveaxis(points[..., col.POINT_X :], -1, 0)
    sums = np.concatenate(
        [_by_condition(terms, *each, real) for each in zip(layout.covariates, places, strict=True)], -1
    )
    share = sums[0] / counts.mT
    variance = sums[0] * (1 - share)
    # The added 1 allows for the skew of a few values' sizes.
    largest = (np.abs(sums[1:] - share * terms[1:].sum(2)[..., None]) / np.sqrt(variance + 1)).max((0, 2, 3))
    return np.asarray((variance > 0).sum((1, 2)).clip(1) * 2 * special.ndtr(-largest))


def _by_condition(terms: Floats, covariate: Covariate, x: Floats, real: Bools) -> Floats:
    """The sums [..., rows, variables, conditions] of terms [..., rows, n, variables]."""
    if covariate.labels:
        return np.asarray(terms.mT @ (x[..., None] == np.arange(len(covariate.labels))))
    ranks = real.sum(1, keepdims=True) * np.arange(1, BINS) // BINS
    edges = np.take_along_axis(np.sort(np.where(real, x, np.inf)), ranks, 1)
    bins = (x[..., None] > edges[:, None]).sum(-1, keepdims=True)
    return np.asarray(terms.mT @ (bins == np.arange(BINS)) @ STRETCHES)
