"""Priors of any shape and conflicts on the shipped models, through a server, against exact posteriors on a grid."""

import asyncio
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import amortix
from amortix import ConflictWarning, InvalidInput, Prior, UntrustedPrior
from amortix.client.tokens import to_tokens
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.reader import Reader
from amortix_model.tasks.sir import NOISE, curve
from amortix_service.engine.contexts import Stored
from amortix_service.engine.redis_contexts import _pack, _unpack

DAYS = np.array([3.0, 7.0, 10.0, 13.0])
Y = np.array([0.025, 0.05, 0.11, 0.16])
BETA, GAMMA = (
    axis.ravel() for axis in np.meshgrid(np.linspace(0.1, 0.8, 281)[1::2], np.linspace(0.04, 0.4, 361)[1::2])
)
POINTS = np.linspace(0.05, 0.35, 200)
HUMPS = stats.norm.pdf(POINTS, 0.1, 0.01) + 2 * stats.norm.pdf(POINTS, 0.25, 0.015)
PAIR = stats.multivariate_normal([0.45, 0.15], [[0.0036, -0.0016], [-0.0016, 0.0016]])
RECOVERY, RATIO = stats.lognorm(0.2, scale=0.16), stats.lognorm(0.1, scale=2.3)
DRAWN = RECOVERY.rvs(4000, 0)
KINDS = {
    "family": ({"gamma": stats.t(4, 0.24, 0.02)}, stats.t.logpdf(GAMMA, 4, 0.24, 0.02)),
    "grid": ({"gamma": Prior(grid=POINTS, density=HUMPS)}, np.log(np.interp(GAMMA, POINTS, HUMPS, 0, 0) + 1e-300)),
    "joint": ({("beta", "gamma"): PAIR}, PAIR.logpdf(np.c_[BETA, GAMMA])),
    "draws": (
        Prior(draws={"gamma": DRAWN, "beta": DRAWN * RATIO.rvs(4000, 1)}),
        RATIO.logpdf(BETA / GAMMA) + RECOVERY.logpdf(GAMMA) - np.log(GAMMA),
    ),
}
SAMPLE = stats.norm.ppf((np.arange(64) + 0.5) / 64, 0.5, 0.4)


@pytest.fixture(scope="module")
def post(client):
    return client.model("sir").condition(y=(DAYS, Y))


@pytest.fixture(scope="module")
def curves():
    return curve(BETA, GAMMA, np.tile([*DAYS, 17.0], (len(BETA), 1)))


def assert_near(mean, sd, mass, values, noise=0.0):
    exact = mass @ values
    spread = (mass @ (values - exact) ** 2 + noise**2) ** 0.5
    assert mean == pytest.approx(exact, abs=0.2 * spread)
    assert sd == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_exact_answer(post, curves, kind):
    stated, log_prior = KINDS[kind]
    logs = stats.norm.logpdf(Y, curves[:, :-1], NOISE).sum(1) + special.log_softmax(log_prior)
    mass = special.softmax(logs)
    informed = post.condition(stated)
    assert informed.fit.ok
    assert not informed.warnings
    summary = informed.summary()
    for draws in (informed.sample(1000, y=[17.0], seed=0), informed.sample(1000, y=[17.0], seed=0, refine=True)):
        assert_near(draws["y"].mean(), draws["y"].std(), mass, curves[:, -1], NOISE)
        for name, values in {"beta": BETA, "gamma": GAMMA}.items():
            assert_near(draws[name].mean(), draws[name].std(), mass, values)
            assert_near(summary[name].mean, summary[name].sd, mass, values)
    ahead = informed.predict(y=[17.0])
    assert_near(ahead.mean[0], ahead.sd[0], mass, curves[:, -1], NOISE)
    assert informed.evidence(seed=0).log_evidence == pytest.approx(special.logsumexp(logs), abs=0.1)
    top = mass.argmax()
    density = np.log(mass[top] / (0.005 * 0.002))
    assert informed.log_prob(beta=BETA[top], gamma=GAMMA[top]).joint == pytest.approx(density, abs=0.3)
    later = stats.norm.pdf(curves[top, -1], curves[:, -1], NOISE)
    both = informed.log_prob(gamma=GAMMA[top], y=([17.0], [curves[top, -1]])).joint
    assert both == pytest.approx(np.log((mass * later)[GAMMA[top] == GAMMA].sum() / 0.002), abs=0.3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_context_comes_back_from_redis_as_it_was(post, kind):
    card = post.card
    context = Reader(Codec(card.variables, card.scaling), card.limits).context(to_tokens(card, KINDS[kind][0], {}))
    assert _unpack(_pack(Stored("sir@1", "", context, "")), "").context.key == context.key


@pytest.mark.filterwarnings("ignore:the values of y do not vary")
def test_an_optimizer_starts_from_a_prior_in_its_own_bounds(client):
    model = client.model("optimize")
    post = model.condition(x_opt=[stats.uniform(70, 5), None], bounds=[(20, 90), (0, 1)])
    drawn = post.sample(2000, "x_opt[0]", seed=0)["x_opt[0]"]
    # It is trusted 95%.
    assert ((drawn > 70) & (drawn < 75)).mean() == pytest.approx(0.95 + 0.05 * 5 / 70, abs=0.015)
    assert 70 < post.suggest(goal="minimize", seed=0).x[0, 0] < 75
    told = post.condition(y=([[20, 1], [80, 0.2], [50, 0.6], [35, 0.3]], [61, 48, 72, 66]))
    assert 70 < np.median(told.sample(200, "x_opt[0]", "y_opt", seed=0)["x_opt[0]"]) < 75
    assert told.suggest(goal="minimize", seed=0).x[0, 0] > 55


@pytest.mark.parametrize("rates", [(0.38, 0.6), (0.38, 0.48, 0.6)])
def test_humps_combine_only_as_the_data_allow(client, rates):
    days, y = np.array([2.0, 4.0, 6.0, 8.0]), np.array([0.02, 0.025, 0.06, 0.085])
    grids = {"beta": np.linspace(0.1, 0.8, 400), "gamma": np.linspace(0.04, 0.4, 400)}
    heights = {
        name: stats.norm.pdf(grids[name][:, None], centres, 0.012).sum(1)
        for name, centres in (("beta", rates), ("gamma", (0.1, 0.3)))
    }
    curves = curve(BETA, GAMMA, np.tile([*days, 12.0], (len(BETA), 1)))
    mass = stats.norm.pdf(y, curves[:, :-1], NOISE).prod(1)
    mass *= np.interp(BETA, grids["beta"], heights["beta"]) * np.interp(GAMMA, grids["gamma"], heights["gamma"])
    mass /= mass.sum()
    priors = {name: Prior(grid=grids[name], density=heights[name]) for name in grids}
    post = client.model("sir").condition(priors, y=(days, y))

    draws = post.sample(10_000, seed=0)
    edges = [0.1, 0.43, 0.54, 0.8], [0.04, 0.2, 0.4]
    exact = np.histogram2d(BETA, GAMMA, edges, weights=mass)[0]
    drawn = np.histogram2d(draws["beta"], draws["gamma"], edges)[0] / 10_000
    assert drawn == pytest.approx(exact, abs=0.04)
    assert drawn[exact < 1e-4].sum() < 1e-3
    forecast = post.predict(y=12.0)
    assert_near(forecast.mean, forecast.sd, mass, curves[:, -1], NOISE)
    assert post.log_prob(beta=0.6, gamma=0.1).joint < post.log_prob(beta=0.6, gamma=0.3).joint - 8
    # Given the faster infection, recovery is fast too, and the curve is the one of that pair.
    at = np.linspace(0.06, 0.22, 9)
    given = special.softmax([post.log_prob(beta=0.6, y=([12.0], [value])).joint for value in at])
    near = mass * (np.abs(BETA - 0.6) < 0.004)
    assert given @ at == pytest.approx(near @ curves[:, -1] / near.sum(), abs=0.01)


def test_a_prior_far_narrower_than_the_posterior_gives_fresh_draws(post):
    narrow = stats.multivariate_normal([0.42, 0.17], [[3e-7, 1.9e-7], [1.9e-7, 1.3e-7]])
    draws = post.condition({("gamma", "beta"): stats.multivariate_normal(narrow.mean[::-1], narrow.cov[::-1, ::-1])})
    found = draws.sample(2000, seed=0).to_pandas().to_numpy() - narrow.mean
    assert len(np.unique(found[:, 0])) == 2000
    assert stats.kstest((found @ np.linalg.inv(narrow.cov) * found).sum(1), stats.chi2(2).cdf).pvalue > 0.001


def exact_gains(log_prior, latent, days):
    """The mutual information of a latent with each day's value, before any data."""
    mass = special.softmax(log_prior)
    held = mass > 1e-7
    edges = np.linspace(-0.1, 0.8, 90)
    gains = []
    for mean in curve(BETA[held], GAMMA[held], np.tile(days, (held.sum(), 1))).T:
        cells = mass[held, None] * np.diff(special.ndtr((edges - mean[:, None]) / NOISE))
        both = np.array([cells[latent[held] == value].sum(0) for value in np.unique(latent[held])])
        gains.append(special.entr(both.sum(0)).sum() + special.entr(both.sum(1)).sum() - special.entr(both).sum())
    return np.array(gains)


@pytest.mark.parametrize(("correlation", "best"), [(0.95, 25.0), (-0.95, 10.0)])
def test_the_best_day_to_measure_depends_on_a_correlation(client, correlation, best):
    sd = np.array([0.06, 0.035])
    prior = stats.multivariate_normal([0.45, 0.17], np.outer(sd, sd) * [[1, correlation], [correlation, 1]])
    days = [5.0, 10.0, 25.0, 35.0]
    exact = exact_gains(prior.logpdf(np.c_[BETA, GAMMA]), BETA, days)
    informed = client.model("sir").condition({("beta", "gamma"): prior})
    found = informed.suggest("beta", n=2, candidates=days, seed=0)
    assert found.x[0] == days[exact.argmax()] == best
    assert found.scores[0] == pytest.approx(exact.max(), rel=0.2)
    assert found.scores[1] < found.scores[0]
    with pytest.raises(InvalidInput, match="policy"):
        informed.suggest("beta", method="policy")


def test_a_prediction_is_learned_nearby_under_any_prior(client):
    informed = client.model("gp1d").condition(log_lengthscale=stats.uniform(-1.5, 1), y=([-0.9, -0.5], [0.1, 0.2]))
    assert informed.suggest("predict", targets={"y": [0.45]}, candidates=[-0.7, 0, 0.4, 0.9], seed=0).x[0] == 0.4


@pytest.mark.parametrize("method", ["expected_improvement", "thompson"])
def test_an_optimizer_tries_both_humps_and_not_their_mean(client, method):
    x = np.linspace(-1, 1, 201)
    humps = Prior(grid=x, density=1.0 * (np.abs(np.abs(x) - 0.6) < 0.08))
    # The prior is trusted 95%, so some of Thompson's draws leave the humps. With this version and seed none does.
    informed = client.model("bo1d@2").condition(y=([-0.95, 0.05, 0.95], [0.5, 0.4, 0.5]), x_opt=humps)
    found = informed.suggest("minimize", n=4, method=method, seed=0).x
    assert np.abs(found) == pytest.approx(0.6, abs=0.12)
    assert found.min() < 0 < found.max()
    with pytest.raises(InvalidInput, match="entropy search cannot follow"):
        informed.suggest("minimize", method="entropy_search")


def test_an_earlier_study_is_the_prior_of_the_next(client):
    model = client.model("gaussian")
    earlier = model.condition(y=SAMPLE[::4]).sample(4000, "mu", "log_sigma", "y", seed=0)
    whole = model.condition(y=np.r_[SAMPLE[::4], SAMPLE[3::4]]).summary()
    for given in (earlier, Prior(draws=earlier), Prior(draws=earlier.to_pandas())):
        found = model.condition(given, y=SAMPLE[3::4]).summary()
        for name in ("mu", "log_sigma"):
            assert found[name].mean == pytest.approx(whole[name].mean, abs=0.2 * whole[name].sd)
            assert found[name].sd == pytest.approx(whole[name].sd, rel=0.1)


def test_scipys_other_objects_go_as_a_grid(client):
    histogram = stats.rv_histogram(([1, 3], [0.0, 0.5, 1.0]), density=False)
    assert client.model("gaussian").condition(mu=histogram).summary()["mu"].mean == pytest.approx(0.625, abs=0.002)


def test_a_kernel_estimate_goes_as_draws(client):
    found = client.model("gaussian").condition(mu=stats.gaussian_kde(SAMPLE / 2)).summary()["mu"]
    assert found.mean == pytest.approx(0.25, abs=0.01)


def test_a_new_prior_replaces_a_joint_one_only_as_a_whole(post):
    joint = post.condition({("beta", "gamma"): PAIR})
    assert joint.condition(beta=0.42, gamma=stats.norm(0.17, 0.01)).summary()["beta"].sd == 0
    with pytest.raises(InvalidInput, match="gamma has a token already"):
        joint.condition(gamma=0.17)


def test_the_async_client_and_plain_http_agree(server, http, post):
    async def ask():
        async with amortix.connect_async(server.url) as client:
            informed = await (await client.model("sir")).condition(KINDS["draws"][0], y=(DAYS, Y))
            return (await informed.summary())["beta"].mean

    rows = np.column_stack(list(KINDS["draws"][0].draws.values())).tolist()
    tokens = [{"var": "y", "x": x, "value": y} for x, y in zip(DAYS, Y, strict=True)]
    stored = http.post(
        "/v1/models/sir/condition", json={"context": [{"vars": ["gamma", "beta"], "prior": {"draws": rows}}]}
    )
    body = {"context_id": stored.json()["context_id"], "context": tokens, "queries": [{"var": "beta"}]}
    assert http.post("/v1/models/sir/predict", json=body).json()["predictions"][0]["mean"] == pytest.approx(
        asyncio.run(ask())
    )


@pytest.mark.parametrize(
    "stated", [{"gamma": stats.norm(0.4, 0.1)}, Prior(draws={"gamma": stats.norm(0.4, 0.1).rvs(20_000, 0)})]
)
def test_the_share_that_is_cut_is_told(post, stated):
    with pytest.warns(amortix.AmortixWarning, match="50% of the prior on gamma lies outside"):
        post.condition(stated)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"gamma": Prior(grid=[0.1, 0.2, 0.3], density=[1, -1, 1])}, "negative at 0.2"),
        ({"gamma": Prior(grid=[0.1, 0.3, 0.2], density=[1, 1, 1])}, "rising order"),
        ({"gamma": Prior(grid=[0.1, 0.2], density=[1, 1, 1])}, "2 points and the density 3"),
        ({"gamma": Prior(grid=np.linspace(0, 1, 10_001), density=np.ones(10_001))}, "2 to 10000"),
        ({"gamma": Prior(grid=[0.1, 0.2], density=[0, 0])}, "no mass"),
        (
            {"gamma": Prior(grid=[1, 2], density=[1, 1])},
            "no mass in the model's range, which is gamma from 0.04 to 0.4",
        ),
        ({"gamma": Prior(mean=0.2, grid=[0.1, 0.2], density=[1, 1])}, "only one"),
        ({"gamma": stats.norm(17, 1)}, "no mass"),
        ({"gamma": stats.norm(0.2, 1e-18)}, "too sharp"),
        ({"gamma": stats.poisson(3)}, "whole numbers"),
        ({"gamma": stats.norm}, "frozen"),
        ({"gamma": stats.rv_discrete(values=([0, 1], [0.5, 0.5]))}, "for a count"),
        ({"gamma": {"family": "system"}}, "no family"),
        ({"gamma": PAIR}, "2 parts, for 1 latents"),
        ({"y": stats.norm()}, "priors are for latents"),
        ({("beta", "gamma"): stats.norm()}, "give each its own"),
        ({("beta", "beta"): PAIR}, "has a token already"),
        ({("beta", "gamma"): stats.multivariate_normal([5, 5])}, "no mass"),
        (
            {
                ("beta", "gamma"): {
                    "family": "multivariate_normal",
                    "parameters": {"mean": [0, 0], "cov": [[1, 2], [2, 1]]},
                }
            },
            "positive definite",
        ),
        (Prior(draws={"gamma": DRAWN[:99]}), "99 draws are too few"),
        (Prior(draws={"gamma": np.tile(DRAWN[:20], 20)}), "only 20 distinct"),
        (Prior(draws={"gamma": DRAWN, "beta": DRAWN[:500]}), "500 to 4000 draws"),
        (Prior(draws={"gamma": DRAWN, "beta": 2 * DRAWN}), "fix another's"),
        (Prior(draws={"gamma": DRAWN, "beta": 0 * DRAWN + 0.4}), "beta hardly vary"),
        (Prior(draws={"gamma": np.r_[DRAWN, np.nan]}), "finite|no prior|null"),
        (Prior(draws={"gama": DRAWN}), "Did you mean 'gamma'"),
        (Prior(mean=0.2, sd=0.1), "which latent"),
    ],
)
def test_a_bad_prior_is_refused_with_its_cause(post, stated, message):
    with pytest.raises(InvalidInput, match=message):
        post.condition(stated)


@pytest.mark.parametrize("prior", [Prior(mean=-1, sd=0.3), stats.beta(1.8, 9, -1.5, 3)])
def test_a_conflict_is_answered_exactly_and_named(client, prior):
    with pytest.warns(ConflictWarning, match="the prior of mu and the data disagree"):
        summary = client.model("gaussian").condition(y=SAMPLE, mu=prior, log_sigma=Prior(mean=-0.9, sd=0.3)).summary()
    assert not summary.fit.ok
    mu = np.linspace(0, 1, 500)
    mass = special.softmax(stats.t.logpdf(mu, 63, 0.5, 0.05) + stats.beta.logpdf(mu, 1.8, 9, -1.5, 3))
    assert_near(summary["mu"].mean, summary["mu"].sd, mass, mu)


@pytest.mark.filterwarnings("ignore::amortix.PoorFitWarning")
def test_priors_that_conflict_only_together_and_known_values_are_flagged(client, post):
    beta, gamma = Prior(mean=0.52, sd=0.01), Prior(mean=0.14, sd=0.01)
    assert post.condition(beta=beta).fit.ok
    assert post.condition(gamma=gamma).fit.ok
    assert "of beta, gamma and the data disagree" in post.condition(beta=beta, gamma=gamma).warnings[0].message
    model = client.model("gaussian")
    assert model.condition(y=SAMPLE, mu=0.42).fit.ok
    assert "value of mu and the data disagree" in model.condition(y=SAMPLE, mu=0.34).warnings[0].message


@pytest.mark.filterwarnings("ignore::amortix.PoorFitWarning")
def test_an_answer_from_the_far_tail_is_refused_but_can_be_refined(client):
    post = client.model("gaussian").condition(y=SAMPLE, mu=stats.norm(-0.5, 0.02))
    many = partial(client.model("gaussian").condition_many, [post.tokens], progress=False)
    for ask in (post.summary, post.sample, lambda: post.log_prob(mu=-0.5), many):
        with pytest.raises(UntrustedPrior, match="far tail"):
            ask()
    mu, log_sigma = (axis.ravel() for axis in np.meshgrid(np.linspace(-0.6, -0.3, 100), np.linspace(-0.5, 0.223, 100)))
    logs = stats.norm.logpdf(SAMPLE[:, None], mu, np.exp(log_sigma)).sum(0) + stats.norm.logpdf(mu, -0.5, 0.02)
    refined = post.sample(1000, seed=0, refine=True)["mu"]
    assert_near(refined.mean(), refined.std(), special.softmax(logs), mu)
