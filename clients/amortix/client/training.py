"""Training through a server: the exchanges that the sync and the async client share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict, TypeVar
from urllib.parse import quote

import msgspec

from amortix.client.conditioned import get_card, model_path, warn
from amortix.client.diagnosis import Diagnosis
from amortix.client.exchange import Exchange, Send, ask, blocking, decode
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import encode
from amortix.simulate.dry_run import dry_run
from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card, none_learned
from amortix.spec.errors import AmortixError, InvalidInput, TrainingFailed, check_keywords
from amortix.spec.job_wire import (
    USUAL_BYTES,
    USUAL_SIMULATIONS,
    DatasetInfo,
    DatasetList,
    JobInfo,
    JobList,
    JobRequest,
    JobSubject,
    Outcome,
    model_name,
)
from amortix.spec.progress import Progress, progress_bar
from amortix.spec.wire import Notice

T = TypeVar("T")
# What to train on: a simulator, simulations, ones that were uploaded, or the name of a task that is installed.
Subject = Simulator | Dataset | JobSubject | DatasetInfo | str
MakeUpload = Callable[[], Send | None]
# Adds to a new model's card what only this process can measure.
Measure = Callable[[Card], Exchange[Card]]

POLL_SECONDS = 0.5
# The options that are training settings.
FLAGS = ("minutes", "steps", "seed", "simulations")
_FILE = "application/octet-stream"


class Options(TypedDict, total=False):
    """`name` defaults to the subject's. `simulations`, `workers` and `focus` are for a simulator."""

    name: str
    minutes: float
    steps: int
    seed: int
    simulations: int
    workers: int
    focus: Any
    config: Mapping[str, Any]
    force: bool
    progress: bool


def check_options(subject: object, options: Options) -> None:
    if not isinstance(subject, Subject):
        raise InvalidInput("give a function marked with @amortix.simulator(...), an amortix.Dataset or a task's name")
    if isinstance(subject, Simulator | Dataset):
        subject.schema.check_trainable()
    check_keywords(options, Options)


def request_for(subject: Subject, options: Options) -> JobRequest:
    """Without the dataset's id, if that is still to be uploaded."""
    check_options(subject, options)
    config = _config(subject, options)
    if isinstance(subject, JobSubject):
        kind = subject.job_kind
        name, config = subject.job_settings(config)
    elif isinstance(subject, DatasetInfo):
        kind = subject.kind
        name = subject.name
    else:
        kind = "training"
        name = subject if isinstance(subject, str) else subject.schema.name
    return JobRequest(
        options.get("name") or (f"my-{name}" if isinstance(subject, str) else model_name(name)),
        subject.id if isinstance(subject, DatasetInfo) else None,
        subject if isinstance(subject, str) else None,
        options.get("minutes"),
        options.get("steps"),
        options.get("seed"),
        config or None,
        options.get("force", False),
        kind,
    )


def upload_for(subject: Subject | None, options: Options) -> Send | None:
    """It runs a simulator. None if the server has all that it needs."""
    seed = options.get("seed") or 0
    workers = options.get("workers")
    progress = options.get("progress", True)
    if isinstance(subject, JobSubject):
        content = subject.job_upload(_config(subject, options), seed, workers, progress)
        return Send("POST", f"/v1/datasets?kind={subject.job_kind}", content, _FILE)
    if isinstance(subject, Simulator):
        subject.check_storable()
        dry_run(subject)
        fitting = USUAL_BYTES // (8 * subject.schema.width) if subject.schema.encoder == "pooled" else USUAL_SIMULATIONS
        count = options.get("simulations") or min(USUAL_SIMULATIONS, fitting)
        subject = subject.simulate(count, seed=seed, workers=workers, progress=progress)
    if isinstance(subject, Dataset):
        return Send("POST", "/v1/datasets", encode(subject.schema, subject.rows), _FILE)
    return None


def check(request: JobRequest) -> Exchange[None]:
    """So that nobody simulates for an hour to learn that the name is taken."""
    return ask("POST", "/v1/jobs/check", type(None), request)


def upload(dataset: Dataset | JobSubject) -> Exchange[DatasetInfo]:
    if (send := (yield from blocking(upload_for, dataset, Options()))) is None:
        raise InvalidInput("give simulations, such as an amortix.Dataset", "dataset")
    return decode((yield send), DatasetInfo)


def submit(request: JobRequest, upload: Send | None) -> Exchange[JobInfo]:
    if upload:
        request = msgspec.structs.replace(request, dataset=decode((yield upload), DatasetInfo).id)
    return (yield from ask("POST", "/v1/jobs", JobInfo, request))


def start(request: JobRequest, make_upload: MakeUpload) -> Exchange[JobInfo]:
    yield from check(request)
    return (yield from submit(request, (yield from blocking(make_upload))))


def run_job(request: JobRequest, make_upload: MakeUpload, finish: Callable[[JobInfo], Exchange[T]]) -> Exchange[T]:
    """A dataset that is uploaded just for this job is deleted once `finish` has returned."""
    yield from check(request)
    upload = yield from blocking(make_upload)
    kept = {info.id for info in (yield from datasets())}
    job = yield from submit(request, upload)
    del upload  # It may be large, and the wait long.
    outcome = yield from finish(job)
    if job.request.dataset and job.request.dataset not in kept:
        with suppress(AmortixError):
            yield from delete_dataset(job.request.dataset)
    return outcome


def start_training(subject: Subject, options: Options) -> Exchange[JobInfo]:
    return start(request_for(subject, options), partial(upload_for, subject, options))


def train(subject: Subject, options: Options, measure: Measure | None = None) -> Exchange[Card]:
    finish = partial(wait, progress=options.get("progress", True), measure=measure)
    return run_job(request_for(subject, options), partial(upload_for, subject, options), finish)


def finished(job: JobInfo | str, progress: bool) -> Exchange[JobInfo]:
    """A job of any kind, once it has succeeded, failed or been cancelled."""
    with progress_bar(progress) as report:
        while not (info := (yield from get(job))).done:
            report(info.progress if info.progress and info.state == "running" else Progress(0, 0, stage="waiting"))
            yield POLL_SECONDS
    return info


def result(job: JobInfo | str) -> Exchange[bytes]:
    """The file that a job made."""
    response = yield Send("GET", f"{_path('jobs', job)}/result")
    return bytes(response.content) if response.is_success else decode(response, bytes)


def succeeded(info: JobInfo) -> Outcome:
    """Of a job that is done."""
    if not info.result:
        raise TrainingFailed(info.error.message if info.error else f"the job {info.id} was cancelled")
    return info.result


def wait(job: JobInfo | str, progress: bool, measure: Measure | None = None) -> Exchange[Card]:
    info = yield from finished(job, progress)
    if not (outcome := succeeded(info)).model:
        raise InvalidInput(f"the job {info.id} is a {info.request.kind} job, and made no model", "job")
    return (yield from card_of(outcome, progress, measure))


def card_of(outcome: Outcome, progress: bool, measure: Measure | None = None) -> Exchange[Card]:
    """With the warnings about its training told, and its diagnosis shown where a progress bar would be."""
    card = yield from get_card(outcome.model)
    if measure:
        card = yield from measure(card)
    if progress:
        print(Diagnosis(card), file=sys.stderr)
    warn(notices(outcome))
    return card


def get(job: JobInfo | str) -> Exchange[JobInfo]:
    return ask("GET", _path("jobs", job), JobInfo)


def cancel(job: JobInfo | str) -> Exchange[JobInfo]:
    return ask("DELETE", _path("jobs", job), JobInfo)


def jobs() -> Exchange[list[JobInfo]]:
    return (yield from ask("GET", "/v1/jobs", JobList)).jobs


def datasets() -> Exchange[list[DatasetInfo]]:
    return (yield from ask("GET", "/v1/datasets", DatasetList)).datasets


def delete_dataset(dataset: DatasetInfo | str) -> Exchange[None]:
    return ask("DELETE", _path("datasets", dataset), type(None))


def restore(reference: str) -> Exchange[Card]:
    return ask("POST", f"{model_path(reference)}/restore", Card)


def outcome_of(card: Card, current: bool) -> Outcome:
    notes = card.training.notes if card.training else ()
    calibrated = bool(card.quality and card.quality.calibrated)
    advice = card.training.advice if card.training else ""
    verdicts = card.quality.verdicts if card.quality else {}
    return Outcome(card.reference, calibrated, current, notes, card.comparison, advice, verdicts)


def notices(outcome: Outcome) -> list[Notice]:
    found = [Notice("training", note) for note in outcome.notes]
    kept = f"{outcome.model.partition('@')[0]} stays as it was unless you force it"
    if none_learned(outcome.verdicts):
        problem = f"{outcome.model} learned nothing from its data, and answers with the priors"
        found.append(Notice("learned_nothing", f"{problem}. {outcome.advice}".strip()))
    if not outcome.calibrated:
        effect = "every answer will say so" if outcome.current else kept
        found.append(Notice("uncalibrated", f"{outcome.model} failed its calibration check, and {effect}."))
    if (compared := outcome.comparison) and compared.worse:
        problem = (
            f"{outcome.model} is clearly worse than {compared.against}: on the same {compared.cases} held-out cases, "
            f"its log density is lower by {-compared.difference:.2f} (standard error {compared.standard_error:.2f})"
        )
        found.append(Notice("worse", f"{problem}. {'It is current by force' if outcome.current else kept}."))
    elif outcome.calibrated and not outcome.current:
        problem = f"another version became current while {outcome.model} was being published"
        found.append(Notice("not_current", f"{problem}, and stays so unless you restore this one."))
    return found


def _config(subject: Subject, options: Options) -> dict[str, Any]:
    config = dict(options.get("config") or {})
    if (count := options.get("simulations")) and not isinstance(subject, Simulator):
        config["simulations"] = count
    return config


def _path(kind: str, item: JobInfo | DatasetInfo | str) -> str:
    return f"/v1/{kind}/{quote(item if isinstance(item, str) else item.id, safe='')}"
