"""What every route does: hold a request to the server's limits, and say how far its answer can be trusted."""

from __future__ import annotations

from typing import TypedDict

from amortix import wire
from amortix.errors import InvalidInput
from amortix_model.context import Context
from amortix_model.inference import notices
from amortix_model.inference.model import Encoded, Model


class Verdict(TypedDict):
    model: str
    fit: wire.Fit
    warnings: list[wire.Notice]


def verdict(model: Model, context: Context, encoded: Encoded) -> Verdict:
    return {"model": model.reference, "fit": encoded.fit, "warnings": encoded.notices + notices.missing(context)}


def within(count: int, limit: int, what: str, field: str) -> None:
    if count > limit:
        raise InvalidInput(f"{count} {what} are too many; this server takes up to {limit}", field, "over_limit")
