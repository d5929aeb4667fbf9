"""The job that focuses: one round on uploaded simulations, or all rounds on an installed task."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import msgspec
import safetensors.numpy

from amortix.focus.rounds import Rounds
from amortix.focus.wire import KIND as FOCUS
from amortix.focus.wire import Guidance, Round, to_round
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import JobRequest, Outcome
from amortix.spec.progress import Report
from amortix_service.jobs import training
from amortix_service.jobs.datasets import DatasetKind
from amortix_service.jobs.kinds import Job, Kind, Product
from amortix_service.jobs.results import keep

# So that a job's record, which every look at its progress carries, stays small.
MOST_BYTES = 2**20


def check(request: JobRequest, models: Path) -> None:
    current, plain = _split(request)
    training.check(plain, models)
    if len(msgspec.json.encode(current)) > MOST_BYTES:
        raise InvalidInput(f"this is too long; a job takes up to {MOST_BYTES} bytes", FOCUS, "over_limit")


def run(job: Job, report: Report) -> Product:
    from amortix_model.focus.training import train_round, train_rounds

    current, request = _split(job.request)
    settings = training.settings_of(request)
    device = job.worker_config.device
    if request.dataset:
        outcome = train_round(job.dataset(), current, settings, request.name, device, report)
    else:
        rounds = Rounds(training.subject_of(job), current.context, settings, job.worker_config.workers)
        outcome = train_rounds(rounds, request.name, device, report)
    if isinstance(outcome, Guidance):
        return Product(msgspec.json.encode(outcome))
    return Product(safetensors.numpy.save(dict(outcome[1])), outcome[0])


def publish(job: Job, product: Product) -> Outcome:
    return training.publish(job, product) if product.card else keep(job, product)


def _split(request: JobRequest) -> tuple[Round, JobRequest]:
    config = dict(request.config or {})
    return to_round(config.pop(FOCUS, None)), msgspec.structs.replace(request, config=config)


class _RoundFile(DatasetFile):
    def check(self) -> None:
        """Its latents are not the prior's. The job holds them against its region."""
        self.check_rows()


def _holds(path: Path) -> bool:
    with suppress(InvalidInput):
        return bool(DatasetFile.open(path, False).schema.is_focused)
    return False


KIND = Kind(check, run, publish, resumes=False)
ROUND = DatasetKind("a round's simulations", _holds, _RoundFile.open)
