"""Uploaded datasets, in the folder that servers and workers share. Each owner sees only their own."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.errors import InvalidInput, NotFound, TooLarge
from amortix.spec.job_wire import DatasetInfo
from amortix.storage.checksums import MOST_HEADER_BYTES, checksum
from amortix.storage.files import LOCK, drafting, rename
from amortix_model import plugins
from amortix_model.drafts import tidy
from amortix_service.settings import MIB

SUFFIX = ".safetensors"
_ID = re.compile(r"[0-9a-f]{24}")


@dataclass(frozen=True)
class DatasetLimits:
    """`count` and `total_bytes` are for each owner."""

    bytes: int = 256 * MIB
    rows: int = 5_000_000
    count: int = 32
    total_bytes: int = 2048 * MIB


@dataclass(frozen=True)
class DatasetKind:
    """`open(path, verify)` gives what has a `schema`, a length and `check()`. `holds` looks only at the header."""

    contents: str
    holds: Callable[[Path], bool]
    open: Callable[[Path, bool], Any]
    limits: DatasetLimits = DatasetLimits()


USUAL = "training"


def dataset_kinds() -> dict[str, DatasetKind]:
    """By the kind of job that takes them. Every other job takes simulations, which come last."""
    return plugins.load_all("datasets") | {USUAL: DatasetKind("simulations", lambda _: True, DatasetFile.open)}


def _kind_at(path: Path) -> tuple[str, DatasetKind]:
    return next((name, kind) for name, kind in dataset_kinds().items() if kind.holds(path))


class Datasets:
    def __init__(self, models: Path, owner: str, limits: DatasetLimits = DatasetLimits()) -> None:
        self.folder = models / ".datasets" / owner_key(owner)
        self.limits = limits

    def path(self, dataset_id: str) -> Path:
        path = self.folder / f"{dataset_id}{SUFFIX}"
        if not (_ID.fullmatch(dataset_id) and path.is_file()):
            raise NotFound(f"there is no dataset {dataset_id[:80]!r}; upload it with POST /v1/datasets", "dataset")
        return path

    def check_kind(self, dataset_id: str, job_kind: str) -> None:
        name, held = _kind_at(self.path(dataset_id))
        if name != (job_kind if job_kind in dataset_kinds() else USUAL):
            raise InvalidInput(f"this dataset holds {held.contents}, which need a job of the kind {name}", "kind")

    def info(self, dataset_id: str) -> DatasetInfo:
        name, kind = _kind_at(path := self.path(dataset_id))
        file = kind.open(path, False)
        schema = file.schema
        return DatasetInfo(dataset_id, schema.name, len(file) - schema.failed, schema.failed, path.stat().st_size, name)

    def all(self) -> list[DatasetInfo]:
        found = []
        for path in sorted(self.folder.glob(f"*{SUFFIX}")):
            with suppress(NotFound, InvalidInput, FileNotFoundError):
                found.append(self.info(path.stem))
        return found

    def delete(self, dataset_id: str) -> None:
        """With what jobs made of it and kept beside it, under its name and a further suffix."""
        for path in sorted(self.folder.glob(f"{self.path(dataset_id).name}*")):
            path.unlink(missing_ok=True)

    def check_quota(self, size: int, own: Path | None = None) -> None:
        """Other uploads that are on their way count too."""
        limits = self.limits
        sizes = []
        if size > limits.bytes:
            raise TooLarge(f"the dataset is too long; this server takes up to {limits.bytes} bytes", "body")
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                if path != own and path.suffix != LOCK and SUFFIX not in path.suffixes[:-1]:
                    sizes.append(path.stat().st_size)
        if len(sizes) >= limits.count or sum(sizes) + size > limits.total_bytes:
            raise InvalidInput(
                f"this server keeps up to {limits.count} datasets and {limits.total_bytes} bytes for a key; "
                "delete one with DELETE /v1/datasets/{id}",
                "body",
                "over_limit",
            )


class Upload:
    """A dataset on its way in. It gets an id only when it is whole and checked."""

    def __init__(self, datasets: Datasets, declared: int, kind: str = USUAL) -> None:
        """`declared` is its size, if that is known. A `kind` other than the usual one has limits of its own."""
        self._datasets = datasets
        self._hash = hashlib.sha256()
        self._size = 0
        self._kind = kind if kind in dataset_kinds() else USUAL
        if self._kind != USUAL:
            datasets.limits = dataset_kinds()[kind].limits
        tidy(datasets.folder)
        datasets.check_quota(declared)
        with ExitStack() as stack:
            self._path = stack.enter_context(drafting(datasets.folder))
            self._file = self._path.open("wb")
            self._cleanup = stack.pop_all()

    def write(self, piece: bytes) -> None:
        if not self._size and int.from_bytes(piece[:8], "little") > MOST_HEADER_BYTES:
            raise InvalidInput("this is no dataset; send the file that amortix.Dataset.save writes, as it is", "body")
        self._size += len(piece)
        self._datasets.check_quota(self._size, self._path)
        self._hash.update(piece)
        self._file.write(piece)

    def finish(self) -> DatasetInfo:
        self._file.flush()
        os.fsync(self._file.fileno())
        # Windows renames no file that is open or mapped, and a job may be reading an earlier copy.
        self._file.close()
        self._check()
        dataset_id = self._hash.hexdigest()[:24]
        if not self._is_at(path := self._path.with_name(f"{dataset_id}{SUFFIX}")):
            rename(self._path, path)
        return self._datasets.info(dataset_id)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, what was still buffered.
            self._file.close()
        self._cleanup.close()

    def _is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError), path.open("rb") as file:
            return checksum(rest=file) == self._hash.hexdigest()
        return False

    def _check(self) -> None:
        name, kind = _kind_at(self._path)
        file = kind.open(self._path, True)
        if self._kind not in (USUAL, name):
            contents = dataset_kinds()[self._kind].contents
            raise InvalidInput(f"this file holds no {contents}; leave kind={self._kind} out", "kind")
        if len(file) > (most := self._datasets.limits.rows):
            raise InvalidInput(f"{len(file)} rows are too many; this server takes up to {most}", "body", "over_limit")
        file.check()


def owner_key(owner: str) -> str:
    """Safe in a path and in a Redis key."""
    return hashlib.sha256(owner.encode()).hexdigest()[:24]
