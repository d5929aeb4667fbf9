"""The bodies of the route that turns a field into tokens."""

from __future__ import annotations

from msgspec import Struct

from amortix.wire import Notice, Token


class TokenizeRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A recorded `field` as [frame][channel][row][column], or the `features` that the SDK computes from one.

    A field unlike those that the model learned from is refused, unless `strict` is false.
    """

    field: list[list[list[list[float]]]] | None = None
    features: list[float] | None = None
    strict: bool = True


class Behaviour(Struct, kw_only=True):
    """A field's tokens, which are a context for its model, and its `category` of behaviour.

    `reconstruction_error` is what the tokens lose of its standardized features. `novelty` weighs that, and the
    features' distance from the nearest category, against true trajectories'. It is `familiar` up to the `threshold`.
    """

    model: str
    tokens: list[Token]
    category: int
    reconstruction_error: float
    novelty: float
    threshold: float
    familiar: bool
    warnings: list[Notice]
