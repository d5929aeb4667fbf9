"""A user's arrays as plain ones. None, NaN, a masked entry and pandas' NA all mean missing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from amortix.spec.errors import InvalidInput

Floats = NDArray[np.float64]

# The square of a number of up to this size is still finite.
LARGEST = 1e150
# Among simulations and points, NaN is what was not observed. This stands for a trial whose outcome was NaN.
NO_VALUE = np.inf

_PLAIN = frozenset({float, int, bool, str, np.float64, np.float32, np.int64})


def as_floats(given: Any) -> NDArray[np.float64]:
    """A new float64 array, with NaN for what is missing.

    What is no real number, dates and complex numbers too, raises TypeError, ValueError or OverflowError.
    """
    array = unmasked(given)
    if array.dtype.kind in "mMc":
        raise TypeError(f"{array.dtype} is no plain number")
    if array.dtype.kind == "O" and {np.datetime64, np.timedelta64} & set(map(type, array.flat)):
        raise TypeError("a date or a duration is no plain number")
    return array.astype(np.float64)


def unmasked(given: Any) -> NDArray[Any]:
    """Like `np.asarray`, for labels too, with NaN for what is missing. That alone would drop masks, at any depth."""
    array = np.asarray(_without_masks(given))
    if array.dtype.kind != "O":
        return array
    missing = np.fromiter(map(is_missing, array.flat), bool, array.size).reshape(array.shape)
    return np.where(missing, np.nan, array)


def whole(number: Any, field: str, least: int | None = None) -> int:
    try:
        count = operator.index(number)
    except TypeError:
        raise InvalidInput(f"{number!r:.80} is not a whole number", field) from None
    if least is not None and count < least:
        raise InvalidInput(f"{count} does not work; use a whole number from {least} up", field)
    return count


def as_builtins(given: Any) -> Any:
    """As JSON holds it, with lists for arrays. What it cannot hold raises TypeError."""
    return msgspec.to_builtins(given, enc_hook=_as_list)


def evenly_chosen(count: int, most: int) -> NDArray[np.int64]:
    """Up to `most` positions among so many, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def is_missing(item: object) -> bool:
    if isinstance(item, np.ma.MaskedArray):
        return item.size == 1 and bool(np.ma.is_masked(item))
    if isinstance(item, float | np.floating):
        return bool(item != item)
    return item is None or type(item).__name__ == "NAType"


def _without_masks(given: Any) -> Any:
    if isinstance(given, np.ma.MaskedArray):
        values = np.asarray(given.data)
        if values.dtype.kind in "mMc" or not np.ma.is_masked(given):
            return values
        # None, since NumPy would turn NaN into text beside labels.
        if not values.ndim:
            return None
        return np.where(given.mask, np.nan, values if values.dtype.kind in "iuf" else values.astype(object))
    if isinstance(given, Sequence) and not isinstance(given, str | bytes) and not set(map(type, given)) <= _PLAIN:
        return [_without_masks(item) for item in given]
    return given


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not a number, a label or a list")
    return value.tolist()
