"""Calibrate a new model's fit check, and measure its quality. It needs no torch."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

import msgspec
import numpy as np

from amortix.spec.cards import Card
from amortix_model.evaluation.fit_calibration import calibrate_fit, size_ranges
from amortix_model.evaluation.quality import evaluate
from amortix_model.inference.model import Model
from amortix_model.publishing.replacing import model_of
from amortix_model.simulations.training_data import TrainingData

TIMED_CASES, FEWEST_CASES = 32, 100
# A case costs the fit check's calibration this share of what it costs the quality.
CALIBRATION_COST = 0.6
# The rest of the evaluation's time is for comparing, publishing and loading.
MEASURING_SHARE = 0.7
# The KL from a user's likelihood gets this share of that time, or of so many seconds where the budget is in steps.
EXACT_SHARE, USUAL_SECONDS = 0.1, 30.0


def measure(
    model: Model,
    weights: Mapping[str, np.ndarray],
    training_data: TrainingData,
    simulations: int,
    seconds: float | None = None,
) -> Card:
    """The card of the model that has these weights, with its fit calibration and quality.

    With `seconds`, it takes fewer simulations if need be.
    """
    # Each held-out row counts once, or the check would take itself for surer than it is.
    cases = training_data.held_out or simulations
    if seconds:
        share = _affordable_share(model, training_data, simulations, cases, seconds)
        simulations = min(simulations, max(FEWEST_CASES, int(share * simulations)))
        cases = min(cases, max(FEWEST_CASES, int(share * cases)))
    calibration = calibrate_fit(model, training_data.unselected(), simulations, training_data.held_out)
    card = msgspec.structs.replace(model.card, fit_calibration=calibration)
    # A user's likelihood may be slow.
    exact_seconds = math.inf if training_data.task else EXACT_SHARE * (seconds or USUAL_SECONDS)
    task = training_data.task or training_data.simulator
    model = model_of(card, weights, model.runner)
    quality = evaluate(model, training_data.unseen(), task, cases, exact_seconds=exact_seconds)
    if training_data.rows:
        quality = msgspec.structs.replace(quality, dropped_simulations=training_data.failed_beside(quality.simulations))
    return msgspec.structs.replace(card, quality=quality)


def _affordable_share(model: Model, training_data: TrainingData, each_size: int, cases: int, seconds: float) -> float:
    """Of the simulations that the fit check's calibration and the quality would take, by timing a few."""
    began = time.monotonic()
    evaluate(model, training_data.unseen(), None, 2, recover=False)  # The first passes build their graphs.
    warm = time.monotonic()
    evaluate(model, training_data.unseen(), None, TIMED_CASES, recover=False)
    now = time.monotonic()
    wanted = cases + CALIBRATION_COST * each_size * len(size_ranges(model.card.limits))
    return (MEASURING_SHARE * seconds - (now - began)) / (wanted * (now - warm) / TIMED_CASES)
