"""Rows of paired outputs. A likelihood gets them as a table, and a network that cannot read rows is refused them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Series, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context, by_variable
from amortix_model.encoding.layout import Floats, Layout


def check_network_can_read(layout: Layout, context: Context) -> None:
    """Refuses an unrefined answer that would ignore how the observed outputs go together."""
    for group in () if layout.reads_rows else layout.paired:
        if not _has_shared_places(layout, group, context.points):
            continue
        x, values = rows_of(layout, group, context)
        _, place, rows_there = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        is_lost = (rows_there[place.ravel()] > 1) | ~layout.is_placed[group[0]]
        if (is_lost & ((~np.isnan(values)).sum(1) > 1)).any():
            raise InvalidInput(
                f"{_names(layout, group)} are paired in rows, and the network reads each value without its partners, "
                "so its answer would be wrong; ask for draws with refine, which gives the rows to a likelihood",
                "context",
                "paired_outputs",
            )


def check_network_can_draw(layout: Layout, points: Floats, field: str) -> None:
    """Refuses a joint draw or density of outputs whose dependence within a row the network has not learned."""
    for group in () if layout.reads_rows else layout.paired:
        if _has_shared_places(layout, group, points):
            raise InvalidInput(
                f"the network has not learned how {_names(layout, group)} go together in a row; take one at a time, "
                "or draw the latents, with refine if need be, and give them to your simulator",
                field,
                "paired_outputs",
            )


def aligned_rows(layout: Layout, context: Context) -> Iterator[tuple[int, Floats, Floats]]:
    """Each observed variable whose values only rows can pair, with the covariates and its value in every row."""
    for group in layout.paired:
        if layout.trials or _has_shared_places(layout, group, context.points):
            x, values = rows_of(layout, group, context)
            columns = zip(group, values.T, strict=True)
            yield from ((var, x, own) for var, own in columns if layout.trials or not np.isnan(own).all())


def rows_of(layout: Layout, group: Sequence[int], context: Context) -> tuple[Floats, Floats]:
    """Covariates [rows, covariates] and values [rows, group], NaN where missing, in order of the covariates."""
    points = context.points[np.isin(context.points[:, col.POINT_VAR], group)]
    numbers, row = np.unique(points[:, col.POINT_ROW], return_inverse=True)
    table = np.full((len(numbers), layout.x_size + len(group)), np.nan)
    table[row, : layout.x_size] = points[:, col.POINT_X :]
    table[row, layout.x_size + np.searchsorted(group, points[:, col.POINT_VAR])] = points[:, col.POINT_VALUE]
    table = table[np.lexsort(table.T[::-1])]
    return table[:, : layout.x_size], table[:, layout.x_size :]


def _has_shared_places(layout: Layout, group: Sequence[int], points: Floats) -> bool:
    """Whether some place has two of the variables and, if there are covariates, two values of one."""
    points = points[np.isin(points[:, col.POINT_VAR], group)]
    if not layout.is_placed[group[0]]:
        return len(np.unique(points[:, col.POINT_VAR])) > 1
    counts = Counter((var, *x) for var, _, _, *x in points.tolist())
    if len(counts) == len(points):
        return False
    variables = Counter(key[1:] for key in counts)
    return any(count > 1 and variables[key[1:]] > 1 for key, count in counts.items())


def check_tables_overlap(layout: Layout, tokens: Sequence[Token]) -> None:
    """Refuses equally long tables of trials that have no output in common, since they may be one table's columns."""
    earlier: dict[int, set[int]] = {}
    for position, token in enumerate(tokens):
        if token.rows and (length := len(next(iter(token.rows.values())))):
            outputs = {layout.index[name] for name in token.rows if name in layout.index}
            if (others := earlier.setdefault(length, outputs)).isdisjoint(outputs):
                raise unknown_pairing(layout, sorted(others | outputs), f"context[{position}]")
            others |= outputs


def unknown_pairing(layout: Layout, variables: Sequence[int], field: str) -> InvalidInput:
    first = layout.variables[variables[0]]
    names = [*(c.name for c in first.covariates), *(layout.variables[var].name for var in variables)]
    example = ", ".join(f'"{name}": [...]' for name in names)
    return InvalidInput(
        f"it is not known which values of {_names(layout, variables)} belong together; send them as rows, "
        f'{{"rows": {{{example}}}}}, with null where a row lacks one. In the SDK, give the columns in one call, '
        "equally long and at the same covariates",
        field,
        "paired_outputs",
    )


def _names(layout: Layout, variables: Sequence[int]) -> str:
    *others, last = (layout.variables[var].name for var in variables)
    return f"{', '.join(others[:5])}{', ...' * (len(others) > 5)} and {last}"


def observations_of(layout: Layout, context: Context) -> list[Series]:
    """As a likelihood takes them."""
    aligned = {var: (x, values) for var, x, values in aligned_rows(layout, context)}
    series = []
    own = by_variable(layout, context.points)
    for var in layout.data:
        variable = layout.variables[var]
        points = own[var]
        x, values = aligned.get(var, (points[:, col.POINT_X :], points[:, col.POINT_VALUE]))
        if variable.nan_is_outcome and np.isnan(values).any():
            raise InvalidInput(
                f"NaN is an outcome of {variable.name}, so a likelihood cannot be told that some rows lack it; "
                "give that column for every row",
                "context",
            )
        listed = [value if math.isfinite(value) else None for value in values.tolist()]
        series.append(Series(variable.name, x[:, : len(variable.covariates)].tolist(), listed))
    return series
