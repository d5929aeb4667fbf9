"""A population from quartiles, beside fits to the individuals whom those quartiles summarize.

    python examples/population.py theoph.csv [--summaries summaries.csv] [--plot population.png]

The file is R's `Theoph` (Upton; Boeckmann, Sheiner and Beal 1994): 12 subjects, each sampled 11 times after an oral
dose of theophylline. It is reduced to what a paper would print: quartiles at five of the times, for a common dose.
"""

import argparse
import csv
import time

import numpy as np
from scipy import optimize

import amortix
from amortix import Covariate, Prior, data, latent, setting

DOSE = 4.5
# The samples that are summarized, counted from 0: near half an hour, and 1, 3.5, 9 and 24 hours.
SAMPLES = (2, 3, 5, 8, 10)
FITTED = ("ka", "ke", "volume")


def concentration(ka, ke, volume, dose, hours):
    return dose / volume * ka / (ka - ke) * (np.exp(-ke * hours) - np.exp(-ka * hours))


@amortix.simulator(
    latent("ka", (0.15, 15), log=True, unit="1/h"),
    latent("ke", (0.02, 0.3), log=True, unit="1/h"),
    latent("volume", (0.15, 1.5), log=True, unit="L/kg"),
    setting("dose", (2, 8), unit="mg/kg"),
    data("conc", at=Covariate("hours", (0, 25), unit="h"), unit="mg/L"),
    vectorized=True,
)
def oral_drug(ka, ke, volume, dose, hours, rng):
    """One compartment after one oral dose, measured with an error of 10%."""
    return concentration(ka, ke, volume, dose, hours) * rng.lognormal(0, 0.1, hours.shape)


def summarize(subjects):
    hours = np.median([each["Time"] for each in subjects], axis=0).round(1)
    conc = np.array([each["conc"] * DOSE / each["Dose"] for each in subjects])
    cohort = {"cohort": "Upton", "n": len(subjects), "dose": DOSE, "readout": "conc"}
    return [
        cohort | {"time": hours[i], "statistic": name, "value": round(np.quantile(conc[:, i], level), 2)}
        for i in SAMPLES
        for name, level in (("Q1", 0.25), ("median", 0.5), ("Q3", 0.75))
    ]


def fit_individual(subject):
    """Least squares on all 11 samples. Gives the parameters' logs."""

    def misses(logs):
        return concentration(*np.exp(logs), subject["Dose"], subject["Time"]) - subject["conc"]

    return optimize.least_squares(misses, np.log([1.5, 0.1, 0.5])).x


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("--summaries", help="Save the table of quartiles here.")
    parser.add_argument("--plot", help="Save the figure here.")
    arguments, began = parser.parse_args(), time.monotonic()
    study = np.genfromtxt(arguments.study, delimiter=",", names=True)
    subjects = [study[study["Subject"] == subject] for subject in np.unique(study["Subject"])]
    summaries = summarize(subjects)
    if arguments.summaries:
        with open(arguments.summaries, "w", newline="") as file:  # noqa: PTH123
            csv.writer(file).writerows([summaries[0].keys(), *(row.values() for row in summaries)])

    # The same wide belief for each parameter: patients differ by anything from a tenth to a factor of three.
    spreads = dict.fromkeys(FITTED, Prior(interval=(0.08, 1.1)))
    with amortix.local() as client:
        population = client.population(oral_drug, summaries, spreads=spreads)
    print(population, end="\n\n")

    logs, summary = np.array([fit_individual(subject) for subject in subjects]), population.summary()
    print(f"{'':14}{'from quartiles (90% interval)':32}from individual fits")
    for name, column in zip(FITTED, logs.T, strict=True):
        for what, individual in (("centre", np.exp(column.mean())), ("spread", column.std(ddof=1))):
            found = summary[f"{name}_{what}"]
            interval = f"{found.median:.3f} ({found.low:.3f} to {found.high:.3f})"
            place = "inside" if found.low <= individual <= found.high else "OUTSIDE"
            print(f"{name + ' ' + what:14}{interval:32}{individual:.3f}, {place}")
    if arguments.plot:
        population.plot().savefig(arguments.plot, dpi=110)
    print(f"{time.monotonic() - began:.0f} s, and {time.process_time():.0f} s of processor time")


if __name__ == "__main__":
    main()
