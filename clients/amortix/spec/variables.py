"""What a model talks about: data, latents and settings, in the user's own units."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import force_setattr, replace
from numpy.typing import NDArray

from amortix.spec.arrays import as_floats, whole
from amortix.spec.bounds import snap, tolerance
from amortix.spec.distributions import Distribution
from amortix.spec.errors import InvalidInput, named
from amortix.spec.multivariate import joint_of, split
from amortix.spec.scores import scores_of

Role = Literal["data", "latent", "setting"]
Type = Literal["continuous", "count", "categorical"]
Scale = Literal["linear", "log"]
Bounds = tuple[float, float]

MOST_TRIALS = 10_000

_NAME = re.compile(r"[^\W\d]\w{0,63}(\[\d{1,4}\])?")


def base_name(name: str) -> str:
    """That of the vector, for one of its parts: "w" of "w[2]"."""
    return name.partition("[")[0]


def part_number(name: str) -> int:
    return int(name.partition("[")[2][:-1] or 0)


def _check_bounds(name: str, bounds: Bounds, other_way: str = "") -> None:
    with suppress(TypeError):
        if len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf:
            return
        if len(bounds) == 2:  # They were meant as bounds.
            other_way = ""
    raise InvalidInput(f"bounds must be two finite numbers, low then high; got {bounds!r:.80}{other_way}", name)


def _as_labels(name: str, labels: Sequence[str]) -> tuple[str, ...]:
    if isinstance(labels, str) or not all(isinstance(label, str) for label in labels):
        raise InvalidInput('give a list of strings, such as labels=["1", "2"]; for whole numbers use count=True', name)
    return tuple(map(str, labels))


class _Distinct(tuple[float, ...]):
    """Increasing values, once each, that were `listed` with repeats or in another order."""

    listed: tuple[float, ...]


class Covariate(Struct, frozen=True):
    """An input at which data are observed, such as a time. With neither bounds nor values, each context sets its range.

    Args:
        name: The simulator's argument that gets it.
        bounds: It lies anywhere within (low, high).
        unit: Shown in results, and held against a file's header.
        optional: Users may leave it out.
        values: It takes only these. One that is listed several times is measured that many times.
        labels: For a condition of `trials`. Its bounds are then those of their positions.
        span: In place of bounds: it counts whole steps, such as days, from any origin, and observations lie up to so
            many apart.
        reach: With a span, how many steps (before the first, after the last) observation a question may lie.
    Raises:
        InvalidInput: These do not go together.
    Example:
        Covariate("hours", values=[1, 2, 4, 8], unit="h")
    """

    name: str
    bounds: Bounds | None = None
    unit: str = ""
    optional: bool = False
    values: Sequence[float] = ()
    labels: Sequence[str] | UnsetType = UNSET
    span: int | UnsetType = UNSET
    reach: tuple[int, int] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.span is not UNSET or self.reach is not UNSET:
            self._check_span()
        if self.labels is not UNSET:
            labels = _as_labels(self.name, self.labels)
            positions = (0, len(labels) - 1)
            if not 2 <= len(set(labels)) == len(labels) or self.bounds not in (None, positions) or len(self.values):
                raise InvalidInput("a condition needs two or more distinct labels, and no bounds or values", self.name)
            force_setattr(self, "labels", labels)
            force_setattr(self, "bounds", positions)
        try:
            numbers = list(self._listed)
            given = as_floats(numbers).reshape(len(numbers))
        except (TypeError, ValueError, OverflowError):
            raise InvalidInput("values must be a list of numbers", self.name) from None
        if not np.isfinite(given).all():
            raise InvalidInput("values must be finite numbers, and none can be missing", self.name)
        if len(given) and self.bounds is None:
            force_setattr(self, "bounds", (given.min(), given.max() + (given.min() == given.max())))
        if self.bounds is not None:
            _check_bounds(self.name, self.bounds, ". Fixed places go in values=, and conditions in labels=")
            force_setattr(self, "bounds", (float(self.bounds[0]), float(self.bounds[1])))
            given = snap(given, *self.bounds)
            if ((given < self.bounds[0]) | (given > self.bounds[1])).any():
                raise InvalidInput(f"values must be finite numbers within the bounds {self.bounds}", self.name)
        listed = tuple(given.tolist())
        values = _Distinct(sorted(set(listed)))
        values.listed = listed
        force_setattr(self, "values", listed if values == listed else values)

    def _check_span(self) -> None:
        given = self.reach if isinstance(self.reach, list | tuple) else ()
        reach = tuple(whole(steps, "reach") for steps in given)
        if self.span is UNSET or len(reach) != 2 or min(reach) < 0 or min(whole(self.span, "span"), max(reach)) < 1:
            raise InvalidInput("give span and reach together, as in span=365, reach=(0, 28)", self.name)
        if self.bounds or len(self.values) or self.labels or self.optional:
            raise InvalidInput("with a span, leave out bounds, values, labels and optional", self.name)
        force_setattr(self, "span", int(self.span))
        force_setattr(self, "reach", reach)

    @property
    def spread(self) -> float:
        """The length that is 1 to the network, or 0 where each context sets it."""
        return (self.bounds[1] - self.bounds[0]) / 2 if self.bounds else 2.0 * max(self.reach or [0])

    @property
    def replicated(self) -> tuple[float, ...]:
        """The values in increasing order, each as often as it was listed. A card or a file keeps each once."""
        return tuple(sorted(self._listed))

    def check_order(self, other_way: str) -> None:
        """For data that are paired with `values` by position alone."""
        if self.replicated != self._listed:
            raise InvalidInput(f"list its values in increasing order, or {other_way}", self.name)

    def rounded(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """`x`, with what is a bound or one of the values but for rounding to float32 made exactly that."""
        if self.bounds is None:
            return x
        x = snap(x, *self.bounds)
        if not self.values:
            return x
        nearest = self.nearest(x)
        return np.where(np.abs(x - nearest) <= tolerance(nearest, self.bounds[1] - self.bounds[0]), nearest, x)

    def nearest(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """The closest of the values to each number."""
        values = np.array(self.values, np.float64)
        return np.asarray(values[np.searchsorted((values[1:] + values[:-1]) / 2, x)])

    @property
    def _listed(self) -> Sequence[float]:
        return self.values.listed if isinstance(self.values, _Distinct) else self.values


class Variable(Struct, frozen=True):
    """One named quantity. `data`, `latent` and `setting` are the short ways to declare one.

    A latent has bounds, which hold all of its probability, or labels, or a `prior`. The bounds of data limit input
    only. `repeats` is the most observations at one place that the simulations held, or 0 for any number.
    `fewer_repeats` lists the places that had fewer, each with its number.

    A prior at request time is believed with the probability `trust`, and is otherwise the default, so that data can
    overrule it; a vector's priors are believed or not together. `optimum_of` says that a latent is the least value of
    the data of that name, or the value of the covariate of that name at which it is reached. Without bounds, such a
    latent takes its range from each context.

    `trials` is the most rows, for an output of independent trials. `nan_is_outcome` says that the simulations gave
    NaN in some rows, so that NaN is something observed and not a missing value.

    `covers` names the setting that says over how many steps of the covariate each value is a total.
    """

    name: str
    role: Role
    type: Type = "continuous"
    bounds: Bounds | None = None
    scale: Scale = "linear"
    labels: tuple[str, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    any_units: bool = False
    unit: str = ""
    description: str = ""
    repeats: int = 0
    trust: float = 1.0
    optimum_of: str = ""
    # Left out of JSON unless set, since stored runs are found by a digest of their variables.
    fewer_repeats: tuple[tuple[tuple[float, ...], int], ...] | UnsetType = UNSET
    prior: Distribution | UnsetType = UNSET
    trials: int | UnsetType = UNSET
    nan_is_outcome: bool | UnsetType = UNSET
    covers: str | UnsetType = UNSET
    outliers: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InvalidInput(f"{self.name!r} is no variable name; use letters, digits and _", "name")
        if self.covariates and self.role != "data":
            raise InvalidInput("only data have covariates", self.name)
        if self.any_units and (self.role, self.type) != ("data", "continuous"):
            raise InvalidInput("only continuous data can come in any units", self.name)
        if not 0 < self.trust <= 1 or (self.trust < 1 and (self.role != "latent" or self.labels)):
            raise InvalidInput("trust is a share above 0 and up to 1, for a latent that is a number", self.name)
        if self.optimum_of and (self.role, self.type, self.scale) != ("latent", "continuous", "linear"):
            raise InvalidInput("only a continuous latent on a linear scale can be an optimum", self.name)
        if self.prior:
            self._check_prior()
        elif self.type == "categorical":
            if len(set(self.labels)) != len(self.labels) or len(self.labels) < 2 or self.bounds:
                raise InvalidInput("a category needs two or more distinct labels, and no bounds", self.name)
        elif self.bounds is not None:
            self._check_range(self.bounds)
        elif self.role != "data" and not self.optimum_of:
            or_prior = ", or a prior" * (self.role == "latent")
            raise InvalidInput(f"a {self.role} needs bounds (low, high), or labels{or_prior}", self.name)

    @property
    def has_default_prior(self) -> bool:
        """Of a latent: all have one, but an optimum that takes its range from each context."""
        return bool(self.bounds or self.prior or self.labels)

    @property
    def marginal(self) -> Distribution:
        """Of a latent with a declared prior: that, or this part's marginal if it is multivariate."""
        assert self.prior
        if not self.prior.is_multivariate:
            return self.prior
        return joint_of(self.prior).marginal(part_number(self.name))

    def simulated_at(self, x: NDArray[np.float64]) -> Variable:
        """With the repeats of simulations that all have these points [points, covariates]."""
        places, counts = np.unique(x[np.isfinite(x).all(1)], axis=0, return_counts=True)
        fewer = counts < counts.max()
        listed = tuple(zip(map(tuple, places[fewer].tolist()), counts[fewer].tolist(), strict=True))
        return replace(self, repeats=int(counts.max()), fewer_repeats=listed or UNSET)

    def repeats_at(self, x: NDArray[np.float64]) -> NDArray[np.int64]:
        """The most observations that each of these places [places, covariates] takes, or 0 for any number."""
        if not self.fewer_repeats:
            return np.full(len(x), self.repeats)
        fewer = dict(self.fewer_repeats)
        nearest = zip(
            *(c.nearest(column).tolist() for c, column in zip(self.covariates, x.T, strict=True)), strict=True
        )
        return np.array([fewer.get(place, self.repeats) for place in nearest], np.int64)

    def _check_prior(self) -> None:
        """The distribution itself is checked where it is used, since that needs SciPy."""
        if self.role != "latent":
            raise InvalidInput("only a latent takes a prior", self.name)
        if self.bounds or self.scale == "log" or self.labels or self.type == "categorical" or self.optimum_of:
            raise InvalidInput(
                "a prior sets the range and the scale, so leave bounds, log, labels and optimum_of out; "
                "for a prior with ends, use a family such as truncnorm",
                self.name,
            )

    def _check_range(self, bounds: Bounds) -> None:
        _check_bounds(self.name, bounds)
        if self.type == "count" and (bounds[0] < 0 or bounds[0] % 1 or bounds[1] % 1):
            raise InvalidInput("a count's bounds are whole numbers from 0 up", self.name)
        if self.type == "continuous" and self.scale == "log" and bounds[0] <= 0:
            raise InvalidInput("a log scale needs bounds above 0", self.name)


def _declare(
    role: Role, name: str, bounds: Bounds | None, log: bool, count: bool, labels: Sequence[str], **fields: Any
) -> Variable:
    """`fields` are those of `Variable` that need no reading."""
    labels = _as_labels(name, labels)
    kind: Type = "categorical" if labels else "count" if count else "continuous"
    if bounds is not None:
        is_distribution = hasattr(bounds, "rvs")
        _check_bounds(
            name, bounds, ". A distribution goes in prior=" if is_distribution else ". Categories go in labels="
        )
        bounds = (float(bounds[0]), float(bounds[1]))
    return _plain(Variable(name, role, kind, bounds, "log" if log else "linear", labels, **fields))


def _plain(variable: Variable) -> Variable:
    """With its prior checked, and as bounds if that is uniform. A prior of several parts waits for its vector."""
    prior = variable.prior
    if not prior or prior.parts is not None:
        return variable
    with named(variable.name):
        shapes, loc, scale = prior.standardized()
    if prior.family == "uniform":
        return replace(variable, bounds=(loc, loc + scale), prior=UNSET)
    if prior.family in ("loguniform", "reciprocal") and not loc:
        return replace(variable, bounds=(shapes[0] * scale, shapes[1] * scale), scale="log", prior=UNSET)
    if prior.family == "randint" and shapes[0] + loc >= 0:
        return replace(variable, bounds=(shapes[0] + loc, shapes[1] + loc - 1), prior=UNSET)
    with named(variable.name):
        scores_of(prior)
    return variable


def latent(
    name: str,
    bounds: Bounds | None = None,
    *,
    prior: Any = None,
    log: bool = False,
    count: bool = False,
    labels: Sequence[str] = (),
    unit: str = "",
    description: str = "",
    trust: float = 1.0,
    optimum_of: str = "",
) -> Variable:
    """Declare a quantity to infer. Its prior is uniform over its bounds or labels, unless you give one.

    Args:
        name: The simulator's argument that gets it.
        bounds: Its range (low, high). The prior is uniform there, on a `log` scale if told so.
        prior: In place of bounds, a frozen scipy.stats distribution or its JSON. A multivariate one is for a `vector`.
        count: It takes whole numbers only. A discrete prior says so itself.
        labels: It is one of these categories.
        unit: For the card and for results, as is `description`.
        trust: With 0.95, a stated prior is believed 95%, so that data can overrule it.
        optimum_of: The output whose least value it is, or the covariate at which that is reached.
    Returns:
        The `Variable`, for `simulator` or `Dataset.from_columns`.
    Raises:
        InvalidInput: These do not go together, or the prior is of a kind that cannot be declared.
    Example:
        latent("rate", (0.05, 2), log=True)
        latent("rate", prior=stats.lognorm(0.5, scale=0.4))
    """
    declared: Distribution | UnsetType = UNSET
    if prior is not None:
        with named(name):
            declared = Distribution.of(prior)
            if count and not declared.is_discrete:
                raise InvalidInput(f"{declared} is continuous; leave count out, or use a discrete family")
            count = declared.is_discrete
    fields = {"unit": unit, "description": description, "trust": float(trust), "optimum_of": optimum_of}
    return _declare("latent", name, bounds, log, count, labels, prior=declared, **fields)


def setting(
    name: str,
    bounds: Bounds | None = None,
    *,
    log: bool = False,
    count: bool = False,
    labels: Sequence[str] = (),
    unit: str = "",
    description: str = "",
) -> Variable:
    """Declare a quantity that is always given and never inferred, such as a dose.

    `name`, `bounds`, `log`, `count`, `labels`, `unit` and `description` are as for `latent`.

    Returns:
        The `Variable`, for `simulator` or `Dataset.from_columns`.
    Raises:
        InvalidInput: It has neither bounds nor labels.
    Example:
        setting("dose", (1, 10), unit="mg")
    """
    return _declare("setting", name, bounds, log, count, labels, unit=unit, description=description)


def data(
    name: str,
    bounds: Bounds | None = None,
    *,
    at: Covariate | Sequence[Covariate] = (),
    log: bool | None = None,
    count: bool = False,
    labels: Sequence[str] = (),
    any_units: bool = False,
    covers: str = "",
    outliers: bool = False,
    unit: str = "",
    description: str = "",
) -> Variable:
    """Declare an output: a quantity that is observed.

    Args:
        name: What users call it.
        bounds: Its range (low, high), which limits input only.
        at: The covariates at which it is measured.
        log: Read it on a log scale. That is the default for counts.
        count: It takes whole numbers from 0.
        labels: It is one of these categories.
        any_units: Its values are centred and scaled anew for each context.
        covers: The name of a setting whose labels are whole numbers. Each value is then a total over so many steps, of
            a covariate with a span, that end at its place.
        outliers: Where values in any units have an optimum, scale them by the better ones, and take logs of the others.
        unit: For the card and for results, as is `description`.
    Returns:
        The `Variable`, for `simulator` or `Dataset.from_columns`.
    Raises:
        InvalidInput: These do not go together.
    Example:
        data("cases", at=Covariate("day", (0, 60)), count=True)
    """
    covariates = (at,) if isinstance(at, Covariate) else tuple(at)
    if not all(isinstance(covariate, Covariate) for covariate in covariates):
        raise InvalidInput('give at=Covariate("t", (low, high)), or at=Covariate("t", values=[...])', name)
    fields = {"unit": unit, "description": description, "covariates": covariates, "any_units": any_units}
    declared = _declare("data", name, bounds, count if log is None else log, count, labels, **fields)
    return replace(declared, covers=covers or UNSET, outliers=outliers or UNSET)


def vector(variable: Variable, size: int) -> list[Variable]:
    """Declare `size` parts like `variable`. They are independent unless their prior is multivariate.

    Returns:
        The parts, named "name[0]", "name[1]" and so on. A simulator gets them as one array.
    Raises:
        InvalidInput: The prior has another number of parts.
    Example:
        amortix.vector(latent("w", prior=stats.norm(0, 1)), 10)
        amortix.vector(latent("w", prior=stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])), 2)
    """
    if size < 1:
        raise InvalidInput("a vector needs one part or more", variable.name)
    parts = [replace(variable, name=f"{variable.name}[{part}]") for part in range(size)]
    if not variable.prior or variable.prior.parts is None:
        return parts
    with named(variable.name):
        priors = split(variable.prior, size)
    return [_plain(replace(part, prior=prior)) for part, prior in zip(parts, priors, strict=True)]


def trials(
    *outputs: Variable | Sequence[Variable], given: Covariate | Sequence[Covariate] = (), most: int = 1000
) -> list[Variable]:
    """Declare rows that are independent, given the latents. One model answers any number of them, in any design.

    Args:
        outputs: What each trial gives, as `data` without `at`. NaN in some trials is an outcome, such as no response.
        given: Each trial's conditions, with bounds or labels. The function gets each as an array, one entry a trial.
            Without any, it takes `size`.
        most: The most rows in a data set, up to 10,000.
    Returns:
        The variables, for `simulator` or `Dataset.from_columns`.
    Raises:
        InvalidInput: An output is not data, or has covariates of its own.
    Example:
        amortix.trials(data("rt", log=True), given=[Covariate("cue", labels=["speed", "accuracy"])], most=4000)
    """
    parts: list[Any] = [part for each in outputs for part in (each if isinstance(each, list | tuple) else [each])]
    if not parts or not all(isinstance(v, Variable) and v.role == "data" and not v.covariates for v in parts):
        raise InvalidInput('give its outputs as data("name"), without at=; conditions go in given=', "trials")
    covariates = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(covariate, Covariate) for covariate in covariates):
        raise InvalidInput('give a list of Covariate("x", (low, high)) or Covariate("x", labels=[...])', "given")
    if not 1 <= whole(most, "most") <= MOST_TRIALS:
        raise InvalidInput(f"{most} does not work; a data set has 1 to {MOST_TRIALS} trials", "most")
    return [replace(part, covariates=covariates, trials=int(most)) for part in parts]
