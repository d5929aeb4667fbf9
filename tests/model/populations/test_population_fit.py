"""The fit's parts against brute force, and the whole against populations that are known."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from population_studies import CENTRES, METHODS, QUICK, SPREADS, drug, quartiles, table
from scipy import special, stats

import amortix
from amortix import Prior, data, latent, setting, vector
from amortix.populations.statistics import Statistic
from amortix.populations.study import Study
from amortix.populations.wire import Row
from amortix_model.populations import kept, learning, sampling
from amortix_model.populations.fit import fit_population, forward_for
from amortix_model.populations.likelihood import Frozen
from amortix_model.populations.modes import Mode, find_modes
from amortix_model.populations.summary_statistics import Cell, ExpectedStatistics
from amortix_model.populations.synthetic import SyntheticLikelihood

KNOWN = {"centres": {"idle": 1}, "spreads": {"idle": 0}}


def study(rows, simulator=drug, **options):
    """Every table is at the same times, so that a simulator's pool is the same, and its emulator is kept."""
    usual = {"simulations": 8192 if simulator is assay else 2048, "emulator_steps": 1200, "assay_cv": 0}
    return Study(simulator, simulator.schema, rows, QUICK | usual | options)


def fit(asked):
    return fit_population(asked.pool(), asked.question)


def forward_of(asked):
    return forward_for(asked.pool(), asked.question)


def mode_of(asked):
    forward = forward_of(asked)
    return forward.unknowns.expand(find_modes(forward, 0)[1][0].point)


@pytest.fixture(scope="module")
def population():
    return fit(study(table(), draws=200))


@amortix.simulator(latent("level", (1, 100)), setting("arm", labels=["plain", "double"]), data("seen"), vectorized=True)
def assay(level, arm, rng):
    return np.where(level > 80, np.nan, level * np.where(arm == "double", 2, 1) * rng.lognormal(0, 0.2, level.shape))


def assay_table(centre, n=400):
    rng = np.random.default_rng(0)
    seen = 2 * centre * rng.lognormal(0, 0.2, n) * rng.lognormal(0, 0.2, n)
    place = {"cohort": "A", "n": n, "readout": "seen", "arm": "double"}
    return [*quartiles(seen, **place), place | {"statistic": "SEM", "value": stats.sem(seen)}]


@pytest.mark.parametrize("n", [2, 6, 9, 40])
def test_rows_are_predicted_as_cohorts_print_them(n):
    cohorts = np.random.default_rng(n).lognormal(0, 0.5, (40_000, n))
    printed = {"mean": cohorts.mean(1), "min": cohorts.min(1), "max": cohorts.max(1)}
    truth = {Statistic.named(name): values.mean() for name, values in printed.items()}
    truth[Statistic("log sd")] = np.log(cohorts).std(1, ddof=1).mean()
    truth[Statistic("geometric mean")] = np.median(stats.gmean(cohorts, 1))
    for kind, method in METHODS.items():
        means = np.quantile(cohorts, [0.25, 0.5, 0.75], 1, method=method).mean(1)
        truth |= {Statistic("quantile", level, kind): x for level, x in zip((0.25, 0.5, 0.75), means, strict=True)}
        truth[Statistic("iqr", type=kind)] = means[2] - means[0]
    cloud = np.random.default_rng(0).permutation(np.exp(0.5 * special.ndtri((np.arange(2048) + 0.5) / 2048)))
    row = Row(cohort="A", n=n, readout="y", statistic="", value=0)
    expected = ExpectedStatistics([Cell(0, row, statistic) for statistic in truth], 2048)
    assert expected(cloud[None])[0] == pytest.approx(list(truth.values()), rel=0.015)
    widths = ExpectedStatistics([Cell(0, row, Statistic(kind)) for kind in ("sd", "se")], 2048)(np.log(cloud)[None])[0]
    assert widths == pytest.approx([truth[Statistic("log sd")], stats.sem(np.log(cohorts), 1).mean()], rel=0.015)
    # The same patients, as a wider cloud with weights.
    weights = stats.norm.pdf(2 * np.log(cloud), 0, 0.5) / stats.norm.pdf(2 * np.log(cloud))
    assert expected(cloud[None] ** 2, weights[None])[0] == pytest.approx(list(truth.values()), rel=0.015)


def test_the_potentials_gradient_is_its_slope():
    widths = [
        row | {"statistic": name, "value": 1.0 if name == "SD" else 30.0}
        for row, name in zip(table()[::3], ("SD", "CV%", "gCV") * 2, strict=False)
    ]
    options = {"correlations": {("rate", "share"): 0.5}, "scales": {"rate": "logit"}, "assay_cv": "unknown"}
    mixed = study(table() + widths, discrepancy=True, centres={"share": stats.beta(9, 3)}, **options)
    for forward in (forward_of(mixed), forward_of(study(assay_table(30, 20), assay, centres={"level": Prior(60, 9)}))):
        point = np.random.default_rng(0).normal(0, 0.3, forward.size)
        potential = SyntheticLikelihood(Frozen(forward, 0.5 * point, 0), 90 * np.eye(forward.size)).potential
        slopes = [(potential(point + h)[0] - potential(point - h)[0]) / 2e-3 for h in 1e-3 * np.eye(forward.size)]
        assert potential(point)[1] == pytest.approx(slopes, rel=0.01, abs=0.05)


def test_cohorts_that_share_patients_have_the_covariance_of_real_ones():
    place = {"dose": 10, "readout": "cleared", "time": 2, "statistic": "mean", "value": 4.123}
    cohorts = [
        ("all", 16, "same", None),
        ("some", 4, "same", None),
        ("others", 16, None, None),
        ("half", 16, "same", 8),
    ]
    rows = [place | dict(zip(("cohort", "n", "patients", "shared"), each, strict=True)) for each in cohorts]
    forward = forward_of(study(rows, spreads={"rate": Prior(interval=(0.1, 0.4))}))
    likelihood = Frozen(forward, np.zeros(forward.size), 0).likelihood
    covariance = np.linalg.inv(likelihood.whitening.T @ likelihood.whitening)
    # Means of n logs with an SD of 0.2, of which the second cohort has a quarter of the first's.
    overlaps, sizes = np.array([[16, 4, 0, 8], [4, 4, 0, 4], [0, 0, 16, 0], [8, 4, 0, 16]]), [16, 4, 16, 16]
    exact = 0.2**2 * overlaps / np.outer(sizes, sizes)
    assert covariance == pytest.approx(exact, rel=0.15, abs=1e-4)


def test_small_cohorts_do_not_narrow_the_spread():
    tables = [table(6, 60, seed) for seed in range(3)]
    found = np.mean([mode_of(study(rows, **KNOWN))["spreads"][:2] for rows in tables], 0)
    logs = np.log([[row["value"] for row in rows if row["readout"] == "cleared"] for rows in tables])
    assert (logs[:, 2::3] - logs[:, ::3]).mean() / 1.349 < 0.87 * SPREADS["rate"]
    assert found == pytest.approx(list(SPREADS.values()), rel=0.1)


def test_the_simulators_noise_is_not_taken_for_spread():
    found = mode_of(study(assay_table(30), assay, assay_cv=None))
    assert (np.exp(found["centres"][0]), found["spreads"][0]) == pytest.approx((30, 0.2), rel=0.15)
    assert "assay_cvs" not in found


def test_a_printed_result_tells_what_was_assumed(population):
    found = study([row | {"source": "Table 2"} for row in table()]).deliver(population)
    for text in (repr(found), found._repr_html_()):
        assert "No noise was modelled for cleared, bound, so any assay error counts as spread" in text
        assert "was not used" in text


def test_a_known_population_is_found_and_what_the_rows_do_not_touch_is_named(population):
    summary = population.summary(0.99)
    for what, truth in (("centre", CENTRES), ("spread", SPREADS)):
        for name, true in truth.items():
            found = summary[f"{name}_{what}"]
            assert found.low < true < found.high
            assert found.left < 0.4
    assert population.uninformed == ["idle_centre", "idle_spread"]
    assert (population.fit.ok, population.warnings, population.convergence.r_hat < 1.03) == (True, [], True)
    assert [r.row.row for r in population.residuals] == list(range(1, 13))
    assert all(r.low < r.predicted < r.high and abs(r.z) < 3 for r in population.residuals)
    assert "said nothing about idle_centre, idle_spread" in repr(population)
    assert "discrepancy" not in repr(population)


def test_the_posterior_of_a_centre_is_the_exact_one():
    """With a known spread, the log of a mean of 25 is normal about the log centre, with an SD of 0.2 / 5."""
    row = {"cohort": "A", "n": 25, "dose": 10, "readout": "cleared", "time": 2, "statistic": "mean", "value": 5.001}
    known = {"centres": {"idle": 1, "share": 0.5}, "spreads": {"idle": 0, "share": 0, "rate": 0.2}}
    logs = np.log(fit(study([row], draws=400, **known)).draws["rate_centre"])
    assert logs.mean() == pytest.approx(np.log(5 / 20) - 0.2**2 / 2, abs=0.012)
    assert logs.std() == pytest.approx(0.04, rel=0.15)


def test_a_result_is_saved_drawn_and_gives_patients(population, tmp_path):
    population.save(tmp_path / "saved")
    again = amortix.Population.load(tmp_path / "saved")
    assert (again.summary(), again.residuals, repr(again)) == (
        population.summary(),
        population.residuals,
        repr(population),
    )
    patients = again.patients(20_000, seed=0, draw=3)
    assert np.median(patients["rate"]) == pytest.approx(again.draws["rate_centre"][0, 3], rel=0.02)
    assert special.logit(patients["share"]).std() == pytest.approx(again.draws["share_spread"][0, 3], rel=0.02)
    inference = again.to_arviz()
    assert np.array_equal(inference.posterior["rate_spread"], again.draws["rate_spread"])
    assert inference.sample_stats["diverging"].shape == again.draws["rate_spread"].shape
    assert [axes.get_xlabel() for axes in again.plot(Figure()).axes][:3] == ["rate (1/h)", "share", "idle"]
    content = (tmp_path / "saved").read_bytes()
    for damaged in (b"", content[:-8], content.replace(b'version\\":1', b'version\\":9')):
        with pytest.raises(amortix.InvalidInput, match="no population"):
            amortix.Population.from_bytes(damaged)


def test_rows_that_cannot_be_fitted_fail_unless_the_discrepancy_layer_explains_them():
    rows = table(200)
    rows[8]["value"] *= 3
    with pytest.raises(amortix.PopulationFailed, match=r"fits these rows: row 9 \(study 1: Q3 of cleared") as failure:
        fit(study(rows))
    assert failure.value.code == "poor_fit"

    rows = [row | {"value": row["value"] * (1.5 if row["readout"] == "cleared" else 1)} for row in table()]
    known = {"centres": CENTRES, "spreads": SPREADS | {"idle": 0}}
    with pytest.raises(amortix.PopulationFailed, match="discrepancy layer"):
        fit(study(rows, **known))
    found = fit(study(rows, discrepancy=True, **known))
    summary = found.summary()
    assert (np.exp(summary["cleared_offset"].median), summary["cleared_width"].median) == pytest.approx(
        (1.5, 1), rel=0.2
    )
    assert "discrepancy layer is ON" in repr(found)


def test_a_population_beyond_what_was_simulated_fails():
    for rate in (1.7, 30):
        with pytest.raises(amortix.PopulationFailed, match=r"rate outside 0.02 to 2") as failure:
            fit(study(table(rate=rate)))
        assert failure.value.code == "outside_pool"
    with pytest.raises(amortix.PopulationFailed, match="of this population's patients are viable") as failure:
        fit(study(assay_table(39), assay, centres={"level": 88}, spreads={"level": Prior(0.02, 0.0001)}))
    assert failure.value.code == "few_viable"


def test_rows_that_drive_a_population_out_of_its_bounds_are_named():
    rows = table(cohorts=3)
    rows[12:15] = [row | {"value": 1000 * row["value"]} for row in rows[12:15]]
    with pytest.raises(amortix.PopulationFailed, match=r"rate outside .* Even so, row 1[345] \(study 2"):
        fit(study(rows))


def test_an_emulators_error_widens_every_row_and_a_useless_one_fails():
    declared = latent("a", (0.01, 100), log=True), setting("grain", labels=["fine", "coarse"]), data("y")
    rough = amortix.simulator(*declared, vectorized=True)(
        lambda a, grain: a * np.exp(np.where(grain == "fine", 0.1, 0.9) * np.sin(1e4 * a))
    )
    rows = quartiles(np.random.default_rng(0).lognormal(0, 0.3, 500), cohort="A", n=500, readout="y")
    forward = forward_of(study(rows, rough, settings={"grain": "fine"}, spreads={"a": 0.3}))
    # The median of 500 has an SD of 0.017, and the grain one of 0.07.
    assert Frozen(forward, np.zeros(1), 0).by_row[0].sds[1] == pytest.approx(0.07, rel=0.5)
    with pytest.raises(amortix.PopulationFailed, match="the emulator's error in y"):
        fit(study(rows, rough, settings={"grain": "coarse"}))


def test_chains_in_separate_modes_are_a_failure(monkeypatch):
    monkeypatch.setattr(sampling, "ROUNDS", 1)
    mirrored = amortix.simulator(latent("a", (0.1, 10), log=True), data("y"), vectorized=True)(lambda a: a + 1 / a)
    a = np.random.default_rng(0).lognormal(1, 0.15, 40)
    asked = study(quartiles(a + 1 / a, cohort="A", n=40, readout="y"), mirrored)
    with pytest.raises(amortix.PopulationFailed, match=r"did not converge \(R-hat.*several distinct") as failure:
        fit(asked)
    assert failure.value.code == "not_converged"


@pytest.mark.parametrize("route", ["true gradient", "second tries", "stand-in"])
def test_the_sampler_draws_from_a_bent_and_skewed_density(route, monkeypatch):
    """x is the log of a Gamma(3), and y is normal about x squared."""

    def potential(place):
        x, y = place
        gap = y - x**2 / 2
        return np.exp(x) - 3 * x + gap**2 / 2, np.array([np.exp(x) - 3 - gap * x, gap])

    def too_wide(place):
        return place @ place / 8, place / 4

    wrong = SimpleNamespace(potential=too_wide, error=lambda x: potential(x)[0] - too_wide(x)[0], refit=list)
    monkeypatch.setattr(sampling, "LEAST_HELD", 0)
    chains = sampling.Chains(
        potential, [Mode(np.zeros(2), 0, np.diag([3.0, 0.0]))], 4, 0, wrong if route == "stand-in" else None
    )
    chains.warm_up()
    if route == "second tries":
        monkeypatch.setattr(sampling, "RELUCTANCE", 1)
        chains._step = 9
    draws = [[chains.advance(), list(chains.places)][1] for _ in range(2000 if route == "stand-in" else 600)]
    x, y = np.concatenate(draws).T
    assert stats.kstest(np.exp(x), stats.gamma(3).cdf).statistic < 0.04
    assert stats.kstest(y - x**2 / 2, "norm").statistic < 0.04


def test_a_chain_that_the_stand_in_holds_fast_is_soon_freed(monkeypatch):
    """The stand-in is far too high at one place, which a chain meets long after the warm-up, until its next refit."""

    def potential(place):
        return place @ place / 2, place

    calls, trap = itertools.count(), []

    def error(place):
        if next(calls) == 750:
            trap.append(place)
        return -50.0 * any(np.array_equal(place, each) for each in trap)

    stand_in = SimpleNamespace(potential=potential, error=error, refit=trap.clear)
    monkeypatch.setattr(sampling, "Interpolant", lambda *_: stand_in)
    likelihood = SimpleNamespace(potential=potential, coordinates=SimpleNamespace(to_point=lambda place: [place]))
    question = SimpleNamespace(seed=0, chains=2, draws=300)
    draws, _, _ = sampling.sample(likelihood, [Mode(np.zeros(2), 0, np.eye(2))], question, lambda progress: None)
    longest = max(np.unique(chain[:, 0], return_counts=True)[1].max() for chain in draws)
    assert sampling.STUCK <= longest < 2 * sampling.STUCK


def test_assay_noise_that_is_stated_or_unknown_is_not_taken_for_spread():
    rng = np.random.default_rng(0)
    rows = quartiles(4 * rng.lognormal(0, 0.2, 600) * rng.lognormal(0, 0.25, 600), cohort="A", n=600, readout="cleared")
    known = {"centres": {"idle": 1, "share": 0.5}, "spreads": {"idle": 0, "share": 0}, "draws": 300}
    asked = [study([row | {"dose": 10, "time": 2} for row in rows], assay_cv=cv, **known) for cv in (0.254, None, 0)]
    stated, unknown, ignored = (fit(each).summary() for each in asked)
    assert stated["rate_spread"].low < 0.2 < stated["rate_spread"].high < 0.27 < ignored["rate_spread"].low
    # The rows fix only the sum of the two variances, so the priors divide it.
    spreads, cvs = rng.lognormal(np.log(np.log(100) / 12), 0.7, 10**6), rng.lognormal(np.log(0.15), 1.0, 10**6)
    total = ignored["rate_spread"]
    kept = np.abs(np.sqrt(spreads**2 + np.log1p(cvs**2)) - total.median) < (total.high - total.low) / 2
    found = unknown["rate_spread"].low, unknown["rate_spread"].median, unknown["cleared_assay_cv"].high
    assert found == pytest.approx([*np.quantile(spreads[kept], [0.05, 0.5]), np.quantile(cvs[kept], 0.95)], rel=0.25)


def test_a_correlated_prior_carries_what_the_rows_say_to_a_centre_that_they_do_not_touch():
    logs = stats.multivariate_normal(np.log([0.1, 1]), 0.4**2 * np.array([[1, 0.8], [0.8, 1]]))
    centres = {("rate", "idle"): np.exp(logs.rvs(20_000, 0)), "share": stats.uniform(0.3, 0.2)}
    rows = [row for row in table() if row["readout"] == "cleared"]
    draws = fit(study(rows, centres=centres, draws=300)).draws
    idle = np.log(draws["idle_centre"])
    assert (idle.mean(), idle.std()) == pytest.approx((0.8 * np.log(draws["rate_centre"] / 0.1).mean(), 0.24), abs=0.04)
    assert stats.kstest(draws["share_centre"].ravel(), stats.uniform(0.3, 0.2).cdf).statistic < 0.07


def test_implausible_patients_are_weighted_out_of_the_fit_and_of_virtual_patients():
    rates = np.random.default_rng(0).lognormal(np.log(0.2), 0.4, 1000)
    cleared = 20 * rates[rates < 0.25][:600]
    rows = quartiles(cleared, cohort="A", n=600, readout="cleared", dose=10, time=2)
    known = {"centres": {"idle": 1, "share": 0.5}, "spreads": {"idle": 0, "share": 0}}
    found = amortix.Population.from_bytes(fit(study(rows, plausible={"cleared": (None, 5)}, **known)).to_bytes())
    summary = found.summary(0.98)
    assert np.median(cleared) / 20 < summary["rate_centre"].low < 0.2 < summary["rate_centre"].high
    assert summary["rate_spread"].low < 0.4 < summary["rate_spread"].high
    assert found.record.findings.viable == pytest.approx((rates < 0.25).mean(), abs=0.12)
    virtual = 20 * found.patients(4000, seed=0)["rate"]
    assert (virtual > 5.25).mean() < 0.01
    assert np.quantile(virtual, [0.25, 0.5, 0.75]) == pytest.approx([row["value"] for row in rows], rel=0.04)


def test_of_many_parameters_those_that_matter_are_found_and_the_minor_ones_spread_is_not_given_to_them():
    @amortix.simulator(vector(latent("k", (0.2, 5), log=True), 150), data("y"), vectorized=True)
    def many(k):
        return k[7] * np.exp(0.04 * np.log(k[50:]).sum(0))

    rng = np.random.default_rng(0)
    spreads = np.where(np.arange(150) == 7, 0.15, 0.4)
    rows = quartiles(many(rng.lognormal(0, spreads, (2000, 150)).T), cohort="A", n=2000, readout="y")
    priors = {
        "centres": {"k": Prior(interval=(0.67, 1.5))},
        "spreads": {"k": Prior(0.4, 0.04), "k[7]": Prior(0.2, 0.1)},
    }
    found = fit(study(rows, many, simulations=4096, draws=200, **priors))
    summary = found.summary()
    assert "k[7]" not in found.record.findings.minor
    assert len(found.record.findings.minor) > 130
    # The minor ones make half of the variance, and leave a doubt of 0.082 in the level, against a prior's 0.2.
    assert summary["k_7_spread"].low < 0.15 < summary["k_7_spread"].high < 0.2
    assert summary["k_7_centre"].left == pytest.approx(0.082 / np.hypot(0.082, 0.205), rel=0.2)
    logs = found.arrays["centres"]
    assert (logs[..., 7] + 0.04 * logs[..., 50:].sum(-1)).std() < 0.03
    assert (len(found.uninformed) > 280, len(repr(found).splitlines()) < 30) == (True, True)


def test_the_emulator_is_kept_beside_its_pool_and_trained_again_if_that_is_damaged_or_another(tmp_path, monkeypatch):
    trained = []
    emulator = forward_of(study(table())).emulator
    monkeypatch.setattr(learning, "train_emulator", lambda *given: trained.append(given) or emulator)
    study(table()).pool().save(tmp_path / "pool")

    def trainings(rows, **options):
        monkeypatch.setattr(kept, "_recent", {})
        forward_for(amortix.Dataset.load(tmp_path / "pool"), study(rows, **options).question)
        return len(trained)

    assert (trainings(table()[:3]), trainings(table(seed=2)[3:6], seed=3)) == (1, 1)
    (tmp_path / "pool.emulator").write_bytes((tmp_path / "pool.emulator").read_bytes()[:-4] + b"oops")
    assert (trainings(table()), trainings(table()), trainings(table(), plausible={"bound": (0, 15)})) == (2, 2, 3)
