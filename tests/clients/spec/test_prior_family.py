"""What every kind of prior must do. A new kind joins PRIORS."""

import numpy as np
import pytest
from scipy import stats

from amortix import latent
from amortix.spec.priors import UNIFORM, Beta, Contaminated, LabelWeights, LatentPrior, Normal, Tabulated
from amortix.spec.transforms import Transform

TABLE, _ = Tabulated.of(np.array([0.25]), lambda u: np.where(u < 0.25, -np.inf, np.sin(20 * u) - 4 * u))
NUMERIC = [TABLE, UNIFORM, Beta(1.0, 7.5), Beta(300.0, 40.0), Contaminated(Beta(30.0, 60.0), 0.05)]
NORMALS = [Normal.of_score(0.0, 1.0), Contaminated(Normal.of_score(1.5, 0.1), 0.05)]
PRIORS = [*NUMERIC, *NORMALS, LabelWeights(np.array([0.7, 0.0, 0.3]))]
CELLS = 120_000
PLACES = (np.arange(CELLS) + 0.5) / CELLS


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_the_density_integrates_to_the_cdf_and_the_draws_follow_it(prior):
    integral = np.exp(prior.log_density(PLACES)).cumsum() / CELLS
    np.testing.assert_allclose(integral[999::1000], prior.cdf(PLACES[999::1000] + 0.5 / CELLS), atol=1e-6)
    assert prior.mass(np.array(0.0), np.array(1.0)) == pytest.approx(1)
    rng = np.random.default_rng(0)
    assert stats.kstest(prior.draw(rng.random(4000), rng), prior.cdf).pvalue > 0.01


@pytest.mark.parametrize("prior", NUMERIC, ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("log", [False, True])
def test_quantiles_invert_the_cdf_and_moments_are_those_of_the_density(prior, log):
    levels = np.array([1e-4, 0.05, 0.5, 0.95])
    np.testing.assert_allclose(prior.cdf(prior.quantiles(levels)), levels, rtol=1e-8)
    values, weights = 2 * 10**PLACES if log else 2 + 18 * PLACES, np.exp(prior.log_density(PLACES))
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    transform = Transform.of(latent("a", (2, 20), log=log))
    assert prior.moments(transform) == pytest.approx((mean, sd), rel=1e-5)
    assert LatentPrior.moments(prior, transform) == pytest.approx((mean, sd), rel=0.01)


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_the_network_is_told_the_same_after_the_wire(prior):
    assert LatentPrior.from_wire(prior.to_wire("a")).features() == prior.features()
