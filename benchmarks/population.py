"""Populations from summaries, against populations that are known.

    python -m benchmarks.population spread [--cases 24]
    python -m benchmarks.population calibration [--cases 200]
    python -m benchmarks.population amortized [--cases 200] [--steps 2560]
    python -m benchmarks.population assay [--cases 12]
    python -m benchmarks.population rejection [--cases 1] [--first 0] [--only TEXT] [--models FOLDER]

Every study is simulated here patient by patient, and summarized by NumPy. A case goes through the whole fit, except
that cases share a pool and its kept emulator, which do not depend on the table's values. `--keep FILE` holds the
cases that are done, so that a run can be resumed, and so that `amortized` can reuse those of `calibration`.

`rejection` prints single tables' posteriors beside rejection sampling's; with `--models`, the amortized route's.
`--only new` has the geometric rows, CVs, confidence intervals and patients who are not viable.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from scipy import special, stats

import amortix
from amortix import Covariate, Prior, data, latent, setting
from amortix.tables import format_table
from benchmarks.population_rejection import CASES, rejection_sample

QUICK = {"chains": 2, "draws": 150, "progress": False}
QUARTILES = {"Q1": 0.25, "median": 0.5, "Q3": 0.75}
SIZES, COHORTS, SPREADS = (6, 9, 12, 40), 20, {"a": 0.15, "b": 0.35, "c": 0.7}


@amortix.simulator(
    *(latent(name, (0.02, 50), log=True) for name in SPREADS),
    *(data(f"level_{name}", log=True) for name in SPREADS),
    vectorized=True,
)
def levels(a, b, c):
    """Each readout is a parameter, so that matching its quartiles naively has an exact answer."""
    return a, b, c


def amounts(fraction, ke, volume, dose, hours):
    return {"conc": dose / volume * np.exp(-ke * hours), "urine": dose * fraction * (1 - np.exp(-ke * 24))}


@amortix.simulator(
    latent("fraction", (0, 1)),
    latent("ke", (0.01, 0.8), log=True),
    latent("volume", (4, 400), log=True),
    setting("dose", (50, 200)),
    data("conc", at=Covariate("hours", (0, 12))),
    data("urine"),
    vectorized=True,
)
def bolus(fraction, ke, volume, dose, hours, rng):
    """A drug in plasma, and the part of it in a day's urine, each measured with an error of 8%."""
    exact = amounts(fraction, ke, volume, dose, hours)
    return {name: values * rng.lognormal(0, 0.08, values.shape) for name, values in exact.items()}


CENTRES = {"fraction": (0.2, 0.7), "ke": (0.05, 0.16), "volume": (20, 80)}
SPREAD, CORRELATION = (0.12, 0.6), -0.4
BOLUS = QUICK | {
    "centres": {name: Prior(interval=ends) for name, ends in CENTRES.items()},
    "spreads": dict.fromkeys(CENTRES, Prior(interval=SPREAD)),
    "correlations": {("ke", "volume"): CORRELATION},
    "settings": {"dose": 100},
}
PRINTED = {
    "mean": np.mean,
    "SD": lambda x: np.std(x, ddof=1),
    "SEM": stats.sem,
    "min": np.min,
    "max": np.max,
    "IQR": stats.iqr,
}
METHODS = {6: "weibull", 7: "linear"}
# Cohort, shared patients, n, readout, time, quantile type, statistics.
DESIGN = [
    ("A", "A", 9, "conc", 1, 7, ("Q1", "median", "Q3")),
    ("A", "A", 9, "conc", 12, 7, ("Q1", "median", "Q3")),
    ("A urine", "A", 6, "urine", None, 7, ("min", "median", "max")),
    ("B", "B", 12, "conc", 1, 7, ("mean", "SD")),
    ("B", "B", 12, "conc", 12, 7, ("mean", "SEM")),
    ("C", "C", 40, "urine", None, 6, ("Q1", "median", "Q3")),
]


def printed(values, name, kind=7):
    value = np.quantile(values, QUARTILES[name], method=METHODS[kind]) if name in QUARTILES else PRINTED[name](values)
    return float(f"{value:.3g}")


def bolus_case(case):
    """The truth, drawn from the prior that the fit is given, and the table that its patients give."""
    rng = np.random.default_rng([case, 10])
    ends = np.array([special.logit(CENTRES["fraction"]), np.log(CENTRES["ke"]), np.log(CENTRES["volume"])])
    centres = rng.normal(ends.mean(1), np.ptp(ends, axis=1) / 3.92)
    spreads = np.exp(rng.normal(np.log(SPREAD).mean(), np.ptp(np.log(SPREAD)) / 3.92, 3))
    covariance = np.array([[1, 0, 0], [0, 1, CORRELATION], [0, CORRELATION, 1]]) * np.outer(spreads, spreads)
    groups, rows = {group: rng.multivariate_normal(centres, covariance, 40).T for group in "ABC"}, []
    for cohort, group, n, readout, hours, kind, names in DESIGN:
        logit, *logs = groups[group][:, :n]
        values = amounts(special.expit(logit), *np.exp(logs), 100, hours or 0)[readout] * rng.lognormal(0, 0.08, n)
        place = {"cohort": cohort, "patients": group, "n": n, "readout": readout, "time": hours, "type": kind}
        rows += [place | {"statistic": name, "value": printed(values, name, kind)} for name in names]
    truth = zip(CENTRES, [special.expit(centres[0]), *np.exp(centres[1:])], spreads, strict=True)
    return {
        f"{name}_{what}": x for name, *both in truth for what, x in zip(("centre", "spread"), both, strict=True)
    }, rows


def levels_case(case, n, cohorts):
    rng, rows = np.random.default_rng([case, n, cohorts]), []
    for name, spread in SPREADS.items():
        for cohort, values in enumerate(rng.lognormal(0.2, spread, (cohorts, n))):
            place = {"cohort": cohort, "n": n, "readout": f"level_{name}"}
            rows += [place | {"statistic": each, "value": printed(values, each)} for each in QUARTILES]
    return {f"{name}_spread": spread for name, spread in SPREADS.items()}, rows


@cache
def pool_of(simulator):
    return amortix.sobol_pool(simulator, [1, 12] * bool(simulator.schema.covariates), workers=0, progress=False)


def fitted(simulator, rows, options):
    with amortix.local() as client:
        return client.population(pool_of(simulator), rows, **options)


class Cases:
    """For each quantity of a case: the truth, the median, the 90% interval and the share of draws below the truth."""

    def __init__(self, path):
        self.path = path
        self.done = dict(map(json.loads, path.read_text().splitlines())) if path and path.exists() else {}

    def sampled(self, key, case, simulator, truth, rows, options):
        if key not in self.done:
            self.done[key] = outcome(lambda: fitted(simulator, rows, options | {"seed": case}), truth)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.done[key]]), file=file)
        return self.done[key]

    def bolus(self, count):
        return [self.sampled(f"bolus {case}", case, bolus, *bolus_case(case), BOLUS) for case in range(count)]


def outcome(fit, truth):
    began = time.process_time()
    try:
        population = fit()
    except (amortix.PopulationFailed, amortix.InvalidInput) as error:
        return {"refused": error.code, "seconds": time.process_time() - began}
    seconds, summary, draws = time.process_time() - began, population.summary(), population.draws
    found = {
        name: [true, summary[name].median, summary[name].low, summary[name].high, float((draws[name] < true).mean())]
        for name, true in truth.items()
    }
    return {"found": found, "warnings": [notice.code for notice in population.warnings], "seconds": seconds}


def with_error(values, form):
    return f"{np.mean(values):{form}} +- {stats.sem(values):{form}}"


def tally(outcomes):
    refused = Counter(each["refused"] for each in outcomes if "refused" in each)
    warned = Counter(code for each in outcomes for code in set(each.get("warnings", ())))
    seconds = np.median([each["seconds"] for each in outcomes])
    return f"{len(outcomes)} cases; refused {dict(refused)}; warned {dict(warned)}; {seconds:.2f} core-seconds a fit"


def as_array(outcomes):
    """[cases, quantities, 5], of the cases that were answered."""
    return np.array([list(each["found"].values()) for each in outcomes if "found" in each])


def spread(arguments, cases):
    table, every = [], []
    for n in SIZES:
        outcomes, naive = [], []
        for case in range(arguments.cases or 24):
            truth, rows = levels_case(case, n, arguments.cohorts)
            outcomes.append(
                cases.sampled(
                    f"levels {n} {arguments.cohorts} {case}", case, levels, truth, rows, QUICK | {"assay_cv": 0}
                )
            )
            logs = np.log([row["value"] for row in rows]).reshape(len(SPREADS), -1, 3)
            naive.append((logs[..., 2] - logs[..., 0]).mean(1) / (2 * special.ndtri(0.75)) / list(truth.values()))
        found, every = as_array(outcomes), every + outcomes
        ratios = found[..., 1] / found[..., 0]
        each = [f"{ratio:.3f}" for ratio in ratios.mean(0)]
        table.append([str(n), with_error(ratios.mean(1), ".3f"), *each, with_error(np.mean(naive, 1), ".3f")])
    print(f"Estimated over true spread, from the quartiles of {arguments.cohorts} cohorts of n")
    print(format_table(["n", "posterior median", *(f"true {s}" for s in SPREADS.values()), "naive matching"], table))
    print(tally(every))


def coverage_table(outcomes):
    found, names = as_array(outcomes), list(next(each["found"] for each in outcomes if "found" in each))
    true, median, low, high, rank = np.moveaxis(found, -1, 0)
    inside, half = 100.0 * ((low <= true) & (true <= high)), 100.0 * (np.abs(rank - 0.5) < 0.25)
    rows = [
        [
            name,
            with_error(inside[:, chosen].mean(1), ".1f"),
            with_error(half[:, chosen].mean(1), ".1f"),
            f"{np.log(high / low)[:, chosen].mean():.3f}",
            f"{np.sqrt((np.log(median / true)[:, chosen] ** 2).mean()):.3f}",
            f"{stats.kstest(rank[:, chosen[0]], 'uniform').pvalue:.3f}" if len(chosen) == 1 else "",
        ]
        for name, chosen in [*((name, [i]) for i, name in enumerate(names)), ("all", list(range(len(names))))]
    ]
    header = ["", "in 90% interval", "in 50% interval", "log width", "RMS log error", "ranks uniform, p"]
    return f"{format_table(header, rows)}\n{tally(outcomes)}"


def calibration(arguments, cases):
    print(coverage_table(cases.bolus(arguments.cases or 200)))


def amortized(arguments, cases):
    count, began, answers = arguments.cases or 200, time.process_time(), []
    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        if "bolus" not in [card.name for card in client.models()]:
            task = amortix.population_task(bolus, bolus_case(0)[1], **BOLUS)
            client.train(task, name="bolus", steps=arguments.steps, workers=0, progress=False)
            print(f"Training took {time.process_time() - began:.0f} core-seconds")
        for truth, rows in map(bolus_case, range(count)):
            answers.append(outcome(lambda rows=rows: client.population(bolus, rows, model="bolus", **BOLUS), truth))
    sampled = cases.bolus(count)
    print(f"Sampled\n{coverage_table(sampled)}\n\nAmortized\n{coverage_table(answers)}\n")
    pairs = [pair for pair in zip(sampled, answers, strict=True) if all("found" in each for each in pair)]
    first, second = (np.log(as_array(outcomes)[..., :4]) for outcomes in zip(*pairs, strict=True))
    gaps = np.abs(first[..., 1] - second[..., 1]) / ((first[..., 3] - first[..., 2]) / 3.29)
    print(f"The routes' medians differ by {np.median(gaps):.2f} posterior SDs typically")
    print(f"and by less than {np.quantile(gaps, 0.9):.2f} nine times in ten")


@amortix.simulator(
    latent("ke", (0.01, 0.8), log=True),
    latent("volume", (4, 400), log=True),
    data("conc", at=Covariate("hours", (0, 12))),
    vectorized=True,
)
def exact_bolus(ke, volume, hours):
    return 100 / volume * np.exp(-ke * hours)


def assay(arguments, cases):
    """Both spreads are 0.2, in three cohorts of 40. The assay adds noise of several CVs, or none."""
    lines = []
    unknown = [(cv, "unknown (the default)", None) for cv in (0, 0.1, 0.25, 0.35)]
    for cv, title, told in (*unknown, (0.25, "stated", 0.25), (0.25, "ignored", 0)):
        outcomes = []
        for case in range(arguments.cases or 12):
            rng, rows = np.random.default_rng([case, 11]), []
            for cohort in "ABC":
                ke, volume = rng.lognormal(np.log([[0.1], [40]]), 0.2, (2, 40))
                for hours in (1, 12):
                    values = exact_bolus(ke, volume, hours) * rng.lognormal(0, np.sqrt(np.log1p(cv**2)), 40)
                    place = {"cohort": cohort, "n": 40, "readout": "conc", "time": hours}
                    rows += [place | {"statistic": name, "value": printed(values, name)} for name in QUARTILES]
            options = QUICK | {"assay_cv": told}
            outcomes.append(
                cases.sampled(f"{cv} {title} {case}", case, exact_bolus, {"volume_spread": 0.2}, rows, options)
            )
        _, median, low, high, _ = as_array(outcomes)[:, 0].T
        interval = f"{np.median(median):.3f} ({np.median(low):.3f} to {np.median(high):.3f})"
        covered = f"{((low <= 0.2) & (high >= 0.2)).sum()} of {len(low)}"
        lines.append([f"{cv:.0%}", title, interval, covered, str(len(outcomes) - len(low))])
    print(format_table(["true CV", "the fit's", "volume's spread, truly 0.2", "in 90% interval", "refused"], lines, 2))


def simulator_of(case):
    return _simulator(case.readouts, case.parameters, case.table(0).shape[1])


@cache
def _simulator(function, parameters, count):
    def readouts(rng, **latents):
        values = function(latents["a"], latents.get("b"), rng)
        return {f"y{i}": each for i, each in enumerate(values)}

    readouts.__name__ = function.__name__
    latents = [latent(name, (0.1, 1000), log=True) for name in "ab"[:parameters]]
    return amortix.simulator(*latents, *(data(f"y{i}") for i in range(count)), vectorized=True)(readouts)


def priors_of(case):
    names = "ab"[: case.parameters]
    return {
        "centres": dict.fromkeys(names, Prior(interval=case.centre)),
        "spreads": dict.fromkeys(names, Prior(interval=case.spread)),
        "assay_cv": 0,
    }


def single_fit(case, rows, arguments):
    simulator = simulator_of(case)
    options = priors_of(case) | {"chains": 2, "draws": 600, "progress": False}
    if arguments.models:
        name = f"case-{list(CASES.values()).index(case)}"
        with amortix.local(arguments.models) as client:
            if name not in [card.name for card in client.models()]:
                task = amortix.population_task(simulator, rows, **options)
                client.train(task, name=name, steps=arguments.steps, workers=0, progress=False)
            return client.population(simulator, rows, model=name, **options)
    return fitted(simulator, rows, options)


def rejection(arguments, cases):
    """An error is the farthest of the 5%, 50% and 95% points from the reference's, in its SDs, on the log scale."""
    lines, errors = [], []
    for title, case in ((title, case) for title, case in CASES.items() if arguments.only in title):
        for seed in range(arguments.first, arguments.first + (1 if case.values else arguments.cases or 1)):
            table = case.table(seed)
            try:
                draws = single_fit(case, case.rows(table), arguments).draws
            except amortix.PopulationFailed as error:
                lines.append([title, "", f"refused: {error.code}", "", ""])
                continue
            reference = rejection_sample(case, table)
            for part, i in np.ndindex(reference.shape[1:]):
                name = f"{'ab'[i]}_{('centre', 'spread')[part]}"
                both = [np.quantile(each, [0.05, 0.5, 0.95]) for each in (draws[name], reference[:, part, i])]
                errors.append(np.abs(np.log(both[0] / both[1])).max() / np.log(reference[:, part, i]).std())
                shown = [f"{median:.3g} ({low:.3g} to {high:.3g})" for low, median, high in both]
                lines.append([title, name, *shown, f"{errors[-1]:.2f}"])
    print(format_table(["table", "", "Amortix (90% interval)", "rejection sampling", "error, SDs"], lines))
    print("Error: median {:.2f}, nine in ten under {:.2f}, worst {:.2f}".format(*np.quantile(errors, [0.5, 0.9, 1])))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = {command.__name__: command for command in (spread, calibration, amortized, assay, rejection)}
    parser.add_argument("what", choices=commands)
    parser.add_argument("--first", type=int, default=0, help="The seed of each design's first table.")
    parser.add_argument("--only", default="", help="Only the designs with this in their titles.")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--cohorts", type=int, default=COHORTS)
    parser.add_argument("--steps", type=int, default=2560)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--models", help="Keep the amortized model in this folder.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", amortix.AmortixWarning)
    commands[arguments.what](arguments, Cases(arguments.keep))


if __name__ == "__main__":
    main()
