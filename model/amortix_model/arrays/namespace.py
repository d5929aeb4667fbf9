"""The functions that a network's code may call, as `xp.log(x)`. NumPy's versions, here, define them.

Arrays themselves offer arithmetic, comparisons, `&`, `|`, `~`, `abs`, `@`, `.mT`, `.ndim`, `.shape`, and indexing by
integers, slices, `None` and `...`. A size in `.shape` may be unknown until the pass runs: it can go into arithmetic,
slices and shapes, but no `if` or loop can depend on it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from scipy import special

# A NumPy array, a tensor or a traced array, whichever the namespace works on.
Array = Any
# An integer, or the traced length of an axis.
Size = Any

RMS_EPSILON = 1e-6
LAYER_NORM_EPSILON = 1e-5

_NOT_IN_NUMPY = {
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
    "gelu": lambda x: x * special.ndtr(x),
}


def _elementwise(name: str) -> Callable[..., Array]:
    def function(self: Namespace, *operands: Array) -> Array:
        return self._map(name, *operands)

    return function


class Namespace:
    """Numbers are float32, and indices int64."""

    log = _elementwise("log")
    log1p = _elementwise("log1p")
    exp = _elementwise("exp")
    sqrt = _elementwise("sqrt")
    sin = _elementwise("sin")
    tanh = _elementwise("tanh")
    asinh = _elementwise("asinh")
    round = _elementwise("round")
    silu = _elementwise("silu")
    gelu = _elementwise("gelu")
    # Of two arrays; `clip` takes numbers.
    maximum = _elementwise("maximum")
    minimum = _elementwise("minimum")

    def _map(self, name: str, *operands: Array) -> Array:
        function = _NOT_IN_NUMPY.get(name) or getattr(np, name)
        return function(*operands)

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return np.sum(x, axis, keepdims=keepdims)

    def constant(self, array: Any) -> Array:
        """Every NumPy array that is no weight or input must pass through here, to reach the device."""
        array = np.asarray(array)
        return array.astype({"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64), copy=False)

    def to_float(self, x: Array) -> Array:
        return np.asarray(x, np.float32)

    def to_index(self, x: Array) -> Array:
        return np.asarray(x, np.int64)

    def arange(self, size: Size) -> Array:
        return np.arange(size)

    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return self.constant(np.where(condition, chosen, otherwise))

    def clip(self, x: Array, min: float | None = None, max: float | None = None) -> Array:
        return np.clip(x, min, max)

    def cumsum(self, x: Array, axis: int) -> Array:
        return np.cumsum(x, axis)

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        return x.reshape(shape)

    def flatten(self, x: Array, start: int) -> Array:
        """The axes from `start` on, as one."""
        return self.reshape(x, (*x.shape[:start], _product(x.shape[start:])))

    def permute(self, x: Array, axes: Sequence[int]) -> Array:
        return x.transpose(axes)

    def broadcast_to(self, x: Array, shape: Sequence[Size]) -> Array:
        return np.broadcast_to(x, shape)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return np.concatenate(arrays, axis)

    def stack(self, arrays: Sequence[Array], axis: int) -> Array:
        before = (slice(None),) * (axis % (arrays[0].ndim + 1))
        return self.concat([array[*before, None] for array in arrays], axis)

    def split(self, x: Array, sizes: Sequence[Size], axis: int) -> Sequence[Array]:
        """Into parts of these lengths."""
        return np.split(x, np.cumsum(sizes)[:-1], axis)

    def pad(self, x: Array, count: int, axis: int) -> Array:
        """With so many zeros at the end of the axis."""
        shape = list(x.shape)
        shape[axis] += count
        padded = np.zeros(shape, x.dtype)
        padded[*map(slice, x.shape)] = x
        return padded

    def take(self, x: Array, index: Array, axis: int = 0) -> Array:
        """The index's axes replace `axis`. It may hold floats, and is clipped: one out of range would break a GPU."""
        return self._gather(x, self.clip(self.to_index(index), 0, x.shape[axis] - 1), axis % x.ndim)

    def _gather(self, x: Array, index: Array, axis: int) -> Array:
        return np.take(x, index, axis)

    def take_along_axis(self, x: Array, index: Array, axis: int) -> Array:
        """The index is in range, and as long as `x` on every other axis."""
        return np.take_along_axis(x, index, axis)

    def put(self, x: Array, index: Array, new: Array) -> Array:
        """`x` with some vectors replaced. Each vector of `index` names one by its place on all the other axes."""
        x = x.copy()
        x[*np.moveaxis(self.to_index(index), -1, 0)] = new
        return x

    def topk(self, x: Array, count: int, largest: bool = True) -> Sequence[Array]:
        """The values and their places, in order, along the last axis. Ties may fall either way."""
        index = np.argsort(-x if largest else x, -1)[..., :count]
        return np.take_along_axis(x, index, -1), index

    def one_hot(self, x: Array, count: int, first: int = 0) -> Array:
        """[..., 1] to [..., count]. A number that is none of those counted from `first` gives zeros."""
        return self.to_float(x == self.constant(np.arange(first, first + count, dtype=np.float32)))

    def linear(self, x: Array, weight: Array, bias: Array = None) -> Array:
        """The weight is [outputs, inputs]."""
        product = x @ weight.mT
        return product if bias is None else product + bias

    def linears(self, x: Array, weight: Array, sizes: Sequence[int], bias: Array = None) -> Sequence[Array]:
        """`linear`, split into parts. A GPU is quicker with one product, and ONNX Runtime with one for each part."""
        biases = [None] * len(sizes) if bias is None else self.split(bias, sizes, 0)
        return [self.linear(x, *part) for part in zip(self.split(weight, sizes, 0), biases, strict=True)]

    def mix(self, weight: Array, x: Array) -> Array:
        """`weight @ x`, for a matrix and [rows, inputs, columns]."""
        return weight @ x

    def rms_norm(self, x: Array) -> Array:
        """This and the functions below work along the last axis."""
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + RMS_EPSILON)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + LAYER_NORM_EPSILON) * weight + bias

    def softmax(self, x: Array) -> Array:
        return special.softmax(x, -1)

    def log_softmax(self, x: Array) -> Array:
        return special.log_softmax(x, -1)

    def attention(self, asked: Array, keys: Array, contents: Array, bias: Array) -> Array:
        """On [rows, tokens, heads, head size], with a bias [rows, heads, readers, sources]. Scores are not scaled."""
        asked, keys, contents = (x.swapaxes(1, 2) for x in (asked, keys, contents))
        return (self.softmax(asked @ keys.mT + bias) @ contents).swapaxes(1, 2)

    def lower_precision(self) -> AbstractContextManager[object]:
        """Within it, products may use bfloat16 or TF32. Add their results to a float32 array."""
        return nullcontext()


def _product(sizes: Sequence[Size]) -> Size:
    """Not -1 where it can be helped, which is ambiguous for an empty array."""
    return int(np.prod(sizes)) if all(isinstance(size, int) for size in sizes) else -1


NUMPY = Namespace()
