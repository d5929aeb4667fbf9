"""A request's work, estimated before any is done. The unit is one token's pass against a short context."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Token
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference import stated
from amortix_model.inference.model import Model

# Attending to so many tokens doubles a token's cost.
DOUBLING_TOKENS = 256
# So many numbers are worked out, read or written for the cost of one token.
NUMBERS_A_TOKEN = 16
# About so many tokens go into choosing one point, beside those of its candidates.
SUGGESTION_TOKENS = 512
# What a proposal's density costs for each latent.
DENSITY_TOKENS = 0.2
# Reading a prior that no network was trained on, and reweighting by it.
SHAPED_READING, REWEIGHTING = 1000, 1000
SEARCH_ENCODINGS = 12


def of_tokens(model: Model, context: Context, tokens: float, buffered: int = 0) -> float:
    if model.encoder == "pooled":
        return tokens  # However many rows there are, a query reads one summary.
    # Each draw has a buffer of its own, which costs more than the context that they all share.
    return tokens * (1 + (len(context.points) + 4 * buffered) / DOUBLING_TOKENS)


def of_reading(tokens: Sequence[Token]) -> int:
    """In loose tokens. A table's cells are read as arrays."""
    cells = sum(len(column) for t in tokens if t.rows for column in t.rows.values())
    shaped = sum(1 for t in tokens if t.prior and t.prior.is_shaped)
    return len(tokens) + cells // NUMBERS_A_TOKEN + SHAPED_READING * shaped


def averaged(model: Model, context: Context, points: Floats, jointly: bool = False) -> int:
    """How often these points are asked for: they may be averaged over draws of the latents."""
    is_data = model.layout.is_data[points[:, col.POINT_VAR].astype(np.int64)]
    if model.takes_whole_chain and not is_data.all():
        return stated.DRAWS
    has_some = jointly and 0 < (~is_data).sum() < np.isnan(context.beliefs.known[model.layout.latents]).sum()
    return (
        stated.DRAWS
        if (context.beliefs.shaped_bytes or model.predicts_from_latents or has_some) and is_data.any()
        else 1
    )


def of_encoding(model: Model, context: Context) -> float:
    """With the fit check, which reads every observation again and then asks for it."""
    count = len(context.points)
    reweighting = REWEIGHTING * len(context.stated) if context.stated and context.beliefs.shaped_bytes else 0
    return reweighting + (of_tokens(model, context, 3 * count) if model.encoder == "attention" else count)


def of_search(model: Model, context: Context) -> float:
    """For why a context failed its check, which encodes it again without one value after another."""
    return SEARCH_ENCODINGS * of_encoding(model, context)


def of_draw(model: Model, context: Context, points: Floats) -> float:
    """One joint draw. A latent that is asked for twice is drawn once."""
    var = points[:, col.POINT_VAR].astype(np.int64)
    is_latent = model.layout.is_latent[var]
    data = int((~is_latent).sum())
    takes_all = context.beliefs.shaped_bytes or (data and (is_latent.any() or model.predicts_from_latents))
    takes_all = takes_all or (model.takes_whole_chain and is_latent.any())
    latents = len(model.layout.latents if takes_all else set(var[is_latent].tolist()))
    if (link := model.runner.link_cost) is None:
        return _of_values(model, context, latents + data, len(points))
    # Data read the latents from the buffer.
    return link * latents + _of_values(model, context, data and data + latents, len(points))


def of_draw_given(model: Model, context: Context, points: Floats) -> float:
    """One joint draw of the data among these points, after all the latents."""
    data = int(np.isin(points[:, col.POINT_VAR], model.layout.data).sum())
    return _of_values(model, context, data and data + len(model.layout.latents), len(points))


def of_proposal(model: Model, context: Context, latents: int) -> float:
    """One draw with its density, which costs about as much as one more value through attention."""
    if (link := model.runner.link_cost) is None:
        return _of_values(model, context, latents + 1, latents + 1)
    return (link + DENSITY_TOKENS) * latents + _of_values(model, context, 0, latents + 1)


def _of_values(model: Model, context: Context, drawn: int, returned: int) -> float:
    """Each drawn value but the first takes two tokens: the one before it enters the buffer, and it is asked for."""
    return of_tokens(model, context, 2 * max(drawn - 1, 0), drawn) + returned / NUMBERS_A_TOKEN


def limited(count: int, each: float, limit: float, what: str, field: str) -> float:
    """The work of `count` things. More than the limit is refused, with the number that would be taken."""
    if count * each <= limit:
        return count * each
    most = int(limit // each)
    advice = f"ask for up to {most} at a time" if most else "ask for less in each, or give a shorter context"
    raise InvalidInput(
        f"{count} such {what} are {count * each:.0f} tokens of work, and this server takes up to {limit:.0f}; {advice}",
        field,
        "over_limit",
    )
