"""The scale on which rows are compared: one where they are nearly normal, with errors that a population hardly changes.

The covariance is frozen at one population. That is only as true of the others as the errors are the same there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from amortix.populations.rows import statistic_of
from amortix.populations.wire import Row
from amortix.schema import Floats

# A gap between quantiles is on a log scale from this many of its SDs upwards.
GAP_BEND = 0.5
STRAIGHT = 1e4


@dataclass(frozen=True)
class Bending:
    """asinh(value / bend), which is a logarithm where a row is clear of zero. Then, with `contrasts`, a cohort's
    outermost quantiles become their middle and their gap, and the gap is bent in its turn."""

    bends: Floats
    contrasts: Floats | None = None
    second_bends: Floats | float = 1.0

    def __call__(self, printed: Floats) -> Floats:
        """Rows are on the last axis."""
        bent = np.arcsinh(printed / self.bends)
        return np.asarray(bent if self.contrasts is None else np.arcsinh(bent @ self.contrasts) * self.second_bends)

    def pull(self, printed: Floats, gradient: Floats) -> Floats:
        if self.contrasts is not None:
            contrasted = np.arcsinh(printed / self.bends) @ self.contrasts
            gradient = self.contrasts @ (gradient * self.second_bends / np.hypot(1, contrasted))
        return np.asarray(gradient / np.hypot(self.bends, printed))


def with_gaps(plain: Bending, rows: Sequence[Row], cohorts: Floats, rounding: Floats) -> Bending:
    """`cohorts` are resampled rows, and `rounding` each row's error from that once it is bent."""
    samples: dict[Hashable, list[int]] = defaultdict(list)
    for i, row in sorted(enumerate(rows), key=lambda each: statistic_of(each[1])):
        if statistic_of(row).kind == "quantile":
            samples[row.cohort, row.readout, row.time].append(i)
    bent, contrasts, bends = plain(cohorts), np.eye(len(rows)), np.full(len(rows), STRAIGHT)
    for low, *_, high in (sample for sample in samples.values() if len(sample) > 1):
        contrasts[[low, high], low], contrasts[[low, high], high] = 0.5, (-1, 1)
        bends[high] = np.hypot(GAP_BEND * (bent[:, high] - bent[:, low]).std(), 2 * rounding[high])
    return Bending(plain.bends, contrasts / bends, bends)
