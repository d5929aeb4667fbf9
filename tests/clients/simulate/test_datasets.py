"""Tables, dataset files, uploads and pools."""

import tracemalloc

import msgspec
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from toy_simulators import level

import amortix
from amortix import Covariate, Dataset, InvalidInput, TooLarge, data, latent, setting, vector
from amortix.simulate.dataset_file import DatasetFile, encode
from amortix_model.encoding import layout as col
from amortix_model.simulations.pool import Manifest, fill_pool
from amortix_model.simulations.training_data import of_rows
from amortix_service.jobs.datasets import DatasetLimits, Datasets, Upload

ROWS = 500
UNIT = np.random.default_rng(0).random((4, ROWS))
A, T = latent("a", (0, 1)), Covariate("t")


def test_a_data_frame_with_labels_and_failures_survives_a_file(tmp_path):
    frame = pd.DataFrame(
        {"a": UNIT[0], "k": np.where(UNIT[1] < 0.5, "u", "v"), "y": np.where(UNIT[2] < 0.1, np.nan, UNIT[0])}
    )
    Dataset.from_columns([A, latent("k", labels=["u", "v"]), data("y")], frame).save(tmp_path / "d")
    loaded, kept = Dataset.load(tmp_path / "d"), frame.dropna()
    assert loaded.failed == ROWS - len(kept) > 0
    np.testing.assert_array_equal(loaded["y"], kept["y"])
    np.testing.assert_array_equal(loaded["k"], kept["k"] == "v")


def test_numbers_are_not_taken_for_positions_where_the_labels_are_numbers():
    grades = 1 + (UNIT[1] < 0.5)
    dataset = Dataset.from_columns([A, data("grade", labels=["1", "2", "3"])], {"a": UNIT[0], "grade": grades})
    np.testing.assert_array_equal(dataset["grade"], grades - 1)


def test_times_that_depend_on_a_latent_are_refused():
    times = np.sort(np.random.default_rng(1).random((ROWS, 6)))
    Dataset.from_columns([A, data("y", at=T)], {"a": UNIT[0], "y": (times, times)})
    for x in (times / (1 + UNIT[0][:, None]), np.where(times > 0.5 + np.abs(UNIT[0][:, None] - 0.5), np.nan, times)):
        with pytest.raises(InvalidInput, match="t: its values or their number depend on the latent a"):
            Dataset.from_columns([A, data("y", at=T)], {"a": UNIT[0], "y": (x, times)})


def test_shared_times_are_the_only_times():
    columns = {"w": UNIT[:2].T, "y": ([0, 1, 1, 5], UNIT.T)}
    schema = Dataset.from_columns([vector(latent("w", (0, 1)), 2), data("y", at=T)], columns).schema
    assert (schema.covariates[0].values, schema.data[0].repeats, schema.limits.max_observations) == ((0, 1, 5), 2, 4)


def test_training_rows_keep_each_value_with_its_time_and_never_hold_a_held_out_simulation():
    rng = np.random.default_rng(1)
    times = [np.sort(rng.uniform(0, 9, rng.integers(1, 7))) for _ in range(ROWS)]
    columns = {
        "a": UNIT[0],
        "y": (times, [a + t for a, t in zip(UNIT[0], times, strict=True)]),
        "z": ([2.0, 4.0], -UNIT[0][:, None] * [2, 4]),
    }
    training_data = of_rows(Dataset.from_columns([A, data("y", at=T), data("z", at=T)], columns), "")
    sizes, lengths = np.full(5000, 3), dict(zip(UNIT[0], map(len, times), strict=True))
    trained, held = (source.draw(sizes, sizes, 10, rng) for source in (training_data.source, training_data.unseen()))
    seen, unseen = set(trained.parameters[:, 0]), set(held.parameters[:, 0])
    assert (len(seen), len(unseen), seen & unseen) == (ROWS - 35, 35, set())

    a, (var, value, _, t) = trained.parameters[:, :1], np.moveaxis(trained.points, -1, 0)
    present = ~np.isnan(value)
    np.testing.assert_array_equal(present, np.arange(10) < np.array([[lengths[n] + 2] for n in a[:, 0]]))
    np.testing.assert_allclose(value[present], np.where(var == 1, a + t, -a * t)[present])
    assert {tuple(sorted(set(row))) for row in trained.points[:, :3, col.POINT_VAR]} == {(1,), (1, 2)}


@pytest.mark.parametrize(
    ("variables", "columns", "message"),
    [
        ([A], {"a": UNIT[0] ** 2}, "a: this latent was not drawn uniformly"),
        ([latent("a", (1, 100))], {"a": 100 ** UNIT[0]}, "log="),
        ([A, latent("b", (0, 1))], {"a": UNIT[0], "b": 1 - UNIT[0]}, "correlated with b"),
        ([setting("a", (0, 1))], {"a": UNIT[0].round()}, "range out"),
        ([A], {"a": UNIT[0] + 0.5}, "numbers from 0 to 1"),
        ([A], {"a": UNIT[0, :9]}, "each of the 500 simulations"),
        ([A], {"a": ["x"] * ROWS}, "no array of numbers"),
        ([A], {}, "a: there is no such column"),
        ([data("z", at=T)], {"z": UNIT.T}, "give a pair"),
        ([data("z", at=T)], {"z": ([1, 2], UNIT.T)}, "does not fit"),
        ([data("z", at=Covariate("t", (0, 9)))], {"z": (UNIT.T, UNIT.T)}, "narrow the bounds"),
    ],
)
def test_a_table_that_would_mislead_is_refused(variables, columns, message):
    with pytest.raises(InvalidInput, match=message):
        Dataset.from_columns([*variables, data("y")], columns | {"y": UNIT[3]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "upgrade Amortix"),
        ({"points": [10**12]}, "16384 at most"),
        ({"points": [4]}, "with 9 columns"),
        ({"failed": 201}, "no dataset"),
        ({"limits": {"max_observations": 10**6}}, "at most 4096 observations"),
        ({"points": [600], "limits": {"max_observations": 513}}, "at most 512 observations"),
        ({"variables": [{"name": f"v{i}", "role": "data"} for i in range(4097)]}, "4096 data variables"),
        ({"variables": [{"name": f"v{i}", "role": "latent", "bounds": [0, 1]} for i in range(513)]}, "512 latents"),
        (
            {"variables": [{"name": f"v{i}", "role": "data"} for i in range(129)], "points": [2] * 129},
            "only data of a fixed shape can make over 128 variables",
        ),
        ({"name": "two\nlines"}, "one line"),
    ],
)
def test_a_file_is_held_to_its_declaration_before_it_is_read(tmp_path, change, message):
    dataset = level.simulate(200, progress=False)
    text = msgspec.json.encode(msgspec.to_builtins(dataset.schema) | change).decode()
    safetensors.numpy.save_file({"rows": dataset.rows}, tmp_path / "d", {"amortix_dataset": text})
    with pytest.raises(InvalidInput, match=message):
        DatasetFile.open(tmp_path / "d")


def test_uploads_are_limited_and_checked_row_by_row(tmp_path):
    datasets = Datasets(tmp_path, "../owner", DatasetLimits(bytes=20_000, rows=300, count=2, total_bytes=32_000))

    def upload(rows, seed=0, spoil=False):
        dataset, incoming = level.simulate(rows, seed=seed, progress=False), Upload(datasets, 0)
        dataset.rows[-1, -1] += spoil
        try:
            incoming.write(encode(dataset.schema, dataset.rows))
            return incoming.finish()
        finally:
            incoming.close()

    with pytest.raises(TooLarge):
        upload(400)
    with pytest.raises(InvalidInput, match="301 rows are too many"):
        upload(301)
    with pytest.raises(InvalidInput, match="t: 3 does not work"):
        upload(100, spoil=True)
    first = upload(300)
    with pytest.raises(InvalidInput, match="32000 bytes"):
        upload(300, seed=1)
    second = upload(100)
    with pytest.raises(InvalidInput, match="up to 2 datasets"):
        upload(100, seed=1)
    assert set(datasets.all()) == {first, second}
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 2


def shifted(shift, calls, bounds=(0, 1)):
    @amortix.simulator(latent("a", bounds), data("y"))
    def simulate(a, rng):
        calls.append(a)
        return np.nan if a < 0.2 else a + shift + rng.normal()

    return simulate


def test_a_pool_is_sharded_grows_and_holds_what_the_sdk_simulates(tmp_path):
    simulator = shifted(0, calls := [])
    manifest = Manifest.of(simulator, 5)
    fill_pool(simulator, manifest, tmp_path, 400, workers=0)
    calls.clear()
    pool = fill_pool(simulator, manifest, tmp_path, 650, workers=0)
    assert (len(calls), len(list(tmp_path.glob("*.safetensors")))) == (250, 4)
    whole = simulator.simulate(650, seed=5, progress=False)
    assert pool.schema == whole.schema
    np.testing.assert_array_equal(pool.take(np.arange(650)[::-1]), whole.rows[::-1])


@pytest.mark.parametrize(
    ("other", "seed", "cause"),
    [(shifted(1, []), 0, "process"), (shifted(0, [], (0, 2)), 0, "variables"), (shifted(0, []), 1, "seed")],
)
def test_a_pool_is_refused_when_what_filled_it_has_changed(tmp_path, other, seed, cause):
    fill_pool(shifted(0, []), Manifest.of(shifted(0, []), 0), tmp_path, 20, workers=0)
    with pytest.raises(InvalidInput, match=f"the {cause} .*changed"):
        fill_pool(other, Manifest.of(other, seed), tmp_path, 20, workers=0)


def test_a_pool_is_written_and_read_in_far_less_memory_than_it_fills(tmp_path):
    sizes = np.full(200, 3)
    tracemalloc.start()
    try:
        pool = fill_pool(level, Manifest.of(level, 0), tmp_path, 400_000, workers=0)
        of_rows(pool, "").source.draw(sizes, sizes, 3, np.random.default_rng(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(path.stat().st_size for path in tmp_path.iterdir()) / 5
