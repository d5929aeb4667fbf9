"""The defensive mixture: shaped by pilot draws, frozen before any draw that counts, and nowhere zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from amortix.exact.cells import Cells
from amortix.exact.volume import Volume
from amortix.spec.arrays import Floats
from amortix.spec.normals import Normals
from amortix.spec.space import Cube, Space
from amortix.spec.weights import log_sum, shares_of

# Spread evenly over the parts, however little the pilot thinks of them.
DEFENSIVE_SHARE = 0.25
COARSENESS = 2.0
FREEDOM = 5


class Part(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Floats: ...

    def log_density(self, places: Floats) -> Floats: ...


@dataclass(frozen=True)
class Clusters:
    """Student's t distributions, which follow smooth shapes that a grid would need many cells for."""

    normals: Normals

    @staticmethod
    def around(places: Floats, log_weights: Floats, rng: np.random.Generator) -> Clusters:
        return Clusters(Normals.around(places.T, log_weights, rng))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.normals.draw(count, rng, FREEDOM).T

    def log_density(self, places: Floats) -> Floats:
        return self.normals.log_density(places.T, FREEDOM)


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Part]
    shares: Floats

    @staticmethod
    def around(volume: Volume, space: Space, peaks: Normals | None, rng: np.random.Generator) -> Mixture:
        """A fine histogram, its dilated cover, a coarse one, clusters, any peaks, the prior and the whole cube."""
        parts: list[Part] = [Cube(space.size), space, *([Clusters(peaks)] if peaks else [])]
        if len(volume.logs) > space.size:
            fine, coarse = (
                Cells(grid, grid.corners(volume.places), shares_of(volume.logs))
                for grid in (volume.grid(rng), volume.grid(rng, COARSENESS))
            )
            parts += [fine, fine.dilated(), coarse, Clusters.around(volume.places, volume.logs, rng)]
        return Mixture(parts, np.full(len(parts), 1 / len(parts)))

    def joined(self, places: Floats, log_weights: Floats, rng: np.random.Generator) -> Mixture:
        """With clusters around these weighted draws, and equal shares."""
        parts = [*self.parts, *([Clusters.around(places, log_weights, rng)] if len(places) > places.shape[1] else [])]
        return Mixture(parts, np.full(len(parts), 1 / len(parts)))

    def leaning_on_last(self) -> Mixture:
        shares = np.append(np.ones(len(self.parts) - 1), len(self.parts) / 2)
        return Mixture(self.parts, shares / shares.sum())

    def balanced(self, places: Floats, log_weights: Floats) -> Mixture:
        """With the shares that best explain these weighted draws."""
        if not len(places):
            return self
        logs = np.array([part.log_density(places) for part in self.parts])
        densities = np.exp(logs - logs.max(0))
        weights = shares_of(log_weights)
        shares = self.shares
        for _ in range(20):
            best = shares * (densities @ (weights / (shares @ densities)))
            shares = best + 1e-6
        shares = (1 - DEFENSIVE_SHARE) * shares / shares.sum() + DEFENSIVE_SHARE / len(shares)
        return Mixture(self.parts, shares)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        counts = rng.multinomial(count, self.shares)
        places = np.concatenate([part.draw(n, rng) for part, n in zip(self.parts, counts, strict=True)])
        logs = np.array([part.log_density(places) for part in self.parts])
        return places, log_sum(logs + np.log(self.shares)[:, None])
