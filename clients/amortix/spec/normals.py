"""A mixture of multivariate normals, and its fit to weighted points by expectation maximization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.scores import LOG_ROOT_TWO_PI
from amortix.spec.weights import effective_size, log_sum, resample, shares_of

MOST_COMPONENTS = 8
# Components are fitted to about so many of the draws.
MOST_FITTED = 2000
LEAST_WEIGHT = 1e-4


@dataclass(frozen=True)
class Normals:
    """Points are [dimensions, n], since NumPy is slow along a short last axis.

    Given degrees of `freedom`, draws and densities are those of Student's t, with the covariances as scales.
    """

    weights: Floats
    means: Floats  # [components, dimensions]
    covariances: Floats

    @staticmethod
    def standard(size: int) -> Normals:
        return Normals(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    @staticmethod
    def of(points: Floats, parts: Floats, borrowed: float = 0.0, least: float = LEAST_WEIGHT) -> Normals:
        """From each component's weight on each point, which sum to 1. Those that have under the `least` are dropped.

        Each has `borrowed` points' worth of their average covariance, which keeps a small one from being a spike.
        """
        totals = parts.sum(1)
        if totals.min() <= least:
            kept = (totals > least) | (totals == totals.max())
            parts, totals = parts[kept] / totals[kept].sum(), totals[kept] / totals[kept].sum()
        means = parts @ points.T / totals[:, None]
        offsets = points - means[..., None]
        squares = (offsets * parts[:, None]) @ offsets.mT
        share = np.minimum(borrowed * np.vecdot(parts, parts) / totals**2, 1)[:, None, None]
        covariances = (1 - share) / totals[:, None, None] * squares + share * squares.sum(0)
        return Normals(totals, means, covariances + np.eye(len(points)) * (1e-10 * covariances + 1e-28))

    @staticmethod
    def fit(
        points: Floats,
        weights: Floats,
        count: int,
        rng: np.random.Generator,
        steps: int = 8,
        borrowed: float = 0.0,
        least: float = LEAST_WEIGHT,
    ) -> Normals:
        """Up to `count` components. Their seeds lie apart, as in k-means++, so that each hump gets one."""
        normals = Normals.of(points, weights[None])
        if count == 1:
            return normals
        white = normals.standardized(points)[0]
        distances = [((white - white[:, [weights.argmax()]]) ** 2).sum(0)]
        for _ in range(count - 1):
            odds = weights * (np.min(distances, 0) + 1e-12)
            distances.append(((white - white[:, [rng.choice(len(odds), p=odds / odds.sum())]]) ** 2).sum(0))
        members = np.argmin(distances, 0) == np.arange(count)[:, None]
        for step in range(steps):
            normals = Normals.of(points, (normals.memberships(points) if step else members) * weights, borrowed, least)
        return normals

    @staticmethod
    def around(points: Floats, log_weights: Floats, rng: np.random.Generator) -> Normals:
        """With as many components as these weighted draws can shape."""
        size, count = points.shape
        # Flattening the largest weights keeps a few lucky points from taking it all.
        log_weights = np.minimum(log_weights, np.sort(log_weights)[-min(10 * size, count)])
        worth = min(effective_size(log_weights), MOST_FITTED)
        components = int(np.clip(worth // (4 * size * (size + 3)), 1, MOST_COMPONENTS))
        points = points.take(resample(shares_of(log_weights), MOST_FITTED, rng), 1)
        # A component of too few distinct points would collapse onto them.
        return Normals.fit(points, np.full(MOST_FITTED, 1 / MOST_FITTED), components, rng, 12, least=3 * size / worth)

    @cached_property
    def roots(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariances))

    @cached_property
    def whiteners(self) -> Floats:
        return np.asarray(np.linalg.inv(self.roots))

    @cached_property
    def log_heights(self) -> Floats:
        """Each component's log density at its mean, but for a constant."""
        return np.asarray(np.log(self.weights) - np.log(self.roots.diagonal(0, 1, 2)).sum(1))

    def part(self, dimensions: Sequence[int]) -> Normals:
        chosen = list(dimensions)
        return Normals(self.weights, self.means[:, chosen], self.covariances[:, chosen][:, :, chosen])

    def standardized(self, points: Floats) -> Floats:
        """[components, dimensions, n]"""
        return np.asarray(self.whiteners @ (points - self.means[..., None]))

    def memberships(self, points: Floats) -> Floats:
        white = self.standardized(points)
        logs = self.log_heights[:, None] - 0.5 * np.einsum("kdn,kdn->kn", white, white)
        # Smaller numbers would be slow to multiply.
        shares = np.exp(np.maximum(logs - logs.max(0), -100.0))
        return np.asarray(shares / shares.sum(0))

    def log_density(self, points: Floats, freedom: float = math.inf) -> Floats:
        size = len(points)
        # One component at a time stays in the processor's cache.
        white = (each @ (points - mean[:, None]) for mean, each in zip(self.means, self.whiteners, strict=True))
        squares = np.array([np.einsum("ij,ij->j", each, each) for each in white])
        heights = self.log_heights[:, None] - size * LOG_ROOT_TWO_PI
        if freedom == math.inf:
            return log_sum(heights - squares / 2)
        power = (freedom + size) / 2
        heights += math.lgamma(power) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom / 2)
        return log_sum(heights - power * np.log1p(squares / freedom))

    def draw(self, count: int, rng: np.random.Generator, freedom: float = math.inf) -> Floats:
        steps = rng.standard_normal((count, self.means.shape[1])).T
        if freedom < math.inf:
            steps *= np.sqrt(freedom / rng.chisquare(freedom, count))
        return self.placed(steps, rng.choice(len(self.weights), count, p=self.weights / self.weights.sum()))

    def placed(self, steps: Floats, chosen: NDArray[np.int64]) -> Floats:
        """The points that are these standard `steps` from the means of the `chosen` components."""
        points = np.empty(steps.shape)
        for component, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            own = np.flatnonzero(chosen == component)
            points[:, own] = mean[:, None] + root @ steps[:, own]
        return points
