"""Whether the answers follow the truth: each latent's recovery and posterior contraction (Schad et al. 2021).

Answers are held against their own average over the cases, and not against the declared prior. So what a focus or
failed simulations did to the prior does not pass for something learned from the data.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from amortix.client.results import rounded
from amortix.spec.arrays import evenly_chosen
from amortix.spec.cards import Calibration, LatentRecovery, Recovery, Verdict
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.evaluation.cases import Case
from amortix_model.inference.answers import Answers
from amortix_model.inference.information import BINS
from amortix_model.inference.model import Model
from amortix_model.inference.rows import points_of

# Of the larger half of the cases, up to MOST_CASES, those count that have the default priors. So that there are
# enough, the very largest are asked again without their priors.
FEWEST_CASES, MOST_CASES = 48, 640
DRAWS = 64
# The cases that a card keeps for plots: of each latent, and of all together.
FEWEST_SHOWN, MOST_SHOWN, ALL_SHOWN = 8, 48, 480
# In nats, on average. A normal posterior has this much at a contraction of 0.06.
LEAST_INFORMATION = 0.03
SOME_RECOVERY, RECOVERED = 0.2, 0.9
# Modes are told by this many nats beyond what so little contraction explains.
BEYOND_CONTRACTION, LITTLE_CONTRACTION = 0.4, 0.5


class _Posteriors(NamedTuple):
    """One latent in every case. A label is a row of indicators, and a number is on its scale, in a row of one."""

    truth: Floats
    mean: Floats
    variance: Floats
    masses: Floats  # [cases, bins]
    true_bin: Ints
    shown: Floats  # [4, shown]: the truth, the estimate and its 90% interval, in the user's units


class Recoveries:
    """Gathers the cases of an evaluation as they come, in order of size."""

    def __init__(self, model: Model, simulations: int) -> None:
        self._model = model
        self._left = simulations
        self._considered = max(FEWEST_CASES, min(simulations // 2, MOST_CASES))
        self._cases: list[Case] = []
        self._judged = [var for var in model.layout.latents if model.layout.variables[var].has_default_prior]

    def add(self, cases: Sequence[Case]) -> None:
        default = self._model.reader.empty.beliefs
        again = []
        for case in cases if self._judged else ():
            self._left -= 1
            context = case.encoded.context
            if (
                len(case.latents) == len(self._model.layout.latents)
                and (context.beliefs.features == default.features).all()
            ):
                self._cases += [case] * (self._left < self._considered)
            elif self._left < FEWEST_CASES:
                again.append(case)
        self._cases += self._asked_again(again)

    def result(self, calibration: Mapping[str, Calibration]) -> Recovery | None:
        if not self._cases:
            return None
        model = self._model
        encoded = [case.encoded for case in self._cases]
        points = np.concatenate([case.latents for case in self._cases])
        answers = model.probed(encoded)
        shown = evenly_chosen(len(encoded), int(np.clip(ALL_SHOWN // len(self._judged), FEWEST_SHOWN, MOST_SHOWN)))
        latents = {}
        for var in self._judged:
            variable = model.layout.variables[var]
            rows = np.flatnonzero(answers.var == var)
            truth = points[rows, col.POINT_VALUE]
            if variable.labels:
                posteriors = _of_labels(np.exp(answers.label_log_probs[rows, : len(variable.labels)]), truth, shown)
            else:
                posteriors = _of_numbers(answers, rows, truth, shown)
            latents[variable.name] = _judged(posteriors, calibration.get(variable.name, "calibrated"))
        sizes = [len(each.context.points) for each in encoded]
        return Recovery(len(encoded), (min(sizes), max(sizes)), latents)

    def _asked_again(self, cases: Sequence[Case]) -> list[Case]:
        """With no latent known, and the default priors."""
        model = self._model
        layout = model.layout
        contexts = []
        truths = []
        for case in cases:
            context = case.encoded.context
            beliefs = model.reader.empty.beliefs.knowing(np.where(layout.is_latent, np.nan, context.beliefs.known))
            contexts.append(Context.of(context.points, beliefs, context.stated, context.inputs))
            truths.append(points_of(layout, layout.latents, case.truth[layout.latents]))
        each = zip(cases, model.encode(contexts), truths, strict=True)
        return [replace(case, encoded=encoded, latents=truth) for case, encoded, truth in each]


def _of_labels(probs: Floats, truth: Floats, shown: Ints) -> _Posteriors:
    label = truth.astype(np.int64)
    kept = np.array([truth, *[probs.argmax(1)] * 3])[:, shown]
    return _Posteriors(np.eye(probs.shape[1])[label], probs, probs * (1 - probs), probs, label, kept)


def _of_numbers(answers: Answers, rows: Ints, truth: Floats, shown: Ints) -> _Posteriors:
    mixtures = answers.mixture(rows)
    head = mixtures.head
    transform = mixtures.transform
    # Evenly spread draws, which unlike the head's moments know that a count is whole.
    turns = np.arange(DRAWS) + 0.5
    chosen = head.choose(turns[:, None] / DRAWS).T
    mean, scale = (np.take_along_axis(each[:, 0], chosen, 1) for each in (head.mean, head.scale))
    draws = transform.to_user(head.component_draw(mean, scale, (turns * 27 % DRAWS) / DRAWS))
    z = transform.forward(draws)
    edges = np.quantile(draws, np.arange(1, BINS) / BINS, method="lower")[None]
    masses = np.diff(head.tails(mixtures.cell(edges)[1])[0], prepend=0.0, append=1.0).clip(min=0)
    kept = np.array([truth[shown], *answers.mixture(rows[shown]).quantiles(np.array([0.5, 0.05, 0.95])).T])
    moments = z.mean(1, keepdims=True), z.var(1, keepdims=True)
    return _Posteriors(transform.forward(truth[:, None]), *moments, masses, np.searchsorted(edges[0], truth), kept)


def _judged(posteriors: _Posteriors, calibration: Calibration) -> LatentRecovery:
    truth, mean, variance, masses, true_bin, shown = posteriors
    between = mean.var(0).sum()
    contraction = float(between / max(between + variance.mean(0).sum(), 1e-300))
    # A latent that hardly ever varies may have one value in all the cases.
    spread = truth.var(0).sum()
    recovery = float(1 - ((truth - mean) ** 2).mean(0).sum() / spread) if np.ptp(truth, 0).any() else 0.0
    usual = masses.mean(0) + 1e-12
    information = float(special.rel_entr(masses, usual).sum(1).mean())
    # Answers that vary by the network's error alone claim information, but gain nothing at the truth.
    gains = np.log((masses[np.arange(len(masses)), true_bin] / usual[true_bin]).clip(min=0.1))
    gain = gains.mean() + 2 * gains.std() / math.sqrt(len(gains))
    verdict: Verdict = "partly recovered"
    if min(information, gain) < LEAST_INFORMATION and recovery < SOME_RECOVERY:
        verdict = "not learned"
    elif min(recovery, contraction) >= RECOVERED:
        verdict = "recovered"
    elif contraction < LITTLE_CONTRACTION and information > BEYOND_CONTRACTION - math.log(1 - contraction) / 2:
        verdict = "several modes"
    widths = (shown[3] - shown[2]).tolist()
    short = [[float(rounded(*each)) for each in zip(row, widths, strict=True)] for row in shown.tolist()]
    return LatentRecovery(
        verdict, calibration, round(recovery, 4), round(contraction, 4), round(information, 4), *short
    )
