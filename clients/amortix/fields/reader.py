"""A trained reader, in NumPy: from a recording to estimates of its parameters, and what those leave unexplained."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.fields.law import Law
from amortix.fields.schema import Fields
from amortix.fields.terms import OWN_TERMS, PICKS, Terms, picked_steps
from amortix.spec.arrays import Floats
from amortix.spec.perceptron import Array, perceptron, silu

# The picked steps are judged in so many windows of time.
WINDOWS = 3
# For each window and channel: two mean squared residuals, and a score for a constant, the pace and each own term.
MISFITS = 4 + OWN_TERMS
# The change of a channel is predicted at two scales, with a log SD for each that stays within these.
CHANGES, LOG_SDS = 2, (-7.0, 3.0)
# The prior of an estimate stays in view where the equations are very sure.
RIDGE = 1e-6
FARTHEST = 1e3


def reading_size(parameters: int, channels: int) -> int:
    """`parameters` counts each label as one."""
    law = Law((2, channels, 1, 1), {"centre": np.zeros(channels), "spread": np.ones(channels), "wraps": np.ones(2)})
    return 2 * parameters + channels * (WINDOWS * MISFITS + len(law.suspects))


def through(weights: Mapping[str, Array], name: str, x: Array, activation: Callable[[Array], Array]) -> Array:
    """One of the reader's two networks, for training and for serving."""
    names = [*(f"blocks.{name}.{depth}" for depth in range(3)), name]
    first, *block, last = ((weights[f"{each}.weight"], weights[f"{each}.bias"]) for each in names)
    state = perceptron([first], x, activation)
    return perceptron([last], state + perceptron(block, activation(state), activation), activation)


def changes_of(terms: Terms, cells: Fields) -> Fields:
    """[..., CHANGES x channels]: how each channel changed when smoothed, and how its finer detail did."""
    before, after = (cells[..., start : start + 2 * terms.channels] for start in (terms.before, terms.after))
    smooth, fine = np.split(after - before, 2, -1)
    return np.concatenate([smooth, fine - smooth], -1)


def whitened(arrays: Mapping[str, NDArray[Any]], cells: Fields) -> Fields:
    """The whitening is triangular, so the columns up to a cell's second frame know nothing of that frame."""
    return np.asarray(np.clip((cells - arrays["mean"]) @ arrays["whitening"], -FARTHEST, FARTHEST))


class Reader:
    """One network turns each cell into linear equations for the parameters, and all are solved by least squares.
    The `law` refines those estimates. Another network predicts each cell's change from them, and its residuals are
    held against the local terms. A reader of an earlier release has no law.

    A reading is the estimates, on scales where the prior's SD is 1; the logs of their SDs; the misfits; and then the
    law's scores.
    """

    def __init__(self, shape: tuple[int, ...], arrays: Mapping[str, NDArray[Any]]) -> None:
        self.arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        self.terms = Terms(shape, self.arrays)
        self.law = Law(shape, self.arrays) if "law.trust" in arrays else None
        self.parameters: int = arrays["blocks.change.0.weight"].shape[1] - self.terms.after
        self._steps, step = np.unique(picked_steps(shape[0]), return_inverse=True)
        # [windows, steps]: each step's share in each window.
        self._shares = np.array([np.bincount(own, minlength=len(self._steps)) for own in np.array_split(step, WINDOWS)])

    def read(self, field: Fields) -> Floats:
        cells = self.terms.cells(field, self._steps)
        white = whitened(self.arrays, cells)
        estimates, precision = self._solved(white)
        scores = np.empty(0)
        if self.law:
            moments = self.law.moments(field)
            estimates, precision = self.law.refined(moments, estimates, precision, self.arrays["law.trust"][0])
            scores = self.law.scores(moments, estimates)
        log_sds = np.log(np.sqrt(np.linalg.inv(precision).diagonal()))
        return np.concatenate([estimates, log_sds, self._misfits(cells, white, estimates), scores], axis=None)

    def evidence(self, readings: Floats) -> list[Floats]:
        """Of rows of readings: the misfits, and the law's scores."""
        return np.split(readings[:, 2 * self.parameters :], [WINDOWS * self.terms.channels * MISFITS], 1)

    def first_estimates(self, field: Fields) -> tuple[Floats, Floats]:
        """The network's, and their precision."""
        return self._solved(whitened(self.arrays, self.terms.cells(field, self._steps)))

    def _solved(self, white: Fields) -> tuple[Floats, Floats]:
        steps, places, _ = white.shape
        outputs = through(self.arrays, "equations", white.reshape(steps * places, -1), silu).astype(np.float64)
        gates = (1 + np.tanh(outputs[:, :1] / 2)) / 2
        equations = (gates * outputs[:, 1:]).reshape(steps, -1, 1 + self.parameters)
        weights = np.exp(self.arrays["log_weights"][0]) * self._shares.sum(0) / (PICKS * places)
        products = np.tensordot(weights, equations.swapaxes(1, 2) @ equations, 1)
        precision = products[1:, 1:] + np.diag(1 + RIDGE * products.diagonal()[1:])
        return np.linalg.inv(precision) @ products[1:, 0], precision

    def _misfits(self, cells: Fields, white: Fields, estimates: Floats) -> Floats:
        """Score tests for one more term in the dynamics, each given the terms before it."""
        terms = self.terms
        steps, places, _ = cells.shape
        told = np.broadcast_to(np.clip(estimates, -FARTHEST, FARTHEST), (steps * places, self.parameters))
        inputs = np.concatenate([white[..., : terms.after].reshape(len(told), -1), told], 1, dtype=np.float32)
        predicted, log_sds = np.split(through(self.arrays, "change", inputs, silu), 2, 1)
        sharpness = np.exp(-np.clip(log_sds, *LOG_SDS))
        residuals = (changes_of(terms, cells).reshape(len(told), -1) / self.arrays["changes"] - predicted) * sharpness
        own = cells[..., terms.before : terms.before + OWN_TERMS * terms.channels].reshape(len(told), OWN_TERMS, -1)
        shares = self._shares / self._shares.sum(1, keepdims=True) / places
        found = []
        for channel in range(terms.channels):
            candidates = np.column_stack([np.ones(len(told)), predicted[:, channel], own[..., channel]])
            rows = np.column_stack([candidates * sharpness[:, channel, None], residuals[:, channel :: terms.channels]])
            rows = rows.reshape(steps, places, -1)
            products = np.tensordot(shares, rows.swapaxes(1, 2) @ rows, 1)
            gram = products[:, :-CHANGES, :-CHANGES]
            ridge = RIDGE * gram.trace(0, 1, 2)[:, None, None] * np.eye(gram.shape[1])
            scores = np.linalg.solve(np.linalg.cholesky(gram + ridge), products[:, :-CHANGES, -CHANGES, None])
            found += [np.log(products.diagonal(0, 1, 2)[:, -CHANGES:] + RIDGE), scores[..., 0]]
        return np.concatenate(found, 1)
