"""The job that trains a model."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

from amortix.client.training import outcome_of
from amortix.spec.errors import AmortixError, InvalidInput
from amortix.spec.job_wire import JobRequest, Outcome
from amortix.spec.progress import Report
from amortix_model.store import Store, check_publishable, release
from amortix_model.tasks import Subject, find_task
from amortix_model.training.config import migrated, read_settings, to_config
from amortix_service.jobs.kinds import Job, Kind, Product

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


def check(request: JobRequest, models: Path) -> None:
    check_publishable(Store(models), request.name)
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


def subject_of(job: Job) -> Subject:
    tasks = job.worker_config.tasks
    if job.request.dataset:
        return job.dataset()
    if job.request.task not in tasks:
        raise InvalidInput(f"this worker has no task {job.request.task!r}; it has {', '.join(tasks)}", "task")
    return find_task(tasks[job.request.task or ""])


def run(job: Job, report: Report) -> Product:
    request = job.request
    worker_config = job.worker_config
    checkpoint = job.checkpoint
    settings = settings_of(msgspec.structs.replace(request, config=migrated(request.config or {})))
    subject = subject_of(job)
    from amortix_model.publishing.plan import make_plan
    from amortix_model.publishing.train import candidate, finish_run

    for may_restart in (True, False):
        try:
            plan = make_plan(subject, settings, checkpoint, workers=worker_config.workers, report=report)
            finished = finish_run(
                plan.training_data,
                plan.config,
                checkpoint,
                worker_config.device,
                plan.workers,
                report,
                spent=plan.seconds,
            )
            break
        except AmortixError as error:
            # The operator changed the task, or the file is damaged. The job's owner could not delete it.
            if not may_restart or error.code not in ("other_run", "bad_model"):
                raise
            checkpoint.unlink(missing_ok=True)
    card, weights = candidate(finished, plan.training_data, Store(worker_config.models), request.name, report)
    return Product(safetensors.numpy.save(dict(weights)), card)


def publish(job: Job, product: Product) -> Outcome:
    assert product.card is not None
    store = Store(job.worker_config.models)
    card = release(store, product.card, safetensors.numpy.load(product.content), job.request.force, job.owner)
    return outcome_of(card, store.current(card.name) == card.version)


KIND = Kind(check, run, publish)
