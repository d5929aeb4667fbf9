"""Figures and pictures for a run's study."""

from __future__ import annotations

import numpy as np
from scipy import special

from amortix.fields.schema import FAMILIES
from amortix.fields.streams import read
from amortix_model.fields.checks import Comparison, counts_of
from amortix_model.fields.study import FamilyUse
from amortix_model.fields.tokenizer import Tokenized, Tokenizer
from amortix_model.fields.truth import Truth
from amortix_model.fields.workspace import Arrays
from amortix_model.fields.world import World

SHOWN_FRAMES = 6
SHOWN_MEMBERS = 4
MOST_PLOTTED = 5000
MOST_CELLS = 128
# The rollouts that are shown lie at these quantiles of error, so the worst is always among them.
SHOWN_ERRORS = (0.25, 0.5, 0.75, 0.9, 1.0)


def family_use(tokenizer: Tokenizer, held_out: Tokenized) -> dict[str, FamilyUse]:
    squares = np.split(np.square(held_out.features - held_out.reconstruction), np.cumsum(tokenizer.sizes)[:-1], 1)
    shares = np.split(counts_of(held_out.tokens, tokenizer.codes) / len(squares[0]), np.cumsum(tokenizer.levels)[:-1])
    return {
        family: FamilyUse(
            lost.shape[1], float(lost.mean()), (use > 0).sum(1).tolist(), np.exp(special.entr(use).sum(1)).tolist()
        )
        for family, lost, use in zip(FAMILIES, squares, shares, strict=True)
    }


def category_pictures(truth: Truth, tokenizer: Tokenizer) -> Arrays:
    """Each category's most central trajectory and a few at random, and where all lie among the parameters."""
    tokenized = tokenizer.tokenize(truth.features[:MOST_PLOTTED])
    categories = tokenizer.categories(tokenized)
    members = []
    rng = np.random.default_rng(0)
    for category, centroid in enumerate(tokenizer.arrays["centroids"]):
        distance = np.square(tokenized.features[:, tokenizer.later_features] - centroid).sum(1)
        own = np.flatnonzero(categories == category)
        own = own if len(own) else distance.argmin(keepdims=True)
        members.append([own[distance[own].argmin()], *rng.choice(own, SHOWN_MEMBERS, len(own) < SHOWN_MEMBERS)])
    fields = truth.trajectories.recordings
    return {
        "frames": _frames(truth),
        "parameters": truth.trajectories.parameters[: len(categories)],
        "categories": categories,
        "central": np.stack([_shrunk(read(fields, row[0])[_frames(truth)]) for row in members]),
        "others": np.array(
            [[_shrunk(read(fields, other, slice(-1, None))[0]) for other in row[1:]] for row in members]
        ),
    }


def rollout_pictures(truth: Truth, world: World, comparison: Comparison) -> Arrays:
    errors = np.sqrt(comparison.rollout.mean(1))
    frames = _frames(truth)
    shown = errors.argsort()[np.round(np.array(SHOWN_ERRORS) * (len(errors) - 1)).astype(np.int64)]
    parameters, fields = truth.trajectories.parameters[truth.test[shown]], truth.trajectories.fields[truth.test[shown]]
    return {
        "shown_quantiles": np.array(SHOWN_ERRORS),
        "shown_errors": errors[shown],
        "true": _shrunk(fields[:, frames]),
        "predicted": _shrunk(world.rollout(parameters, fields[:, 0])[:, frames]),
        "errors": np.sqrt([comparison.rollout.mean(0), comparison.repeating.mean(0)]),
    }


def _frames(truth: Truth) -> np.ndarray:
    last = truth.trajectories.schema.shape[0] - 1
    return np.unique(np.ceil(last * np.linspace(0, 1, SHOWN_FRAMES) ** 2 - 1e-9).astype(np.int64))


def _shrunk(fields: np.ndarray) -> np.ndarray:
    down, across = (-(-size // MOST_CELLS) for size in fields.shape[-2:])
    return fields[..., ::down, ::across]
