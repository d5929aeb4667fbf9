"""A Gaussian likelihood of the rows, with its covariance frozen at one population, to find modes and check the fit."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy import linalg

from amortix.populations.inputs import with_settings
from amortix.populations.viability import chance_slope
from amortix.spec.arrays import Floats
from amortix_model.populations.forward import Forward
from amortix_model.populations.resampling import Resampler
from amortix_model.populations.summary_statistics import evenly_weighted
from amortix_model.populations.transforms import SinhArcsinh, Transform

ERROR_FIELDS = 128
# Each row gets an error of its own, of this share of its SD. Rows that follow each other exactly at one population do
# not quite do so elsewhere, and would pin the population to it.
NUGGET = 0.1
# Of the finite differences, in prior SDs: wide enough to step over the kinks that sorting leaves.
STEP = 0.005


class Likelihood:
    """`target` is where the transformed prediction should be, and `covariance` is of the difference."""

    def __init__(self, forward: Forward, transform: Transform, target: Floats, covariance: Floats) -> None:
        self.forward = forward
        self.transform = transform
        self.sds: Floats = np.sqrt(np.diag(covariance))
        self.whitening: Floats = linalg.lapack.dtrtri(linalg.cholesky(covariance, lower=True), lower=True)[0]
        self.target = target

    @staticmethod
    def rough(forward: Forward) -> Likelihood:
        """To find a first population to freeze at: every row is good to about a tenth."""
        transform = SinhArcsinh(scale=np.maximum(0.1 * np.abs(forward.observed), 0.1))
        return Likelihood(forward, transform, transform(forward.observed), 0.1**2 * np.eye(len(forward.cells)))

    def differences(self, point: Floats) -> Floats:
        return self.target - self.transform(self.forward(point)[0])

    def residuals(self, point: Floats) -> Floats:
        """Independent and standard normal at the true population."""
        return self.whitening @ self.differences(point)

    def potential(self, point: Floats) -> tuple[float, Floats]:
        """Minus the log of the posterior density, and its gradient."""
        expected, pull = self.forward(point)
        residuals = self.whitening @ (self.target - self.transform(expected))
        gradient = point - pull(self.transform.pull(expected, residuals @ self.whitening))
        return float(residuals @ residuals + point @ point) / 2, gradient

    def jacobian(self, point: Floats) -> Floats:
        """Of the residuals."""
        here = self.differences(point)
        slopes = [(self.differences(point + step) - here) / STEP for step in STEP * np.eye(len(point))]
        return self.whitening @ np.transpose(slopes)


class Frozen:
    """Studies resampled at the population `point`, and the likelihood that they give.

    Its covariance is that of sampling patients, plus the squares of the emulator's `shifts` [fields, cells] and of the
    `nugget`. `coarseness` is each series' emulator error as a share of its spread between patients.
    """

    def __init__(self, forward: Forward, point: Floats, seed: int, resampler: Resampler | None = None) -> None:
        """The same seed resamples the same patients, so that repeated freezing settles."""
        self._rng = rng = np.random.default_rng([seed, 5])
        self.forward = forward
        self.point = point
        self.resampler = resampler or Resampler(forward, seed)
        self.patients = forward.patients(point, forward.crowd)[0]
        self._rounded = self.resampler.studies(self.patients)

        cloud = forward.patients(point, forward.cloud)[0]
        self.values = np.sort(cloud.values)
        if (weights := forward.weights(cloud)) is not None:
            self.values = evenly_weighted(self.values, np.take_along_axis(weights, cloud.values.argsort(), 1))[0]
        inputs = [
            with_settings(self.patients.inputs[:, self.resampler.viable(self.patients, [series])[:256]], settings).T
            for series, settings in zip(np.unique(forward.arm, return_index=True)[1], forward.settings, strict=True)
        ]
        errors = forward.emulator.errors_near(np.concatenate(inputs))[:, forward.output]
        self._predicted = forward.expected(self.values)[0]
        self._emulated = _expected_with(errors, self.values, forward, rng)
        if weights is not None and cloud.chances is not None:
            # The edge of viability is not known exactly either.
            moved = weights + 0.1 * chance_slope(cloud.chances[forward.arm])
            slopes = (forward.expected(cloud.values, moved)[0] - self._predicted) / 0.1
            errors_of_edge = forward.emulator.viability_error * forward.softness * rng.choice([-1, 1], ERROR_FIELDS)
            self._emulated += np.outer(errors_of_edge, slopes)
        self.coarseness: Floats = np.sqrt((errors**2).mean(0)) / (np.arcsinh(self.values).std(1) + 1e-9)
        transform = self.resampler.transform(self.patients, self._rounded)
        self.likelihood, self._deviations, self.shifts, self.nugget = self._likelihood(transform)

    @cached_property
    def by_row(self) -> tuple[Likelihood, Floats]:
        """The same without spacings, for telling which row is off, and the emulator's share of each one's variance."""
        likelihood, _, shifts, _ = self._likelihood(SinhArcsinh(scale=self._rounded.std(0) + 1e-6))
        return likelihood, (shifts**2).sum(0) / likelihood.sds**2

    def differences(self) -> Floats:
        """As `likelihood` has them, for resampled studies."""
        count, rng = len(self._deviations), self._rng
        differences = self._deviations + self.nugget * rng.standard_normal(self._deviations.shape)
        return differences + rng.standard_normal((count, len(self.shifts))) @ self.shifts

    def _likelihood(self, transform: Transform) -> tuple[Likelihood, Floats, Floats, Floats]:
        resampled = transform(self._rounded)
        predicted = transform(self._predicted)
        deviations = self.resampler.deviations(resampled)
        nugget = NUGGET * resampled.std(0) + 1e-9
        # All cohorts meet the same emulator, so its error joins the blocks and does not average out over them.
        shifts = (transform(self._emulated) - predicted) / math.sqrt(len(self._emulated))
        covariance = self.resampler.covariance(deviations) + shifts.T @ shifts + np.diag(nugget**2)
        # The mean of a transformed row is not the transformed mean, and the crowd is finer than the cloud.
        target = transform(self.forward.observed) - (resampled.mean(0) - predicted)
        return Likelihood(self.forward, transform, target, covariance), deviations, shifts, nugget


def _expected_with(errors: Floats, ordered: Floats, forward: Forward, rng: np.random.Generator) -> Floats:
    """[fields, cells]. In each field, the error runs from one held-out point's at the lowest patient to another's."""
    link = np.arcsinh(ordered)
    turn = np.linspace(0, math.pi / 2, ordered.shape[1])
    ends = errors[rng.integers(len(errors), size=(ERROR_FIELDS, 2))] * rng.choice([-1, 1], (ERROR_FIELDS, 2, 1))
    shapes = np.array([np.cos(turn), np.sin(turn)], np.float32)
    fields = (np.sinh(link + (each.T @ shapes).clip(-5, 5)) for each in ends.astype(np.float32))
    return np.array([forward.expected(field)[0] for field in fields])
