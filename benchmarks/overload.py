"""A server's memory, and small requests' latency, while it is sent more than it can take. Needs [bench].

python -m benchmarks.overload
"""

import argparse
import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import psutil

from amortix.tables import format_table
from amortix_service.settings import MIB
from benchmarks.callers import encoded
from tests.processes import amortix_server, http_client

MODEL, SECONDS, CALLERS = "/v1/models/gaussian", 12, 48
SMALL = {"context": [{"var": "y", "value": 0.3}], "queries": [{"var": "mu"}]}
DENSITIES = {"queries": [{"var": "y", "at": [0.125] * 49_000}] * 26}
DRAWS = SMALL | {"queries": [{"var": "mu"}] * 13, "n": 100_000}


def nothing(server, stop):
    stop.wait()
    return Counter()


def flood(route, body):
    """Callers that come back in 0.2 s, whatever Retry-After says."""
    content = json.dumps(body, separators=(",", ":")).encode()

    def call(http, stop):
        statuses = Counter()
        while not stop.wait(0.2):
            with http.stream("POST", f"{MODEL}/{route}", content=content) as response:
                sum(map(len, response.iter_raw()))
                statuses[response.status_code] += 1
        return statuses

    def send(server, stop):
        with http_client(server.url, limits=httpx.Limits()) as http, ThreadPoolExecutor(CALLERS) as pool:
            return sum(pool.map(lambda _: call(http, stop), range(CALLERS)), Counter())

    return send


def never_reading(server, stop):
    request, callers = encoded(server.port, f"{MODEL}/sample", DRAWS), []
    with ExitStack() as stack:
        while not stop.wait(SECONDS / CALLERS):
            callers.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)))
            callers[-1].sendall(request)
        return Counter(int(caller.recv(12)[9:]) for caller in callers)


def measure(name, send):
    with amortix_server() as server, http_client(server.url) as http, ThreadPoolExecutor(1) as pool:
        process, stop, latencies, peak = psutil.Process(server.pid), threading.Event(), [], 0
        sending, end = pool.submit(send, server, stop), time.monotonic() + SECONDS
        while not sending.done():
            start = time.perf_counter()
            http.post(f"{MODEL}/predict", json=SMALL).raise_for_status()
            latencies.append(1e3 * (time.perf_counter() - start))
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
            if time.monotonic() > end:
                stop.set()
        statuses = ", ".join(f"{count} x {status}" for status, count in sorted(sending.result().items()))
    return [name, statuses, f"{peak / MIB:.0f}", *(f"{ms:.0f}" for ms in np.quantile(latencies, [0.5, 0.99]))]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    loads = {
        "none": nothing,
        "7 MiB bodies": flood("predict", DENSITIES),
        "25 MiB replies": flood("sample", DRAWS),
        "25 MiB replies, never read": never_reading,
    }
    rows = [measure(name, send) for name, send in loads.items()]
    print(format_table(["load", "outcomes", "peak MiB", "median ms", "99% ms"], rows, text_columns=2))
