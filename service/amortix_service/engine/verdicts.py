"""What every route does: hold a request to the server's limits, and say how far its answer can be trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict, TypeVar

from amortix.spec import wire
from amortix.spec.errors import InvalidInput
from amortix_model.encoding.context import Context
from amortix_model.inference import notices
from amortix_model.inference.model import Encoded, Model
from amortix_service.engine.engine import Engine, outcome_of

T = TypeVar("T")

# Checking more tokens, queries or places than this would hold up the event loop for about a millisecond.
MANY_ITEMS = 400


class Verdict(TypedDict):
    model: str
    fit: wire.Fit
    warnings: list[wire.Notice]


def verdict(model: Model, context: Context, encoded: Encoded) -> Verdict:
    return {"model": model.reference, "fit": encoded.fit, "warnings": encoded.notices + notices.missing(context)}


async def checked(engine: Engine, check: Callable[[], T], items: int) -> T:
    """The result of checking so many parts of a request."""
    return check() if items <= MANY_ITEMS else await outcome_of(engine.call_on_host(check, items))


def within(count: int, limit: int, what: str, field: str) -> None:
    if count > limit:
        raise InvalidInput(f"{count} {what} are too many; this server takes up to {limit}", field, "over_limit")
