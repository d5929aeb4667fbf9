"""What a job may ask for."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from amortix.errors import InvalidInput
from amortix.job_wire import JobRequest
from amortix_model.store import Store, check_publishable
from amortix_model.training.config import read_settings, to_config

MOST = {"steps": 10_000_000, "minutes": 1440, "batch_size": 1024, "longest_row": 1024, "simulations": 1_000_000}
LARGEST_NETWORK = {
    "width": 512,
    "layers": 16,
    "heads": 16,
    "hidden": 2048,
    "components": 32,
    "x_octaves": 12,
    "value_octaves": 12,
}
_TASK = re.compile(r"\w+")


def settings_of(request: JobRequest) -> dict[str, Any]:
    flags = {"minutes": request.minutes, "steps": request.steps, "seed": request.seed}
    return read_settings(None, (request.config or {}) | {key: n for key, n in flags.items() if n is not None})


def check_request(request: JobRequest, store: Store) -> None:
    """All but whether its dataset exists."""
    check_publishable(store, request.name)
    if request.task is not None and request.dataset is not None:
        raise InvalidInput("give a dataset or a task, not both", "task")
    if request.task is not None and not _TASK.fullmatch(request.task):
        raise InvalidInput("a worker runs only tasks that its operator installed; give one's name, not a file", "task")
    config = to_config(settings_of(request))
    if config.simulations and request.task is None:
        raise InvalidInput("a dataset has the simulations that it has; leave this out", "simulations")
    chosen = msgspec.structs.asdict(config) | msgspec.structs.asdict(config.network)
    for name, most in (MOST | LARGEST_NETWORK).items():
        if (chosen[name] or 0) > most:
            raise InvalidInput(f"this is too much for a job; this server takes up to {most}", name, "over_limit")
