"""For a function that raised, or gave the wrong shape: what came, what was wanted, and the likely fix."""

from __future__ import annotations

import traceback
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from amortix.spec.variables import Variable

Shape = tuple[int, ...]


def described(value: Any) -> str:
    if hasattr(value, "shape") and np.ndim(value):
        return f"an array of the shape {value.shape}"
    kind = type(value).__name__
    return f"a {kind} of {len(value)}" if isinstance(value, list | tuple | dict) else f"one {kind}"


def after_exception(error: Exception, arguments: Mapping[str, Any], offered: Collection[str], vectorized: bool) -> str:
    """`arguments` are those that the function took, of the `offered` ones."""
    text = str(error)
    # The first frame is the caller's.
    line = "".join(f"at line {frame.lineno}, " for frame in traceback.extract_tb(error.__traceback__)[1:2])
    if isinstance(error, NameError) and error.name in offered:
        return f"{line}it uses {error.name}, so add that to its arguments"
    if isinstance(error, AttributeError) and isinstance(error.obj, np.random.Generator):
        return f"{line}rng is a NumPy Generator, so use rng.normal, rng.standard_normal, rng.random or rng.integers"
    if "cannot be interpreted as an integer" in text and not vectorized:
        return f"{line}it wants a whole number; a latent or setting comes as one if it is declared with count=True"
    is_about_shapes = isinstance(error, ValueError) and any(
        word in text for word in ("broadcast", "ambiguous", "shape")
    )
    if not (is_about_shapes or isinstance(error, TypeError | IndexError | AttributeError)):
        return f"mend that {line}or return NaN for a simulation that is to be dropped"
    given = ", ".join(
        f"{name} as {described(value)}" for name, value in arguments.items() if name not in ("rng", "size")
    )
    if vectorized:
        fix = "Use np.where for if, and take size for the shape of the noise; or leave vectorized=True out"
    else:
        fix = "On arrays use NumPy's functions, and np.where for if; a function of many draws needs vectorized=True"
    return f"{line}it had been given {given}. {fix}"


def wrong_shape(variable: Variable, came: Shape, wanted: Shape, vectorized: bool, is_series: bool) -> str:
    """Goes on from "it must give"."""
    along = "trial" if variable.trials else "point" if variable.covariates else "row"
    meaning = " and ".join(["draw"] * vectorized + [along] * is_series)
    source = " or ".join(c.name for c in variable.covariates) or "size"
    if len(came) == 2 and came[::-1] == wanted:
        fix = "Transpose it: draws go first"
    elif len(came) > len(wanted) and np.prod(came) == np.prod(wanted):
        fix = "Leave the extra axis out" + "; latents come as columns already" * (vectorized and is_series)
    elif vectorized and came[:1] != wanted[:1]:
        fix = "Keep the axis of draws: sum and average with axis=-1, and index a vector's parts as w[0], not w[:, 0]"
        fix += "; or leave vectorized=True out"
    elif not is_series:
        fix = "For several values, declare a vector(...), a series with at=Covariate(...), or independent trials(...)"
    elif len(came) > len(wanted):
        fix = f"Return only the values of {variable.name}, and declare any other output as data of its own"
    else:
        fix = f"Take the argument {source}, and give " + (
            "one value for each of its entries" if variable.covariates else "that shape"
        )
    return f"{wanted}, one value{f' for each {meaning}' if meaning else ''}. {fix}"
