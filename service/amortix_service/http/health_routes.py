"""Whether the server is alive, and whether it is ready."""

from __future__ import annotations

from msgspec import Struct

from amortix_service.http.operations import Call, Operation


class Health(Struct):
    status: str
    device: str


async def health(call: Call) -> Health:
    return Health("ok", call.service.device)


# The server starts to listen only once its models are loaded and warm.
OPERATIONS = [
    Operation("GET", "/healthz", "healthz", "The process is alive", health, returns=Health),
    Operation("GET", "/readyz", "readyz", "The server can answer", health, returns=Health),
]
