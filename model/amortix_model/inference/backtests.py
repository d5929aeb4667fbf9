"""Forecasts of a cycle are widened by as much as the same forecasts missed within the series itself.

Under a clear cycle the network trusts the classical fit's trend, so a level that wanders or speeds up surprises it.
The series' later parts are therefore forecast from its earlier ones, and each forecast beyond its end is stretched
about its mean by the worst of those misses. That is an affine map of each value, so draws and densities follow it too.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from amortix.spec.transforms import Transform
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.scaling import EXTRAPOLATION
from amortix_model.inference.answers import Answers
from amortix_model.inference.misfits import IS_HURRIED, SearchPutOff
from amortix_model.inference.model import Encoded, Model

# Backtests start after these shares of the observations, of which there must be so many.
ORIGINS, FEWEST = (0.6, 0.8, 0.9), 50
# A miss is this quantile of the errors, so that a few outliers make none.
SHARE = 0.8
# Right forecasts seldom miss by the first factor, and a miss beyond the second is a jump that tells of no other.
LEAST, MOST = 1.25, 4.0
# The widening sets in over this share of the observed range.
ONSET = 0.02


def stretches(model: Model, encoded: Encoded, points: Floats) -> Floats | None:
    """Each point's factor, or None if all are 1."""
    cycles = model.codec.scaler.cycles
    x = encoded.context.points[:, col.POINT_X]
    # A model in fixed units is of a user's own process, which it forecasts as that was simulated.
    if not (cycles and model.layout.in_any_units and len(x) >= FEWEST and encoded.context.inputs == 1):
        return None
    ahead = points[:, col.POINT_X] - x[-1]
    is_linear = model.layout.variables[0].scale == "linear" and not model.codec.scaler.takes_outliers
    if not (is_linear and ahead.max() > 0 and cycles.found(model.frame([encoded]).cycles)[0]):
        return None
    if not encoded.backtests:
        if IS_HURRIED.get():
            raise SearchPutOff
        encoded.backtests[:] = [_miss(model, encoded, int(share * len(x))) for share in ORIGINS]
    if (worst := min(max(encoded.backtests), MOST)) < LEAST:
        return None
    return np.asarray(1 + (worst - 1) * (ahead / (ONSET * (x[-1] - x[0]))).clip(0, 1))


def widen(answers: Answers, owner: int, factors: Floats) -> Transform:
    """One owner's answers. Returns the map from the network's values, as its z, to the wider ones."""
    rows = np.flatnonzero(answers.owner == owner)
    shift = answers.mixture(rows).moments()[0] * (1 - factors)
    answers.transform.centre[rows] = shift + factors * answers.transform.centre[rows]
    answers.transform.spread[rows] *= factors
    return Transform(answers.transform.warp[rows], shift, factors)


def widening(model: Model, encoded: Encoded, points: Floats) -> Transform | None:
    """As `widen` returns it."""
    factors = stretches(model, encoded, points)
    return None if factors is None else widen(model.marginals([encoded], [points]), 0, factors)


def _miss(model: Model, encoded: Encoded, count: int) -> float:
    """How many times wider the forecasts from the first `count` observations should have been."""
    codec = model.codec
    known, later = np.split(encoded.context.points, [count])
    first, last = known[[0, -1], col.POINT_X]
    later = later[None, later[:, col.POINT_X] <= last + EXTRAPOLATION * (last - first)]
    if not later.size or np.ptp(known[:, col.POINT_VALUE]) == 0:
        return 1.0
    frame = codec.scaler.frame(known[None], np.array([count]))
    header = codec.header(Beliefs.stack([encoded.context.beliefs]), frame)
    sources = np.concatenate([header, codec.tokens(known[None], frame, col.GIVEN)], 1)
    raw = model.runner.score(sources, codec.queries(later, frame, header))
    answers = Answers(model.layout, model.runner.output_heads, raw, later, np.ones(raw.shape[:2], bool), frame)
    levels = np.tile([0.05, 0.5, 0.95], (later.shape[1], 1))
    low, median, high = answers.mixture(np.arange(len(levels))).quantiles(levels).T
    errors = later[0, :, col.POINT_VALUE] - median
    z = special.ndtri(0.95) * errors / (np.where(errors > 0, high, low) - median)
    return float(np.quantile(z, SHARE) / special.ndtri((1 + SHARE) / 2))
