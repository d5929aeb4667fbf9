"""pandas names its columns and rows, and a model reads by position. This keeps the two from disagreeing unseen."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.columns import AS_DAYS, column_of
from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of, listed
from amortix.spec.errors import InvalidInput, closest
from amortix.spec.variables import base_name
from amortix.spec.wire import Token
from amortix.tables.layout import bare_key, name_key
from amortix.tables.units import time_unit, unit_of

Order = tuple[Hashable, ...]

# As alike as 'egg' and 'eggs', and more than 'infected' and 'infected_sd'.
MISSPELLED = 0.85


def is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and not isinstance(given, Mapping)


def columns_named(frame: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those that a data frame has, as columns or as levels of its index."""
    columns = list(frame.columns)
    levels = getattr(getattr(frame, "index", None), "names", ())
    found = {}
    for name in names:
        if columns.count(name) > 1:
            raise InvalidInput("the data frame has several columns of this name; keep one", name)
        if name in columns or name in levels:
            found[name] = frame[name] if name in columns else frame.index.get_level_values(name)
    return found


def by_column(card: Card, given: Any, named: Mapping[str, Any], settings: bool = True) -> tuple[Any, Mapping[str, Any]]:
    """If a data frame is `given`, its data, covariates and settings join what is `named`. Its other columns do not."""
    if not is_frame(given):
        return given, named
    data = card.data
    covariates = covariates_of(data)
    found = columns_named(given, [v.name for v in data])
    if not found:
        wanted, present = listed(v.name for v in data), listed(map(str, given.columns))
        raise InvalidInput(f"{card.name} takes {wanted} by name, and this data frame has {present}", "context")
    x = columns_named(given, [c.name for c in covariates])
    if card.takes_table:
        found |= x
    elif placed := [v.name for v in data if v.covariates and v.name in found]:
        if lacking := [c for d, c in enumerate(covariates) if c.name not in x and (d < len(x) or not c.optional)]:
            name, present = lacking[0].name, listed(map(str, given.columns))
            advice = f"; {AS_DAYS}" * (time_unit(unit_of(lacking[0])) == "days")
            cause = f"{placed[0]} is measured at {name}, but this data frame has {present}"
            raise InvalidInput(f"{cause}; add a column of numbers called {name}{advice}", name)
        places = np.column_stack([np.array(column_of(c, x[c.name]), float) for c in covariates[: len(x)]])
        found |= {name: (places if len(x) > 1 else places[:, 0], found[name]) for name in placed}
    for variable in card.parameters if settings else ():
        is_open = variable.role == "setting" and not named.keys() & {variable.name, base_name(variable.name)}
        for name, column in columns_named(given, [variable.name] * is_open).items():
            values = set(column_of(variable, column)) - {None}
            if len(values) > 1:
                cause = "a setting has one value in a data set, and this column has several"
                raise InvalidInput(cause, name, "several_data_sets")
            if values:
                found[name] = values.pop()
    optional = [v.name for v in card.variables if v.role == "data" or (settings and v.role == "setting")]
    lacking_names = [name for name in optional if name not in found and not named.keys() & {name, base_name(name)}]
    _check_spelling(card, given, lacking_names + [c.name for c in covariates if c.optional and c.name not in x])
    return None, found | dict(named)


def _check_spelling(card: Card, frame: Any, lacking: Sequence[str]) -> None:
    """A model answers without what is `lacking`, so a column that was meant for it would be lost unseen."""
    known = {*card.named, *(c.name for c in covariates_of(card.variables))}
    # Names with different numbers in them are of different things.
    by_numbers: dict[tuple[str, ...], dict[str, str]] = {}
    for name in lacking:
        by_numbers.setdefault(tuple(re.findall(r"\d+", name)), {})[name_key(name)] = name
    for column in frame.columns if lacking else ():
        for key in (name_key(column), bare_key(column)) if isinstance(column, str) and column not in known else ():
            names = by_numbers.get(tuple(re.findall(r"\d+", key)), {})
            if close := closest(key, names, MISSPELLED):
                cause = f"the data frame lacks this, but has a column {column[:80]!r}"
                raise InvalidInput(f"{cause}; rename that, or drop it if it is something else", names[close])


def check_settings(card: Card, tokens: Sequence[Token], *given: Any) -> None:
    """New data have the context's settings, so a data frame that says otherwise would be answered wrongly."""
    for frame in _frames(given):
        settings = {v.name: v for v in card.parameters if v.role == "setting"}
        columns = columns_named(frame, settings)
        for token in (token for token in tokens if token.var in columns and token.prior is None):
            variable = settings[token.var]
            for value in set(column_of(variable, columns[token.var])) - {None, token.value}:
                if variable.labels or not math.isclose(value, token.value, rel_tol=1e-6):  # type: ignore[arg-type]
                    raise InvalidInput(
                        f"this setting is {token.value} in the context, and so in new data, but their column has "
                        f"{value}; drop the column, or declare what varies as a covariate",
                        token.var,
                    )


def column_order(card: Card, *given: Any) -> Order:
    """That of the first data frame of covariates; the model's own, if there is none or it has the model's names."""
    names = tuple(covariate.name for covariate in covariates_of(card.variables))
    first = next((own for own in map(_names, _frames(given)) if len(own) > 1), names)
    return names[: len(first)] if set(first) == set(names[: len(first)]) else first


def in_order(given: Any, order: Order) -> Any:
    """`given`, with the columns of each data frame in it that has these names put in this order."""
    if isinstance(given, Mapping):
        return {name: in_order(value, order) for name, value in given.items()}
    if isinstance(given, tuple) or _is_pair(given):
        return (tuple if isinstance(given, tuple) else list)(in_order(each, order) for each in given)
    if len(columns := _names(given)) > 1 and set(columns) == set(wanted := order[: len(columns)]):
        return given[list(wanted)]
    return given


def check_rows_agree(x: Any, values: Any, name: str, both: str = "x and the values") -> None:
    if hasattr(x, "iloc") and hasattr(values, "iloc"):
        first, second = x.index, values.index
        if not first.equals(second) and len(first) == len(second) and (shared := first.isin(second)).any():
            fault = "the same index in different orders" if shared.all() else "some rows that the other lacks"
            raise InvalidInput(
                f"{both} have {fault}; take both from one frame, with its missing values left in, "
                "or pair them by position with .to_numpy()",
                name,
            )


def _frames(given: Any) -> Iterator[Any]:
    if isinstance(given, Mapping | tuple) or _is_pair(given):
        for each in given.values() if isinstance(given, Mapping) else given:
            yield from _frames(each)
    elif is_frame(given):
        yield given


def _is_pair(given: Any) -> bool:
    return isinstance(given, list) and len(given) == 2


def _names(given: Any) -> Order:
    names = tuple(getattr(given, "columns", ()))
    return names if len(set(names)) == len(names) else ()
