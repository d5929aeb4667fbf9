"""`amortix.local().train(...)`: the same call as to a server, done in the caller's process."""

from __future__ import annotations

from amortix.errors import InvalidInput
from amortix.job_wire import DatasetInfo, Outcome
from amortix.progress import progress_bar
from amortix.training import Options, Subject, check_options, outcome_of
from amortix_model.store import Store
from amortix_model.tasks import find_task
from amortix_model.training.config import read_settings
from amortix_model.training.local import train_here
from amortix_service.settings import Settings


def train_for(settings: Settings, subject: Subject, options: Options) -> Outcome:
    check_options(subject, options)
    if isinstance(subject, DatasetInfo):
        raise InvalidInput("this dataset is on a server; train there, or give the amortix.Dataset itself")
    flags = {key: value for key, value in options.items() if key in ("minutes", "steps", "seed", "simulations")}
    store = Store(settings.models)
    with progress_bar(options.get("progress", True)) as report:
        card = train_here(
            find_task(subject) if isinstance(subject, str) else subject,
            read_settings(None, {**(options.get("config") or {}), **flags}),
            store,
            options.get("name"),
            device=settings.device,
            workers=options.get("workers"),
            force=options.get("force", False),
            report=report,
        )
    if card is None:
        raise SystemExit  # Under torchrun, the rest of the program is the first process's alone.
    return outcome_of(card, store.current(card.name) == card.version)
