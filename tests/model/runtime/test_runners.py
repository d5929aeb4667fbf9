"""ONNX Runtime and the bucketed runner, on the CPU and on CUDA, must agree with torch's plain pass."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from random_models import QUERIES, encode, mixtures_of, random_card_and_weights, random_tokens

from amortix.spec.wire import Query
from amortix_model.encoding import layout as col
from amortix_model.inference import joint
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.runtime import device, graphs
from amortix_model.runtime.base import finish
from amortix_model.runtime.device_graphs import bucket
from benchmarks.precision import largest_shift, with_rounded_products

CARD, WEIGHTS = random_card_and_weights(period=3.0, neighbours=3, rows=True)
GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]
CURVE = [*QUERIES, *(Query("level", [x, 0.0]) for x in np.linspace(0, 10, 35).tolist())]


def on_device(name, captured=True):
    """In full precision, so that any difference is a fault."""
    runner = device.DeviceRunner(load_module(CARD, WEIGHTS), torch.device(name), captured)
    runner.graphs.module.xp.precision = nullcontext
    return Model(CARD, runner)


@pytest.fixture(scope="module")
def cpu():
    return load_model(CARD, WEIGHTS)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cpu", False), id="bucketed-cpu"),
        pytest.param(("cuda", False), id="cuda-eager", marks=GPU),
        pytest.param(("cuda", True), id="cuda-graphs", marks=GPU),
    ],
)
def other(request):
    return on_device(*request.param)


def drawing(model, tokens, queries, n, seed=1):
    [encoded] = encode(model, tokens)
    return joint.sample(model, encoded, model.reader.queries(queries, encoded.context), n, seed)


def share_equal(a, b):
    """A rounding error now and then picks another component, and that draw then goes its own way."""
    return np.isclose(a, b, rtol=2e-3, atol=2e-3).all(1).mean()


def test_onnx_matches_the_torch_definition_with_and_without_the_cache(cpu):
    [encoded] = encode(cpu, random_tokens(9))
    frame, header = cpu.frame([encoded]), cpu.header([encoded])
    points = cpu.reader.queries(QUERIES, encoded.context)[None]
    buffer, queries = cpu.codec.tokens(points, frame, col.BUFFERED), cpu.codec.queries(points, frame, header)
    queries[..., col.STAGE], buffer[..., col.STAGE] = np.arange(len(QUERIES)), 1 + np.arange(len(QUERIES))
    sources = np.concatenate([encoded.memory.tokens[None], buffer], 1)
    with torch.no_grad():
        module = load_module(CARD, WEIGHTS)
        defined = module("score", sources=torch.from_numpy(sources), queries=torch.from_numpy(queries))[0].numpy()
    np.testing.assert_allclose(cpu.runner.score(sources, queries), defined, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(cpu.runner.decode([encoded.memory], buffer, queries), defined, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["encode", "score", "score_data", "decode", "decode_data", "extend", "ahead", "step"])
def test_every_pass_gives_its_declared_shapes_and_needs_nothing_from_the_host_on_a_second_run(cpu, name):
    """The meta device holds no numbers and mixes with no other, so it refuses what would break a CUDA graph."""
    lengths = {"rows": 2, "asked": 3, "new": 4, "old": 5, "draws": 6, "steps": 3, "room": 8, "all": 13}
    declared = cpu.runner.network.passes[name]
    shapes = {key: tuple(lengths.get(size, size) for size in shape) for key, shape in declared.inputs.items()}
    module = load_module(CARD, WEIGHTS).to("meta")
    inputs = {key: torch.zeros(shape, device="meta") for key, shape in shapes.items()}
    module(name, **inputs)
    uploaded = len(module.xp._constants)
    traced = cpu.runner.graphs.run(name, {key: np.zeros(shape, np.float32) for key, shape in shapes.items()})
    expected = [tuple(lengths.get(size, size) for size in shape) for shape in declared.outputs.values()]
    assert [output.shape for output in module(name, **inputs)] == [output.shape for output in traced] == expected
    assert len(module.xp._constants) == uploaded


def test_a_query_reads_the_buffer_before_it_and_nothing_after(cpu):
    [encoded] = encode(cpu, random_tokens(5))
    points = cpu.reader.queries(CURVE[-6:], encoded.context)
    changed = points.copy()
    changed[3, col.POINT_VALUE] = 30.0
    before, after = (mixtures_of(cpu.conditionals([encoded], [row])) for row in (points, changed))
    np.testing.assert_array_equal(before[:4], after[:4])
    assert np.abs(before[4:] - after[4:]).max((1, 2)).min() > 1e-3


@pytest.mark.parametrize("sizes", [[0], [3], [1, 40, 7, 0, 26], [512]])
def test_padding_to_buckets_changes_no_answer(cpu, other, sizes):
    contexts = [random_tokens(size, seed) for seed, size in enumerate(sizes)]
    results = []
    for model in (cpu, other):
        encoded = encode(model, *contexts)
        asked = [model.reader.queries(QUERIES[row:], e.context) for row, e in enumerate(encoded)]
        singly, in_turn = model.marginals(encoded, asked), model.conditionals(encoded, asked)
        results.append(
            [mixtures_of(singly), singly.label_log_probs, mixtures_of(in_turn), [e.fit_score for e in encoded]]
        )
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(("observations", "queries", "n"), [(6, QUERIES, 300), (0, QUERIES, 70), (40, CURVE, 50)])
def test_draws_on_the_device_match_those_on_the_host(cpu, other, observations, queries, n):
    expected, found = (finish(drawing(model, random_tokens(observations), queries, n)) for model in (cpu, other))
    assert share_equal(found, expected) >= 0.9


@pytest.mark.parametrize("name", ["imitated", pytest.param("cuda", marks=GPU)])
def test_tf32_hardly_moves_answers_or_draws(name):
    plain = random_card_and_weights(period=3.0)
    rough = load_model(*plain, name) if name == "cuda" else with_rounded_products(*plain, torch.float16)
    answers, draws = [], []
    for model in (load_model(*plain), rough):
        [encoded] = encode(model, random_tokens(40))
        answers.append(mixtures_of(model.conditionals([encoded], [model.reader.queries(CURVE, encoded.context)])))
        draws.append(finish(drawing(model, random_tokens(6), QUERIES, 300)))
    np.testing.assert_allclose(*answers, rtol=2e-3, atol=2e-3)
    assert share_equal(*draws) >= 0.9


@pytest.mark.parametrize("name", ["epidemic", "incidence", "optimize"])
def test_tf32_hardly_moves_a_shipped_models_moments(name):
    assert 0 < largest_shift(name, torch.float16) < 0.01


def test_draws_that_take_turns_do_not_disturb_each_other(other):
    first, second = (drawing(other, random_tokens(4, seed), CURVE, 20, seed) for seed in (1, 2))
    next(first)
    finish(second)
    np.testing.assert_array_equal(finish(first), finish(drawing(other, random_tokens(4, 1), CURVE, 20, 1)))


def test_a_group_of_draws_that_runs_out_of_memory_is_split(cpu, monkeypatch):
    model, step = on_device("cpu"), device.device_sampling.step

    def cramped(network, drawn, *rest):
        if len(drawn) > 16:
            raise torch.OutOfMemoryError
        step(network, drawn, *rest)

    monkeypatch.setattr(device.device_sampling, "step", cramped)
    expected, found = (finish(drawing(each, random_tokens(4), QUERIES, 40)) for each in (cpu, model))
    assert share_equal(found, expected) >= 0.9


def test_many_sizes_share_a_few_buckets():
    assert [bucket(size, 8, 4) for size in (0, 1, 8, 9, 32, 33)] == [0, 8, 8, 32, 32, 128]
    model = on_device("cpu")
    for size in range(1, 20):
        encode(model, random_tokens(size))
    assert len(model.runner.graphs._programs._kept) == 2


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=GPU)])
def test_memories_stay_on_the_device_and_draw_steps_never_wait_for_the_host(name):
    model = on_device(name)
    assert encode(model, random_tokens(5))[0].memory.state.is_cuda
    finish(drawing(model, random_tokens(5), CURVE, 50))
    steps = drawing(model, random_tokens(5), CURVE, 50)
    torch.cuda.set_sync_debug_mode("error")
    try:
        next(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert finish(steps).shape == (50, len(CURVE))


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=GPU)])
def test_a_graph_outlives_the_eviction_of_others(cpu, name, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_PROGRAMS", 2)
    model = on_device(name)
    tokens = random_tokens(500)
    for size in (3, 40, 100, 200):
        assert encode(model, tokens)[0].fit_score == pytest.approx(encode(cpu, tokens)[0].fit_score, rel=1e-2)
        encode(model, random_tokens(size))
        torch.cuda.empty_cache()


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=GPU)])
def test_the_device_recovers_from_really_running_out_of_memory(cpu, name):
    model, tokens = on_device(name), random_tokens(500)
    encode(model, random_tokens(3))
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 40 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(MemoryError):
            encode(model, *[tokens] * 16)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encode(model, tokens)[0].fit_score == pytest.approx(encode(cpu, tokens)[0].fit_score, rel=1e-2)
