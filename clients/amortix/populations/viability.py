"""Viable patients: those for whom the simulator works, and gives plausible readouts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from amortix.populations.inputs import FARTHEST_INPUT, InputScale, with_settings
from amortix.populations.network import Array, Network
from amortix.populations.parameters import Parameter
from amortix.schema import Schema
from amortix.spec.arrays import Floats

Ranges = Mapping[str, tuple[float | None, float | None]]
# A chance this near to 0 or 1 is that, since the emulator may say anything of a patient who is not viable.
SURE = 0.02


def is_implausible(schema: Schema, rows: Floats, plausible: Ranges) -> NDArray[np.bool_]:
    """Whether each simulation has a readout outside its range, at any time."""
    outside = np.zeros(len(rows), bool)
    for variable, values, _ in schema.series(rows):
        low, high = plausible.get(variable.name, (None, None))
        outside |= ((values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))).any(1)
    return outside


def chance_from(logits: Array) -> Array:
    return np.asarray((0.5 + np.tanh(logits / 2) * (0.5 + SURE)).clip(0, 1))


def chance_slope(chances: Array) -> Array:
    """Of `chance_from`, where it gives these."""
    return np.asarray((chances + SURE) * (1 + SURE - chances) / (1 + 2 * SURE) * (chances % 1 > 0))


def chance_of(arrays: Mapping[str, Floats], parameters: Sequence[Parameter], values: Floats) -> Floats | float:
    """That each of these patients [patients, parameters] is viable in every arm, by a population's `arrays`."""
    if not (network := Network.stored_in(arrays, "viability")):
        return 1.0
    scaled = np.array([p.to_scale(column) for p, column in zip(parameters, values.T, strict=True)])
    places, _ = InputScale(parameters, arrays["viability.logs"] > 0)(scaled)
    inputs = arrays["viability.projection"] @ places.clip(-FARTHEST_INPUT, FARTHEST_INPUT)
    return chance_from(np.min([network(with_settings(inputs, arm))[0][0] for arm in arrays["viability.settings"]], 0))


def draw_viable(
    propose: Callable[[NDArray[np.int64]], tuple[Floats, Floats | float]],
    count: int,
    rng: np.random.Generator,
    tries: int = 20_000,
) -> Floats:
    """`propose` gives a patient for each of some places, and the chance of keeping it. NaN is where none was kept."""
    wanted = np.arange(count)
    patients, chances = propose(wanted)
    for _ in range(tries):
        wanted = wanted[rng.random(len(wanted)) >= chances] if np.any(chances < 1) else wanted[:0]
        if not len(wanted):
            break
        patients[wanted], chances = propose(wanted)
    patients[wanted] = np.nan
    return patients
