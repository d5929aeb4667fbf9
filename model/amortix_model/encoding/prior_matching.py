"""A user's prior, matched to a Beta on the latent's bounds and scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import scipy  # It imports `optimize` at first use, which is a tenth of a program's start.
from scipy import special

from amortix.spec.bounds import snap_one
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import Beta
from amortix.spec.transforms import Transform
from amortix.spec.wire import Prior

# Rounded input may ask for a hair more than the flattest or the sharpest Beta.
SLACK = 0.01


@lru_cache(maxsize=4096)
def match_moments(transform: Transform, mean: float, sd: float, max_strength: int) -> Beta:
    def mean_of(a: float, b: float) -> float:
        return Beta(a, b).moments(transform)[0]

    family = _Family(mean_of, mean, max_strength)
    if not family.exists:
        low, high = family.reach
        raise InvalidInput(f"a mean of {mean:g} is out of reach; use one between {low:.4g} and {high:.4g}")
    narrowest, widest = (Beta(*family.shapes(s)).moments(transform)[1] for s in (family.strongest, family.weakest))
    if not narrowest * (1 - SLACK) <= sd <= widest * (1 + SLACK):
        raise InvalidInput(
            f"no trained prior has a mean of {mean:g} and an sd of {sd:g}; with that mean, "
            f"use an sd from {narrowest:.3g} to {widest:.3g}, or 0 for a known value"
        )
    return family.solve(lambda a, b: sd - Beta(a, b).moments(transform)[1])


@lru_cache(maxsize=4096)
def match_interval(transform: Transform, low: float, high: float, max_strength: int) -> Beta:
    def lower(a: float, b: float) -> float:
        return float(special.betaincinv(a, b, 0.025))

    def upper(a: float, b: float) -> float:
        return float(special.betaincinv(a, b, 0.975))

    def value(place: float) -> float:
        return float(transform.inverse(2 * place - 1))

    if not value(0) < low < high < value(1):
        raise InvalidInput(
            f"an interval runs from low to high, strictly inside {value(0):.4g} to {value(1):.4g}; "
            f"the widest that works is [{value(0.025):.4g}, {value(0.975):.4g}]"
        )
    start, end = ((transform.forward(np.array([low, high])) + 1) / 2).tolist()
    family = _Family(lambda a, b: (lower(a, b) + upper(a, b)) / 2, (start + end) / 2, max_strength)
    if not family.exists:
        least, most = (value(place) for place in family.reach)
        raise InvalidInput(f"that interval hugs a bound; centre it between {least:.4g} and {most:.4g}")
    tight, wide = ((lower(*ab), upper(*ab)) for ab in map(family.shapes, (family.strongest, family.weakest)))
    if not (tight[1] - tight[0]) * (1 - SLACK) <= end - start <= (wide[1] - wide[0]) * (1 + SLACK / 10):
        tightest, widest = (f"[{value(ends[0]):.4g}, {value(ends[1]):.4g}]" for ends in (tight, wide))
        raise InvalidInput(
            f"no trained prior has the 95% interval [{low:g}, {high:g}]; about the same centre, "
            f"intervals from {tightest} to {widest} work"
        )
    return family.solve(lambda a, b: end - start - (upper(a, b) - lower(a, b)))


def match_labels(labels: tuple[str, ...], prior: Prior) -> list[float]:
    if prior.probs is None or (prior.mean, prior.sd, prior.interval) != (None, None, None):
        raise InvalidInput(
            f'a category takes weights alone, such as {{"probs": {{"{labels[0]}": 3, "{labels[1]}": 1}}}}'
        )
    for label, weight in prior.probs.items():
        if label not in labels:
            raise InvalidInput(f"{label[:80]!r} is no label; the labels are {', '.join(labels)}")
        if not 0 <= weight < math.inf:
            raise InvalidInput(f"the weight of {label} is {weight}; use a finite number, 0 or more")
    largest = max(prior.probs.values(), default=0.0)
    if not largest:
        raise InvalidInput("give at least one label a weight above 0")
    weights = [prior.probs.get(label, 0.0) / largest for label in labels]
    return [weight / sum(weights) for weight in weights]


class _Family:
    """The Betas with both shapes at least 1 and one given centre, ordered by their strength a + b."""

    def __init__(self, centre_of: Callable[[float, float], float], centre: float, max_strength: int) -> None:
        self._centre_of = centre_of
        self.strongest = float(max_strength)
        self.reach = centre_of(1.0, self.strongest - 1), centre_of(self.strongest - 1, 1.0)
        self._centre = centre = snap_one(centre, *self.reach)
        self.exists = self.reach[0] <= centre <= self.reach[1]
        if not self.exists:
            self.weakest = self.strongest
        elif centre < centre_of(1.0, 1.0):
            self.weakest = root(lambda s: centre - centre_of(1.0, s - 1), 2.0, self.strongest)
        else:
            self.weakest = root(lambda s: centre_of(s - 1, 1.0) - centre, 2.0, self.strongest)

    def shapes(self, strength: float) -> tuple[float, float]:
        a = root(lambda a: self._centre_of(a, strength - a) - self._centre, 1.0, strength - 1)
        return a, strength - a

    def solve(self, excess: Callable[[float, float], float]) -> Beta:
        """The member at which `excess`, rising with the strength, is zero."""
        return Beta(*self.shapes(root(lambda s: excess(*self.shapes(s)), self.weakest, self.strongest)))


def root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function crosses zero, or the nearer end. Searched on a log scale."""
    if rising(low) >= 0:
        return low
    if rising(high) <= 0:
        return high
    found = scipy.optimize.brentq(
        lambda t: rising(min(max(math.exp(t), low), high)), math.log(low) - 1e-9, math.log(high) + 1e-9
    )
    return min(max(math.exp(found), low), high)
