"""What the tests of operating the service share."""

import asyncio
import os
import socket
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
from processes import free_port, running
from prometheus_client.parser import text_string_to_metric_families

from amortix_service.http.app import create_app
from amortix_service.service import Service
from amortix_service.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
# Where .ci/install-servers puts what Debian does not have.
os.environ["PATH"] += os.pathsep + str(ROOT / ".tools" / "bin")

GAUSSIAN = "/v1/models/gaussian"
CONTEXT = [{"var": "y", "value": 0.3}, {"var": "y", "value": 0.7}]
MU = [{"var": "mu"}]
QUESTION = {"context": CONTEXT, "queries": MU}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def problem(response):
    return response.status_code, response.json()["error"]["code"]


def eventually(condition, seconds=60):
    """The condition's value, once it is true."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def metric(text, name, **labels):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@asynccontextmanager
async def in_process(models, log=None, **settings):
    """A client of the application with no server around it. It has the `service` as an attribute."""
    service = Service(Settings(models, "cpu", **settings))
    transport = httpx.ASGITransport(create_app(service, log), raise_app_exceptions=False)
    try:
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8000") as client:
            client.service = service
            yield client
    finally:
        await asyncio.to_thread(service.engine.close)


@contextmanager
def connection(port, sending=b""):
    """A bare socket, with a small buffer so that a reader who stops is soon noticed."""
    with socket.socket() as plain:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        plain.settimeout(60)
        plain.connect(("127.0.0.1", port))
        plain.sendall(sending)
        yield plain


@contextmanager
def triton_server(program, repository, port=None):
    port = port or free_port()
    command = [program, "--model-repository", repository, "--http-address", "127.0.0.1", "--http-port", port]
    alone = ["--allow-grpc", "false", "--allow-metrics", "false", "--exit-timeout-secs", "2"]
    with running([*command, *alone], port) as process:
        yield process
