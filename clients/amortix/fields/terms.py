"""Local terms of a field: its values and their products, weighed by smooth test functions about a lattice of places.

They are the terms of an equation's weak form (Messenger and Bortz 2021), so noise averages out of them, and their
derivatives keep their sign. Stored readers depend on these definitions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.fields.schema import Fields

Test = tuple[int, int, int]

DEGREES, MOST_PRODUCTS = range(2, 4), 20
# The test functions are Gaussians. Their widths go, in cells, from the first to the second or a twelfth of the grid.
FINEST, COARSEST, SCALES = 0.7, 5.0, 4
# Each test function's scale, and its derivative's order down and across. Only the smooth ones weigh the products.
SMOOTH = [(scale, 0, 0) for scale in (1, 0, 2, 3)]
SIGNED = [(1, 1, 0), (1, 0, 1), (2, 1, 0), (2, 0, 1), (1, 1, 1), (1, 2, 0)]
OWN_TERMS = len(SMOOTH) + len(SIGNED)
# The lattice has every other cell, or every one of a short side, and up to so many places.
SHORT_SIDE, MOST_PLACES, MOST_WEIGHTS = 8, 1024, 2**22
# So many steps from one frame to the next are read, with repeats: a field changes fastest, and tells most, at first.
PICKS, EARLINESS = 256, 3
# Up to so many steps are all read alike, so that the noise of a frame cancels between its two steps.
FEW_STEPS = 16
# In standard deviations. Cubes of this still fit a float32.
FARTHEST = 1e4


def picked_steps(frames: int) -> NDArray[np.int64]:
    earliness = 1 if frames - 1 <= FEW_STEPS else EARLINESS
    return np.asarray((frames - 1) * ((np.arange(PICKS) + 0.5) / PICKS) ** earliness, np.int64)


class Terms:
    """`scales` has each channel's `centre` and `spread`, and for each axis whether the grid `wraps` around.

    A cell is a place of the lattice in one step. Its row holds the time and the place, the terms of the step's first
    frame, and those of its second. A frame's terms start with each test function on each channel.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        scales: Mapping[str, NDArray[Any]],
        of_channels: Sequence[Test] = (*SMOOTH, *SIGNED),
        of_products: Sequence[Test] = tuple(SMOOTH),
    ) -> None:
        self._of_channels = of_channels
        self._of_products = of_products
        _, self.channels, *grid = shape
        self._centre, self._spread = (scales[name].astype(np.float32)[:, None, None] for name in ("centre", "spread"))
        self._products = products_of(self.channels, DEGREES, MOST_PRODUCTS)
        self.lattice = _lattice(grid)
        widths = np.geomspace(FINEST, max(COARSEST, max(grid) / 12), SCALES)
        self._down, self._across = (
            {
                (test[0], test[axis]): _weights(size, places, widths[test[0]], test[axis], wraps)
                for test in (*of_channels, *of_products)
            }
            for axis, size, places, wraps in zip((1, 2), grid, self.lattice, scales["wraps"], strict=True)
        )
        self._places = np.indices(self.lattice).reshape(2, -1).T / np.array(self.lattice)
        # Of each term.
        self.tests = [test for test in of_channels for _ in range(self.channels)]
        self.tests += [test for test in of_products for _ in self._products]
        self.size = len(self.tests)
        # Where the terms of a cell's first frame start, and those of its second.
        self.before, self.after = 3, 3 + self.size

    def of(self, frames: Fields) -> Fields:
        """[frames, places, terms], from [frames, channels, height, width]."""
        with np.errstate(over="ignore"):
            values = np.clip((frames - self._centre) / self._spread, -FARTHEST, FARTHEST)
        parts = [self._weighed(values, test) for test in self._of_channels]
        if self._products:
            made: dict[tuple[int, ...], Fields] = {(channel,): values[:, channel] for channel in range(self.channels)}
            for factors in self._products:
                made[factors] = made[factors[:-1]] * made[factors[-1:]]
            products = np.stack([made[factors] for factors in self._products], 1)
            parts += [self._weighed(products, test) for test in self._of_products]
        return np.concatenate(parts, 1).swapaxes(1, 2)

    def cells(self, field: Fields, steps: NDArray[np.int64], places: NDArray[np.int64] | None = None) -> Fields:
        """[steps, places, row]: the whole lattice in each of the `steps`, or else its own `places`."""
        frames, position = np.unique([steps, steps + 1], return_inverse=True)
        terms = self.of(field[frames])
        places = np.arange(terms.shape[1])[None].repeat(len(steps), 0) if places is None else places
        time = np.broadcast_to(np.log1p(steps)[:, None, None], (*places.shape, 1))
        pair = terms[position.reshape(2, -1, 1), places]
        return np.concatenate([time, self._places[places], *pair], -1, dtype=np.float32)

    def _weighed(self, values: Fields, test: Test) -> Fields:
        scale, down, across = test
        rows = values.reshape(-1, values.shape[-1]) @ self._across[scale, across].T
        weighed: Fields = self._down[scale, down] @ rows.reshape(*values.shape[:3], -1)
        return weighed.reshape(*values.shape[:2], -1)


def products_of(count: int, degrees: range, most: int) -> list[tuple[int, ...]]:
    """The factors of each product of so many things, up to the highest degree at which they are few enough."""
    found: list[tuple[int, ...]] = []
    for degree in degrees:
        more = list(combinations_with_replacement(range(count), degree))
        if len(found) + len(more) > most:
            break
        found += more
    return found


def _lattice(grid: list[int]) -> tuple[int, int]:
    wanted = [size if size <= SHORT_SIDE else max(1, min(size // 2, MOST_WEIGHTS // size)) for size in grid]
    fewer = min(*wanted, int(MOST_PLACES**0.5))
    return min(wanted[0], MOST_PLACES // fewer), min(wanted[1], MOST_PLACES // fewer)


def _weights(size: int, places: int, width: float, order: int, wraps: bool) -> Fields:
    """[places, size]: a Gaussian about each place, or its derivative, which gives nothing for a level field."""
    offsets = np.arange(size) - ((np.arange(places) + 0.5) * size / places - 0.5)[:, None]
    z = ((offsets + size / 2) % size - size / 2 if wraps else offsets) / width
    # Cut off, since subnormal numbers are slow.
    bell = np.exp(-z * z / 2) * (np.abs(z) < 5)
    bell /= bell.sum(1, keepdims=True)
    shaped = bell * z**order
    return np.asarray(shaped - bool(order) * bell * shaped.sum(1, keepdims=True), np.float32)
