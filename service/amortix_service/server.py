"""The service as a process: it listens, logs, and on SIGTERM finishes what it accepted."""

from __future__ import annotations

import signal
import sys
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import scipy.optimize  # noqa: F401  Or the first request with a prior would wait for it.
import uvicorn
from prometheus_client import start_http_server

from amortix.spec.errors import InvalidInput
from amortix_service.http.app import create_app
from amortix_service.http.connections import KEEP_ALIVE_SECONDS, BoundedConnection
from amortix_service.logs import start_log
from amortix_service.service import Service
from amortix_service.settings import Settings


@dataclass(frozen=True)
class Listening:
    host: str
    port: int
    metrics_host: str
    metrics_port: int | None
    client_seconds: float
    drain_seconds: int


def run(settings: Settings, listening: Listening, log_level: str) -> None:
    log = start_log(log_level)
    # uvicorn raises the signal again once it has drained. Exiting here writes out the log, and gives status 0.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _allow_open_files(2 * settings.max_connections)

    app = create_app(Service(settings), log.request if log_level == "info" else None)
    metrics = app.state.metrics
    if listening.metrics_port is not None:
        try:
            start_http_server(listening.metrics_port, listening.metrics_host, metrics.registry)
        except OSError as error:
            place = f"{listening.metrics_host}:{listening.metrics_port}"
            raise InvalidInput(f"cannot listen on {place} ({error.strerror})", "--metrics-port") from None
    connection: Any = partial(
        BoundedConnection,
        most=settings.max_connections,
        period=listening.client_seconds,
        metrics=metrics,
        idle=OrderedDict(),
    )
    uvicorn.run(
        app,
        host=listening.host,
        port=listening.port,
        http=connection,
        ws="none",
        lifespan="on",
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=max(KEEP_ALIVE_SECONDS, int(listening.client_seconds)),
        timeout_graceful_shutdown=listening.drain_seconds,
    )


def _allow_open_files(wanted: int) -> None:
    """The usual soft limit of 1,024 would be met before the limit on connections, and starve the store."""
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
