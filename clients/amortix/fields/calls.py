"""From a recorded field to its tokens: the exchanges that the sync and the async client share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import safetensors.numpy
from msgspec import UNSET

from amortix.client.conditioned import model_path, warn
from amortix.client.exchange import Exchange, ask, blocking
from amortix.client.tokens import Given, to_tokens
from amortix.fields.features import features_of
from amortix.fields.reader import Reader
from amortix.fields.schema import FIELD, Fields, as_field
from amortix.fields.wire import Behaviour, ReaderWeights, TokenizeRequest, field_card
from amortix.spec.cards import Card
from amortix.spec.errors import BadModel, InvalidInput
from amortix.spec.field_card import Shape
from amortix.spec.wire import Notice, Token
from amortix.storage.checksums import checksum

MOST_READERS = 32

# By the checksum of their weights, which the card has.
_readers: dict[tuple[str, Shape], Reader] = {}


def tokenize(card: Card, field: Any, strict: bool) -> Exchange[Behaviour]:
    """Only the features and the reading travel, so the field may be larger than any request."""
    values = as_field(field, field_card(card).shape)
    reader = yield from _reader_of(card)
    request = yield from blocking(_request, values, reader, strict)
    behaviour = yield from ask("POST", f"{model_path(card.reference)}/tokenize", Behaviour, request)
    warn(behaviour.warnings)
    return behaviour


def take_field(
    card: Card, listed: Given, named: dict[str, Any], earlier: Sequence[Token]
) -> Exchange[tuple[Given, list[Notice]]]:
    """`listed` with the tokens of a field, which is removed from `named`, and the warnings about that field."""
    if card.field is None or FIELD not in named:
        if card.field and any(_is_recording(value) for value in (listed, *named.values())):
            raise InvalidInput("give a recording by this name, as in condition(field=...)", FIELD)
        return listed, []
    tokens = to_tokens(card, listed, {})
    data = {v.name for v in card.variables if v.role == "data"}
    if any(token.var in data for token in (*earlier, *tokens)):
        raise InvalidInput(
            "a posterior takes one recording, and this one has its tokens already; "
            "call the model's condition for another, or condition_many for several",
            FIELD,
        )
    behaviour = yield from tokenize(card, named.pop(FIELD), strict=True)
    return [*tokens, *behaviour.tokens], behaviour.warnings


def _reader_of(card: Card) -> Exchange[Reader | None]:
    described = field_card(card)
    if described.reader is UNSET:
        return None
    if not (reader := _readers.get(key := (described.reader.checksum, described.shape))):
        sent = yield from ask("GET", f"{model_path(card.reference)}/reader", ReaderWeights)
        if checksum(sent.weights) != described.reader.checksum:
            raise BadModel(f"the reader of {card.reference} is not the one that its card describes")
        if len(_readers) >= MOST_READERS:
            _readers.clear()
        reader = _readers[key] = Reader(described.shape, safetensors.numpy.load(sent.weights))
    return reader


def _request(field: Fields, reader: Reader | None, strict: bool) -> TokenizeRequest:
    reading = reader.read(field).tolist() if reader else None
    return TokenizeRequest(features=features_of(field[None])[0].tolist(), reading=reading, strict=strict)


def _is_recording(value: Any) -> bool:
    """Whether it has three axes or more, as an array or as nested lists."""
    depth = 0
    while depth < 3 and isinstance(value, list | tuple) and value:
        value = value[0]
        depth = depth + 1
    return depth + int(getattr(value, "ndim", 0)) > 2
