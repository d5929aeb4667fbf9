"""Random choices that differ from one simulation to the next."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding.layout import Bools, Floats


class Chances:
    """Each method draws one number for each of so many rows: as a column [rows, 1], or else `flat`."""

    def __init__(self, rows: int, rng: np.random.Generator, flat: bool = False) -> None:
        self.rows = rows
        self.rng = rng
        self._beyond = () if flat else (1,)

    def chance(self, probability: Floats | float) -> Bools:
        return self.rng.random((self.rows, *self._beyond)) < probability

    def sometimes(self, probability: Floats | float, then: Floats | float, otherwise: Floats | float = 0.0) -> Floats:
        return np.where(self.chance(probability), then, otherwise)

    def size(self, low: float, high: float) -> Floats:
        """Uniform on a log scale."""
        return np.exp(self.rng.uniform(np.log(low), np.log(high), (self.rows, *self._beyond)))

    def normal(self, *shape: int) -> Floats:
        """Standard, and [rows, *shape]."""
        return self.rng.standard_normal((self.rows, *shape))
