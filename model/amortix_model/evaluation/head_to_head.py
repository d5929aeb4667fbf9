"""Two models on the same cases: whether one is clearly worse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from amortix.spec.cards import Card, Comparison
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference.model import Model
from amortix_model.inference.rows import passes

STANDARD_ERRORS = 3
# So that a few impossible values neither decide the mean nor hide it in the standard error.
LOWEST_DENSITY = -100.0
LARGEST_DIFFERENCE = 10.0


class Margin(NamedTuple):
    """What a change of seed may cost: so many nats a case, or this share of the current version's gain on the prior."""

    nats: float
    share: float

    def of(self, gain: float) -> float:
        return max(self.nats, self.share * gain)


HELD_OUT = Margin(0.25, 0.15)
# A version scores better on rows that it was trained on.
PERHAPS_TRAINED_ON = Margin(0.4, 0.4)
# Where data say little, a model that learned nothing is within those margins. So the latents' is never more than this.
LARGEST = Margin(0.05, 0.6)


class Question(NamedTuple):
    """Questions about one simulation share its number, and count as one case."""

    simulation: int
    context: Context
    targets: Floats  # points with their true values


def same_variables(one: Card, other: Card) -> bool:
    """Whether both answer the same questions. The ranges and scales of data are the networks' own affair."""

    def essence(card: Card) -> list[object]:
        return [
            (v.name, v.type, v.labels, v.nan_is_outcome, [(c.name, c.labels) for c in v.covariates])
            if v.role == "data"
            else (v.name, v.role, v.type, v.labels, v.bounds, v.scale, v.prior)
            for v in card.variables
            if v.role != "data" or not card.field
        ] + [card.field and card.field.shape]

    return essence(one) == essence(other)


def log_densities(model: Model, questions: Sequence[Question]) -> Floats:
    """[questions, 2]: summed over each one's latents, and over its data."""
    sums = np.zeros((len(questions), 2))
    is_data = np.array([variable.role == "data" for variable in model.card.variables], np.int64)
    for group in passes([8 + len(question.context.points) for question in questions], model.pass_tokens):
        targets = [questions[i].targets for i in group]
        with np.errstate(all="ignore"):
            answers = model.marginals(model.encode([questions[i].context for i in group]), targets)
            density = answers.log_density(np.concatenate(targets)[:, col.POINT_VALUE])
        np.add.at(sums, (np.array(group)[answers.owner], is_data[answers.var]), np.fmax(density, LOWEST_DENSITY))
    return sums


def compare(
    new: Model, asked: Sequence[Question], current: Model, also_asked: Sequence[Question], margin: Margin
) -> Comparison:
    """Each is asked about the same cases in its own terms. Predictions are noisy, so latents are also judged alone."""
    ours, theirs = log_densities(new, asked), log_densities(current, also_asked)
    gain = _gain_on_prior(new, asked, theirs[:, 0])
    allowed = margin.of(gain)
    _, case, repeats = np.unique([question.simulation for question in asked], return_inverse=True, return_counts=True)

    def judged(differences: Floats, allowed: float) -> Comparison:
        each = np.bincount(case, differences.clip(-LARGEST_DIFFERENCE, LARGEST_DIFFERENCE)) / repeats
        mean = float(each.mean())
        error = float(each.std(ddof=1)) / math.sqrt(len(each))
        worse = -mean > max(allowed, STANDARD_ERRORS * error)
        return Comparison(current.reference, len(each), round(mean, 4), round(error, 4), round(allowed, 4), worse)

    together = judged((ours - theirs).sum(1), allowed)
    latents = judged((ours - theirs)[:, 0], min(allowed, LARGEST.of(gain)) if gain > 0 else allowed)
    return latents if latents.worse and not together.worse else together


def _gain_on_prior(model: Model, questions: Sequence[Question], scores: Floats) -> float:
    """Without observations, a model answers with exactly the priors. Latents without bounds have none of their own."""
    layout = model.layout
    if not layout.latents or not (layout.is_bounded | layout.is_categorical)[list(layout.latents)].all():
        return 0.0
    unobserved = [
        Question(number, Context.of(context.points[:0], context.beliefs, context.stated, context.inputs), targets)
        for number, context, targets in questions
    ]
    return float(np.clip(scores - log_densities(model, unobserved)[:, 0], -LARGEST_DIFFERENCE, None).mean())
