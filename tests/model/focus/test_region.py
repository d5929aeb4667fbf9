"""A region's simulations follow the prior wherever the posterior lies, however they were put together."""

import numpy as np
import pytest
from scipy import stats

import amortix
from amortix import latent, vector
from amortix.spec.dependence import Dependence
from amortix_model.focus.region import Region, levels_of, scores_of


def around(centres, shares, sd, seed=0):
    rng = np.random.default_rng(seed)
    draws = rng.normal(rng.choice(centres, 4000, p=shares), sd)
    return Region.around(draws, rng), draws, rng


def test_a_small_mode_is_kept_and_each_has_its_prior_weight():
    region, draws, rng = around([[-1.5, 0.0], [0.5, 0.5]], [0.03, 0.97], 0.05)
    assert region.share_outside(draws) < 0.005
    assert region.card.mass < 0.1
    drawn = region.draw(100_000, rng)
    for centre in ([-1.5, 0.0], [0.5, 0.5]):
        prior = np.prod(stats.norm.cdf(np.add(centre, 0.05)) - stats.norm.cdf(np.subtract(centre, 0.05)))
        share = (np.abs(drawn - centre) < 0.05).all(1).mean()
        assert share * region.card.mass == pytest.approx(prior, rel=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_narrow_mode_is_told_from_the_hedge_around_it(seed):
    rng = np.random.default_rng(seed)
    mode = np.array([[-0.0125, 0.126]])
    parts = ([0.524, 0.126], 0.014, 3848), (mode, [0.0025, 0.013], 112), ([0, 0.126], [0.25, 0.04], 40)
    draws = np.vstack([rng.normal(centre, sd, (count, 2)) for centre, sd, count in parts])
    assert Region.around(draws, rng).with_strays(draws, True, rng).depth(mode) > 0


@pytest.mark.parametrize("is_last", [False, True])
def test_a_mode_that_is_still_faint_wide_and_out_of_place_is_simulated_as_the_prior_says(is_last):
    rng = np.random.default_rng(0)
    draws = rng.normal([-0.44, 0.0, 0.0], [0.08, 0.18, 0.13], (4000, 3))
    draws[:100] = rng.normal([1.6, 0.0, 0.0], [0.3, 0.2, 0.15], (100, 3))
    mode = rng.normal([1.87, 0.0, 0.0], [0.02, 0.12, 0.15], (1000, 3))
    region = Region.around(draws, rng).with_strays(draws, is_last, rng)
    assert region.share_outside(mode) < 0.05
    assert region.card.mass < 0.2


@pytest.mark.parametrize("moved", [0.0, 0.6])
def test_kept_and_new_simulations_together_are_the_new_regions(moved):
    earlier = around([[0.0, 0.0]], [1], 0.12)[0]
    region, _, rng = around([[moved, 0.0]], [1], 0.08, seed=1)
    old = earlier.draw(20_000, rng)
    kept, new = region.refill(earlier, old, 10_000, rng)
    assert len(new) == 10_000
    assert kept.sum() > 500
    both = np.vstack([old[kept], new])
    direct = region.draw(50_000, rng)
    assert stats.ks_2samp(both, direct).pvalue.min() > 0.001
    assert stats.ks_2samp(region.depth(both), region.depth(direct)).pvalue > 0.001


@pytest.mark.parametrize("strays", [0, 160])
def test_ten_latents_and_a_tiny_posterior_are_drawn_in_bounded_time(strays):
    rng = np.random.default_rng(0)
    draws = rng.normal(1.0, 0.02, (4000, 10))
    draws[:strays] = rng.normal(1.0, 0.3, (strays, 10))
    region = Region.around(draws, rng)
    assert region.card.mass < 1e-9
    assert region.share_outside(draws[strays:]) < 0.02
    assert (region.draw(2000, rng).std(0) > 3.5 * 0.02).all()
    # A hedge is too wide to take in, so the last round spends nothing on it.
    assert region.with_strays(draws, True, rng).card.mass < 1e-9
    assert region.with_strays(draws, False, rng).share_outside(draws[strays:]) < 0.02


def test_a_posterior_that_has_moved_is_seen_to_lie_outside():
    region, draws, _ = around([[0.0, 0.0]], [1], 0.05)
    assert region.share_outside(draws + 0.15) > 0.5


def test_every_kind_of_prior_becomes_standard_normal():
    parameters = [
        latent("kind", labels=["a", "b", "c"]),
        latent("lag", prior=stats.poisson(3)),
        latent("rate", (0.1, 10), log=True),
        *vector(latent("w", prior=stats.multivariate_normal([0, 1], [[1, 0.9], [0.9, 1]])), 2),
        *vector(latent("share", prior=stats.dirichlet([1, 2, 3])), 3),
    ]
    rng = np.random.default_rng(0)
    values = Dependence(parameters).from_unit(levels_of(rng.standard_normal((4000, 8))))
    scores = scores_of(parameters, values, rng)
    assert stats.kstest(scores, "norm").pvalue.min() > 0.001
    assert np.corrcoef(scores.T) == pytest.approx(np.eye(8), abs=0.06)
    Region.whole(8).check_source_of(scores, parameters, rng)
    with pytest.raises(amortix.InvalidInput, match="not made at the levels"):
        around([[0.0] * 8], [1], 0.05)[0].check_source_of(scores, parameters, rng)
