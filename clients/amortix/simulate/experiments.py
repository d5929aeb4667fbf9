"""A user's own design, and their choice of simulations. Each is shown only what a context will hold.

That is why neither can change a posterior: no latent, and no value beyond the context, ever reaches them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from amortix.simulate.dataset_checks import as_numbers
from amortix.spec.arrays import LARGEST, Floats, as_floats
from amortix.spec.declarations import by_name, covariates_of
from amortix.spec.errors import AmortixError, InvalidInput, TrainingFailed
from amortix.spec.variables import Variable

# A context that is kept more rarely is one that the model never learns.
LEAST_KEPT = 0.001


def call_option(option: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    try:
        return function(*arguments, **named)
    except AmortixError:
        raise
    except Exception as error:
        raise TrainingFailed(f"the {option} raised {error!r}") from error


def as_places(
    option: str, given: Any, variables: Sequence[Variable], failed: NDArray[np.bool_], points: int | None
) -> Floats:
    """A copy of what a design gave, as [draws, points, covariates]. Draws that have `failed` may be anywhere."""
    draws = len(failed)
    covariates = covariates_of(variables)
    x = np.array(call_option(option, as_floats, given))
    if x.ndim == 2:
        x = x[..., None]
    if x.ndim != 3 or x.shape != (draws, points or x.shape[1], len(covariates)):
        wanted = f"[{draws}, {points or 'points'}, {len(covariates)}]"
        raise InvalidInput(f"it gave the shape {list(x.shape)}; give [draws, points, covariates]: {wanted}", option)
    reach = 1.0 if any(v.optimum_of for v in variables) else LARGEST
    for d, covariate in enumerate(covariates):
        low, high = covariate.bounds or (-reach, reach)
        x[failed, :, d] = low
        if not (legal := (x[..., d] >= low) & (x[..., d] <= high)).all():
            place = x[..., d][~legal][0]
            raise InvalidInput(f"it put {covariate.name} at {place:.6g}, outside {low:.6g} to {high:.6g}", option)
    return x


class Designed(NamedTuple):
    """What a design chose."""

    places: Floats  # [draws, points, covariates]
    settings: dict[int, Floats]  # [draws], by their column among the parameters; a label is its position
    outputs: NDArray[np.int64] | None  # [draws, points]: the position of the one output that each place has


def read_design(given: Any, variables: Sequence[Variable], draws: int, points: int) -> Designed:
    """Of places alone, or of a dict with `places` and any of `outputs` and the settings."""
    chosen = dict(given) if isinstance(given, Mapping) else {"places": given}
    parameters = [v for v in variables if v.role != "data"]
    columns = {v.name: i for i, v in enumerate(parameters) if v.role == "setting"}
    keys = ["places", "outputs", *columns]
    if "places" not in chosen or chosen.keys() - keys:
        raise InvalidInput(f"its dict has places, and may have {', '.join(keys[1:])}", "design")
    places = as_places("design", chosen.pop("places"), variables, np.zeros(draws, bool), points)
    outputs = chosen.pop("outputs", None)
    if outputs is not None:
        outputs = np.asarray(outputs)
        count = len(variables) - len(parameters)
        if outputs.shape != (draws, points) or not np.isin(outputs, range(count)).all():
            raise InvalidInput(f"give outputs as positions from 0 to {count - 1}, [{draws}, {points}]", "design")
    settings = {columns[name]: as_numbers(parameters[columns[name]], values) for name, values in chosen.items()}
    if wrong := [parameters[column].name for column, values in settings.items() if values.shape != (draws,)]:
        raise InvalidInput(f"give {wrong[0]} one value for each draw, [{draws}]", "design")
    return Designed(places, settings, outputs)


class Experiment:
    """What the function of a simulator with an `adaptive_design` gets as `experiment`.

    `observed` [draws] is the size of each context.
    """

    def __init__(
        self,
        design: Callable[..., Any],
        variables: Sequence[Variable],
        observed: NDArray[np.int64],
        points: int,
        rng: np.random.Generator,
    ) -> None:
        self._design = design
        self._variables = variables
        self.observed = observed
        self._rng = rng
        self._done = 0
        self._values = np.full((len(observed), points), np.nan)
        self.places = np.zeros((len(observed), points, len(covariates_of(variables))))

    def __call__(self, observe: Callable[..., Any], used: NDArray[np.bool_] | None = None) -> Floats:
        """Let the design measure a process.

        Args:
            observe: Takes each covariate [draws, some points] in turn, and returns the values there, with their noise.
            used: Where covariates are optional, which of them each draw has: [draws, covariates]. The design gets it.

        Returns:
            All values [draws, points], for the simulator to return.

        Example:
            return experiment(lambda x: rng.normal((x - centre) ** 2, 0.1))
        """
        points = self._values.shape[1]

        def measure(places: Any) -> Floats:
            failed = ~np.isfinite(self._values[:, : self._done]).all(1)
            x = as_places("adaptive_design", places, self._variables, failed, None)
            part = slice(self._done, self._done + x.shape[1])
            if part.stop > points:
                raise InvalidInput(f"it measured more than the {points} points asked for", "adaptive_design")
            self.places[:, part] = x
            values = as_floats(observe(*np.moveaxis(x, -1, 0)))
            if values.shape != x.shape[:2]:
                raise InvalidInput(f"it got the shape {values.shape}; observe must give {x.shape[:2]}", "experiment")
            self._values[:, part] = values
            self._done = part.stop
            return np.where(np.arange(part.start, part.stop) < self.observed[:, None], values, np.nan)

        more = {} if used is None else {"used": used}
        call_option("adaptive_design", self._design, measure, self.observed.copy(), points, self._rng, **more)
        if self._done != points:
            raise InvalidInput(f"it measured {self._done} of the {points} points asked for", "adaptive_design")
        return self._values.copy()

    def check(self, output: Variable, returned: Floats) -> None:
        """Values that the design saw, and the model does not, would tell of the latents through the places."""
        usable = np.isfinite(returned).all(1)
        measured = self._values[usable]
        returned = returned[usable]
        if output.any_units:
            same = np.allclose(_unit_free(measured), _unit_free(returned), atol=1e-6)
        else:
            same = np.array_equal(measured, returned)
        if not same:
            raise InvalidInput("return the values that `experiment` gave; add any noise inside `observe`", output.name)


def _unit_free(values: Floats) -> Floats:
    above = values - values.min(1, keepdims=True)
    return np.asarray(above / np.maximum(above.max(1, keepdims=True), 1 / LARGEST))


def keep_chances(function: Callable[..., Any], contexts: Mapping[Variable, Floats]) -> Floats:
    """[draws], from each output's values [draws, points], which are NaN outside the context."""
    named = {
        name: contexts[parts[0]] if parts[0].name == name else np.stack([contexts[part] for part in parts])
        for name, parts in by_name(list(contexts)).items()
    }
    draws = len(next(iter(contexts.values())))
    chances: Floats = call_option("keep_probability", lambda: as_floats(function(**named)))
    if chances.shape != (draws,):
        raise InvalidInput(f"it gave the shape {list(chances.shape)}; give [draws]: [{draws}]", "keep_probability")
    if not (legal := (chances >= LEAST_KEPT) & (chances <= 1)).all():
        raise InvalidInput(
            f"it gave {chances[~legal][0]:.6g}; give {LEAST_KEPT} to 1, since a model would answer blindly for a "
            "context that is never kept",
            "keep_probability",
        )
    return chances
