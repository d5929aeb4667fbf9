"""A density of several latents' places, fitted to weighted draws: a mixture of normals on their normal scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.normals import MOST_COMPONENTS, Normals
from amortix.spec.scores import LOG_ROOT_TWO_PI, special

# Levels stay this far from 0 and 1, which is a score of 7.
LEAST_LEVEL = 1e-12
# Components are fitted to at most so many of the draws, in so many steps of EM after each doubling.
MOST_FITTED, EM_STEPS = 2048, 8
# A parameter needs so many effective draws, and must gain so many nats over them all.
DRAWS_EACH, NATS_EACH = 5, 1.5
# Points' worth of the others' shape that a component has.
BORROWED = 0.1


class Univariate(Protocol):
    """One latent's distribution of places, such as a prior."""

    @property
    def nbytes(self) -> int: ...

    def log_density(self, places: Floats) -> Floats: ...

    def cdf(self, places: Floats) -> Floats: ...

    def quantiles(self, levels: Floats) -> Floats: ...


@dataclass(frozen=True)
class Copula:
    """Places are [n, latents]. The `warps` give each one's score, and so their ends, humps and gaps to the density."""

    warps: Sequence[Univariate]
    normals: Normals

    @staticmethod
    def fit(warps: Sequence[Univariate], places: Floats, weights: Floats) -> Copula:
        return Copula(warps, _grown(_scores(warps, places), weights / weights.sum()))

    def log_density(self, places: Floats) -> Floats:
        scores = _scores(self.warps, places)
        warped = sum(warp.log_density(column) for warp, column in zip(self.warps, places.T, strict=True))
        return np.asarray(warped + self.normals.log_density(scores) + (scores**2 / 2 + LOG_ROOT_TWO_PI).sum(0))

    def at_levels(self, levels: Floats, given: Sequence[float] = ()) -> Floats:
        """A draw for each row of uniform numbers [n, 1 + latents], with the first latents at their `given` places."""
        weights = self.normals.weights
        steps = special().ndtri(levels.T[1:].clip(LEAST_LEVEL, 1 - LEAST_LEVEL))
        if count := len(given):
            first = self.normals.part(range(count))
            scores = _scores(self.warps[:count], np.array([given]))
            weights = first.memberships(scores)[:, 0]
        chosen = np.searchsorted(weights.cumsum()[:-1], levels[:, 0])
        if count:
            steps[:count] = first.standardized(scores)[chosen, :, 0].T
        drawn = special().ndtr(self.normals.placed(steps, chosen)).clip(LEAST_LEVEL, 1 - LEAST_LEVEL)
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


def _grown(points: Floats, weights: Floats) -> Normals:
    """It has the points' mean and covariance. Every component is split in two for as long as that pays."""
    step = -(-len(weights) // MOST_FITTED)
    some, shares = points[:, ::step], weights[::step] / weights[::step].sum()
    # Each component's parameters, for each effective draw.
    cost = (len(points) + 1) * (len(points) + 2) / 2 * (shares @ shares)
    best = tried = Normals.of(some, shares[None])
    scores = [tried.log_density(some) @ shares - NATS_EACH * cost]
    while 2 ** len(scores) <= min(MOST_COMPONENTS, 1 / DRAWS_EACH / cost):
        parts = tried.memberships(some) * shares
        above = np.array([_halves(some, *each) for each in zip(parts, tried.means, tried.covariances, strict=True)])
        tried = Normals.of(some, np.concatenate([parts * above, parts * ~above]), BORROWED)
        for _ in range(EM_STEPS):
            tried = Normals.of(some, tried.memberships(some) * shares, BORROWED)
        scores.append(tried.log_density(some) @ shares - NATS_EACH * cost * len(tried.weights))
        if scores[-1] == max(scores):
            best = tried
        elif len(scores) > 2:
            break
    return Normals.of(points, best.memberships(points) * weights, BORROWED)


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
