"""Copulas for each combination of humps, on posteriors whose humps are known."""

import numpy as np
import pytest
from scipy import special, stats

from amortix.spec.copula import Copula
from amortix.spec.priors import Tabulated
from amortix_model.inference.humps import Copulas, valleys, without_spill

SD = 0.03


def table(*centres):
    def log_density(places):
        return special.logsumexp(stats.norm.logpdf(places[:, None], centres, SD), 1)

    return Tabulated.of(np.linspace(0, 1, 101), log_density)[0]


def refitted(centres, count=4000):
    """To exact draws of equally likely humps at these places."""
    rng = np.random.default_rng(0)
    places = rng.normal(centres[rng.integers(len(centres), size=count)], SD)
    tables = [table(*column) for column in centres.T]
    whole = Copula.fit(tables, places, np.ones(count))
    # The copula's own draws show where it spills.
    places = np.r_[places, whole.draw(count, rng)]
    target = special.logsumexp(stats.norm.logpdf(places[:, None], centres, SD).sum(2), 1) - np.log(len(centres))
    drawn = np.logaddexp(target, whole.log_density(places)) + np.log(count)
    return without_spill(whole, list(map(valleys, tables)), places, np.exp(target - drawn), target, drawn)


@pytest.mark.parametrize(("centres", "expected"), [((0.5,), []), ((0.5, 0.55), []), ((0.2, 0.5, 0.7), [0.35, 0.6])])
def test_valleys_lie_between_humps_that_are_apart(centres, expected):
    assert valleys(table(*centres)) == pytest.approx(expected, abs=0.005)


def test_draws_and_densities_keep_to_the_combinations_that_there_are():
    fitted = refitted(np.array([[0.3, 0.3], [0.7, 0.7], [0.3, 0.7]]))
    assert isinstance(fitted, Copulas)
    expected = np.array([[1, 1], [0, 1]]) / 3
    places = fitted.at_levels(np.random.default_rng(1).random((20_000, 3)))
    drawn = np.histogram2d(*places.T, 2, [(0, 1)] * 2)[0] / 20_000
    axis = (np.arange(200) + 0.5) / 200
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2)
    summed = np.exp(fitted.log_density(grid)).reshape(2, 100, 2, 100).mean((1, 3)) / 4
    for masses in drawn, summed:
        assert masses == pytest.approx(expected, abs=0.02)
        assert masses[1, 0] < 1e-3
    levels = np.random.default_rng(2).random((2000, 3))
    assert (fitted.at_levels(levels, [0.7])[:, 1] > 0.5).mean() > 0.995
    assert (fitted.at_levels(levels, [0.3])[:, 1] > 0.5).mean() == pytest.approx(0.5, abs=0.05)


def test_too_many_combinations_are_refused_unless_one_copula_will_do():
    corners = np.array(list(np.ndindex((2,) * 7)))
    assert isinstance(refitted(0.3 + 0.4 * corners), Copula)
    assert refitted(0.3 + 0.4 * corners[corners.sum(1) % 2 == 0]) is None
