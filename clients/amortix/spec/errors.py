"""One tree of errors and one of warnings, the same over HTTP and in process."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, TypeVar

Error = TypeVar("Error", bound="AmortixError")


class AmortixError(Exception):
    """The root of every error that Amortix raises."""

    status: ClassVar[int] = 500
    default_code: ClassVar[str] = "internal_error"
    other_codes: ClassVar[tuple[str, ...]] = ()  # A reply with one of these raises this class too.

    def __init__(self, message: str, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message, field, code)
        self.message = message
        self.field = field
        self.code = code or self.default_code

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class InvalidInput(AmortixError, ValueError):
    """Input that is malformed, or that the model was not trained for."""

    status = 422
    default_code = "invalid_input"


class NoLikelihood(InvalidInput):
    """An exact answer was asked of a model whose likelihood the server does not have."""

    default_code = "no_likelihood"


class UntrustedPrior(InvalidInput):
    """The network cannot give an answer that can be trusted under this prior. The message says why."""

    default_code = "untrusted_prior"


class UnfamiliarField(InvalidInput):
    """A field is unlike any that its model learned from, so its tokens would mislead."""

    default_code = "unfamiliar_field"


class OutOfFocus(InvalidInput):
    """A focused model was asked about data or beliefs that lead away from what it simulated."""

    default_code = "out_of_focus"


class RefinementFailed(AmortixError):
    """No exact answer that can be trusted was reached within the budget, or the likelihood itself failed."""

    status = 422
    default_code = "refinement_failed"
    other_codes = ("refinement_timeout", "likelihood_failed")


class Unauthorized(AmortixError):
    """The API key is missing or unknown."""

    status = 401
    default_code = "unauthorized"


class Forbidden(AmortixError):
    """The caller may not do this."""

    status = 403
    default_code = "forbidden"


class NotFound(AmortixError):
    """No such model, version or route."""

    status = 404
    default_code = "not_found"


class ContextExpired(NotFound):
    """The stored context is gone; send its tokens again."""

    default_code = "context_expired"


class TooLarge(AmortixError):
    """The request's body is over the server's limit."""

    status = 413
    default_code = "too_large"


class Unavailable(AmortixError):
    """The server cannot be reached, or cannot answer just now."""

    status = 503
    default_code = "unavailable"


class Overloaded(Unavailable):
    """The server's queue is full."""

    status = 429
    default_code = "overloaded"


class BadModel(AmortixError):
    """A stored model or checkpoint cannot be read."""

    status = 503
    default_code = "bad_model"


class TrainingFailed(AmortixError):
    """A training run cannot go on."""

    default_code = "training_failed"


class PopulationFailed(AmortixError):
    """No population that can be trusted was found. Its `code` says why."""

    status = 422
    default_code = "population_failed"


class PoolingFailed(AmortixError):
    """A group's posterior cannot be trusted. The message says why, and for whom."""

    status = 422
    default_code = "pooling_failed"
    other_codes = ("people_misfit", "people_disagree", "outside_training", "magnified_bias")


class MissingExtra(AmortixError, ImportError):
    """A feature needs a library that is not installed."""

    status = 501
    default_code = "missing_extra"


class AmortixWarning(UserWarning):
    """The root of every warning about an answer."""

    def __init__(self, message: str, code: str = "warning") -> None:
        super().__init__(message)
        self.code = code


class PoorFitWarning(AmortixWarning):
    """The model is unlikely to have produced these observations: do not trust the answer."""


class ConflictWarning(PoorFitWarning):
    """A prior or a known latent disagrees with the observations. The message names the latent."""


class AtBoundWarning(AmortixWarning):
    """A posterior piles up against a bound: the truth may lie beyond it."""


def restated(error: Error, field: str | None, message: str | None = None) -> Error:
    """The same class and code, in a caller's own terms."""
    return type(error)(message or error.message, field, error.code)


@contextmanager
def named(field: str, kind: type[AmortixError] = InvalidInput) -> Iterator[None]:
    """Bad input that is found within is this field's fault."""
    try:
        yield
    except kind as error:
        raise restated(error, field) from error.__cause__


def closest(name: object, names: Iterable[str], alike: float = 0.6) -> str | None:
    """The one of `names` that was most likely meant, whatever its case."""
    lowered = {each.lower(): each for each in names}
    return next((lowered[each] for each in difflib.get_close_matches(str(name)[:80].lower(), lowered, 1, alike)), None)


def did_you_mean(name: object, names: Iterable[str], alike: float = 0.6, form: Callable[[str], str] = str) -> str:
    return f" Did you mean {form(close)}?" if (close := closest(name, names, alike)) else ""


def check_keywords(given: Mapping[str, object], declared: type, *others: str) -> None:
    """Against a TypedDict, which nothing enforces at run time. `others` are the call's further arguments."""
    if unknown := given.keys() - declared.__annotations__.keys():
        offered = ", ".join([*others, *declared.__annotations__])
        raise InvalidInput(f"there is no such option; there are {offered}", min(unknown))
