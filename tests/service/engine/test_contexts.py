"""One contract for the memory and Redis stores, and replicas that share a Redis."""

import asyncio
import dataclasses
import signal

import msgspec
import numpy as np
import pytest
import redis
from operating import CONTEXT, GAUSSIAN, MU, QUESTION, eventually, in_process, metric, problem
from processes import cold_server, http_client, redis_server
from random_models import random_card_and_weights, random_tokens

import amortix
from amortix import latent
from amortix.spec.errors import InvalidInput, Unavailable
from amortix.spec.wire import Token
from amortix_model.loading import load_model
from amortix_model.store import Store
from amortix_service.engine import redis_contexts
from amortix_service.engine.contexts import MemoryContexts, Stored, vocabulary
from amortix_service.engine.redis_contexts import RedisContexts

pytestmark = pytest.mark.anyio
MODEL = load_model(*random_card_and_weights())


def stored(seed=0, owner="ann", count=5):
    tokens = [*random_tokens(count, seed), Token("level", [1.0, 1.0], None), Token("regime", value="odd")]
    return Stored(MODEL.reference, owner, MODEL.reader.context(tokens), vocabulary(MODEL))


@pytest.fixture(scope="module")
def redis_process(needs, tmp_path_factory):
    needs("redis-server")
    with redis_server(tmp_path_factory.mktemp("redis")) as process:
        yield process


@pytest.fixture
def database(redis_process):
    with redis.Redis.from_url(redis_process.url) as client:
        client.flushall()
        client.url = redis_process.url
        yield client


@pytest.fixture(params=["memory", "redis"])
def make_store(request):
    def make(seconds=600, max_bytes=2**20):
        return MemoryContexts(seconds, max_bytes) if url is None else RedisContexts(url, seconds, max_bytes)

    url = request.getfixturevalue("database").url if request.param == "redis" else None
    return make


async def present(store, entries):
    return [await store.get(entry.id, entry.owner) is not None for entry in entries]


@pytest.mark.parametrize("count", [0, 1, 512])
async def test_a_context_comes_back_exactly(make_store, count):
    store, entry = make_store(), stored(count=count)
    await store.put(entry)
    np.testing.assert_equal(dataclasses.asdict(await store.get(entry.id, "ann")), dataclasses.asdict(entry))


async def test_only_the_owner_sees_or_deletes_it(make_store):
    store, entry = make_store(), stored()
    await store.put(entry)
    for other in ("bob", ""):
        assert await store.get(entry.id, other) is None
        assert not await store.delete(entry.id, other)
    assert [await store.delete(entry.id, "ann") for _ in range(2)] == [True, False]
    assert await store.get(entry.id, "ann") is None


@pytest.mark.parametrize("context_id", ["", "index", "sizes", "*", "\ud800", "0" * 32, "f" * 100_000], ids=len)
async def test_no_other_id_finds_anything(make_store, context_id):
    store = make_store()
    await store.put(stored())
    assert await store.get(context_id, "ann") is None
    assert not await store.delete(context_id, "ann")


async def test_it_expires(make_store):
    store, entry = make_store(seconds=0.05), stored()
    await store.put(entry)
    await asyncio.sleep(0.1)
    assert await store.get(entry.id, "ann") is None
    assert not await store.delete(entry.id, "ann")


async def test_a_full_share_drops_the_owners_oldest_and_nobody_elses(make_store):
    store, bobs, entries = make_store(max_bytes=3 * stored().size), stored(owner="bob"), list(map(stored, range(5)))
    for entry in (bobs, *entries[:3], entries[0], entries[0], entries[3]):
        await store.put(entry)
    assert await present(store, [bobs, *entries]) == [True, True, False, True, True, False]
    await store.delete(entries[3].id, "ann")
    await store.put(entries[4])
    assert await present(store, entries) == [True, False, True, False, True]


async def test_one_larger_than_the_share_is_kept_alone(make_store):
    store, entries = make_store(max_bytes=100), [stored(0), stored(1)]
    for entry in entries:
        await store.put(entry)
    assert await present(store, entries) == [False, True]


async def test_redis_stays_bounded_under_many_writers_and_every_key_expires(database):
    replicas = [RedisContexts(database.url, 600, 10 * stored().size) for _ in range(2)]
    await asyncio.gather(*(replicas[seed % 2].put(stored(seed)) for seed in range(100)))
    assert database.dbsize() == 10 + 2
    assert all(0 < database.ttl(key) <= 600 for key in database.scan_iter())


@pytest.mark.parametrize("damage", [lambda c: c[:-9], lambda c: c[:150] + b"\x7f" + c[151:], lambda c: b"\x80\x04K."])
async def test_a_damaged_record_is_never_believed(database, damage):
    store, entry = RedisContexts(database.url, 600, 2**20), stored()
    await store.put(entry)
    [key] = database.keys(f"*{entry.id}")
    database.set(key, damage(database.get(key)))
    assert await store.get(entry.id, "ann") is None


async def test_a_full_redis_says_so_and_still_reads(database):
    store, entry = RedisContexts(database.url, 600, 2**20), stored()
    await store.put(entry)
    database.config_set("maxmemory", 1)
    try:
        with pytest.raises(Unavailable, match="full"):
            await store.put(stored(1))
        assert await present(store, [entry]) == [True]
    finally:
        database.config_set("maxmemory", 0)


async def test_a_frozen_redis_holds_up_one_caller_and_not_the_rest(database, redis_process, monkeypatch):
    store, entry = RedisContexts(database.url, 600, 2**20), stored()
    await store.put(entry)
    redis_process.send_signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(redis_contexts, "TIMEOUT_SECONDS", 0.1)
            with pytest.raises(Unavailable):
                await store.get(entry.id, "ann")
        trial = asyncio.create_task(store.get(entry.id, "ann"))
        await asyncio.sleep(0)
        with pytest.raises(Unavailable):
            await store.get(entry.id, "ann")
        assert not trial.done()
    finally:
        redis_process.send_signal(signal.SIGCONT)
    assert (await trial).id == entry.id
    assert store.dependency.up


def test_a_bad_address_is_refused_without_quoting_it():
    with pytest.raises(InvalidInput, match="redis://") as caught:
        RedisContexts("user:secret@somewhere", 1, 1)
    assert "secret" not in str(caught.value)


async def test_a_context_is_not_read_by_another_model_that_took_its_name(database, tmp_path):
    card, weights = random_card_and_weights()
    moved = tuple(latent("shift", (-20, 60)) if v.name == "shift" else v for v in card.variables)
    Store(tmp_path / "old").publish(card, weights)
    Store(tmp_path / "new").publish(msgspec.structs.replace(card, variables=moved), weights)
    async with (
        in_process(tmp_path / "old", redis=database.url) as old,
        in_process(tmp_path / "new", redis=database.url) as new,
    ):
        made = await old.post("/v1/models/random/condition", json={"context": msgspec.to_builtins(random_tokens(3))})
        body = {"context_id": made.json()["context_id"], "queries": [{"var": "shift"}]}
        assert (await old.post("/v1/models/random/predict", json=body)).status_code == 200
        assert problem(await new.post("/v1/models/random/predict", json=body)) == (404, "context_expired")


def test_contexts_outlive_their_replica_and_service_outlives_redis(needs, tmp_path):
    needs("redis-server")
    durable = ("--appendonly", "yes", "--appendfsync", "always")
    with redis_server(tmp_path, *durable) as first_redis, cold_server(AMORTIX_REDIS=first_redis.url) as survivor:
        with cold_server("--redis", first_redis.url) as replica, http_client(replica.url) as http:
            # A context's first answer comes from the pass that encodes it, and rounds otherwise than later ones.
            first = http.post(f"{GAUSSIAN}/predict", json=QUESTION).json()
            context_id = http.post(f"{GAUSSIAN}/condition", json={"context": CONTEXT}).json()["context_id"]
            expected = http.post(f"{GAUSSIAN}/predict", json=QUESTION).json()
            replica.kill()
        by_id = {"context_id": context_id, "queries": MU}
        with http_client(survivor.url) as http:
            assert http.post(f"{GAUSSIAN}/predict", json=by_id).json() == first

            first_redis.kill()
            first_redis.wait()
            assert http.post(f"{GAUSSIAN}/predict", json=QUESTION).json() == expected
            for refused in (
                http.post(f"{GAUSSIAN}/predict", json=by_id),
                http.post(f"{GAUSSIAN}/condition", json={"context": CONTEXT}),
                http.delete(f"/v1/contexts/{context_id}"),
            ):
                assert (*problem(refused), refused.headers["Retry-After"]) == (503, "redis_down", "1")
            ready = http.get("/readyz")
            assert (ready.status_code, ready.json()["status"]) == (200, "degraded")
            assert metric(http.get("/metrics").text, "amortix_dependency_up", dependency="redis") == 0

            with redis_server(tmp_path, *durable, port=first_redis.port):
                eventually(lambda: http.get("/readyz").json()["status"] == "ok")
                assert http.post(f"{GAUSSIAN}/predict", json=by_id).json() == expected
                assert http.delete(f"/v1/contexts/{context_id}").status_code == 204


@pytest.mark.parametrize("outage", ["down", "full"])
def test_the_sdk_goes_on_without_redis(needs, tmp_path, monkeypatch, outage):
    needs("redis-server")
    with (
        redis_server(tmp_path) as store,
        cold_server("--redis", store.url) as server,
        amortix.connect(server.url) as client,
    ):
        model, stored_before = client.model("gaussian"), client.model("gaussian").condition(y=[0.4, 0.6])
        expected = stored_before.sample(10, seed=0)["mu"]
        if outage == "down":
            store.kill()
            store.wait()
        else:
            redis.Redis.from_url(store.url).config_set("maxmemory", 1)
        monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("the SDK waited for Redis"))
        during = model.condition(y=[0.4]).condition(y=[0.6])
        assert (during.context_id, during.fit) == ("", stored_before.fit)
        for post in (stored_before, during):
            np.testing.assert_array_equal(post.sample(10, seed=0)["mu"], expected)
        monkeypatch.undo()

        if outage == "full":
            redis.Redis.from_url(store.url).config_set("maxmemory", 0)
            monkeypatch.setattr(during._state, "_inline_until", 0.0)
            np.testing.assert_array_equal(during.sample(10, seed=0)["mu"], expected)
            assert during.context_id == stored_before.context_id
