"""What a new user gets wrong is told before training, with what came, what was expected and the fix."""

import math
import warnings
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import amortix
from amortix import Covariate, data, latent, simulator, trials, vector
from amortix.simulate.dry_run import dry_run

GROWTH = latent("rate", (0.1, 2)), data("size_od", at=Covariate("hour", values=range(8)))
CLINIC = latent("rate", (1, 9)), data("visits", count=True), data("share", (0, 1))
CHOICES = (
    latent("rate", (0, 2)),
    trials(data("rt"), data("key", labels=["l", "r"]), given=Covariate("cue", labels=["easy", "hard"]), most=50),
)
PARTS = vector(latent("w", (0, 1)), 4), vector(data("y"), 4)
Clinic = namedtuple("Clinic", "share visits")


def swapped(rate, rng):
    visits, share = rng.poisson(rate), rng.random()
    return share, visits


ONE_DRAW = [
    (GROWTH, lambda rte, hour: 0, "rte: .* it may take rate, hour, rng, size. Did you mean rate?"),
    (GROWTH, lambda theta: 0, "an argument of its own"),
    (GROWTH, lambda rate, seed: 0, "Name it rng"),
    (GROWTH, lambda rate, size_od: 0, "what the function returns"),
    (GROWTH, lambda hour, rates=1: 0, "rate: .* it takes hour, rates. Did you mean rates?"),
    (GROWTH, lambda rate, /: 0, "leave the / out"),
    (GROWTH, lambda rate, hour: rng.normal(rate * hour), "it uses rng, so add that"),  # noqa: F821
    (GROWTH, lambda rate, rng: rng.randn(8), "rng.standard_normal"),
    (GROWTH, lambda rate, hour: math.exp(hour), r"rate as one float, hour as an array of the shape \(8,\)"),
    (GROWTH, lambda rate: list(range(rate)), "count=True"),
    (GROWTH, lambda rate: np.ones(9), r"\(9,\); it must give \(8,\), .* Take the argument hour"),
    (GROWTH, lambda rate, hour: (hour, hour), r"\(2, 8\); .* Return only the values of size_od"),
    (CLINIC, lambda rate: np.ones(4), r"return visits, share, and it returned an array of the shape \(4,\)"),
    (CLINIC, lambda rate: {"visits": 1, "shares": 0}, "it returned visits, shares; rename shares to share"),
    (CLINIC, lambda rate: (0.5, 1), "0.5 does not work; .* declared order: visits, share"),
    (CLINIC, swapped, "returns share, visits, and its data are declared in the order visits, share"),
    (CLINIC, lambda rate: (1, 10 * rate), "100% of them lie outside the declared bounds, 0 to 1"),
    (CLINIC, lambda rate: (1, np.ones(5)), "For several values, declare a vector"),
    (CHOICES, lambda rate, cue: (cue, cue), "Words need labels=.* declared order: rt, key"),
    (CHOICES, lambda rate, cue: (rate, "l"), "one value for each trial. Take the argument cue"),
]
MANY_DRAWS = [
    (GROWTH, lambda rate, hour: (rate * hour).T, r"\(8, 64\); it must give \(64, 8\), .* Transpose"),
    (GROWTH, lambda rate: rate[:, None] * np.ones(8), "latents come as columns already"),
    (GROWTH, lambda rate, hour: (rate * hour).sum(0), "Keep the axis of draws"),
    (GROWTH, lambda rate, hour: hour if rate > 1 else 0, r"rate as an array of the shape \(64, 1\).* np.where"),
    (GROWTH, lambda rate, hour, rng: rng.normal(rate + hour).cumsum(0), "depend on the other draws"),
    (GROWTH, lambda rate, hour, rng: rng.poisson(99 * (rate + 0 * hour) / rate.max()), "depend on the other draws"),
    (PARTS, lambda w: w.T, r"its 4 parts, on the first axis, .* \(64, 4\); move them"),
]


@pytest.mark.parametrize(
    ("declared", "function", "words", "vectorized"),
    [*((*slip, False) for slip in ONE_DRAW), *((*slip, True) for slip in MANY_DRAWS)],
)
def test_a_slip_is_told_with_its_fix(declared, function, words, vectorized):
    with warnings.catch_warnings(action="ignore"), pytest.raises(amortix.AmortixError, match=words):
        dry_run(simulator(*declared, vectorized=vectorized)(function))


@pytest.mark.parametrize(
    ("declared", "function", "words"),
    [
        (GROWTH, lambda rate, hour: rate * hour, "take the argument rng and add their noise"),
        (GROWTH, lambda rate, hour, rng: rate * hour + rng.normal(0, 2, 8), "share their noise"),
        (CLINIC, lambda rate, rng: (rng.poisson(rate), rng.normal(rate / 9, 0.3)), "outside the declared bounds"),
        (GROWTH, lambda rate, rng, hours=range(1, 9): rng.normal(rate * hours), "hours is not .* Did you mean hour"),
        (
            CHOICES,
            lambda rate, cue, rng: (rng.normal(rate * (cue == "Easy")), np.full(cue.shape, "l")),
            "'Easy', .* mean easy",
        ),
        (
            CHOICES,
            lambda rate, cue, rng: (rng.normal(rate * (cue != 1)), np.full(cue.shape, "l")),
            "with 1, which it never is",
        ),
        (
            CHOICES,
            lambda rate, cue, rng: (rng.normal(rate * (cue[:] == "hardd")), np.full(cue.shape, "l")),
            "mean hard",
        ),
    ],
)
def test_what_may_be_meant_is_a_warning(declared, function, words):
    with pytest.warns(amortix.AmortixWarning, match=words):
        dry_run(simulator(*declared, vectorized=True)(function))


def test_labels_and_defaults_that_are_right_get_no_warning():
    @simulator(*GROWTH, latent("kind", labels=["fast", "slow"]), latent("lag", labels=["no", "yes"]))
    def growth(rate, kind, lag, rng, hours=range(8), hue=0.5, solver="stiff"):
        lag = ["no", "yes"].index(lag)
        speed = (kind in ("fast", "slow")) + (kind == "fast") + (lag == 1) + (solver == "stiff")
        return rng.normal(rate * speed * np.array(hours), hue)

    with warnings.catch_warnings(action="error"):
        dry_run(growth)
    growth.likelihood(lambda rate, kind, lag, size_od: 0.0 if kind in ("fast", "slwo") else -1.0)
    with pytest.warns(amortix.AmortixWarning, match="growth's likelihood, kind is compared with 'slwo'"):
        dry_run(growth)


def test_draws_that_shift_each_others_random_numbers_are_not_taken_to_mix():
    @simulator(*GROWTH, vectorized=True)
    def births(rate, size, rng):
        counts = np.full(size, 20)
        for hour in range(1, 8):
            counts[:, hour] = rng.poisson(counts[:, hour - 1] * rng.gamma(20 * rate[:, 0], 0.05) + 1)
        return counts

    with warnings.catch_warnings(action="error"):
        dry_run(births)
    assert births.simulate(500, progress=False)["size_od"][:, 1].mean() == pytest.approx(22, abs=2)


@pytest.mark.parametrize(
    "result",
    [[3, 0.5], Clinic(0.5, 3), pd.Series({"share": 0.5, "visits": 3}), pd.DataFrame({"share": [0.5], "visits": [3]})],
    ids=lambda result: type(result).__name__,
)
def test_outputs_that_have_names_are_read_by_them(result):
    made = simulator(*CLINIC)(lambda rate: result).simulate(2, progress=False)
    assert (made["visits"].tolist(), made["share"].tolist()) == ([3, 3], [0.5, 0.5])


def test_a_bare_decorator_is_told_to_declare():
    with pytest.raises(amortix.InvalidInput, match="given only the function"):
        simulator(swapped)
