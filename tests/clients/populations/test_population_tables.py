"""Summaries, priors and pools: what is read, and what is refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
from paths import V1
from population_studies import METHODS, as_csv, drug, table
from scipy import stats

import amortix
from amortix import Covariate, Prior, data, latent, setting
from amortix.populations.restated import restate
from amortix.populations.statistics import Statistic
from amortix.populations.study import Study
from amortix.tables.units import same_unit
from amortix_model.populations.pool import Pool


def study(summaries=None, subject=drug, **options):
    return Study(subject, subject.schema, table() if summaries is None else summaries, options)


def changed(place, **cells):
    rows = table()
    rows[place - 1] |= cells
    return rows


def one_sample(printed, n=9):
    place = {"cohort": "A", "n": n, "dose": 10, "readout": "bound"}
    return [place | {"statistic": name, "value": value} for name, value in printed.items()]


def test_cvs_and_confidence_limits_are_scipys_and_what_they_repeat_counts_once():
    values = np.sort(np.random.default_rng(0).lognormal(1, 0.5, 20))
    printed = {"mean": values.mean(), "CV%": 100 * stats.variation(values, ddof=1), "median": np.median(values)}
    printed |= {
        "geometric mean": stats.gmean(values),
        "GSD": stats.gstd(values),
        "geometric CV%": 100
        * stats.lognorm(np.log(stats.gstd(values))).std()
        / stats.lognorm(np.log(stats.gstd(values))).mean(),
    }
    for of, limits in {
        "mean": stats.ttest_1samp(values, 0).confidence_interval(0.9),
        "geometric mean": np.exp(stats.ttest_1samp(np.log(values), 0).confidence_interval(0.9)),
        "median": stats.quantile_test(values).confidence_interval(0.9),
    }.items():
        printed |= {f"90% CI {side} of the {of}": x for side, x in zip(("lower", "upper"), limits, strict=True)}
    assert {name: Statistic.named(name).of_sorted(values) for name in printed} == pytest.approx(printed)
    limits_alone = {name: value for name, value in printed.items() if "CI" in name}
    for rows, count in ((printed, 7), (limits_alone, 6)):
        facts = restate(study(one_sample(rows, 20)).question.rows)
        assert [fact.value for fact in facts] == pytest.approx(
            [float(fact.statistic.of_sorted(values)) for fact in facts]
        )
        assert len({fact.statistic for fact in facts}) == len(facts) == count


def test_moments_need_neither_order_nor_double_precision():
    values = np.random.default_rng(0).normal(1000, 0.1, (2000, 5)).astype(np.float32).T
    exact = values.astype(np.float64)
    assert Statistic("mean").of_sorted(values) == pytest.approx(exact.mean(1), abs=1e-5)
    assert Statistic("sd").of_sorted(values) == pytest.approx(exact.std(1, ddof=1), rel=1e-4)


def test_rows_outside_a_plausible_range_are_refused_unless_assay_noise_can_explain_them():
    rows = one_sample({"min": 2, "median": 4, "max": 9, "SD": 1.9})
    assert not study(rows, plausible={"bound": (2, 9)}).notes
    [note] = study(rows, plausible={"bound": (3, 6)}).notes
    assert "assay noise (row 1, 3)" in note
    for ends in ((None, 3), (5, None)):
        with pytest.raises(amortix.InvalidInput, match="row 2: the median lies outside the plausible range"):
            study(rows, plausible={"bound": ends})
    question = study(rows, plausible={"cleared": (None, 1e-9)}).question
    with pytest.raises(amortix.InvalidInput, match="0 of them usable"):
        Pool.of(amortix.sobol_pool(drug, [2], 256, progress=False), question)


def test_a_cv_beside_a_geometric_mean_gets_a_note_whatever_other_cohorts_print():
    other = [row | {"cohort": "B"} for row in one_sample({"geometric mean": 4, "geometric CV%": 30})]
    assert not study(other + one_sample({"mean": 4, "CV%": 30})).notes
    [note] = study(other + one_sample({"geometric mean": 4, "CV%": 30})).notes
    assert "100 SD / mean (row 4)" in note


@pytest.mark.parametrize("kind", METHODS)
def test_a_cohorts_quantiles_are_numpys(kind):
    for n in (1, 2, 4, 6, 9, 20):
        values = np.sort(np.random.default_rng(n).normal(size=n))
        for level in (0, 0.05, 0.25, 0.5, 0.75, 0.9, 1):
            expected = np.quantile(values, level, method=METHODS[kind])
            assert Statistic("quantile", level, kind).of_sorted(values) == pytest.approx(expected)


def test_statistics_are_spelled_as_papers_spell_them():
    spellings = {
        "Q1": ["q1", "25%", "25 %", "p25", "P25", "25th percentile", "Lower quartile", "q25", "0.25", "1st Qu."],
        "median": ["Median", "50%", "Q2"],
        "2.5%": ["p2.5", "2,5%", "2.5th centile"],
        "SD": ["sd", "S.D.", "Std. dev.", "standard deviation"],
        "SE": ["SEM", "s.e.m.", "Standard error"],
        "max": ["Maximum", "100%"],
        "IQR": ["interquartile range"],
        "mean": ["Average"],
        "geometric mean": ["Geo. mean", "GeoMean", "gMean", "GMT", "Mean (geometric)"],
        "CV%": ["CV", "%CV", "CV (%)", "cv %", "Coefficient of variation, %", "RSD"],
        "geometric CV%": ["gCV%", "Geo CV (%)", "geometric %CV", "CV% geometric mean"],
        "GSD": ["gSD", "Geometric SD", "Geo. SD", "SD (geometric)", "geometric standard deviation"],
        "95% CI lower": [
            "Lower 95% CI",
            "95%CI low",
            "CI95_lo",
            "95% LCL",
            "lower limit of the 95% confidence interval",
        ],
        "90% CI upper of the geometric mean": ["Geometric mean 90% CI (upper)", "GM 90% UCL"],
        "95% CI upper of the median": ["median 95% CI upper bound"],
    }
    for name, texts in spellings.items():
        assert {Statistic.named(text).name for text in texts} == {name}
    assert {Statistic.named(text) for text in ("95% CI", "CI lower", "lower 95%", "range", "25", "Q4", "120%", "")} == {
        None
    }


def test_files_frames_rows_and_columns_give_the_same_question(tmp_path):
    rows, path = table(), tmp_path / "summaries.csv"
    text = as_csv(rows).replace("time", "Hours").replace("cleared", "Cleared").replace("Q1", "25%")
    path.write_text("Table 2\n" + text.replace(",", ";").replace(".", ","))
    pd.DataFrame(rows).assign(source="a paper").to_excel(tmp_path / "summaries.xlsx", index=False)
    sources = [rows, pd.DataFrame(rows), pd.DataFrame(rows).to_dict("list"), path, tmp_path / "summaries.xlsx"]
    for found in map(study, sources):
        read = found.question.rows
        assert [(r.readout, r.time, r.statistic, r.n, r.settings["dose"]) for r in read] == [
            (r["readout"], r.get("time"), r["statistic"], r["n"], r["dose"]) for r in rows
        ]
        assert [r.value for r in read] == pytest.approx([r["value"] for r in rows])
    assert found.notes == ["the column 'source' was not used"]
    assert study(path).question.rows[0].row == 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed(3, value=0.1), "row 3: the Q3, 0.1, is below the median in row 2"),
        (changed(4, readout="free"), "row 4: there is no readout 'free'; use cleared, bound"),
        (changed(2, statistic="mode"), "row 2: 'mode' is no statistic"),
        (changed(2, cohort="Study 0."), "row 2: 'Study 0.' is nearly 'study 0' of row 1"),
        (changed(5, n=None), "row 5: n is missing"),
        (changed(5, n=9.5), "row 5: n is 9.5"),
        (changed(5, n=0), "row 5: n is 0"),
        ([row | {"n": 1} for row in table()], "row 2: n is 1, and one patient cannot give both this and row 1's"),
        ([row | {"patients": 40} for row in table()], "row 1: patients is a count here"),
        (changed(5, n=2001), "row 5: n is 2001; .* 2000"),
        (changed(5, n=39), "row 5: n is 39, but 40 in row 4"),
        (changed(2, statistic="25%"), "row 2: it repeats row 1"),
        (changed(2, statistic="IQR"), "row 2: the IQR repeats rows 1 and 3"),
        (changed(2, statistic="SD", value=-1), "row 2: the SD .* cannot be negative"),
        (changed(2, statistic="GSD", value=0.35), "row 2: a geometric SD is a factor"),
        (one_sample({"GSD": 1.9, "gCV": 30}), "row 2: it makes the SD of the logs 0.294, and row 1 makes it 0.642"),
        (changed(2, statistic="CV", value=0.35), "row 2: a CV is in percent"),
        (changed(2, statistic="95% CI lower"), "row 2: this CI may be of the mean or the geometric mean or the median"),
        (one_sample({"mean": 5, "median": 4, "95% CI upper": 6}), "row 3: this CI may be of the mean or the median"),
        (one_sample({"mean": 5, "95% CI lower": 4.1, "95% CI upper": 7.5}), "row 2: this CI does not lie evenly"),
        (one_sample({"mean": 5, "95% CI lower": 6}), "row 1: the mean, 5, is below the 95% CI lower"),
        (
            one_sample({"mean": 5.1, "SD": 0.5, "95% CI upper": 6.2}),
            "row 3: it makes the SD 1.43, and row 2 makes it 0.5",
        ),
        (one_sample({"95% CI lower of the mean": 4}), "row 1: a confidence limit needs the other one"),
        (one_sample({"median": 5, "95% CI lower": 4}, n=5), "row 2: 5 patients are too few"),
        (changed(1, shared=3), "row 1: shared counts the patients"),
        ([row | {"patients": "trial", "shared": 41} for row in table()], "row 1: 41 patients are shared"),
        (changed(2, value="2.1-3.4"), "row 2, column 'value'"),
        (changed(2, value=float("inf")), "row 2, column 'value'"),
        (changed(2, value=float("nan")), "row 2: value is missing"),
        (changed(1, time=9), "row 1: the time is 9; hours runs from 0 to 8"),
        (changed(1, time=None), "row 1: the time is missing"),
        (changed(4, time=2), "row 4: bound has no time"),
        (changed(1, type=5), "row 1: there is no quantile type 5"),
        (changed(1, dose=None), "row 1: the setting dose is missing"),
        (changed(1, dose=50), "row 1: dose is '50'; use a number from 5 to 20"),
        (changed(2, dose=9), "row 2: its settings or patients differ from row 1's"),
        (table()[:1] * 2001, "2001 rows; give 1 to 2000"),
        ([], "0 rows"),
        ([{"cohort": "A", "value": 1}], "there is no column 'n' or 'readout' or 'statistic', .* a row of its own"),
        (3, "give a file's path"),
        ("absent.csv", "cannot be read"),
    ],
)
def test_bad_rows_are_refused_by_their_number(rows, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        study(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centres": {"dose": 5}}, "never varied 'dose'"),
        ({"spreads": {"rte": 0.3}}, "never varied 'rte'"),
        ({"centres": {"rate": 5}}, "outside the bounds"),
        ({"centres": {"share": 1.5}}, "between 0 and 1"),
        ({"centres": {"rate": Prior(interval=(1, 0.5))}}, "from low to high"),
        ({"spreads": {"rate": 30}}, "such as 0.3"),
        ({"spreads": {"rate": -1}}, "above 0"),
        ({"scales": {"share": "log"}}, "needs bounds above 0"),
        ({"scales": {"share": "probit"}}, "scales"),
        ({"correlations": np.eye(2)}, "a matrix for rate, share, idle"),
        ({"correlations": [[1, 0.5, 0], [0.2, 1, 0], [0, 0, 1]]}, "the same both ways"),
        ({"correlations": {("rate", "share"): 0.9, ("rate", "idle"): 0.9}}, "weaken them"),
        ({"chains": 1}, "chains"),
        ({"assay_cv": 15}, "such as 0.15"),
        ({"assay_cv": {"free": 0.1}}, "no readout 'free'"),
        ({"plausible": {"bound": (5, 1)}}, "low, high"),
        ({"centres": {("rate", "idle"): stats.multivariate_normal([-1.6, 0])}}, "give np.exp of its draws"),
        ({"centres": {("rate", "idle"): np.ones((20, 2))}}, "20 draws are too few"),
        ({"centres": {("rate", "idle"): stats.gamma(2)}}, "of 1 values, and 2 are named"),
        ({"centres": {("rate",): stats.uniform(0.1, 1), "rate": 0.2}}, "rate has two priors"),
        ({"discrepancy": (0, 1)}, "discrepancy"),
        ({"settings": {"weight": 70}}, "no setting 'weight'"),
        ({"centers": {}}, "no such option"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        study(**options)


def test_units_are_compared_by_what_they_mean():
    alike = [
        ["mg/L", "µg/mL", "mcg/ml", "MG/L", "mg L-1", "mg·l⁻¹"],
        ["ng/mL", "ug per L"],
        ["µM", "umol/L", "nmol/mL"],
        ["mM", "mmol/l"],
        ["mg*h/L", "h.µg/mL", "mg/(L h-1)"],
        ["h", "Hours", "hrs"],
        ["min"],
        ["mg"],
        ["mg/kg"],
        ["mg/m2", "mg/m²"],
        ["1/h", "/hr", "h^-1"],
        ["%"],
        ["fraction"],
    ]
    units = [(group, unit) for group, spellings in enumerate(alike) for unit in spellings]
    for (first, one), (second, other) in itertools.product(units, units):
        assert same_unit(one, other) is (first == second), (one, other)
    assert (same_unit("mmHg", "MMHG"), same_unit("mmHg", "kPa"), same_unit("cells/mL", "mg/L")) == (True, None, None)


@amortix.simulator(
    latent("volume", (1, 100)),
    setting("dose", (1, 10), unit="mg"),
    data("conc", at=Covariate("hours", (0, 48)), unit="mg/L"),
)
def bolus(volume, dose, hours):
    return dose / volume + 0 * hours


def study_of(tmp_path, header, cells=""):
    rows = "".join(f"A,9,conc,{name},2,5,{value}{cells}\n" for name, value in (("Q1", 1), ("median", 2), ("Q3", 3)))
    (path := tmp_path / "summaries.csv").write_text(f"cohort,n,readout,statistic,{header}\n{rows}", "utf-8")
    return study(path, bolus)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("Time (min),dose,value", "", "row 2: the time is in 'min' here, and in hours in the simulator"),
        ("time,Dose [mg/kg],value", "", "row 2: dose is in 'mg/kg' here, and in mg in"),
        ("time,dose,Value (ng/mL)", "", "row 2: conc is in 'ng/mL' here, and in mg/L in"),
        ("time,dose,value\n,,,,(h),(mg),(µM)", "", "row 3: conc is in 'µM'"),
        ("time,dose,value,Units", ",ng/mL", "row 2: conc is in 'ng/mL'"),
        ("hours,dose,value,time_unit", ",days", "row 2: the time is in 'days'"),
        ("time,dose,value,Dose unit", ",g", "row 2: dose is in 'g'"),
    ],
)
def test_a_unit_that_is_not_the_simulators_is_refused_wherever_it_is_stated(tmp_path, header, cells, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        study_of(tmp_path, header, cells)


def test_the_simulators_units_pass_and_doubtful_ones_and_zeros_get_a_note(tmp_path):
    assert study_of(tmp_path, "Time (h),Dose (MG),value,unit", ",µg/mL").notes == []
    assert study_of(tmp_path, "time,dose,value (ppm)").notes == [
        "conc in 'ppm' was taken to be in mg/L; nothing is converted"
    ]
    [note] = study(changed(4, value=0)).notes
    assert note.startswith("a 0 was taken as measured (row 4)")


def test_priors_and_correlations_mean_what_they_say():
    frame = pd.DataFrame([[1, -0.6], [-0.6, 1]], ["share", "rate"], ["share", "rate"])
    centres = {"rate": Prior(mean=0.3, sd=0.1), "share": Prior(interval=(0.2, 0.7)), "idle": np.float64(2)}
    variation = study(centres=centres, spreads={"idle": 0}, correlations=frame).variation
    rate, share, idle = variation.parameters
    assert stats.lognorm(rate.centre.sd, scale=np.exp(rate.centre.mean)).stats() == pytest.approx((0.3, 0.1**2))
    assert share.from_scale(np.array(stats.norm(share.centre.mean, share.centre.sd).interval(0.95))) == pytest.approx(
        [0.2, 0.7]
    )
    assert (share.scale, idle.centre.sd, idle.log_spread) == ("logit", 0, None)
    patients = variation.patients(np.zeros(3), np.ones(3), np.random.default_rng(0).normal(size=(20_000, 3)))
    assert np.corrcoef(np.log(patients[:, 0]), share.to_scale(patients[:, 1]))[0, 1] == pytest.approx(-0.6, abs=0.02)


def test_a_joint_prior_is_a_distribution_or_draws_in_any_usual_form():
    law = stats.multivariate_normal([0.5, 2], [[0.05**2, -0.006], [-0.006, 0.2**2]])
    frame = pd.DataFrame(law.rvs(5000, 1), columns=["rate", "idle"])
    for centres in (
        {("rate", "idle"): law},
        frame,
        Prior(draws=frame),
        {("rate", "idle"): Prior(draws=frame.to_numpy())},
    ):
        [prior] = study(centres=centres).question.joint_centres
        assert prior.correlation[0][1] == pytest.approx(-0.6, abs=0.03)
        assert np.array(prior.quantiles)[:, 8:17:4] == pytest.approx(
            np.array([[0.45, 0.5, 0.55], [1.8, 2, 2.2]]), rel=0.02
        )
    assert "bent" in study(centres=frame.assign(idle=1 + 50 * (frame["rate"] - 0.5) ** 2)).notes[0]


def test_a_pool_is_a_dataset_at_sobol_points_that_repeats_them_only_for_a_noisy_simulator(tmp_path):
    amortix.sobol_pool(drug, [2, 4], 256, progress=False).save(tmp_path / "pool")
    pool = amortix.Dataset.load(tmp_path / "pool")
    assert sorted((256 * pool["share"]).astype(int)) == list(range(256))
    assert pool["cleared"] == pytest.approx(np.outer(pool["dose"] * pool["rate"], [2, 4]))
    with pytest.raises(amortix.InvalidInput, match="row 1: nothing was simulated at the time 3, only at 2, 4"):
        study(changed(1, time=3), pool)

    noisy = amortix.simulator(latent("a", (1, 2)), data("y"))(lambda a, rng: a + rng.normal())
    pool = amortix.sobol_pool(noisy, simulations=256, progress=False)
    assert (len(set(pool["a"])), len(set(pool["y"]))) == (128, 256)


def test_a_pool_that_cannot_teach_an_emulator_is_refused():
    pool = amortix.sobol_pool(drug, [0, 2], 256, progress=False)
    with pytest.raises(amortix.InvalidInput, match="row 1: the simulator gives 0 here whatever the parameters"):
        Pool.of(pool, study(changed(1, time=0), pool).question)
    scattered = drug.simulate(256, progress=False)
    with pytest.raises(amortix.InvalidInput, match="row 1: not every simulation in the pool has this readout"):
        Pool.of(scattered, study(subject=scattered).question)
    pool.rows[:, 0] = 0.2
    with pytest.raises(amortix.InvalidInput, match="rate: the pool never varied this"):
        Pool.of(pool, study(subject=pool).question)


def test_simulators_that_have_no_population_are_refused():
    counted = amortix.simulator(latent("k", (1, 5), count=True), data("bound"))(lambda k: k)
    row = {"cohort": "A", "n": 9, "readout": "bound", "statistic": "mean", "value": 2}
    with pytest.raises(amortix.InvalidInput, match="only a continuous latent"):
        study([row], counted)
    declared = amortix.simulator(latent("k", prior={"family": "expon"}), data("bound"))(lambda k: k)
    with pytest.raises(amortix.InvalidInput, match="with bounds in place of its prior"):
        study([row], declared)
    at = [Covariate("t", (0, 1)), Covariate("s", (0, 1))]
    with pytest.raises(amortix.InvalidInput, match="one covariate"):
        study([row], amortix.simulator(latent("k", (1, 5)), data("bound", at=at))(lambda k, t, s: k * t))


def test_a_population_of_the_first_format_still_opens():
    population = amortix.Population.load(V1 / "population.safetensors")
    assert population.summary()["rate_centre"].median == pytest.approx(0.18658272)
    assert (len(population.residuals), population.convergence.divergences) == (12, 0)
