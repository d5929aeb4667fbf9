"""A distribution as JSON holds it, and the one way from there to SciPy's. Reading one needs no SciPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from amortix.spec.arrays import as_builtins
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require

# The multivariate families that can be a prior, with their parameters.
MULTIVARIATE = {
    "multivariate_normal": ("mean", "cov"),
    "multivariate_t": ("loc", "shape", "df"),
    "dirichlet": ("alpha",),
}
SMALLEST_SHAPE, LARGEST_SHAPE = 1e-15, 1e12
LONGEST_LIST = 1000
# The sizes that a shape other than 0 may have, where they are not the usual ones.
SHAPE_SIZES = {
    # These shapes are the ends of a range.
    **dict.fromkeys(("loguniform", "reciprocal", "truncexpon", "truncnorm"), (0.0, math.inf)),
    # Beyond these, SciPy takes minutes or gigabytes, or its C++ ends the process.
    **dict.fromkeys(("irwinhall", "nct", "gausshyper", "genhyperbolic", "levy_stable"), (1e-3, 100.0)),
    **dict.fromkeys(("ksone", "kstwo", "nchypergeom_fisher", "nchypergeom_wallenius", "rice"), (1e-3, 1e3)),
    **dict.fromkeys(("ncf", "ncx2", "zipfian"), (1e-3, 1e4)),
    **dict.fromkeys(("hypergeom", "skellam"), (1e-6, 1e6)),
}
# SciPy takes minutes over the CDFs of these.
TOO_SLOW = ("studentized_range",)


class Distribution(Struct, frozen=True, forbid_unknown_fields=True):
    """A `family` of scipy.stats, and its `parameters` under SciPy's names."""

    family: str
    parameters: dict[str, float | list[float | list[float]]] = {}

    @staticmethod
    def of(given: Any) -> Distribution:
        """From a frozen scipy.stats distribution, or from its JSON."""
        if isinstance(given, Distribution):
            return given
        described = given if isinstance(given, Mapping) else _described(given)
        try:
            return msgspec.convert(as_builtins(described), Distribution)
        except (TypeError, msgspec.ValidationError) as error:
            raise InvalidInput(f"a distribution is a family with numbers for parameters: {error}") from None

    def __hash__(self) -> int:
        return hash((self.family, frozenset(n for n in self.parameters.values() if not isinstance(n, list))))

    def __str__(self) -> str:
        shown = (
            f"{name}=[...]" if isinstance(value, list) else f"{name}={value:g}"
            for name, value in self.parameters.items()
        )
        return f"{self.family}({', '.join(shown)})"

    @property
    def is_multivariate(self) -> bool:
        return self.family in MULTIVARIATE

    @property
    def is_discrete(self) -> bool:
        return not self.is_multivariate and isinstance(scipy_family(self.family), scipy_stats().rv_discrete)

    @property
    def parts(self) -> int | None:
        """How many latents it is the prior of, if it takes a vector."""
        lengths = [len(each) for each in self.parameters.values() if isinstance(each, list)]
        return max(lengths, default=0) if self.is_multivariate or (lengths and self.family != "poisson_binom") else None

    def array(self, name: str) -> np.ndarray:
        """A parameter that must be there, and finite."""
        if name not in self.parameters:
            raise InvalidInput(f"{self.family} needs the parameter {name}")
        try:
            numbers = np.array(self.parameters[name], np.float64)
        except ValueError:
            raise InvalidInput(f"the rows of {self.family}'s {name} differ in length") from None
        if not np.isfinite(numbers).all():
            raise InvalidInput(f"{self.family}'s {name} must be finite")
        return numbers

    def check_names(self, names: tuple[str, ...]) -> None:
        if unknown := [name for name in self.parameters if name not in names]:
            raise InvalidInput(f"{unknown[0][:80]!r} is no parameter of {self.family}; it has {', '.join(names)}")

    def standardized(self) -> tuple[tuple[Any, ...], float, float]:
        """The shapes, loc and scale of a univariate distribution, checked before SciPy works with them."""
        family = scipy_family(self.family)
        names = parameter_names(family)
        self.check_names(names)
        whole = Distribution(self.family, {"loc": 0.0, "scale": 1.0} | self.parameters)
        shapes = tuple(whole._number(name) for name in names if name not in ("loc", "scale"))
        loc, scale = whole._number("loc"), whole._number("scale")
        if scale <= 0:
            raise InvalidInput(f"{self.family}'s scale must be above 0, not {scale:g}")
        if self.is_discrete and loc % 1:
            raise InvalidInput(f"{self.family}'s loc must be a whole number, not {loc:g}")
        with np.errstate(all="ignore"):
            if np.isnan(family.support(*shapes)).any():
                raise InvalidInput(f"{self} is no distribution; see scipy.stats.{self.family} for its parameters")
        return shapes, loc, scale

    def _number(self, name: str) -> Any:
        if (self.family, name) == ("poisson_binom", "p"):
            if self.array(name).ndim != 1 or not 0 < self.array(name).size <= LONGEST_LIST:
                raise InvalidInput(f"poisson_binom's p is a list of 1 to {LONGEST_LIST} probabilities")
            return tuple(self.array(name).tolist())
        if self.array(name).ndim:
            raise InvalidInput(f"{self.family}'s {name} must be one number, or in a vector one for each part")
        number = float(self.array(name))
        least, most = SHAPE_SIZES.get(self.family, (SMALLEST_SHAPE, LARGEST_SHAPE))
        if number and name not in ("loc", "scale") and not least <= abs(number) <= most:
            raise InvalidInput(f"{self.family}'s {name} is {number:g}; its size must be from {least:g} to {most:g}")
        return number


def scipy_stats() -> Any:
    return require("scipy.stats", "priors")


def scipy_family(name: str) -> Any:
    """Only a univariate distribution of scipy.stats is ever found."""
    stats = scipy_stats()
    # On the line, a circular distribution is its one turn about loc.
    family = vars(stats).get("vonmises_line" if name == "vonmises" else name)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise InvalidInput(
            f"{name[:80]!r} is no family for a prior; use a univariate distribution of scipy.stats, "
            f"or one of {', '.join(MULTIVARIATE)}"
        )
    if name in TOO_SLOW:
        raise InvalidInput(f"SciPy takes too long over the CDF of {name}; use another family")
    return family


def parameter_names(family: Any) -> tuple[str, ...]:
    shapes = (family.shapes or "").replace(",", " ").split()
    return (*shapes, "loc") if isinstance(family, scipy_stats().rv_discrete) else (*shapes, "loc", "scale")


def _described(frozen: Any) -> dict[str, Any]:
    kind = type(frozen).__name__
    name = kind.removesuffix("_frozen")
    if name == "multivariate_t" and frozen.df == math.inf:
        return {"family": "multivariate_normal", "parameters": {"mean": frozen.loc, "cov": frozen.shape}}
    if name in MULTIVARIATE:
        return {"family": name, "parameters": {each: getattr(frozen, each) for each in MULTIVARIATE[name]}}
    if not hasattr(frozen, "kwds"):
        if name != kind:
            scipy_family(name)
        raise InvalidInput(f"a {kind} is no prior; give a frozen scipy.stats distribution, such as stats.norm(0, 1)")
    name = str(frozen.dist.name)
    family = scipy_family(name)
    if type(frozen.dist) is not type(family):
        raise InvalidInput(f"this {name} is not SciPy's own, so it could not be stored")
    given = dict(zip(parameter_names(family), frozen.args, strict=False)) | frozen.kwds
    parameters = {each: given[each] for each in parameter_names(family) if each in given}
    if name == "truncnorm":
        # JSON has no infinity, and a normal has no mass this far out.
        parameters |= {end: np.clip(parameters[end], -LARGEST_SHAPE, LARGEST_SHAPE) for end in ("a", "b")}
    return {"family": name, "parameters": parameters}
