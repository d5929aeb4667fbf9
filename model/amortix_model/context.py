"""What a user knows, in one canonical form, whatever order it came in."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amortix_model.layout import Floats


@dataclass(frozen=True, slots=True)
class Beliefs:
    """Known values and priors. The arrays may have a leading axis of rows."""

    known: Floats  # [variables], NaN where unknown
    shapes: Floats  # [variables, 2]: each numeric latent's Beta
    probs: Floats  # [variables, labels]: each categorical latent's prior

    @staticmethod
    def stack(rows: Sequence[Beliefs]) -> Beliefs:
        known, shapes, probs = zip(*((row.known, row.shapes, row.probs) for row in rows), strict=True)
        return Beliefs(np.array(known), np.array(shapes), np.array(probs))


@dataclass(frozen=True, slots=True)
class Context:
    points: Floats  # [observations, columns], sorted by covariates, variable and value
    beliefs: Beliefs
    stated: frozenset[int]  # the latents and settings that have a token
    inputs: int  # how many covariates the observations give; 0 if none gives any
    missing: int
    key: bytes  # equal for contexts that have the same answers

    @staticmethod
    def of(points: Floats, beliefs: Beliefs, stated: frozenset[int], inputs: int, missing: int = 0) -> Context:
        points = points[canonical_order(points)] + 0.0  # Adding zero turns -0.0 into 0.0.
        content = b"".join(array.tobytes() for array in (beliefs.known, beliefs.shapes, beliefs.probs, points))
        return Context(points, beliefs, stated, inputs, missing, hashlib.sha256(content).digest())


def canonical_order(points: Floats) -> np.ndarray:
    # lexsort's last key is the first to count: x1, x2, ..., then the variable, then the value.
    columns = points.T
    return np.lexsort((columns[1], columns[0], *columns[:1:-1]))
