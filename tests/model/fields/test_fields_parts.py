"""The tokenizer, the world model, their checks and exploration, each by itself."""

import io

import numpy as np
import pytest
import torch
from scipy import stats
from toy_fields import LEAK, NOISE, SPREAD, TOKENIZER, WORLD, heat, hot_spot, noisy_heat

import amortix
from amortix.fields.features import features_of
from amortix.fields.reader import Reader, reading_size
from amortix.fields.terms import picked_steps
from amortix.spec.progress import ignore
from amortix_model.fields import checks
from amortix_model.fields.calibration import FINEST, scales_of, threshold_of, with_categories
from amortix_model.fields.config import ExplorationConfig, ReaderConfig, TokenizerConfig, WorldConfig, to_field_config
from amortix_model.fields.exploration import Explorer
from amortix_model.fields.law_fitting import with_law
from amortix_model.fields.operator import fourier_matrix
from amortix_model.fields.posterior import LEAST_NOISE, as_if_held_out, intervals, train_posterior
from amortix_model.fields.reader_training import Cells, ReaderRun
from amortix_model.fields.tokenizer import Tokenizer
from amortix_model.fields.tokenizer_training import TokenizerRun
from amortix_model.fields.truth import Truth, simulated
from amortix_model.fields.workspace import Workspace
from amortix_model.fields.world import World, channel_scales, standard_parameters
from amortix_model.fields.world_training import WorldRun
from amortix_model.publishing.replacing import model_of


class Stop(Exception):
    pass


def stop(progress):
    raise Stop


@pytest.fixture(scope="module")
def truth():
    return Truth.of(heat.simulate(300, progress=False, workers=0))


def tokenizer_run(truth, checkpoint=None, **changes):
    scales = scales_of(truth.features)
    standard = (truth.features - scales["centre"]) / scales["spread"]
    return TokenizerRun(standard, 1, TokenizerConfig(**TOKENIZER | {"steps": 25} | changes), 0, checkpoint)


def world_run(truth, checkpoint=None, **changes):
    config = WorldConfig(**WORLD | {"steps": 25} | changes)
    world = World(heat.schema, config, channel_scales(truth.trajectories.fields))
    return WorldRun(world, truth.examples(truth.training), config, 0, checkpoint)


def reader_run(truth, checkpoint=None):
    trajectories = truth.trajectories
    cells = Cells(trajectories.fields.__getitem__, 20, io.BytesIO())
    config = ReaderConfig(steps=25, width=8, batch_size=2)
    return ReaderRun(cells, heat.variables, trajectories.parameters, config, 0, checkpoint)


@pytest.fixture(scope="module")
def trained(truth):
    run = tokenizer_run(truth)
    run.train()
    tokenizer = Tokenizer(run.arrays() | scales_of(truth.features))
    return run, with_categories(tokenizer, tokenizer.tokenize(truth.features), 4)


def test_numpy_gives_the_tokens_and_the_reconstruction_of_the_trained_network(trained):
    run, tokenizer = trained
    found = tokenizer.tokenize(features_of(heat.simulate(100, seed=1, progress=False).fields))
    parts = torch.from_numpy(found.features).float().split(tokenizer.sizes, 1)
    with torch.no_grad():
        rebuilt, tokens, _ = zip(*(f.eval()(part) for f, part in zip(run.families, parts, strict=True)), strict=True)
    np.testing.assert_array_equal(found.tokens, torch.cat(tokens, 1))
    np.testing.assert_allclose(found.reconstruction, torch.cat(rebuilt, 1), atol=1e-4)
    assert found.errors.mean() < 0.1
    assert min(len(set(column)) for column in found.tokens.T) >= 6


@pytest.mark.parametrize("make", [tokenizer_run, world_run, reader_run])
def test_an_interrupted_run_ends_as_an_unbroken_one(make, truth, tmp_path):
    whole = make(truth)
    whole.train()
    with pytest.raises(Stop):
        make(truth, tmp_path / "run").train(stop)
    torch.rand(3)
    resumed = make(truth, tmp_path / "run")
    assert resumed.record.step == 10
    resumed.train()
    assert resumed.record.losses == whole.record.losses
    torch.testing.assert_close(resumed._state(), whole._state(), rtol=0, atol=0)


def test_a_run_that_began_with_whole_batches_of_a_large_grid_keeps_them(truth, tmp_path, monkeypatch):
    with pytest.raises(Stop):
        (begun := world_run(truth, tmp_path / "run")).train(stop)
    monkeypatch.setattr("amortix_model.fields.world_training.USUAL_CELLS", 1)
    assert len(world_run(truth)._state()["example"]) < len(begun._state()["example"])
    torch.testing.assert_close(world_run(truth, tmp_path / "run")._state(), begun._state(), rtol=0, atol=0)


def test_timing_a_budget_in_minutes_leaves_no_trace(truth):
    torch.testing.assert_close(world_run(truth, minutes=1)._state(), world_run(truth)._state(), rtol=0, atol=0)


def test_a_rollout_is_carried_from_window_to_window_without_its_gradient(truth):
    run = world_run(truth, batch_size=64, steps=20)
    run.train()
    before, frames, examples = run._carried.clone(), run._frame.clone(), run._example.clone()
    run._step(20, 0.0)
    went_on = (run._example == examples) & (run._frame == frames + 2)
    assert went_on.sum() > 10
    with torch.no_grad(), run.world.precision():
        films = run.world.films(truth.trajectories.parameters[truth.training[examples]])
        expected = run.world.network(run.world.network(before, films), films)
    torch.testing.assert_close(run._carried[went_on], expected[went_on], atol=0.02, rtol=0)
    assert not run._carried.requires_grad


@pytest.mark.parametrize("grid", [(8, 8), (5, 6), (1, 7)])
def test_the_fourier_matrix_is_a_low_pass_filter_as_an_fft_makes_one(grid):
    x = torch.randn(grid, generator=torch.Generator().manual_seed(0))
    for modes in (1, 4):
        matrix, (down, across) = fourier_matrix(grid, modes), (np.abs(np.fft.fftfreq(n, 1 / n)).round() for n in grid)
        expected = np.fft.ifft2(np.fft.fft2(x) * (np.maximum(down[:, None], across) <= modes)).real
        np.testing.assert_allclose((matrix.T @ matrix @ x.flatten()).view(grid), expected, atol=1e-5)


def test_a_grid_of_any_size_with_labels_among_its_parameters():
    variables = [amortix.latent("kind", labels=["a", "b", "c"]), amortix.latent("n", (1, 9), count=True)]
    fields = np.random.default_rng(0).random((4, 3, 2, 1, 7))
    made = amortix.Trajectories.from_arrays(variables, {"kind": list("abca"), "n": [1, 5, 9, 2]}, fields)
    config = WorldConfig(**WORLD | {"steps": 30, "periodic": False, "window": 32})
    world = World(made.schema, config, channel_scales(made.fields))
    WorldRun(world, list(zip(made.parameters, made.fields, strict=True)), config, 0).train()
    rolled = world.rollout(made.parameters, made.fields[[0, 0, 0, 0], 0])
    assert rolled.shape == fields.shape
    assert len(np.unique(rolled[:, -1].reshape(4, -1), axis=0)) == 4
    run = ReaderRun(Cells(made.fields.__getitem__, 4, io.BytesIO()), variables, made.parameters, ReaderConfig(5), 0)
    run.train()
    arrays = with_law(run.arrays(), Truth(made, np.empty(0), *np.split(np.arange(4), [3, 4])))
    reading = Reader(made.schema.shape, arrays).read(made.fields[0])
    assert np.isfinite(reading).sum() == reading_size(4, 2)


def test_the_divergence_of_shifted_normals_is_the_exact_one():
    true, other = np.random.default_rng(0).normal(size=(2, 40_000, 3))
    found = checks.feature_divergences(true, other + np.array([0, 0.5, 1]))
    np.testing.assert_allclose(found, [0, 0.125, 0.5], atol=0.025)


def test_each_check_catches_its_fault(truth, trained):
    tokenizer, fields = trained[1], truth.trajectories.fields
    true, errors = tokenizer.tokenize(truth.features), np.ones((len(fields), 6))

    def failed(predicted, error=0.1, repeating=1.0):
        comparison = checks.Comparison(errors * error**2, errors * repeating**2, tokenizer.tokenize(predicted))
        return {check.name for check in checks.composition_checks(tokenizer, comparison, true) if not check.passed}

    assert not failed(truth.features)
    assert failed(truth.features, 0.6, 2.0) == {"rollout_rmse"}
    assert failed(truth.features, 0.3, 0.4) == {"against_repeating"}
    assert failed(truth.features, np.nan) == {"rollout_rmse", "against_repeating"}
    assert failed(truth.features[np.arange(300) % 3]) >= {"feature_kl", "token_mismatch"}
    assert "reconstruction_ratio" in failed(
        features_of(fields + np.random.default_rng(0).normal(0, 0.01, fields.shape))
    )

    parameters, initial = truth.trajectories.parameters, true.features[:, :9]
    assert [check.passed for check in checks.prior_checks(parameters, initial, 0)] == [True, True]
    tied = initial + 10 * parameters[:, 1:]
    assert [check.passed for check in checks.prior_checks(parameters, tied, 30)] == [False, False]


def test_the_reader_tells_a_drift_from_its_opposite_and_sees_one_that_no_parameter_explains():
    waves = 2 * np.pi * np.fft.rfftfreq(16)

    def clouds(rng):
        return np.fft.irfft(np.fft.rfft(rng.normal(size=(1, 16))) * np.exp(-(waves**2)))

    @amortix.field_simulator(amortix.latent("wind", (-1, 1)), initial=clouds, noise=lambda f, rng: rng.normal(f, 0.01))
    def drift(wind, initial, growth=0.0):
        return np.fft.irfft(np.fft.rfft(initial) * np.exp(np.arange(4)[:, None, None] * (growth - 1j * wind * waves)))

    made = drift.simulate(200, progress=False, workers=0)
    cells = Cells(made.recordings.__getitem__, 120, io.BytesIO())
    run = ReaderRun(cells, drift.variables, made.parameters, ReaderConfig(steps=200, width=16, batch_size=8), 0)
    run.train()
    reader = Reader(made.schema.shape, run.arrays())
    readings = np.array([reader.read(field) for field in made.recordings[120:150]])
    np.testing.assert_allclose(readings[:, 0] / 3**0.5, made.parameters[120:150, 0], atol=0.1)
    growing = reader.read(drift.record(drift(0.3, made.fields[0, 0], 0.3), np.random.default_rng(0)))
    assert (np.abs(growing - readings.mean(0)) / (readings.std(0) + 1e-3))[2:].max() > 6

    split = Truth(made, np.empty(0), np.arange(120), np.arange(150, 200), np.arange(120, 150))
    reader = Reader(made.schema.shape, with_law(run.arrays(), split))
    refined = np.array([reader.read(field) for field in made.recordings[120:150]])
    assert refined.shape[1] == reading_size(1, 1)
    # The Cramer-Rao bound where the initial state is unknown: from a line through the phases of the four frames.
    slopes = np.fft.irfft(1j * waves * np.fft.rfft(made.fields[120:150, 0, 0, 0]))
    bounds = 0.01 / np.sqrt(5 * np.square(slopes).sum(1))
    assert np.sqrt(np.mean(np.square((refined[:, 0] / 3**0.5 - made.parameters[120:150, 0]) / bounds))) < 2


def test_estimates_that_the_reader_learned_by_heart_get_the_error_of_held_out_ones(truth):
    rng = np.random.default_rng(0)
    parameters = truth.trajectories.parameters
    targets = standard_parameters(heat.variables, parameters)
    sds = np.full(targets.shape, 0.1)
    sds[truth.training, 0] = 0.02
    rows = np.column_stack([parameters, rng.normal(targets, sds), np.log(np.full(targets.shape, 0.05))])
    copies = as_if_held_out(truth, rows, rng)
    errors = copies[:, 2:4] - standard_parameters(heat.variables, copies[:, :2])
    # The second was not learned by heart, so it gets only the noise that all copies do.
    np.testing.assert_allclose(errors.std(0), [0.1, 0.1 * (1 + LEAST_NOISE) ** 0.5], rtol=0.2)


def test_the_posterior_keeps_the_precision_of_the_estimates(truth, tmp_path):
    parameters = truth.trajectories.parameters
    estimates = np.random.default_rng(0).normal(standard_parameters(heat.variables, parameters), 0.003)
    table = heat.schema.table(amortix.vector(amortix.data("summary"), 4))
    true = amortix.Dataset(table, np.column_stack([parameters, estimates, np.full(estimates.shape, -5.0)]))
    config = to_field_config({"posterior": {"steps": 96, "batch_size": 64}})
    card, weights = train_posterior(truth, true, None, config, "heat", Workspace(tmp_path / "run"), "cpu", ignore)
    for found in intervals(model_of(card, weights), true.rows[truth.test]).values():
        # An exact posterior's are 0.0032 of the prior's.
        assert found.width < 0.006
        assert found.coverage > 0.75


def test_every_step_of_a_short_recording_is_read_alike_and_a_long_one_s_first_most():
    assert np.bincount(picked_steps(9)).tolist() == [32] * 8
    assert np.mean(picked_steps(33) < 4) == 0.5


def test_without_the_simulator_a_rollout_borrows_true_noise():
    truth = Truth.of(noisy_heat.simulate(200, progress=False, workers=0))
    field = truth.trajectories.fields[0]
    assert (truth.record(field, np.random.default_rng(0)) - field).std() == pytest.approx(NOISE, rel=0.15)
    np.testing.assert_array_equal(truth.features, features_of(truth.trajectories.recordings))
    np.testing.assert_array_equal(truth.examples([0])[0][1][:], field)


def test_rounding_in_a_fixed_initial_state_is_no_novelty_but_another_state_is():
    start = hot_spot(np.random.default_rng(0))
    fields = np.array([heat(0.2, leak, start)[:, None] * [[[1]], [[1e-9]]] for leak in np.linspace(0.02, 0.3, 20)])
    features = features_of(fields)
    scales, rounded = scales_of(features), fields * (1 + 1e-7 * np.random.default_rng(0).normal(size=fields.shape))
    assert np.abs((features_of(rounded) - features) / scales["spread"])[:, :18].max() < FINEST / 100
    other = features_of(fields * [[[1]], [[1.01]]])
    assert np.abs((other - features) / scales["spread"])[:, :18].max() > 10 * FINEST


def test_one_true_field_in_a_hundred_passes_the_threshold():
    draws = np.random.default_rng(0).exponential(size=(500, 299))
    assert np.mean([stats.expon.sf(threshold_of(row)) for row in draws]) == pytest.approx(0.01, abs=0.001)


class Blind(Explorer):
    def most_surprising(self, rng):
        return self.perturbed(8, rng)


def test_exploration_goes_where_nothing_is_known_and_asks_the_simulator_only_there(truth, trained, tmp_path):
    calls = []

    @amortix.field_simulator(SPREAD, LEAK, initial=hot_spot)
    def counted(spread, leak, initial):
        calls.append(leak)
        return heat(spread, leak, initial)

    run = world_run(truth, steps=150)
    run.train()
    known = np.flatnonzero(truth.trajectories.parameters[:, 1] > 0.12)
    config = ExplorationConfig(candidates=200, simulations=8, steps=10, reach=0.2)
    explorer = Explorer(
        *(counted, trained[1], run.world, truth.examples(known), truth.features[known]),
        *(truth.examples(truth.validation), config, Workspace(tmp_path / "run")),
    )
    assert counted.schema.shape == heat.schema.shape
    calls.clear()
    after, told = explorer.advance(0)
    assert len(calls) == len(after.known) - len(known) == len(told.transitions) == 8
    assert (explorer.perturbed(500, np.random.default_rng(0)).parameters[:, 1] < 0.12).mean() < 0.2
    assert np.mean(np.array(calls) < 0.12) >= 0.5
    _, blind = Blind(**vars(explorer)).advance(0)
    assert told.surprisal > blind.surprisal + 2
    assert (after.world is not run.world) == told.kept
    assert explorer.advance(0)[1] == told
    assert len(calls) == 16


def test_simulations_are_kept_until_the_function_changes(tmp_path):
    calls, workspace, factor = [], Workspace(tmp_path / "run"), [1]

    @amortix.field_simulator(SPREAD, LEAK, initial=hot_spot)
    def counted(spread, leak, initial):
        calls.append(leak)
        return heat(spread, factor[0] * leak, initial)

    with pytest.raises(Stop):
        simulated(counted, 60, 0, workspace, 0, stop)
    calls.clear()
    resumed = simulated(counted, 60, 0, workspace, 0, lambda progress: None)
    assert 40 <= len(calls) < 45
    np.testing.assert_array_equal(resumed.fields, heat.simulate(60, progress=False).fields)
    factor[0] = 2
    assert (simulated(counted, 60, 0, workspace, 0, lambda _: None).fields[:, -1] < resumed.fields[:, -1] + 1e-6).all()
    assert len(calls) > 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world": {"widht": 8}}, "periodic"),
        ({"steps": 5}, "rollouts"),
        ({"simulations": 10}, "200"),
        ({"tokenizer": {"tokens": [8, 8]}}, "tokens"),
        ({"exploration": {"simulations": 500}}, "candidates"),
        ({"posterior": {"network": {"layers": 1}}}, "layers"),
        ({"reader": {"depth": 2}}, "width"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        to_field_config(settings)
