"""The network of an emulator, and of a viability, in NumPy.

Every step from a population to its likelihood gives its result with a `Pull`, which takes a gradient back through that
step. The arrays are so small that torch's autograd would spend most of a sampler's time on its own bookkeeping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pull = Callable[[Array], Array]

# Far outside the pool, outputs stop here, before they overflow.
LARGEST_LINK = 15.0
# Inputs run from -1 to 1 in the pool. Patients beyond it are followed for half its width more, and then held there.
FARTHEST_INPUT = 2.0


@dataclass(frozen=True)
class Network:
    """A perceptron, with a weight and a bias in each of its `layers`."""

    layers: list[tuple[Array, Array]]

    @staticmethod
    def stored_in(arrays: Mapping[str, Array], name: str) -> Network | None:
        count = sum(key.startswith(f"{name}.weight") for key in arrays)
        layers = [(arrays[f"{name}.weight{i}"], arrays[f"{name}.bias{i}"]) for i in range(count)]
        return Network(layers) if layers else None

    def as_arrays(self, name: str) -> dict[str, Array]:
        parts = enumerate(zip(("weight", "bias"), layer, strict=True) for layer in self.layers)
        return {f"{name}.{part}{i}": values for i, layer in parts for part, values in layer}

    def giving(self, outputs: Array | slice, factor: float = 1) -> Network:
        weight, bias = self.layers[-1]
        return Network([*self.layers[:-1], (factor * weight[outputs], factor * bias[outputs])])

    def __call__(self, inputs: Array) -> tuple[Array, Pull]:
        """[inputs, members] to [outputs, members]."""
        hidden = inputs
        kept = []
        for weight, bias in self.layers[:-1]:
            # SiLU(2 h) is h (1 + tanh h), so these layers' weights are held at half of what was trained.
            half = weight @ hidden
            half += bias
            gate = np.tanh(half)
            gate += 1
            hidden = np.multiply(half, gate, out=half)
            kept.append((weight, gate, hidden))
        last, bias = self.layers[-1]
        given = last @ hidden + bias

        def pull(gradient: Array) -> Array:
            gradient = last.T @ (gradient * (np.abs(given) < LARGEST_LINK))
            for weight, gate, hidden in reversed(kept):
                slope = 2 - gate
                slope *= hidden
                slope += gate
                gradient *= slope
                gradient = weight.T @ gradient
            return np.asarray(gradient)

        return given.clip(-LARGEST_LINK, LARGEST_LINK), pull
