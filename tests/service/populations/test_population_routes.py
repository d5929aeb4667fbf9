"""Populations through a real worker, the command line and an amortized model."""

import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import population_studies
import pytest
from job_queues import OTHER, OWNER, until
from population_studies import QUICK, as_csv, drug, table
from processes import FORKING, clean_environment, cold_server, http_client, redis_server, running
from scipy import special, stats
from toy_simulators import TINY
from typer.testing import CliRunner

import amortix
from amortix import Prior
from amortix.populations.rows import describe
from amortix_service.cli import app

OPTIONS = QUICK | {"centres": {"idle": 1}, "spreads": {"idle": 0}, "assay_cv": {"cleared": 0.05}}


@pytest.fixture(scope="module")
def pool():
    return amortix.sobol_pool(drug, [2], 1024, progress=False)


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    with amortix.local(tmp_path_factory.mktemp("models"), "cpu") as client:
        yield client


@pytest.fixture(scope="module")
def expected(here):
    return here.population(drug, table(), simulations=1024, **OPTIONS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("populations")


@pytest.fixture(scope="module")
def url(needs, folder):
    needs("redis-server")
    with ExitStack() as stack:
        shared = ["--redis", stack.enter_context(redis_server(folder)).url, "--models", folder / "models"]
        stack.enter_context(running([*FORKING, "worker", *shared, "--device", "cpu"], env=clean_environment()))
        yield stack.enter_context(cold_server(*shared, AMORTIX_TRAIN_KEYS=f"{OWNER},{OTHER}")).url


def test_a_worker_gives_the_same_population_to_its_owner_alone(url, pool, expected):
    async def fit():
        async with amortix.connect_async(url, api_key=OWNER) as client:
            return await client.population(drug, table(), simulations=1024, **OPTIONS)

    assert asyncio.run(fit()).summary() == expected.summary()
    with amortix.connect(url, api_key=OWNER) as client, amortix.connect(url, api_key=OTHER) as other:
        [job] = client.jobs()
        assert (job.progress.stage, client.datasets()) == ("sampling", [])
        assert client.wait_population(job.id, progress=False).residuals == expected.residuals
        with pytest.raises(amortix.InvalidInput, match="made no model"):
            client.wait(job, progress=False)
        with pytest.raises(amortix.NotFound):
            other.wait_population(job)
    with http_client(url, headers={"Authorization": f"Bearer {OTHER}"}) as http:
        assert http.get(f"/v1/jobs/{job.id}/result").status_code == 404


def test_a_job_on_an_uploaded_pool_shows_progress_is_cancelled_and_says_why_it_failed(url, pool, folder):
    with amortix.connect(url, api_key=OWNER) as client:
        uploaded, endless = client.upload(pool), OPTIONS | {"emulator_steps": 200_000}
        job = client.submit_population(uploaded, table(), **endless)
        assert client.submit_population(uploaded, table(), **endless).id == job.id
        with pytest.warns(amortix.AmortixWarning, match="'source' was not used"):
            doomed = client.submit_population(uploaded, [row | {"source": 2} for row in table(rate=30)], **OPTIONS)
        assert until(lambda: client.job(job).progress).stage == "emulating"
        assert client.cancel(job).state == "cancelled"
        for each, code in ((job, "cancelled"), (doomed, "outside_pool")):
            with pytest.raises(amortix.PopulationFailed) as failure:
                client.wait_population(each, progress=False)
            assert failure.value.code == code
        # The doomed job's emulator serves the next, and goes with the pool.
        [emulator] = folder.rglob("*.emulator")
        written = emulator.stat().st_mtime_ns
        assert client.population(uploaded, table(seed=2), **OPTIONS).fit.ok
        assert (emulator.stat().st_mtime_ns, client.datasets()) == (written, [uploaded])
        client.delete_dataset(uploaded)
        assert not emulator.exists()


def test_bad_jobs_are_refused_by_the_server(url):
    row = {"cohort": "A", "n": 9, "readout": "bound", "statistic": "median", "value": 1}
    bad = [
        ({"kind": "census"}, "kind"),
        ({"task": "gaussian"}, "task"),
        ({"name": "two\nlines"}, "name"),
        ({"config": None}, "config"),
        ({"config": {"rows": [row | {"n": "nine"}]}}, "rows[0].n"),
        ({"config": {"rows": [row, row]}}, "summaries"),
        ({"config": {"rows": [row | {"value": float("nan")}]}}, "summaries"),
        ({"config": {"rows": [row], "centres": {"rate": {"mean": float("inf"), "sd": 1}}}}, "config"),
        ({"config": {"rows": [row], "centres": {"\ud800": 1}}}, "config"),
        ({"config": {"rows": [row], "draws": 10**6}}, "draws"),
        ({}, "dataset"),
    ]
    with http_client(url, headers={"Authorization": f"Bearer {OWNER}"}) as http:
        for change, field in bad:
            body = {"name": "mine", "kind": "population", "config": {"rows": [row]}} | change
            reply = http.post("/v1/jobs", content=json.dumps(body))
            assert (reply.status_code, reply.json()["error"]["field"]) == (422, field)


def test_the_command_prints_and_saves_the_same_population(pool, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool.save("pool")
    Path("table.csv").write_text(as_csv(table()))
    words = "table.csv --centre idle=1 --spread idle=0 --assay-cv cleared=0.05"
    words += " --chains 2 --draws 100 --emulator-steps 600 --models ."
    outputs = "--json --save saved --patients patients.csv -n 7 --plot figure.svg"
    run = CliRunner().invoke(app, f"population pool {words} {outputs}", catch_exceptions=False)
    assert json.loads(run.stdout)["summary"]["rate_spread"]["median"] == expected.summary()["rate_spread"].median
    assert amortix.Population.load("saved").summary() == expected.summary()
    patients = np.genfromtxt("patients.csv", delimiter=",", names=True)
    assert patients["share"].tolist() == expected.patients(7, seed=0)["share"].tolist()
    assert Path("pool.emulator").is_file()
    assert "study 0: Q1 of cleared at 2" in Path("figure.svg").read_text()
    Path("draws.csv").write_text("rate,share\n" + "0.2,0.5\n" * 7)
    source = f"{population_studies.__file__}:drug"
    for careless, message in (
        ("--save table.csv", "overwrite"),
        ("--centre rate=0.1...3", "LOW..HIGH"),
        ("--spread share=3..1", "from low to high"),
        ("--correlation rate=0.5", "ka,ke=0.3"),
        ("--plausible bound=3", "LOW..HIGH"),
        ("--plausible bound=..1e-9", "outside the plausible range"),
        ("--centre-draws draws.csv", "7 draws are too few"),
    ):
        assert message in str(CliRunner().invoke(app, f"population {source} {words} {careless}").exception)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_an_amortized_model_answers_the_same_table_and_refuses_another_design(here):
    centres = {"idle": 1, "rate": Prior(interval=(0.1, 0.4)), "share": Prior(interval=(0.3, 0.8))}
    options = OPTIONS | {"centres": centres}
    task = amortix.population_task(drug, table(seed=5), **options)
    card = here.train(task, name="drug", steps=16, config=TINY, workers=0, progress=False).card
    assert "study 1: Q3 of cleared at 2 (n = 40, dose = 12.0)" in [variable.description for variable in card.variables]
    found = here.population(drug, table()[::-1], model="drug", **options)
    assert (found.convergence, "drug@1" in repr(found), len(found.residuals)) == (None, True, 12)
    given = {v.description: v.name for v in card.variables}
    tokens = {
        given[f"{describe(row)} (n = 40, dose = {row.settings['dose']})"]: row.value
        for row in (residual.row for residual in found.residuals)
    }
    for p in found.parameters[:2]:
        for name, prior in (("centre" if p.scale == "log" else "centre_logit", p.centre), ("spread", p.log_spread)):
            ends = np.array(stats.norm(prior.mean, prior.sd).interval(0.95))
            tokens[f"{p.name}_{name}"] = Prior(interval=tuple((ends if "logit" in name else np.exp(ends)).tolist()))
    direct = here.model("drug").condition(tokens).sample(200, seed=0)
    assert found.draws["rate_spread"][0] == pytest.approx(direct["rate_spread"], rel=1e-3)
    assert found.draws["share_centre"][0] == pytest.approx(special.expit(direct["share_centre_logit"]), rel=1e-3)

    studies = task.simulate(500, progress=False)
    median = studies[given["study 1: median of cleared at 2 (n = 40, dose = 12.0)"]]
    assert np.median(median / studies["rate_centre"]) == pytest.approx(12 * 2, rel=0.02)
    for rows, change, message in (
        (table(n=41), {}, "row 1: drug@1 has no study 0: Q1 of cleared at 2 .n = 41"),
        (table()[1:], {}, "the table lacks study 0: Q1 of cleared"),
        (table(), {"correlations": {("rate", "share"): 0.3}}, "other centres, spreads, scales or correlations"),
        (table(), {"model": "gaussian"}, "not trained on an amortix.population_task"),
        ([table()[0] | {"value": -1}, *table()[1:]], {}, "row 1: the model was not trained for this value"),
    ):
        with pytest.raises(amortix.InvalidInput, match=message):
            here.population(drug, rows, **options | {"model": "drug"} | change)
    with pytest.raises(amortix.PopulationFailed, match="no population within the priors fits these rows"):
        here.population(drug, table(rate=1e6), model="drug", **options)
