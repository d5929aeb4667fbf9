"""A fixed shape's scores on its principal axes. The least of them show noise that is slight beside the signal."""

from __future__ import annotations

import numpy as np

from amortix_model.encoding.columns import Columns, joined
from amortix_model.encoding.layout import Floats, Tokens

# As a share of the columns' usual spread. Along an axis with less, the data do not vary.
LEAST_SD = 1e-3
# An axis with a smaller SD is too faint for a network to find by itself.
FAINT_SD = 0.35
LEAST_MEAN_SQUARE = 0.003


class PrincipalAxes:
    def __init__(self, columns: Columns, whitening: Tokens) -> None:
        """`whitening` is [columns, axes], from the least axis up, with the columns' means as one more row."""
        self._columns = columns
        self._whitening, self._means = whitening[:-1].astype(np.float64), whitening[-1]
        self._precision = self._whitening @ self._whitening.T

    def features(self, states: Tokens) -> Tokens:
        """The scores, and the log mean square of the first one, two and so on. What is missing takes its mean."""
        is_number = self._columns.labels == 0
        numbers = self._columns.unsquashed(np.where(is_number, states, np.float32(0)), slice(None))
        missing = np.isnan(numbers)
        centred = np.where(is_number & ~missing, numbers.astype(np.float64) - self._means, 0.0)
        if len(rows := np.flatnonzero(missing.any(1))):
            lacks, block = missing_block(self._precision, missing[rows])
            pulls = (centred[rows] @ self._precision).reshape(len(block), -1, len(self._means)).swapaxes(1, 2)
            centred[rows] -= np.linalg.solve(block, lacks * pulls).swapaxes(1, 2).reshape(len(rows), -1)
        scores = (centred @ self._whitening).astype(np.float32)
        mean_squares = (scores * scores).cumsum(1) / np.arange(1, scores.shape[1] + 1, dtype=np.float32)
        return joined([np.arcsinh(scores), np.log(mean_squares + LEAST_MEAN_SQUARE) + 0.7])


def learn_whitening(columns: Columns, data: Tokens) -> tuple[Tokens, bool]:
    """From simulations [rows, columns]. With it, whether some axis is faint."""
    numbers = np.where(columns.labels == 0, np.nan_to_num(data), 0.0).astype(np.float64)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(numbers.T)))
    usual = np.median(columns.spread)
    shares = np.sqrt(variances.clip(min=0)) / usual
    whitening = np.vstack([axes / (usual * shares.clip(min=LEAST_SD)), numbers.mean(0)], dtype=np.float32)
    return whitening, bool(((shares > LEAST_SD) & (shares < FAINT_SD)).any())


def missing_block(precision: Floats, missing: np.ndarray) -> tuple[Floats, Floats]:
    """What each row lacks [rows, columns, 1], and the precision among those, filled up with the identity.

    Rows that all lack the same are given once, since each takes a solve.
    """
    lacks = (missing[:1] if (missing == missing[0]).all() else missing)[..., None] > 0
    return lacks.astype(np.float64), np.where(lacks & lacks.swapaxes(1, 2), precision, np.eye(len(precision)))
