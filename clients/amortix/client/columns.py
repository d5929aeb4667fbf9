"""One column as people have it (a list, an array or a pandas column), as the numbers or labels of a request."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.arrays import is_missing, unmasked
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import label_for
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Value
from amortix.tables.cells import date_readings

AS_DAYS = "turn dates into days since the first, as with (pd.to_datetime(dates) - first) / pd.Timedelta(days=1)"


def column_of(declared: Variable | Covariate, given: Any) -> list[Value | None]:
    """None stands for None, NaN, a masked entry and pandas' NA."""
    is_plain = declared.labels and (type(given) is np.ndarray or hasattr(given, "iloc"))
    array = np.asarray(given) if is_plain else array_of(given, declared.name)
    if sum(size > 1 for size in array.shape) > 1:
        raise InvalidInput(f"give one column of values, not an array of shape {array.shape}", declared.name)
    if declared.labels:
        return _labels(declared.labels, array.ravel().tolist(), declared.name)
    numbers = numbers_of(array, declared.name).ravel()
    column: list[Value | None] = np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload]
    return column


def _labels(labels: Sequence[str], items: list[Any], name: str) -> list[Value | None]:
    try:
        distinct = set(items)
    except TypeError:
        raise InvalidInput(f"give one column of labels: {', '.join(labels)}", name) from None
    meanings: dict[Any, Value | None] = {
        item: None if is_missing(item) else label_for(labels, item) for item in distinct
    }
    return list(map(meanings.__getitem__, items))


def array_of(given: Any, name: str) -> NDArray[Any]:
    if isinstance(given, Mapping):
        raise InvalidInput("give a list or an array, not a dictionary", name)
    if type(given) is list and set(map(type, given)) in ({float}, {str}):
        return np.array(given, float if type(given[0]) is float else object)
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "__array__"):
        given = np.array([item.tolist() if np.ma.isMaskedArray(item) else item for item in given], object)
    array = unmasked(given)
    if array.dtype.kind in "mMc":
        advice = {"M": f"; {AS_DAYS}", "m": '; for days, divide by np.timedelta64(1, "D")', "c": ""}[array.dtype.kind]
        raise InvalidInput(f"give plain numbers, not {array.dtype}{advice}", name)
    return array


def numbers_of(array: NDArray[Any], name: str) -> NDArray[np.float64]:
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    numbers = np.empty(array.shape)
    for position, item in enumerate(array.ravel().tolist()):
        try:
            if isinstance(item, np.datetime64 | np.timedelta64):
                raise TypeError
            numbers.flat[position] = math.nan if is_missing(item) else float(item)
        except (TypeError, ValueError, OverflowError):
            if date_readings(str(item)):
                raise InvalidInput(f"give plain numbers, not dates such as {item!s:.80}; {AS_DAYS}", name) from None
            raise InvalidInput(f"{item!r:.80} at position {position} is not a number", name) from None
    return numbers
