"""A user's exact draws of further data, given the latents and what was observed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from amortix.simulate.dataset_checks import as_numbers
from amortix.simulate.likelihoods import observed_arguments
from amortix.simulate.randomness import Randomness
from amortix.spec.arrays import NO_VALUE, Floats
from amortix.spec.declarations import as_arguments, as_declared, by_name, one_draw
from amortix.spec.errors import InvalidInput, RefinementFailed
from amortix.spec.variables import Variable
from amortix.spec.wire import Series

# A forecast may hold a matrix over all of a draw's points, so a call gets about this many pairs of points.
CHUNK_PAIRS = 2**21


class Forecast:
    """A function as `Simulator.forecast` describes it. Calling it calls the function."""

    def __init__(self, function: Callable[..., Any], variables: Sequence[Variable], vectorized: bool) -> None:
        self.function = function
        self.vectorized = vectorized
        self._parameters = [v for v in variables if v.role != "data"]
        self._output, *others = (v for v in variables if v.role == "data")
        if others:
            raise InvalidInput("a forecast is for a simulator with one output", "forecast")
        if not callable(function):
            raise InvalidInput(f"{function!r:.80} is no function; give one that draws further values", "forecast")
        places = [c.name for c in self._output.covariates]
        needed = [*by_name(self._parameters), *places]
        self._observed = [self._output.name, *places]
        offered = [*needed, *(f"observed_{name}" for name in self._observed), "rng", "size"]
        signature = inspect.signature(function)
        takes_all = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
        self._wanted = [name for name in offered if takes_all or name in needed or name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(self._wanted))
        except TypeError as error:
            optional = ", ".join(offered[len(needed) :])
            raise InvalidInput(f"{error}; it takes {', '.join(needed)}, and may take {optional}", "forecast") from None

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def draw(
        self,
        series: Series,
        parameters: Mapping[str, Floats],
        at: Floats,
        count: int,
        seed: int,
        check: Callable[[], None] = lambda: None,
    ) -> Floats:
        """[count, points] `at` [points, covariates], for each row of parameters. `check` raises to stop."""
        observed = observed_arguments([self._output], {series.var: series}, self._observed)
        shared = {f"observed_{name}": value for name, value in observed.items()} | {"rng": np.random.default_rng(seed)}
        step = min(CHUNK_PAIRS // (len(series.values) + len(at)) ** 2 + 64, 2048) if self.vectorized else 1
        draws = np.empty((count, len(at)))
        for start in range(0, count, step):
            check()
            rows = slice(start, start + step)
            named = as_arguments(self._parameters, {name: column[rows] for name, column in parameters.items()})
            named = {name: array[..., None] for name, array in named.items()} if self.vectorized else one_draw(named, 0)
            size = draws[rows].shape if self.vectorized else (len(at),)
            named |= {
                c.name: np.broadcast_to(as_declared(c, at[:, d]), size) for d, c in enumerate(self._output.covariates)
            }
            draws[rows] = self._call(shared | named | {"size": size if self.vectorized else len(at)}, size)
        return draws

    def draw_seeded(
        self, series: Series, parameters: Mapping[str, Floats], at: Floats, count: int, seed: int
    ) -> Floats:
        """For a server's other process to call. The seed also decides any other generator that the function uses."""
        with Randomness("forecast", self.function).seeded(np.random.default_rng([seed, 1])):
            return self.draw(series, parameters, at, count, seed)

    def _call(self, arguments: Mapping[str, Any], size: tuple[int, ...]) -> Floats:
        try:
            values = as_numbers(self._output, self.function(**{name: arguments[name] for name in self._wanted}))
        except (Exception, SystemExit) as error:
            # Its text may quote the data, and a server logs this message.
            raise RefinementFailed(f"the forecast raised {type(error).__name__}", code="likelihood_failed") from error
        is_outcome = np.isnan(values) & bool(self._output.trials)
        if values.shape != size or not (np.isfinite(values) | is_outcome).all():
            message = f"the forecast must give finite values of the shape {list(size)}; it gave {list(values.shape)}"
            raise RefinementFailed(message, code="likelihood_failed")
        return np.where(is_outcome, NO_VALUE, values)
