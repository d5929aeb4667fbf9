"""Observations that need neither a correction nor a refusal, read many at a time. `TokenParts` reads the rest."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from types import NoneType

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix.spec.wire import Location, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.encoding.scaling import Range
from amortix_model.encoding.token_parts import TokenParts


class PlainCells:
    """Each method gives a point for every cell, and which of them are plain."""

    def __init__(self, parts: TokenParts) -> None:
        self.layout = layout = parts.layout
        self._low, self._high = np.where(layout.is_data, np.array(parts.accepted).T, np.nan)
        self._low[layout.is_categorical] = np.nan

    def of_tokens(self, tokens: Sequence[Token], ranges: Sequence[Range]) -> tuple[Floats, Bools]:
        layout = self.layout
        var = np.array(
            [layout.index.get(t.var, -1) if t.prior is None and t.rows is None and not t.vars else -1 for t in tokens]
        )
        places = [token.x for token in tokens]
        values = _numbers([token.value for token in tokens])
        is_legal = self._takes(var, values)
        for own in np.unique(var[(layout.is_categorical & layout.is_data)[var]]).tolist():
            chosen = np.flatnonzero(var == own)
            values[chosen] = _numbers([tokens[i].value for i in chosen.tolist()], layout.variables[own].labels)
            is_legal[chosen] = ~np.isnan(values[chosen])
        x = self._covariates(places) if ranges else np.zeros((len(tokens), 1))
        points, is_within = self._points(var, values, x, ranges)
        has_place = np.array([place is not None for place in places])
        return points, is_legal & is_within & (var >= 0) & (has_place == layout.is_placed[var])

    def of_rows(
        self, rows: Mapping[str, Sequence[object]], names: Sequence[str], ranges: Sequence[Range]
    ) -> tuple[Floats, Bools]:
        """The columns of these `names`, one after another. A missing value is plain, and NaN."""
        layout = self.layout
        count = len(rows[names[0]])
        var = np.repeat([layout.index[name] for name in names], count)
        columns = [_numbers(rows.get(c.name, [None] * count), c.labels or ()) for c in layout.covariates]
        x = np.tile(np.transpose(columns or [np.zeros(count)]), (len(names), 1))
        values = np.concatenate([_numbers(rows[name], layout.variables[layout.index[name]].labels) for name in names])
        is_null = np.isnan(values)
        is_legal = np.where(layout.is_categorical[var], ~is_null, self._takes(var, values))
        if is_null.any():
            cells = chain.from_iterable(rows[name] for name in names)
            is_null = np.fromiter(map(operator.is_, cells, repeat(None)), bool, len(var))
            values[is_null & layout.nan_is_outcome[var]] = NO_VALUE
        points, is_within = self._points(var, values, x, ranges)
        return points, ((is_legal | is_null) & is_within) | (is_null & ~layout.nan_is_outcome[var])

    def _covariates(self, places: Sequence[Location]) -> Floats:
        size = self.layout.x_size
        listed = [x if type(x) is list and len(x) == size else [x if size == 1 else None] * size for x in places]
        columns = zip(zip(*listed, strict=True), self.layout.covariates, strict=True)
        return np.transpose([_numbers(column, covariate.labels or ()) for column, covariate in columns])

    def _takes(self, var: Ints, numbers: Floats) -> Bools:
        is_within = (self._low[var] <= numbers) & (numbers <= self._high[var])
        return np.asarray(is_within & (~self.layout.is_count[var] | (numbers == np.floor(numbers))))

    def _points(self, var: Ints, values: Floats, x: Floats, ranges: Sequence[Range]) -> tuple[Floats, Bools]:
        """With whether each lies within the ranges."""
        points = np.zeros((len(var), self.layout.point_size))
        points[:, col.POINT_VAR] = var
        points[:, col.POINT_VALUE] = values
        if not ranges:
            return points, np.ones(len(var), bool)
        low, high = np.transpose(ranges)
        placed = self.layout.is_placed[var]
        points[:, col.POINT_X :] = np.where(placed[:, None], x, 0.0)
        return points, ~placed | ((low <= x) & (x <= high)).all(1)


def _numbers(values: Sequence[object], labels: Sequence[str] = ()) -> Floats:
    """NaN for whatever is no number or, if there are `labels`, none of those."""
    if labels:
        positions: dict[object, float] = {label: place for place, label in enumerate(labels)}
        return np.fromiter(map(positions.get, values, repeat(math.nan)), np.float64, len(values))
    if not set(map(type, values)) <= {float, NoneType}:
        values = [value if type(value) is float else None for value in values]
    return np.array(values, np.float64)
