"""An emulator is kept beside its pool's file, and the last few in memory, under a checksum of all that it learnt."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from amortix.populations.network import Network
from amortix.spec.progress import Report
from amortix.storage.checksums import checksum, seal_tensors, verify_tensors
from amortix.storage.files import write_atomically
from amortix_model.populations.emulator import Emulator
from amortix_model.populations.pool import Pool

# Its number changes with what an emulator's arrays mean.
KEY = "amortix_emulator_1"
SUFFIX = ".emulator"
MOST_IN_MEMORY = 4
_NETWORKS = ("network", "viability")
_recent: dict[str, bytes] = {}
_lock = threading.Lock()


def emulator_of(pool: Pool, steps: int, pool_file: Path | None, report: Report) -> Emulator:
    """A kept one that is damaged, or of other simulations or steps, is trained again."""
    shape = repr((steps, pool.latents, pool.values.shape)).encode()
    key = checksum(shape, *(np.ascontiguousarray(each).data for each in (pool.inputs, pool.values)))
    path = pool_file.with_name(pool_file.name + SUFFIX) if pool_file else None
    with _lock:
        stored = _read(path, key) if path else None
        content = _recent.pop(key, stored)
    if content is None:
        from amortix_model.populations.learning import train_emulator  # Only this needs torch.

        content = _to_bytes(train_emulator(pool, steps, report), key)
    with _lock:
        _recent[key] = content
        for old in list(_recent)[:-MOST_IN_MEMORY]:
            del _recent[old]
    if path and pool_file and pool_file.is_file() and not stored:
        with suppress(OSError):  # In a folder that cannot be written, the next process trains again.
            write_atomically(path, content)
    arrays: dict[str, Any] = {name: each.copy() for name, each in safetensors.numpy.load(content).items()}
    networks: dict[str, Any] = {name: Network.stored_in(arrays, name) for name in _NETWORKS}
    return Emulator(**{name: each for name, each in arrays.items() if "." not in name} | networks)


def _read(path: Path, key: str) -> bytes | None:
    with suppress(OSError, ValueError):
        content = path.read_bytes()
        if verify_tensors(content, []).get(KEY) == key:
            return content
    return None


def _to_bytes(emulator: Emulator, key: str) -> bytes:
    arrays = {name: each for name, each in vars(emulator).items() if name not in _NETWORKS}
    for name in _NETWORKS:
        arrays |= network.as_arrays(name) if (network := getattr(emulator, name)) else {}
    return seal_tensors(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()}, {KEY: key}))
