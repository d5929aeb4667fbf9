"""Adaptive importance sampling of the group's means and SDs, with the people integrated out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from amortix.spec.normals import Normals
from amortix.spec.weights import effective_size, shares_of, tempered
from amortix_model.encoding.layout import Floats
from amortix_model.runtime.base import Steps

LogLikelihood = Callable[[Floats], Steps[Floats]]

# Each refit moves the proposal only as far as keeps this share of a batch effective.
KEPT = 0.3
MOST_REFITS = 60
MOST_CLUSTERS = 5
# Where there may be several modes, batches and clusters are so many times more, and so many searches are joined.
THOROUGH = 3
# A widened copy of the whole has this share of the proposal, for the tails.
WIDE_SHARE = 0.1
WIDENING = 1.6
# The most batches, for each batch of effective draws that is wanted.
PATIENCE = 16
# Two clusters this many of their SDs apart have a trough between them.
APART = 4.0


class Weighted(NamedTuple):
    scores: Floats  # [size, many]
    log_likelihood: Floats
    log_ratio: Floats  # of the prior to the proposal

    @property
    def weights(self) -> Floats:
        return shares_of(self.log_likelihood + self.log_ratio)

    @property
    def ess(self) -> float:
        return effective_size(self.log_likelihood + self.log_ratio)


class Sampler:
    """The prior is the standard normal, and the proposal a mixture of Student's t."""

    def __init__(self, size: int, has_humps: bool, rng: np.random.Generator) -> None:
        self._size = size
        self._rng = rng
        self._parameters = (size + 1) * (size + 2) // 2
        self._effort = THOROUGH if has_humps and size else 1
        self._batch = self._effort * max(1000, 14 * self._parameters)
        self._freedom = 5 + size
        self._proposal = Normals.standard(size)

    def search(self, likelihood: LogLikelihood) -> Steps[Weighted]:
        """As `adapt`, from the prior."""
        prior = self._proposal
        batches = []
        for _ in range(self._effort):
            self._proposal = prior
            batches.append((yield from self.adapt(likelihood, (yield from self._draw(likelihood)))))
        return _joined(batches)

    def adapt(self, likelihood: LogLikelihood, batch: Weighted) -> Steps[Weighted]:
        """A batch from a proposal that has reached the posterior, or else come as near as its shape allows."""
        near = 0
        for _ in range(MOST_REFITS):
            near += batch.ess > 0.1 * self._batch
            if batch.ess > KEPT * self._batch or near > 2:
                break
            self._refit(batch, KEPT)
            batch = yield from self._draw(likelihood)
        return batch

    def run(self, likelihood: LogLikelihood, start: Weighted, wanted: int) -> Steps[Weighted]:
        """Batches until they are worth so many draws, or patience ends. `start` only shapes the proposal."""
        batches: list[Weighted] = []
        joined = start
        for count in range(PATIENCE * -(-wanted // self._batch)):
            if count in (0, 2, 6) and self._size:
                self._refit(joined, 0.1)
            batches.append((yield from self._draw(likelihood)))
            joined = _joined(batches)
            if joined.ess >= wanted:
                break
        return joined

    def _refit(self, batch: Weighted, kept: float) -> None:
        logs = batch.log_likelihood + batch.log_ratio
        logs = tempered(np.maximum(logs - logs.max(), -1e12), kept * self._batch)
        count = int(np.clip(effective_size(logs) / (4 * self._parameters), 1, self._effort * MOST_CLUSTERS))
        parts = Normals.fit(batch.scores, shares_of(logs), count, self._rng, borrowed=self._size + 2)
        whole = Normals.of(batch.scores, shares_of(logs)[None])
        self._proposal = Normals(
            np.append((1 - WIDE_SHARE) * parts.weights, WIDE_SHARE),
            np.concatenate([parts.means, whole.means]),
            np.concatenate([parts.covariances, WIDENING**2 * whole.covariances]),
        )

    def _draw(self, likelihood: LogLikelihood) -> Steps[Weighted]:
        scores = self._proposal.draw(self._batch, self._rng, self._freedom)
        log_ratio = -(scores**2).sum(0) / 2 - self._proposal.log_density(scores, self._freedom)
        return Weighted(scores, (yield from likelihood(scores)), log_ratio)


def has_humps(points: Floats, rng: np.random.Generator) -> bool:
    size, count = points.shape
    clusters = Normals.fit(points, np.full(count, 1 / count), 2, rng, borrowed=size + 2)
    return bool(np.linalg.norm(clusters.standardized(clusters.means.T), axis=1).max(1).min() > APART)


def _joined(batches: list[Weighted]) -> Weighted:
    return Weighted(*(np.concatenate(arrays, -1) for arrays in zip(*batches, strict=True)))
