"""Series at whole days, or other whole steps, from any origin, and totals over periods of them."""

from __future__ import annotations

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Bools, Floats, Ints, Layout
from amortix_model.encoding.scaling import Frame, Range, Scaler, ends_of, extent

# Rounding may leave a place so far from a whole number of steps.
CLOSE = 1e-3
# Beyond this, float64 no longer holds a place so closely.
FARTHEST = 1e12


class CalendarScaler(Scaler):
    """For a covariate with a `span`. Places count from the last observation, in units that never change."""

    farthest = np.inf

    def fit(self, frame: Frame, points: Floats, observed: Ints, domain: Floats | None) -> None:
        placed = self.layout.is_placed[points[..., col.POINT_VAR].astype(np.int64)]
        seen = placed & (np.arange(points.shape[1]) < observed[:, None])
        frame.x_centre[:, 0] = extent(points[..., col.POINT_X], seen)[1]
        frame.x_spread[:, 0] = self.layout.covariates[0].spread

    def observed_ranges(self, context: Context) -> list[Range]:
        return [(-FARTHEST, FARTHEST)]

    def query_ranges(self, context: Context) -> list[Range]:
        first, last = ends_of(self._places(context))
        before, after = self.layout.covariates[0].reach or (0, 0)
        return [(first - before, last + after)]

    def check(self, context: Context) -> None:
        first, last = ends_of(self._places(context))
        covariate = self.layout.covariates[0]
        if last - first > (covariate.span or 0) + CLOSE:
            raise InvalidInput(
                f"{covariate.name} runs from {first:.12g} to {last:.12g}; this model takes observations up to "
                f"{covariate.span} {covariate.unit or 'steps'} apart, so give a part of the series",
                "context",
            )
        x = self._places(context)
        if (off := ~_is_multiple(x - first, 1)).any():
            raise InvalidInput(
                f"{covariate.name} is {first:.12g} and then {x[off][0]:.12g}; "
                f"count in whole {covariate.unit or 'steps'}, from any origin",
                "context",
            )

    def _places(self, context: Context) -> Floats:
        placed = self.layout.is_placed[context.points[:, col.POINT_VAR].astype(np.int64)]
        return np.asarray(context.points[placed, col.POINT_X])


def with_periods(layout: Layout, points: Floats, known: Floats, stated: set[int]) -> Floats:
    """The `known` values, with each period that is not `stated` as the least spacing of its totals.

    Totals must lie whole periods apart, so that none overlap.
    """
    known = known.copy()
    for var, setting in layout.covers.items():
        name = layout.variables[var].name
        declared = layout.variables[setting]
        covariate = layout.covariates[0]
        x = np.sort(points[points[:, col.POINT_VAR] == var, col.POINT_X])
        gaps = np.diff(x)
        if (twice := gaps < CLOSE).any():
            place = f"{covariate.name} {x[:-1][twice][0]:.12g}"
            raise InvalidInput(f"{name} is given twice for {place}; add them up, or give one series", "context")
        unit = covariate.unit or "steps"
        meaning = f"each value of {name} is a total over the {declared.name} of {unit} that end on its {covariate.name}"
        periods = np.array(declared.labels, np.float64)
        if setting not in stated:
            if not (suits := np.abs(periods - gaps.min(initial=np.inf)) <= CLOSE).any():
                advice = (
                    f"give the setting {declared.name}, {' or '.join(declared.labels)}; other totals cannot be used"
                )
                raise InvalidInput(f"{meaning}, and their spacing does not say how many; {advice}", "context")
            known[setting] = suits.argmax()
            for longer in periods[periods > periods[suits.argmax()]]:
                if (alone := _stand_alone(gaps, longer)).any():
                    raise InvalidInput(
                        f"the spacing of {name} is mixed: {longer:g} {unit} at {covariate.name} {x[alone][0]:.12g}, "
                        f"and {gaps.min():g} elsewhere; add the shorter totals up to {longer:g} {unit} each, or, if "
                        f"every value covers just {gaps.min():g}, give the setting {declared.name}={gaps.min():g}",
                        "context",
                    )
        period = periods[int(known[setting])]
        if (off := ~_is_multiple(gaps, period)).any():
            i = int(off.argmax())
            raise InvalidInput(
                f"{meaning}, so with {declared.name}={period:g} they cannot lie at {x[i]:.12g} and {x[i + 1]:.12g}; "
                f"count in whole {unit}, as in {period:g}, {2 * period:g}, {3 * period:g}",
                "context",
            )
    return known


def _stand_alone(gaps: Floats, period: float) -> Bools:
    """Which places lie as totals over this period would: one from a neighbour, and whole ones from both."""
    is_whole = np.r_[True, _is_multiple(gaps, period), True]
    is_one = np.r_[False, np.abs(gaps - period) <= CLOSE, False]
    return np.asarray(is_whole[:-1] & is_whole[1:] & (is_one[:-1] | is_one[1:]))


def _is_multiple(lengths: Floats, step: float) -> Bools:
    return np.asarray(np.abs(lengths - step * np.rint(lengths / step)) <= CLOSE)
