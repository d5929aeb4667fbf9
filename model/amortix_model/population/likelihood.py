"""A Gaussian likelihood of the rows, with its covariance frozen at one population.

Left live, the covariance's determinant would reward a narrow population.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from decimal import Decimal

import numpy as np
from scipy import linalg

from amortix.populations.rows import block_of
from amortix.populations.wire import Row
from amortix.schema import Floats
from amortix_model.population.bending import Bending, with_gaps
from amortix_model.population.forward import Forward

RESAMPLES, RESAMPLES_PER_ROW, ERROR_FIELDS = 2000, 20, 128
# Each row gets an error of its own, of this share of its SD. Rows that follow each other exactly at one population do
# not quite do so elsewhere, and would pin the population to it.
NUGGET = 0.1


class Likelihood:
    """`target` is where the forward model's bent prediction should be, and `covariance` is of the difference."""

    def __init__(self, forward: Forward, bending: Bending, target: Floats, covariance: Floats) -> None:
        self.forward, self.sds = forward, np.sqrt(np.diag(covariance))
        self.whitening: Floats = linalg.inv(linalg.cholesky(covariance, lower=True))
        self._bending, self._target = bending, target

    @staticmethod
    def rough(forward: Forward) -> Likelihood:
        """To find a first population to freeze at: every row is good to about a tenth."""
        printed = _printed_values(forward)
        bending = Bending(np.maximum(0.1 * np.abs(printed), 0.1))
        return Likelihood(forward, bending, bending(printed), 0.1**2 * np.eye(len(printed)))

    def differences(self, point: Floats) -> Floats:
        return self._target - self._bending(self.forward(point)[0])

    def residuals(self, point: Floats) -> Floats:
        """Independent and standard normal at the true population."""
        return self.whitening @ self.differences(point)

    def potential(self, point: Floats) -> tuple[float, Floats]:
        """Minus the log of the posterior density, and its gradient."""
        printed, pull = self.forward(point)
        residuals = self.whitening @ (self._target - self._bending(printed))
        gradient = point - pull(self._bending.pull(printed, residuals @ self.whitening))
        return float(residuals @ residuals + point @ point) / 2, gradient


class Frozen:
    """Studies resampled at one population, and the likelihood that they give.

    `by_row` is the same without contrasts, for telling which row is off. `differences` are the resampled studies'
    under `likelihood`, and `coarseness` is each series' emulator error as a share of its spread between patients.
    """

    def __init__(self, forward: Forward, point: Floats, seed: int) -> None:
        """The same seed resamples the same patients, so that repeated freezing settles."""
        rng = np.random.default_rng([seed, 2])
        self.forward, self._printed, self._blocks = forward, _printed_values(forward), _blocks(forward.rows)
        self.cohorts = _resample(forward, forward.values(point, forward.crowd)[0], self._blocks, rng)
        rounding = _last_digits(forward.rows) / forward.knees
        self._blurred = self.cohorts + rounding * rng.uniform(-0.5, 0.5, self.cohorts.shape)
        self._blurred += NUGGET * self.cohorts.std(0) * rng.standard_normal(self.cohorts.shape)

        values, self.inputs = forward.values(point, forward.cloud)[0], forward.inputs(point)
        errors = forward.emulator.errors_near(np.concatenate(self.inputs))[:, forward.output]
        self._predicted, self._emulated = forward.printer(values)[0], _printed_with(errors, values, forward, rng)
        self.coarseness: Floats = np.sqrt((errors**2).mean(0)) / (np.arcsinh(values).std(1) + 1e-9)

        bends = self._blurred.std(0) + 1e-6
        plain = Bending(bends)
        self.by_row, _, self.emulator_share = self._likelihood(plain, rng)
        bending = with_gaps(plain, forward.rows, self._blurred, rounding / np.hypot(bends, self.cohorts.mean(0)) / 2)
        self.likelihood, self.differences, _ = self._likelihood(bending, rng)

    def _likelihood(self, bending: Bending, rng: np.random.Generator) -> tuple[Likelihood, Floats, Floats]:
        bent, predicted = bending(self._blurred), bending(self._predicted)
        deviations, sampling = bent - bent.mean(0), 1e-10 * np.eye(len(predicted))
        for block in self._blocks:
            # With this divisor it is the inverse that is unbiased (Hartlap et al. 2007).
            part = deviations[:, block]
            sampling[np.ix_(block, block)] += part.T @ part / (len(bent) - len(block) - 2)
        # All cohorts meet the same emulator, so its error joins the blocks and does not average out over them.
        shifts = (bending(self._emulated) - predicted) / math.sqrt(len(self._emulated))
        # The mean of a bent row is not the bent mean, and the crowd is finer than the cloud. Both gaps are frozen too.
        target = bending(self._printed) - (bent.mean(0) - predicted)
        likelihood = Likelihood(self.forward, bending, target, sampling + shifts.T @ shifts)
        differences = deviations + rng.standard_normal((len(bent), len(shifts))) @ shifts
        return likelihood, differences, (shifts**2).sum(0) / likelihood.sds**2


def _printed_values(forward: Forward) -> Floats:
    return np.asarray(np.array([row.value for row in forward.rows]) / forward.knees)


def _blocks(rows: Sequence[Row]) -> list[list[int]]:
    blocks: dict[Hashable, list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        blocks[block_of(row)].append(i)
    return list(blocks.values())


def _resample(forward: Forward, crowd: Floats, blocks: list[list[int]], rng: np.random.Generator) -> Floats:
    """[resamples, rows]. Of cohorts that share patients, the smaller are taken to be part of the larger."""
    count = max(RESAMPLES, RESAMPLES_PER_ROW * max(map(len, blocks)))
    printed = np.empty((count, len(forward.rows)))
    for block in blocks:
        cells = {i: forward.cells[i] for i in block}
        patients = rng.integers(crowd.shape[1], size=(count, max(cell.n for cell in cells.values())), dtype=np.int32)
        for series, n in {cell[:2] for cell in cells.values()}:
            ordered = np.sort(crowd[series].take(patients[:, :n]), -1)
            for i, cell in cells.items():
                if cell[:2] == (series, n):
                    printed[:, i] = cell.statistic.of_sorted(ordered)
    return printed


def _printed_with(errors: Floats, values: Floats, forward: Forward, rng: np.random.Generator) -> Floats:
    """[fields, rows]. In each field, the error runs from one held-out point's at the lowest patient to another's."""
    link, turn = np.sort(np.arcsinh(values)), np.linspace(0, math.pi / 2, values.shape[1])
    ends = errors[rng.integers(len(errors), size=(ERROR_FIELDS, 2))] * rng.choice([-1, 1], (ERROR_FIELDS, 2, 1))
    shapes = np.array([np.cos(turn), np.sin(turn)])
    return np.array([forward.printer(np.sinh(link + (each.T @ shapes).clip(-5, 5)))[0] for each in ends])


def _last_digits(rows: Sequence[Row]) -> Floats:
    """What each row was rounded to: the finest digit that its cohort prints for that readout and time."""
    finest: dict[Hashable, int] = defaultdict(int)
    for row in rows:
        key, exponent = (row.cohort, row.readout, row.time), Decimal(repr(row.value)).normalize().as_tuple().exponent
        finest[key] = min(finest[key], int(exponent))
    return np.array([10.0 ** finest[row.cohort, row.readout, row.time] for row in rows])
