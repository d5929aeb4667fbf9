"""The user's bounds and goal as context, doubted priors, and suggestions, over HTTP."""

import asyncio

import numpy as np
import pytest
from nanoace_files import write_pt
from optimizing import BOUNDS, HIGH, LOW, least_gap, results, rough, rough_store
from processes import cold_server, http_client, redis_server
from questions import ask, numbers, outbreak
from random_models import random_card_and_weights, random_tokens
from scipy import integrate, stats

from amortix import Covariate, InvalidInput, Prior, data, latent
from amortix.spec import wire
from amortix_model.inference import suggest
from amortix_model.inference.predict import Question, predict
from amortix_model.inference.search import read_search
from amortix_model.loading import load_model
from amortix_model.nanoace.importing import make_card, read_checkpoint
from amortix_model.nanoace.tasks import BASE_TASKS
from amortix_model.optimize import methods as optimum_methods
from amortix_model.optimize import task as optimize
from amortix_model.optimize import views as optimum_views
from amortix_model.runtime.base import finish
from amortix_service.engine.contexts import Stored, vocabulary
from amortix_service.engine.redis_contexts import RedisContexts

OPTIMIZE, BO1D = "rough-optimize", "rough-bo1d"
METHODS = list(optimum_methods.METHODS)
PARTS = [{"var": "x_opt[0]"}, {"var": "x_opt[1]"}]
# Beta(12, 12) on the first input, and on the second.
PRIORS = [
    {"var": "x_opt[0]", "prior": {"mean": 200, "sd": 20}},
    {"var": "x_opt[1]", "prior": {"mean": -5e-4, "sd": 3e-4}},
]
BETA = stats.beta(12, 12)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    models = rough_store(tmp_path_factory.mktemp("rough"))
    with cold_server("--models", models) as server, http_client(server.url) as client:
        yield client


def suggested(http, model=OPTIMIZE, **body):
    return np.array([each["x"] for each in ask(http, model, "suggest", **{"seed": 0} | body)["suggestions"]])


def answers(http, context, bounds, goal):
    """Everything about the optimum and one value, as rows for x_opt[0], x_opt[1], y_opt and y."""
    queries = [*PARTS, {"var": "y_opt"}, {"var": "y", "x": np.mean(bounds, 1).tolist()}]
    body = {"context": context, "bounds": bounds, "goal": goal, "queries": queries}
    reply = ask(http, OPTIMIZE, "predict", quantiles=[0.1, 0.9], **body)
    draws = np.array(ask(http, OPTIMIZE, "sample", n=5, seed=0, **body)["draws"])
    targets = [query | {"value": value} for query, value in zip(queries, draws[:, 0].tolist(), strict=True)]
    density = ask(http, OPTIMIZE, "log_prob", context=context, bounds=bounds, goal=goal, targets=targets)["joint"]
    places = np.array([[p["mean"], *sorted(p["quantiles"], reverse=goal == "maximize")] for p in reply["predictions"]])
    return np.c_[places, draws], density, reply["fit"]["p_value"]


@pytest.mark.parametrize(("goal", "scale", "shift"), [("minimize", 1e-9, 3e-8), ("maximize", -250.0, 1e6)])
def test_other_units_and_the_other_goal_change_nothing_else(http, goal, scale, shift):
    square = [[0, 1], [0, 1]]
    prior = {"var": "x_opt[0]", "prior": {"mean": 0.5, "sd": 0.1}}
    plain = [*results(14, square), prior]
    other = [*results(14, BOUNDS, scale, shift), PRIORS[0]]
    expected, density, fit = answers(http, plain, square, "minimize")
    found, other_density, other_fit = answers(http, other, BOUNDS, goal)
    origin, unit = np.r_[LOW, shift, shift][:, None], np.r_[HIGH - LOW, scale, scale][:, None]
    found = (found - origin) / unit
    if goal == "maximize":
        found[:2, 1:3] = found[:2, 2:0:-1]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert other_density + np.log(np.abs(unit)).sum() == pytest.approx(density, abs=1e-2)
    assert other_fit == pytest.approx(fit, rel=1e-2)
    for method in METHODS:
        moved = suggested(http, context=other, bounds=BOUNDS, goal=goal, n=3, method=method)
        same = suggested(http, context=plain, bounds=square, n=3, method=method)
        np.testing.assert_allclose((moved - LOW) / (HIGH - LOW), same, atol=1e-3)


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_densities_beside_a_penalty_integrate_to_the_quantiles(http, goal):
    context = [*results(9), {"var": "y", "x": [150, 0], "value": 1e6 if goal == "minimize" else -1e6}]
    body, levels = {"context": context, "bounds": BOUNDS, "goal": goal}, np.linspace(0.2, 0.8, 31)
    for query in ({"var": "y_opt"}, {"var": "y", "x": [200, 0]}):
        [found] = ask(http, OPTIMIZE, "predict", queries=[query], quantiles=levels.tolist(), **body)["predictions"]
        at = np.interp(np.linspace(0, 30, 901), np.arange(31), found["quantiles"])
        [found] = ask(http, OPTIMIZE, "predict", queries=[query | {"at": at.tolist()}], **body)["predictions"]
        assert np.trapezoid(np.exp(found["log_density"]), at) == pytest.approx(0.6, abs=0.003)


def test_with_no_data_the_answer_is_the_prior_believed_95_percent(http):
    def density(u):
        return 0.95 * BETA.pdf(u) + 0.05

    body, levels = {"context": PRIORS, "bounds": BOUNDS}, [0.001, 0.2, 0.99]
    query = {"var": "x_opt[0]", "at": [110, 190, 301]}
    [found] = ask(http, OPTIMIZE, "predict", queries=[query], quantiles=levels, **body)["predictions"]
    assert (found["mean"], found["sd"]) == pytest.approx((200, 200 * (0.95 * 0.01 + 0.05 / 12) ** 0.5))
    assert [integrate.quad(density, 0, (q - 100) / 200)[0] for q in found["quantiles"]] == pytest.approx(levels)
    assert found["log_density"] == [*map(pytest.approx, np.log(density(np.array([0.05, 0.45])) / 200)), None]

    targets = [PARTS[0] | {"value": 110}, PARTS[1] | {"value": 7e-4}]
    joint = (0.95 * BETA.pdf(0.05) * BETA.pdf(0.9) + 0.05) / (HIGH - LOW).prod()
    assert ask(http, OPTIMIZE, "log_prob", targets=targets, **body)["joint"] == pytest.approx(np.log(joint))
    units = (np.transpose(ask(http, OPTIMIZE, "sample", queries=PARTS, n=20_000, seed=0, **body)["draws"]) - LOW) / (
        HIGH - LOW
    )
    assert stats.kstest(0.95 * BETA.cdf(units[:, 1]) + 0.05 * units[:, 1], "uniform").pvalue > 1e-3
    assert (np.abs(units - 0.5) > 0.35).all(1).mean() == pytest.approx(0.05 * 0.3**2, rel=0.3)


def test_trust_is_declared_for_numeric_latents_alone():
    assert latent("rate", (0, 1), trust=0.9).trust == 0.9
    for wrong in ({"bounds": (0, 1), "trust": 0}, {"labels": ["a", "b"], "trust": 0.9}):
        with pytest.raises(InvalidInput, match="trust is a share"):
            latent("rate", **wrong)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [0, 1, 20, 100])
def test_a_batch_stays_in_bounds_and_repeats_nothing(http, method, count):
    body = {"context": results(count), "bounds": BOUNDS, "method": method}
    first = ask(http, OPTIMIZE, "suggest", n=3, **body)
    pending = [each["x"] for each in first["suggestions"]]
    batch = suggested(http, n=6, pending=first["suggestions"], **body)
    assert ((batch >= LOW) & (batch <= HIGH)).all()
    assert least_gap([*batch, *pending]) > 1e-4
    assert not any(token["x"] in batch.tolist() for token in body["context"])
    np.testing.assert_array_equal(suggested(http, n=3, **body | {"seed": first["seed"]}), pending)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [0, 12])
def test_candidates_are_each_chosen_once(http, method, count):
    grid = [[a, b] for a in (100, 101, 300) for b in (0, 1e-3)]
    body = {"context": results(count), "bounds": BOUNDS, "method": method, "candidates": [*grid, grid[1]]}
    assert sorted(suggested(http, n=5, pending=grid[:1], **body).tolist()) == grid[1:]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [0, 20])
def test_a_known_input_stays_where_it_is(http, method, count):
    context = [*results(count), {"var": "x_opt[0]", "value": 150}]
    batch = suggested(http, context=context, bounds=BOUNDS, n=4, method=method)
    assert batch[:, 0].tolist() == [150] * 4
    assert len(set(batch[:, 1])) == 4


@pytest.mark.parametrize("values", [[7.0] * 9, [0.0] * 8 + [5e-324], [1.0] * 8 + [1e150], [-1e150, 1e150] * 4 + [0]])
@pytest.mark.parametrize("method", METHODS)
def test_flat_and_wild_values_give_finite_answers(http, values, method):
    body = {"context": [t | {"value": v} for t, v in zip(results(9), values, strict=True)], "bounds": BOUNDS}
    assert least_gap(suggested(http, n=3, method=method, **body)) > 0
    reply = ask(http, OPTIMIZE, "predict", queries=[*PARTS, {"var": "y_opt"}], **body)
    assert len(numbers(reply["predictions"])) == 6


def test_any_model_with_a_covariate_is_optimized_within_the_bounds_asked_for(http):
    line = [{"var": "y", "x": x, "value": x * x - 0.5} for x in (-0.8, 0.1, 0.6)]
    for model, goal, method in [(BO1D, "minimize", each) for each in METHODS] + [(BO1D, "maximize", None)]:
        for context in ([], line):
            batch = suggested(http, model, context=context, goal=goal, bounds=[[0.5, 0.7]], n=3, method=method)
            assert ((batch >= 0.5) & (batch <= 0.7)).all()
            assert least_gap(batch, 0.5, 0.7) > 0.01
    assert 4 < suggested(http, "epidemic", context=outbreak()[:5], goal="maximize", bounds=[[0, 30]])[0] < 9
    hill = [{"var": "y", "x": x, "value": -((x - 55) ** 2)} for x in range(0, 100, 12)]
    assert 48 < suggested(http, "regression", context=hill, goal="maximize")[0, 0] < 62


def test_a_model_of_every_kind_of_data_is_told_which_to_optimize():
    model = load_model(*random_card_and_weights())
    context = model.reader.context(random_tokens(12))

    def places(var):
        search = read_search(model, context, wire.SuggestRequest(goal="maximize", var=var, n=2), 0)
        return finish(suggest.plan(model, context, search)(model.encode([context])[0])).places

    for var in ("level", "mass", "cases"):
        assert (np.abs(places(var) - [5, 0]) <= 5).all()
    for var, message in ((None, "say what will be measured"), ("colour", "a category has no")):
        with pytest.raises(InvalidInput, match=message):
            places(var)


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_improvement_and_entropy_equal_integrals_of_the_predicted_density(goal):
    model = load_model(*random_card_and_weights((data("y", at=Covariate("x", (0, 1))),), {"y": (3.0, 2.0)}))
    context = model.reader.context([wire.Token("y", x, y) for x, y in ((0.1, 2.0), (0.5, 4.5))])
    [encoded], sign = model.encode([context]), 1 if goal == "minimize" else -1
    view = optimum_views.whole_view(model, read_search(model, context, wire.SuggestRequest(goal=goal), 0), encoded)
    y = np.linspace(-60, 60, 40_001)
    [[marginal]] = predict(model, [encoded], [Question.read(model, context, [wire.Query("y", 0.8, y.tolist())])])
    log_density, mixture = np.array(marginal.log_density), finish(view.predict(np.array([[0.8]])))
    gain = np.maximum(sign * ((2.0 if sign > 0 else 4.5) - y), 0)
    found = optimum_methods.improvement(*mixture, view.best_costs())
    assert 2 * found[0, 0] == pytest.approx(np.trapezoid(gain * np.exp(log_density), y), rel=1e-4)
    entropy = -np.trapezoid(log_density * np.exp(log_density), y)
    assert optimum_methods.entropy(*mixture)[0, 0] + np.log(2) == pytest.approx(entropy, abs=0.05)


def test_a_stored_context_keeps_its_bounds_its_goal_and_its_failures(http):
    body = {"bounds": BOUNDS, "goal": "maximize"}
    [failed] = suggested(http, context=results(9), **body).tolist()
    context = [*results(9), {"var": "y", "x": failed, "value": None}]
    stored = {"context_id": ask(http, OPTIMIZE, "condition", context=context[3:], **body)["context_id"]}
    inline = suggested(http, context=context, n=3, **body)
    np.testing.assert_array_equal(suggested(http, context=context[:3], n=3, **stored), inline)
    np.testing.assert_array_equal(suggested(http, context=context[:3], n=3, **stored, **body), inline)
    assert failed not in inline.tolist()
    for other in ({"goal": "minimize"}, {"bounds": [[100, 400], BOUNDS[1]]}):
        reply = http.post(f"/v1/models/{OPTIMIZE}/suggest", json=stored | other)
        assert (reply.status_code, reply.json()["error"]["field"]) == (422, *other)
        assert (
            ask(http, OPTIMIZE, "condition", context=context[3:], **body | other)["context_id"] not in stored.values()
        )


def test_redis_keeps_them_too(needs, tmp_path):
    needs("redis-server")
    model = load_model(*rough(optimize.optimize))
    tokens = [
        wire.Token("y", [150, 0], None),
        wire.Token("y", [160, 0], 1),
        wire.Token("x_opt[0]", prior=Prior(200, 9)),
    ]
    stored = Stored(model.reference, "", model.reader.context(tokens, None, BOUNDS, "maximize"), vocabulary(model))

    async def there_and_back(url):
        store = RedisContexts(url, 60, 2**20)
        await store.put(stored)
        found = await store.get(stored.id, "")
        await store.dependency.close()
        return found.context

    with redis_server(tmp_path) as redis:
        found = asyncio.run(there_and_back(redis.url))
    assert (found.failed, found.beliefs.domain[:5].tolist()) == (((150, 0),), [-1, *BOUNDS[0], *BOUNDS[1]])


@pytest.mark.parametrize(
    ("model", "body", "field", "message"),
    [
        (OPTIMIZE, {"bounds": None}, "bounds", "give bounds for 1 to 6"),
        (OPTIMIZE, {"bounds": [[0, 1]] * 7}, "bounds", "give bounds for 1 to 6"),
        (OPTIMIZE, {"bounds": [[0, 1], [2, 2]]}, "bounds[1]", "low then high"),
        (OPTIMIZE, {"bounds": [[-1e308, 1e308]]}, "bounds[0]", "within 1e+150"),
        (OPTIMIZE, {"goal": "lowest"}, "goal", '"minimize"'),
        (OPTIMIZE, {"method": "guess"}, "method", "thompson"),
        (OPTIMIZE, {"n": 40, "pending": [[200, 0]] * 9}, "n", "up to 48"),
        (OPTIMIZE, {"pending": [[200]]}, "pending[0]", "takes 2"),
        (OPTIMIZE, {"candidates": [[200, 0], [99, 0]]}, "candidates[1]", "from 100 to 300"),
        (OPTIMIZE, {"candidates": [[200, 0]] * 2, "n": 2}, "candidates", "too few"),
        (OPTIMIZE, {"context": [{"var": "y", "x": [301, 0], "value": 1}]}, "context[0].x", "from 100 to 300"),
        (OPTIMIZE, {"context": results(101)}, "context", "0 to 100"),
        (OPTIMIZE, {"context": [{"var": "x_opt[2]", "value": 0}]}, "context[0].var", "last part is x_opt[1]"),
        (OPTIMIZE, {"context": [{"var": "x_opt[0]", "value": 0}]}, "context[0].value", "from 100 to 300"),
        (OPTIMIZE, {"context": [PRIORS[0] | {"var": "x_opt[1]"}]}, "context[0].prior", "out of reach"),
        (OPTIMIZE, {"context": [PRIORS[0] | {"var": "y_opt"}]}, "context[0].prior", "no prior on it; give its value"),
        (OPTIMIZE, {"context": [{"var": "y_opt", "value": 0}]}, "context", "no scale"),
        (OPTIMIZE, {"context": [*results(9), {"var": "y_opt", "value": -1e9}]}, "context", "can be given from"),
        (BO1D, {"bounds": [[0, 2]]}, "bounds[0]", "from -1 to 1"),
        (BO1D, {"bounds": [[0, 0]], "n": 2}, "n", "one place only"),
        (BO1D, {"bounds": None, "goal": "maximize", "method": "thompson"}, "method", "expected_improvement"),
        ("gp1d", {"bounds": None}, "goal", "give a goal"),
        ("gaussian", {"goal": "minimize"}, "goal", "no covariates"),
    ],
)
def test_what_cannot_be_suggested_is_refused_with_what_would_work(http, model, body, field, message):
    reply = http.post(f"/v1/models/{model}/suggest", json={"bounds": BOUNDS} | body)
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, field)
    assert message in reply.json()["error"]["message"]


def test_other_models_take_bounds_only_to_suggest(http):
    reply = http.post("/v1/models/gp1d/condition", json={"bounds": [[0, 1]]})
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, "bounds")


@pytest.mark.parametrize("method", METHODS)
def test_an_imported_nanoace_model_suggests_too(tmp_path, method):
    task = BASE_TASKS["bo1d"]
    checkpoint = read_checkpoint(write_pt(tmp_path / "a.pt", "bo1d"), task)
    model = load_model(make_card(checkpoint, task, "nano"), checkpoint.weights)
    context = model.reader.context([wire.Token("y", x, y) for x, y in ((-0.5, 0.3), (0.2, -0.4), (0.9, None))])
    search = read_search(model, context, wire.SuggestRequest(n=3, method=method), 0)
    places = finish(suggest.plan(model, context, search)(model.encode([context])[0])).places
    assert np.abs(places).max() <= 1
    assert least_gap([*places, [0.9]], -1, 1) > 1e-3
