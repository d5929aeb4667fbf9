"""The group's distribution of each pooled latent, and the priors of its mean and SD."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from amortix.groups.wire import Across, name_of
from amortix.spec.distributions import Distribution
from amortix.spec.errors import InvalidInput, named
from amortix.spec.scores import MOST_SCORE, scores_of
from amortix.spec.transforms import Warp, from_unit, range_of, to_unit
from amortix.spec.variables import Variable
from amortix_model.encoding.layout import Bools, Floats
from amortix_model.network.heads import log_mass_between

# A prior of a mean must have this much mass within the latent's range.
LEAST_MASS = 1e-6
UNCUT = np.array([-np.inf, np.inf])


class Normals(NamedTuple):
    """Many draws of the group's distribution. Each array is [latents, draws], or broadcasts to that."""

    mean: Floats
    sd: Floats
    low: Floats  # where it is cut, or infinite
    high: Floats

    def take(self, draws: np.ndarray) -> Normals:
        return self._replace(mean=self.mean[:, draws], sd=self.sd[:, draws])

    def log_kept(self) -> Floats:
        """The mass that the cut leaves."""
        sd = np.maximum(self.sd, 1e-100)
        return log_mass((self.low - self.mean) / sd, (self.high - self.mean) / sd)


def log_mass(low: Floats, high: Floats) -> Floats:
    """Of the standard normal, worked out only where it is not all but 1."""
    logs = np.zeros(low.shape)
    near = (low > -4.5) | (high < 4.5)
    logs[near] = log_mass_between(special.log_ndtr, low[near], high[near])
    return logs


@dataclass(frozen=True)
class Pooled:
    """One latent. A point is its value on the scale on which it is normal."""

    variable: Variable
    across: Across

    @property
    def is_shared(self) -> bool:
        return self.across.sd == 0

    def points(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if self.across.log else values

    def values(self, points: Floats) -> Floats:
        values = np.exp(np.minimum(points, 700)) if self.across.log else points
        return values.clip(*self._support)

    def within(self, score: float) -> Floats:
        """The points that have up to this normal score under a declared prior. Without one, all do."""
        return self.points(np.array(range_of(self.variable, score))) if self.variable.prior else UNCUT

    def cut(self) -> Floats:
        """A shared value needs none, since the mean's prior is cut."""
        return UNCUT if self.is_shared else self.points(np.array(self._support))

    def mean(self) -> float | Callable[[Floats], Floats]:
        """The fixed mean, or the one that has each normal score under its prior. That is cut to the model's range."""
        prior = self.across.mean
        ends = self.points(np.array(range_of(self.variable)))
        if prior is None:
            return self._default
        if isinstance(prior, Distribution):
            low, high = special.ndtr(_warp(prior).forward(ends.clip(-1e100)))
            if high - low > LEAST_MASS:
                return lambda x: _warp(prior).inverse(special.ndtri(low + (high - low) * special.ndtr(x))).clip(*ends)
        elif ends[0] < prior < ends[1]:
            return prior
        whose = f"the log of {self.variable.name}" if self.across.log else self.variable.name
        raise InvalidInput(f"{prior} lies outside this model's range of {whose}, {ends[0]:.4g} to {ends[1]:.4g}")

    def sd(self) -> float | Callable[[Floats], Floats]:
        prior = self.across.sd
        if prior is None:
            low, high = self._default(np.array([-1.0, 1.0]))
            prior = Distribution("halfnorm", {"scale": float(high - low) / 2})
        if not isinstance(prior, Distribution):
            return prior
        if _warp(prior).lowest < -1e-9 * _warp(prior).inverse(np.zeros(1))[0]:
            raise InvalidInput(f"{prior} allows an SD below 0; use a prior such as stats.halfnorm(scale=1)")
        return _warp(prior).inverse

    def _default(self, scores: Floats) -> Floats:
        """The quantiles of the latent's own prior, of which a log takes the part above 0."""
        skipped = to_unit(self.variable, np.zeros(1))[0] if self.across.log and self._support[0] < 0 else 0.0
        levels = skipped + (1 - skipped) * special.ndtr(scores.clip(-MOST_SCORE, MOST_SCORE))
        return self.points(from_unit(self.variable, levels)).clip(-1e100)

    @property
    def _support(self) -> tuple[float, float]:
        if self.variable.bounds:
            return self.variable.bounds
        table, loc, scale = scores_of(self.variable.marginal)
        return loc + scale * table.support[0], loc + scale * table.support[1]


class Population:
    """Its `size` unknown means and SDs go by their normal scores, so their prior is the standard normal."""

    def __init__(self, across: Mapping[Variable, Across]) -> None:
        self.pooled = [Pooled(*pair) for pair in across.items()]
        self._parameters: dict[str, float | Callable[[Floats], Floats]] = {}
        for each in self.pooled:
            _check(each)
            for kind, made in (("mean", each.mean), ("sd", each.sd)):
                with named(f"across.{each.variable.name}.{kind}"):
                    self._parameters[name_of(each.variable.name, kind)] = made()
        self.names = list(self._parameters)
        self.unknown = [name for name, parameter in self._parameters.items() if callable(parameter)]
        self.size = len(self.unknown)
        self._cuts = np.array([each.cut() for each in self.pooled])
        self._within: dict[float, Floats] = {}

    def normals(self, scores: Floats) -> Normals:
        """For `scores` [size, draws]."""
        rows = iter(scores)
        table = [
            each(next(rows)) if callable(each) else np.full(scores.shape[1], each) for each in self._parameters.values()
        ]
        return Normals(np.array(table[::2]), np.array(table[1::2]), self._cuts[:, :1], self._cuts[:, 1:])

    def points(self, values: Floats) -> Floats:
        return np.array([each.points(row) for each, row in zip(self.pooled, values, strict=True)])

    def values(self, points: Floats) -> Floats:
        return np.array([each.values(row) for each, row in zip(self.pooled, points, strict=True)])

    def is_beyond(self, points: Floats, score: float) -> Bools:
        if score not in self._within:
            self._within[score] = np.array([each.within(score) for each in self.pooled])
        return np.asarray((points < self._within[score][:, :1]) | (points > self._within[score][:, 1:]))


def _warp(prior: Distribution) -> Warp:
    if prior.is_multivariate or prior.is_discrete:
        raise InvalidInput(f"{prior} does not work; give a continuous distribution of one number")
    return Warp.of(Variable("prior", "latent", prior=prior))


def _check(pooled: Pooled) -> None:
    variable = pooled.variable
    ends = range_of(variable)
    if variable.role != "latent" or variable.type != "continuous" or not ends:
        raise InvalidInput("only a continuous latent with bounds or a prior can be pooled", f"across.{variable.name}")
    if pooled.across.log and ends[1] <= 0:
        raise InvalidInput("this latent is never above 0, so it has no log", f"across.{variable.name}.log")
