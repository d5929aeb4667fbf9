"""Tables in HTML, figures, pandas and ArviZ, and many data sets in one call."""

import asyncio
import io
import sys
import warnings
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from questions import FLU
from random_models import random_card_and_weights, random_tokens

import amortix
from amortix import Covariate, data, latent, vector
from amortix_model.store import Store

HOSTILE = '<img src=x onerror="go()"> $\\nope$'
WILD = {"infected": (range(14), [0, 700] * 7)}


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def post(client):
    return client.model("epidemic").condition(infected=(range(14), FLU), population=763)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("models"))
    store.publish(*random_card_and_weights())
    at, labels = Covariate("mean", (0, 1), unit=HOSTILE), [HOSTILE, "_plain"]
    variables = (
        data("y", (-9, 9), at=at, description=HOSTILE),
        data("mood", at=at, labels=labels),
        latent("kind", labels=labels),
        *vector(latent("w", (0, 1), unit=HOSTILE), 2),
    )
    store.publish(*random_card_and_weights(variables, {"y": (0.0, 1.0)}, name="hostile"))
    with amortix.local(store.folder) as local:
        yield local


def cells(result):
    rows = ElementTree.fromstring(result._repr_html_()).iter("tr")
    return [[cell.text or "" for cell in row] for row in rows]


def test_tables_show_what_is_printed(post):
    assert [row[1:] for row in cells(post)[1:]] == [line.split()[1:] for line in repr(post.summary()).splitlines()[1:5]]
    forecast = post.predict(infected=range(14, 17))
    assert cells(forecast)[1:] == [line.split() for line in repr(forecast).splitlines()[1:]]
    assert len(cells(post.predict(infected=range(120)))) < 30


def test_users_text_stays_text(own):
    model = own.model("hostile")
    post = model.condition(y=([0.2], [1.0]), mood=([0.5], [HOSTILE]))
    many = model.condition_many({HOSTILE: {}}, progress=False)
    prediction, draws = post.predict("kind", mood=[0.1, 0.9], y=[0.3]), post.sample(50, mood=[0.1, 0.2], seed=0)
    for result in (model, post, prediction, draws, many):
        assert "<img" not in result._repr_html_()
        assert any(HOSTILE in cell for row in cells(result) for cell in row)
    for result in (post, prediction, draws, many):
        result.plot().savefig(io.BytesIO(), format="svg")  # It would raise on reading the text as a formula.
    assert list(post.predict(y=[0.3]).to_pandas())[:3] == ["variable", "mean_", "mean"]


def test_a_misfit_shows_in_every_form(client):
    with warnings.catch_warnings(action="ignore"):
        post = client.model("epidemic").condition(WILD, population=763)
        results = [post, post.predict(infected=[14, 15]), post.sample(20, "beta", seed=0)]
        for result in results:
            assert "do not trust" in result._repr_html_()
            assert "FAILED" in result.plot().get_suptitle()
            assert result.to_pandas().attrs["fit_ok"] is False


def test_a_prediction_plots_its_own_numbers_and_the_data(post):
    forecast = post.predict(infected=[16, 14, 15])
    _, axes = plt.subplots()
    assert forecast.plot(axes) is axes.figure
    median, observed = axes.lines
    assert median.get_xydata().tolist() == sorted(
        [x, y] for x, y in zip(forecast.x, forecast.quantile(0.5), strict=True)
    )
    assert observed.get_ydata().tolist() == FLU
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (np.min(forecast.interval(0.9)), np.max(forecast.interval(0.9)))


def test_a_posterior_plots_its_curve_and_unknown_latents(post, own):
    curve, *latents = post.condition(gamma=0.5).plot(infected=21).axes
    assert curve.lines[0].get_xdata().tolist() == list(range(22))
    assert [axes.get_xlabel().split()[0] for axes in latents] == ["beta", "initial", "dispersion"]
    with warnings.catch_warnings(action="ignore"):
        assert len(own.model("random").condition(random_tokens(12)).plot().axes) == 4 + 5


def test_a_pair_plot_holds_the_draws(post):
    draws = post.sample(200, seed=0, infected=[14, 15])
    pair = draws.plot("beta", "gamma").axes[2].lines[0].get_xydata()
    np.testing.assert_array_equal(pair, np.column_stack([draws["beta"], draws["gamma"]]))
    with pytest.raises(amortix.InvalidInput, match="not drawn"):
        draws.plot("delta")


def test_data_frames(post, client):
    summary, forecast = post.summary(0.8), post.predict(infected=[14, 15])
    assert post.to_pandas(0.8).loc["beta"].to_dict() == summary["beta"].records()[0]
    frame = forecast.to_pandas(0.37)
    assert frame["day"].tolist() == [14, 15]
    np.testing.assert_array_equal(frame[["low", "high"]].T, forecast.interval(0.37))
    draws = post.sample(500, seed=0, infected=[14, 14])
    assert list(draws.to_pandas())[3:] == ["dispersion", "infected(14)", "infected(14)#2"]
    assert draws.summary()["beta"].mean == pytest.approx(draws.to_pandas()["beta"].mean())
    assert draws.marginals("infected").quantile(0.3)[0] == np.sort(draws["infected"][:, 0])[149]
    kernels = client.model("gp1d").condition(y=([0.1], [0.2])).to_pandas().loc["kernel"]
    assert (len(kernels), kernels["probability"].sum()) == (4, pytest.approx(1))
    assert client.model("regression").condition(y=([1, 2, 3], [1, 2, 4])).to_pandas().empty


def test_arviz_reads_the_draws(post, own):
    import arviz

    asked = {"n": 400, "seed": 1, "infected": range(14)}
    known = post.condition(gamma=0.5)
    draws, converted = known.sample(**asked), known.to_arviz(**asked)
    table = arviz.summary(converted, round_to="none")
    assert list(table.index) == ["beta", "initial", "dispersion"]
    assert table.loc["beta", "mean"] == pytest.approx(draws["beta"].mean())
    assert converted.constant_data["gamma"] == 0.5
    np.testing.assert_array_equal(converted.posterior_predictive["infected"][0], draws["infected"])
    assert converted.observed_data["infected"].values.tolist() == FLU
    forecast = post.predict(infected=[20, 21]).to_arviz(10).posterior_predictive
    assert forecast["infected_day"].values.tolist() == [20, 21]
    mixed = own.model("hostile").condition().to_arviz(10).posterior
    assert (mixed["w"].shape, mixed["kind"].shape) == ((1, 10, 2), (1, 10))
    label = mixed["kind"].values[0, 0]
    table = arviz.summary(mixed, kind="stats", round_to="none")
    assert table.loc[f"kind_is[{label}]", "mean"] == pytest.approx((mixed["kind"].values == label).mean())


def test_asking_for_what_is_not_there_says_what_is(post, client):
    for result in (post.summary(), post.predict(), post.sample(5)):
        with pytest.raises(KeyError, match="by name: beta, gamma"):
            result["R0"]
    with pytest.raises(amortix.InvalidInput, match=r"no latents.*y=\[\.\.\.\]"):
        client.model("regression").condition(y=([1, 2, 3], [1, 2, 4])).to_arviz()


def test_a_missing_library_is_named(post, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(amortix.MissingExtra, match=r"pandas.*\[notebook\]"):
        post.to_pandas()


def test_many_data_sets_give_what_each_gives_alone(client, server, capsys):
    model, rng = client.model("gaussian"), np.random.default_rng(0)
    data_sets = [{"y": rng.normal(rng.uniform(-1, 1), 0.5, 1 + i % 9)} for i in range(40)]

    async def asynchronously():
        async with amortix.connect_async(server.url) as other:
            return await other.model("gaussian").condition_many(data_sets, log_sigma=-0.7, progress=False)

    with warnings.catch_warnings(action="ignore"):
        alone = [model.condition(each, log_sigma=-0.7) for each in data_sets]
        expected = [each.summary()["mu"].mean for each in alone]
        for many in (model.condition_many(iter(data_sets), log_sigma=-0.7), asyncio.run(asynchronously())):
            assert [each.context_id for each in many] == [each.context_id for each in alone]
            assert many.to_pandas().xs("mu", level="variable")["mean"].tolist() == pytest.approx(expected, abs=1e-4)
    assert capsys.readouterr().err.count("Conditioning: 100%") >= 1


def test_among_many_a_bad_data_set_is_named_and_misfits_warn_once(client):
    model = client.model("epidemic")
    data_sets = {"school": {"infected": (range(14), FLU)}, "a": WILD, "b": WILD, "typo": {"infected": ([0], [-3])}}
    with pytest.raises(amortix.InvalidInput, match=r"data set 'typo', infected: -3"):
        model.condition_many(data_sets, population=763, progress=False)
    with pytest.warns(amortix.AmortixWarning) as told:
        many = model.condition_many(data_sets, population=763, errors="skip", progress=False)
    assert (list(many.keys()), list(many.errors)) == (["school", "a", "b"], ["typo"])
    misfits = [str(each.message) for each in told if each.category is amortix.PoorFitWarning]
    assert [text.partition(";")[0] for text in misfits] == ["in 2 of 4 data sets (a, b)"]
    assert {each.filename for each in told} == {__file__}
    assert "1 of 3 data sets passed" in repr(many)
    with pytest.raises(amortix.InvalidInput, match="as a dictionary"):
        model.condition_many(WILD)
