"""The way in: a client of a server, or of one that runs in this process."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx

from amortix.cards import Card
from amortix.conditioned import get_card
from amortix.errors import InvalidInput, MissingExtra
from amortix.exchange import Exchange, ask, run, run_async
from amortix.posterior import AsyncModel, Model
from amortix.wire import ModelList

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT_SECONDS = 300.0
RETRIES = 3


class Client:
    """The API key defaults to AMORTIX_API_KEY. Busy or unreachable servers are tried `retries` more times."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._http, self._retries = httpx.Client(transport=transport, **_options(url, api_key, timeout)), retries

    def models(self) -> list[Card]:
        return self.run(ask("GET", "/v1/models", ModelList)).models

    def model(self, reference: str) -> Model:
        """`name` for the current version, or `name@version`."""
        return Model(self, self.run(get_card(reference)))

    def run(self, exchange: Exchange[T]) -> T:
        return run(exchange, self._http, self._retries)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """As `Client`, with every call awaited."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float | None = TIMEOUT_SECONDS,
        retries: int = RETRIES,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._http, self._retries = httpx.AsyncClient(transport=transport, **_options(url, api_key, timeout)), retries

    async def models(self) -> list[Card]:
        return (await self.run(ask("GET", "/v1/models", ModelList))).models

    def model(self, reference: str) -> AsyncModel:
        return AsyncModel(self, reference)

    async def run(self, exchange: Exchange[T]) -> T:
        return await run_async(exchange, self._http, self._retries)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


connect, connect_async = Client, AsyncClient


def local(models: str | Path | None = None, device: str = "auto") -> Client:
    """The same calls with no server. `models` is a folder of your own, served beside the shipped ones."""
    return Client(transport=_local_transport(models, device))


def local_async(models: str | Path | None = None, device: str = "auto") -> AsyncClient:
    return AsyncClient(transport=_local_transport(models, device))


def _local_transport(models: str | Path | None, device: str) -> Any:
    try:
        from amortix_service.local import LocalTransport
    except ModuleNotFoundError as error:
        raise MissingExtra("amortix.local() needs the whole of Amortix, not the SDK alone") from error
    return LocalTransport(None if models is None else Path(models).expanduser(), device)


def _options(url: str, api_key: str | None, timeout: float | None) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        raise InvalidInput(f"{url!r} is no address; use one such as {DEFAULT_URL}", "url")
    key = api_key or os.environ.get("AMORTIX_API_KEY")
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
        "timeout": httpx.Timeout(timeout, connect=10.0),
        # A proxy cannot reach this machine's loopback, and should not see the data.
        "trust_env": httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
    }
