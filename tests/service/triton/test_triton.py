"""One contract for the runner in process and through a real Triton server."""

import signal

import chain_models
import msgspec
import numpy as np
import pytest
from nanoace_files import write_pt
from operating import GAUSSIAN, QUESTION, eventually, in_process, problem, triton_server
from processes import amortix_server, call_amortix, free_port, http_client
from random_models import QUERIES, encode, mixtures_of, random_card_and_weights, random_tokens

from amortix.spec.errors import InvalidInput, Unavailable
from amortix_model.inference import joint
from amortix_model.inference.proposal import propose
from amortix_model.loading import load_model
from amortix_model.nanoace.importing import make_card, read_checkpoint
from amortix_model.nanoace.tasks import BASE_TASKS
from amortix_model.runtime.base import finish
from amortix_model.store import Store
from amortix_service.engine.engine import Engine
from amortix_service.triton import client as triton_client
from amortix_service.triton.client import Triton

CARD, WEIGHTS = random_card_and_weights()
REFERENCE = load_model(CARD, WEIGHTS)
CHAIN = random_card_and_weights(name="chain", chain=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    Store(folder / "models").publish(CARD, WEIGHTS)
    Store(folder / "models").publish(*CHAIN)
    for encoder in ("fixed", "pooled"):
        Store(folder / "models").publish(*chain_models.random_chain(encoder))
    chosen = (
        "--model",
        "fixed@1",
        "--model",
        "pooled@1",
        "--model",
        "random@1",
        "--model",
        "chain@1",
        "--model",
        "gaussian",
    )
    result = call_amortix("export", "triton", folder / "repository", "--models", folder / "models", *chosen)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def triton(needs, folder):
    with triton_server(needs("tritonserver"), folder / "repository") as process:
        yield process


@pytest.fixture(scope="module", params=["in-process", "triton"])
def model(request):
    if request.param == "in-process":
        return load_model(CARD, WEIGHTS)
    return Triton(request.getfixturevalue("triton").url).load_model(CARD, WEIGHTS)


def marginals(model, contexts):
    encoded = encode(model, *contexts)
    return mixtures_of(model.marginals(encoded, [model.reader.queries(QUERIES, e.context) for e in encoded]))


def draws(model, n, seed):
    [encoded] = encode(model, random_tokens(6))
    return finish(joint.sample(model, encoded, model.reader.queries(QUERIES, encoded.context), n, seed))


def test_a_batch_answers_as_each_context_does_alone(model):
    contexts = [random_tokens(size, seed) for seed, size in enumerate([0, 1, 40, 7, 300])]
    alone = np.concatenate([marginals(REFERENCE, [context]) for context in contexts])
    np.testing.assert_allclose(marginals(model, contexts), alone, rtol=1e-4, atol=1e-4)


def test_the_fit_check_and_joint_densities_agree(model):
    def measured(model):
        [encoded] = encode(model, random_tokens(30))
        targets = model.reader.targets(random_tokens(8, seed=5)[2:], encoded.context)
        return [encoded.fit_score, *joint.joint_log_density(model, [encoded], [targets])]

    np.testing.assert_allclose(measured(model), measured(REFERENCE), rtol=1e-4)


@pytest.mark.parametrize("n", [1, 700])
def test_a_seed_gives_the_same_joint_draws(model, n):
    np.testing.assert_allclose(draws(model, n, 3), draws(REFERENCE, n, 3), rtol=1e-4, atol=1e-4)


def test_a_chain_gives_the_same_joint_draws(triton):
    remote = Triton(triton.url).load_model(*CHAIN)
    np.testing.assert_allclose(draws(remote, 50, 3), draws(load_model(*CHAIN), 50, 3), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("encoder", ["fixed", "pooled"])
def test_a_network_without_attention_gives_the_same_joint_draws(triton, encoder):
    def drawn(model):
        [encoded] = encode(model, [*chain_models.BELIEFS, *chain_models.OBSERVED[encoder]])
        points = model.reader.queries([*chain_models.LATENTS, *chain_models.ASKED[encoder]], encoded.context)
        return finish(joint.sample(model, encoded, points, 50, 3))

    stored = chain_models.random_chain(encoder)
    np.testing.assert_allclose(drawn(Triton(triton.url).load_model(*stored)), drawn(load_model(*stored)), atol=1e-3)


def test_exact_answers_get_the_same_proposal(model):
    def proposed(model):
        return np.c_[finish(propose(model, encode(model, random_tokens(5))[0], 50, 0))]

    assert proposed(model) == pytest.approx(proposed(load_model(CARD, WEIGHTS)), abs=1e-3)


def test_the_engine_encodes_once_for_many_requests(model):
    engine, context = Engine(2**20, 100), model.reader.context(random_tokens(5))
    points = model.reader.targets(random_tokens(3, seed=1)[2:], context)
    futures = [engine.batched(model, context, joint.log_prob, points, 9) for _ in range(10)]
    engine.close()
    assert np.ptp([future.result()[1][0] for future in futures]) < 1e-4
    assert (engine.cache.misses, engine.cache.hits) == (1, 9)


def test_an_export_of_other_weights_is_never_asked(triton):
    remote = Triton(triton.url)
    with pytest.raises(Unavailable, match="amortix export triton --model random@1"):
        encode(remote.load_model(*random_card_and_weights(seed=1)), random_tokens(3))
    assert remote.dependency.up


@pytest.mark.anyio
async def test_a_frozen_triton_costs_one_timeout(triton, folder, monkeypatch):
    monkeypatch.setattr(triton_client, "TIMEOUT_SECONDS", 2.0)
    async with in_process(folder / "models", triton=triton.url) as app:
        [dependency] = app.service.dependencies
        triton.send_signal(signal.SIGSTOP)
        try:
            assert problem(await app.post(f"{GAUSSIAN}/predict", json=QUESTION)) == (503, "triton_down")
            with monkeypatch.context() as patch:
                patch.setattr(Triton, "_call", lambda *_: 1 / 0)
                assert problem(await app.post(f"{GAUSSIAN}/predict", json=QUESTION)) == (503, "triton_down")
        finally:
            triton.send_signal(signal.SIGCONT)
        await dependency.check()
        assert (await app.post(f"{GAUSSIAN}/predict", json=QUESTION)).status_code == 200


@pytest.mark.parametrize("url", ["grpc://127.0.0.1:8001", "http://", "http://127.0.0.1:port"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(InvalidInput, match="HTTP address"):
        Triton(url)


def test_a_server_gives_the_same_answers_and_503_while_triton_is_down(needs, folder, http):
    program, port = needs("tritonserver"), free_port()
    asked = {
        "predict": QUESTION | {"quantiles": [0.1, 0.9]},
        "sample": QUESTION | {"queries": [{"var": "mu"}, {"var": "y"}], "n": 50, "seed": 0},
        "log_prob": {"context": QUESTION["context"], "targets": [{"var": "mu", "value": 0.1}, *QUESTION["context"]]},
    }

    def answers(client):
        texts = [client.post(f"{GAUSSIAN}/{route}", json=body).raise_for_status().text for route, body in asked.items()]
        numbers = []
        shapes = [msgspec.json.Decoder(float_hook=lambda text: numbers.append(float(text))).decode(t) for t in texts]
        return shapes, pytest.approx(numbers, rel=1e-4, abs=1e-5), numbers

    def assert_down(remote):
        for response in (remote.post(f"{GAUSSIAN}/predict", json=QUESTION), remote.get("/readyz")):
            assert (*problem(response), response.headers["Retry-After"]) == (503, "triton_down", "1")
        assert remote.get("/healthz").status_code == 200

    shapes, close_to_expected, _ = answers(http)
    with amortix_server("--triton", f"http://127.0.0.1:{port}") as server, http_client(server.url) as remote:
        for _ in range(2):  # Down from the start, and again after it served.
            assert_down(remote)
            with triton_server(program, folder / "repository", port):
                eventually(lambda: remote.get("/readyz").status_code == 200)
                found, _, numbers = answers(remote)
                assert (found, numbers) == (shapes, close_to_expected)
        assert_down(remote)


@pytest.mark.anyio
async def test_an_imported_model_is_left_out_of_the_export_and_runs_in_process(tmp_path):
    task, models = BASE_TASKS["gaussian"], tmp_path / "models"
    checkpoint = read_checkpoint(write_pt(tmp_path / "a.pt", "gaussian"), task)
    Store(models).publish(make_card(checkpoint, task, "imported"), checkpoint.weights)
    result = call_amortix("export", "triton", tmp_path / "repository", "--models", models, "--model", "imported")
    assert (result.returncode, result.stdout, "in process" in result.stderr) == (0, "", True)
    async with in_process(models, triton=f"http://127.0.0.1:{free_port()}") as app:
        assert (await app.post("/v1/models/imported/predict", json=QUESTION)).status_code == 200
