"""A few runs before training, for slips that raise nothing and would teach a network the wrong thing."""

from __future__ import annotations

import math
import time
import warnings

import numpy as np

from amortix.simulate.dataset import Dataset
from amortix.simulate.signatures import false_labels, ignored_places
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats
from amortix.spec.errors import AmortixWarning, InvalidInput

# A slow function that is not vectorized is run fewer times.
DRAWS, SECONDS = 64, 0.1
# Shares of the values of an output that lie outside its bounds.
NOTABLY_OUTSIDE, ALL_OUTSIDE, FEWEST_VALUES = 0.05, 0.95, 20
# In a vectorized call, so many draws have the same latents, and the others those of one corner of the prior.
WATCHED, MOST_OUTPUTS = 40, 64
# In standard errors. Smaller differences than this share of an output's SD may be those of a solver's shared steps.
LEAST_SCORE, SOLVER_ERROR = 5.5, 0.05
STREAM = 25


def dry_run(simulator: Simulator) -> None:
    """Raises `InvalidInput` for what is surely wrong, and warns of what most likely is."""
    if simulator.rivals:
        for each in simulator.rivals:
            dry_run(each)
        return
    simulator.prepare()
    rng = np.random.default_rng([0, 0, STREAM])
    deadline = time.monotonic() + SECONDS
    parts: list[Dataset] = []
    while sum(map(len, parts)) < DRAWS and (not parts or time.monotonic() < deadline):
        parts.append(Dataset.of(*simulator.run(DRAWS if simulator.vectorized else 1, rng, simulator.few_points)))
    _check_bounds(Dataset.join(parts))
    _check_words(simulator)
    if simulator.is_noiseless and not any(v.optimum_of for v in simulator.schema.variables):
        _warn(
            f"{simulator.name} gave the same data whenever it had the same latents. Real measurements would not fit "
            "such a model; take the argument rng and add their noise, as in rng.normal(value, sd)"
        )
    if simulator.vectorized and not simulator.has_design:
        _check_separate(simulator)


def _check_words(simulator: Simulator) -> None:
    """Only warnings, since a function may serve several declarations."""
    variables = simulator.schema.variables
    found = [f"in {simulator.name}, {slip}" for slip in ignored_places(simulator.function, variables)]
    for what, own in (("", simulator), ("'s likelihood", simulator.log_likelihood)):
        slips = false_labels(own.function, variables) if own else ()
        found += [f"in {simulator.name}{what}, {slip}" for slip in slips]
    for message in dict.fromkeys(found):
        _warn(message)


def _check_bounds(made: Dataset) -> None:
    schema = made.schema
    for variable, values, _ in schema.series(made.rows[: made.usable]):
        if not variable.bounds or not len(values := values[np.isfinite(values)]):
            continue
        low, high = variable.bounds
        outside = ((values < low) | (values > high)).mean()
        message = (
            f"{schema.name} gave values from {values.min():.4g} to {values.max():.4g}, and {outside:.0%} of them lie "
            f"outside the declared bounds, {low:g} to {high:g}. Data beyond those are refused; widen them, or check "
            f"the units{schema.order_of_outputs}"
        )
        if outside > ALL_OUTSIDE and made.usable >= FEWEST_VALUES:
            raise InvalidInput(message, variable.name)
        if outside > NOTABLY_OUTSIDE:
            _warn(f"{variable.name}: {message}")


def _check_separate(simulator: Simulator) -> None:
    """A draw's data depend on its own latents and its own noise, so its company must make no difference."""
    rng = np.random.default_rng([0, 1, STREAM])
    watched = rng.permutation(DRAWS) < WATCHED
    middle = rng.uniform(0.3, 0.7, len(simulator.schema.parameters))

    def run(corner: float, seed: int) -> Floats:
        """[outputs, its first, last and mean value, draws]"""
        places = np.where(watched[:, None], middle, corner)
        schema, rows, _ = simulator.run(DRAWS, np.random.default_rng([seed, 2, STREAM]), simulator.few_points, places)
        series = [np.where(np.isfinite(values), values, np.nan) for _, values, _ in schema.series(rows)]
        return np.array([[each[:, 0], each[:, -1], each.mean(1)] for each in series[:MOST_OUTPUTS]])

    low, again, high = run(0.1, 0), run(0.1, 1), run(0.9, 0)
    with warnings.catch_warnings(action="ignore"):  # An output may be NaN throughout.
        least = SOLVER_ERROR * np.nanstd(np.concatenate([low, high], -1), -1) + 1e-9 * np.nanmax(np.abs(low), -1)

    def differing(one: Floats, other: Floats) -> list[str]:
        """By the signs of all pairs of draws, or of each draw and its twin."""
        differences = one[..., watched, None] - other[..., None, watched]
        signs = np.where(np.abs(differences) > least[..., None, None], np.sign(differences), 0.0)
        of_all = signs.sum((-2, -1)) / (WATCHED * math.sqrt((2 * WATCHED + 1) / 3))
        of_twins = np.einsum("...ii", signs) / math.sqrt(WATCHED)
        scores = np.abs([of_all, of_twins]).max((0, 2))
        return [simulator.schema.data[i].name for i in np.flatnonzero(scores > LEAST_SCORE)]

    if shared := differing(low, again):
        _warn(
            f"{shared[0]}: the draws of one call of {simulator.name} share their noise, and each needs its own. "
            "Take the argument size, and draw the noise in that shape, as in rng.normal(0, sd, size)"
        )
    elif mixed := differing(low, high):
        raise InvalidInput(
            f"in {simulator.name}, a draw's values depend on the other draws of the same call, and each must have only "
            "its own latents. Draws are on the first axis, so give sum, max, mean and cumsum axis=-1 (with "
            "keepdims=True to keep it); or leave vectorized=True out",
            mixed[0],
        )


def _warn(message: str) -> None:
    warnings.warn(AmortixWarning(message, "simulator"), stacklevel=3)
