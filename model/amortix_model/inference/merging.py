"""An average of mixtures as one with fewer components: those that are alike become one, with the same moments."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding.layout import Floats

# Alike are log scales within one such step, and means within a step of so many scales. No CDF moves by 0.002.
SCALE_STEP, MEAN_STEP = 0.25, 0.5
NO_WEIGHT = 1e-300


def merged(log_weight: Floats, mean: Floats, scale: Floats) -> Floats:
    """A row of parameters. Weightless components fill it to a power of two, so that many rows can share an array."""
    level = np.round(np.log(scale) / SCALE_STEP)
    place = np.round(mean / (MEAN_STEP * np.exp(SCALE_STEP * level)))
    _, group = np.unique(level + place * (np.ptp(level) + 1), return_inverse=True)
    weights = np.exp(log_weight) + NO_WEIGHT
    total = np.bincount(group, weights)
    shares = weights / total[group]
    centre = np.bincount(group, shares * mean)
    spread = np.sqrt(np.bincount(group, shares * (scale**2 + (mean - centre[group]) ** 2)))
    slot = np.arange(2 ** (len(total) - 1).bit_length())
    row = np.array([total, centre, spread]).take(slot, 1, mode="clip")
    row[0] = np.log(np.where(slot < len(total), row[0], NO_WEIGHT))
    return row.ravel()
