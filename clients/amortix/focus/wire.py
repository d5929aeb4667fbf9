"""What passes between the side that simulates and the side that trains."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from amortix.client.frames import by_column, column_order, in_order
from amortix.client.tokens import to_tokens
from amortix.schema import Schema
from amortix.spec.cards import RegionCard
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Token

KIND = "focus"
# A round that is not the last takes this share of the simulations, and of the time or the steps, that are left.
ROUND_SHARE = 0.17
FEWEST_SIMULATIONS, MOST_SIMULATIONS = 2000, 500_000
MOST_PARAMETERS = 40


class Round(Struct, frozen=True, forbid_unknown_fields=True):
    """Its simulations come from `region`, or at first from the prior. `context` is tokens, or values by name.

    So many simulations were `spent` up to now, and so many are `left`. With none left, it makes the model.
    """

    context: list[dict[str, Any]] | dict[str, Any]
    number: Annotated[int, Meta(ge=1)] = 1
    spent: Annotated[int, Meta(ge=0)] = 0
    left: Annotated[int, Meta(ge=0, le=MOST_SIMULATIONS)] = 0
    region: RegionCard | None = None


class Guidance(Struct, frozen=True):
    """The next `round` trains on the `kept` rows of the last, and on new simulations at these `levels`.

    Those are the prior's quantiles [simulations, latents and settings]. Finding them took so many `seconds`.
    """

    round: Round
    kept: list[int]
    levels: list[list[float]]
    seconds: float


def tokens_for(schema: Schema, given: Any) -> list[Token]:
    """Of what `condition` takes."""
    card = schema.untrained_card()
    both = by_column(card, given, {})
    return to_tokens(card, *in_order(both, column_order(card, *both)))


def to_round(stated: object) -> Round:
    try:
        return msgspec.convert(stated, Round)
    except msgspec.ValidationError as error:
        raise InvalidInput(f'give {{"context": [tokens]}}, or the last job\'s round: {error}', "focus") from None
