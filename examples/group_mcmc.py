"""MCMC on a group's exact likelihood, which the examples of groups check themselves against.

Each sweep moves all the people at once, by Metropolis steps with each one's own learned covariance. The means and SDs
are then drawn given the people, and moved along with them, which gets through the funnel where people are alike.
"""

import time

import numpy as np
from arviz_stats.base import array_stats

WARM_UP = 0.25


def mcmc(log_likelihood, priors, sd_scales, people, seconds, rng):
    """Draws by name as from `Group.sample`, and the processor seconds that they took after the warm-up.

    Each latent has a lognormal in `priors`. For those in `sd_scales`, that is the prior of exp(mean), and the SD's is
    a half-normal of that scale. `log_likelihood` takes each latent as a column, and gives a number for each person.
    """
    centre = np.log([prior.median() for prior in priors.values()])
    width = np.array([prior.args[0] for prior in priors.values()])
    pooled = np.array([name in sd_scales for name in priors])
    scale = np.array([sd_scales.get(name, 1) for name in priors])
    mean = centre.copy()
    sd = np.where(pooled, scale, width)
    logs = np.tile(mean, (people, 1))
    roots = np.tile(np.diag(width / 10), (people, 1, 1))
    strides = np.ones(people)
    group_strides = np.full((2, len(priors)), 0.02)

    def score(logs):
        return log_likelihood(*np.exp(logs).T[..., None])

    def accepts(change):
        return change > -rng.exponential(size=np.shape(change))

    def log_prior(mean, sd):
        return np.log(sd) - ((mean - centre) / width) ** 2 / 2 - (sd / scale) ** 2 / 2

    current = score(logs)
    chain = []
    began = time.process_time()
    skipped = 0
    while (spent := time.process_time() - began) < seconds:
        rate = 0.05 * (spent < WARM_UP * seconds)
        if rate:
            skipped = len(chain)
            if skipped > 400 and not skipped % 200:
                recent = np.array([each[2] for each in chain[skipped // 2 :]])
                recent -= recent.mean(0)
                roots = np.linalg.cholesky(np.einsum("tpi,tpj->pij", recent, recent) / len(recent) + 1e-8 * np.diag(sd))

        moved = logs + strides[:, None] * np.einsum("pij,pj->pi", roots, rng.normal(size=logs.shape))
        scored = score(moved)
        taken = accepts(scored - current + (((logs - mean) ** 2 - (moved - mean) ** 2) / sd**2).sum(1) / 2)
        logs = np.where(taken[:, None], moved, logs)
        current = np.where(taken, scored, current)
        strides *= np.exp(rate * (taken - 0.28))

        precision = people / sd**2 + 1 / width**2
        drawn = rng.normal((logs.sum(0) / sd**2 + centre / width**2) / precision, precision**-0.5)
        mean = np.where(pooled, drawn, mean)
        other = np.sqrt(((logs - mean) ** 2).sum(0) / rng.chisquare(people - 1, len(sd)))
        sd = np.where(pooled & accepts((sd**2 - other**2) / scale**2 / 2), other, sd)

        step = np.zeros(group_strides.shape)
        which = rng.integers(2), rng.choice(np.flatnonzero(pooled))
        step[which] = rng.normal(0, group_strides[which])
        group = mean + step[0], sd * np.exp(step[1])
        moved = group[0] + (logs - mean) * np.exp(step[1])
        scored = score(moved)
        if taken := accepts((scored - current).sum() + (log_prior(*group) - log_prior(mean, sd)).sum()):
            (mean, sd), logs, current = group, moved, scored
        group_strides[which] *= np.exp(2 * rate * (taken - 0.44))
        chain.append((mean, sd, logs))

    means, sds, logs = map(np.array, zip(*chain[skipped:], strict=True))
    draws = {name: np.exp(logs[..., j]) for j, name in enumerate(priors)}
    for j, name in enumerate(priors):
        draws |= {f"{name}_mean": means[:, j], f"{name}_sd": sds[:, j]} if pooled[j] else {}
    return draws, (1 - WARM_UP) * seconds


def effective(draws):
    """The effective draws of the worst of the group's means and SDs."""
    return min(float(array_stats.ess(draws[name][None])) for name in draws if draws[name].ndim == 1)


def compare(draws, exact):
    """Prints how far the means are from MCMC's in its SDs, and the SDs over its SDs. For people, they are averaged."""
    print(f"{'':16}error  width   (MCMC has {effective(exact):.0f} effective draws or more)")
    for name, values in exact.items():
        error = np.sqrt(np.mean(((draws[name].mean(0) - values.mean(0)) / values.std(0)) ** 2))
        print(f"{name:16}{error:5.2f}  {np.mean(draws[name].std(0) / values.std(0)):5.2f}")
