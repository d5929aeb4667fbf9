import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import amortix

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (40, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1] + RNG.normal(0, 0.1, 40)
ASKED = np.array([[0.2, 0.9], [1.3, 0.5]])
units = st.tuples(st.floats(-30, 30).map(lambda power: 10**power), st.floats(-1e4, 1e4))


@pytest.fixture(scope="module")
def model(client):
    return client.model("regression")


@given(units, units, units)
def test_a_change_of_units_changes_nothing_else(model, first, second, response):
    (x_unit, x_shift), (unit, shift) = np.array([first, second]).T, response
    plain, scaled = model.condition(y=(X, Y)), model.condition(y=((X + x_shift) * x_unit, (Y + shift) * unit))
    moved = (ASKED + x_shift) * x_unit
    expected, found = plain.predict(y=ASKED), scaled.predict(y=moved)
    np.testing.assert_allclose(np.array(found.interval(0.9)) / unit - shift, expected.interval(0.9), atol=1e-4)
    np.testing.assert_allclose(found.sd / unit, expected.sd, rtol=1e-3)
    density = scaled.log_prob(y=(moved, (expected.mean + shift) * unit)).joint + 2 * np.log(unit)
    assert density == pytest.approx(plain.log_prob(y=(ASKED, expected.mean)).joint, abs=1e-3)
    assert scaled.fit.p_value == pytest.approx(plain.fit.p_value, rel=1e-2)


@pytest.mark.parametrize("value", [0.0, 5.0, -3e8])
def test_a_constant_is_predicted_as_itself(model, value):
    with pytest.warns(amortix.AmortixWarning, match="do not vary"):
        post = model.condition(y=(range(12), [value] * 12))
    assert post.fit.ok
    assert post.predict(y=[4.5, 14]).quantile(0.5) == pytest.approx([value] * 2, rel=1e-3, abs=1e-3)


def test_with_512_points_and_four_inputs_it_is_close_to_the_true_distribution(model):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 100, (912, 4))
    mean = 3 * np.sin(x[:, 0] / 20) + x[:, 2] / 30
    y = rng.normal(mean, 0.5)
    post = model.condition(y=(x[:512], y[:512]))
    low, high = post.predict(y=x[512:]).interval(0.9)
    assert 0.85 <= np.mean((low <= y[512:]) & (y[512:] <= high)) <= 0.95
    oracle = stats.norm.logpdf(y, mean, 0.5)[512:640].mean()
    assert post.log_prob(y=(x[512:640], y[512:640])).marginals.mean() > oracle - 0.15


@pytest.mark.parametrize(("points", "period"), [(60, 12.0), (90, 27.3), (400, 5.1)])
def test_a_cycle_on_a_trend_is_continued(model, points, period):
    rng = np.random.default_rng(2)
    errors, covered = [], []
    for _ in range(6):
        time = np.arange(points * 5 // 4)
        curve = 2 * np.sin(2 * np.pi * (time / period + rng.random())) + 3 * time / points
        y = rng.normal(curve, 0.2)
        forecast = model.condition(y=(time[:points], y[:points])).predict(y=time[points:])
        low, high = forecast.interval(0.9)
        errors.append(forecast.mean - curve[points:])
        covered.append((low <= y[points:]) & (y[points:] <= high))
    assert np.sqrt(np.mean(np.square(errors))) < 0.2
    assert 0.82 < np.mean(covered) < 0.98


def test_forecasts_of_a_cycle_on_a_growing_trend_cover_and_agree_on_every_route(model):
    rng = np.random.default_rng(3)
    time = np.arange(100)
    covered = []
    for _ in range(12):
        y = rng.normal(2 * np.sin(2 * np.pi * (time / 12 + rng.random())) + 5 * np.exp(2 * time / 80), 0.2)
        post = model.condition(y=(time[:80], y[:80]))
        low, high = post.predict(y=time[80:]).interval(0.9)
        covered.append((low <= y[80:]) & (y[80:] <= high))
    assert np.mean(covered) > 0.85
    drawn = post.sample(2000, y=[40.5, 99], seed=0)["y"]
    low, high = post.predict(y=[40.5, 99]).interval(0.8)
    assert ((low < drawn) & (drawn < high)).mean(0) == pytest.approx([0.8, 0.8], abs=0.04)
    density = post.log_prob(y=([99], [high[1]]))
    assert density.joint == pytest.approx(density.marginals[0], abs=1e-3)


def test_a_curve_of_128_points_is_drawn_jointly(model):
    x = np.linspace(0, 1, 15)
    curves = model.condition(y=(x, np.exp(2 * x))).sample(300, seed=0, y=np.linspace(0, 1.5, 128))["y"]
    assert stats.spearmanr(curves[:, -1], curves[:, -3]).statistic > 0.9
