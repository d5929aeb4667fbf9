"""`incidence`: its process against the renewal equation, and its weights on outbreaks that they never learned from."""

import runpy
import sys

import numpy as np
import pytest
from paths import ROOT
from scipy import stats

from amortix import InvalidInput, PoorFitWarning
from amortix.spec.running_totals import evidence_of_total
from amortix_model.tasks import renewal
from benchmarks import incidence as benchmark

GENERATION = {"generation_mean": 6, "generation_sd": 3}


def euler_lotka(growth, mean=6, sd=3):
    """The R at which cases grow at this rate, for a gamma generation time (Wallinga and Lipsitch 2007)."""
    return (1 + growth * sd**2 / mean) ** (mean / sd) ** 2


@pytest.fixture(scope="module")
def model(client):
    return client.model("incidence")


@pytest.mark.parametrize(("mean", "sd"), [(2.5, 1), (3, 3), (5, 2), (15, 9), (25, 6)])
def test_generation_times_have_the_stated_mean_and_sd(mean, sd):
    weights = renewal.generation_weights(np.array([mean]), np.array([sd]))[:, 0]
    days = stats.rv_discrete(values=(1 + np.arange(len(weights)), weights))
    assert (days.mean(), days.std()) == pytest.approx((mean, sd), rel=0.025)  # What the simulator varies the mean by.


def test_infections_follow_the_renewal_equation():
    ones = np.ones(400)
    infections, r = renewal.outbreaks(6 * ones, 3 * ones, ones, 40, np.random.default_rng(0))
    weights = stats.gamma.pdf(np.arange(40, 0, -1), 4, scale=1.5)
    expected = r[-1] * (weights @ infections[-41:-1])
    ratios = (infections[-1] / expected.clip(min=1))[expected > 300]
    assert len(ratios) > 40
    assert np.median(ratios) == pytest.approx(1, abs=0.03)


def test_coris_estimator_finds_a_steady_r():
    assert benchmark.cori(1e4 * np.exp(0.05 * np.arange(60)), 6, 3)[1, -1] == pytest.approx(euler_lotka(0.05), rel=0.01)


@pytest.mark.parametrize("period", [1, 7])
def test_intervals_cover_and_beat_coris_estimator_on_other_simulators(model, period):
    figures = np.concatenate([benchmark.measure(model, name, period, 12) for name in benchmark.SIMULATORS])
    error, _, coris_error, covered, *_ = figures.mean(0)
    assert 0.85 <= covered <= 0.95
    assert error <= 0.7 * coris_error


@pytest.mark.parametrize("period", [1, 7])
@pytest.mark.parametrize("growth", [-0.05, 0.126])
def test_steady_growth_gives_its_r_and_goes_on(model, growth, period):
    days = np.arange(period - 1, 63, period)
    cases = np.random.default_rng(0).poisson(800 * np.exp(growth * (np.arange(63) - 35))).reshape(-1, period).sum(1)
    seen = days < 56
    post = model.condition(cases=(days[seen] + 20_000, cases[seen]), **GENERATION)
    assert post.fit.ok
    assert post.predict(reproduction=[20_025, 20_040]).quantile(0.5) == pytest.approx(euler_lotka(growth), rel=0.06)
    assert post.predict(cases=[20_062]).quantile(0.5) == pytest.approx(cases[-1], rel=0.25)


def test_missing_days_are_not_zeros(model):
    days = np.arange(70)
    cases = np.random.default_rng(0).poisson(100, 70)
    missing, zero = (
        model.condition(cases=given, **GENERATION).predict(reproduction=[62]).quantile(0.5)[0]
        for given in ((days[(days < 50) | (days > 65)], cases[(days < 50) | (days > 65)]), (days, cases * (days < 50)))
    )
    assert missing == pytest.approx(1, abs=0.08)
    assert zero < 0.6


def test_a_weekday_pattern_is_forecast_and_leaves_r_alone(model):
    pattern = np.array([1.4, 1.2, 1.2, 1.1, 1.1, 0.6, 0.4])
    cases = np.random.default_rng(0).poisson(300 * np.tile(pattern, 8))
    post = model.condition(cases=(range(56), cases), **GENERATION)
    assert post.predict(cases=range(56, 63)).quantile(0.5) == pytest.approx(300 * pattern, rel=0.15)
    assert post.predict(reproduction=range(35, 42)).quantile(0.5) == pytest.approx(1, abs=0.05)


def test_a_draw_with_a_higher_r_has_more_cases(model):
    post = model.condition(model.card.example)
    draws = post.sample(300, reproduction=[40, 41], cases=[49], seed=0)
    assert stats.spearmanr(*draws["reproduction"].T).statistic > 0.8
    assert stats.spearmanr(draws["reproduction"][:, 1], draws["cases"][:, 0]).statistic > 0.5
    np.testing.assert_allclose(
        np.median(draws["reproduction"], 0), post.predict(reproduction=[40, 41]).quantile(0.5), rtol=0.06
    )


def test_week_numbers_and_other_periods_are_refused(model):
    with pytest.raises(InvalidInput, match="as in 7, 14, 21"):
        model.condition(cases=([1, 2, 3], [5, 9, 20]), period=7, **GENERATION)
    with pytest.raises(InvalidInput, match="use one of 1, 7"):
        model.condition(cases=([14, 28], [5, 9]), period=14, **GENERATION)


def test_the_example(shared, monkeypatch, capsys, tmp_path):
    files = [str(shared / "data" / name) for name in ("zika_girardot_2015.csv", "ebola_kikwit_1995.csv")]
    monkeypatch.setenv("AMORTIX_MODELS", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["example", *files])
    runpy.run_path(str(ROOT / "examples" / "reproduction_number.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "292 cases on 139 of 192 days" in printed
    r = {line.split()[0]: float(line.split()[3]) for line in printed.splitlines() if " R = " in line}
    assert min(r["2015-11-02"], r["1995-04-28"]) > 1.5
    assert max(r["2015-12-14"], r["1995-06-09"]) < 0.8


def test_running_totals_are_told_from_new_cases_on_other_simulators():
    for period, length, caught in ((1, 42, 0.75), (7, 16, 0.6)):
        new, totals = benchmark.taken_for_totals(period, length, 10)
        assert new == 0
        assert totals >= caught


@pytest.mark.parametrize("kind", ["plain", "large and noisy", "seen from midway", "no weekends", "corrected", "gaps"])
def test_a_running_total_fails_the_fit_check_by_name(model, kind):
    days = np.arange(42)
    new = np.random.default_rng(0).negative_binomial(30, 30 / (5030 if kind == "large and noisy" else 85), 42)
    total = np.cumsum(new * (days % 7 < 5 if kind == "no weekends" else 1)) + 1000 * (kind == "seen from midway")
    total[30:] -= 90 * (kind == "corrected")
    seen = (days % 5 != 2) | (kind != "gaps")
    with pytest.warns(PoorFitWarning, match="running total"):
        post = model.condition(cases=(days[seen], total[seen]), **GENERATION)
    assert not post.fit.ok


@pytest.mark.parametrize("growth", [0.03, 0.1, 0.3])
def test_clean_growth_that_never_falls_is_no_running_total(growth):
    days = np.arange(30.0)
    for start in (3, 3000):
        mean = start * np.exp(growth * days)
        for counts in (mean.round(), *np.random.default_rng(0).poisson(mean, (5, 30))):
            assert evidence_of_total(days, counts) < 0
