"""Trajectories from HDF5 files, and files that stay on disk."""

import tracemalloc

import h5py
import numpy as np
import pytest
from toy_fields import LEAK, SPREAD, noisy_heat

import amortix
from amortix.fields.features import features_of


@pytest.fixture(scope="module")
def made():
    return noisy_heat.simulate(40, progress=False, workers=0)


@pytest.fixture
def file(made, tmp_path):
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["spread"], file["leak"] = made.parameters.T
        yield file


def opened(file, **options):
    path = file.filename
    file.close()
    return amortix.Trajectories.from_hdf5([SPREAD, LEAK], path, **options)


def test_any_order_of_axes_with_recordings_and_a_failure(made, file, tmp_path):
    fields = made.fields.copy()
    fields[3, 2] = np.nan
    file.create_dataset("run/u", data=fields.transpose(1, 0, 4, 3, 2).astype(">f8"), compression="gzip")
    file["run/seen"] = made.recordings.transpose(1, 0, 4, 3, 2)
    file.move("leak", "run/loss")
    found = opened(file, fields="run/u", recordings="/run/seen", columns={"leak": "run/loss"}, axes="tnxyc")
    assert (found.schema.name, found.usable, len(found)) == ("runs", 39, 40)
    np.testing.assert_array_equal(found.fields, np.delete(made.fields, 3, 0))
    np.testing.assert_array_equal(found.recordings[2:4, -1], made.recordings[[2, 4], -1])
    np.testing.assert_array_equal(found.parameters[-1], made.parameters[3])
    found.save(tmp_path / "t")
    np.testing.assert_array_equal(amortix.Trajectories.load(tmp_path / "t").recordings, found.recordings)
    with pytest.raises(amortix.InvalidInput, match="from_hdf5"):
        amortix.Trajectories.load(tmp_path / "runs.h5")


def test_labels_and_a_line(file):
    file["kind"], file["fields"] = ["up", "down"] * 10, np.ones((20, 3, 5))
    file.flush()
    found = amortix.Trajectories.from_hdf5([amortix.latent("kind", labels=["down", "up"])], file.filename, axes="ntx")
    assert (found.schema.shape, found.parameters[:2, 0].tolist()) == ((3, 1, 1, 5), [1, 0])


def test_rows_and_columns_as_matlab_saves_them(made, file):
    file["fields"], file["row"], file["column"] = made.fields.T, made.parameters.T[:1], made.parameters[:, 1:]
    found = opened(file, columns={"spread": "row", "leak": "column"}, axes="xyctn")
    np.testing.assert_array_equal(found.parameters, made.parameters)
    np.testing.assert_array_equal(found.fields, made.fields)


def packed(file):
    file.create_dataset("fields", data=np.ones((40, 7, 8, 8), "i2")).attrs["scale_factor"] = [0.001]


def virtual(file):
    layout = h5py.VirtualLayout((40, 7, 8, 8), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "fields", (40, 7, 8, 8))
    file.create_virtual_dataset("fields", layout)


def half_written(file):
    file.create_dataset("fields", (40, 7, 8, 8), "f4", chunks=(1, 7, 8, 8))[:20] = 1.0


def holding(value):
    return lambda file: file.__setitem__("fields", value)


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (lambda file: None, "no such dataset; / holds leak, spread"),
        (lambda file: file.create_group("fields"), "is a group"),
        (holding(np.ones((40, 7, 8, 8, 2))), "channels seem to come last"),
        (holding(np.ones((40, 8, 8, 7))), "frames seem to come last"),
        (holding(np.ones((40, 2, 7, 8, 8))), "channels seem to come before"),
        (packed, "packed with scale_factor"),
        (holding(np.ones((40, 7, 8))), "give `axes`"),
        (holding(np.ones((7, 40, 8, 8))), r"one entry for each trajectory, as \(7,\).*give `axes`"),
        (holding(np.ones((40, 7, 8, 8), complex)), "real numbers"),
        (holding(h5py.Empty("f4")), "give `axes`"),
        (holding(h5py.ExternalLink("other.h5", "fields")), "external link"),
        (holding(h5py.SoftLink("/leak")), "soft or external link"),
        (virtual, "virtual or external"),
        (lambda file: file.create_dataset("fields", (40, 7, 8, 8), "f4", external=[("raw", 0, 10**6)]), "other files"),
        (lambda file: file.create_dataset("fields", (40, 7, 10**5, 10**5), "f4", chunks=True), "values in all"),
        (lambda file: file.create_dataset("fields", (10**12, 7, 8, 8), "f4", chunks=True), "declares 1000000000000"),
        (lambda file: file.create_dataset("fields", (10**6, 7, 8, 8), "f4"), "only 0% of that was written"),
        (half_written, "only 50% of that was written"),
    ],
)
def test_a_wrong_layout_is_refused_with_its_cause(file, fill, message):
    fill(file)
    with pytest.raises(amortix.InvalidInput, match=message):
        opened(file)


def test_a_file_that_is_cut_or_of_another_kind_is_refused(made, file, tmp_path):
    file["fields"] = made.fields
    file.close()
    whole = (path := tmp_path / "runs.h5").read_bytes()
    for content, message in [
        (whole[:-100], "cut short"),
        (whole[:20], "cut short|cannot"),
        (b"t,y\n", "cannot be read"),
    ]:
        path.write_bytes(content)
        with pytest.raises(amortix.InvalidInput, match=message):
            amortix.Trajectories.from_hdf5([SPREAD, LEAK], path)


def test_a_file_is_checked_described_and_saved_without_being_held(file, tmp_path, monkeypatch):
    monkeypatch.setattr("amortix.fields.features.BLOCK_VALUES", 1)
    file["fields"] = fields = np.ones((40, 4, 128, 128), np.float32)
    tracemalloc.start()
    try:
        found = opened(file)
        features_of(found.fields)
        found.save(tmp_path / "t")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < fields.nbytes / 2
