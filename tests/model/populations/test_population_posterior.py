"""Single tables against exact posteriors and rejection sampling. Calibration on average can hide a wrong one."""

import numpy as np
import pytest
from scipy import stats

import amortix
from amortix.populations.study import Study
from amortix_model.populations.fit import fit_population, forward_for
from amortix_model.populations.modes import find_posterior
from benchmarks.population import priors_of, simulator_of
from benchmarks.population_rejection import CASES, QUARTILES, Case, direct, rejection_sample, symmetric

LEVELS = [0.05, 0.5, 0.95]


def fitted(case, table, **given):
    simulator = simulator_of(case)
    options = priors_of(case) | {"simulations": 1024, "emulator_steps": 1000, "chains": 2, "progress": False}
    study = Study(simulator, simulator.schema, case.rows(table), options | given)
    return study.pool(), study.question


def marginal_quantiles(mass, axes):
    marginals = [mass.sum(1) / mass.sum(), mass.sum(0) / mass.sum()]
    pairs = zip(marginals, axes, strict=True)
    return np.transpose([np.interp(LEVELS, each.cumsum() - each / 2, axis) for each, axis in pairs])


def posterior_quantiles(case, table):
    """[levels, 2] of the log centre and the log spread, by quadrature, which has no noise of its own."""
    forward = forward_for(*fitted(case, table))
    posterior = find_posterior(forward, 0)
    peak = posterior.starts[0]
    steps = np.linspace(-6, 8, 36)
    axes = peak.point + np.outer(steps, np.sqrt(np.diag(np.linalg.inv(peak.information))))
    potentials = np.array(
        [[posterior.likelihood.potential(np.array([x, y]))[0] for y in axes[:, 1]] for x in axes[:, 0]]
    )
    places = marginal_quantiles(np.exp(potentials.min() - potentials), axes.T)
    found = forward.unknowns.expand(np.array([posterior.likelihood.coordinates.to_point(each)[0] for each in places]))
    return np.hstack([found["centres"], np.log(found["spreads"])])


def test_the_quartiles_of_one_cohort_give_its_spread():
    case = CASES["quartiles 7.2, 10.1, 14.3 of 60"]
    low, _, high = np.exp(posterior_quantiles(case, case.table(0))[:, 1])
    assert (low, high) == pytest.approx((0.41, 0.65), abs=0.02)


@pytest.mark.parametrize(
    "title",
    [
        "quartiles of 6",
        "median and range",
        "median and IQR",
        "mean and SD of 4",
        "mean and SD, skewed",
        "means of 8 cohorts",
        "symmetric, quartiles",
        "saturating, quartiles",
        "proportional readouts",
        "new: geometric mean and CI",
        "new: median and CV%",
        "new: viable below a cap",
    ],
)
def test_a_single_tables_posterior_is_that_of_rejection_sampling(title):
    case = CASES[title]
    table = case.table(7)
    reference = np.log(rejection_sample(case, table, 60_000)[..., 0])
    errors = (posterior_quantiles(case, table) - np.quantile(reference, LEVELS, axis=0)) / reference.std(0)
    assert np.abs(errors).max() < 0.3


@pytest.mark.parametrize("seed", [0, 1])
def test_the_tail_in_which_few_are_viable_is_that_of_rejection_sampling(seed):
    case = CASES["new: viable by a product"]
    table = case.table(0)
    reference = np.log(rejection_sample(case, table)[:, 0])
    draws = fit_population(*fitted(case, table, simulations=4096, draws=1200, seed=seed)).draws
    found = np.quantile(np.log([draws["a_centre"], draws["b_centre"]]), 0.95, axis=(1, 2))
    assert np.abs((found - np.quantile(reference, 0.95, axis=0)) / reference.std(0)).max() < 0.5


def test_unknown_noise_of_a_readout_that_can_be_negative_is_not_taken_for_spread():
    """The readout is log(a / 10), which varies by 0.3 between patients and by 0.4 between measurements."""
    case = Case(symmetric, 2000, ("mean", "SD"), values=(0.01, 0.5), spread=(0.299, 0.301))
    found = fit_population(*fitted(case, case.table(0), assay_cv=None, draws=100)).summary()
    assert found["y0_assay_sd"].median == pytest.approx(0.4, abs=0.015)


def exact_posterior(case, table):
    """Quantiles and SDs. With n = 4 k + 1 the quartiles are order statistics, whose joint density is known."""
    ends = np.log([case.centre, case.spread])
    priors = [stats.norm(each.mean(), np.ptp(each) / 3.92) for each in ends]
    axes = [np.linspace(*prior.interval(1 - 1e-6), 600) for prior in priors]
    centres, log_spreads = np.meshgrid(*axes, indexing="ij", sparse=True)
    z = (np.log(table).reshape(3, 1, 1) - centres) / np.exp(log_spreads)
    low, middle, high = stats.norm.cdf(z)
    k = case.n // 4
    mass = np.exp(-(z**2).sum(0) / 2 - 3 * log_spreads) * priors[0].pdf(centres) * priors[1].pdf(log_spreads)
    mass *= (low * (1 - high)) ** k * ((middle - low) * (high - middle)) ** (k - 1)
    sds = [np.sqrt(np.cov(axis, aweights=mass.sum(1 - i), ddof=0)) for i, axis in enumerate(axes)]
    return marginal_quantiles(mass, axes), np.array(sds)


@pytest.mark.parametrize(
    "case",
    [
        CASES["quartiles, centre nearly known"],
        Case(direct, 13, QUARTILES, true=0.15, spread=(0.02, 1.5)),
        Case(direct, 101, QUARTILES),
    ],
    ids=["known centre", "wide prior", "large cohort"],
)
def test_the_posterior_from_quartiles_is_the_exact_one(case):
    table = case.table(7)
    exact, sds = exact_posterior(case, table)
    assert np.abs((posterior_quantiles(case, table) - exact) / sds).max() < 0.3


def test_quartiles_that_contradict_a_narrow_prior_are_refused():
    """They lie far in the likelihood's tails, where a Gaussian is no guide."""
    case = Case(direct, 9, QUARTILES, true=1.0, spread=(0.1, 0.3))
    with pytest.raises(amortix.PopulationFailed, match="no population within the priors"):
        fit_population(*fitted(case, case.table(7)))
