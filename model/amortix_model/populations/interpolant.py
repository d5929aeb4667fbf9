"""A stand-in for the posterior that is smooth and many times cheaper, to steer the chains (Rasmussen 2003).

The rows' residuals are nearly linear even where the posterior is a bent ridge, so it is they that are interpolated.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from amortix.spec.arrays import Floats
from amortix_model.populations.modes import Mode
from amortix_model.populations.synthetic import SyntheticLikelihood

LEAST_KNOTS, KNOTS_PER_UNKNOWN, MOST_KNOTS = 60, 6, 1600
# A place becomes a knot if the stand-in is off by this much there, unless it is this much worse than a usual draw.
OFF_NATS, WILD_NATS = 0.15, 100.0
SMOOTHING = 1e-3


class Interpolant:
    """A cubic polyharmonic spline. Its knots start around the modes, and are added where the chains find it wrong."""

    def __init__(self, likelihood: SyntheticLikelihood, modes: Sequence[Mode], seed: int) -> None:
        self._likelihood = likelihood
        size = len(modes[0].point)
        normals = np.random.default_rng([seed, 9]).standard_normal((LEAST_KNOTS + KNOTS_PER_UNKNOWN * size, size))
        places = np.vstack([mode.point + normals @ mode.stretch for mode in modes])
        residuals, rests = map(np.array, zip(*map(likelihood.residuals, places), strict=True))
        potentials = (residuals**2).sum(1) / 2 + rests
        self._wild = np.nanquantile(potentials, 0.2) + WILD_NATS
        tame = potentials < self._wild
        # Many rows move in few ways. What lies outside those is interpolated as one number.
        self._ways = np.linalg.svd(residuals[tame] - residuals[tame].mean(0), full_matrices=False)[2][: 3 * size + 30]
        self._known = list(map(self._knot, places[tame], residuals[tame], rests[tame]))
        # Distance along what the rows do not touch counts for little.
        told, sds = np.diag(modes[0].information) - 1, np.linalg.norm(modes[0].stretch, axis=0)
        self._origin, scales = modes[0].point, np.sqrt((told / (told + 10) + 1e-3) / sds)
        self._scales = scales / np.linalg.norm(places.std(0) * scales)
        # In many dimensions a spline learns a parabola slowly, so it is given one along each unknown and each axis.
        self._axes = np.hstack([np.diag(1 / sds), np.linalg.inv(modes[0].stretch)]) / self._scales[:, None]
        self.refit()

    def refit(self) -> None:
        places, values = map(np.array, zip(*self._known[-MOST_KNOTS:], strict=True))
        self._knots = knots = (places - self._origin) * self._scales
        self._squares = (knots**2).sum(1)
        trend = np.column_stack([(knots @ self._axes) ** 2, knots, np.ones(len(knots))])
        cubes = cdist(knots, knots) ** 3 + SMOOTHING * np.eye(len(knots))
        system = np.block([[cubes, trend], [trend.T, -1e-6 * np.eye(len(trend.T))]])
        self._weights = np.linalg.solve(system, np.pad(values, [(0, len(trend.T)), (0, 0)]))

    def potential(self, place: Floats) -> tuple[float, Floats]:
        here = (place - self._origin) * self._scales
        distances = np.sqrt(np.abs(self._squares - self._knots @ (2 * here) + here @ here))
        along = here @ self._axes
        values = np.concatenate([distances * distances * distances, along**2, here, [1]]) @ self._weights
        rest, values[-1] = values[-1], 1
        by_feature = self._weights @ values
        pulls, by_trend = 3 * distances * by_feature[: len(distances)], by_feature[len(distances) : -1]
        gradient = pulls.sum() * here - pulls @ self._knots + by_trend[len(along) :]
        gradient = (gradient + self._axes @ (2 * along * by_trend[: len(along)])) * self._scales
        prior, by_prior = self._likelihood.coordinates.prior(place)
        return float(values[:-1] @ values[:-1] / 2 + rest + prior), gradient + by_prior

    def error(self, place: Floats) -> float:
        """The true potential less this one."""
        residuals, rest = self._likelihood.residuals(place)
        true = residuals @ residuals / 2 + rest
        error = true + self._likelihood.coordinates.prior(place)[0] - self.potential(place)[0]
        if abs(error) > OFF_NATS and true < self._wild:
            self._known.append(self._knot(place, residuals, rest))
        return float(error)

    def _knot(self, place: Floats, residuals: Floats, rest: float) -> tuple[Floats, Floats]:
        along = self._ways @ residuals
        return place, np.append(along, rest + (residuals @ residuals - along @ along) / 2)
