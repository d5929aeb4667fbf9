"""A density of several latents' places, fitted to weighted draws: a mixture of normals on their normal scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.scores import LOG_ROOT_TWO_PI, special

# Levels stay this far from 0 and 1, which is a score of 7.
LEAST_LEVEL = 1e-12
MOST_COMPONENTS = 8
# Components are fitted to at most so many of the draws, in so many steps of EM after each doubling.
MOST_FITTED, EM_STEPS = 2048, 8
# A parameter needs so many effective draws, and must gain so many nats over them all.
DRAWS_EACH, NATS_EACH = 5, 1.5


class Univariate(Protocol):
    """One latent's distribution of places, such as a prior."""

    @property
    def nbytes(self) -> int: ...

    def log_density(self, places: Floats) -> Floats: ...

    def cdf(self, places: Floats) -> Floats: ...

    def quantiles(self, levels: Floats) -> Floats: ...


@dataclass(frozen=True)
class Normals:
    """A mixture. Points are [dimensions, n], since NumPy is slow along a short last axis."""

    weights: Floats
    means: Floats  # [components, dimensions]
    covariances: Floats

    @staticmethod
    def standard(size: int) -> Normals:
        return Normals(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    @staticmethod
    def of_chain(draws: Floats, means: Floats, variances: Floats) -> Normals:
        """One normal, from draws [n, dimensions] and each value's moments given those before, which add no noise."""
        size = draws.shape[1]
        centred = draws - draws.mean(0)
        root = np.linalg.inv(np.linalg.cholesky(centred.T @ centred / len(draws) + 1e-18 * np.eye(size)))
        # Whitened in their order, so that one product regresses each mean on just the earlier values.
        explained = np.tril(means.T @ centred @ root.T / len(draws), -1)
        slopes = explained @ root
        left = variances.mean(0) + (means.var(0) - (explained**2).sum(1)).clip(0)
        spread = np.linalg.inv(np.eye(size) - slopes)
        mean = spread @ (means.mean(0) - slopes @ draws.mean(0))
        return Normals(np.ones(1), mean[None], (spread * left @ spread.T)[None])

    @staticmethod
    def fit(points: Floats, weights: Floats) -> Normals:
        """It has the points' mean and covariance. Every component is split in two for as long as that pays."""
        weights = weights / weights.sum()
        size = len(points)
        step = -(-len(weights) // MOST_FITTED)
        some, shares = points[:, ::step], weights[::step] / weights[::step].sum()
        effective = 1 / (shares @ shares)
        each = (size + 1) * (size + 2) / 2
        best = tried = Normals._of(some, shares[None])
        scores = [tried.log_density(some) @ shares - NATS_EACH * each / effective]
        while 2 * len(tried.weights) <= min(MOST_COMPONENTS, effective / DRAWS_EACH / each):
            parts = tried._memberships(some) * shares
            above = np.array([_halves(some, *each) for each in zip(parts, tried.means, tried.covariances, strict=True)])
            tried = Normals._of(some, np.concatenate([parts * above, parts * ~above]))
            for _ in range(EM_STEPS):
                tried = Normals._of(some, tried._memberships(some) * shares)
            scores.append(tried.log_density(some) @ shares - NATS_EACH * each * len(tried.weights) / effective)
            if scores[-1] == max(scores):
                best = tried
            elif len(scores) > 2:
                break
        return Normals._of(points, best._memberships(points) * weights)

    @staticmethod
    def _of(points: Floats, parts: Floats) -> Normals:
        """From each component's weight on each point. A little of the whole spread keeps a component from a spike."""
        weights = parts.sum(1) + 1e-300
        means = parts @ points.T / weights[:, None]
        offsets = points - means[..., None]
        squares = (offsets * parts[:, None]) @ offsets.transpose(0, 2, 1)
        little = 0.1 * parts.max()
        whole = squares.sum(0) + 1e-12 * np.eye(len(points))
        return Normals(weights, means, (squares + little * whole) / (weights + little)[:, None, None])

    def log_density(self, points: Floats) -> Floats:
        logs = self._logs(points)
        return np.asarray(logs.max(0) + np.log(np.exp(logs - logs.max(0)).sum(0)))

    def draw(self, levels: Floats, given: Floats) -> Floats:
        """From uniform numbers [1 + dimensions, n], of which the first picks. The first dimensions are `given`."""
        count = len(given)
        weights = self.part(range(count))._memberships(given[:, None])[:, 0] if count else self.weights
        chosen = np.searchsorted(weights.cumsum()[:-1], levels[0])
        points = special().ndtri(levels[1:].clip(LEAST_LEVEL, 1 - LEAST_LEVEL))
        for component, (mean, root) in enumerate(zip(self.means, np.linalg.cholesky(self.covariances), strict=True)):
            own = points[:, chosen == component]
            own[:count] = np.linalg.solve(root[:count, :count], given - mean[:count])[:, None]
            points[:, chosen == component] = mean[:, None] + root @ own
        return np.asarray(points)

    def part(self, dimensions: Sequence[int]) -> Normals:
        chosen = list(dimensions)
        return Normals(self.weights, self.means[:, chosen], self.covariances[:, chosen][:, :, chosen])

    def _logs(self, points: Floats) -> Floats:
        roots = np.linalg.cholesky(self.covariances)
        standard = np.linalg.inv(roots) @ (points - self.means[..., None])
        heights = np.log(self.weights) - np.log(roots.diagonal(0, 1, 2)).sum(1) - len(points) * LOG_ROOT_TWO_PI
        return np.asarray(heights[:, None] - 0.5 * np.einsum("kdn,kdn->kn", standard, standard))

    def _memberships(self, points: Floats) -> Floats:
        logs = self._logs(points)
        shares = np.exp(np.maximum(logs - logs.max(0), -100.0))
        return np.asarray(shares / shares.sum(0))


@dataclass(frozen=True)
class Copula:
    """Places are [n, latents]. The `warps` give each one's score, and so their ends, humps and gaps to the density."""

    warps: Sequence[Univariate]
    normals: Normals

    @staticmethod
    def fit(warps: Sequence[Univariate], places: Floats, weights: Floats) -> Copula:
        return Copula(warps, Normals.fit(_scores(warps, places), weights))

    def log_density(self, places: Floats) -> Floats:
        scores = _scores(self.warps, places)
        warped = sum(warp.log_density(column) for warp, column in zip(self.warps, places.T, strict=True))
        return np.asarray(warped + self.normals.log_density(scores) + (scores**2 / 2 + LOG_ROOT_TWO_PI).sum(0))

    def at_levels(self, levels: Floats, given: Sequence[float] = ()) -> Floats:
        """A draw for each row of uniform numbers [n, 1 + latents], with the first latents at their `given` places."""
        first = _scores(self.warps[: len(given)], np.array([given]))[:, 0] if len(given) else np.zeros(0)
        drawn = special().ndtr(self.normals.draw(levels.T, first)).clip(LEAST_LEVEL, 1 - LEAST_LEVEL)
        return np.column_stack([warp.quantiles(row) for warp, row in zip(self.warps, drawn, strict=True)])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.at_levels(rng.random((count, 1 + len(self.warps))))

    def part(self, latents: Sequence[int]) -> Copula:
        """The marginal distribution of these, in this order."""
        return Copula([self.warps[j] for j in latents], self.normals.part(latents))

    def widened(self, factor: float) -> Copula:
        normals = self.normals
        return Copula(self.warps, Normals(normals.weights, normals.means, normals.covariances * factor**2))

    def seeds(self, latent: int) -> Floats:
        """Places between which one latent's marginal density is smooth."""
        own = self.normals.part([latent])
        scores = own.means + np.sqrt(own.covariances[:, 0]) * np.linspace(-6, 6, 25)
        return self.warps[latent].quantiles(special().ndtr(scores.ravel()))


def _halves(points: Floats, weights: Floats, mean: Floats, covariance: Floats) -> NDArray[np.bool_]:
    """A component's points, split between two humps along an axis or an eigenvector, or else across its length."""
    along = np.r_[np.eye(len(mean)), np.linalg.eigh(covariance)[1].T] @ (points - mean[:, None])
    squares = along * along
    second, third, fourth = (
        each @ weights / (weights.sum() + 1e-300) + 1e-30 for each in (squares, squares * along, squares * squares)
    )
    # Kurtosis less the squared skewness is 3 for a normal, 1.8 for a uniform, and 1 for two points.
    oneness = fourth / second**2 - third**2 / second**3
    return np.asarray(along[oneness.argmin() if oneness.min() < 1.7 else -1] > 0)


def _scores(warps: Sequence[Univariate], places: Floats) -> Floats:
    levels = np.array([warp.cdf(column) for warp, column in zip(warps, places.T, strict=True)])
    return np.asarray(special().ndtri(levels.clip(LEAST_LEVEL, 1 - LEAST_LEVEL)))
