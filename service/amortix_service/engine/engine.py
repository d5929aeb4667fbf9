"""The threads that do the requests' work, shared fairly among callers.

The foreground takes whatever is waiting whenever it is free, so a lone caller never waits on a timer and busy
callers share passes. Where a runner takes threads, long work has a background thread, and no short request waits
for one of its steps; elsewhere the foreground owns the device, and long work takes slices between its batches.
A third thread parses and checks long requests. A request that is alone does its own work: any on a thread of its
own, and short work on an event loop.
"""

from __future__ import annotations

import threading
from asyncio import sleep, wrap_future
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from amortix.spec.errors import Overloaded, Unavailable
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference.misfits import IS_HURRIED, SearchPutOff
from amortix_model.inference.model import Encoded, Model
from amortix_model.runtime.base import Steps
from amortix_service.engine.cache import EncodedCache
from amortix_service.engine.executor import BatchFunction, Executor, Job, settle
from amortix_service.engine.fairness import Holder, Quota
from amortix_service.engine.priority import LONG_WORK, URGENT
from amortix_service.engine.scheduler import Scheduler, Task
from amortix_service.engine.work import of_encoding, of_search

T = TypeVar("T")
Item = TypeVar("Item")

# In tokens: short work takes a few milliseconds of a core, and tiny work about one.
SHORT_WORK, TINY_WORK = 512, 128
# A caller with so many short jobs in hand has a backlog, which others should not wait behind.
BACKLOG = 2
# For so long after two kinds of work have met, they are expected to meet again.
CONTENTION_SECONDS = 0.25
# One caller's stepped jobs may together promise this many numbers, which bounds their memory.
PENDING_VALUES = 6_000_000
LARGE_VALUES = 2**17

# Set where a request runs on a thread of its own and not on an event loop, so that it may block.
OWN_THREAD: ContextVar[bool] = ContextVar("own_thread", default=False)
# Set for a request on an event loop that had no other request to serve.
_IS_ALONE: ContextVar[bool] = ContextVar("is_alone", default=False)


async def outcome_of(future: Future[T]) -> T:
    """A request that is interrupted takes its work with it."""
    if not (OWN_THREAD.get() or future.done()):
        return await wrap_future(future)
    try:
        return future.result()
    finally:
        future.cancel()


class Engine:
    """Jobs belong to the `fairness.CALLER` who submits them. One may queue `max_queue`, and all twice that."""

    def __init__(self, cache_bytes: int, max_queue: int) -> None:
        self.cache = EncodedCache(cache_bytes)
        self.executor = executor = Executor(self.cache, self._push, self._end)
        self._queued = Quota(2 * max_queue)
        self._pending = Quota(2 * PENDING_VALUES)
        self._lock = threading.Lock()
        self._working_alone = threading.Lock()
        self._closed = False
        self._last_caller: str | None = None
        self._rivals_until = 0.0
        self._arrivals = 0
        self._foreground = Scheduler[Job]("amortix-engine", executor.answer_all, executor.advance)
        self._background = Scheduler[Job]("amortix-background", executor.answer_all, executor.advance)
        self._host = Scheduler[Task]("amortix-host", lambda _: None, executor.advance_on_host)
        self._schedulers = (self._foreground, self._background, self._host)

    async def arrive(self) -> None:
        """Lets the requests that came with this one show themselves, since it should then share their passes."""
        if not (OWN_THREAD.get() or self.queue_length):
            self._arrivals = own = self._arrivals + 1
            await sleep(0)
            _IS_ALONE.set(own == self._arrivals)

    def batched(
        self,
        model: Model,
        context: Context,
        function: BatchFunction[Item, T],
        item: Item,
        tokens: int,
        work: float | None = None,
        asked: Floats | None = None,
    ) -> Future[tuple[Encoded, T]]:
        """Answer `item` together with whatever else waits for the same model and function.

        If that takes the marginals of the points `asked`, they can share a new context's pass.
        """
        job = Job(model=model, context=context, function=function, item=item, work=work or tokens, asked=asked)
        return self._submit(job, tokens)

    def encoded(self, model: Model, context: Context) -> Future[tuple[Encoded, None]]:
        """The context alone, with its fit check."""
        return self.batched(model, context, _only_encode, None, 1)

    def stepped(
        self,
        model: Model,
        context: Context,
        start: Callable[[Encoded], Steps[T]],
        values: int,
        work: float | None = None,
    ) -> Future[tuple[Encoded, T]]:
        """Work in steps, whose result holds about `values` numbers. Cancelling the future stops it.

        `start` is called again if memory runs out. Without an estimate of its `work`, a job counts as long.
        """
        work = work or SHORT_WORK + values
        job = Job(model=model, context=context, function=_start_steps, item=start, values=max(values, 1), work=work)
        return self._submit(job, 1)

    def call_on_host(self, function: Callable[[], T], work: float) -> Future[T]:
        """Work that needs no device, and would hold up the event loop."""
        task = Task(work=work, steps=_one_step(function))
        with self._lock:
            self._check_open()
            LONG_WORK.watch(task.future)
            self._host.push(task)
        return task.future

    def call(self, function: Callable[[], T]) -> Future[T]:
        """Anything else that touches the device, such as loading a model."""
        future: Future[T] = Future()
        with self._lock:
            self._check_open()
            self._foreground.call(lambda: settle(future, self.executor.attempt(function)))
        return future

    @property
    def queue_length(self) -> int:
        """Jobs that were accepted and have not ended."""
        return self._queued.used

    def responsive(self, seconds: float) -> bool:
        """Whether each thread lives, and has not spent longer than this on one turn."""
        return all(scheduler.responsive(seconds) for scheduler in self._schedulers)

    def close(self) -> None:
        """Finish what was accepted, then stop."""
        with self._lock:
            self._closed = True
        for scheduler in self._schedulers:
            scheduler.close()

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("the server is shutting down")
        self.executor.check_device()

    def _submit(self, job: Job, tokens: int) -> Future[Any]:
        is_quick = _IS_ALONE.get() and not job.values
        if not self.cache.holds(job.model, job.context):
            tokens += len(job.context.points) + 1
            job.work += of_encoding(job.model, job.context)
            # A prior that the data strain is applied again, at a cost that nothing tells beforehand.
            is_quick = is_quick and job.context.stated.isdisjoint(job.model.layout.latents)
        may_block = OWN_THREAD.get() or (is_quick and job.work <= SHORT_WORK)
        if may_block and job.model.runner.takes_threads and not self.queue_length and self._do_alone(job):
            return job.future
        job.passes = tokens / job.model.pass_tokens
        with self._lock:
            self._check_open()
            has_place = self._queued.admits(_queue_holder(job), 1)
            if not (has_place and self._pending.admits(_values_holder(job), job.values)):
                raise Overloaded("the server has too much work waiting; try again shortly")
            job.in_background = bool(job.model.runner.takes_threads) and not self._goes_first(job)
            if job.work > SHORT_WORK:
                LONG_WORK.watch(job.future)
            elif not job.in_background:
                URGENT.add(job.future)
            self._count(job, 1)
            self._push(job)
        return job.future

    def _do_alone(self, job: Job) -> bool:
        """On this thread, which saves waking two others. Callers who come meanwhile queue, and share passes."""
        if not self._working_alone.acquire(blocking=False):
            return False
        hurried = IS_HURRIED.set(not OWN_THREAD.get())
        try:
            self._check_open()
            unfinished: list[Job] = []
            outcomes: list[object] = []
            executor = Executor(self.cache, unfinished.append, lambda _, outcome: outcomes.append(outcome))
            executor.observer = None if OWN_THREAD.get() else self.executor.observer
            executor.answer_all([job])
            while unfinished:
                executor.advance(unfinished.pop())
            if isinstance(outcomes[0], SearchPutOff):
                job.work += of_search(job.model, job.context)
                return False
            settle(job.future, outcomes[0])
            return True
        finally:
            IS_HURRIED.reset(hurried)
            self._working_alone.release()

    def _goes_first(self, job: Job) -> bool:
        """Short work does, unless it would add to a backlog that may delay shorter work, or another caller's."""
        now = job.queued_at
        if self._last_caller not in (None, job.caller):
            self._rivals_until = now + CONTENTION_SECONDS
        self._last_caller = job.caller
        if job.work > SHORT_WORK:
            return False
        if self._background.busy:
            self.executor.sharing_until = now + CONTENTION_SECONDS
        return self._queued.held(_queue_holder(job)) < BACKLOG or (job.work <= TINY_WORK and now > self._rivals_until)

    def _count(self, job: Job, sign: int) -> None:
        self._queued.add(_queue_holder(job), sign)
        if job.values:
            self._pending.add(_values_holder(job), sign * job.values)

    def _push(self, job: Job) -> None:
        (self._background if job.in_background else self._foreground).push(job)

    def _end(self, job: Job, outcome: object) -> None:
        with self._lock:
            self._count(job, -1)
        URGENT.discard(job.future)
        settle(job.future, outcome)


def _one_step(function: Callable[[], T]) -> Steps[T]:
    yield from ()
    return function()


def _only_encode(model: Model, encoded: Sequence[Encoded], items: Sequence[None]) -> Sequence[None]:
    return items


def _start_steps(
    model: Model, encoded: Sequence[Encoded], starts: Sequence[Callable[[Encoded], Steps[Any]]]
) -> list[Steps[Any]]:
    return [start(entry) for entry, start in zip(encoded, starts, strict=True)]


def _queue_holder(job: Job) -> Holder:
    return job.caller, job.work > SHORT_WORK


def _values_holder(job: Job) -> Holder:
    return job.caller, job.values > LARGE_VALUES
