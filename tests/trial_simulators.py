"""Tables of trials whose likelihood is known."""

import numpy as np
import pandas as pd
from scipy import special, stats

import amortix
from amortix import Covariate, data, latent, setting

DOSE, ARM = Covariate("dose", (0, 2)), Covariate("arm", labels=["control", "treated"])
OUTPUTS = data("y"), data("high", labels=["0", "1"])
PARAMETERS = latent("effect", (-2, 2)), setting("slope", (0.5, 1))
VARIABLES = (*PARAMETERS, amortix.trials(*OUTPUTS, given=[DOSE, ARM], most=24))


def expected(effect, slope, dose, arm):
    return effect * (np.asarray(arm) == "treated") + slope * (dose - 1)


@amortix.simulator(*VARIABLES, vectorized=True, max_joint=8)
def assay(effect, slope, dose, arm, rng):
    """Nothing is detected below 0."""
    y = rng.normal(expected(effect, slope, dose, arm))
    return np.where(y > 0, y, np.nan), np.where(y > 0, y > 1, np.nan)


@assay.likelihood
def log_likelihood(effect, slope, dose, arm, y, high):
    mean = expected(effect, slope, dose, arm)
    return np.where(np.isnan(y), special.log_ndtr(-mean), stats.norm.logpdf(y - mean))


def assay_frame(size, effect=1.0, treated=0.3, seed=0):
    """At three doses, with a slope of 1."""
    rng = np.random.default_rng(seed)
    design = {"dose": rng.choice([0.0, 1.0, 2.0], size), "arm": rng.choice(ARM.labels, size, p=[1 - treated, treated])}
    y, high = assay(effect, 1.0, **design, rng=rng)
    return pd.DataFrame(design | {"y": y, "high": high, "slope": 1.0})


def exact_moments(frame):
    """The effect's mean and SD, on a grid."""
    grid = np.linspace(-2, 2, 400)
    columns = (frame[name].to_numpy() for name in ("dose", "arm", "y", "high"))
    weights = special.softmax(log_likelihood(grid[:, None], 1.0, *columns).sum(1))
    return grid @ weights, np.sqrt((grid - grid @ weights) ** 2 @ weights)
