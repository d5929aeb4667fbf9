"""A Gaussian likelihood of the rows, with its covariance frozen at one population.

Left live, the covariance's determinant would reward a narrow population.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from amortix.populations.rows import block_of
from amortix.populations.wire import Row
from amortix.schema import Floats
from amortix_model.population.forward import Forward

RESAMPLES, RESAMPLES_PER_ROW, ERROR_FIELDS = 2000, 20, 128
# Each row keeps this share of its variance to itself. Rows that follow each other exactly at the plug-in value do
# not quite do so elsewhere, and would pin the population to it.
NUGGET = 0.01


class Likelihood:
    """Rows are compared as asinh(value / bend): a logarithm where a row is clear of zero, as most are skewed so.

    `target` is where the forward model's prediction should be, on that scale, and `covariance` is of the difference.
    """

    def __init__(self, forward: Forward, bends: Floats, target: Floats, covariance: Floats) -> None:
        self.forward, self.sds = forward, np.sqrt(np.diag(covariance))
        self.whitening = linalg.solve_triangular(
            linalg.cholesky(covariance, lower=True), np.eye(len(bends)), lower=True
        )
        self._bends, self._target = torch.tensor(bends), torch.tensor(target)
        self._whitening = torch.tensor(self.whitening.T.copy())

    @staticmethod
    def rough(forward: Forward) -> Likelihood:
        """To find a first population to freeze at: every row is good to about a tenth."""
        printed = printed_values(forward)
        bends = np.maximum(0.1 * np.abs(printed), 0.1)
        return Likelihood(forward, bends, np.arcsinh(printed / bends), 0.1**2 * np.eye(len(printed)))

    def differences(self, points: Tensor) -> Tensor:
        return self._target - (self.forward(points) / self._bends).asinh()

    def residuals(self, points: Tensor) -> Tensor:
        """[points, rows], independent and standard normal at the true population."""
        return self.differences(points) @ self._whitening


@dataclass(frozen=True)
class Frozen:
    """`cohorts` are resampled rows, and `differences` theirs from their mean with all other errors added.

    `coarseness` is each series' emulator error as a share of its spread between patients.
    """

    likelihood: Likelihood
    point: Floats
    cohorts: Floats
    differences: Floats
    coarseness: Floats
    emulator_share: Floats


def printed_values(forward: Forward) -> Floats:
    return np.array([row.value for row in forward.rows]) / forward.knees


@torch.no_grad()
def freeze(forward: Forward, point: Floats, seed: int) -> Frozen:
    """The same seed resamples the same patients, so that repeated freezing settles."""
    rng, at = np.random.default_rng([seed, 2]), torch.tensor(point[None]).float()
    printed, blocks = printed_values(forward), _blocks(forward.rows)
    cohorts = _resample(forward, forward.values(at, forward.crowd)[0].numpy(), blocks, rng)
    rounding = _last_digits(forward.rows) / forward.knees / math.sqrt(12)
    bends = np.hypot(cohorts.std(0), rounding) + 1e-6
    bent = np.arcsinh(cohorts / bends)
    deviations, sampling = bent - bent.mean(0), np.zeros((len(bends), len(bends)))
    for block in blocks:
        # With this divisor it is the inverse that is unbiased (Hartlap et al. 2007).
        sampling[np.ix_(block, block)] = deviations[:, block].T @ deviations[:, block] / (len(bent) - len(block) - 2)
    own = NUGGET * np.diag(sampling) + rounding**2 / (bends**2 + np.maximum(printed**2, cohorts.mean(0) ** 2)) + 1e-10

    values = forward.values(at, forward.cloud)[0]
    predicted = np.arcsinh(forward.printer(values).numpy() / bends)
    inputs = forward.inputs(at, forward.cloud)[0].numpy()
    errors = forward.emulator.errors_near(inputs.reshape(-1, inputs.shape[-1]))[:, forward.output.numpy()]
    shifts = np.arcsinh(_printed_with(errors, values, forward, rng) / bends) - predicted
    # All cohorts meet the same emulator, so its error joins the blocks and does not average out over them.
    emulating = shifts.T @ shifts / len(shifts)

    # The mean of a bent row is not the bent mean, and the crowd is finer than the cloud. Both gaps are frozen too.
    target = np.arcsinh(printed / bends) - (bent.mean(0) - predicted)
    likelihood = Likelihood(forward, bends, target, sampling + np.diag(own) + emulating)
    others = rng.standard_normal((len(bent), len(shifts))) @ shifts / math.sqrt(len(shifts))
    others += rng.standard_normal(bent.shape) * np.sqrt(own)
    coarseness = np.sqrt((errors**2).mean(0)) / (values.asinh().std(-1).numpy() + 1e-9)
    return Frozen(likelihood, point, cohorts, deviations + others, coarseness, np.diag(emulating) / likelihood.sds**2)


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


def _printed_with(errors: Floats, values: Tensor, forward: Forward, rng: np.random.Generator) -> Floats:
    """[fields, rows]. In each field, the error runs from one held-out point's at the lowest patient to another's."""
    link = values.asinh().sort(-1).values
    turn = torch.linspace(0, math.pi / 2, link.shape[-1])
    ends = torch.tensor(errors[rng.integers(len(errors), size=(ERROR_FIELDS, 2))]).float()
    ends *= torch.tensor(rng.choice([-1.0, 1.0], (ERROR_FIELDS, 2, 1))).float()
    fields = (part[:, 0, :, None] * turn.cos() + part[:, 1, :, None] * turn.sin() for part in ends.split(8))
    return np.concatenate([forward.printer((link + field.clamp(-5, 5)).sinh()).numpy() for field in fields])


def _last_digits(rows: Sequence[Row]) -> Floats:
    """What each row was rounded to: the finest digit that its cohort prints for that readout and time."""
    finest: dict[Hashable, int] = defaultdict(int)
    for row in rows:
        key, exponent = (row.cohort, row.readout, row.time), Decimal(repr(row.value)).normalize().as_tuple().exponent
        finest[key] = min(finest[key], int(exponent))
    return np.array([10.0 ** finest[row.cohort, row.readout, row.time] for row in rows])
