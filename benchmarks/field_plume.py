"""A plume that drifts and spreads: whether direction is read, and what a large grid costs.

python -m benchmarks.field_plume direction
python -m benchmarks.field_plume blob
python -m benchmarks.field_plume scale
"""

import argparse
import multiprocessing
import re
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import amortix
from benchmarks.fields import beside_least_squares, foreign_table

FRAMES, NOISE = 9, 0.02
LATENTS = [amortix.latent("east", (-1, 1)), amortix.latent("south", (-1, 1)), amortix.latent("spread", (0.05, 0.5))]
DIRECTION = {
    "simulations": 1000,
    "world": None,
    "tokenizer": {"steps": 100},
    "reader": {"steps": 1500},
    "posterior": {"steps": 2000},
}
OTHER_PHYSICS = {
    "none: true recordings": {},
    "spreads 10% faster down": {"stretch": 1.1},
    "spreads 50% faster down": {"stretch": 1.5},
    "leaks 2% a frame": {"leak": 0.02},
}
# A few steps of each stage: the time is nearly all in reading the trajectories.
SCALE = {
    "tokenizer": {"steps": 20},
    "reader": {"steps": 20},
    "world": {"steps": 10, "periodic": True},
    "posterior": {"steps": 20},
}


def plume_on(size, is_blob=False):
    down, across = 2 * np.pi * np.fft.fftfreq(size)[:, None], 2 * np.pi * np.fft.rfftfreq(size)
    squared = down**2 + across**2

    def clouds(rng):
        smooth = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(size, size))) * np.exp(-2 * squared))
        return smooth / smooth.std()

    def blob(rng):
        distance = np.square(np.mgrid[:size, :size] - rng.uniform(0.3, 0.7, (2, 1, 1)) * size).sum(0)
        return rng.uniform(0.8, 1.2) * np.exp(-distance / rng.uniform(5, 9))

    @amortix.field_simulator(*LATENTS, initial=blob if is_blob else clouds, noise=lambda f, rng: rng.normal(f, NOISE))
    def plume(east, south, spread, initial, stretch=1.0, leak=0.0):
        """Advection and diffusion on a periodic grid, solved exactly."""
        rate = spread * (stretch * down**2 + across**2) + 1j * (east * across + south * down) + leak
        return np.fft.irfft2(np.fft.rfft2(initial) * np.exp(-np.arange(FRAMES)[:, None, None] * rate))

    return plume


def foreign_fields(plume, true):
    rng = np.random.default_rng(0)
    for name, change in OTHER_PHYSICS.items():
        fields = (
            plume(*row, field[0, 0], **change) for row, field in zip(true.parameters[:100], true.fields, strict=False)
        )
        yield name, (plume.record(field, rng) for field in fields), true.parameters[:100]


def direction(folder, is_blob=False):
    plume = plume_on(16, is_blob)
    true = plume.simulate(300, seed=1, workers=0, progress=False)
    with amortix.local(folder, "cpu") as client:
        model = client.train(plume, config=DIRECTION, workers=0, progress=False)
        print(f"Trained in {time.process_time():.0f} s of CPU")
        beside_least_squares(model, plume, true, 300)
        foreign_table(model, foreign_fields(plume, true))


def write(path, count):
    plume = plume_on(128)
    with h5py.File(path, "w") as file:
        stacks = [file.create_dataset(name, (count, *plume.schema.shape), "f4") for name in ("fields", "recordings")]
        rows = []
        for start in range(0, count, 20):
            block = plume.simulate(20, seed=start, workers=0, progress=False)
            stacks[0][start : start + 20], stacks[1][start : start + 20] = block.fields, block.recordings
            rows.append(block.parameters)
        for variable, column in zip(LATENTS, np.concatenate(rows).T, strict=True):
            file[variable.name] = column


def train_on(path):
    """In a process of its own, whose peak Linux tells."""
    trajectories = amortix.Trajectories.from_hdf5(LATENTS, path, recordings="recordings")
    with amortix.local(path.with_suffix(""), "cpu") as client, warnings.catch_warnings(action="ignore"):
        client.train(trajectories, config=SCALE, progress=False)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    size = path.stat().st_size / 2**20
    print(f"{len(trajectories)} of 128 x 128, {size:.0f} MiB: {time.process_time():.0f} s of CPU, peak {peak:.0f} MiB")


def scale(folder):
    for count in (200, 2000):
        write(path := folder / f"plume{count}.h5", count)
        process = multiprocessing.get_context("spawn").Process(target=train_on, args=(path,))
        process.start()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    runs = {"direction": direction, "blob": partial(direction, is_blob=True), "scale": scale}
    parser.add_argument("what", choices=runs)
    with tempfile.TemporaryDirectory() as folder:
        runs[parser.parse_args().what](Path(folder))


if __name__ == "__main__":
    main()
