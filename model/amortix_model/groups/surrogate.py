"""A person's likelihood as a sum of a few normal bumps, fitted to its values where the group puts that person.

A bump may be flat in any direction, since data can be silent about a latent. The loss is the generalized
Kullback-Leibler divergence, so the fit matches moments, and has no Monte Carlo error where it is exact.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from amortix.spec.normals import Normals
from amortix.spec.weights import log_sum
from amortix_model.encoding.layout import Floats
from amortix_model.runtime.base import Steps

# So many bumps are tried where fewer leave more than this misfit for each latent, in nats.
LADDER = ((3, 0.003), (6, 0.015))
POINTS_A_PARAMETER = 4
MOST_STEPS = 25


class Evidence(NamedTuple):
    """A likelihood's logs at `points` [latents, many]. Times exp(`log_weights`), its values sum to about 1."""

    points: Floats
    logs: Floats
    log_weights: Floats

    @staticmethod
    def joined(parts: list[Evidence], shares: list[float]) -> Evidence:
        offsets = np.log(np.array(shares) / sum(shares))
        parts = [part._replace(log_weights=part.log_weights + each) for part, each in zip(parts, offsets, strict=True)]
        return Evidence(*(np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True)))

    def misfit(self, fitted: Floats) -> float:
        """The divergence of a likelihood that has these logs at the points."""
        true = np.exp(self.logs + self.log_weights)
        return float((np.exp(np.minimum(fitted + self.log_weights, 50)) - true * (1 + fitted - self.logs)).sum())


@dataclass(frozen=True)
class Surrogate:
    """Bump k has the log `heights[k] - |roots[k] @ x|^2 / 2`, where x is a point's `frame @ (point - centre, 1)`."""

    centre: Floats  # [latents, 1]
    frame: Floats  # [latents + 1, latents + 1], which whitens the person's own posterior
    heights: Floats
    roots: Floats  # [bumps, latents, latents + 1], upper triangular
    misfit: float = np.inf

    @property
    def forms(self) -> Floats:
        """Bump k has the log `-v @ forms[k] @ v / 2`, where v is `(point - centre, 1)`."""
        roots = self.roots @ self.frame
        forms = roots.mT @ roots
        forms[:, -1, -1] -= 2 * self.heights
        return np.asarray(forms)

    def offsets(self, points: Floats) -> Floats:
        return np.concatenate([points - self.centre, np.ones((1, points.shape[1]))])

    def logs(self, points: Floats) -> Floats:
        return log_sum(self.heights[:, None] - ((self.roots @ self.frame @ self.offsets(points)) ** 2).sum(1) / 2)


def fit(own: Evidence, evidence: Evidence, earlier: Surrogate | None, rng: np.random.Generator) -> Steps[Surrogate]:
    """With as few bumps as will do, which smooths the network's ripples. `own` is at the person's own draws."""
    size, count = own.points.shape
    best = yield from _improved(earlier or _around(own, 1, rng), evidence)
    for bumps, allowed in LADDER:
        bumps = min(bumps, 2 * count // (POINTS_A_PARAMETER * (size + 1) * (size + 2)))
        if len(best.heights) < bumps and best.misfit > allowed * size:
            other = yield from _improved(_around(own, bumps, rng), evidence)
            best = other if other.misfit < best.misfit else best
    return best


def _around(own: Evidence, bumps: int, rng: np.random.Generator) -> Surrogate:
    """A start: the clusters of the person's own posterior."""
    size, count = own.points.shape
    even = np.full(count, 1 / count)
    whole = Normals.of(own.points, even[None])
    frame = np.eye(size + 1)
    frame[:-1, :-1] = whole.whiteners[0]
    clusters = Normals.fit(whole.standardized(own.points)[0], even, bumps, rng, borrowed=size + 2)
    inverses = clusters.whiteners
    roots = np.linalg.qr(np.concatenate([inverses, -inverses @ clusters.means[..., None]], 2)).R
    start = Surrogate(whole.means.T, frame, clusters.log_heights, roots)
    return replace(start, heights=start.heights + np.median(own.logs - start.logs(own.points)))


def _improved(start: Surrogate, evidence: Evidence) -> Steps[Surrogate]:
    """By Levenberg-Marquardt steps."""
    x = start.frame @ start.offsets(evidence.points)
    rows, columns = np.triu_indices(len(x) - 1, 0, len(x))
    true = evidence.logs + evidence.log_weights

    def tried(heights: Floats, roots: Floats) -> tuple[Surrogate, Floats, Floats, Floats]:
        residuals = roots @ x
        each = heights[:, None] - (residuals**2).sum(1) / 2
        logs = log_sum(each)
        return Surrogate(start.centre, start.frame, heights, roots, evidence.misfit(logs)), residuals, each, logs

    best, residuals, each, logs = tried(start.heights, start.roots)
    damping = 1e-3
    for _ in range(MOST_STEPS):
        # Least squares of the logs has the divergence's gradient, if weighted by the two values' logarithmic mean.
        errors = logs - evidence.logs
        gaps = np.maximum(np.abs(errors), 1e-9)
        weights = np.sqrt(np.exp(np.minimum(true + np.maximum(errors, 0), 50)) * -np.expm1(-gaps) / gaps)
        shares = (np.exp(each - logs) * weights)[:, None]
        slopes = np.concatenate([shares, (-shares * residuals)[:, rows] * x[columns]], 1).reshape(-1, len(logs))
        curvature = slopes @ slopes.T
        gradient = slopes @ (weights * errors)
        before = best.misfit
        while best.misfit == before and damping < 1e3:
            damped = curvature + np.diag(damping * (1 + curvature.diagonal()))
            step = np.linalg.solve(damped, gradient).reshape(len(each), -1)
            roots = best.roots.copy()
            roots[:, rows, columns] -= step[:, 1:]
            attempt = tried(best.heights - step[:, 0], roots)
            if attempt[0].misfit < before:
                best, residuals, each, logs = attempt
                damping = max(damping / 5, 1e-7)
            else:
                damping *= 8
        yield
        if before - best.misfit < 0.02 * before + 1e-6:
            break
    return best
