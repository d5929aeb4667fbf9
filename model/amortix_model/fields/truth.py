"""The true trajectories of a run, and which of them each step may see."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from amortix.fields.features import features_of
from amortix.fields.schema import Fields
from amortix.fields.simulators import FieldSimulator, blocks_of
from amortix.fields.streams import Stack, Streamed, read
from amortix.fields.trajectories import Trajectories
from amortix.spec.arrays import Floats
from amortix.spec.errors import TrainingFailed
from amortix.spec.progress import Report
from amortix.storage.files import write_atomically
from amortix_model.encoding.layout import Ints
from amortix_model.fields.config import FEWEST_TRAJECTORIES
from amortix_model.fields.workspace import Workspace, digest

HELD_OUT_SHARE, FEWEST_HELD_OUT, MOST_HELD_OUT = 0.15, 50, 2000
PROBES = 3

# From a clean trajectory to a recording of it.
Record = Callable[[Fields, np.random.Generator], Fields]


@dataclass(frozen=True)
class Frames:
    """One trajectory of a stack. Its frames are read when they are asked for."""

    stack: Stack
    row: int

    def __getitem__(self, frames: slice) -> Fields:
        return read(self.stack, self.row, frames)


# Parameters, and the clean trajectory that they gave.
Example = tuple[Floats, Fields | Frames]


@dataclass(frozen=True)
class Truth:
    """Everything learns from the `training` rows. `validation` sets the threshold and chooses among weights, and
    `test` gives the figures and the verdicts. The `features` are the recordings'."""

    trajectories: Trajectories
    features: Floats
    training: Ints
    validation: Ints
    test: Ints

    @staticmethod
    def of(trajectories: Trajectories) -> Truth:
        if (count := trajectories.usable) < FEWEST_TRAJECTORIES:
            raise TrainingFailed(
                f"{count} usable trajectories ({trajectories.schema.failed} more failed) are too few; "
                f"training needs {FEWEST_TRAJECTORIES}, and does well with 2,000"
            )
        held = int(np.clip(HELD_OUT_SHARE * count, FEWEST_HELD_OUT, MOST_HELD_OUT))
        # At random, since a dataset may be sorted, and the same whatever the run's seed.
        test, validation, training = np.split(np.random.default_rng(count).permutation(count), [held, 2 * held])
        return Truth(trajectories, features_of(trajectories.recordings), training, validation, test)

    @property
    def origin(self) -> str:
        return digest(self.trajectories.schema, self.trajectories.parameters, self.features)

    def examples(self, rows: Sequence[int] | Ints) -> list[Example]:
        return [(self.trajectories.parameters[row], Frames(self.trajectories.fields, int(row))) for row in rows]

    def record(self, field: Fields, rng: np.random.Generator) -> Fields:
        """Without the simulator, a field borrows the noise of a true recording. That is right for added noise."""
        trajectories = self.trajectories
        if trajectories.recordings is trajectories.fields:
            return field
        row = int(rng.choice(self.training))
        return field + (read(trajectories.recordings, row) - read(trajectories.fields, row))


def simulated(
    simulator: FieldSimulator, count: int, seed: int, workspace: Workspace, workers: int | None, report: Report
) -> Trajectories:
    """Each block is kept as soon as it is done. A few simulations are always run, to notice a changed function."""
    probe = simulator.draw(seed, range(PROBES))
    origin = digest(simulator.schema, probe.parameters, *probe.stacks.values())
    paths = {block: workspace.path("simulations", origin, seed, block.start, block.stop) for block in blocks_of(count)}
    missing = [block for block, path in paths.items() if not path.exists()]
    for part, block in zip(simulator.draw_blocks(missing, seed, workers, report), missing, strict=True):
        write_atomically(paths[block], part.pieces())
    return Trajectories.join(list(map(_left_on_disk, paths.values())))


def _left_on_disk(path: Path) -> Trajectories:
    """The file is opened for each read, since a run has more blocks than a process may keep open."""
    block = Trajectories.open(path)
    frames, *grid = block.schema.shape
    size = math.prod(grid)
    # The stacks end the file, one after another.
    stack_bytes = 4 * block.usable * frames * size
    starts = path.stat().st_size - stack_bytes * np.arange(len(block.stacks), 0, -1)

    def read_from(start: int, row: int, wanted: slice) -> Fields:
        first, last, _ = wanted.indices(frames)
        return np.fromfile(
            path, "<f4", (last - first) * size, offset=start + 4 * (row * frames + first) * size
        ).reshape(-1, *grid)

    stacks = [Streamed(block.fields.shape, partial(read_from, start)) for start in starts.tolist()]
    return Trajectories(block.schema, block.parameters.copy(), *stacks)
