"""Jobs through a real server, a real Redis and real workers."""

import asyncio
import json
import os
import signal
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
import toy_simulators
from job_queues import OTHER, OWNER, READER, until
from processes import AMORTIX, FORKING, clean_environment, cold_server, free_port, http_client, redis_server, running
from toy_simulators import TINY, hopeless, level, one_thread, weights_of
from typer.testing import CliRunner

import amortix
from amortix_model.training.checkpoint import load_checkpoint
from amortix_service.cli import app

QUIET = {"config": TINY, "progress": False}
# Far more than any test waits for.
ENDLESS = 1_000_000
# A worker that saves at every chance, so that there is soon something to resume.
EAGER_TASKS = """
from toy_simulators import hopeless, level
import multiprocessing
if multiprocessing.parent_process():
    from amortix_model.training import callbacks
    callbacks.CHECKPOINT_SECONDS = 0
"""


@pytest.fixture(scope="module")
def service(needs, tmp_path_factory):
    needs("redis-server")
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "tasks.py").write_text(EAGER_TASKS)
    keys = {"AMORTIX_API_KEYS": READER, "AMORTIX_TRAIN_KEYS": f"{OWNER},{OTHER}"}
    with (
        redis_server(folder) as redis,
        cold_server("--redis", redis.url, "--models", folder / "models", **keys) as server,
        amortix.connect(server.url, api_key=OWNER, retries=0) as client,
    ):
        yield SimpleNamespace(folder=folder, models=folder / "models", redis=redis, url=server.url, client=client)


@contextmanager
def worker(service, lease=30, first_on_path=(), program=AMORTIX):
    """Set up through its variables alone."""
    port = free_port()
    environment = clean_environment(
        AMORTIX_REDIS=service.redis.url,
        AMORTIX_MODELS=str(service.models),
        AMORTIX_TASK=f"{service.folder}/tasks.py:level {service.folder}/tasks.py:hopeless",
        AMORTIX_LEASE_SECONDS=str(lease),
        AMORTIX_METRICS_PORT=str(port),
        AMORTIX_DEVICE="cpu",
        OMP_NUM_THREADS="1",
        PYTHONPATH=os.pathsep.join(map(str, [*first_on_path, Path(toy_simulators.__file__).parent])),
    )
    with running([*program, "worker"], port, env=environment) as process:
        yield process


def metric(process, name):
    with http_client(process.url, verify=False) as http:  # Plain HTTP; loading certificates is slow.
        return next(float(line.split()[-1]) for line in http.get("/").text.splitlines() if line.startswith(f"{name} "))


def step_of(client, job):
    progress = client.job(job).progress
    return progress.step if progress else 0


def children(process):
    return [child.pid for child in psutil.Process(process.pid).children()]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_simulator_becomes_a_served_model_and_new_versions_arrive_without_a_failed_request(service):
    client, answers, done = service.client, [], threading.Event()

    def keep_asking():
        with http_client(service.url, headers={"Authorization": f"Bearer {READER}"}) as http:
            while not done.wait(0.1):
                reply = http.post("/v1/models/level/predict", json={"queries": [{"var": "level"}]})
                answers.append((reply.status_code, reply.json().get("model")))

    with worker(service, program=FORKING) as process:
        model = client.train(level, simulations=2000, steps=256, **QUIET)
        assert (model.card.reference, model.card.training.dataset_rows) == ("level@1", 2000)
        assert client.datasets() == []
        posterior = model.condition(y=([0, 1, 2], [0.9, 0.3, 0.6]))
        assert posterior.summary()["level"].mean == pytest.approx(0.6, abs=0.15)

        asker = threading.Thread(target=keep_asking)
        asker.start()
        try:
            job = client.submit("level", name="level", steps=64, force=True, config=TINY)
            until(lambda: (200, "level@2") in answers)
        finally:
            done.set()
            asker.join()
        assert until(lambda: client.job(job).result).current
        until(lambda: metric(process, 'amortix_worker_jobs_total{outcome="succeeded"}') == 2)
        assert (metric(process, "amortix_worker_step"), metric(process, "amortix_worker_busy")) == (64, 0)
        assert metric(process, "amortix_worker_loss") == client.job(job).progress.loss
    assert set(answers) == {(200, "level@1"), (200, "level@2")}
    assert posterior.summary().model == client.model("level@1").card.reference == "level@1"
    assert client.restore("level@1").card.version == client.model("level").card.version == "1"


def test_workers_that_are_killed_or_frozen_hand_over_and_the_same_weights_are_published_once(service, tmp_path):
    client, options = service.client, {"name": "survivor", "steps": 512, "config": TINY}
    job = client.submit("level", **options)
    with worker(service, lease=3) as killed:
        until(lambda: step_of(client, job))
        orphans = children(killed)
        killed.kill()
    until(lambda: not any(map(is_running, orphans)))
    [checkpoint] = (service.models / ".checkpoints").glob("job.*")
    reached = load_checkpoint(checkpoint)[0].step
    assert 0 < reached < 512

    with worker(service, lease=3) as frozen:
        until(lambda: client.job(job).attempts >= 2)
        until(lambda: step_of(client, job) > reached)
        os.kill(frozen.pid, signal.SIGSTOP)
        try:
            with worker(service):
                client.wait(job, progress=False)
        finally:
            os.kill(frozen.pid, signal.SIGCONT)
        until(lambda: metric(frozen, 'amortix_worker_jobs_total{outcome="superseded"}'))
        assert metric(frozen, 'amortix_worker_jobs_total{outcome="succeeded"}') == 0

    assert client.job(job).attempts >= 3
    assert sorted(path.name for path in (service.models / "survivor").iterdir()) == ["1", "current"]
    with one_thread(), amortix.local(tmp_path, "cpu") as alone:
        alone.train(level, progress=False, **options)
    assert weights_of(service.models, "survivor") == weights_of(tmp_path, "survivor")


def test_jobs_report_progress_can_be_cancelled_and_are_handed_back_by_a_worker_that_stops(service):
    client = service.client
    first, second, never = (client.submit("level", name=n, steps=ENDLESS, config=TINY) for n in ("a", "b", "c"))
    assert client.cancel(never).state == "cancelled"
    with worker(service) as one, worker(service) as two:
        until(lambda: step_of(client, first) and step_of(client, second))
        progress = client.job(first).progress
        assert (progress.total_steps, progress.seconds_left > 60, abs(progress.loss) < 10) == (ENDLESS, True, True)
        assert (metric(one, "amortix_worker_busy"), metric(two, "amortix_worker_busy")) == (1, 1)
        assert client.cancel(first).state == "cancelled"
        until(lambda: metric(one, "amortix_worker_busy") + metric(two, "amortix_worker_busy") == 1)
        idle, busy = (one, two) if metric(two, "amortix_worker_busy") else (two, one)
        # The job's own process leads a group. Its death, as when memory runs out, costs one attempt.
        os.kill(next(pid for pid in children(busy) if os.getpgid(pid) == pid), signal.SIGKILL)
        until(lambda: client.job(second).attempts == 2)
        until(lambda: metric(one, "amortix_worker_busy") + metric(two, "amortix_worker_busy") == 1)
        assert metric(busy, 'amortix_worker_jobs_total{outcome="crashed"}') == 1
        idle, busy = (one, two) if metric(two, "amortix_worker_busy") else (two, one)
        for process in (idle, busy):
            process.terminate()
            assert process.wait(60) == 0
    assert (client.job(second).state, client.job(never).attempts) == ("queued", 0)
    assert client.cancel(second).state == "cancelled"
    with pytest.raises(amortix.TrainingFailed, match="cancelled"):
        client.wait(first, progress=False)
    assert not (service.models / "a").exists()
    for checkpoint in (service.models / ".checkpoints").glob("job.*"):
        checkpoint.unlink()


def test_failures_show_their_cause_and_a_failed_disk_loses_no_training(service):
    client = service.client
    all_failed = amortix.Dataset.from_columns(hopeless.schema.variables, {"rate": [1.25, 1.5], "y": [None, None]})
    with worker(service, program=FORKING):
        with pytest.raises(amortix.TrainingFailed, match=r"no task 'absent'; it has .*level"):
            client.train("absent", **QUIET)
        with pytest.raises(amortix.TrainingFailed, match=r"all 2 simulations .* rate=1.25; rate=1.5"):
            client.train(all_failed, **QUIET)

        # A file where the model's folder belongs makes publishing fail, as a full disk does.
        (service.models / "blocked").write_text("")
        with pytest.raises(amortix.TrainingFailed, match=r"disk failed .* checkpoint is kept") as failure:
            client.train("level", name="blocked", steps=64, **QUIET)
        assert str(service.models) not in str(failure.value)
        [checkpoint] = (service.models / ".checkpoints").glob("job.*")
        record = load_checkpoint(checkpoint)[0]
        (service.models / "blocked").unlink()
        assert client.train("level", name="blocked", steps=64, **QUIET).card.training.run == record.run
        until(lambda: not checkpoint.exists())


def test_a_focused_run_is_a_job_for_each_round_or_one_job_for_an_installed_task(service):
    client = service.client
    options = {"focus": {"y": (np.arange(3), [0.9, 0.3, 0.6])}, "simulations": 2000, "steps": 100, **QUIET}
    with pytest.raises(amortix.InvalidInput, match="use train"):
        client.submit(level, **options)
    with worker(service, program=FORKING):
        model = asyncio.run(amortix.connect_async(service.url, api_key=OWNER).train(level, **options))
        installed = client.wait(client.submit("level", **options), progress=False)
    assert sum(job.request.name == "level-focused" for job in client.jobs()) == model.card.focus.rounds
    assert not [dataset for dataset in client.datasets() if dataset.kind == "focus"]
    assert weights_of(service.models, "level-focused") == weights_of(service.models, "my-level-focused")
    assert installed.condition(options["focus"]).summary()["level"].mean == pytest.approx(0.6, abs=0.2)
    with pytest.raises(amortix.OutOfFocus, match="3 observations"):
        installed.condition(y=([0], [0.9]))


def test_owners_see_only_their_own_and_readers_cannot_train(service):
    client = service.client
    dataset = client.upload(level.simulate(200, progress=False))
    job = client.submit(dataset, name="private", steps=1)
    assert client.submit(dataset, name="private", steps=1).id == job.id
    with amortix.connect(service.url, api_key=OTHER) as other, amortix.connect(service.url, api_key=READER) as reader:
        assert (other.jobs(), other.datasets()) == ([], [])
        for call, item in (
            (other.job, job),
            (other.cancel, job),
            (other.delete_dataset, dataset),
            (other.submit, dataset),
        ):
            with pytest.raises(amortix.NotFound):
                call(item)
        with pytest.raises(amortix.InvalidInput, match="another job is training private"):
            other.submit("gaussian", name="private")
        for call in (
            reader.jobs,
            reader.datasets,
            lambda: reader.submit("gaussian"),
            lambda: reader.restore("level@1"),
        ):
            with pytest.raises(amortix.Forbidden):
                call()
    with pytest.raises(amortix.InvalidInput, match=f"{job.id} needs this dataset"):
        client.delete_dataset(dataset)
    assert (client.jobs()[0].id, client.cancel(job).state) == (job.id, "cancelled")
    client.delete_dataset(dataset)


def test_a_name_is_its_first_keys_and_a_worse_version_is_held_back_by_a_worker_without_process_groups(
    service, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.setpgrp, os.killpg\n")
    client = service.client
    with worker(service, first_on_path=[tmp_path]) as process, amortix.connect(service.url, api_key=OTHER) as other:
        client.train("level", name="owned", steps=256, **QUIET)
        for call in (lambda: other.submit("level", name="owned", force=True), lambda: other.restore("owned@1")):
            with pytest.raises(amortix.Forbidden, match="owned belongs to another key"):
                call()
        with pytest.warns(amortix.AmortixWarning) as told:
            client.train("level", name="owned", steps=5, **QUIET)
        assert any("owned@2 is clearly worse than owned@1" in str(warning.message) for warning in told)
        assert client.model("owned").card.version == "1"

        # The name changes hands after the job was accepted.
        process.send_signal(signal.SIGSTOP)
        try:
            late = client.submit("level", name="owned", steps=5, force=True, config=TINY)
            arguments = ["hand-over", "owned", "--models", str(service.models)]
            assert CliRunner().invoke(app, arguments, input=f"{OTHER}\n").exit_code == 0
        finally:
            process.send_signal(signal.SIGCONT)
        assert until(lambda: client.job(late).error).code == "name_taken"
        assert other.restore("owned@2").card.version == "2"

        endless = other.submit("level", name="owned", steps=ENDLESS, config=TINY)
        until(lambda: step_of(other, endless))
        started = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        until(lambda: not any(map(is_running, started)))
        other.cancel(endless)
    assert not any(
        key.encode() in path.read_bytes() for key in (OWNER, OTHER) for path in service.models.glob(".owner.*")
    )
    for checkpoint in (service.models / ".checkpoints").glob("job.*"):
        checkpoint.unlink()


def test_the_async_client_has_the_same_calls(service):
    async def talk():
        async with amortix.connect_async(service.url, api_key=OTHER) as client:
            job = await client.submit(level, name="later", simulations=200, **QUIET)
            [dataset] = await client.datasets()
            assert (dataset.id, dataset.simulations) == (job.request.dataset, 200)
            assert (await client.cancel(job)).state == (await client.job(job)).state == "cancelled"
            await client.delete_dataset(dataset)

    asyncio.run(talk())


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": "epidemic"}, "name"),
        ({"name": "../up"}, "name"),
        ({"task": "tasks.py:level"}, "task"),
        ({"task": None}, "dataset"),
        ({"dataset": "0" * 24}, "task"),
        ({"steps": 0}, "config"),
        ({"steps": 5, "minutes": 1}, "config"),
        ({"minutes": float("nan")}, "config"),
        ({"seed": 10**30}, "config"),
        ({"minutes": 1e5}, "minutes"),
        ({"config": {"network": {"width": 2**20}}}, "width"),
        ({"config": {"\ud800": 1}}, "config"),
        ({"config": {"batch_size": [1]}}, "config"),
    ],
)
def test_bad_jobs_are_refused(service, change, field):
    with http_client(service.url, headers={"Authorization": f"Bearer {OWNER}"}) as http:
        reply = http.post("/v1/jobs", content=json.dumps({"name": "mine", "task": "level"} | change))
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, field)


def test_bad_uploads_are_refused_and_leave_nothing(service, tmp_path):
    level.simulate(200, progress=False).save(tmp_path / "good")
    good = (tmp_path / "good").read_bytes()
    with http_client(service.url, headers={"Authorization": f"Bearer {OWNER}"}) as http:
        for content in (b"", b"level,y\n1,2\n", good[:-8], good + b"more", good.replace(b"[200,7]", b"[999,7]")):
            assert http.post("/v1/datasets", content=content).status_code == 422
        flipped = good[:-8] + bytes([good[-8] ^ 1]) + good[-7:]
        assert "checksum" in http.post("/v1/datasets", content=flipped).json()["error"]["message"]
        pieces = (good[start : start + 1000] for start in range(0, len(good), 1000))
        info = http.post("/v1/datasets", content=pieces).json()
        assert http.get(f"/v1/datasets/{info['id']}").json() == info
        assert (info["simulations"], info["bytes"]) == (200, len(good))
        assert http.delete(f"/v1/datasets/{info['id']}").status_code == 204
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), 60) as connection:
        head = f"Host: 127.0.0.1\r\nAuthorization: Bearer {OWNER}\r\nContent-Length: {2**40}"
        connection.sendall(f"POST /v1/datasets HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert not list(service.models.glob(".datasets/*/.*"))


def test_a_frozen_redis_gives_503_while_questions_are_still_answered(service):
    os.kill(service.redis.pid, signal.SIGSTOP)
    try:
        with pytest.raises(amortix.Unavailable, match="Redis"):
            service.client.jobs()
        assert service.client.model("gaussian").card.name == "gaussian"
    finally:
        os.kill(service.redis.pid, signal.SIGCONT)
    with amortix.connect(service.url, api_key=OWNER) as patient:
        assert isinstance(patient.jobs(), list)


def test_without_redis_the_routes_say_how_to_get_jobs_before_anything_is_simulated(server):
    with amortix.connect(server.url, retries=0) as client:
        for call in (client.jobs, client.datasets, lambda: client.train(hopeless)):
            with pytest.raises(amortix.Unavailable, match=r"redis-server.*amortix worker.*amortix train"):
                call()
