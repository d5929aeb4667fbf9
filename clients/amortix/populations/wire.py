"""What a population fit is asked, as a job's `config` holds it, and what its file says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Fit, Notice, Prior

# Only a population with a viability needs format 2, so that a release that would ignore it refuses the file.
FORMAT_VERSION = 2
MOST_ROWS, MOST_COHORTS, MOST_PATIENTS, MOST_ARMS = 2000, 500, 2000, 64
# The quantiles of a `JointPrior` are at evenly spaced normal scores, out to this one.
LAST_SCORE = 3.0

Label = Annotated[str, Meta(max_length=80)]
Scale = Literal["log", "logit"]
_Width = Annotated[float, Meta(gt=0, le=3)]


class Row(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """One printed number, from the line `row` of the user's file.

    Cohorts with the same `patients` share them. With `shared`, only so many are of that group, and the rest their own.
    """

    cohort: Label
    n: int
    readout: Label
    time: float | None = None
    statistic: Label
    value: float
    type: int = 7
    patients: Label = ""
    shared: int | None = None
    settings: dict[Label, float | Label] = {}
    row: int = 0


class JointPrior(Struct, frozen=True, forbid_unknown_fields=True):
    """Of the centres in `names`: each one's quantiles in its own units, and the correlation of their normal scores."""

    names: list[Label]
    quantiles: list[Annotated[list[float], Meta(min_length=2, max_length=101)]]
    correlation: list[list[float]]


class Question(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A number in `centres`, `spreads` or `assay_cv` is known.

    `plausible` has ranges of readouts, and `discrepancy` the prior SDs of log offsets and log widths.
    """

    rows: list[Row]
    centres: dict[Label, float | Prior] = {}
    joint_centres: list[JointPrior] = []
    spreads: dict[Label, float | Prior] = {}
    assay_cv: dict[Label, float | Prior | Literal["unknown"]] = {}
    plausible: dict[Label, tuple[float | None, float | None]] = {}
    scales: dict[Label, Scale] = {}
    correlations: list[tuple[Label, Label, float]] = []
    discrepancy: tuple[_Width, _Width] | None = None
    chains: Annotated[int, Meta(ge=2, le=8)] = 4
    draws: Annotated[int, Meta(ge=100, le=5000)] = 500
    emulator_steps: Annotated[int, Meta(ge=100, le=200_000)] = 5000
    seed: Annotated[int, Meta(ge=0, lt=2**63 - 1)] = 0


def to_question(plain: Mapping[str, Any]) -> Question:
    try:
        return msgspec.convert(plain, Question)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at `$.")
        raise InvalidInput(cause[:300], place.rstrip("`")[:200] or "config") from None


class Normal(Struct, frozen=True):
    """A prior, on a parameter's scale. With an `sd` of 0 the value is known."""

    mean: float
    sd: float


class Convergence(Struct, frozen=True):
    """The worst R-hat, and the least of the bulk and tail effective sample sizes."""

    r_hat: float
    effective_draws: float
    divergences: int


class Residual(Struct, frozen=True):
    """`predicted` is what such a cohort would print on average, and nine in ten print between `low` and `high`.

    `z` is how far the printed value lies from that, in standard deviations.
    """

    row: Row
    predicted: float
    low: float
    high: float
    z: float


class Findings(Struct, frozen=True, kw_only=True):
    """All that a fit found, but the draws. `model` is the amortized model that answered, if one did.

    `emulator_error` is the largest held-out error near the population, as a share of a readout's spread there.
    `noiseless` are the readouts that were given no measurement noise at all, and `assay` has the priors of the others'
    log CVs. Where noise is added instead, its SD is that CV times the readout's entry in `assay_scales`. `viable` is
    the share of patients who are, and `minor` the parameters whose spreads were not inferred.
    """

    residuals: list[Residual]
    fit: Fit
    warnings: list[Notice] = []
    convergence: Convergence | None = None
    emulator_error: float | None = None
    noiseless: list[str] = []
    discrepancy: tuple[float, float] | None = None
    model: str = ""
    notes: list[str] = []
    assay: dict[str, Normal] | UnsetType = UNSET
    assay_scales: dict[str, float] | UnsetType = UNSET
    viable: float | UnsetType = UNSET
    minor: list[str] | UnsetType = UNSET
