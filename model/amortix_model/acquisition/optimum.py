"""Suggestions that look for the lowest or the highest value."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from amortix.errors import InvalidInput
from amortix_model import layout as col
from amortix_model.acquisition.optimum_methods import METHODS, Scored
from amortix_model.acquisition.optimum_views import View, close_view, whole_view
from amortix_model.acquisition.search import Chosen, Search
from amortix_model.context import Context
from amortix_model.inference import joint
from amortix_model.inference.model import Encoded, Model
from amortix_model.layout import Floats
from amortix_model.runners.base import Steps

DEFAULT_METHOD = "expected_improvement"
# Turn by turn, the search looks at everything (None), or at the best point and so many others for each input.
LOOKS = (None, 4, 2)
EXTRA = 2
START = 1
# A new point keeps this share of its view's bounds away from pending points, and from earlier ones.
FROM_PENDING, FROM_EARLIER = 0.02, 0.001
# Of a user's candidates, a batch's later points consider only so many that scored best at first.
SHORTLIST = 256


def checked(model: Model, context: Context, search: Search) -> Search:
    layout, method = model.layout, search.method or DEFAULT_METHOD
    if layout.is_categorical[search.var]:
        raise InvalidInput("a category has no lowest or highest value", "goal")
    if method not in METHODS:
        raise InvalidInput(f"for this goal use {', '.join(METHODS)}, or leave it out", "method")
    if not _knows_optimum(model, search):
        if method != "expected_improvement":
            raise InvalidInput(f"{model.card.name} has no latent for this optimum; use expected_improvement", "method")
    elif search.candidates is None:
        known = context.beliefs.known[layout.x_opt[: len(search.bounds)], None]
        search = replace(
            search, bounds=np.where(np.isnan(known), search.bounds, known.clip(*search.bounds.T[..., None]))
        )
    if search.candidates is None and not np.ptp(search.bounds, axis=1).any() and search.n + len(search.pending) > 1:
        raise InvalidInput("the bounds and what is known leave one place only; ask for one point", "n")
    return replace(search, method=method)


def choose(model: Model, search: Search, encoded: Encoded) -> Steps[Chosen]:
    """One place at a time. Each becomes pending, with outcomes drawn for it, so that a batch spreads out."""
    context, rng, inputs = encoded.context, np.random.default_rng(search.seed), len(search.bounds)
    failed = np.reshape(context.failed, (-1, inputs))
    earlier = np.concatenate([context.points[:, col.POINT_X : col.POINT_X + inputs], failed])
    starting = _knows_optimum(model, search) and _too_few(model, context, inputs)
    method, pending = "prior" if starting else search.method or DEFAULT_METHOD, search.pending
    views: dict[int | None, View] = {}
    for _ in range(search.n):
        if starting:
            region, scored = search, (yield from _from_prior(model, search, encoded, [*earlier, *pending], rng))
        else:
            view = _look(model, search, encoded, views, len(earlier) + len(pending))
            yield from view.expect(pending, rng)
            region, scored = view.search, (yield from METHODS[method](view, rng))
        place = _first_free(region, scored, earlier, pending, rng)
        pending = np.concatenate([pending, place[None]])
        if search.candidates is not None:
            left = search.candidates
            if scored[0] is left:
                left = left[np.argsort(-scored[1])[: SHORTLIST + search.n]]
            search = replace(search, candidates=left[(left != place).any(1)])
            for view in views.values():
                view.search = search
        yield
    return Chosen(pending[len(search.pending) :], method)


def _knows_optimum(model: Model, search: Search) -> bool:
    return model.layout.has_domain or (bool(model.layout.x_opt) and search.goal == "minimize")


def _too_few(model: Model, context: Context, inputs: int) -> bool:
    """Where values come in any units, they say nothing until they differ."""
    values = context.points[:, col.POINT_VALUE]
    return bool(len(values) < inputs + START or np.ptp(values) == 0) if model.layout.has_domain else not len(values)


def _from_prior(
    model: Model, search: Search, encoded: Encoded, taken: list[Floats], rng: np.random.Generator
) -> Steps[Scored]:
    """A few draws of x_opt from its prior, of which the farthest from all other points is best."""
    parts, context = model.layout.x_opt[: len(search.bounds)], encoded.context
    points = np.zeros((len(parts), search.point_size))
    points[:, col.POINT_VAR] = parts
    unobserved = replace(encoded, context=replace(context, points=context.points[:0]))
    draws = yield from joint.sample(model, unobserved, points, 32, int(rng.integers(2**32)))
    inside = ((draws >= search.bounds[:, 0]) & (draws <= search.bounds[:, 1])).all(1)
    places = np.concatenate([draws[inside], search.from_unit(rng.random((2, len(parts))))])[:2]
    if search.candidates is not None:
        places = search.candidates[_distances(search, places, search.candidates).argmin(1)]
    return places, _distances(search, places, np.reshape(taken, (-1, len(parts)))).min(1, initial=1.0)


def _look(model: Model, search: Search, encoded: Encoded, views: dict[int | None, View], turn: int) -> View:
    share = LOOKS[turn % len(LOOKS)] if model.layout.has_domain and search.candidates is None else None
    if share and share not in views:
        if close := close_view(model, search, encoded.context, share * len(search.bounds) + EXTRA):
            views[share] = close
    if share not in views and None not in views:
        views[None] = whole_view(model, search, encoded)
    return views.get(share) or views[None]


def _first_free(search: Search, scored: Scored, earlier: Floats, pending: Floats, rng: np.random.Generator) -> Floats:
    """The best place that repeats no other. If there is none, the one with the most room, among any."""
    places = scored[0][np.argsort(-scored[1], kind="stable")[:SHORTLIST]]
    for _ in range(2):
        room = np.minimum(
            _distances(search, places, earlier).min(1, initial=np.inf) / FROM_EARLIER,
            _distances(search, places, pending).min(1, initial=np.inf) / FROM_PENDING,
        )
        if (room >= 1).any():
            return np.asarray(places[np.argmax(room >= 1)])
        last, places = places, search.spread(SHORTLIST, rng)[:SHORTLIST]
    return np.asarray(last[room.argmax()])


def _distances(search: Search, places: Floats, others: Floats) -> Floats:
    return np.asarray(np.abs(search.to_unit(places)[:, None] - search.to_unit(others)).max(2))
