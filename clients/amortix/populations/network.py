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

from amortix.spec.perceptron import gated, perceptron

Array = NDArray[Any]
Pull = Callable[[Array], Array]

# Far outside the pool, outputs stop here, before they overflow.
LARGEST_LINK = 15.0


@dataclass(frozen=True)
class Network:
    """A perceptron, with a weight and a bias in each of its `layers`. Hidden ones are halved, to be `gated`."""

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
        kept = []

        def activation(half: Array) -> Array:
            kept.append(gated(half))
            return half

        given = perceptron([(weight, bias.T) for weight, bias in self.layers], inputs.T, activation)

        def pull(gradient: Array) -> Array:
            gradient = (gradient.T * (np.abs(given) < LARGEST_LINK)) @ self.layers[-1][0]
            for (weight, _), (hidden, gate) in zip(self.layers[-2::-1], reversed(kept), strict=True):
                slope = 2 - gate
                slope *= hidden
                slope += gate
                gradient *= slope
                gradient = gradient @ weight
            return np.asarray(gradient.T)

        return given.clip(-LARGEST_LINK, LARGEST_LINK).T, pull
