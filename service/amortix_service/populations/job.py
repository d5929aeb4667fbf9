"""The job that fits a population to summaries. Its dataset is the pool, and its `config` the question."""

from __future__ import annotations

from pathlib import Path

import msgspec

from amortix.populations.restated import restate
from amortix.populations.rows import checked
from amortix.populations.wire import to_question
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import JobRequest, model_name
from amortix.spec.progress import Report
from amortix_service.jobs.kinds import Job, Kind, Product
from amortix_service.jobs.results import keep

# Every look at a job's progress carries its record. This is room for the correlations of 300 parameters.
MOST_BYTES = 2**22


def check(request: JobRequest, models: Path) -> None:
    for field in ("task", "minutes", "steps", "seed"):
        if getattr(request, field) is not None:
            raise InvalidInput("a population job takes a pool as its dataset, and all else in config", field)
    if request.name != model_name(request.name):
        raise InvalidInput("use small letters, digits, - and _", "name")
    question = to_question(request.config or {})
    restate(checked(question.rows))
    try:
        content = msgspec.json.encode(question)
        # What is no finite number would come back from the job's record as something else.
        changed = to_question(msgspec.json.decode(content)) != question
    except UnicodeError:
        changed = True
    if changed:
        raise InvalidInput("every number must be finite, and every name plain text", "config")
    if len(content) > MOST_BYTES:
        raise InvalidInput(f"this is too long; a job takes up to {MOST_BYTES} bytes", "config", "over_limit")


def run(job: Job, report: Report) -> Product:
    from amortix_model.populations.fit import fit_population

    population = fit_population(job.dataset(), to_question(job.request.config or {}), report)
    return Product(population.to_bytes(), notes=tuple(notice.message for notice in population.warnings))


KIND = Kind(check, run, keep, claims_name=False, resumes=False)
