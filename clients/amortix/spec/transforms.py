"""A variable's way from the user's units to the network's scale, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from amortix.spec.arrays import Floats
from amortix.spec.errors import named
from amortix.spec.scores import MOST_SCORE, Scores, scores_of, special
from amortix.spec.variables import Bounds, Variable

# One number, or an array of `xp`'s kind that broadcasts against the values.
Array = Any


class Declared(Struct, frozen=True, gc=False):
    """Which of some `tables` gives each variable's normal score, or -1 for none, and its prior's loc and scale."""

    tables: tuple[Scores, ...]
    table: Array
    loc: Array
    scale: Array

    @staticmethod
    def of_all(each: Sequence[Declared | None]) -> Declared | None:
        tables = tuple(dict.fromkeys(one.tables[0] for one in each if one))
        rows = [(tables.index(one.tables[0]), one.loc, one.scale) if one else (-1, 0.0, 1.0) for one in each]
        return Declared(tables, *map(np.array, zip(*rows, strict=True))) if tables else None

    def __getitem__(self, index: Any) -> Declared | None:
        table = self.table[index]
        return Declared(self.tables, table, self.loc[index], self.scale[index]) if (table >= 0).any() else None

    def forward(self, values: Array, others: Array) -> Array:
        scores = self._each(lambda table: table.forward, (values - self.loc) / self.scale)
        return np.where(self.table >= 0, scores.clip(-MOST_SCORE, MOST_SCORE), others)

    def inverse(self, scores: Array, others: Array) -> Array:
        values = self._each(lambda table: table.inverse, np.clip(scores, -MOST_SCORE, MOST_SCORE))
        return np.where(self.table >= 0, self.loc + self.scale * values, others)

    def log_slope(self, values: Array, others: Array) -> Array:
        slopes = self._each(lambda table: table.log_slope, (values - self.loc) / self.scale)
        return np.where(self.table >= 0, slopes - np.log(self.scale), others)

    def _each(self, function: Callable[[Scores], Callable[[Floats], Floats]], numbers: Array) -> Floats:
        """One call for each table, however many variables share it."""
        used = np.flatnonzero(np.bincount(np.ravel(self.table) + 1)).tolist()
        if len(used) == 1:
            return np.asarray(function(self.tables[used[0] - 1])(np.asarray(numbers, np.float64)))
        numbers, table = np.broadcast_arrays(numbers, self.table)
        result = np.zeros(numbers.shape)
        for number in filter(None, used):
            own = table == number - 1
            result[own] = function(self.tables[number - 1])(numbers[own])
        return result


class Warp(Struct, frozen=True, gc=False):
    """The declared scale: linear, log, for a count log(1 + n), or the normal score under a declared prior.

    With arrays for fields, it is many variables'.
    """

    is_log: Array
    is_count: Array
    lowest: Array
    highest: Array
    any_log: bool = True  # False skips the logarithms
    xp: Any = np  # or torch, where no prior is declared
    declared: Declared | None = None

    @staticmethod
    def of(variable: Variable) -> Warp:
        is_log = variable.scale == "log" and not variable.labels
        is_count = variable.type == "count"
        if variable.prior:
            with named(variable.name):
                table, loc, scale = scores_of(variable.marginal)
            low, high = (loc + scale * end for end in table.within(MOST_SCORE))
            return Warp(False, is_count, low, high, False, np, Declared((table,), 0, loc, scale))
        lowest, highest = (0.0 if is_count else -math.inf), math.inf
        if variable.role != "data" and variable.bounds:
            lowest, highest = variable.bounds
        return Warp(is_log, is_count, lowest, highest, is_log)

    @staticmethod
    def of_all(variables: Sequence[Variable]) -> Warp:
        each = [Warp.of(variable) for variable in variables]
        rows = [(w.is_log, w.is_count, w.lowest, w.highest) for w in each]
        is_log, is_count, lowest, highest = map(np.array, zip(*rows, strict=True))
        return Warp(
            is_log, is_count, lowest, highest, bool(is_log.any()), np, Declared.of_all([w.declared for w in each])
        )

    def __getitem__(self, index: Any) -> Warp:
        fields = self.is_log[index], self.is_count[index], self.lowest[index], self.highest[index]
        return Warp(*fields, self.any_log, np, self.declared and self.declared[index])

    @property
    def is_declared(self) -> Array:
        return np.asarray(self.declared.table) >= 0 if self.declared else np.zeros(np.shape(self.is_log), bool)

    def forward(self, values: Array) -> Array:
        """What has no log is -inf. A score stays within the model's range."""
        xp = self.xp
        warped = values
        if self.any_log:
            with np.errstate(divide="ignore"):
                warped = xp.where(self.is_log, xp.log(xp.clip(values + self.is_count, 0.0, None)), values)
        return self.declared.forward(values, warped) if self.declared else warped

    def inverse(self, warped: Array) -> Array:
        xp = self.xp
        values = warped
        if self.any_log:
            values = xp.where(self.is_log, xp.exp(xp.clip(warped, None, 700.0)) - 1.0 * self.is_count, warped)
        return self.declared.inverse(warped, values) if self.declared else values

    def log_slope(self, values: Floats) -> Floats:
        """The log of d warped / d value."""
        slopes = -np.where(self.is_log, self.forward(values), 0.0) if self.any_log else np.zeros(np.shape(values))
        return np.asarray(self.declared.log_slope(values, slopes) if self.declared else slopes)

    def to_user(self, warped: Array) -> Array:
        """As legal values: whole where they count, and within a parameter's bounds."""
        values = self.inverse(warped)
        return self.xp.clip(
            self.xp.where(self.is_count, self.xp.floor(values + 0.5), values), self.lowest, self.highest
        )

    def cell(self, values: Array) -> tuple[Array, Array]:
        """The stretch that gives each value: a single point, except for counts."""
        margin = 0.5 * self.is_count
        return self.forward(values - margin), self.forward(values + margin)

    def ends(self) -> tuple[Array, Array]:
        """The stretch that the bounds enclose."""
        low, high = self.cell(self.lowest)[0], self.cell(self.highest)[1]
        if self.declared:
            return np.where(self.is_declared, -MOST_SCORE, low), np.where(self.is_declared, MOST_SCORE, high)
        return low, high


class Transform(Struct, frozen=True, gc=False):
    """z = (warped value - centre) / spread. Bounds go to -1 and 1, as do the scores -6 and 6.

    A label's position stays as it is. A `compression` (rate, low, high) draws in values far from the centre: z becomes
    asinh(rate z) / rate. Where that asinh passes `low` or `high` it goes on straight, so that tails stay light.
    """

    warp: Warp
    centre: Array
    spread: Array
    compression: Array = None  # [..., 3]; a rate of 0 is no compression

    @staticmethod
    def of(variable: Variable, scaling: tuple[float, float] = (0.0, 1.0)) -> Transform:
        """`scaling` is the centre and spread, where no bounds decide them."""
        warp = Warp.of(variable)
        if variable.role == "data" or not (variable.bounds or variable.prior):
            return Transform(warp, *scaling)
        low, high = map(float, warp.ends())
        return Transform(warp, (high + low) / 2, (high - low) / 2)

    @staticmethod
    def of_all(variables: Sequence[Variable], scaling: Mapping[str, tuple[float, float]]) -> Transform:
        each = [Transform.of(variable, scaling.get(variable.name, (0.0, 1.0))) for variable in variables]
        centre, spread = np.array([(t.centre, t.spread) for t in each], np.float64).T.copy()
        return Transform(Warp.of_all(variables), centre, spread)

    def __getitem__(self, index: Any) -> Transform:
        return Transform(
            self.warp[index], self.centre[index], self.spread[index], compression_of(self.compression, index)
        )

    def upright(self) -> Transform:
        """Without the mirroring of a negative spread."""
        return Transform(self.warp, self.centre, np.abs(self.spread), self.compression)

    def forward(self, values: Array) -> Array:
        return self._scaled(self.warp.forward(values))

    def inverse(self, z: Array) -> Array:
        """Neither rounded nor held within the bounds."""
        return self.warp.inverse(self._unscaled(z))

    def to_user(self, z: Array) -> Array:
        return self.warp.to_user(self._unscaled(z))

    def cell(self, values: Array) -> tuple[Array, Array]:
        low, high = self.warp.cell(values)
        return self._scaled(low), self._scaled(high)

    def rounded(self, z: Array) -> Array:
        """The z of the nearest count."""
        if self.warp.declared:
            return self.forward(self.to_user(z))
        return self.forward(self.warp.xp.floor(self.warp.xp.clip(self.inverse(z), 0.0, None) + 0.5))

    def log_jacobian(self, values: Floats) -> Floats:
        """The log of dz / d value."""
        spread = self.spread
        if self.compression is not None:
            rate, low, high = self._compression()
            spread = spread * np.cosh(np.clip(rate * self.forward(values), low, high))
        return np.asarray(self.warp.log_slope(values) - np.log(spread))

    def as_affine(self) -> tuple[Array, Array]:
        """A value is origin + unit * t, where t is z, or exp(spread * z) on a log scale. Moments are taken of t."""
        is_log = self.warp.is_log
        unit = np.where(is_log, np.exp(self.centre * is_log), self.spread)
        return np.where(is_log, -1.0 * self.warp.is_count, self.centre), unit

    def _scaled(self, warped: Array) -> Array:
        z = (warped - self.centre) / self.spread
        if self.compression is None:
            return z
        rate, low, high = self._compression()
        with np.errstate(all="ignore"):
            within = np.clip(rate * z, np.sinh(low), np.sinh(high))
            return np.where(rate == 0, z, (np.arcsinh(within) + (rate * z - within) / np.hypot(1, within)) / rate)

    def _unscaled(self, z: Array) -> Array:
        if self.compression is not None:
            rate, low, high = self._compression()
            with np.errstate(all="ignore"):
                within = np.clip(rate * z, low, high)
                z = np.where(rate == 0, z, (np.sinh(within) + (rate * z - within) * np.cosh(within)) / rate)
        return self.centre + self.spread * z

    def _compression(self) -> tuple[Array, Array, Array]:
        """With a rate whose sign undoes the mirroring."""
        return self.compression[..., 0] * np.sign(self.spread), self.compression[..., 1], self.compression[..., 2]


def compression_of(every: Array, index: Any) -> Array:
    """Some of them, or None if those are all 0."""
    return None if every is None or not every[index].any() else every[index]


def range_of(variable: Variable, score: float = MOST_SCORE) -> Bounds | None:
    """Its bounds, or the values that have up to this score under its declared prior."""
    if not variable.prior:
        return variable.bounds
    table, loc, scale = scores_of(variable.marginal)
    low, high = table.within(score)
    return loc + scale * low, loc + scale * high


def from_place(variable: Variable, places: Floats) -> Floats:
    """The values that lie so far along the variable's range, on its scale."""
    if variable.labels:
        return np.floor(places * len(variable.labels))
    warp = Warp.of(variable)
    low, high = warp.ends()
    return np.asarray(warp.to_user(low + (high - low) * places))


def from_unit(variable: Variable, unit: Floats) -> Floats:
    """The default prior's quantiles."""
    return from_place(variable, 0.5 + special().ndtri(unit) / (2 * MOST_SCORE) if variable.prior else unit)


def to_unit(variable: Variable, values: Floats, rng: np.random.Generator | None = None) -> Floats:
    """The default prior's CDF: without a declared one, where values lie between their bounds.

    With `rng`, counts and labels are spread over their cells, so that draws from the default prior become uniform.
    """
    jitter = 0.5 if rng is None else rng.random(len(values))
    if variable.labels:
        return (values + jitter) / len(variable.labels)
    warp = Warp.of(variable)
    low, high = warp.ends()
    start, end = (warp.forward(values),) * 2 if rng is None else warp.cell(values)
    if variable.prior:
        if rng is not None:
            # The values at the ends of the range stand for all beyond them, which rounding may have merged.
            lowest, highest = warp.inverse(np.array([low, high]))
            start, end = np.where(values <= lowest, low, start), np.where(values >= highest, high, end)
        low = 0.0
        high = 1.0
        start = special().ndtr(start)
        end = special().ndtr(end)
    return np.asarray((start + (end - start) * jitter - low) / (high - low))
