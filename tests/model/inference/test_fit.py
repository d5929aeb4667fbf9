"""Data that a model could not have produced get an answer that says so."""

import numpy as np
import pytest
from questions import FLU, ask, series
from scipy import stats
from trial_simulators import assay

import amortix
from amortix_model.encoding import layout as col
from amortix_model.evaluation.fit_calibration import _HardCases, fit_leeway
from amortix_model.inference.contrasts import least_contrast
from amortix_model.inference.fit import EXTREME, SCORE, adjusted, leeway_at, surprise
from amortix_model.simulations.sources import Fresh
from benchmarks.fit_check import long_outbreak, noisy_repeats, two_waves
from benchmarks.outbreaks import IN_BED, exact_scores


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


@pytest.mark.parametrize(
    ("model", "context"),
    [
        ("sir", series("y", range(14), np.array(FLU) / 763)),
        ("gaussian", [{"var": "y", "value": value} for value in (4.1, 3.8, 4.4, 4.0, 3.7, 4.2)]),
        (
            "gaussian",
            [{"var": "mu", "prior": {"mean": -1, "sd": 0.05}}, *({"var": "y", "value": 1 + i / 50} for i in range(30))],
        ),
        *(("gp1d", noisy_repeats(np.random.default_rng(seed))) for seed in range(3)),
        *(("epidemic", two_waves(np.random.default_rng(seed))) for seed in range(3)),
    ],
)
def test_a_misfit_is_caught_on_every_route(http, model, context):
    query = {"var": context[-1]["var"], "x": context[-1].get("x")}
    for route, more in [
        ("condition", {}),
        ("predict", {"queries": [query]}),
        ("sample", {"queries": [query], "n": 1}),
        ("log_prob", {"targets": context[-1:]}),
    ]:
        reply = ask(http, model, route, context=context, **more)
        assert not reply["fit"]["ok"]
        assert reply["fit"]["p_value"] < 0.01
        assert "poor_fit" in codes(reply)


EXAMPLE_BOUNDS = {"optimize": [[0, 1], [0, 1]]}


def test_every_example_fits_without_warnings(http):
    for card in http.get("/v1/models").json()["models"]:
        reply = ask(http, card["name"], "condition", context=card["example"], bounds=EXAMPLE_BOUNDS.get(card["name"]))
        assert (reply["fit"]["ok"], reply["warnings"]) == (True, [])


@pytest.mark.parametrize("prior_sd", [None, 0.03])
def test_false_alarms_are_about_one_in_a_hundred_under_any_prior(http, prior_sd):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(800):
        centre = rng.uniform(-1, 1)
        mu, sigma = (
            rng.normal(centre, prior_sd) if prior_sd else rng.uniform(-1.5, 1.5),
            stats.loguniform.rvs(0.15, 1.25, random_state=rng),
        )
        context = [{"var": "y", "value": value} for value in rng.normal(mu, sigma, rng.integers(1, 40)).tolist()]
        context += [{"var": "mu", "prior": {"mean": centre, "sd": prior_sd}}] if prior_sd else []
        p_values.append(ask(http, "gaussian", "condition", context=context)["fit"]["p_value"])
    assert 0.002 <= np.mean(np.array(p_values) < 0.01) <= 0.022
    assert 0.07 <= np.mean(np.array(p_values) < 0.1) <= 0.13


@pytest.mark.parametrize("count", [1, 5, 14, 100])
def test_the_raw_score_is_nearly_a_p_value_on_independent_normals_far_into_the_tail(count):
    scores = surprise(np.random.default_rng(0).normal(size=(100_000, count)), np.full(100_000, count))
    assert 0.003 < np.mean(scores > -np.log(0.01)) < 0.02
    assert np.mean(scores > -np.log(1e-4)) < 2.5e-4


def records_with_a_coarse_corner(count, rng):
    """Exact scores, but up to ten times too large where the first two of six traits are both high."""
    traits = rng.random((count, 6)) * [1, 100, 1, 1, 1, 0]
    coarseness = np.exp(8 * (traits[:, 0] + traits[:, 1] / 100 - 2))
    return np.c_[rng.exponential(1 + 9 * coarseness), np.zeros((count, 2)), traits], coarseness > 0.1


def test_the_leeway_evens_out_false_alarms_and_excuses_no_extreme_value():
    rng = np.random.default_rng(0)
    known, _ = records_with_a_coarse_corner(12_000, rng)
    leeway, scores = fit_leeway(known, SCORE)
    records, corner = records_with_a_coarse_corner(200_000, rng)
    assert np.mean(records[corner, SCORE] > np.quantile(known[:, SCORE], 0.99)) > 0.1
    leeways, limit = leeway_at(leeway, records), np.quantile(scores, 0.99)
    alarms = adjusted(records, SCORE, leeways) > limit
    assert 0.002 < alarms[corner].mean() < 0.025
    assert 0.007 < alarms[~corner].mean() < 0.013
    assert leeway_at(leeway, rng.normal(0, 1e3, (1000, 9))).max() < 2 * leeways.max()
    records[:, [SCORE, EXTREME]] = 8.0
    assert (adjusted(records, SCORE, leeways) > limit).all()


@pytest.mark.parametrize("count", [300, 4000])
def test_traits_that_tell_nothing_give_no_leeway(count):
    rng = np.random.default_rng(0)
    assert not fit_leeway(np.c_[rng.exponential(size=count), rng.random((count, 20))], SCORE)[0]


def test_further_simulations_come_from_where_the_leeway_is_high():
    rng, source, sizes = np.random.default_rng(0), Fresh(assay), np.full(400, 4)
    var = col.Layout(assay.schema.variables).parameters
    parameters = source.draw(sizes, sizes, 4, rng).parameters[:, var]
    hard = _HardCases(source, var, parameters, np.where(parameters[:, 0] > 1.4, 5, 1.1))
    assert np.mean(hard.draw(sizes, sizes, 4, rng).parameters[:, var[0]] > 1.4) > 0.7


def test_extreme_values_earn_no_leeway():
    records, _ = records_with_a_coarse_corner(4000, np.random.default_rng(0))
    records[:, EXTREME] = records[:, SCORE]
    assert not fit_leeway(records, SCORE)[0]


@pytest.mark.parametrize(
    ("change", "least", "most"),
    [
        (lambda z, first, dose, arm: z, 0.001, 0.02),
        (lambda z, first, dose, arm: z + 0.7 * first, 0.001, 0.02),
        (lambda z, first, dose, arm: z + 1.5 * first * (arm - 0.5), 0.95, 1),
        (lambda z, first, dose, arm: z + 2 * first * (abs(dose - 1) < 0.4), 0.95, 1),
        (lambda z, first, dose, arm: z * np.where(arm, 1.8, 0.6), 0.9, 1),
    ],
)
def test_a_contrast_is_between_conditions_and_not_a_lean_that_they_share(change, least, most):
    rng, shape = np.random.default_rng(0), (1500, 130)
    layout = col.Layout(assay.schema.variables)
    first, dose, arm = np.arange(130) % 2 + np.zeros(shape), rng.uniform(0, 2, shape), rng.integers(2, size=shape)
    points = np.stack([np.where(first, *layout.data), dose, dose, dose, arm], -1)
    real = np.arange(130) < rng.integers(110, 131, (1500, 1))
    p_values = least_contrast(layout, change(rng.normal(size=shape), first, dose, arm) * real, points, real)
    assert least <= np.mean(p_values < 0.01) <= most


def test_epidemic_passes_its_longest_and_most_precise_series(http):
    contexts = (long_outbreak(1e7, 900, np.random.default_rng(seed)) for seed in range(2000, 2150))
    assert np.mean([not ask(http, "epidemic", "condition", context=each)["fit"]["ok"] for each in contexts]) < 0.025


def test_the_influenza_counts_are_as_odd_as_exact_predictions_find_them(client):
    exact = np.exp(-surprise(exact_scores()[None], np.array([len(IN_BED)]))[0])
    post = client.model("epidemic").condition(infected=(range(len(IN_BED)), IN_BED), population=763)
    assert exact / 2 < post.fit.p_value < 2 * exact < 0.04


def test_a_posterior_against_a_bound_is_reported_unless_the_prior_put_it_there(http):
    beyond = [{"var": "y", "value": value} for value in np.random.default_rng(0).normal(1.65, 0.25, 30).tolist()]
    [warning] = [w for w in ask(http, "gaussian", "condition", context=beyond)["warnings"] if w["code"] == "at_bound"]
    assert "mu piles up against its upper bound, 1.5" in warning["message"]
    believed = [{"var": "mu", "prior": {"mean": 1.46, "sd": 0.02}}, {"var": "y", "value": 1.4}]
    assert codes(ask(http, "gaussian", "condition", context=believed)) == []


def test_the_sdk_makes_both_hard_to_miss(client):
    with pytest.warns(amortix.AmortixWarning) as caught:
        post = client.model("gaussian").condition(y=np.random.default_rng(0).normal(2.2, 0.2, 30))
    assert {warning.category for warning in caught} == {amortix.PoorFitWarning, amortix.AtBoundWarning}
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.warns(amortix.AmortixWarning):
        results = [post, post.summary(), post.predict("y"), post.sample(5), post.log_prob(mu=1)]
    for result in results:
        assert not result.fit.ok
        assert "do not trust" in repr(result)
