"""A run's whole state in one safetensors file, with its record as JSON in the header."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors
import safetensors.torch
from msgspec import Struct
from torch import Tensor

from amortix.spec.cards import Limits
from amortix.spec.errors import BadModel
from amortix.spec.variables import Variable
from amortix.storage.checksums import seal_tensors, verify_tensors
from amortix.storage.files import write_atomically
from amortix_model.training.config import TrainConfig, migrated

FORMAT_VERSION = 2
RECORD_KEY = "record"

Tensors = dict[str, Tensor]
Kind = TypeVar("Kind", bound="TrainState")


class TrainState(Struct, kw_only=True):
    """`total_steps` is set when the run starts, whichever way its budget was given; a callback may change it.

    `origin` identifies the simulator or dataset, and `run` this run, which is published once at most.
    """

    format_version: int = FORMAT_VERSION
    total_steps: int
    step: int = 0
    simulations: int = 0
    dropped: int = 0
    seconds: float = 0.0
    device: str = ""
    losses: list[tuple[int, float]] = []
    origin: str = ""
    run: str = ""


class HeldOutState(TrainState, kw_only=True):
    """`budget` is the seconds that the steps may take, if minutes were given. `levelled_off` holds the step at which
    the run stopped gaining, and the steps that it would have taken."""

    held_out_losses: list[tuple[int, float]] = []
    lowest_losses: list[float] = []
    best_step: int = 0
    stopped_early: bool = False
    budget: float | None = None
    levelled_off: tuple[int, int] | None = None


class Record(HeldOutState, kw_only=True):
    """Of a model that answers."""

    variables: tuple[Variable, ...]
    limits: Limits
    config: TrainConfig
    scaling: dict[str, tuple[float, float]]
    least_gap: float | None = None
    emulator_steps: int = 0
    emulated_rows: int = 0
    summary_blocks: int = 0
    block_tables: int = 0
    summarized_tables: int = 0
    notes: list[str] = []


def snapshot(live: Tensors) -> Tensors:
    return {name: tensor.to("cpu", copy=True) for name, tensor in live.items()}


def restore(live: Tensors, saved: Tensors) -> None:
    """In place, as CUDA graphs need."""
    for name, tensor in live.items():
        tensor.copy_(saved[name])


def save_checkpoint(path: Path, record: TrainState, tensors: Tensors) -> None:
    metadata = {RECORD_KEY: msgspec.json.encode(record).decode()}
    write_atomically(path, seal_tensors(safetensors.torch.save(tensors, metadata)))


def load_checkpoint(path: Path) -> tuple[Record, Tensors]:
    return read_checkpoint(path, Record)


def read_checkpoint(path: Path, kind: type[Kind]) -> tuple[Kind, Tensors]:
    try:
        # Read and not mapped, since Windows could not replace the file while its tensors live.
        content = path.read_bytes()
        text = verify_tensors(content, [RECORD_KEY], len(content))[RECORD_KEY]
        stored = msgspec.json.decode(text)
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise BadModel(f"the checkpoint {path} has format {version}; upgrade Amortix to read it")
        if isinstance(stored.get("config"), dict):
            stored["config"] = migrated(stored["config"])
        return msgspec.json.decode(msgspec.json.encode(stored), type=kind), safetensors.torch.load(content)
    except (OSError, KeyError, ValueError, safetensors.SafetensorError, msgspec.MsgspecError) as error:
        raise BadModel(f"{path} is no readable checkpoint ({error}); delete it to start again") from error
