"""Which column of a table is which of a model's covariates and data."""

from __future__ import annotations

from collections.abc import Sequence

from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of
from amortix.tables.cells import shown
from amortix.tables.columns import Column
from amortix.tables.layout import name_key
from amortix.tables.table import Table

Columns = dict[str, Column]


def match_columns(card: Card, table: Table, x: Sequence[str], y: Sequence[str]) -> tuple[Columns, Columns]:
    """Columns by covariate and by variable: those chosen, those of the same name, and what can only be one way."""
    data = card.data
    covariates = covariates_of(card.variables)
    x_names = [c.name for c in covariates]
    y_names = [v.name for v in data]
    # Beside totals over periods, other outputs are asked about and seldom recorded, so they go by name alone.
    recorded = [v.name for v in data if v.covers] or y_names
    xs = _chosen(card, table, x, x_names, x_names, "x")
    ys = _chosen(card, table, y, y_names, recorded, "y")
    if not y:
        ys = _same_name(table, y_names, xs)
    if ys and not any(v.covariates for v in data if v.name in ys):
        return {}, ys
    needed = [c.name for c in covariates if not c.optional]
    xs |= _same_name(table, [name for name in (needed if x else x_names) if name not in xs], xs | ys)

    open_x = [name for name in needed if name not in xs]
    open_y = [] if ys else recorded
    if open_x or open_y:
        taken = [*xs.values(), *ys.values(), *(table.find(v.name) for v in card.variables if v.role != "data")]
        has_labels = any(v.labels for v in data if v.name in open_y) or any(
            c.labels for c in covariates if c.name in open_x
        )
        free = [c for c in table.columns if not any(c is each for each in taken)]
        # A table of trials has many other columns that could pass for a condition.
        by_name_only = data[0].trials and open_x and any(column.header for column in free)
        guessed = {} if by_name_only else _guess(free, open_x, open_y, has_labels)
        if not guessed:
            wanted = ", ".join([*open_x, " or ".join(open_y)] if open_y else open_x)
            message = f"say which column holds {card.name}'s {wanted}; the columns are {table.listing()}"
            raise table.refusal(message, "unclear_columns")
        table.source.note("took " + ", ".join(f"{shown(c.name)} as {name}" for name, c in guessed.items()))
        xs |= {name: guessed[name] for name in open_x}
        ys |= {name: guessed[name] for name in open_y if name in guessed}

    if gap := next((name for name in x_names[: len(xs)] if name not in xs), None):
        raise table.refusal(f"{card.name} takes its inputs in order, so {gap} needs a column", "unclear_columns")
    places = [column.place for column in (*xs.values(), *ys.values())]
    if twice := next((c for c in table.columns if places.count(c.place) > 1), None):
        raise table.refusal(f"the column {shown(twice.name)} is used twice; choose one for each variable")
    return {name: xs[name] for name in x_names if name in xs}, ys


def _chosen(
    card: Card, table: Table, choices: Sequence[str], names: Sequence[str], usual: Sequence[str], axis: str
) -> Columns:
    """A bare column goes to the variable of its own name, or else to the first of the `usual` ones that is left."""
    by_key = {name_key(name): name for name in names}
    chosen: Columns = {}
    unnamed = []
    for choice in choices:
        left, _, right = choice.partition("=")
        is_pair = bool(right) and name_key(left) in by_key
        column = table.column(right if is_pair else choice)
        name = by_key.get(name_key(left if is_pair else column.name))
        if name in chosen:
            raise table.refusal(f"{name} is given two columns; choose one")
        if name and (is_pair or axis == "y" or len(choices) == len(names)):
            chosen[name] = column
        else:
            unnamed.append(column)
    left_over = [name for name in usual if name not in chosen]
    if len(unnamed) > len(left_over):
        has = f"at most {len(names)} for {axis} ({', '.join(names)})" if names else f"no {axis}"
        raise table.refusal(f"{card.name} takes {has}, so {shown(unnamed[-1].name)} is a column too many")
    if axis == "y" and 0 < len(unnamed) < len(left_over):
        example = f"{left_over[0]}={unnamed[0].name}"
        raise table.refusal(f"say which of {', '.join(left_over)} the column holds, as in {shown(example)}")
    return chosen | dict(zip(left_over, unnamed, strict=False))


def _same_name(table: Table, names: Sequence[str], taken: Columns) -> Columns:
    places = {column.place for column in taken.values()}
    return {name: column for name in names if (column := table.find(name)) and column.place not in places}


def _guess(free: list[Column], open_x: list[str], open_y: list[str], has_labels: bool) -> Columns:
    """Empty, unless there is one way only, or the order of the columns is all there is to go by."""
    names = open_x + open_y
    headless = not any(column.header for column in free)
    # Beside named columns, one without a name is an index that a program wrote, or a remark.
    kinds = [(column, column.kind) for column in free if column.header or headless]
    dates = [column for column, kind in kinds if kind == "date" and open_x]
    others = [column for column, kind in kinds if kind == "number" or (kind == "text" and has_labels)]
    if not others and len(kinds) == len(dates) + 1:
        others = [column for column, kind in kinds if kind != "date"]  # Its cells then get their own message.
    if names == open_x and len(names) == len(dates) == 1:
        return {names[0]: dates[0]}
    usable = dates + others
    one_way = len(names) == 1 or (len(open_x) == len(open_y) == len(dates) == 1)
    if len(usable) == len(names) and (one_way or headless):
        return dict(zip(names, usable, strict=True))
    return {}
