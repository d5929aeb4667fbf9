"""The threads on which a CPU runs passes side by side, beside the caller's own."""

import math
import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar

THREADS = min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

# Enough for two callers, so that a short request's pass never queues behind a long draw's.
POOL = ThreadPoolExecutor(2 * max(1, THREADS - 1), "amortix-passes")

# While this is set, draws leave half of their threads to other work.
SHARING: ContextVar[bool] = ContextVar("sharing", default=False)

# Other threads go on for so long after the caller's last step, and so rest when other work has its turn.
LEASE_SECONDS = 0.001


def side_by_side(walks: Iterable[Iterator[int]], threads: int, in_step: bool) -> Generator[None, None, None]:
    """Takes the walks to their ends, and yields between steps. Each step of a walk tells how many are left.

    Unless they keep `in_step`, no thread waits for another before the end: waking one can take as long as a step.
    """
    waiting = deque(walks)
    others: list[Future[None]] = []
    own: Iterator[int] | None = None
    until = 0.0

    def take() -> Iterator[int] | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def assist() -> None:
        while walk := take():
            while (left := next(walk)) and time.monotonic() < until:
                pass
            if left:
                waiting.appendleft(walk)
            if time.monotonic() >= until:
                return

    try:
        while others or own or waiting:
            own = own or take()
            for other in [other for other in others if other.done()]:
                others.remove(other)
                other.result()
            spare = (threads // 2 if SHARING.get() else threads) - 1 - len(others)
            until = 0.0 if in_step or spare < 0 else math.inf
            others += [POOL.submit(assist) for _ in range(min(spare, len(waiting)))]
            if own and not next(own):
                own = None
            elif not own:
                wait(others, LEASE_SECONDS)
            if in_step:
                wait(others)
            until = min(until, time.monotonic() + LEASE_SECONDS)
            yield
    finally:
        until = 0.0
        wait(others)  # A retry needs the memory that they are still using.
