"""Fitting a field's local law by least squares, and finding on held-out recordings how far to trust it."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from amortix.fields.law import ROUNDING, Law, monomials
from amortix.fields.reader import Reader
from amortix.fields.streams import read
from amortix.fields.terms import products_of
from amortix.spec.arrays import Floats
from amortix_model.fields.truth import Truth
from amortix_model.fields.workspace import Arrays
from amortix_model.fields.world import standard_parameters

# With more monomials than this, the law strays in the prior's corners.
MOST_DEGREE, ROWS_A_MONOMIAL = 4, 25
MOST_WEIGHTS = 1500
# The most recordings that it is fitted to and that its trust is found on, and the most numbers that are kept of them.
MOST_FITTED, MOST_TRIED, MOST_HELD = 1000, 200, 2**23
RIDGE = 1e-8
TRUSTS = np.array([0.0, *np.geomspace(3, 1e5, 10)])


def with_law(arrays: Arrays, truth: Truth) -> Arrays:
    """A trained reader's arrays, with a law and the trust at which held-out estimates err least."""
    trajectories = truth.trajectories
    shape = trajectories.schema.shape
    law = Law(shape, arrays)
    targets = standard_parameters(trajectories.schema.variables, trajectories.parameters).astype(np.float64)
    rows = truth.training[: min(MOST_FITTED, MOST_HELD // law.size**2)]
    moments = np.array([law.moments(read(trajectories.recordings, row)) for row in rows])
    arrays = arrays | _fitted(moments, targets[rows], law.size)

    law = Law(shape, arrays)
    reader = Reader(shape, arrays)
    errors = np.full((len(TRUSTS), reader.parameters), ROUNDING)
    for row in truth.validation[:MOST_TRIED]:
        field = read(trajectories.recordings, row)
        given = law.moments(field), *reader.first_estimates(field)
        errors += np.abs([law.refined(*given, trust)[0] for trust in TRUSTS] - targets[row])
    return arrays | {"law.trust": TRUSTS[[np.log(errors).sum(1).argmin()]]}


def _fitted(moments: Floats, targets: Floats, size: int) -> Arrays:
    """Twice: the second time, the recordings that the first fit suits least weigh less."""
    rows, count = targets.shape
    most = min(max(1 + count, rows // ROWS_A_MONOMIAL), MOST_WEIGHTS // size)
    factors = products_of(count, range(MOST_DEGREE + 1), most)
    powers = np.array([[own.count(i) for i in range(count)] for own in factors], np.float64)
    basis = weighed = monomials(powers, targets[:, None])
    for _ in range(2):
        gram = np.tensordot(weighed[:, :, None] * basis[:, None], moments, (0, 0))[..., :size, :size]
        gram = gram.swapaxes(1, 2).reshape(len(powers) * size, -1)
        gram += np.diag(RIDGE * (gram.diagonal() + RIDGE * gram.diagonal().max()))
        wanted = np.tensordot(weighed, moments[:, :size, size:], (0, 0))
        weights = linalg.cho_solve(linalg.cho_factor(gram), wanted.reshape(len(gram), -1)).reshape(wanted.shape)
        coefficients = np.tensordot(basis, weights, 1)
        explained = coefficients * (2 * moments[:, :size, size:] - moments[:, :size, :size] @ coefficients)
        left = moments[:, size:, size:].trace(0, 1, 2) - explained.sum((1, 2))
        weighed = basis / np.maximum(left, max(float(np.median(left)), ROUNDING))[:, None]
    return {"law.powers": powers, "law.weights": weights}
