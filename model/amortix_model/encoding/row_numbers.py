"""Which values share a row. A row's number only says that: equal numbers, one row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from amortix_model.encoding import layout as col
from amortix_model.encoding.context import canonical_order
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout
from amortix_model.encoding.pairing import unknown_pairing


def number_context(layout: Layout, points: Floats) -> Bools:
    """Fills in the rows, the same for the same data in any order. Returns which points later ones may pair with.

    The points come with a number for each row of a table, and 0 where they came loose.
    """
    if not layout.row_groups:
        points[:, col.POINT_ROW] = 0
        if layout.numbers_rows:
            points[canonical_order(points), col.POINT_ROW] = 1 + np.arange(len(points))
        return np.zeros(len(points), bool)
    loose = _is_loose(layout, points)
    points[:, col.POINT_ROW] = 1 + _paired(layout, points, loose, "context")
    points[:, col.POINT_ROW] = 1 + canonical_rows(points)
    return loose


def number_queries(layout: Layout, observed: Floats, points: Floats) -> None:
    """The i-th value of each variable at a place goes in the i-th new row there."""
    if not _needs_numbers(layout, points):
        return
    place = _places(layout, points)
    turn = occurrences(ranks([place, points[:, col.POINT_VAR]]))
    _follow(layout, observed, points, ranks([place, turn]), np.ones(len(points), bool))


def number_targets(layout: Layout, observed: Floats, points: Floats) -> None:
    """As a context's, but in new rows. A table's row of several values is complete as it stands."""
    if not _needs_numbers(layout, points):
        points[:, col.POINT_ROW] = 0
        return
    loose = _is_loose(layout, points)
    row = _paired(layout, points, loose, "targets")
    _follow(layout, observed, points, row, loose | (np.bincount(row)[row] == 1))


def joined(layout: Layout, observed: Floats, points: Floats) -> Floats:
    """Alternatives to one another: each joins an observed row if a query would, or else has no partner."""
    points = points.copy()
    number_queries(layout, observed, points)
    points[points[:, col.POINT_ROW] > observed[:, col.POINT_ROW].max(initial=0), col.POINT_ROW] = 0
    return points


def canonical_rows(points: Floats) -> Ints:
    """Each point's row, counted from 0 in an order that only the rows' contents decide."""
    order = canonical_order(points)
    points = points[order]
    row = distinct_rows(points)
    differs = np.delete(points[1:] != points[:-1], col.POINT_ROW, 1).any(1)
    content = np.r_[0, differs.cumsum()][: len(points)]
    first = np.unique(row, return_index=True)[1]
    # Rows that start alike are told apart by a checksum: sines of different whole numbers have different sums.
    numbers = np.lexsort((np.bincount(row, np.sin(1 + content)), content[first])).argsort()
    return np.asarray(numbers[row][order.argsort()])


def distinct_rows(points: Floats) -> Ints:
    """Each point's row, counted from 0. A point without a number has a row of its own."""
    row = points[:, col.POINT_ROW]
    return ranks([np.where(row > 0, row, -1 - np.arange(len(row)))])


def ranks(keys: Sequence[NDArray[np.number]]) -> Ints:
    """From 0, and equal where every key is. The first key counts first."""
    table = np.array(keys)
    order = np.lexsort(table[::-1]) if len(table) > 1 else table[0].argsort()
    table = table.take(order, 1)
    found = np.zeros(len(order), np.int64)
    found[order[1:]] = (table[:, 1:] != table[:, :-1]).any(0).cumsum()
    return found


def occurrences(numbers: Ints) -> Ints:
    """How often each number has come before."""
    order = np.argsort(numbers, kind="stable")
    counts = np.bincount(numbers)
    found = np.empty(len(numbers), np.int64)
    found[order] = np.arange(len(numbers)) - (counts.cumsum() - counts)[numbers[order]]
    return found


def _needs_numbers(layout: Layout, asked: Floats) -> bool:
    return layout.by_row and bool(layout.is_data[asked[:, col.POINT_VAR].astype(np.int64)].any())


def _places(layout: Layout, points: Floats) -> Ints:
    """Equal for points that could share a row."""
    return ranks([layout.row_group[points[:, col.POINT_VAR].astype(np.int64)], *points[:, col.POINT_X :].T])


def _is_loose(layout: Layout, points: Floats) -> Bools:
    """Where a place has one row at most, a table's positions add nothing."""
    return np.asarray((points[:, col.POINT_ROW] == 0) | ~layout.is_paired[points[:, col.POINT_VAR].astype(np.int64)])


def _paired(layout: Layout, points: Floats, loose: Bools, field: str) -> Ints:
    """Rows from 0: a table's as they came, and loose values by their place, which must leave no doubt."""
    var = points[:, col.POINT_VAR].astype(np.int64)
    group = layout.row_group[var]
    if not loose.any():
        return ranks([points[:, col.POINT_ROW] * len(layout.variables) + group])
    place = _places(layout, points)
    is_first = occurrences(ranks([place, var, loose.astype(np.int64)])) == 0
    values = np.bincount(place, loose)[place]
    variables = np.bincount(place, loose & is_first)[place]
    is_one_row = (values == variables) & layout.is_placed[var] & (not layout.trials)
    if (doubtful := loose & (variables > 1) & ~is_one_row).any():
        raise unknown_pairing(layout, np.unique(var[doubtful & (place == place[doubtful].min())]).tolist(), field)
    within = np.where(is_one_row, 0, -1 - np.arange(len(points)))
    return ranks([place, np.where(loose, within, points[:, col.POINT_ROW])])


def _follow(layout: Layout, observed: Floats, points: Floats, row: Ints, may_join: Bools) -> None:
    """Numbers rows after the observed ones. A value at covariates joins the only row there that lacks its variable."""
    var = points[:, col.POINT_VAR].astype(np.int64)
    last = observed[:, col.POINT_ROW].max(initial=0)
    points[:, col.POINT_ROW] = np.where(layout.is_data[var], last + 1 + row, 0)
    joining = np.flatnonzero(may_join & layout.is_placed[var])
    if not len(joining) or not len(observed) or not layout.row_groups or layout.trials:
        return
    # Where several could join, the least does, so that the order they came in does not matter.
    joining = joining[np.argsort(points[joining, col.POINT_VALUE], kind="stable")]
    both = np.concatenate([observed, points[joining]])
    place = _places(layout, both)
    cell = ranks([place, both[:, col.POINT_VAR]])
    seen = np.arange(len(both)) < len(observed)
    numbers = both[:, col.POINT_ROW]
    starts = seen & (occurrences(numbers.astype(np.int64)) == 0)
    lacking = (np.bincount(place, starts)[place] - np.bincount(cell, seen)[cell])[~seen]
    # With one row lacking, its number is the sum of all the rows' less the sum of those that have the variable.
    which = (np.bincount(place, starts * numbers)[place] - np.bincount(cell, seen * numbers)[cell])[~seen]
    joins = (lacking == 1) & (occurrences(cell[~seen]) == 0)
    points[joining[joins], col.POINT_ROW] = which[joins]
