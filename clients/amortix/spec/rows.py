"""Outputs that a simulator returns at the same position are one row, and must stay together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable
from amortix.spec.wire import Location, Token, Value


def row_groups(variables: Sequence[Variable]) -> list[list[Variable]]:
    """Data variables that share rows. A single number, such as a vector's part, shares none: its name places it."""
    groups: dict[tuple[bool, int], list[Variable]] = {}
    for variable in variables:
        if variable.covariates:
            groups.setdefault((True, variable.repeats == 1), []).append(variable)
        elif variable.role == "data" and variable.repeats != 1:
            groups.setdefault((False, variable.repeats), []).append(variable)
    return [group for group in groups.values() if len(group) > 1]


def paired_groups(variables: Sequence[Variable]) -> list[list[Variable]]:
    """The row groups that can have several rows at one place. Covariates cannot tell those apart."""
    return [group for group in row_groups(variables) if group[0].repeats != 1]


def join_rows(variables: Sequence[Variable], columns: Mapping[str, list[Token]]) -> list[Token]:
    """The tokens of these columns, with a `rows` token for those that only their position pairs."""
    left = dict(columns)
    joined = []
    for group in paired_groups(variables):
        given = {v.name: tokens for v in group if (tokens := columns.get(v.name))}
        if len(given) < 2:
            continue
        places = [[token.x for token in tokens] for tokens in given.values()]
        covariates = group[0].covariates
        if not covariates and len(set(map(len, places))) > 1:
            raise unequal_columns({name: len(tokens) for name, tokens in given.items()})
        # Columns at other covariates have no common positions. The server refuses them if that leaves any doubt.
        if any(each != places[0] for each in places):
            continue
        x = np.array(places[0], np.float64).reshape(len(places[0]), -1)
        if covariates and (x.shape[1] != len(covariates) or len(np.unique(x, axis=0)) == len(x)):
            continue
        rows = {covariate.name: x[:, d].tolist() for d, covariate in enumerate(covariates)}
        rows |= {name: [token.value for token in left.pop(name)] for name in given}
        joined.append(Token(rows=rows))
    return [*(token for tokens in left.values() for token in tokens), *joined]


def observations_of(variable: Variable, tokens: Sequence[Token]) -> Iterator[Token]:
    """One token for each value of this variable, whether it came alone or in rows."""
    for token in tokens:
        if token.var == variable.name and (token.value is not None or variable.nan_is_outcome):
            yield token
        elif rows := token.rows:
            for i, value in enumerate(rows.get(variable.name, ())):
                if value is not None or variable.nan_is_outcome:
                    yield Token(variable.name, place_of_row(variable, rows, i), value)


def tokens_by_name(tokens: Sequence[Token]) -> dict[str, list[Token]]:
    """Each name with the tokens that mention it, for `observations_of` many variables."""
    found: dict[str, list[Token]] = {}
    for token in tokens:
        for name in token.rows or [token.var]:
            found.setdefault(name, []).append(token)
    return found


def place_of_row(variable: Variable, rows: Mapping[str, Sequence[Value | None]], i: int) -> list[Value] | None:
    """The covariates of row `i`, as a token's `x`."""
    x = []
    for covariate in variable.covariates:
        if covariate.name not in rows and covariate.optional:
            break
        if covariate.name not in rows:
            raise InvalidInput(f"{variable.name} is measured at {covariate.name}; add that column", "rows")
        given = rows[covariate.name][i]
        if given is None or (isinstance(given, str) and not covariate.labels):
            wanted = f"one of {', '.join(covariate.labels)}" if covariate.labels else "a number"
            cause = "each trial needs its conditions" if variable.trials else f"this row has a value of {variable.name}"
            raise InvalidInput(f"{cause}; give {wanted}", f"rows.{covariate.name}[{i}]")
        x.append(given)
    return x or None


def coordinates(x: Location) -> Sequence[Value]:
    """One for each covariate."""
    return () if x is None else (x,) if isinstance(x, str | float | int) else x


def places_array(places: Sequence[Location]) -> NDArray[Any]:
    """Of numbers, with NaN for no place, or of objects if there are labels among them."""
    has_labels = any(isinstance(each, str) for x in places for each in coordinates(x))
    return np.array([np.nan if x is None else x for x in places], object if has_labels else np.float64)


def label_for(labels: Sequence[str], given: object) -> str:
    """The label that a number or a truth value stands for, or else its text."""
    text = str(given)
    if text in labels or isinstance(given, str):
        return text
    for label in labels:
        with suppress(ValueError, TypeError, OverflowError):
            if label.lower() == text.lower() or given in (float(label), float(np.float32(label))):
                return label
    return text.removesuffix(".0")


def check_row_count(rows: int, most: int, field: str) -> None:
    if rows > most:
        raise InvalidInput(f"there are {rows} rows; this model takes up to {most}", field, "over_limit")


def unequal_columns(columns: Mapping[str, int]) -> InvalidInput:
    lengths = " and ".join(f"{name} has {length}" for name, length in columns.items())
    return InvalidInput(
        f"these columns are paired by position, but {lengths} values; "
        "give them one length, with None where a row lacks a value",
        list(columns)[-1],
    )
