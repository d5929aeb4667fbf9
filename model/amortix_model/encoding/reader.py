"""Tokens and queries as users send them, checked against what a model was trained for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import UNSET

from amortix.spec.cards import Limits
from amortix.spec.declarations import MOST_POINTS, listed
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import LatentPrior
from amortix.spec.rows import check_row_count, place_of_row
from amortix.spec.variables import MOST_TRIALS
from amortix.spec.wire import Goal, Location, Query, Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.arrival import arrival_of
from amortix_model.encoding.calendar import with_periods
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Beliefs, Context
from amortix_model.encoding.layout import Bools, Floats
from amortix_model.encoding.pairing import check_tables_overlap
from amortix_model.encoding.places import check_places, trained_values
from amortix_model.encoding.plain_cells import PlainCells
from amortix_model.encoding.row_numbers import number_context, number_queries, number_targets
from amortix_model.encoding.scaling import Range
from amortix_model.encoding.token_beliefs import believe, believe_jointly, claim
from amortix_model.encoding.token_parts import TokenParts, check_at, read_covariate

MOST_FAILED = 1000
# From so many observations on, it pays to read them as arrays.
MANY_CELLS = 24

# Where a token came from: its position in the list and, if it is a cell of a `rows` token, its row.
Origin = tuple[int, int | None]


class Reader:
    def __init__(self, codec: Codec, limits: Limits) -> None:
        self.parts = TokenParts(codec)
        self.layout = layout = codec.layout
        self.scaler = codec.scaler
        self.limits = limits
        # With a domain or optional covariates, what a token may hold depends on its context.
        is_fixed = not self.scaler.takes_domain and not any(c.optional for c in layout.covariates)
        self._plain = PlainCells(self.parts) if is_fixed else None
        self._settings = frozenset(layout.parameters) - {*layout.latents, *layout.covers.values()}
        names = [*(c.name for c in layout.covariates), *(layout.variables[var].name for var in layout.data)]
        self._column_names = dict.fromkeys(names)
        self._has_places = any(v.repeats for v in layout.variables) or any(c.values for c in layout.covariates)
        priors = {var: LatentPrior.default(layout.variables[var]) for var in layout.latents}
        defaults = Beliefs.of(layout, np.full(len(layout.variables), np.nan), priors)
        self.empty = Context.of(np.zeros((0, layout.point_size)), defaults, frozenset(), 0)

    def context(
        self,
        tokens: Sequence[Token],
        base: Context | None = None,
        bounds: Sequence[Range] | None = None,
        goal: Goal | None = None,
    ) -> Context:
        base = self.scaler.start(base or self.empty, bounds, goal)
        beliefs = base.beliefs
        stated = set(base.stated)
        inputs = base.inputs
        missing = base.missing
        ranges = self.scaler.observed_ranges(base)
        failed = list(base.failed)
        rows = []
        blocks: list[Floats] = []
        for origin, token in self._cells(tokens, "context", self._plain, ranges, blocks):
            try:
                if token.vars is not None:
                    beliefs = believe_jointly(self.parts, base, beliefs, stated, token)
                    continue
                var = self.parts.index(token.var, base)
                variable = self.layout.variables[var]
                if variable.role != "data":
                    claim(stated, var, token.var, "var")
                    beliefs = believe(self.parts, self.limits, beliefs, var, token)
                elif token.prior is not None:
                    raise InvalidInput(f"{token.var} is data, which takes a value; priors are for latents", "prior")
                elif token.value is None and not variable.nan_is_outcome:
                    missing += 1
                    if self.scaler.keeps_missing and token.x is not None:
                        # Only a place that could be suggested is worth remembering.
                        with suppress(InvalidInput):
                            x, given = self.parts.location(variable, token.x, inputs, ranges)
                            failed.append(tuple(map(float, x[:given])))
                else:
                    value = self.parts.value(var, token.value)
                    x, inputs = self.parts.location(variable, token.x, inputs, ranges)
                    rows.append((var, value, _row_number(*origin), *x))
            except InvalidInput as error:
                raise _at("context", origin, token, error) from None
        points = np.concatenate([base.points, self._points(rows), *blocks])
        if blocks and (is_missing := np.isnan(points[:, col.POINT_VALUE])).any():
            missing += int(is_missing.sum())
            points = points[~is_missing]
        self._check_complete(len(points), stated)
        if blocks and self.layout.is_placed[points[:, col.POINT_VAR].astype(np.int64)].any():
            inputs = len(self.layout.covariates)
        turns = arrival_of(self.layout, base, points) if self.layout.long_tables else None
        if len(base.points):
            # Earlier rows keep apart from the new ones, and what came loose is paired afresh.
            earlier = points[: len(base.points), col.POINT_ROW]
            earlier[:] = np.where(base.is_loose | (earlier == 0), 0, _row_number(len(tokens), earlier))
        if self._has_places:
            check_places(self.layout, points[:0], points, "context")
        if len(failed) > MOST_FAILED:
            raise InvalidInput(f"{len(failed)} failed evaluations are too many; send up to {MOST_FAILED}", "context")
        if self.layout.covers:
            beliefs = beliefs.knowing(with_periods(self.layout, points, beliefs.known, stated))
        loose = number_context(self.layout, points)
        if self.layout.trials:
            check_tables_overlap(self.layout, tokens)
            check_row_count(int(points[:, col.POINT_ROW].max(initial=0)), self.layout.trials, "context")
        context = Context.of(points, beliefs, frozenset(stated), inputs, missing, tuple(failed), loose, turns)
        self.scaler.check(context)
        return context

    def queries(self, queries: Sequence[Query], context: Context) -> Floats:
        """Queries as points, whose values mean nothing."""
        if not queries:
            raise InvalidInput(f'ask for something, such as {{"var": "{self.layout.variables[-1].name}"}}', "queries")
        ranges = self.scaler.query_ranges(context)
        rows = []
        for position, query in enumerate(queries):
            try:
                var = self.parts.index(query.var, context)
                variable = self.layout.variables[var]
                rows.append((var, 1.0, 0, *self.parts.location(variable, query.x, context.inputs, ranges)[0]))
                if query.at:
                    check_at(variable, query.at, self.parts.bounds_within(var, context.beliefs.domain))
            except InvalidInput as error:
                if error.field == "x" and " from " in error.message and ranges != self.scaler.observed_ranges(context):
                    error.message += ", as this model reaches no further from the observations"
                raise _within(f"queries[{position}]", error) from None
        points = self._asked(rows, context, "queries")
        number_queries(self.layout, context.points, points)
        return points

    def targets(self, targets: Sequence[Token], context: Context) -> Floats:
        if not targets:
            raise InvalidInput("give at least one token with a value", "targets")
        ranges = self.scaler.query_ranges(context)
        rows = []
        taken = {var for var in self.layout.parameters if not math.isnan(context.beliefs.known[var])}
        for origin, target in self._cells(targets, "targets", None, ranges, []):
            try:
                var = self.parts.index(target.var, context)
                variable = self.layout.variables[var]
                if target.prior is not None:
                    raise InvalidInput("a target takes a value; priors belong in the context", "prior")
                if var in taken:
                    raise InvalidInput(f"{target.var} has a value already, so it has no density; leave it out", "var")
                if variable.role != "data":
                    taken.add(var)
                value = self.parts.value(var, target.value, context.beliefs.domain)
                x, _ = self.parts.location(variable, target.x, context.inputs, ranges)
                rows.append((var, value, _row_number(*origin), *x))
            except InvalidInput as error:
                raise _at("targets", origin, target, error) from None
        points = self._asked(rows, context, "targets")
        number_targets(self.layout, context.points, points)
        return points

    def places(self, var: int, places: Sequence[Location], context: Context, inputs: int, field: str) -> Floats:
        """[count, inputs]: where `var` might be measured."""
        ranges = self.scaler.query_ranges(context)
        variable = self.layout.variables[var]
        rows = []
        for position, place in enumerate(places):
            try:
                rows.append(self.parts.location(variable, place, inputs, ranges)[0][:inputs])
            except InvalidInput as error:
                raise InvalidInput(error.message, f"{field}[{position}]") from None
        found = np.array(rows, np.float64).reshape(len(rows), inputs)
        for x, covariate in zip(found.T, self.layout.covariates, strict=False):
            if covariate.values:
                x[:] = trained_values(covariate, x, field)
        return found

    def _cells(
        self,
        tokens: Sequence[Token],
        field: str,
        plain: PlainCells | None,
        ranges: Sequence[Range],
        blocks: list[Floats],
    ) -> Iterator[tuple[Origin, Token]]:
        """The tokens, with each `rows` token as one for each of its values. Those that are `plain` go to `blocks`."""
        left: Iterable[int] = range(len(tokens))
        if plain and len(tokens) >= MANY_CELLS:
            left = _sift(*plain.of_tokens(tokens, ranges), blocks)
        cells = 0
        for position in left:
            token = tokens[position]
            if token.rows is None:
                yield (position, None), token
                continue
            most = self.limits.max_observations
            if self.layout.trials or most > MOST_TRIALS:
                count = max(map(len, token.rows.values()), default=0)
                check_row_count(count, self.layout.trials or MOST_TRIALS, f"{field}[{position}].rows")
            cells += sum(map(len, token.rows.values()))
            if cells > (room := max(MOST_POINTS, 2 * most * (1 + len(self.layout.covariates)))):
                message = f"the rows have over {room} cells; this model takes up to {most} observations"
                raise InvalidInput(message, field, "over_limit")
            try:
                names = self._columns(token)
                count = len(token.rows[names[0]])
                others: Iterable[int] = range(len(names) * count)
                if plain and len(names) * count >= MANY_CELLS:
                    points, is_plain = plain.of_rows(token.rows, names, ranges)
                    points[:, col.POINT_ROW] = _row_number(position, np.arange(len(points)) % count)
                    others = _sift(points, is_plain, blocks)
                for cell in others:
                    column, i = divmod(cell, count)
                    variable = self.layout.variables[self.layout.index[names[column]]]
                    value = token.rows[variable.name][i]
                    is_placed = value is not None or self.scaler.keeps_missing or variable.nan_is_outcome
                    x = place_of_row(variable, token.rows, i) if is_placed else None
                    for covariate, given, within in zip(variable.covariates, x or (), ranges, strict=False):
                        if variable.trials:  # So that a refusal names the condition's own column.
                            read_covariate(covariate, given, within, f"rows.{covariate.name}[{i}]")
                    yield (position, i), Token(variable.name, x, value)
            except InvalidInput as error:
                raise _within(f"{field}[{position}]", error) from None

    def _columns(self, token: Token) -> list[str]:
        """The data variables of a `rows` token, as they were declared."""
        rows = token.rows or {}
        if token.var or token.x is not None or token.value is not UNSET or token.prior or token.vars:
            raise InvalidInput("rows are a token of their own; leave var, x, value and prior out", "rows")
        if unknown := [name for name in rows if name not in self._column_names]:
            raise InvalidInput(f"{unknown[0][:80]!r} is no data or covariate; use {listed(self._column_names)}", "rows")
        if len(lengths := set(map(len, rows.values()))) > 1:
            message = f"the columns have {min(lengths)} to {max(lengths)} entries; fill the short ones with null"
            raise InvalidInput(message, "rows")
        if not (given := [name for name in rows if name in self.layout.index]):
            raise InvalidInput(
                f"give a column of data, such as {self.layout.variables[self.layout.data[0]].name}", "rows"
            )
        return sorted(given, key=self.layout.index.__getitem__)

    def _asked(self, rows: Sequence[Sequence[float]], context: Context, field: str) -> Floats:
        points = self._points(rows)
        if self._has_places and self.layout.is_data[points[:, col.POINT_VAR].astype(np.int64)].any():
            check_places(self.layout, context.points, points, field)
        return points

    def _points(self, rows: Sequence[Sequence[float]]) -> Floats:
        return np.array(rows, np.float64).reshape(len(rows), self.layout.point_size)

    def _check_complete(self, observations: int, stated: set[int]) -> None:
        if self.layout.trials:
            check_row_count(-(-observations // len(self.layout.data)), self.layout.trials, "context")
        least, most = self.limits.min_observations, self.limits.max_observations
        if not least <= observations <= most:
            raise InvalidInput(f"there are {observations} observations; this model takes {least} to {most}", "context")
        if not self._settings <= stated:
            name = self.layout.variables[min(self._settings - stated)].name
            raise InvalidInput(f'the setting {name} is needed; add {{"var": "{name}", "value": ...}}', "context")


def _row_number(position: int, row: Any) -> Any:
    """Different for each row of each table, and 0 for a loose value."""
    return 0 if row is None else 1 + position * MOST_POINTS + row


def _sift(points: Floats, is_plain: Bools, blocks: list[Floats]) -> list[int]:
    """Adds the plain points to `blocks`, and returns the positions of the others."""
    blocks.append(points[is_plain])
    others: list[int] = np.flatnonzero(~is_plain).tolist()
    return others


def _at(field: str, origin: Origin, token: Token, error: InvalidInput) -> InvalidInput:
    position, row = origin
    if row is None:
        return _within(f"{field}[{position}]", error)
    return InvalidInput(error.message, f"{field}[{position}].rows.{token.var}[{row}]")


def _within(place: str, error: InvalidInput) -> InvalidInput:
    return InvalidInput(error.message, f"{place}.{error.field}", error.code)
