"""A one-compartment model of an oral drug, trained once and fitted to each subject of a theophylline study.

    python examples/theophylline.py theoph.csv

The file is R's `Theoph` (Upton; Boeckmann, Sheiner and Beal 1994), with the columns Subject, Dose, Time and conc.
"""

import argparse
import tempfile
import time

import numpy as np
from scipy import optimize

import amortix
from amortix import Covariate, data, latent, setting

STEPS = 5000
FITTED = ("ka", "ke", "volume")


def concentration(ka, ke, volume, dose, hours):
    return dose / volume * ka / (ka - ke) * (np.exp(-ke * hours) - np.exp(-ka * hours))


@amortix.simulator(
    latent("ka", (0.3, 15), log=True, unit="1/h"),
    latent("ke", (0.02, 0.25), log=True, unit="1/h"),
    latent("volume", (0.2, 1), log=True, unit="L/kg"),
    latent("noise", (0.1, 2), log=True, unit="mg/L"),
    setting("dose", (2, 8), unit="mg/kg"),
    data("conc", at=Covariate("hours", (0, 25)), unit="mg/L"),
    vectorized=True,
    max_observations=16,
    max_joint=8,
)
def oral_drug(ka, ke, volume, noise, dose, hours, rng):
    """Absorption, elimination and volume of distribution from concentrations after one oral dose."""
    return rng.normal(concentration(ka, ke, volume, dose, hours), noise)


def least_squares(dose, hours, conc):
    fit = optimize.least_squares(lambda logs: concentration(*np.exp(logs), dose, hours) - conc, np.log([1.5, 0.1, 0.5]))
    return np.exp(fit.x)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--models", help="Keep the model in this folder.")
    arguments = parser.parse_args()
    study = np.genfromtxt(arguments.study, delimiter=",", names=True)

    with tempfile.TemporaryDirectory() as folder, amortix.local(arguments.models or folder) as client:
        model = client.train(oral_drug, steps=arguments.steps)
        print("calibrated:", model.card.quality.calibrated)
        print("subject", *(f"{name}: median (90% interval), least squares".ljust(45) for name in FITTED), "fit check")
        inside, ratios = [], []
        for subject in np.unique(study["Subject"]):
            rows = study[study["Subject"] == subject]
            posterior = model.condition(dose=rows["Dose"][0], conc=(rows["Time"], rows["conc"]))
            summary, cells = posterior.summary(), []
            for name, best in zip(FITTED, least_squares(rows["Dose"][0], rows["Time"], rows["conc"]), strict=True):
                estimate = summary[name]
                inside.append(estimate.low <= best <= estimate.high)
                ratios.append(estimate.median / best)
                cells.append(f"{estimate.median:.3f} ({estimate.low:.3f} to {estimate.high:.3f}), {best:.3f}".ljust(45))
            print(f"{subject:7.0f}", *cells, f"p = {posterior.fit.p_value:.2f}")
    errors = np.abs(np.array(ratios) - 1)
    print(f"least squares lies in the 90% interval {sum(inside)} times of {len(inside)}")
    print(f"medians differ from it by {np.median(errors):.1%} typically, and {errors.max():.1%} at most")
    print(f"processor time: {time.process_time():.0f} s")


if __name__ == "__main__":
    main()
