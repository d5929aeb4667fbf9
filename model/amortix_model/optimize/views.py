"""The observations as an optimizer looks at them: all of them, or those near the best, magnified.

A network resolves only a small share of its bounds and of the range of its values. A model that takes any bounds
and any units can be shown a small box around the best point instead, and is then as precise within that box.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference import stated
from amortix_model.inference.beliefs import imagined
from amortix_model.inference.levels import even_levels
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import points_of
from amortix_model.inference.scenarios import Scenarios
from amortix_model.inference.search import Search
from amortix_model.optimize.domain import NARROWEST, empty_within, make_domain, x_opt, y_opt
from amortix_model.optimize.knee import knee
from amortix_model.runtime.base import Steps, finish

# Pending points get so many drawn outcomes.
FANTASIES = 4
LATENT_DRAWS = 32
# Values go on a log scale from this share of their knee.
KNEE = 0.3
# In a box of this share of the bounds, the search has converged.
SMALLEST_BOX = 1e-5


@dataclass
class View:
    """Costs are values on the network's scale, with the sign that makes lower better."""

    search: Search  # with this view's bounds
    scenarios: Scenarios
    places: Floats  # of the observations
    costs: Floats
    sign: float  # a cost is this times the network's number
    supposed: Floats  # [1, fantasies, n, columns]: any drawn latents, then the pending points with their outcomes
    magnified: bool = False
    taken: int = 0  # how many pending points were looked at
    latents: int = 0  # how many of the supposed points are latents
    margin: float = 0.0  # an improvement counts from so far below the best cost

    @property
    def model(self) -> Model:
        return self.scenarios.model

    @property
    def best_place(self) -> Floats:
        return np.asarray(self.places[self.costs.argmin()])

    def best_costs(self) -> Floats:
        """[fantasies]: the least among the observed and the drawn; infinite if there are none."""
        drawn = self.cost_of(self.supposed[0, :, self.latents :, col.POINT_VALUE])
        return np.asarray(drawn.min(1, initial=self.costs.min(initial=np.inf)))

    def is_unknown(self, var: int) -> bool:
        return bool(self.scenarios.memories[0].tokens[self.model.layout.slot[var], col.ROLE] == col.PRIOR)

    def cost_of(self, values: Floats) -> Floats:
        return np.asarray(self.sign * self.scenarios.frame.transform(0, self.search.var).forward(values))

    def expect(self, pending: Floats, rng: np.random.Generator) -> Steps[None]:
        """Draw outcomes for the pending points that are new. A magnified view has no place for those outside it."""
        new = pending[self.taken :]
        self.taken = len(pending)
        if self.magnified:
            new = new[self.search.holds(new)]
        if len(new):
            count = max(FANTASIES, self.supposed.shape[1])
            rows = np.broadcast_to(self.supposed, (1, count, *self.supposed.shape[2:]))
            points = np.tile(self.search.points(new), (1, count, 1, 1))
            levels = even_levels(count, len(new), rng)[None]
            # Mirrored, so that maximizing a function and minimizing its negative give the same points.
            self.supposed = yield from self.scenarios.draw(points, 0.5 + goal_sign(self.search) * (levels - 0.5), rows)

    def predict(self, places: Floats, supposed: Floats | None = None) -> Steps[tuple[Floats, Floats, Floats]]:
        """The weights, means and scales [rows, places, components] of the cost, given each row of supposed points."""
        supposed = self.supposed if supposed is None else supposed
        asked = np.tile(self.search.points(places), (1, supposed.shape[1], 1, 1))
        raw = yield from self.scenarios.distributions(supposed, asked)
        mixture = self.model.runner.output_heads.numbers(raw.astype(np.float64))
        return np.exp(mixture.log_weight), self.sign * mixture.mean, mixture.scale


def whole_view(model: Model, search: Search, encoded: Encoded) -> View:
    context = encoded.context
    points = _results(model, search, context)
    if model.codec.scaler.takes_domain and np.isnan(context.beliefs.known[y_opt(model.layout)]):
        points = _log_scaled(search, points)
    is_same = not x_opt(model.layout) or np.array_equal(points, context.points)
    if encoded.reweighted:
        stated.trusted(encoded)
        shown = Context.of(points, context.beliefs, context.stated, context.inputs)
        return _given_latents(model, search, encoded if is_same else imagined(model, shown), points)
    if is_same:
        return _view(search, Scenarios.of(model, [encoded]), points)
    return _view(search, _encode(model, points, context.beliefs), points)


def _given_latents(model: Model, search: Search, encoded: Encoded, points: Floats) -> View:
    """Under a prior that the network was not told, each fantasy starts with a draw of the latents."""
    layout = model.layout
    optimum = [*x_opt(layout)[: len(search.bounds)], y_opt(layout)]
    unknown = [var for var in optimum if var is not None and np.isnan(encoded.context.beliefs.known[var])]
    var = np.array(list(dict.fromkeys([*stated.before(model, encoded, search.points(search.bounds.T)), *unknown])))
    z = finish(stated.spread(model, encoded, var, LATENT_DRAWS))
    supposed = points_of(layout, var, stated.as_values(model, encoded, var, z))[None]
    return replace(_view(search, Scenarios.of(model, [encoded]), points), supposed=supposed, latents=len(var))


def close_view(model: Model, search: Search, context: Context, neighbours: int) -> View | None:
    """A box around the best point that holds so many other places, if there is more to be seen that way."""
    points = _results(model, search, context)
    unit, distance = _from_best(search, points, _places(search, points))
    ranked = np.sort(distance[np.unique(unit, axis=0, return_index=True)[1]])
    if len(ranked) <= neighbours + 1 or (reach := ranked[neighbours]) < SMALLEST_BOX:
        return None
    bounds = search.from_unit(unit[distance.argmin()] + np.array([[-reach], [reach]])).T
    points = points[distance <= reach]
    low, high = bounds.T
    if not np.ptp(points[:, col.POINT_VALUE]) or (high - low <= NARROWEST * np.abs(low)).any():
        return None
    # Priors were stated for the whole of the bounds, and have led the search here already.
    domain = make_domain(model.layout, bounds.tolist(), goal_sign(search))
    beliefs = empty_within(model.layout, model.reader.empty, domain).beliefs
    search = replace(search, bounds=bounds)
    points = _log_scaled(search, points)
    return replace(_view(search, _encode(model, points, beliefs), points), magnified=True)


def goal_sign(search: Search) -> float:
    return 1.0 if search.goal == "minimize" else -1.0


def distances(search: Search, places: Floats, others: Floats) -> Floats:
    """[places, others]: the largest difference in any input, as a share of its bounds."""
    return np.asarray(np.abs(search.to_unit(places)[:, None] - search.to_unit(others)).max(2))


def _from_best(search: Search, points: Floats, places: Floats) -> tuple[Floats, Floats]:
    """The places within the unit cube, and how far each is from the best of the points."""
    best = _places(search, points)[[(goal_sign(search) * points[:, col.POINT_VALUE]).argmin()]]
    return search.to_unit(places), distances(search, places, best)[:, 0]


def _results(model: Model, search: Search, context: Context) -> Floats:
    """The observations. Failed evaluations count as the worst so far, or the search would return to them."""
    points: Floats = context.points[context.points[:, col.POINT_VAR] == search.var]
    sign = goal_sign(search)
    if not len(points) or not context.failed:
        return points
    failed = np.array(context.failed)
    room = model.card.limits.max_observations - len(points)
    worst = search.points(failed[_from_best(search, points, failed)[1].argsort()[:room]])
    worst[:, col.POINT_VALUE] = sign * (sign * points[:, col.POINT_VALUE]).max()
    return np.concatenate([points, worst])


def _log_scaled(search: Search, points: Floats) -> Floats:
    """A few huge values would squeeze all the good ones together. Their order, and so the optimum's place, stays."""
    costs = goal_sign(search) * points[:, col.POINT_VALUE]
    places = search.to_unit(_places(search, points))
    gaps = costs - costs.min()
    # Even where the network reads any values, its widest components would promise gains in the worst places.
    [unit] = KNEE * knee(gaps[None], places[None], np.ones((1, len(gaps)), bool), np.ones(1))
    scaled = points.copy()
    scaled[:, col.POINT_VALUE] = goal_sign(search) * unit * np.log1p(gaps / unit)
    return scaled


def _encode(model: Model, points: Floats, beliefs: Beliefs) -> Scenarios:
    """Without the fit check, which is of the user's own observations."""
    codec = model.codec
    stacked = Beliefs.stack([beliefs])
    frame = codec.scaler.frame(points[None], np.array([len(points)]), stacked.domain)
    header = codec.header(stacked, frame)
    tokens = codec.tokens(points[None], frame, col.GIVEN)
    _, memories = model.runner.encode(
        np.concatenate([header, tokens], 1), codec.queries(points[None, :1], frame, header)
    )
    return Scenarios(model, memories, frame)


def _view(search: Search, scenarios: Scenarios, points: Floats) -> View:
    sign = goal_sign(search) * np.sign(scenarios.frame.spread[0, search.var])
    view = View(search, scenarios, _places(search, points), np.empty(0), sign, np.zeros((1, 1, 0, search.point_size)))
    view.costs = view.cost_of(points[:, col.POINT_VALUE])
    return view


def _places(search: Search, points: Floats) -> Floats:
    return points[:, col.POINT_X : col.POINT_X + len(search.bounds)]
