"""Masked values, replicates and float32, in tables, trajectories and what simulators return."""

import pickle

import numpy as np
import pandas as pd
import pytest
from random_models import random_card_and_weights
from toy_simulators import one_thread

import amortix
from amortix import Covariate, Dataset, InvalidInput, data, latent, setting, vector
from amortix.fields.schema import as_field
from amortix.populations.summaries import to_rows
from amortix.spec.arrays import as_floats
from amortix.spec.wire import Token
from amortix_model.encoding.places import trained_values
from amortix_model.loading import load_model

A = latent("a", (0, 1))
UNIT = np.linspace(0, 1, 6)
GONE = np.arange(6) == 2
DOSE = Covariate("dose", values=[5, 1, 1, 5, 1, 5])


def hidden(values, where=GONE, under=-9999):
    return np.ma.array(np.where(where, under, values), mask=where)


@pytest.mark.parametrize(
    "column",
    [
        hidden(np.arange(6.0)),
        hidden(np.arange(6)),
        list(hidden(np.arange(6))),
        pd.Series(list(hidden(np.arange(6))), dtype=object),
        pd.array([0, 1, None, 3, 4, 5], "Int64"),
        [0, 1, pd.NA, 3, 4, 5],
    ],
)
def test_a_missing_value_fails_its_simulation_and_a_missing_latent_is_refused(column):
    np.testing.assert_array_equal(as_floats([[column]]), [[[0, 1, np.nan, 3, 4, 5]]])
    for y in (data("y"), data("y", labels=list("uvwxyz")), data("y", labels=list("012345"))):
        assert Dataset.from_columns([A, y], {"a": UNIT, "y": column})["y"].tolist() == [0, 1, 3, 4, 5]
    with pytest.raises(InvalidInput, match="a: nan does not work"):
        Dataset.from_columns([latent("a", (-1e4, 9)), data("y")], {"a": column, "y": UNIT})


def test_masked_labels_vectors_and_covariates():
    labels, rows = hidden(np.array(list("uvuvuv")), under="u"), [hidden([1, 2], [gone, False]) for gone in GONE]
    for y, column in (
        (data("y", labels=["u", "v"]), labels),
        (data("y", labels=["u", "v"]), list(labels)),
        (data("y", labels=["u", "v"]), pd.array(labels.tolist(), "string")),
        (vector(data("y"), 2), rows),
        (data("y", at=Covariate("t")), ([0, 1], rows)),
    ):
        np.testing.assert_array_equal(Dataset.from_columns([A, y], {"a": UNIT, "y": column})["a"], UNIT[~GONE])
    dataset = Dataset.from_columns([A, data("y", at=Covariate("t"))], {"a": UNIT, "y": (rows, np.ones((6, 2)))})
    assert dataset.schema.covariates[0].values == (1, 2)
    np.testing.assert_array_equal(np.isnan(dataset["y"][:, 0]), GONE)


@pytest.mark.parametrize(
    ("outputs", "function", "vectorized"),
    [
        ([data("y")], lambda a: np.ma.masked_less(a, 0.5), True),
        ([data("y"), data("z")], lambda a: np.ma.masked if a < 0.5 else (a, a), False),
        ([vector(data("y"), 2)], lambda a: np.ma.masked_less([a, 1], 0.5), False),
        ([data("y", at=Covariate("t", values=[0, 1]))], lambda a: [1, np.ma.masked if a < 0.5 else a], False),
    ],
)
def test_a_masked_output_is_a_failure(outputs, function, vectorized):
    dataset = amortix.simulator(A, *outputs, vectorized=vectorized)(function).simulate(40, progress=False)
    assert dataset["a"].min() >= 0.5 > dataset.rows[dataset.usable :, 0].max()


def test_masked_fields_at_any_depth():
    fields = [[[hidden([1, 2], [gone, False])]] * 2 for gone in GONE]
    made = amortix.Trajectories.from_arrays([A], {"a": UNIT}, fields)
    np.testing.assert_array_equal(made.parameters[: made.usable, 0], UNIT[~GONE])
    with pytest.raises(InvalidInput, match="2 of the field's values are NaN"):
        as_field(fields[2], (2, 1, 1, 2))


@pytest.mark.parametrize("missing", [np.ma.masked, pd.NA])
def test_a_masked_summary_is_missing(missing):
    schema = amortix.simulator(A, data("y"))(lambda a: a).schema
    row = {"cohort": "A", "n": 9, "readout": "y", "statistic": "mean", "value": 1.0}
    assert to_rows([row | {"time": missing}], schema, {})[0][0].time is None
    with pytest.raises(InvalidInput, match="value is missing"):
        to_rows([row | {"value": missing}], schema, {})


def test_replicates_are_simulated_at_their_places(tmp_path):
    variables = pickle.loads(pickle.dumps([A, data("y", at=[DOSE, Covariate("t", values=[0, 10])]), data("z")]))
    dataset = amortix.simulator(*variables)(lambda a, dose, t: (dose + t, a)).simulate(2, progress=False)
    dataset.save(tmp_path / "d")
    loaded = Dataset.load(tmp_path / "d")
    _, values, x = next(loaded.schema.series(loaded.rows))
    assert sorted(values[0]) == sorted([1, 5, 11, 15] * 3)
    np.testing.assert_array_equal(values, x.sum(-1))
    assert ([v.repeats for v in loaded.schema.data], loaded.schema.covariates[0].values) == ([3, 1], (1, 5))


def test_replicates_are_paired_by_position_only_in_increasing_order():
    columns, ordered = {"a": UNIT, "y": np.ones((6, 6))}, Covariate("dose", values=sorted(DOSE.replicated))
    for schema in (
        Dataset.from_columns([A, data("y", at=ordered)], columns).schema,
        amortix.simulator(A, data("y", at=ordered))(lambda a: np.ones(6)).schema,
    ):
        assert (schema.points, schema.data[0].repeats, schema.limits.max_observations) == ((6,), 3, 6)
    with pytest.raises(InvalidInput, match="increasing order"):
        Dataset.from_columns([A, data("y", at=DOSE)], columns)
    with pytest.raises(InvalidInput, match="increasing order"):
        amortix.simulator(A, data("y", at=ordered), data("z", at=DOSE))(lambda a: a)


def test_ambiguous_replicates_are_refused():
    with pytest.raises(InvalidInput, match="columns of one design"):
        amortix.simulator(A, data("y", at=[DOSE, Covariate("t", values=[0, 1, 2] * 2)]))(lambda a, dose, t: t)
    with pytest.raises(InvalidInput, match="equally often"):
        amortix.simulator(A, data("y", at=DOSE), data("z", at=Covariate("dose", values=[1, 5])))(lambda a, dose: a)


@pytest.mark.usefixtures("briefly_measured")
def test_a_posterior_uses_every_replicate_and_refuses_one_more(tmp_path):
    @amortix.simulator(latent("mu", (-4, 4)), data("y", at=DOSE), vectorized=True)
    def assay(mu, dose, rng):
        return rng.normal(mu + 0 * dose, 1)

    network = {"width": 32, "layers": 2, "heads": 2, "hidden": 32, "components": 2}
    with one_thread(), amortix.local(tmp_path, "cpu") as client:
        model = client.train(assay, steps=400, config={"network": network}, progress=False)
        posterior = model.condition(y=([1, 1, 1, 5, 5, 5], [-0.5, 1, 1, -0.5, 1, 1]))
        draws = posterior.sample(2000, seed=0)["mu"]
        assert (draws.mean(), draws.std()) == (pytest.approx(0.5, abs=0.15), pytest.approx(6**-0.5, abs=0.1))
        with pytest.raises(amortix.AmortixError):
            posterior.condition(y=([5], [0.0]))
        with pytest.raises(InvalidInput, match="had 3 of y at dose 1"):
            model.condition(y=([1] * 4, [0.0] * 4))


@pytest.mark.parametrize(("declared", "held"), [(float, np.float32), (np.float32, float)])
def test_a_bound_or_a_declared_value_may_be_held_as_float32(declared, held):
    bounds, ends = (declared(0.7), declared(1.1)), np.array([0.7, 1.1], held)
    parameters = [latent("a", bounds), setting("s", bounds)]
    for t in (Covariate("t", bounds), Covariate("t", values=bounds), Covariate("t", bounds, values=ends)):
        dataset = Dataset.from_columns([*parameters, data("y", at=t)], {"a": ends, "s": ends, "y": (ends, np.eye(2))})
        np.testing.assert_allclose([dataset["a"], dataset["s"], dataset.schema.covariates[0].values], [ends] * 3, 1e-7)
    made = amortix.Trajectories.from_arrays(parameters, {"a": ends, "s": ends}, np.ones((2, 2, 1, 1)))
    assert bounds[0] <= made.parameters.min() < made.parameters.max() <= bounds[1]
    outside = np.array([0.7, 1.10001], held)
    with pytest.raises(InvalidInput, match=r"a: 1\.1000"):
        Dataset.from_columns([parameters[0], data("y")], {"a": outside, "y": ends})
    with pytest.raises(InvalidInput, match="within the bounds"):
        Dataset.from_columns([A, data("y", at=Covariate("t", bounds))], {"a": [0, 1], "y": (outside, np.eye(2))})


def test_a_trained_place_may_be_held_as_float32():
    years = Covariate("year", values=[2020.1, 2020.3])
    assert trained_values(years, as_floats(np.float32(years.values)), "y").tolist() == [2020.1, 2020.3]
    with pytest.raises(InvalidInput, match=r"nearest is 2020\.1"):
        trained_values(years, np.array([2020.102]), "y")


def test_each_place_takes_as_many_replicates_as_it_had():
    declared = latent("a", (0, 1)), data("y", at=Covariate("dose", values=[1, 1, 1, 5]))
    simulated = amortix.simulator(*declared)(lambda a, dose, rng: rng.normal(a * dose)).schema
    tabled = amortix.Dataset.from_columns(declared, {"a": UNIT, "y": np.ones((6, 4))}).schema
    assert simulated.variables == tabled.variables
    reader = load_model(*random_card_and_weights(simulated.variables, {"y": (0.0, 1.0)})).reader
    assert len(reader.context([Token("y", dose, 0.5) for dose in (1, 1, 1, 5)]).points) == 4
    with pytest.raises(amortix.InvalidInput, match="had 1 of y at dose 5, and that makes 2"):
        reader.context([Token("y", dose, 0.5) for dose in (1, 5, 5)])
