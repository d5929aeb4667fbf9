"""A model's card: all that is needed, beside its weights, to serve it and to judge it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from amortix.spec.declarations import by_name
from amortix.spec.errors import InvalidInput
from amortix.spec.field_card import FieldCard
from amortix.spec.variables import Variable

FORMAT_VERSION = 2
MOST_CLUSTERS = 32

DesignMethod = Literal["policy", "information_gain", "uncertainty"]
Verdict = Literal["recovered", "partly recovered", "several modes", "not learned"]
Calibration = Literal["calibrated", "too narrow", "too wide"]


class Limits(Struct, frozen=True):
    """What the model was trained for. `max_joint` is the most values in one joint draw or density."""

    max_observations: int = 64
    min_observations: int = 0
    max_joint: int = 64
    max_prior_strength: int = 4000
    takes_priors: bool = True  # Without them, a latent is either known or has its default prior.

    def __post_init__(self) -> None:
        if not 0 <= self.min_observations <= self.max_observations or self.max_observations < 1:
            raise InvalidInput("need 0 <= min_observations <= max_observations, and room for one", "limits")
        if self.max_joint < 2 or self.max_prior_strength < 2:
            raise InvalidInput("max_joint and max_prior_strength must be 2 or more", "limits")


class Training(Struct, frozen=True):
    """How the weights came about.

    `simulations` counts the rows trained on, repeats included; `dataset_rows` is how many different ones there
    were, where that was fixed. `origin` identifies the simulator or dataset, and `run` this one training run.
    `advice` says whether more time, more simulations or other data would help.
    """

    task: str
    steps: int
    simulations: int
    minutes: float
    device: str
    config: dict[str, Any]
    dropped_simulations: int = 0
    dataset_rows: int | None = None
    origin: str = ""
    run: str = ""
    notes: tuple[str, ...] = ()
    advice: str = ""


class Leeway(Struct, frozen=True):
    """How many times larger the fit score runs where the network is less exact.

    It is 1 plus the sum of `exp(min(weights[k] . traits + biases[k], most[k]))`, for a context's traits held within
    `low` and `high`. Without any `weights` it is 1.
    """

    low: list[float]
    high: list[float]
    weights: list[list[float]]
    biases: list[float]
    most: list[float]


class FitCalibration(Struct, frozen=True):
    """The fit score on the model's own simulations, divided by the context's `leeway` if there is one.

    `scores[i][j]` is exceeded by a share `levels[j]` of contexts of up to `sizes[i]` observations. With
    `contrast_leeway` the score also holds the contrasts between conditions, divided by that.
    """

    sizes: list[int]
    levels: list[float]
    scores: list[list[float]]
    leeway: Leeway | UnsetType = UNSET
    contrast_leeway: Leeway | UnsetType = UNSET


class VariableQuality(Struct, frozen=True):
    """One variable on held-out simulations. `ranks` is the histogram of the truth's posterior quantile."""

    log_density: float
    coverage_50: float
    coverage_90: float
    ranks: list[int]
    rank_error: float
    kl: float | None = None


class LatentRecovery(Struct, frozen=True):
    """What held-out data tell the model of one latent, under the default priors and on the latent's own scale.

    `recovery` is the share of the truth's variance that the posterior means explain, and `contraction` the share of the
    prior's variance that the posteriors lose. `information` is their mean KL from the prior, in nats, over 16 bins.
    The lists are a few of the cases: the median and its 90% interval, or the likeliest label's position.
    """

    verdict: Verdict
    calibration: Calibration
    recovery: float
    contraction: float
    information: float
    truth: list[float]
    estimate: list[float]
    low: list[float]
    high: list[float]


class Recovery(Struct, frozen=True):
    """Of so many of the larger `cases`, which had from the least to the most `observations`."""

    cases: int
    observations: tuple[int, int]
    latents: dict[str, LatentRecovery]


class Quality(Struct, frozen=True):
    """What `amortix evaluate` measured."""

    simulations: int
    seed: int
    variables: dict[str, VariableQuality]
    joint: VariableQuality | None
    false_alarms: float
    calibrated: bool
    dropped_simulations: int = 0
    recovery: Recovery | UnsetType = UNSET

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {name: latent.verdict for name, latent in self.recovery.latents.items()} if self.recovery else {}

    @property
    def learned_nothing(self) -> bool:
        return none_learned(self.verdicts)

    @property
    def verdict(self) -> str:
        """A model that ignores its data is calibrated too, so that word is not enough."""
        if self.learned_nothing:
            return "LEARNED NOTHING" + " and NOT CALIBRATED" * (not self.calibrated)
        return "Calibrated" if self.calibrated else "NOT CALIBRATED"


def none_learned(verdicts: dict[str, Verdict]) -> bool:
    return set(verdicts.values()) == {"not learned"}


class Estimate(Struct, frozen=True):
    """A mean, and half the width of its 95% interval."""

    mean: float
    margin: float


class DesignResult(Struct, frozen=True):
    """The mean log density of a goal's true values over an episode's steps, and its paired differences."""

    log_density: float
    above_random: Estimate
    finally_above_random: Estimate
    below_best: Estimate


class DesignComparison(Struct, frozen=True):
    """Each method of choosing measurements, on so many episodes for each kind of goal."""

    episodes: int
    steps: int
    seed: int
    latents: dict[str, DesignResult]
    predict: dict[str, DesignResult]


class PolicyCard(Struct, frozen=True):
    """A learned policy for experiment design. Its comparison decides each goal's default method."""

    width: int
    max_observations: int
    episodes: int
    minutes: float
    comparison: DesignComparison | None = None
    format_version: int = 1


class Comparison(Struct, frozen=True):
    """A version against the one that was current when it was made, on the same held-out cases.

    `difference` is its log density less that one's, in nats a case. It is `worse` if it falls short by more than
    `margin`, and by more than three standard errors. The figures are of the latents and one further observation, or
    of the latents alone if only those are worse.
    """

    against: str
    cases: int
    difference: float
    standard_error: float
    margin: float
    worse: bool


class RegionCard(Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the prior, over the normal scores of the latents and settings.

    Simulations have the lesser of two densities: the prior's, and a mixture of normals times exp(`log_height`), whose
    `spreads` are Cholesky factors. So they follow the prior inside, and thin out beyond. `mass` is their integral.
    """

    shares: list[float]
    centres: list[list[float]]
    spreads: list[list[list[float]]]
    log_height: float
    mass: float

    def __post_init__(self) -> None:
        sizes = {len(row) for rows in (self.centres, *self.spreads) for row in rows} | set(map(len, self.spreads))
        if len(sizes) != 1 or not len(self.shares) == len(self.centres) == len(self.spreads) <= MOST_CLUSTERS:
            raise InvalidInput(f"a region has up to {MOST_CLUSTERS} shares, each with a centre and a spread", "region")
        diagonals = [row[i] for spread in self.spreads for i, row in enumerate(spread)]
        if not all(number > 0 for number in (self.mass, *self.shares, *diagonals)):
            raise InvalidInput("a region's mass, shares and SDs are above 0", "region")


class FocusCard(Struct, frozen=True):
    """The `context` that a model was focused on, and the `region` that its last simulations came from.

    `simulations` counts those of all `rounds`.
    """

    context: list[dict[str, Any]]
    region: RegionCard
    rounds: int
    simulations: int


class TriedDesign(Struct, frozen=True):
    """A feature of the places or conditions in training: its lowest and highest mean in a context, and its SD over all.

    With `most`, it is of contexts of up to so many observations, and more than the entries before it have.
    """

    low: float
    high: float
    sd: float
    most: int | UnsetType = UNSET


class FailedRegion(Struct, frozen=True):
    """Where the share `failing` of the simulations failed, which were the share `of_failures` of all that did.

    The prior has `lost` that share of its weight there, against where fewest failed. `ranges` has the ends of some
    latents and settings, or null for an open one. A label is its position.
    """

    ranges: dict[str, tuple[float | None, float | None]]
    failing: float
    lost: float
    of_failures: float

    def range_of(self, name: str) -> tuple[float, float]:
        low, high = self.ranges.get(name, (None, None))
        return -math.inf if low is None else low, math.inf if high is None else high

    def describe(self, variables: Sequence[Variable]) -> str:
        parts = []
        for variable in (each for each in variables if each.name in self.ranges):
            name = variable.name
            low, high = self.range_of(name)
            if variable.labels:
                parts.append(
                    f"{name} is {' or '.join(each for i, each in enumerate(variable.labels) if low < i < high)}"
                )
                continue
            sign = "<"
            if variable.type == "count":
                sign = "<="
                low, high = low + 0.5, high - 0.5
            text = f"{low:.8g} {sign} " * (low > -math.inf) + f"{name} {sign} {high:.8g}"
            text = text if high < math.inf else f"{name} {sign.replace('<', '>')} {low:.8g}"
            parts.append(f"{text} {variable.unit}".strip())
        return f"{' and '.join(parts)} ({self.failing:.0%} failed)"


class Card(Struct, frozen=True, kw_only=True, dict=True):
    """What a version of a model takes, how it was trained, and how well it did.

    Most used are its `name`, `version`, `description`, `variables`, `limits`, `example`, `training` and `quality`.
    `refinable` says whether the server has its likelihood.
    """

    format_version: int = FORMAT_VERSION
    name: str
    version: str = ""
    description: str = ""
    variables: tuple[Variable, ...]
    limits: Limits
    scaling: dict[str, tuple[float, float]]
    architecture: str = "amortix"
    network: dict[str, Any]
    example: list[dict[str, Any]] = field(default_factory=list)
    training: Training | None = None
    fit_calibration: FitCalibration | None = None
    quality: Quality | None = None
    refinable: bool = False  # Set by a server: whether it has this model's likelihood, for refine and evidence.
    policy: PolicyCard | None = None
    field: FieldCard | None = None
    comparison: Comparison | None = None
    focus: FocusCard | UnsetType = UNSET
    designs: tuple[TriedDesign, ...] | UnsetType = UNSET
    failures: tuple[FailedRegion, ...] | UnsetType = UNSET

    @property
    def reference(self) -> str:
        """Its name and version, as "name@version"."""
        return f"{self.name}@{self.version}"

    @cached_property
    def named(self) -> dict[str, list[Variable]]:
        """Each variable under its name, and a vector's parts also under the vector's."""
        return {variable.name: [variable] for variable in self.variables} | by_name(self.variables)

    @cached_property
    def parameters(self) -> list[Variable]:
        """The latents and settings."""
        return [variable for variable in self.variables if variable.role != "data"]

    @cached_property
    def latents(self) -> list[Variable]:
        """The variables that it infers."""
        return [variable for variable in self.variables if variable.role == "latent"]

    @cached_property
    def data(self) -> list[Variable]:
        """The variables that can be observed."""
        return [variable for variable in self.variables if variable.role == "data"]

    @cached_property
    def takes_domain(self) -> bool:
        """Whether the user's own bounds and goal are part of a context."""
        return any(variable.optimum_of and variable.bounds is None for variable in self.variables)

    @property
    def takes_table(self) -> bool:
        """Whether its data are independent rows."""
        return self.network.get("encoder") == "pooled"

    @property
    def whole_input(self) -> str | None:
        """The name of the array that it takes in place of observations, if it does."""
        return "field" if self.field else None
