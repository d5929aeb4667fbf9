"""Joint priors over many latents with a declared prior, on a linear model whose exact posterior is known."""

import numpy as np
import pytest
from scipy import special, stats
from toy_simulators import one_thread

import amortix
from amortix import Prior, data, latent, vector
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.train import card_of
from amortix_model.store import Store
from amortix_model.training.run import Run

SIZE, NOISE = 6, 0.7
Y = np.array([0.0, 0.4, -0.3, 0.8, 0.2, -0.5])
COVARIANCE = 0.4 * 0.8 ** np.abs(np.subtract.outer(range(SIZE), range(SIZE)))


@amortix.simulator(vector(latent("w", prior=stats.norm()), SIZE), vector(data("y"), SIZE), vectorized=True)
def linear(w, rng):
    return rng.normal(w, NOISE)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    """The head starts at a linear posterior, so a few steps do."""
    folder = tmp_path_factory.mktemp("linear")
    with one_thread():
        plan = make_plan(linear, {"steps": 60, "batch_size": 256}, folder / ".checkpoints" / "none")
        run = Run(plan.training_data, plan.config)
        run.train()
    Store(folder).publish(card_of(run, plan.training_data, "linear"), run.weights())
    with amortix.local(folder, device="cpu") as client:
        yield client.model("linear").condition(y=Y)


def weighed(prior):
    return special.softmax(stats.norm.logpdf(Y, prior, NOISE).sum(1))


def test_a_correlated_prior_gives_the_exact_posterior(post):
    covariance = np.linalg.inv(np.linalg.inv(COVARIANCE) + np.eye(SIZE) / NOISE**2)
    mean = covariance @ (np.linalg.solve(COVARIANCE, np.full(SIZE, 0.5)) + Y / NOISE**2)
    informed = post.condition(w=stats.multivariate_normal([0.5] * SIZE, COVARIANCE))
    draws = informed.sample(4000, seed=0)["w"]
    assert draws.mean(0) == pytest.approx(mean, abs=0.07)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.025)
    assert informed.summary()["w[2]"].mean == pytest.approx(mean[2], abs=0.07)


def test_neither_of_two_humps_is_lost(post):
    rng = np.random.default_rng(0)
    prior = rng.normal(0, 0.15, (20_000, SIZE))
    prior[:, 0] += rng.choice([-0.7, 0.7], len(prior), p=[0.3, 0.7])
    draws = post.condition(Prior(draws={"w": prior})).sample(4000, seed=0)["w"]
    assert (draws[:, 0] < 0).mean() == pytest.approx(weighed(prior) @ (prior[:, 0] < 0), abs=0.06)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
@pytest.mark.parametrize(("prior", "conflicts"), [(stats.cauchy(0, 5), False), (stats.norm(2.6, 0.1), True)])
def test_a_prior_vaguer_than_the_declared_one_is_no_conflict(post, prior, conflicts):
    codes = [notice.code for notice in post.condition({"w[0]": prior}).warnings]
    assert ("conflict" in codes) == conflicts
