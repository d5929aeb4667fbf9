"""Python values (lists, NumPy arrays, pandas columns) as tokens and queries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from amortix.client.columns import array_of, column_of, numbers_of
from amortix.client.frames import check_rows_agree, columns_named, is_frame
from amortix.client.priors import as_prior, is_prior, take_priors
from amortix.client.results.arrays import DrawArrays
from amortix.client.rows import new_trials, rows_token
from amortix.spec import errors
from amortix.spec.arrays import as_builtins
from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of, listed
from amortix.spec.errors import InvalidInput, did_you_mean
from amortix.spec.rows import join_rows, paired_groups
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Location, Place, Prior, Query, Token

# Values by variable name, a data frame, or tokens as the HTTP interface takes them.
Given = Mapping[Any, Any] | Sequence[Token | Mapping[str, Any]] | Prior | None


def split(given: Given, named: Mapping[str, Any]) -> tuple[Given, dict[str, Any]]:
    """The list of tokens, if one was given, and a new dictionary of all that was given by name."""
    if isinstance(given, DrawArrays):
        return Prior(draws=given), dict(named)  # type: ignore[arg-type]
    return (None, {**given, **named}) if isinstance(given, Mapping) else (given, dict(named))


def to_tokens(card: Card, given: Given, named: Mapping[str, Any]) -> list[Token]:
    given, named = split(given, named)
    tokens = take_priors(card, partial(find_variables, card), given, named)
    try:
        listed_tokens = [] if given is None or isinstance(given, Prior) else given
        tokens += msgspec.convert(as_builtins(listed_tokens), list[Token])
    except (msgspec.ValidationError, TypeError) as error:
        example = f"{card.variables[0].name}=..."
        raise InvalidInput(f"give values by name, as in {example}, or a list of tokens: {error}", "context") from None
    groups = paired_groups(card.variables)
    parts_given: list[tuple[Variable, Any]] = []
    columns: dict[str, list[Token]] = {}
    conditions = {c.name: named.pop(c.name) for c in _conditions(card) if c.name in named}
    outputs: list[tuple[Variable, Any]] = []
    for name, value in named.items():
        variables = find_variables(card, name)
        is_single = isinstance(value, Prior | Mapping | float | int | np.number)
        own: list[tuple[Variable, Any]] = []
        if variables[0].name == name or (len(variables) == 1 and is_single):
            own = [(variables[0], value)]
        elif not groups and not card.takes_table and _is_one_number_each(variables, value):
            columns[name] = list(map(Token, [v.name for v in variables], repeat(None), column_of(variables[0], value)))
        elif isinstance(value, str) or not isinstance(value, Iterable) or len(parts := list(value)) != len(variables):
            raise InvalidInput(f"give {len(variables)} values, one for each part", name)
        else:
            own = [(v, part) for v, part in zip(variables, parts, strict=True) if not _is_left_out(v, part)]
        if card.takes_table and variables[0].role == "data" and not isinstance(value, Prior):
            outputs += own
            continue
        parts_given += own
        for variable, part in own:
            columns.setdefault(variable.name, []).extend(_tokens_of(variable, part))
    for group in groups:
        names = {v.name for v in group}
        paired = [
            (v.name, value[1] if v.covariates else value)
            for v, value in parts_given
            # A column that came with its own index of covariates was checked against that.
            if v.name in names and not (v.covariates and hasattr(value[0], "iloc"))
        ]
        for name, value in paired[1:]:
            check_rows_agree(paired[0][1], value, name, f"{paired[0][0]} and {name}")
    tokens += join_rows([v for group in groups for v in group], columns)
    return [*tokens, rows_token(card, outputs, conditions)] if outputs or conditions else tokens


def to_queries(card: Card, names: Sequence[str | Mapping[str, Any]], located: Mapping[str, Any]) -> list[Query]:
    """`names` are asked for as they are; `located` gives the covariates at which to ask for data."""
    names = [each for name in names for each in (name if isinstance(name, list | tuple) else [name])]
    conditions = [c.name for c in _conditions(card)]
    names = [columns_named(name, conditions) if conditions and is_frame(name) else name for name in names]
    wanted = [pair for name in names for pair in (name.items() if isinstance(name, Mapping) else [(name, None)])]
    if not wanted and not located and all(v.role != "latent" for v in card.variables):
        data = card.data[0]
        example = f"{data.name}=[...]" if data.covariates else repr(data.name)
        raise InvalidInput(f"{card.name} has no latents; say what to ask for, such as {example}", "queries")
    wanted += located.items()
    shared = {name: x for name, x in wanted if name in conditions}
    asked = [(name, variable, x) for name, x in wanted if name not in shared for variable in find_variables(card, name)]
    if (shared or not asked) and not any(variable.trials and x is None for _, variable, x in asked):
        asked += [(variable.name, variable, None) for variable in card.variables if variable.trials]
    queries: list[Query] = []
    for name, variable, x in asked:
        if conditions and variable.trials:
            queries += map(Query, repeat(variable.name), new_trials(card, shared if x is None else x))
        elif x is None and variable.covariates:
            raise InvalidInput(f"say where, such as {name}=[...] with values of {variable.covariates[0].name}", name)
        else:
            queries += [Query(variable.name, each) for each in ([None] if x is None else _locations(variable, x))]
    return queries


def to_numbers(given: Any, field: str) -> NDArray[np.float64]:
    """What is missing becomes NaN."""
    return numbers_of(array_of(given, field), field)


def to_bounds(given: Any) -> list[tuple[float, float]] | None:
    """One pair for each covariate; a lone pair stands for itself."""
    if given is None:
        return None
    pairs = np.atleast_2d(to_numbers(given, "bounds"))
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise InvalidInput("give one (low, high) for each input, such as [(0, 1), (-5, 5)]", "bounds")
    return [(low, high) for low, high in pairs.tolist()]


def to_places(given: Any, field: str) -> list[Place]:
    """One number, or one row of numbers, for each place."""
    x = np.atleast_1d(to_numbers(given, field))
    if x.ndim > 2:
        raise InvalidInput(f"this has the shape {x.shape}; give one row for each point", field)
    places: list[Place] = x.tolist()
    return places


def find_variables(card: Card, name: str) -> list[Variable]:
    """The variable of this name, or the parts of the vector."""
    if isinstance(name, str) and (found := card.named.get(name)):
        return found
    names = [v.name for v in card.variables] + [c.name for c in _conditions(card)]
    hint = did_you_mean(name, names, form=repr)
    raise InvalidInput(f"{card.name} has no such variable; it has {listed(names)}.{hint}", str(name))


def _conditions(card: Card) -> tuple[Covariate, ...]:
    return covariates_of(card.variables) if card.takes_table else ()


def _tokens_of(variable: Variable, given: Any) -> Iterator[Token]:
    name = variable.name
    if isinstance(given, Prior) or is_prior(given) or (isinstance(given, Mapping) and variable.role != "data"):
        with errors.named(name):
            prior = as_prior(given)
        yield Token(name, prior=prior)
    elif not variable.covariates:
        values = column_of(variable, given)
        if variable.role != "data" and len(values) != 1:
            raise InvalidInput(
                "give one value, or a prior such as amortix.Prior(interval=(low, high)) or Prior(draws=...)", name
            )
        yield from map(Token, repeat(name), repeat(None), values)
    elif not isinstance(given, tuple | list) or len(given) != 2 or _only_looks_paired(given):
        raise InvalidInput(f"give a pair of columns: {name}=({variable.covariates[0].name}, values)", name)
    elif any(isinstance(column, set | frozenset) for column in given):
        raise InvalidInput("a set has no order to pair x and the values by; give lists", name)
    else:
        check_rows_agree(given[0], given[1], name)
        values = column_of(variable, given[1])
        places = _locations(variable, given[0], len(values))
        if len(places) != len(values):
            raise InvalidInput(f"there are {len(places)} values of x for {len(values)} of {name}", name)
        yield from map(Token, repeat(name), places, values)


def _is_one_number_each(parts: Sequence[Variable], given: Any) -> bool:
    """Whether a vector of data can be read as one array."""
    if type(given) is np.ndarray:
        is_numbers = given.shape == (len(parts),) and given.dtype.kind in "fiu"
    else:
        is_numbers = type(given) is list and len(given) == len(parts) and set(map(type, given)) <= {float, int}
    return is_numbers and parts[0].role == "data" and not parts[0].covariates and not any(v.labels for v in parts)


def _is_left_out(variable: Variable, part: object) -> bool:
    return part is None or (variable.role != "data" and part is np.ma.masked)


def _only_looks_paired(given: Sequence[Any]) -> bool:
    """A list of two bare values, or of two points from `zip(x, values)`, has the shape of a pair of columns."""
    are_points = all(isinstance(point, tuple) and len(point) == 2 for point in given)
    return isinstance(given, list) and (are_points or all(map(np.isscalar, given)))


def _locations(variable: Variable, given: Any, expected: int | None = None) -> list[Location]:
    x = to_numbers(given, f"x of {variable.name}")
    if x.ndim > 2:
        raise InvalidInput(f"x has the shape {x.shape}; give one row for each point", variable.name)
    needed = sum(not covariate.optional for covariate in variable.covariates)
    one_point = x.ndim == 1 and x.size > 1 and (needed > 1 or (expected == 1 and len(variable.covariates) > 1))
    locations: list[Location] = (x[None] if one_point else np.atleast_1d(x)).tolist()
    return locations
