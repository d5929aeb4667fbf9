"""Values in fixed columns, and the features that a network without attention is told of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Ints, Layout, Tokens

USUAL_KNEE = 4.0


@dataclass(frozen=True)
class Columns:
    """Values are [..., columns] on the network's scale, with a label as its position and NaN where missing."""

    var: Ints
    labels: Ints  # how many; 0 for a number
    centre: Tokens
    spread: Tokens
    # Beyond so many spreads from its centre, a value grows only as its logarithm. None keeps all straight.
    knee: Tokens | None = None
    # The numbers that can be NO_VALUE.
    may_lack: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.var)

    def squashed(self, values: Tokens, which: Ints | int | slice = slice(None)) -> Tokens:
        """Standardized, with heavy tails drawn in. A label's position stays as it is."""
        standard = (values - self.centre[which]) / self.spread[which]
        squashed = standard if self.knee is None else squash(standard, self.knee[which])
        return np.where(self.labels[which] > 0, values, squashed) if self.labels.any() else squashed

    def unsquashed(self, squashed: Tokens, which: Ints | int | slice) -> Tokens:
        standard = squashed if self.knee is None else self.knee[which] * np.sinh(squashed / self.knee[which])
        return np.asarray(self.centre[which] + self.spread[which] * standard)

    def numbers(self, values: Tokens) -> Tokens:
        """Squashed, with 0 for a label and for what is missing."""
        return np.where(np.isfinite(values) & (self.labels == 0), self.squashed(values), np.float32(0))

    def one_hot(self, values: Tokens) -> Tokens:
        """A feature for each label of each column."""
        if not self.labels.any():
            return values[..., :0]
        owner = np.arange(len(self)).repeat(self.labels)
        position = np.arange(len(owner)) - (self.labels.cumsum() - self.labels)[owner]
        return np.asarray(values[..., owner] == position, np.float32)

    def features(self, values: Tokens) -> Tokens:
        """All zero where nothing is there."""
        lacks = [values[..., column, None] == NO_VALUE for column in self.may_lack]
        return joined([self.numbers(values), np.isfinite(values), self.one_hot(values), *lacks])

    def fill(self, features: Tokens, column: int, values: Tokens) -> None:
        """Put one more column's values into the `features` that lacked them."""
        size = len(self)
        features[:, size + column] = 1.0
        if count := self.labels[column]:
            start = 2 * size + self.labels[:column].sum()
            features[:, start : start + count] = values[:, None] == np.arange(count)
        else:
            features[:, column] = self.squashed(values, column)

    def initial_sd(self, sd: float) -> Tokens:
        """For weights that read `features`, so that the values together have this effect, and their presence less."""
        sizes = [len(self), len(self), int(self.labels.sum())]
        return np.array([1.0, 0.3, 1.0], np.float32).repeat(sizes) * np.float32(sd * max(len(self), 1) ** -0.5)


def squash(standard: Tokens, knee: Tokens | float = USUAL_KNEE) -> Tokens:
    return np.asarray(knee * np.arcsinh(standard / knee))


def joined(features: list[Any]) -> Tokens:
    return np.concatenate(features, -1, dtype=np.float32)


def values_of(layout: Layout, tokens: Tokens) -> Tokens:
    """Each token's value, as a column holds it."""
    if not layout.most_labels:
        return tokens[..., col.VALUE]
    label = tokens[..., col.LABEL]
    first = layout.first_label.take(tokens[..., col.VAR].astype(np.int64), mode="clip")
    return np.where(label > 0, label - first, tokens[..., col.VALUE]).astype(np.float32)
