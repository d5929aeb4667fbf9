"""The most probable population, with the covariance frozen there."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from amortix.spec.arrays import Floats
from amortix_model.populations.forward import Forward
from amortix_model.populations.likelihood import Frozen, Likelihood
from amortix_model.populations.resampling import Resampler
from amortix_model.populations.synthetic import REACH, SyntheticLikelihood

STARTS = 6
FREEZES = 8
# Of the finite differences, in prior SDs: wide enough to step over the kinks that sorting leaves.
STEP = 0.005
# Another mode counts if its potential is within this of the best, and it lies this many posterior SDs away.
RIVAL_NATS, RIVAL_DISTANCE = 5.0, 4.0
# One that is worse by this much, and by as much again as the best one's potential, is followed no further.
LOST_NATS = 50.0
# The moments are resampled again, so many times at most, if the peak lies this many SDs from where they were.
RECENTRINGS = 3
OFF_CENTRE = 1.5


@dataclass(frozen=True)
class Mode:
    """`jacobian` is of the rows' residuals."""

    point: Floats
    potential: float
    jacobian: Floats

    @property
    def information(self) -> Floats:
        """Gauss-Newton's, with the prior's."""
        return self.jacobian.T @ self.jacobian + np.eye(len(self.point))

    def distance(self, point: Floats) -> float:
        gap = point - self.point
        return float(np.sqrt(gap @ self.information @ gap))


def find_modes(forward: Forward, seed: int) -> tuple[Frozen, list[Mode]]:
    """The best first, then any that rival it."""
    starts = np.random.default_rng([seed, 3]).standard_normal((STARTS, forward.size))
    starts[0] = 0
    rough = Likelihood.rough(forward)
    modes = _distinct([_descend(rough, start) for start in starts])
    point = modes[0].point
    resampler = Resampler(forward, seed)
    for round_ in range(FREEZES):
        frozen = Frozen(forward, point, seed, resampler)
        modes = _distinct([_descend(frozen.likelihood, mode.point) for mode in modes])
        modes = [mode for mode in modes if mode.potential < 2 * modes[0].potential + LOST_NATS]
        if modes[0].distance(point) < 0.15 * forward.size**0.5:
            break
        # Halfway, once it has had its chance, since it may swing between two populations.
        point = modes[0].point if round_ < 2 else (point + modes[0].point) / 2
    return frozen, [mode for mode in modes if mode.potential < modes[0].potential + RIVAL_NATS]


@dataclass(frozen=True)
class Posterior:
    """`modes` are of the frozen likelihood, for the checks. `starts` are places of the synthetic one, for chains."""

    frozen: Frozen
    modes: list[Mode]
    likelihood: SyntheticLikelihood
    starts: list[Mode]


def find_posterior(forward: Forward, seed: int) -> Posterior:
    """The scatter between cohorts can move the peak from the frozen likelihood's mode, and the moments follow it."""
    frozen, modes = find_modes(forward, seed)
    information = modes[0].information
    for round_ in range(RECENTRINGS + 1):
        likelihood = SyntheticLikelihood(frozen, information)
        peak = _peak(likelihood, Mode(frozen.point, modes[0].potential, modes[0].jacobian))
        information = peak.information
        off_centre = np.abs((peak.point - frozen.point) @ np.linalg.cholesky(information)).max()
        if round_ == RECENTRINGS or off_centre < OFF_CENTRE:
            break
        frozen = Frozen(forward, likelihood.coordinates.to_point(peak.point)[0], seed, frozen.resampler)
        modes = _distinct([_descend(frozen.likelihood, mode.point) for mode in modes])
    rivals = [replace(mode, point=likelihood.coordinates.from_point(mode.point)) for mode in modes[1:]]
    return Posterior(frozen, modes, likelihood, [peak, *rivals])


def _peak(likelihood: SyntheticLikelihood, mode: Mode) -> Mode:
    start = Mode(mode.point, mode.potential, np.vstack([mode.jacobian, likelihood.variance_jacobian]))
    stretch = np.linalg.inv(np.linalg.cholesky(start.information))

    def potential(place: Floats) -> tuple[float, Floats]:
        value, gradient = likelihood.potential(mode.point + place @ stretch, of_points=True)
        return value, stretch @ gradient

    bounds = [(-REACH, REACH)] * len(stretch)
    options = {"maxfun": 60, "gtol": 0.05}
    found = optimize.minimize(potential, np.zeros(len(stretch)), jac=True, bounds=bounds, options=options)
    return Mode(mode.point + found.x @ stretch, float(found.fun), start.jacobian)


def _distinct(modes: list[Mode]) -> list[Mode]:
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: mode.potential):
        if all(other.distance(mode.point) > RIVAL_DISTANCE for other in kept):
            kept.append(mode)
    return kept


def _descend(likelihood: Likelihood, start: Floats) -> Mode:
    def residuals(point: Floats) -> Floats:
        return np.concatenate([likelihood.residuals(point), point])

    def jacobian(point: Floats) -> Floats:
        here = likelihood.differences(point)
        slopes = [(likelihood.differences(point + step) - here) / STEP for step in STEP * np.eye(len(point))]
        return np.vstack([likelihood.whitening @ np.transpose(slopes), np.eye(len(point))])

    found = optimize.least_squares(residuals, start, jacobian, ftol=1e-3, xtol=1e-4, max_nfev=40)
    return Mode(found.x, float(found.cost), found.jac[: -len(start)])
