"""A person by the model's own likelihood, so that no bias of the network adds up over the people.

The network only proposes the latents that are not pooled. The noise of that is each person's own, so it averages out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from amortix.spec.errors import PoolingFailed
from amortix.spec.weights import effective_size, log_sum, resample, shares_of
from amortix_model.encoding.layout import Floats
from amortix_model.groups.people import NetworkPerson
from amortix_model.runtime.base import Steps

# The other latents are drawn until a likelihood's relative variance is about this, or so many times.
NOISE, MOST_REPEATS = 0.02, 16
# A surrogate is fitted to logs, so what is impossible counts as this many nats below the network's likelihood.
DEEPEST = 10.0


@dataclass
class RefinedPerson:
    """`target` is the log of likelihood times prior at places. `run` carries out the network's steps where it lives."""

    network: NetworkPerson
    target: Callable[[Floats], Floats]
    run: Callable[[Callable[[], Steps[Any]]], Any]
    rng: np.random.Generator
    log_evidence: float = 0.0
    repeats: int = 1

    def draw(self, count: int, rng: np.random.Generator) -> Steps[Floats]:
        values = self.run(partial(self.network.draw, count, rng))
        _, ratios = self._weighed(values)
        if ratios.max() == -np.inf:
            raise PoolingFailed("the model's likelihood rules out all that the network draws for someone")
        self.log_evidence = float(log_sum(ratios) - np.log(count))
        if self.network.others:
            self.repeats = int(min(1 + (count / effective_size(ratios) - 1) / NOISE, MOST_REPEATS))
        yield
        return np.asarray(values[:, resample(shares_of(ratios), count, rng)])

    def log_likelihood(self, values: Floats) -> Steps[Floats]:
        logs, ratios = self._weighed(np.tile(values, self.repeats))
        ratios = np.maximum(ratios - self.log_evidence, -DEEPEST)
        yield
        return log_sum((logs + ratios - np.log(self.repeats)).reshape(self.repeats, -1))

    def _weighed(self, values: Floats) -> tuple[Floats, Floats]:
        """The logs of the network's likelihood, and of the importance weights."""
        places, log_density, logs = self.run(partial(self.network.proposed, values, self.rng))
        return logs, self.target(places) - log_density
