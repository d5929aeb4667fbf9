"""From a recorded field to its tokens: the exchanges that the sync and the async client share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from amortix import conditioned
from amortix.cards import Card
from amortix.conditioned import Conditioned, model_path, warn
from amortix.errors import InvalidInput
from amortix.exchange import Exchange, ask
from amortix.field_features import features_of
from amortix.field_schema import FIELD, as_field
from amortix.field_wire import UNUSUAL, Behaviour, TokenizeRequest, field_card
from amortix.tokens import Given, to_tokens

Condition = Callable[[Given, Mapping[str, Any]], Exchange[Conditioned]]


def tokenize(card: Card, field: Any, strict: bool) -> Exchange[Behaviour]:
    """Only the features travel, so the field may be larger than any request."""
    features = features_of(as_field(field, field_card(card).shape)[None])[0]
    request = TokenizeRequest(features=features.tolist(), strict=strict)
    behaviour = yield from ask("POST", f"{model_path(card.reference)}/tokenize", Behaviour, request)
    warn(behaviour.warnings)
    return behaviour


def begin(card: Card, given: Given, named: Mapping[str, Any]) -> Exchange[Conditioned]:
    return _with_field(card, partial(conditioned.begin, card), given, named)


def extend(state: Conditioned, given: Given, named: Mapping[str, Any]) -> Exchange[Conditioned]:
    extended = yield from _with_field(state.card, state.extend, given, named)
    extended.reply.warnings += [notice for notice in state.reply.warnings if notice.code == UNUSUAL]
    return extended


def _with_field(card: Card, condition: Condition, given: Given, named: Mapping[str, Any]) -> Exchange[Conditioned]:
    """`condition`, with a field among the values replaced by its tokens."""
    listed, values = (None, {**given, **named}) if isinstance(given, Mapping) else (given, dict(named))
    if card.field is None or FIELD not in values:
        if card.field and any(getattr(value, "ndim", 0) > 2 for value in (given, *values.values())):
            raise InvalidInput("give a recording by this name, as in condition(field=...)", FIELD)
        return (yield from condition(given, named))
    behaviour = yield from tokenize(card, values.pop(FIELD), strict=True)
    state = yield from condition([*to_tokens(card, listed, {}), *behaviour.tokens], values)
    state.reply.warnings += behaviour.warnings
    return state
