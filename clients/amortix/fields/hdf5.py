"""An HDF5 file's datasets, read by h5py. Nothing outside that one file is opened."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from amortix.fields.schema import MOST_CHANNELS, MOST_TRAJECTORIES, Fields, as_array, check_shape
from amortix.fields.streams import Streamed
from amortix.spec.errors import InvalidInput, named
from amortix.spec.extras import require

SIGNATURE = b"\x89HDF\r\n\x1a\n"
ORDER = "ntcyx"
LETTERS = "n for trajectories, t for frames, c for channels, y for height and x for width"
MOST_CHUNK_BYTES = 2**28
CACHE_BYTES = 2**26
LONGEST_LABEL = 1024


class Hdf5File:
    def __init__(self, path: Path) -> None:
        self._h5py = require("h5py", "fields")
        self._name = path.name
        with self._reading():
            self._file = self._h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES)

    def column(self, name: str, shape: tuple[int, ...]) -> Any:
        """A parameter's numbers or labels."""
        with self._reading():
            found = self._dataset(name)
            # MATLAB has no vectors, only rows and columns.
            if found.shape not in (shape, (1, *shape), (*shape, 1)):
                raise InvalidInput(
                    f"give one entry for each trajectory, as {shape}, not {found.shape}; "
                    f"if there are not {shape[0]} trajectories, give `axes`, with {LETTERS}",
                    name,
                )
            is_text = self._h5py.check_string_dtype(found.dtype) and found.dtype.itemsize <= LONGEST_LABEL
            if not is_text and found.dtype.kind not in "biuf":
                raise InvalidInput(f"it holds {found.dtype!s:.80}; give numbers or labels", name)
            self._check_written(name, found)
            return (found.asstr()[()] if is_text else found[()]).reshape(shape)

    def stack(self, name: str, axes: str | None) -> Streamed:
        with self._reading():
            found = self._dataset(name)
            if found.dtype.kind not in "biuf":
                raise InvalidInput(f"it holds {found.dtype!s:.80}; give real numbers", name)
            letters = _axes_of(name, found.shape or (), axes)
            sizes = dict(zip(letters, found.shape, strict=True))
            shape = tuple(sizes.get(letter, 1) for letter in ORDER)
            with named(name):
                check_shape(shape[1:])
            if not 0 < shape[0] <= MOST_TRAJECTORIES:
                raise InvalidInput(f"it declares {shape[0]} trajectories; give 1 to {MOST_TRAJECTORIES}", name)
            self._check_written(name, found)
        within = letters.replace("n", "")
        order = [within.index(letter) for letter in ORDER if letter in within]

        def read(row: int, frames: slice) -> Fields:
            with self._reading():
                values = found[tuple({"n": row, "t": frames}.get(letter, slice(None)) for letter in letters)]
            return np.ascontiguousarray(as_array(values, name).transpose(order)).reshape(-1, *shape[2:])

        return Streamed(shape, read)

    def _dataset(self, name: str) -> Any:
        found = self._file
        for part in filter(None, name.split("/")):
            members: Any = found if isinstance(found, self._h5py.Group) else {}
            if (link := members.get(part, getlink=True) if members else None) is None:
                there = ", ".join(map(str, members))[:300] or "nothing"
                raise InvalidInput(f"{self._name} has no such dataset; {found.name} holds {there}", name)
            if not isinstance(link, self._h5py.HardLink):
                raise InvalidInput("this is a soft or external link, which is not followed; name the data itself", name)
            found = found[part]
        if not isinstance(found, self._h5py.Dataset):
            raise InvalidInput("this is a group; name one dataset that holds all the trajectories", name)
        if found.is_virtual or found.external:
            raise InvalidInput("this is a virtual or external dataset, whose values lie in other files; copy it", name)
        if np.any(found.attrs.get("scale_factor", 1) != 1) or np.any(found.attrs.get("add_offset", 0) != 0):
            raise InvalidInput("its values are packed with scale_factor or add_offset; save them unpacked", name)
        return found

    def _check_written(self, name: str, found: Any) -> None:
        """HDF5 would fill in what was never written, without a word."""
        if found.chunks:
            if math.prod(found.chunks) * found.dtype.itemsize > MOST_CHUNK_BYTES:
                raise InvalidInput(f"its chunks of {found.chunks} are too large; use one for each trajectory", name)
            wanted = math.prod(-(-size // chunk) for size, chunk in zip(found.shape, found.chunks, strict=True))
            share = found.id.get_num_chunks() / wanted
        else:
            share = found.id.get_storage_size() / (found.size * found.dtype.itemsize)
        if share < 1:
            raise InvalidInput(f"it declares the shape {found.shape}, but only {share:.0%} of that was written", name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            cause = "is cut short" if "truncated" in str(error) else "cannot be read as HDF5"
            raise InvalidInput(f"{self._name} {cause}: {str(error)[:300]}", "dataset") from None


def _axes_of(name: str, shape: tuple[int, ...], axes: str | None) -> str:
    if axes is None:
        if len(shape) not in (4, 5):
            raise InvalidInput(f'its shape {shape} is not "ntcyx" or "ntyx"; give `axes`, with {LETTERS}', name)
        if doubt := _other_order(shape):
            raise InvalidInput(f"in its shape {shape} {doubt}, with {LETTERS}", name)
        return ORDER if len(shape) == 5 else "ntyx"
    if not isinstance(axes, str) or not set("ntx") <= set(axes) <= set(ORDER) or len(set(axes)) != len(axes):
        raise InvalidInput(f"give each letter once, of which c and y may be left out: {LETTERS}", "axes")
    if len(axes) != len(shape):
        raise InvalidInput(f"{axes!r} names {len(axes)} axes, and {name} has the shape {shape}", "axes")
    return axes


def _other_order(shape: tuple[int, ...]) -> str | None:
    """What suggests that a dataset is not in the default order."""
    if shape[-1] < shape[2] and shape[-1] <= MOST_CHANNELS and (len(shape) == 5 or shape[-1] < 4):
        return 'the channels seem to come last; give `axes`, as in "ntyxc"'
    if shape[-3] == shape[-2] != shape[-1] and shape[-2] > 1:
        return 'the frames seem to come last; give `axes`, as in "nyxt"'
    if len(shape) == 5 and shape[1] < shape[2]:
        return 'the channels seem to come before the frames; give `axes`, as in "nctyx"'
    return None
