"""The request that pools data sets, and its reply."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from amortix.spec.distributions import Distribution
from amortix.spec.errors import InvalidInput, named
from amortix.spec.transforms import range_of
from amortix.spec.variables import Variable
from amortix.spec.wire import Answer, ContextRequest, Seed

MOST_PEOPLE = 1000
MOST_POOLED = 8
LARGEST = 1e100


class Across(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, repr_omit_defaults=True):
    """A normal distribution of a latent over a group's people, in place of its prior. It is cut to the latent's bounds.

    Args:
        mean: The prior of its mean, as a frozen scipy.stats distribution or its JSON, or a fixed number.
            The default is the latent's own prior.
        sd: Likewise of its SD, where 0 shares one value. The default is a half-normal whose scale is half the central
            68% of the latent's prior.
        log: It is the latent's log that is normal, so `mean` and `sd` are of the log.
    Raises:
        InvalidInput: One of them is neither a number nor a distribution.
    Example:
        amortix.Across(mean=stats.norm(0.4, 1), sd=stats.halfnorm(scale=0.5), log=True)
    """

    mean: Distribution | float | None = None
    sd: Distribution | float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        for field in ("mean", "sd"):
            with named(field):
                force_setattr(self, field, _number_or_prior(getattr(self, field)))
        if isinstance(self.sd, float) and self.sd < 0:
            raise InvalidInput(f"an SD cannot be {self.sd:g}; give 0 or more, or a prior", "sd")
        if self.log not in (True, False):
            raise InvalidInput("give True or False", "log")
        force_setattr(self, "log", bool(self.log))


def usual_across(variables: Iterable[Variable]) -> dict[str, Across]:
    """For each continuous latent. What is declared on a log scale, or with a prior above 0, varies by a factor."""
    latents = (v for v in variables if v.role == "latent" and v.type == "continuous")
    return {v.name: Across(log=v.scale == "log" or bool(v.prior and (range_of(v) or (0,))[0] >= 0)) for v in latents}


def _number_or_prior(given: Any) -> Distribution | float | None:
    if not isinstance(given, Real):
        return None if given is None else Distribution.of(given)
    if not abs(float(given)) < LARGEST:
        raise InvalidInput(f"give a number of a size below {LARGEST:g}, or a prior")
    return float(given)


def name_of(latent: str, parameter: str) -> str:
    """As in `drift_mean`, or `w_sd[2]` for a vector's part."""
    name, bracket, part = latent.partition("[")
    return f"{name}_{parameter}{bracket}{part}"


class PoolRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """`n` joint draws of a group and its people. `data_sets` has each person's context, by name.

    Unless `strict`, data that fail the fit check or disagree with the group, and a mean too sharp for the network,
    give a warning and not an error. With `refine`, the model's likelihood is used if the server has it.
    With `packed`, each person's draws come as base64 of little-endian float64, in which a label is its position.
    """

    data_sets: dict[str, ContextRequest]
    across: dict[str, Across]
    n: Annotated[int, Meta(ge=1)] = 1000
    seed: Seed | None = None
    strict: bool = True
    refine: bool = True
    packed: bool = False


class PoolReply(Answer, kw_only=True):
    """`group` has `n` draws of each mean and SD. `people` has each latent's, a list of `n` for each data set in order.

    `fit` is of the person who fits worst, allowing for their number. `ess` is how many of the draws are effective.
    """

    group: dict[str, list[float]]
    people: dict[str, list[list[int | float | str] | bytes]]
    ess: float
    seed: int
