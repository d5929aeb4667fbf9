"""A token's name, value and place, each checked against what a model was trained for."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from amortix.spec.arrays import NO_VALUE
from amortix.spec.bounds import snap_one
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput, did_you_mean
from amortix.spec.rows import coordinates, label_for
from amortix.spec.transforms import Transform, range_of
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Location, Value
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.scaling import HUGE, Range

# Data without declared bounds may lie this many spreads from the centre of what was simulated.
FARTHEST = 30.0
# Up to here float32 holds every whole number, so a count beyond its bound was not rounded there.
EXACT_WHOLE = 2**24


class TokenParts:
    """An error's field is the part at fault: var, value or x."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.layout = codec.layout
        self._transforms = [Transform.of(variable) for variable in self.layout.variables]
        self.accepted = [self._accepted(i) for i in range(len(self.layout.variables))]
        self._fewest_inputs = sum(not c.optional for c in self.layout.covariates)
        self._is_on_line = self.layout.x_size == 1 and not any(c.labels for c in self.layout.covariates)
        self._no_x = (0.0,) * self.layout.x_size

    def index(self, name: str, context: Context) -> int:
        var = self.layout.index.get(name)
        if var is None:
            names = list(self.layout.index)
            hint = did_you_mean(name, names, form=repr)
            raise InvalidInput(f"{name[:80]!r} is no variable; this model has {listed(names)}.{hint}", "var")
        if context.beliefs.domain is not None:
            self.bounds_within(var, context.beliefs.domain)
        return var

    def value(self, var: int, value: object, domain: Floats | None = None) -> float:
        variable = self.layout.variables[var]
        if value is None and variable.nan_is_outcome:
            return NO_VALUE
        if variable.labels:
            return _position(variable, value, "value")
        low, high = self.accepted[var] if domain is None else self.bounds_within(var, domain) or self.accepted[var]
        if not (isinstance(value, float | int) and low <= value <= high) or (variable.type == "count" and value % 1):
            if isinstance(value, float | int) and (variable.type != "count" or value >= EXACT_WHOLE):
                bound = snap_one(value, low, high)
                if bound != value and low <= bound <= high:
                    return bound
            kind = "a whole number" if variable.type == "count" else "a number"
            meaning = variable.description or variable.unit
            source = f", as its prior {variable.prior} gives" if variable.prior else ""
            fault = "there is no value" if value in (UNSET, None) else f"{_shown(value)} does not work"
            advice = f"{kind} from {low:.6g} to {high:.6g}{source}"
            is_positive = isinstance(value, float | int) and 0 < value < math.inf
            # The ends that scaling gives to such data, like 4e-33, matter only to a value beyond them.
            if variable.role == "data" and low > 0 and not is_positive and not range_of(variable):
                advice = f"{kind} above 0"
            advice += ", or NaN (null, or an empty cell), which is an outcome" if variable.nan_is_outcome else ""
            raise InvalidInput(
                f"{fault} for {variable.name}{f' ({meaning})' if meaning else ''}; use {advice}", "value"
            )
        return value

    def location(
        self, variable: Variable, x: Location, inputs: int, ranges: Sequence[Range]
    ) -> tuple[Sequence[float], int]:
        """The covariates, padded with zeros, and how many there were. `inputs` is the number so far, or 0."""
        if not variable.covariates:
            if x is not None and x != []:
                raise InvalidInput(f"{variable.name} has no covariates; leave x out", "x")
            return self._no_x, inputs
        if type(x) is float and self._is_on_line and ranges[0][0] <= x <= ranges[0][1]:
            return (x,), 1  # The usual case, without the calls below.
        given = coordinates(x)
        fewest, most = (inputs, inputs) if inputs else (self._fewest_inputs, len(ranges))
        if not fewest <= len(given) <= most:
            wanted = f"{fewest} to {most}" if fewest < most else str(most)
            names = ", ".join(c.name for c in variable.covariates[:most])
            raise InvalidInput(f"x has {len(given)} numbers; here {variable.name} takes {wanted} ({names})", "x")
        return (*map(read_covariate, variable.covariates, given, ranges), *self._no_x[len(given) :]), len(given)

    def bounds_within(self, var: int, domain: Floats | None) -> Range | None:
        """None unless the domain sets this variable's bounds."""
        return None if domain is None else self.codec.scaler.bounds_within(var, domain)

    def transform_of(self, var: int, domain: Floats | None) -> Transform:
        """Of a latent with bounds."""
        bounds = self.bounds_within(var, domain)
        return Transform.of(replace(self.layout.variables[var], bounds=bounds)) if bounds else self._transforms[var]

    def _accepted(self, var: int) -> Range:
        variable = self.layout.variables[var]
        if bounds := range_of(variable):
            return bounds
        if variable.any_units or variable.role != "data":
            return (sys.float_info.min if variable.scale == "log" else -HUGE, HUGE)
        low, high = self.codec.transform[var].to_user(np.array([-FARTHEST, FARTHEST]))
        return float(low), min(float(high), HUGE)


def as_value(declared: Variable | Covariate, number: float) -> Value | None:
    """A point's number as a token holds it. None is a value that is missing, or NaN as an outcome."""
    if labels := declared.labels:
        return labels[int(number)] if number < len(labels) else None
    return float(number) if math.isfinite(number) else None


def _position(declared: Variable | Covariate, label: object, field: str) -> float:
    labels = declared.labels or ()
    if isinstance(label, float | int) and label_for(labels, label) in labels:
        label = label_for(labels, label)
    if label not in labels:
        fault = "there is no value for" if label in (UNSET, None) else f"{_shown(label)} is no label of"
        raise InvalidInput(f"{fault} {declared.name}; use one of {', '.join(labels)}", field)
    return float(labels.index(label))


def read_covariate(covariate: Covariate, given: Value, within: Range, field: str = "x") -> float:
    if covariate.labels:
        return _position(covariate, given, field)
    low, high = within
    if isinstance(given, str) or not (low <= given <= high or low <= (given := snap_one(given, low, high)) <= high):
        name = covariate.name
        noun = name if re.fullmatch("[^aeiou][a-z]+[a-rt-z]", name) else "number"  # A day, but no "a x1" or "a hours".
        # A range that the observations set has a margin for rounding, which is not worth showing.
        digits = 7 - math.floor(math.log10(high - low)) if not covariate.bounds and 0 < high - low < math.inf else 300
        ends = " to ".join(f"{round(float(end), digits) + 0.0:.10g}" for end in within)
        raise InvalidInput(f"{name} is {_shown(given)}; use a {noun} from {ends}", field)
    return given


def check_at(variable: Variable, values: list[float | str], bounds: Range | None = None) -> None:
    """Moves, in place, those that rounding put just outside `bounds`, which are the variable's own unless given."""
    low, high = bounds or range_of(variable) or (-math.inf, math.inf)
    for position, value in enumerate(values):
        if variable.labels:
            if value not in variable.labels:
                raise InvalidInput(f"{_shown(value)} is no label; use {', '.join(variable.labels)}", f"at[{position}]")
        elif isinstance(value, str) or not math.isfinite(value):
            raise InvalidInput(f"{_shown(value)} does not work; use a finite number", f"at[{position}]")
        elif not low <= value <= high and (variable.type != "count" or value >= EXACT_WHOLE):
            values[position] = snap_one(value, low, high)


def _shown(value: object) -> str:
    if value is UNSET or value is None:
        return "no value"
    return f"{value:.10g}" if isinstance(value, float) else repr(value)[:80]
