"""`focus` for `amortix.local().train(...)` and `amortix train`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from amortix.focus.rounds import Rounds
from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.progress import Report
from amortix.table_file import read_file
from amortix.table_tokens import expected_names, observations
from amortix.tables.rows import MOST_BYTES
from amortix_model.store import Store, check_publishable, release
from amortix_model.tasks import find_task
from amortix_model.training.config import read_settings


def trainer(
    subject: object, store: Store, config: Mapping[str, Any], flags: Mapping[str, Any]
) -> Callable[..., Card] | None:
    if (focus := flags.get("focus")) is None:
        return None
    from amortix_model.focus.training import train_rounds
    from amortix_model.training.distributed import joined

    settings = read_settings(None, {**config, **flags, "focus": None})

    def train(name: str | None, *, device: str, workers: int | None, force: bool, report: Report) -> Card:
        task = find_task(subject) if isinstance(subject, str) else subject
        given = _read(focus, task) if isinstance(focus, Path) and isinstance(task, Simulator) else focus
        rounds = Rounds(task, given, settings, workers)
        check_publishable(store, name := name or rounds.name)
        with joined() as processes:
            if processes.size > 1:
                raise InvalidInput("it trains in one process; start it without torchrun", "focus")
        return release(store, *train_rounds(rounds, name, device, report), force)

    return train


def _read(path: Path, simulator: Simulator) -> Any:
    """JSON as `condition` takes it, or a table whose columns have the variables' names."""
    if path.suffix.lower() == ".json":
        try:
            with path.open("rb") as file:
                return json.loads(file.read(MOST_BYTES + 1))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path.name} is no JSON: {error}", "focus") from None
    card = simulator.schema.untrained_card()
    table = read_file(path, expect=expected_names(card))
    try:
        found = observations(card, table)
        found.note_unused()
    finally:
        table.print_notes()
    return found.tokens
