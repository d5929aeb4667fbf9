"""The expected summary statistics of finite cohorts, from a cloud of patients, differentiably.

A cohort's quartiles lie nearer its median than the population's do, and its SD is smaller too. Quantiles and means are
exact. SDs and CVs are exact for normal and log-normal values, and resampled studies give what they lack for others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from amortix.populations.network import Array
from amortix.populations.statistics import Statistic
from amortix.populations.wire import Row
from amortix.spec.arrays import Floats

# In units of a knee: where a logarithm is needed, values stop here.
FLOOR = 1e-4

Pulls = Callable[[Array], tuple[Array, Array | None]]


class Cell(NamedTuple):
    """A statistic of the patients of `row`, in one of the cloud's series."""

    series: int
    row: Row
    statistic: Statistic


@lru_cache(maxsize=256)
def cloud_weights(statistic: Statistic, n: int, size: int) -> Floats:
    """The k-th of n values lies at a Beta(k, n - k + 1) place in the population; each member has a slice of that."""
    if statistic.kind in ("mean", "geometric mean"):
        return np.full(size, 1 / size)
    if statistic.kind not in ("quantile", "iqr"):
        # The slope of a normal Q-Q plot, and how far a cohort's SD falls short of that.
        scores = special.ndtri((np.arange(size) + 0.5) / size)
        short = math.sqrt(2 / (n - 1)) * math.exp(math.lgamma(n / 2) - math.lgamma((n - 1) / 2))
        return np.asarray(scores / (scores.std() * size) * short * {"cv": 100, "se": n**-0.5}.get(statistic.kind, 1))
    weights = statistic.rank_weights(n)
    ranks = np.flatnonzero(weights)[:, None] + 1
    edges = np.linspace(0, 1, size + 1).clip(0, 1)
    return np.asarray(weights[weights != 0] @ np.diff(special.betainc(ranks, n - ranks + 1, edges)))


class ExpectedStatistics:
    """Each is a weighted sum of a series' sorted values, or of their logs."""

    def __init__(self, cells: Sequence[Cell], size: int) -> None:
        keys = [(cell.series, cell.row.n, cell.statistic) for cell in cells]
        distinct = {key: i for i, key in enumerate(dict.fromkeys(keys))}
        self._order = np.array([distinct[key] for key in keys])
        self._count = 1 + max(cell.series for cell in cells)
        self.logged = sorted({cell.series for cell in cells if cell.statistic.needs_positive})
        self._series = np.array(
            [
                self._count + self.logged.index(series) if statistic.needs_positive else series
                for series, _, statistic in distinct
            ]
        )
        weights = np.array([cloud_weights(statistic, n, size) for _, n, statistic in distinct])
        self._weights = np.where(np.abs(weights) < 1e-20, 0, weights).astype(np.float32)
        self._geometric = np.array([statistic.kind == "geometric mean" for _, _, statistic in distinct])
        self._starts = size * np.arange(self._count)[:, None]
        self._sums = sparse.csr_array(np.eye(self._count + len(self.logged), dtype=np.float32)[:, self._series])

    def __call__(self, values: Array, weights: Array | None = None) -> tuple[Array, Pulls]:
        """[series, members] to [cells]. The pull gives the gradients of the values and of their weights."""
        places = values.argsort() + self._starts
        ordered = values.take(places)
        if weights is not None:
            ordered, pull_even = evenly_weighted(ordered, weights.take(places))
        positive = np.maximum(ordered[self.logged], FLOOR)
        both = np.vstack([ordered, np.log(positive)]) if self.logged else ordered
        statistics = np.vecdot(both[self._series], self._weights).astype(np.float64)
        statistics[self._geometric] = np.exp(statistics[self._geometric])

        def by_member(by_rank: Array) -> Array:
            gradient = np.empty(values.shape, np.float32)
            gradient.ravel()[places] = by_rank
            return gradient

        def pull(gradient: Array) -> tuple[Array, Array | None]:
            gradient = np.bincount(self._order, gradient) * np.where(self._geometric, statistics, 1)
            by_rank = self._sums @ (gradient.astype(np.float32)[:, None] * self._weights)
            by_rank[self.logged] += by_rank[self._count :] / positive * (positive > FLOOR)
            if weights is None:
                return by_member(by_rank[: self._count]), None
            by_value, by_weight = pull_even(by_rank[: self._count])
            return by_member(by_value), by_member(by_weight)

        return statistics[self._order], pull


def evenly_weighted(ordered: Array, weights: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """Sorted and weighted members as equally many that count alike: the means of even slices of their distribution."""
    count, size = ordered.shape
    total = weights.sum(1, keepdims=True)
    shares = weights / total
    reached = shares.cumsum(1)
    edges = np.linspace(1e-9, 1 - 1e-9, size + 1)
    lines = np.arange(count)[:, None]
    at = np.searchsorted((reached + lines).ravel(), edges + lines).clip(max=ordered.size - 1)
    beyond = reached.take(at) - edges
    sums = (shares * ordered).cumsum(1).take(at) - beyond * ordered.take(at)

    def pull(gradient: Array) -> tuple[Array, Array]:
        by_sum = -size * np.diff(gradient, prepend=0, append=0)
        ends, cut = (
            np.bincount(at.ravel(), each.ravel(), ordered.size).reshape(count, size)
            for each in (by_sum, by_sum * beyond)
        )
        later, later_values = (each[:, ::-1].cumsum(1)[:, ::-1] for each in (ends, ends * ordered))
        by_share = ordered * later - later_values
        return shares * later - cut, (by_share - np.vecdot(shares, by_share)[:, None]) / total

    return size * np.diff(sums), pull
