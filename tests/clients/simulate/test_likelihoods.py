"""A likelihood of two outputs, which were not observed equally often."""

import numpy as np
import pytest
from scipy import stats

from amortix import Likelihood, data, latent
from amortix.spec.errors import RefinementFailed
from amortix.spec.wire import Series

VARIABLES = (latent("mu", (0, 10)), data("u"), data("v"))
pytestmark = pytest.mark.parametrize("vectorized", [False, True])


def scored(function, vectorized, draws, u=(4.2,), v=()):
    observations = [Series("u", [[]] * len(u), list(u)), Series("v", [[]] * len(v), list(v))]
    return Likelihood(function, vectorized).bind(VARIABLES, observations)({"mu": np.linspace(0, 10, draws)})


def added(mu, u, v):
    return stats.norm.logpdf(u, mu) + stats.norm.logpdf(v, mu)


@pytest.mark.parametrize(("function", "draws"), [(added, 1), (added, 64), (lambda **each: added(**each).sum(-1), 64)])
def test_terms_that_vanish_with_an_empty_output_are_refused(function, draws, vectorized):
    with pytest.raises(RefinementFailed, match="v has 0 and u has 1"):
        scored(function, vectorized, draws)


def test_a_lone_term_that_is_repeated_is_refused(vectorized):
    with pytest.raises(RefinementFailed, match="u has 1 and v has 3"):
        scored(added, vectorized, 4, v=(1, 2, 3))


@pytest.mark.parametrize("v", [(), (1, 2, 3)])
def test_outputs_that_are_summed_apart_score_what_was_observed(v, vectorized):
    def apart(mu, u, v):
        return stats.norm.logpdf(u, mu).sum(-1) + stats.norm.logpdf(v, mu).sum(-1)

    exact = sum(stats.norm.logpdf(value, np.linspace(0, 10, 64)) for value in (4.2, *v))
    assert scored(apart, vectorized, 64, v=v) == pytest.approx(exact)


@pytest.mark.parametrize("holds", [lambda u: u > 0, lambda u: u < 9, lambda u: abs(u - 4) < 0.5])
def test_observations_that_are_certain_under_every_draw_are_no_fault(holds, vectorized):
    def certain(mu, u, v):
        return np.where(holds(u + 0 * mu), 0.0, -np.inf).sum(-1) + stats.norm.logpdf(v, mu).sum(-1)

    assert scored(certain, vectorized, 64).tolist() == [0.0] * 64


def test_no_observations_are_certain(vectorized):
    assert scored(added, vectorized, 64, u=()).tolist() == [0.0] * 64
