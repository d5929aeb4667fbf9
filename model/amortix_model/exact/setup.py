"""A context in the plain terms that the integrator and a likelihood take."""

from __future__ import annotations

import math

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.space import Space
from amortix.spec.wire import Belief, Series
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context, by_variable
from amortix_model.encoding.layout import Layout
from amortix_model.encoding.pairing import aligned_rows


def beliefs_of(layout: Layout, context: Context) -> list[Belief]:
    return context.beliefs.to_wire(layout, layout.latents)


def space_of(layout: Layout, context: Context) -> Space:
    return Space(layout.variables, beliefs_of(layout, context))


def observations_of(layout: Layout, context: Context) -> list[Series]:
    aligned = {var: (x, values) for var, x, values in aligned_rows(layout, context)}
    series = []
    own = by_variable(layout, context.points)
    for var in layout.data:
        variable = layout.variables[var]
        points = own[var]
        x, values = aligned.get(var, (points[:, col.POINT_X :], points[:, col.POINT_VALUE]))
        if variable.nan_is_outcome and np.isnan(values).any():
            raise InvalidInput(
                f"NaN is an outcome of {variable.name}, so a likelihood cannot be told that some rows lack it; "
                "give that column for every row",
                "context",
            )
        listed = [value if math.isfinite(value) else None for value in values.tolist()]
        series.append(Series(variable.name, x[:, : len(variable.covariates)].tolist(), listed))
    return series
