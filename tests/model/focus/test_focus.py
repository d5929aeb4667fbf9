"""One focused model of a wide prior and two modes, against the exact posterior."""

import asyncio
import warnings

import numpy as np
import pytest
from scipy import stats
from toy_simulators import TINY, level, one_thread
from typer.testing import CliRunner

import amortix
from amortix import data, latent, setting, vector
from amortix.simulate.dry_run import dry_run
from amortix_model.focus import training
from amortix_model.publishing.reevaluation import reevaluate
from amortix_service.cli import app
from amortix_service.engine.catalog import ModelRegistry

NOISE = 0.1
OBSERVED = {"y": [4.0, 1.0], "gain": 1.0}
CALLS = []


@amortix.simulator(
    latent("signed", (-10, 10)),
    latent("shift", prior=stats.norm(0, 5)),
    setting("gain", (0.5, 2)),
    vector(data("y"), 2),
    vectorized=True,
)
def folded(signed, shift, gain, rng):
    CALLS.append(len(signed))
    return rng.normal([gain * np.abs(signed), shift], NOISE)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("focused")


@pytest.fixture(scope="module")
def model(store):
    folded.prepare()
    CALLS.clear()
    dry_run(folded)
    in_dry_run = sum(CALLS)
    CALLS.clear()
    with one_thread(), amortix.local(store, device="cpu") as client:
        trained = client.train(folded, focus=OBSERVED, simulations=12_000, steps=1800, progress=False)
        assert 12_000 <= sum(CALLS) - in_dry_run < 12_200  # A few more identify the simulator.
        yield trained


def test_both_modes_have_their_weight_and_their_width(model):
    with warnings.catch_warnings(action="error", category=amortix.AmortixWarning):
        draws = model.condition(OBSERVED).sample(4000, seed=0)
    assert (draws["signed"] > 0).mean() == pytest.approx(0.5, abs=0.08)
    for values, mean in ((np.abs(draws["signed"]), 4.0), (draws["shift"], 1.0)):
        levels = [0.025, 0.16, 0.5, 0.84, 0.975]
        assert np.quantile(values, levels) == pytest.approx(stats.norm.ppf(levels, mean, NOISE), abs=0.3 * NOISE)


def test_a_prior_within_the_region_is_taken(model):
    shift = model.condition(OBSERVED, shift=stats.norm(1.1, NOISE)).summary()["shift"]
    assert (shift.mean, shift.sd) == pytest.approx((1.05, NOISE / 2**0.5), abs=0.015)


def test_the_card_says_what_it_was_focused_on(model):
    card = model.card
    assert card.name == "folded-focused"
    assert {token["var"]: token["value"] for token in card.focus.context} == {"y[0]": 4, "y[1]": 1, "gain": 1}
    assert card.focus.simulations == 12_000
    assert card.focus.region.mass < 0.002
    assert card.quality.calibrated


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": [4.0, 3.0]}, "other data"),
        ({"y": [4.0, 1.9]}, "other data"),
        ({"y": [4.0, None]}, "2 observations, and 1 may allow"),
        ({"shift": 2.0}, "other priors, known values or settings"),
        (
            {"signed": amortix.Prior(interval=(6, 6.5))},
            "other priors, known values or settings|no answer can be trusted",
        ),
        ({"gain": 1.5}, "other priors, known values or settings"),
    ],
)
def test_what_leads_elsewhere_is_refused(model, change, cause):
    with pytest.raises(amortix.InvalidInput, match=cause):
        model.condition(OBSERVED | change)


def test_nearby_data_are_answered_with_a_warning(model):
    with pytest.warns(amortix.AmortixWarning, match="focused on other data"):
        posterior = model.condition(OBSERVED | {"y": [4.0, 1.1]})
    assert posterior.summary()["shift"].mean == pytest.approx(1.1, abs=0.3 * NOISE)


def test_it_is_measured_again_within_its_region(model, store):
    registry = ModelRegistry(store)
    loaded = registry.load(registry.card(model.card.reference), "cpu")
    assert reevaluate(loaded, folded, 100, 0).variables["shift"].coverage_90 == pytest.approx(0.9, abs=0.1)
    with pytest.raises(amortix.InvalidInput, match="takes its simulator"):
        reevaluate(loaded, folded.simulate(100, progress=False), 100, 0)


def test_a_last_posterior_that_presses_on_the_edge_is_not_published(tmp_path, monkeypatch):
    # A round that goes wrong, and leaves the posterior of about 1 behind.
    monkeypatch.setattr(training, "posterior_scores", lambda *_: np.random.default_rng(0).normal(0, 0.04, (4000, 1)))
    monkeypatch.setattr(training, "MOST_ROUNDS", 2)
    options = {"simulations": 2000, "steps": 60, "config": TINY, "progress": False}
    with one_thread(), pytest.raises(amortix.TrainingFailed, match="would be cut off"):
        asyncio.run(amortix.local_async(tmp_path).train(level, focus={"y": ([0, 1, 2], [1, 1, 1])}, **options))
    assert not (tmp_path / "level-focused").exists()


@pytest.mark.parametrize(
    ("focus", "options", "cause"),
    [
        ({"gain": 1}, {}, "give the data to focus on"),
        ({"y": [4, 1]}, {}, "the setting gain is needed"),
        ({"z": 1}, {}, "no such variable"),
        (OBSERVED, {"simulations": 500}, "focus takes 2000"),
        (OBSERVED, {"config": {"tracewall": True}}, "does not go with focus"),
    ],
)
def test_a_bad_request_is_refused_before_any_simulation(tmp_path, focus, options, cause):
    CALLS.clear()
    with pytest.raises(amortix.InvalidInput, match=cause):
        amortix.local(tmp_path).train(folded, focus=focus, **options)
    assert not CALLS


def test_a_dataset_cannot_be_focused(tmp_path):
    dataset = folded.simulate(200, progress=False)
    with pytest.raises(amortix.InvalidInput, match="a dataset or a field cannot be focused"):
        amortix.local(tmp_path).train(dataset, focus=OBSERVED)


@pytest.mark.parametrize(
    ("name", "text"), [("seen.csv", "t,y,z\n0,1.5,7\n2,0.5,8\n"), ("seen.json", '{"y": [[0, 2], [1.5, 0.5]]}')]
)
def test_the_command_line_reads_a_table_or_json(tmp_path, monkeypatch, name, text):
    (tmp_path / name).write_text(text)

    def stop(rounds, *_):
        raise SystemExit(str([(token["x"], token["value"]) for token in rounds.round.context]))

    monkeypatch.setattr(training, "train_rounds", stop)
    task = f"{level.function.__code__.co_filename}:level"
    result = CliRunner().invoke(app, ["train", task, "--focus", str(tmp_path / name), "--models", str(tmp_path)])
    assert "[(0.0, 1.5), (2.0, 0.5)]" in result.output
    assert ("did not use 'z'" in result.output) == (name == "seen.csv")
