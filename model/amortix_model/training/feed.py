"""Chunks of batches in order, made here or ahead of time in other processes."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Generator

import loky

from amortix_model.training.batches import Batches, Chunk

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def chunks(batches: Batches, first: int, workers: int) -> Generator[Chunk, None, None]:
    """Each chunk has its own seed, so the number of workers changes nothing but the speed."""
    indices = itertools.count(first)
    if not workers:
        yield from map(batches.chunk, indices)
        return
    pool = loky.ProcessPoolExecutor(workers, env=ONE_THREAD)
    try:
        ahead = deque(pool.submit(batches.chunk, next(indices)) for _ in range(2 * workers))
        while True:
            ahead.append(pool.submit(batches.chunk, next(indices)))
            yield ahead.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)
