"""Suggestions that teach the most about some latents, or about predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

import numpy as np

from amortix.cards import DesignMethod
from amortix.errors import InvalidInput
from amortix_model import layout as col
from amortix_model.acquisition import design_scores
from amortix_model.acquisition.design_scenes import Scenes, even_levels, row_cost
from amortix_model.acquisition.search import Chosen, Search
from amortix_model.context import Context
from amortix_model.inference.model import Encoded, Model
from amortix_model.layout import Floats
from amortix_model.runners.base import Steps

# Information gain takes so many draws of the goal, shared among so many outcomes of the pending points.
DRAWS, FANTASIES = 64, 4
# Bounds stand for so many candidates, and twice as many where there are several covariates.
SPREAD = 128
# In tokens of a short context: some tens of seconds on one core.
MOST_WORK = 4_000_000


@dataclass(frozen=True)
class Design:
    search: Search
    method: str
    places: Floats  # the candidates
    goal: Floats  # [options, n, columns], as `design_scores` takes it


def checked(model: Model, context: Context, search: Search) -> Design:
    places = search.spread(SPREAD * min(len(search.bounds), 2), np.random.default_rng([search.seed, 0]))
    if search.candidates is None:
        places = np.unique(places, axis=0)
        places = places[~(places[:, None] == search.pending).all(2).any(1)]
        if len(places) < search.n:
            raise InvalidInput(f"there is no room within them for {search.n} new points; widen them", "bounds")
    if isinstance(search.goal, tuple):
        goal = np.ones((1, len(search.goal), search.point_size))
        goal[..., col.POINT_VAR] = search.goal
    else:
        goal = (search.points(places) if search.targets is None else search.targets)[:, None]
    design = Design(search, _method(model, context, search), places, goal)
    _check_work(model, context, design)
    return design


def choose(model: Model, design: Design, encoded: Encoded) -> Steps[Chosen]:
    """One place at a time. Each becomes pending, with outcomes drawn for it, so that a batch spreads out."""
    search, places, rng = design.search, design.places, np.random.default_rng([design.search.seed, 1])
    scenes = Scenes(model, [encoded.memory], model.frame([encoded]))
    pending = np.zeros((1, FANTASIES, 0, search.point_size))
    new, chosen, gains = search.pending, [], []
    for _ in range(search.n):
        if len(new):
            levels = even_levels(FANTASIES, len(new), rng)[None]
            pending = yield from scenes.suppose(pending, np.tile(search.points(new), (1, FANTASIES, 1, 1)), levels)
        fantasies = pending if pending.shape[2] else pending[:, :1]
        goal, candidates = _still_unknown(model, design.goal, pending[0, 0])[None], search.points(places)[None]
        if design.method == "policy":
            scores = yield from design_scores.policy(scenes, fantasies, goal, candidates)
        elif design.method == "uncertainty":
            scores = yield from design_scores.uncertainty(scenes, fantasies, candidates)
        else:
            scores = yield from design_scores.information_gain(scenes, fantasies, goal, candidates, DRAWS, rng)
        best = int(scores[0].argmax())
        new, places = places[best : best + 1], np.delete(places, best, 0)
        chosen.append(new[0])
        gains.append(scores[0, best])
    return Chosen(np.array(chosen), design.method, np.array(gains) if design.method == "information_gain" else None)


def _method(model: Model, context: Context, search: Search) -> str:
    """Unless one is named: the best in the card's comparison that can serve this request, or information gain."""
    card, methods = model.card, get_args(DesignMethod)
    refusals = {}
    if card.policy is None:
        refusals["policy"] = f"{card.reference} has no policy; train one with `amortix policy`, or leave method out"
    elif (count := len(context.points) + len(search.pending) + search.n - 1) > card.policy.max_observations:
        refusals["policy"] = (
            f"the policy was trained on up to {card.policy.max_observations} observed and pending points, and this "
            f"needs {count}; leave method out"
        )
    if search.targets is not None:
        refusals["uncertainty"] = "uncertainty sampling cannot aim at targets; leave method out"
    if search.method is not None:
        if search.method not in methods:
            raise InvalidInput(f"for this goal use {', '.join(methods)}, or leave it out", "method")
        if search.method in refusals:
            raise InvalidInput(refusals[search.method], "method")
        return search.method
    ranked: list[str] = []
    # The comparison predicted wherever it could measure, which says little of predicting elsewhere.
    if card.policy and (comparison := card.policy.comparison) and search.targets is None:
        results = comparison.predict if search.goal == "predict" else comparison.latents
        ranked = sorted(results, key=lambda method: -results[method].log_density)
    return next((method for method in ranked if method in methods and method not in refusals), "information_gain")


def _check_work(model: Model, context: Context, design: Design) -> None:
    search, remembered = design.search, model.layout.header_size + len(context.points)
    depth, count = len(search.pending) + search.n - 1, len(design.places)
    rows, goal = (DRAWS, design.goal.shape[1]) if design.method == "information_gain" else (FANTASIES, 0)
    pieces = -(-count // design_scores.PIECE)
    each = pieces * row_cost(remembered, depth + goal, count // pieces) + goal * row_cost(
        remembered, depth + goal / 2, 1
    )
    if (excess := search.n * rows * each / MOST_WORK) > 1:
        raise InvalidInput(
            f"choosing {search.n} of {count} candidates is {excess:.2g} times the work that one request may take; "
            "ask for fewer points, or give fewer candidates, pending points or latents",
            "n" if search.n > 1 else "candidates",
            "over_limit",
        )


def _still_unknown(model: Model, goal: Floats, pending: Floats) -> Floats:
    """In a model of fixed points, a pending value is the very one that was to be predicted."""
    if not len(pending) or not model.layout.variables[int(pending[0, col.POINT_VAR])].repeats:
        return goal
    left = goal[~design_scores.same_place(goal[:, 0], pending).any(1)]
    return left if len(left) else goal
