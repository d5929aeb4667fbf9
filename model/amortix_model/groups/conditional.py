"""One person given the group's means and SDs: a normal times normal bumps, which has closed forms.

A point is mean + sd * step, so an SD of 0 needs no case of its own, and there is no funnel.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from amortix.spec.weights import log_sum
from amortix_model.encoding.layout import Floats
from amortix_model.groups.population import Normals, log_mass
from amortix_model.groups.surrogate import Surrogate

# A draw beyond a bound is replaced by one of so many that keep within them.
CANDIDATES = 8


class Conditional:
    """Arrays end in [bumps, draws]. Under a bump, the steps have the precision L L' and the mean solve(L', y)."""

    def __init__(self, surrogate: Surrogate, normals: Normals) -> None:
        self._normals = normals
        forms = surrogate.forms
        offsets = surrogate.offsets(normals.mean)
        slopes = (forms @ offsets).swapaxes(0, 1)
        size = len(offsets) - 1
        # Cholesky's method on all draws at once. Its rows are L, then y.
        lower = self._lower = np.zeros((size + 1, size, *slopes.shape[1:]))
        for j, sd in enumerate(normals.sd):
            column = lower[j:, j]
            column[:-1] = forms[:, j, j:size].T[..., None] * (sd * normals.sd[j:, None])
            column[-1] = -sd * slopes[j]
            if j:
                column -= np.einsum("ijkd,jkd->ikd", lower[j:, :j], lower[j, :j])
            column[0] = np.maximum(column[0] + 1, 1)
            column /= np.sqrt(column[0])
        squares = np.einsum("jkd,jd->kd", slopes, offsets) - np.einsum("jkd,jkd->kd", lower[-1], lower[-1])
        self._logs = -squares / 2 - np.log(np.einsum("jjkd->jkd", lower[:-1]).prod(0))
        sd = np.maximum(normals.sd, 1e-100)
        self._ends = (normals.low - normals.mean) / sd, (normals.high - normals.mean) / sd
        for j in np.flatnonzero(np.isfinite(normals.low) | np.isfinite(normals.high)).tolist():
            self._logs += self._log_within(j)

    def log_marginal(self) -> Floats:
        """The likelihood of the means and SDs, but for the mass that the group's distribution loses by its cut."""
        return log_sum(self._logs)

    def draw(self, rng: np.random.Generator) -> Floats:
        """A point for each draw of the group."""
        bump = (self._logs + rng.gumbel(size=self._logs.shape)).argmax(0)
        lower = self._lower[:, :, bump, np.arange(len(bump))]
        low, high = self._ends
        steps = rng.standard_normal(low.shape)
        for j in reversed(range(len(steps))):
            steps[j] = _centre(lower, steps, j) + steps[j] / lower[j, j]
        outside = np.flatnonzero(((steps < low) | (steps > high)).any(0))
        if len(outside):
            lower, low, high = (each[..., outside, None] for each in (lower, low, high))
            steps[:, outside] = _draw_within(lower, low, high, rng)
        return np.asarray(self._normals.mean + self._normals.sd * steps)

    def _log_within(self, j: int) -> Floats:
        """The mass within latent j's bounds. Their product is exact unless a person is near two latents' bounds."""
        lower = self._lower[j:, j:]
        inverse = np.empty(lower.shape[1:])
        inverse[0] = 1 / lower[0, 0]
        for i in range(1, len(inverse)):
            inverse[i] = -(lower[i, :i] * inverse[:i]).sum(0) / lower[i, i]
        mean = (inverse * lower[-1]).sum(0)
        sd = np.sqrt((inverse**2).sum(0))
        return log_mass(*((end[j] - mean) / sd for end in self._ends))


def _centre(lower: Floats, steps: Floats, j: int) -> Floats:
    """The mean of step j, given the later ones."""
    return np.asarray((lower[-1, j] - (lower[j + 1 : -1, j] * steps[j + 1 :]).sum(0)) / lower[j, j])


def _draw_within(lower: Floats, low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Candidates keep within the bounds step by step, and one is picked by the mass that this left it."""
    steps = np.zeros((*low.shape[:2], CANDIDATES))
    logs = rng.gumbel(size=steps.shape[1:])
    for j in reversed(range(len(steps))):
        centre = _centre(lower, steps, j) + steps[j]
        start, end = ((each[j] - centre) * lower[j, j] for each in (low, high))
        mass = log_mass(start, end)
        # Mirrored into the lower tail, where the CDF keeps its precision.
        side = np.where(start > 0, -1, 1)
        before = special.log_ndtr(np.minimum(side * start, side * end))
        below = np.logaddexp(before, mass - rng.exponential(size=mass.shape))
        steps[j] = centre + (side * special.ndtri_exp(np.minimum(below, -1e-15))).clip(start, end) / lower[j, j]
        logs += mass
    return steps[:, np.arange(len(logs)), logs.argmax(1)]
