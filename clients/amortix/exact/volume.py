"""Adaptive volume (VARAHA, Tiwari et al. 2023), to find where the mass is. Its own integral is biased."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from amortix.exact.cells import Cells, Grid
from amortix.exact.target import Target
from amortix.spec.arrays import Floats
from amortix.spec.space import Cube, inside
from amortix.spec.weights import effective_size, shares_of

CYCLE = 8192
MOST_LIVE = 2 * CYCLE
# The threshold never leaves fewer live points than this share of a cycle.
LIVE_SHARE = 0.1
# A cycle may cut away this share of the mass.
DISCARDED = 1e-3
# The search ends when the live points are worth this many draws from the posterior.
ENOUGH = 300


@dataclass(frozen=True)
class Volume:
    """Points that lie evenly in the region where the target is above a threshold."""

    places: Floats
    logs: Floats
    log_volume: float

    def grid(self, rng: np.random.Generator, coarseness: float = 1.0) -> Grid:
        """About sqrt(points) / volume cells would fill the cube."""
        log_cell = self.log_volume - math.log(len(self.logs)) / 2 + self.places.shape[1] * math.log(coarseness)
        return Grid.along(self.places, log_cell, rng)


def find_volume(target: Target, allowance: int, rng: np.random.Generator, cycle: int = CYCLE) -> Volume:
    """It stops once the threshold has, before the grid can refine without end."""
    size = target.space.size
    live = Volume(np.empty((0, size)), np.empty(0), 0.0)
    threshold = -math.inf
    from_cube = 0
    region: Cube | Cells = Cube(size)
    for start in range(0, allowance, cycle):
        drawn = region.draw(min(cycle, allowance - start), rng)
        found = target.log_density(drawn)
        above = (found > -np.inf) & (found >= threshold)
        places = np.concatenate([live.places, drawn[above]])
        logs = np.append(live.logs, found[above])
        log_volume = live.log_volume
        if isinstance(region, Cube):
            from_cube += int(inside(drawn).sum())
            log_volume = math.log(max(len(logs), 1) / from_cube)
        # A grid needs some points to follow. Where little of the cube is possible, they take a while to gather.
        if len(logs) < 10 * size:
            live = Volume(places, logs, log_volume)
            continue
        threshold = _threshold(logs, max(int(LIVE_SHARE * cycle), 10 * size))
        kept = np.flatnonzero(logs >= threshold)
        log_volume += math.log(len(kept) / len(logs))
        kept = rng.permutation(kept)[:MOST_LIVE]
        live = Volume(places[kept], logs[kept], log_volume)
        if len(kept) == MOST_LIVE or effective_size(live.logs) >= ENOUGH:
            break
        grid = live.grid(rng)
        region = Cells(grid, grid.corners(live.places))
    return live


def _threshold(logs: Floats, fewest: int) -> float:
    ranked = np.sort(logs)
    by_mass = int(np.searchsorted(shares_of(ranked).cumsum(), DISCARDED))
    return float(ranked[max(0, min(by_mass, len(ranked) - fewest))])
