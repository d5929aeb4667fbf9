"""What importance weights add up to, in memory that does not grow with their number."""

from __future__ import annotations

import math

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.extras import require
from amortix.spec.weights import log_sum

# ArviZ fits the largest 3 sqrt(N) of N weights. It needs to be given only 15 sqrt(N), if told what share that is.
# Longer runs than this have as many fitted as this one, so that memory stays flat.
LONGEST_RUN = 250_000
KEPT = 8192
# A largest weight that turns up this often is a ceiling, as with categories, and there is no tail to fit.
CEILING_HITS = 5
# Weights are even if none of a thousand or more is above this many times their mean.
EVEN = 10
WORST_K = 0.7


class Tally:
    """Sums over every draw, the largest weights, and a pool of `room` draws that stands for them all."""

    def __init__(self, size: int, room: int) -> None:
        self.count = 0
        self._room = room
        self._log_sum = self._log_squares = self._log_cut = -math.inf
        self._largest = np.empty(0)
        self._places, self._logs, self._priorities = np.empty((0, size)), np.empty(0), np.empty(0)

    def add(self, places: Floats, log_weights: Floats, rng: np.random.Generator) -> None:
        self.count += len(places)
        self._log_sum = float(log_sum(np.append(log_weights, self._log_sum)))
        self._log_squares = float(log_sum(np.append(2 * log_weights, self._log_squares)))
        largest = np.append(self._largest, log_weights)
        self._largest = np.partition(largest, -KEPT)[-KEPT:] if len(largest) > KEPT else largest

        # Priority sampling (Duffield, Lund and Thorup 2007): keep the largest ratios of weight to a uniform number.
        priorities = log_weights + rng.standard_exponential(len(places))
        new = priorities > self._log_cut
        self._places = np.concatenate([self._places, places[new]])
        self._logs = np.append(self._logs, log_weights[new])
        self._priorities = np.r_[self._priorities, priorities[new]]
        if len(self._logs) > self._room:
            order = np.argpartition(-self._priorities, self._room)
            self._log_cut = self._priorities[order[self._room]]
            kept = np.sort(order[: self._room])
            self._places, self._logs, self._priorities = self._places[kept], self._logs[kept], self._priorities[kept]

    @property
    def ess(self) -> float:
        return min(math.exp(2 * self._log_sum - self._log_squares), self.count) if len(self._logs) else 0.0

    @property
    def log_mean(self) -> float:
        return self._log_sum - math.log(self.count)

    @property
    def standard_error(self) -> float:
        """Of `log_mean`."""
        return math.sqrt(1 / self.ess - 1 / self.count)

    def pareto_k(self) -> float:
        """The shape of the weights' tail (Vehtari et al. 2024): 0 where they have none, infinite if few are above 0."""
        if len(self._logs) < CEILING_HITS:
            return math.inf
        # Not as log weights, which this function of ArviZ would fit without taking their exponentials.
        weights = np.exp(self._largest - self._largest.max())
        if (weights > 1 - 1e-9).sum() >= CEILING_HITS:
            return 0.0
        fit = require("arviz_stats.base", "exact").array_stats.pareto_khat
        share = len(weights) / min(self.count, LONGEST_RUN)
        with np.errstate(all="ignore"):
            k = float(fit(weights[None], r_eff=share, tail="right"))
            if k > WORST_K and self.count >= 1000 and self._largest.max() < self.log_mean + math.log(EVEN):
                # A very good proposal gives a spike of equal weights, and a fit that starts within it takes any
                # shoulder for a heavy tail. So only the outer quarter of that tail is fitted.
                k = float(fit(weights[None], r_eff=16 * share, tail="right"))
        return k if math.isfinite(k) else math.inf

    def pool(self) -> tuple[Floats, Floats]:
        """Places and their log weights."""
        return self._places, np.maximum(self._logs, self._log_cut)
