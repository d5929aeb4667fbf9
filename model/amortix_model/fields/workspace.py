"""Where a run keeps what it has finished, so that it can go on after an interruption or a change of settings."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from amortix.errors import BadModel
from amortix_model.files import write_atomically

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workspace:
    """Files lie beside the run's `checkpoint`, and each is named for all that went into it."""

    checkpoint: Path

    def path(self, step: str, *inputs: object) -> Path:
        return self.checkpoint.with_name(f"{self.checkpoint.name}.{step}-{digest(*inputs)}")

    def kept(self, path: Path, make: Callable[[], Arrays]) -> Arrays:
        if not path.exists():
            write_atomically(path, safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in make().items()}))
        try:
            return safetensors.numpy.load(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise BadModel(f"{path} is damaged ({error}); delete it, and it is made again") from error

    def clear(self) -> None:
        for path in self.checkpoint.parent.glob(f"{self.checkpoint.name}.*"):
            path.unlink(missing_ok=True)


def digest(*inputs: object) -> str:
    content = hashlib.sha256()
    for each in inputs:
        content.update(each.tobytes() if isinstance(each, np.ndarray) else msgspec.json.encode(each))
    return content.hexdigest()[:16]
