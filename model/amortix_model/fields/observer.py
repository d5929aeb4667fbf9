"""From a field's features and its reading to the data of its model, and to how foreign it is. Without torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from amortix.fields.features import features_of
from amortix.fields.reader import Reader
from amortix.fields.streams import Stack, each
from amortix.spec.arrays import Floats
from amortix.spec.variables import Variable, data, vector
from amortix.spec.wire import Token
from amortix_model.encoding.layout import Ints
from amortix_model.fields.tokenizer import Tokenized, Tokenizer

# The posterior is told which rows are the world model's, so that it never takes their errors for a recording's.
SOURCE = data("field_source", labels=["recording", "rollout"], description="Where the field came from")


@dataclass(frozen=True)
class Observer:
    """The data are the estimates, their log SDs, the features' leading components and the source; or, for a model
    without a `reader`, the tokens.

    `arrays` has the components' `axes`, the `bounds` of the data, and for the misfit each category's `means`,
    `whitening` and `usual` distance. For a law's scores it has each category's `score_means` and `score_spreads`.
    """

    tokenizer: Tokenizer
    reader: Reader | None
    arrays: Mapping[str, np.ndarray]

    def variables(self) -> list[Variable]:
        if not self.reader:
            return self.tokenizer.variables()
        size = 2 * self.reader.parameters + self.arrays["axes"].shape[1]
        return [*vector(data("summary", description="What was read in the field"), size), SOURCE]

    def readings(self, fields: Stack) -> Floats:
        return (
            np.array([self.reader.read(field) for field in each(fields)]) if self.reader else np.empty((len(fields), 0))
        )

    def data_of(self, fields: Stack) -> Floats:
        return self.data(self.tokenizer.tokenize(features_of(fields)), self.readings(fields))

    def data(self, tokenized: Tokenized, readings: Floats) -> Floats:
        """A foreign field's are held within what the model takes."""
        if not self.reader:
            return tokenized.tokens.astype(np.float64)
        numbers = np.column_stack([readings[:, : 2 * self.reader.parameters], tokenized.features @ self.arrays["axes"]])
        return np.pad(np.clip(numbers, *self.arrays.get("bounds", (-np.inf, np.inf))), [(0, 0), (0, 1)])

    def misfit(self, tokenized: Tokenized, readings: Floats) -> Floats:
        """The larger of the doubts, each as a multiple of what is usual in this category."""
        category = self.tokenizer.categories(tokenized)
        usual = self.arrays["usual"][category].reshape(len(category), -1)
        return np.asarray((self.doubts(category, readings) / usual).max(1))

    def doubts(self, category: Ints, readings: Floats) -> Floats:
        """[rows, 1 or 2]: the Mahalanobis distance of the misfits, and the furthest of a law's scores.

        One term that the simulator lacks moves few of the numbers, so it would drown in a distance over all of them.
        """
        assert self.reader
        arrays = self.arrays
        misfits, scores = self.reader.evidence(readings)
        offsets = zip(misfits - arrays["means"][category], category, strict=True)
        found = [np.sqrt([np.square(row @ arrays["whitening"][own]).mean() for row, own in offsets])]
        if self.reader.law:
            found.append((np.abs(scores - arrays["score_means"][category]) / arrays["score_spreads"][category]).max(1))
        return np.column_stack(found)


def context_of(variables: Sequence[Variable], row: Floats) -> list[Token]:
    """The values of these variables, but for the latents."""
    pairs = zip(variables, row.tolist(), strict=True)
    return [Token(v.name, value=v.labels[int(n)] if v.labels else n) for v, n in pairs if v.role != "latent"]
