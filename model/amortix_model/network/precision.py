"""Contexts in which matrix products trade digits for speed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def bfloat16_on_cpu() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16)


@contextmanager
def tf32_on_cuda() -> Iterator[None]:
    """Tensor cores, with the 10 bits that stored weights have anyway. A captured graph keeps the choice."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
