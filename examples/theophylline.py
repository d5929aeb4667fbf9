"""A one-compartment model of an oral drug is trained for one subject, and a study's 12 are pooled. MCMC checks that.

    python examples/theophylline.py theoph.csv

The file is R's `Theoph` (Upton; Boeckmann, Sheiner and Beal 1994), with the columns Subject, Dose, Time and conc.
"""

import argparse
import tempfile

import numpy as np
import pandas as pd
from group_mcmc import compare, mcmc
from scipy import stats

import amortix
from amortix import Across, Covariate, data, latent, setting

PRIORS = {
    "ka": stats.lognorm(0.9, scale=1.5),  # 1/h
    "ke": stats.lognorm(0.4, scale=0.08),  # 1/h
    "volume": stats.lognorm(0.3, scale=0.5),  # L/kg
    "noise": stats.lognorm(0.5, scale=0.6),  # mg/L
}
# How far subjects may differ in each log. Each keeps the declared prior of its noise.
SD_SCALES = {"ka": 0.7, "ke": 0.3, "volume": 0.3}


def concentration(ka, ke, volume, dose, hours):
    return dose / volume * ka / (ka - ke) * (np.exp(-ke * hours) - np.exp(-ka * hours))


@amortix.simulator(
    *(latent(name, prior=prior) for name, prior in PRIORS.items()),
    setting("Dose", (2, 8), unit="mg/kg"),
    amortix.trials(data("conc", unit="mg/L"), given=Covariate("Time", (0, 25), unit="h"), most=16),
    vectorized=True,
)
def oral_drug(ka, ke, volume, noise, Dose, Time, rng):
    """Absorption, elimination and volume of distribution from concentrations after one oral dose."""
    return rng.normal(concentration(ka, ke, volume, Dose, Time), noise)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("--minutes", type=float, default=2, help="Of training.")
    parser.add_argument("--seconds", type=float, default=15, help="Of MCMC.")
    parser.add_argument("--models", help="Keep the model in this folder, or with 0 minutes take it from there.")
    arguments = parser.parse_args()
    study = pd.read_csv(arguments.study)

    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        model = client.train(oral_drug, minutes=arguments.minutes) if arguments.minutes else client.model("oral_drug")
        across = {name: Across(sd=stats.halfnorm(scale=scale), log=True) for name, scale in SD_SCALES.items()}
        draws = model.condition_many(study, by="Subject").pool(across).sample(4000, seed=0)
    print(draws.summary())

    dose, hours, conc = (study[name].to_numpy().reshape(len(draws.people), -1) for name in ("Dose", "Time", "conc"))

    def log_likelihood(ka, ke, volume, noise):
        return -(((conc - concentration(ka, ke, volume, dose, hours)) / noise) ** 2 / 2 + np.log(noise)).sum(1)

    rng = np.random.default_rng(0)
    compare(draws, mcmc(log_likelihood, PRIORS, SD_SCALES, len(draws.people), arguments.seconds, rng)[0])


if __name__ == "__main__":
    main()
