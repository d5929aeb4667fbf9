"""Whether recordings that were made elsewhere are those of their fields."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from amortix.fields.streams import Stack, read
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput

PAIRS = 32
# Of unrelated recordings, half go against their fields.
MOST_CONTRARY = 0.2
# Another arrangement must fit so many times better to be taken for the true one.
BETTER = 1.2
# Recordings that correlate this well with their fields are in other units, if their gain is off by this factor.
FAITHFUL, MOST_GAIN = 0.5, 3.0
ARRANGEMENTS: dict[str, Callable[[Floats], Floats]] = {
    "with height and width swapped": lambda field: field.swapaxes(2, 3).reshape(field.shape),
    "upside down": lambda field: field[:, :, ::-1],
    "mirrored": lambda field: field[..., ::-1],
    "with their channels in reverse order": lambda field: field[:, ::-1],
    "played backwards": lambda field: field[::-1],
}


def check_pairing(fields: Stack, recordings: Stack) -> None:
    """On the differences between two trajectories, in which all that they have in common cancels."""
    if len(fields) < 2 * PAIRS:
        return
    correlations = []
    gains = []
    for rows in np.linspace(0, len(fields) - 1, 2 * PAIRS).astype(np.int64).reshape(2, -1).T.tolist():
        (clean, size), (seen, seen_size) = (_difference(stack, *rows) for stack in (fields, recordings))
        ways = [seen, *(arranged(seen) for arranged in ARRANGEMENTS.values())]
        correlations.append([(clean * way).mean((0, 2, 3)) for way in ways])
        gains.append(correlations[-1][0] * seen_size / size)
    own, *others = np.mean(correlations, 0)
    fit, best = max(zip(np.mean(others, 1), ARRANGEMENTS, strict=True))
    if fit > max(BETTER * own.mean(), FAITHFUL):
        raise InvalidInput(f"they match the fields only {best}; arrange the two alike", "recordings")
    if (np.mean(correlations, 2)[:, 0] < 0).mean() > MOST_CONTRARY:
        raise InvalidInput("they do not match the fields; give the trajectories in the same order", "recordings")
    for channel, gain in enumerate(np.median(gains, 0)):
        if own[channel] > FAITHFUL and not 1 / MOST_GAIN < gain < MOST_GAIN:
            raise InvalidInput(
                f"in channel {channel} they are {gain:.3g} times the fields; give both in the same units", "recordings"
            )


def _difference(stack: Stack, first: int, second: int) -> tuple[Floats, Floats]:
    """With a mean square of 1 in each channel, and the sizes that it had."""
    difference = read(stack, first).astype(np.float64) - read(stack, second)
    sizes = np.sqrt(np.square(difference).mean((0, 2, 3))) + np.finfo(np.float32).tiny
    return difference / sizes[:, None, None], sizes
