"""nanoACE's published weights, against the outputs that it publishes with them and against exact answers."""

import json

import msgspec
import numpy as np
import pytest
from scipy import special

from amortix.spec.wire import Prior, Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.evaluation.fit_calibration import calibrate_fit
from amortix_model.inference import beliefs, joint, predict
from amortix_model.loading import load_model
from amortix_model.nanoace.importing import make_card, read_checkpoint
from amortix_model.nanoace.tasks import BASE_TASKS
from amortix_model.runtime.base import finish
from amortix_model.simulations.sources import Fresh

TASKS = ["gaussian", "sir", "gp1d"]
IN_BED = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29]


@pytest.fixture(scope="module")
def load(shared):
    def published(name, observations=None, **changes):
        task = BASE_TASKS[name]
        checkpoint = read_checkpoint(shared / "nanoace" / task.manifest_name, task)
        card = msgspec.structs.replace(make_card(checkpoint, task, name, observations), **changes)
        return load_model(card, {key: array.astype(np.float32) for key, array in checkpoint.weights.items()})

    return published


def in_user_units(model, task, side):
    """One side of a parity case as tokens. A query carries the value at which nanoACE gives its density."""
    tokens = []
    for i in np.flatnonzero(side["mask"]):
        variable = model.layout.variables[model.layout.index[task.order[side["var_id"][i]]]]
        value, (mean, sd), x = side["value"][i], side["prior"][i], side["x"][i][0]
        if variable.labels:
            tokens.append(Token(variable.name, value=variable.labels[side["value_index"][i]]))
        elif variable.role == "data":
            x, value = {"gaussian": (None, value), "sir": (20 + 20 * x, 0.2 + 0.2 * value)}.get(task.name, (x, value))
            tokens.append(Token("y", x, value))
        else:
            centre, half = float(np.mean(variable.bounds)), float(np.ptp(variable.bounds)) / 2
            stated = {"prior": Prior(centre + half * mean, half * sd)}
            tokens.append(
                Token(variable.name, **(stated if side["mode"][i] == 1 else {"value": centre + half * value}))
            )
    return tokens


@pytest.mark.parametrize("name", TASKS)
def test_raw_outputs_match_from_user_units(shared, load, name):
    # Some of the cases have fewer observations than training did.
    task, model = BASE_TASKS[name], load(name, (1, 20))
    codec, runner = model.codec, model.runner
    for case in json.loads((shared / "nanoace" / task.manifest_name / "parity.json").read_text()):
        context = model.reader.context(in_user_units(model, task, case["context"]))
        points = model.reader.targets(in_user_units(model, task, case["target"]), context)
        frame = codec.scaler.frame(context.points[None], np.array([len(context.points)]))
        header = codec.header(Beliefs.stack([context.beliefs]))
        sources = np.concatenate([header, codec.tokens(context.points[None], frame, col.GIVEN)], 1)
        tokens, visible = runner.translator.context(sources)
        queries = runner.translator.queries(codec.queries(points[None], frame, header))
        continuous, discrete = runner.network.decode(runner.network.encode(tokens, visible), visible, queries)
        np.testing.assert_allclose(continuous[0], case["cont_raw"], rtol=0, atol=1e-4)
        np.testing.assert_allclose(discrete[0], case["disc_logits"], rtol=0, atol=1e-4)

        # Densities are nanoACE's, in other units, and raised by the mass that it puts outside the bounds.
        var = points[:, col.POINT_VAR].astype(int)
        logits, mean, scale = np.split(np.array(case["cont_raw"]), 3, 1)
        scale = np.logaddexp(0, scale) + 1e-3
        inside = special.softmax(logits, 1) * (special.ndtr((1 - mean) / scale) - special.ndtr((-1 - mean) / scale))
        bounded = model.layout.is_latent[var] & ~model.layout.is_categorical[var]
        expected = case["log_prob"] - np.log(codec.transform.spread[var] * np.where(bounded, inside.sum(1), 1))
        assert joint.log_prob(model, model.encode([context]), [points])[0][1] == pytest.approx(expected, abs=1e-3)


def test_joint_draws_follow_the_ridge_of_an_early_outbreak(load):
    model, task = load("sir"), BASE_TASKS["sir"].simulated
    days, values = np.array([3.0, 6.0, 9.0, 12.0]), np.array([0.02, 0.05, 0.11, 0.19])
    context = model.reader.context([Token("y", x, y) for x, y in zip(days.tolist(), values.tolist(), strict=True)])
    points = model.reader.queries([Query("beta"), Query("gamma")], context)
    draws = finish(joint.sample(model, model.encode([context])[0], points, 500, 0))
    grid = np.stack(np.meshgrid(np.linspace(0.1, 0.8, 100), np.linspace(0.04, 0.4, 60))).reshape(2, -1)
    weights = special.softmax(task.log_likelihood(*grid[..., None], days, values))
    exact = np.cov(grid, aweights=weights)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(exact[0, 1] / np.sqrt(exact.diagonal().prod()), abs=0.05)
    assert (np.abs(draws.mean(0) - grid @ weights) < 0.5 * np.sqrt(exact.diagonal())).all()


MISFITS = {
    "gaussian": [Token("y", value=9.0), Token("y", value=9.1)],
    "sir": [Token("y", float(day), boys / 763) for day, boys in enumerate(IN_BED)],
    "gp1d": [Token("y", x, 0.5 * x + noise) for x in (-0.6, 0.0, 0.6) for noise in (-0.5, -0.2, 0.1, 0.4, 0.6)],
}


@pytest.mark.parametrize("name", TASKS)
def test_the_fit_check_tells_its_own_data_from_other_data(load, name):
    source = Fresh(BASE_TASKS[name].simulated)
    model = load(name, fit_calibration=calibrate_fit(load(name), source, 100))
    sizes = np.full(100, max(2, model.card.limits.min_observations))
    batches = simulate_cases(model, source, sizes, np.random.default_rng(0))
    assert sum(not case.encoded.fit.ok for batch in batches for case in batch.cases) <= 8
    assert not model.encode([model.reader.context(MISFITS[name])])[0].fit.ok


def test_a_network_that_learned_no_priors_takes_them_by_bayes_rule(load):
    model = load("gp1d")
    seen = [Token("y", x, y) for x, y in [(-0.8, 0.4), (-0.3, -0.2), (0.1, 0.1)]]
    weights = {"rbf": 1, "matern12": 0, "matern32": 2, "periodic": 5}

    def probs(*stated):
        [encoded] = beliefs.encode(model, [model.reader.context([*seen, *stated])])
        [[kernel]] = predict.predict(
            model, [encoded], [predict.Question.read(model, encoded.context, [Query("kernel")])]
        )
        return np.array([kernel.probs[label] for label in weights])

    product = probs() * list(weights.values())
    assert probs(Token("kernel", prior=Prior(probs=weights))) == pytest.approx(product / product.sum(), abs=1e-4)
