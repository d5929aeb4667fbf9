"""Independent rows, given by column: as one `rows` token, and as the conditions of new trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.columns import column_of
from amortix.client.frames import check_rows_agree, columns_named, is_frame
from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import check_row_count, unequal_columns
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Location, Token, Value

Rows = dict[str, list[Value | None]]


def rows_token(card: Card, outputs: Sequence[tuple[Variable, Any]], conditions: Mapping[str, Any]) -> Token:
    if not outputs:
        names = ", ".join(v.name for v in card.data)
        raise InvalidInput(f"conditions come with the outputs of their trials; give {names}", next(iter(conditions)))
    if most := outputs[0][0].trials:
        check_row_count(max(getattr(given, "shape", ())[:1] or (0,) for _, given in outputs)[0], most, "context")
    return Token(rows=_rows(outputs, _conditions(card, conditions)))


def new_trials(card: Card, given: Any) -> list[Location]:
    """From a data frame or a dictionary of conditions, or a row of them for each trial."""
    covariates = covariates_of(card.variables)
    names = [c.name for c in covariates]
    if is_frame(given):
        given = columns_named(given, names)
    elif not isinstance(given, Mapping):
        table = np.array(given, object)
        if table.ndim > 2 or (len(names) > 1 and table.shape[-1:] != (len(names),)):
            raise InvalidInput(f"give each new trial's {', '.join(names)}: by name, or as a data frame", "queries")
        given = dict(zip(names, table.reshape(-1, len(names)).T, strict=True))
    if unknown := [name for name in given if name not in names]:
        raise InvalidInput(f"this is no condition; there are {', '.join(names)}", str(unknown[0]))
    rows = _rows([], _conditions(card, given))
    for name, column in rows.items():
        if None in column:
            raise InvalidInput(f"row {column.index(None)} has no value; a new trial needs all its conditions", name)
    places: list[Any] = list(map(list, zip(*rows.values(), strict=True))) if len(names) > 1 else rows[names[0]]
    return places


def _conditions(card: Card, given: Mapping[str, Any]) -> list[tuple[Covariate, Any]]:
    covariates = covariates_of(card.variables)
    if lacking := [c.name for c in covariates if c.name not in given]:
        raise InvalidInput(f"each trial needs this condition; add the column, or give {lacking[0]}=...", lacking[0])
    return [(c, given[c.name]) for c in covariates]


def _rows(outputs: Sequence[tuple[Variable, Any]], conditions: Sequence[tuple[Covariate, Any]]) -> Rows:
    """A condition that is one value holds for every row."""
    given: list[tuple[Variable | Covariate, Any]] = [*outputs, *conditions]
    indexed = [(declared.name, column) for declared, column in given if hasattr(column, "iloc")]
    for name, column in indexed[1:]:
        check_rows_agree(indexed[0][1], column, name, f"{indexed[0][0]} and {name}")
    rows = {declared.name: column_of(declared, column) for declared, column in given}
    shared = {c.name for c, column in conditions if isinstance(column, str) or not np.iterable(column)}
    lengths = {name: len(column) for name, column in rows.items() if name not in shared}
    if len(set(lengths.values())) > 1:
        raise unequal_columns(lengths)
    count = max(lengths.values(), default=1)
    return {name: column * count if name in shared else column for name, column in rows.items()}
