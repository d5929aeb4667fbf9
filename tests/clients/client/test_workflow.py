"""Forecasts by a simulator, predictive checks, derived quantities and what ArviZ gets, against exact answers."""

import asyncio
import pickle

import numpy as np
import pytest
import trial_simulators
from matplotlib.figure import Figure
from questions import FLU, ask
from scipy import stats
from trial_simulators import assay, assay_frame

import amortix
from amortix import Covariate, InvalidInput, data, latent, setting, vector
from amortix_model.tasks.epidemic import epidemic, expected
from amortix_model.tasks.gp1d import cholesky, gp1d

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
Y = np.random.default_rng(0).normal(0.3, 0.5, 12)
X, CURVE = np.array([0.5, -0.6, 0.1, -0.2]), np.array([-0.2, 0.1, 0.4, 0.5])
KERNEL = {"kernel": "matern12", "log_lengthscale": -0.5, "log_outputscale": -0.5}


@pytest.fixture(scope="module")
def flu(client):
    return client.model("epidemic").condition(infected=(range(14), FLU), population=763)


@pytest.fixture(scope="module")
def normal(client):
    return client.model("gaussian").condition(y=Y, log_sigma=np.log(0.5), mu=stats.norm(0, 0.4))


def test_each_draw_is_simulated_from_its_own_latents_beyond_the_trained_range(flu):
    def mean_count(population, beta, gamma, initial, dispersion, day):
        assert (np.diff(day) > 0).all()
        return expected(population, *np.reshape([beta, gamma, initial], (3, 1, 1)), day)[0].round()

    days = np.array([200.0, 3, 5, 5])
    draws = flu.sample(20, seed=0, simulator=mean_count, infected=days, population=5e7, gamma=0.01)
    latents = flu.sample(20, seed=0)
    assert (draws["beta"].tolist(), set(draws["gamma"])) == (latents["beta"].tolist(), {0.01})
    exact = expected(5e7, *(draws[name][:, None] for name in ("beta", "gamma", "initial")), days)
    np.testing.assert_allclose(draws["infected"], exact, rtol=1e-3)


def test_a_seed_repeats_them_on_either_client_and_they_can_be_stored(flu, server):
    asked = {"seed": 3, "simulator": epidemic, "infected": [14, 15]}

    async def asynchronously():
        async with amortix.connect_async(server.url) as other:
            post = await other.model("epidemic").condition(flu.tokens)
            replicates = await post.replicates(20, seed=0, prior=True)
            return await post.sample(30, **asked), replicates, await post.to_arviz(30, seed=0, simulator=epidemic)

    draws, replicates, converted = asyncio.run(asynchronously())
    assert pickle.loads(pickle.dumps(draws)).columns() == flu.sample(30, **asked).columns()
    assert replicates.columns() == flu.replicates(20, seed=0, prior=True).columns()
    assert converted.log_likelihood["infected"].shape == (1, 30, 14)


def test_a_process_with_memory_carries_on_by_its_forecast_or_says_that_it_does_not(client, flu):
    post = client.model("gp1d").condition(y=(X, CURVE), **KERNEL)
    draws = post.sample(2000, seed=0, simulator=gp1d, y=[0.6])["y"]
    kept = np.exp(-0.1 / np.exp(-0.5))
    assert (draws.mean(), draws.std()) == pytest.approx((-0.2 * kept, np.exp(-0.5) * (1 - kept**2) ** 0.5), abs=0.03)

    def without_forecast(task):
        return amortix.Simulator(task.function, task.schema.variables, vectorized=True)

    with pytest.warns(amortix.AmortixWarning, match="do not carry on from the observed"):
        post.sample(10, seed=0, simulator=without_forecast(gp1d), y=[0.6])
    assert flu.sample(10, seed=0, simulator=without_forecast(epidemic), infected=[14]).warnings == flu.warnings


@pytest.mark.parametrize(("lag", "correlation"), [(1, 0.25), (7, 0.9), (None, 0.08), (1, 0)])
def test_noise_that_is_shared_weakly_at_a_lag_or_by_all_is_noticed(client, lag, correlation):
    @amortix.simulator(data("y", at=Covariate("x", (-1, 1))), latent("log_outputscale", (-3, 3)), vectorized=True)
    def echo(log_outputscale, x, rng):
        shared, noise = rng.normal(size=(2, *x.shape))
        shared[:, -1 if lag else slice(None)] = shared.take(-1 - lag, 1, mode="wrap") if lag else shared[:, :1]
        return log_outputscale + correlation**0.5 * shared + (1 - correlation) ** 0.5 * noise

    post = client.model("gp1d").condition(y=(np.linspace(-1, 0.5, 24), np.zeros(24)), **KERNEL)
    told = [notice.code for notice in post.sample(1000, seed=0, simulator=echo, y=[0.6]).warnings]
    assert ("not_continued" in told) == (correlation > 0)


def test_a_grid_is_stepped_through_and_another_simulator_brings_its_own_outputs(normal):
    @amortix.simulator(latent("mu", (-2, 2)), setting("gain", (0, 1)), data("walk", at=Covariate("t", values=range(4))))
    def walk(mu, gain, t):
        return mu + gain * np.arange(len(t))

    draws = normal.sample(5, simulator=walk, walk=[9, 2], gain=3)
    np.testing.assert_allclose(draws["walk"], draws["mu"][:, None] + [27, 6])
    with pytest.raises(InvalidInput, match=r"give gain=\.\.\."):
        normal.sample(5, simulator=walk, walk=[9])
    with pytest.raises(InvalidInput, match="changing it would do nothing"):
        normal.sample(5, simulator=walk, walk=[9], gain=1, log_sigma=0)


def test_failed_simulations_are_nan_and_told(flu):
    def fragile(population, beta, gamma, initial, dispersion, day):
        return None if beta > middle else np.ones(len(day))

    middle = np.median(flu.sample(40, seed=0)["beta"])
    with pytest.warns(amortix.AmortixWarning, match="20 of 40 simulations failed"):
        draws = flu.sample(40, seed=0, simulator=fragile, infected=[20])
    assert np.isnan(draws["infected"][:, 0]).tolist() == (draws["beta"] > middle).tolist()
    assert (draws.marginals("infected").mean, draws.marginals("infected").p_nan) == (1, 0.5)
    with pytest.raises(InvalidInput, match="ZeroDivisionError"):
        flu.sample(2, simulator=lambda **_: 1 // 0, infected=[20])


def test_a_prior_check_of_trials_has_the_conditions_and_outcomes_of_the_data():
    frame = assay_frame(24)
    replicates = amortix.prior_predictive(assay, frame, n=2000, seed=0, effect=1.0)
    mean = trial_simulators.expected(1.0, 1.0, frame["dose"].to_numpy(), frame["arm"])
    np.testing.assert_allclose(np.isnan(replicates["y"]).mean(0), stats.norm.cdf(-mean), atol=0.04)
    np.testing.assert_array_equal(np.isnan(replicates["y"]), np.equal(replicates["high"], None))
    by_arm = replicates.plot("high", figure=Figure()).axes[2]
    shares = (frame["high"] == 0).groupby(frame["arm"]).mean()
    assert by_arm.lines[1].get_ydata().tolist() == pytest.approx(shares.tolist())
    with pytest.raises(InvalidInput, match="only its declared priors"):
        amortix.prior_predictive(assay, frame, effect=stats.norm())


def test_a_prior_check_counts_what_the_prior_cannot_reach():
    @amortix.simulator(latent("level", (0, 1)), vector(data("s"), 5), vectorized=True)
    def summaries(level, rng):
        return rng.normal(level, 0.1, (5, len(level)))

    replicates = amortix.prior_predictive(summaries, s=[0.4, 0.5, 3, 0.6, 0.5], seed=0)
    assert "1 of 5 observations lie outside" in repr(replicates)
    converted = replicates.to_arviz()
    assert converted.prior_predictive["s"].dims[2:] == converted.observed_data["s"].dims == ("s_part",)
    assert amortix.prior_predictive(summaries, n=7)["s"].shape == (7, 5)


def test_the_plots_ring_what_the_fit_check_names(client):
    post = client.model("epidemic").condition(infected=(range(14), [*FLU[:6], 0, *FLU[7:]]), population=763)
    for figure in (post.plot(figure=Figure()), post.replicates(50, simulator=epidemic).plot(figure=Figure())):
        assert [line.get_xydata().tolist() for line in figure.axes[0].lines if line.get_label() == "too low"] == [
            [[6, 0]]
        ]


@pytest.mark.parametrize("refine", [False, True])
def test_a_derived_quantity_is_in_every_form(normal, refine):
    draws = normal.sample(200, seed=0, refine=refine)
    draws["twice"] = draws["mu"]
    draws["twice"] = 2 * draws["mu"]
    draws["powers"] = draws["mu"][:, None] ** np.arange(1, 11)
    draws["positive"] = draws["mu"] > 0.3
    draws["root"] = np.where(draws["mu"] > 0.3, draws["mu"], np.nan)
    summary = draws.summary()
    assert summary["twice"].high == 2 * summary["powers[0]"].high == 2 * summary["mu"].high
    assert summary["positive"].mean == pytest.approx(1 - summary["root"].p_nan)
    assert draws.to_pandas()["powers[1]"].tolist() == pytest.approx(draws["mu"] ** 2)
    assert normal.to_arviz(draws, checks=False).posterior["powers"].shape == (1, 200, 10)
    assert "twice" in repr(summary)
    assert "twice" not in normal.card.named


def test_a_derived_quantity_of_the_wrong_kind_is_refused(normal):
    draws = normal.sample(10)
    for name, values, words in [
        ("mu", draws["mu"], "this name already"),
        ("y", draws["mu"], "this name already"),
        ("a b", draws["mu"], "no name"),
        ("a", 1.0, r"shape \[\], and must have \[10\]"),
        ("a", np.ones((3, 10)), "transpose"),
        ("a", ["x"] * 10, "numbers or truth values"),
        ("a", np.full(10, np.inf), "infinite"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            draws[name] = values
    assert list(draws) == ["mu", "log_sigma"]


def test_a_group_takes_derived_quantities(client):
    people = {name: {"y": Y[i::3]} for i, name in enumerate("abc")}
    posts = client.model("gaussian").condition_many(people, progress=False)
    draws = posts.pool(mu=amortix.Across(), strict=False).sample(200, seed=0)
    draws["sigma"] = np.exp(draws["log_sigma"])
    draws["gap"] = draws["mu"][:, 0] - draws["mu"][:, 1]
    summary = draws.summary()
    assert summary["gap"].mean == pytest.approx(summary.people["a"]["mu"].mean - summary.people["b"]["mu"].mean)
    assert summary.people["c"]["sigma"].median == pytest.approx(np.exp(summary.people["c"]["log_sigma"].median))
    assert draws.to_arviz().posterior["sigma"].dims[2] == "data_set"
    assert len(draws.plot(figure=Figure()).axes) == 3
    with pytest.raises(InvalidInput, match="this name already"):
        draws["mu_sd"] = draws["gap"]
    draws["of_some"] = draws["mu"] * [1, np.nan, 1]
    assert draws.summary().people["b"]["of_some"].p_nan == 1
    assert "nan +- nan" in repr(draws.summary())


def test_loo_is_the_exact_leave_one_out_of_a_conjugate_model(normal):
    import arviz

    variance = 1 / (1 / 0.4**2 + (len(Y) - 1) / 0.5**2)
    exact = stats.norm.logpdf(Y, variance * (Y.sum() - Y) / 0.5**2, np.sqrt(variance + 0.5**2))
    served = normal.to_arviz(2000, seed=0)
    assert served.posterior["mu"].values[0].tolist() == normal.sample(2000, seed=0, refine=True)["mu"].tolist()
    np.testing.assert_allclose(arviz.loo(served, pointwise=True).loo_i, exact, atol=0.03)
    assert (served.prior["mu"].mean(), served.prior["mu"].std()) == pytest.approx((0, 0.4), abs=0.03)
    assert served.prior_predictive["y"].std() == pytest.approx(np.hypot(0.4, 0.5), abs=0.05)
    assert served.posterior_predictive["y"].shape == (1, 2000, 12)

    def wider(mu, log_sigma, y):
        return stats.norm.logpdf(y, mu, 4 * np.exp(log_sigma))

    other = normal.to_arviz(200, seed=0, likelihood=amortix.Likelihood(wider, vectorized=True))
    assert arviz.compare({"served": served, "wider": other}).index[0] == "served"
    arviz.plot_ppc(other, num_pp_samples=3, ax=Figure().add_subplot())


def test_dependent_values_are_each_scored_given_the_others(client, http):
    factor = cholesky(*(np.array([[value]]) for value in KERNEL.values()), X)[0]
    precision = np.linalg.inv(factor @ factor.T)
    exact = stats.norm.logpdf(precision @ CURVE / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    post = client.model("gp1d").condition(y=(X, CURVE), **KERNEL)

    def chain(kernel, log_lengthscale, log_outputscale, x, y):
        """A term for each value given those before it, which is not what leaving one out needs."""
        lower = cholesky(*(np.array([[each]]) for each in (kernel, log_lengthscale, log_outputscale)), x)[0]
        return stats.norm.logpdf(np.linalg.solve(lower, y)) - np.log(lower.diagonal())

    for likelihood in (None, chain):
        logs = post.to_arviz(3, likelihood=likelihood).log_likelihood["y"]
        np.testing.assert_allclose(logs[0, 0], exact, rtol=1e-6)
        assert logs["y_x"].values.tolist() == X.tolist()
    reply = ask(http, "gp1d", "log_likelihood", context_id=post.context_id, given={})
    np.testing.assert_allclose(reply["log_likelihood"][0], exact[X.argsort()], rtol=1e-6)


def test_what_a_model_cannot_give_is_named(client, normal, flu):
    converted = client.model("bo1d").condition(y=(X, CURVE)).to_arviz(5)
    assert "log_likelihood: the server has no likelihood" in converted.posterior.attrs["left_out"]
    with pytest.warns(amortix.AmortixWarning, match="take draws as exact"):
        converted = flu.to_arviz(flu.sample(5, simulator=epidemic, infected=[20, 21]))
    assert (converted.predictions["infected"].shape[2], converted.posterior_predictive["infected"].shape[2]) == (2, 14)
    assert "left_out" not in converted.posterior.attrs
    with pytest.raises(InvalidInput, match="another posterior"):
        normal.to_arviz(flu.sample(2))
