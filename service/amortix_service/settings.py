"""How a server is set up, and how much it accepts."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from amortix_model.store import default_folder

MIB = 2**20


@dataclass(frozen=True)
class RequestLimits:
    body_bytes: int = 8 * MIB
    tokens: int = 10_000
    queries: int = 10_000
    quantiles: int = 1000
    at_values: int = 50_000
    draws: int = 100_000
    # The most numbers in one reply: draws times queries, or quantiles and densities over all queries.
    values: int = 1_300_000


@dataclass(frozen=True)
class Settings:
    models: Path = field(default_factory=default_folder)
    device: str = "auto"
    cache_bytes: int = 128 * MIB
    context_seconds: float = 3600.0
    context_bytes: int = 128 * MIB
    max_queue: int = 1024
    redis: str | None = None
    limits: RequestLimits = RequestLimits()
