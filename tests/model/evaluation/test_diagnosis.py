"""Whether a model learned, which latents data leave alone, and where simulations failed, against exact answers."""

import asyncio
import warnings
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import amortix
from amortix import Prior, data, latent
from amortix.client.training import notices, outcome_of
from amortix_model.evaluation.failed_regions import regions_of
from amortix_model.publishing.advice import advice, advised
from amortix_model.tasks import SHIPPED
from amortix_service.cli import fit_answer

NORMAL = stats.norm(0, 1)


@amortix.simulator(
    *(latent(name, prior=NORMAL) for name in ("sharp", "vague", "idle")),
    latent("rate", (0, 1)),
    *(data(name) for name in ("a", "b", "c")),
    vectorized=True,
)
def probe(sharp, vague, idle, rate, rng):
    return rng.normal(sharp, 0.2), rng.normal(vague, 1), np.where(rate > 0.8, np.nan, rng.normal(rate, 0.05))


@probe.likelihood
def _(sharp, vague, idle, rate, a, b, c):
    terms = stats.norm.logpdf(a, sharp, 0.2), stats.norm.logpdf(b, vague, 1), stats.norm.logpdf(c, rate, 0.05)
    return sum(np.nansum(each, -1) for each in terms) + np.log(rate[:, 0] <= 0.8)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with amortix.local(tmp_path_factory.mktemp("models"), "cpu") as client:
        yield client


@pytest.fixture(scope="module")
def model(local):
    with pytest.warns(amortix.AmortixWarning, match=r"100% of the failures lie where rate > 0\.(8|79\d+|80\d+) \("):
        return local.train(probe, steps=150, seed=0, workers=0, force=True, progress=False)


def test_each_latent_gets_its_figures_and_verdict(model):
    diagnosis = model.diagnose()
    verdicts = ["recovered", "partly recovered", "not learned", "recovered"]
    assert [each.verdict for each in diagnosis.values()] == verdicts
    for name, exact in {"sharp": 1 / 1.04, "vague": 0.5, "idle": 0.0}.items():
        assert diagnosis[name].contraction == pytest.approx(exact, abs=0.1)
        assert diagnosis[name].recovery == pytest.approx(exact, abs=0.2)
    assert "learns next to nothing about idle." in diagnosis.advice
    assert "The posteriors of vague stay wide" in diagnosis.advice
    assert "nothing learned about idle" in str(diagnosis)
    assert diagnosis.to_pandas()["verdict"].tolist() == verdicts
    titles = [axes.get_title() for axes in diagnosis.plot("idle", figure=Figure()).axes]
    assert titles[0] == "idle: not learned"
    assert 0 < diagnosis.kl < 0.3


@pytest.mark.parametrize(("kl", "wants_time"), [(0.01, False), (0.2, True), (None, True)])
def test_more_time_is_not_advised_where_the_data_are_known_to_be_the_limit(model, kl, wants_time):
    replace, card = msgspec.structs.replace, model.card
    quality = replace(card.quality, joint=replace(card.quality.joint, kl=kl))
    record = SimpleNamespace(step=150, stopped_early=False, levelled_off=None)
    card = replace(card, quality=quality, training=replace(card.training, advice=advice(record, 0)))
    said = advised(card, record, 0).training.advice
    assert ("More time would help" in said, "Try more time" in said) == (wants_time, wants_time)
    assert "only other data tell more" in said


def test_a_model_that_ignores_its_data_is_never_just_calibrated(model):
    quality = model.card.quality
    only_idle = msgspec.structs.replace(quality.recovery, latents={"idle": quality.recovery.latents["idle"]})
    card = msgspec.structs.replace(model.card, quality=msgspec.structs.replace(quality, recovery=only_idle))
    assert "LEARNED NOTHING" in str(amortix.Diagnosis(card))
    assert "learned_nothing" in [notice.code for notice in notices(outcome_of(card, True))]


@pytest.mark.parametrize(
    ("given", "uninformed"),
    [
        ({"a": 0.5, "b": 0.0}, ["idle"]),
        ({"a": 0.5}, ["vague", "idle"]),
        ({"a": 0.5, "b": 1.0, "idle": Prior(mean=1.0, sd=0.2)}, ["idle"]),
        ({"a": 0.5, "b": 1.0, "idle": 0.3, "vague": stats.t(9, 1, 0.03)}, ["vague"]),
        ({"a": 0.5, "b": 1.0, ("vague", "idle"): stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]])}, []),
    ],
)
def test_a_summary_names_what_its_data_leave_at_the_prior_in_force(model, given, uninformed):
    summary = model.condition(given, c=0.4).summary()
    assert summary.uninformed == uninformed
    assert (f"say little about {', '.join(uninformed)}" in str(summary)) == bool(uninformed)


def test_exact_draws_keep_as_uninformed_only_what_the_likelihood_leaves_alone(model):
    def keener(sharp, vague, idle, rate, a, b, c):
        return stats.norm.logpdf(a, sharp, 0.2) + stats.norm.logpdf(c, rate, 0.05) + stats.norm.logpdf(a, vague, 1)

    post = model.condition(a=0.5, c=0.4)
    answer = fit_answer.ask(post, {}, 0.9, 2000, 0, amortix.Likelihood(keener, vectorized=True))
    assert (post.summary().uninformed, answer.summary.uninformed) == (["vague", "idle"], ["idle"])


def test_an_answer_near_the_failures_says_so(model):
    with warnings.catch_warnings(action="ignore"):
        for given, codes in (({"c": 0.78}, ["near_failures"]), ({"c": 0.4}, []), ({"c": 0.75, "rate": 0.7}, [])):
            assert [notice.code for notice in model.condition(a=0, b=0, **given).warnings] == codes


def test_failures_are_placed_only_where_they_depend_on_the_latents():
    variables = [latent("k", (0, 9), count=True), latent("kind", labels=["a", "b", "c"]), latent("x", (0, 1))]
    rng = np.random.default_rng(0)
    values = np.c_[rng.integers(10, size=3000), rng.integers(3, size=3000), rng.random(3000)]

    def regions(failed):
        return regions_of(variables, values[~failed], values[failed], ((~failed).sum(), failed.sum()))

    by_chance = rng.random(3000) < 0.3
    assert regions(by_chance) == ()
    [found] = regions(by_chance | ((values[:, 0] >= 7) & (values[:, 1] == 1)))
    assert found.describe(variables) == "k >= 7 and kind is b (100% failed)"


def test_rivals_get_their_exact_probabilities(local):
    heads = data("heads", count=True, log=False)
    fair = amortix.simulator(heads)(lambda rng: rng.binomial(20, 0.5))
    bent = amortix.simulator(latent("p", (0, 1)), heads)(lambda p, rng: rng.binomial(20, p))
    model = local.train(amortix.one_of(fair=fair, bent=bent), steps=150, seed=0, workers=0, force=True, progress=False)
    for count in (2, 7, 10, 15):
        exact = special.softmax([stats.binom.logpmf(count, 20, 0.5), -np.log(21)])
        assert model.condition(heads=count).summary()["model"].probs["fair"] == pytest.approx(exact[0], abs=0.1)
    unbent = str(model.condition(heads=10, model="fair").summary())
    assert "mixed with their priors" in unbent
    assert "about bent_p" not in unbent
    assert "mixed" not in str(model.condition(heads=10, model="bent").summary())


def test_through_a_server(server, http):
    async def diagnose():
        async with amortix.connect_async(server.url) as client:
            return await client.model("gaussian@1").diagnose(SHIPPED["gaussian"]), await client.model("gaussian@1")

    measured, old = asyncio.run(diagnose())
    assert "`amortix evaluate gaussian@1` measures it" in " ".join(str(measured).split())
    assert measured.kl == pytest.approx(old.card.quality.joint.kl, rel=0.7)
    # One value of a Gaussian process tells its scale, and nothing of its kernel or its length.
    queries = [{"var": name} for name in ("kernel", "log_lengthscale", "log_outputscale")]
    body = {"context": [{"var": "y", "x": 0.1, "value": 1.5}], "queries": queries}
    assert "uninformed" not in http.post("/v1/models/gp1d/predict", json=body).json()
    reply = http.post("/v1/models/gp1d/predict", json=body | {"uninformed": True}).json()
    assert reply["uninformed"] == ["kernel", "log_lengthscale"]
