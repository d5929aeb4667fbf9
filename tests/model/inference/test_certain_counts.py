"""A prior on a count that the data all but fix."""

import numpy as np
import pytest
from scipy import stats
from toy_simulators import one_thread

import amortix
from amortix import data, latent

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]


@amortix.simulator(latent("n", prior=stats.poisson(2)), data("y"), vectorized=True, max_observations=1)
def counted(n, rng):
    return rng.normal(n, 0.2)


def test_it_is_answered_as_bayes_rule_has_it(tmp_path):
    counts = np.arange(20)
    with one_thread(), amortix.local(tmp_path, device="cpu") as client:
        model = client.train(counted, steps=600, progress=False)
        for prior in (stats.poisson(2), stats.binom(8, 0.3)):
            for y in np.add.outer(range(4), [-0.2, -0.1, 0, 0.1, 0.2]).ravel():
                exact = np.average(counts, weights=prior.pmf(counts) * stats.norm.pdf(y, counts, 0.2))
                assert model.condition(y=y, n=prior).summary()["n"].mean == pytest.approx(exact, abs=0.1)
