"""Pooling people whose own posteriors are exact, against the group's posterior on a grid."""

import numpy as np
import pytest
from scipy import special, stats

from amortix import Across, PoolingFailed, latent
from amortix.spec.wire import Fit
from amortix_model.groups import checks
from amortix_model.groups.pooling import pool
from amortix_model.groups.population import Population
from amortix_model.runtime.base import finish

EFFECT = latent("effect", prior=stats.norm(0, 3))
VAGUE = Across(stats.norm(0, 2), stats.halfcauchy(scale=1))


class GridPerson:
    """Of one latent, whose prior has these logs on a fine grid."""

    def __init__(self, function, grid, log_prior):
        self.function = function
        self.grid = grid
        self.log_prior = log_prior

    def draw(self, count, rng):
        yield
        return rng.choice(self.grid, (1, count), p=special.softmax(self.function(self.grid) + self.log_prior))

    def log_likelihood(self, values):
        yield
        return self.function(values[0])


def pooled(across, people, n=4000, strict=True, is_exact=False):
    population = Population(across)
    rng = np.random.default_rng(0)
    pooling = finish(pool(population, {f"p{i}": person for i, person in enumerate(people)}, n, strict, rng, is_exact))
    return pooling, finish(pooling.draw(0, rng))


def effects(functions):
    grid = np.linspace(-18, 18, 20001)
    return [GridPerson(function, grid, -(grid**2) / 18) for function in functions]


def moments(values, weights):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def on_grid(functions, across, means, sds, edges):
    """The moments of the mean, the SD and the first person's point. The normal is cut to the cells' `edges`."""
    mean, sd = (each.ravel() for each in np.meshgrid(means, sds))
    points = (edges[1:] + edges[:-1]) / 2
    cells = np.diff(special.ndtr((edges - mean[:, None]) / sd[:, None]))
    cells /= cells.sum(1, keepdims=True)
    likelihoods = np.array([special.softmax(function(points)) for function in functions])
    marginals = likelihoods @ cells.T + 1e-300
    weights = special.softmax(np.log(marginals).sum(0) + across[0].logpdf(mean) + across[1].logpdf(sd))
    return (
        moments(mean, weights),
        moments(sd, weights),
        moments(points, (weights / marginals[0]) @ cells * likelihoods[0]),
    )


def assert_close(draws, exact):
    for found, (mean, sd) in zip(draws, exact, strict=True):
        assert abs(found.mean() - mean) < 0.1 * sd
        assert found.std() == pytest.approx(sd, rel=0.08)


def normal(centre, width):
    return lambda x: -0.5 * ((x - centre) / width) ** 2


def skewed(centre, width):
    return lambda x: (x - centre) / width - np.exp(np.minimum((x - centre) / width, 20))


def two_humps(centre, width):
    return lambda x: np.logaddexp(normal(centre, width)(x), normal(-centre, width)(x))


NOISE = {normal: stats.norm(), skewed: stats.gumbel_r(), two_humps: stats.norm()}


def simulated(shape, count, mean, sd, width):
    rng = np.random.default_rng(1)
    return [shape(each, width) for each in rng.normal(mean, sd, count) + width * NOISE[shape].rvs(count, rng)]


@pytest.mark.parametrize(
    ("shape", "count", "sd", "width", "widest"),
    [
        (normal, 8, 0.0, 1.0, 4),
        (normal, 12, 2.0, 0.02, 5),
        (skewed, 50, 0.0, 1.0, 1.2),
        (skewed, 20, 1.0, 1.0, 3),
        (two_humps, 15, 0.3, 0.4, 1.5),
    ],
    ids=["funnel", "far apart", "skewed and alike", "skewed", "two humps"],
)
def test_the_group_and_a_person_are_those_of_a_grid(shape, count, sd, width, widest):
    functions = simulated(shape, count, 1.5, sd, width)
    priors = stats.norm(0.5, 2), stats.halfcauchy(scale=1)
    pooling, points = pooled({EFFECT: Across(*priors)}, effects(functions))
    sds = (np.arange(30) + 0.5) * widest / 30
    exact = on_grid(functions, priors, np.arange(-3, 5, 0.06), sds, np.arange(-14, 17, 0.02 if sd < 2 else 0.015))
    assert_close([pooling.normals.mean, pooling.normals.sd, points], exact)
    assert pooling.ess > 2500
    assert not pooling.notices


@pytest.mark.parametrize("shape", [normal, skewed, two_humps])
def test_fifty_people_share_one_value(shape):
    functions = simulated(shape, 50, 1.5, 0, 0.7)
    pooling, points = pooled({EFFECT: Across(stats.norm(0.5, 2), 0)}, effects(functions))
    grid = np.linspace(-4, 4, 4001)
    weights = special.softmax(sum(function(grid) for function in functions) + stats.norm(0.5, 2).logpdf(grid))
    assert_close([points, np.abs(points)], [moments(grid, weights), moments(np.abs(grid), weights)])
    assert (points == pooling.normals.mean).all()


def test_a_mean_far_sharper_than_anyones_own_is_refused_since_bias_is_magnified():
    with pytest.raises(PoolingFailed, match=r"1[123] times as sharp") as caught:
        pooled({EFFECT: Across(sd=0)}, effects(simulated(normal, 144, 1, 0, 0.5)), 100)
    assert caught.value.code == "magnified_bias"


def test_the_bumps_own_error_does_not_add_up_over_many_people():
    # Of the log SD of 16 normal values, which one bump nearly fits.
    squares = np.random.default_rng(0).chisquare(15, 144)
    functions = [lambda x, each=each: -15 * x - each / 2 * np.exp(-2 * x) for each in squares]
    people = [GridPerson(function, np.linspace(-1.8, 0.33, 400), 0) for function in functions]
    pooling, _ = pooled({EFFECT: Across(stats.uniform(-2, 4), 0)}, people, 2000, is_exact=True)
    variance = stats.invgamma(15 * 144 / 2, scale=squares.sum() / 2)
    assert_close([np.exp(2 * pooling.normals.mean)], [(variance.mean(), variance.std())])


def test_four_modes_of_two_latents_are_all_kept():
    class Unsigned:
        def __init__(self, centre):
            self.centre = centre[:, None]

        def draw(self, count, rng):
            yield
            return rng.choice([-1, 1], (2, count)) * rng.normal(self.centre, 0.1, (2, count))

        def log_likelihood(self, values):
            yield
            return two_humps(self.centre, 0.1)(values).sum(0)

    across = {latent(name, (-3, 3)): Across(sd=stats.halfnorm(scale=0.3)) for name in "ab"}
    pooling, _ = pooled(across, map(Unsigned, np.random.default_rng(0).normal(1, 0.2, (12, 2))))
    assert np.bincount([1, 2] @ (pooling.normals.mean > 0)) / 4000 == pytest.approx([0.25] * 4, abs=0.04)


def test_a_bounded_latents_normal_is_cut_and_says_so():
    rng = np.random.default_rng(2)
    truth = stats.truncnorm(-0.5, 4.5, 0.1, 0.2).rvs(25, rng)
    functions = [normal(each, 0.12) for each in rng.normal(truth, 0.12)]
    priors = stats.norm(0.3, 0.5), stats.halfnorm(scale=0.4)
    people = [GridPerson(function, np.linspace(0, 1, 2001), 0) for function in functions]
    pooling, points = pooled({latent("share", (0, 1)): Across(*priors)}, people)
    exact = on_grid(functions, priors, np.arange(0.005, 1, 0.01), np.arange(0.005, 0.9, 0.01), np.linspace(0, 1, 401))
    assert_close([pooling.normals.mean, pooling.normals.sd, points], exact)
    assert points.min() >= 0
    assert [notice.code for notice in pooling.notices] == ["group_cut"]


def test_silent_data_leave_the_priors():
    people = [GridPerson(np.zeros_like, np.linspace(0, 1, 2001), 0)] * 30
    pooling, _ = pooled({latent("share", (0, 1)): Across(sd=stats.halfnorm(scale=0.5))}, people)
    assert_close(pooling.normals[:2], [(0.5, 12**-0.5), (0.5 * 0.798, 0.5 * 0.603)])


class NormalPerson:
    """A normal likelihood of the latents' logs, whose priors are standard normal."""

    def __init__(self, centre, covariance):
        self.likelihood = stats.multivariate_normal(centre, covariance)
        gain = np.linalg.inv(covariance + np.eye(len(centre)))
        self.posterior = stats.multivariate_normal(gain @ centre, np.eye(len(centre)) - gain)

    def draw(self, count, rng):
        yield
        return np.exp(self.posterior.rvs(count, rng).T)

    def log_likelihood(self, values):
        yield
        return self.likelihood.logpdf(np.log(values.T))


def test_correlated_latents_with_a_shared_a_fixed_and_an_unknown_sd():
    rng = np.random.default_rng(3)
    covariance = 0.16 * (0.85 + 0.15 * np.eye(3))
    centres = rng.multivariate_normal([0.4, -0.3, 0.2], covariance + np.diag([0, 0.09, 0.04]), 20)
    spreads = 0, 0.3, stats.halfnorm(scale=0.5)
    across = {
        latent(name, prior=stats.lognorm(1)): Across(stats.norm(0, 1), sd, log=True)
        for name, sd in zip("abc", spreads, strict=True)
    }
    pooling, points = pooled(across, [NormalPerson(centre, covariance) for centre in centres])

    # Given the last SD, the centres are jointly normal with all else.
    sds = np.arange(0.005, 0.8, 0.01)
    logs, means, variances = [], [], []
    for sd in sds:
        between = np.diag([0, 0.09, sd**2])
        joint = np.kron(np.eye(20), covariance + between) + np.kron(np.ones((20, 20)), np.eye(3))
        links = np.concatenate([np.tile(np.eye(3), 20), np.tile(np.eye(3), 20) + np.kron(np.eye(20)[0], between)])
        gain = np.linalg.solve(joint, links.T).T
        logs.append(stats.multivariate_normal.logpdf(centres.ravel(), cov=joint) + spreads[2].logpdf(sd))
        means.append(gain @ centres.ravel())
        variances.append(1 + np.r_[0, 0, 0, between.diagonal()] - (gain * links).sum(1))
    weights = special.softmax(logs)
    mean, sd = moments(np.array(means), weights)
    exact = [*zip(mean, np.sqrt(sd**2 + weights @ variances), strict=True), moments(sds, weights)]
    assert_close([*pooling.normals.mean, *points, pooling.normals.sd[2]], exact)


def test_fixed_numbers_shrink_by_the_textbook_formula():
    _, points = pooled({EFFECT: Across(1, 0.5)}, effects([normal(2, 0.5), normal(0, 1)]))
    assert_close(points, [(1.5, 0.5 / 2**0.5)])


@pytest.mark.parametrize(
    ("across", "functions", "code", "words"),
    [
        (Across(sd=0), [*simulated(normal, 20, 1, 0, 0.3), normal(3, 0.3)], "people_disagree", r"1 of 21 .*\(p20\)"),
        (Across(sd=0), simulated(normal, 50, 1, 0.4, 0.3), "people_disagree", "one value of effect"),
        (Across(sd=0.01), simulated(normal, 10, 1, 2, 0.3), "people_disagree", "too narrow"),
        (Across(stats.norm(0, 20), 1), simulated(normal, 10, 12, 1, 1), "outside_training", "effect far into"),
        (
            Across(stats.norm(0, 0.01), 1),
            [normal(0, 1), normal(13, 0.1)],
            "outside_training",
            "p1",
        ),
        (Across(stats.norm(-3, 0.3), 2), simulated(normal, 100, 0.5, 2, 0.1), "pooling_failed", "effect_mean where"),
    ],
)
def test_what_cannot_be_trusted_fails_and_says_why(across, functions, code, words):
    with pytest.raises(PoolingFailed, match=words) as caught:
        pooled({EFFECT: across}, effects(functions), 500)
    assert caught.value.code == code


def test_disagreement_is_a_warning_unless_strict():
    pooling, _ = pooled({EFFECT: Across(sd=0)}, effects([normal(0, 0.3), normal(3, 0.3)]), 500, strict=False)
    assert [notice.code for notice in pooling.notices] == ["people_disagree"]


def test_the_fit_check_allows_for_the_number_of_people():
    def judged(*p_values):
        fits = {f"p{i}": Fit(p >= 0.01, p) for i, p in enumerate([*p_values, *[0.5] * 50])}
        return checks.of_fits(fits, strict=True)

    assert judged() == (Fit(True, 1.0), [])
    assert "p0" in judged(0.004)[1][0].message
    for p_values in ([1e-5], [0.005] * 10):
        with pytest.raises(PoolingFailed, match="p0"):
            judged(*p_values)
