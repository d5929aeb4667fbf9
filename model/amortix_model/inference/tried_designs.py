"""A model learns only the designs that it is shown, by stored tables or by a simulator's `design`.

The fit check takes the places and conditions as given, so it cannot see another.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import UNSET, UnsetType

from amortix.spec.cards import Card, TriedDesign
from amortix.spec.variables import Covariate
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Floats, Layout

# Training takes stretches of stored tables, whose means stray by so many standard errors.
STRAY = 3.0
# A difference of so many SDs among places is never told.
SLACK = 0.25


def tried_designs(
    covariates: Sequence[Covariate], designs: Iterable[Floats], most: int | UnsetType = UNSET
) -> list[TriedDesign]:
    """Each design is [places, covariates]."""
    found = np.array([_moments(covariates, x) for x in designs])
    means, squares = found[:, 0], found[:, 1]
    sds = np.sqrt((squares.mean(0) - means.mean(0) ** 2).clip(0))
    return [TriedDesign(low, high, sd, most) for low, high, sd in np.c_[means.min(0), means.max(0), sds].tolist()]


def places_of(layout: Layout, points: Floats) -> Floats:
    return np.asarray(points[layout.is_placed[points[:, col.POINT_VAR].astype(np.int64)], col.POINT_X :])


def untried_design(card: Card, layout: Layout, points: Floats) -> str | None:
    """What is unlike all that was tried, if anything."""
    if not card.designs or not len(x := places_of(layout, points)):
        return None
    most = next((each.most for each in card.designs if each.most and each.most >= len(points)), UNSET)
    slack = SLACK if most else max(STRAY * np.sqrt(len(layout.data) / len(x) - 1 / layout.trials), SLACK)
    tried = (each for each in card.designs if each.most == most)
    for name, mean, own in zip(_names(layout.covariates), _moments(layout.covariates, x)[0], tried, strict=False):
        if max(own.low - mean, mean - own.high) > slack * own.sd + 1e-6:
            return name
    return None


def _moments(covariates: Sequence[Covariate], x: Floats) -> Floats:
    """[means and mean squares, features]: a label's share, a number's centre and spread, and how they go together."""
    columns = []
    for covariate, own in zip(covariates, x.T, strict=False):
        if covariate.labels:
            columns += [own == place for place in range(len(covariate.labels))]
        elif covariate.bounds:
            offset = np.interp(own, covariate.bounds, (-1, 1))
            columns += [offset, offset**2]
    singly = np.array(columns, np.float64)
    centred = singly - singly.mean(1, keepdims=True)
    owners = _owners(covariates)
    pairs = np.triu(owners[:, None] != owners)
    return np.array([np.r_[(singly**k).mean(1), (centred**k @ centred.T**k)[pairs] / len(x)] for k in (1, 2)])


def _owners(covariates: Sequence[Covariate]) -> np.ndarray:
    return np.array([c.name for c in covariates for _ in c.labels or c.bounds or ()])


def _names(covariates: Sequence[Covariate]) -> list[str]:
    owners: list[str] = _owners(covariates).tolist()
    return owners + [f"{a} and {b} together" for i, a in enumerate(owners) for b in owners[i:] if a != b]
