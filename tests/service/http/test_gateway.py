"""The server behind a load balancer or a path prefix, and Triton behind a gateway."""

import threading
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsers import Tab
from playwright.sync_api import expect
from processes import cold_server

import amortix
from amortix.spec.errors import Unavailable
from amortix_service.triton.client import Triton

PERIOD = 0.4
PREFIX = "/team/amortix"


@contextmanager
def gateway(answer):
    """`answer(method, path, body)` gives the status, the content type and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, kind, body = answer(
                self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def status(connection):
    connection.request("GET", "/healthz")
    response = connection.getresponse()
    response.read()
    return response.status


def test_idle_connections_are_kept_until_their_place_is_needed():
    with cold_server("--client-seconds", PERIOD, "--max-connections", 4) as server, ExitStack() as stack:

        def connect():
            connection = HTTPConnection("127.0.0.1", server.port, timeout=20)
            stack.callback(connection.close)
            return connection

        oldest, kept, refused_early, stalling = connect(), connect(), connect(), connect()
        assert [status(each) for each in (oldest, kept, stalling)] == [200] * 3
        refused_early.request("POST", "/nowhere", headers={"Content-Length": "2"})
        assert b"not_found" in refused_early.getresponse().read()
        refused_early.send(b"{}")
        time.sleep(4 * PERIOD)
        assert [status(kept), status(refused_early), status(connect())] == [200] * 3
        assert oldest.sock.recv(1) == b""
        stalling.send(b"GET /hea")
        assert stalling.sock.recv(1) == b""
        assert status(kept) == 200


@pytest.mark.parametrize(
    ("code", "body"), [(502, b"<h1>Bad Gateway</h1>"), (504, b""), (503, b"no healthy upstream"), (503, b"")]
)
def test_a_gateway_before_triton_is_tried_again_and_then_counts_as_down(code, body):
    replies = [(code, body), (200, b'{"outputs": []}'), (503, b'{"error": "queue is full"}'), *[(code, body)] * 2]

    def answer(*_):
        status, content = replies.pop(0)
        return status, "application/json", content

    with gateway(answer) as url:
        triton = Triton(url)
        assert triton.infer("model", {}) == {}
        with pytest.raises(LookupError, match="queue is full"):
            triton.infer("model", {})
        assert triton.dependency.up
        with pytest.raises(Unavailable) as caught:
            triton.infer("model", {})
    assert (caught.value.code, replies) == ("triton_down", [])


def test_the_playground_the_docs_and_the_sdk_work_behind_a_path_prefix(http, browser):
    strays = []

    def strip_prefix(method, path, body):
        if not path.startswith(f"{PREFIX}/"):
            strays.append(path)
            return 404, "text/plain", b""
        response = http.request(method, path.removeprefix(PREFIX), content=body)
        return response.status_code, response.headers["Content-Type"], response.content

    with gateway(strip_prefix) as url, browser.new_context() as context:
        with amortix.connect(url + PREFIX) as client:
            assert client.model("gaussian").card.name == "gaussian"
        page = Tab(context, url + PREFIX).open("gaussian")
        page.get_by_role("link", name="API", exact=True).click()
        operation = page.locator("#operations-default-healthz")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".request-url pre")).to_have_text(f"{url}{PREFIX}/healthz")
        expect(operation.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    assert strays == []
