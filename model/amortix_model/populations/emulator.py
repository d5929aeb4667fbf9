"""Small differentiable networks in the simulator's place, and what held-out simulations say of their error."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from amortix.populations.network import Array, Network
from amortix.spec.arrays import Floats

NEIGHBOURS = 64


@dataclass(frozen=True)
class Emulator:
    """Its inputs are the `selected` latents, then `blends` [blends, latents] of the minor ones, then the settings.

    `network` gives asinh of each output in units of its knee, which is a logarithm that also takes zero and below. If
    any is `noisy`, it then gives the log of each one's noise, relative to the slope of sinh there. `viability` gives
    the log odds that a simulation works and is plausible, give or take `viability_error`.

    `misses` are the `held_out` points' [points, 2, outputs], in two runs if the pool has them, and relative as the
    noise is. `noise` has whole simulations' noise in standard units, which keeps its shape and its correlations.
    """

    selected: Array
    blends: Floats
    knees: Floats
    noisy: Array
    network: Network
    viability: Network | None
    viability_error: Floats
    held_out: Floats
    misses: Floats
    noise: Floats

    @property
    def projection(self) -> Floats:
        """[inputs but the settings, latents]"""
        return np.vstack([np.eye(self.blends.shape[1])[self.selected], self.blends])

    def errors_near(self, inputs: Floats) -> Floats:
        """[points, outputs]: the emulator's own errors where these patients are, without the simulator's noise."""
        nearest = cdist(inputs[:: max(1, len(inputs) // 256)], self.held_out).argsort()
        wanted = min(NEIGHBOURS, len(self.held_out))
        each = 1
        while len(near := np.unique(nearest[:, :each])) < wanted:
            each *= 2
        first, second = self.misses[near, 0], self.misses[near, 1]
        # Two runs at a point share the emulator's error and nothing else. What chance could give is taken off, down
        # to the error that so noisy a pool must leave.
        noise = ((first - second) ** 2).mean(0) / 2
        shared = np.maximum((first * second).mean(0) - 2 * noise / math.sqrt(len(near)), noise / len(near))
        both = (first + second) / 2
        return np.asarray(both * np.sqrt(shared / np.maximum((both**2).mean(0), 1e-30)))
