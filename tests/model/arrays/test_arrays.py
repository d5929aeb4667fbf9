"""Array code gives NumPy's answers in torch and in a traced graph, at any lengths."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from amortix_model.arrays.namespace import NUMPY
from amortix_model.arrays.passes import Pass, Weight, dense, dense_weights
from amortix_model.arrays.tensors import Module
from amortix_model.arrays.tracing import trace
from amortix_model.runtime.device_graphs import DeviceGraphs
from amortix_model.runtime.sessions import LocalGraphs

DECLARED = dense_weights("blocks.0.up", 4, 6) | {"table": Weight((5, 4), sd=1.0)}
WEIGHTS = {name: weight.initial(np.random.default_rng(0)) for name, weight in DECLARED.items()}
INPUTS = {"x": ("rows", "tokens", 4), "y": ("rows", "others", 4)}
UNARY = ["exp", "sin", "tanh", "asinh", "round", "silu", "gelu"]

CASES = {
    "arithmetic": lambda xp, w, x, y: [1 - x * 2, -x / 3, 2 / (1 + x**2), abs(x) ** 1.5, w["table"][0] - x, x + x],
    "logic": lambda xp, w, x, y: [xp.to_float((x > 0) & ~(x >= 1) | (x < -1)), (x != 0) * x, 2.0 * (x <= x[:1])],
    "functions": lambda xp, w, x, y: [getattr(xp, name)(3 * x) for name in UNARY],
    "positive": lambda xp, w, x, y: [xp.log(abs(x)), xp.log1p(abs(x)), xp.sqrt(abs(x))],
    "limits": lambda xp, w, x, y: [xp.clip(x, -1, 0.5), xp.clip(x, max=0), xp.maximum(x, -x), xp.minimum(x, y[:, :1])],
    "where": lambda xp, w, x, y: [xp.where(x > 0, x, 0.5), xp.where(x[..., :1] > 0, 1.0, w["table"][1])],
    "indexing": lambda xp, w, x, y: [x[..., 1:3], x[:, None], x[0, :, -1], x[..., -1, None], x[:, -1:, None, 2], x],
    "lengths": lambda xp, w, x, y: [
        xp.concat([x, y], 1)[:, x.shape[1] :],
        x / x.shape[1] + xp.log(xp.to_float(y.shape[1])),
        xp.to_float(xp.arange(x.shape[1] + 1)),
        *xp.split(xp.concat([x, x[:, :0], y], 1), [y.shape[1], x.shape[1]], 1),
    ],
    "reductions": lambda xp, w, x, y: [xp.sum(x, 1), xp.sum(x, -1, True), xp.cumsum(x, 1)],
    "counting": lambda xp, w, x, y: [xp.to_float(xp.sum(x > 0, -1)), xp.one_hot(xp.round(x[..., :1]), 3, -1)],
    "shapes": lambda xp, w, x, y: [
        xp.reshape(x, (*x.shape[:2], 2, -1)),
        xp.reshape(x, (x.shape[1], -1, x.shape[0])),
        xp.flatten(x, 1),
        xp.permute(x, (2, 0, 1)),
        xp.stack([x, 2 * x], -2),
        xp.pad(x, 2, 1),
        xp.broadcast_to(w["table"], (x.shape[0], 5, 4)),
    ],
    "lookups": lambda xp, w, x, y: [
        xp.take(w["table"], xp.round(4 * x)),
        xp.take(x, xp.constant([3, 0, 7]), -1),
        xp.take(x, xp.constant([0, 9]), 1),
        xp.topk(x, 2)[0],
        xp.take_along_axis(2 * x, xp.topk(x, 3, largest=False)[1], -1),
    ],
    "products": lambda xp, w, x, y: [
        x @ y.mT,
        x @ w["table"][0],
        xp.mix(w["table"], x.mT),
        dense(xp, w, "blocks.0.up", x),
        *xp.linears(x, w["blocks.0.up.weight"], [2, 4], w["blocks.0.up.bias"]),
    ],
    "attention": lambda xp, w, x, y: [
        xp.attention(two_heads(xp, x), two_heads(xp, y), two_heads(xp, 2 * y), bias)
        for bias in (x.mT[:, :2, :, None] * y[:, None, None, :, 0], y[:, None, None, :, 0])
    ],
    "undoing": lambda xp, w, x, y: [
        xp.flatten(two_heads(xp, x), 2),
        xp.permute(xp.permute(x, (1, 2, 0)), (2, 0, 1)),
        xp.permute(xp.permute(x, (1, 2, 0)), (1, 2, 0)),
        xp.put(x, xp.constant([[0, 0]]), y[0, :1]),
    ],
    "norms": lambda xp, w, x, y: [
        xp.rms_norm(x),
        xp.layer_norm(x, w["table"][0], w["table"][1]),
        xp.softmax(x),
        xp.log_softmax(x),
    ],
    "constants": lambda xp, w, x, y: [xp.tanh(w["table"] * xp.constant(np.arange(4.0)))],
}


def two_heads(xp, x):
    return xp.reshape(x, (*x.shape[:2], 2, 2))


def inputs(rows, tokens, others):
    rng = np.random.default_rng(rows)
    return {name: rng.normal(size=(rows, size, 4)).astype("f4") for name, size in (("x", tokens), ("y", others))}


def declared(function):
    outputs = function(NUMPY, WEIGHTS, **inputs(1, 1, 1))
    return Pass(function, INPUTS, {f"out{i}": ("any",) * output.ndim for i, output in enumerate(outputs)})


@pytest.mark.parametrize("name", CASES)
def test_torch_and_the_traced_graph_agree_with_numpy(name):
    network = SimpleNamespace(weights=DECLARED, passes={name: declared(CASES[name])})
    graphs = LocalGraphs(network.passes, WEIGHTS)
    module = Module(network, WEIGHTS)
    for given in (inputs(1, 1, 1), inputs(3, 5, 2)):
        expected = CASES[name](NUMPY, WEIGHTS, **given)
        tensors = module(name, **{key: torch.from_numpy(array) for key, array in given.items()})
        for found in (graphs.run(name, given), [tensor.detach().numpy() for tensor in tensors]):
            for one, other in zip(found, expected, strict=True):
                np.testing.assert_allclose(one, other.astype("f4"), rtol=2e-5, atol=2e-6, strict=True)


def test_a_graph_holds_only_what_depends_on_inputs_and_is_the_same_each_time():
    def function(xp, w, x, y):
        xp.exp(y)
        return [xp.silu(xp.linear(xp.rms_norm(x), xp.tanh(w["table"]) * 2)[..., :4] @ y.mT)]

    graph = trace(declared(function), WEIGHTS)
    kinds = [node.op_type for node in onnx.load_model_from_string(graph).graph.node]
    assert kinds == ["SimplifiedLayerNormalization", "MatMul", "Slice", "FusedMatMul", "QuickGelu"]
    assert trace(declared(function), WEIGHTS) == graph


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xp, w, x, y: [x if x.shape[1] > 1 else y], "cannot branch"),
        (lambda xp, w, x, y: [sum(x)], "cannot loop"),
        (lambda xp, w, x, y: [x[:, ::2]], "without a step"),
        (lambda xp, w, x, y: [x + np.ones(3)], "do not broadcast"),
        (lambda xp, w, x, y: [x[0]], "3 axes"),
    ],
)
def test_what_cannot_be_traced_is_refused(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trace(Pass(function, INPUTS, {"out": INPUTS["x"]}), WEIGHTS)


def test_a_device_pads_to_buckets_and_cuts_the_outputs_back():
    def function(xp, w, x, y):
        return [dense(xp, w, "blocks.0.up", x + xp.sum(y, 1, keepdims=True))]

    passes = {"only": Pass(function, INPUTS, {"out": ("rows", "tokens", 6)}, padded=("rows", "others"))}
    graphs = DeviceGraphs(Module(SimpleNamespace(weights=DECLARED, passes=passes), WEIGHTS), torch.device("cpu"))
    for given in (inputs(4, 3, 8), inputs(3, 3, 5)):
        np.testing.assert_allclose(graphs.run("only", given), function(NUMPY, WEIGHTS, **given), atol=1e-5)
    assert len(graphs._programs._kept) == 1


def test_a_module_names_its_weights_as_declared_and_a_copy_has_its_own():
    module = Module(SimpleNamespace(weights=DECLARED, passes={}), seed=1)
    assert {name: tensor.shape for name, tensor in module.state_dict().items()} == {
        name: weight.shape for name, weight in DECLARED.items()
    }
    other = copy.deepcopy(module)
    other.load_state_dict({name: torch.from_numpy(array) for name, array in WEIGHTS.items()})
    assert [np.array_equal(each.weights["table"].data, WEIGHTS["table"]) for each in (module, other)] == [False, True]


def test_tracing_needs_no_torch():
    code = "import sys, amortix_model.runtime.sessions; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
