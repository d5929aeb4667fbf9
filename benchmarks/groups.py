"""Pooling 50 and 500 people of the race example, beside MCMC on the exact likelihood of the 50.

python -m benchmarks.groups [--minutes 1] [--seconds 45] [--models FOLDER]
"""

import argparse
import tempfile
import time
import tracemalloc
import warnings

import numpy as np

import amortix
from examples.group_mcmc import compare, effective, mcmc
from examples.race import ACROSS, PRIORS, exact_likelihood, experiment, race

TRIALS, DRAWS = 200, 4000


def pooled(model, frame):
    """The draws, and the seconds of conditioning and of pooling."""
    start = time.perf_counter()
    posteriors = model.condition_many(frame, by="subject", progress=False)
    middle = time.perf_counter()
    # A minute's training can leave the fit check too keen.
    draws = posteriors.pool(dict.fromkeys(PRIORS, ACROSS), strict=False).sample(DRAWS, seed=0)
    return draws, middle - start, time.perf_counter() - middle


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="Of training; 0 takes the model from --models.")
    parser.add_argument("--seconds", type=float, default=45, help="Of MCMC.")
    parser.add_argument("--models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", amortix.AmortixWarning)
    rng = np.random.default_rng(0)
    frames = {people: experiment(people, TRIALS, rng) for people in (5, 50, 500)}
    found = {}
    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        model = client.train(race, minutes=arguments.minutes) if arguments.minutes else client.model("race")
        pooled(model, frames.pop(5))
        for people, frame in frames.items():
            draws, conditioning, pooling = found[people] = pooled(model, frame)
            posteriors = model.condition_many(frame, by="subject", progress=False)
            tracemalloc.start()
            posteriors.pool(dict.fromkeys(PRIORS, ACROSS), strict=False).sample(DRAWS, seed=0)
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            print(f"{people} people: conditioning {conditioning:.2f} s, pooling {pooling:.2f} s and {peak:.0f} MiB")

    draws, *waits = found[50]
    scales = dict.fromkeys(PRIORS, ACROSS.sd.parameters["scale"])
    exact, seconds = mcmc(exact_likelihood(frames[50]), PRIORS, scales, 50, arguments.seconds, rng)
    compare(draws, exact)
    ours = min(draws.ess, effective(draws)) / sum(waits)
    theirs = effective(exact) / seconds
    print(f"effective draws a second: {ours:.0f}, conditioning included; MCMC {theirs:.1f}, after its warm-up")
    print(f"{ours / theirs:.0f} times as many")
