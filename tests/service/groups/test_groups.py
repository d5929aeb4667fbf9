"""Groups through the SDK, plain HTTP and the command line, on the shipped model of a normal sample."""

import asyncio
import csv
import json

import arviz
import numpy as np
import pandas as pd
import pytest
from chain_models import random_chain
from matplotlib.figure import Figure
from scipy import special, stats
from typer.testing import CliRunner

import amortix
from amortix import Across, InvalidInput, PoolingFailed, Prior
from amortix.spec.wire import Token
from amortix_model.store import Store
from amortix_service.cli import app
from amortix_service.engine.contexts import MemoryContexts

NAMES = ["kim", "ali", "eve", "bo", "jo", "lu"]
RNG = np.random.default_rng(0)
SAMPLES = RNG.normal(RNG.normal(0.2, 0.25, (6, 1)), 0.55, (6, 8))
FRAME = pd.DataFrame({"subject": np.tile(NAMES, 8), "y": SAMPLES.T.ravel(), "remark": "fine"})
MU = Across(stats.norm(0, 0.5), stats.halfnorm(scale=0.25))
POOL = "/v1/models/gaussian/pool"
DATA_SETS = {name: {"context": [{"rows": {"y": y.tolist()}}]} for name, y in zip(NAMES, SAMPLES, strict=True)}


@pytest.fixture(scope="module")
def posts(client):
    return client.model("gaussian").condition_many(FRAME, by="subject", progress=False)


@pytest.fixture(scope="module")
def draws(posts):
    return posts.pool(mu=MU).sample(2000, seed=0)


def test_a_frame_is_split_in_the_order_of_its_rows(client, posts):
    model = client.model("gaussian")
    assert list(posts.keys()) == NAMES
    assert posts["eve"].tokens == model.condition(y=SAMPLES[2]).tokens
    sessions = FRAME.assign(day=np.arange(48) // 24).set_index("subject")
    assert list(model.condition_many(sessions, by=["subject", "day"], progress=False).keys())[6] == ("kim", 1)
    for frame, by, words in [
        (FRAME, "Subject", "the columns are subject, y"),
        (FRAME, None, 'by="subject"'),
        ([{"y": [1.0]}], "subject", "give a data frame"),
        (FRAME.assign(subject=FRAME["subject"].mask(FRAME.index == 7)), "subject", "position 7 names no data set"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            model.condition_many(frame, by=by)


@pytest.mark.parametrize("refine", [True, False])
def test_the_group_and_a_persons_other_latent_are_those_of_a_grid(posts, draws, refine):
    draws = draws if refine else posts.pool(mu=MU, refine=False).sample(2000, seed=0)
    edges = np.linspace(-1.5, 1.5, 151)
    mu = (edges[1:] + edges[:-1]) / 2
    log_sigma = np.linspace(np.log(0.15), np.log(1.25), 81)[1::2]
    joint = np.exp(stats.norm.logpdf(SAMPLES[..., None, None], mu[:, None], np.exp(log_sigma)).sum(1))
    mean, sd = (each.ravel() for each in np.meshgrid(mu, np.arange(0.01, 1, 0.02)))
    cells = np.diff(special.ndtr((edges - mean[:, None]) / sd[:, None]))
    cells /= cells.sum(1, keepdims=True)
    marginals = joint.sum(2) @ cells.T
    weights = marginals.prod(0) * stats.norm.pdf(mean, 0, 0.5) * stats.norm.pdf(sd, 0, 0.25)
    first = ((weights / marginals[0]) @ cells)[:, None] * joint[0]
    for found, values, odds in [
        (draws["mu_mean"], mean, weights),
        (draws["mu_sd"], sd, weights),
        (draws["mu"][:, 0], mu, first.sum(1)),
        (draws["log_sigma"][:, 0], log_sigma, first.sum(0)),
    ]:
        exact_sd = np.sqrt(np.cov(values, aweights=odds, ddof=0))
        assert found.mean() == pytest.approx(np.average(values, weights=odds), abs=0.15 * exact_sd)
        assert found.std() == pytest.approx(exact_sd, rel=0.1)
    assert draws["mu"].shape == (2000, 6)
    assert draws.ess > 1400


def test_the_summary_the_figure_and_the_conversions(posts, draws):
    group = posts.pool({"mu": MU})
    summary = group.summary(0.5)
    assert summary["mu_sd"].low == pytest.approx(np.quantile(draws["mu_sd"], 0.25), abs=0.002)
    assert summary.people["eve"]["mu"].mean == pytest.approx(draws["mu"][:, 2].mean())
    assert summary.to_pandas().loc["mu(eve)", "sd"] == pytest.approx(draws.to_pandas()["mu(eve)"].std(ddof=0))
    assert all(word in repr(summary) and word in summary._repr_html_() for word in ("mu_mean", "eve", "passed"))
    assert "of the log" not in repr(summary)
    assert "of the log for mu" in repr(posts.pool(mu=Across(-1.5, 0.5, log=True), strict=False).summary())
    [axes] = group.plot(figure=Figure()).axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["alone", "pooled"]
    assert draws.to_arviz().posterior["mu"].sel(data_set="eve").values.tolist() == [draws["mu"][:, 2].tolist()]
    assert arviz.ess(draws.to_arviz())["mu_sd"] > 1400


def test_the_async_client_and_plain_http_draw_the_same(server, http, posts):
    shared = Across(0.1, 0)
    expected = posts.pool(mu=Across(sd=0.3), log_sigma=Across(sd=0)).sample(20, seed=1)

    async def ask():
        async with amortix.connect_async(server.url) as client:
            own = await client.model("gaussian").condition_many(FRAME, by="subject", progress=False)
            assert http.delete(f"/v1/contexts/{own['bo'].context_id}").status_code == 204
            assert (await own.pool(mu=shared, strict=False)).across == {"mu": shared}
            return await own.pool(mu=Across(sd=0.3), log_sigma=Across(sd=0)).sample(20, seed=1)

    across = {"log_sigma": {"sd": 0}, "mu": {"sd": 0.3}}
    reply = http.post(POOL, json={"data_sets": DATA_SETS, "across": across, "n": 20, "seed": 1}).json()
    assert asyncio.run(ask())["mu"] == pytest.approx(expected["mu"], abs=1e-3)
    assert np.transpose(reply["people"]["mu"]) == pytest.approx(expected["mu"], abs=1e-3)
    assert reply["people"]["log_sigma"] == [pytest.approx(reply["group"]["log_sigma_mean"])] * 6
    assert reply["group"]["mu_sd"] == [0.3] * 20


def test_contexts_that_the_server_cannot_keep_are_sent_along(posts, tmp_path):
    with amortix.local(tmp_path) as client:
        client._http._transport.service.contexts = MemoryContexts(0, 2**20)
        own = client.model("gaussian").condition_many(FRAME, by="subject", progress=False)
        found, expected = (each.pool(mu=Across(0, 0.3)).sample(5, seed=0)["mu"] for each in (own, posts))
    assert found == pytest.approx(expected, abs=1e-3)


def test_someone_who_fails_the_fit_check_is_named(client):
    with pytest.warns(amortix.AmortixWarning):
        posts = client.model("gaussian").condition_many({"a": {"y": SAMPLES[0]}, "odd": {"y": [0, 0.1, 0.2, 9]}})
    with pytest.raises(PoolingFailed, match=r"1 of 2 data sets \(odd\)") as caught:
        posts.pool(mu=MU).sample(10)
    assert caught.value.code == "people_misfit"
    with pytest.warns(amortix.PoorFitWarning, match="odd"):
        assert not posts.pool(mu=Across(0, 0.3), strict=False).sample(10).fit.ok


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"across": {}}, "across", "name each latent"),
        ({"across": {"mue": {}}}, "mue", "Did you mean 'mu'"),
        ({"across": {"y": {}}}, "across.y", "only a continuous latent"),
        ({"across": {"mu": {"sd": -1}}}, "across[...]", "cannot be -1"),
        ({"across": {"mu": {"sd": {"family": "norm"}}}}, "across.mu.sd", "halfnorm"),
        ({"across": {"mu": {"mean": {"family": "poisson", "parameters": {"mu": 1}}}}}, "across.mu.mean", "continuous"),
        ({"across": {"mu": {"mean": 7}}}, "across.mu.mean", "range of mu, -1.5 to 1.5"),
        ({"n": 100_000, "data_sets": {name: {} for name in "abcdefg"}}, "n", "up to 1300000"),
        ({"data_sets": {"a": {}}}, "data_sets", "two or more"),
        ({"data_sets": {str(i): {} for i in range(1001)}}, "data_sets", "up to 1000"),
        ({"data_sets": DATA_SETS | {"new": {}}}, "data_sets.new", "no observations"),
        ({"data_sets": {"a": {"context": [{"var": "y", "value": 99}]}, "b": {}}}, "data_sets.a.context[0].value", "10"),
    ],
)
def test_a_bad_request_names_its_field(http, change, field, words):
    response = http.post(POOL, json={"data_sets": DATA_SETS, "across": {"mu": {}}} | change)
    error = response.json()["error"]
    assert (response.status_code, error["field"]) == (422, field)
    assert words in error["message"]


def test_a_stated_prior_is_neither_counted_twice_nor_dropped(client):
    posts = client.model("gaussian").condition_many(FRAME, by="subject", mu=Prior(mean=0.2, sd=0.5), progress=False)
    with pytest.raises(InvalidInput, match="takes the place of a value or a prior of mu"):
        posts.pool(mu=MU).sample()
    with pytest.raises(InvalidInput, match="mu=Across"):
        posts.pool(log_sigma=Across()).sample()


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_settings_come_from_columns_and_other_latents_keep_their_kinds(tmp_path):
    card, weights = random_chain("pooled")
    Store(tmp_path).publish(card, weights)
    frame = pd.DataFrame({"who": [1, 1, 2, 2], "dose": [5, 5, 20, 20], "level": [4.5, -2.0, 1.0, 3.0]})
    with amortix.local(tmp_path) as client:
        posts = client.model("pooled").condition_many(frame, by="who", rate=1.5, progress=False)
        draws = posts.pool(shift=Across(2, 1), strict=False).sample(50, seed=0)
    assert Token("dose", value=20.0) in posts[2].tokens
    assert draws.people == [1, 2]
    assert (draws["rate"] == 1.5).all()
    assert set(draws["regime"].ravel()) == {"calm", "wild", "odd"}
    assert draws["parts"].dtype == np.int64


def run_amortix(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_vector_with_a_correlated_prior_is_pooled_by_part_or_whole(tmp_path):
    prior = stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]])

    @amortix.simulator(amortix.vector(amortix.latent("w", prior=prior), 2), amortix.vector(amortix.data("y"), 2))
    def pair(w, rng):
        return rng.normal(w, 0.5)

    y = np.random.default_rng(0).normal([0.5, -0.2], 0.5, (5, 2))
    with amortix.local(tmp_path) as client:
        posts = client.train(pair, steps=300, progress=False).condition_many([{"y": row} for row in y], progress=False)
        whole = posts.pool(w=Across(stats.norm(), 0.3)).sample(2000, seed=0)
        part = posts.pool({"w[1]": Across(stats.norm(), 0)}).sample(2000, seed=0)["w_mean[1]"]
    assert whole["w"].shape == (2000, 5, 2)
    assert whole["w_mean"].mean(0) == pytest.approx(y.sum(0) / (5 + 0.34), abs=0.06)
    assert whole.to_arviz().constant_data["w_sd"].values.tolist() == [0.3, 0.3]
    # The other part keeps its prior given this one, so y[0] is normal about 0.7 w[1] with the variance 0.76.
    precision = 1 + 5 / 0.25 + 5 * 0.49 / 0.76
    assert part.mean() == pytest.approx(y.sum(0) @ [0.7 / 0.76, 1 / 0.25] / precision, abs=0.05)
    assert part.std() == pytest.approx(precision**-0.5, rel=0.1)


def test_the_command_pools_a_file(server, posts, tmp_path):
    path = tmp_path / "study.csv"
    path.write_text(FRAME.to_csv(index=False, sep=";", decimal=",") + "Total;1,5;\n")
    command = ["fit", "gaussian", path, "--by", "Subject", "--url", server.url, "-n", 200]
    files = ["--draws", tmp_path / "draws.csv", "--plot", tmp_path / "group.png"]
    done = run_amortix(*command, "--across", "mu=mean:0+-0.5,sd:0+-0.25", "--json", *files)
    body = json.loads(done.stdout)
    expected = posts.pool(mu=MU).sample(200, seed=0).summary()
    assert body["group"]["mu_sd"]["mean"] == pytest.approx(expected["mu_sd"].mean, abs=0.03)
    assert body["people"]["eve"]["mu"]["mean"] == pytest.approx(expected.people["eve"]["mu"].mean, abs=0.04)
    assert body["alone"]["eve"]["mu"]["mean"] == pytest.approx(posts.summaries["eve"]["mu"].mean, abs=1e-4)
    assert len(next(csv.reader((tmp_path / "draws.csv").open()))) == 2 + 2 * 6
    assert (tmp_path / "group.png").stat().st_size > 1000

    assert "log_sigma_sd" in run_amortix(*command).stdout
    for last in ("b,55", "B.,0.4", ",0.4"):
        path.write_text(f"subject,y\na,0.1\na,0.3\nb,0.2\n{last}\n")
        assert "row 5" in str(run_amortix(*command).exception)
