"""What a set of trajectories holds, and the checks that an array is such a field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace
from numpy.typing import NDArray

from amortix.schema import Schema
from amortix.spec.arrays import as_floats, unmasked
from amortix.spec.cards import Limits
from amortix.spec.declarations import Declared, by_name, flatten
from amortix.spec.errors import InvalidInput
from amortix.spec.field_card import Shape
from amortix.spec.variables import Variable, base_name, data

Fields = NDArray[np.float32]

FORMAT_VERSION = 1
FIELD = "field"
# Of features, and of their tokens.
FAMILIES = ("initial", "summary", "temporal")
MOST_PARAMETERS, MOST_CHANNELS, MOST_VALUES = 32, 16, 2**24
MOST_TRAJECTORIES = 10**7
# Squares of such values still fit a float32.
LARGEST = 1e18
AXES = "(frames, channels, height, width), or (frames, height, width) for one channel"


class FieldSchema(Struct, frozen=True, kw_only=True):
    """`variables` are the parameters. Of `failed` more simulations, only the parameters are kept.

    Where they are `noisy`, each trajectory has a recording beside it.
    """

    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    variables: tuple[Variable, ...]
    shape: Shape
    failed: int = 0
    noisy: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        check_parameters(self.variables)
        self.table()
        check_shape(self.shape)

    def table(self, observed: Sequence[Variable] = (Variable(FIELD, "data"),)) -> Schema:
        """As ordinary simulations, with these single values for data."""
        single = [replace(variable, repeats=1) for variable in observed]
        return Schema(
            name=self.name,
            description=self.description,
            variables=(*self.variables, *single),
            limits=Limits(len(single), max_joint=max(2, len(single))),
            points=(1,) * len(single),
        )


def check_shape(shape: tuple[int, ...]) -> None:
    frames, channels, *grid = shape
    if frames < 2 or min(channels, *grid) < 1 or channels > MOST_CHANNELS or math.prod(shape) > MOST_VALUES:
        raise InvalidInput(
            f"a trajectory of shape {shape} does not work; give {AXES}, with 2 frames or more, "
            f"up to {MOST_CHANNELS} channels, and up to {MOST_VALUES} values in all",
            FIELD,
        )


def parameters_of(declared: Declared) -> tuple[Variable, ...]:
    parts = list(declared)
    check_parameters([v for each in parts for v in (each if isinstance(each, list | tuple) else [each])])
    return tuple(v for group in by_name(flatten([*parts, data(FIELD)])[:-1]).values() for v in group)


def check_parameters(variables: Sequence[Any]) -> None:
    if not all(isinstance(v, Variable) and v.role != "data" for v in variables):
        raise InvalidInput("declare the parameters alone, with latent or setting; the field is the data", "variables")
    if not any(v.role == "latent" for v in variables) or len(variables) > MOST_PARAMETERS:
        raise InvalidInput(f"declare a latent or more, and up to {MOST_PARAMETERS} parameters", "variables")
    if taken := [v.name for v in variables if base_name(v.name) in (FIELD, "rng", *FAMILIES)]:
        raise InvalidInput("the field, its tokens or its simulator need this name; choose another", taken[0])


def as_array(given: Any, name: str) -> Fields:
    """What is missing becomes NaN, and what no float32 holds becomes infinite."""
    try:
        array = unmasked(given)
        if array.dtype == object and array.ndim and all(isinstance(item, Real) for item in array.flat):
            array = as_floats(array)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"this {type(given).__name__} holds {array.dtype}" if array.ndim else f"this is {type(given).__name__}"
            )
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"give an array of real numbers: {str(error)[:200]}", name) from None
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def is_usable(values: Fields) -> bool:
    return bool((np.abs(values) <= LARGEST).all())


def _unlike(given: tuple[int, ...], shape: Shape) -> str:
    given = (given[0], 1, *given[1:]) if len(given) == 3 else given
    if sorted(given) == sorted(shape):
        return "Its axes are in another order"
    if len(given) != len(shape):
        return f"It has {len(given)} axes"
    names = ("frames", "channels", "rows", "columns")
    return "It has " + "; ".join(
        f"{own} {name}, not {wanted}" for name, own, wanted in zip(names, given, shape, strict=True) if own != wanted
    )


def as_field(given: Any, shape: Shape) -> Fields:
    """One whole recording of this shape, with every value there."""
    values = as_array(given, FIELD)
    if values.shape != shape and (shape[1] > 1 or values.shape != (shape[0], *shape[2:])):
        raise InvalidInput(
            f"the field has the shape {values.shape}; this model takes {shape}: frames, channels, height and width, "
            f"from the initial state on, at the simulator's own times and places. {_unlike(values.shape, shape)}",
            FIELD,
        )
    if not is_usable(values):
        bad = np.argwhere(~(np.abs(values) <= LARGEST))
        raise InvalidInput(
            f"{len(bad)} of the field's values are NaN, infinite or beyond {LARGEST:g}, the first at "
            f"{tuple(bad[0].tolist())}; a field must be recorded whole",
            FIELD,
        )
    return values.reshape(shape)
