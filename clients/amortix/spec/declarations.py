"""A list of variables as a user declares it: its limits, its vectors and its covariates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from amortix.spec.arrays import LARGEST, Floats
from amortix.spec.errors import InvalidInput, named
from amortix.spec.multivariate import joint_of
from amortix.spec.scores import scores_of
from amortix.spec.variables import MOST_TRIALS, Covariate, Variable, base_name

Declared = Iterable[Variable | Sequence[Variable]]

MOST_VARIABLES, MOST_COVARIATES, MOST_LABELS = 128, 8, 256
# Latents and settings of a simulator. One that a network is trained on has up to MOST_VARIABLES.
MOST_PARAMETERS = 512
MOST_LISTED = 64
MOST_POINTS, MOST_OBSERVATIONS, MOST_JOINT = 16_384, 512, 128
# Data that need no attention may have so many values, and a fixed shape as many variables.
MOST_VALUES = 4096
# Of a table: its rows times its outputs and covariates.
MOST_CELLS = 200_000

# How a network reads a context: all of a fixed shape as one token, independent rows pooled, or by attention.
Encoder = Literal["attention", "fixed", "pooled"]


def flatten(declared: Declared, stored: bool = True) -> tuple[Variable, ...]:
    """Unless they are of `stored` simulations, they may leave ranges to each context."""
    variables: tuple[Any, ...] = tuple(
        part for each in declared for part in (each if isinstance(each, list | tuple) else [each])
    )
    if strange := [each for each in variables if not isinstance(each, Variable)]:
        raise InvalidInput(f"{strange[0]!r:.80} is no variable; use latent, setting, data or vector", "variables")
    check_variables(variables)
    if stored:
        check_storable(variables)
    return variables


def check_storable(variables: Sequence[Variable]) -> None:
    for variable in variables:
        if variable.any_units or variable.optimum_of or any(c.optional for c in variable.covariates):
            raise InvalidInput(
                "any_units, optimum_of and optional covariates are for a simulator that runs where it trains, "
                "and not for a dataset, a pool or an upload",
                variable.name,
            )


def covariates_of(variables: Sequence[Variable]) -> tuple[Covariate, ...]:
    return next((v.covariates for v in variables if v.covariates), ())


def most_trials(variables: Sequence[Variable]) -> int:
    """0 unless the data were declared as `trials`."""
    return next((v.trials for v in variables if v.trials), 0)


def by_name(variables: Sequence[Variable]) -> dict[str, list[Variable]]:
    """A vector's parts under its one name."""
    groups: dict[str, list[Variable]] = {}
    for variable in variables:
        groups.setdefault(base_name(variable.name), []).append(variable)
    return groups


def some_of(data_sets: Iterable[object], total: int) -> str:
    names = list(map(str, data_sets))
    return f"{len(names)} of {total} data sets ({', '.join(names[:10])}{', ...' * (len(names) > 10)})"


def listed(names: Iterable[str]) -> str:
    """For a message. A long vector is its first and last part."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(base_name(name), []).append(name)
    shown = [f"{parts[0]} to {parts[-1]}" if len(parts) > 8 else ", ".join(parts) for parts in groups.values()]
    return ", ".join(shown[:MOST_LISTED]) + f" and {len(shown) - MOST_LISTED} more" * (len(shown) > MOST_LISTED)


def as_arguments(variables: Sequence[Variable], columns: Mapping[str, Floats]) -> dict[str, Any]:
    """As a user's function takes them: floats, whole numbers or labels, with a vector's parts on the first axis."""
    parts = {v.name: as_declared(v, columns[v.name]) for v in variables}
    return {
        name: parts[name] if name in parts else np.stack([parts[v.name] for v in group])
        for name, group in by_name(variables).items()
    }


def one_draw(arguments: Mapping[str, Any], draw: int) -> dict[str, Any]:
    """Of `as_arguments`, as a function that is not vectorized takes them."""
    return {name: array[:, draw] if array.ndim > 1 else array[draw].item() for name, array in arguments.items()}


def as_declared(declared: Variable | Covariate, values: Floats) -> NDArray[Any]:
    if declared.labels:
        return np.array(declared.labels).take(values.astype(np.int64))
    return values.astype(np.int64 if isinstance(declared, Variable) and declared.type == "count" else np.float64)


def encoder_of(variables: Sequence[Variable], points: Sequence[int]) -> Encoder:
    """The one that suits simulations with so many `points` of each data variable."""
    data = [v for v in variables if v.role == "data"]
    if most_trials(data):
        return "pooled"
    grid = math.prod(len(c.values) for c in covariates_of(data))
    fills_grid = all(v.repeats == 1 and n == (grid if v.covariates else 1) for v, n in zip(data, points, strict=True))
    if any(v.any_units or v.optimum_of for v in variables):
        return "attention"
    if fills_grid:
        return "fixed" if sum(points) <= MOST_VALUES else "attention"
    is_table = not covariates_of(data) and len(set(points)) == 1 and all(v.repeats != 1 for v in data)
    return "pooled" if is_table else "attention"


def most_observations(variables: Sequence[Variable], points: Sequence[int]) -> int:
    in_rows = min(MOST_TRIALS * len(points), MOST_CELLS)
    return {"attention": MOST_OBSERVATIONS, "fixed": MOST_VALUES, "pooled": in_rows}[encoder_of(variables, points)]


def check_variables(variables: Sequence[Variable]) -> None:
    covariates = covariates_of(variables)
    labels = sum(len(v.labels) for v in variables) + sum(len(c.labels or ()) for c in covariates)
    data = sum(v.role == "data" for v in variables)
    is_large = len(variables) - data > MOST_PARAMETERS or data > MOST_VALUES
    if is_large or len(covariates) > MOST_COVARIATES or labels > MOST_LABELS:
        most = (
            f"{MOST_PARAMETERS} latents and settings, {MOST_VALUES} data variables, {MOST_COVARIATES} covariates "
            f"and {MOST_LABELS} labels"
        )
        raise InvalidInput(f"a declaration has at most {most}", "variables")
    if not data:
        raise InvalidInput("declare at least one data variable", "variables")
    _check_trials(variables)
    _check_calendar(variables)
    groups = by_name(variables)
    for name, parts in groups.items():
        if [v.name for v in parts] not in ([name], [f"{name}[{i}]" for i in range(len(parts))]):
            raise InvalidInput("this name is declared twice, or its parts are not numbered from 0 in order", name)
        if len({(v.role, v.covariates, v.trust) for v in parts}) > 1:
            raise InvalidInput("a vector's parts must be alike: all latents, all settings or all data", name)
        with named(name):
            _check_priors(parts)
    if len({*groups, *(c.name for c in covariates)}) != len(groups) + len(covariates):
        raise InvalidInput("each covariate needs a name of its own", "variables")
    for variable in variables:
        if variable.covariates not in ((), covariates):
            raise InvalidInput("data that have covariates must all have the same ones", variable.name)
        pairs = zip(variable.covariates, covariates, strict=False)
        if any(c is not first and c.replicated != first.replicated for c, first in pairs):
            raise InvalidInput("data that have covariates must all list each value equally often", variable.name)
        ranges = [variable.bounds, *(c.bounds for c in variable.covariates)]
        if any(abs(end) > LARGEST for bounds in ranges for end in bounds or ()):
            raise InvalidInput(f"bounds must lie within {LARGEST:g} of 0; use other units", variable.name)
        if variable.fewer_repeats and not (variable.covariates and all(c.values for c in variable.covariates)):
            raise InvalidInput("only data at fixed values of covariates have fewer_repeats", variable.name)
        if bool(variable.labels) != (variable.type == "categorical") or variable.repeats < 0:
            raise InvalidInput("only a category has labels, and repeats cannot be negative", variable.name)


def _check_calendar(variables: Sequence[Variable]) -> None:
    covariates = covariates_of(variables)
    if any(c.span for c in covariates) and (len(covariates) > 1 or any(v.any_units or v.optimum_of for v in variables)):
        raise InvalidInput("a covariate with a span is the only one, and takes no any_units or optimum_of", "variables")
    settings = {v.name: v.labels for v in variables if v.role == "setting"}
    for v in variables:
        periods = settings.get(v.covers or "") or [""]
        if v.covers and not (any(c.span for c in v.covariates) and all(n.isdecimal() and int(n) for n in periods)):
            raise InvalidInput('covers needs a covariate with a span, and a setting with labels like "1", "7"', v.name)


def _check_trials(variables: Sequence[Variable]) -> None:
    most = most_trials(variables)
    covariates = covariates_of(variables)
    if not most:
        if labelled := [c.name for c in covariates if c.labels]:
            raise InvalidInput("only a condition of trials has labels; use amortix.trials(..., given=...)", labelled[0])
        return
    for v in variables:
        if (v.trials, v.covariates, v.repeats) != ((most, covariates, 0) if v.role == "data" else (UNSET, (), 0)):
            raise InvalidInput(
                "a model of trials has no series, single values or other trials beside them; make this an output "
                "of the same trials, or a setting if it is known",
                v.name,
            )
        if v.any_units or v.optimum_of:
            raise InvalidInput("a model of trials takes neither any_units nor optimum_of", v.name)
    if unbounded := [c.name for c in covariates if c.optional or not c.bounds]:
        raise InvalidInput("a condition of trials has bounds, values or labels, and is not optional", unbounded[0])
    columns = sum(v.role == "data" for v in variables) + len(covariates)
    if not 1 <= most <= (fitting := min(MOST_TRIALS, MOST_CELLS // columns)):
        raise InvalidInput(f"a table of {columns} columns has up to {fitting} trials", "most")


def _check_priors(parts: Sequence[Variable]) -> None:
    """Of a vector, or of one variable. They may have come as JSON."""
    first = parts[0].prior
    if first and first.is_multivariate:
        joint = joint_of(first)
        if joint.size != len(parts):
            raise InvalidInput(f"its prior has {joint.size} parts; declare it as vector(latent(...), {joint.size})")
        if any(v.prior not in (first, joint.marginal(part)) for part, v in enumerate(parts)):
            raise InvalidInput("each later part needs the first one's multivariate prior, or its own marginal of that")
    elif any(v.prior and v.prior.is_multivariate for v in parts):
        raise InvalidInput("a multivariate prior is declared on a vector's first part")
    for part in parts:
        if part.prior:
            scores_of(part.marginal)
            kind = "count" if part.marginal.is_discrete else "continuous"
            if part.type != kind:
                raise InvalidInput(f"under the prior {part.prior}, its type is {kind}")
