"""A trajectory as about a hundred numbers in three families. They see the field alone, never its parameters.

Every feature is in the field's own units, and stays the same when a periodic field is shifted, mirrored or turned.
Stored tokenizers depend on these definitions: other ones need another `FEATURES_VERSION`.
"""

from __future__ import annotations

import math
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.fields.streams import Stack, each
from amortix.spec.arrays import Floats

FEATURES_VERSION = 1
# In waves a cell. The last band, up to the finest that a grid holds, is where noise shows.
BAND_EDGES = (0.0, 0.05, 0.1, 0.2)
DESCRIPTORS = 5 + len(BAND_EDGES)
COURSES = 3
WINDOWS = 6
BLOCK_VALUES = 2**20


def family_sizes(channels: int) -> tuple[int, int, int]:
    return DESCRIPTORS * channels, 2 * DESCRIPTORS * channels, COURSES * WINDOWS * channels


def feature_channels(count: int) -> NDArray[np.int64]:
    """The channel of each of so many features."""
    channels = np.arange(count // sum(family_sizes(1)))
    return np.concatenate([channels.repeat(size) for size in (*[DESCRIPTORS] * 3, COURSES * WINDOWS)])


def features_of(fields: Stack) -> Floats:
    """[rows, features], from [rows, frames, channels, height, width].

    Initial: the first frame's descriptors. Summary: their mean over the later frames, and over the last quarter.
    Temporal: the mean, the spread and the pace of change, in windows that lengthen with time.
    """
    step = max(1, BLOCK_VALUES // math.prod(fields.shape[1:]))
    rows = each(fields)
    return np.concatenate([_block(np.stack(list(islice(rows, step)))) for _ in range(0, len(fields), step)])


def _block(fields: NDArray[Any]) -> Floats:
    # Rounded as stored trajectories are, so that a field has the same features wherever it comes from.
    values = fields.astype(np.float32, copy=False).astype(np.float64)
    described = _describe(values)
    later = fields.shape[1] - 1
    change = np.diff(values, axis=1)
    pace = np.sqrt((change * change).mean((3, 4)))
    courses = np.stack([described[:, 1:, :, 0], described[:, 1:, :, 1], pace], -1)
    families = [
        described[:, 0],
        described[:, 1:].mean(1),
        described[:, -max(1, later // 4) :].mean(1),
        np.einsum("wt,rtcd->rcdw", _windows(later), courses),
    ]
    return np.concatenate([family.reshape(len(fields), -1) for family in families], 1)


def _describe(values: Floats) -> Floats:
    """Each frame's and channel's mean, spread, reach below and above the mean, lopsidedness, and bands' amplitudes."""
    flat = values.reshape(*values.shape[:3], -1)
    mean = flat.mean(-1)
    centred = flat - mean[..., None]
    spread, signed = np.sqrt((centred * centred).mean(-1)), (centred * np.abs(centred)).mean(-1)
    lopsided = signed / np.where(spread > 0, spread, 1.0)
    spectrum = np.fft.rfft2(centred.reshape(values.shape), norm="forward").reshape(*mean.shape, -1)
    bands = np.sqrt((spectrum.real**2 + spectrum.imag**2) @ _bands(*values.shape[3:]))
    return np.concatenate([np.stack([mean, spread, -centred.min(-1), centred.max(-1), lopsided], -1), bands], -1)


@cache
def _bands(height: int, width: int) -> Floats:
    down = np.fft.fftfreq(height)[:, None]
    across = np.fft.rfftfreq(width)
    band = np.searchsorted(BAND_EDGES, np.hypot(down, across), "right") - 1
    mirrored = np.broadcast_to(np.where(across % 0.5 == 0, 1.0, 2.0), band.shape)
    return np.asarray((band.reshape(-1, 1) == np.arange(len(BAND_EDGES))) * mirrored.reshape(-1, 1))


@cache
def _windows(frames: int) -> Floats:
    """[windows, frames]: each frame's share in each window's mean."""
    edges = frames * np.linspace(0, 1, WINDOWS + 1)[:, None] ** 2
    frame = np.arange(frames)
    overlap = np.clip(np.minimum(edges[1:], frame + 1) - np.maximum(edges[:-1], frame), 0, None)
    return np.asarray(overlap / overlap.sum(1, keepdims=True))
