"""The bodies of requests and replies. Every number is in the user's own units."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from amortix.spec.arrays import whole
from amortix.spec.cards import Card
from amortix.spec.distributions import Distribution
from amortix.spec.variables import Variable

Value = float | str
# A condition of trials is its label.
Location = Value | Sequence[Value] | None
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
# A seed that is made here is short enough to survive a JavaScript number.
SEED_BITS = 48
# Where an exact answer's draws came from. With every latent known, none are needed.
Method = Literal["network", "adaptive_volume", "direct"]
# With fewer effective draws than this, Pareto k itself cannot be relied on.
FEWEST_EFFECTIVE = 100
MOST_PROPOSED = 8192
Place = float | str | list[float | str]
# One of GOALS, or the names of the latents to learn about.
Goal = str | list[str]
Sign = Literal[
    "too_high", "too_low", "too_scattered", "too_narrow", "too_smooth", "too_common", "too_rare", "misshapen"
]

GOALS = ("minimize", "maximize", "predict")


def as_seed(seed: Any) -> int | None:
    return None if seed is None else whole(seed, "seed", 0)


def some_seed(seed: int | None) -> int:
    """This one, or a new one."""
    return secrets.randbits(SEED_BITS) if seed is None else whole(seed, "seed", 0)


def next_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**SEED_BITS))


class Prior(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, repr_omit_defaults=True):
    """A belief about one latent or several, in their own units, which is stated when you ask. Give one kind.

    Args:
        mean: With `sd`. An SD of 0 means that the latent is known.
        interval: Its central 95%.
        probs: Weights by label. A label that is left out is impossible.
        family: A name in scipy.stats, with its `parameters`. The SDK also takes the frozen distribution itself.
        grid: Rising values, with the `density` at each, which need not integrate to 1.
        draws: By name, or as one row for each draw. The SDK also takes `Draws` and data frames.
    Example:
        posterior.condition(gamma=amortix.Prior(grid=[0.3, 0.5, 0.8], density=[0, 1, 0]))
    """

    mean: float | None = None
    sd: float | None = None
    interval: tuple[float, float] | None = None
    probs: dict[str, float] | None = None
    family: str | None = None
    parameters: dict[str, float | list[float | list[float]]] | None = None
    grid: list[float] | None = None
    density: list[float] | None = None
    draws: dict[str, list[Value]] | list[Value | list[Value]] | None = None

    @property
    def is_shaped(self) -> bool:
        """Whether it is of a kind that no network was trained on."""
        return any(each is not None for each in (self.family, self.parameters, self.grid, self.density, self.draws))


class Token(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """An observation, a known latent, a setting or a prior. A null value is missing, unless NaN is an outcome.

    `rows` stands alone, and holds a table: a column for each data variable and covariate, paired by position.
    A joint prior names its latents in `vars`.
    """

    var: str = ""
    x: Location = None
    value: Value | UnsetType | None = UNSET
    prior: Prior | None = None
    rows: dict[str, list[Value | None]] | None = None
    vars: list[str] | None = None

    @property
    def names(self) -> list[str]:
        return self.vars or [self.var]


class Query(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A variable to ask about. `at` lists the values or labels whose log density is wanted."""

    var: str
    x: Location = None
    at: list[Value] | None = None


class ContextRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Tokens, a stored context, or both: the tokens then extend the stored context.

    `bounds` and `goal` are part of the context of a model that searches the user's own domain, such as `optimize`.
    """

    context: list[Token] | None = None
    context_id: str | None = None
    bounds: list[tuple[float, float]] | None = None
    goal: Goal | None = None


class ConditionRequest(ContextRequest, kw_only=True):
    """Without `store`, the context is only checked: the reply has its fit and warnings, and an empty `context_id`."""

    store: bool = True


class PredictRequest(ContextRequest, kw_only=True):
    """One marginal distribution for each query. `uninformed` also asks which latents the data say nothing about."""

    queries: list[Query]
    quantiles: list[float] | None = None
    uninformed: bool = False


class ExactRequest(ContextRequest, kw_only=True):
    ess: Annotated[int, Meta(ge=FEWEST_EFFECTIVE)] | None = None
    max_evaluations: Annotated[int, Meta(ge=FEWEST_EFFECTIVE)] | None = None
    search: bool = False


class SampleRequest(ExactRequest, kw_only=True):
    """`n` draws, each joint across the queries. The same seed repeats them.

    `refine` corrects them with the model's likelihood, and takes `ess`, `max_evaluations` and `search` as evidence
    does. `given` instead fixes each draw's latents: `n` values for every unknown one. With `simulate`, their
    data come from the model's exact forecast if the server has it, and not from the network.
    """

    queries: list[Query]
    n: Annotated[int, Meta(ge=1)] = 1000
    seed: Seed | None = None
    refine: bool = False
    given: dict[str, list[Value]] | None = None
    simulate: bool = False


class EvidenceRequest(ExactRequest, kw_only=True):
    """The log marginal likelihood of the observations, under the context's priors.

    The run ends at `ess` effective draws, or at `max_evaluations` of the likelihood. `search` looks for the mass
    whether or not the network seems right.
    """

    seed: Seed | None = None


class ProposeRequest(ContextRequest, kw_only=True):
    """Draws of the unknown latents with their density, for importance sampling with a likelihood of your own.

    To measure the network against that likelihood, give the true latents' places to stand `first` among the draws. The
    reply then has the `network_log_density` too, which is without the widening that a proposal gets.
    """

    n: Annotated[int, Meta(ge=1)] = 1000
    seed: Seed | None = None
    first: list[Annotated[float, Meta(gt=0, lt=1)]] | None = None


class LikelihoodRequest(ContextRequest, kw_only=True):
    """Each observation's log likelihood under `n` draws: `given` has `n` values for every unknown latent.

    Without `given`, the reply has only the observations, and the server needs no likelihood.
    """

    n: Annotated[int, Meta(ge=1)] = 1
    given: dict[str, list[Value]] | None = None


class LogProbRequest(ContextRequest, kw_only=True):
    """The log density of these values, jointly and one by one."""

    targets: list[Token]


class Suggestion(Struct, omit_defaults=True, gc=False):
    """Where to measure `var`. `score` is what the method expects of it, where the method has such a number."""

    x: Place
    var: str = ""
    score: float | None = None


class SuggestRequest(ContextRequest, kw_only=True):
    """The `n` places at which to measure next for a `goal`, within `bounds` or among `candidates`.

    `pending` are places whose results are not in yet. `var` says what will be measured, where a model has several
    data variables, and `targets` what is to be predicted, if not `var` itself at these places.
    The same seed repeats the suggestions.
    """

    n: Annotated[int, Meta(ge=1)] = 1
    candidates: list[Place] | None = None
    pending: list[Place | Suggestion] = []
    var: str | None = None
    targets: list[Query] | None = None
    method: str | None = None
    seed: Seed | None = None


class Suspect(Struct, frozen=True, gc=False):
    """An observation, as its token gave it. For a number, `expected` is the median that the other data predicted."""

    var: str
    x: Location
    value: Value | None
    expected: float | None


class Where(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Where a covariate, or another column of a table, has this `label` or lies `between` these numbers."""

    name: str
    label: str | None = None
    between: tuple[float, float] | None = None


class Misfit(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One reason for a failed fit check: `count` values of `var` show this `sign`, as `message` says in words.

    `observations` lists up to 100 of them, the furthest out first. What is too common or too rare is the `label`, or
    without one the outcome NaN.
    """

    sign: Sign
    var: str
    message: str
    count: int
    observations: tuple[Suspect, ...]
    where: Where | None = None
    label: Value | None = None


class Fit(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Whether the model could have produced these observations. `ok` is `p_value` >= 0.01.

    If the observations are why it failed, `misfits` names them, the strongest reason first.
    """

    ok: bool
    p_value: float
    misfits: tuple[Misfit, ...] = ()


class Notice(Struct, frozen=True, gc=False):
    code: str
    message: str


class Answer(Struct, kw_only=True):
    model: str
    fit: Fit
    warnings: list[Notice]


class ConditionReply(Answer, kw_only=True):
    context_id: str
    expires_in: float


class Marginal(Struct, gc=False):
    """A number has `mean`, `sd` and `quantiles`; a category has `probs`. A null log density means zero.

    Where NaN is an outcome, `p_nan` is its probability, and all but the log density are given that there is a value.
    With `uninformed`, an unknown latent has its `information`: the KL from its prior in nats, over 16 bins.
    """

    var: str
    x: Location
    mean: float | UnsetType = UNSET
    sd: float | UnsetType = UNSET
    quantiles: list[float] | UnsetType = UNSET
    probs: dict[str, float] | UnsetType = UNSET
    log_density: list[float | None] | UnsetType = UNSET
    p_nan: float | UnsetType = UNSET
    information: float | UnsetType = UNSET


class PredictReply(Answer, kw_only=True):
    predictions: list[Marginal]
    uninformed: list[str] | UnsetType = UNSET


class SampleReply(Answer, kw_only=True):
    """Refined draws come with their effective sample size, Pareto k, evaluations of the likelihood, and method."""

    draws: list[list[int | float | str | None]]
    seed: int
    ess: float | UnsetType = UNSET
    pareto_k: float | UnsetType = UNSET
    evaluations: int | UnsetType = UNSET
    method: Method | UnsetType = UNSET


class EvidenceReply(Answer, kw_only=True):
    log_evidence: float
    standard_error: float
    ess: float
    pareto_k: float
    evaluations: int
    method: Method
    seed: int


class JointBelief(Struct, frozen=True, omit_defaults=True):
    """A prior over several latents: a `family` in their own units, cut to their ranges, or else a mixture of
    `normals` (weights, means and covariances) on their normal scores under their default priors."""

    variables: list[Variable]
    family: Distribution | None = None
    normals: tuple[list[float], list[list[float]], list[list[list[float]]]] | None = None


class Belief(Struct, frozen=True, omit_defaults=True):
    """A known `value`, or the prior of a latent's place: a Beta's `shapes`, its labels' `probs`, or under a declared
    prior the mean and SD of a `normal`.

    A prior of any other shape is a `table` of places and log densities, which is straight between them. Several
    latents' `joint` prior comes with the first of them, and each has its own mean and SD as `normal`. Of either,
    the share `kept` was within the model's range.

    The prior holds with its variable's `trust`, and is otherwise the default. A label is its position.
    """

    var: str
    value: float | None = None
    shapes: tuple[float, float] = (1.0, 1.0)
    probs: list[float] | None = None
    normal: tuple[float, float] | None = None
    table: tuple[list[float], list[float]] | None = None
    joint: JointBelief | None = None
    kept: float = 1.0


class Series(Struct, frozen=True):
    """One variable's observations, in order of their covariates. A label is its position.

    Paired variables list the same rows in the same order, with null where a row lacks a value or has the
    outcome NaN.
    """

    var: str
    x: list[list[float]]
    values: list[float | None]


class ProposeReply(Answer, kw_only=True):
    """A row of `places` has, for each unknown latent, how far along its range it lies on its scale, from 0 to 1.

    `log_density` is with respect to that unit cube. `beliefs` and `observations` are the context as it was read.
    """

    places: list[list[float]]
    log_density: list[float]
    beliefs: list[Belief]
    observations: list[Series]
    seed: int
    network_log_density: list[float] | UnsetType = UNSET


class LikelihoodReply(Answer, kw_only=True):
    """For each draw, a term for each of the `observations`, or each row of them, given the others. Null is -inf."""

    observations: list[Series]
    log_likelihood: list[list[float | None]]


class LogProbReply(Answer, kw_only=True):
    joint: float | None
    marginals: list[float | None]


class SuggestReply(Answer, kw_only=True):
    suggestions: list[Suggestion]
    method: str
    seed: int


class ModelList(Struct):
    models: list[Card]


class Problem(Struct):
    code: str
    message: str
    field: str | None = None


class ErrorReply(Struct):
    error: Problem
