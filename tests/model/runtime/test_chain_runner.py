"""What holds by construction for a network without attention, whatever its weights."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from chain_models import ASKED, BELIEFS, LATENTS, OBSERVED, random_chain
from random_models import encode
from scipy import integrate, special, stats

from amortix import data, latent
from amortix.spec.errors import BadModel
from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.inference import joint
from amortix_model.inference.model import Model
from amortix_model.inference.predict import Question, predict
from amortix_model.inference.proposal import propose
from amortix_model.loading import load_model, load_module
from amortix_model.runtime.base import finish
from amortix_model.runtime.chain import ChainRunner
from amortix_model.runtime.device_graphs import DeviceGraphs

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@pytest.fixture(scope="module", params=["fixed", "pooled"])
def model(request):
    return load_model(*random_chain(request.param))


def context_of(model):
    return [*BELIEFS, *OBSERVED[model.card.name]]


def drawn(model, n, queries=None):
    [encoded] = encode(model, context_of(model))
    points = model.reader.queries(queries or [*LATENTS, *ASKED[model.card.name]], encoded.context)
    targets = np.tile(points, (n, 1, 1))
    targets[..., col.POINT_VALUE] = finish(joint.sample(model, encoded, points, n, 3))
    return encoded, targets, joint.order_of(model, encoded, points)


@pytest.mark.parametrize("encoder", ["fixed", "pooled"])
@pytest.mark.parametrize("with_latents", [True, False])
def test_draws_follow_the_density_of_one_pass(encoder, with_latents):
    """With one component, a drawn number's level in its conditional is the noise that it was drawn with."""
    model = load_model(*random_chain(encoder, components=1))
    encoded, targets, order = drawn(model, 900, None if with_latents else ASKED[encoder])
    noise = np.random.default_rng(3).uniform(1e-12, 1 - 1e-12, (900, len(order), 2))[::30, :, 1]
    targets = targets[::30, order]
    answers = model.conditionals([encoded] * 30, list(targets))
    values = targets[..., col.POINT_VALUE].ravel()
    below, above = (special.ndtr(answers.normal_scores(values, np.full(len(values), end))) for end in (0.0, 1.0))
    numbers = ~model.layout.is_categorical[answers.var]
    level = noise.ravel()
    # A mean below the lower bound counts its levels from the other end.
    level = np.where(model.layout.is_bounded[answers.var] & (np.abs(level - below) > 0.3), 1 - level, level)
    assert ((below - 1e-3 <= level) & (level <= above + 1e-3))[numbers].all()


def test_buffered_data_count_just_as_they_would_in_the_context(model):
    encoded, [targets], order = drawn(model, 1, ASKED[model.card.name])
    context = encoded.context
    shift = model.reader.targets([Token("shift", value=0.5)], context)
    buffered = model.conditionals([encoded], [np.r_[targets[order], shift]]).log_density(np.full(len(order) + 1, 0.0))
    longer = model.encode([Context.of(np.r_[context.points, targets], context.beliefs, context.stated, 1)])
    assert model.marginals(longer, [shift]).log_density(np.zeros(1))[0] == pytest.approx(buffered[-1], abs=1e-4)


def test_no_query_reads_its_own_value_or_a_later_one(model):
    encoded, targets, order = drawn(model, 2)
    first, second = targets[:, order]
    for turn in range(len(order)):
        mixed = np.r_[first[:turn], second[turn:]]
        own, other = (
            model.conditionals([encoded], [each]).log_density(first[:, col.POINT_VALUE]) for each in (first, mixed)
        )
        np.testing.assert_allclose(own[: turn + 1], other[: turn + 1], atol=1e-5)


def test_a_context_answers_alike_alone_and_among_others(model):
    tokens = context_of(model)
    [alone] = encode(model, tokens)
    among = encode(model, BELIEFS[:1], tokens, [*tokens, Token("parts", value=2.0)])
    points = model.reader.queries([*LATENTS[:3], *ASKED[model.card.name]], alone.context)
    values = np.ones(len(points))
    together = model.marginals(among, [points[:2], points, points[:4]]).log_density(np.ones(len(points) + 6))
    np.testing.assert_allclose(together[2:-4], model.marginals([alone], [points]).log_density(values), atol=1e-5)
    assert among[1].fit_score == pytest.approx(alone.fit_score, abs=1e-4)


def test_contexts_of_one_variable_keep_all_their_rows_when_encoded_together():
    model = load_model(*random_chain("pooled", variables=(latent("shift", (-2, 6)), data("y"))))
    contexts = [[Token("y", value=value) for value in values] for values in ([0.1, 0.7], [1.0, 2.5, -0.3])]
    for together, tokens in zip(encode(model, *contexts), contexts, strict=True):
        np.testing.assert_allclose(together.probed, encode(model, tokens)[0].probed, atol=1e-5)


def test_the_encoding_gives_what_separate_passes_do(model):
    [encoded] = encode(model, context_of(model))
    context = encoded.context
    frame = model.frame([encoded])
    header = model.header([encoded])
    tokens = model.codec.tokens(context.points[None], frame, col.GIVEN)
    latents = model.reader.queries([Query(model.layout.variables[var].name) for var in model.layout.latents], context)
    queries = model.codec.queries(latents[None], frame, header)
    plain = model.runner.score(np.concatenate([header, tokens], 1), queries)
    np.testing.assert_allclose(encoded.probed, plain[0], atol=1e-5)
    np.testing.assert_allclose(model.runner.decode([encoded.memory], queries[:, :0], queries), plain, atol=1e-5)
    counts = np.array([len(context.points)])
    replay = model.fit_check.replay(header, tokens, context.points[None], counts, Beliefs.stack([context.beliefs]))
    score = model.fit_check.scores(replay, 1)[0, 0]
    assert encoded.fit_score == pytest.approx(score, abs=1e-4)


def test_the_joint_density_integrates_to_one(model):
    [encoded] = encode(model, context_of(model))
    points = model.reader.queries([Query("regime"), Query("shift"), Query("parts")], encoded.context)
    shifts = np.linspace(-2, 6, 81)
    grid = np.stack(np.meshgrid(range(3), shifts, range(7), indexing="ij"), -1).reshape(-1, 3)
    targets = np.tile(points, (len(grid), 1, 1))
    targets[..., col.POINT_VALUE] = grid
    density = np.exp(joint.joint_log_density(model, [encoded] * len(grid), list(targets))).reshape(3, -1, 7)
    assert integrate.simpson(density.sum((0, 2)), x=shifts) == pytest.approx(1, abs=2e-3)


def test_an_untrained_network_applies_a_stated_prior_by_bayes_rule():
    card, weights = random_chain("fixed", components=1)
    flat = {name: 0 * weights[name] for name in ("head.weight", "head.bias", "scales.slopes")}
    model = load_model(card, weights | flat | {"scales.errors": np.full(4, 0.1, np.float32)})
    [encoded] = encode(
        model, [Token("dose", value=2.0), Token("shift", prior=Prior(mean=2.6, sd=0.3)), *OBSERVED["fixed"]]
    )
    answers = model.marginals([encoded], [model.reader.queries([Query("shift")], encoded.context)])
    # Its own answer is 2 +- 0.4, under a default prior with the variance of a uniform one.
    precision = 1 / 0.4**2 + 1 / 0.3**2 - 12 / 8**2
    exact = stats.norm(2 + 0.6 / 0.3**2 / precision, precision**-0.5)
    assert np.ravel(answers.mixture(np.arange(1)).moments()) == pytest.approx([exact.mean(), exact.std()], rel=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_torch_gives_the_same_draws_and_proposals(model, device):
    card, weights = random_chain(model.card.name)
    graphs = DeviceGraphs(load_module(card, weights), torch.device(device))
    graphs.module.xp.precision = nullcontext
    other = Model(card, ChainRunner(model.runner.network, model.runner.features, graphs, device))
    np.testing.assert_allclose(drawn(other, 21)[1], drawn(model, 21)[1], rtol=1e-3, atol=1e-3)
    proposals = [np.c_[finish(propose(each, encode(each, context_of(each))[0], 21, 0))] for each in (model, other)]
    np.testing.assert_allclose(*proposals, atol=1e-3)


def test_weights_without_their_scales_are_refused():
    card, weights = random_chain("fixed")
    del weights["scales.centres"]
    with pytest.raises(BadModel, match="do not have the shapes"):
        load_model(card, weights)


def test_under_stated_priors_the_marginals_are_those_of_the_joint_draws(model):
    weights = Token("regime", prior=Prior(probs={"calm": 1, "wild": 5}))
    [encoded] = encode(model, [*context_of(model), weights])
    points = model.reader.queries(LATENTS, encoded.context)
    draws = finish(joint.sample(model, encoded, points, 40_000, 0))
    [[regime, *numbers]] = predict(model, [encoded], [Question.read(model, encoded.context, LATENTS)])
    assert list(regime.probs.values()) == pytest.approx(
        np.bincount(draws[:, 0].astype(int), minlength=3) / 40_000, abs=0.01
    )
    for marginal, column in zip(numbers, draws.T[1:], strict=True):
        assert (marginal.mean, marginal.sd) == pytest.approx((column.mean(), column.std()), abs=0.04 * column.std())
