"""The unknown latents as a unit cube, of their places, on which their priors are a density."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.declarations import by_name
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import Joined, LatentPrior, default_places
from amortix.spec.transforms import Transform, from_place
from amortix.spec.variables import Variable, base_name
from amortix.spec.wire import Belief

# Keeps places off the cube's faces, where a Beta has no logarithm and a category no label.
MARGIN = 1e-15


class Space:
    """A place is a row of numbers in (0, 1), one for each unknown latent. Labels and counts each own a stretch."""

    def __init__(self, variables: Sequence[Variable], beliefs: Sequence[Belief]) -> None:
        declared = {variable.name: variable for variable in variables}
        self.known = {belief.var: belief.value for belief in beliefs if belief.value is not None}
        unknown = [belief for belief in beliefs if belief.value is None]
        self.priors = [LatentPrior.from_wire(belief) for belief in unknown]
        self.latents = [declared[belief.var] for belief in unknown]
        self.size = len(self.latents)
        self._defaults = list(map(default_places, self.latents))
        self._names = list(declared)
        self._positions = [self._names.index(latent.name) for latent in self.latents]
        self._dependence = Dependence(variables)
        self._dependent = [j for j, var in enumerate(self._positions) if var in self._dependence]
        for j in self._dependent:
            if any(self._positions[j] in parts for parts in self._dependence.shares):
                name = base_name(self.latents[j].name)
                raise InvalidInput(
                    f"the parts of {name} sum to 1, so they have no density for an exact answer; give their values",
                    "context",
                )
        names = [latent.name for latent in self.latents]
        self._joints = [
            ([names.index(v.name) for v in prior.belief.variables], prior.joint)
            for prior in self.priors
            if isinstance(prior, Joined)
        ]
        self.joined = {j for parts, _ in self._joints for j in parts}
        # One toss says whether the priors of all a vector's parts hold.
        others = [latent for j, latent in enumerate(self.latents) if j not in (*self.joined, *self._dependent)]
        self._vectors = [[self.latents.index(part) for part in parts] for parts in by_name(others).values()]
        self._dependent = [j for j in self._dependent if j not in self.joined]

    def parameters(self, places: Floats) -> dict[str, Floats]:
        """Every latent and setting in user units; a label is its position."""
        known = {name: np.full(len(places), value) for name, value in self.known.items()}
        return known | {v.name: from_place(v, column) for v, column in zip(self.latents, places.T, strict=True)}

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        places = rng.random((count, self.size))
        for parts in self._vectors:
            toss = rng.random(count)
            for j in parts:
                stated = self.priors[j].draw(places[:, j], rng)
                places[:, j] = np.where(toss < self.latents[j].trust, stated, self._default(j, places, rng))
        for parts, joint in self._joints:
            believed = rng.random((count, 1)) < self._trust(parts)
            default = np.column_stack([self._default(j, places, rng) for j in parts])
            places[:, parts] = np.where(believed, joint.draw(count, rng), default)
        for j, prior in self._given_earlier(places):
            places[:, j] = prior.quantiles(places[:, j])
        return places.clip(MARGIN, 1 - MARGIN)

    def log_density(self, places: Floats, by_counts: bool = False) -> Floats:
        """Of the prior. `by_counts` spreads each count's probability over its stretch as the network's is spread."""

        def own(j: int) -> Floats:
            prior = self.priors[j]
            at = places[:, j].clip(MARGIN, 1 - MARGIN)
            if not (by_counts and self.latents[j].type == "count"):
                return prior.log_density(at)
            stretch = count_stretch(Transform.of(self.latents[j]), at)
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(prior.mass(*stretch)) + log_density_within(self._defaults[j], stretch, at))

        total = np.where(inside(places), 0.0, -np.inf)
        for parts in self._vectors:
            stated = {j: own(j) for j in parts}
            default = {j: self._defaults[j].log_density(places[:, j]) for j in parts}
            # Between two levels of trust, the toss leaves the same parts believed.
            levels = sorted({0.0, 1.0, *(self.latents[j].trust for j in parts)})
            cases = (
                math.log(high - low) + sum((stated if self.latents[j].trust >= high else default)[j] for j in parts)
                for low, high in itertools.pairwise(levels)
            )
            total += functools.reduce(np.logaddexp, cases)
        for parts, joint in self._joints:
            believed = joint.log_density(places[:, parts].clip(MARGIN, 1 - MARGIN))
            if doubt := 1 - self._trust(parts):
                otherwise = sum(self._defaults[j].log_density(places[:, j]) for j in parts)
                believed = np.logaddexp(math.log1p(-doubt) + believed, math.log(doubt) + otherwise)
            total += believed
        for j, prior in self._given_earlier(places):
            total += prior.log_density(places[:, j])
        return total

    def _trust(self, parts: list[int]) -> float:
        return min(self.latents[j].trust for j in parts)

    def _default(self, j: int, levels: Floats, rng: np.random.Generator) -> Floats:
        return self._defaults[j].draw(levels[:, j], rng) if self.latents[j].prior else levels[:, j]

    def _given_earlier(self, places: Floats) -> Iterator[tuple[int, LatentPrior]]:
        """The prior of each part of a multivariate one, given the known parts and the places of those before it."""
        if not self._dependent or not len(places):
            return
        values = np.tile([self.known.get(name, np.nan) for name in self._names], (len(places), 1))
        for j in self._dependent:
            yield j, self._dependence.prior(self._positions[j], values)
            values[:, self._positions[j]] = from_place(self.latents[j], places[:, j])


class Cube:
    """The uniform distribution on the whole space."""

    def __init__(self, size: int) -> None:
        self.size = size

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.random((count, self.size))

    def log_density(self, places: Floats) -> Floats:
        return np.where(inside(places), 0.0, -np.inf)


def place_of(latent: Variable, value: float) -> float:
    """A label lies in the middle of its stretch."""
    place = (value + 0.5) / len(latent.labels) if latent.labels else (Transform.of(latent).forward(value) + 1) / 2
    return float(np.clip(place, MARGIN, 1 - MARGIN))


def stretch_of(transform: Transform, values: Floats) -> Floats:
    """[2, values]: the places where each starts and ends. They differ only for a count."""
    return np.asarray((np.clip(transform.cell(values), -1, 1) + 1) / 2)


def count_stretch(transform: Transform, places: Floats) -> Floats:
    """The stretch of the count at each place."""
    return stretch_of(transform, transform.to_user(2 * places - 1))


def log_density_within(prior: LatentPrior, stretch: Floats, places: Floats) -> Floats:
    return np.asarray(prior.log_density(places) - np.log(prior.mass(*stretch)))


def inside(places: Floats) -> np.ndarray:
    return np.asarray(((places > 0) & (places < 1)).all(1))
