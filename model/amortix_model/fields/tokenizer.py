"""A trained tokenizer, in NumPy: from features to tokens, and how much of the field those tokens lose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from amortix.fields.schema import FAMILIES
from amortix.spec.arrays import Floats
from amortix.spec.variables import Variable, data, vector
from amortix_model.encoding.layout import Ints

# In standard deviations. This far out a field is refused anyway, and the arithmetic stays finite.
FARTHEST = 1e12


@dataclass(frozen=True)
class Tokenized:
    """Rows of `tokens`, and of the standardized `features` with their `reconstruction` from the tokens."""

    tokens: Ints
    features: Floats
    reconstruction: Floats

    @property
    def errors(self) -> Floats:
        return np.asarray(np.square(self.features - self.reconstruction).mean(1))

    def take(self, rows: Ints) -> Tokenized:
        return Tokenized(self.tokens[rows], self.features[rows], self.reconstruction[rows])


class Tokenizer:
    """`arrays` holds each family's encoder, codebooks and decoder, and the features' `centre` and `spread`.

    Once calibrated, it also has the `centroids` of the categories and, for each, what the tokens usually miss of
    every feature (`misses`), the features' `means` and `whitening`, and the `usual_doubts`.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = {name: array.astype(np.float64) for name, array in arrays.items()}
        self.sizes = [len(arrays[f"{family}.decoder.out.bias"]) for family in FAMILIES]
        self.levels = [len(arrays[f"{family}.codebooks"]) for family in FAMILIES]
        self.codes: int = arrays[f"{FAMILIES[0]}.codebooks"].shape[1]
        # What the simulator did, as against what it was given.
        self.later_features, self.later_tokens = slice(self.sizes[0], None), slice(self.levels[0], None)

    def variables(self) -> list[Variable]:
        labels = [str(code) for code in range(self.codes)]
        return [
            part
            for family, count in zip(FAMILIES, self.levels, strict=True)
            for part in vector(data(family, labels=labels, description=f"A token of the {family} features"), count)
        ]

    def tokenize(self, features: Floats) -> Tokenized:
        with np.errstate(over="ignore"):
            standard = np.clip((features - self.arrays["centre"]) / self.arrays["spread"], -FARTHEST, FARTHEST)
        tokens = []
        rebuilt = []
        for family, part in zip(FAMILIES, np.split(standard, np.cumsum(self.sizes)[:-1], 1), strict=True):
            encoded = rest = self._bent(f"{family}.encoder", part)
            for codebook in self.arrays[f"{family}.codebooks"]:
                tokens.append(_nearest(rest, codebook))
                rest = rest - codebook[tokens[-1]]
            rebuilt.append(self._bent(f"{family}.decoder", encoded - rest))
        return Tokenized(np.stack(tokens, 1), standard, np.concatenate(rebuilt, 1))

    def categories(self, tokenized: Tokenized) -> Ints:
        """They depend on the summary and temporal tokens alone."""
        return _nearest(tokenized.reconstruction[:, self.later_features], self.arrays["centroids"])

    def novelty(self, tokenized: Tokenized) -> Floats:
        """The larger of the two doubts, each as a multiple of what is usual in this category."""
        return np.asarray((self.doubts(tokenized) / self.arrays["usual_doubts"][self.categories(tokenized)]).max(1))

    def doubts(self, tokenized: Tokenized) -> Floats:
        """[rows, 2]: the reconstruction error, and the squared Mahalanobis distance from the nearest category.

        Each feature's error is in units of its category's usual one, since tokens fit quiet behaviour far more closely
        than chaos. The distance catches other physics, whose features are often reconstructed well enough.
        """
        arrays = self.arrays
        features = tokenized.features
        lost = np.square((features - tokenized.reconstruction) / arrays["misses"][self.categories(tokenized)])
        shapes = zip(arrays["means"], arrays["whitening"], strict=True)
        distances = [np.square((features - mean) @ whitening).mean(1) for mean, whitening in shapes]
        return np.column_stack([lost.mean(1), np.min(distances, 0)])

    def _bent(self, name: str, x: Floats) -> Floats:
        arrays = self.arrays
        hidden = x @ arrays[f"{name}.hidden.weight"].T + arrays[f"{name}.hidden.bias"]
        correction = (hidden * special.expit(hidden)) @ arrays[f"{name}.out.weight"].T + arrays[f"{name}.out.bias"]
        return np.asarray(x @ arrays[f"{name}.straight.weight"].T + correction)


def _nearest(rows: Floats, centres: Floats) -> Ints:
    return np.asarray(np.argmin(np.square(centres).sum(1) - 2 * rows @ centres.T, 1))
