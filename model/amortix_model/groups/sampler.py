"""Adaptive importance sampling of the group's means and SDs, with the people integrated out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from amortix_model.encoding.layout import Floats, Ints
from amortix_model.groups.clusters import Clusters, log_sum, softmax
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


class Weighted(NamedTuple):
    scores: Floats  # [size, many]
    log_likelihood: Floats
    log_ratio: Floats  # of the prior to the proposal

    @property
    def weights(self) -> Floats:
        return softmax(self.log_likelihood + self.log_ratio)

    @property
    def ess(self) -> float:
        return _effective(self.log_likelihood + self.log_ratio)

    def resample(self, count: int, rng: np.random.Generator) -> Ints:
        """Systematically, which repeats the fewest."""
        levels = (rng.random() + np.arange(count)) / count
        return rng.permutation(np.searchsorted(self.weights.cumsum()[:-1], levels, "right"))


class Sampler:
    """The prior is the standard normal, and the proposal a mixture of Student's t."""

    def __init__(self, size: int, has_humps: bool, rng: np.random.Generator) -> None:
        self._size = size
        self._rng = rng
        self._parameters = (size + 1) * (size + 2) // 2
        self._effort = THOROUGH if has_humps and size else 1
        self._batch = self._effort * max(1000, 14 * self._parameters)
        self._freedom = 5 + size
        self._proposal = Clusters(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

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
            self._refit(batch)
            batch = yield from self._draw(likelihood)
        return batch

    def run(self, likelihood: LogLikelihood, start: Weighted, wanted: int) -> Steps[Weighted]:
        """Batches until they are worth so many draws, or patience ends. `start` only shapes the proposal."""
        batches: list[Weighted] = []
        joined = start
        for count in range(PATIENCE * -(-wanted // self._batch)):
            if count in (0, 2, 6) and self._size:
                self._refit(joined, tempered=False)
            batches.append((yield from self._draw(likelihood)))
            joined = _joined(batches)
            if joined.ess >= wanted:
                break
        return joined

    def _refit(self, batch: Weighted, tempered: bool = True) -> None:
        logs = batch.log_likelihood + batch.log_ratio
        logs = np.maximum(logs - logs.max(), -1e12)
        least = (KEPT if tempered else 0.1) * self._batch
        if _effective(logs) < least:
            logs *= np.exp(optimize.brentq(lambda x: _effective(np.exp(x) * logs) - least, -40, 0, xtol=0.02))
        count = int(np.clip(_effective(logs) / (4 * self._parameters), 1, self._effort * MOST_CLUSTERS))
        parts = Clusters.fit(batch.scores, softmax(logs), count, self._rng)
        whole = Clusters.fit(batch.scores, softmax(logs), 1, self._rng)
        self._proposal = Clusters(
            np.append((1 - WIDE_SHARE) * parts.shares, WIDE_SHARE),
            np.concatenate([parts.means, whole.means]),
            np.concatenate([parts.roots, WIDENING * whole.roots]),
        )

    def _draw(self, likelihood: LogLikelihood) -> Steps[Weighted]:
        rng = self._rng
        proposal = self._proposal
        freedom = self._freedom
        cluster = rng.choice(len(proposal.shares), self._batch, p=proposal.shares)
        steps = rng.standard_normal((self._size, self._batch)) / np.sqrt(rng.chisquare(freedom, self._batch) / freedom)
        scores = proposal.means[cluster].T + np.einsum("dij,jd->id", proposal.roots[cluster], steps)
        distances = (proposal.standardized(scores) ** 2).sum(1)
        each = proposal.log_heights[:, None] - (freedom + self._size) / 2 * special.log1p(distances / freedom)
        return Weighted(scores, (yield from likelihood(scores)), -(scores**2).sum(0) / 2 - log_sum(each))


def _joined(batches: list[Weighted]) -> Weighted:
    return Weighted(*(np.concatenate(arrays, -1) for arrays in zip(*batches, strict=True)))


def _effective(log_weights: Floats) -> float:
    return float(1 / (softmax(log_weights) ** 2).sum())
