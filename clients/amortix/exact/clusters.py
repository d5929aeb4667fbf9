"""Heavy-tailed clusters fitted to weighted points. They follow smooth shapes that a grid would need many cells for."""

from __future__ import annotations

import math

import numpy as np

from amortix.exact.cells import spread_of
from amortix.exact.weights import effective_size, log_sum_rows, resample, shares_of
from amortix.spec.arrays import Floats

FREEDOM = 5
MOST_CLUSTERS = 8
POINTS = 2000
ROUNDS = 12


class Clusters:
    """A mixture of Student's t distributions."""

    def __init__(self, places: Floats, log_weights: Floats, rng: np.random.Generator) -> None:
        size = places.shape[1]
        # Flattening the largest weights keeps a few lucky points from taking it all.
        log_weights = np.minimum(log_weights, np.sort(log_weights)[-min(10 * size, len(places))])
        worth = min(effective_size(log_weights), POINTS)
        count = int(np.clip(worth // (4 * size * (size + 3)), 1, MOST_CLUSTERS))
        points = resample(places, log_weights, POINTS, rng)
        membership = _seeds(points, count, rng)
        for _ in range(ROUNDS if count > 1 else 1):
            # A cluster of too few distinct points would collapse onto them.
            totals = membership.sum(1)
            membership = membership[(totals * worth / POINTS > 3 * size) | (totals == totals.max())]
            self.log_shares = np.log(membership.sum(1) / membership.sum())
            self.centres = membership @ points / membership.sum(1, keepdims=True)
            self.spreads = np.array([spread_of(points, weights) for weights in membership])
            self._whiteners = np.linalg.inv(self.spreads)
            self._log_heights = self.log_shares - np.log(self.spreads.diagonal(0, 1, 2)).sum(1)
            logs = self._log_heights[:, None] - self._distances(points) / 2
            membership = np.exp(logs - log_sum_rows(logs))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        drawn = rng.standard_normal((count, self.centres.shape[1]))
        drawn *= np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))
        chosen = rng.choice(len(self.centres), count, p=shares_of(self.log_shares))
        for cluster, (centre, spread) in enumerate(zip(self.centres, self.spreads, strict=True)):
            drawn[chosen == cluster] = centre + drawn[chosen == cluster] @ spread.T
        return drawn

    def log_density(self, places: Floats) -> Floats:
        size = places.shape[1]
        power = (FREEDOM + places.shape[1]) / 2
        constant = math.lgamma(power) - math.lgamma(FREEDOM / 2) - size / 2 * math.log(FREEDOM * math.pi)
        return log_sum_rows(constant + self._log_heights[:, None] - power * np.log1p(self._distances(places) / FREEDOM))

    def _distances(self, places: Floats) -> Floats:
        """Squared, [clusters, places]."""
        whitened = (w @ (places - centre).T for centre, w in zip(self.centres, self._whiteners, strict=True))
        return np.array([np.einsum("ij,ij->j", each, each) for each in whitened])


def _seeds(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Each point's membership [clusters, points] of the nearest of some far-flung ones, as in k-means++."""
    white = points @ np.linalg.inv(spread_of(points, np.ones(len(points)))).T
    distances = [((white - white[0]) ** 2).sum(1)]
    for _ in range(count - 1):
        gaps = np.min(distances, 0) + 1e-12
        distances.append(((white - white[rng.choice(len(white), p=gaps / gaps.sum())]) ** 2).sum(1))
    return np.asarray(np.argmin(distances, 0) == np.arange(count)[:, None], np.float64)
