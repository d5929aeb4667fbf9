"""What every kind of mixture head must do, against its own density summed on a grid. A new kind is tested unasked."""

import numpy as np
import pytest
import torch
from scipy import stats

from amortix_model.network.heads import Categorical, Mixture, NormalMixture
from amortix_model.network.objective import TORCH

pytestmark = [pytest.mark.parametrize("edge", [1.0, None]), pytest.mark.parametrize("kind", Mixture.__subclasses__())]
PARTS = np.array([np.log([0.5, 0.3, 0.2]), [-0.9, 0.2, 0.95], [0.3, 0.05, 0.2]])
CELLS = 200_000


def test_masses_quantiles_and_moments_are_those_of_the_density(kind, edge):
    head, reach = kind(*PARTS, edge), edge or 12.0
    z = reach * (2 * (np.arange(CELLS) + 0.5) / CELLS - 1)
    mass = np.exp(head.log_density(z)) * 2 * reach / CELLS
    assert mass.sum() == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(head.moments(), [mass @ z, mass @ z**2], atol=1e-6)
    held = z.clip(-0.95, 0.9)
    np.testing.assert_allclose(head.clipped_moments(np.array([-0.95, 0.9])), [mass @ held, mass @ held**2], atol=1e-6)
    assert head.partial_exponential(-head.edge, head.edge, np.array(0.7)) == pytest.approx(mass @ np.exp(0.7 * z))
    assert np.exp(head.log_mass(-0.6, 0.3)) == pytest.approx(mass[(z > -0.6) & (z < 0.3)].sum(), abs=1e-6)
    levels = np.array([0.01, 0.5, 0.9])
    np.testing.assert_allclose(np.interp(head.quantiles(levels), z, mass.cumsum()), levels, atol=1e-3)
    if kind is NormalMixture and edge:
        cut = [stats.truncnorm((-1 - mean) / sd, (1 - mean) / sd, mean, sd) for _, mean, sd in PARTS.T]
        np.testing.assert_allclose(
            np.exp(head.log_density(z[::9999])), np.exp(PARTS[0]) @ [c.pdf(z[::9999]) for c in cut]
        )


def test_draws_follow_the_cdf_in_numpy_and_torch_alike(kind, edge):
    pick, level = np.random.default_rng(0).random((2, 5000))
    rows = PARTS[:, None].repeat(5000, 1)
    drawn = kind(*rows, edge).draw(pick, level)
    assert stats.kstest(drawn, lambda z: kind(*PARTS, edge).tails(z)[0]).pvalue > 0.01
    in_torch = kind(*torch.tensor(rows), edge, TORCH).draw(torch.tensor(pick), torch.tensor(level))
    np.testing.assert_allclose(in_torch, drawn, atol=1e-9)
    assert np.bincount(Categorical(rows[0]).choose(pick)) / 5000 == pytest.approx([0.5, 0.3, 0.2], abs=0.02)


def test_training_scores_the_density_that_is_served(kind, edge):
    trained, served = kind(*torch.tensor(PARTS), torch.tensor(edge or np.inf), TORCH), kind(*PARTS, edge)
    low, width = np.array([[-0.5, 0.21], [0.0, 0.1]])
    found = trained.log_likelihood(torch.tensor(low), torch.tensor(width))
    np.testing.assert_allclose(found, [served.log_density(-0.5), served.log_mass(0.21, 0.31)], rtol=1e-6)


def test_quantiles_of_wide_mixtures_do_not_stick_at_a_bound(kind, edge):
    """Such a mixture is what a network gives for a latent that the data leave at its prior."""
    rng = np.random.default_rng(0)
    shape = (2000, 1, 8)
    head = kind(rng.normal(size=shape), rng.normal(0, 0.7, shape), rng.uniform(0.2, 1.6, shape), edge)
    levels = np.tile([0.001, 0.05, 0.5, 0.95, 0.999], (2000, 1))
    np.testing.assert_allclose(head.tails(head.quantiles(levels))[0], levels, atol=1e-6)


@pytest.mark.parametrize("mean", [-1.5, 0.2, 1.5])
def test_a_components_quantiles_invert_its_cdf_wherever_its_mean_lies(kind, edge, mean):
    head, levels = kind(np.zeros(1), np.array([mean]), np.array([0.2]), edge), np.array([0.001, 0.3, 0.999])
    np.testing.assert_allclose(head.tails(head.component_quantile(head.mean, head.scale, levels))[0], levels, rtol=1e-6)
