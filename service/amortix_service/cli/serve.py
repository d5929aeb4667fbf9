from __future__ import annotations

import gc
from enum import StrEnum
from typing import Annotated

from amortix.spec.errors import InvalidInput
from amortix_service.cli.options import Device, Many, MetricsHost, MetricsPort, ModelsFolder, env_flag


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"


def serve(
    host: Annotated[str, env_flag("host", "Beyond loopback, keys are needed.")] = "127.0.0.1",
    port: Annotated[int, env_flag("port", "", min=0, max=65535)] = 8000,
    models: ModelsFolder = None,
    device: Device = "auto",
    redis: Annotated[str | None, env_flag("redis", "Keep contexts and jobs here: redis://HOST:6379/0.")] = None,
    triton: Annotated[str | None, env_flag("triton", "Run the network there: http://HOST:8000.")] = None,
    api_keys: Annotated[str, env_flag("api_keys", "Keys that may ask, with commas. Prefer the variable.")] = "",
    train_keys: Annotated[str, env_flag("train_keys", "Keys that may also train and publish.")] = "",
    allow_no_keys: Annotated[bool, env_flag("allow_no_keys", "Listen beyond loopback with no keys.")] = False,
    allowed_hosts: Annotated[str, env_flag("allowed_hosts", "Names of this server beside localhost, or *.")] = "",
    allowed_origins: Annotated[str, env_flag("allowed_origins", "Web pages that may call: https://HOST.")] = "",
    cache_mb: Annotated[int, env_flag("cache_mb", "Room for encoded contexts.", min=0)] = 128,
    context_mb: Annotated[int, env_flag("context_mb", "Room for stored contexts, shared among keys.", min=1)] = 128,
    context_seconds: Annotated[
        float, env_flag("context_seconds", "How long a stored context lasts.", min=0.001, max=1e9)
    ] = 3600.0,
    max_queue: Annotated[int, env_flag("max_queue", "Requests that one caller may have queued.", min=1)] = 1024,
    max_connections: Annotated[int, env_flag("max_connections", "Connections open at once.", min=1)] = 2048,
    max_body_mb: Annotated[int, env_flag("max_body_mb", "The longest JSON body.", min=1)] = 8,
    max_draws: Annotated[int, env_flag("max_draws", "The most draws in one request.", min=1)] = 100_000,
    max_values: Annotated[int, env_flag("max_values", "The most numbers in one reply.", min=1)] = 1_300_000,
    max_work: Annotated[int, env_flag("max_work", "The most work in one request, in tokens.", min=1)] = 10_000_000,
    likelihood: Annotated[
        Many, env_flag("likelihood", "file.py:name, a simulator that states its likelihood. Repeatable.")
    ] = None,
    max_evaluations: Annotated[int, env_flag("max_evaluations", "Of a likelihood, per request.", min=1000)] = 2_000_000,
    exact_seconds: Annotated[float, env_flag("exact_seconds", "The longest an exact answer may take.", min=0.1)] = 60.0,
    transfer_mb: Annotated[int, env_flag("transfer_mb", "Room for large bodies and replies under way.", min=1)] = 256,
    client_seconds: Annotated[float, env_flag("client_seconds", "Patience with a stalled client.", min=0.1)] = 30.0,
    drain_seconds: Annotated[int, env_flag("drain_seconds", "Time to finish requests on SIGTERM.", min=1)] = 60,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    log_level: Annotated[LogLevel, env_flag("log_level", "At info, each request has a line.")] = LogLevel.INFO,
) -> None:
    """Serve the shipped models and your own over HTTP."""
    from amortix_service.access import ANY_HOST, Access, is_loopback

    keys = _split(api_keys)
    trainers = _split(train_keys)
    hosts = _split(allowed_hosts)
    if not (keys or trainers or allow_no_keys or is_loopback(host)):
        raise InvalidInput(
            f"anyone who can reach {host!r} could use it; set AMORTIX_API_KEYS, or pass --allow-no-keys",
            "host",
        )
    # A page that tricks a browser into calling here has no key, so with keys any name is safe.
    hosts = [*hosts, host] if hosts or not (keys or trainers) else [ANY_HOST]
    access = Access(keys, trainers, hosts, _split(allowed_origins))

    # The requests of one batch hold more objects than the usual 700, and collecting among them took 5% of their time.
    gc.set_threshold(10_000)

    from amortix_model.store import default_folder
    from amortix_service.engine.priority import LONG_WORK
    from amortix_service.server import Listening, run
    from amortix_service.settings import MIB, RequestLimits, Settings

    settings = Settings(
        models=models or default_folder(),
        device=device,
        cache_bytes=cache_mb * MIB,
        context_seconds=context_seconds,
        context_bytes=context_mb * MIB,
        max_queue=max_queue,
        redis=redis or None,
        limits=RequestLimits(
            body_bytes=max_body_mb * MIB,
            draws=max_draws,
            values=max_values,
            work=max_work,
            evaluations=max_evaluations,
            exact_seconds=exact_seconds,
        ),
        likelihoods=tuple(likelihood or ()),
        triton=triton or None,
        access=access,
        max_connections=max_connections,
        transfer_bytes=transfer_mb * MIB,
    )
    LONG_WORK.sets_switch_interval = True
    run(settings, Listening(host, port, metrics_host, metrics_port, client_seconds, drain_seconds), log_level.value)


def _split(listed: str) -> list[str]:
    return [word for part in listed.split(",") if (word := part.strip())]
