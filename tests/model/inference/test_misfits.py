"""A failed fit check names what was planted in the data."""

import json

import numpy as np
import pytest
from processes import call_amortix
from questions import FLU, ask, series

from amortix_model.inference import misfits
from amortix_model.inference.signs import strongest
from amortix_model.tasks.sir import sir
from benchmarks.fit_check import two_waves

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
DAYS = np.arange(2, 40, 2.0)


def outbreak(seed):
    return sir(np.array([[0.5]]), np.array([[0.15]]), DAYS[None], np.random.default_rng(seed))[0]


@pytest.mark.parametrize(("place", "shift"), [(1, 0.2), (2, 0.25), (7, -0.2), (12, 0.2), (18, 0.2)])
def test_a_stray_value_is_named_and_not_its_neighbours(client, place, shift):
    values = outbreak(place)
    values[place] += shift
    # In another order than the model's, and after a missing value.
    post = client.model("sir").condition(y=([1, *DAYS[::-1]], [None, *values[::-1]]))
    [misfit] = post.fit.misfits
    [suspect] = misfit.observations
    assert (misfit.sign, suspect.x, suspect.value) == (
        "too_high" if shift > 0 else "too_low",
        DAYS[place],
        values[place],
    )
    assert suspect.expected == pytest.approx(values[place] - shift, abs=0.06)
    assert post.suspects == {"y": [len(DAYS) - place]}
    assert f"at day {DAYS[place]:g}" in post.warnings[0].message


def test_a_stray_value_among_independent_ones_fails_wherever_the_replay_has_it(client):
    model = client.model("gaussian")
    for values in np.random.default_rng(0).normal(-0.5, 0.2, (40, 30)):
        values[7] = -0.5 + 12 * 0.2
        post = model.condition(y=values)
        is_clean = model.condition(y=np.delete(values, 7)).fit.p_value > misfits.SETTLED
        assert post.suspects == {"y": [7]} or (not is_clean and not post.fit.ok)
        assert "poor_fit" in [notice.code for notice in post.warnings]


def test_a_second_wave_is_a_run_that_is_too_high(http):
    fit = ask(http, "epidemic", "condition", context=two_waves(np.random.default_rng(0)))["fit"]
    high = [each["x"] for misfit in fit["misfits"] if misfit["sign"] == "too_high" for each in misfit["observations"]]
    assert np.sum((np.array(high) > 26) & (np.array(high) < 55)) >= max(5, 0.7 * len(high))


def test_a_passing_check_is_not_explained(http, registry, monkeypatch):
    context = [{"var": "population", "value": 763}, *series("infected", range(6), FLU[:6])]
    assert ask(http, "epidemic", "condition", context=context)["fit"].keys() == {"ok", "p_value"}
    model = registry.load(registry.card("gaussian"), "cpu")
    [encoded] = model.encode([model.reader.empty])
    monkeypatch.setattr(model, "runner", None)
    assert misfits.explained(model, encoded) is encoded


@pytest.mark.parametrize(
    ("change", "sign", "along"),
    [
        (lambda z, arm, dose: z + (arm == 1), "too_high", "arm"),
        (lambda z, arm, dose: z - (dose > 0.7), "too_low", "dose"),
        (lambda z, arm, dose: z * np.where(arm == 2, 0.4, 1), "too_narrow", "arm"),
        (lambda z, arm, dose: 1.5 * z, "too_scattered", None),
        (lambda z, arm, dose: np.where(np.arange(len(z)) < 3, -5, z), "too_low", None),
        (lambda z, arm, dose: 0.7 * (z + np.sign(np.sin(200 * dose))), "too_smooth", None),
    ],
)
def test_each_pattern_is_told_from_the_others(change, sign, along):
    rng = np.random.default_rng(0)
    arm, dose = rng.integers(3, size=600).astype(float), rng.random(600)
    z = change(rng.normal(size=600), arm, dose)
    found = strongest(z, np.zeros((600, 0)), True, {"dose": (dose, True), "arm": (arm, False)})
    assert (found.sign, found.along) == (sign, along)


def test_a_label_is_too_common_under_one_condition():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=300).astype(float)
    second = rng.random(300) < np.where(arm == 1, 0.7, 0.3)
    surplus = np.column_stack([~second, second]) - [0.7, 0.3]
    found = strongest(rng.normal(size=300), surplus, False, {"arm": (arm, False)})
    assert (found.sign, found.label, found.chosen.tolist()) == ("too_common", 1, (arm == 1).tolist())


def test_the_command_names_the_row_of_the_file(tmp_path, server):
    values = outbreak(0)
    values[9] += 0.3
    path = tmp_path / "outbreak.csv"
    path.write_text("day,y\n1,\n" + "".join(f"{day},{y}\n" for day, y in zip(DAYS, values, strict=True)))
    assert json.loads(call_amortix("fit", "sir", path, "--json", "--url", server.url).stdout)["misfit_rows"] == [[12]]
