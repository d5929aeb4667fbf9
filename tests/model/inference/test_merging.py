"""A merged mixture is the same distribution, as SciPy's normals give it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from amortix_model.inference.merging import merged


def average(seed, apart, draws=128):
    """Eight components whose parameters move from draw to draw, the means by so many of their scales."""
    rng = np.random.default_rng(seed)
    scale = np.exp(rng.uniform(-7, 0, 8) + rng.normal(0, 0.2, (draws, 8)))
    mean = rng.uniform(-1, 1, 8) + apart * scale * rng.normal(size=(draws, 8))
    return special.log_softmax(rng.normal(0, 2, (draws, 8)), 1).ravel(), mean.ravel(), scale.ravel()


def cdf(at, log_weight, mean, scale):
    return stats.norm.cdf(at[:, None], mean, scale) @ special.softmax(log_weight)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.3, 3.0, 300.0]))
def test_moments_are_kept_and_probabilities_hardly_move(seed, apart):
    whole = average(seed, apart)
    fewer = merged(*whole).reshape(3, -1)
    moments = [[mean, mean**2 + scale**2] @ special.softmax(logs) for logs, mean, scale in (whole, fewer)]
    assert moments[1] == pytest.approx(moments[0], rel=1e-9)
    at = np.concatenate([whole[1][::15] + sds * whole[2][::15] for sds in (-1, 0, 2)])
    assert cdf(at, *fewer) == pytest.approx(cdf(at, *whole), abs=0.002)


def test_like_draws_leave_few_components_and_ruled_out_ones_do_no_harm():
    log_weight, mean, scale = average(0, 0.3, draws=512)
    log_weight[::8] = -np.inf
    row = merged(log_weight, mean, scale)
    assert len(row) <= 3 * 256
    assert np.isfinite(row).all()
