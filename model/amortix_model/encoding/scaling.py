"""Each context's transform of values and covariates: the declared one, or one that its observations set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.transforms import Transform, Warp, compression_of
from amortix.spec.wire import Goal
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.cycles import Cycles
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout

# Covariates without bounds may be asked about this many ranges beyond the observed ones.
EXTRAPOLATION = 0.5
# Equal values carry no scale of their own, so they get this share of their size.
CONSTANT_SPREAD = 0.01
# Magnitudes that leave room for sums and squares in float64.
HUGE = 1e150

Range = tuple[float, float]


@dataclass(frozen=True)
class Frame:
    """Each row's centres and spreads. A negative spread mirrors its variable."""

    warp: Warp
    centre: Floats  # [rows, variables]
    spread: Floats
    x_centre: Floats  # [rows, covariates]
    x_spread: Floats  # 0 where a covariate is constant or absent
    cycles: Floats  # [rows, numbers]: the fit of trend and cycles, if the network is told one
    compression: Floats | None = None  # [rows, variables, 3], for a model that takes outliers

    def transform(self, row: Any, var: Any) -> Transform:
        return Transform(
            self.warp[var], self.centre[row, var], self.spread[row, var], compression_of(self.compression, (row, var))
        )

    def places(self, points: Floats, whole: bool = False) -> Floats:
        """The covariates of points [rows, n, columns], on the network's scale."""
        spread = np.where(self.x_spread > 0, self.x_spread, np.inf)[:, None]
        x = points[..., col.POINT_X :] - self.x_centre[:, None]
        return (np.rint(x) if whole else x) / spread

    def __getitem__(self, rows: Ints) -> Frame:
        return Frame(self.warp, *(part[rows] for part in self._parts))

    @property
    def _parts(self) -> list[Floats]:
        always = [self.centre, self.spread, self.x_centre, self.x_spread, self.cycles]
        return always if self.compression is None else [*always, self.compression]

    def pack(self) -> Floats:
        return np.concatenate([part.reshape(len(part), -1) for part in self._parts], 1)


class Scaler:
    """Sets the ranges that a declaration leaves open. This one takes them from the observations.

    A plugin's subclass may take them from a domain: the bounds and goal that a user states with the context.
    """

    takes_domain = False
    # Whether a context remembers the places of its missing values.
    keeps_missing = False
    # The observations that it takes to set a scale, if the model's limits do not say.
    fewest_observations = 0
    # On the network's scale, no place that training saw lies further out.
    farthest = 1 + 2 * EXTRAPOLATION

    def __init__(self, layout: Layout, declared: Transform) -> None:
        self.layout = layout
        self.declared = declared
        self.x_ranges = [c.bounds or (-HUGE, HUGE) for c in layout.covariates]
        ranges = np.array([c.bounds or (0.0, 0.0) for c in layout.covariates] or [(0.0, 0.0)])
        self._fixed = [declared.centre, declared.spread, ranges.mean(1), (ranges[:, 1] - ranges[:, 0]) / 2]
        self.cycles = Cycles(layout.x_size) if layout.cycles else None
        self._fixed.append(np.zeros(self.cycles.ends[-1] if self.cycles else 0))
        self.takes_outliers = any(v.outliers for v in layout.variables)
        if self.takes_outliers:
            self._fixed.append(np.zeros((len(layout.variables), 3)))
        ends = pairwise(accumulate((fixed.size for fixed in self._fixed), initial=0))
        self._packed = [(slice(*own), fixed.shape) for own, fixed in zip(ends, self._fixed, strict=True)]
        self._free_x = [d for d, c in enumerate(layout.covariates) if c.bounds is None]
        self._free_values = [i for i, v in enumerate(layout.variables) if v.any_units]
        self.from_context = bool(self._free_x or self._free_values or self.cycles)

    def frame(self, points: Floats, observed: Ints, domain: Floats | None = None) -> Frame:
        """Of rows [rows, points, columns] whose first `observed` points are the context."""
        frame = Frame(self.declared.warp, *(fixed[None].repeat(len(points), 0) for fixed in self._fixed))
        if self.from_context:
            self.fit(frame, points, observed, domain)
        if self.cycles:
            points = points[:, : observed.max()]
            y = frame.transform(np.arange(len(points))[:, None], 0).forward(points[..., col.POINT_VALUE])
            seen = np.arange(points.shape[1]) < observed[:, None]
            frame.cycles[:] = self.cycles.fit(frame.places(points), y, seen)
        return frame

    def unpack(self, packed: Floats) -> Frame:
        return Frame(
            self.declared.warp, *(packed[:, part].reshape(len(packed), *shape) for part, shape in self._packed)
        )

    def fit(self, frame: Frame, points: Floats, observed: Ints, domain: Floats | None) -> None:
        """Fills in what the declaration leaves open."""
        var = points[..., col.POINT_VAR].astype(np.int64)
        seen = np.arange(points.shape[1]) < observed[:, None]
        for i in self._free_values:
            warped = frame.warp[i].forward(points[..., col.POINT_VALUE])
            frame.centre[:, i], frame.spread[:, i] = mean_and_sd(warped, seen & (var == i))
        for d in self._free_x:
            low, high = extent(points[..., col.POINT_X + d], seen & self.layout.is_placed[var])
            frame.x_centre[:, d] = low / 2 + high / 2
            frame.x_spread[:, d] = high / 2 - low / 2

    def start(self, base: Context, bounds: Sequence[Range] | None, goal: Goal | None) -> Context:
        """The context that a request's tokens extend, with the domain that it states."""
        for field, given in (("bounds", bounds), ("goal", goal)):
            if given is not None:
                raise InvalidInput(f"this model takes {field} only when it is asked to suggest; leave it out", field)
        return base

    def observed_ranges(self, context: Context) -> list[Range]:
        """Where observations may lie."""
        return self.x_ranges

    def query_ranges(self, context: Context) -> list[Range]:
        if not self.from_context:
            return self.x_ranges
        placed = context.points[self.layout.is_placed[context.points[:, col.POINT_VAR].astype(np.int64)]]
        ranges = []
        for covariate, x in zip(self.layout.covariates, placed[:, col.POINT_X :].T, strict=False):
            low, high = ends_of(x)
            margin = (EXTRAPOLATION + 1e-9) * (high - low)
            ranges.append(covariate.bounds or (low - margin, high + margin))
        return ranges

    def bounds_within(self, var: int, domain: Floats) -> Range | None:
        """A variable's bounds, if the domain sets them. It raises for a variable that the domain leaves out."""
        return None

    def check(self, context: Context) -> None:
        """Refuses a whole context that cannot be scaled."""

    def default_goal(self, context: Context) -> str | None:
        """For a suggestion that states none."""
        return None

    def choose_beliefs(
        self, parameters: Floats, stated: Bools, known: Bools, rng: np.random.Generator
    ) -> tuple[Bools, Bools]:
        """Which latents of simulated rows get a prior, and which are known, given the usual choice."""
        return stated, known


def ends_of(x: Floats) -> Range:
    return (float(x.min()), float(x.max())) if len(x) else (0.0, 0.0)


def extent(values: Floats, chosen: Bools) -> tuple[Floats, Floats]:
    some = chosen.any(1)
    low = values.min(1, where=chosen, initial=np.inf)
    high = values.max(1, where=chosen, initial=-np.inf)
    return np.where(some, low, 0.0), np.where(some, high, 0.0)


def mean_and_sd(values: Floats, chosen: Bools) -> tuple[Floats, Floats]:
    # Worked out within the range, so that neither tiny nor huge units overflow when squared.
    low, high = extent(values, chosen)
    constant = high == low
    width = np.where(constant, 1.0, high - low)
    unit = np.where(chosen, values - low[:, None], 0.0) / width[:, None]
    count = np.maximum(chosen.sum(1), 1)
    mean = unit.sum(1) / count
    sd = np.sqrt((chosen * (unit - mean[:, None]) ** 2).sum(1) / count)
    fallback = CONSTANT_SPREAD * np.where(low == 0, 1.0, np.abs(low))
    return low + width * mean, np.where(constant, fallback, width * sd)
