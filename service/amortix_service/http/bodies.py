"""Bytes to typed requests, and replies and errors to bytes."""

from __future__ import annotations

import json
import re
from functools import cache
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from amortix.errors import AmortixError, InvalidInput, TooLarge
from amortix.wire import ErrorReply, Problem

Body = TypeVar("Body", bound=msgspec.Struct)

RETRY_SECONDS = 1
_PLACE = re.compile(r"(.*) - at (?:`key` in )?`\$\.?(.*)`", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)
_encoder = msgspec.json.Encoder()


async def read_body(request: Request, limit: int) -> bytes:
    """Refused as soon as it is known to be too long."""
    declared = request.headers.get("content-length", "")
    size, chunks = 0, []
    if not (declared.isdecimal() and int(declared) > limit):
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                break
            chunks.append(chunk)
        else:
            return b"".join(chunks)
    raise TooLarge(f"the body is too long; this server takes up to {limit} bytes", "body")


def parse(content: bytes, kind: type[Body]) -> Body:
    try:
        return _decoder(kind).decode(content)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if isinstance(error, msgspec.ValidationError) and "out of range" not in str(error):
            raise _explain(error, kind) from None
    # NaN and 1e999 are not JSON, but Python writes and reads them. Letting them through to the
    # model's own checks gets the user the field's name and the range that would work.
    try:
        return msgspec.convert(json.loads(content.decode()), kind)
    except msgspec.ValidationError as error:
        raise _explain(error, kind) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"the body is not JSON in UTF-8: {str(error)[:200]}", "body", "invalid_json") from None


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(_encoder.encode(body), status, headers, "application/json")


def error_reply(error: AmortixError) -> Response:
    headers = {"Retry-After": str(RETRY_SECONDS)} if error.status in (429, 503) else None
    # Messages quote the user's text, which may hold halves of surrogate pairs.
    message, field = (text and text.encode(errors="replace").decode() for text in (error.message, error.field))
    return reply(ErrorReply(Problem(error.code, message or "", field)), error.status, headers)


@cache
def _decoder(kind: type[Body]) -> msgspec.json.Decoder:  # type: ignore[type-arg]
    return msgspec.json.Decoder(kind)


def _explain(error: msgspec.ValidationError, kind: type[msgspec.Struct]) -> InvalidInput:
    located = _PLACE.fullmatch(str(error))
    message, place = located.groups() if located else (str(error), "")
    if named := _NAMED_FIELD.fullmatch(message):
        problem, name = "missing" if named[1].startswith("missing") else "unknown", named[2][:80]
        message = f"the field {name!r} is {problem}; the fields here are {', '.join(_fields_at(kind, place))}"
        place = f"{place}.{name}".lstrip(".")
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
