"""Which outputs of pooled rows were observed together, under which conditions, and how they go together there."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from amortix_model.encoding.columns import joined
from amortix_model.encoding.layout import Floats, Ints, Tokens

# Of more outputs, only the complete rows are counted, and not those that hold each pair.
MOST_PAIRED = 6
# Each output's conditions are followed only if that takes up to so many sums.
MOST_CONDITIONED = 96
LEAST_VARIANCE = 1e-6


class MissingPatterns:
    """Its sums are the number of rows with all outputs, that with each pair, and then five for each pair of numbers."""

    def __init__(self, labels: Ints) -> None:
        """`labels` has each output's number of them. With no outputs, there are no sums."""
        every = tuple(range(len(labels)))
        pairs = list(combinations(every, 2)) if len(labels) <= MOST_PAIRED else []
        self._sets = list(dict.fromkeys([every, *pairs])) if every else []
        self._correlated = [self._sets.index(pair) for pair in pairs if not labels[[*pair]].any()]
        self.size = len(self._sets) + 5 * len(self._correlated)

    def sums(self, rows: Tokens, numbers: Tokens) -> list[np.ndarray]:
        """What each row adds, a column at a time. `numbers` are the rows standardized, with 0 for what is missing."""
        sums: list[Any] = [~np.isnan(rows[..., outputs]).any(-1, keepdims=True) for outputs in self._sets]
        for place in self._correlated:
            a, b = (numbers[..., [column]] * sums[place] for column in self._sets[place])
            sums += [a, b, a * a, b * b, a * b]
        return sums

    def features(self, sums: Tokens, rows: Tokens) -> list[np.ndarray]:
        """From the sums over so many `rows` [states, 1]."""
        if not self.size:
            return []
        counts, products = np.hsplit(sums, [len(self._sets)])
        sizes = [counts / np.maximum(rows, 1), 0.5 * np.log1p(counts) - 1, 2 / np.sqrt(1 + counts)]
        return [*sizes, _fisher_scores(products, counts[:, self._correlated])]


class ObservedConditions:
    """The conditions of the rows that have each output, against the whole table's, and its slopes there."""

    def __init__(self, outputs: int, labels: Ints) -> None:
        """`labels` has each column's number of them: the outputs', and then the conditions'."""
        self._numbers = outputs + np.flatnonzero(labels[outputs:] == 0)
        self._labelled = slice(labels[:outputs].sum(), None)
        self._each = 3 * len(self._numbers) + int(labels[outputs:].sum())
        self._outputs = outputs * ((outputs + 1) * self._each <= MOST_CONDITIONED and self._each > 0)
        self.size = (self._outputs + bool(self._outputs)) * self._each

    def sums(self, numbers: Tokens, is_there: Tokens, one_hot: Tokens) -> list[np.ndarray]:
        """What each row adds, from its `Columns.features`: for the whole table, and then for each output."""
        if not self.size:
            return []
        x = numbers[..., self._numbers]
        own = joined([x, x * x, one_hot[..., self._labelled]])
        sums = [own, 0 * x]
        for output in range(self._outputs):
            sums += [own * is_there[..., [output]], x * numbers[..., [output]]]
        return sums

    def features(self, sums: Tokens, rows: Tokens, counts: Tokens, means: np.ndarray) -> list[np.ndarray]:
        """`counts` and `means` are those of each column. For a complete table, the shifts are 0."""
        if not self.size:
            return []
        size = len(self._numbers)
        counts = counts[:, : self._outputs, None]
        sums = sums.reshape(len(sums), -1, self._each)
        own = sums[:, 1:] / np.maximum(counts, 1)
        shifts = (own - sums[:, :1] / np.maximum(rows, 1)[..., None])[..., : self._each - size] * (counts > 0)
        x, squares, products = own[..., :size], own[..., size : 2 * size], own[..., self._each - size :]
        # As a ridge regression's, since few rows or a narrow range say little of a slope.
        slopes = (products - x * means[:, : self._outputs, None]) / (squares - x * x + 1 / np.maximum(counts, 1))
        at_centre = means[:, : self._outputs] - (slopes * x).sum(2)
        return [2 * shifts.reshape(len(sums), -1), 2 * slopes.reshape(len(sums), -1), at_centre]


def _fisher_scores(products: Tokens, counts: Tokens) -> Floats:
    """Each pair's correlation, on the scale where its noise is even."""
    means = products.reshape(*counts.shape, 5) / np.maximum(counts, 1, dtype=np.float64)[..., None]
    a, b, aa, bb, ab = np.moveaxis(means, -1, 0)
    variances = ((aa - a * a).clip(min=0) + LEAST_VARIANCE) * ((bb - b * b).clip(min=0) + LEAST_VARIANCE)
    correlation = ((ab - a * b) / np.sqrt(variances)).clip(-0.9999, 0.9999)
    # Two rows always lie on a line.
    return np.asarray(np.arctanh(correlation) * (counts - 2).clip(min=0) / np.maximum(counts - 1, 1))
