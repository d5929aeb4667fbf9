"""SciPy's distributions and draws as priors of centres: each one's quantiles, joined by a Gaussian copula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amortix.client.frames import is_frame
from amortix.client.priors import as_prior, is_prior
from amortix.populations.parameters import Parameter
from amortix.populations.wire import LAST_SCORE, JointPrior
from amortix.spec.arrays import Floats, as_floats
from amortix.spec.distributions import MULTIVARIATE, scipy_family, scipy_stats
from amortix.spec.errors import InvalidInput, named
from amortix.spec.scores import special
from amortix.spec.variables import base_name
from amortix.spec.wire import Prior
from amortix.tables.cells import shown

LEAST_DRAWS, DRAWS = 100, 50_000
SCORES = np.linspace(-LAST_SCORE, LAST_SCORE, 25)
# So large a share of a prior may lie where its parameter's scale has no values, and is cut off.
MOST_CUT = 0.05
# The correlation of one normal score with another's square, beyond which their dependence is bent.
BENT = 0.25


def take_joint(given: Any, parameters: Sequence[Parameter], notes: list[str]) -> tuple[Any, list[JointPrior]]:
    """The `centres` that are numbers, means or intervals, and then all the others."""
    draws = given.draws if isinstance(given, Prior) else given if is_frame(given) else None
    if hasattr(draws, "keys"):
        given = {tuple(draws.keys()): Prior(draws=draws)}  # type: ignore[union-attr]
    if not hasattr(given, "items"):
        raise InvalidInput("give priors by name, or Prior(draws=...) with draws by name", "centres")
    parts: dict[str, list[Parameter]] = {}
    for parameter in parameters:
        for name in {parameter.name, base_name(parameter.name)}:
            parts.setdefault(name, []).append(parameter)
    plain = {}
    joint = []
    for key, value in given.items():
        if not (isinstance(key, tuple) or is_prior(value) or np.ndim(value)):
            plain[key] = value
            continue
        names = key if isinstance(key, tuple) else (key,)
        if unknown := [name for name in names if name not in parts]:
            raise InvalidInput(
                f"the pool never varied {shown(str(unknown[0]))} between patients", "centres", "not_varied"
            )
        with named(f"centres[{', '.join(names)[:80]}]"):
            joint.append(_copula(_draws(value, names), [each for name in names for each in parts[name]], notes))
    return plain, joint


def _draws(given: Any, names: Sequence[str]) -> Floats:
    """[draws, parameters]"""
    prior = given if isinstance(given, Prior) else as_prior(given) if is_prior(given) else Prior(draws=given)
    draws: Any = prior.draws
    try:
        if prior.family:
            family = (
                getattr(scipy_stats(), prior.family) if prior.family in MULTIVARIATE else scipy_family(prior.family)
            )
            draws = family(**prior.parameters or {}).rvs(size=DRAWS, random_state=0)
        elif prior.grid is not None:
            grid, density = as_floats(prior.grid), as_floats(prior.density)
            mass = np.cumulative_sum(np.diff(grid) * (density[1:] + density[:-1]), include_initial=True)
            draws = (
                np.interp(np.linspace(0, mass[-1], DRAWS + 2)[1:-1], mass, grid) if min(np.diff(mass)) >= 0 else None
            )
        elif isinstance(draws, Mapping) or is_frame(draws):
            draws = np.column_stack([draws[name] for name in names])
        return as_floats(draws).reshape(len(draws), -1)
    except (KeyError, TypeError, ValueError):
        raise InvalidInput("give a frozen distribution of scipy.stats, or draws with a column for each name") from None


def _copula(draws: Floats, parameters: Sequence[Parameter], notes: list[str]) -> JointPrior:
    if draws.shape[1] != len(parameters):
        raise InvalidInput(f"this prior is of {draws.shape[1]} values, and {len(parameters)} are named")
    if len(draws) < (least := max(LEAST_DRAWS, 2 * len(parameters))):
        raise InvalidInput(f"{len(draws)} draws are too few; give {least} or more")
    scaled = np.column_stack([p.to_scale(column) for p, column in zip(parameters, draws.T, strict=True)])
    usable = np.isfinite(scaled).all(1)
    if (cut := 1 - usable.mean()) > MOST_CUT:
        cause = f"{cut:.0%} of this prior is missing, negative or otherwise impossible"
        raise InvalidInput(f"{cause}. It is in the parameters' own units: for one of logs, give np.exp of its draws")
    scaled = scaled[usable]
    if (np.ptp(scaled, axis=0) == 0).any():
        raise InvalidInput("one of these never varies; give it as a number")
    scores = special().ndtri((scaled.argsort(0).argsort(0) + 0.5) / len(scaled))
    scores /= scores.std(0)
    if np.abs(scores.T @ scores**2).max() / len(scores) / np.sqrt(2) > BENT + 3 / np.sqrt(len(scores)):
        notes.append(
            "the centres' prior is bent; each one's distribution and their correlations were kept, but not that"
        )
    quantiles = [p.from_scale(_quantiles(column)).tolist() for p, column in zip(parameters, scaled.T, strict=True)]
    correlation = scores.T @ scores / len(scores)
    return JointPrior([p.name for p in parameters], quantiles, ((correlation + correlation.T) / 2).round(7).tolist())


def _quantiles(values: Floats) -> Floats:
    """A normal's, unless the draws are clearly of another shape. Tails that they do not reach are a normal's too."""
    normal = values.mean() + values.std() * SCORES
    levels = special().ndtr(SCORES)
    reached = np.minimum(levels, 1 - levels) * len(values) >= 5
    gaps = np.quantile(values, levels[reached]) - normal[reached]
    errors = values.std() * np.sqrt(2 * np.pi * levels * (1 - levels) / len(values)) * np.exp(SCORES**2 / 2)
    if (np.abs(gaps) < 3 * errors[reached]).all():
        return np.asarray(normal)
    # Draws that repeat must still give quantiles that rise.
    return np.asarray(normal + 0.999 * np.interp(SCORES, SCORES[reached], gaps))
