"""Held-out log density, coverage and simulation-based calibration (Talts et al. 2018)."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET
from scipy import special

from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Calibration, Quality, VariableQuality
from amortix.spec.declarations import MOST_VARIABLES
from amortix.spec.variables import base_name
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats
from amortix_model.evaluation.cases import Case, case_sizes, simulate_cases
from amortix_model.evaluation.divergence import mean_divergence
from amortix_model.evaluation.recovery import Recoveries
from amortix_model.inference.answers import Answers
from amortix_model.inference.joint import order_of
from amortix_model.inference.model import Model
from amortix_model.inference.rows import passes
from amortix_model.simulations.simulation import PointSource

RANK_BINS = 20
# One case in this many is also compared with the exact posterior, which costs far more.
EXACT_EVERY, MOST_EXACT = 10, 500
# A model is calibrated when its coverage is this close to the nominal, give or take three standard errors.
TOLERANCE = {0.5: 0.06, 0.9: 0.03}
STREAM = 3


def evaluate(
    model: Model,
    source: PointSource,
    task: Simulator | None = None,
    simulations: int = 2000,
    seed: int = 0,
    *,
    recover: bool = True,
    exact_seconds: float = math.inf,
) -> Quality:
    """Contexts have every size that the model takes, small ones more often.

    `task` adds the KL if it has a likelihood, from as many cases as `exact_seconds` allow.
    """
    rng = np.random.default_rng([seed, 0, STREAM])
    sizes = case_sizes(model, model.card.limits, simulations, rng)
    scores: dict[int, list[tuple[float, float]]] = defaultdict(list)
    joint: list[tuple[float, float]] = []
    exact: list[tuple[Case, int]] = []
    recoveries = Recoveries(model, simulations)
    alarms = dropped = 0
    for batch in simulate_cases(model, source, sizes, rng):
        dropped += batch.dropped
        recoveries.add(batch.cases if recover else [])
        alarms += sum(not case.encoded.fit.ok for case in batch.cases)
        for group in passes([8 + len(case.encoded.memory.tokens) // 8 for case in batch.cases], model.pass_tokens):
            cases = [batch.cases[i] for i in group]
            for var, density, rank in _marginal_scores(model, cases, rng):
                scores[var].append((density, rank))
            joint += _joint_scores(model, cases, rng)
        if task and task.log_likelihood:
            spaced = batch.cases[:: max(EXACT_EVERY, simulations // MOST_EXACT)]
            exact += [(case, int(rng.integers(2**31))) for case in spaced if len(case.latents)]
    kl = mean_divergence(model, task.log_likelihood, exact, exact_seconds) if task and task.log_likelihood else None

    # A part of a long vector of data is scored too seldom to be judged alone, so one would often fail by chance.
    layout = model.layout
    together: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for var in sorted(scores):
        name = layout.variables[var].name
        together[base_name(name) if layout.is_data[var] else name] += scores[var]
    each = judged = {name: _summarize(own) for name, own in together.items()}
    if len(layout.data) <= MOST_VARIABLES:
        each = {layout.variables[var].name: _summarize(scores[var]) for var in sorted(scores)}
    whole = _summarize(joint, kl, central=False) if joint else None
    calibrated = all(is_calibrated(own) for own in (*judged.values(), whole) if own)
    recovery = recoveries.result({name: calibration_of(own) for name, own in judged.items()}) or UNSET
    return Quality(simulations, seed, each, whole, alarms / simulations, calibrated, dropped, recovery)


def _marginal_scores(model: Model, cases: Sequence[Case], rng: np.random.Generator) -> list[tuple[int, float, float]]:
    """One future point a case, so that the scores of a variable are independent."""
    rows = [(case.encoded, points) for case in cases if len(points := np.concatenate([case.latents, case.future[:1]]))]
    if not rows:
        return []
    targets = [points for _, points in rows]
    answers = model.marginals([encoded for encoded, _ in rows], targets)
    density, z = _place(answers, targets, rng)
    return list(zip(answers.var.tolist(), density.tolist(), special.ndtr(z).tolist(), strict=True))


def _joint_scores(model: Model, cases: Sequence[Case], rng: np.random.Generator) -> list[tuple[float, float]]:
    """Of the latents together, or of future points where there are no latents. Under a right joint
    distribution the conditionals' normal scores are independent, so their squares sum to a chi-square."""
    rows = [
        (case.encoded, points) for case in cases if len(points := case.latents if model.layout.latents else case.future)
    ]
    if not rows:
        return []
    targets = [points[order_of(model, encoded, points)] for encoded, points in rows]
    answers = model.conditionals([encoded for encoded, _ in rows], targets)
    density, z = _place(answers, targets, rng)
    ranks = special.chdtr(np.bincount(answers.owner), np.bincount(answers.owner, z * z))
    return list(zip(np.bincount(answers.owner, density).tolist(), ranks.tolist(), strict=True))


def _place(answers: Answers, targets: Sequence[Floats], rng: np.random.Generator) -> tuple[Floats, Floats]:
    values = np.concatenate(targets)[:, col.POINT_VALUE]
    # The floor keeps one impossible value from hiding all the others.
    return np.maximum(answers.log_density(values), -100.0), answers.normal_scores(values, rng.random(len(values)))


def _summarize(scores: Sequence[tuple[float, float]], kl: float | None = None, central: bool = True) -> VariableQuality:
    density, ranks = np.array(scores).T
    # The level of the smallest region that holds the truth: a central interval, or a ball for the joint.
    level = np.abs(2 * ranks - 1) if central else ranks
    steps = (np.arange(len(ranks)) + 0.5) / len(ranks)
    return VariableQuality(
        log_density=round(float(density.mean()), 4),
        coverage_50=round(float((level <= 0.5).mean()), 4),
        coverage_90=round(float((level <= 0.9).mean()), 4),
        ranks=np.histogram(ranks, RANK_BINS, (0, 1))[0].tolist(),
        rank_error=round(float(np.abs(np.sort(ranks) - steps).max()), 4),
        kl=None if kl is None else round(kl, 4),
    )


def is_calibrated(quality: VariableQuality) -> bool:
    return calibration_of(quality) == "calibrated"


def calibration_of(quality: VariableQuality) -> Calibration:
    for level, covered in ((0.9, quality.coverage_90), (0.5, quality.coverage_50)):
        if abs(covered - level) > TOLERANCE[level] + 3 * math.sqrt(level * (1 - level) / sum(quality.ranks)):
            return "too narrow" if covered < level else "too wide"
    return "calibrated"
