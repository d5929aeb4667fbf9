"""A posterior whose latents have several humps or labels, as one copula for each combination of them.

Normal scores close the gaps between humps, so a single copula spills over into combinations that the data rule out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amortix.spec.copula import DRAWS_EACH, Copula, Univariate
from amortix.spec.normals import Normals
from amortix.spec.priors import Tabulated
from amortix.spec.weights import log_sum, shares_of
from amortix_model.encoding.layout import Floats

# A valley is so many nats below a hump on either side, and each hump has this much of the mass.
DEPTH, LEAST_HUMP = 1.0, 1e-3
MOST_COMBINATIONS = 32
# A fit spills where it is so many nats above the posterior. With a little of its mass there, humps are fitted apart,
# and with much, they must be.
SPILLED, LITTLE, MUCH = 3.0, 0.003, 0.05
# The single copula keeps this weight, so that no density is zero, and takes the combinations that have less.
REMAINDER = 1e-4


@dataclass(frozen=True)
class Hump:
    """A distribution of places between two of them, where its CDF has these values."""

    whole: Univariate
    start: float
    end: float
    below: float
    mass: float
    nbytes: int = 0

    def log_density(self, places: Floats) -> Floats:
        within = (places >= self.start) & (places < self.end)
        return np.where(within, self.whole.log_density(places) - math.log(self.mass), -np.inf)

    def cdf(self, places: Floats) -> Floats:
        return np.asarray(((self.whole.cdf(places) - self.below) / self.mass).clip(0, 1))

    def quantiles(self, levels: Floats) -> Floats:
        return self.whole.quantiles(self.below + self.mass * levels)


@dataclass(frozen=True)
class Copulas:
    """A mixture of copulas, which answers as one does. The last covers all places."""

    weights: Floats
    parts: Sequence[Copula]

    @staticmethod
    def fit(whole: Copula, cuts: Sequence[Floats], places: Floats, weights: Floats) -> Copulas | None:
        """To weighted draws, with each latent's range cut at some places. None if that makes too many parts."""
        humps = [_humps(warp, own) for warp, own in zip(whole.warps, cuts, strict=True)]
        numbers = np.column_stack([own.searchsorted(at, "right") for own, at in zip(cuts, places.T, strict=True)])
        combinations, member = np.unique(numbers, axis=0, return_inverse=True)
        shares = np.bincount(member, weights)
        if len(kept := np.flatnonzero(shares > REMAINDER)) > MOST_COMBINATIONS:
            return None
        parts = []
        for each in kept:
            warps = [own[number] for own, number in zip(humps, combinations[each], strict=True)]
            within = weights[member == each] / shares[each]
            # Too few draws to show a shape leave each latent its hump.
            if 1 / (within @ within) < 2 * DRAWS_EACH * len(warps):
                parts.append(Copula(warps, Normals.standard(len(warps))))
            else:
                parts.append(Copula.fit(warps, places[member == each], within))
        shares = np.r_[shares[kept], 1 + REMAINDER - shares[kept].sum()]
        return Copulas(shares / shares.sum(), [*parts, whole])

    @property
    def warps(self) -> Sequence[Univariate]:
        return self.parts[-1].warps

    def log_density(self, places: Floats) -> Floats:
        return log_sum(self._each(places))

    def at_levels(self, levels: Floats, given: Sequence[float] = ()) -> Floats:
        weights = self.weights
        if len(given):
            weights = shares_of(self.part(range(len(given)))._each(np.array([given])))[:, 0]
        ends = weights.cumsum()
        chosen = np.searchsorted(ends[:-1], levels[:, 0])
        places = np.empty((len(levels), len(self.warps)))
        for each in np.unique(chosen):
            own = levels[chosen == each]
            own[:, 0] = 1 + (own[:, 0] - ends[each]) / weights[each]
            places[chosen == each] = self.parts[each].at_levels(own, given)
        return places

    def part(self, latents: Sequence[int]) -> Copulas:
        return Copulas(self.weights, [each.part(latents) for each in self.parts])

    def widened(self, factor: float) -> Copulas:
        return Copulas(self.weights, [each.widened(factor) for each in self.parts])

    def seeds(self, latent: int) -> Floats:
        return np.concatenate([each.seeds(latent) for each in self.parts])

    def _each(self, places: Floats) -> Floats:
        return np.asarray(np.log(self.weights)[:, None] + [each.log_density(places) for each in self.parts])


AnyCopula = Copula | Copulas


def without_spill(
    whole: Copula, cuts: Sequence[Floats], places: Floats, weights: Floats, target: Floats, drawn: Floats
) -> AnyCopula | None:
    """The better fit to the log density `target`, if one will do. `drawn` is the log of the places' own intensity."""

    def spill(fitted: AnyCopula) -> float:
        own = fitted.log_density(places)
        return float(np.exp(own - drawn)[own > target + SPILLED].sum())

    if not any(map(len, cuts)) or (spilled := spill(whole)) < LITTLE:
        return whole
    if apart := Copulas.fit(whole, cuts, places[weights > 1e-8], weights[weights > 1e-8]):
        return apart if spill(apart) < spilled else whole
    return whole if spilled < MUCH else None


def valleys(table: Tabulated) -> Floats:
    """The lowest place between each two humps."""
    logs = table.logs
    below = table.cdf(table.places)
    rims = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
    is_deep = logs < rims - DEPTH
    found = []
    before = 0.0
    for start, end in np.flatnonzero(np.diff(is_deep)).reshape(-1, 2) + 1:
        lowest = start + logs[start:end].argmin()
        if before + LEAST_HUMP < below[lowest] < 1 - LEAST_HUMP:
            found.append(table.places[lowest])
            before = below[lowest]
    return np.array(found)


def _humps(warp: Univariate, cuts: Floats) -> list[Univariate]:
    if not len(cuts):
        return [warp]
    ends = np.r_[-np.inf, cuts, np.inf]
    levels = np.r_[0.0, warp.cdf(cuts), 1.0]
    return list(map(Hump, [warp] * len(ends), ends, ends[1:], levels, np.diff(levels).clip(1e-300)))
