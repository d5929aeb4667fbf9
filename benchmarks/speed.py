"""The server through HTTP, beside the baseline and sbi in the same run. sbi needs [bench].

python -m benchmarks.speed
"""

import argparse
import statistics
import sys
import time

import torch

from amortix.tables import format_table
from benchmarks.baseline import Uncached
from benchmarks.callers import drive, encoded
from benchmarks.workload import GP_LATENTS, curve, observations, seconds
from tests.processes import amortix_server, free_port, http_client, running

GP = "/v1/models/gp1d"


def rate(port, make_body, count, callers):
    """The median of three rounds."""
    rounds = ([encoded(port, f"{GP}/predict", make_body(i)) for i in range(count)] for _ in range(3))
    return statistics.median(drive(port, requests, callers)[0] for requests in rounds)


def new_context(_):
    return {"context": observations(), "queries": curve(4)}


def in_process(call, repeats):
    """At torch's better thread count."""
    times = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        times.append(seconds(call, repeats))
    return min(times)


def sbi_draws():
    """A spline flow over 2 latents given 12 numbers. Its speed does not depend on how well it is trained."""
    from sbi.inference.posteriors import DirectPosterior
    from sbi.neural_nets import posterior_nn
    from sbi.utils import BoxUniform

    flow = posterior_nn("nsf")(torch.randn(200, 2), torch.randn(200, 12))
    posterior = DirectPosterior(flow, BoxUniform(torch.full((2,), -50.0), torch.full((2,), 50.0)))
    return in_process(lambda: posterior.sample((1000,), torch.randn(1, 12), show_progress_bars=False), 15)


def main():
    start = time.perf_counter()
    with amortix_server() as server, http_client(server.url) as http:
        http.get("/readyz").raise_for_status()
        ready = time.perf_counter() - start

        def draws(model, make_context, queries, n):
            body = {"queries": queries, "n": n}
            return seconds(
                lambda: http.post(f"{model}/sample", json=body | {"context": make_context()}).raise_for_status(), 15
            )

        def outbreak():
            return [{"var": "y", "x": 20 + 20 * t["x"], "value": 0.1 + t["value"] / 6} for t in observations(12)]

        stored = [
            http.post(f"{GP}/condition", json={"context": observations()}).json()["context_id"] for _ in range(16)
        ]
        ours = [
            draws(GP, observations, curve(64), 64),
            draws(GP, observations, GP_LATENTS, 1000),
            1 / rate(server.port, new_context, 2000, 32),
            1 / rate(server.port, lambda i: {"context_id": stored[i % 16], "queries": curve(4)}, 4000, 32),
            1 / rate(server.port, new_context, 400, 1),
            draws("/v1/models/sir", outbreak, [{"var": "beta"}, {"var": "gamma"}], 1000),
        ]
    port, network = free_port(), Uncached()
    with running([sys.executable, "-m", "benchmarks.baseline", port], port):
        busy, alone = 1 / rate(port, new_context, 600, 32), 1 / rate(port, new_context, 300, 1)
    curves, latents = (
        in_process(lambda size=size: network.draw(torch.randn(1, 20), *size), 1) for size in ((64, 64), (3, 1000))
    )
    names = ["64 joint draws of 64 points", "1,000 joint draws of 3 latents", "32 callers, new contexts"]
    names += ["32 callers, stored contexts", "one caller, new contexts", "1,000 draws of 2 latents, beside sbi"]
    theirs = [curves, latents, busy, busy, alone, sbi_draws()]
    rows = [
        [name, f"{1e3 * a:.2f}", f"{1e3 * b:.2f}", f"{b / a:.1f}"]
        for name, a, b in zip(names, ours, theirs, strict=True)
    ]
    print(format_table(["ms a request", "Amortix", "baseline", "times faster"], rows))
    print(f"Ready after {ready:.1f} s")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
