"""Days from any origin, totals over periods, and the window of values around a day, on random weights."""

import numpy as np
import pytest
import torch
from random_models import encode, mixtures_of, random_card_and_weights

from amortix import Covariate, InvalidInput, data, setting, simulator
from amortix.spec.wire import Query, Token
from amortix_model.arrays.namespace import NUMPY
from amortix_model.encoding import layout as col
from amortix_model.inference import joint
from amortix_model.inference.model import Model
from amortix_model.loading import load_model, load_module
from amortix_model.runtime.base import finish
from amortix_model.runtime.device import DeviceRunner

DAY = Covariate("day", unit="days", span=100, reach=(2, 20))
PERIOD = setting("period", labels=["1", "7"])
SALES = (data("sales", (0, 999), at=DAY, count=True, covers="period"), data("mood", (-9, 9), at=DAY), PERIOD)
CARD, WEIGHTS = random_card_and_weights(SALES, {"sales": (2.0, 1.0)}, window=(1, 2, 7), period=7.0, neighbours=1)
MODEL = load_model(CARD, WEIGHTS)
MODULE = load_module(CARD, WEIGHTS)


def sales(days, *more):
    return [*(Token("sales", float(day), float(3 + i * i % 7)) for i, day in enumerate(days)), *more]


def answer(tokens, days):
    [encoded] = encode(MODEL, tokens)
    asked = MODEL.reader.queries([Query("mood", float(day)) for day in days], encoded.context)
    return mixtures_of(MODEL.marginals([encoded], [asked]))


@pytest.mark.parametrize("origin", [-40, 0.25, 738_000])
def test_the_origin_changes_no_answer(origin):
    days, asked = np.array([0, 1, 2, 5, 9, 100]), np.array([-2, 4, 120])
    np.testing.assert_array_equal(answer(sales(days + origin), asked + origin), answer(sales(days), asked))


def test_a_question_is_of_the_nearest_day():
    np.testing.assert_array_equal(answer(sales([0, 1, 2]), [3.6]), answer(sales([0, 1, 2]), [4]))


def test_a_period_follows_the_spacing_until_it_is_stated():
    reader = MODEL.reader
    weekly = reader.context(sales([3, 10, 24]))
    assert weekly.key == reader.context(sales([3, 10, 24], Token("period", value=7))).key
    daily = reader.context(sales([3, 10, 24], Token("period", value="1")))
    assert daily.key == reader.context([Token("period", value=1.0)], weekly).key != weekly.key
    assert reader.context(sales([4]), weekly).beliefs.known[2] == 0
    for daily_counts in (sales([0, 1, 8, 9]), sales([0, 7, 14, 15, 16], Token("period", value=1))):
        assert reader.context(daily_counts).beliefs.known[2] == 0


@pytest.mark.parametrize(
    ("tokens", "asked", "cause"),
    [
        (sales([0, 1, 101]), 0, "up to 100 days apart"),
        (sales([0, 1, 2.5], Token("period", value=1)), 0, "count in whole days"),
        (sales([0, 1], Token("mood", 0.5, 0.0)), 0, "count in whole days, from any origin"),
        (sales([0, 1, 1]), 0, "given twice for day 1"),
        (sales([1, 2, 3], Token("period", value=7)), 0, "with period=7 they cannot lie at 1 and 2"),
        (sales([7, 14, 22]), 9, "cannot lie at 14 and 22"),
        (sales([0, 7, 14, 21, 22, 23, 24]), 0, "mixed: 7 days at day 0, and 1 elsewhere"),
        (sales([0, 1, 2, 9]), 0, "mixed: 7 days at day 9"),
        (sales([0, 1, 15, 22, 23]), 0, "mixed: 7 days at day 15"),
        (sales([0, 3, 6]), 0, "give the setting period, 1 or 7"),
        (sales([0, 3, 6], Token("period", value=3)), 0, "3 is no label of period; use one of 1, 7"),
        (sales([50, 51]), 72, "use a day from 48 to 71"),
    ],
)
def test_days_that_make_no_sense_are_refused(tokens, asked, cause):
    with pytest.raises(InvalidInput, match=cause):
        answer(tokens, [asked])


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Covariate("day", span=9), "span and reach together"),
        (lambda: Covariate("day", (0, 9), span=9, reach=(0, 1)), "leave out bounds"),
        (lambda: simulator(data("y", at=DAY, covers="period"), design=max)(max), "covers needs"),
        (lambda: simulator(data("y", at=[DAY, Covariate("x", (0, 1))]), design=max)(max), "the only one"),
        (lambda: simulator(data("y", at=DAY), design=max)(lambda day: day), "takes 1 or more"),
    ],
)
def test_a_declaration_is_checked(declare, cause):
    with pytest.raises(InvalidInput, match=cause):
        declare()


def test_a_window_holds_the_visible_values_of_each_stretch():
    rng = np.random.default_rng(0)
    days, var, stage = rng.integers(-95, -70, 60), rng.integers(2, size=60), rng.integers(4, size=60)
    values = rng.normal(size=60)
    tokens = np.zeros((1, 60, MODEL.layout.token_size), np.float32)
    tokens[0, :, [col.X, col.VAR, col.STAGE, col.VALUE]] = days / DAY.spread, var, stage, values
    told = MODULE.network.window(NUMPY, tokens, tokens).reshape(60, 2, -1)
    means, counts = told[..., :1] + np.sinh(told[..., 1:8] / 0.3) / 8, np.expm1(4 * told[..., 8:])
    for reader, own in np.ndindex(60, 2):
        lag = days - days[reader]
        for i, (low, high) in enumerate([(-7, -3), (-2, -2), (-1, -1), (0, 0), (1, 1), (2, 2), (3, 7)]):
            inside = values[(var == own) & (stage <= stage[reader]) & (low <= lag) & (lag <= high)]
            assert counts[reader, own, i] == pytest.approx(len(inside), abs=1e-4)
            assert not len(inside) or means[reader, own, i] == pytest.approx(inside.mean(), abs=1e-4)


def test_draws_with_a_window_are_the_same_on_every_runner_and_follow_the_density():
    queries = [Query(name, float(day)) for name in ("sales", "mood") for day in (3, 8, 9, 14)]
    draws = []
    for model in (Model(CARD, DeviceRunner(MODULE, torch.device("cpu"))), MODEL):
        [encoded] = encode(model, sales([0, 1, 2, 5, 7]))
        points = model.reader.queries(queries, encoded.context)
        draws.append(finish(joint.sample(model, encoded, points, 300, 0)))
    assert np.isclose(*draws, atol=2e-3).all(1).mean() >= 0.9
    order = joint.order_of(MODEL, encoded, points)
    targets = np.repeat(points[None], 300, 0)
    targets[..., col.POINT_VALUE] = draws[1]
    answers = MODEL.conditionals([encoded] * 300, list(targets[:, order]))
    jitter = np.random.default_rng(0).random(300 * 8)
    z = answers.normal_scores(targets[:, order, col.POINT_VALUE].ravel(), jitter)
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.07)
