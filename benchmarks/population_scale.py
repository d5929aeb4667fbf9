"""A made-up model with 300 parameters, of which 15 matter, fitted to tables of 1,000 rows.

    python -m benchmarks.population_scale [--tables 2] [--minor 0.2]

Each table is printed by a population that is drawn from the priors, with assay noise that the simulator leaves out and
the fit is not told. The first fit trains the emulator, and the others find it kept. The other 285 parameters together
move each mechanism by `--minor` times as much as its own parameter does.
"""

import argparse
import resource
import time

import numpy as np

import amortix
from amortix import Covariate, Prior, data, latent, setting, vector
from benchmarks.population_rejection import statistic

PARAMETERS, MATTER, READOUTS, COHORTS = 300, 15, 10, 20
DAYS, DOSES = (1, 3, 7, 14), (1, 2, 4, 8)
CENTRE, SPREAD, ASSAY = (0.6, 1 / 0.6), (0.15, 0.45), (0.03, 0.25)
STYLES = (
    ("Q1", "median", "Q3"),
    ("mean", "SD"),
    ("geometric mean", "geometric CV%"),
    ("mean", "95% CI lower", "95% CI upper"),
)
_rng = np.random.default_rng(0)
MAJOR = np.sort(_rng.choice(PARAMETERS, MATTER, replace=False))
# Each minor parameter acts on one of five pathways, and each pathway on three mechanisms.
PATHWAYS = (_rng.integers(5, size=PARAMETERS) == np.arange(MATTER)[:, None] % 5) * _rng.normal(size=PARAMETERS)
PATHWAYS[:, MAJOR] = 0
PATHWAYS /= np.linalg.norm(PATHWAYS, axis=1, keepdims=True)


def model(minor):
    @amortix.simulator(
        vector(latent("k", (1 / 6, 6), log=True), PARAMETERS),
        setting("dose", (1, 8), log=True),
        *(data(f"marker{i}", at=Covariate("day", values=DAYS)) for i in range(READOUTS)),
        vectorized=True,
    )
    def pathways(k, dose, day):
        """A drug's exposure drives five saturating responses, and each of those a second marker."""
        m = k[MAJOR] * np.exp(minor * np.tensordot(PATHWAYS, np.log(k), 1))
        exposure = dose / (1 + m[0] * day / 7)
        effects = [exposure / (exposure + 2 * m[5 + i]) for i in range(5)]
        first = [m[10 + i] * (0.3 + 2 * effects[i]) for i in range(5)]
        second = [(1 + first[i] * day / (day + 3 * m[1 + i % 4])) * m[1 + (i + 1) % 4] ** 0.5 for i in range(5)]
        return *first, *second

    return pathways


def case(simulator, seed):
    """The truth, and 1,000 rows from 20 cohorts of 12 to 60, each with ten markers on two days."""
    rng = np.random.default_rng([seed, 1])
    centres, spreads, cvs = (
        np.exp(rng.normal(np.log(ends).mean(), np.ptp(np.log(ends)) / 3.92, count))
        for ends, count in ((CENTRE, PARAMETERS), (SPREAD, PARAMETERS), (ASSAY, READOUTS))
    )
    rows = []
    for cohort in range(COHORTS):
        n, dose, days = int(rng.integers(12, 61)), DOSES[cohort // 5], rng.choice(DAYS, 2, replace=False)
        k = rng.lognormal(np.log(centres), spreads, (n, PARAMETERS)).T
        for i, exact in enumerate(simulator(k[..., None], dose, days)):
            measured = np.sort((exact * rng.lognormal(0, np.sqrt(np.log1p(cvs[i] ** 2)), exact.shape)).T)
            for day, values in zip(days, measured, strict=True):
                place = {"cohort": cohort, "n": n, "dose": dose, "readout": f"marker{i}", "time": day}
                style = STYLES[cohort % len(STYLES)]
                rows += [
                    place | {"statistic": s, "value": float(f"{statistic(values, s, style[0]):.3g}")} for s in style
                ]
    truth = {f"k_{i}_centre": x for i, x in enumerate(centres)} | {f"k_{i}_spread": x for i, x in enumerate(spreads)}
    return truth | {f"marker{i}_assay_cv": x for i, x in enumerate(cvs)}, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", type=int, default=2)
    parser.add_argument("--first", type=int, default=0, help="The first table's seed.")
    parser.add_argument("--minor", type=float, default=0.2)
    parser.add_argument("--draws", type=int, default=500)
    arguments = parser.parse_args()
    simulator = model(arguments.minor)
    pool = amortix.sobol_pool(simulator, workers=0, progress=False)
    priors = {"centres": {"k": Prior(interval=CENTRE)}, "spreads": {"k": Prior(interval=SPREAD)}}
    groups = {f"{what}s that matter": [f"k_{i}_{what}" for i in MAJOR] for what in ("centre", "spread")}
    groups["the other 570"] = [
        f"k_{i}_{what}" for i in range(PARAMETERS) if i not in MAJOR for what in ("centre", "spread")
    ]
    groups["assay CVs"] = [f"marker{i}_assay_cv" for i in range(READOUTS)]
    found = {title: [] for title in groups}
    for seed in range(arguments.first, arguments.first + arguments.tables):
        truth, rows = case(simulator, seed)
        wall, began = time.monotonic(), time.process_time()
        population = amortix.local().population(pool, rows, draws=arguments.draws, progress=False, **priors)
        chains, findings, summary = population.convergence, population.record.findings, population.summary()
        missed = {f"k[{i}]" for i in MAJOR} & set(findings.minor)
        print(
            f"{len(rows)} rows: {time.process_time() - began:.0f} core-seconds, {time.monotonic() - wall:.0f} s; "
            f"kept {PARAMETERS - len(findings.minor)} parameters, missed {len(missed)}; R-hat {chains.r_hat:.3f}, "
            f"{chains.effective_draws:.0f} effective draws; fit p {population.fit.p_value:.2f}; "
            f"emulator's error {findings.emulator_error:.0%}",
            flush=True,
        )
        for title, names in groups.items():
            found[title] += [(summary[n].low <= truth[n] <= summary[n].high, summary[n].left) for n in names]
    print(f"Peak memory, with the pool: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    for title, each in found.items():
        inside, left = np.transpose(each)
        print(
            f"{title:20} {inside.sum():.0f} of {len(inside)} in 90% intervals; {np.median(left):.0%} of prior SD left"
        )


if __name__ == "__main__":
    main()
