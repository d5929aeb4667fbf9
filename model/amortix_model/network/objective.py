"""The output heads in torch, and what training maximizes."""

from __future__ import annotations

import torch
from torch import Tensor

from amortix_model.network.heads import Backend, OutputHeads

TORCH = Backend(torch, torch.special)


def log_likelihood(
    distributions: Tensor, heads: OutputHeads, low: Tensor, width: Tensor | None, bounded: Tensor, label: Tensor
) -> Tensor:
    """The training objective: that of the number in a cell, or of the label where `label` is not negative.

    A label of -2 is both: a number that could have been NaN, and the first label, which says that it was not.
    """
    numeric: Tensor = heads.numbers(distributions, torch.where(bounded, 1.0, torch.inf), TORCH).log_likelihood(
        low, width
    )
    if not heads.labels:
        return numeric
    chosen = heads.categories(distributions, TORCH).log_density(label.clamp(min=0))
    return torch.where(label >= 0, 0.0, numeric) + torch.where(label == -1, 0.0, chosen)
