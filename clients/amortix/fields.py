"""From a recorded field to its tokens: the exchanges that the sync and the async client share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from amortix import conditioned
from amortix.cards import Card
from amortix.conditioned import Conditioned, model_path, warn
from amortix.errors import InvalidInput
from amortix.exchange import Exchange, ask
from amortix.field_card import FieldCard
from amortix.field_features import FEATURES_VERSION, features_of
from amortix.field_schema import FIELD, as_field
from amortix.field_wire import Behaviour, TokenizeRequest
from amortix.tokens import Given, to_tokens


def field_card(card: Card) -> FieldCard:
    if card.field is None:
        raise InvalidInput(f"{card.name} takes no field; only a model trained on a field simulator does", "model")
    if card.field.features_version != FEATURES_VERSION:
        raise InvalidInput(f"{card.reference} needs other features of a field; upgrade Amortix to use it", "model")
    return card.field


def tokenize(card: Card, field: Any, strict: bool) -> Exchange[Behaviour]:
    """Only the features travel, so the field may be larger than any request."""
    features = features_of(as_field(field, field_card(card).shape)[None])[0]
    request = TokenizeRequest(features=features.tolist(), strict=strict)
    behaviour = yield from ask("POST", f"{model_path(card.reference)}/tokenize", Behaviour, request)
    warn(behaviour.warnings)
    return behaviour


def begin(card: Card, given: Given, named: Mapping[str, Any]) -> Exchange[Conditioned]:
    return (yield from conditioned.begin(card, *(yield from _with_tokens(card, given, named))))


def extend(state: Conditioned, given: Given, named: Mapping[str, Any]) -> Exchange[Conditioned]:
    return (yield from state.extend(*(yield from _with_tokens(state.card, given, named))))


def _with_tokens(card: Card, given: Given, named: Mapping[str, Any]) -> Exchange[tuple[Given, Mapping[str, Any]]]:
    """The same values, with a field among them replaced by its tokens."""
    if card.field is None:
        return given, named
    if isinstance(given, np.ndarray):
        raise InvalidInput("give a field by its name, as in condition(field=...)", FIELD)
    given, values = (None, {**given, **named}) if isinstance(given, Mapping) else (given, dict(named))
    if FIELD in values:
        behaviour = yield from tokenize(card, values.pop(FIELD), strict=True)
        given = [*to_tokens(card, given, {}), *behaviour.tokens]
    return given, values
