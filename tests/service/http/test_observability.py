"""Logs say what happened and hold no data or keys; metrics count rightly and have bounded labels."""

import io
import json
import logging
import threading

import pytest
from operating import GAUSSIAN, MU, QUESTION, bearer, in_process, metric
from processes import cold_server, http_client
from prometheus_client.parser import text_string_to_metric_families

from amortix_service import logs
from amortix_service.http import metrics
from amortix_service.logs import Log, RequestLine

pytestmark = pytest.mark.anyio


def test_the_log_is_json_with_request_ids_and_no_data_or_keys():
    private = {"context": [{"var": "y", "value": 0.7654321}], "queries": MU}
    with cold_server(AMORTIX_API_KEYS="private-key") as server, http_client(server.url) as http:
        http.headers.update(bearer("private-key"))
        stored = http.post(f"{GAUSSIAN}/condition", json={"context": private["context"]})
        responses = [
            stored,
            http.post(f"{GAUSSIAN}/predict?private", json=private, headers={"X-Request-Id": "trace-7"}),
            http.post(f"{GAUSSIAN}/predict", json={"queries": [{"var": "private"}]}),
            http.post(f"{GAUSSIAN}/predict", content=b"private", headers={"X-Request-Id": 'private", "x": "'}),
            http.get("/v1/models/private"),
            http.get("/private"),
            http.get("/v1/models", headers=bearer("private-but-wrong")),
            http.delete(f"/v1/contexts/{stored.json()['context_id']}"),
        ]
        http.get("/healthz")
        server.terminate()
        server.wait()
        text = server.log()
    assert not [secret for secret in ("private", "7654321", stored.json()["context_id"]) if secret in text]
    lines = [line for line in map(json.loads, text.splitlines()) if line["message"] == "request"]
    assert [(line["request_id"], line["status"]) for line in lines] == [
        (response.headers["X-Request-Id"], response.status_code) for response in responses
    ]
    assert len({line["request_id"] for line in lines}) == len(lines)
    assert (lines[1]["request_id"], lines[1]["model"]) == ("trace-7", stored.json()["model"])
    assert (lines[2]["operation"], lines[2]["error"]) == ("predict", "invalid_input")


async def test_a_fault_is_counted_and_its_reply_names_the_request(tmp_path, monkeypatch):
    lines = []
    async with in_process(tmp_path, lines.append) as app:
        monkeypatch.setattr(app.service.catalog, "model", lambda _: 1 / 0)
        response = await app.post(f"{GAUSSIAN}/predict", json=QUESTION)
        assert metric((await app.get("/metrics")).text, "amortix_errors_total", code="internal_error") == 1
    [line] = lines
    assert (response.status_code, line.status, response.headers["X-Request-Id"]) == (500, 500, line.request_id)
    assert line.request_id in response.json()["error"]["message"]


@pytest.mark.parametrize("as_json", [True, False])
def test_an_exception_is_logged_by_kind_and_place_without_its_text(as_json):
    log, logger = Log(stream := io.StringIO(), as_json), logging.Logger("alone")
    logger.addHandler(log)
    token = logs.request_id.set("r-1")
    try:
        float("private")
    except ValueError:
        logger.exception("it failed")
    logs.request_id.reset(token)
    log.close()
    [line] = stream.getvalue().splitlines()
    assert all(part in line for part in ("it failed", "r-1", "ValueError", __file__))
    assert "private" not in line


def test_a_log_that_nobody_reads_holds_up_nothing_and_stays_bounded():
    stuck, release = threading.Event(), threading.Event()

    class Stuck(io.StringIO):
        def flush(self):
            stuck.set()
            release.wait(60)

    log, line = Log(stream := Stuck(), as_json=True), RequestLine(0.0, "id", "predict", 200, 1.0, "", "", "")
    log.request(line)
    stuck.wait(60)
    for _ in range(2 * logs.MOST_WAITING):
        log.request(line)
    release.set()
    log.close()
    assert stream.getvalue().count("\n") == 1 + logs.MOST_WAITING


async def test_metrics_count_what_happened(tmp_path):
    impossible = {"context": [{"var": "y", "value": 9.0 * (-1) ** i} for i in range(20)], "queries": MU}
    async with in_process(tmp_path) as app:
        for body in (QUESTION, QUESTION, QUESTION, impossible, {"queries": []}):
            await app.post(f"{GAUSSIAN}/predict", json=body)
        held = app.service.engine.cache.bytes
        assert metric((await app.get("/metrics")).text, "amortix_cache_bytes") == held > 0
        app.service.engine.call(lambda: app.service.engine.cache.shrink(0)).result()
        text = (await app.get("/metrics")).text
    for name, labels, expected in [
        ("requests_total", {"operation": "predict", "status": "200"}, 4),
        ("request_seconds_count", {"operation": "predict"}, 5),
        ("errors_total", {"code": "invalid_input"}, 1),
        ("queue_seconds_count", {}, 4),
        ("queue_length", {}, 0),
        ("compute_seconds_count", {"kind": "batch"}, 4),
        ("batch_size_sum", {}, 4),
        ("cache_hits_total", {}, 2),
        ("cache_misses_total", {}, 2),
        ("cache_evictions_total", {}, 2),
        ("fit_checks_total", {"model": "gaussian", "fit": "ok"}, 1),
        ("fit_checks_total", {"model": "gaussian", "fit": "poor"}, 1),
    ]:
        assert metric(text, f"amortix_{name}", **labels) == expected, name
    assert metric(text, "amortix_device_memory_bytes", device="cpu") > 2**20
    assert all(family.name.startswith("amortix_") for family in text_string_to_metric_families(text))


async def test_no_request_adds_a_label(tmp_path):
    async def series_after(names):
        for name in names:
            await app.post(f"/v1/models/{name}/predict", json=QUESTION)
            await app.post(f"{GAUSSIAN}/predict", json={"queries": [{"var": name}]})
            await app.request(name.upper(), f"/{name}")
            await app.get("/metrics")
        return [line.rpartition(" ")[0] for line in (await app.get("/metrics")).text.splitlines()]

    async with in_process(tmp_path) as app:
        assert await series_after(["a"]) == await series_after(["b", "c", "d"])
        app.service.engine.cache.fits.update((f"model-{i}", True) for i in range(500))
        text = (await app.get("/metrics")).text
    assert text.count("\namortix_fit_checks_total") == 2 * (metrics.MOST_MODEL_LABELS + 1)
    assert metric(text, "amortix_fit_checks_total") == 500
