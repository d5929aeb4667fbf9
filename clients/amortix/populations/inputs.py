"""An emulator's inputs, which run from -1 to 1 across its pool: a patient's parameters, and then an arm's settings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from amortix.populations.network import Array
from amortix.populations.parameters import Parameter

# Patients beyond the pool are followed for half its width more, and then held there.
FARTHEST_INPUT = 2.0


class InputScale:
    """The pool was drawn on the declared scales, which are `logs` or linear."""

    def __init__(self, parameters: Sequence[Parameter], logs: Array) -> None:
        self._logs = logs
        self._logits = np.array([p.scale == "logit" for p in parameters])
        self._low, self._high = np.array([p.limits for p in parameters])[self._logits].T[..., None]
        ends = np.array([p.bounds for p in parameters], np.float64)
        ends[logs] = np.log(ends[logs])
        self._start, self._stretch = ends[:, :1], 2 / np.diff(ends)

    def __call__(self, scaled: Array) -> tuple[Array, Array]:
        """From [parameters, members] on the scales on which patients are normal. The slopes come with them."""
        places, slopes = scaled.copy(), np.ones_like(scaled)
        if self._logits.any():
            share = 1 / (1 + np.exp(-scaled[self._logits].clip(-30, 30)))
            places[self._logits] = self._low + (self._high - self._low) * share
            slopes[self._logits] = (self._high - self._low) * share * (1 - share)
        if (logged := self._logits & self._logs).any():
            slopes[logged] /= places[logged]
            places[logged] = np.log(places[logged])
        if (raised := ~self._logits & ~self._logs).any():
            places[raised] = slopes[raised] = np.exp(scaled[raised].clip(max=400))
        return (places - self._start) * self._stretch - 1, slopes * self._stretch


def with_settings(latents: Array, settings: Array) -> Array:
    inputs = np.empty((len(latents) + len(settings), latents.shape[1]), np.float32)
    inputs[: len(latents)] = latents
    inputs[len(latents) :] = settings[:, None]
    return inputs
