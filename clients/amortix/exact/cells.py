"""Histograms on a grid, of which only the occupied cells are stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import Floats
from amortix.spec.declarations import MOST_VARIABLES
from amortix.spec.normals import Normals

Corners = NDArray[np.int64]

# The most coordinates that a dilated cover may hold.
LARGEST_COVER = 2**21
# A cell's key is its corner times these, modulo 2^64.
_HASH = np.random.default_rng(0).integers(2**62, size=MOST_VARIABLES) * 2 + 1


@dataclass(frozen=True)
class Grid:
    origin: Floats
    edges: Floats  # a cell's edges, one a row

    @staticmethod
    def along(places: Floats, log_volume: float, rng: np.random.Generator) -> Grid:
        """Cells of this volume, stretched and turned as the places are, so that a slanted ridge fills them."""
        edges = Normals.of(places.T, np.full((1, len(places)), 1 / len(places))).roots[0].T
        edges *= np.exp((log_volume - np.log(edges.diagonal()).sum()) / len(edges))
        return Grid(places.mean(0) + rng.random(len(edges)) @ edges, edges)

    def corners(self, places: Floats) -> Corners:
        return np.floor((places - self.origin) @ np.linalg.inv(self.edges)).clip(-1e18, 1e18).astype(np.int64)


class Cells:
    """Equal masses for the cells that hold these corners, or masses that suit points of these weights."""

    def __init__(self, grid: Grid, corners: Corners, weights: Floats | None = None) -> None:
        self.grid = grid
        self._keys, first, cell = np.unique(_keys(corners), return_index=True, return_inverse=True)
        self.corners = corners[first]
        masses = np.ones(len(first))
        if weights is not None:
            # The root of the summed squares gives the least variance, and no cell is left far below the mean.
            masses = np.sqrt(np.bincount(cell, weights**2))
            masses += 0.25 * masses.mean()
        self._masses = masses / masses.sum()
        self._log_densities = np.log(self._masses) - np.log(grid.edges.diagonal()).sum()

    def dilated(self) -> Cells:
        """With every cell that shares a face with one of these, unless there are too many dimensions for that."""
        size = self.corners.shape[1]
        if self.corners.size * (2 * size + 1) > LARGEST_COVER:
            return Cells(self.grid, self.corners)
        steps = np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)]).astype(np.int64)
        keys = (self._keys[:, None] + _keys(steps)).ravel()
        cell, step = np.divmod(np.unique(keys, return_index=True)[1], len(steps))
        return Cells(self.grid, self.corners[cell] + steps[step])

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        corners = self.corners[rng.choice(len(self.corners), count, p=self._masses)]
        return np.asarray(self.grid.origin + (corners + rng.random(corners.shape)) @ self.grid.edges)

    def log_density(self, places: Floats) -> Floats:
        keys = _keys(self.grid.corners(places))
        cell = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[cell] == keys, self._log_densities[cell], -np.inf)


def _keys(corners: Corners) -> Corners:
    return corners @ _HASH[: corners.shape[1]]
