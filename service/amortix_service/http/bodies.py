"""Bytes to typed requests, within the limits."""

from __future__ import annotations

import itertools
import json
import re
from asyncio import wrap_future
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import msgspec
import numpy as np
from starlette.requests import Request

from amortix.spec.errors import InvalidInput, TooLarge
from amortix.spec.wire import ContextRequest
from amortix_service.engine.engine import Engine
from amortix_service.engine.priority import give_way
from amortix_service.http.request_state import REQUEST_STATE, SMALL_BYTES, RequestState
from amortix_service.settings import RequestLimits

Body = TypeVar("Body", bound=msgspec.Struct)

# A longer body would hold up the event loop for more than a few milliseconds.
LONG_BYTES = 2**18
# What a parsed number, with its place in a list, takes at most.
ITEM_BYTES = 64
# Parsing so many bytes is about a token's work.
BYTES_A_TOKEN = 256

_PLACE = re.compile(r"(.*) - at (?:`key` in )?`\$\.?(.*)`", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


async def read_request(request: Request, kind: type[Body], limits: RequestLimits, engine: Engine) -> Body:
    content = await read_body(request, limits.body_bytes)
    if len(content) <= SMALL_BYTES:
        return parse(content, kind, limits)
    state: RequestState = request.scope[REQUEST_STATE]
    if len(content) <= LONG_BYTES:
        state.hold(ITEM_BYTES * content.count(b","))
        return parse(content, kind, limits)
    work = len(content) / BYTES_A_TOKEN
    state.hold(ITEM_BYTES * await wrap_future(engine.call_on_host(partial(_count_items, content, limits), work)))
    return await wrap_future(engine.call_on_host(partial(_parse_gently, content, kind, limits), work))


async def read_body(request: Request, limit: int) -> bytes:
    """Refused as soon as it is known to be too long, or the server to have no room for it."""
    state: RequestState = request.scope[REQUEST_STATE]
    size = 0
    chunks = []
    room = _reserve(state, SMALL_BYTES, declared_size(state), limit)
    async for chunk in request.stream():
        size += len(chunk)
        room = _reserve(state, room, size, limit)
        chunks.append(chunk)
    return b"".join(chunks)


def declared_size(state: RequestState) -> int:
    """Of the body, or 0 if the headers do not say. A compressed one is refused."""
    if state.headers.get(b"content-encoding", b"identity").lower() != b"identity":
        raise InvalidInput("this server takes no compressed bodies; send it plain", "body", "unsupported_encoding")
    declared = state.headers.get(b"content-length", b"")
    return int(declared.lstrip(b"0")[:20] or 0) if declared.isdigit() else 0


def _reserve(state: RequestState, room: int, size: int, limit: int) -> int:
    if size > limit:
        raise TooLarge(f"the body is too long; this server takes up to {limit} bytes", "body")
    if size <= room:
        return room
    # Long bodies leave most free, or those that arrive would keep those that have arrived from being parsed.
    state.hold(size - room, share=0.25 if size > LONG_BYTES else 1.0)
    return size


def parse(content: bytes, kind: type[Body], limits: RequestLimits) -> Body:
    if not issubclass(kind, ContextRequest):  # Those nest no deeper than their types.
        _check_nesting(content, limits.nesting)
    try:
        return _decoder(kind).decode(content)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if isinstance(error, msgspec.ValidationError) and "out of range" not in str(error):
            _check_nesting(content, limits.nesting)
            raise _explain(error, kind) from None
    # NaN and 1e999 are not JSON, but Python writes and reads them. Letting them through to the
    # model's own checks gets the user the field's name and the range that would work.
    return _parse_gently(content, kind, limits)


def _parse_gently(content: bytes, kind: type[Body], limits: RequestLimits) -> Body:
    """A parser in C holds the interpreter's lock to the end. Calling Python for each number lets other threads in."""
    _check_nesting(content, limits.nesting)
    parsed = itertools.count(1)

    def gently(convert: Callable[[str], float]) -> Callable[[str], float]:
        def number(text: str) -> float:
            if pause and not next(parsed) % 512:
                give_way()
            return convert(text)

        return number

    pause = len(content) > LONG_BYTES  # Shorter ones are parsed on the event loop.
    try:
        plain = json.loads(content.decode(), parse_float=gently(float), parse_int=gently(int))
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        raise _explain(error, kind) from None
    except ValueError as error:
        raise InvalidInput(f"the body is not JSON in UTF-8: {str(error)[:200]}", "body", "invalid_json") from None


def _count_items(content: bytes, limits: RequestLimits) -> int:
    """Refuses what no request within the limits could hold, while it is still only bytes."""
    entries = 2 * limits.tokens + limits.queries
    groups = content.count(b"{") + content.count(b"[")
    items = content.count(b",")
    if groups > 3 * entries or items > limits.values + 8 * entries:
        raise InvalidInput(
            f"the body has too many parts; this server takes up to {limits.tokens} tokens, {limits.queries} queries "
            f"and {limits.values} values, nested up to {limits.nesting} deep",
            "body",
            "over_limit",
        )
    return items + 4 * groups


def _check_nesting(content: bytes, limit: int) -> None:
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    if np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0) > limit:
        raise InvalidInput(f"the body is nested too deeply; this server takes {limit} levels", "body", "over_limit")


@cache
def _decoder(kind: type[Body]) -> msgspec.json.Decoder:  # type: ignore[type-arg]
    return msgspec.json.Decoder(kind)


def _explain(error: msgspec.ValidationError, kind: type[msgspec.Struct]) -> InvalidInput:
    located = _PLACE.fullmatch(str(error))
    message, place = located.groups() if located else (str(error), "")
    if named := _NAMED_FIELD.fullmatch(message):
        problem = "missing" if named[1].startswith("missing") else "unknown"
        name = named[2][:80]
        message = f"the field {name!r} is {problem}; the fields here are {', '.join(_fields_at(kind, place))}"
        place = f"{place}.{name}".lstrip(".")
    elif place.endswith("].value") and message.endswith("got `array`"):
        message = (
            'a token has one value; give each part of a vector its own token, as in {"var": "x[0]", "value": 0.3}, '
            'and repeated observations as {"rows": {"y": [0.3, 1.2]}}'
        )
    return InvalidInput(message[:400], place or "body")


def _fields_at(kind: type[msgspec.Struct], place: str) -> list[str]:
    node = _struct_in(msgspec.inspect.type_info(kind))
    for name in filter(None, re.sub(r"\[[^\]]*\]", "", place).split(".")):
        node = node and next((_struct_in(field.type) for field in node.fields if field.encode_name == name), None)
    return [field.encode_name for field in node.fields] if node else []


def _struct_in(info: msgspec.inspect.Type) -> msgspec.inspect.StructType | None:
    if isinstance(info, msgspec.inspect.UnionType):
        return next(filter(None, map(_struct_in, info.types)), None)
    if isinstance(info, msgspec.inspect.CollectionType):
        return _struct_in(info.item_type)
    return info if isinstance(info, msgspec.inspect.StructType) else None
