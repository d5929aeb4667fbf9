"""Stated limits, overload, clients that stall, and SIGTERM."""

import asyncio
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from operating import CONTEXT, GAUSSIAN, MU, QUESTION, connection, eventually, in_process, metric, problem
from processes import cold_server, free_port, http_client, listening
from questions import batches

from amortix.spec import wire
from amortix.spec.errors import InvalidInput
from amortix_model.runtime.base import DeviceLost
from amortix_service.http import bodies, replies
from amortix_service.settings import MIB, RequestLimits
from benchmarks.callers import encoded

pytestmark = pytest.mark.anyio
Y = {"var": "y"}
MANY_DRAWS = {"context": CONTEXT, "queries": MU * 13, "n": 100_000, "seed": 0}


@pytest.fixture(scope="module")
async def app(tmp_path_factory):
    async with in_process(tmp_path_factory.mktemp("models")) as client:
        yield client


@pytest.fixture(scope="module")
def strict():
    """A real server with little patience. Its metrics have a port of their own, which takes none of its connections."""
    port = free_port()
    with (
        cold_server("--client-seconds", 1, "--max-connections", 8, "--metrics-port", port) as server,
        http_client(f"http://127.0.0.1:{port}") as metrics,
    ):
        server.metric = lambda name, **labels: metric(metrics.get("/metrics").text, name, **labels)
        yield server


def read_all(plain):
    received = b""
    with suppress(ConnectionError):
        while chunk := plain.recv(2**16):
            received += chunk
    return received


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("condition", {"context": CONTEXT * 5001}, "context"),
        ("predict", {"queries": MU * 10_001}, "queries"),
        ("predict", {"queries": MU, "quantiles": [0.5] * 1001}, "quantiles"),
        ("predict", {"queries": [Y | {"at": [0] * 50_001}]}, "queries"),
        ("predict", {"queries": MU * 2000, "quantiles": [0.5] * 1000}, "queries"),
        ("sample", {"queries": MU, "n": 10**15}, "n"),
        ("sample", {"queries": MU * 14, "n": 100_000}, "n"),
        ("log_prob", {"targets": CONTEXT * 5001}, "targets"),
        ("condition", {"context": [{}] * 500_000}, "body"),
        ("predict", {"queries": [Y | {"at": [0] * 2_000_000}]}, "body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_too_much_is_refused_before_any_work(app, route, body, field):
    before = batches(app)
    response = await app.post(f"{GAUSSIAN}/{route}", json=body)
    assert (*problem(response), response.json()["error"]["field"]) == (422, "over_limit", field)
    assert batches(app) == before


@pytest.mark.parametrize("depth", [17, 5000, 80_000, 1_000_000])
@pytest.mark.parametrize("start", [b"", b'{"context":', b'{"context":[{"x":NaN,"var":'])
async def test_deep_nesting_is_refused(app, start, depth):
    assert problem(await app.post(f"{GAUSSIAN}/condition", content=start + b"[" * depth)) == (422, "over_limit")


TEXT = st.text('[]{}"\\a', max_size=6)


@given(st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)))
def test_nesting_is_counted_exactly_whatever_the_strings_hold(value):
    class Anything(msgspec.Struct):
        value: object

    def depth(item):
        parts = item.values() if isinstance(item, dict) else item
        return 0 if isinstance(item, str) else 1 + max(map(depth, parts), default=0)

    content = json.dumps({"value": value}).encode()
    assert bodies.parse(content, Anything, RequestLimits(nesting=depth(value) + 1)).value == value
    with pytest.raises(InvalidInput, match="nested"):
        bodies.parse(content, Anything, RequestLimits(nesting=depth(value)))


async def test_a_long_body_is_refused_unread_or_as_soon_as_it_passes_the_limit(app):
    sent = []

    async def endless():
        while True:
            sent.append(MIB)
            yield b" " * MIB

    declared = await app.post(f"{GAUSSIAN}/predict", content=endless(), headers={"Content-Length": str(9 * MIB)})
    assert (problem(declared), sum(sent)) == ((413, "too_large"), 0)
    assert (problem(await app.post(f"{GAUSSIAN}/predict", content=endless())), sum(sent)) == (
        (413, "too_large"),
        9 * MIB,
    )


async def test_a_compressed_body_is_not_opened(app):
    response = await app.post(f"{GAUSSIAN}/predict", content=gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"})
    assert problem(response) == (422, "unsupported_encoding")


async def test_long_bodies_and_replies_say_the_same_as_short_ones(app, monkeypatch):
    async def outcomes():
        at = [i / 7 for i in range(20_000)]
        asked = [
            ("predict", {"queries": [Y | {"at": at}, *MU], "quantiles": [0.1]}),
            ("predict", {"queries": [Y | {"at": [*at, None]}]}),
            ("predict", {"queries": [Y | {"at": at, "what": 1}]}),
            ("sample", {"queries": MU * 3, "n": 5000, "seed": 1}),
        ]
        return [(await app.post(f"{GAUSSIAN}/{route}", json=body)).content for route, body in asked]

    monkeypatch.setattr(replies, "MANY_NUMBERS", 10)
    long = await outcomes()
    for module, name in [(bodies, "LONG_BYTES"), (replies, "MANY_NUMBERS"), (replies, "PIECE_BYTES")]:
        monkeypatch.setattr(module, name, 10**9)
    assert await outcomes() == long
    assert len(msgspec.json.decode(long[0], type=wire.PredictReply).predictions[0].log_density) == 20_000


async def test_a_full_queue_gives_429_and_what_was_accepted_is_answered(tmp_path):
    async with in_process(tmp_path, max_queue=4) as app:
        pinned = "/v1/models/" + (await app.post(f"{GAUSSIAN}/predict", json=QUESTION)).json()["model"]
        began, release = threading.Event(), threading.Event()
        app.service.engine.call(lambda: (began.set(), release.wait(60)))
        began.wait()
        calls = [asyncio.create_task(app.post(f"{pinned}/predict", json=QUESTION)) for _ in range(10)]
        finished = asyncio.as_completed(calls)
        refused = [await next(finished) for _ in range(6)]
        assert {(*problem(r), r.headers["Retry-After"]) for r in refused} == {(429, "overloaded", "1")}
        assert (await app.get("/healthz")).status_code == 200
        release.set()
        assert [(await call).status_code for call in finished] == [200] * 4


async def test_large_transfers_share_a_bounded_room_and_small_requests_pass_them(tmp_path):
    async with in_process(tmp_path, transfer_bytes=MIB) as app:
        arrived, finish = asyncio.Event(), asyncio.Event()

        async def unfinished():
            yield b" " * 2 * MIB
            arrived.set()
            await finish.wait()
            yield json.dumps(QUESTION).encode()

        first = asyncio.create_task(app.post(f"{GAUSSIAN}/predict", content=unfinished()))
        await arrived.wait()
        assert problem(await app.post(f"{GAUSSIAN}/predict", content=b" " * MIB)) == (429, "overloaded")
        assert problem(await app.post(f"{GAUSSIAN}/sample", json=QUESTION | {"n": 20_000})) == (429, "overloaded")
        assert batches(app) == 0
        assert (await app.post(f"{GAUSSIAN}/predict", json=QUESTION)).status_code == 200
        finish.set()
        assert (await first).status_code == 200
        assert metric((await app.get("/metrics")).text, "amortix_transfer_bytes") == 0


async def test_after_the_device_is_lost_requests_and_both_probes_fail(tmp_path, monkeypatch):
    def broken(*_):
        raise DeviceLost

    async with in_process(tmp_path) as app:
        runner = (await app.service.catalog.model("gaussian")).runner
        assert (await app.get("/healthz")).status_code == 200
        with monkeypatch.context() as patch:
            patch.setattr(runner, "draw", broken)
            responses = [await app.post(f"{GAUSSIAN}/sample", json=QUESTION | {"n": 5})]
        responses.append(await app.post(f"{GAUSSIAN}/predict", json=QUESTION))
        responses += [await app.get(probe) for probe in ("/healthz", "/readyz")]
        assert list(map(problem, responses)) == [(503, "device_lost")] * 4


def test_clients_that_stall_are_dropped_and_their_memory_is_freed(strict):
    request = encoded(strict.port, f"{GAUSSIAN}/sample", MANY_DRAWS)
    before = strict.metric("amortix_connections_dropped_total", reason="slow")
    with ExitStack() as stack:
        # Silent, half a head, half a body, and one that never reads its 25 MB reply.
        stalled = [stack.enter_context(connection(strict.port, request[:end])) for end in (0, 20, -20, None)]
        eventually(lambda: strict.metric("amortix_connections_dropped_total", reason="slow") == before + 4)
        assert [read_all(plain) for plain in stalled[:3]] == [b""] * 3
    eventually(lambda: strict.metric("amortix_transfer_bytes") == strict.metric("amortix_requests_in_flight") == 0)


def test_a_client_that_waits_for_a_slow_answer_is_not_dropped(strict):
    with http_client(strict.url) as http:
        for n in (2500, 5000, 10_000, 20_000):  # Until one takes longer than the server's patience.
            response = http.post(f"{GAUSSIAN}/sample", json=QUESTION | {"queries": [Y] * 32, "n": n})
            assert list(map(len, response.json()["draws"])) == [n] * 32
            if response.elapsed.total_seconds() > 2:
                break


def test_connections_past_the_limit_get_503(strict):
    with ExitStack() as stack:
        replies = [read_all(plain) for plain in [stack.enter_context(connection(strict.port)) for _ in range(12)][8:]]
    assert all(reply.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in reply for reply in replies)
    with http_client(strict.url) as http:
        eventually(lambda: http.get("/readyz").status_code == 200)


def test_endless_headers_and_pipelines_are_cut_off(strict):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    with connection(strict.port, head + b"Long: " + b"a" * 100_000) as plain:
        assert read_all(plain).startswith(b"HTTP/1.1 413")
    with connection(strict.port, (head + b"\r\n") * 500) as plain:
        assert read_all(plain).count(b"200 OK") < 500
    with connection(strict.port, (head + b"\r\n") * 19 + head + b"Connection: close\r\n\r\n") as plain:
        assert read_all(plain).count(b"200 OK") == 20


def test_sigterm_finishes_what_was_accepted():
    body = QUESTION | {"queries": [Y] * 8, "n": 8000}
    with cold_server() as server, http_client(server.url) as http, ThreadPoolExecutor() as pool:
        calls = [pool.submit(http.post, f"{GAUSSIAN}/sample", json=body) for _ in range(3)]
        eventually(lambda: metric(http.get("/metrics").text, "amortix_queue_length") == 3)
        server.terminate()
        eventually(lambda: not listening(server.port))
        assert [len(call.result().json()["draws"][3]) for call in calls] == [8000] * 3
        assert server.wait(60) == 0
        assert server.log().count('"operation":"sample","status":200') == 3
