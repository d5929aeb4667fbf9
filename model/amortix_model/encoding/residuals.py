"""The size of the noise on many values: what a factor model of the simulations leaves of each output."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding.columns import Columns
from amortix_model.encoding.layout import Floats, Ints, Layout, Tokens
from amortix_model.encoding.principal_axes import LEAST_MEAN_SQUARE, LEAST_SD

FACTORS = 16
# Outputs with fewer values share one mean square.
FEWEST_VALUES = 8
ROUNDS = 12
# The variance of the log mean square, over that for normal noise of one size.
MOST_BY_CHANCE = 3.0


def plain_factors(count: int) -> Tokens:
    """[2 + factors, columns]: the means, the inverse SDs of the noise, and each factor's loadings in those SDs."""
    factors = np.zeros((2 + FACTORS, count), np.float32)
    factors[1] = 1
    return factors


class Residuals:
    def __init__(self, layout: Layout, columns: Columns, factors: Tokens) -> None:
        self._columns = columns
        self._means, self._weights = factors[:2]
        self._loadings = loadings = factors[2:][factors[2:].any(1)].astype(np.float64)
        self._pairs = np.triu_indices(len(loadings))
        self._products = (loadings[self._pairs[0]] * loadings[self._pairs[1]]).T
        self._outputs = _outputs(layout, columns.var) * (self._weights > 0)[:, None]
        self.size = int(self._outputs.shape[1])
        self._whole = self._covariances(np.ones((1, len(columns))))[0]

    def features(self, states: Tokens) -> Tokens:
        """Each output's log mean square, which is near 0 where too little is observed to tell."""
        squares, counts = self._sums(states)
        return np.log((squares + 0.5) / (counts + 0.5) + LEAST_MEAN_SQUARE, dtype=np.float32)

    def varies(self, states: Tokens) -> bool:
        """Whether some output's mean square differs between these simulations by far more than a normal's does."""
        squares, counts = self._sums(states)
        logs = np.log(squares / counts.clip(min=1) + LEAST_MEAN_SQUARE)
        return bool((logs.var(0) * counts.mean(0) / 2 > MOST_BY_CHANCE).any())

    def _sums(self, states: Tokens) -> tuple[Floats, Floats]:
        """Each output's sum of squared residuals [states, outputs], and its degrees of freedom."""
        seen = ~np.isnan(states)
        numbers = self._columns.unsquashed(np.where(seen, states, np.float32(0)), slice(None))
        centred = ((numbers - self._means) * self._weights * seen).astype(np.float64)
        pulls = centred @ self._loadings.T
        scores = pulls @ self._whole
        fitted = np.full(len(states), len(self._whole) - self._whole.trace())
        if len(rows := np.flatnonzero(~seen.all(1))):
            own = self._covariances(seen[rows])
            scores[rows] = (own @ pulls[rows, :, None])[..., 0]
            fitted[rows] = len(self._whole) - own.trace(axis1=1, axis2=2)
        counts = seen @ self._outputs
        free = 1 - fitted / counts.sum(1).clip(min=1)
        return ((centred - scores @ self._loadings) ** 2 * seen) @ self._outputs, counts * free[:, None]

    def _covariances(self, seen: np.ndarray) -> Floats:
        """Of the factors, given the columns that each row has seen."""
        size = len(self._loadings)
        precision = np.empty((len(seen), size, size))
        first, second = self._pairs
        precision[:, first, second] = precision[:, second, first] = seen @ self._products
        return np.asarray(np.linalg.inv(precision + np.eye(size)), np.float64)


def learn_factors(columns: Columns, data: Tokens) -> Tokens:
    """Factor analysis of simulations [rows, columns], by subspace iteration. Factors that chance explains are 0."""
    numbers = np.where(columns.labels == 0, np.nan_to_num(data), np.float32(0))
    factors = plain_factors(len(columns))
    factors[0] = numbers.mean(0, dtype=np.float64)
    centred = numbers - factors[0]
    spreads = noise = centred.std(0, dtype=np.float64)
    rows, count = centred.shape
    chance = 1.5 * (1 + (count / rows) ** 0.5) ** 2
    scores = np.random.default_rng(0).standard_normal((rows, min(FACTORS, count // 3, rows)), np.float32)
    for _ in range(ROUNDS):
        weights = np.where(spreads > LEAST_SD * columns.spread, 1 / noise.clip(min=LEAST_SD * columns.spread), 0)
        standard = centred * weights.astype(np.float32)
        scores = np.linalg.qr(standard @ np.linalg.qr(standard.T @ scores)[0])[0]
        turn, sizes, axes = np.linalg.svd(scores.T @ standard, full_matrices=False)
        kept = sizes**2 / rows > chance
        found = scores @ turn[:, kept]
        left = centred - found @ (found.T @ centred)
        # A column's own noise is partly taken into the factors, which would otherwise raise its weight without end.
        noise = left.std(0) / np.sqrt((1 - (axes[kept] ** 2).sum(0)).clip(min=0.01))
    factors[1] = weights
    factors[2 : 2 + kept.sum()] = axes[kept] * np.sqrt(sizes[kept, None] ** 2 / rows - 1)
    return factors


def _outputs(layout: Layout, var: Ints) -> Floats:
    """[columns, outputs], with a 1 for the vector or series that each column belongs to."""
    owner = layout.vector[var]
    owner = np.where(np.bincount(owner)[owner] < FEWEST_VALUES, -1, owner)
    return np.asarray(owner[:, None] == np.unique(owner), np.float64)
