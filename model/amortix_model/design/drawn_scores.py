"""Scores [candidates] under a prior that the network was not told, from draws of the reweighted posterior.

Each candidate [candidates, outputs, columns] is predicted given each draw, so humps and correlations count.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from amortix_model.design import scores
from amortix_model.design.information import between, bin_masses
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.inference import stated
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.scenarios import Scenarios
from amortix_model.runtime.base import Steps

# Among so many draws, a latent is known to within one of GROUPS of equal size.
DRAWS, GROUPS = 192, 12
# Predictions are aimed at so many of the targets, and so many draws show what the latents leave to be learned.
TARGETS, SETTLED = 16, 2
PIECE = 32


def gain(model: Model, encoded: Encoded, goal: Floats, candidates: Floats, rng: np.random.Generator) -> Steps[Floats]:
    """In nats, summed over a goal's latents or averaged over its targets, and summed over a candidate's outputs."""
    wanted = goal[:, col.POINT_VAR].astype(np.int64)
    predicts = model.layout.is_data[wanted[0]]
    first = [*stated.before(model, encoded, candidates[0]), *stated.others(model, encoded)]
    var = np.array(list(dict.fromkeys(first if predicts else [*first, *wanted])))
    z = yield from stated.spread(model, encoded, var, DRAWS)

    def outcomes(points: Floats) -> Steps[Tokens]:
        raw = yield from stated.given_draws(model, encoded, var, z, points)
        asked = points[:, col.POINT_VAR].astype(np.int64)
        return bin_masses(Scenarios.of(model, [encoded]), 0, raw[None], asked)[:, 0]

    if predicts:
        some = goal[rng.permutation(len(goal))[:TARGETS]]
        aims = yield from outcomes(some)
    else:
        values = z[:, [var.tolist().index(each) for each in wanted]]
        # Draws of one label or count stay together.
        below = (values[:, None] > values).sum(1)
        aims = (below * GROUPS // DRAWS == np.arange(GROUPS)[:, None, None]).astype(np.float32)
    points = candidates.reshape(-1, candidates.shape[2])
    parts = []
    for piece in np.split(points, range(PIECE, len(points), PIECE)):
        each = between(aims, (yield from outcomes(piece)))
        parts.append(each.mean(0) if predicts else each.sum(0))
    gains = np.concatenate(parts)
    if predicts and not model.card.takes_table:
        gains += yield from _beyond_latents(model, encoded, var, goal, points, rng)
    return np.asarray(gains.reshape(len(candidates), -1).sum(1))


def uncertainty(model: Model, encoded: Encoded, candidates: Floats) -> Steps[Floats]:
    parts = []
    for piece in np.split(candidates, range(PIECE, len(candidates), PIECE)):
        answers = yield from stated.marginals(model, [encoded], [piece.reshape(-1, piece.shape[2])])
        parts.append(scores.spread_of(answers).reshape(len(piece), -1).sum(1))
    return np.concatenate(parts)


def _beyond_latents(
    model: Model, encoded: Encoded, var: Ints, goal: Floats, points: Floats, rng: np.random.Generator
) -> Steps[Floats]:
    """What a value tells of the targets once the latents are known, as on a random function."""
    z = yield from stated.spread(model, encoded, var, SETTLED)
    context = encoded.context
    known = np.tile(context.beliefs.known, (SETTLED, 1))
    known[:, var] = stated.as_values(model, encoded, var, z)
    worlds = model.encode([replace(context, beliefs=stated.unstated(model, context).knowing(row)) for row in known])
    goal, points = goal[None].repeat(SETTLED, 0), points[None].repeat(SETTLED, 0)
    gains = yield from scores.gain_on_predictions(Scenarios.of(model, worlds), goal, points, 2 * TARGETS, rng)
    return np.asarray(gains.mean(0))
