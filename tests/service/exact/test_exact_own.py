"""Users' likelihoods, in the SDK and on a server. The models are barely trained, and the answers exact all the same."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import exact_simulators as own
import httpx
import numpy as np
import psutil
import pytest
from operating import QUESTION, eventually, problem
from processes import cold_server, http_client
from scipy import stats
from toy_simulators import TINY, one_thread

import amortix
from amortix import Covariate, InvalidInput, Likelihood, Refine, RefinementFailed, data, latent, vector
from amortix.spec.wire import Series
from amortix_service.exact.executor import MOST_RUNNING, MOST_WAITING, ExactExecutor
from amortix_service.service import Service
from amortix_service.settings import Settings

HOURS, LEVEL = np.array([0.9, 0.2, 0.6]), np.array([5.7, 5.1, 5.3])
SLOPE = stats.norm(HOURS @ (LEVEL - 5) / (HOURS @ HOURS), own.NOISE / np.linalg.norm(HOURS))
EVIDENCE = stats.norm.logpdf(LEVEL, 5 + SLOPE.mean() * HOURS, own.NOISE).sum() - SLOPE.logpdf(SLOPE.mean()) - np.log(4)

pytestmark = [pytest.mark.filterwarnings("ignore::amortix.AmortixWarning"), pytest.mark.usefixtures("briefly_measured")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`line@1` is trained on the simulator, `table@1` on its saved simulations, and `line@2` on another process."""
    folder, brief = tmp_path_factory.mktemp("models"), {"steps": 2, "config": TINY, "progress": False, "seed": 3}
    with one_thread(), amortix.local(folder, "cpu") as local:
        assert local.train(own.line, **brief).card.refinable
        local.train(own.line.simulate(200, progress=False), name="table", **brief)
        local.train(own.foreseen, **brief)
        local.train(own.noisier, name="line", **brief)
    return folder


@pytest.fixture(scope="module")
def operated(folder, tmp_path_factory):
    options = "--likelihood", f"{own.__file__}:line", "--likelihood", f"table@1={own.__file__}:line"
    options += "--likelihood", f"{own.__file__}:foreseen"
    hanging = tmp_path_factory.mktemp("hanging")
    with (
        cold_server("--models", folder, *options, HANGING=str(hanging)) as server,
        amortix.connect(server.url) as server.client,
        http_client(server.url) as server.http,
    ):
        server.hanging = hanging
        yield server


def assert_exact(draws, found):
    assert draws["slope"].mean() == pytest.approx(SLOPE.mean(), abs=0.1 * SLOPE.std())
    assert draws["slope"].std() == pytest.approx(SLOPE.std(), rel=0.1)
    assert found.log_evidence == pytest.approx(EVIDENCE, abs=4 * found.standard_error)


def body(dose):
    return {"context": [{"var": "dose", "value": dose}, {"var": "level", "x": 0.5, "value": dose}], "ess": 100}


def test_an_installed_forecast_draws_data_exactly_and_by_the_seed(operated):
    post = operated.client.model("foreseen").condition(dose=5, level=(HOURS, LEVEL))
    draws, again = (post.sample(1500, seed=0, refine=True, level=[1.0, 0.4]) for _ in range(2))
    noise = draws["level"] - 5 - draws["slope"][:, None] * [1.0, 0.4]
    assert stats.kstest(noise.ravel() / own.NOISE, "norm").pvalue > 1e-3
    np.testing.assert_array_equal(draws["level"], again["level"])


@pytest.mark.parametrize("reference", ["line@1", "table@1"])
def test_an_installed_likelihood_serves_the_models_that_were_trained_on_its_simulator(operated, reference):
    model = operated.client.model(reference)
    post = model.condition(dose=5, level=(HOURS, LEVEL))
    draws = post.sample(1500, seed=0, refine=True, level=[0.4, 1.0])
    assert model.card.refinable
    assert_exact(draws, post.evidence(Refine(ess=1000), seed=0))
    assert draws["level"].shape == (1500, 2)
    assert "approximate_predictions" in [notice.code for notice in draws.warnings]
    assert not any("libtorch" in mapped.path for mapped in psutil.Process(operated.pid).memory_maps())


def test_a_group_is_exact_by_the_likelihood_however_poor_the_network(folder, operated):
    levels = np.random.default_rng(0).normal(5 + 0.4 * HOURS, own.NOISE, (8, 3))
    exact = stats.norm(HOURS @ (levels.mean(0) - 5) / (HOURS @ HOURS), SLOPE.std() / 8**0.5)

    def pooled(client, dose=5, **options):
        people = [{"dose": dose, "level": (HOURS, each + dose - 5)} for each in levels]
        posts = client.model("line@1").condition_many(people, progress=False)
        return posts.pool(slope=amortix.Across(sd=0), strict=False, **options).sample(1000, seed=0)["slope_mean"]

    with amortix.local(folder, "cpu", likelihoods=[own.line]) as local:
        for slopes in (pooled(local), pooled(operated.client)):
            assert (slopes.mean(), slopes.std()) == pytest.approx((exact.mean(), exact.std()), abs=0.1 * exact.std())
        assert pooled(local, refine=False).std() > 2 * exact.std()
        with pytest.raises(amortix.PoolingFailed, match=r"own business.*refine=False"):
            pooled(local, own.RAISES)
    with pytest.raises(InvalidInput, match="marked @SIMULATOR"):
        amortix.local(folder, likelihoods=[own.noisier])


def test_another_process_under_the_same_name_does_not_get_it(operated):
    assert not operated.client.model("line@2").card.refinable
    assert problem(operated.http.post("/v1/models/line@2/evidence", json=body(5))) == (422, "no_likelihood")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("table={}:line", "model@version=file.py:name"),
        ("gaussian@1={}:line", "other variables than gaussian@1"),
        ("{}:noisier", "no simulator with a likelihood"),
        ("gaussian", "use file.py:name"),
    ],
)
def test_a_server_does_not_start_with_a_likelihood_that_cannot_be_right(folder, option, message):
    with pytest.raises(InvalidInput, match=message):
        Service(Settings(folder, "cpu", likelihoods=(option.format(own.__file__),)))


def test_a_likelihood_that_fails_costs_one_request_and_tells_the_operator_alone(operated):
    for dose in (own.RAISES, own.CRASHES):
        response = operated.http.post("/v1/models/line@1/evidence", json=body(dose))
        assert problem(response) == (422, "likelihood_failed")
        assert "business" not in response.text
    eventually(
        lambda: "raised ValueError in line_likelihood line" in operated.log() and "ended abruptly" in operated.log()
    )
    assert "business" not in operated.log()
    assert operated.http.post("/v1/models/line@1/evidence", json=body(5)).status_code == 200


def test_a_likelihood_that_hangs_holds_up_nobody_and_ends_when_its_caller_leaves(operated):
    async def leave_while_it_hangs():
        async with httpx.AsyncClient(base_url=operated.url, timeout=120, trust_env=False) as caller:
            asking = asyncio.create_task(caller.post("/v1/models/line@1/evidence", json=body(own.HANGS)))
            [marker] = await asyncio.to_thread(eventually, lambda: list(operated.hanging.iterdir()))
            assert (await caller.post("/v1/models/gaussian/predict", json=QUESTION)).status_code == 200
            assert (await caller.post("/v1/models/gaussian/evidence", json={})).status_code == 200
            assert psutil.pid_exists(int(marker.name))
            asking.cancel()
            return int(marker.name)

    process = asyncio.run(leave_while_it_hangs())
    eventually(lambda: not psutil.pid_exists(process))


def test_lanes_refuse_more_than_they_can_queue_and_stop_work_at_the_time_limit():
    def endless(exact_run):
        while True:
            exact_run.check()
            threading.Event().wait(0.01)

    async def crowd():
        executor = ExactExecutor(0.05)
        outcomes = await asyncio.gather(
            *(executor.run(endless) for _ in range(MOST_RUNNING + MOST_WAITING + 1)), return_exceptions=True
        )
        assert await executor.run(lambda _: "free") == "free"
        executor.close()
        return [error.code for error in outcomes]

    assert asyncio.run(crowd()) == ["refinement_timeout"] * (MOST_RUNNING + MOST_WAITING) + ["overloaded"]


@pytest.mark.parametrize("likelihood", [own.line, own.line_likelihood.function])
def test_the_sdk_refines_with_a_function_of_its_own(folder, likelihood):
    with amortix.local(folder, "cpu") as local:
        post = local.model("table").condition(dose=5, level=(HOURS, LEVEL))
        assert_exact(post.sample(1500, seed=0, refine=likelihood), post.evidence(Refine(likelihood, 1000), seed=0))
        with pytest.raises(RefinementFailed, match="own business"):
            post.condition(dose=own.RAISES).evidence(likelihood)


def test_the_async_sdk_gives_the_same_and_stops_calling_when_cancelled(operated):
    entered, release, calls = threading.Event(), threading.Event(), []

    def slow(slope, dose, level):
        calls.append(slope)
        entered.set()
        return float(release.wait(60))

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        async with amortix.connect_async(operated.url) as client:
            post = await client.model("line@1").condition(dose=5, level=(HOURS, LEVEL))
            answers = [await post.sample(20, seed=0, refine=Refine(how, 100)) for how in (own.line, None)]
            running = asyncio.create_task(post.evidence(slow))
            await asyncio.to_thread(entered.wait, 60)
            running.cancel()
            await asyncio.wait([running])
            release.set()
            return answers

    here, there = asyncio.run(main())  # It waits for the thread.
    assert len(calls) == 1
    assert here["slope"] == pytest.approx(there["slope"])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda slope, dose, level, noise: 0.0, InvalidInput, "takes noise, which this model lacks"),
        (lambda slope, dose, hours: 0.0, InvalidInput, "no argument named level"),
        (lambda slope, dose, level: None, RefinementFailed, "is nan for dose=5, slope="),
        (Likelihood(lambda slope, dose, level: (slope * level).sum(), True), RefinementFailed, r"shape \[\]"),
        (own.noisier, InvalidInput, "@noisier.likelihood"),
        ("file.py", InvalidInput, "is no function"),
    ],
)
def test_mistakes_in_a_local_likelihood_are_explained(operated, function, error, message):
    with pytest.raises(error, match=message):
        operated.client.model("line@1").condition(dose=5, level=(HOURS, LEVEL)).sample(5, refine=function)


def test_a_likelihood_gets_vectors_labels_counts_and_each_outputs_own_times():
    time = Covariate("t", (0, 9))
    variables = [*vector(latent("w", (0, 1)), 2), latent("kind", labels=["a", "b"]), latent("n", (0, 5), count=True)]
    variables += [data("y", at=time), data("s", at=time, labels=["off", "on"])]
    observed = [Series("y", [[1.0], [2.0]], [0.5, 0.6]), Series("s", [[3.0]], [1.0])]
    parameters = {"w[0]": np.array([0.1]), "w[1]": np.array([0.2]), "kind": np.array([1.0]), "n": np.array([4.0])}
    seen = {}
    Likelihood(lambda **named: seen.update(named) or 0.0).bind(variables, observed)(parameters)
    assert {name: np.asarray(value).tolist() for name, value in seen.items()} == {
        **{"w": [0.1, 0.2], "kind": "b", "n": 4},
        **{"y": [0.5, 0.6], "y_t": [1.0, 2.0], "s": ["on"], "s_t": [3.0]},
    }
    with pytest.raises(InvalidInput, match="have it take y_t, s_t"):
        Likelihood(lambda w, kind, n, y, s, t: 0.0).bind(variables, observed)
