"""The requests that the speed benchmarks send, and how they are timed."""

import statistics
import time

import numpy as np

rng = np.random.default_rng(0)
GP_LATENTS = [{"var": "kernel"}, {"var": "log_lengthscale"}, {"var": "log_outputscale"}]


def observations(count=20):
    """A context that no cache has seen."""
    x = rng.uniform(-1, 1, count)
    y = 0.6 * np.cos(2.5 * x + rng.uniform(0, 2 * np.pi))
    return [{"var": "y", "x": a, "value": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]


def curve(count):
    return [{"var": "y", "x": x} for x in rng.uniform(-0.9, 0.9, count).tolist()]


def seconds(call, repeats=7):
    """The median time of a call, after one that is not counted."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
