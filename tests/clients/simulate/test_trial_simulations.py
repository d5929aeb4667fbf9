"""Declaring trials, their designs, and NaN among their simulations."""

import msgspec
import numpy as np
import pytest
from scipy import stats
from trial_simulators import ARM, DOSE, OUTPUTS, PARAMETERS, VARIABLES, assay

import amortix
from amortix import Covariate, Dataset, InvalidInput, data, latent, trials
from amortix.simulate.designs import draw_trials
from amortix_model.publishing.declared import PAIRED_TRIALS
from amortix_model.publishing.plan import make_plan

MEAN = latent("mean", (-2, 2))


def outcomes(variables):
    return [variable.name for variable in variables if variable.nan_is_outcome]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: trials(data("y"), most=10_001), "1 to 10000"),
        (lambda: trials(data("y", at=DOSE)), "given="),
        (lambda: trials(MEAN), "outputs"),
        (lambda: Covariate("arm", labels=["a", "a"]), "distinct"),
        (lambda: Covariate("arm", labels=[1, 2]), "strings"),
        (lambda: amortix.simulator(MEAN, data("y", at=ARM))(lambda mean, arm: 0), "arm: only a condition of trials"),
        (lambda: amortix.simulator(MEAN, trials(data("y")), data("z"))(lambda mean, size: 0), "z: .* beside them"),
        (lambda: amortix.simulator(MEAN, trials(data("y")))(lambda mean: 0), "size"),
        (lambda: amortix.simulator(MEAN, trials(data("y"), given=ARM))(lambda mean: 0), "arm"),
        (lambda: amortix.simulator(*VARIABLES, max_observations=9)(assay.function), "most="),
        (lambda: amortix.simulator(MEAN, trials(data("y"), given=Covariate("x")))(lambda mean, x: 0), "x: .* bounds"),
    ],
)
def test_what_cannot_work_is_refused_by_name(declare, cause):
    with pytest.raises(InvalidInput, match=cause):
        declare()


def test_new_fields_are_left_out_of_json_unless_set():
    stored = msgspec.to_builtins(data("y", at=DOSE))
    assert not {"trials", "nan_is_outcome"} & stored.keys()
    assert "labels" not in stored["covariates"][0]


def test_designs_vary_between_tables_and_not_along_one():
    x = draw_trials([DOSE, ARM], 3000, 200, np.random.default_rng(0))
    dose, arm = x[..., 0], x[..., 1]
    share = arm.mean(1)
    levels = np.array([len(set(table)) for table in dose])
    products = ((dose - dose.mean(1, keepdims=True)) * (arm - share[:, None])).mean(1)
    correlation = products / (dose.std(1) * arm.std(1) + 1e-9)
    kinds = {
        "no control": share == 1,
        "none treated": share == 0,
        "balanced": abs(share - 0.5) < 0.05,
        "unbalanced": (share > 0) & (share < 0.2),
        "one dose": levels == 1,
        "the bounds and their middle": [set(table) == {0, 1, 2} for table in dose],
        "a part of the range": (levels > 100) & (np.ptp(dose, axis=1) < 1),
        "skewed": (levels > 100) & (np.ptp(dose, axis=1) > 1.9) & (np.median(dose, 1) > 1.5),
        "higher if treated": correlation > 0.5,
        "lower if treated": correlation < -0.5,
    }
    assert min(map(np.mean, kinds.values())) > 0.01, {name: np.mean(each) for name, each in kinds.items()}
    assert (dose.min(), dose.max()) == (0, 2)
    for column in (dose, arm):
        assert abs(column[:, :100].mean(1) - column[:, 100:].mean(1)).max() < 0.6


def test_a_plain_function_gets_labels_and_is_asked_for_few_trials(tmp_path):
    lengths = set()

    @amortix.simulator(MEAN, trials(data("y"), data("said", labels=["yes", "no"]), given=[ARM], most=10_000))
    def echo(mean, arm, rng):
        lengths.add(len(arm))
        return rng.normal(mean, size=len(arm)), np.where(arm == "treated", "yes", None)

    plan = make_plan(echo, {"minutes": 1}, tmp_path / "none")
    assert max(lengths) <= PAIRED_TRIALS
    assert outcomes(plan.training_data.variables) == ["said"]
    made = echo.simulate(3, progress=False)
    assert made["y"].shape[1] >= 10_000
    np.testing.assert_array_equal(made["said"], np.where(made["arm"] == 1, 0, np.nan))


@pytest.mark.parametrize(
    ("below", "failed", "found"),
    [
        (lambda y: None, 0.25, []),
        (lambda y: np.nan, 0.25, []),
        (lambda y: y * np.nan, 0.25, []),
        (lambda y: np.where(y > -1.5, y, np.inf), 0.25, []),
        (lambda y: np.where(y > 1, y, np.nan), 0, ["y"]),
    ],
)
def test_nan_beside_values_is_an_outcome_and_then_so_is_a_table_of_it(below, failed, found):
    @amortix.simulator(MEAN, data("y"))
    def censored(mean, size, rng):
        y = rng.normal(mean, size=size)
        return y if mean > -1 else below(y)

    made = censored.simulate(400, progress=False)
    assert made.failed / 400 == pytest.approx(failed, abs=0.06)
    assert outcomes(made.schema.variables) == found
    if found:
        assert np.isnan(made["y"]).all(1).any()
        assert stats.kstest(made["mean"], stats.uniform(-2, 4).cdf).pvalue > 0.001


def columns(count=300):
    rng = np.random.default_rng(0)
    drawn = {v.name: rng.uniform(*v.bounds, count) for v in PARAMETERS}
    design = {"dose": np.tile([0.0, 2.0], 10), "arm": np.repeat(ARM.labels, 10)}
    y, high = assay(**{name: each[:, None] for name, each in drawn.items()}, **design, rng=rng)
    return drawn | design | {"y": y, "high": high}


def test_a_table_of_simulations_keeps_its_rows_and_loses_their_order(tmp_path):
    given = columns()
    Dataset.from_columns(VARIABLES, given).save(tmp_path / "assay.safetensors")
    made = Dataset.load(tmp_path / "assay.safetensors")
    assert (made.failed, made.schema.trials, outcomes(made.schema.variables)) == (0, 20, ["y", "high"])
    assert made.schema.covariates[0].values == (0, 2)
    treated = np.where(made["arm"] == 1, made["y"], np.nan)
    np.testing.assert_allclose(np.nansum(treated, 1), np.nansum(given["y"][:, 10:], 1))
    assert made["arm"][:, :10].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arm": ["control"] * 20}, "no trial has the label 'treated'"),
        ({"arm": ["control", "sham"] * 10}, "'sham' is no label"),
        ({"dose": [0.0, np.nan] * 10}, "dose: every trial needs"),
        ({"dose": [0.0, 2.0]}, "dose: give .simulations, trials."),
    ],
)
def test_a_wrong_table_is_refused(change, cause):
    with pytest.raises(InvalidInput, match=cause):
        Dataset.from_columns([*PARAMETERS, trials(*OUTPUTS, given=[DOSE, ARM])], columns() | change)
