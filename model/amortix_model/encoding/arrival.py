"""The order that a long table's rows came in. No answer reads it, but the fit check looks for a drift along it."""

from __future__ import annotations

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats, Ints, Layout
from amortix_model.encoding.row_numbers import ranks

# A column was sorted, perhaps within conditions, if it falls, or rises, under this share as often as by chance.
SORTED = 0.5


def arrival_of(layout: Layout, base: Context, points: Floats) -> Ints | None:
    """Each point's row from 0, for those of `base` and then new ones as they were read.

    None for rows that were sorted by an output, whose order says nothing of time.
    """
    if len(base.points) and not base.arrival:
        return None
    rows = points[len(base.points) :, col.POINT_ROW]
    new = ranks([np.where(rows > 0, rows, np.arange(len(rows)))])
    turns = np.r_[base.turns, new + base.turns.max(initial=-1) + 1]
    var, values = points[turns.argsort(kind="stable")][:, [col.POINT_VAR, col.POINT_VALUE]].T
    columns = (values[var == own] for own in layout.data)
    return None if any(_is_sorted(each) or _is_sorted(each == NO_VALUE) for each in columns) else turns


def _is_sorted(values: np.ndarray) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    by_chance = (len(values) - counts @ counts / max(len(values), 1)) / 2
    return bool(min((values[1:] < values[:-1]).sum(), (values[1:] > values[:-1]).sum()) < SORTED * by_chance)
