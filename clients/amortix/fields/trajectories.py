"""Trajectories of a field with the parameters behind them, and their file.

The file is safetensors, with the float64 matrix `parameters`, the float32 array `fields`, where there is noise
`recordings` too, and the schema as JSON.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
from msgspec.structs import replace

from amortix.fields.hdf5 import SIGNATURE, Hdf5File
from amortix.fields.pairing import check_pairing
from amortix.fields.schema import AXES, FORMAT_VERSION, FieldSchema, as_array, is_usable, parameters_of
from amortix.fields.streams import Stack, Streamed, chosen, each, joined
from amortix.simulate.dataset_checks import as_numbers, check_prior, check_rows
from amortix.simulate.dataset_file import TRAJECTORIES_KEY, check_format
from amortix.spec.arrays import Floats
from amortix.spec.declarations import Declared, by_name
from amortix.spec.errors import InvalidInput, TooLarge
from amortix.spec.job_wire import JobSubject
from amortix.spec.variables import Variable
from amortix.storage.checksums import METADATA, Piece, read_header, sealed_pieces, verify_tensors
from amortix.storage.files import save_file, shown

MOST_UPLOAD_BYTES = 3 * 2**29
HEADER_BYTES = 2**20
_KINDS = {"F64": "<f8", "F32": "<f4"}


class Trajectories(JobSubject):
    """Simulated fields with their parameters, to train on. Make them with `from_arrays`, `from_hdf5` or `load`, or with
    `FieldSimulator.simulate`.

    Attributes:
        fields: The clean trajectories, [usable, frames, channels, height, width]. From a file, they stay on disk.
        recordings: The same with their noise. Without any, these are the `fields`.
        parameters: A row for each of them, and then one for each simulation that failed.
        schema: The variables, and the shape of a trajectory.

    Example:
        trajectories = heat.simulate(2000)
        model = client.train(trajectories)
    """

    job_kind = "fields"

    def __init__(self, schema: FieldSchema, parameters: Floats, fields: Stack, recordings: Stack | None = None) -> None:
        self.schema = replace(schema, noisy=msgspec.UNSET if recordings is None else True)
        self.parameters = parameters
        self.fields = fields
        self.recordings = fields if recordings is None else recordings
        self.stacks = {"fields": fields} | ({} if recordings is None else {"recordings": recordings})

    @staticmethod
    def from_arrays(
        variables: Declared,
        columns: Any,
        fields: Any,
        *,
        recordings: Any = None,
        name: str = "trajectories",
        description: str = "",
    ) -> Trajectories:
        """Trajectories that were simulated elsewhere.

        Args:
            variables: The latents and settings. Latents must have been drawn from their default prior.
            columns: A mapping or a data frame, with each parameter's value for each trajectory.
            fields: (trajectories, frames, channels, height, width), or without the channels if there is one. A
                trajectory with NaN or infinity has failed.
            recordings: The same trajectories with the noise of a measurement, if it has any.
            name: What a model of them is called by default.
            description: One line for that model's card.

        Returns:
            The trajectories, with those that failed set apart.

        Raises:
            InvalidInput: A shape is wrong, a column is missing, the values do not follow the declared priors, or the
                recordings differ from the fields in their order, arrangement or units.

        Example:
            amortix.Trajectories.from_arrays([amortix.latent("leak", (0, 1))], {"leak": leaks}, fields)
        """
        declared = parameters_of(variables)
        values = _as_stack(fields, "fields")
        recorded = None if recordings is None else _as_stack(recordings, "recordings")
        if recorded is not None and recorded.shape != values.shape:
            raise InvalidInput(f"the shape {recorded.shape} differs from the fields' {values.shape}", "recordings")
        if not hasattr(columns, "keys"):
            raise InvalidInput("give the parameters by name, as a dictionary or a data frame", "columns")
        table: list[Floats] = []
        for key, parts in by_name(declared).items():
            if key not in columns:
                raise InvalidInput(f"there is no such column; there are {', '.join(map(str, columns))}", key)
            column = as_numbers(parts[0], columns[key])
            if column.shape != (wanted := _column_shape(len(values), key, parts)):
                raise InvalidInput(f"give one entry for each trajectory, as {wanted}, not {column.shape}", key)
            table.append(column)
        _, frames, channels, height, width = values.shape
        shape = (frames, channels, height, width)
        schema = FieldSchema(name=name, description=description, variables=declared, shape=shape)
        snapped = [c if v.labels else as_numbers(v, c) for v, c in zip(declared, np.column_stack(table).T, strict=True)]
        made = Trajectories.of(schema, np.column_stack(snapped), values, recorded)
        made.check()
        if recorded is not None:
            check_pairing(made.fields, made.recordings)
        return made

    @staticmethod
    def from_hdf5(
        variables: Declared,
        path: str | Path,
        *,
        fields: str = "fields",
        recordings: str | None = None,
        columns: Mapping[str, str] | None = None,
        axes: str | None = None,
        name: str | None = None,
        description: str = "",
    ) -> Trajectories:
        """Trajectories in an HDF5 file, where they stay: they are checked and learned from one at a time.

        Args:
            variables: The latents and settings. Latents must have been drawn from their default prior.
            path: The file. It must not change while the trajectories are in use.
            fields: The dataset that holds all the trajectories, such as "runs/u".
            recordings: The dataset that holds them with the noise of a measurement, if it has any.
            columns: The dataset of each parameter's values, where that is not the parameter's name.
            axes: The order of the trajectories' axes, with n for trajectories, t for frames, c for channels, y for
                height and x for width. c and y may be left out. The default is "ntcyx", or "ntyx".
            name: What a model of them is called by default. The default is the file's name.
            description: One line for that model's card.

        Returns:
            The trajectories, with those that hold NaN or infinity set apart as failed.

        Raises:
            InvalidInput: The file is cut short or damaged; a dataset is missing, has a wrong layout, is too large or
                was never written whole; or it is a link, or a virtual or external dataset.
            MissingExtra: h5py, from the extra `fields`, is not installed.

        Example:
            amortix.Trajectories.from_hdf5([amortix.latent("leak", (0, 1))], "runs.h5", fields="u", axes="ntyxc")
        """
        declared = parameters_of(variables)
        file = Hdf5File(path := Path(path))
        values = file.stack(fields, axes)
        table = {
            key: file.column((columns or {}).get(key, key), _column_shape(len(values), key, parts))
            for key, parts in by_name(declared).items()
        }
        recorded = None if recordings is None else file.stack(recordings, axes)
        return Trajectories.from_arrays(
            declared, table, values, recordings=recorded, name=name or path.stem, description=description
        )

    @staticmethod
    def of(schema: FieldSchema, parameters: Floats, fields: Stack, recordings: Stack | None = None) -> Trajectories:
        """With the failed ones set apart."""
        failed = np.array([not is_usable(field) for field in each(fields)])
        stacks = [fields] if recordings is None else [fields, recordings]
        kept = [chosen(stack, np.flatnonzero(~failed).tolist()) for stack in stacks] if failed.any() else stacks
        rows = parameters[np.argsort(failed, stable=True)]
        return Trajectories(replace(schema, failed=int(failed.sum())), rows, *kept)

    @staticmethod
    def join(parts: Sequence[Trajectories]) -> Trajectories:
        rows = [p.parameters[: p.usable] for p in parts] + [p.parameters[p.usable :] for p in parts]
        schema = replace(parts[0].schema, failed=sum(p.schema.failed for p in parts))
        stacks = [joined([p.stacks[name] for p in parts]) for name in parts[0].stacks]
        return Trajectories(schema, np.concatenate(rows), *stacks)

    @staticmethod
    def load(path: str | Path) -> Trajectories:
        """Trajectories from a file that `save` wrote. They stay on disk.

        Args:
            path: The file.

        Returns:
            The trajectories, once every number has been checked.

        Raises:
            InvalidInput: The file is damaged, cut short, of a later format or of another kind.

        Example:
            client.train(amortix.Trajectories.load("heat.safetensors"))
        """
        found = Trajectories.open(Path(path))
        found.check()
        if sys.platform == "win32":  # There, a file that is mapped could not be saved again.
            return Trajectories(found.schema, found.parameters.copy(), *map(np.array, found.stacks.values()))
        return found

    @staticmethod
    def open(path: Path, verify: bool = True) -> Trajectories:
        """The arrays stay on disk. Without `verify`, only the header is read, and held against the file's size."""
        try:
            start, header = _header(path)
            with safetensors.safe_open(path, "np") as tensors:
                text = (tensors.metadata() or {})[TRAJECTORIES_KEY]
            check_format(text, FORMAT_VERSION)
            if verify:
                verify_tensors(path, [TRAJECTORIES_KEY])
            schema = msgspec.json.decode(text, type=FieldSchema)
            usable = [*header["fields"]["shape"], 0][0]
            layout = _layout(schema, usable)
            found = {name: (entry["dtype"], entry["shape"]) for name, entry in header.items() if name != METADATA}
            if found != layout or schema.failed < 0:
                raise ValueError(
                    f"it needs float64 parameters in {len(schema.variables)} columns, and float32 fields {schema.shape}"
                )
            arrays = [
                np.memmap(path, _KINDS[kind], "r", start + header[name]["data_offsets"][0], tuple(shape))
                for name, (kind, shape) in layout.items()
            ]
        except (KeyError, ValueError, RecursionError, safetensors.SafetensorError, msgspec.MsgspecError) as error:
            raise InvalidInput(
                f"{shown(path)} holds no trajectories as amortix.Trajectories.save writes them: {str(error)[:300]}",
                "dataset",
            ) from None
        return Trajectories(schema, *map(np.asarray, arrays))

    def check(self) -> None:
        """Every number, in bounded memory."""
        table = self.schema.table()
        check_rows(table, self.parameters, failed=True)
        check_prior(table, self.parameters)
        for name, stack in self.stacks.items():
            if not all(map(is_usable, each(stack))):
                raise InvalidInput("a trajectory that has not failed holds NaN or infinity", name)

    def encode(self) -> bytes:
        return b"".join(self.pieces())

    def pieces(self) -> Iterator[Piece]:
        """Of the file, a trajectory at a time."""
        header: dict[str, Any] = {METADATA: {TRAJECTORIES_KEY: msgspec.json.encode(self.schema).decode()}}
        end = 0
        for name, (kind, shape) in _layout(self.schema, self.usable).items():
            size = np.dtype(_KINDS[kind]).itemsize * math.prod(shape)
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": [end, end + size]}
            end += size

        def body() -> Iterator[Piece]:
            yield np.asarray(self.parameters, _KINDS["F64"]).tobytes()
            for stack in self.stacks.values():
                yield from (np.ascontiguousarray(field, _KINDS["F32"]).data.cast("B") for field in each(stack))

        return sealed_pieces(header, body)

    def job_settings(self, config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        return self.schema.name, dict(config)

    def job_upload(self, config: Mapping[str, Any], seed: int, workers: int | None, progress: bool) -> bytes:
        check_upload_size(self.schema, self.usable)
        return self.encode()

    def save(self, path: str | Path) -> None:
        """Write them to a safetensors file, in bounded memory.

        Args:
            path: A file that is there is replaced and not overwritten, so loaded trajectories go on reading theirs.

        Raises:
            OSError: The file cannot be written. Nothing of it is left.

        Example:
            heat.simulate(2000).save("heat.safetensors")
        """
        save_file(path, self.pieces())

    @property
    def usable(self) -> int:
        """How many did not fail. `len` counts them all."""
        return len(self.fields)

    def __len__(self) -> int:
        return len(self.parameters)

    def __repr__(self) -> str:
        schema = self.schema
        return f"<Trajectories {schema.name}: {self.usable} of shape {schema.shape}, and {schema.failed} that failed>"


def check_upload_size(schema: FieldSchema, count: int) -> None:
    size = (8 if schema.noisy is True else 4) * math.prod(schema.shape) + 8 * len(schema.variables)
    most = (MOST_UPLOAD_BYTES - HEADER_BYTES) // size
    if count > most:
        raise TooLarge(
            f"a server takes up to {most} trajectories of this shape, not {count}; "
            "amortix.local() and `amortix fields train` have no such limit",
            "simulations",
        )


def holds_trajectories(path: Path) -> bool:
    try:
        return TRAJECTORIES_KEY in _header(path)[1]["__metadata__"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def _header(path: Path) -> tuple[int, Any]:
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) == SIGNATURE:
            raise ValueError(
                "it is HDF5, which declares no priors; read it with amortix.Trajectories.from_hdf5, "
                "and on the command line give that as file.py:name"
            )
        file.seek(0)
        return read_header(file)


def _layout(schema: FieldSchema, usable: int) -> dict[str, tuple[str, list[int]]]:
    """Each array's type and shape, in the file's order."""
    stacks = dict.fromkeys(["fields", *["recordings"] * (schema.noisy is True)], ("F32", [usable, *schema.shape]))
    return {"parameters": ("F64", [usable + schema.failed, len(schema.variables)]), **stacks}


def _as_stack(given: Any, name: str) -> Stack:
    if isinstance(given, Streamed):
        return given
    values = as_array(given, name)
    values = values[:, :, None] if values.ndim == 4 else values
    if values.ndim != 5 or not len(values):
        raise InvalidInput(f"the shape {values.shape} does not work; each trajectory is {AXES}", name)
    return values


def _column_shape(count: int, key: str, parts: Sequence[Variable]) -> tuple[int, ...]:
    return (count,) if parts[0].name == key else (count, len(parts))
