"""Outputs of one row stay together from the SDK to the likelihood, and a network that reads no rows refuses them."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import cold_server, http_client, redis_server
from random_models import random_card_and_weights

import amortix
from amortix import Covariate, data, latent, vector
from amortix.client.tokens import to_tokens
from amortix.spec.wire import Series, Token
from amortix.table_file import read_table
from amortix.table_tokens import observations
from amortix_model.encoding.pairing import observations_of
from amortix_model.loading import load_model

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]
GRID = -0.95 + 1.9 * (np.arange(40_000) + 0.5) / 40_000


@amortix.simulator(latent("rho", (-0.95, 0.95)), data("a"), data("b"))
def pair(rho, size, rng):
    a = rng.normal(size=size)
    return a, rho * a + np.sqrt(1 - rho**2) * rng.normal(size=size)


def b_given_a(rho, a, b):
    return -0.5 * (b - rho * a) ** 2 / (1 - rho**2) - 0.5 * np.log(2 * np.pi * (1 - rho**2))


LIKELIHOOD = amortix.Likelihood(b_given_a, vectorized=True)
A, B = pair(rho=-0.7, size=24, rng=np.random.default_rng(5))


def exact(a, b):
    """The posterior mean and the log evidence, by quadrature."""
    weights = np.exp(b_given_a(GRID[:, None], a, b).sum(1))
    return np.average(GRID, weights=weights), np.log(weights.mean())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paired")
    with amortix.local(folder) as client:
        client.train(pair, steps=20, config={"network": {"encoder": "attention", "rows": False}}, progress=False)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    with amortix.local(folder) as client:
        yield client.model("pair")


def test_the_same_columns_in_other_rows_have_another_exact_answer(model):
    for a, b in ((A, B), (np.sort(A), np.sort(B)), (A[::-1], B[::-1])):
        post = model.condition(a=a, b=b)
        mean, log_evidence = exact(a, b)
        assert post.sample(2000, seed=0, refine=LIKELIHOOD)["rho"].mean() == pytest.approx(mean, abs=0.015)
        assert post.evidence(LIKELIHOOD, seed=0).log_evidence == pytest.approx(log_evidence, abs=0.05)
    assert exact(A, B)[0] < -0.5 < 0.5 < exact(np.sort(A), np.sort(B))[0]


def test_rows_that_come_in_several_calls_are_one_table(model):
    in_parts = model.condition(a=A[10:], b=B[10:]).condition(a=A[:10], b=B[:10])
    assert in_parts.context_id == model.condition(a=A, b=B).context_id


@pytest.mark.parametrize(
    "ask",
    [
        lambda post: post.summary(),
        lambda post: post.predict("a"),
        lambda post: post.sample(10),
        lambda post: post.log_prob(rho=0.1),
        lambda post: post.suggest(["rho"]),
    ],
)
@pytest.mark.parametrize("rows", [1, 24])
def test_the_network_alone_does_not_answer(model, ask, rows):
    with pytest.raises(amortix.InvalidInput, match="refine") as raised:
        ask(model.condition(a=A[:rows], b=B[:rows]))
    assert raised.value.code == "paired_outputs"


def test_the_network_does_not_draw_or_score_a_row(model):
    post = model.condition(rho=0.9)
    for ask in (lambda: post.sample(10, "a", "b"), lambda: post.log_prob(a=[0.1], b=[0.2])):
        with pytest.raises(amortix.InvalidInput, match="go together in a row"):
            ask()


def test_one_column_or_rows_of_one_value_need_no_pairing(model):
    assert model.condition(a=A).sample(10)["rho"].shape == (10,)
    assert model.condition(a=[0.1, 0.5, None], b=[None, None, 0.3]).sample(10)["rho"].shape == (10,)


def test_refined_draws_plot_and_export_with_their_rows(model):
    post = model.condition(a=A, b=B)
    observed = post.to_arviz(200, seed=0, refine=LIKELIHOOD).observed_data
    np.testing.assert_array_equal([observed["a"], observed["b"]], [A, B])
    assert len(post.plot(refine=LIKELIHOOD).axes) == 3
    assert post._repr_html_() is None


def test_columns_whose_pairing_is_unknown_are_refused(model):
    with pytest.raises(amortix.InvalidInput, match="a has 24 and b has 23"):
        model.condition(a=A, b=B[1:])
    with pytest.raises(amortix.InvalidInput, match="send them as rows"):
        model.condition(a=A).condition(b=B)
    with pytest.raises(amortix.InvalidInput, match="same index in different orders"):
        model.condition(a=pd.Series(A), b=pd.Series(B).sort_values())
    with pytest.raises(amortix.InvalidInput, match="a and b have some rows that the other lacks"):
        model.condition(a=pd.Series(A).drop(3), b=pd.Series(B).drop(4))


def test_a_missing_value_keeps_its_row(model):
    post = model.condition(a=A, b=np.ma.masked_array(B, np.arange(24) % 4 == 0))
    skipping = amortix.Likelihood(lambda rho, a, b: np.nansum(b_given_a(rho, a, b), -1), vectorized=True)
    whole = np.arange(24) % 4 > 0
    assert post.evidence(skipping, seed=0).log_evidence == pytest.approx(exact(A[whole], B[whole])[1], abs=0.05)
    with pytest.raises(amortix.RefinementFailed, match="b is NaN in the rows that lack it"):
        post.evidence(LIKELIHOOD)


def test_a_missing_label_reaches_only_a_likelihood_that_takes_it():
    variables = (latent("p", (0, 1)), data("rt"), data("choice", labels=["left", "right"]))
    series = [
        Series("rt", [[], []], [0.3, 0.5]),
        Series("choice", [[], []], [1.0, None]),
    ]
    seen = []

    def function(p, rt, choice):
        seen.append(choice.tolist())
        return 0.0

    with pytest.raises(amortix.InvalidInput, match="some rows lack choice"):
        amortix.Likelihood(function).bind(variables, series)
    amortix.Likelihood(function, takes_missing=True).bind(variables, series)({"p": np.array([0.5])})
    assert seen == [["right", None]]


def test_rows_keep_their_pairing_through_redis_and_plain_http(folder, needs, tmp_path):

    needs("redis-server")
    with (
        redis_server(tmp_path) as redis,
        cold_server("--models", folder, "--redis", redis.url) as server,
        http_client(server.url) as http,
    ):
        stored = http.post("/v1/models/pair/condition", json={"context": [{"rows": {"a": [2, 1], "b": [-1, 3]}}]})
        more = {"context_id": stored.json()["context_id"], "context": [{"rows": {"a": [0], "b": [None]}}], "n": 1}
        observed = http.post("/v1/models/pair/propose", json=more).json()["observations"]
    assert [series["values"] for series in observed] == [[0, 1, 2], [None, 3, -1]]


DOSE = Covariate("dose", (0, 10))
SCALING = dict.fromkeys(("a", "b", "v[0]", "v[1]"), (0.0, 10.0))
PLACED = load_model(*random_card_and_weights((latent("rho", (-1, 1)), data("a", at=DOSE), data("b", at=DOSE)), SCALING))
PARTS = load_model(*random_card_and_weights((latent("rho", (-1, 1)), *vector(data("v"), 2)), SCALING))


def read(model, **columns):
    sent = msgspec.json.encode(to_tokens(model.card, None, columns))
    return observations_of(model.layout, model.reader.context(msgspec.json.decode(sent, type=list[Token])))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=12))
def test_any_table_reaches_the_likelihood_row_for_row(rows):
    dose, a, b = np.array(rows, float).T
    first, second = read(PLACED, a=(dose, a), b=(dose, b))
    assert first.x == second.x
    assert list(zip(np.ravel(first.x), first.values, second.values, strict=True)) == sorted(rows)
    first, second = read(PARTS, v=[a, b])
    assert list(zip(first.values, second.values, strict=True)) == sorted(row[1:] for row in rows)


def test_replicates_at_different_covariates_are_refused_only_where_they_meet():
    assert [s.values for s in read(PLACED, a=([1, 1, 2], [5, 4, 3]), b=([2, 3, 3], [0, 2, 1]))] == [
        [4, 5, 3],
        [0, 1, 2],
    ]
    with pytest.raises(amortix.InvalidInput, match=r'"dose": .*"a": .*"b"'):
        read(PLACED, a=([1, 1, 2], [5, 4, 3]), b=([1, 3, 3], [0, 2, 1]))


@pytest.mark.parametrize(
    ("token", "field", "cause"),
    [
        (Token(rows={"dose": [1], "c": [1]}), "context[0].rows", "'c' is no data or covariate"),
        (Token(rows={"dose": [1], "rho": [1]}), "context[0].rows", "'rho' is no data or covariate"),
        (Token(rows={"dose": [1, 2], "a": [1]}), "context[0].rows", "1 to 2 entries"),
        (Token(rows={"a": [1]}), "context[0].rows", "measured at dose"),
        (Token(rows={}), "context[0].rows", "give a column of data"),
        (Token("a", rows={"dose": [1], "a": [1]}), "context[0].rows", "a token of their own"),
        (Token(rows={"dose": [1, None], "a": [1, 2]}), "context[0].rows.dose[1]", "give a number"),
        (Token(rows={"dose": [1, 11], "a": [1, 2]}), "context[0].rows.a[1]", "dose is 11"),
        (Token(rows={"dose": [1, 2], "a": [1, "x"]}), "context[0].rows.a[1]", "'x' does not work"),
        (Token(rows={"dose": [1] * 9000, "a": [None] * 9000}), "context", "over 16384 cells"),
    ],
)
def test_bad_rows_are_refused_with_their_place(token, field, cause):
    with pytest.raises(amortix.InvalidInput, match=cause) as raised:
        PLACED.reader.context([token])
    assert raised.value.field == field


def test_rows_say_what_loose_tokens_say(http):
    question = {"queries": [{"var": "beta"}]}
    days, counts, town = [0, 1, 2, 3], [3, 8, None, 76], {"var": "population", "value": 763}
    loose = [{"var": "infected", "x": day, "value": count} for day, count in zip(days, counts, strict=True)]
    answers = [
        http.post("/v1/models/epidemic/predict", json=question | {"context": [town, *tokens]}).json()
        for tokens in (loose, [{"rows": {"day": days, "infected": counts}}])
    ]
    assert answers[0] == answers[1]
    assert answers[0]["warnings"][-1]["code"] == "missing_values"


def test_a_file_keeps_its_rows_and_their_numbers():
    found = observations(PLACED.card, read_table(b"dose,a,b\n1,5,-1\n1,4,\n,,\n1,3,2\n", "assay.csv"))
    series = observations_of(PLACED.layout, PLACED.reader.context(found.tokens))
    assert [each.values for each in series] == [[3, 4, 5], [2, None, -1]]
    found = observations(PLACED.card, read_table(b"dose,a,b\n1,5,-1\n1,4,\n1,3,2e9\n", "assay.csv"))
    with pytest.raises(amortix.InvalidInput) as raised:
        PLACED.reader.context(found.tokens)
    assert "row 4" in found.locate(raised.value).message


def test_the_example_on_the_card_is_answered(model):
    assert model.condition(model.card.example).sample(10)["rho"].shape == (10,)
