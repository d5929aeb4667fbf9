"""The trainer, on this machine."""

import json
import socket
import sys
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import toy_simulators
import yaml
from paths import V1
from processes import call_amortix, clean_environment, free_port, running
from scipy import stats
from toy_simulators import NOISE, TIMES, TINY, TINY_ATTENTION, Stop, hopeless, level, one_thread, stop_at

import amortix
from amortix import Covariate, InvalidInput, TrainingFailed, data, latent, setting, vector
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.publishing.local import train_here
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.reevaluation import reevaluate
from amortix_model.simulations.beliefs import attach_beliefs
from amortix_model.simulations.simulation import learn_scaling
from amortix_model.store import Store
from amortix_model.tasks import SHIPPED, find_task
from amortix_model.training.batches import WEIGHT
from amortix_model.training.checkpoint import load_checkpoint
from amortix_model.training.config import read_settings, to_config
from amortix_model.training.run import Run
from amortix_service.engine.catalog import ModelRegistry

TOYS = toy_simulators.__file__


@pytest.fixture(autouse=True)
def _on_one_thread():
    with one_thread():
        yield


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / ".checkpoints" / "run"


def start(subject, checkpoint, workers=0, **settings):
    plan = make_plan(subject, TINY | settings, checkpoint, workers=workers)
    return Run(plan.training_data, plan.config, checkpoint, workers=plan.workers)


def assert_same_weights(first, second):
    for name, tensor in first.learner.state().items():
        assert tensor.equal(second.learner.state()[name]), name
    np.testing.assert_equal(first.weights(), second.weights())


def test_up_to_a_restart_a_run_is_one_that_ends_there(checkpoint):
    short = start(SHIPPED["gaussian"], checkpoint.with_name("short"), steps=64)
    longer = start(SHIPPED["gaussian"], checkpoint, steps=128, restart_at=64)
    short.train()
    with pytest.raises(Stop):
        longer.train(stop_at(64))
    assert_same_weights(short, longer)
    assert max(map(longer._rate, range(64, 128))) == max(map(short._rate, range(64))) / 2


@pytest.mark.parametrize(
    ("subject", "more", "first_round"),
    [
        (SHIPPED["gaussian"], {}, 64),
        (level, {"simulations": 300}, 32),
        (level, {"simulations": 300} | TINY_ATTENTION, 64),
    ],
)
def test_a_resumed_run_is_identical_to_an_unbroken_one(checkpoint, subject, more, first_round):
    unbroken = start(subject, checkpoint.with_name("other"), steps=80, **more)
    unbroken.train()
    with pytest.raises(Stop):
        start(subject, checkpoint, steps=80, **more).train(stop_at(1))
    resumed = start(subject, checkpoint, steps=80, **more)
    assert resumed.record.step == first_round
    resumed.train()
    assert_same_weights(resumed, unbroken)
    assert resumed.record.held_out_losses == unbroken.record.held_out_losses


def test_processes_that_simulate_ahead_change_nothing(checkpoint):
    runs = [start(find_task(f"{TOYS}:level"), checkpoint.with_name(str(n)), n, steps=70) for n in (0, 2)]
    for run in runs:
        run.train()
    assert_same_weights(*runs)


@pytest.mark.parametrize("resumed", [False, True])
def test_a_budget_in_minutes_leaves_time_for_the_evaluation_and_its_steps_follow_the_clock(
    checkpoint, monkeypatch, resumed
):
    clock = SimpleNamespace(now=0.0, step=0.5)

    def step(self, batch, rate):
        clock.now += clock.step

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(Run, "_step", step)
    run = start(SHIPPED["gaussian"], checkpoint, minutes=2, longest_row=4)
    # The evaluation keeps 7%, and timing the first steps took some.
    left = 120 - 8.4 - clock.now
    assert run.record.total_steps == load_checkpoint(checkpoint)[0].total_steps == round(left / 0.5)
    clock.step = 0.25
    if resumed:
        with pytest.raises(Stop):
            run.train(stop_at(1))
        clock.now += 1000
        run = start(SHIPPED["gaussian"], checkpoint, minutes=2, longest_row=4)
    run.train()
    assert (run.record.step, run.record.seconds) == (left // 0.25, left // 0.25 * 0.25)


def test_a_resumed_run_keeps_its_network_unless_another_is_asked_for(checkpoint):
    dataset = level.simulate(200, progress=False)
    begun = start(dataset, checkpoint, steps=5, network={"layers": 2, "first_estimate": False}).record.config.network
    assert start(dataset, checkpoint, steps=5, network={"layers": 2}).record.config.network == begun
    assert make_plan(dataset, {"network": {"layers": 2}}, checkpoint.with_name("new")).config.network != begun
    with pytest.raises(InvalidInput, match="other network"):
        start(dataset, checkpoint, steps=5, network={"layers": 3})


def test_a_checkpoint_of_another_run_is_refused(checkpoint):
    start(level.simulate(200, progress=False), checkpoint, steps=5)
    with pytest.raises(InvalidInput, match="other simulator or dataset"):
        start(level.simulate(200, seed=1, progress=False), checkpoint, steps=5)
    with pytest.raises(InvalidInput, match="other steps"):
        start(level.simulate(200, progress=False), checkpoint, steps=6)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(amortix.BadModel, match="no readable checkpoint"):
        start(level, checkpoint, steps=5)


@pytest.mark.parametrize(
    ("subject", "encoder", "suited"), [(SHIPPED["gp1d"], "fixed", "attention"), (level, "pooled", "fixed")]
)
def test_an_encoder_that_does_not_suit_is_refused(checkpoint, subject, encoder, suited):
    with pytest.raises(InvalidInput, match=f"network.encoder: .* the encoder {suited}"):
        make_plan(subject, {"network": {"encoder": encoder}}, checkpoint)


def test_flags_override_yaml_and_mistakes_are_named(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("steps: 9\nlearning_rate: 2e-3\nseed: 4\nnetwork: {layers: 3}")
    config = to_config(read_settings(path, {"minutes": 2, "seed": None, "batch_size": 8}))
    assert (config.steps, config.minutes, config.seed, config.batch_size) == (None, 2, 4, 8)
    assert (config.learning_rate, config.network.layers, config.network.width) == (0.002, 3, 64)
    for text, message in (
        ("stpes: 1", "stpes"),
        ("fused: true", "fused has been removed; delete it"),
        ("fused: false", "fused has been removed; delete it"),
        ("policy: true", "got `bool`"),
        ("[1]", "mapping"),
        ("a: [", "cannot read"),
        ("steps: 1\nminutes: 1", "both"),
    ):
        path.write_text(text)
        with pytest.raises(InvalidInput, match=message):
            read_settings(path)


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize(("rate", "huge"), [(5, 0.001), (5, 0.05), (0.01, 0.001)])
def test_rare_counts_of_a_million_do_not_erase_the_rest(log, rate, huge):
    rng, variables = np.random.default_rng(0), [data("n", count=True, log=log)]
    counts = np.where(rng.random(20_000) < huge, 1e6, rng.poisson(rate, 20_000))
    codec = Codec(variables, learn_scaling(Codec(variables, {}), {0: counts}))
    gap = np.diff(codec.transform[0].forward(np.floor([rate, rate + 1])))
    assert 0.02 < gap[0] < 5


def test_a_table_comes_close_to_the_exact_posterior_with_and_without_a_runtime_prior(tmp_path):
    y, grid = np.array([0.9, 0.3, 0.6]), np.linspace(-2, 2, 2001)
    with amortix.local(tmp_path, "cpu") as client:
        model = client.train(
            level.simulate(4000, progress=False),
            steps=640,
            config={
                "batch_size": 64,
                "learning_rate": 0.01,
                "network": {"width": 32, "layers": 2, "hidden": 48, "components": 3},
            },
            progress=False,
        )
        assert (model.card.quality.calibrated, model.card.training.steps) == (True, 640)
        for told, prior in (({}, stats.uniform(-2, 4)), ({"level": amortix.Prior(0.0, 0.3)}, stats.norm(0, 0.3))):
            exact = prior.pdf(grid) * stats.norm.pdf(y[:, None], grid, NOISE).prod(0)
            mean = np.average(grid, weights=exact)
            found = model.condition(y=(TIMES, y), **told).summary()["level"]
            sd = np.average((grid - mean) ** 2, weights=exact) ** 0.5
            divergence = np.log(found.sd / sd) + (sd**2 + (found.mean - mean) ** 2) / (2 * found.sd**2) - 0.5
            # Seconds of training learn priors only roughly. Ignoring the prior, or the data, would cost 0.6 nats.
            assert divergence < (0.2 if told else 0.02)


def test_the_priors_attached_to_a_sorted_table_are_exactly_the_distribution_of_its_latents(checkpoint):
    dataset = level.simulate(20_000, progress=False)
    dataset.rows.sort(0)
    rng, sizes = np.random.default_rng(0), np.full(8000, 3)
    parameters = make_plan(dataset, {}, checkpoint).training_data.source.draw(sizes, sizes, 3, rng).parameters
    prior = attach_beliefs(Codec(level.schema.variables, {}), parameters, 4000, rng).priors[0]
    a, b = prior.a, prior.b
    places = stats.beta.cdf((parameters[:, 0] + 2) / 4, a, b)
    for chosen in (a + b == 2, (a + b > 2) & (a > b), (a + b > 50) & (a < b)):
        assert stats.kstest(places[chosen], "uniform").pvalue > 1e-3


def test_no_query_can_read_the_latent_that_it_asks_for_and_most_whole_rows_teach_the_joint(checkpoint):
    pair = amortix.simulator(vector(latent("w", (0, 1)), 2), data("y"), vectorized=True)(lambda w: w[0] + w[1])
    # Without a chain, latents read each other by attention.
    network = TINY_ATTENTION["network"] | {"chain": False}
    batch = start(pair, checkpoint, steps=1, network=network).batches.build(2000, 1, np.random.default_rng(0))[0]
    asks, holds = batch.queries[:, :, None], batch.sources[:, None]
    reads = (holds[..., col.STAGE] <= asks[..., col.STAGE]) & np.isin(holds[..., col.ROLE], [col.GIVEN, col.BUFFERED])
    reads &= batch.targets[:, :, None, WEIGHT] > 0
    assert not (reads & (holds[..., col.VAR] == asks[..., col.VAR])).any()
    second_given_first = reads & (asks[..., col.VAR] == 1) & (holds[..., col.VAR] == 0)
    assert second_given_first.any((1, 2)).mean() > 0.6


def test_a_small_table_of_noise_stops_early_and_teaches_nothing(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"a": rng.random(100), "y": rng.normal(size=(100, 2))}
    noise = amortix.Dataset.from_columns([latent("a", (0, 1)), vector(data("y"), 2)], columns)
    config = TINY | {"learning_rate": 0.01, "warmup_steps": 20}
    with amortix.local(tmp_path, "cpu") as client:
        model = client.train(noise, steps=20_000, config=config, progress=False)
        # On its own training rows an overfitted model would be far above the prior's log density, which is 0.
        own = [model.condition(y=y).log_prob(a=a).joint for a, y in zip(columns["a"], columns["y"], strict=True)]
    assert model.card.training.steps < 2000
    assert model.card.training.advice.startswith("Training stopped by itself")
    assert "More simulations could help" in model.card.training.advice
    assert abs(np.mean(own)) < 0.15


def test_a_model_with_every_kind_of_variable_answers_and_its_card_counts_failures(tmp_path):
    time_ = Covariate("t", (0, 5))

    @amortix.simulator(
        vector(latent("w", (0, 1)), 2),
        latent("kind", labels=["low", "high"]),
        setting("dose", (1, 10), log=True),
        data("cells", at=time_, count=True),
        data("alarm", at=time_, labels=["off", "on"]),
        vectorized=True,
        max_observations=6,
        max_joint=4,
    )
    def culture(w, kind, dose, t, rng):
        cells = rng.poisson(dose * (1 + w[0] * t))
        return np.where(w[1] > 0.75, np.nan, cells), rng.random(t.shape) < np.where(kind == "high", 0.9, 0.1)

    with amortix.local(tmp_path, "cpu") as client, warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        model = client.train(culture, steps=256, config=TINY | {"learning_rate": 0.01}, progress=False)
        posterior = model.condition(dose=2, cells=([0.3, 4.1], [2, 7]), alarm=([1, 2, 2.2], ["on"] * 3))
        assert posterior.summary()["kind"].probs["high"] > 0.9
        draws = posterior.sample(50, "w", cells=[5], seed=0)
        assert (draws["w"].shape, draws["cells"].dtype.kind) == ((50, 2), "i")
        assert model.condition(model.card.example).summary()
    training, quality = model.card.training, model.card.quality
    for counted in (training, quality):
        assert counted.dropped_simulations / counted.simulations == pytest.approx(1 / 3, abs=0.08)
    assert any(
        "its prior has less weight" in note and note in [str(w.message) for w in told] for note in training.notes
    )


def test_a_first_version_that_fails_its_check_is_served_with_a_warning_and_a_second_is_not(tmp_path):
    # Data that are the same in every simulation cannot be calibrated by a model that has hardly been trained.
    constant = amortix.simulator(latent("a", (0, 1)), data("y"), data("z"), vectorized=True)(lambda a: (0 * a, 0 * a))
    options = {"name": "poor", "steps": 1, "config": TINY, "progress": False}
    with amortix.local(tmp_path, "cpu") as client:
        with pytest.warns(amortix.AmortixWarning, match="every answer will say so"):
            model = client.train(constant, **options)
        with pytest.warns(amortix.AmortixWarning, match="poor@1 failed its calibration check"):
            assert "uncalibrated" in [notice.code for notice in model.condition().predict("a").warnings]
        with pytest.warns(amortix.AmortixWarning, match="poor stays as it was"):
            assert client.train(constant, **options).card.version == "2"
        assert client.model("poor").card.version == "1"


def test_evaluating_on_a_table_counts_its_failures_and_leaves_out_what_was_trained_on():
    folder = V1
    registry = ModelRegistry(folder / "models")
    model = registry.load(registry.card("level"), "cpu")
    own = reevaluate(model, find_task(str(folder / "dataset.safetensors")), 2000, 0)
    other = reevaluate(model, level.simulate(120, seed=1, progress=False), 2000, 0)
    assert (own.simulations, own.dropped_simulations, other.simulations) == (30, 1, 120)
    with pytest.raises(InvalidInput, match="other variables"):
        reevaluate(model, hopeless, 100, 0)


def test_training_fails_at_once_when_every_simulation_does(tmp_path):
    with pytest.raises(TrainingFailed, match=r"all \d+ simulations of hopeless .* rate=1\.\d+"):
        train_here(hopeless, {"steps": 10**6}, Store(tmp_path))


@pytest.mark.parametrize(("settings", "rows"), [({}, 2000), (TINY_ATTENTION, None)])
def test_what_is_slow_enough_for_a_pool_depends_on_the_encoder(checkpoint, monkeypatch, settings, rows):
    monkeypatch.setattr("amortix_model.publishing.plan._seconds_a_draw", lambda *_: 0.001)
    assert make_plan(level, {"minutes": 0.1} | settings, checkpoint, workers=1).training_data.rows == rows


def test_a_slow_simulator_gets_a_pool_that_fits_the_budget(checkpoint, monkeypatch):
    monkeypatch.setattr("amortix_model.publishing.plan._seconds_a_draw", lambda *_: 0.02)
    # The pool gets 0.4 of the budget.
    assert make_plan(level, {"minutes": 2.6}, checkpoint, workers=1).training_data.rows == 3000
    assert make_plan(level, {"steps": 10}, checkpoint).training_data.rows is None


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [("x = 1", ":x", "'x' is no simulator"), ("\n1 / 0", ":x", "line 2: ZeroDivisionError"), (None, ":x", "no file")],
)
def test_a_file_that_declares_no_such_simulator_is_explained(tmp_path, text, name, message):
    if text:
        (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        find_task(f"{tmp_path}/mine.py{name}")


def test_the_command_line_trains_on_two_processes_what_one_would_and_evaluates_it(tmp_path):
    # An odd batch, which two processes cannot split evenly.
    settings = TINY | {"batch_size": 15, "steps": 80, "simulations": 400}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings | {"steps": 5}))
    team = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    train = [
        "train",
        f"{TOYS}:level",
        "--config",
        tmp_path / "config.yaml",
        "--steps",
        80,
        "--models",
        tmp_path,
        "--device",
        "cpu",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *team, "-m", "amortix_service", *train]
    with running(
        command, env=clean_environment(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME=socket.if_indextoname(1))
    ) as process:
        assert process.wait(300) == 0, process.log()
        assert process.log().count("Published level@") == 1
    store = Store(tmp_path)
    assert store.versions("level") == ["1"]
    train_here(level, settings, store, device="cpu", force=True)
    train_here(level, settings | {"steps": 1}, store, device="cpu", force=True)
    together, alone, untrained = (
        np.concatenate([w.ravel() for _, w in sorted(store.weights("level", v).items())]) for v in "123"
    )
    assert np.linalg.norm(together - alone) < 0.05 * np.linalg.norm(untrained - alone)

    assert "--task file.py:name" in call_amortix("evaluate", "level", "--models", tmp_path).stderr
    evaluated = call_amortix(
        "evaluate", "level@1", "--task", f"{TOYS}:level", "--simulations", 100, "--json", "--models", tmp_path
    )
    assert json.loads(evaluated.stdout)["variables"].keys() == {"level", "y"}
    listed = call_amortix("models", "--restore", "level@1", "--models", tmp_path).stdout.splitlines()
    assert ["yes" in line for line in listed[1:]] == [True, False, False]
