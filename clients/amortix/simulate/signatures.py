"""What a simulator's function takes and returns, held against its declaration."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from amortix.simulate.designs import is_grid
from amortix.spec.declarations import (
    by_name,
    covariates_of,
    most_trials,
)
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable


def is_returned(variable: Variable, variables: Sequence[Variable]) -> bool:
    """An optimum's value in any units has no prior to be drawn from, so the function gives it."""
    return variable.bounds is None and any(variable.optimum_of == v.name for v in variables)


def arguments_of(function: Callable[..., Any], variables: tuple[Variable, ...], adaptive: bool) -> list[str]:
    given = by_name([v for v in variables if v.role != "data" and not is_returned(v, variables)])
    covariates = () if adaptive else covariates_of(variables)
    if adaptive and "experiment" in (*given, *(c.name for c in covariates_of(variables))):
        raise InvalidInput("with an adaptive_design this name is taken; choose another", "experiment")
    needed = [*given, *(c.name for c in covariates), *["experiment"] * adaptive]
    offered = list(dict.fromkeys([*needed, "rng", "size"]))
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            return offered
        if name not in offered and parameter.default is parameter.empty:
            raise InvalidInput(
                f"the function takes this, but it is not declared; it may take {', '.join(offered)}", name
            )
    if unused := [name for name in needed if name not in parameters and not _on_grid(name, variables)]:
        raise InvalidInput("this is declared, so the function must take an argument of this name", unused[0])
    if most_trials(variables) and not covariates and "size" not in parameters.keys() - given:
        raise InvalidInput("trials without given= need the function to take this, their number", "size")
    for covariate in (c for v in variables for c in v.covariates if not adaptive):
        if covariate.name not in parameters:
            covariate.check_order("have the function take it as an argument")
    return [name for name in offered if name in parameters]


def _on_grid(name: str, variables: tuple[Variable, ...]) -> bool:
    covariates = covariates_of(variables)
    return is_grid(covariates) and not most_trials(variables) and name in (c.name for c in covariates)


def outputs_of(groups: Mapping[str, list[Variable]], result: Any) -> Iterator[tuple[str, Any]]:
    """Each name, with what the function returned for each of its parts."""
    if not isinstance(result, Mapping):
        values = [result] if len(groups) == 1 else result if isinstance(result, tuple) else ()
        result = dict(zip(groups, values, strict=True)) if len(values) == len(groups) else {}
    for name, parts in groups.items():
        if name not in result:
            raise InvalidInput(f"the function must return {', '.join(groups)}, in a tuple or a dict", name)
        given = [result[name]] if parts[0].name == name else result[name]
        if not np.iterable(given) or len(given := given if type(given) is np.ndarray else list(given)) != len(parts):
            raise InvalidInput(f"the function must return its {len(parts)} parts, on the first axis", name)
        yield name, given
