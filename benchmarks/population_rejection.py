"""Single tables, and their posteriors by rejection sampling of whole cohorts. It uses NumPy and nothing of Amortix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVELS = {"min": 0, "5%": 0.05, "Q1": 0.25, "median": 0.5, "Q3": 0.75, "95%": 0.95, "max": 1}
QUARTILES, RANGE = ("Q1", "median", "Q3"), ("min", "median", "max")
LOWER, UPPER = "95% CI lower", "95% CI upper"
KEPT, ROUNDS, PATIENTS_AT_ONCE, TRIES = 1500, 3, 1_000_000, 60


def direct(a, b, rng):
    return (a,)


def symmetric(a, b, rng):
    return (np.log(a / 10),)


def saturating(a, b, rng):
    return (100 * a**2 / (25 + a**2),)


def noisy(a, b, rng):
    return (a + rng.normal(0, 2, a.shape),)


def two_times(a, b, rng):
    return a * np.exp(-b / 100), a * np.exp(-b / 12)


def proportional(a, b, rng):
    return a, 3 * a


def capped(a, b, rng):
    """It fails for a quarter of the usual patients."""
    return (np.where(a < 14, a, np.nan),)


def stiff(a, b, rng):
    """It fails for a fifth, and the readouts do not show for whom."""
    return tuple(np.where(a * b < 150, each, np.nan) for each in (a, b))


def flaky(a, b, rng):
    """It fails by chance, and more often for a large `a`."""
    return (np.where(rng.random(a.shape) < 1 / (1 + (a / 15) ** 3), a, np.nan),)


@dataclass(frozen=True)
class Case:
    """Patients have log-normal parameters `a` and, with two `parameters`, `b`. Priors are 95% intervals.

    Each cohort reports `statistics` of every readout. Without `values`, a table is drawn with the spread `true`.
    """

    readouts: Callable
    n: int
    statistics: tuple
    true: float = 0.5
    spread: tuple = (0.1, 1)
    centre: tuple = (3, 30)
    cohorts: int = 1
    parameters: int = 1
    values: tuple = ()

    def summaries(self, populations, rng):
        """[studies, cohorts, readouts, statistics], from log centres and log spreads [studies, 2, parameters]."""
        each = populations.astype(np.float32).repeat(self.cohorts * self.n, 0)
        values = self.patients(each, rng)
        # A patient for whom the simulator fails is drawn again.
        failed = np.flatnonzero(np.isnan(values[0]))
        for _ in range(TRIES * bool(len(failed))):
            values[:, failed] = self.patients(each[failed], rng)
            failed = failed[np.isnan(values[0, failed])]
        values = np.sort(np.moveaxis(values.reshape(len(values), -1, self.cohorts, self.n), 0, 2))
        return np.stack(
            [statistic(values, name, self.beside) + 0 * values[..., -1] for name in self.statistics], -1
        ).astype(float)

    def patients(self, populations, rng):
        centres, log_spreads = populations.transpose(1, 2, 0)
        patients = np.exp(centres + np.exp(log_spreads) * rng.standard_normal(centres.shape, np.float32))
        return np.stack(self.readouts(patients[0], patients[-1], rng))

    @property
    def beside(self):
        return next((name for name in self.statistics if name in ("geometric mean", "median")), "mean")

    def table(self, seed):
        """[cohorts, readouts, statistics], to four digits."""
        if self.values:
            return np.reshape(self.values, (self.cohorts, -1, len(self.statistics)))
        population = np.log([[[10] * self.parameters, [self.true] * self.parameters]])
        exact = self.summaries(population, np.random.default_rng([seed, self.n]))[0]
        return np.reshape([float(f"{value:.4g}") for value in exact.ravel()], exact.shape)

    def rows(self, table):
        return [
            {"cohort": cohort, "n": self.n, "readout": f"y{readout}", "statistic": self.statistics[i], "value": value}
            for (cohort, readout, i), value in np.ndenumerate(table)
        ]

    def features(self, summaries):
        """A one-to-one function of a table, but for its cohorts' order, in which distances mean something."""
        features = summaries.copy()
        if UPPER in self.statistics and self.beside != "median":
            mean, _, upper = np.moveaxis(summaries, -1, 0)
            width = upper - mean if self.beside == "mean" else np.log(upper / mean)
            return np.log([mean, width]).reshape(2, -1).T
        signed = self.readouts in (symmetric, noisy)
        widths = [i for i, name in enumerate(self.statistics) if name in ("SD", "SE", "IQR")]
        quantiles = [i for i, name in enumerate(self.statistics) if name in (*LEVELS, LOWER, UPPER)]
        if self.readouts is saturating:
            features[..., quantiles] /= np.maximum(100 - features[..., quantiles], 1e-6)
        logged = widths if signed else slice(None)
        features[..., logged] = np.log(np.maximum(features[..., logged], 1e-30))
        features[..., quantiles[1:]] = np.log(np.maximum(np.diff(features[..., quantiles]), 1e-6))
        if self.cohorts > 1:
            # Nearly sufficient for cohorts that are alike, and far fewer to match.
            scatter = np.log(features[..., :1].std(1))
            features = np.concatenate([features.mean(1), scatter], -1)
        # A readout that is a multiple of the first says no more.
        return (features[:, :, 0] if self.readouts is proportional else features).reshape(len(features), -1)


def statistic(ordered, name, beside="mean"):
    """A confidence limit is of the statistic `beside` it."""
    n = ordered.shape[-1]
    if name.startswith("95% CI"):
        level = 0.025 if "lower" in name else 0.975
        if beside == "median":
            outside = int(stats.binom.ppf(0.025, n, 0.5))
            return ordered[..., outside - 1 if "lower" in name else n - outside]
        if beside == "geometric mean":
            return np.exp(statistic(np.log(ordered), name))
        return ordered.mean(-1) + stats.t.ppf(level, n - 1) * statistic(ordered, "SE")
    if name == "geometric mean":
        return np.exp(np.log(ordered).mean(-1))
    if name == "geometric CV%":
        return 100 * np.sqrt(np.exp(np.log(ordered).var(-1, ddof=1)) - 1)
    if name == "CV%":
        return 100 * ordered.std(-1, ddof=1) / ordered.mean(-1)
    if name in LEVELS:
        below, share = divmod(LEVELS[name] * (n - 1), 1)
        return ordered[..., int(below)] * (1 - share) + ordered[..., min(int(below) + 1, n - 1)] * share
    if name == "IQR":
        return statistic(ordered, "Q3") - statistic(ordered, "Q1")
    return ordered.mean(-1) if name == "mean" else ordered.std(-1, ddof=1) / (n**0.5 if name == "SE" else 1)


def rejection_sample(case, table, studies=150_000):
    """Centres and spreads [draws, 2, parameters] of the simulated studies that come nearest to the table.

    Each round cuts the prior to a box well around the last one's draws. What distance is left is regressed out.
    """
    rng = np.random.default_rng(0)
    ends = np.log([case.centre, case.spread]).repeat(case.parameters, 0)
    prior = stats.norm(ends.mean(1), np.ptp(ends, axis=1) / 3.92)
    box = np.array([[1e-6], [1 - 1e-6]]).repeat(len(ends), 1)
    for count in [studies // 5] * (ROUNDS - 1) + [studies]:
        draws = prior.ppf(rng.uniform(*box, (count, len(ends))))
        parts = np.array_split(draws.reshape(count, 2, -1), 1 + count * case.n * case.cohorts // PATIENTS_AT_ONCE)
        gaps = np.concatenate([case.features(case.summaries(part, rng)) for part in parts]) - case.features(table[None])
        draws, gaps = (each[np.isfinite(gaps).all(1)] for each in (draws, gaps))
        near = np.arange(len(gaps))
        for kept in (count // 3, 3 * KEPT, KEPT):
            distances = ((gaps @ np.linalg.inv(np.cov(gaps[near].T).reshape(gaps.shape[1], -1))) * gaps).sum(1)
            near = np.argsort(distances)[:kept]
        slopes = np.linalg.lstsq(np.c_[np.ones(KEPT), gaps[near]], draws[near])[0][1:]
        accepted = draws[near] - gaps[near] @ slopes
        box = prior.cdf([accepted.min(0) - accepted.std(0), accepted.max(0) + accepted.std(0)]).clip(1e-9, 1 - 1e-9)
    return np.exp(accepted).reshape(KEPT, 2, -1)


CASES = {
    "quartiles 7.2, 10.1, 14.3 of 60": Case(direct, 60, QUARTILES, values=(7.2, 10.1, 14.3)),
    "quartiles of 6": Case(direct, 6, QUARTILES),
    "quartiles of 300": Case(direct, 300, QUARTILES),
    "quartiles, narrow prior": Case(direct, 20, QUARTILES, spread=(0.25, 0.4)),
    "quartiles, wide prior": Case(direct, 12, QUARTILES, true=0.15, spread=(0.02, 1.5)),
    "quartiles, centre nearly known": Case(direct, 9, QUARTILES, centre=(9.8, 10.2)),
    "5%, median, 95%": Case(direct, 40, ("5%", "median", "95%")),
    "median and range": Case(direct, 10, RANGE),
    "median and IQR": Case(direct, 15, ("median", "IQR")),
    "mean and SD of 4": Case(direct, 4, ("mean", "SD"), true=0.3),
    "mean and SD, skewed": Case(direct, 20, ("mean", "SD"), true=0.9),
    "mean and SE": Case(direct, 100, ("mean", "SE")),
    "mean and range": Case(direct, 12, ("mean", "min", "max")),
    "means of 8 cohorts": Case(direct, 10, ("mean",), cohorts=8),
    "symmetric, quartiles": Case(symmetric, 25, QUARTILES),
    "symmetric, mean and SD": Case(symmetric, 8, ("mean", "SD")),
    "saturating, quartiles": Case(saturating, 15, QUARTILES),
    "saturating, mean and SD": Case(saturating, 15, ("mean", "SD")),
    "noisy, quartiles": Case(noisy, 30, QUARTILES, true=0.3),
    "proportional readouts": Case(proportional, 12, QUARTILES),
    "two times, mean and SD": Case(two_times, 15, ("mean", "SD"), true=0.35, parameters=2),
    "two times, quartiles": Case(two_times, 20, QUARTILES, true=0.35, parameters=2),
    "new: geometric mean and CV%": Case(direct, 12, ("geometric mean", "geometric CV%")),
    "new: mean and CV%, skewed": Case(direct, 20, ("mean", "CV%"), true=0.8),
    "new: median and CV%": Case(direct, 15, ("median", "CV%")),
    "new: mean and CI": Case(direct, 8, ("mean", LOWER, UPPER)),
    "new: geometric mean and CI": Case(direct, 24, ("geometric mean", LOWER, UPPER)),
    "new: median and CI": Case(direct, 30, (LOWER, "median", UPPER)),
    "new: saturating, geometric": Case(saturating, 15, ("geometric mean", "geometric CV%")),
    "new: viable below a cap": Case(capped, 40, QUARTILES, centre=(5, 15)),
    "new: viable by a product": Case(stiff, 20, ("mean", "SD"), true=0.35, centre=(5, 15), parameters=2),
    "new: viable by chance": Case(flaky, 30, QUARTILES, centre=(5, 15)),
}
