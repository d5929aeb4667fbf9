"""Tables of trials from a simulator to an answer, against the exact likelihood."""

import asyncio
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace
from processes import call_amortix, cold_server, http_client
from scipy import stats
from toy_simulators import one_thread
from trial_simulators import ARM, DOSE, assay, assay_frame, exact_moments

import amortix
from amortix import InvalidInput, data, latent
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.cards import FitCalibration, Leeway
from amortix.table_file import read_table
from amortix.table_tokens import expected_names, observations
from amortix_model.evaluation.fit_calibration import calibrate_fit
from amortix_model.inference.answers import LARGEST_SCORE
from amortix_model.inference.fit import CONTRAST, FINDINGS, SCORE
from amortix_model.loading import load_model
from amortix_model.publishing.plan import make_plan
from amortix_model.publishing.train import card_of
from amortix_model.simulations.sources import Fresh, InTurn
from amortix_model.store import Store
from amortix_model.training.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
FRAME = assay_frame(20)
KNOWN = {"effect": 0.8, "slope": 1.0}


@amortix.simulator(latent("mean", (-2, 2)), data("y"), vectorized=True, max_observations=16, max_joint=4)
def detected(mean, size, rng):
    y = rng.normal(mean, size=size)
    return np.where(y > 0, y, np.nan)


@amortix.simulator(latent("mean", (-2, 2)), amortix.trials(data("a"), data("n", count=True), most=10_000))
def whole(mean, size, rng):
    return rng.normal(mean, size=size), rng.poisson(3, size)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The models are not measured, which would take as long again."""
    folder = tmp_path_factory.mktemp("trials")
    subjects = [
        (assay, {"steps": 2000, "batch_size": 128, "latent_weight": 1.0}),
        (detected, {"steps": 300, "batch_size": 128, "simulations": 4000}),
        (whole, {"steps": 1, "longest_row": 16, "batch_size": 8}),
    ]
    with one_thread():
        for subject, settings in subjects:
            plan = make_plan(subject, settings, folder / ".checkpoints" / "none")
            run = Run(plan.training_data, plan.config)
            run.train()
            Store(folder).publish(card_of(run, plan.training_data, subject.name), run.weights())
    return folder


@pytest.fixture(scope="module")
def local(folder):
    with amortix.local(folder, device="cpu") as client:
        yield client


@pytest.fixture(scope="module")
def model(local):
    return local.model("assay")


def moments(draws):
    return draws["effect"].mean(), draws["effect"].std()


@pytest.mark.parametrize(
    "frame", [FRAME, assay_frame(20, -1.0, treated=0.7), assay_frame(20, treated=0), assay_frame(1)], ids=len
)
def test_any_design_gives_the_exact_posterior(model, frame):
    found, exact = moments(model.condition(frame).sample(4000, seed=0)), exact_moments(frame)
    assert found[0] == pytest.approx(exact[0], abs=0.5 * exact[1])
    assert found[1] == pytest.approx(exact[1], rel=0.3)


@pytest.mark.parametrize("stated", [{}, {"effect": stats.uniform(-1.5, 1.5)}], ids=["default", "shaped"])
def test_the_next_trial_is_treated_and_at_a_dose_that_is_detected(model, stated):
    """Controls say nothing of the effect, and at a low dose most values are NaN."""
    post = model.condition(assay_frame(6, -1.0), **stated)
    designs = pd.DataFrame({"dose": [0.0, 2.0, 0.0, 2.0], "arm": ["control", "control", "treated", "treated"]})
    found = post.suggest("effect", n=2, candidates=designs, seed=0)
    assert found.to_pandas().to_dict("list") == {"dose": [2.0, 2.0], "arm": ["treated", "treated"]}
    assert post.suggest("effect", pending=found, seed=0).x[0, 1] == "treated"
    assert post.suggest("predict", candidates=designs, seed=0).x[0, 1] == "treated"


@pytest.mark.parametrize("y", [[0.4, 1.1, 0.2] + [np.nan] * 9, [np.nan] * 4])
def test_nan_informs_a_function_that_takes_size_through_a_pool(local, y):
    grid = np.linspace(-2, 2, 400)[:, None]
    weights = np.where(np.isnan(y), stats.norm.cdf(-grid), stats.norm.pdf(y - grid)).prod(1)
    mean = np.average(grid[:, 0], weights=weights)
    post = local.model("detected").condition(y=y)
    assert post.summary()["mean"].mean == pytest.approx(mean, abs=0.15)
    assert "missing_values" not in [notice.code for notice in post.warnings]


def test_a_shifted_condition_fails_the_check_though_values_may_be_nan(model):
    def fits(shift, seed):
        frame = assay_frame(24, 1.0, 0.5, seed)
        y = np.random.default_rng([seed, 1]).normal(frame.dose - 1 + np.where(frame.arm == "treated", 1, shift))
        return model.condition(frame.assign(y=np.where(y > 0, y, np.nan), high=np.where(y > 0, y > 1, np.nan))).fit.ok

    assert sum(fits(0, seed) for seed in range(20)) >= 19
    assert sum(fits(5, seed) for seed in range(20)) == 0


def test_no_leeway_for_the_whole_table_excuses_a_contrast(folder):
    store = Store(folder)
    loaded = load_model(store.card("assay", "1"), store.weights("assay", "1"))
    lenient = Leeway([0.0] * 5, [0.0] * 5, [[0.0] * 5], [9.0], [9.0])
    loaded.fit_check.calibration = replace(calibrate_fit(loaded, Fresh(assay), 100), leeway=lenient)
    records = np.zeros((2, len(FINDINGS) + 3))
    records[[0, 1], [SCORE, CONTRAST]] = 30
    assert [fit.ok for fit in loaded.fit_check.verdicts(records, np.full(2, 48))] == [True, False]


@pytest.mark.parametrize("observations", [1, 48, 10_000])
def test_no_calibration_excuses_a_value_beyond_all_scores(folder, observations):
    store = Store(folder)
    check = load_model(store.card("assay", "1"), store.weights("assay", "1")).fit_check
    check.calibration = FitCalibration([48], [0.5, 0.005], [[1.0, 1000.0]])
    assert check.of_extreme(np.array([6.5]), observations) > 0.1
    assert check.of_extreme(np.array([LARGEST_SCORE]), observations) < 0.01


def test_training_takes_short_stretches_of_stored_tables(tmp_path):
    made = assay.simulate(200, progress=False)
    made.save(tmp_path / "assay.safetensors")
    source = InTurn(DatasetFile.open(tmp_path / "assay.safetensors"), np.arange(200))
    stored = source.table(200, 5, np.random.default_rng(0))
    short, long = stored.schema.table(stored.rows), made.schema.table(made.rows)
    assert np.array_equal(stored.rows[:, :2], made.rows[:, :2])
    assert sum(np.array_equal(short, long[:, start : start + 5]) for start in range(24)) == 1


def test_a_design_unlike_those_of_a_dataset_is_told(local, folder):
    rng = np.random.default_rng(0)
    dose, arm = rng.choice([0.0, 1.0, 2.0], (300, 200)), rng.choice(ARM.labels, (300, 200))
    declared = [latent("effect", (-2, 2)), amortix.trials(data("y"), given=[DOSE, ARM])]
    columns = {"effect": rng.uniform(-2, 2, 300), "y": rng.normal(size=(300, 200)), "dose": dose, "arm": arm}
    plan = make_plan(amortix.Dataset.from_columns(declared, columns), {"steps": 1}, folder / ".checkpoints" / "none")
    with one_thread():
        (run := Run(plan.training_data, plan.config)).train()
    Store(folder).publish(card_of(run, plan.training_data, "stored"), run.weights())

    def told(frame):
        post = local.model("stored").condition(frame)
        messages = [n.message for n in post.warnings if n.code == "untried_design"]
        assert not (messages and post.fit.ok)
        return messages

    frame = assay_frame(200, treated=0.5).fillna(0)
    assert not told(frame)
    assert not told(frame[:5].assign(arm="control"))
    assert "over arm" in told(frame.assign(arm="control"))[0]
    assert "over dose" in told(frame.assign(dose=1))[0]
    confounded = frame.assign(arm=np.where(frame["dose"] + rng.random(200) > 1.5, *ARM.labels))
    assert "over dose and arm together" in told(confounded)[0]
    with pytest.raises(InvalidInput, match="dose: its values or their number depend on the latent effect"):
        amortix.Dataset.from_columns(declared, columns | {"dose": np.minimum(dose, 2 + columns["effect"][:, None])})
    with pytest.raises(InvalidInput, match="y: these tables have 199 to 200 trials"):
        amortix.Dataset.from_columns(declared, columns | {"y": [*columns["y"][1:], np.zeros(199)]})


def test_new_trials_cannot_change_a_setting(model):
    post = model.condition(FRAME)
    for ask in (
        post.predict,
        post.log_prob,
        lambda new: post.sample(2, y=new),
        lambda new: post.suggest("effect", candidates=new),
    ):
        with pytest.raises(InvalidInput, match=r"slope: this setting is 1\.0 .* 0\.5"):
            ask(FRAME[:2].assign(slope=[1, 0.5]))
    assert post.log_prob(FRAME[:2]).joint == post.log_prob(FRAME[:2].drop(columns="slope")).joint


@pytest.mark.parametrize(("column", "cause"), [("arm", r"arm\[7\]: 'sham'"), ("y", "'sham' at position 7 ")])
def test_a_persons_wrong_row_is_counted_in_the_whole_frame(model, column, cause):
    frame = FRAME.astype(object).assign(subject=["a", "b"] * 10)
    frame.loc[7, column] = "sham"
    with pytest.raises(InvalidInput, match=f"data set 'b'.*{cause}"):
        model.condition_many(frame, by="subject", progress=False)


def test_new_trials_are_for_their_conditions(model):
    post = model.condition(KNOWN)
    new = pd.DataFrame({"arm": ["control", "treated"], "dose": [0.3, 1.5], "note": "next"})
    mean = np.array([-0.7, 1.3])
    prediction = post.predict(new)
    assert prediction["y"].x.tolist() == [[0.3, "control"], [1.5, "treated"]]
    assert prediction["y"].p_nan == pytest.approx(stats.norm.cdf(-mean), abs=0.08)
    assert prediction["y"].mean == pytest.approx(stats.truncnorm.mean(-mean, np.inf, mean), abs=0.2)
    assert prediction["high"].probs["1"] == pytest.approx(stats.norm.cdf(mean - 1) / stats.norm.cdf(mean), abs=0.1)
    for same in (
        post.predict("y", dose=[0.3, 1.5], arm=new["arm"]),
        post.predict(y=new[["dose", "arm"]].to_dict("list")),
    ):
        assert same.to_pandas().equals(prediction["y"].to_pandas())

    draws = post.sample(4000, new, seed=0)
    is_nan = np.isnan(draws["y"])
    assert is_nan.mean(0) == pytest.approx(prediction["y"].p_nan, abs=0.05)
    assert (pd.isna(draws["high"]) == is_nan).mean() > 0.98
    assert ((draws["high"] == "1") == (draws["y"] > 1)).mean() > 0.9
    assert draws.marginals("y").p_nan == pytest.approx(is_nan.mean(0))

    density = post.log_prob(new.assign(y=[np.nan, 1.0]))
    assert density.marginals[0] == pytest.approx(np.log(prediction["y"].p_nan[0]), abs=1e-4)
    assert density.marginals[1] == pytest.approx(stats.norm.logpdf(0.3), abs=0.3)


def test_given_all_the_latents_other_trials_change_nothing(model):
    new = FRAME[:4]
    alone, among = (post.log_prob(new) for post in (model.condition(KNOWN), model.condition(FRAME[4:], effect=0.8)))
    assert among.marginals == pytest.approx(alone.marginals, abs=1e-4)
    rows = [model.condition(KNOWN).log_prob(new[row : row + 1]).joint for row in range(4)]
    assert among.joint == pytest.approx(sum(rows), abs=1e-3)


def test_a_likelihood_gets_labels_and_nan(model):
    found = moments(model.condition(FRAME).sample(2000, seed=0, refine=assay))
    assert found == pytest.approx(exact_moments(FRAME), abs=0.03)
    with pytest.raises(InvalidInput, match="NaN is an outcome of high"):
        model.condition(FRAME.drop(columns="high")).sample(refine=assay)


def test_a_series_comes_from_a_frame_too(local):
    model = local.model("epidemic")
    [day] = model.card.named["infected"][0].covariates
    frame = pd.DataFrame({"ward": "a", "infected": [3, None, 26], day.name: [0, 1, 2], "population": 763})
    assert (
        model.condition(frame).context_id
        == model.condition(infected=([0, 1, 2], [3, None, 26]), population=763).context_id
    )


def test_a_frame_is_read_however_it_is_held(model):
    expected = model.condition(FRAME).context_id
    frames = [
        FRAME.sample(frac=1, random_state=0).iloc[:, ::-1].assign(effect=9, subject="a"),
        FRAME.convert_dtypes(),
        FRAME.astype({"arm": "category", "high": "boolean", "dose": int}),
        FRAME.astype({"high": "category"}).set_index(["arm", "dose"]),
    ]
    assert {model.condition(frame).context_id for frame in frames} == {expected}
    columns = {name: FRAME[name].tolist() for name in ("y", "high", "dose", "arm")}
    assert model.condition(**columns, slope=1).context_id == expected
    assert model.condition(FRAME[:7]).condition(FRAME[7:]).context_id == expected
    assert model.condition(FRAME.dropna()).context_id != expected


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME.assign(arm=FRAME["arm"].mask(FRAME.index == 7, "sham")), r"arm\[7\]: 'sham' .* control, treated"),
        (FRAME.assign(arm=FRAME["arm"].mask(FRAME.index == 7)), r"arm\[7\]: .* control, treated"),
        (FRAME.assign(dose=FRAME["dose"].mask(FRAME.index == 3, 2.5)), r"dose\[3\]: dose is 2.5; .* 0 to 2"),
        (FRAME.assign(high=FRAME["high"].mask(FRAME.index == 5, 2)), r"high\[5\]: '2' is no label"),
        (FRAME.assign(y=FRAME["y"].mask(FRAME.index == 5, np.inf)), r"y"),
        (FRAME.assign(slope=np.linspace(0.5, 1, 20)), "slope: a setting has one value"),
        (FRAME.drop(columns="arm"), "arm: each trial needs"),
        (assay_frame(25), "25 rows; this model takes up to 24"),
    ],
)
def test_a_wrong_frame_is_refused_with_its_row(model, frame, cause):
    with pytest.raises(InvalidInput, match=cause):
        model.condition(frame)


def test_where_the_simulator_gives_no_nan_it_is_missing_up_to_the_most_rows(local):
    model = local.model("whole")
    frame = pd.DataFrame({"a": np.linspace(-1, 1, 10_000), "n": 3})
    post = model.condition(pd.concat([frame[:30], frame[:2] * np.nan]))
    assert "4 observations have no value" in post.warnings[-1].message
    assert post.summary()["mean"] == model.condition(frame[:30]).summary()["mean"]
    with pytest.raises(InvalidInput, match="10001 rows"):
        model.condition(frame).condition(a=[0.0])
    with pytest.raises(InvalidInput, match="rows"):
        model.condition([{"var": "a", "value": 0.1}, {"var": "n", "value": 2}])


def read(card, content, name="trials.csv"):
    return observations(card, read_table(content, name, expect=expected_names(card))).tokens


def test_a_file_gives_the_rows_of_its_frame(local, model):
    text = FRAME.to_csv(sep=";", decimal=",").replace(";1,0;1,0", ";TRUE;1,0").replace(";0,0;1,0\n", ";0;1,0\n")
    assert model.condition(read(model.card, text.encode())).context_id == model.condition(FRAME).context_id
    with pytest.raises(InvalidInput, match="say which column holds assay's dose"):
        read(model.card, FRAME.rename(columns={"dose": "block"}).to_csv(index=False).encode())

    card = local.model("detected").card
    frame = pd.DataFrame({"y": [np.nan, 0.5, np.nan, 1.5, np.nan]})
    frame.to_excel(workbook := io.BytesIO(), index=False)
    for tokens in (read(card, frame.to_csv(index=False).encode()), read(card, workbook.getvalue(), "trials.xlsx")):
        assert [token.rows for token in tokens] == [{"y": [None, 0.5, None, 1.5, None]}]
    with pytest.raises(InvalidInput, match="row 3 is blank"):
        read(card, b"y\n0.5\n\n1.5\n")
    never = replace(card, variables=tuple(replace(v, nan_is_outcome=False) for v in card.variables))
    assert read(never, b"y\n0.5\n\n1.5\n")[0].rows == {"y": [0.5, 1.5]}


def test_figures_and_conversions_take_labels_and_nan(local, model):
    post = model.condition(FRAME)
    assert "observed" in post.plot(figure=Figure()).axes[0].get_title()
    assert local.model("detected").condition(y=[None, 1.0]).plot(figure=Figure()).axes
    new = {"dose": 1, "arm": ["control", "treated"]}
    ticks = post.predict(y=new).plot(Figure().add_subplot()).axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["1, control", "1, treated"]
    [axes] = post.predict("y", dose=[0, 2], arm="treated").plot(Figure().add_subplot()).axes
    assert axes.get_xlabel() == "dose"
    assert sorted(axes.lines[-1].get_xdata()) == sorted(FRAME["dose"][FRAME["arm"] == "treated"])
    few = FRAME.dropna()[:5]
    shares = model.condition(few).plot(figure=Figure()).axes[1].lines[0].get_ydata()
    assert shares[1] / sum(shares) == pytest.approx(few["high"].mean())
    draws = post.sample(50, **new)
    assert "y(1, treated)" in draws.to_pandas()
    assert len(draws.plot("y", "high").axes) == 2
    assert post.to_arviz(50, **new).observed_data["y"].isnull().sum() == FRAME["y"].isna().sum()


def test_replicates_and_the_log_likelihood_keep_the_rows_of_the_frame(model):
    post = model.condition(FRAME)
    converted = post.to_arviz(300, seed=0, simulator=assay)
    effect = converted.posterior["effect"].values[0, :, None]
    dose, arm, *outputs = (FRAME[name].to_numpy() for name in ("dose", "arm", "y", "high"))
    exact = assay.log_likelihood(effect, 1.0, dose, arm, *outputs)
    np.testing.assert_allclose(converted.log_likelihood["row_log_likelihood"][0], exact)
    undetected = stats.norm.cdf(1 - dose - effect * (arm == "treated")).mean(0)
    for replicates, error in ((post.replicates(seed=0, simulator=assay), 0.08), (post.replicates(500, seed=0), 0.15)):
        np.testing.assert_allclose(np.isnan(replicates["y"]).mean(0), undetected, atol=error)
        assert np.mean(np.isnan(replicates["y"]) == np.equal(replicates["high"], None)) > 0.95
        panels = replicates.plot("y", figure=Figure()).axes
        assert [axes.get_xlabel().split()[0] for axes in panels] == ["y", "dose", "arm"]


def test_a_server_and_the_command_line_answer_alike(folder, model, tmp_path):
    expected = model.condition(FRAME).sample(50, "y", "high", seed=0, dose=0, arm="control").to_pandas()

    async def ask(url):
        async with amortix.connect_async(url) as client:
            post = await client.model("assay").condition(FRAME)
            return (await post.sample(50, "y", "high", seed=0, dose=0, arm="control")).to_pandas()

    with cold_server("--models", folder) as server, http_client(server.url) as http:
        pd.testing.assert_frame_equal(asyncio.run(ask(server.url)), expected)
        body = {"context": model.card.example, "queries": [{"var": "y", "x": [1, "treated"]}]}
        [marginal] = http.post("/v1/models/assay/predict", json=body).json()["predictions"]
        assert marginal["x"] == [1, "treated"]
        assert 0 < marginal["p_nan"] < 1
        body = {"context": model.card.example, "goal": ["effect"], "candidates": [[2, "control"], [2, "treated"]]}
        assert http.post("/v1/models/assay/suggest", json=body).json()["suggestions"][0]["x"] == [2, "treated"]
        FRAME.to_csv(tmp_path / "assay.csv")
        done = call_amortix("fit", "assay", tmp_path / "assay.csv", "--at", "1,Treated", "--url", server.url)
    assert repr(model.condition(FRAME).summary()) in done.stdout
    assert "treated" in done.stdout
    assert "taken as the outcome NaN" in done.stderr
