"""Refined draws from the shipped models: accuracy, time, cost in likelihoods, and what other requests notice.

python -m benchmarks.refinement
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import amortix
from amortix.exact.integrate import searched
from amortix.exact.run import Aim
from amortix.exact.target import Target
from amortix.tables import format_table
from amortix_model.encoding.pairing import observations_of
from amortix_model.store import SHIPPED_FOLDER
from amortix_model.tasks import SHIPPED
from amortix_service.engine.catalog import ModelRegistry
from benchmarks.outbreaks import exact_flu
from tests.processes import amortix_server

DRAWS, SEEDS = 2000, 5
WALKERS, STEPS = 32, 4000


def example(client, name):
    model = client.model(name)
    return model.condition(model.card.example)


def flu_errors(draws, exact):
    """For beta, gamma and R0: the mean's error in exact standard deviations, and the sd's."""
    (ours, _), (truth, weights) = (
        (np.array([p["beta"], p["gamma"], p["beta"] / p["gamma"]]), w) for p, w in ((draws, None), exact)
    )
    sd = np.sqrt(np.cov(truth, aweights=weights).diagonal())
    return np.array([ours.mean(1) - truth @ weights, ours.std(1) - sd]) / sd


def flu(client, processor_seconds):
    post, exact, table = example(client, "epidemic"), exact_flu(), []
    for seed in range(SEEDS):
        began, used = time.perf_counter(), processor_seconds()
        draws = post.sample(DRAWS, seed=seed, refine=True)
        times = [f"{time.perf_counter() - began:.2f}", f"{processor_seconds() - used:.2f}"]
        errors = [f"{error:.3f}" for error in np.abs(flu_errors(draws, exact)).max(1)]
        table.append([str(seed), *errors, *times, f"{draws.ess:.0f}", f"{draws.pareto_k:.2f}", draws.method])
    header = ["flu, seed", "worst mean, in sd", "worst sd", "seconds", "processor", "ess", "k", "method"]
    return format_table(header, table)


def costs(client, name, steps=STEPS):
    """Evaluations for each effective draw: refined, from the prior, and by emcee."""
    import emcee

    registry = ModelRegistry(SHIPPED_FOLDER)
    model, post = registry.load(registry.card(name), "cpu"), example(client, name)
    context = model.reader.context(post.tokens)
    space = context.beliefs.space(model.layout)
    score = SHIPPED[name].log_likelihood.bind(model.card.variables, observations_of(model.layout, context))
    draws, rng = post.sample(DRAWS, seed=0, refine=True), np.random.default_rng(0)

    target = Target(space, score, 10**9)
    exact = searched(target, [], Aim(20_000, 20_000), rng)
    places = exact.draw(20_000, rng)
    # N / ESS of the prior's draws tends to the posterior mean of the likelihood over the evidence.
    prior = np.exp(score(space.parameters(places)) - exact.log_evidence).mean()

    # The walkers start in the posterior, so emcee is charged nothing for burning in.
    target = Target(space, score, 10**9)
    sampler = emcee.EnsembleSampler(WALKERS, space.size, target.log_density, vectorize=True)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(places[:WALKERS], steps)
    effective = WALKERS * steps / sampler.get_autocorr_time(tol=20).max()
    return draws.evaluations / draws.ess, prior, target.evaluations / effective


def neighbours(url, seconds=3.0):
    """Milliseconds of small requests, alone and then beside two callers who keep asking for the flu's draws."""

    def keep_drawing(refine, done):
        with amortix.connect(url) as own:
            post = example(own, "epidemic")
            while not done.is_set():
                post.sample(DRAWS, refine=refine)

    def latencies(post):
        times = [time.perf_counter()]
        while times[-1] < times[0] + seconds:
            time.sleep(0.01)
            post.predict("mu")
            times.append(time.perf_counter())
        return [f"{1000 * (each - 0.01):.1f}" for each in np.quantile(np.diff(times), [0.5, 0.99])]

    with amortix.connect(url) as client:
        post = example(client, "gaussian")
        table = [["alone", *latencies(post)]]
        for name, refine in (("beside plain draws", False), ("beside refined draws", True)):
            with ThreadPoolExecutor(2) as pool:
                done = threading.Event()
                callers = [pool.submit(keep_drawing, refine, done) for _ in range(2)]
                try:
                    table.append([name, *latencies(post)])
                finally:
                    done.set()
                for caller in callers:
                    caller.result()
    return format_table(["small requests, ms", "median", "99th percentile"], table)


def main():
    import psutil

    with amortix_server("--log-level", "warning") as server, amortix.connect(server.url) as client:
        print(flu(client, lambda: sum(psutil.Process(server.pid).cpu_times()[:2])), end="\n\n", flush=True)
        names = ("gaussian", "sir", "gp1d", "epidemic")
        table = [[name, *(f"{cost:.1f}" for cost in costs(client, name))] for name in names]
        print(format_table(["evaluations for each effective draw", "refined", "prior", "emcee"], table), end="\n\n")
        print(neighbours(server.url))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
