"""2,000 draws given a new table of trials, beside MCMC on the exact likelihood.

python -m benchmarks.trials [--minutes 2]

The MCMC is random-walk Metropolis, started at the mode with the curvature there, and its set-up is not timed.
"""

import argparse
import tempfile
import time
import tracemalloc

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize

import amortix
from amortix import Covariate, data, latent
from amortix.tables import format_table
from examples.race import PRIORS, exact_likelihood, experiment, race

DRAWS, TABLES, STEPS = 2000, 5, 8000
ROWS = amortix.trials(
    data("rt", log=True), data("correct", labels=["no", "yes"]), given=Covariate("ease", (0, 1)), most=10_000
)
CENTRES, SDS = np.array([[np.log(prior.median()), prior.args[0]] for prior in PRIORS.values()]).T


def metropolis(frame, start, rng):
    """The chain of the latents' logs, and its seconds."""
    likelihood = exact_likelihood(frame)

    def log_density(logs):
        return likelihood(*np.exp(logs))[0] - 0.5 * (((logs - CENTRES) / SDS) ** 2).sum()

    mode = optimize.minimize(lambda logs: -log_density(logs), start)
    # The optimizer's own estimate of the curvature can be so poor that the chain never moves.
    curvature = -optimize.approx_fprime(mode.x, lambda logs: optimize.approx_fprime(logs, log_density, 1e-4), 1e-4)
    moves = rng.multivariate_normal(0 * start, 2.38**2 / len(start) * np.linalg.inv(curvature), STEPS)
    chain = [mode.x]
    density = -mode.fun
    began = time.perf_counter()
    for move, level in zip(moves, np.log(rng.random(STEPS)), strict=True):
        proposed = log_density(chain[-1] + move)
        accepted = level < proposed - density
        chain.append(chain[-1] + move * accepted)
        density = proposed if accepted else density
    return np.array(chain), time.perf_counter() - began


def figures(model, rows, rng):
    waits, errors, widths, speeds = [], [], [], []
    for _ in range(TABLES):
        frame = experiment(1, rows, rng)
        began = time.perf_counter()
        draws = model.condition(frame).sample(DRAWS, seed=0)
        waits.append(time.perf_counter() - began)
        logs = np.log([draws[name] for name in PRIORS]).T
        chain, seconds = metropolis(frame, logs.mean(0), rng)
        errors.append((logs.mean(0) - chain.mean(0)) / chain.std(0))
        widths.append(logs.std(0) / chain.std(0))
        speeds.append(min(float(array_stats.ess(each[None])) for each in chain.T) / seconds)
    frame = experiment(1, rows, rng)
    tracemalloc.start()
    model.condition(frame).sample(DRAWS, seed=0)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    wait = np.median(waits)
    accuracy = [f"{np.sqrt(np.mean(np.square(errors))):.2f}", f"{np.mean(widths):.2f}"]
    return [str(rows), f"{1000 * wait:.0f}", f"{peak:.0f}", *accuracy, f"{DRAWS / wait / np.median(speeds):.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="Of training.")
    minutes = parser.parse_args().minutes
    latents = (latent(name, prior=prior) for name, prior in PRIORS.items())
    simulator = amortix.simulator(*latents, ROWS, vectorized=True)(race.function)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, amortix.local(folder) as client:
        model = client.train(simulator, minutes=minutes, progress=False)
        table = [figures(model, rows, rng) for rows in (300, 1000, 3000, 10_000)]
    print(format_table(["rows", "ms", "MiB", "error, SDs", "width", "effective draws a second, times MCMC's"], table))
