"""The server's own application, run inside the caller's process, for `amortix.local()`."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import re
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from urllib.parse import unquote

import httpx
import msgspec

from amortix.client.exchange import Send
from amortix.spec import wire
from amortix.spec.errors import AmortixError, Unavailable
from amortix_model.store import default_folder
from amortix_service.access import ANYONE
from amortix_service.engine.engine import OWN_THREAD
from amortix_service.http.replies import error_reply, reply
from amortix_service.service import Service
from amortix_service.settings import RequestLimits, Settings

T = TypeVar("T")
# A reply, or a refusal as HTTP would bring it.
Outcome = wire.Answer | httpx.Response

# The caller gets every error as an exception, and sees logs only by setting them up.
logging.getLogger("amortix_service").addHandler(logging.NullHandler())

# The routes that go without HTTP, which takes longer than most answers.
_DIRECT: dict[type, Callable[[Service, str, Any, str], Awaitable[wire.Answer]]] = {
    wire.ConditionRequest: Service.condition,
    wire.PredictRequest: Service.predict,
    wire.SampleRequest: Service.sample,
    wire.LogProbRequest: Service.log_prob,
    wire.SuggestRequest: Service.suggest,
}
_CARD = re.compile(r"GET /v1/models/(\w[\w@.-]*)")


class LocalTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """The application has an event loop of its own, so this works from any thread, and in a notebook."""

    # The process in which a question was first asked. From then on there are threads that a fork would lack.
    _asked_in: ClassVar[int | None] = None

    def __init__(self, models: Path | None, device: str) -> None:
        self._made_in = os.getpid()
        # Nobody else waits for this server, and Ctrl-C stops it.
        limits = RequestLimits(work=math.inf, exact_seconds=math.inf)
        settings = Settings(models or default_folder(), device, limits=limits, transfer_bytes=sys.maxsize)
        self.service = Service(settings)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop, self.service), name="amortix-local", daemon=True).start()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)

    @cached_property
    def _asgi(self) -> httpx.ASGITransport:
        """Most programs never need it, and importing FastAPI would be a quarter of their start."""
        from amortix_service.http.app import create_app

        # Without an address, its requests and the shortcut's have one caller.
        return httpx.ASGITransport(create_app(self.service), client=("", 0))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return _wait(self._submit(request.method, self._exchange, request))

    def shortcut(self, send: Send) -> Outcome | None:
        """The answer without HTTP, and with draws as arrays. None for a request that goes the usual way."""
        if not self._stop.alive:
            return None
        if card := _CARD.fullmatch(f"{send.method} {send.path}"):
            return _wait(self._submit(send.method, self._answer, card[1], None))
        if (kind := type(send.body)) not in _DIRECT:
            return None
        try:
            body: object = msgspec.convert(msgspec.to_builtins(send.body), kind)
        except (msgspec.ValidationError, UnicodeError):
            return None  # The route's parser says what is wrong.
        reference = unquote(send.path.split("/")[-2])
        # Loading a model takes the event loop, and so do the applications' draws.
        if not (self.service.catalog.ready(reference) and _is_plain(body)):
            return _wait(self._submit(send.method, self._answer, reference, body))
        self._check_process(send.method)
        return Context().run(_without_loop, self._answer(reference, body))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        return await asyncio.wrap_future(self._submit(request.method, self._exchange, request))

    def close(self) -> None:
        self._stop()

    async def aclose(self) -> None:
        self._stop()

    def _submit(self, method: str, work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> Future[T]:
        self._check_process(method)
        return asyncio.run_coroutine_threadsafe(work(*arguments), self._loop)

    def _check_process(self, method: str) -> None:
        if {self._made_in, self._asked_in} - {os.getpid(), None}:
            raise Unavailable(
                "amortix.local() cannot work in a fork of a process that has used it; use condition_many, "
                'multiprocessing.get_context("spawn"), or amortix.connect() to a server',
                code="forked",
            )
        if method == "POST":
            LocalTransport._asked_in = self._made_in

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        response = await self._asgi.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

    async def _answer(self, reference: str, body: object) -> Outcome:
        """Without a body, the model's card."""
        service = self.service
        try:
            if body is None:
                response = reply(service.described(await service.catalog.card(reference)))
            else:
                answer = await _DIRECT[type(body)](service, reference, body, ANYONE.owner)
                if isinstance(answer, wire.ConditionReply | wire.SampleReply):
                    return answer
                response = reply(answer)
        except AmortixError as error:
            response = error_reply(error)
        return httpx.Response(response.status_code, headers=response.raw_headers, content=bytes(response.body))


def _is_plain(body: object) -> bool:
    return not isinstance(body, wire.SampleRequest) or not (body.refine or body.given is not None)


def _without_loop(request: Coroutine[Any, Any, Outcome]) -> Outcome:
    """On the caller's thread, where it blocks in place of waiting."""
    OWN_THREAD.set(True)
    try:
        request.send(None)
    except StopIteration as stop:
        response: Outcome = stop.value
        return response
    raise RuntimeError("a request on its caller's thread has waited for the event loop")


def _wait(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # On Ctrl-C the work stops too.


def _serve(loop: asyncio.AbstractEventLoop, service: Service) -> None:
    loop.run_forever()
    service.close()
    loop.close()
