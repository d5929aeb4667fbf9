"""A one-compartment model of an oral drug is trained for one subject, and a study's 12 are pooled. MCMC checks that.

    python examples/theophylline.py theoph.csv

The file is R's `Theoph` (Upton; Boeckmann, Sheiner and Beal 1994), with the columns Subject, Dose, Time and conc.
"""

import argparse
import tempfile

import numpy as np
from group_mcmc import compare, mcmc
from scipy import stats

import amortix
from amortix import Across, data, latent, setting, vector

PRIORS = {
    "ka": stats.lognorm(0.9, scale=1.5),  # 1/h
    "ke": stats.lognorm(0.4, scale=0.08),  # 1/h
    "volume": stats.lognorm(0.3, scale=0.5),  # L/kg
    "noise": stats.lognorm(0.5, scale=0.6),  # mg/L
}
# How far subjects may differ in each log. Each keeps the declared prior of its noise.
SD_SCALES = {"ka": 0.7, "ke": 0.3, "volume": 0.3}
# Blood was taken at about these hours, and each subject's own times are settings.
SCHEDULE = [0, 0.25, 0.6, 1, 2, 3.5, 5, 7, 9, 12, 24]


def concentration(ka, ke, volume, dose, hours):
    return dose / volume * ka / (ka - ke) * (np.exp(-ke * hours) - np.exp(-ka * hours))


@amortix.simulator(
    *(latent(name, prior=prior) for name, prior in PRIORS.items()),
    setting("dose", (3, 6), unit="mg/kg"),
    [setting(f"hours[{i}]", (max(0.95 * t - 0.1, 0), 1.05 * t + 0.15)) for i, t in enumerate(SCHEDULE)],
    vector(data("conc", unit="mg/L"), len(SCHEDULE)),
    vectorized=True,
)
def oral_drug(ka, ke, volume, noise, dose, hours, rng):
    """Absorption, elimination and volume of distribution from concentrations after one oral dose."""
    return rng.normal(concentration(ka, ke, volume, dose, hours), noise)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("--minutes", type=float, default=2, help="Of training.")
    parser.add_argument("--seconds", type=float, default=15, help="Of MCMC.")
    parser.add_argument("--models", help="Keep the model in this folder, or with 0 minutes take it from there.")
    arguments = parser.parse_args()
    study = np.genfromtxt(arguments.study, delimiter=",", names=True).reshape(-1, len(SCHEDULE))
    subjects = {int(s["Subject"][0]): {"dose": s["Dose"][0], "hours": s["Time"], "conc": s["conc"]} for s in study}

    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        model = client.train(oral_drug, minutes=arguments.minutes) if arguments.minutes else client.model("oral_drug")
        across = {name: Across(sd=stats.halfnorm(scale=scale), log=True) for name, scale in SD_SCALES.items()}
        draws = model.condition_many(subjects).pool(across).sample(4000, seed=0)
    print(draws.summary())

    def log_likelihood(ka, ke, volume, noise):
        errors = study["conc"] - concentration(ka, ke, volume, study["Dose"], study["Time"])
        return -((errors / noise) ** 2 / 2 + np.log(noise)).sum(1)

    rng = np.random.default_rng(0)
    compare(draws, mcmc(log_likelihood, PRIORS, SD_SCALES, len(study), arguments.seconds, rng)[0])


if __name__ == "__main__":
    main()
