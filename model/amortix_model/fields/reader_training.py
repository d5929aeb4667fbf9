"""Training the reader, on cells that are drawn from each recording once and then kept on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from amortix.fields.reader import CHANGES, LOG_SDS, RIDGE, changes_of, through, whitened
from amortix.fields.schema import Fields
from amortix.fields.terms import PICKS, Terms, picked_steps
from amortix.spec.arrays import Floats
from amortix.spec.progress import Progress, Report, ignore
from amortix.spec.variables import Variable
from amortix_model.fields.config import ReaderConfig
from amortix_model.fields.stage import Stage, seeded
from amortix_model.fields.workspace import Arrays
from amortix_model.fields.world import standard_parameters

# An example is so many steps of one recording, spread over the picked ones, with so many places in each.
STRATA, PLACES = 16, 16
# Each recording gives up to PICKS / STRATA examples, and fewer where all of them together would be more than this.
MOST_EXAMPLES = 2**15
PILOT_ROWS = 100
# Directions in which the terms vary less than this are not magnified any further.
FAINT = 1e-3
# A grid wraps around if its opposite edges differ at most so many times as much as neighbours do, in mean square.
SEAM = 2.0
# Successive multiples of these spread evenly over a square.
PLASTIC = np.array([0.7548776662466927, 0.5698402909980532])
# Targets are blurred by this much, so that no parameter that can be read exactly takes all of the gradient.
NUMBER_BLUR, LABEL_BLUR = 0.002, 0.05
DEGREES_OF_FREEDOM = 6
MOST_EQUATIONS = 4
# Beside the likelihood of a recording's estimate: that of single steps', the plain error, and that of the change.
STEP_WEIGHT, ERROR_WEIGHT, CHANGE_WEIGHT = 0.5, 6.0, 1.0
SOFTENING = 3e-4
STREAM = 17


class Cells:
    """Whitened cells with their changes, in half precision, as a file of [rows, draws, STRATA, PLACES, columns]."""

    def __init__(self, recording: Callable[[int], Fields], rows: int, file: IO[bytes], report: Report = ignore) -> None:
        self.rows = rows
        self._file = file
        pilot = range(min(rows, PILOT_ROWS))
        self.arrays = _scales(recording, pilot)
        self._shape = recording(0).shape
        self.terms = terms = Terms(self._shape, self.arrays)
        distinct = math.prod(terms.lattice) * (self._shape[0] - 1) // (STRATA * PLACES)
        self.draws = int(np.clip(min(MOST_EXAMPLES // rows, 2 * distinct), 1, PICKS // STRATA))
        cells = np.concatenate([self._drawn(recording(row), row)[:4] for row in pilot]).reshape(-1, 3 + 2 * terms.size)
        covariance = np.cov(cells.T) + FAINT * np.eye(cells.shape[1])
        self.arrays |= {
            "mean": cells.mean(0, np.float64).astype(np.float32),
            "whitening": np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32),
            "changes": np.maximum(changes_of(terms, cells).std(0), FAINT),
        }
        self.columns = cells.shape[1] + CHANGES * terms.channels
        for row in range(rows):
            cells = self._drawn(recording(row), row)
            changes = np.clip(changes_of(terms, cells) / self.arrays["changes"], -1e4, 1e4)
            both = np.concatenate(
                [whitened(self.arrays, cells.reshape(-1, cells.shape[-1])), changes.reshape(-1, changes.shape[-1])], -1
            )
            file.write(torch.from_numpy(both).half().numpy().tobytes())
            if row % 50 == 0 or row + 1 == rows:
                report(Progress(row + 1, rows, None, None, "simulating", "cells for the reader"))

    def batch(self, rows: NDArray[np.int64], rng: np.random.Generator) -> Tensor:
        """[rows, STRATA, PLACES, columns]. Each stratum comes from a draw of its own."""
        found = np.empty((len(rows) * STRATA, PLACES, self.columns), np.float16)
        draws = self.draws * rows[:, None] + rng.integers(self.draws, size=(len(rows), STRATA))
        for target, place in zip(found, (draws * STRATA + np.arange(STRATA)).ravel().tolist(), strict=True):
            self._file.seek(place * target.nbytes)
            target.data.cast("B")[:] = self._file.read(target.nbytes)
        return torch.from_numpy(found).float().view(len(rows), STRATA, PLACES, -1)

    def _drawn(self, field: Fields, row: int) -> Fields:
        rng = np.random.default_rng([row, STREAM])
        steps = rng.permuted(picked_steps(len(field)).reshape(STRATA, -1), axis=1)[:, : self.draws]
        spots = (rng.random(2) + np.arange(steps.size * PLACES)[:, None] * PLASTIC) % 1 * self.terms.lattice
        places = np.ravel_multi_index(tuple(spots.astype(np.int64).T), self.terms.lattice, "clip")
        cells = self.terms.cells(field, steps.ravel(), places.reshape(-1, PLACES))
        return cells.reshape(STRATA, self.draws, PLACES, -1).swapaxes(0, 1)


class ReaderRun(Stage):
    """The equations are trained through their solution. It is so small that it always trains on the CPU."""

    stream = STREAM

    def __init__(
        self,
        cells: Cells,
        variables: Sequence[Variable],
        parameters: Floats,
        config: ReaderConfig,
        seed: int,
        checkpoint: Path | None = None,
    ) -> None:
        self._cells = cells
        self._targets = torch.from_numpy(standard_parameters(variables, parameters))
        self._blur = torch.tensor([b for v in variables for b in [LABEL_BLUR] * len(v.labels) or [NUMBER_BLUR]])
        terms = cells.terms
        count = len(self._blur)
        equations = int(np.clip(count, 2, MOST_EQUATIONS))
        sizes = {
            "equations": (terms.after + terms.size, 1 + equations * (1 + count)),
            "change": (terms.after + count, 2 * CHANGES * terms.channels),
        }
        width = config.width
        with seeded(seed):
            network = nn.ModuleDict({name: nn.Linear(width, outputs) for name, (_, outputs) in sizes.items()})
            network["blocks"] = nn.ModuleDict(
                {
                    name: nn.ModuleList(nn.Linear(size, width) for size in (inputs, width, width))
                    for name, (inputs, _) in sizes.items()
                }
            )
        # What the mean product of the equations weighs: of a whole recording, and of one step.
        network.register_parameter("log_weights", nn.Parameter(torch.tensor([STRATA * PLACES, PLACES]).log()))
        self._weights = dict(network.named_parameters())
        super().__init__(network, config.budget(cells.rows), config.batch_size, seed, checkpoint, torch.device("cpu"))

    def arrays(self) -> Arrays:
        """As `Reader` takes them."""
        return self._cells.arrays | {name: weight.detach().numpy().copy() for name, weight in self._weights.items()}

    def _loss(self, step: int, rng: np.random.Generator) -> Tensor:
        terms = self._cells.terms
        rows = rng.integers(self._cells.rows, size=self._rows)
        white, changes = self._cells.batch(rows, rng).tensor_split([terms.after + terms.size], -1)
        truth = self._targets[rows]
        targets = truth + self._blur * torch.randn_like(truth)
        outputs = through(self._weights, "equations", white, F.silu)
        size = 1 + truth.shape[1]
        whole, single = self._weights["log_weights"].exp()
        # Steps of a field that has come to rest all say the same. Gates keep that from being counted again and again.
        gated = (outputs[..., :1].sigmoid() * outputs[..., 1:]).view(len(rows), -1, size)
        of_recordings, errors = _judged(gated, whole / (STRATA * PLACES), targets)
        of_steps, _ = _judged(outputs[..., 1:].reshape(len(rows), STRATA, -1, size), single / PLACES, targets[:, None])
        plain = (errors.square() + SOFTENING).sqrt().sum(1).mean()

        some = slice(PLACES // 2)
        told = truth[:, None, None].expand(-1, STRATA, PLACES // 2, -1)
        inputs = torch.cat([white[:, :, some, : terms.after], told], -1)
        predicted, log_sds = through(self._weights, "change", inputs, F.silu).chunk(2, -1)
        log_sds = log_sds.clamp(*LOG_SDS)
        of_changes = _student(((changes[:, :, some] - predicted) * (-log_sds).exp()).square(), 1) + log_sds
        of_estimates = (of_recordings + STEP_WEIGHT * of_steps + ERROR_WEIGHT * plain).float()
        total: Tensor = of_estimates + CHANGE_WEIGHT * of_changes.sum(-1).mean()
        return total


def _judged(equations: Tensor, weight: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the log density of the targets about the least-squares solutions, and those solutions' errors."""
    rows = equations.double()
    products = weight * (rows.mT @ rows)
    precision = products[..., 1:, 1:]
    root = torch.linalg.cholesky(precision + torch.diag_embed(1 + RIDGE * precision.diagonal(0, -2, -1)))
    errors = targets - torch.cholesky_solve(products[..., 1:, :1], root)[..., 0]
    distances = (errors[..., None, :] @ root).square().sum((-2, -1))
    return (_student(distances, errors.shape[-1]) - root.diagonal(0, -2, -1).log().sum(-1)).mean(), errors


def _student(squares: Tensor, dimensions: int) -> Tensor:
    return (DEGREES_OF_FREEDOM + dimensions) / 2 * torch.log1p(squares / DEGREES_OF_FREEDOM)


def _scales(recording: Callable[[int], Fields], rows: range) -> dict[str, NDArray[Any]]:
    moments = []
    jumps = np.zeros((2, 2))
    for row in rows:
        field = recording(row).astype(np.float64)
        moments.append([field.mean((0, 2, 3)), field.var((0, 2, 3))])
        for axis in (0, 1):
            squares = np.square(field - np.roll(field, 1, 2 + axis)).mean((0, 1, 3 - axis))
            jumps[axis] += squares[0], squares[1:].sum() / max(1, len(squares) - 1)
    means, variances = np.swapaxes(moments, 0, 1)
    spread = np.sqrt(variances.mean(0) + means.var(0))
    return {
        "centre": means.mean(0),
        "spread": np.where(spread > 0, spread, 1.0),
        "wraps": (jumps[:, 0] <= SEAM * jumps[:, 1]).astype(np.float32),
    }
