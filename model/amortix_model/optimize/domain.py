"""The user's own bounds and goal, which are part of the context of a model such as `optimize`.

A domain is one row of numbers: 1 to minimize or -1 to maximize, then each covariate's low and high. Both are 0 for
a covariate that is not in use.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from amortix.spec.bounds import same_bounds, snap_one
from amortix.spec.errors import InvalidInput
from amortix.spec.transforms import Transform
from amortix.spec.wire import Goal
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout
from amortix_model.encoding.scaling import HUGE, Frame, Range, Scaler, extent, mean_and_sd
from amortix_model.optimize.knee import knee

SIGNS = {"minimize": 1.0, "maximize": -1.0}
# Bounds any closer than this share of their size leave too few numbers between them.
NARROWEST = 1e-12
# With n observations, the unit of the optimum's value is GAP * (1 + EARLY_GAP / n^2) of their standard deviations.
GAP, EARLY_GAP = 4.0, 24.0
# A known y_opt may lie this many of its units beyond the best observation, and this many short of it.
Y_OPT_RANGE = (-2.0, 0.5)
# With outliers, values are on a log scale from the knee on, and the worst is at most WORST on the network's.
WORST = 8.0
# That scale reaches so many powers of e beyond the worst value, and at least REACH to either side of the best.
BEYOND, REACH = 1.5, 3.0
# The optimum's gap to the best value is on a log scale from this share of the knee. Its compression reaches 60 knees
# on the better side, and a third of one on the other, where only noise can put it.
FINEST_GAP, GAP_COMPRESSION = 1 / 300, (16.0, 10.5, 5.3)
BENT_Y_OPT_RANGE = (-1.0, 0.75)


def make_domain(layout: Layout, bounds: Sequence[Range], sign: float) -> Floats:
    ends = np.zeros((layout.x_size, 2))
    ends[: len(bounds)] = bounds
    return np.concatenate([[sign], ends.ravel() + 0.0])


def bounds_of(domain: Floats) -> list[Range]:
    return [(low, high) for low, high in domain[1:].reshape(-1, 2).tolist() if low < high]


def goal_of(domain: Floats) -> str:
    return "minimize" if domain[0] > 0 else "maximize"


def x_opt(layout: Layout) -> list[int]:
    """The latents that say where the optimum is, one for each covariate."""
    optima = {v.optimum_of: i for i, v in enumerate(layout.variables)}
    return [optima[c.name] for c in layout.covariates if c.name in optima]


def y_opt(layout: Layout) -> int | None:
    """The latent that is the optimum's value."""
    name = layout.variables[layout.data[0]].name
    return next((i for i, v in enumerate(layout.variables) if v.optimum_of == name), None)


def scaler_for(layout: Layout, declared: Transform) -> Scaler | None:
    if not (parts := x_opt(layout)):
        return None
    is_free = any(layout.variables[part].bounds is None for part in parts)
    return (DomainScaler if is_free else OptimumScaler)(layout, declared)


class OptimumScaler(Scaler):
    """For a model of an optimum within declared bounds. A missing value is an evaluation that failed."""

    keeps_missing = True

    def default_goal(self, context: Context) -> str:
        return "minimize" if context.beliefs.domain is None else goal_of(context.beliefs.domain)


class DomainScaler(OptimumScaler):
    """The user's bounds are those of x_opt, and y_opt has none. The network always minimizes, over [-1, 1]."""

    takes_domain = True
    fewest_observations = 3

    def __init__(self, layout: Layout, declared: Transform) -> None:
        super().__init__(layout, declared)
        self._x_opt = x_opt(layout)
        self._y_opt = y_opt(layout)
        layout.is_bounded[self._y_opt] = False

    def fit(self, frame: Frame, points: Floats, observed: Ints, domain: Floats | None) -> None:
        """Values are measured from the best so far, where they matter most. Simulations have no domain."""
        y = self.layout.data[0]
        if domain is None:
            domain = make_domain(self.layout, [(-1.0, 1.0)] * self.layout.x_size, 1.0)[None]
        sign, low, high = domain[:, 0], domain[:, 1::2], domain[:, 2::2]
        frame.x_centre[:] = frame.centre[:, self._x_opt] = low / 2 + high / 2
        frame.x_spread[:] = high / 2 - low / 2
        frame.spread[:, self._x_opt] = np.where(high > low, frame.x_spread, 1.0)
        values = sign[:, None] * points[..., col.POINT_VALUE]
        seen = np.arange(points.shape[1]) < observed[:, None]
        frame.centre[:, y] = frame.centre[:, self._y_opt] = sign * extent(values, seen)[0]
        unit = np.maximum(mean_and_sd(values, seen)[1], 1e-300)
        if frame.compression is None:
            frame.spread[:, y] = sign * unit
            frame.spread[:, self._y_opt] = sign * unit * GAP * (1 + EARLY_GAP / np.maximum(observed, 2) ** 2)
            return
        gaps = np.where(seen, values - (sign * frame.centre[:, y])[:, None], 0.0)
        places = points[..., col.POINT_X :] / np.where(high > low, high - low, np.inf)[:, None]
        unit = knee(gaps, places, seen, unit)
        worst = np.arcsinh(gaps.max(1, initial=0.0) / unit)
        compression = np.maximum(worst / WORST, 1.0), REACH, np.maximum(worst + BEYOND, REACH)
        scales = (y, unit, compression), (self._y_opt, FINEST_GAP * unit, GAP_COMPRESSION)
        for var, finest, (rate, better, worse) in scales:
            frame.spread[:, var] = sign * finest * rate
            frame.compression[:, var, 0] = rate
            frame.compression[:, var, 1] = -np.where(sign > 0, better, worse)
            frame.compression[:, var, 2] = np.where(sign > 0, worse, better)

    def start(self, base: Context, bounds: Sequence[Range] | None, goal: Goal | None) -> Context:
        domain = _read_domain(self.layout, bounds, goal, base.beliefs.domain)
        return empty_within(self.layout, base, domain) if base.beliefs.domain is None else base

    def observed_ranges(self, context: Context) -> list[Range]:
        assert context.beliefs.domain is not None
        return bounds_of(context.beliefs.domain)

    def query_ranges(self, context: Context) -> list[Range]:
        return super().query_ranges(context) if context.beliefs.domain is None else self.observed_ranges(context)

    def bounds_within(self, var: int, domain: Floats) -> Range | None:
        if var not in self._x_opt:
            return None
        bounds = bounds_of(domain)
        if (part := self._x_opt.index(var)) < len(bounds):
            return bounds[part]
        name, last = (self.layout.variables[i].name for i in (var, self._x_opt[len(bounds) - 1]))
        raise InvalidInput(f"there are no bounds for {name}; with these, the last part is {last}", "var")

    def check(self, context: Context) -> None:
        if (var := self._y_opt) not in context.stated:
            return
        assert context.beliefs.domain is not None
        if len(set(context.points[:, col.POINT_VALUE].tolist())) < 2:
            raise InvalidInput("a known y_opt has no scale until two observed values differ; leave it out", "context")
        frame = self.frame(context.points[None], np.array([len(context.points)]), context.beliefs.domain[None])
        ends = BENT_Y_OPT_RANGE if self.takes_outliers else Y_OPT_RANGE
        low, high = sorted(frame.transform(0, var).inverse(np.array(ends)))
        if not low <= snap_one(float(context.beliefs.known[var]), low, high) <= high:
            raise InvalidInput(
                f"with these observations y_opt can be given from {low:.6g} to {high:.6g}; or leave it out", "context"
            )

    def choose_beliefs(
        self, parameters: Floats, stated: Bools, known: Bools, rng: np.random.Generator
    ) -> tuple[Bools, Bools]:
        """Priors are on where the optimum is, mostly on every input at once. It is 0 in the inputs not in use."""
        rows = len(parameters)
        is_x = np.isin(np.arange(parameters.shape[1]), self._x_opt)
        together = rng.random((rows, 1)) < 0.7
        stated = np.where(together, stated[:, self._x_opt[:1]], stated) & is_x
        unused = is_x & (parameters == 0)
        return stated & ~unused, (known & (rng.random((rows, 1)) < 0.3)) | unused


def empty_within(layout: Layout, empty: Context, domain: Floats) -> Context:
    """The parts of x_opt that the bounds leave unused are known to be 0, as they are in training."""
    inputs = len(bounds_of(domain))
    known = empty.beliefs.known.copy()
    known[x_opt(layout)[inputs:]] = 0.0
    return Context.of(empty.points, replace(empty.beliefs, known=known, domain=domain), frozenset(), inputs)


def _read_domain(layout: Layout, bounds: Sequence[Range] | None, goal: Goal | None, stored: Floats | None) -> Floats:
    """`stored` is the domain of the context that is being extended."""
    if goal is not None and not (isinstance(goal, str) and goal in SIGNS):
        raise InvalidInput('use "minimize" or "maximize"', "goal")
    if stored is not None:
        if goal not in (None, goal_of(stored)):
            raise InvalidInput(f"the stored context is to {goal_of(stored)}; send its tokens with the new goal", "goal")
        if bounds is not None and list(bounds) != (known := bounds_of(stored)) and not same_bounds(bounds, known):
            raise InvalidInput("the stored context has other bounds; send its tokens with the new ones", "bounds")
        return stored
    if not bounds or len(bounds) > layout.x_size:
        raise InvalidInput(
            f"give bounds for 1 to {layout.x_size} inputs, one [low, high] each, such as [[0, 1], [-5, 5]]", "bounds"
        )
    for d, (low, high) in enumerate(bounds):
        if not (-HUGE <= low < high <= HUGE and high - low > max(NARROWEST * abs(low), 1 / HUGE)):
            raise InvalidInput(
                f"[{low:.15g}, {high:.15g}] does not work; give low then high, clearly apart and within {HUGE:g} of 0",
                f"bounds[{d}]",
            )
    return make_domain(layout, bounds, SIGNS[goal or "minimize"])
