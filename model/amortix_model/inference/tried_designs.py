"""Stored tables teach only their own designs. The fit check takes the conditions as given, so it cannot see another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.cards import Card, TriedDesign
from amortix.spec.declarations import covariates_of
from amortix.spec.variables import Covariate
from amortix.spec.wire import Notice
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context

# Training takes stretches of the tables, whose means stray by so many standard errors.
STRAY = 3.0
# A difference of so many SDs among trials is never told.
SLACK = 0.25


def tried_designs(covariates: Sequence[Covariate], x: Floats) -> tuple[TriedDesign, ...]:
    """Of conditions [tables, trials, covariates]."""
    return tuple(
        TriedDesign(float(feature.mean(1).min()), float(feature.mean(1).max()), float(feature.std()))
        for _, feature in _features(covariates, x)
    )


def untried_design(card: Card, context: Context) -> list[Notice]:
    if not (card.designs and len(context.points)):
        return []
    rows = np.bincount(context.points[:, col.POINT_VAR].astype(np.int64)).max()
    slack = max(STRAY / np.sqrt(rows), SLACK)
    features = _features(covariates_of(card.variables), context.points[:, col.POINT_X :])
    for (name, feature), tried in zip(features, card.designs, strict=False):
        if max(tried.low - feature.mean(), feature.mean() - tried.high) > slack * tried.sd + 1e-6:
            message = (
                f"these trials are spread over {name} unlike those that {card.name} was trained on, so the answer may "
                "be wrong and too narrow; train on tables with such a design, or on the simulator itself"
            )
            return [Notice("untried_design", message)]
    return []


def _features(covariates: Sequence[Covariate], x: Floats) -> Iterator[tuple[str, Floats]]:
    """Their means over a table are each label's share, and a number's centre and spread."""
    for d, covariate in enumerate(covariates):
        if covariate.labels:
            for place in range(len(covariate.labels)):
                yield covariate.name, np.asarray(x[..., d] == place, np.float64)
        elif covariate.bounds:
            offset = np.interp(x[..., d], covariate.bounds, (-1, 1))
            yield covariate.name, offset
            yield covariate.name, offset**2
