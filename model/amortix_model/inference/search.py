"""A request for suggestions, checked against the model and the context."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amortix.spec import wire
from amortix.spec.bounds import snap, tolerance
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import base_name
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Bools, Floats
from amortix_model.inference.levels import even_points
from amortix_model.inference.model import Model

MOST_TRAINED_PLACES, MOST_CONDITIONS = 2048, 128


@dataclass(frozen=True)
class Search:
    """Places are rows [count, inputs] in user units, with the covariates that this context uses."""

    goal: str | tuple[int, ...]  # one of wire.GOALS, or the latents to learn
    method: str | None  # None for the goal's default
    var: int  # the data variable that will be measured
    n: int
    bounds: Floats  # [inputs, 2]
    candidates: Floats | None  # the only places allowed, all different; None for anywhere within the bounds
    pending: Floats
    seed: int
    point_size: int
    targets: Floats | None = None  # the points to predict, if not the places themselves
    is_confined: bool = True  # whether the request gave bounds or candidates
    outputs: tuple[int, ...] = ()  # of a trial, which are measured together

    @property
    def repeats(self) -> bool:
        """Whether a place may be chosen again, as a trial's conditions may."""
        return bool(self.outputs)

    def rows(self, places: Floats) -> Floats:
        """[places, values, columns]: all that is measured at each."""
        rows = self.points(places)[:, None].repeat(max(len(self.outputs), 1), 1)
        rows[..., col.POINT_VAR] = self.outputs or self.var
        return rows

    def points(self, places: Floats) -> Floats:
        """Places [..., inputs] as points of the measured variable, whose values mean nothing."""
        points = np.zeros((*places.shape[:-1], self.point_size))
        points[..., col.POINT_VAR] = self.var
        points[..., col.POINT_VALUE] = 1.0
        points[..., col.POINT_X : col.POINT_X + places.shape[-1]] = places
        return points

    def from_unit(self, unit: Floats) -> Floats:
        low, high = self.bounds.T
        return np.asarray(np.clip(low + (high - low) * unit, low, high))

    def to_unit(self, places: Floats) -> Floats:
        low, high = self.bounds.T
        return np.asarray((places - low) / np.where(high > low, high - low, 1.0))

    def holds(self, places: Floats) -> Bools:
        return np.asarray(((places >= self.bounds[:, 0]) & (places <= self.bounds[:, 1])).all(1))

    def spread(self, count: int, rng: np.random.Generator) -> Floats:
        """The candidates, or else `count` places spread evenly within the bounds."""
        if self.candidates is not None:
            return self.candidates
        return self.from_unit(even_points(count, len(self.bounds), rng))


@dataclass(frozen=True)
class Chosen:
    places: Floats  # [n, inputs]
    method: str
    scores: Floats | None = None  # what the method expects of each


def is_among(candidates: Floats, places: Floats, bounds: Floats) -> Bools:
    """Which candidates are among the places. Each place stands for the nearest one that it equals but for rounding."""
    found = np.zeros(len(candidates), bool)
    order = np.argsort(candidates[:, 0])
    width = bounds[:, 1] - bounds[:, 0]
    margins = tolerance(places, np.where(width > 0, width, np.inf))
    starts = np.searchsorted(candidates[order, 0], places[:, 0] - margins[:, 0], "left")
    ends = np.searchsorted(candidates[order, 0], places[:, 0] + margins[:, 0], "right")
    for row in np.flatnonzero(ends > starts):
        near = order[starts[row] : ends[row]]
        gaps = np.abs(candidates[near] - places[row])
        if (close := (gaps <= margins[row]).all(1)).any():
            found[near[close][gaps[close].sum(1).argmin()]] = True
    return found


def read_search(model: Model, context: Context, request: wire.SuggestRequest, seed: int) -> Search:
    var = _measured(model, request.var)
    goal = _goal(model, context, request.goal)
    reader = model.reader
    given = [place.x if isinstance(place, wire.Suggestion) else place for place in request.pending]
    inputs = context.inputs or _inputs(model, request, given)
    ranges = np.array(reader.scaler.query_ranges(context)[:inputs])
    bounds = _bounds(request.bounds, ranges, model)
    pending = reader.places(var, given, context, inputs, "pending")
    outputs = tuple(model.layout.data if request.var is None else [var]) if model.layout.trials else ()
    if (count := request.n + len(pending)) > (most := model.card.limits.max_joint // max(len(outputs), 1)):
        raise InvalidInput(f"{count} new and pending points are too many; this model plans up to {most} at once", "n")

    candidates = None
    if request.candidates is not None:
        candidates = reader.places(var, request.candidates, context, inputs, "candidates")
        candidates = _onto(candidates, bounds, ranges)
    elif any(covariate.values or covariate.labels for covariate in model.layout.covariates):
        candidates = _trained_places(model, bounds, MOST_CONDITIONS if outputs else MOST_TRAINED_PLACES, seed)
    if candidates is not None:
        candidates = _open_places(model, context, var, candidates, bounds, pending, 1 if outputs else request.n)
    size = model.layout.point_size
    targets = None if request.targets is None else _targets(model, context, request)
    is_confined = request.bounds is not None or request.candidates is not None
    return Search(
        goal, request.method, var, request.n, bounds, candidates, pending, seed, size, targets, is_confined, outputs
    )


def _targets(model: Model, context: Context, request: wire.SuggestRequest) -> Floats:
    if request.goal != "predict":
        raise InvalidInput('only the goal "predict" has targets; leave them out', "targets")
    try:
        points = model.reader.queries(request.targets or (), context)
    except InvalidInput as error:
        raise InvalidInput(error.message, (error.field or "").replace("queries", "targets", 1)) from None
    if not np.isin(points[:, col.POINT_VAR], model.layout.data).all():
        raise InvalidInput("targets are data; to learn about latents, list them as the goal", "targets")
    return points


def _measured(model: Model, name: str | None) -> int:
    placed = {v.name: i for i, v in enumerate(model.layout.variables) if v.covariates}
    if not placed:
        raise InvalidInput(f"the data of {model.card.name} have no covariates, so there is no place to choose", "goal")
    if name is None and (len(placed) == 1 or model.layout.trials):
        return next(iter(placed.values()))
    if name not in placed:
        raise InvalidInput(f"say what will be measured: one of {', '.join(placed)}", "var")
    return placed[name]


def _goal(model: Model, context: Context, goal: wire.Goal | None) -> str | tuple[int, ...]:
    layout = model.layout
    if goal is None:
        goal = model.codec.scaler.default_goal(context)
    if isinstance(goal, str) and goal in wire.GOALS:
        return goal
    latents = {layout.variables[var].name: var for var in layout.latents}
    advice = '"minimize", "maximize" or "predict"' + (f", or a list of latents: {', '.join(latents)}" * bool(latents))
    if not goal or isinstance(goal, str):
        raise InvalidInput(f"give a goal: {advice}", "goal")
    wanted = set()
    for position, name in enumerate(goal):
        parts = [var for part, var in latents.items() if name in (part, base_name(part))]
        if not parts:
            raise InvalidInput(f"{name[:80]!r} is no latent; give {advice}", f"goal[{position}]")
        if not (unknown := {var for var in parts if np.isnan(context.beliefs.known[var])}):
            raise InvalidInput(f"{name} is known already, so there is nothing to learn of it", f"goal[{position}]")
        wanted |= unknown
    return tuple(sorted(wanted))


def _inputs(model: Model, request: wire.SuggestRequest, pending: Sequence[wire.Place]) -> int:
    """How many covariates to use, where no observation says."""
    covariates = model.layout.covariates
    first = request.bounds or next(iter(request.candidates or pending), None)
    told = len(first) if isinstance(first, list) else 1
    return min(max(told, sum(not covariate.optional for covariate in covariates)), len(covariates))


def _bounds(given: Sequence[tuple[float, float]] | None, ranges: Floats, model: Model) -> Floats:
    if given is None:
        return ranges
    names = [covariate.name for covariate in model.layout.covariates[: len(ranges)]]
    if len(given) != len(ranges):
        raise InvalidInput(f"give one [low, high] for each of {', '.join(names)}; there are {len(given)}", "bounds")
    bounds = snap(given, ranges[:, :1], ranges[:, 1:])
    for d, ((low, high), (least, most)) in enumerate(zip(bounds, ranges, strict=True)):
        if not least <= low <= high <= most:
            raise InvalidInput(
                f"[{low:.10g}, {high:.10g}] does not work for {names[d]}; "
                f"give low then high, from {least:.10g} to {most:.10g}",
                f"bounds[{d}]",
            )
        if len(values := np.array(model.layout.covariates[d].values)):
            # An end that stands for one of the model's own values must not shut that value out.
            nearest = values[np.abs(values - bounds[d, :, None]).argmin(1)]
            bounds[d] = np.where(np.abs(nearest - bounds[d]) <= tolerance(nearest, most - least), nearest, bounds[d])
    return bounds


def _onto(places: Floats, bounds: Floats, ranges: Floats) -> Floats:
    """As `snap`. Bounds that hold an input at one value have no width, so there the model's range gives the scale."""
    low, high = bounds.T
    held = (low == high) & (np.abs(places - low) <= tolerance(low, ranges[:, 1] - ranges[:, 0]))
    return np.where(held, low, snap(places, low, high))


def _trained_places(model: Model, bounds: Floats, count: int, seed: int) -> Floats:
    """For a model that knows some covariates only at certain values."""
    unit = even_points(count, len(bounds), np.random.default_rng(seed))
    places = bounds[:, 0] + (bounds[:, 1] - bounds[:, 0]) * unit
    for d, (covariate, (low, high)) in enumerate(zip(model.layout.covariates, bounds, strict=False)):
        if listed := covariate.values or range(len(covariate.labels or ())):
            values = np.array([value for value in listed if low <= value <= high])
            if not len(values):
                raise InvalidInput(f"none of the values of {covariate.name} on the card lies within them", "bounds")
            places[:, d] = values[(unit[:, d] * len(values)).astype(np.int64)]
    return np.unique(places, axis=0)


def _open_places(
    model: Model, context: Context, var: int, candidates: Floats, bounds: Floats, pending: Floats, n: int
) -> Floats:
    """Without copies, those out of bounds, pending ones, and those measured as often as the model allows."""
    taken = pending[:0] if model.layout.trials else pending
    if (variable := model.layout.variables[var]).repeats and not variable.trials:
        own = context.points[context.points[:, col.POINT_VAR] == var, col.POINT_X : col.POINT_X + len(bounds)]
        measured, counts = np.unique(own, axis=0, return_counts=True)
        taken = np.concatenate([taken, measured[counts >= variable.repeats_at(measured)]])
    inside = candidates[((candidates >= bounds[:, 0]) & (candidates <= bounds[:, 1])).all(1)]
    different = np.reshape(list(dict.fromkeys(map(tuple, inside.tolist()))), (-1, len(bounds)))
    left = different[~is_among(different, taken, bounds)]
    if len(left) < n:
        raise InvalidInput(
            f"{len(left)} different candidates are within the bounds and not yet taken, which is too few for {n} "
            "suggestions; give more candidates, or ask for fewer",
            "candidates",
        )
    return np.asarray(left)
