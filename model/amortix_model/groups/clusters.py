"""Normal clusters among weighted points, by expectation maximization."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from amortix_model.encoding.layout import Floats

ITERATIONS = 8
# Two clusters this many of their SDs apart have a trough between them.
APART = 4.0


@dataclass(frozen=True)
class Clusters:
    shares: Floats  # [clusters]
    means: Floats  # [clusters, size]
    roots: Floats  # [clusters, size, size]: the covariances' Cholesky factors

    @staticmethod
    def fit(points: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Clusters:
        """Up to `count` clusters of `points` [size, many], whose `weights` sum to 1."""
        clusters = Clusters._of(points, weights[None])
        if count == 1:
            return clusters
        # Seeds lie apart, as in k-means++, so that each hump gets one.
        white = clusters.standardized(points)[0]
        distances = np.full((count, len(weights)), 1e9)
        for row in distances:
            odds = weights * (distances.min(0) + 1e-9)
            row[:] = ((white - white[:, [rng.choice(len(odds), p=odds / odds.sum())]]) ** 2).sum(0)
        members = 1.0 * (distances == distances.min(0))
        for _ in range(ITERATIONS):
            clusters = Clusters._of(points, members * weights)
            members = softmax(clusters.log_heights[:, None] - (clusters.standardized(points) ** 2).sum(1) / 2)
        return clusters

    @staticmethod
    def _of(points: Floats, weights: Floats) -> Clusters:
        weights = weights[weights.sum(1) > 1e-4]
        shares = weights.sum(1)
        weights = weights / shares[:, None]
        means = weights @ points.T
        offsets = points - means[..., None]
        covariances = (offsets * weights[:, None]) @ offsets.mT
        # A cluster of few points borrows the others' shape, and none may be flat.
        usual = np.tensordot(shares, covariances, 1)
        usual += np.diag(1e-9 * usual.diagonal() + 1e-24)
        borrowed = ((len(points) + 2) * (weights**2).sum(1)).clip(max=1)[:, None, None]
        return Clusters(
            shares / shares.sum(), means, np.linalg.cholesky((1 - borrowed) * covariances + borrowed * usual)
        )

    @property
    def log_heights(self) -> Floats:
        """Each cluster's log density at its mean, but for a constant."""
        return np.asarray(np.log(self.shares) - np.log(self.roots.diagonal(0, 1, 2)).sum(1))

    def standardized(self, points: Floats) -> Floats:
        """[clusters, size, many]"""
        return np.asarray(np.linalg.inv(self.roots) @ (points - self.means[..., None]))


def has_humps(points: Floats, rng: np.random.Generator) -> bool:
    count = points.shape[-1]
    clusters = Clusters.fit(points, np.full(count, 1 / count), 2, rng)
    distances = np.linalg.norm(clusters.standardized(clusters.means.T), axis=1).max(1)
    return bool(distances.min() > APART)


def log_sum(logs: Floats) -> Floats:
    """Over the first axis. SciPy's takes longer to start than this does to finish."""
    top = np.maximum(logs.max(0), -1e300)
    return np.asarray(top + np.log(np.maximum(np.exp(logs - top).sum(0), 1e-300)))


def softmax(logs: Floats) -> Floats:
    return np.asarray(np.exp(logs - log_sum(logs)))
