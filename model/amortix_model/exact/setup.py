"""A context in the plain terms that the integrator and a likelihood take."""

from __future__ import annotations

import math

from amortix.exact.space import Space
from amortix.wire import Belief, Series
from amortix_model import layout as col
from amortix_model.context import Context
from amortix_model.layout import Layout


def beliefs_of(layout: Layout, context: Context) -> list[Belief]:
    beliefs, stated = [], context.beliefs
    for var in layout.parameters:
        variable = layout.variables[var]
        if not math.isnan(known := float(stated.known[var])):
            beliefs.append(Belief(variable.name, value=known))
        elif variable.labels:
            beliefs.append(Belief(variable.name, probs=stated.probs[var, : len(variable.labels)].tolist()))
        else:
            beliefs.append(Belief(variable.name, shapes=tuple(stated.shapes[var].tolist())))
    return beliefs


def space_of(layout: Layout, context: Context) -> Space:
    return Space(layout.variables, beliefs_of(layout, context))


def observations_of(layout: Layout, context: Context) -> list[Series]:
    series = []
    for var in layout.data:
        variable, points = layout.variables[var], context.points[context.points[:, col.POINT_VAR] == var]
        x = points[:, col.POINT_X :][:, : len(variable.covariates)]
        series.append(Series(variable.name, x.tolist(), points[:, col.POINT_VALUE].tolist()))
    return series
