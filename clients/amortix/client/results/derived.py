"""Quantities that a user works out from draws, and adds to them."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.spec.arrays import LARGEST, Floats, as_floats
from amortix.spec.declarations import MOST_VALUES
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable


def as_derived(name: object, given: Any, n: int, taken: Container[str], axes: int = 2) -> Floats:
    """A new array with a row for each of `n` draws, and up to so many `axes`. Truth is 1, and NaN is allowed."""
    if not isinstance(name, str) or not name.isidentifier() or len(name) > 64:
        raise InvalidInput(f"{name!r:.80} is no name for a quantity; use letters, digits and _", "name")
    if name in taken or name in ("chain", "draw"):
        raise InvalidInput("the model or its draws have this name already; choose another", name)
    try:
        values = as_floats(given)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput("give an array of numbers or truth values, with one for each draw", name) from None
    if values.shape[:1] != (n,) or values.ndim > axes or not 0 < values.size // n <= MOST_VALUES ** (axes - 1):
        hint = "; transpose it" * (values.ndim == 2 and values.shape[1] == n)
        wanted = f"[{n}], one value for each draw, or [{n}, parts] with up to {MOST_VALUES} parts"
        raise InvalidInput(f"this has the shape {list(values.shape)}, and must have {wanted}{hint}", name)
    if count := np.isinf(values).sum():
        raise InvalidInput(f"{count} of these values are infinite; make them NaN, which summaries count apart", name)
    return values


def parts_of(name: str, values: Floats, is_vector: bool) -> dict[str, Floats]:
    """A vector's are on its last axis."""
    return {f"{name}[{i}]": values[..., i] for i in range(values.shape[-1])} if is_vector else {name: values}


def as_latent(name: str, values: Floats) -> Variable:
    """Tables and figures then treat it as one."""
    variable = Variable(name, "latent", bounds=(-LARGEST, LARGEST))
    return replace(variable, nan_is_outcome=True) if np.isnan(values).any() else variable
