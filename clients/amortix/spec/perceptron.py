"""A perceptron that is trained in torch and served in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# NumPy's or torch's.
Array = Any


def gated(half: Array) -> tuple[Array, Array]:
    """SiLU(2 h) is h (1 + tanh h), which cannot overflow. It returns that in `half`'s place, and the gate."""
    gate = np.tanh(half)
    gate += 1
    half *= gate
    return half, gate


def silu(x: Array) -> Array:
    return gated(x / 2)[0]


def perceptron(layers: Sequence[tuple[Array, Array]], x: Array, activation: Callable[[Array], Array]) -> Array:
    """[..., inputs] to [..., outputs]. A layer is a weight [outputs, inputs] and a bias."""
    for depth, (weight, bias) in enumerate(layers):
        x = (activation(x) if depth else x) @ weight.T
        x += bias
    return x
