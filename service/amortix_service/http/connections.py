"""Bounds on connections, which uvicorn leaves open to clients that send or read slowly, or never stop."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from amortix.spec.errors import AmortixError, TooLarge, Unavailable
from amortix_service.http.metrics import Metrics
from amortix_service.http.replies import error_reply

HEAD_BYTES = 2**16
MOST_PIPELINED = 64
# A client that the server waits for must move this much in each period, or it is dropped.
LEAST_PROGRESS = 2**16
# Time for a refusal to be read: closing with input unread would reset the connection.
LINGER_SECONDS = 0.5
# A load balancer answers 502 if it reuses a connection as the server closes it. AWS's waits 60 s, and Google's 600 s.
KEEP_ALIVE_SECONDS = 620


class _HeadWithBody:
    """One reply's transport. uvicorn writes the head alone, which costs a packet and wakes the client in vain."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and data.startswith(STATUS_LINE[200]):
            self._head = data
        elif self._head:
            self._transport.write(self._head + data)
            self._head = b""
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class BoundedConnection(HttpToolsProtocol):
    """A server's connections share `idle`: those that are between requests, and since when, the oldest first."""

    def __init__(
        self,
        *arguments: Any,
        most: int,
        period: float,
        metrics: Metrics,
        idle: OrderedDict[BoundedConnection, float],
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._most = most
        self._period = period
        self._metrics = metrics
        self._idle = idle
        self._progress = self._unparsed = 0
        self._was_waiting = True
        self._refused = self._in_request = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self._period, self._check_progress)
        if len(self.connections) > self._most and not self._evict_idle():
            self._refuse(Unavailable("the server has too many connections; try again shortly"), "too_many")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._idle.pop(self, None)
        self._unset_keepalive_if_required()  # After a reset uvicorn leaves its timer, which holds this object.
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refused:
            return
        self._idle.pop(self, None)
        self._progress += len(data)
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > HEAD_BYTES and not self.transport.is_closing():
            self._refuse(TooLarge(f"the headers are too long; this server takes {HEAD_BYTES} bytes"), "long_head")

    def on_message_begin(self) -> None:
        self._in_request = True
        self._idle.pop(self, None)
        self._unset_keepalive_if_required()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MOST_PIPELINED:
            self._metrics.dropped.labels("pipelining").inc()
            raise OverflowError  # The parser stops, and uvicorn closes the connection.
        self._progress = LEAST_PROGRESS
        self._unparsed = 0
        super().on_headers_complete()
        if self.scope["method"] == "POST":  # The reply to HEAD has no body to wait for.
            self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request = False
        super().on_message_complete()
        if self.cycle.response_complete:  # It was refused before its body had arrived.
            self.on_response_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and not self._in_request and not self.transport.is_closing():
            self._idle[self] = self.loop.time()
            self._was_waiting = False

    def resume_writing(self) -> None:
        self._progress = LEAST_PROGRESS
        super().resume_writing()

    def _check_progress(self) -> None:
        cycle = self.cycle
        expects_input = cycle is None or cycle.response_complete or (cycle.more_body and not self.flow.read_paused)
        waiting = (expects_input and self not in self._idle) or self.transport.get_write_buffer_size() > 0
        if waiting and self._was_waiting and self._progress < LEAST_PROGRESS:
            self._metrics.dropped.labels("slow").inc()
            self.transport.abort()
        else:
            self._was_waiting = waiting
            self._progress = 0
            self._timer = self.loop.call_later(self._period, self._check_progress)

    def _evict_idle(self) -> bool:
        """A connection that has been idle for a period keeps its place only while nobody else needs it."""
        for connection, since in self._idle.items():
            if self.loop.time() - since < self._period:
                break
            if not connection.transport.get_write_buffer_size():
                del self._idle[connection]
                connection.transport.close()
                return True
        return False

    def _refuse(self, error: AmortixError, reason: str) -> None:
        self._refused = True
        response = error_reply(error)
        self._metrics.dropped.labels(reason).inc()
        head = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        body = bytes(response.body)
        self.transport.write(b"%b%bconnection: close\r\n\r\n%b" % (STATUS_LINE[error.status], head, body))
        self._timer.cancel()
        self._timer = self.loop.call_later(LINGER_SECONDS, self.transport.abort)
