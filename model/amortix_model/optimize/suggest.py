"""Suggestions that look for the lowest or the highest value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference import joint
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.inference.search import Chosen, Search, is_among
from amortix_model.optimize.domain import x_opt
from amortix_model.optimize.methods import METHODS, Scored
from amortix_model.optimize.quadratic import lowest_point
from amortix_model.optimize.views import View, close_view, distances, goal_sign, whole_view
from amortix_model.runtime.base import Steps

DEFAULT_METHOD = "expected_improvement"
# Turn by turn, the search looks at everything (0), or at the best point and about so many others for each input.
LOOKS = (0, 4, 2)
# While close looks see to small gains, a look at everything seeks gains above this, on the network's scale.
MARGIN = 0.05
# Below these shares of the whole's knee and squared width, a close look gives up every other turn, and then all.
SETTLED, CONVERGED = 1e-3, 1e-6
# A new point keeps this share of its view's bounds away from pending points, and from earlier ones.
FROM_PENDING, FROM_EARLIER = 0.02, 0.001
# However close the view, pending points keep this share of the whole bounds between them.
APART = 0.002
# Of a user's candidates, a batch's later points consider only so many that scored best at first.
SHORTLIST = 256


def plan(model: Model, context: Context, search: Search) -> Callable[[Encoded], Steps[Chosen]] | None:
    if search.goal not in ("minimize", "maximize"):
        return None
    if not search.is_confined:
        search = replace(search, bounds=_observed_extent(model, context, search.bounds))
    return partial(choose, model, context, checked(model, context, search))


def checked(model: Model, context: Context, search: Search) -> Search:
    layout = model.layout
    method = search.method or DEFAULT_METHOD
    if layout.trials:
        raise InvalidInput('trials are chosen to learn: give some latents, or "predict"', "goal")
    if layout.is_categorical[search.var]:
        raise InvalidInput("a category has no lowest or highest value", "goal")
    if method not in METHODS:
        raise InvalidInput(f"for this goal use {', '.join(METHODS)}, or leave it out", "method")
    if not _knows_optimum(model, search):
        if method != "expected_improvement":
            raise InvalidInput(f"{model.card.name} has no latent for this optimum; use expected_improvement", "method")
    elif search.candidates is None:
        known = context.beliefs.known[x_opt(layout)[: len(search.bounds)], None]
        search = replace(
            search, bounds=np.where(np.isnan(known), search.bounds, known.clip(*search.bounds.T[..., None]))
        )
    if search.candidates is None and not np.ptp(search.bounds, axis=1).any() and search.n + len(search.pending) > 1:
        raise InvalidInput("the bounds and what is known leave one place only; ask for one point", "n")
    return replace(search, method=method)


def choose(model: Model, context: Context, search: Search, encoded: Encoded) -> Steps[Chosen]:
    """One place at a time. Each becomes pending, with outcomes drawn for it, so that a batch spreads out."""
    # The cache may have served a context that differs from this one in its failed evaluations.
    encoded = replace(encoded, context=context)
    if encoded.reweighted and search.method == "entropy_search":
        raise InvalidInput("entropy search cannot follow a prior like this one; leave method out", "method")
    rng = np.random.default_rng(search.seed)
    inputs = len(search.bounds)
    failed = np.reshape(context.failed, (-1, inputs))
    earlier = np.concatenate([context.points[:, col.POINT_X : col.POINT_X + inputs], failed])
    if search.candidates is not None:
        search = replace(search, candidates=_untried_first(search.candidates, earlier, search))
    starting = _knows_optimum(model, search) and _too_few(model, context, inputs)
    method = "prior" if starting else search.method or DEFAULT_METHOD
    pending = search.pending
    views: dict[int, View | None] = {}
    # A full context no longer grows, so its size cannot say whose turn it is.
    full = len(earlier) >= model.card.limits.max_observations
    turn = int(rng.integers(len(LOOKS))) if full else len(earlier)
    for _ in range(search.n):
        view = None if starting else _look(model, search, encoded, views, turn + len(pending), pending)
        if view is None or (encoded.reweighted and method == "thompson" and not view.magnified):
            region = search
            source = replace(encoded, context=replace(context, points=context.points[:0])) if starting else encoded
            scored = yield from _drawn_optima(model, search, source, [*earlier, *pending], rng)
        else:
            yield from view.expect(pending, rng)
            region = view.search
            scored = yield from METHODS[method](view, rng)
            is_closest = view is views.get(LOOKS[-1])
            if is_closest and method == DEFAULT_METHOD and not len(pending):
                scored = _fitted_first(search, context, scored)
        place = _first_free(search, region, scored, earlier, len(failed), pending, rng)
        pending = np.concatenate([pending, place[None]])
        if search.candidates is not None:
            left = search.candidates
            if scored[0] is left:
                left = left[np.argsort(-scored[1])[: SHORTLIST + search.n]]
            search = replace(search, candidates=left[(left != place).any(1)])
            if whole := views.get(0):
                whole.search = search
        yield
    return Chosen(pending[len(search.pending) :], method)


def _observed_extent(model: Model, context: Context, bounds: Floats) -> Floats:
    """Where nobody has set bounds, a search stays among the observations: beyond them, anything may be better."""
    x = context.points[:, col.POINT_X : col.POINT_X + len(bounds)]
    if model.codec.scaler.takes_domain or not len(x):
        return bounds
    declared = [[covariate.bounds is not None] for covariate in model.layout.covariates[: len(bounds)]]
    return np.where(declared, bounds, np.c_[x.min(0), x.max(0)])


def _untried_first(candidates: Floats, earlier: Floats, search: Search) -> Floats:
    """Those that were evaluated already take part only if the others are too few."""
    tried = is_among(candidates, earlier, search.bounds)
    untried = candidates[~tried]
    return untried if len(untried) >= search.n else np.concatenate([untried, candidates[tried][:SHORTLIST]])


def _knows_optimum(model: Model, search: Search) -> bool:
    return model.codec.scaler.takes_domain or (bool(x_opt(model.layout)) and search.goal == "minimize")


def _too_few(model: Model, context: Context, inputs: int) -> bool:
    """Where values come in any units, they say nothing until they differ."""
    values = context.points[:, col.POINT_VALUE]
    return bool(len(values) <= inputs or np.ptp(values) == 0) if model.codec.scaler.takes_domain else not len(values)


def _drawn_optima(
    model: Model, search: Search, encoded: Encoded, taken: list[Floats], rng: np.random.Generator
) -> Steps[Scored]:
    """Two draws of x_opt, of which the farther from all other points is the better."""
    parts = x_opt(model.layout)[: len(search.bounds)]
    points = points_of(model.layout, parts, np.zeros(len(parts)))
    draws = yield from joint.sample(model, encoded, points, 32, int(rng.integers(2**32)))
    places = np.concatenate([draws[search.holds(draws)], search.from_unit(rng.random((2, len(parts))))])[:2]
    if search.candidates is not None:
        places = search.candidates[distances(search, places, search.candidates).argmin(1)]
    return places, distances(search, places, np.reshape(taken, (-1, len(parts)))).min(1, initial=1.0)


def _look(
    model: Model, search: Search, encoded: Encoded, views: dict[int, View | None], turn: int, pending: Floats
) -> View:
    """Each view is made once. A box that pending points have filled gives way to the whole."""
    free = model.codec.scaler.takes_domain and search.candidates is None and np.ptp(search.bounds, axis=1).all()
    if share := LOOKS[turn % len(LOOKS)] if free else 0:
        if share not in views:
            views[share] = close_view(model, search, encoded.context, share * len(search.bounds) + 2)
        if close := views[share]:
            width = np.ptp(search.to_unit(close.search.bounds.T), axis=0).max()
            if 4 * APART * close.search.holds(pending).sum() < width and not _is_spent(close, width, encoded, turn):
                return close
    views[0] = whole = views.get(0) or whole_view(model, search, encoded)
    if free:
        whole.margin = MARGIN
    return whole


def _fitted_first(search: Search, context: Context, scored: Scored) -> Scored:
    """Ahead of the others, the lowest place of a quadratic, if one fits."""
    units = search.to_unit(context.points[:, col.POINT_X : col.POINT_X + len(search.bounds)])
    lowest = lowest_point(units, goal_sign(search) * context.points[:, col.POINT_VALUE])
    if lowest is None:
        return scored
    return np.r_[search.from_unit(lowest[None]), scored[0]], np.r_[np.inf, scored[1]]


def _is_spent(close: View, width: float, encoded: Encoded, turn: int) -> bool:
    """Whether so little is left to gain there that this turn is better spent on other basins."""
    near, whole = (frame.spread[0, close.search.var] for frame in (close.scenarios.frame, close.model.frame([encoded])))
    return bool(max(near / whole, width**2) < (SETTLED if turn // len(LOOKS) % 2 else CONVERGED))


def _first_free(
    search: Search,
    region: Search,
    scored: Scored,
    earlier: Floats,
    failures: int,
    pending: Floats,
    rng: np.random.Generator,
) -> Floats:
    """The best place that repeats no other. If there is none, the one with the most room, among any.

    The last of the earlier places are `failures`. A new one should be twice as far from them as from some result.
    """

    def room(places: Floats) -> Floats:
        limits = (region, earlier, FROM_EARLIER), (region, pending, FROM_PENDING), (search, pending, APART)
        shares = [distances(box, places, others).min(1, initial=np.inf) / least for box, others, least in limits]
        if 0 < failures < len(earlier):
            gaps = distances(search, places, earlier) + 1e-300
            shares.append(gaps[:, -failures:].min(1) / gaps[:, :-failures].min(1) / 2)
        return np.asarray(np.minimum(np.min(shares, 0), 1.0))

    places = scored[0][np.argsort(-scored[1], kind="stable")[:SHORTLIST]]
    if room(places[:1])[0] < 1:
        places = np.concatenate([places, region.spread(SHORTLIST, rng)[:SHORTLIST]])
        places = places[[room(places).argmax()]]
    return np.asarray(places[0])
