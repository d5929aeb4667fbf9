"""Normalizing transforms: the coordinates in which a cohort's summary statistics are nearly Gaussian."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from amortix.spec.arrays import Floats

# A power this small is a logarithm.
LOG = 1e-4
WIDTH_POWERS = (LOG, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65)
# The shift, scale and power of one transform.
Candidate = tuple[float, float, float]


@dataclass(frozen=True)
class SinhArcsinh:
    """Linear within `scale` of `shift`, and Box and Cox's `power` beyond. It takes values of either sign."""

    shift: Floats | float = 0.0
    scale: Floats | float = 1.0
    power: Floats | float = LOG

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(np.sinh(self._angle(values)) / self.power)

    def pull(self, values: Floats, gradient: Floats) -> Floats:
        return np.asarray(gradient * np.cosh(self._angle(values)) / np.hypot(self.scale, values - self.shift))

    def _angle(self, values: Floats) -> Floats:
        return np.asarray(self.power * np.arcsinh((values - self.shift) / self.scale))


@dataclass(frozen=True)
class SpacingTransform:
    """Each row is transformed, a sample's quantiles become a location and their spacings, and those are transformed."""

    rows: SinhArcsinh
    contrasts: sparse.csr_array
    transposed: sparse.csr_array
    spacings: SinhArcsinh

    def __call__(self, values: Floats) -> Floats:
        """Rows are on the last axis."""
        return self.spacings(self._contrasted(values))

    def pull(self, values: Floats, gradient: Floats) -> Floats:
        return self.rows.pull(values, self.contrasts @ self.spacings.pull(self._contrasted(values), gradient))

    def _contrasted(self, values: Floats) -> Floats:
        return np.asarray(self.transposed @ self.rows(values).T).T


Transform = SinhArcsinh | SpacingTransform


def for_levels(patients: Floats, rounding: float) -> Candidate:
    """For a readout's quantiles and mean. They must share it, or a spacing would depend on the level."""
    sd = float(patients.std())
    shapes = [(0.0, share, LOG) for share in (0.001, 0.01, 0.1, 0.3, 1, 3)]
    shapes += [(0.0, 0.01, power) for power in (0.25, 0.5, 1)]
    # For readouts that level off, at a baseline or a ceiling.
    shapes += [(float(end), share, LOG) for end in (patients.min(), patients.max()) for share in (0.03, 0.3)]
    return _most_normal(patients, [(shift, max(share * sd, rounding), power) for shift, share, power in shapes], 3.3)


def for_widths(resampled: Floats, rounding: float) -> Candidate:
    """For an SD, an IQR or a spacing, which is as skewed as a gamma variable in a small cohort."""
    scale = max(0.02 * float(np.median(np.abs(resampled))), rounding)
    return _most_normal(resampled, [(0.0, scale, power) for power in WIDTH_POWERS], 2.5)


def with_spacings(
    rows: SinhArcsinh, samples: Sequence[Sequence[int]], resampled: Floats, rounding: Floats
) -> SpacingTransform:
    """Each of `samples` lists the rows that are quantiles of the same values, in ascending order."""
    transformed = rows(resampled)
    resolution = rows.pull(np.median(resampled, 0), rounding)
    contrasts = np.eye(len(rounding))
    chosen: list[Candidate] = [(0.0, 1.0, 1.0)] * len(rounding)
    for sample in (list(sample) for sample in samples if len(sample) > 1):
        # The location of least variance is uncorrelated with the spacings.
        covariance = np.cov(transformed[:, sample].T)
        weights = np.linalg.solve(covariance + np.diag(0.01 * np.diag(covariance) + 1e-30), np.ones(len(sample)))
        contrasts[np.ix_(sample, sample)] = np.column_stack([weights / weights.sum(), np.diff(np.eye(len(sample)))])
        for i in sample[1:]:
            chosen[i] = for_widths(
                transformed[:, sample] @ contrasts[sample, i], float(resolution @ np.abs(contrasts[:, i])) / 2
            )
    return SpacingTransform(
        rows, sparse.csr_array(contrasts), sparse.csr_array(contrasts.T), SinhArcsinh(*np.array(chosen).T)
    )


def _most_normal(values: Floats, candidates: Sequence[Candidate], reach: float) -> Candidate:
    """The one with the straightest normal Q-Q plot, out to `reach` SDs."""
    scores = np.linspace(-reach, reach, 41)
    plots = SinhArcsinh(*np.array(candidates).T[..., None])(
        np.sort(values)[(special.ndtr(scores) * len(values)).astype(int)]
    )
    return candidates[int(np.argmax(plots @ scores / (plots.std(1) + 1e-9)))]
