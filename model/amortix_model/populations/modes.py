"""The most probable population, with the covariance frozen there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import optimize

from amortix.spec.arrays import Floats
from amortix_model.populations.forward import Forward
from amortix_model.populations.likelihood import Frozen, Likelihood
from amortix_model.populations.resampling import Resampler
from amortix_model.populations.synthetic import REACH, SyntheticLikelihood

STARTS = 6
FREEZES = 8
# A search takes so many gradients before it measures the curvature again, and does that so many times at most.
GRADIENTS, SEARCHES = 100, 6
# Another mode counts if its potential is within this of the best, and it lies this many posterior SDs away.
RIVAL_NATS, RIVAL_DISTANCE = 5.0, 4.0
# One that is worse by this much, and by as much again as the best one's potential, is followed no further.
LOST_NATS = 50.0
# The moments are resampled again, so many times at most, if the peak lies this many SDs from where they were. They
# are only sketched until it is found.
RECENTRINGS = 5
OFF_CENTRE = 1.5


@dataclass(frozen=True)
class Mode:
    """`jacobian` is of the rows' residuals."""

    point: Floats
    potential: float
    jacobian: Floats

    @cached_property
    def information(self) -> Floats:
        """Gauss-Newton's, with the prior's."""
        return self.jacobian.T @ self.jacobian + np.eye(len(self.point))

    @cached_property
    def stretch(self) -> Floats:
        """Standard normals times this have the posterior's covariance."""
        return np.asarray(np.linalg.inv(np.linalg.cholesky(self.information)), np.float64)

    def distance(self, point: Floats) -> float:
        gap = point - self.point
        return float(np.sqrt(gap @ self.information @ gap))

    def holds(self, point: Floats, potential: float) -> bool:
        """Whether a search that has come here can only end at this mode."""
        return self.distance(point) < RIVAL_DISTANCE + len(point) ** 0.5 and potential > self.potential


def find_modes(forward: Forward, seed: int) -> tuple[Frozen, list[Mode]]:
    """The best first, then any that rival it."""
    rough = Likelihood.rough(forward)
    origin = Mode(np.zeros(forward.size), np.inf, rough.jacobian(np.zeros(forward.size)))
    first = _descend(rough, origin)
    starts = np.random.default_rng([seed, 3]).standard_normal((STARTS - 1, forward.size))
    modes = _distinct([first, *(_descend(rough, replace(origin, point=start), first) for start in starts)])
    point = modes[0].point
    forward.adapt(point, modes[0].stretch)
    resampler = Resampler(forward, seed)
    for round_ in range(FREEZES):
        frozen = Frozen(forward, point, seed, resampler)
        modes = _distinct([_descend(frozen.likelihood, mode) for mode in modes])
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
    sketch = True
    for round_ in range(RECENTRINGS + 1):
        sketch &= round_ < RECENTRINGS - 1
        likelihood = SyntheticLikelihood(frozen, information, sketch)
        peak = _peak(likelihood, replace(modes[0], point=frozen.point))
        information = peak.information
        off_centre = np.abs((peak.point - frozen.point) @ np.linalg.cholesky(information)).max()
        if not sketch and (round_ == RECENTRINGS or off_centre < OFF_CENTRE):
            break
        sketch &= off_centre > OFF_CENTRE
        if off_centre > OFF_CENTRE:
            frozen = Frozen(forward, likelihood.coordinates.to_point(peak.point)[0], seed, frozen.resampler)
            modes = _distinct([_descend(frozen.likelihood, mode) for mode in modes])
    rivals = [replace(mode, point=likelihood.coordinates.from_point(mode.point)) for mode in modes[1:]]
    return Posterior(frozen, modes, likelihood, [peak, *rivals])


def _peak(likelihood: SyntheticLikelihood, mode: Mode) -> Mode:
    start = replace(mode, jacobian=np.vstack([mode.jacobian, likelihood.variance_jacobian]))
    return _search(partial(likelihood.potential, of_points=True), start, REACH)


def _distinct(modes: list[Mode]) -> list[Mode]:
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: mode.potential):
        if all(other.distance(mode.point) > RIVAL_DISTANCE for other in kept):
            kept.append(mode)
    return kept


def _descend(likelihood: Likelihood, mode: Mode, known: Mode | None = None) -> Mode:
    """A Jacobian costs a prediction for each unknown and a gradient two, so only the last steps need a new one."""
    mode = replace(mode, potential=np.inf)
    for _ in range(SEARCHES):
        before, mode = mode.potential, _search(likelihood.potential, mode, known=known)
        if known and known.holds(mode.point, mode.potential):
            return known
        mode = replace(mode, jacobian=likelihood.jacobian(mode.point))
        gradient = mode.jacobian.T @ likelihood.residuals(mode.point) + mode.point
        # What is left to gain, or what was just gained, since a viability leaves wrinkles that no search gets over.
        gain = min(float(gradient @ np.linalg.solve(mode.information, gradient)), before - mode.potential)
        if gain < 0.1 + 0.002 * mode.potential:
            break
    return mode


def _search(
    potential: Callable[[Floats], tuple[float, Floats]], start: Mode, reach: float = np.inf, known: Mode | None = None
) -> Mode:
    """By L-BFGS, in the posterior SDs that the start's Jacobian gives, and no farther than `reach` of those."""
    stretch = start.stretch

    def stretched(place: Floats) -> tuple[float, Floats]:
        value, gradient = potential(start.point + place @ stretch)
        return value, stretch @ gradient

    def watch(intermediate_result: optimize.OptimizeResult) -> None:
        if known and known.holds(start.point + intermediate_result.x @ stretch, intermediate_result.fun):
            raise StopIteration

    bounds = [(-reach, reach)] * len(stretch)
    options = {"maxfun": GRADIENTS, "maxcor": 30, "gtol": 0.05, "ftol": 1e-4}
    found = optimize.minimize(
        stretched, np.zeros(len(stretch)), jac=True, bounds=bounds, options=options, callback=watch
    )
    return Mode(start.point + found.x @ stretch, float(found.fun), start.jacobian)
