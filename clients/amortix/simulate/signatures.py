"""What a simulator's function takes and returns, held against its declaration."""

from __future__ import annotations

import dis
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from amortix.simulate.designs import is_grid
from amortix.simulate.hints import described
from amortix.spec.declarations import (
    by_name,
    covariates_of,
    listed,
    most_trials,
)
from amortix.spec.errors import InvalidInput, closest, did_you_mean
from amortix.spec.variables import Variable

NAMES_OF_RNG = ("seed", "random_state", "random", "generator", "gen", "rs", "key", "rng_key", "prng")
# Two words this alike are taken for one of them and a slip.
ALIKE = 0.8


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
                _not_offered(name, [each for each in offered if each not in parameters], offered, variables), name
            )
        if name in offered and parameter.kind == parameter.POSITIONAL_ONLY:
            raise InvalidInput("the function is given its arguments by name, so leave the / out of its signature", name)
    if unused := [name for name in needed if name not in parameters and not _on_grid(name, variables)]:
        raise InvalidInput(
            f"this is declared, so the function must take an argument of this name; it takes "
            f"{', '.join(parameters) or 'none'}.{did_you_mean(unused[0], parameters.keys() - set(offered))}",
            unused[0],
        )
    if most_trials(variables) and not covariates and "size" not in parameters.keys() - given:
        raise InvalidInput("trials without given= need the function to take this, their number", "size")
    for covariate in (c for v in variables for c in v.covariates if not adaptive):
        if covariate.name not in parameters:
            covariate.check_order("have the function take it as an argument")
    return [name for name in offered if name in parameters]


def _not_offered(name: str, untaken: Sequence[str], offered: Sequence[str], variables: Sequence[Variable]) -> str:
    if name in by_name(variables):
        return "this is what the function returns, so leave it out of its arguments"
    fix = did_you_mean(name, untaken)
    if name.lower() in NAMES_OF_RNG:
        fix = " Name it rng, which is a seeded NumPy Generator."
    elif not fix and untaken[0:1] not in ([], ["rng"], ["size"]):
        fix = " Each latent, setting and covariate is an argument of its own, under its declared name."
    fix = fix or " Declare it as a latent or a setting, or give it a default."
    return f"the function takes this, but it is not declared; it may take {', '.join(offered)}.{fix}"


def check_order(function: Callable[..., Any], outputs: Sequence[str]) -> None:
    """A function that ends in `return b, a` for the outputs a and b would have them swapped without a sign."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    names: list[Any] = []
    for step, following in itertools.pairwise(dis.get_instructions(code) if code and len(outputs) > 1 else ()):
        if step.opname in ("BUILD_TUPLE", "BUILD_LIST") and following.opname == "RETURN_VALUE":
            returned = names[-len(outputs) :]
            if step.arg == len(outputs) and returned != list(outputs) and sorted(returned) == sorted(outputs):
                raise InvalidInput(
                    f"the function returns {', '.join(returned)}, and its data are declared in the order "
                    f"{', '.join(outputs)}; return them so, or as a dict",
                    next(name for name, own in zip(outputs, returned, strict=True) if name != own),
                )
        is_load = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
        names = [*names, *np.ravel(step.argval).tolist()] if is_load else []


def ignored_places(function: Callable[..., Any], variables: tuple[Variable, ...]) -> Iterator[str]:
    """Fixed places need not be taken, so an argument that was meant for them would keep its default."""
    parameters = inspect.signature(function).parameters
    declared = {*by_name(variables), *(c.name for c in covariates_of(variables)), "rng", "size"}
    for covariate in covariates_of(variables):
        for name in sorted(parameters.keys() - declared) if covariate.name not in parameters else ():
            default = parameters[name].default
            is_row = isinstance(default, list | tuple | range) or getattr(default, "ndim", 0) == 1
            if default is inspect.Parameter.empty or (
                is_row and np.array_equal(np.array(default, object), covariate.values)
            ):
                continue
            if fix := did_you_mean(name, [covariate.name], 0.6 if is_row else ALIKE):
                yield f"{name} is not declared, so it always has its default.{fix}"


def false_labels(function: Callable[..., Any], variables: tuple[Variable, ...]) -> Iterator[str]:
    """A comparison with a constant that is no label raises nothing, and always comes out the same way."""
    labels = {name: tuple(parts[0].labels) for name, parts in by_name(variables).items() if parts[0].labels}
    labels |= {c.name: tuple(c.labels) for c in covariates_of(variables) if c.labels}
    every = {label: name for name, own in labels.items() for label in own}
    code = getattr(inspect.unwrap(function), "__code__", None)
    for subject, constant in _comparisons(code) if code and labels else ():
        if subject not in labels or subject not in inspect.signature(function).parameters:
            # It may be one entry of the argument, or have another name by now.
            if not isinstance(constant, str) or constant in every:
                continue
            subject = next((name for label, name in every.items() if closest(constant, [label], ALIKE)), "")
        if subject and constant not in labels[subject]:
            yield (
                f"{subject} is compared with {constant!r}, which it never is: it comes as one of the strings "
                f"{', '.join(map(repr, labels[subject]))}.{did_you_mean(constant, labels[subject])}"
            )


def _comparisons(code: CodeType) -> Iterator[tuple[str, Any]]:
    """The constants of `==`, `!=` and `in`, each with the other side's name if that is never assigned to."""
    steps = list(dis.get_instructions(code))
    assigned = {name for step in steps if step.opname.startswith("STORE_") for name in np.ravel(step.argval)}
    for *sides, step in zip(steps, steps[1:], steps[2:], strict=False):
        is_equality = step.opname == "COMPARE_OP" and step.argval in ("==", "!=")
        for other, own in (sides, sides[::-1]) if is_equality or step.opname == "CONTAINS_OP" else ():
            is_several = isinstance(own.argval, tuple | frozenset)
            if own.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and is_several != is_equality:
                is_name = "LOAD_FAST" in other.opname or other.opname == "LOAD_DEREF"
                name = str(np.ravel(other.argval)[-1]) if is_name else ""
                for constant in own.argval if is_several else [own.argval]:
                    if constant is not None and (is_name or own is sides[1]):
                        yield "" if name in assigned else name, constant
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (("" if n in assigned or n in inner.co_varnames else n, c) for n, c in _comparisons(inner))


def _on_grid(name: str, variables: tuple[Variable, ...]) -> bool:
    covariates = covariates_of(variables)
    return is_grid(covariates) and not most_trials(variables) and name in (c.name for c in covariates)


def outputs_of(groups: Mapping[str, list[Variable]], result: Any) -> Iterator[tuple[str, Any]]:
    """Each name, with what the function returned for each of its parts."""
    if type(result) is not dict:
        result = _by_name(groups, result)
    for name, parts in groups.items():
        if name not in result:
            close = closest(name, [str(key) for key in result if key not in groups])
            fix = f"rename {close} to {name}" if close else f"add {name}"
            returned = listed(map(str, result)) or "an empty dict"
            raise InvalidInput(f"the function must return {listed(groups)}, and it returned {returned}; {fix}", name)
        given = [result[name]] if parts[0].name == name else result[name]
        if not np.iterable(given) or len(given := given if type(given) is np.ndarray else list(given)) != len(parts):
            is_last = np.shape(given)[1:][-1:] == (len(parts),) if type(given) is np.ndarray else False
            fix = "move them there with np.moveaxis(values, -1, 0)" if is_last else "correct that, or the vector's size"
            raise InvalidInput(
                f"the function must return its {len(parts)} parts, on the first axis, "
                f"and gave {described(given)}; {fix}",
                name,
            )
        yield name, given


def _by_name(groups: Mapping[str, list[Variable]], result: Any) -> Mapping[Any, Any]:
    """What has names is read by those: a mapping, a data frame or its row, a named tuple. The rest is read in order."""
    if type(result) not in (tuple, np.ndarray):
        if isinstance(result, Mapping):
            return result
        named = result._asdict() if hasattr(result, "_asdict") else result
        keys = list(named.keys()) if hasattr(named, "keys") else []
        if all(name in keys for name in groups) or (len(groups) > 1 and keys and not isinstance(result, tuple)):
            return {key: named[key] for key in keys}
    if len(groups) == 1:
        return dict.fromkeys(groups, result)
    if not isinstance(result, tuple | list) or len(result) != len(groups):
        raise InvalidInput(
            f"the function must return {listed(groups)}, and it returned {described(result)}; "
            f"give {len(groups)} separate outputs, as a tuple in that order or as a dict",
            next(iter(groups)),
        )
    return dict(zip(groups, result, strict=True))
