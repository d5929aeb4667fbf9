"""Scores [scenarios, candidates] of candidate points [scenarios, candidates, columns]: the higher, the better.

A goal [scenarios, n, columns] lists the latents to learn, or the points to predict.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from amortix_model.design.information import information, slices
from amortix_model.design.policy import POLICY
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats
from amortix_model.inference.answers import Answers
from amortix_model.inference.levels import even_levels
from amortix_model.inference.scenarios import Scenarios, row_cost
from amortix_model.runtime.base import Steps, stack_tokens

# Candidates are taken in pieces that need about so many distributions.
PIECE = 2048
POLICY_TARGETS = 32


def gain_on_latents(scenarios: Scenarios, goal: Floats, candidates: Floats, outcomes: int) -> Steps[Floats]:
    """The sum over the latents of each one's mutual information with a candidate's outcome, in nats.

    The outcomes enter the buffer, and the latents are asked for. The other way round would be cheaper, but networks
    are poor at predicting data from a buffer that holds only some of the latents.
    """
    count = len(goal)
    gains = []
    # Candidates [scenarios, candidates, outputs, columns] are whole trials.
    suppose = _outcomes if candidates.ndim == 3 else _drawn_rows
    for piece in _pieces(candidates, min(PIECE // (outcomes * goal.shape[1]), 128)):
        supposed, weights = yield from suppose(scenarios, piece, outcomes)
        rows = supposed.reshape(count, weights[0].size, -1, goal.shape[2])
        raw = yield from scenarios.distributions(rows, goal[:, None].repeat(rows.shape[1], 1))
        for scenario, own in enumerate(raw.reshape(*weights.shape, *raw.shape[1:])):
            var = goal[scenario, :, col.POINT_VAR].astype(np.int64)
            gains.append(information(scenarios, scenario, own, weights[scenario, ..., None], var).sum(1))
            yield
    return _by_scenario(gains, count)


def gain_on_predictions(
    scenarios: Scenarios, goal: Floats, candidates: Floats, draws: int, rng: np.random.Generator
) -> Steps[Floats]:
    """The mutual information of a candidate's outcome with the value at a random point of the goal, in nats.

    Draws of a point and its value enter the buffer, and every candidate is predicted given each.
    """
    count = len(goal)
    gains = []
    levels = np.array([even_levels(draws, 2, rng) for _ in range(count)])
    targets = goal[np.arange(count)[:, None], (levels[..., 0] * goal.shape[1]).astype(np.int64)]
    supposed = yield from scenarios.draw(targets[:, :, None], levels[..., 1:])
    is_fixed = np.array([variable.repeats > 0 for variable in scenarios.model.layout.variables])
    for piece in _pieces(candidates, PIECE // draws):
        raw = yield from scenarios.distributions(supposed, piece[:, None].repeat(draws, 1))
        for scenario, own in enumerate(raw.reshape(count, 1, draws, *raw.shape[1:])):
            var = piece[scenario, :, col.POINT_VAR].astype(np.int64)
            # A model of fixed points knows nothing of a value given another at the same place.
            usable = ~(same_place(targets[scenario], piece[scenario]) & is_fixed[var])
            gains.append(information(scenarios, scenario, own, usable[None].astype(np.float64), var)[0])
            yield
    return _by_scenario(gains, count)


def uncertainty(scenarios: Scenarios, candidates: Floats) -> Steps[Floats]:
    parts = []
    for piece in _pieces(candidates, 64):
        answers = yield from scenarios.answers(piece[:, None, :0], piece[:, None])
        parts.append(spread_of(answers).reshape(piece.shape[:2]))
    return np.concatenate(parts, 1)


def spread_of(answers: Answers) -> Floats:
    """The log of each outcome's predictive sd, or a category's entropy."""
    scores: Floats = special.entr(np.exp(answers.label_log_probs)).sum(1)
    for rows, numbers in answers.numeric(np.arange(len(scores))):
        scores[rows] = np.log(np.clip(numbers.moments()[1], 1e-300, 1e300))
    return scores


def policy(scenarios: Scenarios, goal: Floats, candidates: Floats) -> Steps[Floats]:
    """The learned policy's logits."""
    model = scenarios.model
    frame = scenarios.frame
    parts = []
    sources = stack_tokens([memory.tokens for memory in scenarios.memories])
    header = sources[:, : model.layout.header_size]
    if not model.layout.is_latent[int(goal[0, 0, col.POINT_VAR])]:
        goal = goal[:, np.unique(np.linspace(0, goal.shape[1] - 1, POLICY_TARGETS).round().astype(np.int64))]
    aims = model.codec.queries(goal, frame, header)
    for piece in _pieces(candidates, max(32, int(model.pass_tokens / row_cost(sources.shape[1], 0, 1) / 4))):
        parts.append(model.extensions[POLICY].scores(sources, model.codec.queries(piece, frame, header), aims))
        yield
    return np.concatenate(parts, 1, dtype=np.float64)


def same_place(points: Floats, others: Floats) -> Bools:
    """[points, others]: whether they are of one variable at one place."""
    return np.asarray(np.delete(points[:, None] == others, [col.POINT_VALUE, col.POINT_ROW], 2).all(2))


def _outcomes(scenarios: Scenarios, candidates: Floats, count: int) -> Steps[tuple[Floats, Floats]]:
    """Points [scenarios, candidates, count, columns] and their weights: quantiles, or the likeliest labels."""
    answers = yield from scenarios.answers(candidates[:, None, :0], candidates[:, None])
    values, weights = np.zeros((2, len(answers.var), count))
    likeliest = np.argsort(-answers.label_log_probs, 1)[:, :count]
    weights[:, : likeliest.shape[1]] = np.exp(np.take_along_axis(answers.label_log_probs, likeliest, 1))
    values[:, : likeliest.shape[1]] = np.where(weights[:, : likeliest.shape[1]] > 0, likeliest, 0)
    ends = slices(count)
    for rows, numbers in answers.numeric(np.arange(len(values))):
        values[rows] = numbers.quantiles(np.tile((ends[:-1] + ends[1:]) / 2, (len(rows), 1)))
        weights[rows] = np.diff(ends)
    points = candidates[:, :, None].repeat(count, 2)
    points[..., col.POINT_VALUE] = values.reshape(points.shape[:3])
    return points, weights.reshape(points.shape[:3])


def _drawn_rows(scenarios: Scenarios, candidates: Floats, count: int) -> Steps[tuple[Floats, Floats]]:
    """Joint draws of each trial's outputs. All candidates have the same levels, so that chance favours none."""
    rows = candidates.repeat(count, 1)
    levels = even_levels(count, rows.shape[2], np.random.default_rng(0))
    drawn = yield from scenarios.draw(rows, np.tile(levels, (*candidates.shape[:2], 1)))
    return drawn, np.ones((*candidates.shape[:2], count))


def _pieces(candidates: Floats, size: int) -> Iterator[Floats]:
    size = max(size, 1)
    return (candidates[:, start : start + size] for start in range(0, candidates.shape[1], size))


def _by_scenario(gains: list[Floats], count: int) -> Floats:
    """From the gains of each piece in turn, scenario by scenario."""
    return np.array([np.concatenate(gains[scenario::count]) for scenario in range(count)])
