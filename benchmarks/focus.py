"""Focused training on two tasks of Lueckmann et al. (2021), from 10,000 simulations in all. It needs the extra [bench].

python -m benchmarks.focus REFERENCE.npz [--tasks slcp sir] [--observations 0 1] [--methods plain focus snpe]

The file holds sbibm's observations as TASK/x, and its reference draws as TASK/theta. C2ST is how often a classifier
tells those from a method's, so .5 is exact. `plain` is one model for all observations, and `snpe` is sbi's sequential
NPE: a spline flow in three rounds, the later two cut to 25 epochs. That takes three minutes for each observation.
"""

import argparse
import contextlib
import functools
import io
import tempfile
import time
import warnings

import numpy as np
import torch
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier

import amortix
from amortix import data, latent, vector

SIMULATIONS, DRAWS = 10_000, 4000
PEER_EPOCHS = (1000, 25, 25)
PRIORS = {"slcp": [stats.uniform(-3, 6)] * 5, "sir": [stats.lognorm(0.5, scale=0.4), stats.lognorm(0.2, scale=0.125)]}


@amortix.simulator(*(latent(name, (-3, 3)) for name in "abcde"), vector(data("x"), 8), vectorized=True)
def slcp(a, b, c, d, e, rng):
    """Four draws of a pair of correlated normals. The signs of c and d are lost, so there are four modes."""
    values = []
    for first, second in rng.normal(size=(4, 2, len(a))):
        values += [a + c**2 * first, b + d**2 * (np.tanh(e) * first + second / np.cosh(e))]
    return rng.normal(values, 0.001)


@amortix.simulator(
    latent("beta", prior=PRIORS["sir"][0]),
    latent("gamma", prior=PRIORS["sir"][1]),
    vector(data("x", count=True), 10),
    vectorized=True,
)
def sir(beta, gamma, rng):
    """One case in a million people, of whom a thousand are tested every 17 days. Steps are by the midpoint rule."""

    def growth(logs):
        susceptible, infected = np.exp(logs)
        return np.array([-beta * infected, beta * susceptible - gamma])

    logs = np.log([[1 - 1e-6], [1e-6]]).repeat(len(beta), 1)
    shares = []
    for step in range(9 * 340 + 1):
        if step % 340 == 0:
            shares.append(np.exp(logs[1]))
        logs = logs + 0.05 * growth(logs + 0.025 * growth(logs))
    return rng.binomial(1000, np.minimum(shares, 1))


def trained(task, budget, **options):
    client = amortix.local(tempfile.mkdtemp(), device="cpu")
    return client.train(task, name="benchmark", simulations=SIMULATIONS, progress=False, **dict([budget]), **options)


def draws_of(model, task, x):
    draws = model.condition(x=x).sample(DRAWS, seed=0)
    return np.column_stack([draws[v.name] for v in task.schema.parameters])


trained_once = functools.cache(trained)


def plain(task, x, budget):
    return draws_of(trained_once(task, budget), task, x)


def focus(task, x, budget):
    return draws_of(trained(task, budget, focus={"x": x}), task, x)


def snpe(task, x, budget):
    """On the priors' normal scores, where no mass leaks past a bound, and on the logs of counts."""
    from sbi.inference import NPE

    def latents(scores):
        levels = stats.norm.cdf(scores.double().clamp(-7, 7).numpy())
        return np.array([prior.ppf(column) for prior, column in zip(PRIORS[task.name], levels.T, strict=True)])

    def tensor(values):
        return torch.tensor(np.log1p(values) if task is sir else values).float()

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    size = len(PRIORS[task.name])
    proposal = prior = torch.distributions.MultivariateNormal(torch.zeros(size), torch.eye(size))
    # sbi writes logs where it runs.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        trainer = NPE(prior, "nsf", show_progress_bars=False)
        for epochs in PEER_EPOCHS:
            scores = proposal.sample((SIMULATIONS // len(PEER_EPOCHS),))
            trainer.append_simulations(scores, tensor(task(*latents(scores), rng).T), proposal)
            proposal = trainer.build_posterior(trainer.train(max_num_epochs=epochs)).set_default_x(tensor(x))
    return latents(proposal.sample((DRAWS,), show_progress_bars=False)).T


def c2st(reference, draws):
    points = (np.vstack([reference, draws[: len(reference)]]) - reference.mean(0)) / reference.std(0)
    classifier = MLPClassifier((64, 64), learning_rate_init=0.003, max_iter=60, n_iter_no_change=60, random_state=0)
    return cross_val_score(classifier, points, np.arange(len(points)) < len(reference), cv=2).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=np.load)
    parser.add_argument("--tasks", nargs="+", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--observations", nargs="+", type=int, choices=range(5), default=[0])
    parser.add_argument("--methods", nargs="+", choices=["plain", "focus", "snpe"], default=["plain", "focus"])
    parser.add_argument("--minutes", type=float, default=1.0)
    parser.add_argument("--steps", type=int, help="in place of minutes, on a busy machine")
    arguments = parser.parse_args()
    budget = ("steps", arguments.steps) if arguments.steps else ("minutes", arguments.minutes)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in arguments.tasks:
        for method in arguments.methods:
            scores = []
            for number in arguments.observations:
                start = time.process_time()
                draws = globals()[method](globals()[name], arguments.reference[f"{name}/x"][number], budget)
                seconds = time.process_time() - start
                scores.append(c2st(arguments.reference[f"{name}/theta"][number], draws))
                print(f"{name} {method} observation {number}: C2ST {scores[-1]:.3f} in {seconds:.0f} s", flush=True)
            print(f"{name} {method} mean: C2ST {np.mean(scores):.3f}", flush=True)


if __name__ == "__main__":
    main()
