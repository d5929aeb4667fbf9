"""Suggestions that teach the most about some latents, or about predictions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from amortix.spec.cards import DesignMethod
from amortix.spec.errors import InvalidInput
from amortix_model.design import drawn_scores
from amortix_model.design import scores as design_scores
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.row_numbers import joined, number_queries
from amortix_model.inference import beliefs, joint
from amortix_model.inference.levels import even_levels
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.inference.scenarios import Scenarios, row_cost
from amortix_model.inference.search import Chosen, Search
from amortix_model.runtime.base import Steps

# Information gain supposes so many outcomes of a candidate for latents, and so many targets for predictions.
OUTCOMES = 16
DRAWS = 64
# A trial's outputs are drawn together, so many times.
TRIAL_OUTCOMES = 48
# Pending points get so many joint outcomes. Scores are means over those, so each needs only half the suppositions.
FANTASIES = 4
# Bounds stand for so many candidates, and twice as many where there are several covariates.
SPREAD = 128
# In tokens of a short context: some tens of seconds on one core.
MOST_WORK = 4_000_000


@dataclass(frozen=True)
class Design:
    search: Search
    method: str
    places: Floats  # the candidates
    goal: Floats  # the latents or the targets, as points


def plan(model: Model, context: Context, search: Search) -> Callable[[Encoded], Steps[Chosen]] | None:
    """To predict, or to learn some latents."""
    if isinstance(search.goal, str) and search.goal != "predict":
        return None
    return partial(choose, model, checked(model, context, search))


def checked(model: Model, context: Context, search: Search) -> Design:
    trials = model.layout.variables[search.var].trials
    observed = int(context.points[:, col.POINT_ROW].max(initial=0)) if trials else len(context.points)
    most = trials or model.card.limits.max_observations
    if (known := observed + len(search.pending)) + search.n - 1 > most:
        raise InvalidInput(
            f"this model takes up to {most} observations, so it cannot plan {search.n} more after {known} observed "
            "and pending ones; ask for fewer",
            "n" if known <= most else "pending",
        )
    places = search.spread(SPREAD * min(len(search.bounds), 2), np.random.default_rng([search.seed, 0]))
    if search.candidates is None:
        places = np.unique(places, axis=0)
        places = places[search.repeats | ~(places[:, None] == search.pending).all(2).any(1)]
        if len(places) < search.n and not search.repeats:
            raise InvalidInput(f"there is no room within them for {search.n} new points; widen them", "bounds")
    if isinstance(search.goal, tuple):
        goal = points_of(model.layout, search.goal, np.ones(len(search.goal)))
    else:
        goal = _flat(search.rows(places)) if search.targets is None else search.targets
    design = Design(search, _method(model, context, search), places, goal)
    _check_work(model, context, design, context.beliefs.shaped_bytes > 0)
    return design


def choose(model: Model, design: Design, encoded: Encoded) -> Steps[Chosen]:
    """One place at a time. Each becomes pending, with outcomes drawn for it, so that a batch spreads out."""
    search = design.search
    if encoded.reweighted and design.method == "policy":
        if search.method:
            raise InvalidInput("the policy was not trained on a prior like this one; leave method out", "method")
        design = replace(design, method="information_gain")
    _check_work(model, encoded.context, design, encoded.reweighted is not None)
    places = design.places
    rng = np.random.default_rng([design.search.seed, 1])
    worlds = [encoded]
    goal = design.goal
    new = search.pending
    chosen = []
    gains = []
    for _ in range(search.n):
        if len(new):
            worlds = yield from _observe(model, worlds * (FANTASIES // len(worlds)), _flat(search.rows(new)), rng)
            goal = _still_unknown(model, goal, search.points(new))
        observed = worlds[0].context.points
        goal = joined(model.layout, observed, goal)
        candidates = search.rows(places)
        if search.outputs:
            candidates[..., col.POINT_ROW] = observed[:, col.POINT_ROW].max(initial=0) + 1
        else:
            candidates[:, 0] = joined(model.layout, observed, candidates[:, 0])
        if encoded.reweighted:
            scores = yield from _drawn_scores(model, worlds, design, goal, candidates, rng)
        else:
            scores = yield from _scores(Scenarios.of(model, worlds), design, goal, candidates, rng)
        best = yield from _best(model, worlds, design, goal, candidates, scores.mean(0), rng)
        new = places[best : best + 1]
        places = places if search.repeats else np.delete(places, best, 0)
        chosen.append(new[0])
        gains.append(scores[:, best].mean())
    return Chosen(np.array(chosen), design.method, np.array(gains) if design.method == "information_gain" else None)


def _best(
    model: Model,
    worlds: list[Encoded],
    design: Design,
    goal: Floats,
    candidates: Floats,
    scores: Floats,
    rng: np.random.Generator,
) -> Steps[int]:
    """A policy hardly meets a measured place in training, so information gain judges such a repeat."""
    best = int(scores.argmax())
    if design.method != "policy":
        return best
    is_repeat = np.asarray(design_scores.same_place(candidates[:, 0], worlds[0].context.points).any(1))
    if not is_repeat[best] or is_repeat.all():
        return best
    pair = [best, int(np.where(is_repeat, -np.inf, scores).argmax())]
    by_gain = replace(design, method="information_gain")
    gains = yield from _scores(Scenarios.of(model, worlds), by_gain, goal, candidates[pair], rng)
    return pair[int(gains.mean(0).argmax())]


def _observe(model: Model, worlds: list[Encoded], points: Floats, rng: np.random.Generator) -> Steps[list[Encoded]]:
    """Each context, with one joint draw of these points among its observations."""
    number_queries(model.layout, worlds[0].context.points, points)
    if is_reweighted := worlds[0].reweighted is not None:
        drawn = np.tile(points, (len(worlds), 1, 1))
        for world, own in zip(worlds, drawn, strict=True):
            own[:, col.POINT_VALUE] = yield from joint.sample(model, world, points, 1, int(rng.integers(2**32)))
    else:
        levels = even_levels(len(worlds), len(points), rng)[:, None]
        drawn = (yield from Scenarios.of(model, worlds).draw(np.tile(points, (len(worlds), 1, 1, 1)), levels))[:, 0]
    later = []
    for old, new in zip((world.context for world in worlds), drawn, strict=True):
        context = Context.of(np.vstack([old.points, new]), old.beliefs, old.stated, old.inputs)
        later += [beliefs.imagined(model, context)] if is_reweighted else model.encode([context])
        yield
    return later


def _scores(
    scenarios: Scenarios, design: Design, goal: Floats, candidates: Floats, rng: np.random.Generator
) -> Steps[Floats]:
    """[scenarios, candidates]. Where a trial's outputs cannot be scored together, their scores add up."""
    count = len(scenarios.memories)
    goal, rows, points = (each[None].repeat(count, 0) for each in (goal, candidates, _flat(candidates)))
    if design.method == "policy":
        steps = design_scores.policy(scenarios, goal, points)
    elif design.method == "uncertainty":
        steps = design_scores.uncertainty(scenarios, points)
    elif design.search.goal == "predict":
        points[..., col.POINT_ROW] *= not design.search.outputs
        steps = design_scores.gain_on_predictions(scenarios, goal, points, DRAWS // min(count, 2), rng)
    elif design.search.outputs:
        steps = design_scores.gain_on_latents(scenarios, goal, rows, TRIAL_OUTCOMES // min(count, 2))
    else:
        steps = design_scores.gain_on_latents(scenarios, goal, points, OUTCOMES // min(count, 2))
    return np.asarray((yield from steps).reshape(count, len(candidates), -1).sum(2))


def _drawn_scores(
    model: Model, worlds: list[Encoded], design: Design, goal: Floats, candidates: Floats, rng: np.random.Generator
) -> Steps[Floats]:
    scores = []
    for world in worlds:
        if design.method == "uncertainty":
            scores.append((yield from drawn_scores.uncertainty(model, world, candidates)))
        else:
            scores.append((yield from drawn_scores.gain(model, world, goal, candidates, rng)))
    return np.array(scores)


def _flat(rows: Floats) -> Floats:
    return rows.reshape(-1, rows.shape[-1])


def _method(model: Model, context: Context, search: Search) -> str:
    """Unless one is named: the best in the card's comparison that can serve this request, or information gain."""
    card = model.card
    methods = get_args(DesignMethod)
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


def _check_work(model: Model, context: Context, design: Design, is_reweighted: bool) -> None:
    search = design.search
    count = len(design.places)
    remembered = model.layout.header_size + len(search.pending) + search.n // 2
    # Trials are pooled, so those that were observed add no work.
    remembered += 0 if search.outputs else len(context.points)
    each = FANTASIES * row_cost(remembered, 0, 1)
    if is_reweighted:
        each = 2 * drawn_scores.DRAWS * row_cost(remembered, 0, drawn_scores.PIECE) / drawn_scores.PIECE
    elif design.method == "information_gain" and search.goal == "predict":
        each = DRAWS * row_cost(remembered, 0, 64) / 64
    elif design.method == "information_gain":
        each = OUTCOMES * row_cost(remembered, 1, len(design.goal))
    each *= max(len(search.outputs), 1)
    # With fantasies, a choice takes twice the suppositions.
    if (excess := (2 * search.n - (not len(search.pending))) * count * each / MOST_WORK) > 1:
        raise InvalidInput(
            f"choosing {search.n} of {count} candidates is {excess:.2g} times the work that one request may take; "
            "ask for fewer points, or give fewer candidates or latents",
            "n" if search.n > 1 else "candidates",
            "over_limit",
        )


def _still_unknown(model: Model, goal: Floats, pending: Floats) -> Floats:
    """In a model of fixed points, a pending value is the very one that was to be predicted."""
    if model.layout.trials or not model.layout.variables[int(pending[0, col.POINT_VAR])].repeats:
        return goal
    left = goal[~design_scores.same_place(goal, pending).any(1)]
    return left if len(left) else goal
