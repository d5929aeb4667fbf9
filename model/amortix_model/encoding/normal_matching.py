"""A user's prior on a latent with a declared one, matched to a narrower normal on the scale of its score."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import scipy
from scipy import special

from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import Normal
from amortix.spec.transforms import Transform
from amortix_model.encoding.prior_matching import SLACK, root

# Training attaches normals whose means vary with the SD sqrt(1 - sd^2). It has few beyond so many of those.
REACH = 3.0
HALF_INTERVAL = float(special.ndtri(0.975))


@lru_cache(maxsize=4096)
def match_moments(transform: Transform, mean: float, sd: float, max_strength: int) -> Normal:
    def moments(centre: float, width: float) -> tuple[float, float]:
        return Normal.of_score(centre, width).moments(transform)

    def centre_at(width: float) -> float:
        # `root` searches positive numbers.
        return root(lambda shifted: moments(shifted - 10, width)[0] - mean, 5.0, 15.0) - 10

    def misses(guess: Floats) -> Floats:
        return np.asarray(np.subtract(moments(guess[0], math.exp(min(guess[1], 1.0))), (mean, sd)) / sd)

    narrowest = max_strength**-0.5
    # Newton's method is twenty times as quick as the search below, which also finds what to say in a refusal.
    with np.errstate(all="ignore"):
        start = [transform.warp.forward(np.array(mean)), np.log(sd) + transform.warp.log_slope(np.array(mean))]
        found = scipy.optimize.root(misses, start, options={"maxfev": 30}) if np.isfinite(start).all() else None
    if found and np.abs(found.fun).max() < 1e-7:
        centre, width = float(found.x[0]), math.exp(min(found.x[1], 1.0))
        if narrowest <= width <= 1 and abs(centre) <= _farthest(width):
            return Normal.of_score(centre, width)
    low, high = (moments(side * _farthest(narrowest), narrowest)[0] for side in (-1, 1))
    if not low <= mean <= high:
        raise InvalidInput(
            f"a mean of {mean:g} is too far out in the declared prior; use one between {low:.4g} and {high:.4g}"
        )
    widest = root(lambda width: abs(centre_at(width)) - _farthest(width), narrowest, 1.0)
    least, most = (moments(centre_at(width), width)[1] for width in (narrowest, widest))
    if not least * (1 - SLACK) <= sd <= most * (1 + SLACK):
        raise InvalidInput(
            f"no trained prior has a mean of {mean:g} and an sd of {sd:g}, since each lies within the declared one; "
            f"with that mean, use an sd from {least:.3g} to {most:.3g}, or 0 for a known value"
        )
    width = root(lambda width: moments(centre_at(width), width)[1] - sd, narrowest, widest)
    return Normal.of_score(centre_at(width), width)


@lru_cache(maxsize=4096)
def match_interval(transform: Transform, low: float, high: float, max_strength: int) -> Normal:
    def shown(centre: float, width: float) -> str:
        start, end = transform.warp.inverse(centre + HALF_INTERVAL * np.array([-width, width]))
        return f"[{start:.4g}, {end:.4g}]"

    first, last = transform.inverse(np.array([-1.0, 1.0]))
    if not first < low < high < last:
        raise InvalidInput(
            f"an interval runs from low to high, strictly inside {first:.4g} to {last:.4g}; "
            f"the widest that works is the declared prior's, {shown(0.0, 1.0)}"
        )
    start, end = transform.warp.forward(np.array([low, high])).tolist()
    centre, width = (start + end) / 2, (end - start) / (2 * HALF_INTERVAL)
    narrowest = max_strength**-0.5
    if abs(centre) > _farthest(narrowest):
        least, most = transform.warp.inverse(np.array([-1, 1]) * _farthest(narrowest))
        raise InvalidInput(
            f"that interval is too far out in the declared prior; centre it between {least:.4g} and {most:.4g}"
        )
    widest = root(lambda each: abs(centre) - _farthest(each), narrowest, 1.0)
    if not narrowest * (1 - SLACK) <= width <= widest * (1 + SLACK):
        raise InvalidInput(
            f"no trained prior has the 95% interval [{low:g}, {high:g}], since each lies within the declared one; "
            f"about the same centre, intervals from {shown(centre, narrowest)} to {shown(centre, widest)} work"
        )
    return Normal.of_score(centre, min(max(width, narrowest), widest))


def _farthest(width: float) -> float:
    """The largest mean that a trained prior of this SD has."""
    return REACH * math.sqrt(max(1 - width**2, 0.0))
