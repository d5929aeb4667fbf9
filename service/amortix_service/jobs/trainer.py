"""One job's training, in a process of its own. It knows nothing of Redis, and publishes nothing."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import safetensors.numpy
from msgspec import Struct

from amortix.cards import Card
from amortix.dataset_file import DatasetFile
from amortix.errors import AmortixError, InvalidInput
from amortix.job_wire import JobRequest
from amortix.progress import Progress, Report
from amortix.wire import Problem
from amortix_model.tasks import Subject, find_task
from amortix_service.jobs.board import RESUMABLE
from amortix_service.jobs.datasets import Datasets
from amortix_service.jobs.requests import settings_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workshop:
    """`tasks` maps the name of each task that the operator installed to where it is found."""

    models: Path
    tasks: Mapping[str, str]
    device: str = "auto"
    workers: int | None = None


class Message(Struct):
    """Progress, a failure, or the finished card and weights."""

    progress: Progress | None = None
    problem: Problem | None = None
    card: Card | None = None
    weights: bytes = b""


def run(pipe: Connection, workshop: Workshop, request: JobRequest, owner: str, checkpoint: Path) -> None:
    # A group of its own, so that it ends together with its simulating processes, and ends when the worker does.
    os.setpgrp()
    threading.Thread(target=_follow_worker, daemon=True).start()

    def send(message: Message) -> None:
        pipe.send_bytes(msgspec.json.encode(message))

    try:
        send(_train(workshop, request, owner, checkpoint, lambda progress: send(Message(progress))))
    except Exception as error:
        if not isinstance(error, AmortixError | OSError) or error.__cause__:
            log.exception("training %s failed", request.name)
        send(Message(problem=explain(error, workshop.models)))


def explain(error: Exception, models: Path) -> Problem:
    """For the job's owner, who has no use for the worker's paths."""
    if isinstance(error, OSError):
        return Problem(
            "disk_error", f"the worker's disk failed ({error.strerror or type(error).__name__}); {RESUMABLE}"
        )
    known = error if isinstance(error, AmortixError) else AmortixError(f"{type(error).__name__}: {error}")
    message = str(known).replace(f"{models}{os.sep}", "")[:2000]
    return Problem(known.code, message.encode(errors="replace").decode(), known.field)


def _train(workshop: Workshop, request: JobRequest, owner: str, checkpoint: Path, report: Report) -> Message:
    subject: Subject
    if request.dataset:
        subject = DatasetFile.open(Datasets(workshop.models, owner).path(request.dataset))
    elif request.task and request.task in workshop.tasks:
        subject = find_task(workshop.tasks[request.task])
    else:
        raise InvalidInput(f"this worker has no task {request.task!r}; it has {', '.join(workshop.tasks)}", "task")
    from amortix_model.training.plan import make_plan
    from amortix_model.training.train import describe, finish_run

    for may_restart in (True, False):
        try:
            plan = make_plan(subject, settings_of(request), checkpoint, workers=workshop.workers, report=report)
            finished = finish_run(plan.material, plan.config, checkpoint, workshop.device, plan.workers, report)
            break
        except AmortixError as error:
            # The operator changed the task, or the file is damaged. The job's owner could not delete it.
            if not may_restart or error.code not in ("other_run", "bad_model"):
                raise
            checkpoint.unlink(missing_ok=True)
    card, weights = describe(finished, plan.material, request.name, report)
    return Message(card=card, weights=safetensors.numpy.save(dict(weights)))


def _follow_worker() -> None:
    worker = multiprocessing.parent_process()
    assert worker is not None
    worker.join()
    os.killpg(0, signal.SIGKILL)
