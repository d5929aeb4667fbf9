"""What an answer may and may not depend on, over HTTP, for every shipped model."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import cold_server, http_client
from questions import POPULATION, ask, numbers, outbreak, series
from scipy import stats

MODELS = ["gaussian", "sir", "gp1d", "epidemic", "regression"]
LEVELS = [0.05, 0.5, 0.95]


def example(http, name):
    card = http.get(f"/v1/models/{name}").json()
    observed = card["example"][-1]
    latents = [{"var": variable["name"]} for variable in card["variables"] if variable["role"] == "latent"]
    return card["example"], [*latents, {"var": observed["var"], "x": observed.get("x")}]


def every_answer(http, name, queries, **context):
    predicted = ask(http, name, "predict", queries=queries, quantiles=LEVELS, **context)
    drawn = ask(http, name, "sample", queries=queries, n=20, seed=5, **context)
    targets = [query | {"value": column[0]} for query, column in zip(queries, drawn["draws"], strict=True)]
    return [predicted, drawn, ask(http, name, "log_prob", targets=targets, **context)]


@pytest.mark.parametrize("name", MODELS)
def test_token_order_and_storage_change_nothing(http, name):
    context, queries = example(http, name)
    expected = every_answer(http, name, queries, context=context)
    assert every_answer(http, name, queries, context=random.Random(0).sample(context, len(context))) == expected
    stored = ask(http, name, "condition", context=context)["context_id"]
    assert every_answer(http, name, queries, context_id=stored) == expected
    start = ask(http, name, "condition", context=context[:4])["context_id"]
    assert every_answer(http, name, queries, context_id=start, context=context[4:]) == expected


@pytest.mark.parametrize("name", MODELS)
def test_query_order_changes_only_the_order_of_the_answers(http, name):
    context, queries = example(http, name)
    forward, backward = (
        ask(http, name, "sample", context=context, queries=q, n=9, seed=1) for q in (queries, queries[::-1])
    )
    assert forward["draws"] == backward["draws"][::-1]


@pytest.mark.parametrize("name", MODELS)
def test_densities_asked_together_in_lists_of_any_length_are_those_of_each_value_alone(http, name):
    context, queries = example(http, name)
    drawn = ask(http, name, "sample", context=context, queries=queries, n=7, seed=0)["draws"]
    lists = [query | {"at": own[:n]} for n in (7, 0, 4, 1, 5) for query, own in zip(queries, drawn, strict=True)]
    together = ask(http, name, "predict", context=context, queries=lists)["predictions"]
    alone = [query | {"at": [value]} for query in lists for value in query["at"]]
    expected = ask(http, name, "predict", context=context, queries=alone)["predictions"]
    assert [len(each["log_density"]) for each in together] == [len(query["at"]) for query in lists]
    found = [value for each in together for value in each["log_density"]]
    np.testing.assert_allclose(found, [each["log_density"][0] for each in expected], atol=1e-3)


def test_batch_mates_and_a_restart_change_nothing(http):
    bodies = [
        {
            "context": outbreak([4, 9, 20, 61, 140, 230, 270][:size], 800 + size),
            "queries": example(http, "epidemic")[1][size % 3 :],
        }
        for size in range(8)
    ]
    seeded = {"context": outbreak(), "queries": bodies[0]["queries"], "n": 200, "seed": 42}
    alone = [ask(http, "epidemic", "predict", **body) for body in bodies]
    with (
        cold_server("--cache-mb", 0) as restarted,
        http_client(restarted.url) as fresh,
        ThreadPoolExecutor(16) as pool,
    ):
        together = list(pool.map(lambda body: ask(fresh, "epidemic", "predict", **body), bodies * 4))
        assert ask(fresh, "epidemic", "sample", **seeded) == ask(http, "epidemic", "sample", **seeded)
    np.testing.assert_allclose(numbers(together), numbers(alone * 4), rtol=1e-3)


def test_without_a_seed_draws_differ_and_the_reported_seed_repeats_them(http):
    body = {"context": outbreak(), "queries": [{"var": "beta"}], "n": 5}
    first, second = (ask(http, "epidemic", "sample", **body) for _ in range(2))
    assert first["draws"] != second["draws"]
    assert ask(http, "epidemic", "sample", seed=first["seed"], **body) == first


def test_with_no_observations_the_answer_is_the_prior(http):
    context = [
        POPULATION,
        {"var": "gamma", "prior": {"mean": 0.5, "sd": 0.05}},
        {"var": "dispersion", "prior": {"interval": [5, 50]}},
    ]
    queries = [{"var": name} for name in ("beta", "gamma", "dispersion")]
    reply = ask(http, "epidemic", "predict", context=context, queries=queries, quantiles=[0.025, 0.975])
    beta, gamma, dispersion = reply["predictions"]
    default = stats.loguniform(0.05, 4)
    assert [beta["mean"], beta["sd"], *beta["quantiles"]] == pytest.approx(
        [default.mean(), default.std(), *default.interval(0.95)]
    )
    assert [gamma["mean"], gamma["sd"], *dispersion["quantiles"]] == pytest.approx([0.5, 0.05, 5, 50])
    assert (reply["fit"], reply["warnings"]) == ({"ok": True, "p_value": 1.0}, [])
    draws = ask(http, "epidemic", "sample", context=context, queries=queries, n=4000, seed=0)["draws"]
    assert stats.kstest(draws[0], default.cdf).pvalue > 1e-3
    density = ask(http, "epidemic", "log_prob", context=context, targets=[{"var": "beta", "value": 1.0}])
    assert density["joint"] == pytest.approx(default.logpdf(1.0))


def test_with_no_observations_data_follow_the_prior_predictive(http):
    context = [{"var": "mu", "prior": {"mean": 0.5, "sd": 0.3}}, {"var": "log_sigma", "value": np.log(0.4)}]
    [y] = ask(http, "gaussian", "predict", context=context, queries=[{"var": "y"}])["predictions"]
    assert [y["mean"], y["sd"]] == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_label_without_weight_is_never_the_answer(http):
    context = [{"var": "kernel", "prior": {"probs": {"rbf": 3, "periodic": 1}}}]
    [prior] = ask(http, "gp1d", "predict", context=context, queries=[{"var": "kernel"}])["predictions"]
    assert prior["probs"] == pytest.approx({"rbf": 0.75, "matern12": 0, "matern32": 0, "periodic": 0.25})
    context += series("y", [0, 0.1, 0.2, 0.3], [0, 0.4, -0.2, 0.3])
    [posterior] = ask(http, "gp1d", "predict", context=context, queries=[{"var": "kernel", "at": ["matern12"]}])[
        "predictions"
    ]
    assert (posterior["probs"]["matern12"], posterior["log_density"]) == (0, [None])
    [draws] = ask(http, "gp1d", "sample", context=context, queries=[{"var": "kernel"}], n=5000)["draws"]
    assert set(draws) <= {"rbf", "periodic"}


def test_with_every_latent_known_predictions_still_work(http):
    context = [
        {"var": "mu", "value": 0.7},
        {"var": "log_sigma", "prior": {"mean": -1.0, "sd": 0}},
        {"var": "y", "value": 1.0},
    ]
    queries = [{"var": "y"}, {"var": "mu"}, {"var": "log_sigma"}]
    y, mu, _ = ask(http, "gaussian", "predict", context=context, queries=queries, quantiles=[0.1])["predictions"]
    assert [y["mean"], y["sd"]] == pytest.approx([0.7, np.exp(-1)], abs=0.02)
    assert (mu["mean"], mu["sd"], mu["quantiles"]) == (0.7, 0, [0.7])
    assert ask(http, "gaussian", "sample", context=context, queries=queries, n=3)["draws"][1:] == [
        [0.7] * 3,
        [-1.0] * 3,
    ]


def test_a_null_value_equals_leaving_the_observation_out(http):
    context, queries = example(http, "epidemic")
    with_gaps = [*context, {"var": "infected", "x": 14, "value": None}, {"var": "infected", "x": 15, "value": None}]
    for plain, gappy in zip(
        *(every_answer(http, "epidemic", queries, context=c) for c in (context, with_gaps)), strict=True
    ):
        missing = gappy["warnings"].pop()
        assert (missing["code"], missing["message"][:2]) == ("missing_values", "2 ")
        assert gappy == plain


def test_draws_are_joint(http):
    # Early in an outbreak only the growth rate, beta - gamma, shows, so the two are almost perfectly correlated.
    context = series("y", [2, 4, 6, 8], [0.018, 0.033, 0.058, 0.098])
    queries = [{"var": "beta"}, {"var": "gamma"}, {"var": "beta"}]
    beta, gamma, again = ask(http, "sir", "sample", context=context, queries=queries, n=4000, seed=0)["draws"]
    assert again == beta
    near = [{"var": "y", "x": x} for x in (0.3, 0.31)]
    curves = ask(http, "gp1d", "sample", context=[{"var": "kernel", "value": "rbf"}], queries=near, n=2000, seed=0)
    assert np.corrcoef(curves["draws"])[0, 1] > 0.98
    assert np.corrcoef(beta, gamma)[0, 1] > 0.95


@pytest.mark.parametrize("name", ["sir", "gp1d", "epidemic"])
def test_leaving_out_some_latents_changes_no_draw_of_data(http, name):
    context, queries = example(http, name)
    every, some = (
        ask(http, name, "sample", context=context, queries=q, n=50, seed=1)["draws"] for q in (queries, queries[-2:])
    )
    assert some == every[-2:]


def test_the_density_of_one_latent_with_data_is_that_of_both_integrated_over_the_other(http):
    def density(**values):
        targets = [{"var": name, "value": value} for name, value in values.items()] + series("y", [14], [0.3])
        return np.exp(ask(http, "sir", "log_prob", context=context, targets=targets)["joint"])

    context, gammas = series("y", [0, 2, 4, 6], [0.01, 0.03, 0.05, 0.11]), np.linspace(0.1, 0.26, 41)
    integral = np.trapezoid([density(beta=0.58, gamma=gamma) for gamma in gammas.tolist()], gammas)
    assert density(beta=0.58) == pytest.approx(integral, rel=0.1)


def test_splitting_a_long_request_changes_nothing(http):
    context, queries = example(http, "gp1d")[0], [{"var": "y", "x": x} for x in np.linspace(-1, 1, 700).tolist()]
    whole, few = (
        ask(http, "gp1d", "predict", context=context, queries=q)["predictions"] for q in (queries, queries[::100])
    )
    np.testing.assert_allclose(numbers(whole[::100]), numbers(few), atol=1e-4)


def test_the_default_limits_allow_ten_thousand_draws_and_densities(http):
    grid = np.linspace(-1e6, 1e6, 10_000).tolist()
    assert (
        len(ask(http, "gaussian", "predict", queries=[{"var": "mu", "at": grid}])["predictions"][0]["log_density"])
        == 10_000
    )
    [draws] = ask(http, "epidemic", "sample", context=outbreak(), queries=[{"var": "dispersion"}], n=10_000)["draws"]
    assert len(draws) == 10_000
    assert 2 <= min(draws) <= max(draws) <= 1000


def test_a_deleted_context_is_gone(http):
    stored = ask(http, "gaussian", "condition", context=[{"var": "y", "value": 0.123}])["context_id"]
    assert (
        http.post("/v1/models/sir/predict", json={"context_id": stored, "queries": [{"var": "beta"}]}).status_code
        == 422
    )
    assert [http.delete(f"/v1/contexts/{stored}").status_code for _ in range(2)] == [204, 404]
    gone = http.post("/v1/models/gaussian/predict", json={"context_id": stored, "queries": [{"var": "mu"}]})
    assert (gone.status_code, gone.json()["error"]["code"]) == (404, "context_expired")


def test_the_openapi_examples_work(http):
    assert http.get("/docs").status_code == http.get("/healthz").status_code == http.get("/readyz").status_code == 200
    paths = {path: item for path, item in http.get("/openapi.json").json()["paths"].items() if "{model}/" in path}
    paths = {path: item for path, item in paths.items() if "requestBody" in item.get("post", {})}
    del paths["/v1/models/{model}/tokenize"]  # No shipped model takes fields: test_fields_served.py runs its example.
    assert {path.rsplit("/")[-1] for path in paths} >= {"condition", "predict", "sample", "log_prob"}
    for path, item in paths.items():
        body = item["post"]["requestBody"]["content"]["application/json"]["example"]
        assert ask(http, item["post"]["parameters"][0]["example"], path.rsplit("/")[-1], **body)["fit"]["ok"]
