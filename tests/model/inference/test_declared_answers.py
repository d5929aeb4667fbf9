"""Answers about latents with declared priors, against closed forms. The weights are random."""

import numpy as np
import pytest
import torch
from random_models import encode, random_card_and_weights
from scipy import integrate, stats

import amortix
from amortix import InvalidInput, Prior, data, latent, vector
from amortix.spec.transforms import Transform
from amortix.spec.wire import Query, Token
from amortix_model.encoding.codec import Codec
from amortix_model.inference import joint, notices
from amortix_model.inference.distributions import Mixtures
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.network.heads import OutputHeads
from amortix_model.runtime.base import finish
from amortix_model.runtime.device import DeviceRunner
from amortix_model.simulations.beliefs import attach_beliefs
from amortix_model.simulations.manifest import Manifest
from amortix_model.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")

MATRIX = np.array([[1.0, 0.8], [0.8, 2.0]])
SINGLE = {"rate": stats.lognorm(0.5, scale=0.4), "lag": stats.poisson(3, loc=-2), "shift": stats.norm(1, 2)}
VECTORS = {
    "w": stats.multivariate_normal([1, 2], MATRIX),
    "v": stats.multivariate_t([0, 1], MATRIX, df=6),
    "p": stats.dirichlet([1, 2, 3]),
}
VARIABLES = (
    *(latent(name, prior=prior, trust=0.9 if name == "shift" else 1) for name, prior in SINGLE.items()),
    *(part for name, prior in VECTORS.items() for part in vector(latent(name, prior=prior), 2 + (name == "p"))),
    data("y"),
)
CARD, WEIGHTS = random_card_and_weights(VARIABLES, {"y": (0.0, 1.0)})
SHARES = [0.2, 0.3, 0.5]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    Store(folder := tmp_path_factory.mktemp("declared")).publish(CARD, WEIGHTS)
    with amortix.local(folder, device="cpu") as client:
        yield client.model("random")


def mixture(prior, weights, means, scales):
    """On the scale of the score."""
    raw = np.r_[np.log(weights), np.array(means) / 6, np.array(scales) / 6][None]
    transform = Transform.of_all([latent("a", prior=prior)], {})
    return Mixtures(transform, np.ones(1, bool), OutputHeads(len(weights), 0), raw)


def test_without_observations_the_answers_are_the_declared_priors(model):
    post = model.condition()
    summary, draws = post.summary(), post.sample(4000, seed=0)
    for name, prior in SINGLE.items():
        row = summary[name]
        assert (row.mean, row.sd, row.median) == pytest.approx((prior.mean(), prior.std(), prior.median()), rel=1e-4)
        assert draws[name].mean() == pytest.approx(prior.mean(), abs=0.06 * prior.std())
    assert draws["lag"].min() == -2
    for name, prior in VECTORS.items():
        ours, theirs = (a.T if name == "p" else a for a in (draws[name], prior.rvs(4000, random_state=0)))
        assert stats.ks_2samp(prior.logpdf(ours), prior.logpdf(theirs)).pvalue > 0.001
    values = {"w": [0.3, 2.5], "v": [4.0, -3.0], "p": SHARES}
    expected = sum(VECTORS[name].logpdf(value) for name, value in values.items())
    expected += SINGLE["rate"].logpdf(0.7) + SINGLE["lag"].logpmf(-1)
    assert post.log_prob(rate=0.7, lag=-1, **values).joint == pytest.approx(expected, abs=1e-5)


def test_a_known_part_moves_the_others(model):
    summary = model.condition({"w[1]": 4.0, "p[0]": 0.4}).summary()
    assert (summary["w[0]"].mean, summary["w[0]"].sd) == pytest.approx((1.8, 0.68**0.5), rel=1e-5)
    assert summary["p[1]"].mean == pytest.approx(0.6 * 2 / 5, rel=1e-5)


def test_shares_sum_to_one_whatever_the_network_says(model):
    for known in ({}, {"p[1]": 0.3}):
        np.testing.assert_allclose(model.condition(known, y=0.5).sample(200, seed=0)["p"].sum(1), 1)
    last = model.condition({"p[0]": 0.2, "p[2]": 0.5}, y=0.5).summary()["p[1]"]
    assert (last.mean, last.sd) == pytest.approx((0.3, 0))
    post = model.condition(y=0.5)
    assert post.log_prob(p=SHARES).joint == pytest.approx(post.log_prob({"p[0]": 0.2, "p[1]": 0.3}).joint, abs=1e-4)
    assert post.log_prob(p=[0.2, 0.3, 0.4]).joint == -np.inf


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        ({"rate": -1.0}, "as its prior lognorm"),
        ({"lag": -3}, "whole number from -2"),
        ({"p[0]": 0.7, "p[1]": 0.7}, "must sum to 1"),
        ({"w[0]": Prior(mean=1, sd=0.5)}, "part of a multivariate prior"),
        ({"shift": Prior(mean=1, sd=3)}, "use an sd from 0.0316 to 2"),
        ({"shift": Prior(mean=9, sd=0.1)}, "too far out"),
        ({"shift": Prior(interval=(-8, 8))}, "each lies within the declared one"),
        ({"rate": Prior(interval=(0, 1))}, "strictly inside"),
    ],
)
def test_what_the_declared_priors_rule_out_is_refused(model, known, cause):
    with pytest.raises(InvalidInput, match=cause):
        model.condition(known).summary()


def test_a_stated_prior_is_a_narrower_one_and_a_doubted_one_falls_back_to_the_declared(model):
    by_moments = model.condition(rate=Prior(mean=0.6, sd=0.1), shift=Prior(mean=3, sd=0.2))
    s = np.log(1 + (0.1 / 0.6) ** 2) ** 0.5
    rate = stats.lognorm(s, scale=0.6 * np.exp(-(s**2) / 2))
    shift = 0.9 * stats.norm(3, 0.2).pdf(2.5) + 0.1 * SINGLE["shift"].pdf(2.5)
    assert by_moments.log_prob(rate=0.5, shift=2.5).marginals == pytest.approx([rate.logpdf(0.5), np.log(shift)], 1e-4)
    sd = (0.9 * 0.2**2 + 0.1 * 2**2 + 0.09 * 2**2) ** 0.5
    assert by_moments.summary()["shift"].sd == pytest.approx(sd, rel=1e-4)
    assert by_moments.sample(20_000, seed=0)["shift"].std() == pytest.approx(sd, rel=0.05)
    row = model.condition(rate=Prior(interval=(0.3, 0.5))).summary(0.95)["rate"]
    assert (row.low, row.high) == pytest.approx((0.3, 0.5))


def test_an_attached_prior_is_the_distribution_of_the_latent_given_it():
    rng = np.random.default_rng(0)
    codec = Codec([*VARIABLES[:5], data("y")], {})
    columns = [prior.rvs(40_000, random_state=rng) for prior in (*SINGLE.values(), VECTORS["w"])]
    parameters = np.column_stack([*columns, np.zeros(40_000)])
    beliefs = attach_beliefs(codec, parameters, 4000, rng)
    for var, doubt in enumerate((0, 0, 0.1)):
        prior = beliefs.priors[var]
        cells = (np.array(codec.transform[var].cell(parameters[:, var])) + 1) / 2
        low, high = (1 - doubt) * prior.cdf(cells) + doubt * stats.norm(0.5, 1 / 12).cdf(cells)
        ranks = rng.uniform(low, high)
        for chosen in (prior.sd < 0.01, (prior.sd > 0.01) & (prior.mean > 0.53)):
            assert stats.kstest(ranks[chosen], "uniform").pvalue > 0.001
    np.testing.assert_allclose(beliefs.features[:, 3:5], np.broadcast_to([1 / 6, 0], (40_000, 2, 2)))


@pytest.mark.parametrize("prior", [stats.gamma(0.7), stats.t(4), stats.beta(2, 5)], ids=["gamma", "t", "beta"])
def test_a_mixtures_density_integrates_to_one_and_has_its_moments(prior):
    answer = mixture(prior, [0.7, 0.3], [-0.5, 1.2], [0.6, 0.1])
    values = prior.ppf(stats.norm.cdf(np.linspace(-5, 4, 4001)))
    density = np.exp(answer.log_density(values[None])[0])
    total, first, second = (integrate.simpson(density * values**k, x=values) for k in range(3))
    assert (total, *np.ravel(answer.moments())) == pytest.approx((1, first, (second - first**2) ** 0.5), rel=1e-3)


@pytest.mark.parametrize("prior", [stats.skellam(2, 3), stats.poisson(5000)], ids=["narrow", "wide"])
def test_a_mixtures_probabilities_sum_to_one_and_have_its_moments(prior):
    answer = mixture(prior, [0.7, 0.3], [-1.5, 1.2], [0.6, 0.1])
    values = np.arange(*prior.ppf([1e-12, 1 - 1e-12]))
    mass = np.exp(answer.log_density(values[None])[0])
    mean = mass @ values
    sd = (mass @ (values - mean) ** 2) ** 0.5
    assert (mass.sum(), *np.ravel(answer.moments())) == pytest.approx((1, mean, sd), rel=1e-3)


def test_a_stray_component_does_not_decide_the_moments_under_a_heavy_tail():
    alone = mixture(stats.cauchy(), [1.0], [0.5], [0.2]).moments()
    strayed = mixture(stats.cauchy(), [1 - 1e-6, 1e-6], [0.5, 4], [0.2, 3]).moments()
    draws = stats.cauchy.ppf(stats.norm.cdf(stats.norm(0.5, 0.2).ppf((np.arange(100_000) + 0.5) / 100_000)))
    assert np.ravel(alone) == pytest.approx((draws.mean(), draws.std()), rel=1e-3)
    assert np.ravel(strayed) == pytest.approx(np.ravel(alone), rel=2e-3)


def test_a_posterior_far_in_a_tail_gets_a_notice_and_one_in_a_wide_outer_cell_does_not():
    loaded = load_model(CARD, WEIGHTS)
    [encoded] = encode(loaded, [Token("y", value=0.5)])
    raw = encoded.probed[None].copy()
    # These are rate and lag.
    head = loaded.runner.output_heads.numbers(raw[:, :2])
    head.mean[:], head.scale[:] = -0.75, 0.02
    edges = notices.Edges(loaded.codec, loaded.runner.output_heads)
    [(_, notice)] = edges.piled_up(raw, [encoded.context], loaded.frame([encoded]))
    assert f"rate lies far in the lower tail of its prior, beyond {0.4 * np.exp(-1.75):.4g}" in notice.message


def test_a_device_draws_whole_numbers_as_the_host_does():
    draws = []
    device = Model(CARD, DeviceRunner(load_module(CARD, WEIGHTS), torch.device("cpu"), False))
    for each in (load_model(CARD, WEIGHTS), device):
        [encoded] = encode(each, [Token("y", value=0.5)])
        points = each.reader.queries([Query("lag"), Query("shift")], encoded.context)
        draws.append(finish(joint.sample(each, encoded, points, 100, 0)))
    assert len(set(draws[0][:, 0])) > 3
    np.testing.assert_allclose(*draws, atol=1e-3)


def test_exact_answers_use_the_declared_priors(model):
    def likelihood(rate, lag, shift, w, v, p, y):
        return stats.norm.logpdf(y, lag + shift + w[1], 2).sum(-1)

    post = model.condition({"w[0]": 2.0}, y=3.0, rate=0.4, p=SHARES, shift=Prior(mean=0, sd=0.5))
    lags = np.arange(-2, 30)[:, None]
    # Given w[0], w[1] is normal about 2.8 with the variance 1.36.
    terms = SINGLE["lag"].pmf(lags) * [0.9, 0.1]
    terms *= stats.norm.pdf(3, lags + np.array([0, 1]) + 2.8, np.sqrt(np.array([0.25, 4]) + 1.36 + 4))
    stated = amortix.Likelihood(likelihood, vectorized=True)
    evidence = post.evidence(stated, seed=0)
    assert evidence.log_evidence == pytest.approx(np.log(terms.sum()), abs=4 * evidence.standard_error)
    draws = post.sample(1000, refine=stated, seed=0)
    assert draws["lag"].mean() == pytest.approx((terms * lags).sum() / terms.sum(), abs=0.25)
    assert stats.kendalltau(*draws["v"].T).statistic == pytest.approx(2 / np.pi * np.arcsin(0.8 / 2**0.5), abs=0.08)
    with pytest.raises(InvalidInput, match="the parts of p sum to 1"):
        model.condition(y=3.0).evidence(stated)


def test_a_pool_notices_a_changed_prior():
    def digest(prior):
        return Manifest.of(amortix.simulator(latent("a", prior=prior), data("y"))(lambda a, rng: rng.normal(a)), 0)

    assert digest(stats.gamma(2)) == digest(stats.gamma(a=2.0))
    assert digest(stats.gamma(2)).variables != digest(stats.gamma(2.001)).variables
