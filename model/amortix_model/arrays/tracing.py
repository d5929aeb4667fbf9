"""A pass as an ONNX graph, in milliseconds and without torch.

Weights are NumPy arrays, so whatever depends on them and on constants alone is worked out while tracing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from amortix_model.arrays.namespace import LAYER_NORM_EPSILON, NUMPY, RMS_EPSILON, Array, Namespace, Size
from amortix_model.arrays.passes import Parameters, Pass, Shape
from amortix_model.arrays.traced import (
    FLOAT,
    FUSED,
    INDEX,
    Node,
    Traced,
    cast,
    elementwise,
    integers,
    is_known,
    node,
    promoted,
)

# Other functions have their own names, capitalized.
OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "maximum": ("Max", {}),
    "minimum": ("Min", {}),
    "silu": ("QuickGelu", {"alpha": 1.0, "domain": FUSED}),
    "gelu": ("Gelu", {"domain": FUSED}),
}


def _is_traced(argument: Any) -> bool:
    return any(map(_is_traced, argument)) if isinstance(argument, list | tuple) else isinstance(argument, Traced)


def _folded(method: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy does it at once, if no argument is traced."""

    @wraps(method)
    def folding(self: Namespace, *arguments: Any, **options: Any) -> Any:
        if _is_traced([*arguments, *options.values()]):
            return method(self, *arguments, **options)
        return getattr(NUMPY, method.__name__)(*arguments, **options)

    return folding


def _replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> list[Size]:
    axis %= len(shape)
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


class Tracer(Namespace):
    @_folded
    def _map(self, name: str, *operands: Array) -> Array:
        if name == "log1p":
            return self.log(1.0 + operands[0])
        kind, attributes = OPERATORS.get(name, (name.capitalize(), {}))
        return elementwise(kind, *(promoted(*operands) if operands[1:] else [cast(operands[0], FLOAT)]), **attributes)

    @_folded
    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        x = promoted(x, 0)[0]
        # ONNX Runtime ignores a negative axis of an empty array.
        made = node("ReduceSum", x, integers([axis % x.ndim]), keepdims=int(keepdims))
        return Traced(made, _replaced(x.shape, axis, *[1] * keepdims), x.dtype)

    def to_float(self, x: Array) -> Array:
        return cast(x, FLOAT)

    def to_index(self, x: Array) -> Array:
        return cast(x, INDEX)

    @_folded
    def arange(self, size: Size) -> Array:
        return Traced(node("Range", np.int64(0), size[0], np.int64(1)), [size], INDEX)

    @_folded
    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        chosen, otherwise = promoted(chosen, otherwise)
        return elementwise("Where", condition, chosen, otherwise, dtype=chosen.dtype)

    @_folded
    def clip(self, x: Array, min: Size = None, max: Size = None) -> Array:
        x = promoted(x, *(end for end in (min, max) if end is not None))[0]
        ends = [None if end is None else cast(end[0] if _is_traced(end) else end, x.dtype) for end in (min, max)]
        return elementwise("Clip", x, *ends)

    @_folded
    def cumsum(self, x: Array, axis: int) -> Array:
        return elementwise("CumSum", promoted(x, 0)[0], np.int64(axis))

    @_folded
    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        return _traced(x).reshape(shape)

    @_folded
    def broadcast_to(self, x: Array, shape: Sequence[Size]) -> Array:
        x = _traced(x)
        if x.ndim == len(shape) and all(old is new for old, new in zip(x.shape, shape, strict=True)):
            return x
        return Traced(node("Expand", x, integers(shape)), shape, x.dtype)

    @_folded
    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        arrays = promoted(*([x for x in arrays if not is_known(x.shape[axis], 0)] or arrays[:1]))
        if len(arrays) == 1:
            return arrays[0]
        lengths = [x.shape[axis] for x in arrays]
        shape = _replaced(arrays[0].shape, axis, None if _is_traced(lengths) else sum(lengths))
        return Traced(node("Concat", *arrays, axis=axis), shape, arrays[0].dtype)

    @_folded
    def split(self, x: Array, sizes: Sequence[Size], axis: int) -> Sequence[Array]:
        made = node("Split", x, integers(sizes), axis=axis, outputs=len(sizes))
        return [Traced(made, _replaced(x.shape, axis, size), x.dtype, place) for place, size in enumerate(sizes)]

    @_folded
    def pad(self, x: Array, count: int, axis: int) -> Array:
        made = node("Pad", x, integers([0] * x.ndim + _replaced([0] * x.ndim, axis, count)))
        return Traced(made, _replaced(x.shape, axis, x.shape[axis] + count), x.dtype) if count else x

    @_folded
    def _gather(self, x: Array, index: Array, axis: int) -> Array:
        x = promoted(x)[0]
        return Traced(node("Gather", x, index, axis=axis), _replaced(x.shape, axis, *index.shape), x.dtype)

    @_folded
    def take_along_axis(self, x: Array, index: Array, axis: int) -> Array:
        x = promoted(x)[0]
        return Traced(node("GatherElements", x, index, axis=axis), index.shape, x.dtype)

    @_folded
    def put(self, x: Array, index: Array, new: Array) -> Array:
        return Traced(node("ScatterND", x, self.to_index(index), new), x.shape)

    @_folded
    def topk(self, x: Array, count: int, largest: bool = True) -> Sequence[Array]:
        made = node("TopK", x, integers([count]), largest=int(largest), outputs=2)
        shape = _replaced(x.shape, -1, count)
        return Traced(made, shape, x.dtype), Traced(made, shape, INDEX, 1)

    @_folded
    def rms_norm(self, x: Array) -> Array:
        ones = np.ones(x.shape[-1], FLOAT)
        return elementwise("SimplifiedLayerNormalization", x, ones, epsilon=RMS_EPSILON, axis=-1)

    @_folded
    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return elementwise("LayerNormalization", *promoted(x, weight, bias), epsilon=LAYER_NORM_EPSILON)

    @_folded
    def softmax(self, x: Array) -> Array:
        return elementwise("Softmax", x)

    @_folded
    def log_softmax(self, x: Array) -> Array:
        return elementwise("LogSoftmax", x)

    @_folded
    def attention(self, asked: Array, keys: Array, contents: Array, bias: Array) -> Array:
        """One operator, which reads each head where it lies."""
        _, readers, heads, _ = asked.shape
        if is_known(bias.shape[2], 1):
            bias = self.broadcast_to(bias, (*bias.shape[:2], readers, bias.shape[3]))
        flat = [self.flatten(x, 2) for x in (asked, keys, contents)]
        made = node("Attention", *flat, bias, q_num_heads=heads, kv_num_heads=heads, scale=1.0)
        return Traced(made, flat[0].shape).reshape(asked.shape)


def trace(traced: Pass, weights: Parameters) -> bytes:
    """The serialized graph, which holds the weights that the pass reads."""
    inputs = _inputs(traced.inputs)
    results = traced.function(Tracer(), weights, **inputs)
    names = {(x.source.number, 0): name for name, x in inputs.items()}
    outputs = []
    for (name, shape), result in zip(traced.outputs.items(), results, strict=True):
        if result.ndim != len(shape) or name in inputs:
            raise ValueError(f"the output {name!r} needs a name of its own and {len(shape)} axes; it has {result.ndim}")
        result = cast(_traced(result), FLOAT)
        if (result.source.number, result.place) in names:  # Otherwise it is only renamed, because Identity copies.
            result = elementwise("Identity", result)
        names[result.source.number, result.place] = name
        outputs.append(result)

    constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def name_at(source: Node, place: int) -> str:
        return names.setdefault((source.number, place), f"_{len(names)}")

    def name_of(operand: Array) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Traced):
            return name_at(operand.source, operand.place)
        array = np.asarray(operand)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in constants:
            constants[key] = numpy_helper.from_array(array, f"_constant{len(constants)}")
        return constants[key].name

    nodes = []
    for each in _needed(outputs):
        made = [name_at(each, place) for place in range(each.outputs)]
        nodes.append(helper.make_node(each.kind, list(map(name_of, each.operands)), made, **each.attributes))
    given = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s) for name, s in traced.inputs.items()]
    taken = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in traced.outputs]
    graph = helper.make_graph(nodes, "amortix", given, taken, list(constants.values()))
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(FUSED, 1)]
    serialized: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
    return serialized


def _traced(x: Array) -> Traced:
    return x if isinstance(x, Traced) else elementwise("Identity", NUMPY.constant(x))


def _inputs(shapes: Mapping[str, Shape]) -> dict[str, Traced]:
    lengths: dict[str, Size] = {}
    inputs = {}
    for name, shape in shapes.items():
        inputs[name] = Traced(node("Input"), [lengths.get(size) if isinstance(size, str) else size for size in shape])
        lengths |= {size: at for size, at in zip(shape, inputs[name].shape, strict=True) if isinstance(size, str)}
    return inputs


def _needed(outputs: Sequence[Traced]) -> list[Node]:
    """The nodes that the outputs depend on, in the order that the code made them."""
    found: dict[int, Node] = {}
    waiting = list(outputs)
    while waiting:
        source = waiting.pop().source
        if source.number not in found and source.kind != "Input":
            found[source.number] = source
            waiting += [operand for operand in source.operands if isinstance(operand, Traced)]
    return [found[number] for number in sorted(found)]
