"""The shipped weights against their cards and against exact answers, so that stale or damaged weights fail."""

import json
import math

import numpy as np
import pytest
from paths import ROOT
from processes import call_amortix

from amortix_model.evaluation.quality import evaluate
from amortix_model.simulations.sources import Fresh
from amortix_model.store import SHIPPED_FOLDER
from amortix_model.tasks import SHIPPED
from amortix_model.training.config import migrated, read_settings, to_config
from benchmarks import accuracy, buffer, outbreaks

RECIPES = ROOT / "recipes"


@pytest.mark.parametrize("name", SHIPPED)
def test_a_model_is_of_its_task_and_recipe_and_is_small(registry, name):
    card, task = registry.card(name), SHIPPED[name]
    assert (card.variables, card.limits) == (task.schema.variables, task.schema.limits)
    assert to_config(migrated(card.training.config)) == to_config(read_settings(RECIPES / f"{name}.yaml"))
    assert (SHIPPED_FOLDER / name / card.version / "weights.safetensors").stat().st_size < 2.1e6


@pytest.mark.parametrize("name", SHIPPED)
def test_a_model_is_as_good_as_its_card_says(registry, name):
    card, task, count = registry.card(name), SHIPPED[name], 400
    found = evaluate(registry.load(card, "cpu"), Fresh(task), task, count, seed=1)
    assert card.quality.calibrated
    assert found.calibrated
    assert found.false_alarms < 0.03
    for variable, stated in card.quality.variables.items():
        # Log densities scatter by 1 to 4 nats from case to case.
        spread = 4 if name == "epidemic" else 1.5
        if variable == "cases":  # They scatter by 3.7, and only a third of the cases score one.
            spread = 6
        assert found.variables[variable].log_density > stated.log_density - 3 * spread / math.sqrt(count)
    if task.log_likelihood:
        assert found.joint.kl < 2 * card.quality.joint.kl + 0.01


@pytest.mark.parametrize(
    ("name", "target"), [("gaussian", (0.0111, 0.0023)), ("sir", (0.0256, 0.0089)), ("gp1d", (0.115, 0.182))]
)
def test_marginals_are_close_to_the_exact_ones(client, name, target):
    np.testing.assert_array_less(accuracy.divergences(client, name, accuracy.seeded_cases(name, 60)), target)


@pytest.mark.parametrize("name", ["sir", "gp1d"])
def test_the_buffer_keeps_what_encoding_again_gains(registry, name):
    through_buffer, encoding_again = buffer.gains(registry.load(registry.card(name), "cpu"), 150, with_latents=True)
    assert through_buffer.mean() > 0.97 * encoding_again.mean() > 0


@pytest.fixture(scope="module")
def flu(client):
    return outbreaks.flu(client)


def test_the_1978_influenza_posterior_has_the_exact_means(flu):
    published = {"beta": (1.894, 0.123), "gamma": (0.521, 0.040), "R0": (3.66, 0.41)}
    for name, (mean, _, exact_mean, exact_sd) in flu.items():
        assert (exact_mean, exact_sd) == pytest.approx(published[name], rel=0.03)
        assert abs(mean - exact_mean) < 0.5 * exact_sd


def test_the_1978_influenza_posterior_has_the_exact_widths(flu):
    for _, sd, _, exact_sd in flu.values():
        assert 0.75 < sd / exact_sd < 1.4


@pytest.mark.parametrize("size", outbreaks.POPULATIONS)
@pytest.mark.parametrize("length", outbreaks.DAYS)
def test_intervals_cover_simulated_outbreaks(client, size, length):
    # 87 to 93%, over the four latents together; the benchmark has enough cases to show each alone.
    covered = outbreaks.coverage(client, outbreaks.POPULATIONS[size], outbreaks.DAYS[length], 500, seed=1)
    assert covered.mean() == pytest.approx(0.9, abs=0.03)


def test_evaluate_prints_a_table_and_draws_a_figure(tmp_path):
    figure = tmp_path / "ranks.png"
    printed = call_amortix("evaluate", "gaussian", "--simulations", 100, "--plot", figure, "--models", tmp_path)
    assert "log_sigma" in printed.stdout
    assert "KL from exact" in printed.stdout
    assert figure.read_bytes().startswith(b"\x89PNG")
    as_json = call_amortix("evaluate", "gaussian", "--simulations", 100, "--json", "--models", tmp_path)
    assert sum(json.loads(as_json.stdout)["variables"]["y"]["ranks"]) == 100


def test_evaluate_refuses_a_figure_that_it_could_not_save(tmp_path):
    for figure, cause in (("ranks.txt", "ends in .png"), ("nowhere/ranks.png", "no folder")):
        refused = call_amortix("evaluate", "gaussian", "--plot", tmp_path / figure, "--models", tmp_path)
        assert cause in refused.stderr


def test_an_overconfident_model_is_found_out(registry):
    card = registry.card("gaussian")
    model = registry.load(card, "cpu")
    weights, count = model.runner.graphs.weights, card.network["components"]
    weights["head.out.bias"][2 * count : 3 * count] -= 1.0
    assert not evaluate(model, Fresh(SHIPPED["gaussian"]), simulations=300).calibrated
