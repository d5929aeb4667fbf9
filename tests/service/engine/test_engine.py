"""Speed is tested by counting the work that reaches the runner."""

import asyncio
import gc
import threading
import weakref
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from random_models import QUERIES, random_card_and_weights, random_tokens

from amortix import Overloaded, Unavailable
from amortix_model.inference import beliefs, fit, joint, misfits, predict
from amortix_model.inference.model import Model
from amortix_model.loading import load_runner
from amortix_model.runtime import cpu
from amortix_model.runtime.base import DeviceLost
from amortix_service.engine.engine import Engine, outcome_of

CARD, WEIGHTS = random_card_and_weights()


class Counting:
    def __init__(self):
        self.runner, self.calls, self.before = load_runner(CARD, WEIGHTS, "cpu"), Counter(), lambda name, first: None
        self.output_heads, self.device = self.runner.output_heads, self.runner.device

    def __getattr__(self, name):
        def call(first, *rest):
            self.before(name, first)
            self.calls[name] += 1
            return getattr(self.runner, name)(first, *rest)

        return call


@pytest.fixture
def model(monkeypatch):
    # Random weights often fail the fit check, and looking for the reason takes passes of its own.
    monkeypatch.setattr(beliefs, "explained", lambda _, encoded: encoded)
    return Model(CARD, Counting())


@pytest.fixture
def engine():
    running = Engine(2**24, 64)
    yield running
    running.close()


@contextmanager
def busy(engine):
    """Whatever is submitted meanwhile is waiting when the engine next looks."""
    started, release = threading.Event(), threading.Event()
    engine.call(lambda: started.set() or release.wait())
    started.wait()
    try:
        yield
    finally:
        release.set()


def ask(engine, model, seed, size=6, along=False):
    context = model.reader.context(random_tokens(size, seed))
    question = predict.Question.read(model, context, QUERIES)
    return engine.batched(
        model, context, predict.predict, question, len(QUERIES), asked=question.points if along else None
    )


def endless(steps_taken):
    while True:
        steps_taken.release()
        yield


def test_concurrent_requests_share_passes_in_two_halves(engine, model):
    with busy(engine):
        futures = [ask(engine, model, seed, size=seed, along=True) for seed in range(20)]
    together = [future.result()[1][1].mean for future in futures]
    # One score checks the data's fit, and the other their conflict with the stated prior.
    assert model.runner.calls == {"encode": 2, "score": 4}
    engine.call(lambda: engine.cache.shrink(0)).result()
    assert together == pytest.approx(
        [ask(engine, model, seed, size=seed).result()[1][1].mean for seed in range(20)], rel=1e-4
    )


@pytest.mark.parametrize("sizes", [[0], [1], [20], [3, 0, 11]])
def test_short_contexts_share_a_pass_with_their_checks_and_questions(model, sizes, monkeypatch):
    contexts = [model.reader.context(random_tokens(size, size)) for size in sizes]
    asked = [model.reader.queries(QUERIES[row:], context) for row, context in enumerate(contexts)]

    def answers(coming):
        encoded = model.encode(contexts, coming)
        found = model.marginals(encoded, asked).log_density(np.concatenate(asked)[:, 1])
        return [*found, *(each.fit_score for each in encoded)]

    together = answers({context.key: points for context, points in zip(contexts, asked, strict=True)})
    assert model.runner.calls == {"encode": 1}
    monkeypatch.setattr(fit, "SHARED_PASS", -1)
    assert together == pytest.approx(answers(None), rel=1e-4, abs=1e-4)
    assert model.runner.calls["decode"] == 1


@pytest.mark.parametrize(("callers", "work", "on_loop"), [(1, 1, True), (3, 1, False), (1, 1000, False)])
def test_only_short_work_that_is_alone_runs_on_the_event_loop(engine, model, callers, work, on_loop):
    context = model.reader.context(random_tokens(2))
    engine.encoded(model, context).result()

    def threads(model, encoded, items):
        return [threading.current_thread()] * len(items)

    async def request():
        await engine.arrive()
        return (await outcome_of(engine.batched(model, context, threads, None, work)))[1]

    async def together():
        return await asyncio.gather(*(request() for _ in range(callers)))

    assert (asyncio.run(together())[0] is threading.current_thread()) == on_loop


def test_the_search_for_a_misfit_leaves_the_event_loop(engine, model, monkeypatch):
    context = model.reader.context([token for token in random_tokens(2) if not token.prior])
    searched = []
    monkeypatch.setattr(beliefs, "explained", misfits.explained)
    monkeypatch.setattr(fit, "ALARM_LEVEL", 2.0)
    monkeypatch.setattr(misfits, "_strays", lambda *_: searched.append(threading.current_thread()))

    async def request():
        await engine.arrive()
        return (await outcome_of(engine.encoded(model, context)))[0]

    assert asyncio.run(request()).fit.misfits
    assert len(searched) == 1
    assert searched[0] is not threading.current_thread()


def test_ten_questions_and_a_draw_cost_one_encode_and_one_fit_check(engine, model):
    for _ in range(10):
        encoded, _ = ask(engine, model, 0).result()
    points = model.reader.queries(QUERIES, encoded.context)
    engine.stepped(model, encoded.context, lambda e: joint.sample(model, e, points, 50, 0), 500).result()
    assert model.runner.calls == {"encode": 1, "score": 1, "decode": 10, "draw": 1}


def test_the_cache_stays_within_its_bytes_and_a_lost_entry_costs_one_encode(model):
    engine = Engine(100_000, 64)
    first = ask(engine, model, 0).result()[1]
    for seed in range(1, 30):
        ask(engine, model, seed).result()
        assert 0 < engine.cache.bytes <= 100_000
    assert ask(engine, model, 0).result()[1] == first
    assert model.runner.calls["encode"] == 31
    engine.close()


def test_contexts_that_come_once_take_little_room_and_push_out_no_others(model):
    engine = Engine(2**20, 64)

    def is_encoded(seed, along=True):
        before = engine.cache.misses
        ask(engine, model, seed, along=along).result()
        return engine.cache.misses > before

    assert [is_encoded(0, along=False), is_encoded(1), is_encoded(1), is_encoded(2)] == [True, True, False, True]
    each = engine.cache.bytes / 3
    assert all(map(is_encoded, range(10, 50)))
    assert engine.cache.bytes < 2**20 / 16 + 4 * each < 20 * each
    # One that comes again late is kept from then on.
    assert [is_encoded(seed) for seed in (0, 1, 2)] == [False, False, True]
    assert all(map(is_encoded, range(50, 70)))
    assert not is_encoded(2)
    engine.close()


def test_the_latents_marginals_take_no_pass_of_their_own(model):
    encoded = model.encode([model.reader.context(random_tokens(size)) for size in (5, 9)])
    latents = [query for query in QUERIES if model.layout.is_latent[model.layout.index[query.var]]]
    asked = [model.reader.queries(own, encoded[0].context) for own in (latents[::-1], latents[:1])]
    values = np.concatenate(asked)[:, 1]
    kept = model.marginals(encoded, asked).log_density(values)
    assert not model.runner.calls["decode"]
    model.foresees = False
    assert kept == pytest.approx(model.marginals(encoded, asked).log_density(values), rel=1e-4, abs=1e-4)
    assert model.runner.calls["decode"] == 1


def test_rows_that_are_decoded_in_parts_have_the_same_answers(model, monkeypatch):
    encoded = model.encode([model.reader.context(random_tokens(size)) for size in (5, 9, 2)])
    asked = [model.reader.queries(QUERIES[row:], each.context) for row, each in enumerate(encoded)]
    values = np.concatenate(asked)[:, 1]
    whole = model.conditionals(encoded, asked).log_density(values)
    monkeypatch.setattr(cpu, "GROUP_BYTES", 2 * encoded[1].memory.size)
    assert model.conditionals(encoded, asked).log_density(values) == pytest.approx(whole, rel=1e-4, abs=1e-4)


def test_long_work_lets_short_requests_through_and_stops_when_cancelled(engine, model):
    steps = threading.Semaphore(0)
    long = engine.stepped(model, model.reader.context(random_tokens(2)), lambda _: endless(steps), 1)
    assert steps.acquire(timeout=60)
    assert len(ask(engine, model, 1).result(60)[1]) == len(QUERIES)
    assert long.cancel()
    engine.close()  # It would never return if the work went on.


def test_a_job_that_fails_takes_no_other_with_it(engine, model):
    def fussy(model, encoded, items):
        return [1 / item for item in items]

    context = model.reader.context(random_tokens(2))
    with busy(engine):
        futures = [engine.batched(model, context, fussy, item, 1) for item in (1, 2, 0, 4)]
    assert isinstance(futures.pop(2).exception(), ZeroDivisionError)
    assert [future.result()[1] for future in futures] == [1, 0.5, 0.25]


@pytest.mark.parametrize("rows_that_fit", [2, 0])
def test_out_of_memory_evicts_and_splits_before_it_refuses(engine, model, rows_that_fit):
    def cramped(name, first):
        if len(first) > rows_that_fit:
            raise MemoryError

    ask(engine, model, 99).result()
    model.runner.before = cramped
    with busy(engine):
        futures = [ask(engine, model, seed) for seed in range(8)]
    assert {type(future.exception()) for future in futures} == {type(None) if rows_that_fit else Unavailable}
    assert engine.cache.evictions > 0


class Device:
    """Memory with a limit, which is free again only when nothing refers to it."""

    def __init__(self, limit):
        self.limit = limit
        self.live = weakref.WeakValueDictionary()

    def allocate(self, size):
        try:
            if size + sum(map(len, self.live.values())) > self.limit:
                raise RuntimeError("out of memory")
        except RuntimeError as error:
            raise MemoryError from error
        block = np.empty(size)
        self.live[id(block)] = block
        return block

    def compute(self, size):
        first = self.allocate(size)
        return len(first) + len(self.allocate(size))


@pytest.fixture
def device():
    gc.disable()  # Memory must come back at once, and not when the collector next runs.
    yield Device(12)
    gc.enable()


def test_a_retry_has_the_memory_that_the_failed_try_took(engine, model, device):
    def two_blocks(model, encoded, items):
        device.compute(4 * len(items) + 2)  # Only one item fits, and then only with nothing else.
        return items

    context = model.reader.context(random_tokens(2))
    with busy(engine):
        futures = [engine.batched(model, context, two_blocks, item, 1) for item in range(16)]
    assert [future.result(60)[1] for future in futures] == list(range(16))


def test_steps_that_run_out_of_memory_start_again_with_what_they_took(engine, model, device):
    sizes = iter([7, 6])

    def steps(encoded):
        yield
        return device.compute(next(sizes))

    assert engine.stepped(model, model.reader.context(random_tokens(2)), steps, 1).result(60)[1] == 12


@pytest.mark.parametrize("size", [3, 7])
def test_an_error_that_is_kept_holds_no_memory(engine, model, device, size):
    def failing(*_):
        block = device.allocate(1)
        try:
            device.compute(size)
        finally:
            raise ValueError(len(block))

    def steps(encoded):
        yield failing()

    context = model.reader.context(random_tokens(2))
    submissions = [
        lambda: engine.call(failing),
        lambda: engine.batched(model, context, failing, None, 1),
        lambda: engine.stepped(model, context, steps, 1),
    ]
    errors = [submit().exception(60) for submit in submissions]
    assert [type(error) for error in errors] == [ValueError] * 3
    assert not device.live


def test_a_lost_device_fails_what_waits_and_what_follows_and_is_not_used_again(engine, model):
    def broken(name, first):
        tries.append(name)
        raise DeviceLost

    tries = []
    model.runner.takes_threads = False
    model.runner.before = broken
    with busy(engine):
        futures = [ask(engine, model, seed) for seed in range(8)]
        futures.append(engine.batched(model, model.reader.context(random_tokens(2)), predict.predict, None, 5000))
    assert {(future.exception(60).status, future.exception().code) for future in futures} == {(503, "device_lost")}
    with pytest.raises(Unavailable, match="restarted"):
        ask(engine, model, 0)
    assert len(tries) == 1


def test_a_full_queue_refuses_and_abandoned_requests_cost_nothing(engine, model):
    with busy(engine):
        futures = [ask(engine, model, seed) for seed in range(64)]
        with pytest.raises(Overloaded):
            ask(engine, model, 64)
        assert all(future.cancel() for future in futures)
    engine.close()
    assert not model.runner.calls
