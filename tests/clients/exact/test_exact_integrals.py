"""The integrator against closed forms, with no network."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate as quadrature
from scipy import special, stats

from amortix import RefinementFailed, latent, vector
from amortix.exact.integrate import searched
from amortix.exact.run import Aim
from amortix.exact.target import CHUNK, Target
from amortix.exact.weights import Tally
from amortix.spec.space import Space
from amortix.spec.wire import Belief
from benchmarks import integrals


def tally_of(log_weights, room=8192):
    tally, rng = Tally(1, room), np.random.default_rng(0)
    for chunk in np.array_split(log_weights, 20):
        tally.add(chunk[:, None], chunk, rng)
    return tally


@pytest.mark.parametrize("pilot", integrals.PILOTS)
@pytest.mark.parametrize("case", integrals.CASES)
def test_closed_forms_are_met_within_a_hundredth_of_a_nat_whatever_the_pilot(case, pilot):
    error, found = integrals.closed_form(case, pilot, 40_000, seed=1)
    assert abs(error) < min(0.01, 4 * found.standard_error)
    assert found.pareto_k <= 0.7
    assert found.method == ("network" if pilot == "matched" else "adaptive_volume")


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_the_network_never_draws_is_found_even_in_a_short_run(seed):
    error, found = integrals.closed_form("two modes", "half missing", 1000, seed)
    assert abs(error) < 4 * found.standard_error < 0.1
    assert (found.draw(2000, np.random.default_rng(0))[:, 0] < 0.5).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_a_narrow_mode_that_no_draw_hits_is_climbed_to(seed):
    error, _ = integrals.narrow_mode(0.02, 0.02, seed)
    assert abs(error) < 0.1


def test_the_thin_shell_is_met_with_errors_that_cover_where_adaptive_volume_alone_is_biased():
    assert pytest.approx(-8.2636, abs=1e-4) == integrals.SHELL
    runs = [integrals.shell(seed, 2000) for seed in range(6)]
    errors = np.array([run.log_evidence for run in runs]) - integrals.SHELL
    plain = np.array([integrals.shell_by_volume(seed) for seed in range(6)]) - integrals.SHELL
    assert abs(errors.mean()) < 0.02 < plain.mean()
    assert (np.abs(errors) < 3 * np.array([run.standard_error for run in runs])).all()


def test_memory_does_not_grow_with_the_run():
    integrals.closed_form("round", "matched", 100, 0)  # Imports are no part of it.
    (short, few), (long, many) = map(integrals.shell_memory, (2000, 12_000))
    assert many > 4 * few
    assert long < 1.25 * short


def test_the_likelihood_gets_chunks_and_no_more_than_its_budget_and_then_there_is_no_number():
    sizes = []

    def needle(x):
        sizes.append(len(x))
        return -0.5 * ((np.linalg.norm(x, axis=1) - 0.5) / 1e-7) ** 2

    with pytest.raises(RefinementFailed, match=r"at most 60000 evaluations.*Pareto k"):
        integrals.evidence(needle, integrals.proposal(integrals.CASES["round"]), 1000, 0, budget=60_000)
    assert max(sizes) <= CHUNK
    assert sum(sizes) <= 60_000


@pytest.mark.parametrize(
    ("value", "message"), [(-np.inf, "no latents"), (-1e308, "no latents"), (np.nan, "is nan for x")]
)
def test_a_likelihood_that_is_nowhere_a_number_is_an_error(value, message):
    with pytest.raises(RefinementFailed, match=message):
        integrals.evidence(lambda x: np.full(len(x), value), None, 1000, 0, budget=20_000)


def test_a_likelihood_that_is_flat_in_a_small_box_and_zero_elsewhere():
    found = integrals.evidence(lambda x: np.where((np.abs(x - 0.3) < 0.2).all(1), 0.0, -np.inf), None, 4000, 0)
    assert found.log_evidence == pytest.approx(5 * np.log(0.2), abs=4 * found.standard_error)


def test_a_small_budget_gives_what_it_can_and_says_so():
    case = integrals.CASES["round"]
    found = integrals.evidence(case.log_density, integrals.proposal(case), 4000, 0, budget=1000)
    assert found.evaluations <= 1000
    assert found.log_evidence == pytest.approx(-5 * np.log(2), abs=4 * found.standard_error)
    assert [notice.code for notice in found.notices(4000)] == ["few_effective_draws"]


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_streamed_figures_are_those_of_all_the_weights(k):
    logs = np.log(stats.genpareto.rvs(k, size=50_000, random_state=0))
    tally, weights = tally_of(logs), np.exp(logs)
    assert tally.pareto_k() == pytest.approx(array_stats.psislw(-logs)[1], abs=0.005)
    assert tally.pareto_k() == pytest.approx(k, abs=0.15)
    assert tally.ess == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert tally.standard_error == pytest.approx(weights.std() / weights.mean() / np.sqrt(len(logs)))
    places, pooled = tally.pool()
    assert len(places) == 8192
    assert special.softmax(pooled) @ places[:, 0] == pytest.approx(special.softmax(logs) @ logs, abs=0.06)


def test_labels_and_counts_are_summed_under_their_priors():
    variables = [latent("kind", labels=["a", "b", "c"]), latent("n", (0, 9), count=True)]
    space = Space(variables, [Belief("kind", probs=[0.7, 0.0, 0.3]), Belief("n", shapes=(2.0, 5.0))])
    table = np.random.default_rng(0).normal(0, 2, (3, 10))
    target = Target(space, lambda p: table[p["kind"].astype(int), p["n"].astype(int)], 10**6)
    found = searched(target, [], Aim(20_000), np.random.default_rng(0))
    prior = np.outer([0.7, 0, 0.3], np.diff(stats.beta(2, 5).cdf(np.linspace(0, 1, 11))))
    assert found.log_evidence == pytest.approx(special.logsumexp(table, b=prior), abs=4 * found.standard_error)


def test_a_doubted_prior_on_a_vector_holds_or_fails_as_a_whole():
    parts = vector(latent("w", (0, 1), trust=0.95), 2)
    space, rng = Space(parts, [Belief(part.name, shapes=(80.0, 20.0)) for part in parts]), np.random.default_rng(0)
    target = Target(space, lambda p: stats.norm.logpdf([p["w[0]"], p["w[1]"]], [[0.8], [0.6]], 0.05).sum(0), 10**6)
    found = searched(target, [], Aim(20_000), rng)
    believed = [
        quadrature.quad(lambda w, y=y: stats.beta.pdf(w, 80, 20) * stats.norm.pdf(w, y, 0.05), 0, 1)[0]
        for y in (0.8, 0.6)
    ]
    assert found.log_evidence == pytest.approx(np.log(0.95 * np.prod(believed) + 0.05), abs=4 * found.standard_error)
    assert (space.draw(100_000, rng) < 0.5).all(1).mean() == pytest.approx(0.05 / 4, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_nearly_equal_weights_with_a_bounded_shoulder_have_no_heavy_tail(seed):
    rng, tally = np.random.default_rng(seed), Tally(1, 8192)
    weights = np.where(rng.random(8192) < 0.015, rng.uniform(1, 3, 8192), rng.normal(1, 0.01, 8192))
    assert array_stats.psislw(-np.log(weights))[1] > 0.7
    tally.add(np.zeros((8192, 1)), np.log(weights), rng)
    assert tally.pareto_k() < 0.5
