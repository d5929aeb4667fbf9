"""How long each serving feature takes in process, over HTTP and on the command line, on small and large inputs.

python -m benchmarks.interfaces

The SDK's times are medians of three calls on new data, each with its `condition`, after one that is not counted.
A command's is of one run, start-up included.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import amortix
from amortix.tables import format_table
from amortix_model.tasks.epidemic import epidemic
from benchmarks.workload import rng, seconds
from tests.processes import AMORTIX, amortix_server, clean_environment

POPULATION = 50_000
FIRST_ANSWER = "amortix.local().model('epidemic').condition(population=763, infected=(range(3), [3, 8, 26])).summary()"


def outbreak(days):
    """From the model's own process, so that no time goes into explaining a poor fit."""
    latents = {"beta": 0.4, "gamma": 0.15, "initial": 1e-3, "dispersion": 50.0, "population": POPULATION}
    x = np.arange(days, dtype=float)
    counts = epidemic.function(**{name: np.array([[value]]) for name, value in latents.items()}, day=x[None], rng=rng)
    return {"infected": (x, counts[0])}


def series(count):
    x = np.linspace(0, 10, count)
    return {"y": (x, 0.3 * x + np.sin(2 * x) + rng.normal(0, 0.2, count))}


def trials(count, inputs):
    x = rng.random((count, inputs))
    return {"y": (x, np.sin(5 * x).sum(1)), "bounds": [[0, 1]] * inputs}


def calls(client):
    """For each feature: its small and its large input in words, and a call that takes either as 0 or 1."""
    sir, regression, optimize = map(client.model, ("epidemic", "regression", "optimize"))

    def ill(large, **more):
        return sir.condition(outbreak((10, 100)[large]), population=POPULATION, **more)

    def ahead(large):
        return np.linspace(0, 14, (10, 2000)[large])

    def many(large):
        return sir.condition_many([outbreak(20) for _ in range((5, 200)[large])], population=POPULATION, progress=False)

    def density(large):
        return ill(0).log_prob(outbreak((2, 120)[large]), beta=0.4, gamma=0.15)

    days = "10 days", "100 days"
    return {
        "summary": (*days, lambda large: ill(large).summary()),
        "predict": (
            "10 places from 20 points",
            "2,000 from 500",
            lambda large: regression.condition(series((20, 500)[large])).predict(y=ahead(large)),
        ),
        "predict counts": ("7 days", "120 days", lambda large: ill(0).predict(infected=range((7, 120)[large]))),
        "sample latents": ("1,000 draws", "100,000", lambda large: ill(0).sample((1000, 100_000)[large])),
        "sample data": (
            "100 draws of 7 days",
            "1,000 of 28",
            lambda large: ill(0).sample((100, 1000)[large], infected=range(10, (17, 38)[large])),
        ),
        "log_prob": ("4 values", "122", density),
        "normal prior": (*days, lambda large: ill(large, gamma=amortix.Prior(mean=0.15, sd=0.03)).summary()),
        "any prior": (*days, lambda large: ill(large, gamma=stats.t(3, 0.15, 0.02)).summary()),
        "condition_many": ("5 data sets", "200", many),
        "suggest": (
            "1 from 8 results, 2 inputs",
            "4 from 80, 6 inputs",
            lambda large: optimize.condition(**trials(*((8, 2), (80, 6))[large])).suggest(n=(1, 4)[large]),
        ),
        "refine": (*days, lambda large: ill(large).sample(1000, refine=True)),
    }


def run(*command):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=clean_environment())
    return time.perf_counter() - start


def commands(folder, url):
    """Each command in words, and its arguments."""
    for days in (10, 100):
        file = folder / f"{days}.csv"
        np.savetxt(file, np.column_stack(outbreak(days)["infected"]), "%d", ",", header="day,infected", comments="")
        fit = ["fit", "epidemic", file, "--set", f"population={POPULATION}"]
        yield f"fit, {days} days", fit
        yield f"fit --url, {days} days", [*fit, "--url", url]
        yield f"fit --forecast 14 --draws, {days} days", [*fit, "--forecast", 14, "--draws", folder / "draws.csv"]
        yield f"fit --prior, {days} days", [*fit, "--prior", "gamma=t(3,0.15,0.02)"]
        yield f"fit --refine, {days} days", [*fit, "--refine"]
    yield "export triton, one model", ["export", "triton", folder / "one", "--model", "gp1d"]
    yield "export triton, all", ["export", "triton", folder / "all"]
    yield "models", ["models"]
    yield "--help", ["--help"]


def main():
    warnings.simplefilter("ignore")
    starts = [
        ("import amortix", run(sys.executable, "-c", "import amortix")),
        ("import, and a first answer in process", run(sys.executable, "-c", f"import amortix; {FIRST_ANSWER}")),
    ]
    start = time.perf_counter()
    with amortix_server() as server, tempfile.TemporaryDirectory() as folder:
        starts.append(("amortix serve, until ready", time.perf_counter() - start))
        with amortix.local() as local, amortix.connect(server.url) as remote:
            ways = calls(local), calls(remote)
            rows = []
            for feature, (*sizes, _) in ways[0].items():
                for large, size in enumerate(sizes):
                    times = (seconds(lambda call=way[feature][2], large=large: call(large), 3) for way in ways)
                    rows.append([feature, size, *(f"{1e3 * each:.1f}" for each in times)])
        print(format_table(["SDK", "input", "in process, ms", "over HTTP, ms"], rows, 2), end="\n\n")
        starts += [(f"amortix {name}", run(*AMORTIX, *words)) for name, words in commands(Path(folder), server.url)]
    print(format_table(["from a cold start", "s"], [[name, f"{each:.2f}"] for name, each in starts]))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
