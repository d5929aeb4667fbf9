"""Choices and response times of a group: a race model is trained for one person, and pooled. MCMC checks the answer.

python examples/race.py
"""

import argparse
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import amortix
from amortix import Across, Covariate, data, latent

PRIORS = {
    "drift": stats.lognorm(0.4, scale=1.2),
    "gain": stats.lognorm(0.4, scale=2),
    "boundary": stats.lognorm(0.3, scale=1.2),
    "delay": stats.lognorm(0.3, scale=0.3),
}
ROWS = amortix.trials(
    data("rt", log=True), data("correct", labels=["no", "yes"]), given=Covariate("ease", (0, 1)), most=400
)
# Each latent's log is normal over people. Its mean has the latent's own prior.
ACROSS = Across(sd=stats.halfnorm(scale=0.3), log=True)


@amortix.simulator(*(latent(name, prior=prior) for name, prior in PRIORS.items()), ROWS, vectorized=True)
def race(drift, gain, boundary, delay, ease, rng):
    """Two noisy accumulators race to a boundary, and the right one gains from an easy stimulus."""
    right, wrong = (rng.wald(boundary / (drift + lead * ease), boundary**2) for lead in (gain, 0))
    return {"rt": delay + np.minimum(right, wrong), "correct": right < wrong}


def experiment(people, trials, rng):
    """A data frame of made-up people. They differ most in their drift, and hardly in their gain."""
    true = np.exp(rng.normal(np.log([1.4, 2.2, 1.1, 0.28]), [0.25, 0.03, 0.15, 0.15], (people, 4)))
    ease = rng.choice([0.1, 0.4, 0.9], (people, trials))
    rows = race.function(*true.T[..., None], ease, rng)
    columns = {"ease": ease, "rt": rows["rt"], "correct": np.where(rows["correct"], "yes", "no")}
    return pd.DataFrame({"subject": np.arange(people).repeat(trials)} | {k: v.ravel() for k, v in columns.items()})


def exact_likelihood(frame):
    """For MCMC alone: the winner arrives at that time, and the loser has not."""
    ease, rt, correct = (
        frame[name].to_numpy().reshape(frame["subject"].nunique(), -1) for name in ("ease", "rt", "correct")
    )

    def log_likelihood(won, lost, drift, gain, boundary, delay):
        t = np.maximum(rt - delay, 1e-6)
        root = np.sqrt(t)
        winner, loser = drift + gain * won, drift + gain * lost
        arrives = np.log(boundary / (t * root)) - (winner * t - boundary) ** 2 / (2 * t)
        returned = np.exp(np.minimum(2 * loser * boundary, 700)) * special.ndtr(-(loser * t + boundary) / root)
        return (arrives + np.log(np.maximum(special.ndtr((boundary - loser * t) / root) - returned, 1e-300))).sum(1)

    return partial(log_likelihood, ease * (correct == "yes"), ease * (correct == "no"))


def main():
    from group_mcmc import compare, mcmc

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=2, help="Of training.")
    parser.add_argument("--seconds", type=float, default=30, help="Of MCMC.")
    parser.add_argument("--models", help="Keep the model in this folder, or with 0 minutes take it from there.")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    frame = experiment(20, 150, rng)

    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        model = client.train(race, minutes=arguments.minutes) if arguments.minutes else client.model("race")
        group = model.condition_many(frame, by="subject").pool(drift=ACROSS, gain=ACROSS, boundary=ACROSS, delay=ACROSS)
        draws = group.sample(4000, seed=0)
    print(draws.summary())
    compare(draws, mcmc(exact_likelihood(frame), PRIORS, dict.fromkeys(PRIORS, 0.3), 20, arguments.seconds, rng)[0])


if __name__ == "__main__":
    main()
