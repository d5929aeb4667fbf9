"""A dataset on disk or on the wire: safetensors with one float64 matrix, `rows`, and the schema as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from amortix.schema import FORMAT_VERSION, Schema
from amortix.simulate.dataset_checks import check_prior, check_rows
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.storage.checksums import read_header, seal_tensors, verify_tensors
from amortix.storage.files import shown

BLOCK_BYTES = 2**22
PRIOR_SAMPLE = 20_000
WHOLE = slice(None)
DATASET_KEY, TRAJECTORIES_KEY = "amortix_dataset", "amortix_trajectories"


def encode(schema: Schema, rows: Floats) -> bytes:
    metadata = {DATASET_KEY: msgspec.json.encode(schema).decode()}
    return seal_tensors(safetensors.numpy.save({"rows": np.ascontiguousarray(rows, "<f8")}, metadata))


def check_format(text: str, known: int) -> None:
    """Of a file's JSON, before all else in it: a later release may have members that this one would refuse."""
    if (version := msgspec.json.decode(text, type=_Format).format_version) > known:
        raise ValueError(f"it has format {version}; upgrade Amortix to read it")


@dataclass(frozen=True)
class DatasetFile:
    """Rows are read as they are needed."""

    path: Path
    schema: Schema
    count: int
    start: int

    @classmethod
    def open(cls, path: Path, verify: bool = True) -> DatasetFile:
        """Holds the header's shapes against the file's real size. Without `verify`, only the header is read."""
        try:
            with path.open("rb") as file:
                start = read_header(file)[0]
            with safetensors.safe_open(path, "np") as tensors:
                if TRAJECTORIES_KEY in (tensors.metadata() or {}):
                    raise ValueError(
                        "it holds a field's trajectories, for amortix.Trajectories.load or `amortix fields train`"
                    )
                text = (tensors.metadata() or {})[DATASET_KEY]
                rows = tensors.get_slice("rows")
                found = tensors.keys(), rows.get_dtype(), rows.get_shape()
            check_format(text, FORMAT_VERSION)
            if verify:
                verify_tensors(path, [DATASET_KEY])
            schema = msgspec.json.decode(text, type=Schema)
            schema.check_storable()
            count = found[2][0] if found[2] else 0
            if found != (["rows"], "F64", [count, schema.width]) or not count or not 0 <= schema.failed <= count:
                raise ValueError(f"it needs one float64 matrix, rows, with {schema.width} columns")
        except (KeyError, ValueError, RecursionError, safetensors.SafetensorError, msgspec.MsgspecError) as error:
            raise InvalidInput(
                f"{shown(path)} is no dataset as amortix.Dataset.save writes them: {str(error)[:300]}", "dataset"
            ) from None
        return cls(path, schema, count, start)

    def __len__(self) -> int:
        return self.count

    def take(self, indices: NDArray[np.int64], columns: slice = WHOLE) -> Floats:
        width = self.schema.width
        first, end, _ = columns.indices(width)
        rows = np.empty((len(indices), end - first), "<f8")
        with self.path.open("rb", buffering=0) as file:
            for row, index in zip(rows, indices.tolist(), strict=True):
                file.seek(self.start + 8 * (index * width + first))
                if file.readinto(row.data) != row.nbytes:
                    raise InvalidInput(f"{self.path.name} was cut short while it was being read", "dataset")
        return rows

    def blocks(self, first: int, end: int) -> Iterator[Floats]:
        width = self.schema.width
        step = max(1, BLOCK_BYTES // (8 * width))
        for row in range(first, end, step):
            count = min(step, end - row) * width
            yield np.fromfile(self.path, "<f8", count, offset=self.start + 8 * width * row).reshape(-1, width)

    def check(self) -> None:
        check_prior(self.schema, self.check_rows())

    def check_rows(self) -> Floats:
        """Every one, in bounded memory. It returns a sample of their latents and settings."""
        schema = self.schema
        usable = self.count - self.schema.failed
        sample = []
        rng = np.random.default_rng(0)
        for first, end, failed in ((0, usable, False), (usable, self.count, True)):
            for block in self.blocks(first, end):
                check_rows(schema, block, failed)
                sample.append(block[rng.random(len(block)) * self.count < PRIOR_SAMPLE, : len(schema.parameters)])
        return np.concatenate(sample)


class _Format(msgspec.Struct):
    format_version: int
