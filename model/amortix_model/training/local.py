"""Training on this machine, as the command line and `amortix.local()` do it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from amortix.cards import Card
from amortix.job_wire import model_name
from amortix.progress import Report, ignore
from amortix_model.store import Store, check_publishable, release
from amortix_model.tasks import Subject, Task
from amortix_model.training.plan import make_plan
from amortix_model.training.team import joined
from amortix_model.training.train import checkpoint_path, describe, finish_run


def train_here(
    subject: Subject,
    settings: Mapping[str, Any],
    store: Store,
    name: str | None = None,
    *,
    device: str = "auto",
    workers: int | None = None,
    pool: Path | None = None,
    force: bool = False,
    restart: bool = False,
    report: Report = ignore,
) -> Card | None:
    """The published card. Under torchrun, the processes after the first help to train and then give None."""
    name = name or (f"my-{subject.name}" if isinstance(subject, Task) else model_name(subject.schema.name))
    check_publishable(store, name)
    checkpoint = checkpoint_path(store, name)
    with joined() as team:
        report = report if team.leads else ignore
        if restart and team.leads:
            checkpoint.unlink(missing_ok=True)
        plan = make_plan(subject, settings, checkpoint, pool=pool, workers=workers, report=report, team=team)
        run = finish_run(plan.material, plan.config, checkpoint, device, plan.workers, report, team)
    if not team.leads:
        return None
    card = release(store, *describe(run, plan.material, name, report), force)
    checkpoint.unlink(missing_ok=True)
    return card
