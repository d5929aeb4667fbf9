"""One caller cannot shut out the rest. Tested by order and by counts, on a clock that only steps move."""

import asyncio
import contextvars
import json
import re
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import httpx
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from operating import GAUSSIAN, MU, QUESTION, bearer, in_process, problem
from questions import batches
from random_models import QUERIES, random_card_and_weights, random_tokens
from test_engine import busy

import amortix
from amortix import Overloaded
from amortix.spec import wire
from amortix_model.inference import joint, predict
from amortix_model.inference.model import Model
from amortix_model.loading import load_runner
from amortix_model.runtime.base import finish
from amortix_model.runtime.threads import SHARING
from amortix_service.access import Access
from amortix_service.engine import executor, priority, scheduler, work
from amortix_service.engine.engine import Engine
from amortix_service.engine.fairness import CALLER, FairQueue, Quota
from amortix_service.exact.executor import MOST_RUNNING, MOST_WAITING, ExactExecutor
from amortix_service.http import replies
from amortix_service.http.app import create_app
from amortix_service.settings import MIB, RequestLimits

pytestmark = pytest.mark.anyio
CARD, WEIGHTS = random_card_and_weights()
Y = {"var": "y"}


@pytest.fixture
def model():
    return Model(CARD, load_runner(CARD, WEIGHTS, "cpu"))


@pytest.fixture
def engine():
    running = Engine(2**24, 64)
    yield running
    running.close()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (executor, scheduler, priority):
        monkeypatch.setattr(module, "time", clock)
    return clock


def as_caller(name, function, *arguments):
    return contextvars.copy_context().run(lambda: CALLER.set(name) and function(*arguments))


def held_until(release, began=None):
    """One step that lasts until it is released."""
    if began:
        began.set()
    assert release.wait(60)
    yield


def test_time_is_shared_by_caller_whatever_the_number_and_the_length_of_their_turns():
    queue, spent = FairQueue(), Counter()
    for item in [("many", 0.01)] * 50 + [("slow", 0.1), ("one", 0.001)]:
        queue.push(item[0], 0, item)
    while spent.total() < 30:
        caller, seconds = item = queue.pop()
        queue.push(caller, 0, item)
        queue.charge(seconds)
        spent[caller] += seconds
    assert list(spent.values()) == pytest.approx([10] * 3, abs=0.2)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 100))))
def test_whatever_one_caller_takes_another_finds_room(amounts):
    quota = Quota(1000)
    for large, amount in amounts * 20:
        if quota.admits(("heavy", large), amount):
            quota.add(("heavy", large), amount)
    assert quota.admits(("light", False), 100)


@pytest.mark.parametrize("caller", ["heavy", "light"])
def test_on_one_device_thread_a_short_job_passes_long_ones_which_still_end(engine, model, clock, caller):
    model.runner.takes_threads = False
    context, order, futures = model.reader.context(random_tokens(2)), [], []

    def steps(name, count):
        for _ in range(count):
            order.append(name)
            if len(order) == 100:
                futures.append(as_caller(caller, engine.stepped, model, context, lambda _: steps("short", 8), 1, 100))
            clock.sleep(0.005)
            yield

    with busy(engine):
        long = [as_caller("heavy", engine.stepped, model, context, lambda _: steps("long", 40), 1) for _ in range(6)]
    for future in long:
        future.result(60)
    assert order == ["long"] * 100 + ["short"] * 8 + ["long"] * 140


def test_a_short_request_waits_for_no_step_of_a_long_one(engine, model):
    context, release, began = model.reader.context(random_tokens(2)), threading.Event(), threading.Event()
    long = engine.stepped(model, context, lambda _: held_until(release, began), 10**6)
    assert began.wait(60)
    question = predict.Question.read(model, context, QUERIES)
    assert len(engine.batched(model, context, predict.predict, question, 4).result(60)[1]) == len(QUERIES)
    assert not long.done()
    release.set()


def test_a_backlog_of_one_caller_is_not_batched_ahead_of_another(engine, model):
    model.runner.takes_threads = False
    context, batches = model.reader.context(random_tokens(2)), []

    def note(model, encoded, items):
        batches.append(list(items))
        return items

    with busy(engine):
        futures = [as_caller(name, engine.batched, model, context, note, name, 1500) for name in "a" * 20 + "b"]
    for future in futures:
        future.result(60)
    assert batches[:3] == [["a"], ["b"], ["a"]]


@pytest.mark.parametrize(("values", "accepted"), [(1_200_000, 5), (1, 64)])
def test_a_caller_that_fills_the_queue_leaves_room_for_others_and_for_its_short_jobs(engine, model, values, accepted):
    context, release = model.reader.context(random_tokens(2)), threading.Event()

    def submit(caller, *size):
        return as_caller(caller, engine.stepped, model, context, lambda _: held_until(release), *size)

    try:
        for _ in range(accepted):
            submit("heavy", values)
        with pytest.raises(Overloaded):
            submit("heavy", values)
        others = [submit("light", values), submit("heavy", 2000, 100)]
    finally:
        release.set()
    assert [future.exception(60) for future in others] == [None, None]


def test_long_work_pauses_for_short_work_no_longer_than_it_has_worked(clock, monkeypatch):
    monkeypatch.setattr(priority, "_allowance", priority._Allowance())
    monkeypatch.setattr(priority, "URGENT", set())
    priority.give_way()
    assert clock.now == 0
    priority.URGENT.add("always")
    for _ in range(100):
        clock.sleep(0.002)
        priority.give_way()
    assert clock.now == pytest.approx(0.4, abs=0.001)


def test_threads_switch_quickly_only_while_there_is_long_work(engine, model, monkeypatch):
    monkeypatch.setattr(priority.LONG_WORK, "sets_switch_interval", True)
    context, usual = model.reader.context(random_tokens(2)), sys.getswitchinterval()

    def interval(*_):
        return [sys.getswitchinterval()]

    assert engine.batched(model, context, interval, None, 1).result(60)[1] == usual
    assert engine.batched(model, context, interval, None, 1000).result(60)[1] < usual / 10
    engine.close()
    assert sys.getswitchinterval() == pytest.approx(usual, rel=1e-3)


async def test_a_caller_that_fills_its_exact_lanes_leaves_some_for_others_and_for_its_short_runs():
    executor, release = ExactExecutor(60), threading.Event()
    CALLER.set("heavy")
    long = [
        asyncio.create_task(executor.run(lambda _: release.wait(60), True)) for _ in range(MOST_RUNNING + MOST_WAITING)
    ]
    await asyncio.sleep(0)
    with pytest.raises(Overloaded):
        await executor.run(lambda _: None, True)
    assert await executor.run(lambda _: "short") == "short"
    CALLER.set("light")
    assert await executor.run(lambda _: "long", True) == "long"
    assert not any(task.done() for task in long)
    release.set()
    assert all(await asyncio.gather(*long))
    executor.close()


@pytest.mark.parametrize("by_key", [True, False])
async def test_callers_are_told_apart_by_key_or_else_by_address(tmp_path, by_key):
    access = Access(["10.0.0.1", "10.0.0.2"] if by_key else [])
    async with in_process(tmp_path, transfer_bytes=16 * MIB, access=access) as app:
        application, finish, arrived = create_app(app.service), asyncio.Event(), asyncio.Semaphore(0)

        async def long_body():
            yield b" " * 3 * MIB
            arrived.release()
            await finish.wait()
            yield json.dumps(QUESTION).encode()

        async def post(name):
            transport = httpx.ASGITransport(application, client=("10.0.0.9" if by_key else name, 1))
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
                return await client.post(f"{GAUSSIAN}/predict", content=long_body(), headers=bearer(name))

        first = asyncio.create_task(post("10.0.0.1"))
        await arrived.acquire()
        assert problem(await post("10.0.0.1")) == (429, "overloaded")
        other = asyncio.create_task(post("10.0.0.2"))
        await asyncio.wait_for(arrived.acquire(), 60)
        finish.set()
        assert [(await call).status_code for call in (first, other)] == [200, 200]


@pytest.mark.parametrize(
    ("route", "more"),
    [
        ("sample", {"queries": [Y] * 4}),
        ("sample", {"queries": [Y] * 4, "refine": True}),
        ("propose", {}),
    ],
)
async def test_too_much_work_is_refused_at_once_with_the_most_that_works(tmp_path, route, more):
    async with in_process(tmp_path, limits=RequestLimits(work=2000)) as app:

        async def post(n):
            return await app.post(f"{GAUSSIAN}/{route}", json={"context": QUESTION["context"], "n": n} | more)

        refusal = await post(5000)
        assert (*problem(refusal), batches(app)) == (422, "over_limit", 0)
        most = int(re.search(r"up to (\d+) at a time", refusal.json()["error"]["message"])[1])
        assert [(await post(n)).status_code for n in (most, most + 1)] == [200, 422]


def test_the_work_limit_spares_ordinary_large_draws_and_local_use(model):
    def cost(observations, values, n):
        context = SimpleNamespace(beliefs=SimpleNamespace(shaped_bytes=0), points=range(observations))
        return n * work.of_draw(model, context, np.full((values, 3), model.layout.data[0]))

    assert cost(200, 128, 10_000) < RequestLimits().work < cost(512, 128, 10_000)
    assert cost(512, 13, 100_000) < RequestLimits().work
    with amortix.local() as client:
        assert client._transport.service.limits.work == np.inf


@pytest.mark.parametrize("observations", [0, 3])
def test_draws_do_not_depend_on_how_their_work_is_divided(model, monkeypatch, observations):
    (encoded,) = model.encode([model.reader.context(random_tokens(observations))])
    points = model.reader.queries(QUERIES, encoded.context)
    whole = finish(joint.sample(model, encoded, points, 100, 7))
    monkeypatch.setattr(joint, "STEP_VALUES", 70)
    divided = contextvars.copy_context().run(
        lambda: SHARING.set(True) and finish(joint.sample(model, encoded, points, 100, 7))
    )
    assert np.array_equal(whole, divided)


def test_one_query_with_many_densities_takes_many_steps(model, monkeypatch):
    (encoded,) = model.encode([model.reader.context(random_tokens(3))])
    query = next(query for query in QUERIES if not model.layout.variables[model.layout.index[query.var]].labels)
    asked = [msgspec.structs.replace(query, at=list(range(1, count))) for count in (41, 4)]
    question = predict.Question(asked, model.reader.queries([query] * 2, encoded.context), ())
    whole = predict.predict(model, [encoded], [question])[0]
    monkeypatch.setattr(predict, "PIECE_DENSITIES", 10)
    assert len(list(predict.predict_in_pieces(model, encoded, question))) == 5
    assert finish(predict.predict_in_pieces(model, encoded, question)) == whole


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(0, 4))
def test_a_reply_is_the_same_in_parts_and_no_part_is_long(sizes, width):
    about = {"model": "m\0", "fit": wire.Fit(True, 0.5), "warnings": []}
    arrays = [np.arange(1000, 1000 + size) for size in sizes]
    marginals = [wire.Marginal("y", None, log_density=array.tolist()) for array in arrays]
    places = np.tile(arrays[0][:, None], width)
    bodies = [
        wire.SampleReply(draws=arrays, seed=0, **about),
        wire.PredictReply(predictions=marginals, **about),
        wire.ProposeReply(places=places, log_density=arrays[0], beliefs=[], observations=[], seed=0, **about),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replies, "PIECE_NUMBERS", 8)
        for body in bodies:
            texts = list(replies._texts(body))
            assert json.loads(b"".join(texts)) == msgspec.to_builtins(body, enc_hook=np.ndarray.tolist)
            assert max(len(re.findall(rb"\b1\d{3}\b", text)) for text in texts) <= 8


async def test_long_requests_are_checked_off_the_event_loop(tmp_path, monkeypatch):
    async with in_process(tmp_path) as app:
        reader, threads = (await app.service.catalog.model("gaussian")).reader, []
        read = reader.queries
        monkeypatch.setattr(reader, "queries", lambda *given: threads.append(threading.get_ident()) or read(*given))
        for route, more in (("predict", {}), ("sample", {"n": 1})):
            for count in (1, 1000):
                assert (await app.post(f"{GAUSSIAN}/{route}", json={"queries": MU * count, **more})).is_success
        assert [thread == threading.get_ident() for thread in threads] == [True, False] * 2
