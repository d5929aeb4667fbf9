"""The proposal's density is that of its draws, on every runner, whatever the weights."""

import numpy as np
import pytest
import torch
from nanoace_files import write_pt
from random_models import LATENTS, encode, random_card_and_weights, random_tokens
from scipy import stats

from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding import layout as col
from amortix_model.exact import predictions
from amortix_model.exact.likelihoods import Likelihoods
from amortix_model.inference import joint, proposal
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.nanoace.importing import make_card, read_checkpoint
from amortix_model.nanoace.tasks import BASE_TASKS
from amortix_model.runtime.base import finish
from amortix_model.runtime.device import DeviceRunner

CARD, WEIGHTS = random_card_and_weights()
TOKENS = [*random_tokens(6), Token("regime", prior=Prior(probs={"calm": 1, "odd": 2}))]


@pytest.fixture(scope="module")
def model():
    return load_model(CARD, WEIGHTS)


def proposed(model, tokens, count):
    [encoded] = encode(model, tokens)
    return encoded, encoded.context.beliefs.space(model.layout), *finish(proposal.propose(model, encoded, count, 0))


def assert_weights_recover_the_prior(space, places, log_density):
    weights = np.exp(space.log_density(places) - log_density)
    assert weights.max() <= 1.001 / proposal.SHARES[proposal.PRIOR]
    expected = np.r_[1, space.draw(100_000, np.random.default_rng(1)).mean(0)]
    weighted = weights[:, None] * np.c_[np.ones(len(places)), places]
    assert (np.abs(weighted.mean(0) - expected) < 4 * stats.sem(weighted)).all()


def test_weighted_draws_of_every_kind_of_latent_recover_the_prior(model):
    assert_weights_recover_the_prior(*proposed(model, TOKENS, 20_000)[1:])


def test_an_imported_model_proposes_too_and_has_its_tasks_likelihood(tmp_path):
    checkpoint = read_checkpoint(write_pt(tmp_path / "a.pt", "gp1d"), BASE_TASKS["gp1d"])
    card = make_card(checkpoint, BASE_TASKS["gp1d"], "imported", None)
    assert Likelihoods().find(card).name == "gp1d"
    assert_weights_recover_the_prior(*proposed(load_model(card, checkpoint.weights), [Token("y", 0.1, 0.3)], 3000)[1:])


def test_the_networks_part_is_its_joint_posterior(model, monkeypatch):
    monkeypatch.setattr(proposal, "SHARES", np.array([1.0, 1e-300, 1e-300]))
    encoded, space, places, log_density = proposed(model, TOKENS, 40)
    values = space.parameters(places)
    targets = model.reader.queries(LATENTS, encoded.context)[None].repeat(40, 0)
    targets[..., col.POINT_VALUE] = np.array([values[query.var] for query in LATENTS]).T
    # What a unit of the cube is worth: a label's and a count's stretch, and a number's own units.
    log_scale = np.log(3 * 8 * values["rate"] * np.log(20 / 0.01) * 7)
    log_scale += np.log(np.log(301.5 / 1.5) / np.log((values["units"] + 1.5) / (values["units"] + 0.5)))
    expected = joint.joint_log_density(model, [encoded] * 40, list(targets))
    assert log_density - log_scale == pytest.approx(expected, abs=2e-3)


def test_the_bucketed_runner_proposes_the_same(model):
    other = Model(CARD, DeviceRunner(load_module(CARD, WEIGHTS), torch.device("cpu"), False))
    for ours, theirs in zip(proposed(model, TOKENS, 100)[2:], proposed(other, TOKENS, 100)[2:], strict=True):
        assert theirs == pytest.approx(ours, abs=5e-3)


def test_data_drawn_from_given_latents_follow_the_network_given_those(model):
    [encoded] = encode(model, TOKENS)
    known = {"regime": "odd", "shift": 2.5, "rate": 0.3, "units": 40.0, "parts": 2.0}
    table = predictions.read_given(model, encoded.context, {name: [v] * 3000 for name, v in known.items()}, 3000)
    points = model.reader.queries([Query("level", [4.0, 1.0]), Query("rate")], encoded.context)
    level, rate = finish(predictions.by_network(model, encoded, points, table, 0)).T
    targets = [*(Token(name, value=value) for name, value in known.items()), Token("level", [4.0, 1.0], 0.0)]
    expected = model.conditionals([encoded], [model.reader.targets(targets, encoded.context)]).mixture(np.array([5]))
    assert (rate == 0.3).all()
    assert stats.kstest(level, lambda y: expected.head.tails(expected.cell(y[None])[0])[0][0]).pvalue > 1e-3
