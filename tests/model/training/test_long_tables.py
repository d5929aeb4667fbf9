"""Tables of thousands of rows, against a posterior that is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import amortix
from amortix import Covariate, data, latent
from amortix_model.inference.table_fit import surprise
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.train import card_of
from amortix_model.training.run import Run

NOISE = 3.0


@amortix.simulator(
    latent("level", prior=stats.norm(0, 1)),
    latent("effect", prior=stats.norm(0, 1)),
    amortix.trials(data("y"), given=[Covariate("arm", labels=["control", "treated"])], most=1000),
    vectorized=True,
)
def two_arms(level, effect, arm, rng):
    return rng.normal(level + effect * (arm == "treated"), NOISE)


def table_of(rows, rng, level=0.3, effect=-0.5):
    arm = rng.choice(["control", "treated"], rows, p=[0.65, 0.35])
    return pd.DataFrame({"arm": arm, "y": two_arms(level=level, effect=effect, arm=arm, rng=rng)})


def exact(table):
    design = np.column_stack([np.ones(len(table)), table["arm"] == "treated"])
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / NOISE**2)
    return covariance @ design.T @ table["y"].to_numpy() / NOISE**2, covariance


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    client = amortix.local(tmp_path_factory.mktemp("models"))
    return client.train(two_arms, steps=700, config={"batch_size": 256}, progress=False)


@pytest.mark.parametrize("rows", [3, 60, 1000])
def test_the_posterior_narrows_as_the_exact_one(model, rows):
    rng = np.random.default_rng(rows)
    errors = []
    for _ in range(5):
        table = table_of(rows, rng, *rng.normal(size=2))
        mean, covariance = exact(table)
        draws = model.condition(table).sample(4000, seed=0)
        drawn = np.array([draws["level"], draws["effect"]])
        sd = np.sqrt(covariance.diagonal())
        errors.append((drawn.mean(1) - mean) / sd)
        np.testing.assert_allclose(drawn.std(1), sd, rtol=0.3)
        assert np.corrcoef(drawn)[0, 1] == pytest.approx(covariance[0, 1] / sd.prod(), abs=0.2)
    assert np.sqrt(np.mean(np.square(errors))) < 0.4


@pytest.mark.parametrize("rows", [2, 900])
def test_new_trials_follow_the_exact_predictive_distribution(model, rows):
    table = table_of(rows, np.random.default_rng(1))
    mean, covariance = exact(table)
    drawn = model.condition(table).sample(2000, pd.DataFrame({"arm": ["treated"] * 30}), seed=0)["y"]
    assert drawn.mean() == pytest.approx(mean.sum(), abs=0.3)
    assert drawn.mean(1).std() == pytest.approx(np.sqrt(covariance.sum() + NOISE**2 / 30), rel=0.2)


@pytest.mark.parametrize("rows", [0, 2, 900])
def test_a_new_trial_has_one_distribution_on_every_route(model, rows):
    post = model.condition(table_of(rows, np.random.default_rng(1))) if rows else model.condition()
    new = pd.DataFrame({"arm": ["treated"]})
    predicted, drawn = post.predict(new), post.sample(40_000, new, seed=0)["y"]
    assert predicted.mean[0] == pytest.approx(drawn.mean(), abs=0.05)
    assert predicted.sd[0] == pytest.approx(drawn.std(), rel=0.015)
    density = post.log_prob(new.assign(y=1.0))
    assert density.joint == pytest.approx(density.marginals[0])
    assert np.exp(density.joint) == pytest.approx(np.mean(np.abs(drawn - 1) < 0.5), rel=0.06)


def test_the_order_of_rows_and_other_contexts_change_nothing(model):
    rng = np.random.default_rng(2)
    tables = [table_of(rows, rng) for rows in (800, 20, 500)]
    together = model.condition_many([table.sample(frac=1, random_state=0) for table in tables], progress=False)
    for table, post in zip(tables, together, strict=True):
        found, alone = post.summary(), model.condition(table).summary()
        assert found["effect"].mean == pytest.approx(alone["effect"].mean, abs=1e-3)
        assert found.fit.p_value == pytest.approx(alone.fit.p_value, rel=0.02)


@pytest.mark.parametrize("rows", [slice(0, 30), slice(-30, None)])
def test_the_fit_check_reads_every_row(model, rows):
    table = table_of(1000, np.random.default_rng(3))
    assert model.condition(table).summary().fit.ok
    table.iloc[rows, 1] += 8 * NOISE
    with pytest.warns(amortix.PoorFitWarning):
        assert not model.condition(table).summary().fit.ok


def test_the_fit_check_sees_noise_that_differs_by_condition(model):
    table = table_of(1000, np.random.default_rng(4), 0, 0)
    table["y"] *= np.where(table["arm"] == "treated", 1.45, 0.65)
    with pytest.warns(amortix.PoorFitWarning):
        assert not model.condition(table).summary().fit.ok


@pytest.mark.parametrize("rows", [200, 1000])
def test_the_fit_check_sees_low_values_replaced_by_a_limit(model, rows):
    table = table_of(rows, np.random.default_rng(5))
    table["y"] = table["y"].clip(lower=table["y"].quantile(0.33))
    with pytest.warns(amortix.PoorFitWarning):
        assert not model.condition(table).summary().fit.ok


def test_the_fit_check_sees_a_drift_but_not_a_table_that_was_sorted(model):
    table = table_of(1000, np.random.default_rng(6))
    for order in ("y", "arm", ["arm", "y"]):
        assert model.condition(table.sort_values(order, kind="stable")).fit.ok
    table["y"] += NOISE * np.linspace(-0.4, 0.4, 1000)
    assert model.condition(table.sample(frac=1, random_state=0)).fit.ok
    with pytest.warns(amortix.PoorFitWarning, match="where row is"):
        post = model.condition(table[:500]).condition(table[500:])
    low, high = post.fit.misfits[0].where.between
    assert (post.fit.misfits[0].sign == "too_high") == (low + high > 1000)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
@pytest.mark.parametrize(("distance", "is_far"), [(1.7, False), (3.0, True)])
def test_a_posterior_far_out_in_all_its_priors_together_fails_the_fit_check(model, distance, is_far):
    table = table_of(1000, np.random.default_rng(7), distance, -distance)
    assert (stats.chi2.sf(np.square(exact(table)[0]).sum(), 2) < 0.0025) == is_far
    post = model.condition(table)
    assert any("far out in the declared priors" in notice.message for notice in post.warnings) == is_far
    assert not (is_far and post.fit.ok)


def test_scores_of_right_predictions_seldom_surprise_and_dependent_outputs_do():
    rng = np.random.default_rng(0)
    scores = [surprise(rng.normal(size=(300, 2)), rng.random((300, 2))) for _ in range(200)]
    assert 0.02 < np.mean(np.array(scores) > -np.log(0.2)) < 0.25
    z = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 300)
    assert surprise(z, np.zeros((300, 0))) > -np.log(1e-4)


def test_a_resumed_run_summarizes_the_same_tables(tmp_path):
    plan = make_plan(two_arms, {"steps": 64, "batch_size": 16}, tmp_path / "unused")
    unbroken = Run(plan.training_data, plan.config)
    unbroken.train()

    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Run(plan.training_data, plan.config, tmp_path / "run").train(stop)
    resumed = Run(plan.training_data, plan.config, tmp_path / "run")
    assert 0 < resumed.record.step < 64
    resumed.train()
    for name, weight in unbroken.weights().items():
        np.testing.assert_array_equal(resumed.weights()[name], weight)


def test_the_card_has_the_share_of_tables_that_failed(tmp_path):
    @amortix.simulator(latent("level", (0, 1)), amortix.trials(data("y"), most=200))
    def failing(level, size, rng):
        return rng.normal(level, size=size) if level > 0.25 else None

    plan = make_plan(failing, {"steps": 32}, tmp_path / "unused")
    run = Run(plan.training_data, plan.config)
    run.train()
    [note] = card_of(run, plan.training_data, "failing").training.notes
    assert float(note.split("(")[1].split("%")[0]) == pytest.approx(25, abs=4)


@pytest.mark.parametrize("shared", [lambda rng: (rng.normal(0, 0.3), 1), lambda rng: (0, rng.uniform(1, 3))])
def test_trials_that_share_undeclared_noise_are_refused(shared, tmp_path):
    @amortix.simulator(latent("level", (0, 1)), amortix.trials(data("y")))
    def hidden(level, size, rng):
        return level + rng.normal(*shared(rng), size)

    with pytest.raises(amortix.InvalidInput, match="share noise"):
        make_plan(hidden, {"steps": 1}, tmp_path / "unused")
