"""Refusals in the terms that a Python user wrote."""

import pandas as pd
import pytest

import amortix

GENERATION = {"generation_mean": 5, "generation_sd": 2}
DATES = pd.date_range("2024-01-01", periods=4)
COUNTS = [3, 8, 26, 76]


@pytest.mark.parametrize(
    ("model", "given", "told"),
    [
        ("epidemic", {"infected": (range(4), COUNTS)}, r"population is needed; add population=\.\.\.$"),
        ("incidence", {"cases": (range(4), COUNTS), "period": 14, **GENERATION}, "^period: '14' is no label"),
        ("incidence", {"cases": (range(4), [3, None, -1, 5]), **GENERATION}, r"^cases\[2\]: -1 does not work"),
        ("sir", {"beta": amortix.Prior(mean=3, sd=0.1)}, r"^beta\.prior: "),
        ("sir", [{"var": "gamma", "value": 0.9}], r"^context\[0\]\.value: "),
        ("incidence", pd.DataFrame({"date": DATES, "cases": COUNTS}), "has date.* called day; turn dates into days"),
        *(
            ("regression", {"y": (dates, COUNTS)}, "^x of y: .*turn dates into days")
            for dates in (DATES, DATES.date, DATES.strftime("%Y-%m-%d"), DATES.tz_localize("UTC"), list(DATES))
        ),
    ],
)
def test_a_context_is_refused_in_the_users_names(client, model, given, told):
    with pytest.raises(amortix.InvalidInput, match=told):
        client.model(model).condition(given)


def test_a_question_too_far_ahead_is_told_the_reach(client):
    post = client.model("regression").condition(y=([0, 20, 40, 59], COUNTS))
    for ask in (post.predict, post.sample):
        with pytest.raises(
            amortix.InvalidInput, match=r"^y: x1 is 100; use a number from -29\.5 to 88\.5, as .* reach"
        ):
            ask(y=[100])
    assert len(post.predict(y=[-29.5, 88.5]).mean) == 2


def test_reversed_bounds_get_no_other_advice(client):
    with pytest.raises(amortix.InvalidInput, match=r"^bounds: .*low then high; got \(10\.0, 0\.0\)\n"):
        amortix.minimize(sum, bounds=[(10, 0)], evaluations=3, client=client)
