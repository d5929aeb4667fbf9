"""Three ways to score candidate points [scenes, candidates, columns].

`pending` [scenes, fantasies, n, columns] are points with drawn outcomes; a score is the mean over those fantasies.
`goal` [scenes, options, n, columns] is one option that holds the latents, or one for each point to predict.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from amortix_model import layout as col
from amortix_model.acquisition.design_scenes import Scenes, even_levels, row_cost
from amortix_model.inference.rows import staged
from amortix_model.layout import Bools, Floats, Ints, Tokens
from amortix_model.runners.base import Steps, stack_tokens

# An outcome is known to within one of so many bins, whose edges are quantiles of EDGE_DRAWS draws.
BINS, EDGE_DRAWS = 24, 128
_EDGE_RANKS = (EDGE_DRAWS * np.sin(np.pi / 2 * np.arange(1, BINS) / BINS) ** 2).astype(np.int64)
_EDGE_NOISE = even_levels(EDGE_DRAWS, 3, np.random.default_rng(0)).T
# Candidates are taken so many at a time.
PIECE = 64
POLICY_TARGETS = 32


def information_gain(
    scenes: Scenes, pending: Floats, goal: Floats, candidates: Floats, draws: int, rng: np.random.Generator
) -> Steps[Floats]:
    """The mutual information of each candidate's outcome and the goal, in nats.

    Draws of the goal enter the buffer, and every candidate is predicted given each. The gain is how much less
    entropy those predictions have than their mixture, so it is never negative and never above log(draws).
    """
    count, fantasies = pending.shape[:2]
    levels = even_levels(count * draws, 1 + goal.shape[2], rng).reshape(count, draws, -1)
    chosen = goal[np.arange(count)[:, None], (levels[..., 0] * goal.shape[1]).astype(np.int64)]
    supposed = yield from scenes.suppose(pending.repeat(draws // fantasies, 1), chosen, levels[..., 1:])
    gains = []
    for piece in _pieces(candidates, PIECE):
        raw = yield from scenes.distributions(supposed, piece[:, None].repeat(draws, 1))
        for scene, own in enumerate(raw.reshape(count, fantasies, -1, *raw.shape[1:])):
            masses = _masses(scenes, scene, own, piece[scene, :, col.POINT_VAR].astype(np.int64))
            weight = _usable(scenes, chosen[scene, :, 0], piece[scene]).reshape(*own.shape[:3])
            weight = weight / np.maximum(weight.sum(1, keepdims=True), 1)
            mixed = _entropy((masses * weight[..., None].astype(np.float32)).sum(1))
            gains.append((mixed - (weight * _entropy(masses)).sum(1)).mean(0))
            yield
    return np.maximum([np.concatenate(gains[scene::count]) for scene in range(count)], 0.0)


def uncertainty(scenes: Scenes, pending: Floats, candidates: Floats) -> Steps[Floats]:
    """The log of each outcome's predictive sd, or a category's entropy."""
    parts = []
    for piece in _pieces(candidates, PIECE):
        answers = yield from scenes.answers(pending, piece[:, None].repeat(pending.shape[1], 1))
        scores = special.entr(np.exp(answers.label_log_probs)).sum(1)
        for rows, numbers in answers.numeric(np.arange(len(scores))):
            scores[rows] = np.log(np.clip(numbers.moments()[1], 1e-300, 1e300))
        parts.append(scores.reshape(*pending.shape[:2], -1).mean(1))
    return np.concatenate(parts, 1)


def policy(scenes: Scenes, pending: Floats, goal: Floats, candidates: Floats) -> Steps[Floats]:
    """The learned policy's logits. It was trained on contexts alone, so that is where pending points go."""
    model, frame, codec = scenes.model, scenes.frame, scenes.model.codec
    assert model.policy is not None
    context = stack_tokens([memory.tokens for memory in scenes.memories])
    header = context[:, : model.layout.header_size]
    spread_out = np.unique(np.linspace(0, goal.shape[1] - 1, POLICY_TARGETS).round().astype(np.int64))
    aims = codec.queries(goal[:, spread_out].reshape(len(goal), -1, goal.shape[3]), frame, header)
    size = max(PIECE, int(model.pass_tokens / row_cost(context.shape[1], 0, 1) / 2))
    totals = []
    for fantasy in pending.swapaxes(0, 1):
        sources = np.concatenate([context, staged(codec.tokens(fantasy, frame, col.GIVEN), 0, np.array(True))], 1)
        parts = []
        for piece in _pieces(candidates, size):
            parts.append(model.policy.scores(sources, codec.queries(piece, frame, header), aims))
            yield
        totals.append(np.concatenate(parts, 1))
    return np.asarray(np.mean(totals, 0), np.float64)


def same_place(points: Floats, others: Floats) -> Bools:
    """[points, others]: whether they are of one variable at one place."""
    return np.asarray(np.delete(points[:, None] == others, col.POINT_VALUE, 2).all(2))


def _pieces(candidates: Floats, size: int) -> Iterator[Floats]:
    return (candidates[:, start : start + size] for start in range(0, candidates.shape[1], size))


def _usable(scenes: Scenes, targets: Floats, candidates: Floats) -> Floats:
    """[draws, candidates]. A model of fixed points knows nothing of a value given one more at the same place."""
    var = targets[:, col.POINT_VAR].astype(np.int64)
    fixed = np.array([variable.repeats > 0 for variable in scenes.model.layout.variables])[var]
    return np.asarray(~(same_place(targets, candidates) & fixed[:, None]), np.float64)


def _masses(scenes: Scenes, scene: int, raw: Tokens, var: Ints) -> Tokens:
    """Distributions [fantasies, draws, candidates, parameters] as masses of bins, or of labels."""
    layout, size = scenes.model.layout, 3 * scenes.model.runner.components
    masses = np.zeros((*raw.shape[:3], max(BINS, layout.most_labels)), np.float32)
    labelled = layout.is_categorical[var]
    masses[:, :, labelled, : layout.most_labels] = np.exp(raw[:, :, labelled, size:])
    if not labelled.all():
        # Components first, so that sums over them add whole arrays.
        log_weight, mean, scale = np.split(np.moveaxis(raw[:, :, ~labelled, :size], -1, 0).copy(), 3)
        weight = np.exp(log_weight)
        edges = _between_counts(scenes, scene, var[~labelled], _edges(weight, mean, scale))
        below = np.zeros((BINS - 1, *weight.shape[1:]), np.float32)
        for part, centre, width in zip(weight, mean, scale, strict=True):
            below += part * _normal_cdf((edges[:, :, None] - centre) / width)
        bins = np.diff(below, axis=0, prepend=np.float32(0), append=weight.sum(0)[None])
        masses[:, :, ~labelled, :BINS] = np.moveaxis(bins, 0, -1)
    return masses


def _edges(weight: Tokens, mean: Tokens, scale: Tokens) -> Tokens:
    """[edges, fantasies, candidates]: quantiles of all the draws' predictions together, closer in the tails."""
    draw = (_EDGE_NOISE[0] * weight.shape[2]).astype(np.int64)
    component = (weight.cumsum(0)[:-1, :, draw] < _EDGE_NOISE[1, :, None]).sum(0)
    chosen = component, np.arange(weight.shape[1])[:, None, None], draw[:, None], np.arange(weight.shape[3])
    values = mean[chosen] + scale[chosen] * special.ndtri(_EDGE_NOISE[2, :, None]).astype(np.float32)
    return np.asarray(np.sort(values, 1)[:, _EDGE_RANKS].swapaxes(0, 1))


def _between_counts(scenes: Scenes, scene: int, var: Ints, edges: Tokens) -> Tokens:
    """An edge inside a count's cell would credit the outcome with more detail than rounding leaves it."""
    codec, centre, spread = scenes.model.codec, scenes.frame.centre[scene, var], scenes.frame.spread[scene, var]
    if not codec.layout.is_count[var].any():
        return edges
    boundaries = np.maximum(np.floor(codec.unwarp(var, centre + spread * edges)), 0.0) + 0.5
    return np.where(codec.layout.is_count[var], (codec.warp(var, boundaries) - centre) / spread, edges).astype("f4")


def _normal_cdf(z: Tokens) -> Tokens:
    """To within 0.0002, at a tenth of the cost of the exact one."""
    return np.asarray(0.5 + 0.5 * np.tanh(z * (0.7978846 + 0.0356774 * z * z)))


def _entropy(masses: Tokens) -> Tokens:
    return np.asarray(-(masses * np.log(np.maximum(masses, 1e-12))).sum(-1))
