"""Trajectories that stay on disk, and are read one at a time."""

from __future__ import annotations

import bisect
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from amortix.fields.schema import Fields

WHOLE = slice(None)


@dataclass(frozen=True)
class Streamed:
    """Like a float32 array [rows, frames, channels, height, width], of which only the rows asked for are read."""

    shape: tuple[int, ...]
    read: Callable[[int, slice], Fields]  # some frames of a row

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Fields]:
        return (self.read(row, WHOLE) for row in range(len(self)))

    def __getitem__(self, key: Any) -> Fields:
        first, *rest = key if isinstance(key, tuple) else (key,)
        rows = np.arange(len(self))[first]
        within = (WHOLE, *rest)
        # Copies, so that a few frames keep no whole trajectory alive.
        parts = [self.read(row, WHOLE)[None][within].copy() for row in np.ravel(rows).tolist()]
        found = np.concatenate(parts or [np.empty((0, *self.shape[1:]), np.float32)[within]])
        return found if np.ndim(rows) else found[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Fields:
        return np.asarray(self[:], dtype)


Stack = Fields | Streamed


def read(stack: Stack, row: int, frames: slice = WHOLE) -> Fields:
    """The pages of a mapped file are given back at once, or the process would grow to the file's size."""
    if isinstance(stack, Streamed):
        return stack.read(row, frames)
    found: Fields = stack[row, frames]
    owner: Any = stack
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(owner.base, mmap.mmap) and getattr(owner, "mode", "") == "r" and hasattr(mmap, "MADV_DONTNEED"):
        found = np.array(found)
        owner.base.madvise(mmap.MADV_DONTNEED)
    return found


def each(stack: Stack) -> Iterator[Fields]:
    return (read(stack, row) for row in range(len(stack)))


def chosen(stack: Stack, rows: Sequence[int]) -> Stack:
    """These rows, which stay on disk if that is where they are."""
    if isinstance(stack, np.ndarray) and stack.flags.writeable:
        return stack[rows]
    return streamed_rows(stack, rows)


def streamed_rows(stack: Stack, rows: Sequence[int]) -> Streamed:
    return Streamed((len(rows), *stack.shape[1:]), lambda row, frames: read(stack, rows[row], frames))


def joined(stacks: Sequence[Stack]) -> Stack:
    if not isinstance(stacks[0], Streamed):
        return np.concatenate(stacks)
    starts = np.cumsum([0, *map(len, stacks)]).tolist()

    def read_row(row: int, frames: slice) -> Fields:
        part = bisect.bisect_right(starts, row) - 1
        return read(stacks[part], row - starts[part], frames)

    return Streamed((starts[-1], *stacks[0].shape[1:]), read_row)
