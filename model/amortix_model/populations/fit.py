"""The whole path: a pool, an emulator, the mode, the checks, and the draws."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from msgspec.structs import replace

from amortix.populations.estimates import Record
from amortix.populations.parameters import variation_of
from amortix.populations.result import Population
from amortix.populations.rows import checked
from amortix.populations.wire import Findings, Question
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.extras import require
from amortix.spec.progress import Report, ignore
from amortix_model.populations import checks
from amortix_model.populations.emulator import Emulator, train_emulator
from amortix_model.populations.forward import Forward
from amortix_model.populations.modes import find_posterior
from amortix_model.populations.pool import Pool
from amortix_model.populations.sampling import sample
from amortix_model.training.threads import torch_threads

_ONE_AT_A_TIME = threading.Lock()


def fit_population(dataset: Dataset | DatasetFile, question: Question, report: Report = ignore) -> Population:
    require("pyro", "population")
    return fit_with(emulate(dataset, question, report), question, report)


def emulate(dataset: Dataset | DatasetFile, question: Question, report: Report = ignore) -> Emulator:
    """It serves any table of the same readouts and times."""
    variation_of(dataset.schema, question)
    pool = Pool.of(dataset, checked(question.rows, dataset.schema))
    with _alone():
        return train_emulator(pool, question.emulator_steps, question.seed, report)


def fit_with(emulator: Emulator, question: Question, report: Report = ignore) -> Population:
    schema = emulator.pool.schema
    question, variation = replace(question, rows=checked(question.rows, schema)), variation_of(schema, question)
    with _alone():
        forward = Forward(emulator, variation, question)
        posterior = find_posterior(forward, question.seed)
        frozen = posterior.frozen
        best = posterior.modes[0]
        residuals = checks.residuals_of(frozen, best)
        checks.judge_range(frozen, best.point, residuals)
        fit, warnings = checks.judge_fit(frozen, best, residuals, bool(question.discrepancy))
        warnings += checks.judge_emulator(frozen)
        draws, diverging, convergence = sample(posterior.likelihood, posterior.starts, question, report)
    every = forward.unpack(draws.reshape(-1, forward.size))
    findings = Findings(
        residuals=residuals,
        fit=fit,
        warnings=warnings + variation.judge_range(every["centres"], every["spreads"]),
        convergence=convergence,
        emulator_error=float(frozen.coarseness.max()),
        noiseless=emulator.noiseless,
        discrepancy=question.discrepancy,
    )
    record = Record(simulator=schema.name, variation=variation, findings=findings)
    return Population(record, forward.unpack(draws) | {"diverging": diverging})


@contextmanager
def _alone() -> Iterator[None]:
    """Pyro draws from torch's one generator. Operations this small run fastest, and repeat exactly, on one thread."""
    with _ONE_AT_A_TIME, torch.enable_grad(), torch_threads(1):
        yield
