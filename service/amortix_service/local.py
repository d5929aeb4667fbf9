"""The server's own application, run inside the caller's process, for `amortix.local()`."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import weakref
from concurrent.futures import Future
from pathlib import Path

import httpx

from amortix_model.store import default_folder
from amortix_service.http.app import create_app
from amortix_service.service import Service
from amortix_service.settings import RequestLimits, Settings

# The caller gets every error as an exception, and sees logs only by setting them up.
logging.getLogger("amortix_service").addHandler(logging.NullHandler())


class LocalTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """The application has an event loop of its own, so this works from any thread, and in a notebook."""

    def __init__(self, models: Path | None, device: str) -> None:
        # Nobody else waits for this server, and Ctrl-C stops it.
        limits = RequestLimits(exact_seconds=math.inf)
        self.service = Service(Settings(models or default_folder(), device, limits=limits))
        self._asgi, self._loop = httpx.ASGITransport(create_app(self.service)), asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop, self.service), name="amortix-local", daemon=True).start()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        future = self._submit(request)
        try:
            return future.result()
        finally:
            future.cancel()  # On Ctrl-C the work stops too.

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        return await asyncio.wrap_future(self._submit(request))

    def close(self) -> None:
        self._stop()

    async def aclose(self) -> None:
        self._stop()

    def _submit(self, request: httpx.Request) -> Future[httpx.Response]:
        async def exchange() -> httpx.Response:
            response = await self._asgi.handle_async_request(request)
            return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

        return asyncio.run_coroutine_threadsafe(exchange(), self._loop)


def _serve(loop: asyncio.AbstractEventLoop, service: Service) -> None:
    loop.run_forever()
    service.exact.lanes.close()
    service.engine.close()
    loop.close()
