"""A user's distribution, grid or draws, checked and cut to the model's range, as a prior on latents' places."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np

from amortix.spec.copula import Copula
from amortix.spec.cut_family import CutFamily
from amortix.spec.distributions import Distribution, scipy_family
from amortix.spec.errors import InvalidInput
from amortix.spec.multivariate import joint_of
from amortix.spec.priors import Joined, LatentPrior, Normal, Tabulated, default_places
from amortix.spec.transforms import Transform
from amortix.spec.variables import Variable
from amortix.spec.wire import JointBelief, Prior, Value
from amortix_model.encoding.layout import Floats

MOST_GRID = 10_000
MOST_JOINT = 32
FEWEST_DRAWS, DRAWS_A_LATENT, MOST_DRAWN_VALUES = 100, 50, 500_000
# With less of its mass in range, a prior is taken for a mistake of units. A joint one's share is found by drawing.
LEAST_KEPT, LEAST_KEPT_JOINTLY, FIRST_ATTEMPTS, ATTEMPTS = 1e-9, 0.005, 512, 8192
# Beyond so many whole numbers in a range, the steps between them no longer matter.
MOST_STEPS = 1000
# A density is tabulated at so many interquartile ranges from its median, and at these shares of the way to its ends.
OFFSETS = np.sinh(np.linspace(-10, 10, 81))
HALVINGS = 0.5 ** np.arange(48)[:, None]

Function = Callable[[Floats], Floats]


def read_shaped(variables: Sequence[Variable], prior: Prior) -> list[LatentPrior]:
    """One for each latent. Those that have a domain come with its bounds."""
    given = {name for name in prior.__struct_fields__ if getattr(prior, name) is not None}
    if len(variables) > MOST_JOINT:
        raise InvalidInput(f"{len(variables)} latents are too many for one prior; it takes up to {MOST_JOINT}")
    if given == {"draws"}:
        return _of_draws(variables, _columns(variables, prior.draws))
    if given not in ({"family"}, {"family", "parameters"}, {"grid", "density"}):
        raise InvalidInput("give a family with its parameters, a grid with its density, or draws, and only one of them")
    if labelled := [v.name for v in variables if v.labels]:
        raise InvalidInput(f"{labelled[0]} is a category, which takes probs or draws")
    family = Distribution(prior.family, prior.parameters or {}) if prior.family is not None else None
    if family and family.is_multivariate:
        return _of_multivariate(variables, family)
    if len(variables) > 1:
        raise InvalidInput("several latents take multivariate_normal, multivariate_t or draws; or give each its own")
    if family:
        return [_of_univariate(variables[0], family)]
    return [_of_grid(variables[0], np.array(prior.grid), np.array(prior.density))]


def steps(transform: Transform, labels: int) -> Floats:
    """The places where one label or whole number ends and the next begins."""
    low, high = transform.to_user(np.array([-1.0, 1.0]))
    if labels or not transform.warp.is_count:
        return np.linspace(0, 1, labels + 1)
    return _places(transform, np.arange(low, min(high, low + MOST_STEPS)) + 0.5)


def _of_univariate(variable: Variable, prior: Distribution) -> Tabulated:
    shapes, loc, scale = prior.standardized()
    family = scipy_family(prior.family)
    if prior.is_discrete and variable.type != "count":
        raise InvalidInput(f"{prior.family} is of whole numbers, and {variable.name} is not; use a continuous family")

    def law(name: str, values: Any) -> Floats:
        return np.asarray(getattr(family, name)(values, *shapes, loc, *([] if prior.is_discrete else [scale])))

    def log_between(low: Floats, high: Floats) -> Floats:
        return np.log(np.maximum(law("cdf", high) - law("cdf", low), law("sf", low) - law("sf", high)))

    def log_mass(counts: Floats) -> Floats:
        return law("logpmf", counts) if prior.is_discrete else log_between(counts - 0.5, counts + 0.5)

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            lower, middle, upper = law("ppf", [0.25, 0.5, 0.75])
            ends = loc + scale * np.array(family.support(*shapes), np.float64)
            seeds = np.r_[middle + (upper - lower) * OFFSETS, ends, (ends + (middle - ends) * HALVINGS).ravel()]
            table = _tabulate(variable, seeds, log_mass if variable.type == "count" else partial(law, "logpdf"))
            kept = table.kept if prior.is_discrete else math.exp(log_between(*_range(variable)))
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(f"the density of {prior} cannot be worked out ({str(error)[:200]})") from None
    _check_kept([variable], kept, LEAST_KEPT)
    if not 0.97 < table.kept / kept < 1.03:
        raise InvalidInput(f"{prior} is too sharp to resolve; give a known value, or a wider prior")
    return Tabulated(table.places, table.logs, min(kept, 1.0))


def _of_grid(variable: Variable, grid: Floats, density: Floats) -> Tabulated:
    if len(grid) != len(density) or not 2 <= len(grid) <= MOST_GRID:
        raise InvalidInput(
            f"the grid has {len(grid)} points and the density {len(density)}; give both 2 to {MOST_GRID}, alike"
        )
    if not (np.isfinite(grid).all() and np.isfinite(density).all()):
        raise InvalidInput("the grid and the density must be finite")
    if len(falls := np.flatnonzero(np.diff(grid) <= 0)):
        raise InvalidInput(f"the grid must be in rising order, and {grid[falls[0] + 1]:g} follows {grid[falls[0]]:g}")
    if density.min() < 0:
        raise InvalidInput(f"the density is negative at {grid[density.argmin()]:g}; give densities, not their logs")
    if not density.any():
        raise InvalidInput("the density is 0 everywhere, so the prior has no mass")
    density = density / density.max()
    areas = np.diff(grid) * (density[1:] + density[:-1]) / 2
    # A whole number takes its weight from the grid, so the ends count in full.
    whole = areas.sum() + (variable.type == "count") * (density[0] + density[-1]) / 2
    # Where a density falls to 0, its log needs more places.
    falling = np.flatnonzero((density[1:] == 0) != (density[:-1] == 0))[:64]
    closer = grid[falling] + np.diff(grid)[falling] * np.r_[HALVINGS[1:8], 1 - HALVINGS[2:8]]
    table = _tabulate(
        variable, np.r_[grid, closer.ravel()], lambda at: np.log(np.interp(at, grid, density, 0, 0) / whole)
    )
    _check_kept([variable], table.kept, LEAST_KEPT)
    low, high = _range(variable)
    return Tabulated(table.places, table.logs, 1.0 if low <= grid[0] and grid[-1] <= high else min(table.kept, 1.0))


def _tabulate(variable: Variable, seeds: Floats, log_density: Function) -> Tabulated:
    """From a density in the user's units, or for a count its probabilities."""
    transform = Transform.of(variable)

    def of_places(places: Floats) -> Floats:
        values = transform.to_user(2 * places - 1)
        if variable.type != "count":
            return np.asarray(log_density(values) - transform.log_jacobian(values) + math.log(2))
        counts, which = np.unique(values, return_inverse=True)
        low, high = np.clip(transform.cell(counts), -1, 1)
        return np.asarray(log_density(counts) - np.log((high - low) / 2))[which]

    seeds = seeds[np.isfinite(seeds)]
    if variable.type == "count":
        seeds = np.r_[np.round(seeds) - 0.5, np.round(seeds) + 0.5]
    table, log_mass = Tabulated.of(np.r_[_places(transform, seeds), steps(transform, 0)], of_places)
    return Tabulated(table.places, table.logs, math.exp(min(log_mass, 1.0)))


def _of_multivariate(variables: Sequence[Variable], family: Distribution) -> list[LatentPrior]:
    joint = joint_of(family)
    if joint.sums_to_one:
        raise InvalidInput("a dirichlet leaves its parts no joint density; it can only be declared, before training")
    if joint.size != len(variables):
        raise InvalidInput(f"this {family.family} has {joint.size} parts, for {len(variables)} latents")
    if joint.size == 1:
        return [_of_univariate(variables[0], joint.marginal(0))]
    cut = CutFamily(family, variables)
    places, kept = cut.attempt(FIRST_ATTEMPTS, np.random.default_rng(0), FIRST_ATTEMPTS)
    if kept < 0.99:
        places, kept = cut.attempt(ATTEMPTS, np.random.default_rng(0), FIRST_ATTEMPTS)
    _check_kept(variables, kept, LEAST_KEPT_JOINTLY)
    return _joined(places, JointBelief(list(variables), family), kept)


def _columns(variables: Sequence[Variable], draws: Any) -> list[list[Value]]:
    names = [v.name for v in variables]
    if isinstance(draws, dict):
        if draws.keys() != set(names):
            raise InvalidInput(f"give draws of {', '.join(names)}, and of nothing else")
        columns = [draws[name] for name in names]
    elif len(names) == 1 and not any(isinstance(row, list) for row in draws):
        columns = [draws]
    elif all(isinstance(row, list) and len(row) == len(names) for row in draws):
        columns = [[row[j] for row in draws] for j in range(len(names))]
    else:
        raise InvalidInput(f"give the draws by name, or each as a row of {len(names)} values")
    counts = set(map(len, columns))
    if len(counts) > 1:
        raise InvalidInput(f"the latents have {min(counts)} to {max(counts)} draws; give each as many, in one order")
    if (count := counts.pop()) > (most := MOST_DRAWN_VALUES // len(names)):
        raise InvalidInput(f"{count} draws are too many; thin them to {most} or fewer", code="over_limit")
    return columns


def _of_draws(variables: Sequence[Variable], columns: list[list[Value]]) -> list[LatentPrior]:
    fewest = max(FEWEST_DRAWS, DRAWS_A_LATENT * len(variables))
    if len(columns[0]) < fewest:
        raise InvalidInput(f"{len(columns[0])} draws are too few to show a density; give {fewest} or more")
    rng = np.random.default_rng(0)
    drawn = np.array([_drawn_places(v, column, rng) for v, column in zip(variables, columns, strict=True)])
    places = drawn[:, ~np.isnan(drawn).any(0)].T
    kept = len(places) / drawn.shape[1]
    _check_kept(variables, kept, LEAST_KEPT)
    if (distinct := len(np.unique(places.sum(1)))) < fewest:
        raise InvalidInput(f"only {distinct} distinct draws are in range, which is too few; give {fewest} or more")
    if flat := [v.name for v, column in zip(variables, places.T, strict=True) if column.std() < 1e-6]:
        raise InvalidInput(f"the draws of {flat[0]} hardly vary; give its value instead, or leave it out")
    if np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(places.T)))[0] < 1e-8:
        raise InvalidInput("some of these latents' draws fix another's, so they have no joint density; leave one out")
    fitted = Copula.fit(list(map(default_places, variables)), places, np.ones(len(places)))
    if len(variables) == 1:
        table, _ = Tabulated.of(fitted.seeds(0), lambda at: fitted.log_density(at[:, None]))
        return [Tabulated(table.places, table.logs, kept)]
    weights, means, covariances = (each.tolist() for each in astuple(fitted.normals))
    return _joined(places, JointBelief(list(variables), normals=(weights, means, covariances)), kept)


def _drawn_places(variable: Variable, column: list[Value], rng: np.random.Generator) -> Floats:
    """NaN beyond the range. Labels and whole numbers are spread over their stretches."""
    if labels := variable.labels:
        if not set(column) <= set(labels):
            raise InvalidInput(f"the draws of {variable.name} must be among {', '.join(labels)}")
        return np.asarray((list(map(labels.index, column)) + rng.random(len(column))) / len(labels))
    values = np.array(column)
    if values.dtype.kind not in "fi" or not np.isfinite(values).all():
        raise InvalidInput(f"the draws of {variable.name} must be finite numbers")
    low, high = _range(variable)
    transform = Transform.of(variable)
    places = _places(transform, values)
    if variable.type == "count":
        default = default_places(variable)
        start, end = (default.cdf(_places(transform, np.round(values) + side)) for side in (-0.5, 0.5))
        places = default.quantiles(rng.uniform(start, end))
    # A draw on a bound would have no end of a score.
    return np.where((low <= values) & (values <= high), places.clip(1e-7, 1 - 1e-7), np.nan)


def _joined(places: Floats, belief: JointBelief, kept: float) -> list[LatentPrior]:
    first, *others = zip(places.mean(0).tolist(), places.std(0).tolist(), strict=True)
    return [Joined(*first, belief, kept), *(Normal(*each) for each in others)]


def _check_kept(variables: Sequence[Variable], kept: float, least: float) -> None:
    if not kept >= least:
        ranges = ", ".join("{} from {:.4g} to {:.4g}".format(v.name, *_range(v)) for v in variables[:8] if not v.labels)
        raise InvalidInput(f"this prior has {'almost ' * (kept > 0)}no mass in the model's range, which is {ranges}")


def _range(variable: Variable) -> Floats:
    return np.asarray(
        Transform.of(variable).to_user(np.array([-1.0, 1.0])) + (variable.type == "count") * np.r_[-0.5, 0.5]
    )


def _places(transform: Transform, values: Floats) -> Floats:
    return np.asarray(np.clip((transform.forward(values) + 1) / 2, 0, 1))
