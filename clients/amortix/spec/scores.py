"""A distribution's normal score, ndtri(CDF(value)), as a table: SciPy's own functions are too slow for each batch.

A table is of a family's standard form, so priors that differ only in loc and scale share one.
"""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from functools import cache, lru_cache
from typing import Any

import numpy as np

from amortix.spec.arrays import LARGEST, Floats
from amortix.spec.distributions import Distribution, scipy_family, scipy_stats
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require

# A model's range ends at this score, beyond which a prior has a billionth of its mass.
MOST_SCORE = 6.0
# Tables go further, to tell a rare draw from one that is not of this prior.
FARTHEST_SCORE = 7.0
# SciPy's CDF must work out to this score.
FEWEST_SCORE = 4.0
# Rounding to float64 may merge the values beyond this score, which are 1% of a prior.
RESOLVED_SCORE = 2.33
TOLERANCE = 1e-7
MOST_KNOTS, MOST_HALVINGS = 1500, 20
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Scores(ABC):
    """Rising functions between values and scores, which stay level beyond the table's ends."""

    support = (-math.inf, math.inf)

    @abstractmethod
    def forward(self, values: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, scores: Floats) -> Floats: ...

    @abstractmethod
    def log_slope(self, values: Floats) -> Floats:
        """The log of d score / d value."""

    def within(self, score: float) -> tuple[float, float]:
        """The values with scores up to this size. An end of the support counts, if they all but reach it."""
        low, lower, upper, high = self.inverse(np.array([-score, -1.0, 1.0, score])).tolist()
        near = 1e-6 * (upper - lower)
        first, last = self.support
        return first if low - first < near else low, last if last - high < near else high


class _Normal(Scores):
    def forward(self, values: Floats) -> Floats:
        return values

    def inverse(self, scores: Floats) -> Floats:
        return scores

    def log_slope(self, values: Floats) -> Floats:
        return np.zeros(np.shape(values))


class _Axis:
    """A scale without ends, on which tails are nearly straight: logs of the distances to the support's ends."""

    def __init__(self, law: Any) -> None:
        low, high = map(float, law.support())
        lower, self.middle, upper = law.ppf([0.25, 0.5, 0.75]).tolist()
        self.width = upper - lower
        # The distance to a far end would round the values away.
        self.low = low if self.middle - low < 1e4 * self.width else None
        self.high = high if high - self.middle < 1e4 * self.width else None
        self.first = max(low + max(4 * math.ulp(low), 1e-300) if low > -LARGEST else low, -LARGEST)
        self.last = min(high - max(4 * math.ulp(high), 1e-300) if high < LARGEST else high, LARGEST)

    def forward(self, values: Floats) -> tuple[Floats, Floats]:
        """The places on the axis, and the log of its slope there."""
        values = np.clip(values, self.first, self.last)
        if self.low is None and self.high is None:
            offset = values - self.middle
            return np.arcsinh(offset / self.width), -np.log(np.hypot(offset, self.width))
        above = 0.0 if self.low is None else np.log(values - self.low)
        below = 0.0 if self.high is None else np.log(self.high - values)
        span = 0.0 if self.low is None or self.high is None else math.log(self.high - self.low)
        return np.asarray(above - below), np.asarray(span - above - below)

    def inverse(self, y: Floats) -> Floats:
        if self.low is None:
            return np.asarray(self.middle + self.width * np.sinh(y) if self.high is None else self.high - np.exp(-y))
        if self.high is None:
            return np.asarray(self.low + np.exp(y))
        odds = np.exp(-np.abs(y))
        distance: Floats = (self.high - self.low) * odds / (1 + odds)
        return np.where(y < 0, self.low + distance, self.high - distance)


class _Spline:
    """A monotone rational quadratic spline (Gregory and Delbourgo 1982), whose inverse has a closed form."""

    def __init__(self, x: Floats, y: Floats, slopes: Floats) -> None:
        self.x = x
        self.y = y
        width, height = np.diff(x), np.diff(y)
        # The slopes at a piece's ends, as multiples of its own. A density may be 0 or infinite at a knot.
        left, right = (
            np.nan_to_num(end * width / height, nan=1.0).clip(0.01, 100) for end in (slopes[:-1], slopes[1:])
        )
        self._pieces = np.array([x[:-1], width, y[:-1], height, left, left + right - 2])

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """With the slope."""
        start, width, base, height, left, curvature = self._pieces.take(np.searchsorted(self.x[1:-1], x), 1)
        t = np.clip((x - start) / width, 0.0, 1.0)
        both = t * (1 - t)
        divisor = 1 + curvature * both
        slope = (left + 2 * (1 - left) * t + curvature * t * t) / divisor**2
        return base + height * (t * t + left * both) / divisor, slope * height / width

    def inverse(self, y: Floats) -> Floats:
        start, width, base, height, left, curvature = self._pieces.take(np.searchsorted(self.y[1:-1], y), 1)
        share = np.clip((y - base) / height, 0.0, 1.0)
        b = left - share * curvature
        return np.asarray(start + width * 2 * share / (b + np.sqrt(b * b + 4 * (1 - b) * share)))


class _Continuous(Scores):
    """Knots are added wherever the spline misses the CDF or the density, so no slow quantile function is needed."""

    def __init__(self, law: Any) -> None:
        self.support = tuple(map(float, law.support()))  # type: ignore[assignment]
        self._axis = _Axis(law)
        knots = _rising(self._outwards(law))
        open_pieces = np.ones(knots.shape[1] - 1, bool)
        for _ in range(MOST_HALVINGS):
            if not open_pieces.any() or knots.shape[1] > MOST_KNOTS:
                break
            middles = self._knots(law, (knots[0, :-1] + knots[0, 1:])[open_pieces] / 2)
            score, slope = _Spline(*knots).forward(middles[0])
            # Where a tail is 1 - CDF, rounding limits its precision.
            allowed = TOLERANCE + 1e-15 * np.exp(score**2 / 2)
            missed = np.abs(score - middles[1]) + 0.1 * np.abs(slope / middles[2] - 1) * np.diff(knots[1])[open_pieces]
            again = middles[0, ~(missed < allowed)]
            knots = _rising(np.concatenate([knots, middles], 1))
            open_pieces = np.isin(knots[0, :-1], again) | np.isin(knots[0, 1:], again)
            # Far out, what a short piece misses is the noise of SciPy's own CDF.
            open_pieces &= np.diff(knots[1]) > 1e-4 * np.exp(knots[1, 1:] ** 2 / 6)
        self._spline = _Spline(*knots)
        ends = self.within(FARTHEST_SCORE)
        for score, end, limit in zip(knots[1, [0, -1]], ends, self.support, strict=True):
            if abs(score) < FEWEST_SCORE and end != limit:
                raise ValueError(f"it ends at {end:.3g}, with too much mass beyond")

    def forward(self, values: Floats) -> Floats:
        return self._spline.forward(self._axis.forward(values)[0])[0]

    def inverse(self, scores: Floats) -> Floats:
        return self._axis.inverse(self._spline.inverse(scores))

    def log_slope(self, values: Floats) -> Floats:
        y, log_slope = self._axis.forward(values)
        return np.asarray(np.log(self._spline.forward(y)[1]) + log_slope)

    def _knots(self, law: Any, y: Floats) -> Floats:
        """[3, knots]: the places on the axis of the nearest floats, their scores, and the slopes."""
        values = np.clip(self._axis.inverse(y), self._axis.first, self._axis.last)
        y, log_slope = self._axis.forward(values)
        lower = values < self._axis.middle
        scores = np.empty(len(y))
        scores[lower] = special().ndtri(law.cdf(values[lower]))
        scores[~lower] = -special().ndtri(law.sf(values[~lower]))
        return np.array([y, scores, np.exp(law.logpdf(values) - log_slope + scores**2 / 2 + LOG_ROOT_TWO_PI)])

    def _outwards(self, law: Any) -> Floats:
        """Knots about a score apart. Some of SciPy's functions fail far out, so they are asked no further."""
        middle = self._knots(law, self._axis.forward(np.array([self._axis.middle]))[0])
        found = [middle]
        for side in (-1, 1):
            last = middle
            step = 1e-3
            for _ in range(80):
                new = self._knots(law, last[0] + side * step)
                gain = side * (new[1, 0] - last[1, 0])
                if not 0 < gain < 2:
                    step /= 4
                    continue
                found.append(last := new)
                step *= min(8, 0.7 / gain)
                if side * last[1, 0] > FARTHEST_SCORE:
                    break
        return np.concatenate(found, 1)


class _Discrete(Scores):
    """The whole number k runs from k - 1/2 to k + 1/2, where the scores are those of CDF(k - 1) and CDF(k).

    Only the probabilities are asked of SciPy, which for some families sums a CDF term by term.
    """

    def __init__(self, law: Any) -> None:
        low, high = self.support = tuple(map(float, law.support()))  # type: ignore[assignment]
        mean, variance = map(float, law.stats())
        start = low if math.isfinite(low) and not (mean - low) ** 2 > variance else float(round(mean))
        below = self._stretches(law, start - 1, low, -1)
        middles, widths, masses = np.concatenate([below[:, ::-1], self._stretches(law, start, high, 1)], 1)
        if not abs(masses.sum() - 1) < 1e-4:
            raise ValueError("its probabilities do not sum to 1")
        halves = np.repeat(masses / masses.sum() / 2, 2)
        lower, upper = np.r_[0.0, halves.cumsum()], np.r_[halves[::-1].cumsum()[::-1], 0.0]
        scores = np.where(lower < upper, special().ndtri(lower), -special().ndtri(upper)).clip(-40, 40)
        values = np.r_[np.column_stack([middles - widths / 2, middles]).ravel(), middles[-1] + widths[-1] / 2]
        self._values = values
        self._scores = np.maximum.accumulate(scores)

    def forward(self, values: Floats) -> Floats:
        return np.asarray(np.interp(values, self._values, self._scores))

    def inverse(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self._scores, self._values))

    def log_slope(self, values: Floats) -> Floats:
        return np.log(np.maximum(self.forward(values + 0.5) - self.forward(values - 0.5), 1e-300))

    def within(self, score: float) -> tuple[float, float]:
        low, high = np.floor(self.inverse(np.array([-score, score])) + 0.5).tolist()
        return low, high

    @staticmethod
    def _stretches(law: Any, start: float, end: float, side: int) -> Floats:
        """[3, stretches]: their middles, odd widths and masses. For the first 2,000 numbers each is its own."""
        blocks = [np.zeros((3, 0))]
        gone = 0.0
        while gone < 1e15 and (left := side * (end - start) + 1 - gone) > 0:
            width = 1 + 2 * (min(gone, left) // 2000)
            middles = start + side * (gone + width // 2 + width * np.arange(min(left, 250 * width) // width))
            masses = np.nan_to_num(law.pmf(middles)) * width
            blocks.append(np.array([middles, np.full(len(middles), width), masses]))
            gone += width * len(middles)
            if masses.sum() < 1e-15 and left > 2000:
                break
        return np.concatenate(blocks, 1)


@lru_cache(maxsize=1024)
def scores_of(prior: Distribution) -> tuple[Scores, float, float]:
    """The table of a univariate distribution, and its loc and scale."""
    shapes, loc, scale = prior.standardized()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            table = _table(prior.family, shapes)
            scores = np.array([-RESOLVED_SCORE, 0.0, RESOLVED_SCORE])
            again = table.forward((loc + scale * table.inverse(scores) - loc) / scale)
            ends = loc + scale * np.array(table.within(MOST_SCORE))
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(f"the CDF of {prior} cannot be worked out ({str(error)[:200]})") from None
    if not (np.abs(again - scores).max() < 0.05 and ends[0] < ends[1]):
        raise InvalidInput(f"float64 cannot tell the values of {prior} apart; use other parameters or units")
    if not np.abs(ends).max() <= LARGEST * (1 + 1e-9):
        raise InvalidInput(f"{prior} reaches beyond {LARGEST:g}; use other units")
    return table, loc, scale


@lru_cache(maxsize=256)
def _table(name: str, shapes: tuple[Any, ...]) -> Scores:
    if name == "norm":
        return _Normal()
    family = scipy_family(name)
    return _Discrete(family(*shapes)) if isinstance(family, scipy_stats().rv_discrete) else _Continuous(family(*shapes))


def _rising(knots: Floats) -> Floats:
    """In order, without those that rounding or SciPy's errors keep from rising, counted from the middle."""
    knots = knots[:, np.isfinite(knots[:2]).all(0)]
    knots = knots[:, np.unique(knots[0], return_index=True)[1]]
    middle = int(np.abs(knots[1]).argmin())
    upper, lower = knots[1, middle:], -knots[1, middle::-1]
    above, below = (side[1:] > np.maximum.accumulate(side)[:-1] for side in (upper, lower))
    return knots[:, np.r_[below[::-1], True, above]]


@cache
def special() -> Any:
    return require("scipy.special", "priors")
