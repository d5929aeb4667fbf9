"""Three ways to propose the next point. Each gives some places, and a score for each: the higher the better."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats
from amortix_model.inference.levels import even_levels, even_points
from amortix_model.inference.rows import points_of
from amortix_model.optimize.domain import x_opt, y_opt
from amortix_model.optimize.views import View
from amortix_model.runtime.base import Steps

Scored = tuple[Floats, Floats]

# Expected improvement tries so many places for each input, of each kind, and takes them in pieces of PIECE.
TRIED = 12
PIECE = 256
# A model that can be magnified is searched more finely: at least so many places, and then steps of these sizes in turn.
FEWEST_SPREAD = 64
STEPS = ((0.02, 0.2), (0.004, 0.05))
# Thompson sampling asks for an optimum that beats the best value by this share of the values' range.
MARGIN = 0.01
# Entropy search compares so many places, under so many values of the optimum.
COMPARED = 20
OPTIMA = 8


def expected_improvement(view: View, rng: np.random.Generator) -> Steps[Scored]:
    """Among the candidates; or among places all over, near the best and likely optima, and then near the winners."""
    search = view.search
    inputs = len(view.search.bounds)
    if search.candidates is not None:
        return search.candidates, (yield from _improvement(view, search.candidates))
    count = TRIED * (inputs + 1)
    is_fine = view.model.codec.scaler.takes_domain
    # A little wider than the bounds, so that their faces are tried too.
    units = [1.1 * even_points(max(count, FEWEST_SPREAD * is_fine), inputs, rng) - 0.05]
    if len(view.places):
        units.append(_around(search.to_unit(view.best_place), count, (0.005, 0.3), rng))
    if plants_optimum(view):
        units.append(search.to_unit((yield from _likely_optima(view, count, rng))))
    places = search.from_unit(np.concatenate(units))
    scores = yield from _improvement(view, places)
    for sizes in STEPS if is_fine else [(0.005, 0.1)]:
        ranked = search.to_unit(places[np.argsort(-scores)])
        winners = ranked[rng.integers(3, size=count)]
        if is_fine:
            # In many inputs, an average of good places is better than any of them.
            means = ranked[: count // 4].cumsum(0) / np.arange(1, count // 4 + 1)[:, None]
            winners[: 2 * len(means)] = np.tile(means, (2, 1))
        closer = search.from_unit(_around(winners, count, sizes, rng))
        places = np.concatenate([places, closer])
        scores = np.concatenate([scores, (yield from _improvement(view, closer))])
    return places, scores


def thompson(view: View, rng: np.random.Generator) -> Steps[Scored]:
    """Draws of the optimum's place, given that its value beats the best so far. The first that is free is taken."""
    places = yield from _improving_optima(view, 4, rng)
    return _allowed(view, places), -np.arange(len(places), dtype=np.float64)


def entropy_search(view: View, rng: np.random.Generator) -> Steps[Scored]:
    """Among such draws, the place whose value would be surest once the optimum's value is known."""
    unsure = COMPARED // 5
    improving = yield from _improving_optima(view, COMPARED - unsure, rng)
    places = _allowed(view, np.concatenate([improving, (yield from _draw_places(view, _rows(view, unsure), rng))]))
    before = entropy(*(yield from view.predict(places)))
    after = entropy(*(yield from view.predict(places, (yield from _draw_values(view, OPTIMA, -np.inf, rng)))))
    return places, before.mean(0) - after.mean(0)


METHODS: dict[str, Callable[[View, np.random.Generator], Steps[Scored]]] = {
    "expected_improvement": expected_improvement,
    "thompson": thompson,
    "entropy_search": entropy_search,
}


def plants_optimum(view: View) -> bool:
    """Whether the model's x_opt is the optimum that is wanted."""
    return bool(x_opt(view.model.layout)) and view.sign > 0


def _improvement(view: View, places: Floats) -> Steps[Floats]:
    pieces = []
    for start in range(0, len(places), PIECE):
        pieces.append((yield from view.predict(places[start : start + PIECE])))
    weight, mean, scale = np.concatenate(pieces, 2)
    # With nothing yet to improve on, the best prediction stands in.
    best = view.best_costs() if len(view.places) or view.taken else (weight * mean).sum(-1).min(1)
    return np.asarray(improvement(weight, mean, scale, best - view.margin).mean(0))


def _around(centres: Floats, count: int, sizes: tuple[float, float], rng: np.random.Generator) -> Floats:
    size = np.exp(rng.uniform(np.log(sizes[0]), np.log(sizes[1]), (count, 1)))
    return np.asarray(centres + size * rng.normal(size=(count, centres.shape[-1])))


def _likely_optima(view: View, count: int, rng: np.random.Generator) -> Steps[Floats]:
    """Each input from its own marginal, which takes one pass. Draws beyond a bound are left for the caller to clip."""
    parts = x_opt(view.model.layout)[: len(view.search.bounds)]
    if view.latents:
        drawn = {int(own[0, col.POINT_VAR]): own[:, col.POINT_VALUE] for own in view.supposed[0].swapaxes(0, 1)}
        held = np.tile(view.search.bounds[:, :1], view.supposed.shape[1])
        return np.column_stack([drawn.get(part, known) for part, known in zip(parts, held, strict=True)])
    raw = yield from view.scenarios.distributions(view.supposed[:, :1], _latents(view, parts, 1))
    mixture = view.model.runner.output_heads.numbers(raw[0])
    perturbed = mixture.log_weight + rng.gumbel(size=(count, *mixture.log_weight.shape))
    chosen = np.arange(len(parts)), perturbed.argmax(-1)
    z = rng.normal(mixture.mean[chosen], mixture.scale[chosen])
    return np.asarray(view.scenarios.frame.transform(0, parts).inverse(z))


def _improving_optima(view: View, count: int, rng: np.random.Generator) -> Steps[Floats]:
    margin = MARGIN * max(1.0, float(np.ptp(view.costs)))
    return (yield from _draw_places(view, (yield from _draw_values(view, count, margin, rng)), rng))


def _draw_values(view: View, count: int, margin: float, rng: np.random.Generator) -> Steps[Floats]:
    """`count` rows of supposed points that end in y_opt, which beats the best by `margin` where it can."""
    rows = _rows(view, count)
    var = y_opt(view.model.layout)
    frame = view.scenarios.frame
    if var is None or not view.is_unknown(var):
        return rows
    point = _latents(view, [var], count)
    optima = (yield from view.scenarios.answers(rows, point)).mixture(np.arange(count))
    # The answers are in user units, where the best values are the highest if the spread is negative.
    flipped = frame.spread[0, var] < 0
    limit = frame.transform(0, view.search.var).inverse(np.resize(view.best_costs(), count) - margin)
    share = optima.head.tails(optima.transform.forward(limit[:, None]))[int(flipped)]
    levels = np.clip(share * even_levels(count, 1, rng), 1e-9, 1 - 1e-9)
    point[0, :, :, col.POINT_VALUE] = optima.quantiles(1 - levels if flipped else levels)
    return np.concatenate([rows, point], 2)


def _draw_places(view: View, rows: Floats, rng: np.random.Generator) -> Steps[Floats]:
    """x_opt, jointly, given each row of supposed points. Where it is known, the bounds hold it in place."""
    count = rows.shape[1]
    low, high = view.search.bounds.T
    free = np.flatnonzero(low < high)
    points = _latents(view, [x_opt(view.model.layout)[d] for d in free], count)
    drawn = yield from view.scenarios.draw(points, rng.random((1, count, len(free))), rows)
    places = np.tile(low, (count, 1))
    places[:, free] = drawn[0, :, rows.shape[2] :, col.POINT_VALUE]
    return places


def _rows(view: View, count: int) -> Floats:
    return view.supposed[:, np.arange(count) % view.supposed.shape[1]]


def _latents(view: View, variables: list[int], rows: int) -> Floats:
    return points_of(view.model.layout, variables, np.zeros((1, rows, len(variables))))


def _allowed(view: View, places: Floats) -> Floats:
    """The nearest places within the bounds, or the nearest candidates."""
    search = view.search
    if search.candidates is None:
        return np.asarray(np.clip(places, *search.bounds.T))
    offsets = search.to_unit(places)[:, None] - search.to_unit(search.candidates)
    return np.asarray(search.candidates[np.square(offsets).sum(2).argmin(1)])


def improvement(weight: Floats, mean: Floats, scale: Floats, best: Floats) -> Floats:
    """How far each mixture [rows, places, components] is expected to fall below its row's best."""
    gap = (best[:, None, None] - mean) / scale
    return np.asarray((weight * scale * (gap * special.ndtr(gap) + np.exp(-0.5 * gap**2) / np.sqrt(2 * np.pi))).sum(-1))


def entropy(weight: Floats, mean: Floats, scale: Floats) -> Floats:
    """Of each mixture, by Gauss-Hermite quadrature over each of its components."""
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(5)
    at = (mean[..., None] + scale[..., None] * nodes)[..., None]
    weights, means, scales = (part[..., None, None, :] for part in (weight, mean, scale))
    density = (weights / scales * np.exp(-0.5 * ((at - means) / scales) ** 2)).sum(-1) / np.sqrt(2 * np.pi)
    return np.asarray(-(weight * (np.log(density + 1e-300) @ node_weights)).sum(-1) / node_weights.sum())
