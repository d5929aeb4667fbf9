"""A recorded field in, its tokens out."""

from __future__ import annotations

import asyncio
import math
from functools import partial

from amortix.fields.features import family_sizes
from amortix.fields.reader import reading_size
from amortix.fields.wire import Behaviour, ReaderWeights, TokenizeRequest, field_card
from amortix_service.engine.work import NUMBERS_A_TOKEN
from amortix_service.http.operations import Call, Operation
from amortix_service.http.request_state import REQUEST_STATE


async def tokenize(call: Call) -> Behaviour:
    catalog = call.service.catalog
    model = await catalog.model(call.path["model"])
    shape = field_card(model.card).shape
    call.request.scope[REQUEST_STATE].model = model.reference
    from amortix_model.fields.serving import behaviour_of  # A server without such models never needs it.

    def work() -> Behaviour:
        return behaviour_of(model, catalog.registry.store_of(model.card.name), call.body)

    numbers = math.prod(shape) if call.body.field is not None else len(call.body.features or ())
    return await asyncio.wrap_future(call.service.engine.call_on_host(work, numbers / NUMBERS_A_TOKEN))


async def reader(call: Call) -> ReaderWeights:
    catalog = call.service.catalog
    model = await catalog.model(call.path["model"])
    call.request.scope[REQUEST_STATE].model = model.reference
    from amortix_model.fields.serving import reader_of

    work = partial(reader_of, model, catalog.registry.store_of(model.card.name))
    return await asyncio.wrap_future(call.service.engine.call_on_host(work, 1))


OPERATIONS = [
    Operation(
        "POST",
        "/v1/models/{model}/tokenize",
        "tokenize",
        "The tokens of a recorded field, for a model of fields such as the one that examples/gray_scott.py trains",
        tokenize,
        TokenizeRequest,
        Behaviour,
        path_examples={"model": "gray_scott"},
        example={"features": [0.0] * sum(family_sizes(2)), "reading": [0.0] * reading_size(2, 2), "strict": False},
    ),
    Operation(
        "GET",
        "/v1/models/{model}/reader",
        "reader",
        "The weights with which the SDK reads a field on the caller's machine, for a model of fields",
        reader,
        returns=ReaderWeights,
        path_examples={"model": "gray_scott"},
    ),
]
