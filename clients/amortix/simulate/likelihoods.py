"""A user's log likelihood, called with the names that the model uses."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats, as_floats
from amortix.spec.declarations import as_arguments, as_declared, by_name, covariates_of, one_draw
from amortix.spec.errors import InvalidInput, RefinementFailed
from amortix.spec.space import Space
from amortix.spec.variables import Covariate, Variable
from amortix.spec.weights import divergence
from amortix.spec.wire import Series

# The log likelihood of one context's observations, under each row of latents and settings.
Score = Callable[[Mapping[str, Floats]], Floats]
# A vectorized function gets so many draws at once that it has up to this many terms.
CALL_TERMS = 2**20
# A value beyond any that a likelihood takes to be certain.
FAR = 2.0**40


class Likelihood:
    """The log likelihood of a context's observations, with every constant kept. Calling it calls the function.

    Args:
        function: It is given what it names: latents and settings as a simulator gets them, each output's observed
            values, and their covariates. It returns a number, or one for each observation; -inf means impossible.
            Paired outputs come row for row, with NaN where a row lacks a number or its outcome is NaN.
            An output that was not observed at all is an empty array.
        vectorized: It gets latents and settings as [draws, 1], and returns [draws] or [draws, observations].
        takes_missing: It takes a missing count as NaN and a missing label as None. Otherwise those are refused, since
            comparisons pass over them unnoticed.
    Example:
        amortix.Likelihood(lambda mu, log_sigma, y: stats.norm.logpdf(y, mu, np.exp(log_sigma)), vectorized=True)
    """

    def __init__(self, function: Callable[..., Any], vectorized: bool = False, takes_missing: bool = False) -> None:
        if not callable(function):
            raise InvalidInput(f"{function!r:.80} is no function; give one that returns a log likelihood", "likelihood")
        self.function = function
        self.vectorized = vectorized
        self.takes_missing = takes_missing

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def wanted(self, variables: Sequence[Variable]) -> list[str]:
        """The names that it takes. A variable that it left out would be ignored unnoticed, so that is refused."""
        data = by_name([v for v in variables if v.role == "data"])
        covariates = [c.name for c in covariates_of(variables)]
        own = [f"{name}_{c.name}" for name, parts in data.items() for c in parts[0].covariates]
        offered = [*by_name(variables), *covariates, *own]
        parameters = inspect.signature(self.function).parameters
        for name, parameter in parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                return [name for name in offered if name in parameters or name not in covariates or len(data) == 1]
            if name not in offered and parameter.default is parameter.empty:
                raise InvalidInput(f"it takes {name}, which this model lacks; use {', '.join(offered)}", "likelihood")
        if left_out := [name for name in by_name(variables) if name not in parameters]:
            raise InvalidInput(f"it must take every variable, and has no argument named {left_out[0]}", "likelihood")
        return [name for name in offered if name in parameters]

    def bind(
        self,
        variables: Sequence[Variable],
        observations: Sequence[Series],
        check: Callable[[], None] = lambda: None,
        terms: int = 0,
    ) -> Score:
        """`check` is called before each draw of a function that is not vectorized, and raises to stop.

        With `terms`, it must give so many for each draw, and they are not summed.
        """
        wanted = self.wanted(variables)
        outcomes = {v.name for v in variables if v.nan_is_outcome}
        incomplete = [series.var for series in observations if series.var not in outcomes and None in series.values]
        step = max(1, CALL_TERMS // max(1, *(len(series.values) for series in observations)))
        discrete = [v.name for v in variables if v.name in incomplete and v.type != "continuous"]
        if discrete and not self.takes_missing:
            raise InvalidInput(
                f"some rows lack {discrete[0]}; leave them out, or have the likelihood skip what is missing "
                "and say so with amortix.Likelihood(function, takes_missing=True)",
                "context",
            )
        observed = observed_arguments(variables, {series.var: series for series in observations}, wanted)
        broadcast = _broadcast_terms(observations)

        def score(parameters: Mapping[str, Floats]) -> Floats:
            logs = logs_of(parameters, observed)
            if incomplete and np.isnan(logs).any():
                raise RefinementFailed(
                    f"the likelihood gave NaN, and {incomplete[0]} is NaN in the rows that lack it; "
                    "leave those rows out, or have it score the values that they do have",
                    code="likelihood_failed",
                )
            if broadcast == 0 and len(logs) and not logs.any() and not reads_data(parameters):
                raise _broadcast_failure(observations)
            return logs

        def reads_data(parameters: Mapping[str, Floats]) -> bool:
            """A sum of no terms is 0, as is a certainty, but only that changes with the data."""
            first = {name: column[:1] for name, column in parameters.items()}
            moved = (observed_arguments(variables, _at_end(variables, observations, end), wanted) for end in (0, 1))
            try:
                return any(logs_of(first, data).any() for data in moved)
            except RefinementFailed:
                return True

        def call(arguments: dict[str, Any], shape: tuple[int, ...]) -> Floats:
            logs = self._call(arguments, shape, terms)
            if logs.shape == (*shape, broadcast):
                raise _broadcast_failure(observations)
            return logs.sum(-1) if logs.ndim > len(shape) and not terms else logs

        def logs_of(parameters: Mapping[str, Floats], data: dict[str, Any]) -> Floats:
            count = len(next(iter(parameters.values()), [0]))
            named = as_arguments([v for v in variables if v.role != "data"], parameters)
            named = {name: array for name, array in named.items() if name in wanted}
            logs = np.empty((count, terms) if terms else count)
            if self.vectorized:
                for part in (slice(start, start + step) for start in range(0, count, step)):
                    drawn = {name: array[..., part, None] for name, array in named.items()}
                    logs[part] = call(data | drawn, logs[part].shape[:1])
                return logs
            for i in range(count):
                check()
                logs[i] = call(data | one_draw(named, i), ())
            return logs

        return score

    def _call(self, arguments: Mapping[str, Any], shape: tuple[int, ...], terms: int) -> Floats:
        try:
            with np.errstate(all="ignore"):
                logs = as_floats(self.function(**arguments))
        except (Exception, SystemExit) as error:
            message = f"the likelihood raised {error!r:.300}; return -inf for latents that are impossible"
            raise RefinementFailed(message, code="likelihood_failed") from error
        if logs.shape[: len(shape)] != shape or logs.ndim > len(shape) + 1:
            wanted = f"[{shape[0]}] or [{shape[0]}, observations]" if shape else "a number, or one for each observation"
            message = f"the likelihood gave the shape {list(logs.shape)}; it must give {wanted}"
            raise RefinementFailed(message, code="likelihood_failed")
        if terms and logs.shape != (*shape, terms):
            message = f"the likelihood must give one term for each of the {terms} observations, and not their sum"
            raise RefinementFailed(message, code="likelihood_failed")
        return logs


def _broadcast_terms(observations: Sequence[Series]) -> int | None:
    """How many terms are left where NumPy adds those of outputs that differ in length, if it does so silently."""
    lengths = {len(series.values) for series in observations}
    if len(lengths) < 2 or min(lengths) > 1:
        return None
    return 0 if 0 in lengths else max(lengths)


def _at_end(variables: Sequence[Variable], observations: Sequence[Series], end: int) -> dict[str, Series]:
    """With every value at its lowest or, for an `end` of 1, at its highest."""
    ends = {v.name: (0, len(v.labels) - 1) if v.labels else (-FAR, FAR) for v in variables}
    return {each.var: Series(each.var, each.x, [ends[each.var][end]] * len(each.values)) for each in observations}


def _broadcast_failure(observations: Sequence[Series]) -> RefinementFailed:
    by_length = sorted(observations, key=lambda series: len(series.values))
    sizes = " and ".join(f"{series.var} has {len(series.values)}" for series in (by_length[0], by_length[-1]))
    return RefinementFailed(
        f"the likelihood does not score each observation once. Of those, {sizes}, so adding their terms drops or "
        "repeats some; sum each output's terms by themselves",
        code="likelihood_failed",
    )


def score_rows(
    likelihood: Likelihood, variables: Sequence[Variable], observed: Sequence[Series], parameters: Mapping[str, Floats]
) -> Floats:
    """For a server's other process to call."""
    return discreetly(lambda: likelihood.bind(variables, observed)(parameters))


def discreetly(work: Callable[..., Floats], *arguments: Any) -> Floats:
    """An exception's text may quote the data, so only its place is told."""
    try:
        return work(*arguments)
    except RefinementFailed as error:
        if not (cause := error.__cause__):
            raise
        places = ", ".join(f"{f.name} line {f.lineno}" for f in traceback.extract_tb(cause.__traceback__)[1:])
        raise RefinementFailed(f"it raised {type(cause).__name__} in {places}", code=error.code) from None


def _column(variable: Variable, series: Series) -> NDArray[Any]:
    values = np.array(series.values, np.float64)
    if None not in series.values:
        return as_declared(variable, values)
    if not variable.labels:
        return values
    return np.array([None if value is None else variable.labels[int(value)] for value in series.values], object)


def _places(covariate: Covariate, d: int, series: Series) -> NDArray[Any]:
    return as_declared(covariate, np.array([x[d] for x in series.x]))


def observed_arguments(
    variables: Sequence[Variable], series: Mapping[str, Series], wanted: Sequence[str]
) -> dict[str, Any]:
    """Data and covariates by name. A vector is a list of its parts, which may differ in length."""
    named: dict[str, Any] = {}
    for name, parts in by_name([v for v in variables if v.role == "data"]).items():
        columns = {name: [_column(v, series[v.name]) for v in parts]}
        for d, covariate in enumerate(parts[0].covariates):
            columns[f"{name}_{covariate.name}"] = [_places(covariate, d, series[v.name]) for v in parts]
        for key, arrays in columns.items():
            named[key] = arrays[0] if parts[0].name == name else arrays
    placed = [v for v in variables if v.covariates]
    for d, covariate in enumerate(covariates_of(variables)):
        if covariate.name in wanted and any(series[v.name].x != series[placed[0].name].x for v in placed):
            own = ", ".join(f"{name}_{covariate.name}" for name in by_name(placed))
            raise InvalidInput(
                f"the likelihood takes one {covariate.name} for all data, but these were observed at different ones; "
                f"observe them together, or have it take {own}",
                "context",
            )
        named[covariate.name] = _places(covariate, d, series[placed[0].name])
    for value in named.values():
        for array in value if isinstance(value, list) else [value]:
            array.flags.writeable = False  # Every call gets the same arrays.
    return {name: value for name, value in named.items() if name in wanted}


def divergence_from_exact(space: Space, score: Score, places: Floats, proposal: Floats, network: Floats) -> float:
    """KL(exact || network) in nats, from places with their log densities under a proposal and under the network.

    The first place is the true one, so mass that the proposal misses counts too. The estimate cannot exceed the log of
    their number by much.
    """
    exact = space.log_density(places, by_counts=True)
    possible = exact > -np.inf
    exact[possible] += score(space.parameters(places[possible]))
    if not exact[0] > -np.inf or not (exact < np.inf).all():
        raise InvalidInput("it gave NaN, or took a simulation to be impossible under its own latents", "likelihood")
    return divergence(exact, network, proposal)
