"""Replies and errors to bytes."""

from __future__ import annotations

import asyncio
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from amortix.errors import AmortixError
from amortix.wire import ErrorReply, PredictReply, Problem, SampleReply
from amortix_service.http.visit import Visit

RETRY_SECONDS = 1
# More numbers than this are encoded a few at a time, while other requests go on.
MANY_NUMBERS = 30_000
PIECE_BYTES = 2**17

_encoder = msgspec.json.Encoder()


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(_encoder.encode(body), status, headers, "application/json")


def error_reply(error: AmortixError) -> Response:
    headers = {"Retry-After": str(RETRY_SECONDS)} if error.status in (429, 503) else None
    if error.status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    # Messages quote the user's text, which may hold halves of surrogate pairs.
    message, field = (text and text.encode(errors="replace").decode() for text in (error.message, error.field))
    return reply(ErrorReply(Problem(error.code, message or "", field)), error.status, headers)


async def reply_in_pieces(body: object, status: int, visit: Visit) -> Response:
    """As `reply`. A long one is counted against the server's room until its reader has taken it."""
    rows, numbers = _bulk(body)
    if numbers > MANY_NUMBERS:
        since_pause = 0
        for position, row in enumerate(rows):
            rows[position] = encoded = msgspec.Raw(_encoder.encode(row))
            if (since_pause := since_pause + len(encoded)) > PIECE_BYTES:
                since_pause = 0
                await asyncio.sleep(0)
    content = _encoder.encode(body)
    if len(content) <= PIECE_BYTES:
        return Response(content, status, None, "application/json")
    visit.hold(len(content) - visit.held)  # It takes the place of the request's body.
    return _Paced(content, status, None, "application/json")


def _bulk(body: object) -> tuple[list[Any], int]:
    """The list that can make a reply long, and about how many numbers it holds."""
    if isinstance(body, SampleReply):
        return body.draws, sum(map(len, body.draws))
    if isinstance(body, PredictReply):
        rows = body.predictions
        return rows, sum([3 + len(row.quantiles or ()) + len(row.log_density or ()) for row in rows])
    return [], 0


class _Paced(Response):
    """Sent no faster than it is read, so that it does not wait uncounted in the connection's buffer."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), PIECE_BYTES):
            end = start + PIECE_BYTES
            await send({"type": "http.response.body", "body": self.body[start:end], "more_body": end < len(self.body)})
