"""What a scientist may well type gets the right answer or a clear error, and never another answer."""

import pickle
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from questions import FLU

import amortix
from amortix import Covariate, InvalidInput, Prior, data, latent
from amortix.client.tokens import to_tokens

COUNTS = pd.DataFrame({"day": range(len(FLU)), "in_bed": FLU})


@pytest.fixture(scope="module")
def model(client):
    return client.model("epidemic")


@pytest.fixture(scope="module")
def post(model):
    return model.condition(infected=(COUNTS["day"], COUNTS["in_bed"]), population=763)


@pytest.mark.parametrize(
    ("infected", "cause"),
    [
        ([(0, 3), (1, 8)], "a pair of columns"),
        ([3, 8], "a pair of columns"),
        ({0: 3, 1: 8}, "a pair of columns"),
        (([0, 1], {0: 3, 1: 8}), "not a dictionary"),
        (({0, 1, 2}, {26, 8, 3}), "a set has no order"),
        ((COUNTS["day"], COUNTS["in_bed"].sort_values()), "same index in different orders"),
        ((COUNTS["day"].iloc[1:], COUNTS["in_bed"].iloc[:-1]), "some rows that the other lacks"),
    ],
)
def test_values_that_would_be_paired_wrongly_are_refused(model, infected, cause):
    with pytest.raises(InvalidInput, match=cause):
        model.condition(infected=infected, population=763)


@pytest.mark.parametrize(
    "infected",
    [
        [[0, 1], [3, 8]],
        ((0, 1), (3, 8)),
        ({0: 3, 1: 8}.keys(), {0: 3, 1: 8}.values()),
        (pd.Series([0, 1]), pd.Series([3, 8], index=[7, 5])),
    ],
)
def test_two_columns_of_two_are_still_columns(model, infected):
    tokens = model.condition(infected=infected, population=763).tokens
    assert [(token.x, token.value) for token in tokens[:2]] == [(0, 3), (1, 8)]


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_data_frame_keeps_the_columns_that_it_was_conditioned_with(client):
    x = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["heat", "acid"])
    post = client.model("regression").condition(y=(x, 5 * x["heat"]))
    swapped, place = pd.DataFrame({"acid": [0.2], "heat": [0.8]}), [[0.8, 0.2]]
    later = post.condition(y=(swapped, [4.0]))
    assert later.tokens[-1].x == place[0]
    for each in (post, later):
        assert each.predict(y=swapped).x.tolist() == each.predict({"y": swapped}).x.tolist() == place
        assert each.sample(2, y=swapped).x["y"].tolist() == place
        assert each.suggest("predict", candidates=swapped).x.tolist() == place
        assert each.log_prob(y=(swapped, [4.0])).joint == pytest.approx(each.log_prob(y=(place, [4.0])).joint)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_columns_with_the_names_of_covariates_go_to_those(client):
    x = pd.DataFrame({"x2": [10.0, 20, 30], "x1": [1.0, 2, 3]})
    assert client.model("regression").condition(y=(x, [1, 2, 4])).tokens[0].x == [1, 10]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda post: post.condition(COUNTS), "by name"),
        (lambda post: post.condition(np.array([3, 8])), "by name"),
        (lambda post: post.condition(gamma=None), "there is no value for gamma"),
        (lambda post: post.condition(gamma=(0.3, 0.7)), "Prior.interval"),
        (lambda post: post.summary("beta"), "no level"),
        (lambda post: post.predict("beta").quantile([0.1, 0.9]), "one share"),
        (lambda post: post.sample(5).marginals().quantile(95), "no level"),
        (lambda post: post.sample(5, "beta").marginals("gamma"), "'gamma' was not drawn"),
        (lambda post: post.sample(5, "infected"), "say where"),
        (lambda post: post.sample(5, {"infected": [14]}).summary(), "no latent was drawn"),
    ],
)
def test_a_slip_is_named(post, call, cause):
    with pytest.raises((InvalidInput, KeyError), match=cause):
        call(post)


def test_other_ways_to_say_the_same(post):
    assert post.predict(["beta", "gamma"]).mean.tolist() == pytest.approx(post.predict("beta", "gamma").mean)
    assert post.predict("beta", quantiles=0.3).quantile(0.3) == pytest.approx(post.predict("beta").quantile(0.3))
    assert post.condition(gamma=Prior(interval=pd.Series([0.3, 0.7]))).tokens[-1].prior == Prior(interval=(0.3, 0.7))


def test_results_can_be_stored(post):
    forecast, draws, summary = post.predict(infected=[14]), post.sample(5), post.summary()
    copies = pickle.loads(pickle.dumps([forecast, draws, summary, draws.marginals()]))
    assert list(map(repr, copies)) == list(map(repr, [forecast, draws, summary, draws.marginals()]))
    with pytest.raises(InvalidInput, match="not fetched"):
        copies[0].quantile(0.123)
    assert forecast.quantile(0.123) <= forecast.quantile(0.5)


def test_a_key_may_end_in_a_newline_and_is_never_quoted():
    def respond(request):
        assert request.headers["Authorization"] == "Bearer secret"
        return httpx.Response(200, json={"models": []})

    assert amortix.connect(api_key="secret\n", transport=httpx.MockTransport(respond)).models() == []
    for key in ("secret\nmore", "secret\N{HORIZONTAL ELLIPSIS}"):
        with pytest.raises(InvalidInput, match="printable ASCII") as raised:
            amortix.connect(api_key=key)
        assert "secret" not in str(raised.value)


def test_a_wrong_address_is_named(server):
    for url in ("127.0.0.1:8000", "http://127.0.0.1:port", "http://", None):
        with pytest.raises(InvalidInput, match="no address"):
            amortix.connect(url)
    with pytest.raises(amortix.NotFound, match="/v1/v1/models"):
        amortix.connect(f"{server.url}/v1").models()


def test_a_slow_server_is_not_called_absent():
    def stall(request):
        raise httpx.ReadTimeout("timed out")

    with pytest.raises(amortix.Unavailable, match="longer timeout"):
        amortix.connect(transport=httpx.MockTransport(stall)).models()


FORKING = """
import multiprocessing, sys, amortix

remote = amortix.connect(sys.argv[1], timeout=60, retries=0).model("gaussian")

def ask(mu):
    return remote.condition(mu=mu).summary()["mu"].mean

def ask_here(own):
    try:
        return (amortix.local().model("gaussian") if own else here).condition(y=[0.1, 0.2]).fit.ok
    except amortix.Unavailable as error:
        return error.code

def forked(function, items):
    with multiprocessing.get_context("fork").Pool(min(len(items), 4)) as pool:
        return pool.map_async(function, items, 1).get(100)

known = [i / 64 for i in range(64)]
assert forked(ask, known) == known
here = amortix.local().model("gaussian")
assert forked(ask_here, [True, False]) == [True, "forked"]
assert ask_here(False) is True
assert forked(ask_here, [True, False]) == ["forked", "forked"]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_forked_processes_get_their_own_answers_and_never_hang(server):
    finished = subprocess.run([sys.executable, "-c", FORKING, server.url], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: latent("k", labels="ab"), "list of strings"),
        (lambda: latent("k", labels=[1, 2]), "list of strings"),
        (lambda: latent("k", ["a", "b"]), "labels="),
        (lambda: latent("k", 1), "two finite numbers"),
        (lambda: data("y", at="t"), "at=Covariate"),
        (lambda: data("y", at=[0, 7]), "at=Covariate"),
        (lambda: Covariate("t", [0, 7, 14]), "values="),
    ],
)
def test_a_wrong_declaration_says_what_works(declare, cause):
    with pytest.raises(InvalidInput, match=cause):
        declare()


def test_unsorted_places_are_never_paired_with_data_by_position(tmp_path):
    variables = latent("k", labels=np.array(["1", "2"])), data("y", at=Covariate("t", values=[14, 0, 7]))
    with pytest.raises(InvalidInput, match="increasing order"):
        amortix.simulator(*variables)(lambda k: [14, 0, 7])
    with pytest.raises(InvalidInput, match="increasing order"):
        amortix.Dataset.from_columns(variables, {"k": ["1"], "y": [[14, 0, 7]]})
    amortix.simulator(*variables)(lambda k, t: t).simulate(1, progress=False).save(tmp_path / "saved")
    assert amortix.Dataset.load(tmp_path / "saved")["y"].tolist() == [[0, 7, 14]]


def test_whole_numbers_that_pandas_made_floats_are_still_labels(model):
    card = replace(model.card, variables=(data("grade", labels=["1", "2"]),))
    assert [token.value for token in to_tokens(card, None, {"grade": pd.Series([2, None, 1])})] == ["2", None, "1"]
