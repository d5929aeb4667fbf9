"""The bodies of the routes that turn a field into tokens."""

from __future__ import annotations

from msgspec import UNSET, Struct, UnsetType

from amortix.fields.features import FEATURES_VERSION
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.field_card import FieldCard
from amortix.spec.wire import Notice, Token

UNUSUAL = "unusual_field"


class TokenizeRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A recorded `field` as [frame][channel][row][column], or the `features` and `reading` that the SDK makes.

    A field of one channel may leave that axis out. A field unlike those that the model learned from is refused,
    unless `strict` is false.
    """

    field: list[list[list[list[float] | float]]] | None = None
    features: list[float] | None = None
    reading: list[float] | None = None
    strict: bool = True


class Behaviour(Struct, kw_only=True):
    """What a model makes of one recording.

    `tokens` are the recording as a context for its model, and `codes` its discrete tokens. `category` is its kind of
    behaviour, where 0 is the commonest. `reconstruction_error` is what the codes lose of its standardized features.
    `novelty` weighs that, and the features' distance from the nearest category, and is refused above `threshold`.
    `misfit` weighs the change from frame to frame that no parameters explain. Both are below 1 for most true
    recordings. A recording is `familiar` unless either refuses it.
    """

    model: str
    tokens: list[Token]
    codes: list[int] = []
    category: int
    reconstruction_error: float
    novelty: float
    threshold: float
    misfit: float | UnsetType = UNSET
    familiar: bool
    warnings: list[Notice]


class ReaderWeights(Struct):
    """The reader of a `model`, as a safetensors file. With it the SDK reads a field where that lies."""

    model: str
    weights: bytes


def field_card(card: Card) -> FieldCard:
    if card.field is None:
        raise InvalidInput(f"{card.name} takes no field; only a model trained on a field simulator does", "model")
    if card.field.features_version != FEATURES_VERSION:
        raise InvalidInput(f"{card.reference} needs other features of a field; upgrade Amortix to use it", "model")
    return card.field
