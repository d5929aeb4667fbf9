"""Fitting a population on a server's workers: the exchanges that the sync and the async client share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from amortix.client import training
from amortix.client.conditioned import muted, warn
from amortix.client.exchange import Exchange, Send, ask, blocking
from amortix.populations import amortized
from amortix.populations.result import Population
from amortix.populations.study import Options, Study, Subject
from amortix.schema import Schema
from amortix.spec.errors import InvalidInput, MissingExtra, PopulationFailed
from amortix.spec.job_wire import DatasetInfo, JobInfo, JobRequest, model_name
from amortix.spec.wire import Notice

KIND = "population"
_ERRORS = dict.fromkeys(("invalid_input", "bad_row", "not_varied", "over_limit"), InvalidInput)


def population(
    subject: Subject, summaries: Any, options: Options, fit: Callable[[Study], Exchange[Population]]
) -> Exchange[Population]:
    """From an amortized model if the options name one, and otherwise by `fit`."""
    study = yield from _study(subject, summaries, options)
    if not study.model:
        return study.deliver((yield from fit(study)))
    with muted():
        design, draws = yield from amortized.ask_model(study)
    return study.deliver((yield from blocking(amortized.population_from, study, design, draws)))


def submit(subject: Subject, summaries: Any, options: Options) -> Exchange[JobInfo]:
    """The job's result will not have the notes on the table, so they are told now."""
    study = yield from _study(subject, summaries, options)
    request = _request(study)
    warn([Notice("table", f"Note: {note}.") for note in study.notes])
    return (yield from training.start(request, partial(_upload, study)))


def fit_on_server(study: Study) -> Exchange[Population]:
    finish = partial(training.finished, progress=study.progress)
    job = yield from training.run_job(_request(study), partial(_upload, study), finish)
    return (yield from _population_of(job))


def wait(job: JobInfo | str, progress: bool) -> Exchange[Population]:
    if (info := (yield from training.get(job))).request.kind != KIND:
        raise InvalidInput(f"the job {info.id} is a {info.request.kind} job, and makes no population", "job")
    population = yield from _population_of((yield from training.finished(info, progress)))
    warn(population.warnings)
    return population


def _study(subject: Subject, summaries: Any, options: Options) -> Exchange[Study]:
    if not isinstance(subject, Subject):
        raise InvalidInput("give a function marked with @amortix.simulator(...), or a pool of its simulations")
    if isinstance(subject, DatasetInfo):
        schema = yield from ask("GET", f"/v1/datasets/{subject.id}/schema", Schema)
        return Study(subject, schema, summaries, options)
    return Study(subject, subject.schema, summaries, options)


def _request(study: Study) -> JobRequest:
    if study.model:
        raise InvalidInput("an amortized model needs no job; give it to population(...)", "model")
    dataset = study.subject.id if isinstance(study.subject, DatasetInfo) else None
    config = msgspec.to_builtins(study.question)
    return JobRequest(model_name(study.schema.name), dataset, config=config, kind=KIND)


def _upload(study: Study) -> Send | None:
    return training.upload_for(study.pool(), {})


def _population_of(job: JobInfo) -> Exchange[Population]:
    if job.error:
        kind = MissingExtra if job.error.code == MissingExtra.default_code else _ERRORS.get(job.error.code)
        message = job.error.message.removeprefix(f"{job.error.field}: ")
        raise (kind or PopulationFailed)(message, job.error.field, job.error.code)
    if not job.result:
        raise PopulationFailed(f"the job {job.id} was cancelled", code="cancelled")
    return Population.from_bytes((yield from training.result(job)))
