"""Likelihood times prior, evaluated a chunk at a time within a budget."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from amortix.simulate.likelihoods import Score
from amortix.spec.arrays import LARGEST, Floats
from amortix.spec.errors import RefinementFailed
from amortix.spec.space import Space

CHUNK = 2048


class Target:
    """Without observations there is no `score`. `check` is called between chunks, and raises to stop the run."""

    def __init__(
        self, space: Space, score: Score | None, budget: int, check: Callable[[], None] = lambda: None
    ) -> None:
        self.space = space
        self.budget = budget
        self.evaluations = 0
        self._score = score
        self._check = check
        self.has_likelihood = score is not None

    @property
    def left(self) -> int:
        return self.budget - self.evaluations

    def log_density(self, places: Floats) -> Floats:
        """Places that the prior rules out cost no evaluation."""
        total = self.space.log_density(places)
        possible = np.flatnonzero(total > -np.inf)
        for start in range(0, len(possible), CHUNK):
            self._check()
            rows = possible[start : start + CHUNK]
            if self._score:
                parameters = self.space.parameters(places[rows])
                total[rows] += _checked(self._score(parameters), parameters)
                self.evaluations += len(rows)
        self._check()
        return total


def _checked(logs: Floats, parameters: Mapping[str, Floats]) -> Floats:
    if len(wrong := np.flatnonzero(~(logs < LARGEST))):
        shown = ", ".join(f"{name}={values[wrong[0]]:.6g}" for name, values in parameters.items())
        raise RefinementFailed(
            f"the log likelihood is {logs[wrong[0]]} for {shown}; it must be a number, or -inf for the impossible",
            code="likelihood_failed",
        )
    return np.where(logs > -LARGEST, logs, -np.inf)
