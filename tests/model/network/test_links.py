"""The chain of latents: one distribution, however it is asked for, drawn or taught."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest
import torch
from random_models import LATENTS, QUERIES, encode, mixtures_of, random_card_and_weights, random_tokens
from scipy import special, stats

import amortix
from amortix import Covariate, data, latent, vector
from amortix.spec.wire import Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.inference import joint, proposal
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.publishing.plan import make_plan
from amortix_model.runtime.base import finish
from amortix_model.runtime.device import DeviceRunner
from amortix_model.training.batches import WEIGHT, Batches

CARD, WEIGHTS = random_card_and_weights(chain=True)
MODEL = load_model(CARD, WEIGHTS)
CONTEXT = [*random_tokens(6), Token("units", value=12.0)]
UNKNOWN = [query for query in QUERIES if query.var != "units"]
GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@amortix.simulator(
    vector(latent("p", prior=stats.dirichlet([2, 3, 4])), 3), latent("m", (0, 1)), data("y", at=Covariate("t", (0, 1)))
)
def shares(p, m, t, rng):
    return rng.normal(p[0] + m * t, 0.1)


def on_device(name):
    runner = DeviceRunner(load_module(CARD, WEIGHTS), torch.device(name))
    runner.graphs.module.xp.precision = nullcontext
    return Model(CARD, runner)


def drawn(model, queries, n, context=CONTEXT):
    [encoded] = encode(model, context)
    points = model.reader.queries(queries, encoded.context)
    return encoded, points, finish(joint.sample(model, encoded, points, n, 3))


def with_values(points, values):
    targets = np.tile(points, (len(values), 1, 1))
    targets[..., col.POINT_VALUE] = values
    return targets


def batch_of_shares(tmp_path):
    plan = make_plan(shares, {"steps": 1}, tmp_path / "run")
    codec = Codec(plan.training_data.variables, {"y": (0.0, 1.0)}, plan.config.network)
    batches = Batches(plan.training_data.source, codec, plan.training_data.limits, plan.config)
    return batches.build(400, 8, np.random.default_rng(0))[0]


@pytest.mark.parametrize("queries", [UNKNOWN, UNKNOWN[:4], UNKNOWN[2:0:-1]], ids=["with data", "latents", "subset"])
def test_draws_follow_the_density_of_one_pass(queries):
    """With one component, a drawn number's level in its conditional is the noise that it was drawn with."""
    weights = WEIGHTS | {"head.out.bias": np.r_[np.float32(50), WEIGHTS["head.out.bias"][1:]]}
    model = load_model(CARD, weights)
    encoded, points, draws = drawn(model, queries, 20)
    noise = np.random.default_rng(3).uniform(1e-12, 1 - 1e-12, (20, len(points), 2))
    targets = with_values(points, draws)[:, joint.joint_order(model.layout, points)]
    answers = model.conditionals([encoded] * 20, list(targets))
    levels = special.ndtr(answers.normal_scores(targets[..., col.POINT_VALUE].ravel(), np.zeros(draws.size)))
    numbers = ~(model.layout.is_count | model.layout.is_categorical)[answers.var]
    np.testing.assert_allclose(levels[numbers], noise[..., 1].ravel()[numbers], atol=2e-3)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_the_joint_density_integrates_to_one_in_any_order(order):
    [encoded] = encode(MODEL, CONTEXT)
    points = MODEL.reader.queries([Query("regime"), Query("shift"), Query("parts")], encoded.context)
    nodes, weights = np.polynomial.legendre.leggauss(48)
    targets = with_values(points, list(product(range(3), 2 + 4 * nodes, range(7))))[:, order]
    answers = MODEL.conditionals([encoded] * len(targets), list(targets))
    density = np.exp(answers.log_density(targets[..., col.POINT_VALUE].ravel()).reshape(3, 48, 7, 3).sum(-1))
    assert density.sum((0, 2)) @ (4 * weights) == pytest.approx(1, abs=2e-3)


def test_a_latent_depends_on_each_kind_before_it_and_on_none_after():
    encoded, points, draws = drawn(MODEL, UNKNOWN[:4], 1)
    [targets] = with_values(points, draws)
    for j, other in enumerate([(draws[0, 0] + 1) % 3, 5.5, 19.0]):
        changed = targets.copy()
        changed[j, col.POINT_VALUE] = other
        before, after = (mixtures_of(MODEL.conditionals([encoded], [row])) for row in (targets, changed))
        np.testing.assert_array_equal(before[: j + 1], after[: j + 1])
        assert np.abs(before[j + 1 :] - after[j + 1 :]).max(1).min() > 1e-3


def test_draws_of_latents_run_no_pass_but_the_link(monkeypatch):
    [encoded] = encode(MODEL, CONTEXT)
    passes = []
    run = MODEL.runner.graphs.run
    monkeypatch.setattr(MODEL.runner.graphs, "run", lambda name, inputs: passes.append(name) or run(name, inputs))
    finish(joint.sample(MODEL, encoded, MODEL.reader.queries(LATENTS, encoded.context), 1000, 0))
    # The encoding has already asked for the first of the four.
    assert passes == ["link"] * 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_the_device_runner_draws_scores_and_proposes_the_same(device):
    results = []
    for model in (MODEL, on_device(device)):
        encoded, points, draws = drawn(model, UNKNOWN, 50)
        targets = with_values(points, results[0][0][:3] if results else draws[:3])
        density = joint.joint_log_density(model, [encoded] * 3, list(targets))
        results.append([draws, density, *finish(proposal.propose(model, encoded, 50, 0))])
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=5e-3, atol=5e-3)


def test_the_link_needs_nothing_from_the_host_on_a_second_run():
    """The meta device refuses what would break a CUDA graph."""
    module = load_module(CARD, WEIGHTS).to("meta")
    shapes = module.network.passes["link"].inputs
    inputs = {
        key: torch.zeros([6 if n == "draws" else n for n in shape], device="meta") for key, shape in shapes.items()
    }
    module("link", **inputs)
    uploaded = len(module.xp._constants)
    assert module("link", **inputs)[0].shape == (6, module.network.output_heads.size)
    assert len(module.xp._constants) == uploaded


def test_a_proposal_has_the_density_of_one_pass(monkeypatch):
    monkeypatch.setattr(proposal, "SHARES", np.array([1.0, 1e-300, 1e-300]))
    [encoded] = encode(MODEL, CONTEXT)
    places, log_density = finish(proposal.propose(MODEL, encoded, 40, 0))
    values = encoded.context.beliefs.space(MODEL.layout).parameters(places)
    points = MODEL.reader.queries(UNKNOWN[:4], encoded.context)
    targets = with_values(points, np.array([values[query.var] for query in UNKNOWN[:4]]).T)
    log_scale = np.log(3 * 8 * values["rate"] * np.log(20 / 0.01) * 7)
    expected = joint.joint_log_density(MODEL, [encoded] * 40, list(targets))
    assert log_density - log_scale == pytest.approx(expected, abs=2e-3)


def test_training_teaches_the_distributions_that_serving_gives(tmp_path):
    sources, queries, targets = batch_of_shares(tmp_path)
    card, weights = random_card_and_weights(shares.schema.variables, {"y": (0.0, 1.0)}, chain=True)
    module = load_module(card, weights)
    with torch.no_grad():
        taught = module.call(module.network.taught, torch.from_numpy(sources), torch.from_numpy(queries)).numpy()
    runner = load_model(card, weights).runner
    np.testing.assert_allclose(taught[:, :-8], runner.score(sources, queries[:, :-8]), atol=1e-4)

    # Where the latents come before the buffer's data, a context with their values in the buffer is all they see.
    is_data = (sources[..., col.ROLE] == col.BUFFERED) & (sources[..., col.VAR] == 4)
    first_datum = np.where(is_data, sources[..., col.STAGE], np.inf).min(1)
    early = queries[:, -8:-4, col.STAGE].max(1) < first_datum
    sources[..., col.STAGE] = np.where(sources[..., col.STAGE] > 0, col.PADDING_STAGE, 0)
    asked = np.tile(queries[:, -8:-4], (1, 2, 1))
    asked[..., col.STAGE] = np.c_[np.zeros((400, 4)), queries[:, -4:, col.STAGE]]
    queries[:, -4:, col.STAGE] += 1
    served = runner.score(np.concatenate([sources, queries[:, -4:]], 1), asked)
    compared = early[:, None] & (targets[:, -8:, WEIGHT] > 0)
    assert compared.sum() > 500
    np.testing.assert_allclose(taught[:, -8:][compared], served[compared], atol=1e-4)


def test_the_share_that_the_others_fix_is_not_taught(tmp_path):
    _, queries, targets = batch_of_shares(tmp_path)
    turn = queries[:, -4:-1, col.STAGE]
    unknown = turn < col.PADDING_STAGE
    is_last = turn == np.where(unknown, turn, -1).max(1, keepdims=True)
    np.testing.assert_array_equal(targets[:, -4:-1, WEIGHT] > 0, unknown & ~is_last)


@pytest.mark.parametrize("known", [{}, {"p[2]": 0.4}])
def test_the_last_share_gets_what_the_others_leave(known):
    card, weights = random_card_and_weights(shares.schema.variables, {"y": (0.0, 1.0)}, chain=True)
    model = load_model(card, weights)
    context = [Token("y", 0.5, 0.3), *(Token(name, value=value) for name, value in known.items())]
    parts = [Query(f"p[{i}]") for i in range(3)]
    free = 2 - len(known)
    whole = drawn(model, [*parts, Query("m")], 200, context)[2]
    without = drawn(model, [*parts[:free], Query("m")], 200, context)[2]
    assert whole[:, :3].sum(1) == pytest.approx(1)
    assert (whole > 0).all()
    np.testing.assert_allclose(whole[:, [*range(free), 3]], without, atol=2e-3)
