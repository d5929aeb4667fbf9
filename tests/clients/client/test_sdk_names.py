"""Variables named as the SDK's own arguments are, a vector given as one value, and misspelled columns."""

import re

import httpx
import pandas as pd
import pytest
from random_models import random_card_and_weights

import amortix
from amortix import Covariate, data, latent, setting
from amortix_model.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    day = Covariate("day", (0, 9))
    variables = (latent("rate", (0, 1)), data("n", (-9, 9), at=day), data("seed", (-9, 9), at=day))
    Store(folder := tmp_path_factory.mktemp("names")).publish(*random_card_and_weights(variables, {}))
    with amortix.local(folder, device="cpu") as client:
        yield client.model("random").condition(n=([0, 1], [0.5, 1.0]))


def test_n_is_places_where_it_cannot_be_the_number_of_draws(post):
    assert post.sample(7, n=[2, 3], seed=0).columns() == post.sample(7, "rate", {"n": [2, 3]}, seed=0).columns()
    assert post.sample(7, n=2)["n"].shape == (7, 1)
    assert post.sample(n=range(2, 5))["n"].shape == (1000, 3)
    assert post.sample(n=7)["rate"].shape == (7,)


def test_places_given_as_the_seed_are_refused_with_the_way_to_ask(post):
    with pytest.raises(amortix.InvalidInput, match=r'sample\(n, {"seed": ...}\)'):
        post.sample(7, seed=[2, 3])
    assert post.sample(7, {"seed": [2, 3]}, seed=1)["seed"].shape == (7, 2)


def test_a_list_as_one_value_is_told_how_to_send_its_parts(server):
    body = {"context": [{"var": "y", "value": [0.3, 1.2]}]}
    error = httpx.post(f"{server.url}/v1/models/gaussian/condition", json=body, trust_env=False).json()["error"]
    assert error["field"] == "context[0].value"
    assert "each part of a vector its own token" in error["message"]


@pytest.fixture(scope="module")
def clutch(tmp_path_factory):
    outputs = [data(name, (-9, 9), at=Covariate("day", (0, 9))) for name in ("mass", "eggs", "channel_2")]
    variables = (latent("rate", (0, 1)), setting("warmth", (0, 1)), *outputs)
    Store(folder := tmp_path_factory.mktemp("clutch")).publish(*random_card_and_weights(variables, {}))
    with amortix.local(folder, device="cpu") as client:
        yield client.model("random")


FRAME = pd.DataFrame({"day": [0, 1], "mass": [0.5, 1.0], "eggs": [1.0, 2.0], "warmth": 0.5})


@pytest.mark.parametrize(
    ("name", "column"),
    [("eggs", "Eggs"), ("eggs", "egg"), ("eggs", " eggs"), ("eggs", "EGGS (n)"), ("warmth", "Warmth [C]")],
)
def test_a_column_that_is_nearly_a_missing_name_is_refused(clutch, name, column):
    with pytest.raises(amortix.InvalidInput, match=re.escape(f"has a column {column!r}")) as caught:
        clutch.condition(FRAME.rename(columns={name: column}))
    assert caught.value.field == name


def test_other_columns_change_nothing(clutch):
    def mean(frame, **named):
        return clutch.condition(frame, **named).summary()["rate"].mean

    without = FRAME.drop(columns="eggs")
    assert mean(FRAME.assign(Eggs=7, egg=7)) == mean(FRAME)
    assert mean(without.assign(eggs_sd=7, legs=7, channel_3=7).rename(columns={"legs": 0})) == mean(without)
    assert mean(without.assign(Eggs=7), eggs=([0, 1], [1.0, 2.0])) == mean(FRAME)


def test_probs_by_number_are_told_how_to_state_a_prior_on_a_count(post):
    with pytest.raises(amortix.InvalidInput, match="rv_discrete"):
        post.condition(rate=amortix.Prior(probs={4: 1, 5: 1}))
