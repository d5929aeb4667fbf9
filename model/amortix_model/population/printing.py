"""What cohorts would print on average, from a cloud of patients, differentiably.

A cohort's quartiles lie nearer its median than the population's do, and its SD is smaller too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from amortix.populations.statistics import Statistic
from amortix.schema import Floats

# For an SD, the cloud is dealt into cohorts this many times over.
DEALS = 4


class Cell(NamedTuple):
    """A statistic of `n` patients' values in one of the cloud's series."""

    series: int
    n: int
    statistic: Statistic


def cloud_weights(statistic: Statistic, n: int, size: int) -> Floats:
    """The k-th of n values lies at a Beta(k, n - k + 1) place in the population; each member has a slice of that."""
    if statistic.kind == "mean":
        return np.full(size, 1 / size)
    weights = statistic.rank_weights(n)
    ranks, edges = np.flatnonzero(weights)[:, None] + 1, np.linspace(0, 1, size + 1).clip(0, 1)
    return np.asarray(weights[weights != 0] @ np.diff(special.betainc(ranks, n - ranks + 1, edges)))


class Printer:
    def __init__(self, cells: Sequence[Cell], size: int) -> None:
        distinct = list(dict.fromkeys(cells))
        linear = [cell for cell in distinct if cell.statistic.kind not in ("sd", "se")]
        widths = sorted(cell for cell in distinct if cell not in linear)
        self._series = torch.tensor([cell.series for cell in linear], dtype=torch.long)
        weights = np.array([cloud_weights(cell.statistic, cell.n, size) for cell in linear])
        self._weights = torch.tensor(weights).float().reshape(-1, size)
        self._deals, order, rng = [], list(linear), np.random.default_rng(0)
        for n in sorted({cell.n for cell in widths}):
            order += (alike := [cell for cell in widths if cell.n == n])
            count = max(DEALS * size // n, 8)
            members = torch.tensor(rng.permutation(count * n) * size // (count * n)).reshape(count, n)
            factors = torch.tensor([1 / math.sqrt(n) if cell.statistic.kind == "se" else 1.0 for cell in alike])
            self._deals.append((torch.tensor([cell.series for cell in alike]), members, factors))
        self._order = torch.tensor([order.index(cell) for cell in cells])

    def __call__(self, values: Tensor) -> Tensor:
        """[..., series, members] to [..., cells]."""
        # NumPy sorts several times as fast as torch does.
        ordered = values.gather(-1, torch.from_numpy(values.detach().numpy().argsort(-1)))
        parts = [torch.linalg.vecdot(ordered.index_select(-2, self._series), self._weights)]
        for series, members, factors in self._deals:
            chosen = ordered.index_select(-2, series)
            variances = chosen[..., members].var(-1) + 1e-12
            # The mean variance is known exactly, so the cohorts need only say how far the mean SD falls short.
            shortfall = variances.sqrt().mean(-1) / variances.mean(-1).sqrt()
            parts.append((chosen.var(-1, correction=0) + 1e-12).sqrt() * shortfall * factors)
        return (torch.cat(parts, -1) if self._deals else parts[0]).index_select(-1, self._order)
