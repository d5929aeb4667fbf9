"""Tokens and queries as users send them, checked against what a model was trained for."""

from __future__ import annotations

import difflib
import math
import sys
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec import UNSET

from amortix.cards import Limits
from amortix.errors import InvalidInput
from amortix.variables import Variable
from amortix.wire import Goal, Location, Prior, Query, Token
from amortix_model import layout as col
from amortix_model.codec import EXTRAPOLATION, Codec
from amortix_model.context import Beliefs, Context
from amortix_model.domain import HUGE, Range, bounds_of, read_domain
from amortix_model.layout import Floats
from amortix_model.places import check_places, trained_values
from amortix_model.priors import Span, match_interval, match_labels, match_moments

# Data without declared bounds may lie this many spreads from the centre of what was simulated.
FARTHEST = 30.0
NO_PRIORS = "this model was not trained to take priors; give the latent a known value, or leave it out"
# A known y_opt may lie this many of its units beyond the best observation, and this many short of it.
Y_OPT_RANGE = (-2.0, 0.5)
MOST_FAILED = 1000


class Reader:
    def __init__(self, codec: Codec, limits: Limits) -> None:
        self.codec, self.layout, self.limits = codec, codec.layout, limits
        layout = self.layout
        self.accepted = [self._accepted(i) for i in range(len(layout.variables))]
        self._x_ranges = [c.bounds or (-HUGE, HUGE) for c in layout.covariates]
        self._fewest_inputs = sum(not c.optional for c in layout.covariates)
        self._no_x = (0.0,) * layout.x_size
        self._settings = frozenset(layout.parameters) - frozenset(layout.latents)
        self._has_places = any(v.repeats for v in layout.variables) or any(c.values for c in layout.covariates)
        count = len(layout.variables)
        has_label = np.arange(layout.prior_labels) < (layout.label_counts * layout.is_latent)[:, None]
        uniform = has_label / np.maximum(layout.label_counts, 1)[:, None]
        defaults = Beliefs(np.full(count, np.nan), np.ones((count, 2)), uniform)
        self.empty = Context.of(np.zeros((0, layout.point_size)), defaults, frozenset(), 0)

    def context(
        self,
        tokens: Sequence[Token],
        base: Context | None = None,
        bounds: Sequence[Range] | None = None,
        goal: Goal | None = None,
    ) -> Context:
        domain = read_domain(self.layout, bounds, goal, base.beliefs.domain if base else None)
        base = base or (self.empty if domain is None else self.empty_within(domain))
        beliefs, stated, inputs, missing = base.beliefs, set(base.stated), base.inputs, base.missing
        ranges, rows, failed = self._x_ranges if domain is None else bounds_of(domain), [], list(base.failed)
        for position, token in enumerate(tokens):
            try:
                var = self._index(token.var, base)
                variable = self.layout.variables[var]
                if variable.role != "data":
                    if var in stated:
                        raise InvalidInput(f"{token.var} has a token already; give it one value or one prior", "var")
                    stated.add(var)
                    beliefs = self._believe(beliefs, var, token)
                elif token.prior is not None:
                    raise InvalidInput(f"{token.var} is data, which takes a value; priors are for latents", "prior")
                elif token.value is None:
                    missing += 1
                    if self.layout.x_opt and token.x is not None:
                        # Only a place that could be suggested is worth remembering.
                        with suppress(InvalidInput):
                            x, given = self._location(variable, token.x, inputs, ranges)
                            failed.append(tuple(map(float, x[:given])))
                else:
                    value = self._value(var, token.value)
                    x, inputs = self._location(variable, token.x, inputs, ranges)
                    rows.append((var, value, *x))
            except InvalidInput as error:
                raise _within(f"context[{position}]", error) from None
        self._check_complete(len(rows) + len(base.points), stated)
        points = self._points(rows)
        if len(base.points):
            points = np.concatenate([base.points, points])
        if self._has_places:
            check_places(self.layout, points[:0], points, "context")
        if len(failed) > MOST_FAILED:
            raise InvalidInput(f"{len(failed)} failed evaluations are too many; send up to {MOST_FAILED}", "context")
        if domain is not None and self.layout.y_opt in stated:
            self._check_known_optimum(points, beliefs)
        return Context.of(points, beliefs, frozenset(stated), inputs, missing, tuple(failed))

    def empty_within(self, domain: Floats) -> Context:
        """The parts of x_opt that the bounds leave unused are known to be 0, as they are in training."""
        defaults, inputs = self.empty.beliefs, len(bounds_of(domain))
        known = defaults.known.copy()
        known[self.layout.x_opt[inputs:]] = 0.0
        return Context.of(
            self.empty.points, Beliefs(known, defaults.shapes, defaults.probs, domain), frozenset(), inputs
        )

    def queries(self, queries: Sequence[Query], context: Context) -> Floats:
        """Queries as points, whose values mean nothing."""
        if not queries:
            raise InvalidInput(f'ask for something, such as {{"var": "{self.layout.variables[-1].name}"}}', "queries")
        ranges, rows = self.query_ranges(context), []
        for position, query in enumerate(queries):
            try:
                var = self._index(query.var, context)
                variable = self.layout.variables[var]
                rows.append((var, 1.0, *self._location(variable, query.x, context.inputs, ranges)[0]))
                if query.at:
                    _check_at(variable, query.at)
            except InvalidInput as error:
                raise _within(f"queries[{position}]", error) from None
        return self._asked(rows, context, "queries")

    def targets(self, targets: Sequence[Token], context: Context) -> Floats:
        if not targets:
            raise InvalidInput("give at least one token with a value", "targets")
        ranges, rows = self.query_ranges(context), []
        taken = {var for var in context.stated if not math.isnan(context.beliefs.known[var])}
        for position, target in enumerate(targets):
            try:
                var = self._index(target.var, context)
                variable = self.layout.variables[var]
                if target.prior is not None:
                    raise InvalidInput("a target takes a value; priors belong in the context", "prior")
                if var in taken:
                    raise InvalidInput(f"{target.var} has a value already, so it has no density; leave it out", "var")
                if variable.role != "data":
                    taken.add(var)
                x, _ = self._location(variable, target.x, context.inputs, ranges)
                rows.append((var, self._value(var, target.value, context.beliefs.domain), *x))
            except InvalidInput as error:
                raise _within(f"targets[{position}]", error) from None
        return self._asked(rows, context, "targets")

    def places(self, var: int, places: Sequence[Location], context: Context, inputs: int, field: str) -> Floats:
        """[count, inputs]: where `var` might be measured."""
        ranges, variable, rows = self.query_ranges(context), self.layout.variables[var], []
        for position, place in enumerate(places):
            try:
                rows.append(self._location(variable, place, inputs, ranges)[0][:inputs])
            except InvalidInput as error:
                raise InvalidInput(error.message, f"{field}[{position}]") from None
        found = np.array(rows, np.float64).reshape(len(rows), inputs)
        for x, covariate in zip(found.T, self.layout.covariates, strict=False):
            if covariate.values:
                x[:] = trained_values(covariate, x, field)
        return found

    def _asked(self, rows: Sequence[Sequence[float]], context: Context, field: str) -> Floats:
        points = self._points(rows)
        if self._has_places:
            check_places(self.layout, context.points, points, field)
        return points

    def _points(self, rows: Sequence[Sequence[float]]) -> Floats:
        return np.array(rows, np.float64).reshape(len(rows), self.layout.point_size)

    def _index(self, name: str, context: Context) -> int:
        var = self.layout.index.get(name)
        if var is None:
            names = list(self.layout.index)
            close = difflib.get_close_matches(name[:80], names, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InvalidInput(f"{name[:80]!r} is no variable; this model has {', '.join(names)}.{hint}", "var")
        if context.beliefs.domain is not None and var in self.layout.x_opt[context.inputs :]:
            last = self.layout.variables[self.layout.x_opt[context.inputs - 1]].name
            raise InvalidInput(f"there are no bounds for {name}; with these, the last part is {last}", "var")
        return var

    def _value(self, var: int, value: object, domain: Floats | None = None) -> float:
        variable = self.layout.variables[var]
        if variable.labels:
            if value not in variable.labels:
                labels = ", ".join(variable.labels)
                raise InvalidInput(f"{_shown(value)} is no label of {variable.name}; use one of {labels}", "value")
            return float(variable.labels.index(value))
        low, high = self._range(var, domain)
        if not (isinstance(value, float | int) and low <= value <= high) or (variable.type == "count" and value % 1):
            kind = "a whole number" if variable.type == "count" else "a number"
            meaning = variable.description or variable.unit
            raise InvalidInput(
                f"{_shown(value)} does not work for {variable.name}{f' ({meaning})' if meaning else ''}; "
                f"use {kind} from {low:.6g} to {high:.6g}",
                "value",
            )
        return value

    def _location(
        self, variable: Variable, x: Location, inputs: int, ranges: Sequence[Range]
    ) -> tuple[Sequence[float], int]:
        """The covariates, padded with zeros, and how many there were. `inputs` is the number so far, or 0."""
        if not variable.covariates:
            if x is not None and x != []:
                raise InvalidInput(f"{variable.name} has no covariates; leave x out", "x")
            return self._no_x, inputs
        given = x if isinstance(x, list) else () if x is None else (x,)
        fewest, most = (inputs, inputs) if inputs else (self._fewest_inputs, len(ranges))
        if not fewest <= len(given) <= most:
            wanted = f"{fewest} to {most}" if fewest < most else str(most)
            names = ", ".join(c.name for c in variable.covariates[:most])
            raise InvalidInput(f"x has {len(given)} numbers; here {variable.name} takes {wanted} ({names})", "x")
        for d, number in enumerate(given):
            low, high = ranges[d]
            if not low <= number <= high:
                name = variable.covariates[d].name
                raise InvalidInput(f"{name} is {number:.10g}; use a {name} from {low:.10g} to {high:.10g}", "x")
        return (given if len(given) == len(self._no_x) else (*given, *self._no_x[len(given) :])), len(given)

    def _believe(self, old: Beliefs, var: int, token: Token) -> Beliefs:
        variable, new = self.layout.variables[var], Beliefs(*(array.copy() for array in old.arrays))
        self._location(variable, token.x, 0, ())
        if token.prior is None:
            new.known[var] = self._value(var, token.value, old.domain) + 0.0
            return new
        try:
            if variable.role == "setting":
                raise InvalidInput(f"{variable.name} is a setting; give its value")
            if token.value not in (UNSET, None):
                raise InvalidInput("give a value or a prior, not both")
            self._apply_prior(new, var, token.prior)
        except InvalidInput as error:
            raise InvalidInput(error.message, "prior") from None
        return new

    def _apply_prior(self, beliefs: Beliefs, var: int, prior: Prior) -> None:
        labels, strength = self.layout.variables[var].labels, self.limits.max_prior_strength
        if labels:
            probs = match_labels(labels, prior)
            if max(probs) == 1.0:
                beliefs.known[var] = probs.index(1.0)
            elif not self.limits.takes_priors:
                raise InvalidInput(NO_PRIORS)
            else:
                beliefs.probs[var, : len(labels)] = probs
            return
        match prior:
            case Prior(mean=float() | int() as mean, sd=0, interval=None, probs=None):
                beliefs.known[var] = self._value(var, mean, beliefs.domain) + 0.0
            case _ if not self.limits.takes_priors:
                raise InvalidInput(NO_PRIORS)
            case _ if not self.layout.is_bounded[var]:
                raise InvalidInput("this model takes a prior on where the optimum is, not on its value; give the value")
            case Prior(mean=float() | int() as mean, sd=float() | int() as sd, interval=None, probs=None):
                beliefs.shapes[var] = match_moments(self._span(var, beliefs.domain), mean, sd, strength)
            case Prior(mean=None, sd=None, interval=(low, high), probs=None):
                beliefs.shapes[var] = match_interval(self._span(var, beliefs.domain), low, high, strength)
            case _:
                raise InvalidInput('give {"mean": m, "sd": s} or {"interval": [low, high]}')

    def _range(self, var: int, domain: Floats | None) -> Range:
        if domain is not None and var in self.layout.x_opt:
            return bounds_of(domain)[self.layout.x_opt.index(var)]
        return self.accepted[var]

    def _span(self, var: int, domain: Floats | None) -> Span:
        if domain is None:
            return Span.of(self.codec, var)
        low, high = self._range(var, domain)
        return Span(low, high - low, False, 0.0)

    def _check_known_optimum(self, points: Floats, beliefs: Beliefs) -> None:
        var, values = self.layout.y_opt, points[:, col.POINT_VALUE]
        if len(set(values.tolist())) < 2:
            raise InvalidInput("a known y_opt has no scale until two observed values differ; leave it out", "context")
        frame = self.codec.frame(points[None], np.array([len(points)]), Beliefs.stack([beliefs]).domain)
        low, high = sorted(frame.centre[0, var] + frame.spread[0, var] * np.array(Y_OPT_RANGE))
        if not low <= beliefs.known[var] <= high:
            raise InvalidInput(
                f"with these observations y_opt can be given from {low:.6g} to {high:.6g}; or leave it out", "context"
            )

    def _check_complete(self, observations: int, stated: set[int]) -> None:
        least, most = self.limits.min_observations, self.limits.max_observations
        if not least <= observations <= most:
            raise InvalidInput(f"there are {observations} observations; this model takes {least} to {most}", "context")
        if not self._settings <= stated:
            name = self.layout.variables[min(self._settings - stated)].name
            raise InvalidInput(f'the setting {name} is needed; add {{"var": "{name}", "value": ...}}', "context")

    def query_ranges(self, context: Context) -> list[Range]:
        if context.beliefs.domain is not None:
            return bounds_of(context.beliefs.domain)
        if not self.codec.scales_from_context:
            return self._x_ranges
        placed = context.points[self.layout.is_placed[context.points[:, col.POINT_VAR].astype(np.int64)]]
        ranges = []
        for covariate, x in zip(self.layout.covariates, placed[:, col.POINT_X :].T, strict=False):
            low, high = (float(x.min()), float(x.max())) if len(x) else (0.0, 0.0)
            margin = (EXTRAPOLATION + 1e-9) * (high - low)
            ranges.append(covariate.bounds or (low - margin, high + margin))
        return ranges

    def _accepted(self, var: int) -> Range:
        variable, codec = self.layout.variables[var], self.codec
        if variable.bounds:
            return variable.bounds
        if variable.any_units or variable.optimum_of:
            return (sys.float_info.min if variable.scale == "log" else -HUGE, HUGE)
        low, high = codec.to_user(var, codec.centre[var] + codec.spread[var] * np.array([-FARTHEST, FARTHEST]))
        return float(low), min(float(high), HUGE)


def _check_at(variable: Variable, values: Sequence[float | str]) -> None:
    for position, value in enumerate(values):
        if variable.labels:
            if value not in variable.labels:
                raise InvalidInput(f"{_shown(value)} is no label; use {', '.join(variable.labels)}", f"at[{position}]")
        elif isinstance(value, str) or not math.isfinite(value):
            raise InvalidInput(f"{_shown(value)} does not work; use a finite number", f"at[{position}]")


def _shown(value: object) -> str:
    if value is UNSET or value is None:
        return "no value"
    return f"{value:.10g}" if isinstance(value, float) else repr(value)[:80]


def _within(place: str, error: InvalidInput) -> InvalidInput:
    return InvalidInput(error.message, f"{place}.{error.field}")
