"""A user's function, from its declaration to simulations."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, stats
from toy_simulators import hopeless, level

import amortix
from amortix import Covariate, InvalidInput, TrainingFailed, data, latent, setting, vector

TIME = Covariate("t", (0, 10))
RICH = [
    latent("rate", (0.1, 10), log=True),
    latent("kind", labels=["flat", "rising"]),
    latent("offset", (0, 4), count=True),
    vector(latent("w", (-1, 1)), 2),
    setting("dose", (1, 3)),
    data("y", at=TIME),
    data("n", at=TIME, count=True),
    data("sign", labels=["minus", "plus"]),
]


def rich(rate, kind, offset, w, dose, t):
    """Right both for one draw and for many."""
    y = dose * rate * t * (kind == "rising") + w[0] - w[1]
    return {"y": y, "n": np.floor(t) + offset, "sign": np.where(w[0] > 0, "plus", "minus")}


@pytest.mark.parametrize("vectorized", [False, True])
def test_every_kind_of_variable_reaches_the_function_and_comes_back(vectorized):
    dataset = amortix.simulator(*RICH, vectorized=vectorized)(rich).simulate(1000, progress=False)
    t = next(dataset.schema.series(dataset.rows))[2][..., 0]
    slope, w = dataset["dose"] * dataset["rate"] * dataset["kind"], dataset["w"]
    np.testing.assert_allclose(dataset["y"], slope[:, None] * t + (w[:, :1] - w[:, 1:]), atol=1e-12)
    np.testing.assert_array_equal(dataset["n"], np.floor(t) + dataset["offset"][:, None])
    np.testing.assert_array_equal(dataset["sign"], w[:, 0] > 0)
    assert stats.kstest(dataset["rate"], stats.loguniform(0.1, 10).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(dataset["offset"].astype(int), minlength=5)).pvalue > 1e-3


def test_times_suit_an_ode_solver():
    @amortix.simulator(latent("k", (0.1, 1)), data("y", at=TIME))
    def decay(k, t):
        return integrate.solve_ivp(lambda _, y: -k * y, (0, 10), [1.0], t_eval=t).y[0]

    dataset = decay.simulate(60, progress=False)
    t = next(dataset.schema.series(dataset.rows))[2][..., 0]
    np.testing.assert_allclose(dataset["y"], np.exp(-dataset["k"][:, None] * t), atol=2e-3)


@pytest.mark.parametrize("seed", [-1, 0.5, None])
def test_a_wrong_seed_is_refused_by_name(seed):
    line = amortix.simulator(latent("mu", (0, 1)), data("y"))(lambda mu, rng: rng.normal(mu))
    with pytest.raises(amortix.InvalidInput, match=r"seed: .* whole number"):
        line.simulate(5, seed=seed, progress=False)


def test_any_number_of_processes_gives_the_same_data_even_from_global_generators():
    @amortix.simulator(latent("mu", (0, 1)), data("y"), data("process"))
    def careless(mu, rng):
        return mu + rng.normal() + np.random.normal(), os.getpid()  # noqa: NPY002

    alone, together = (careless.simulate(55, seed=3, workers=n, progress=False) for n in (0, 2))
    np.testing.assert_array_equal(alone["y"], together["y"])
    assert set(alone["process"]) < set(together["process"])
    assert len(set(alone["y"]) | set(careless.simulate(55, seed=4, progress=False)["y"])) == 110


def test_failed_simulations_are_dropped_and_counted():
    @amortix.simulator(latent("a", (0, 1)), data("y", at=TIME))
    def fragile(a, t):
        return None if a < 0.1 else np.where(t == t[-1], np.inf if a < 0.3 else a, a)

    dataset = fragile.simulate(1000, progress=False)
    assert dataset["a"].min() >= 0.3 > dataset.rows[dataset.usable :, 0].max()
    assert (len(dataset), dataset.failed) == (1000, pytest.approx(300, abs=50))


def test_a_simulator_that_always_fails_is_given_up_at_once_with_examples():
    with pytest.raises(TrainingFailed, match=r"all 200 simulations of hopeless .* rate=1\.\d+; rate="):
        hopeless.simulate(10**9, workers=0, progress=False)


def test_an_exception_names_the_parameters():
    with pytest.raises(TrainingFailed, match=r"ZeroDivisionError.* for a=0\.\d+") as failure:
        amortix.simulator(latent("a", (0, 1)), data("y"))(lambda a: a / 0).simulate(5, progress=False)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("outputs", "function", "message"),
    [
        ([data("y")], lambda a, b: a, "b: the function takes this"),
        ([data("y", at=TIME)], lambda a: a, "t: this is declared"),
        ([data("y", at=Covariate("t"))], lambda a, t: t, "t: give the covariate's bounds"),
        ([data("y", at=TIME)], lambda a, t: t[:3], r"shape \(3,\); it must give \(64,\)"),
        ([data("y", count=True)], lambda a: a, r"whole numbers from 0 up \(it came from a="),
        ([data("y", log=True)], lambda a: 0.0, "above 0, or leave log=True out"),
        ([data("y", labels=["u", "v"])], lambda a: "w", "'w' is no label"),
        ([data("y"), data("z")], lambda a: a, "must return y, z"),
        ([vector(data("y"), 3)], lambda a: [a, a], "its 3 parts"),
        ([data("a")], lambda a: a, "declared twice"),
        ([], lambda a: a, "at least one data"),
        (["y"], lambda a: a, "is no variable"),
    ],
)
def test_mistakes_are_named(outputs, function, message):
    with pytest.raises(InvalidInput, match=message):
        amortix.simulator(latent("a", (0, 1)), *outputs)(function).simulate(5, progress=False)


def test_limits_follow_from_the_declaration():
    replicated = amortix.simulator(latent("mu", (0, 1)), data("y"))(lambda mu, size, rng: rng.normal(mu, 1, size))
    found = [(s.schema.limits.max_observations, s.schema.data[0].repeats) for s in (level, hopeless, replicated)]
    assert found == [(3, 1), (1, 1), (32, 0)]
    assert replicated.simulate(3, progress=False)["y"].shape == (3, 64)


def test_simulating_needs_no_torch_and_no_server_code(tmp_path):
    script = (
        "import sys, amortix\n"
        "f = amortix.simulator(amortix.latent('a', (0, 1)), amortix.data('y'))(lambda a: a)\n"
        "f.simulate(100).save('d'); assert len(amortix.Dataset.load('d')) == 100\n"
        "assert not {'torch', 'scipy', 'amortix_model', 'amortix_service'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_vector_returned_as_one_array_fills_its_parts(vectorized):
    declared = amortix.latent("m", (0, 1)), amortix.data("s"), amortix.vector(amortix.data("x"), 3), amortix.data("z")
    function = amortix.simulator(*declared, vectorized=vectorized)(lambda m: (-m, np.array([m, 2 * m, 3 * m]), 9 * m))
    made = function.simulate(20, workers=0, progress=False)
    np.testing.assert_allclose(np.c_[made["s"], made["x"], made["z"]], np.outer(made["m"], [-1, 1, 2, 3, 9]))
