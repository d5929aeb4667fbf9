"""Focused training under a wide prior, on a real series, against importance sampling with the likelihood.

python -m benchmarks.focus_series [--minutes 1.5 | --steps N] [--methods plain focus]

The series is the Hudson's Bay Company's pelts of hare and lynx, in thousands, from 1900 to 1920.
"""

import argparse
import tempfile

import numpy as np
from scipy import special, stats

import amortix
from amortix import Covariate, data, latent

YEARS = np.arange(21)
HARE = "30 47.2 70.2 77.4 36.3 20.6 18.1 21.4 22 25.4 27.1 40.3 57 76.6 52.3 19.5 11.2 7.6 14.6 16.2 24.7"
LYNX = "4 6.1 9.8 35.2 59.4 41.7 19 13 8.3 9.1 7.4 8 12.3 19.5 45.7 51.1 29.7 15.8 9.7 10.1 8.6"
PELTS = np.array([HARE.split(), LYNX.split()], float)
BOUNDS = {
    "birth": (0.1, 3),
    "hunted": (0.003, 0.3),
    "death": (0.1, 3),
    "fed": (0.003, 0.3),
    "first_hare": (3, 100),
    "first_lynx": (1, 30),
    "hare_noise": (0.05, 1),
    "lynx_noise": (0.05, 1),
}


def log_numbers(birth, hunted, death, fed, first_hare, first_lynx):
    """[species, draws, years] under Lotka and Volterra's equations, by leapfrog steps."""
    hare = np.log(first_hare)
    lynx = np.log(first_lynx)
    years = [(hare, lynx)]
    for _ in YEARS[1:]:
        for _ in range(10):
            hare = hare + 0.05 * (birth - hunted * np.exp(lynx))
            lynx = lynx + 0.1 * (fed * np.exp(hare) - death)
            hare = hare + 0.05 * (birth - hunted * np.exp(lynx))
        years.append((hare, lynx))
    return np.concatenate(years, -1).clip(-12, 12)


@amortix.simulator(
    *(latent(name, bounds, log=True) for name, bounds in BOUNDS.items()),
    *(data(name, at=Covariate("year", values=YEARS), log=True) for name in ("hare", "lynx")),
    vectorized=True,
)
def pelts(birth, hunted, death, fed, first_hare, first_lynx, hare_noise, lynx_noise, year, rng):
    hare, lynx = log_numbers(birth, hunted, death, fed, first_hare, first_lynx)
    return rng.lognormal(hare, hare_noise), rng.lognormal(lynx, lynx_noise)


def exact_draws(count=4000):
    """Of the latents' logs. The proposal starts at a rough fit, and follows the weights."""
    rng = np.random.default_rng(0)
    centre = np.log([0.55, 0.028, 0.8, 0.024, 34, 6, 0.25, 0.25])
    covariance = 0.01 * np.eye(len(centre))
    for size in (20_000, 20_000, 20_000, 60_000):
        proposal = stats.multivariate_t(centre, covariance, df=5)
        logs = proposal.rvs(size, random_state=rng)
        logs = logs[(np.diff(logs[..., None] > np.log(list(BOUNDS.values())))[..., 0]).all(1)]
        values = np.exp(logs).T[..., None]
        likelihood = stats.norm.logpdf(np.log(PELTS)[:, None], log_numbers(*values[:6]), values[6:]).sum((0, 2))
        weights = special.softmax(likelihood - proposal.logpdf(logs))
        centre = weights @ logs
        covariance = np.cov(logs.T, aweights=weights)
    print(f"The reference has {1 / (weights**2).sum():.0f} effective draws of {', '.join(BOUNDS)}.")
    return rng.choice(logs, count, p=weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=["plain", "focus"], default=["plain", "focus"])
    parser.add_argument("--minutes", type=float, default=1.25)
    parser.add_argument("--steps", type=int, help="in place of minutes, on a busy machine")
    parser.add_argument("--simulations", type=int, default=100_000)
    arguments = parser.parse_args()
    options = {"steps": arguments.steps} if arguments.steps else {"minutes": arguments.minutes}
    options |= {"simulations": arguments.simulations, "progress": False}
    observed = {"hare": (YEARS, PELTS[0]), "lynx": (YEARS, PELTS[1])}
    exact = exact_draws()
    for method in arguments.methods:
        with tempfile.TemporaryDirectory() as folder, amortix.local(folder, device="cpu") as client:
            model = client.train(pelts, focus=observed if method == "focus" else None, **options)
            draws = model.condition(observed).sample(len(exact), seed=0)
        logs = np.log([draws[name] for name in BOUNDS]).T
        print(method, "means, in exact SDs from the exact ones:", ((logs - exact).mean(0) / exact.std(0)).round(2))
        print(method, "SDs, over the exact ones:", (logs.std(0) / exact.std(0)).round(2), flush=True)
