"""The KL from the exact posterior, against closed forms and sums."""

import numpy as np
import pytest
from random_models import encode, random_card_and_weights
from scipy import special, stats

from amortix import Likelihood, data, latent, vector
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Prior, Token
from amortix_model.evaluation.cases import Case
from amortix_model.evaluation.divergence import joint_divergence
from amortix_model.inference.distributions import Priors
from amortix_model.inference.joint import joint_log_density
from amortix_model.inference.rows import points_of
from amortix_model.loading import load_model
from amortix_model.store import SHIPPED_FOLDER, Store

# With a noise of 0.5, these leave mu normal around 0, with this SD.
VALUES, SD = (-0.5, -0.2, 0.2, 0.5), 0.25


def divergence(function, truth, seed=0):
    store = Store(SHIPPED_FOLDER)
    model = load_model(store.card("gaussian", "3"), store.weights("gaussian", "3"))
    [encoded] = encode(model, [Token("log_sigma", value=np.log(0.5)), *(Token("y", value=y) for y in VALUES)])
    latents = points_of(model.layout, [model.layout.index["mu"]], np.array([truth]))
    return joint_divergence(model, Likelihood(function, vectorized=True), Case(encoded, latents, latents[:0]), seed)


@pytest.mark.parametrize("sds", [0, 1])
def test_a_posterior_that_is_shifted_is_half_the_squared_shift_away(sds):
    def shifted(mu, log_sigma, y):
        return -0.5 * ((y + sds * SD - mu) / np.exp(log_sigma)) ** 2

    found = [divergence(shifted, sds * SD, seed) for seed in range(8)]
    assert np.mean(found) == pytest.approx(sds**2 / 2, rel=0.15, abs=0.01)


@pytest.mark.parametrize("count", [latent("k", (0, 6), count=True), latent("k", prior=stats.poisson(3))])
def test_a_count_is_judged_by_its_probabilities_however_narrow_its_prior(count):
    model = load_model(*random_card_and_weights((count, data("y")), {"y": (0.0, 1.0)}))
    [encoded] = encode(model, [Token("k", prior=Prior(mean=3.4, sd=0.2)), Token("y", value=0.3)])
    latents = points_of(model.layout, [0], np.array([3.0]))
    counts = np.arange(7.0)
    network = [joint_log_density(model, [encoded], [points_of(model.layout, [0], k[None])])[0] for k in counts]
    prior = Priors(model.codec.transform[[0]], encoded.context.beliefs.priors[0]).log_density(counts[None])[0]
    exact = special.softmax(prior + stats.norm.logpdf(0.3, counts / 10))
    likelihood = Likelihood(lambda k, y: stats.norm.logpdf(y, k / 10), vectorized=True)
    found = [joint_divergence(model, likelihood, Case(encoded, latents, latents[:0]), seed) for seed in range(8)]
    assert np.mean(found) == pytest.approx(special.rel_entr(exact, np.exp(network)).sum(), rel=0.15, abs=0.02)


def test_doubted_priors_on_the_parts_of_a_vector_hold_or_fail_together():
    variables = (*vector(latent("w", (0, 1), trust=0.5), 2), data("y"))
    model = load_model(*random_card_and_weights(variables, {"y": (0.0, 1.0)}))
    priors = [Token(f"w[{part}]", prior=Prior(mean=0.3, sd=0.08)) for part in range(2)]
    [encoded] = encode(model, [*priors, Token("y", value=0.7)])
    axis = (np.arange(40) + 0.5) / 40
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    points = [points_of(model.layout, [0, 1], each) for each in grid]
    network = special.softmax(joint_log_density(model, [encoded] * len(grid), points))
    believed = encoded.context.beliefs.priors[0].log_density(grid).sum(1)
    exact = special.softmax(np.logaddexp(believed, 0) + stats.norm.logpdf(0.7, grid.sum(1), 0.5))
    likelihood = Likelihood(lambda w, y: stats.norm.logpdf(y, w.sum(), 0.5).sum())
    truths = np.random.default_rng(0).choice(len(grid), 32, p=exact)
    found = [joint_divergence(model, likelihood, Case(encoded, points[at], points[at][:0]), at) for at in truths]
    assert np.mean(found) == pytest.approx(special.rel_entr(exact, network).sum(), rel=0.1)


def test_a_likelihood_that_rules_out_the_truth_is_refused():
    with pytest.raises(InvalidInput, match="impossible under its own latents"):
        divergence(lambda mu, log_sigma, y: np.where(mu > 0, 0.0, -np.inf) + 0 * y, -0.1)
