"""Declaring field simulators, their trajectories and files, and the features of a field."""

import json

import numpy as np
import pytest
import safetensors.numpy
from toy_fields import FRAMES, LEAK, NOISE, SIZE, SPREAD, heat, hot_spot, noisy_heat

import amortix
from amortix.fields.features import DESCRIPTORS, family_sizes, features_of
from amortix.fields.terms import SIGNED, SMOOTH, Terms
from amortix.simulate.dataset_file import TRAJECTORIES_KEY


@pytest.fixture(scope="module")
def trajectories():
    return heat.simulate(120, progress=False, workers=0)


def test_each_trajectory_belongs_to_its_parameters_and_a_longer_run_extends_a_shorter(trajectories):
    assert trajectories.fields.shape == (120, FRAMES, 1, SIZE, SIZE)
    for (spread, leak), field in zip(trajectories.parameters, trajectories.fields[:, :, 0], strict=True):
        np.testing.assert_allclose(field, heat(spread, leak, field[0]), atol=1e-6)
    np.testing.assert_array_equal(heat.simulate(25, progress=False).fields, trajectories.fields[:25])
    assert not np.array_equal(heat.simulate(2, seed=1, progress=False).fields, trajectories.fields[:2])


def test_recordings_lie_beside_the_same_clean_fields_and_come_back_from_a_file(trajectories, tmp_path):
    made = noisy_heat.simulate(30, progress=False, workers=0)
    np.testing.assert_array_equal(made.fields, trajectories.fields[:30])
    noise = (made.recordings - made.fields).reshape(30, FRAMES, -1)
    np.testing.assert_allclose(noise.std((0, 2)), NOISE, rtol=0.1)
    assert np.abs(np.corrcoef(noise.reshape(30, -1)) - np.eye(30)).max() < 0.25
    made.save(tmp_path / "t")
    np.testing.assert_array_equal(amortix.Trajectories.load(tmp_path / "t").recordings, made.recordings)
    np.testing.assert_array_equal(safetensors.numpy.load_file(tmp_path / "t")["fields"], made.fields)
    assert trajectories.recordings is trajectories.fields


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (0.01, "give a function"),
        (lambda field: field, "called with a field and rng"),
        (lambda field, rng: field[1:], r"field's shape \(7, 8, 8\)"),
        (lambda field, rng: field * np.nan, "finite"),
        (lambda field, rng: None, "real numbers"),
        (lambda field, rng: np.random.default_rng(0).normal(field), "the same noise"),
    ],
)
def test_careless_noise_is_told_what_is_wrong(noise, message):
    with pytest.raises(amortix.AmortixError, match=message):
        amortix.field_simulator(SPREAD, LEAK, initial=hot_spot, noise=noise)(heat.function).simulate(2, progress=False)


def test_initial_states_differ_even_if_their_function_fills_one_array():
    state = np.zeros((2, 2), np.float32)

    @amortix.field_simulator(amortix.latent("a", (0, 1)), initial=lambda rng: rng.random(dtype=np.float32, out=state))
    def scaled(a, initial):
        return [initial, a * initial]

    assert len(np.unique(scaled.simulate(5, progress=False).fields[:, 0], axis=0)) == 5
    with pytest.raises(amortix.InvalidInput, match="from 0 up"):
        scaled.simulate(5, seed=-1)


def test_vectors_labels_settings_noise_and_failures():
    shape, gain = amortix.latent("shape", labels=["up", "down"]), amortix.setting("gain", (0, 1))

    @amortix.field_simulator(amortix.vector(amortix.latent("w", (1, 2)), 2), shape, gain, initial=np.ones((2, 3, 5)))
    def mixed(w, shape, gain, initial, rng):
        later = initial * w[:, None, None] * {"up": 1, "down": -1}[shape] + 1e-3 * rng.random()
        return None if gain > 0.8 else [initial, later]

    made = mixed.simulate(60, progress=False)
    usable = made.parameters[: made.usable]
    assert usable[:, 3].max() <= 0.8 < made.parameters[made.usable :, 3].min()
    np.testing.assert_allclose(made.fields[:, 1, :, 0, 0], usable[:, :2] * (1 - 2 * usable[:, 2:3]), atol=2e-3)


@pytest.mark.parametrize(
    ("function", "initial", "message"),
    [
        (lambda leak: 0, hot_spot, "must take leak, initial"),
        (lambda leak, initial: initial, hot_spot, "gave the shape"),
        (lambda leak, initial: np.stack([initial] * 3, -1), hot_spot, "gave the shape"),
        (lambda leak, initial: [initial * leak] * 3, hot_spot, "first frame differs"),
        (lambda leak, initial: [initial] * (3 if leak > 0.15 else 4), hot_spot, "keep to one"),
        (lambda leak, initial: [initial * 1j] * 3, hot_spot, "real numbers"),
        (lambda leak, initial: 1 / 0, hot_spot, "ZeroDivisionError.*leak"),
        (lambda leak, initial: np.nan, hot_spot, "all 200 simulations"),
        (lambda leak, initial: [initial] * 3, np.ones(4), r"\(height, width\)"),
        (lambda leak, initial: [initial] * 3, lambda: 0, "called with rng"),
        (lambda leak, initial: [initial] * 3, lambda rng: np.ones((rng.integers(2, 4), 2)), "keep to one"),
    ],
)
def test_a_careless_simulator_is_told_what_is_wrong(function, initial, message):
    with pytest.raises(amortix.AmortixError, match=message):
        amortix.field_simulator(LEAK, initial=initial)(function).simulate(20, progress=False)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ([LEAK, amortix.data("y")], "parameters alone"),
        ([amortix.setting("leak", (0, 1))], "a latent or more"),
        ([amortix.latent("summary", (0, 1))], "choose another"),
        ([LEAK, LEAK], "declared twice"),
    ],
)
def test_a_wrong_declaration(declared, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        amortix.field_simulator(*declared, initial=hot_spot)(lambda **_: None)


def test_arrays_become_a_file_and_come_back(trajectories, tmp_path):
    fields, (spread, leak) = trajectories.fields[:, :, 0].copy(), trajectories.parameters.T
    fields[5, 2, 3, 3] = np.inf
    amortix.Trajectories.from_arrays([SPREAD, LEAK], {"leak": leak, "spread": spread}, fields).save(tmp_path / "t")
    loaded = amortix.Trajectories.load(tmp_path / "t")
    np.testing.assert_array_equal(loaded.fields, np.delete(trajectories.fields, 5, 0))
    np.testing.assert_array_equal(loaded.parameters[[5, -1]], trajectories.parameters[[6, 5]])

    for columns, given, message in [
        ({"leak": leak}, fields, "no such column"),
        ({"leak": leak[1:], "spread": spread}, fields, "one entry for each"),
        ({"leak": leak, "spread": spread}, fields[0], "each trajectory is"),
        ({"leak": leak, "spread": spread}, fields[:, :1], "2 frames or more"),
        ({"leak": 3 * leak, "spread": spread}, fields, "from 0.02 to 0.3"),
        ({"leak": leak / 4 + 0.02, "spread": spread}, fields, "not drawn uniformly"),
    ]:
        with pytest.raises(amortix.InvalidInput, match=message):
            amortix.Trajectories.from_arrays([SPREAD, LEAK], columns, given)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda seen: seen[::-1], "in the same order"),
        (lambda seen: seen.swapaxes(3, 4), "height and width swapped"),
        (lambda seen: seen[:, :, :, ::-1], "upside down"),
        (lambda seen: 1000 * seen, "same units"),
    ],
)
def test_recordings_must_be_those_of_their_fields(trajectories, spoil, message):
    given = [SPREAD, LEAK], dict(zip(("spread", "leak"), trajectories.parameters.T, strict=True)), trajectories.fields
    rng = np.random.default_rng(0)
    for poor in (rng.normal(trajectories.fields, 0.5), trajectories.fields.clip(0.02, 0.3).round(1)):
        assert amortix.Trajectories.from_arrays(*given, recordings=poor).usable == 120
    with pytest.raises(amortix.InvalidInput, match=message):
        amortix.Trajectories.from_arrays(*given, recordings=spoil(rng.normal(trajectories.fields, NOISE)))


def test_saving_over_a_file_leaves_what_was_loaded_from_it_and_failures_alone_can_be_saved(trajectories, tmp_path):
    trajectories.save(tmp_path / "t")
    loaded = amortix.Trajectories.load(tmp_path / "t")
    amortix.Trajectories.of(heat.schema, loaded.parameters[:3], loaded.fields[:3] * np.nan).save(tmp_path / "t")
    np.testing.assert_array_equal(loaded.fields, trajectories.fields)
    failed = amortix.Trajectories.load(tmp_path / "t")
    assert (len(failed), failed.usable) == (3, 0)


def test_a_file_that_is_not_what_it_says_is_refused(trajectories, tmp_path):
    whole = trajectories.encode()
    schema = json.loads(
        json.loads(whole[8 : 8 + int.from_bytes(whole[:8], "little")])["__metadata__"][TRAJECTORIES_KEY]
    )

    def file(changes=None, **arrays):
        arrays = {"parameters": trajectories.parameters, "fields": trajectories.fields} | arrays
        return safetensors.numpy.save(arrays, {TRAJECTORIES_KEY: json.dumps(schema | (changes or {}))})

    for content, message in [
        (b"", "no trajectories"),
        (b"\x80\x04pickle" * 10, "no trajectories"),
        (whole[:-4], "no trajectories"),
        (file({"format_version": 2}), "upgrade"),
        (file({"shape": [FRAMES, 1, 10**4, 10**4]}), "values in all"),
        (file({"failed": 3}), "it needs"),
        (file(fields=trajectories.fields.astype(np.float64)), "it needs"),
        (file(fields=trajectories.fields * np.nan), "holds NaN"),
        (file(parameters=trajectories.parameters * np.nan), "does not work"),
    ]:
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(amortix.InvalidInput, match=message):
            amortix.Trajectories.load(tmp_path / "t")


def test_the_features_of_a_growing_wave_are_its_known_ones():
    wave = np.broadcast_to(np.cos(2 * np.pi * np.arange(16) / 8), (16, 16))
    initial, summary, temporal = np.split(
        features_of(np.array([[[3 + size * wave] for size in (1, 2, 3, 4, 5)]]))[0], np.cumsum(family_sizes(1))[:-1]
    )
    rms = 0.5**0.5
    np.testing.assert_allclose(initial, [3, rms, 1, 1, 0, 0, 0, rms, 0], atol=1e-6)
    np.testing.assert_allclose(summary[[1, DESCRIPTORS + 1]], [3.5 * rms, 5 * rms], atol=1e-6)
    means, spreads, paces = temporal.reshape(3, -1)
    np.testing.assert_allclose([*means, spreads[0], *paces], [3] * 6 + [2 * rms] + [rms] * 6, atol=1e-6)


def test_features_ignore_where_a_pattern_lies_and_scale_with_its_units():
    field = np.random.default_rng(0).random((1, 5, 2, 12, 12))
    features = features_of(field)
    for moved in (np.roll(field, (3, 5), (3, 4)), field[..., ::-1], np.rot90(field, axes=(3, 4))):
        np.testing.assert_allclose(features_of(moved), features, atol=1e-12)
    np.testing.assert_allclose(features_of(4 * field), 4 * features, atol=1e-12)


def test_the_terms_of_a_slope_keep_its_sign_and_direction():
    scales = {"centre": np.zeros(1), "spread": np.ones(1), "wraps": np.zeros(2)}
    terms = Terms((2, 1, 64, 64), scales)
    slope = np.broadcast_to(-0.01 * np.arange(64, dtype=np.float32), (1, 1, 64, 64))
    found = terms.of(slope).reshape(*terms.lattice, -1)[16, 16]
    tests = SMOOTH + SIGNED
    width = 0.7 * (64 / 12 / 0.7) ** (1 / 3)
    np.testing.assert_allclose(found[: len(SMOOTH)], -0.325, rtol=1e-4)
    np.testing.assert_allclose(found[[tests.index((1, 0, 1)), tests.index((1, 1, 0))]], [-0.01 * width, 0], atol=1e-5)
