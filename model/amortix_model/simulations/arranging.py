"""A simulation's values as points, in the order that training and evaluation take them."""

from __future__ import annotations

import numpy as np

from amortix.schema import Schema
from amortix.spec.rows import row_groups
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.encoding.row_numbers import occurrences, ranks
from amortix_model.simulations.simulation import Simulations

# Shares of the contexts: the earliest points or a window of them, and of those the windows.
SHARE_IN_ORDER, SHARE_WINDOWS = 0.25, 0.08
# For a network that reads rows: those with cells missing, those of them whose outputs were measured apart,
# and those that prefer some outputs to others.
SHARE_WITH_GAPS, SHARE_APART, SHARE_UNEVEN = 0.22, 0.06, 0.08
MOST_MISSING = 0.5


def as_designed(
    schema: Schema, rows: Floats, series: Ints, per_place: Ints, rng: np.random.Generator, by_row: bool = False
) -> Simulations:
    """Points in the order of their design, with `per_place` outputs at each place: one, or all."""
    outputs, values, places = zip(*schema.series(rows), strict=True)
    order = np.arange(schema.points[0])
    per_place = per_place[:, None]
    # Some contexts hold a single output.
    single = (rng.random((len(rows), 1)) < 0.25) & (order < series[:, None])
    chosen = rng.integers(len(outputs), size=single.shape)
    output = np.where(per_place > 1, order % per_place, np.where(single, chosen[:, :1], chosen))
    row = np.arange(len(rows))[:, None]
    place = order // per_place
    numbers = 1 + place
    if (is_left_out := np.isnan(values)).any():
        # The design chose each place's output. Outputs at one place share a row, as they do in a request.
        output = is_left_out.argmin(0)
        if by_row and len(rows):
            same_place = ranks([row.repeat(len(order)), *places[0].reshape(output.size, -1).T])
            numbers = ranks([same_place, occurrences(ranks([same_place, output.ravel()]))]).reshape(output.shape)
            numbers += 1 - numbers.min(1, keepdims=True)
    table = _points(schema, output, np.stack(values)[output, row, place], numbers, places[0][row, place])
    return Simulations(_parameters(schema, rows), table)


def arrange(
    schema: Schema, rows: Floats, series: Ints, points: int, rng: np.random.Generator, by_row: bool = False
) -> Simulations:
    """Each simulation's first `series` points are what a user might bring; the rest follow at random.

    That is any subset, the earliest points, or a window; with several outputs, measured together, apart or not
    at all. The choice never looks at a value, so it changes no posterior.
    """
    if schema.trials:
        return Simulations(_parameters(schema, rows), _first_trials(schema, rows, series, points))
    table = _table(schema, rows, points)
    absent = np.isnan(table[..., col.POINT_VALUE])
    key = _preference_by_row(schema, table, rng) if by_row else _preference(schema, table, rng)
    rank = np.argsort(np.argsort(np.where(absent, np.inf, key), 1, kind="stable"), 1)
    brought = rank < series[:, None]
    if by_row:
        absent |= _cannot_be_asked(schema, table, brought)
        key = _by_row(table, rng) + ~brought
    else:
        key = np.where(brought, rank, sum(schema.points) + rng.random(key.shape))
    table[absent, col.POINT_VALUE] = np.nan
    table[absent, col.POINT_ROW] = 0
    order = np.argsort(np.where(absent, np.inf, key), 1, kind="stable")[:, :points]
    return Simulations(_parameters(schema, rows), table[np.arange(len(rows))[:, None], order])


def trials_for(schema: Schema, points: int) -> int:
    """How long a simulation must be to give so many points."""
    return 1 + -(-points // len(schema.points)) if schema.trials else points


def _first_trials(schema: Schema, rows: Floats, series: Ints, points: int) -> Floats:
    """Their order is random already. Those after the context start with a new row."""
    outputs = len(schema.points)
    place = np.arange(points)
    trial, output = np.divmod(place + (place >= series[:, None]) * (-series[:, None] % outputs), outputs)
    trials = schema.table(rows)
    chosen = np.arange(len(rows))[:, None], np.minimum(trial, schema.points[0] - 1)
    values = np.where(trial < schema.points[0], trials[*chosen, output], np.nan)
    return _points(schema, output, values, 1 + trial, trials[*chosen, outputs:])


def _points(schema: Schema, output: Ints, values: Floats, row: Ints, x: Floats) -> Floats:
    """In the shape of `values`. Each one's `output` is its place among the data variables."""
    table = np.zeros((*values.shape, col.POINT_X + max(1, len(schema.covariates))))
    table[..., col.POINT_VAR] = np.flatnonzero(_is_data(schema))[output]
    table[..., col.POINT_VALUE] = values
    table[..., col.POINT_ROW] = row * (len(schema.data) > 1)
    table[..., col.POINT_X : col.POINT_X + len(schema.covariates)] = x
    return table


def _is_data(schema: Schema) -> Bools:
    return np.array([v.role == "data" for v in schema.variables])


def _parameters(schema: Schema, rows: Floats) -> Floats:
    parameters = np.full((len(rows), len(schema.variables)), np.nan)
    parameters[:, ~_is_data(schema)] = rows[:, : len(schema.parameters)]
    return parameters


def _table(schema: Schema, rows: Floats, points: int) -> Floats:
    """Every point, variable by variable, and padding if there are fewer than `points`."""
    total = sum(schema.points)
    data = np.flatnonzero(_is_data(schema))
    table = np.zeros((len(rows), max(total, points), col.POINT_X + max(1, len(schema.covariates))))
    table[:, total:, col.POINT_VAR] = data[0]
    table[:, total:, col.POINT_VALUE] = np.nan
    table[:, :total, col.POINT_VAR] = data.repeat(schema.points)
    table[:, :total, col.POINT_ROW] = (1 + np.arange(total)) * (len(data) > 1)
    parts = {}
    columns = []
    start = 0
    for variable, values, x in schema.series(rows):
        part = parts[variable.name] = table[:, start : (start := start + values.shape[1])]
        columns.append(values)
        if variable.covariates:
            part[..., col.POINT_X :] = np.where(np.isnan(values)[..., None], 0.0, x)
    table[:, :total, col.POINT_VALUE] = np.concatenate(columns, 1)
    for group in row_groups(schema.variables):
        _share_rows([parts[variable.name] for variable in group])
    return table


def _share_rows(parts: list[Floats]) -> None:
    """By position. Where a table gives its outputs at other covariates, by the place and the turn there."""
    aligned = np.zeros(len(parts[0]), bool)
    if len({part.shape for part in parts}) == 1:
        x = np.stack([np.where(np.isnan(p[..., col.POINT_VALUE, None]), np.nan, p[..., col.POINT_X :]) for p in parts])
        aligned = ~(np.fmax.reduce(x) > np.fmin.reduce(x)).any((1, 2))
        for part in parts[1:]:
            part[aligned, :, col.POINT_ROW] = parts[0][aligned, :, col.POINT_ROW]
    if aligned.all():
        return
    together = np.concatenate([part[~aligned] for part in parts], 1)
    simulation, position = np.nonzero(~np.isnan(together[..., col.POINT_VALUE]))
    points = together[simulation, position]
    place = ranks([simulation, *points[:, col.POINT_X :].T])
    row = ranks([place, occurrences(ranks([place, points[:, col.POINT_VAR]]))])
    together[simulation, position, col.POINT_ROW] = points[np.unique(row, return_index=True)[1][row], col.POINT_ROW]
    ends = np.cumsum([part.shape[1] for part in parts])
    for part, numbered in zip(parts, np.split(together, ends[:-1], 1), strict=True):
        part[~aligned] = numbered


def _preference(schema: Schema, table: Floats, rng: np.random.Generator) -> Floats:
    """The points with the least of these numbers make the context."""
    count = len(table)
    key = np.full(table.shape[:2], np.inf)
    style, together, uneven = rng.random((3, count, 1))
    shared = rng.random((count, max(schema.points)))
    distance = _distance(schema, table, style, rng)
    start = 0
    for variable, size in zip(schema.data, schema.points, strict=True):
        part = slice(start, start := start + size)
        place = np.where(together < 0.5, shared[:, :size], rng.random((count, size)))
        if variable.covariates:
            place = np.where(style < SHARE_IN_ORDER, distance[:, part], place)
        key[:, part] = place + (uneven < 0.25) * 3 * rng.random((count, 1))
    return key


def _preference_by_row(schema: Schema, table: Floats, rng: np.random.Generator) -> Floats:
    """As `_preference`, but mostly the same for the values of a row."""
    var = table[:1, :, col.POINT_VAR].astype(np.int64)
    style, gaps, uneven, missing = rng.random((4, len(table), 1))
    key = np.where(gaps < SHARE_APART, rng.random(table.shape[:2]), _by_row(table, rng))
    in_order = (style < SHARE_IN_ORDER) & _is_placed(schema)[var]
    key = np.where(in_order, _distance(schema, table, style, rng) + 1e-9 * key, key)
    key += rng.random(key.shape) < (gaps < SHARE_WITH_GAPS) * MOST_MISSING * missing
    preferred = np.take_along_axis(rng.random((len(table), len(schema.variables))), var, 1)
    return np.asarray(key + (uneven < SHARE_UNEVEN) * 3 * preferred)


def _distance(schema: Schema, table: Floats, style: Floats, rng: np.random.Generator) -> Floats:
    """Along the first covariate, from its start or from the middle of a window."""
    middle = rng.random(style.shape) * (style < SHARE_WINDOWS)
    low, high = next((c.bounds for c in schema.covariates[:1] if c.bounds), (0.0, 1.0))
    return np.asarray(np.abs((table[..., col.POINT_X] - low) / (high - low) - middle))


def _by_row(table: Floats, rng: np.random.Generator) -> Floats:
    """A uniform number for each row, at each of its points."""
    numbers = rng.random((len(table), table.shape[1] + 1))
    return np.take_along_axis(numbers, table[..., col.POINT_ROW].astype(np.int64), 1)


def _is_placed(schema: Schema) -> Bools:
    return np.array([bool(v.covariates) for v in schema.variables])


def _cannot_be_asked(schema: Schema, table: Floats, brought: Bools) -> Bools:
    """The cells that a context's rows lack, where no covariates would let a query name their row."""
    row = table[..., col.POINT_ROW].astype(np.int64)
    begun = np.zeros((len(table), table.shape[1] + 1), bool)
    begun[np.nonzero(brought)[0], row[brought]] = True
    placed = _is_placed(schema)[table[:1, :, col.POINT_VAR].astype(np.int64)]
    return np.asarray(np.take_along_axis(begun, row, 1) & ~brought & ~placed)
