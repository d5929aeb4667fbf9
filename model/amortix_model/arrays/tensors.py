"""The namespace in torch, and a module that holds any network's weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amortix_model.arrays.namespace import LAYER_NORM_EPSILON, NUMPY, RMS_EPSILON, Array, Namespace, Size
from amortix_model.arrays.passes import Network

Kind = TypeVar("Kind", bound=Network)
Precision = Callable[[], AbstractContextManager[object]]

_FUNCTIONAL: dict[str, Callable[..., Tensor]] = {"silu": F.silu, "gelu": F.gelu}


class Torch(Namespace):
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.precision: Precision = nullcontext
        # Uploaded in the run before a capture, and kept for good, since a CUDA graph holds their addresses.
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def _map(self, name: str, *operands: Array) -> Array:
        function = _FUNCTIONAL.get(name) or getattr(torch, name)
        return function(*operands)

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return torch.sum(x, axis, keepdims)

    def constant(self, array: Any) -> Array:
        array = NUMPY.constant(array)
        key = (self.device, array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = torch.tensor(array.copy(), device=self.device)
        return self._constants[key]

    def to_float(self, x: Array) -> Array:
        return x.float() if isinstance(x, Tensor) else self.constant(float(x))

    def to_index(self, x: Array) -> Array:
        return x.long() if isinstance(x, Tensor) else self.constant(int(x))

    def arange(self, size: Size) -> Array:
        return torch.arange(size, device=self.device)

    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return torch.where(condition, chosen, otherwise)

    def clip(self, x: Array, min: float | None = None, max: float | None = None) -> Array:
        return x.clamp(min, max)

    def cumsum(self, x: Array, axis: int) -> Array:
        return x.cumsum(axis)

    def flatten(self, x: Array, start: int) -> Array:
        return x.flatten(start)

    def permute(self, x: Array, axes: Sequence[int]) -> Array:
        return x.permute(axes)

    def broadcast_to(self, x: Array, shape: Sequence[Size]) -> Array:
        return x.expand(shape)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        filled = [x for x in arrays if x.shape[axis]] or [arrays[0]]
        return torch.cat(filled, axis) if filled[1:] else filled[0]

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        return torch.stack(list(arrays), axis)

    def split(self, x: Array, sizes: Sequence[Size], axis: int) -> Sequence[Array]:
        return torch.split(x, list(sizes), axis)

    def pad(self, x: Array, count: int, axis: int) -> Array:
        return F.pad(x, (0, 0) * (x.ndim - 1 - axis % x.ndim) + (0, count)) if count else x

    def _gather(self, x: Array, index: Array, axis: int) -> Array:
        return x.index_select(axis, index.flatten()).view(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])

    def take_along_axis(self, x: Array, index: Array, axis: int) -> Array:
        return x.gather(axis, index)

    def put(self, x: Array, index: Array, new: Array) -> Array:
        return x.index_put(index.long().unbind(-1), new)

    def topk(self, x: Array, count: int, largest: bool = True) -> Sequence[Array]:
        return torch.topk(x, count, largest=largest)

    def linear(self, x: Array, weight: Array, bias: Array = None) -> Array:
        if x.is_contiguous():
            return F.linear(x, weight, bias)
        # Of a slice, torch would make one small product for each row.
        return F.linear(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], len(weight))

    def linears(self, x: Array, weight: Array, sizes: Sequence[int], bias: Array = None) -> Sequence[Array]:
        return self.split(self.linear(x, weight, bias), sizes, -1)

    def mix(self, weight: Array, x: Array) -> Array:
        return torch.bmm(weight.expand(len(x), -1, -1), x)  # `@` would copy x, transposed.

    def rms_norm(self, x: Array) -> Array:
        return F.rms_norm(x, x.shape[-1:], eps=RMS_EPSILON)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return F.layer_norm(x, x.shape[-1:], weight, bias, LAYER_NORM_EPSILON)

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def log_softmax(self, x: Array) -> Array:
        return x.log_softmax(-1)

    def attention(self, asked: Array, keys: Array, contents: Array, bias: Array) -> Array:
        asked, keys, contents = (x.transpose(1, 2) for x in (asked, keys, contents))
        if bias.requires_grad and bias.is_cpu:  # torch's own fallback for a learned bias makes several more passes.
            bias = bias.expand(*asked.shape[:3], -1)
            scores = torch.baddbmm(bias.flatten(0, 1), asked.flatten(0, 1), keys.flatten(0, 1).mT)
            return torch.unflatten(scores.softmax(-1) @ contents.flatten(0, 1), 0, keys.shape[:2]).transpose(1, 2)
        return F.scaled_dot_product_attention(asked, keys, contents, bias, scale=1.0).transpose(1, 2)

    def lower_precision(self) -> AbstractContextManager[object]:
        return self.precision()


class Module(nn.Module, Generic[Kind]):
    """A network's weights as parameters: the given `values`, or else initial ones from the seed.

    `module("score", sources=..., queries=...)` runs a pass, and `module.call(function, ...)` any other array code.
    """

    def __init__(self, network: Kind, values: Mapping[str, np.ndarray] | None = None, seed: int = 0) -> None:
        super().__init__()
        self.network = network
        self.xp = Torch()
        self._places: dict[str, tuple[nn.Module, str]] = {}
        rng = np.random.default_rng(seed)
        for name, weight in network.weights.items():
            value = weight.initial(rng) if values is None else values[name]
            self._register(name, nn.Parameter(torch.tensor(value, dtype=torch.float32)))

    @property
    def weights(self) -> dict[str, Tensor]:
        """Looked up each time, since moving a module may replace its parameters."""
        return {name: getattr(owner, last) for name, (owner, last) in self._places.items()}

    def forward(self, name: str, /, **inputs: Tensor) -> Sequence[Tensor]:
        outputs: Sequence[Tensor] = self.call(self.network.passes[name].function, **inputs)
        return outputs

    def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """`function(xp, weights, ...)`, on the device where the weights are."""
        weights = self.weights
        self.xp.device = next(iter(weights.values())).device
        return function(self.xp, weights, *arguments, **named)

    def _register(self, name: str, parameter: nn.Parameter) -> None:
        """A dot in a name is a module within a module."""
        *path, last = name.split(".")
        owner: nn.Module = self
        for part in path:
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner = owner.get_submodule(part)
        owner.register_parameter(last, parameter)
        self._places[name] = owner, last
