"""Several requests as the rows of one padded array."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout, Tokens

# A pass takes about this many tokens, padding included: enough to hide the cost of starting it.
PASS_TOKENS = 1024

T = TypeVar("T")


def points_of(layout: Layout, var: ArrayLike, values: Floats) -> Floats:
    """Points [..., columns] in the shape of `values`, with covariates of zero."""
    points = np.zeros((*values.shape, layout.point_size))
    points[..., col.POINT_VAR] = var
    points[..., col.POINT_VALUE] = values
    return points


def stack_points(layout: Layout, rows: Sequence[Floats]) -> tuple[Floats, Ints, Bools]:
    """The points [rows, longest, columns], each row's length, and which places are real."""
    lengths = [len(row) for row in rows]
    counts = np.array(lengths)
    if min(lengths) == max(lengths):
        return np.array(rows), counts, np.ones((len(rows), lengths[0]), bool)
    real = np.arange(counts.max()) < counts[:, None]
    points = points_of(layout, layout.data[0], np.ones(real.shape))
    points[real] = np.concatenate(rows)
    return points, counts, real


def staged(tokens: Tokens, stages: Ints | int, real: Bools) -> Tokens:
    """Set the tokens' stages, and blank the padding."""
    tokens[..., col.STAGE] = stages
    if not real.all():
        tokens[~real] = 0.0
        tokens[~real, col.STAGE] = col.PADDING_STAGE
    return tokens


def passes(sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions, in groups of like size that fit the budget once padded."""
    group: list[int] = []
    for position in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and sizes[position] * (len(group) + 1) > budget:
            yield group
            group = []
        group.append(position)
    if group:
        yield group


def in_passes(work: Callable[..., Iterable[T]], sizes: Sequence[int], budget: int, *columns: Sequence[Any]) -> list[T]:
    """The results in order. `work` is given a pass's entries of each of the `columns`, and has a result for each."""
    done: dict[int, T] = {}
    for group in passes(sizes, budget):
        done.update(zip(group, work(*([column[i] for i in group] for column in columns)), strict=True))
    return [done[i] for i in range(len(sizes))]
