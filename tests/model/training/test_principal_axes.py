"""Slight noise of unknown size, which a network reads from the data's least principal axes."""

import numpy as np
import pytest
from toy_simulators import one_thread

import amortix
from amortix import Covariate, data, latent, vector
from amortix_model.encoding.columns import Columns
from amortix_model.encoding.principal_axes import PrincipalAxes, learn_whitening
from amortix_model.publishing.plan import make_plan
from amortix_model.training.pilot import run_pilot

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]
DOSES = np.array([0.5, 1, 2, 4, 8, 16, 32, 64])


def columns_of(labels):
    count = len(labels)
    return Columns(np.arange(count), np.array(labels), np.zeros(count, "f4"), np.ones(count, "f4"))


@pytest.mark.parametrize("shared", [False, True], ids=["each its own gaps", "the same gaps"])
def test_the_scores_add_up_to_the_mahalanobis_distance_of_what_is_observed(shared):
    rng = np.random.default_rng(0)
    values = (3 + rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.05, (2000, 6))).astype("f4")
    whitening, is_faint = learn_whitening(columns := columns_of([0] * 6), values)
    states = np.where(rng.random((1 if shared else 40, 6)) < 0.4, np.nan, values[:40])
    scores = np.sinh(PrincipalAxes(columns, whitening).features(states)[:, :6])
    for state, own in zip(states, scores, strict=True):
        seen = ~np.isnan(state)
        offset = (state - values.mean(0, dtype=float))[seen]
        exact = offset @ np.linalg.solve(np.cov(values.T)[np.ix_(seen, seen)], offset)
        assert own @ own == pytest.approx(exact, rel=1e-3, abs=1e-3)
    assert is_faint


def test_labels_and_constants_make_no_faint_axis():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(500, 2)), rng.integers(3, size=500), np.ones(500)]).astype("f4")
    whitening, is_faint = learn_whitening(columns := columns_of([0, 0, 3, 0]), values)
    assert not is_faint
    features = PrincipalAxes(columns, whitening).features
    relabelled = np.array([[0.3, np.nan, label, 1] for label in (0, 2, np.nan)], "f4")
    assert np.ptp(features(relabelled), axis=0).max() == 0
    assert np.isfinite(features(np.full((1, 4), np.nan, "f4"))).all()


def test_loud_noise_needs_no_axes(tmp_path):
    @amortix.simulator(latent("centre", (-1, 1)), vector(data("x"), 6), vectorized=True)
    def loud(centre, rng):
        return rng.normal(centre**2, 1, (6, len(centre)))

    plan = make_plan(loud, {"steps": 1}, tmp_path / "none")
    assert not run_pilot(plan.training_data, plan.config).network.reads_axes


def test_the_noise_on_a_short_curve_is_inferred_as_a_grid_does(tmp_path):
    @amortix.simulator(
        latent("top", (1, 10)),
        latent("half", (0.2, 20), log=True),
        latent("noise", (0.05, 0.4), log=True),
        data("y", at=Covariate("dose", values=DOSES)),
        vectorized=True,
    )
    def saturation(top, half, noise, dose, rng):
        return rng.normal(top * dose / (half + dose), noise)

    with one_thread(), amortix.local(tmp_path, device="cpu") as client:
        model = client.train(saturation, steps=900, progress=False)
        shares = (np.arange(200) + 0.5) / 200
        curves = (1 + 9 * shares[:, None, None]) * DOSES / (0.2 * 100 ** shares[:, None] + DOSES)
        noises = 0.05 * 8 ** shares[5::10]
        errors = []
        for y in saturation.simulate(30, seed=1, progress=False)["y"]:
            squares = ((y - curves) ** 2).sum(2)[..., None]
            weights = np.exp(-squares / (2 * noises**2)).sum((0, 1)) / noises ** len(DOSES)
            mean = np.average(noises, weights=weights)
            sd = np.average((noises - mean) ** 2, weights=weights) ** 0.5
            errors.append(abs(model.condition(y=(DOSES, y)).summary()["noise"].mean - mean) / sd)
    assert np.median(errors) < 0.4
