"""Priors of any shape on random networks, against the plain draws of the same network weighted by the priors' ratio."""

import chain_models
import numpy as np
import pytest
from random_models import random_card_and_weights, random_tokens
from scipy import special, stats

import amortix
from amortix import Prior, data, latent, vector
from amortix.spec.wire import Token
from amortix_model.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")

DOSE = Token("dose", value=10.0)
MATRIX = np.array([[1.0, 0.6], [0.6, 1.0]])
DEPENDENT = (
    *vector(latent("w", prior=stats.multivariate_normal([0, 0], MATRIX)), 2),
    latent("lag", prior=stats.poisson(3)),
)
MODELS = {
    "buffer": (random_card_and_weights(name="buffer"), [DOSE, *random_tokens(3)[2:]]),
    "links": (random_card_and_weights(name="links", chain=True), [DOSE, *random_tokens(3)[2:]]),
    "declared": (
        random_card_and_weights((*DEPENDENT, data("y")), {"y": (0, 1)}, name="declared"),
        [Token("y", value=1)],
    ),
    **{name: (chain_models.random_chain(name), [DOSE, *chain_models.OBSERVED[name]]) for name in ("fixed", "pooled")},
}
ASKED = {
    "buffer": {"level": [[4.0, 1.0]]},
    "links": {"level": [[4.0, 1.0]]},
    "fixed": {"level": [2.0]},
    "pooled": "level",
}
PAIR = stats.multivariate_normal([1.0, 1.6], [[1.0, 0.2], [0.2, 0.06]])
RATE = stats.lognorm(0.5)
W = stats.multivariate_t([0.3, 0.0], [[0.2, -0.1], [-0.1, 0.2]], df=30)


def doubted(d):
    """`rate` is trusted 90%."""
    default = RATE.pdf(d["rate"]) / 8
    return 0.9 * PAIR.pdf(np.c_[d["shift"], d["rate"]]) / default + 0.1


# The models, what is stated, and the ratio of the priors.
CASES = {
    "bounded": ("buffer fixed", {"shift": stats.t(3, 1, 0.5)}, lambda d: stats.t.pdf(d["shift"], 3, 1, 0.5)),
    "log": ("links", {"rate": stats.gamma(3)}, lambda d: stats.gamma.pdf(d["rate"], 3) * d["rate"]),
    "count": ("links pooled", {"parts": stats.binom(6, 0.7)}, lambda d: stats.binom.pmf(d["parts"], 6, 0.7)),
    "listed counts": (
        "links",
        {"parts": stats.rv_discrete(values=([2, 5], [0.2, 0.8]))},
        lambda d: 0.2 * (d["parts"] == 2) + 0.8 * (d["parts"] == 5),
    ),
    "declared": (
        "fixed",
        {"rate": stats.uniform(0.8, 1)},
        lambda d: 0.9 * (abs(d["rate"] - 1.3) < 0.5) / RATE.pdf(d["rate"]) + 0.1,
    ),
    "declared count": (
        "declared",
        {"lag": stats.randint(2, 5)},
        lambda d: np.isin(d["lag"], [2, 3, 4]) / stats.poisson.pmf(d["lag"], 3),
    ),
    "joint": ("pooled", {("shift", "rate"): PAIR}, doubted),
    "dependent": (
        "declared",
        {"w": W},
        lambda d: W.pdf(d["w"]) / stats.multivariate_normal.pdf(d["w"], [0, 0], MATRIX),
    ),
    "with a label": (
        "buffer pooled",
        {"regime": Prior(probs={"calm": 1, "odd": 3}), "shift": stats.uniform(0, 3), "parts": stats.poisson(2)},
        lambda d: (
            ((d["regime"] == "calm") + 3 * (d["regime"] == "odd"))
            * (abs(d["shift"] - 1.5) < 1.5)
            * stats.poisson.pmf(d["parts"], 2)
        ),
    ),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    store = Store(folder := tmp_path_factory.mktemp("reweighted"))
    for made, _ in MODELS.values():
        store.publish(*made)
    with amortix.local(folder, device="cpu") as local:
        yield local


def numbers(values):
    return 1.0 * (values == "odd") if values.dtype.kind == "U" else values


@pytest.mark.parametrize(
    ("case", "name"), [(case, name) for case, (names, *_) in CASES.items() for name in names.split()]
)
def test_draws_and_summaries_are_those_of_weighting(client, case, name):
    _, stated, ratio = CASES[case]
    names = [each for key in stated for each in (key if isinstance(key, tuple) else [key])]
    plain = client.model(name).condition(MODELS[name][1])
    many = plain.sample(12_000, *names, seed=0)
    weights = ratio(many)
    post = plain.condition(stated)
    draws, summary = post.sample(3000, *names, seed=1), post.predict(*names)
    for var, values in many.items():
        mean = np.average(numbers(values), weights=weights)
        sd = np.average((numbers(values) - mean) ** 2, weights=weights) ** 0.5
        assert numbers(draws[var]).mean() == pytest.approx(mean, abs=0.12 * sd)
        assert numbers(draws[var]).std() == pytest.approx(sd, rel=0.12)
        assert (summary[var].probs["odd"] if var == "regime" else summary[var].mean) == pytest.approx(
            mean, abs=0.1 * sd
        )
    assert ratio(draws).min() > 0
    assert all(len(np.unique(values)) > 2990 for values in draws.values() if values.dtype.kind == "f")


@pytest.mark.parametrize("name", ASKED)
@pytest.mark.parametrize("observed", [True, False])
def test_predictions_are_the_marginals_of_the_joint_draws(client, name, observed):
    post = client.model(name).condition(MODELS[name][1][: None if observed else 1], shift=stats.norm(3, 0.3))
    assert post.predict(ASKED[name]).mean == pytest.approx(
        (draws := post.sample(1500, ASKED[name], seed=0)["level"]).mean(), abs=0.12 * draws.std()
    )
    assert post.predict(ASKED[name]).sd == pytest.approx(draws.std(), rel=0.12)


def test_a_joint_density_sums_to_its_marginals(client):
    post = client.model("pooled").condition(MODELS["pooled"][1], shift=stats.norm(1, 1), parts=stats.poisson(2))
    alone = post.log_prob(shift=1.5).joint
    for name, values in {"parts": range(7), "regime": ["calm", "wild", "odd"], "colour": chain_models.COLOURS}.items():
        joints = [post.log_prob({"shift": 1.5, name: value}).joint for value in values]
        assert special.logsumexp(joints) == pytest.approx(alone, abs=0.02)
    assert post.log_prob(shift=1.5, parts=2, rate=1.0).marginals[0] == pytest.approx(alone)


def test_without_observations_the_answer_is_the_prior(client):
    model = client.model("buffer")
    rate, units = stats.gamma(3), stats.nbinom(5, 0.2, loc=1)
    post = model.condition(dose=10, rate=rate, units=units)
    assert post.log_prob(rate=2.0, units=17).joint == pytest.approx(rate.logpdf(2) + units.logpmf(17), abs=1e-3)
    found = post.predict("rate", "units")
    assert found.mean == pytest.approx([rate.mean(), units.mean()], rel=1e-3)
    assert found.sd == pytest.approx([rate.std(), units.std()], rel=2e-3)
    pair = stats.multivariate_normal([1.0, 3.0], [[0.5, 0.25], [0.25, 0.2]])
    post = model.condition({("shift", "rate"): pair}, dose=10)
    assert post.log_prob(shift=1.5, rate=3.1).joint == pytest.approx(pair.logpdf([1.5, 3.1]), abs=0.1)
    draws = post.sample(4000, "shift", "rate", seed=0)
    assert np.cov(draws["shift"], draws["rate"]) == pytest.approx(pair.cov, rel=0.1)
