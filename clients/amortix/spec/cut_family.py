"""A multivariate normal or t over some latents, cut to their ranges, as a density of their places."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.distributions import MULTIVARIATE, Distribution, scipy_stats
from amortix.spec.transforms import Transform
from amortix.spec.variables import Variable


class CutFamily:
    """Places are [n, latents]. The share `kept` of its mass is within the ranges."""

    def __init__(self, family: Distribution, variables: Sequence[Variable], kept: float = 1.0) -> None:
        centre, spread, *df = map(family.array, MULTIVARIATE[family.family])
        spread = spread if spread.ndim == 2 else np.eye(len(centre)) * spread
        # Standardized, or SciPy takes latents in very different units for a singular matrix.
        self._centre = centre
        self._sd = np.sqrt(spread.diagonal())
        self._law = getattr(scipy_stats(), family.family)(None, spread / self._sd / self._sd[:, None], *map(float, df))
        self._transform = Transform.of_all(variables, {})
        self._ends = self._transform.inverse(np.array([[-1.0], [1.0]]))
        self._kept = kept

    def log_density(self, places: Floats) -> Floats:
        values = self._transform.inverse(2 * places - 1)
        jacobian = (self._transform.log_jacobian(values) + np.log(self._sd / 2)).sum(1)
        return np.asarray(self._law.logpdf((values - self._centre) / self._sd) - jacobian - np.log(self._kept))

    def attempt(self, count: int, rng: np.random.Generator, most: int) -> tuple[Floats, float]:
        """The first `most` of so many draws that are within the ranges, and the share that is."""
        values = self._centre + self._sd * self._law.rvs(count, rng).reshape(count, -1)
        within = ((self._ends[0] < values) & (values < self._ends[1])).all(1)
        return np.asarray((self._transform.forward(values[within][:most]) + 1) / 2), float(within.mean())

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        found = [np.zeros((0, len(self._sd)))]
        while sum(map(len, found)) < count:
            found.append(self.attempt(min(int(1.2 * count / self._kept) + 8, 2**15), rng, count)[0])
        return np.concatenate(found)[:count]
