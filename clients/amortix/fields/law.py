"""A field's local law, in NumPy: a step's change as a sum of local terms, whose coefficients follow the parameters.

It is linear in its weights, so it is fitted exactly, and needs only the mean products of a recording's terms. Where
it holds, it refines the reader's estimates far past a network's precision, and shows a term that the simulator lacks.
Stored laws depend on these definitions.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.fields.schema import Fields
from amortix.fields.terms import SMOOTH, Terms
from amortix.spec.arrays import Floats

# Derivatives up to the fourth at the scale of the change itself, and slopes at the scales beside it.
DERIVATIVES = [(1, down, order - down) for order in range(1, 5) for down in range(order + 1)]
OF_CHANNELS = [*SMOOTH, *DERIVATIVES, (0, 1, 0), (0, 0, 1), (2, 1, 0), (2, 0, 1)]
OF_PRODUCTS = [*SMOOTH[:2], *DERIVATIVES[:2], (1, 2, 0), (1, 0, 2)]
# The tests that stand for a source, growth or a reaction, drift, and diffusion in each direction.
SUSPECTS = [SMOOTH[0], *DERIVATIVES[:5]]
# Of more steps, every second or third frame is taken, and so on.
MOST_STEPS = 64
# So many cells along a wall follow another law, and are left out.
WALL = 3
ROUNDS = 2
# Past this many of the prior's SDs, the polynomials say nothing.
FARTHEST = 5.0
# A mean square that rounding alone may give, and the share of a term that must be its own for it to be tested.
ROUNDING, DISTINCT = 1e-12, 1e-4


class Law:
    """`arrays` has the terms' scales and, once it is fitted, the `law.powers` [monomials, parameters] of the
    coefficients' polynomials, and their `law.weights` [monomials, terms, channels]."""

    def __init__(self, shape: tuple[int, ...], arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays
        self.terms = Terms(shape, arrays, OF_CHANNELS, OF_PRODUCTS)
        self.size = 1 + self.terms.size
        self.suspects = np.flatnonzero([True, *(test in SUSPECTS for test in self.terms.tests)])
        self._stride = -(-(shape[0] - 1) // MOST_STEPS)
        grid = np.array(shape[2:])
        places = (np.indices(self.terms.lattice).reshape(2, -1).T + 0.5) / self.terms.lattice * grid
        self._inner = (np.minimum(places, grid - places) >= np.minimum(WALL, grid / 4) * (1 - arrays["wraps"])).all(1)

    def moments(self, field: Fields) -> Floats:
        """The mean products of a constant, the terms midway through a step, and each channel's change in it."""
        frames = self.terms.of(field[:: self._stride])[:, self._inner]
        channels = self.terms.channels
        step = np.arange(1, len(frames))
        # A frame's noise cancels between its two steps, but for the first and the last. So the ends weigh less.
        weights = np.sqrt(step * step[::-1])
        total = np.zeros((self.size + channels,) * 2)
        for weight, before, after in zip(weights / weights.sum(), frames, frames[1:], strict=False):
            rows = np.column_stack([np.ones(len(before)), (before + after) / 2, (after - before)[:, :channels]])
            total += weight / len(rows) * (rows.T @ rows)
        return total

    def refined(self, moments: Floats, estimates: Floats, precision: Floats, trust: float) -> tuple[Floats, Floats]:
        """Gauss-Newton steps, with the first estimates for a prior. Gives the new ones, and their precision.

        `trust` is the number of independent cells that the recording counts as.
        """
        found = estimates
        for _ in range(ROUNDS):
            products = self._linearized(moments, found)[:, self.size :, self.size :].sum(0)
            combined = precision + trust * products[1:, 1:]
            found = found + np.linalg.solve(combined, trust * products[1:, 0] + precision @ (estimates - found))
        return found, combined

    def scores(self, moments: Floats, estimates: Floats) -> Floats:
        """[channels, suspects]: each one's correlation with the residuals, beyond what the parameters could explain."""
        size = self.size
        products = self._linearized(moments, estimates)
        shared = products[:, size:, size:].sum(0)
        inverse = np.linalg.inv(shared[1:, 1:] + np.diag(DISTINCT * shared.diagonal()[1:] + ROUNDING))
        squares = products.diagonal(0, 1, 2)[:, :size]
        slopes = products[:, :size, size + 1 :]
        own = squares - (slopes @ inverse * slopes).sum(2)
        left = products[:, :size, size] - slopes @ inverse @ shared[1:, 0]
        return np.asarray(left / np.sqrt(np.maximum(own, 0) + DISTINCT * squares + ROUNDING))[:, self.suspects]

    def _linearized(self, moments: Floats, estimates: Floats) -> Floats:
        """For each channel, the mean products of the terms, its residual and its slope by each parameter, over the
        residual's mean square."""
        size = self.size
        channels = self.terms.channels
        powers = self._arrays["law.powers"].astype(np.float64)
        at = np.clip(estimates, -FARTHEST, FARTHEST)
        slopes = powers.T * monomials(np.maximum(powers - np.eye(len(at))[:, None], 0), at)
        coefficients = np.tensordot(np.vstack([-monomials(powers, at), slopes]), self._arrays["law.weights"], 1)
        mixing = np.zeros((channels, size + channels, size + len(coefficients)))
        mixing[:, :size, :size] = np.eye(size)
        mixing[:, :size, size:] = coefficients.T
        mixing[:, size:, size] = np.eye(channels)
        products = mixing.swapaxes(1, 2) @ moments @ mixing
        return np.asarray(products / (np.abs(products[:, size, size, None, None]) + ROUNDING))


def monomials(powers: Floats, parameters: Floats) -> Floats:
    return np.asarray((parameters**powers).prod(-1))
