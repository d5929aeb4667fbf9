"""`amortix.local().train(...)`: the same call as to a server, done in the caller's process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from amortix.client.training import FLAGS, Options, Subject, check_options, outcome_of
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import DatasetInfo, Outcome
from amortix.spec.progress import progress_bar
from amortix_model import plugins
from amortix_model.publishing.local import train_here
from amortix_model.store import Store
from amortix_model.tasks import find_task
from amortix_model.training.config import read_settings
from amortix_service.settings import Settings


def train_for(settings: Settings, subject: Subject, options: Options) -> Outcome:
    check_options(subject, options)
    store = Store(settings.models)
    train = _trainer(subject, store, options)
    with progress_bar(options.get("progress", True)) as report:
        workers = options.get("workers")
        force = options.get("force", False)
        card = train(options.get("name"), device=settings.device, workers=workers, force=force, report=report)
    if card is None:
        raise SystemExit  # Under torchrun, the rest of the program is the first process's alone.
    return outcome_of(card, store.current(card.name) == card.version)


def _trainer(subject: Subject, store: Store, options: Options) -> Callable[..., Card | None]:
    if isinstance(subject, DatasetInfo):
        raise InvalidInput("this dataset is on a server; train there, or give the amortix.Dataset itself")
    config = options.get("config") or {}
    flags = {key: value for key, value in options.items() if key in (*FLAGS, "focus") and value is not None}
    trainer: Callable[..., Card | None] | None = plugins.first("trainers", subject, store, config, flags)
    if trainer:
        return trainer
    task: Any = find_task(subject) if isinstance(subject, str) else subject
    return partial(train_here, task, read_settings(None, {**config, **flags}), store)
