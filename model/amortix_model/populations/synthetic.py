"""The posterior that is sampled: a synthetic likelihood, whose mean and covariance both follow the population.

A wide population makes a cohort's level uncertain, and cohorts that differ tell of a wide population. A frozen
covariance knows neither. The moments are resampled to either side of the mode along each axis, and interpolated.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg, special

from amortix.populations.network import Array
from amortix.spec.arrays import Floats
from amortix_model.populations.likelihood import Frozen

# In posterior SDs: where the moments are resampled, and how far they are extrapolated before they are held.
STEP = 2.0
REACH = 5.0
# A variance is its own coordinate above so many times what the rows resolve, and its log is below that.
RESOLVED = 4.0


class Straightened:
    """Coordinates in which the posterior's ridges are nearly straight. Near `anchor` they are a point's own.

    The rows often fix only a sum of variances, such as a spread's and an assay's, which is a sharp bend in their logs.
    """

    def __init__(self, anchor: Floats, log_sds: Floats, information: Floats) -> None:
        self._bent = log_sds > 0
        self._anchor = anchor[self._bent]
        self._rates = 2 * log_sds[self._bent]
        self._ratios = np.sqrt(np.diag(information)[self._bent] - 1 + 1e-6) / (RESOLVED * self._rates)
        self._origin = _unsoften(self._ratios)
        self._stretch = self._rates * self._ratios / special.expit(self._origin)

    def to_point(self, place: Floats) -> tuple[Floats, Floats, Floats]:
        """With each coordinate's slope, and the slope of that one's log."""
        point, slopes, bends = place.copy(), np.ones_like(place), np.zeros_like(place)
        soft = np.maximum(self._origin + (place[self._bent] - self._anchor) * self._stretch, -600)
        variance, rise = np.logaddexp(0, soft), special.expit(soft)
        point[self._bent] = self._anchor + np.log(variance / self._ratios) / self._rates
        slopes[self._bent] = rise / variance * self._stretch / self._rates
        bends[self._bent] = (1 - rise - rise / variance) * self._stretch
        return point, slopes, bends

    def prior(self, place: Floats, of_points: bool = False) -> tuple[float, Floats]:
        """Minus the log of its density, of places or else `of_points`, and its gradient."""
        point, slopes, bends = self.to_point(place)
        value, gradient = point @ point / 2, point * slopes
        return (float(value), gradient) if of_points else (float(value - np.log(slopes).sum()), gradient - bends)

    def from_point(self, point: Floats) -> Floats:
        place = point.copy()
        soft = _unsoften(self._ratios * np.exp((point[self._bent] - self._anchor) * self._rates))
        place[self._bent] = self._anchor + (soft - self._origin) / self._stretch
        return place


def _unsoften(values: Floats) -> Floats:
    return np.asarray(values + np.log(-np.expm1(-values)))


class SyntheticLikelihood:
    """It takes places in its `coordinates`.

    `information` is the posterior's, roughly. It sets the axes, so that every population resampled is plausible.
    A `sketch` only shows where the peak lies, for a quarter of the work: it steps to one side, and not along centres.
    """

    def __init__(self, frozen: Frozen, information: Floats, sketch: bool = False) -> None:
        self._frozen = frozen
        likelihood = frozen.likelihood
        self.coordinates = Straightened(frozen.point, frozen.forward.unknowns.log_sds, information)
        # Triangular, so that a step in a centre leaves the spreads alone.
        self._root = linalg.cholesky(information, lower=True)
        self._whitening = (likelihood.whitening * likelihood.sds).astype(np.float32, order="C")
        self._whitening[np.abs(self._whitening) < 1e-12] = 0
        self._squares = self._whitening**2
        base = self._moments(frozen.point)
        # The terms that are odd in each axis, then the even ones.
        terms = np.zeros((2, len(information), *base.shape), np.float32)
        for axis, step in enumerate(STEP * np.linalg.inv(self._root)):
            if sketch and not frozen.forward.unknowns.log_sds[axis]:
                continue
            above = self._moments(frozen.point + step)
            below = 2 * base - above if sketch else self._moments(frozen.point - step)
            terms[0, axis] = (above - below) / (2 * STEP)
            terms[1, axis] = ((above + below) / 2 - base) / (math.hypot(STEP, STEP) - STEP)
        self._terms = terms.reshape(2 * len(information), -1)

    @property
    def variance_jacobian(self) -> Floats:
        """[rows, unknowns]. Its square is the Fisher information in the rows' variances."""
        slopes = self._terms[: len(self._root)].reshape(len(self._root), 3, -1)[:, 1:].sum(1)
        return np.asarray(math.sqrt(2) * (self._root @ slopes).T)

    def potential(self, place: Floats, of_points: bool = False) -> tuple[float, Floats]:
        """Minus the log of the posterior density, of places or else `of_points`, and its gradient."""
        residuals, rest, gradient = self._evaluate(place)
        prior, by_prior = self.coordinates.prior(place, of_points)
        return float(residuals @ residuals / 2 + rest + prior), gradient() + by_prior

    def residuals(self, place: Floats) -> tuple[Floats, float]:
        """Minus the log likelihood is half of their squares, and the number that comes with them."""
        return self._evaluate(place)[:2]

    def _evaluate(self, place: Floats) -> tuple[Floats, float, Callable[[], Floats]]:
        likelihood = self._frozen.likelihood
        point, slopes, _ = self.coordinates.to_point(place)
        expected, pull = self._frozen.forward(point)
        along = ((place - self._frozen.point) @ self._root).clip(-REACH, REACH)
        arc = np.hypot(STEP, along)
        weights = np.concatenate([along, arc - STEP], dtype=np.float32)
        bias, log_sds, log_partial_sds = (weights @ self._terms).reshape(3, -1).astype(np.float64)
        precisions, partial_precisions = np.exp(-log_sds), np.exp(-log_partial_sds)
        scores = ((likelihood.target - likelihood.transform(expected)) / likelihood.sds - bias) * precisions
        residuals: Array = (self._whitening @ scores.astype(np.float32)) * partial_precisions

        def gradient() -> Floats:
            by_score = (residuals * partial_precisions).astype(np.float32) @ self._whitening
            by_term = [-by_score * precisions, 1 - by_score * scores, 1 - residuals**2]
            odd, even = (self._terms @ np.concatenate(by_term, dtype=np.float32)).reshape(2, -1)
            by_axis = (odd + even * along / arc) * (np.abs(along) < REACH)
            by_point = pull(likelihood.transform.pull(expected, by_score * precisions / likelihood.sds))
            return np.asarray(self._root @ by_axis - by_point * slopes)

        return residuals, float(log_sds.sum() + log_partial_sds.sum()), gradient

    def _moments(self, place: Floats) -> Floats:
        """[3, rows], in a form that is a valid Gaussian however it is interpolated.

        Each row's bias, its log SD, and the log of the share of that which its regression on the rows before it leaves.
        The regressions stay frozen, so this grows with the rows and not with their square.
        """
        frozen = self._frozen
        likelihood, resampler = frozen.likelihood, frozen.resampler
        point = self.coordinates.to_point(place)[0]
        resampled = likelihood.transform(resampler.quick_studies(point))
        mean = resampled.mean(0)
        # If the nugget shrank with the population, rows that repeat each other would reward a narrow one.
        parts = np.vstack([(resampled - mean) / math.sqrt(len(resampled)), frozen.shifts])
        sds = np.sqrt((parts**2).sum(0) + frozen.nugget**2)
        whitened = linalg.blas.strmm(1, self._whitening.T, (parts / sds).astype(np.float32, order="F"), side=True)
        left = np.einsum("ij,ij->j", whitened, whitened)
        left += self._squares @ ((frozen.nugget / sds) ** 2).astype(np.float32)
        bias = (mean - likelihood.transform(frozen.forward(point)[0])) / likelihood.sds
        return np.array([bias, np.log(sds), np.log(left) / 2])
