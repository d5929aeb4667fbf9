"""Simulations kept on disk in shards, so that a slow simulator runs only once."""

from __future__ import annotations

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from amortix.dataset import Dataset
from amortix.dataset_file import DatasetFile, encode
from amortix.errors import InvalidInput
from amortix.progress import Report, ignore
from amortix.schema import Schema
from amortix.simulating import block_size, simulate_blocks
from amortix.simulators import Simulator
from amortix_model.files import write_atomically
from amortix_model.layout import Floats, Ints
from amortix_model.training.team import ALONE, Team

FORMAT_VERSION = 1
MANIFEST = "pool.json"
# An interruption loses a shard at most, so slow simulators, whose blocks are small, get small shards.
SHARD_BLOCKS, SHARD_BYTES = 20, 2**24
PROBE_ROWS = 4


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    variables: str
    process: str
    seed: int

    @staticmethod
    def of(simulator: Simulator, seed: int) -> Manifest:
        # Field by field, so that neither a reworded description nor a later release's new field is a change.
        schema = simulator.schema
        variables = [(v.name, v.role, v.type, v.bounds, v.scale, v.labels, len(v.covariates)) for v in schema.variables]
        declared = msgspec.json.encode(
            [variables, [(c.name, c.bounds, c.values) for c in schema.covariates], schema.points]
        )
        return Manifest(variables=digest(declared), process=_process(simulator), seed=seed)

    @property
    def origin(self) -> str:
        return digest(msgspec.json.encode(self))


class Pool:
    """Shards as one set of rows, with the failed ones last. Only the rows that are asked for are in memory."""

    def __init__(self, schema: Schema, shards: Sequence[DatasetFile]) -> None:
        self.shards = shards
        sizes = [len(shard) - shard.schema.failed for shard in shards] + [shard.schema.failed for shard in shards]
        self._starts = np.cumsum([0, *sizes])
        self.schema = msgspec.structs.replace(schema, failed=sum(sizes[len(shards) :]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, indices: Ints) -> Floats:
        rows = np.empty((len(indices), self.schema.width))
        stretches = np.searchsorted(self._starts, indices, "right") - 1
        for stretch in np.unique(stretches).tolist():
            shard, chosen = self.shards[stretch % len(self.shards)], stretches == stretch
            skipped = (stretch >= len(self.shards)) * (len(shard) - shard.schema.failed)
            rows[chosen] = shard.take(indices[chosen] - self._starts[stretch] + skipped)
        return rows


def fill_pool(
    simulator: Simulator,
    manifest: Manifest,
    folder: Path,
    count: int,
    workers: int | None = None,
    report: Report = ignore,
    team: Team = ALONE,
) -> Pool:
    """The first `count` simulations. Only shards that the folder lacks are simulated."""
    _claim(folder, manifest)
    block = block_size(simulator)
    size = block * int(np.clip(SHARD_BYTES // (8 * simulator.schema.width * block), 1, SHARD_BLOCKS))
    spans = [range(start, min(start + size, count)) for start in range(0, count, size)]
    paths = {span: folder / f"{span.start:09}-{span.stop:09}.safetensors" for span in spans}
    # The team splits the work. Where its machines share no disk, each then makes up what it lacks.
    for share in (spans[team.rank :: team.size], spans):
        if missing := [span for span in share if not paths[span].exists()]:
            with closing(simulate_blocks(simulator, missing, manifest.seed, workers, report)) as blocks:
                for span in missing:
                    shard = Dataset.join([next(blocks) for _ in span[::block]])
                    write_atomically(paths[span], encode(shard.schema, shard.rows))
        team.wait()
    shards = [DatasetFile.open(path) for path in paths.values()]
    for span, file in zip(spans, shards, strict=True):
        if (len(file), file.schema.width) != (len(span), simulator.schema.width):
            raise InvalidInput(f"{file.path} does not belong to this pool; delete it", "pool")
    return Pool(simulator.schema, shards)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _claim(folder: Path, manifest: Manifest) -> None:
    path = folder / MANIFEST
    if not path.exists():
        if any(folder.glob("*.safetensors")):
            raise InvalidInput(f"{folder} holds files of unknown origin; use an empty folder", "pool")
        write_atomically(path, msgspec.json.encode(manifest))
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except msgspec.MsgspecError as error:
        raise InvalidInput(f"{path} cannot be read ({error}); use another folder", "pool") from None
    if changed := [name for name in Manifest.__struct_fields__ if getattr(found, name) != getattr(manifest, name)]:
        raise InvalidInput(
            f"the {' and '.join(changed)} changed since {folder} was simulated; use another folder, or delete it",
            "pool",
        )


def _process(simulator: Simulator) -> str:
    """The function's code, without comments and layout, and what it gives for a fixed seed.

    The second notices changes in whatever the function calls, unless that has randomness of its own.
    """
    code = ""
    with suppress(OSError, TypeError, SyntaxError):
        function = ast.parse(textwrap.dedent(inspect.getsource(simulator.function))).body[0]
        if isinstance(function, ast.FunctionDef):
            code = "\n".join(map(ast.unparse, function.body[ast.get_docstring(function) is not None :]))
    count = PROBE_ROWS * (16 if simulator.vectorized else 1)
    first, second = (simulator.draw(count, np.random.default_rng(0)).rows for _ in range(2))
    # Six digits, so that another machine's rounding is no change.
    given = " ".join(f"{n:.5e}" for n in first.ravel().tolist()) if np.array_equal(first, second, True) else ""
    return digest(f"{code}\n{given}".encode())
