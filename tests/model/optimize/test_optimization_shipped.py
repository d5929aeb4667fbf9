"""What the shipped `optimize` and `bo1d` find, on functions whose optimum is known."""

from functools import partial

import numpy as np
import optuna
import pytest
from pages import run_page

import amortix
from amortix.optuna import AmortixSampler
from amortix_model.optimize import bo1d
from benchmarks.objectives import DEVELOPMENT
from benchmarks.optimization import METHODS, good_prior, ours, wrong_prior
from benchmarks.optimizers import random_search
from benchmarks.regret import run

CAMEL, LEVY = DEVELOPMENT["Six-hump camel"], DEVELOPMENT["Levy 3-D"]
pytestmark = pytest.mark.filterwarnings("ignore::amortix.PoorFitWarning", "ignore::amortix.AtBoundWarning")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with amortix.local(tmp_path_factory.mktemp("no-models"), "cpu") as here:
        yield here


def median_regret(optimizer, objective, evaluations, seeds=5):
    return np.median(run(optimizer, objective, seeds, evaluations=evaluations).regret[:, -1])


@pytest.mark.parametrize("method", METHODS)
def test_each_method_is_far_better_than_chance(client, method):
    found = median_regret(partial(ours, client=client, method=method), CAMEL, 35, seeds=3)
    assert found < 0.2 * median_regret(random_search, CAMEL, 35, seeds=100)


def test_a_good_prior_speeds_the_search_and_a_wrong_one_is_overcome(client):
    def regret(objective, prior, evaluations, seeds):
        stated = prior and partial(prior, objective)
        return median_regret(partial(ours, client=client, prior=stated), objective, evaluations, seeds)

    assert regret(LEVY, good_prior, 6, 15) < 0.7 * regret(LEVY, None, 6, 15)
    assert regret(CAMEL, wrong_prior, 40, 3) < 0.05


def test_the_posterior_of_a_maximum_is_in_the_users_units_and_overrules_a_wrong_prior(client):
    x = np.random.default_rng(0).uniform([20, 0], [90, 1e-3], (40, 2))
    y = 5000 - (x[:, 0] - 70) ** 2 - 3e9 * (x[:, 1] - 4e-4) ** 2
    post = client.model("optimize").condition(y=(x, y), bounds=[(20, 90), (0, 1e-3)], goal="maximize")
    for each in (post, post.condition(x_opt=[amortix.Prior(mean=30, sd=2), None])):
        summary = each.summary(0.99)
        for name, truth, error in (("x_opt[0]", 70, 5), ("x_opt[1]", 4e-4, 1e-4), ("y_opt", 5000, 150)):
            assert summary[name].low < truth < summary[name].high
            assert summary[name].median == pytest.approx(truth, abs=error)


@pytest.mark.parametrize(
    "penalties", [[-1e6], [-50], [-1e40], [-1e6] * 15, -np.geomspace(1e4, 1e9, 12), -np.geomspace(1, 1e12, 5)]
)
@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_penalties_do_not_move_the_optimums_value(client, penalties, goal, sign):
    x = np.random.default_rng(1).random((9 + len(penalties), 2))
    x = x[np.argsort(np.square(x - 0.4).sum(1))]
    y = np.r_[-np.square(x[:9] - 0.4).sum(1), penalties]
    post = client.model("optimize").condition(y=(x, sign * y), bounds=[(0, 1)] * 2, goal=goal)
    low, median, high = np.quantile(sign * post.sample(2000, seed=0)["y_opt"], [0.05, 0.5, 0.95])
    spread = np.ptp(y[:9])
    assert y[0] - 0.3 * spread < low < median < spread
    assert high < 5 * spread


def test_the_optimum_is_no_worse_than_a_result_far_better_than_the_others(client):
    rng = np.random.default_rng(0)
    y = np.r_[1e6, rng.uniform(-0.2, 0, 9)]
    post = client.model("optimize").condition(y=(rng.random((10, 2)), y), bounds=[(0, 1)] * 2, goal="maximize")
    assert post.summary()["y_opt"].low > 0.95e6


def test_six_inputs_are_searched_far_better_than_by_chance(client):
    objective = DEVELOPMENT["Styblinski-Tang 6-D"]
    found = median_regret(partial(ours, client=client), objective, 50, seeds=1)
    assert found < 0.8 * median_regret(random_search, objective, 50, seeds=30)


def test_the_search_leaves_a_region_that_fails(client):
    def fragile(x):
        return None if x[0] > 0.6 else (x[0] - 0.5) ** 2 + (x[1] - 0.3) ** 2

    found = [amortix.minimize(fragile, [(0, 1)] * 2, 30, client=client, seed=seed) for seed in range(3)]
    assert np.median([each.value for each in found]) < 1e-3
    assert np.mean([np.isnan(each.optimizer.values[10:]) for each in found]) < 0.25


def test_batches_find_the_optimum_too(client):
    optimizer = amortix.Optimizer([(-5, 5), (0, 100)], client=client, seed=0)
    for _ in range(7):
        batch = optimizer.ask(5)
        optimizer.tell(batch, (batch[:, 0] - 1) ** 2 + (batch[:, 1] / 10 - 8) ** 2)
    assert optimizer.best[1] < 0.05


def test_bo1d_finds_the_minimum_of_its_own_functions(client):
    rng, model, misses = np.random.default_rng(0), client.model("bo1d"), []
    for seed, x_opt in enumerate(rng.uniform(-1, 1, 41)):
        function = bo1d.draw_functions(np.array([[x_opt]]), np.array([[-0.5]]), rng)
        post = model.condition()
        for step in range(12):
            x = post.suggest(seed=100 * seed + step).x
            post = post.condition(y=(x, function(x[None])[0]))
        misses.append(abs(post.summary()["x_opt"].median - x_opt))
    assert np.median(misses) < 0.05


def test_an_optuna_study_is_maximized(client):
    def objective(trial):
        rate, layers = trial.suggest_float("rate", 1e-6, 1, log=True), trial.suggest_int("layers", 1, 20)
        return -((np.log10(rate) + 2) ** 2) - (layers - 13) ** 2 / 10

    study = optuna.create_study(direction="maximize", sampler=AmortixSampler(seed=0, client=client))
    study.optimize(objective, 25)
    assert study.best_value > -0.15


def test_the_manual_runs(tmp_path, server):
    assert '"suggestions"' in run_page("docs/how-to/optimization.md", tmp_path, server.url)
