"""Noise of unknown size on many values, which a network reads from what a factor model leaves."""

import numpy as np
import pytest
from toy_simulators import one_thread

import amortix
from amortix import Covariate, Limits, data, latent, vector
from amortix_model.encoding.columns import Columns
from amortix_model.encoding.features import Features
from amortix_model.encoding.layout import Layout
from amortix_model.encoding.residuals import Residuals, learn_factors
from amortix_model.network.config import NetworkConfig
from amortix_model.publishing.plan import make_plan
from amortix_model.simulations.masks import fixed_shape_mask
from amortix_model.training.pilot import run_pilot

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]
SIZE = 60
SHAPES = np.random.default_rng(0).normal(size=(2, SIZE))


def residuals_of(variables, values):
    layout = Layout(variables)
    var = np.array(layout.data)
    columns = Columns(var, layout.label_counts[var], np.zeros(len(var), "f4"), np.ones(len(var), "f4"))
    return Residuals(layout, columns, learn_factors(columns, values))


@pytest.mark.parametrize("missing", [0, 0.5])
def test_each_output_s_feature_follows_its_own_noise(missing):
    rng = np.random.default_rng(0)
    noise = 0.05 * 5 ** rng.random((2000, 2))
    units = np.tile(np.linspace(1, 4, SIZE), 2)
    values = units * rng.normal(rng.normal(size=(2000, 2)) @ np.tile(SHAPES, 2), noise.repeat(SIZE, 1))
    residuals = residuals_of([*vector(data("a"), SIZE), *vector(data("b"), SIZE)], values.astype("f4"))
    features = residuals.features(np.where(rng.random(values.shape) < missing, np.nan, values).astype("f4"))
    errors = features - np.log(noise**2 / (noise**2).mean(0))
    assert np.abs(errors.mean(0)).max() < 0.25
    assert errors.std(0) == pytest.approx((2 / (SIZE * (1 - missing))) ** 0.5, rel=0.25)


def test_labels_constants_and_empty_contexts_tell_nothing():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(500, SIZE)), rng.integers(3, size=500), np.ones(500)]).astype("f4")
    residuals = residuals_of([*vector(data("x"), SIZE), data("kind", labels=["a", "b", "c"]), data("one")], values)
    others = np.tile(values[0], (3, 1))
    others[:, SIZE:] = [[0, 1], [2, 7], [np.nan, np.nan]]
    assert np.ptp(residuals.features(others), axis=0).max() < 1e-6
    assert residuals.features(np.full((1, SIZE + 2), np.nan, "f4")) == pytest.approx(0, abs=0.01)
    assert not residuals.varies(values)


def test_noise_of_one_size_needs_no_residuals(tmp_path):
    @amortix.simulator(latent("centre", (-1, 1)), vector(data("x"), SIZE), vectorized=True)
    def steady(centre, rng):
        return rng.normal(centre**2, 0.3, (SIZE, len(centre)))

    plan = make_plan(steady, {"steps": 1}, tmp_path / "none")
    assert not run_pilot(plan.training_data, plan.config).network.reads_residuals


def test_the_noise_on_a_long_vector_is_inferred_as_a_grid_does(tmp_path):
    rng = np.random.default_rng(0)
    height, noise = rng.uniform(1, 3, 4030), 0.05 * 8 ** rng.random(4030)
    x = rng.normal(height[:, None] * SHAPES[0], noise[:, None])
    variables = [latent("height", (1, 3)), latent("noise", (0.05, 0.4), log=True), vector(data("x"), SIZE)]
    table = amortix.Dataset.from_columns(variables, {"height": height[30:], "noise": noise[30:], "x": x[30:]})
    heights, noises = np.linspace(1, 3, 1000)[:, None], 0.05 * 8 ** np.linspace(0, 1, 100)
    with one_thread(), amortix.local(tmp_path, device="cpu") as client:
        model = client.train(table, steps=1000, progress=False)
        errors, widths = [], []
        for own in x[:30]:
            logs = -((own - heights * SHAPES[0]) ** 2).sum(1, keepdims=True) / (2 * noises**2) - SIZE * np.log(noises)
            weights = np.exp(logs - logs.max()).sum(0)
            mean = np.average(noises, weights=weights)
            sd = np.average((noises - mean) ** 2, weights=weights) ** 0.5
            found = model.condition(x=own).summary()["noise"]
            errors.append(abs(found.mean - mean) / sd)
            widths.append(found.sd / sd)
    assert np.median(errors) < 0.5
    assert np.median(widths) == pytest.approx(1, abs=0.3)


def test_a_series_trains_with_a_gap_and_on_a_subgrid():
    variables = [data("y", at=Covariate("t", values=range(SIZE)))]
    layout = Layout(variables)
    shape = Features(layout, NetworkConfig(8, 2, rows=True, encoder="fixed")).observed
    seen = fixed_shape_mask(shape, layout, np.full((2000, 1), -1), 0, Limits(SIZE), np.random.default_rng(0))
    is_gap = seen[:, 0] & seen[:, -1] & (np.diff(seen).sum(1) == 2) & ((~seen).sum(1) > 5)
    assert is_gap.mean() > 0.02
    assert (seen == np.arange(SIZE) % 2).all(1).mean() > 0.005
