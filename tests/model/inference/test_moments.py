"""A mean and an SD are those of the draws, however far a faint component of the network's mixture reaches."""

import msgspec
import numpy as np
import pytest
from paths import V1
from questions import ask, outbreak
from random_models import EVERY_KIND, SCALING
from scipy import stats

from amortix import latent
from amortix.spec.wire import Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.inference import beliefs, joint, stated
from amortix_model.inference.distributions import SLIGHT, Mixtures
from amortix_model.network.heads import OutputHeads
from amortix_model.runtime.base import finish
from amortix_model.simulations.sources import Fresh
from amortix_model.tasks import SHIPPED
from amortix_service.engine.catalog import ModelRegistry

CODEC = Codec([*EVERY_KIND, latent("wild", prior=stats.cauchy())], SCALING)
FIXTURES = [(V1, "clinic"), (V1, "guided"), *((V1.with_name("v2"), name) for name in ("fixed", "pooled", "attention"))]


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("name", ["shift", "rate"])
def test_a_mixture_that_piles_up_at_a_bound_keeps_its_draws_and_moments(name, side):
    rng, rows = np.random.default_rng(0), 16
    var = np.full(rows, CODEC.layout.index[name])
    scales = 10 ** rng.uniform(-1.7, -0.3, (rows, 3))
    means = side * (1 + scales * rng.uniform(-1, 4, (rows, 3)))
    raw = np.c_[np.full((rows, 3), -np.log(3)), means, scales]
    mixtures = Mixtures(CODEC.transform[var], np.ones(rows, bool), OutputHeads(3, 0), raw)
    cut = stats.truncnorm((-1 - means) / scales, (1 - means) / scales, means, scales)
    z = cut.ppf((np.arange(20_000)[:, None, None] + 0.5) / 20_000)
    values = mixtures.transform.to_user(z.swapaxes(0, 1).reshape(rows, -1))
    fenced = values.clip(*mixtures.fences())
    assert (values != fenced).mean(1).max() < 0.002
    mean, sd = mixtures.moments()
    assert (np.abs(mean - values.mean(1)) < 0.01 * sd).all()
    np.testing.assert_allclose(sd, fenced.std(1), rtol=SLIGHT - 1)


@pytest.mark.parametrize("name", ["level", "mass", "cases", "defects", "shift", "rate", "units", "wild"])
def test_any_mixture_has_the_moments_and_quantiles_of_its_fenced_draws(name):
    rng, rows, n = np.random.default_rng(0), 24, 100_000
    var = np.full(rows, CODEC.layout.index[name])
    is_bounded = CODEC.layout.is_bounded[var]
    weights = np.c_[rng.dirichlet([1, 1], rows), 10 ** rng.uniform(-5, -2, (rows, 1))]
    means = rng.uniform(-1, 1, (rows, 1)) * (0.5 if is_bounded[0] else 4) + rng.normal(0, 0.01, (rows, 3))
    scales = 10 ** np.c_[rng.uniform(-2.5, -0.7, (rows, 2)), rng.uniform(-0.5, 1, rows)]
    raw = np.c_[np.log(weights / weights.sum(1, keepdims=True)), means, scales]
    mixtures = Mixtures(CODEC.transform[var], is_bounded, OutputHeads(3, 0), raw)
    # Each component's evenly spread draws, with its weight.
    edge, levels = 1 if is_bounded[0] else np.inf, (np.arange(n // 50) + 0.5) / (n // 50)
    ends = [(side * edge - means[..., None]) / scales[..., None] for side in (-1, 1)]
    low, high = stats.norm.cdf(ends)
    z = means[..., None] + scales[..., None] * stats.norm.ppf(low + (high - low) * levels)
    plain = mixtures.transform.to_user(z.reshape(rows, -1))
    values, weights = plain.clip(*mixtures.fences()), weights.repeat(len(levels), 1)
    mean = np.average(values, 1, weights)
    sd = np.average((values - mean[:, None]) ** 2, 1, weights) ** 0.5
    found = mixtures.moments()
    assert (np.abs(found[0] - mean) <= 0.03 * sd + 1e-3).all()
    np.testing.assert_allclose(found[1], sd, rtol=0.15, atol=0.01 * mixtures.is_count.any())
    # Only the faint component may be held in by more than a tail.
    assert ((values != plain) * weights)[:, : -len(levels)].sum(1).max() < 2e-3 * len(levels)
    assert (mixtures.quantiles(np.full((rows, 1), 1 - 1e-9)) <= mixtures.fences()[1]).all()


def mixture_of(name, weights, means, scales):
    var = np.array([CODEC.layout.index[name]])
    raw = np.r_[np.log(weights), means, scales][None]
    return Mixtures(CODEC.transform[var], CODEC.layout.is_bounded[var], OutputHeads(len(weights), 0), raw)


def fitted(truth, weights, means, scales):
    """A mixture of normals, by EM from this start."""
    values = truth.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    for _ in range(40):
        shares = weights * stats.norm.pdf(values, means, scales)
        shares /= shares.sum(1, keepdims=True)
        weights, means = shares.mean(0), np.average(values + 0 * shares, 0, shares)
        scales = np.average((values - means) ** 2, 0, shares) ** 0.5
    return weights, means, scales


@pytest.mark.parametrize("name", ["level", "mass", "cases", "shift", "wild"])
@pytest.mark.parametrize("faint", [0.002, 0.01, 0.025])
def test_hedges_no_more_than_double_an_sd(name, faint):
    alone = mixture_of(name, [1.0], [0.3], [0.02 if name == "cases" else 0.002])
    hedged = mixture_of(name, [1 - faint, faint], [0.3, 0.5], [alone.head.scale.item(), 3.0])
    (mean, sd), found = alone.moments(), hedged.moments()
    sd = np.maximum(sd, name == "cases")
    assert abs(found[0] - mean) < 0.3 * sd
    assert found[1] < 2 * sd


def test_the_screen_for_hedges_changes_no_fence(monkeypatch):
    rng = np.random.default_rng(0)
    mixtures = []
    for _ in range(1000):
        weights = np.r_[rng.dirichlet([0.5] * 3), 10 ** rng.uniform(-4, -1.3, 3)]
        scales = 10 ** np.r_[rng.uniform(-2, -1, 3), rng.uniform(-1.5, 0.5, 3)]
        mixtures.append(mixture_of("level", weights / weights.sum(), scales * rng.normal(0, 1, 6), scales))
    assert 200 < sum(each._hedges_may_decide() for each in mixtures) < 800
    screened = [each.fences() for each in mixtures]
    monkeypatch.setattr(Mixtures, "_hedges_may_decide", lambda self: True)
    np.testing.assert_array_equal(screened, [each.fences() for each in mixtures])
    monkeypatch.setattr(Mixtures, "_hedges_may_decide", lambda self: False)
    assert np.not_equal(screened, [each.fences() for each in mixtures]).mean() > 0.1


@pytest.mark.parametrize(
    "mixture",
    [
        lambda: fitted(stats.t(3), np.full(5, 0.2), np.zeros(5), 2.5 ** np.arange(-1, 4)),
        lambda: fitted(stats.lognorm(1), np.full(6, 1 / 6), *[2.5 ** np.arange(-1, 5)] * 2),
        lambda: fitted(stats.lognorm(1.5), np.full(8, 1 / 8), *[3.0 ** np.arange(-2, 6)] * 2),
        lambda: ([0.998, 0.002], [0, 100], [1, 1]),
        lambda: ([0.99, 0.01], [0, 100], [1, 10]),
        lambda: ([0.95, 0.05], [0, 0], [1, 100]),
    ],
    ids=["student", "lognormal", "steep lognormal", "rare mode", "wide mode", "outliers"],
)
def test_a_real_tail_keeps_its_moments(mixture):
    weights, means, scales = map(np.array, mixture())
    mixtures = mixture_of("level", weights, means, scales)
    mean = weights @ means
    sd = (weights @ ((means - mean) ** 2 + scales**2)) ** 0.5
    found = mixtures.moments()
    assert mixtures.transform.forward(found[0]).item() == pytest.approx(mean, abs=0.02 * sd)
    assert (found[1] / mixtures.transform.spread).item() == pytest.approx(sd, rel=0.1)


def check_against_draws(model, encoded, point, n):
    """Within five standard errors, and what fences may change unheeded."""
    for _, distributions in finish(stated.marginals(model, [encoded], [point[None]])).numeric(np.arange(1)):
        [mean], [sd] = distributions.moments()
        [[low]], [[high]] = distributions.fences()
        draws = finish(joint.sample(model, encoded, point[None], n, 0))[:, 0]
        assert low <= draws.min() <= draws.max() <= high
        # A sample may miss a value at a fence altogether, up to five of which are expected.
        missed = 5 / n * max(high - mean, mean - low) ** 2 if np.isfinite(high) else 0
        squares = (draws - mean) ** 2
        assert abs(draws.mean() - mean) <= 5 * sd / n**0.5 + 0.03 * sd + 1e-3
        assert abs(squares.mean() - sd**2) <= 5 * squares.std() / n**0.5 + 0.25 * sd**2 + missed


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_has_the_moments_of_its_draws(registry, name):
    model, rng = registry.load(registry.card(name), "cpu"), np.random.default_rng(0)
    sizes = rng.integers(max(model.card.limits.min_observations, 3), 20, 6)
    for case in next(simulate_cases(model, Fresh(SHIPPED[name], selective=False), sizes, rng)).cases:
        for point in [*case.latents[:4], *case.future[:2]]:
            check_against_draws(model, case.encoded, point, 20_000)


@pytest.mark.parametrize(("folder", "name"), FIXTURES, ids=[name for _, name in FIXTURES])
def test_a_barely_trained_model_has_the_moments_of_its_draws(folder, name):
    registry = ModelRegistry(folder / "models")
    model = registry.load(registry.card(name), "cpu")
    [encoded] = beliefs.encode(model, [model.reader.context(msgspec.convert(model.card.example, list[Token]))])
    latents = [Query(model.layout.variables[var].name) for var in model.layout.latents]
    points = encoded.context.points[-1:].copy()
    points[:, col.POINT_ROW] = 0
    for point in [*model.reader.queries(latents, encoded.context), *points[: model.encoder != "fixed"]]:
        check_against_draws(model, encoded, point, 20_000)


def observed(var, places, values):
    return [{"var": var, "x": x, "value": value} for x, value in zip(places, values, strict=True)]


def bowl(sign=1):
    """As an optimizer leaves it: a few points anywhere, and the others closing in."""
    rng = np.random.default_rng(0)
    offsets = rng.uniform(-0.3, 0.3, (30, 3)) * np.minimum(0.6 ** np.arange(-10, 20), 1)[:, None]
    context = observed("y", np.add(offsets, [0.3, 0.7, 0.5]).tolist(), (sign * offsets**2 @ [1, 2, 0.5]).tolist())
    return {"context": context, "bounds": [[0, 1]] * 3, "goal": "minimize" if sign > 0 else "maximize"}


def cycle():
    t = np.arange(120.0)
    y = 0.2 * t + 8 * np.sin(2 * np.pi * t / 37) + np.random.default_rng(0).normal(0, 0.1, 120)
    return {"context": observed("y", t.tolist(), y.tolist())}


def falling():
    weeks = observed("cases", range(35, 84, 7), [3445, 2291, 1792, 1231, 915, 557, 387])
    weeks += observed("cases", range(0, 28, 7), [158, 276, 613, 1189])
    return {"context": [*weeks, {"var": "generation_mean", "value": 5}, {"var": "generation_sd", "value": 2}]}


@pytest.mark.parametrize(
    ("name", "given", "query"),
    [
        ("optimize", bowl, {"var": "y", "x": [0.3, 0.7, 0.5]}),
        ("regression", cycle, {"var": "y", "x": 165}),
        ("incidence", falling, {"var": "cases", "x": 91}),
    ],
)
def test_a_sharp_forecast_has_an_sd_within_its_interval(http, name, given, query):
    [found] = ask(http, name, "predict", **given(), queries=[query], quantiles=[0.05, 0.95])["predictions"]
    low, high = found["quantiles"]
    assert low < found["mean"] < high
    assert found["sd"] < 0.7 * (high - low)
    draws = ask(http, name, "sample", **given(), queries=[query], n=10_000, seed=0)["draws"]
    assert np.std(draws) == pytest.approx(found["sd"], rel=0.15)


@pytest.mark.parametrize(
    ("sign", "prior"),
    [(1, None), (-1, None), (1, {"mean": 0.4, "sd": 0.2}), (1, {"grid": [0.2, 0.7, 0.9], "density": [0, 1, 0]})],
)
def test_an_optimum_has_one_answer_on_every_route(http, sign, prior):
    given = bowl(sign)
    given["context"] = given["context"][:18] + ([{"var": "x_opt[1]", "prior": prior}] if prior else [])
    latents = [{"var": name} for name in ("x_opt[0]", "x_opt[1]", "x_opt[2]", "y_opt")]
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    mixed = [*latents, {"var": "y", "x": [0.5] * 3}]
    found = ask(http, "optimize", "predict", **given, queries=mixed, quantiles=levels)["predictions"][:4]
    together = np.array(ask(http, "optimize", "sample", **given, queries=latents, n=10_000, seed=0)["draws"])
    [alone] = np.array(ask(http, "optimize", "sample", **given, queries=latents[3:], n=10_000, seed=1)["draws"])
    for each, draws in zip([*found, found[3]], [*together, alone], strict=True):
        np.testing.assert_allclose((draws[:, None] < each["quantiles"]).mean(0), levels, atol=0.02)
    [single] = ask(http, "optimize", "predict", **given, queries=latents[2:3], quantiles=levels)["predictions"]
    assert single["quantiles"] == pytest.approx(found[2]["quantiles"], rel=1e-4)
    target = {"var": "x_opt[2]", "value": 0.5}
    density = ask(http, "optimize", "log_prob", **given, targets=[target])
    assert density["joint"] == density["marginals"][0]


def test_no_forecast_has_more_influenza_than_the_school_has_boys(http):
    days = [{"var": "infected", "x": day} for day in (30, 60, 90, 120)]
    for each in ask(http, "epidemic", "predict", context=outbreak(), queries=days, quantiles=[1 - 1e-9])["predictions"]:
        assert max(each["mean"], each["sd"]) < 1
        assert each["quantiles"][0] < 763
    for queries, n in ((days[-1:], 10_000), ([*days, {"var": "beta"}], 300)):
        assert np.max(ask(http, "epidemic", "sample", context=outbreak(), queries=queries, n=n, seed=0)["draws"]) < 763
