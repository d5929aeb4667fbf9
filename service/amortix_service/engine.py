"""The one thread that owns the device.

Whenever it is free it takes whatever is waiting, so a lone caller never waits on a timer and busy
callers share passes. Long work advances a slice at a time between batches.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from amortix.errors import Overloaded, Unavailable
from amortix_model.context import Context
from amortix_model.inference.model import Encoded, Model
from amortix_model.runners.base import Steps
from amortix_service.cache import EncodedCache

T = TypeVar("T")
Item = TypeVar("Item")
BatchFunction = Callable[[Model, Sequence[Encoded], Sequence[Item]], Sequence[T]]

SLICE_SECONDS = 0.004
# A batch takes jobs until their tokens reach this many passes' worth.
BATCH_PASSES = 2
# Long jobs that wait or run may together promise this many numbers, which bounds their memory.
PENDING_VALUES = 6_000_000


@dataclass(slots=True)
class Job:
    """`function` answers a batch of items. For a long job it gives each item's steps instead."""

    model: Model
    context: Context
    function: BatchFunction[Any, Any]
    item: Any
    tokens: int
    values: int = 0  # above 0 for a long job
    future: Future[Any] = field(default_factory=Future)
    queued_at: float = field(default_factory=time.monotonic)


class Observer(Protocol):
    """Told, on the engine's thread, how its time was spent."""

    def batch(self, jobs: Sequence[Job], started: float, seconds: float) -> None: ...

    def slice(self, seconds: float) -> None: ...


class Engine:
    def __init__(self, cache_bytes: int, max_queue: int) -> None:
        self.cache, self.max_queue = EncodedCache(cache_bytes), max_queue
        self.batches = self._accepted = self._ended = 0
        self.observer: Observer | None = None
        self._turn_began: float | None = None
        self._waiting: deque[Job] = deque()
        self._running: deque[tuple[Job, Encoded, Steps[Any]]] = deque()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._pending_values, self._closed = 0, False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="amortix-engine", daemon=True)
        self._thread.start()

    def batched(
        self, model: Model, context: Context, function: BatchFunction[Item, T], item: Item, tokens: int
    ) -> Future[tuple[Encoded, T]]:
        """Answer `item` together with whatever else waits for the same model and function."""
        return self._submit(Job(model, context, function, item, tokens))

    def encoded(self, model: Model, context: Context) -> Future[tuple[Encoded, None]]:
        """The context alone, with its fit check."""
        return self.batched(model, context, _only_encode, None, 1)

    def stepped(
        self, model: Model, context: Context, start: Callable[[Encoded], Steps[T]], values: int
    ) -> Future[tuple[Encoded, T]]:
        """Long work, whose result holds about `values` numbers. Cancelling the future stops it."""
        return self._submit(Job(model, context, _start_steps, start, 1, max(values, 1)))

    def call(self, function: Callable[[], T]) -> Future[T]:
        """Anything else that touches the device, such as loading a model."""
        future: Future[T] = Future()
        with self._changed:
            self._check_open()
            self._calls.append((function, future))
            self._changed.notify()
        return future

    @property
    def queue_length(self) -> int:
        """Jobs that were accepted and have not ended."""
        return self._accepted - self._ended

    def responsive(self, seconds: float) -> bool:
        """Whether the thread lives, and has not spent longer than this on one turn."""
        began = self._turn_began
        return self._thread.is_alive() and (began is None or time.monotonic() - began < seconds)

    def close(self) -> None:
        """Finish what was accepted, then stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("the server is shutting down")

    def _submit(self, job: Job) -> Future[Any]:
        with self._changed:
            self._check_open()
            too_many = len(self._waiting) + len(self._running) >= self.max_queue
            if too_many or (job.values and self._pending_values and self._pending_values + job.values > PENDING_VALUES):
                raise Overloaded("the server has too much work waiting; try again shortly")
            self._pending_values += job.values
            self._accepted += 1
            self._waiting.append(job)
            self._changed.notify()
        return job.future

    def _work(self) -> None:
        while True:
            with self._changed:
                while not (self._waiting or self._running or self._calls):
                    if self._closed:
                        return
                    self._turn_began = None
                    self._changed.wait()
            self._turn_began = time.monotonic()
            while self._calls:
                function, future = self._calls.popleft()
                try:
                    _settle(future, function())
                except Exception as error:
                    _settle(future, error)
            for jobs in self._take():
                self._answer(jobs)
            self._advance()

    def _take(self) -> list[list[Job]]:
        groups: dict[Model, list[Job]] = defaultdict(list)
        share = 0.0
        while self._waiting and share < BATCH_PASSES:
            job = self._waiting.popleft()
            if job.future.cancelled():
                self._end(job, None)
                continue
            unseen = 0 if self.cache.holds(job.model, job.context) else len(job.context.points) + 1
            share += (job.tokens + unseen) / job.model.pass_tokens
            groups[job.model].append(job)
        return list(groups.values())

    def _answer(self, jobs: list[Job], may_retry: bool = True) -> None:
        started = time.monotonic()
        try:
            outcomes = self._compute(jobs)
        except Unavailable as error:  # A remote runner is down, which is no job's fault.
            for job in jobs:
                self._end(job, Unavailable(error.message, error.field, error.code))
            return
        except Exception as error:
            out_of_memory = isinstance(error, MemoryError)
            if out_of_memory:
                self.cache.shrink(self.cache.bytes // 2)
            # Halving finds the job at fault, or a size that fits; the others are answered.
            if len(jobs) > 1:
                self._answer(jobs[: len(jobs) // 2])
                self._answer(jobs[len(jobs) // 2 :])
            elif out_of_memory and may_retry:
                self.cache.shrink(0)
                self._answer(jobs, may_retry=False)
            else:
                self._end(jobs[0], error)
            return
        self.batches += 1
        if self.observer:
            self.observer.batch(jobs, started, time.monotonic() - started)
        for job, encoded, result in outcomes:
            if job.values:
                self._running.appendleft((job, encoded, result))
            else:
                self._end(job, (encoded, result))

    def _compute(self, jobs: list[Job]) -> list[tuple[Job, Encoded, Any]]:
        model = jobs[0].model
        by_function: dict[BatchFunction[Any, Any], list[tuple[Job, Encoded]]] = defaultdict(list)
        for job, encoded in zip(jobs, self.cache.encode(model, [job.context for job in jobs]), strict=True):
            by_function[job.function].append((job, encoded))
        outcomes = []
        for function, pairs in by_function.items():
            results = function(model, [encoded for _, encoded in pairs], [job.item for job, _ in pairs])
            outcomes += [(*pair, result) for pair, result in zip(pairs, results, strict=True)]
        return outcomes

    def _advance(self) -> None:
        if not self._running:
            return
        job, encoded, steps = entry = self._running.popleft()
        started = time.monotonic()
        try:
            while not job.future.cancelled():
                next(steps)
                if time.monotonic() > started + SLICE_SECONDS:
                    self._running.append(entry)
                    return
            steps.close()
            self._end(job, None)
        except StopIteration as stop:
            self._end(job, (encoded, stop.value))
        except Exception as error:
            if isinstance(error, MemoryError):
                self.cache.shrink(0)
            self._end(job, error)
        finally:
            if self.observer:
                self.observer.slice(time.monotonic() - started)

    def _end(self, job: Job, outcome: object) -> None:
        self._ended += 1
        if job.values:
            with self._changed:
                self._pending_values -= job.values
        if isinstance(outcome, MemoryError):
            outcome = Unavailable("the device is out of memory; try again, or ask for less", code="out_of_memory")
        _settle(job.future, outcome)


def _only_encode(model: Model, encoded: Sequence[Encoded], items: Sequence[None]) -> Sequence[None]:
    return items


def _start_steps(
    model: Model, encoded: Sequence[Encoded], starts: Sequence[Callable[[Encoded], Steps[Any]]]
) -> list[Steps[Any]]:
    return [start(entry) for entry, start in zip(encoded, starts, strict=True)]


def _settle(future: Future[Any], outcome: object) -> None:
    with suppress(InvalidStateError):  # The caller gave up meanwhile.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
