"""Rows of simulations, where they come from, and the scale of their data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from amortix.schema import Schema
from amortix.spec.errors import TrainingFailed
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.layout import Floats, Ints

# A wide spread puts the most extreme of the first simulations this far from the centre, a tenth of what is accepted.
FARTHEST_SIMULATED = 3.0
MOST_WIDENING = 1e4
# The fractional parts of its multiples spread evenly, over any run of them.
GOLDEN = 0.6180339887498949


@dataclass(frozen=True)
class Simulations:
    parameters: Floats  # [rows, variables] in user units; NaN in the columns of data
    points: Floats  # [rows, points, columns]; a row that has fewer points ends in NaN values
    dropped: int = 0


@dataclass(frozen=True)
class Stored:
    """Usable simulations as a dataset holds them, and how many more failed."""

    schema: Schema
    rows: Floats
    dropped: int = 0


class PointSource(Protocol):
    def draw(
        self, series: Ints, observed: Ints, points: int, rng: np.random.Generator, by_row: bool = False
    ) -> Simulations:
        """One row for each entry of `series`, whose first points are laid out as a user's data might be.

        The first `observed` of them will be the context, and only those may decide whether a row is kept.
        `by_row` is for a network that reads rows: most come whole, and a row's values follow one another.
        """


class Source(PointSource, Protocol):
    """A source that also gives whole simulations, for a network without attention."""

    def table(self, count: int, points: int, rng: np.random.Generator) -> Stored:
        """`points` is the length of each series, where the simulator leaves that open."""


def learn_scaling(codec: Codec, values: Mapping[int, Floats], wide: bool = False) -> dict[str, tuple[float, float]]:
    """Each data variable's centre and spread, from quantiles, so that rare huge values do not set them.

    A network that scales its columns itself takes a `wide` spread, which leaves room for heavy tails.
    """
    scaling = {}
    for i in codec.layout.data:
        variable = codec.layout.variables[i]
        if variable.labels or variable.any_units:
            continue
        warped = codec.transform.warp[i].forward(values[i])
        warped = warped[np.isfinite(warped)]
        if not len(warped):
            raise TrainingFailed(f"the simulations hold no finite value of {variable.name}")
        lowest, low, middle, high, highest = np.quantile(warped, [0.025, 0.1, 0.5, 0.9, 0.975])
        others = np.abs(warped[warped != middle] - middle)
        # Where most values are the same, such as zero, the usual size of the others stands in.
        usual = high - low or (np.median(others) if len(others) else 1.0)
        spread = min((highest - lowest) / 4, 5 * usual) or usual
        if wide:
            spread = np.clip(others.max(initial=0) / FARTHEST_SIMULATED, spread, MOST_WIDENING * spread)
        scaling[variable.name] = (float(middle), float(spread))
    return scaling
