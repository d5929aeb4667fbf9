"""The whole path: a pool, an emulator, the mode, the checks, and the draws."""

from __future__ import annotations

import numpy as np
from msgspec import UNSET

from amortix.populations.estimates import Record
from amortix.populations.parameters import variation_of
from amortix.populations.question import checked_question
from amortix.populations.result import Population
from amortix.populations.wire import FORMAT_VERSION, Findings, Question
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.arrays import Floats
from amortix.spec.progress import Report, ignore
from amortix_model.populations import checks
from amortix_model.populations.forward import Forward
from amortix_model.populations.kept import emulator_of
from amortix_model.populations.modes import find_posterior
from amortix_model.populations.pool import Pool
from amortix_model.populations.sampling import sample


def forward_for(dataset: Dataset | DatasetFile, question: Question, report: Report = ignore) -> Forward:
    question = checked_question(question, dataset.schema)
    variation = variation_of(dataset.schema, question)
    pool = Pool.of(dataset, question)
    return Forward(pool, emulator_of(pool, question.emulator_steps, dataset.path, report), variation, question)


def fit_population(dataset: Dataset | DatasetFile, question: Question, report: Report = ignore) -> Population:
    forward = forward_for(dataset, question, report)
    unknowns = forward.unknowns
    posterior = find_posterior(forward, question.seed)
    frozen = posterior.frozen
    best = posterior.modes[0]
    residuals = checks.residuals_of(frozen, best)
    checks.judge_range(frozen, best.point, residuals)
    viable, warnings = checks.judge_viability(frozen)
    fit, notices = checks.judge_fit(frozen, best, residuals, bool(question.discrepancy))
    warnings += notices + checks.judge_emulator(frozen)
    points, diverging, convergence = sample(posterior.likelihood, posterior.starts, question, report)
    arrays = unknowns.expand(points, np.random.default_rng([question.seed, 8]))
    centres, spreads = (np.concatenate(arrays[key]) for key in ("centres", "spreads"))
    viability = _viability_of(forward)
    findings = Findings(
        residuals=residuals,
        fit=fit,
        warnings=warnings + forward.variation.judge_range(centres, spreads, unknowns.minor),
        convergence=convergence,
        emulator_error=float(frozen.coarseness.max()),
        noiseless=unknowns.noiseless,
        discrepancy=question.discrepancy,
        assay=unknowns.assay or UNSET,
        assay_scales=unknowns.assay_scales or UNSET,
        viable=viable if viability else UNSET,
        minor=unknowns.minor or UNSET,
    )
    version = FORMAT_VERSION if viability else 1
    record = Record(
        format_version=version, simulator=dataset.schema.name, variation=forward.variation, findings=findings
    )
    return Population(record, arrays | viability | {"diverging": diverging})


def _viability_of(forward: Forward) -> dict[str, Floats]:
    """All that a result needs to draw viable patients."""
    if not (network := forward.emulator.viability):
        return {}
    inputs = {
        "logs": forward.pool.logs,
        "projection": forward.emulator.projection,
        "settings": forward.settings,
    }
    arrays = network.as_arrays("viability") | {f"viability.{name}": values for name, values in inputs.items()}
    return {name: values.astype(np.float64) for name, values in arrays.items()}
