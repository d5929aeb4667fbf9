"""Whether simulations are what their declaration says. A wrong table would teach confident wrong answers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.schema import Schema
from amortix.spec.arrays import LARGEST, NO_VALUE, Floats, as_floats, unmasked
from amortix.spec.bounds import snap
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput
from amortix.spec.multivariate import SUM_TOLERANCE
from amortix.spec.scores import FARTHEST_SCORE, special
from amortix.spec.transforms import range_of, to_unit
from amortix.spec.variables import Bounds, Covariate, Variable, base_name

FEWEST_ROWS = 100
# A table that does come from the default prior fails each check about once in ten million times.
UNIFORM_LIMIT, CORRELATION_LIMIT = 2.9, 5.4
# The largest distance from uniform is blind to the tails, so the draws beyond these quantiles are counted too.
TAILS, TAIL_LIMIT = np.array([1e-2, 1e-3, 1e-4, 1e-6]), 1e-8
# A setting's values may leave no gap wider than this share of its range.
WIDEST_GAP = 0.25

_NOT_AS_DECLARED = "it does not depend on the vector's other parts as their multivariate prior says"


def as_numbers(variable: Variable | Covariate, given: Any) -> Floats:
    """Labels become their positions, and what is missing NaN. Where the labels are numbers, a number is a label.

    A latent or setting that rounding put just outside its bounds is moved onto them.
    """
    try:
        if variable.labels:
            return _positions(variable.labels, given)
        numbers = as_floats(given)
        if isinstance(variable, Covariate):
            return variable.rounded(numbers)
        return snap(numbers, *bounds) if (bounds := _range(variable)) else numbers
    except KeyError as error:
        raise InvalidInput(f"{error} is no label; use {', '.join(variable.labels or ())}", variable.name) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"this is no array of numbers: {str(error)[:200]}", variable.name) from None


def mark_outcomes(outputs: Sequence[Floats]) -> NDArray[np.bool_]:
    """Makes each NaN of independent rows [simulations, rows] an outcome. Returns which simulations failed.

    Those are the ones with an infinity, and they become NaN throughout.
    """
    failed = np.any([np.isinf(values).any(1) for values in outputs], 0)
    for values in outputs:
        np.fmin(values, NO_VALUE, out=values)
        values[failed] = np.nan
    return np.asarray(failed)


def check_rows(schema: Schema, rows: Floats, failed: bool = False) -> None:
    """Every number is one that its variable can take."""
    for variable, column in zip(schema.parameters, rows.T, strict=False):
        _refuse(variable.name, _legal(variable, column), column, _allowed(variable))
    for parts in Dependence(schema.parameters).shares:
        sums = rows[:, parts].sum(1)
        name = base_name(schema.parameters[parts[0]].name)
        _refuse(name, np.abs(sums - 1) <= SUM_TOLERANCE, sums, "parts whose sum is 1, as under its dirichlet prior")
    if failed:
        return
    observed = np.zeros(len(rows), bool)
    trials = schema.trials
    for variable, values, x in schema.series(rows):
        present = ~np.isnan(values)
        observed |= present.any(1)
        legal = _legal(variable, values) | ~present
        if variable.nan_is_outcome:
            legal |= values == NO_VALUE
        if not legal.all():
            example = schema.show(rows[np.argmin(legal.all(1))])
            _refuse(
                variable.name, legal, values, f"{_allowed(variable)} (it came from {example}){schema.order_of_outputs}"
            )
        for d, covariate in enumerate(() if trials else variable.covariates):
            # Where the simulations share their places, the first says all.
            is_shared = (x[..., d] == x[:1, :, d]).all()
            _check_covariate(covariate, x[:1, present.any(0), d] if is_shared else x[..., d][present])
    for d, covariate in enumerate(schema.covariates if trials else (), len(schema.data)):
        _check_covariate(covariate, schema.table(rows)[..., d])
    if not observed.all():
        raise InvalidInput("a simulation that has not failed needs an observation", "rows")


def _check_covariate(covariate: Covariate, x: Floats) -> None:
    low, high = covariate.bounds or (-LARGEST, LARGEST)
    _refuse(covariate.name, (x >= low) & (x <= high), x, f"numbers from {low:.6g} to {high:.6g}")
    if covariate.values:
        _refuse(covariate.name, np.isin(x, covariate.values), x, "the values that it declares")
    if covariate.labels:
        _refuse(covariate.name, x == np.floor(x), x, f"one of {', '.join(covariate.labels)}, or its position")


def check_prior(schema: Schema, parameters: Floats) -> None:
    """Answers and runtime priors both rest on latents that were drawn from the default prior, failed ones too."""
    rng = np.random.default_rng(0)
    count = len(parameters)
    if count < FEWEST_ROWS or not schema.parameters:
        return
    units = np.array([to_unit(v, column, rng) for v, column in zip(schema.parameters, parameters.T, strict=True)])
    for variable, unit, column in zip(schema.parameters, np.sort(units), parameters.T, strict=True):
        if variable.role == "setting":
            if np.diff(unit, prepend=0, append=1).max() > WIDEST_GAP:
                raise InvalidInput(
                    "the simulations leave much of this setting's range out; narrow its bounds, "
                    "or declare the few values that were used as labels",
                    variable.name,
                )
        elif variable.prior:
            # Where rounding put values onto an end of the support, that tail cannot be judged.
            rounded = np.isin(_range(variable) or (), column) & (variable.type == "continuous")
            if not (_is_uniform(unit) and (_has_its_tails(unit) | rounded).all()):
                raise InvalidInput(
                    f"this latent was not drawn from its declared prior, {variable.prior}; correct that, "
                    "or keep failed simulations in as NaN",
                    variable.name,
                )
        elif not _is_uniform(unit):
            raise InvalidInput(
                f"this latent was not drawn uniformly over its {'labels' if variable.labels else 'bounds'} on a "
                f"{variable.scale} scale; correct its bounds or log=, keep failed simulations in as NaN, "
                "or declare the distribution that it was drawn from, with prior=",
                variable.name,
            )
    dependence = Dependence(schema.parameters)
    for var in dependence.parts:
        # Each part's quantile given those before it is uniform, and independent of all else.
        levels = dependence.to_unit(var, parameters)
        units[var] = rng.random(count) if levels is None else levels
        if not _is_uniform(np.sort(units[var])):
            raise InvalidInput(_NOT_AS_DECLARED, schema.parameters[var].name)
    standard = _standard(units)
    for i, j in np.argwhere(np.triu(np.abs(standard @ standard.T) / count**0.5 > CORRELATION_LIMIT, 1)):
        first, second = schema.parameters[i], schema.parameters[j]
        if i in dependence and base_name(first.name) == base_name(second.name):
            raise InvalidInput(_NOT_AS_DECLARED, second.name)
        if "latent" in (first.role, second.role):
            raise InvalidInput(
                f"it is correlated with {second.name}; latents must be drawn independently of all else, "
                "so declare independent ones, such as a ratio, or a vector with a multivariate prior",
                first.name,
            )


def check_design(schema: Schema, rows: Floats) -> None:
    """A model would read a latent off places that depend on it, whatever the values there."""
    rng = np.random.default_rng(0)
    latents = [(v, column) for v, column in zip(schema.parameters, rows.T, strict=False) if v.role == "latent"]
    units = np.array([to_unit(*each, rng) for each in latents]).reshape(len(latents), len(rows))
    for variable, _, x in islice(schema.series(rows), 1 if schema.trials else None):
        if not latents or np.array_equal(x, np.broadcast_to(x[:1], x.shape), equal_nan=True):
            continue
        for covariate, own in zip(variable.covariates, np.moveaxis(x, 2, 0), strict=True):
            count = np.isfinite(own).sum(1)
            if (kept := count > 0).sum() < FEWEST_ROWS:
                continue
            mean = np.nanmean(own[kept], 1)
            design = _standard(np.array([count[kept], mean, np.nanstd(own[kept], 1)]))
            # A latent's distance from its middle is uniform too.
            sums = np.abs(_standard(np.array([units, np.abs(units - 0.5)])[..., kept]) @ design.T).max((0, 2))
            if sums.max() > CORRELATION_LIMIT * len(mean) ** 0.5:
                raise InvalidInput(
                    f"its values or their number depend on the latent {latents[sums.argmax()][0].name}, which a model "
                    "would then read off them; choose them independently of the latents and of earlier results",
                    covariate.name,
                )


def _standard(values: Floats) -> Floats:
    """Along the last axis. What is constant but for rounding becomes about 0."""
    least = 1e-9 * np.abs(values).max(-1, keepdims=True) + 1e-300
    return np.asarray((values - values.mean(-1, keepdims=True)) / np.maximum(values.std(-1, keepdims=True), least))


def _is_uniform(ordered: Floats) -> bool:
    count = len(ordered)
    return bool(np.abs(ordered - (np.arange(count) + 0.5) / count).max() * count**0.5 <= UNIFORM_LIMIT)


def _has_its_tails(ordered: Floats) -> NDArray[np.bool_]:
    """Below and above: neither too many draws far out, nor too few."""
    count = len(ordered)
    beyond = np.array([np.searchsorted(ordered, TAILS), count - np.searchsorted(ordered, 1 - TAILS)])
    chances = np.minimum(special().bdtr(beyond, count, TAILS), special().bdtrc(beyond - 1, count, TAILS))
    return np.asarray(chances.min(1) > TAIL_LIMIT)


def _range(variable: Variable) -> Bounds | None:
    """Of a latent or a setting. A large table may have a draw beyond the model's own range."""
    return None if variable.role == "data" else range_of(variable, FARTHEST_SCORE)


def _positions(labels: Sequence[str], given: Any) -> Floats:
    places: dict[Any, float] = {label: place for place, label in enumerate(labels)}
    if (
        type(given) is np.ndarray
        and given.dtype.kind in "UO"
        and (found := _plain_positions(places, given)) is not None
    ):
        return found
    array = unmasked(given)
    if array.dtype == bool and (words := [label.lower() for label in labels]) in (["true", "false"], ["false", "true"]):
        return np.where(array, float(words.index("true")), float(words.index("false")))
    with suppress(ValueError), np.errstate(over="ignore"):
        numbers = {float(label): place for label, place in places.items()}
        places |= numbers | (
            {float(np.float32(n)): place for n, place in numbers.items()} if array.dtype == "f4" else {}
        )
    is_text = array.dtype.kind in "US" or (array.dtype == object and any(isinstance(n, str) for n in array.flat))
    if array.dtype.kind in "mMc" or (not is_text and len(places) == len(labels)):
        return as_floats(array)
    # NumPy turns NaN into text beside labels.
    places.setdefault("nan", np.nan)
    items, item = np.unique(array, return_inverse=True) if array.dtype != object else (array.ravel(), slice(None))
    positions = [np.nan if each != each else places[each] for each in items.tolist()]
    return np.array(positions, np.float64)[item].reshape(array.shape)


def _plain_positions(places: dict[Any, float], array: NDArray[Any]) -> Floats | None:
    """Quickly, if all are labels or the usual signs of none."""
    known = places | {None: np.nan, np.nan: np.nan}
    found = np.fromiter(map(known.get, array.ravel().tolist(), repeat(-1.0)), np.float64, array.size)
    return None if (found < 0).any() else found.reshape(array.shape)


def _legal(variable: Variable, values: Floats) -> NDArray[np.bool_]:
    low, high = (0.0 if variable.type == "count" else -LARGEST), LARGEST
    if variable.labels:
        low, high = 0, len(variable.labels) - 1
    elif bounds := _range(variable):
        low, high = bounds
    legal = (values >= low) & (values <= high)
    if variable.type != "continuous":
        return np.asarray(legal & (values == np.floor(values)))
    return legal & (values > 0) if variable.scale == "log" else legal


def _allowed(variable: Variable) -> str:
    if variable.labels:
        return f"one of {', '.join(variable.labels)}, or its position"
    kind = "whole numbers" if variable.type == "count" else "numbers"
    if bounds := _range(variable):
        source = f", as its prior {variable.prior} gives" if variable.prior else ""
        return f"{kind} from {bounds[0]:.6g} to {bounds[1]:.6g}{source}"
    if variable.type == "count":
        return "whole numbers from 0 up"
    return "numbers above 0, or leave log=True out" if variable.scale == "log" else f"numbers within {LARGEST:g} of 0"


def _refuse(name: str, legal: NDArray[np.bool_], values: Floats, allowed: str) -> None:
    if not legal.all():
        raise InvalidInput(f"{values[~legal][0]:.10g} does not work; use {allowed}", name)
