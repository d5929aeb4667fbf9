"""A corrupt model is reported while the others serve, and no name leaves the store."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace
from operating import GAUSSIAN, QUESTION, eventually, in_process, metric, problem
from processes import amortix_server, http_client

from amortix_model.store import SHIPPED_FOLDER, Store
from amortix_service.engine import catalog
from amortix_service.http import health_routes

pytestmark = pytest.mark.anyio
VERSION = Store(SHIPPED_FOLDER).current("gaussian")
WEIGHTS, CARD = f"{VERSION}/weights.safetensors", f"{VERSION}/card.json"


def copy_of_gaussian(folder):
    return shutil.copytree(SHIPPED_FOLDER / "gaussian", folder, dirs_exist_ok=True)


def changed(**fields):
    return lambda content: json.dumps(json.loads(content) | fields).encode()


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        (WEIGHTS, lambda content: content[:-100]),
        (WEIGHTS, lambda content: content[:-4] + b"\xff" * 4),
        (CARD, lambda content: content[:50]),
        (CARD, changed(format_version=99)),
        (CARD, changed(variables=[])),
        (CARD, changed(network={"width": 0, "heads": 0})),
        ("current", lambda content: b"../gaussian"),
    ],
)
async def test_a_corrupt_model_gets_503_and_is_not_read_again_for_each_request(tmp_path, monkeypatch, file, damage):
    path = copy_of_gaussian(tmp_path / "mine") / file
    path.write_bytes(damage(path.read_bytes()))
    async with in_process(tmp_path) as app:
        responses = await asyncio.gather(*(app.post("/v1/models/mine/predict", json=QUESTION) for _ in range(3)))
        with monkeypatch.context() as patch:
            patch.setattr(catalog.ModelRegistry, "card", lambda *_: pytest.fail("the store was read again"))
            responses.append(await app.post("/v1/models/mine/predict", json=QUESTION))
        assert {problem(response) for response in responses} == {(503, "bad_model")}
        assert str(tmp_path) not in responses[0].text
        assert (await app.post(f"{GAUSSIAN}/predict", json=QUESTION)).status_code == 200
        names = [card["name"] for card in (await app.get("/v1/models")).json()["models"]]
        assert ("gaussian" in names, "mine" in names) == (True, False)
        assert (await app.get("/readyz")).json()["status"] == "degraded"


@pytest.mark.parametrize("mend", [copy_of_gaussian, shutil.rmtree])
async def test_repairing_or_removing_it_clears_the_report(tmp_path, monkeypatch, mend):
    monkeypatch.setattr(catalog, "BROKEN_SECONDS", 0)
    (copy_of_gaussian(tmp_path / "mine") / WEIGHTS).write_bytes(b"")
    async with in_process(tmp_path) as app:
        await app.post("/v1/models/mine/predict", json=QUESTION)
        assert (await app.get("/readyz")).status_code == 503  # No other model is loaded yet.
        mend(tmp_path / "mine")
        await app.service.catalog.review()
        assert (await app.get("/readyz")).json()["status"] == "ok"


@pytest.mark.parametrize("reference", ["mine", "mine@1"])
async def test_a_model_that_takes_a_deleted_ones_name_and_version_is_the_one_that_answers(
    tmp_path, monkeypatch, reference
):
    monkeypatch.setattr(catalog, "CURRENT_SECONDS", 0)
    shipped = Store(SHIPPED_FOLDER)
    card, weights = shipped.card("gaussian", VERSION), shipped.weights("gaussian", VERSION)
    question = {"context": [{"var": "y", "value": 0.5}], "queries": [{"var": "mu"}]}
    async with in_process(tmp_path) as app:
        means = []
        for centre in (0.0, 0.5):
            shutil.rmtree(tmp_path / "mine", ignore_errors=True)
            Store(tmp_path).publish(replace(card, name="mine", scaling={"y": (centre, 1.0)}), weights)
            reply = await app.post(f"/v1/models/{reference}/predict", json=question)
            means.append(reply.json()["predictions"][0]["mean"])
    async with in_process(tmp_path) as restarted:
        reply = await restarted.post("/v1/models/mine/predict", json=question)
    assert means[0] - 0.2 > means[1] == pytest.approx(reply.json()["predictions"][0]["mean"])


async def test_a_model_that_loads_but_cannot_answer_stays_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "BROKEN_SECONDS", 0)
    monkeypatch.setattr(catalog, "MOST_LOADED", 1)
    card = copy_of_gaussian(tmp_path / "a") / CARD
    card.write_bytes(changed(fit_calibration={"sizes": [64], "levels": [0.5], "scores": []})(card.read_bytes()))
    async with in_process(tmp_path) as app:
        await app.service.catalog.warm_up()
        await app.service.catalog.review()
        assert problem(await app.post("/v1/models/a/predict", json=QUESTION)) == (503, "bad_model")


def test_a_server_starts_beside_a_corrupt_model_and_reports_it(tmp_path):
    (copy_of_gaussian(tmp_path / "mine") / WEIGHTS).write_bytes(b"not weights")
    with amortix_server("--models", tmp_path) as server, http_client(server.url) as http:
        assert http.post(f"{GAUSSIAN}/predict", json=QUESTION).status_code == 200
        assert metric(http.get("/metrics").text, "amortix_models_broken") == 1
        assert "mine" not in http.get("/readyz").text
        eventually(lambda: f"cannot serve mine@{VERSION}" in server.log())


@pytest.mark.parametrize(
    "name",
    ["..%2Foutside", "%2E%2E", "..%5Coutside", "mine@..%2F..%2F..%2Foutside%2F1", "mine@%2E%2E", "mine%00", "m" * 5000],
    ids=lambda name: name[:30],
)
async def test_names_cannot_leave_the_store(tmp_path, name):
    for folder in ("outside", "store/mine"):
        copy_of_gaussian(tmp_path / folder)
    async with in_process(tmp_path / "store") as app:
        assert (await app.get(f"/v1/models/{name}")).status_code == 404
        assert (await app.post(f"/v1/models/{name}/predict", json=QUESTION)).status_code == 404
        assert not app.service.catalog.broken


async def test_the_store_is_never_read_on_the_event_loop(tmp_path, monkeypatch):
    threads, has = set(), Store.has
    monkeypatch.setattr(Store, "has", lambda *arguments: threads.add(threading.current_thread()) or has(*arguments))
    async with in_process(tmp_path) as app:
        for path in ("/v1/models", GAUSSIAN):
            await app.get(path)
        for name in ("gaussian", "unknown", "gaussian@99"):
            await app.post(f"/v1/models/{name}/predict", json=QUESTION)
    assert threads
    assert threading.current_thread() not in threads


async def test_a_stuck_engine_fails_both_probes(tmp_path, monkeypatch):
    monkeypatch.setattr(health_routes, "STUCK_SECONDS", 0)
    async with in_process(tmp_path) as app:
        assert (await app.get("/healthz")).status_code == 200
        began, release = threading.Event(), threading.Event()
        app.service.engine.call(lambda: (began.set(), release.wait(60)))
        began.wait()
        statuses = [(await app.get(path)).status_code for path in ("/healthz", "/readyz")]
        release.set()
    assert statuses == [503, 503]


def test_local_use_needs_no_key_prints_nothing_and_imports_no_torch(tmp_path):
    (copy_of_gaussian(tmp_path / "mine") / CARD).write_bytes(b"")
    program = f"""
import os, sys, amortix
os.environ["AMORTIX_API_KEYS"] = "for-servers-only"
client = amortix.local({str(tmp_path)!r}, "cpu")
client.models()
client.model("gaussian").condition(y=[0.3]).sample(3)
assert not {{"torch", "redis", "tritonclient"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
