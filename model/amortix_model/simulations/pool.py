"""Simulations kept on disk in shards, so that a slow simulator runs only once."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np

from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import WHOLE, DatasetFile, encode
from amortix.simulate.parallel import block_size, simulate_blocks
from amortix.simulate.simulators import Simulator
from amortix.spec.errors import InvalidInput
from amortix.spec.progress import Report, ignore
from amortix.storage.checksums import seal_json, verify_json
from amortix.storage.files import write_atomically
from amortix_model.drafts import tidy
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.simulations.manifest import Manifest
from amortix_model.simulations.sources import usable_in

MANIFEST = "pool.json"
# An interruption loses a shard at most, so slow simulators, whose blocks are small, get small shards.
SHARD_BLOCKS, SHARD_BYTES = 20, 2**24

log = logging.getLogger(__name__)


class Processes(Protocol):
    """Those that fill one pool together."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def wait(self) -> None:
        """Until all have come this far."""


class Pool:
    """Shards as one set of rows, with the failed ones last. Only the rows that are asked for are in memory."""

    def __init__(self, schema: Schema, shards: Sequence[DatasetFile]) -> None:
        self.shards = shards
        sizes = [usable_in(shard) for shard in shards] + [shard.schema.failed for shard in shards]
        self._starts = np.cumsum([0, *sizes])
        schema = schema.with_outcomes(shard.schema for shard in shards)
        self.schema = msgspec.structs.replace(schema, failed=sum(sizes[len(shards) :]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, indices: Ints, columns: slice = WHOLE) -> Floats:
        rows = np.empty((len(indices), len(range(self.schema.width)[columns])))
        stretches = np.searchsorted(self._starts, indices, "right") - 1
        for stretch in np.unique(stretches).tolist():
            shard = self.shards[stretch % len(self.shards)]
            chosen = stretches == stretch
            skipped = (stretch >= len(self.shards)) * usable_in(shard)
            rows[chosen] = shard.take(indices[chosen] - self._starts[stretch] + skipped, columns)
        return rows


def fill_pool(
    simulator: Simulator,
    manifest: Manifest,
    folder: Path,
    count: int,
    workers: int | None = None,
    report: Report = ignore,
    processes: Processes | None = None,
) -> Pool:
    """The first `count` simulations. Only shards that the folder lacks, or that are damaged, are simulated."""
    tidy(folder)
    _claim(folder, manifest)
    block = block_size(simulator)
    size = block * int(np.clip(SHARD_BYTES // (8 * simulator.schema.width * block), 1, SHARD_BLOCKS))
    spans = [range(start, min(start + size, count)) for start in range(0, count, size)]
    paths = {span: folder / f"{span.start:09}-{span.stop:09}.safetensors" for span in spans}
    whole: dict[range, DatasetFile] = {}

    def lacks(span: range) -> bool:
        if span not in whole and paths[span].exists():
            try:
                whole[span] = DatasetFile.open(paths[span])
            except InvalidInput as error:
                log.warning("A shard in %s is simulated again. %s", folder, error.message)
        return span not in whole

    # The processes split the work. Where their machines share no disk, each then makes up what it lacks.
    for share in (spans[processes.rank :: processes.size] if processes else spans, spans):
        if missing := list(filter(lacks, share)):
            with closing(simulate_blocks(simulator, missing, manifest.seed, workers, report)) as blocks:
                for span in missing:
                    shard = Dataset.join([next(blocks) for _ in span[::block]])
                    write_atomically(paths[span], encode(shard.schema, shard.rows), tidy=False)
                    whole[span] = DatasetFile.open(paths[span])
        if processes:
            processes.wait()
    shards = [whole[span] for span in spans]
    for span, file in zip(spans, shards, strict=True):
        if (len(file), file.schema.width) != (len(span), simulator.schema.width):
            raise InvalidInput(f"{file.path} does not belong to this pool; delete it", "pool")
    return Pool(simulator.schema, shards)


def _claim(folder: Path, manifest: Manifest) -> None:
    path = folder / MANIFEST
    content = seal_json(msgspec.to_builtins(manifest))
    if not path.exists():
        if any(folder.glob("*.safetensors")):
            raise InvalidInput(f"{folder} holds files of unknown origin; use an empty folder", "pool")
        write_atomically(path, content)
    try:
        found = msgspec.convert(verify_json(path.read_bytes(), Manifest.__struct_fields__), Manifest)
    except (ValueError, msgspec.MsgspecError) as error:
        if folder.name != manifest.origin:
            raise InvalidInput(
                f"{path} cannot be read ({error}). If this simulator and seed made the shards, rename the folder to "
                f"{manifest.origin} to keep them; else use another folder",
                "pool",
            ) from None
        # The folder's name says all that the file did.
        write_atomically(path, content)
        return
    if changed := [name for name in Manifest.__struct_fields__ if getattr(found, name) != getattr(manifest, name)]:
        raise InvalidInput(
            f"the {' and '.join(changed)} changed since {folder} was simulated; use another folder, or delete it",
            "pool",
        )
