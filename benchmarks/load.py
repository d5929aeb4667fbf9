"""Latency under mixed load, cost at ten times the usual size, and memory over 100,000 requests. Needs [bench].

python -m benchmarks.load
"""

import argparse
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil

from amortix.tables import format_table
from amortix_service.settings import MIB
from benchmarks.callers import drive, encoded
from benchmarks.workload import curve, observations, seconds
from tests.processes import amortix_server, http_client

PREDICT = "/v1/models/gp1d/predict"


def small_requests(port):
    return (encoded(port, PREDICT, {"context": observations(), "queries": curve(4)}) for _ in itertools.count())


def resident(server):
    return psutil.Process(server.pid).memory_info().rss / MIB


def mixed_load(model, context, draws, longest=12):
    """Four callers predict during the first `longest` seconds of a draw near the limits, which is then abandoned."""
    body = {"context": observations(context), "queries": curve(128), "n": draws}
    with amortix_server() as server, http_client(server.url) as http, ThreadPoolExecutor(1) as pool:
        start = time.perf_counter()
        large = pool.submit(http.post, f"/v1/models/{model}/sample", json=body, timeout=longest + 1)
        requests = itertools.takewhile(
            lambda _: not large.done() and time.perf_counter() < start + longest, small_requests(server.port)
        )
        latencies = 1e3 * np.array(drive(server.port, requests, 4)[1])
        assert isinstance(large.exception(), httpx.ReadTimeout), "the draw did not last for the whole measurement"
        median, tail, worst = np.quantile(latencies, [0.5, 0.99, 1])
        print(
            f"Beside {body['n']} draws of 128 points from {model} with {context} observations: "
            f"{len(latencies)} predictions, median {median:.0f} ms, 99th percentile {tail:.0f} ms, "
            f"worst {worst:.0f} ms; {resident(server):.0f} MB"
        )


def scaled(route, context, queries, **more):
    """Milliseconds, and the peak resident megabytes, on a server of its own."""
    with amortix_server() as server, http_client(server.url) as http:
        peak, done = [resident(server)], threading.Event()

        def watch():
            while not done.wait(0.01):
                peak.append(resident(server))

        def call():
            body = {"context": observations(context), "queries": curve(queries)} | more
            http.post(f"/v1/models/regression/{route}", json=body).raise_for_status()

        threading.Thread(target=watch, daemon=True).start()
        took = seconds(call, 5)
        done.set()
        return [f"{1e3 * took:.0f}", f"{max(peak):.0f}"]


def soak():
    with amortix_server() as server:
        sizes, requests = [resident(server)], small_requests(server.port)
        for _ in range(10):
            drive(server.port, itertools.islice(requests, 10_000), 32)
            sizes.append(resident(server))
        print("Resident MB when ready, then after each 10,000 new contexts:", *(f"{size:.0f}" for size in sizes))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = [
        ["predict: 50 observations, 100 queries", *scaled("predict", 50, 100, quantiles=[0.05, 0.95])],
        ["  500 observations", *scaled("predict", 500, 100, quantiles=[0.05, 0.95])],
        ["  1,000 queries", *scaled("predict", 50, 1000, quantiles=[0.05, 0.95])],
        ["sample: 50 observations, 100 draws of 12 points", *scaled("sample", 50, 12, n=100)],
        ["  500 observations", *scaled("sample", 500, 12, n=100)],
        ["  120 points", *scaled("sample", 50, 120, n=100)],
        ["  1,000 draws", *scaled("sample", 50, 12, n=1000)],
    ]
    print(format_table(["regression", "ms", "peak MB"], rows), flush=True)
    mixed_load("gp1d", 32, 10_000)
    mixed_load("regression", 512, 7500)
    soak()
