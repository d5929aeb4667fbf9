"""`incidence` beside the estimator of Cori et al. (2013), on outbreaks from simulators that it never learned from.

python -m benchmarks.incidence [--outbreaks 100] [--models FOLDER]
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import amortix
from amortix.spec.running_totals import OVERWHELMING, evidence_of_total

DAYS = 112
# Cori et al. advise waiting for 12 cases. R is judged where the week around a day has so many, from the third week.
FEWEST_CASES, FIRST_DAY = 12, 14


class Outbreak(NamedTuple):
    infections: np.ndarray
    reproduction: np.ndarray
    mean: float  # of the generation time
    sd: float


def interventions(rng: np.random.Generator) -> np.ndarray:
    """R by day: growth, measures that take hold within 1 to 14 days, and a partial lifting."""
    start = rng.uniform(22, 42)
    lifted = start + rng.uniform(30, 50)
    days = [start, start + rng.choice([1, 7, 14]), lifted, lifted + rng.choice([1, 7, 14])]
    high, low, later = rng.uniform([1.4, 0.55, 1.0], [2.4, 0.95, 1.5])
    return np.interp(np.arange(DAYS), days, [high, low, low, later])


def control(rng: np.random.Generator) -> np.ndarray:
    """R by day: growth, and then a steady fall almost to nothing."""
    since = (np.arange(DAYS) - rng.uniform(22, 42)).clip(0)
    return rng.uniform(1.5, 2.5) * np.exp(-since / rng.uniform(15, 40))


def seasons(rng: np.random.Generator) -> np.ndarray:
    return 1.15 + rng.uniform(0.2, 0.5) * np.cos(
        2 * np.pi * (np.arange(DAYS) / rng.uniform(45, 110) - rng.random() / 4)
    )


def branching(reproduction: np.ndarray, rng: np.random.Generator) -> Outbreak:
    """Person by person in continuous time, with superspreading and lognormal generation times."""
    mean = rng.uniform(4, 9)
    sd = mean * rng.uniform(0.3, 0.6)
    sigma = np.sqrt(np.log1p((sd / mean) ** 2))
    k = rng.choice([0.5, 2, 20])
    times = [rng.uniform(0, mean, rng.integers(10, 40))]
    while 0 < len(times[-1]) < 10**5:
        contacts = times[-1].repeat(rng.poisson(rng.gamma(k, reproduction.max() / k, len(times[-1]))))
        contacts += rng.lognormal(np.log(mean) - sigma**2 / 2, sigma, len(contacts))
        contacts = contacts[contacts < DAYS]
        times.append(contacts[rng.random(len(contacts)) * reproduction.max() < reproduction[contacts.astype(int)]])
    infections = np.bincount(np.concatenate(times).astype(int), minlength=DAYS)
    return Outbreak(infections * (not len(times[-1])), reproduction, mean, sd)


def seir(basic: np.ndarray, rng: np.random.Generator) -> Outbreak:
    """A chain-binomial SEIR model, in which R falls as the susceptible run out."""
    onset, recovery = 1 / rng.uniform(1.5, 4), 1 / rng.uniform(2, 5)
    people = susceptible = int(10 ** rng.uniform(3.7, 6))
    exposed = infectious = rng.integers(5, 30)
    infections, reproduction = np.zeros(DAYS, int), np.zeros(DAYS)
    for day in range(DAYS):
        reproduction[day] = basic[day] * susceptible / people
        infections[day] = rng.binomial(susceptible, -np.expm1(-basic[day] * recovery * infectious / people))
        ill = rng.binomial(exposed, onset)
        susceptible -= infections[day]
        exposed += infections[day] - ill
        infectious += ill - rng.binomial(infectious, recovery)
    variance = (1 - onset) / onset**2 + (1 - recovery) / recovery**2
    return Outbreak(infections, reproduction, 1 / onset + 1 / recovery, np.sqrt(variance))


SIMULATORS: dict[str, Callable[[np.random.Generator], Outbreak]] = {
    "branching, interventions": lambda rng: branching(interventions(rng), rng),
    "branching, seasons": lambda rng: branching(seasons(rng), rng),
    "SEIR, interventions": lambda rng: seir(interventions(rng), rng),
    "SEIR, unchecked": lambda rng: seir(np.full(DAYS, rng.uniform(1.4, 2.6)), rng),
}


def reported(infections: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A third are complete. The others find a share that varies by day, and leave some weekend cases to Monday."""
    if rng.random() < 1 / 3:
        return infections
    share, steadiness = rng.uniform(0.2, 0.7), rng.uniform(8, 60)
    cases = rng.binomial(infections, rng.beta(steadiness * share, steadiness * (1 - share), DAYS))
    late = rng.uniform(0, 0.5)
    for monday in range(rng.integers(2, 9), DAYS, 7):
        held = rng.binomial(cases[monday - 2 : monday], late)
        cases[monday - 2 : monday] -= held
        cases[monday] += held.sum()
    return cases


def cori(cases: np.ndarray, mean: float, sd: float) -> np.ndarray:
    """[5%, 50% and 95%, days]: R over the week that ends on each day, under a gamma prior with a mean and SD of 5."""
    # Their discretization: a gamma distribution from one day, shared between the two nearest days.
    times = 1 + stats.gamma.ppf((np.arange(2000) + 0.5) / 2000, ((mean - 1) / sd) ** 2, scale=sd**2 / (mean - 1))
    weights = (1 - np.abs(times - np.arange(len(cases))[:, None])).clip(min=0).mean(1)
    pressure = np.convolve(cases, weights)[: len(cases)]
    shape, rate = (np.convolve(each, np.ones(7))[: len(cases)] for each in (cases, pressure))
    return np.asarray(stats.gamma.ppf([[0.05], [0.5], [0.95]], 1 + shape, scale=1 / (0.2 + rate)))


def measure(model: amortix.Model, simulator: str, period: int, count: int) -> np.ndarray:
    """For each outbreak: the mean absolute error of the model's median, of Cori's for the week centred on each day,
    and of Cori's for the week that ends on it; the coverage of the first two's 90% intervals; and a failed fit check.
    """
    rng = np.random.default_rng(list(SIMULATORS).index(simulator))
    figures = []
    while len(figures) < count:
        outbreak = SIMULATORS[simulator](rng)
        cases = reported(outbreak.infections, rng)
        days = np.flatnonzero(np.convolve(cases, np.ones(7), "same") >= FEWEST_CASES)
        days = days[(days >= FIRST_DAY) & (days < DAYS - 3)]
        if len(days) < 28:
            continue
        totals = cases.reshape(-1, period).sum(1)
        post = model.condition(
            cases=(np.arange(period - 1, DAYS, period), totals),
            generation_mean=outbreak.mean,
            generation_sd=outbreak.sd,
            period=period,
        )
        predicted = post.predict(reproduction=days)
        ours = [predicted.quantile(level) for level in (0.05, 0.5, 0.95)]
        # Cori's estimator needs days, so it gets a week's total spread evenly.
        theirs = cori(totals.repeat(period) / period, outbreak.mean, outbreak.sd)
        truth = outbreak.reproduction[days]
        methods = np.array([ours, theirs[:, days + 3], theirs[:, days]])
        covered = (methods[:2, 0] <= truth) & (truth <= methods[:2, 2])
        figures.append([*np.abs(methods[:, 1] - truth).mean(1), *covered.mean(1), not post.fit.ok])
    return np.array(figures)


def forecasts(model: amortix.Model, simulator: Callable[[np.random.Generator], Outbreak], count: int) -> np.ndarray:
    """For each outbreak, from a random day: the share of draws of the next two weeks' total below the true one."""
    rng, days, ranks = np.random.default_rng(0), np.arange(DAYS), []
    while len(ranks) < count:
        outbreak = simulator(rng)
        cases = reported(outbreak.infections, rng)
        starts = np.flatnonzero(np.convolve(cases, np.ones(7))[FIRST_DAY : DAYS - 14] >= FEWEST_CASES)
        if len(starts) >= 28:
            seen = FIRST_DAY + rng.choice(starts) + 1
            generation = {"generation_mean": outbreak.mean, "generation_sd": outbreak.sd}
            post = model.condition(cases=(days[:seen], cases[:seen]), period=1, **generation)
            totals = post.sample(100, cases=days[seen : seen + 14], seed=len(ranks))["cases"].sum(1)
            ranks.append(stats.percentileofscore(totals, cases[seen : seen + 14].sum(), "mean") / 100)
    return np.array(ranks)


def taken_for_totals(period: int, length: int, count: int) -> np.ndarray:
    """The shares of new cases, and of their running totals, that are marked as totals. `count` is of each simulator."""
    rng, marked = np.random.default_rng(1), []
    for simulator in [*SIMULATORS.values()] * count:
        cases = reported(simulator(rng).infections, rng).reshape(-1, period).sum(1)[:length]
        if cases.sum() >= FEWEST_CASES:
            marked.append(
                [evidence_of_total(np.arange(length), each) > OVERWHELMING for each in (cases, cases.cumsum())]
            )
    return np.mean(marked, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outbreaks", type=int, default=100, help="of each simulator")
    parser.add_argument("--models")
    options = parser.parse_args()
    warnings.simplefilter("ignore", amortix.PoorFitWarning)
    print("| Counts | Outbreaks | Coverage | Error | Of Cori's | Of Cori's, centred | Cori's coverage | Poor fit |")
    print("|---" * 8 + "|")
    with amortix.local(options.models) as client:
        for period, counts in ((1, "daily"), (7, "weekly")):
            each = {name: measure(client.model("incidence"), name, period, options.outbreaks) for name in SIMULATORS}
            for name, figures in (each | {"all": np.concatenate(list(each.values()))}).items():
                error, centred, trailing, covered, cori_covered, failed = figures.mean(0)
                beside = f"{error / trailing:.2f} | {error / centred:.2f} | {cori_covered:.0%}"
                print(f"| {counts} | {name} | {covered:.1%} | {error:.3f} | {beside} | {failed:.0%} |")
        print("\n| Two weeks' cases | Below the 90% interval | Above it |\n|---|---|---|")
        for name, simulator in (SIMULATORS | {"branching, control": lambda rng: branching(control(rng), rng)}).items():
            ranks = forecasts(client.model("incidence"), simulator, options.outbreaks)
            print(f"| {name} | {np.mean(ranks < 0.05):.0%} | {np.mean(ranks > 0.95):.0%} |")
    print("\n| Counts | New cases marked as a total | Totals marked |\n|---|---|---|")
    for period, length in ((1, 14), (1, 28), (1, 42), (1, 112), (7, 8), (7, 16)):
        new, totals = taken_for_totals(period, length, options.outbreaks)
        print(f"| {length} {'days' if period == 1 else 'weeks'} | {new:.1%} | {totals:.0%} |")


if __name__ == "__main__":
    main()
