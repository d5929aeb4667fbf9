"""A learned policy: how it is trained, stored and served, and what it chooses."""

import shutil
import subprocess
import sys
from contextlib import suppress

import msgspec
import numpy as np
import pytest
import torch
from random_models import encode
from toy_simulators import TINY, Stop, level, one_thread, weights_of
from typer.testing import CliRunner

import amortix
from amortix import Covariate, data, latent
from amortix.spec.errors import BadModel, InvalidInput
from amortix.spec.wire import SuggestRequest, Token
from amortix_model.design.policy import POLICY
from amortix_model.design.policy_training import add_policy
from amortix_model.inference import suggest
from amortix_model.inference.search import read_search
from amortix_model.loading import load_model, load_module
from amortix_model.publishing.local import train_here
from amortix_model.runtime.base import finish
from amortix_model.runtime.device import DeviceRunner
from amortix_model.store import Store
from amortix_model.tasks import SHIPPED
from amortix_service.cli import app

pytestmark = pytest.mark.usefixtures("briefly_measured")
BRIEF = {"episodes": 1, "steps": 2, "compared": 10, "width": 4}


@amortix.simulator(
    latent("left", (-1, 1)),
    latent("right", (-1, 1)),
    data("y", at=Covariate("x", (0, 1))),
    vectorized=True,
    max_observations=8,
    max_joint=8,
)
def ends(left, right, x, rng):
    """Each latent shows at one end alone."""
    return rng.normal(left * (x < 0.25) + right * (x > 0.75), 0.25)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Version 1 has no policy, and version 2 has one."""
    store = Store(tmp_path_factory.mktemp("models"))
    settings = {"steps": 700, "learning_rate": 0.015, "network": TINY["network"] | {"width": 32, "hidden": 32}}
    with one_thread():
        card = train_here(ends, settings | {"batch_size": 32}, store, device="cpu", workers=0)
        policy = {"episodes": 2000, "steps": 3, "candidates": 8, "compared": 100, "width": 16, "learning_rate": 0.005}
        add_policy(card, store.weights("ends", "1"), ends, {"policy": policy}, store, "ends")
    store.set_current("ends", "2")
    return store


@pytest.fixture(scope="module")
def local(store):
    with amortix.local(store.folder, "cpu") as client:
        yield client


@pytest.mark.parametrize("method", ["policy", "information_gain"])
def test_the_goal_of_a_request_decides_where_to_measure(local, method):
    post = local.model("ends").condition(y=([0.5], [0.1]))
    assert post.suggest(["left"], method=method, seed=0).x[0] < 0.25
    assert post.suggest(["right"], method=method, seed=0).x[0] > 0.75
    low, high = sorted(post.suggest(["left", "right"], 2, method=method, seed=0).x)
    assert (low < 0.25, high > 0.75) == (True, True)


def test_a_policy_leaves_the_network_as_it_was_and_beats_random_choice(store):
    assert weights_of(store.folder, "ends", "2") == weights_of(store.folder, "ends", "1")
    before, after = store.card("ends", "1"), store.card("ends", "2")
    assert (before.policy, after.quality) == (None, before.quality)
    gain = after.policy.comparison.latents["policy"].above_random
    assert gain.mean > gain.margin > 0


def test_the_default_is_the_best_measured_method_that_can_serve_the_request(store):
    card, weights = store.card("ends", "2"), store.weights("ends", "2")
    replace, comparison = msgspec.structs.replace, card.policy.comparison

    def ranking(*methods):
        return {name: replace(comparison.latents[name], log_density=-place) for place, name in enumerate(methods)}

    latents, predict = ranking("random", "policy", "information_gain"), ranking("policy", "uncertainty")
    policy = replace(card.policy, comparison=replace(comparison, latents=latents, predict=predict))
    model = load_model(replace(card, policy=policy), weights)
    too_many = {"pending": np.linspace(0, 1, policy.max_observations).tolist()}
    assert chosen(model, goal=["left"]).method == chosen(model, goal="predict").method == "policy"
    assert chosen(model, goal=["left"], **too_many).method == "information_gain"
    assert chosen(model, goal="predict", **too_many).method == "uncertainty"
    with pytest.raises(InvalidInput, match="trained on up to 6"):
        chosen(model, goal="predict", method="policy", **too_many)


def chosen(model, **request):
    [encoded] = encode(model, [Token("y", 0.5, 0.1)])
    search = read_search(model, encoded.context, SuggestRequest(**request), 0)
    return finish(suggest.plan(model, encoded.context, search)(encoded))


@pytest.mark.parametrize("method", ["policy", "information_gain", "uncertainty"])
def test_the_torch_runner_chooses_what_onnx_runtime_does(store, method):
    card, weights = store.card("ends", "2"), store.weights("ends", "2")
    cpu = load_model(card, weights)
    other = load_model(card, weights, runner=DeviceRunner(load_module(card, weights), torch.device("cpu")))
    request = {"goal": ["left"], "n": 2, "method": method, "candidates": [0.1, 0.4, 0.6, 0.9]}
    np.testing.assert_array_equal(chosen(other, **request).places, chosen(cpu, **request).places)


def test_serving_a_policy_imports_no_torch(store):
    program = (
        f"import sys, amortix; post = amortix.local({str(store.folder)!r}, 'cpu').model('ends').condition(); "
        "post.suggest('left', 2, method='policy'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


@pytest.mark.parametrize("content", [None, b"damaged"])
def test_a_lost_or_damaged_policy_is_reported(store, tmp_path, content):
    shutil.copytree(store.folder / "ends", tmp_path / "ends")
    path, copy = tmp_path / "ends" / "2" / f"{POLICY}.safetensors", Store(tmp_path)
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(BadModel, match="ends@2"):
        load_model(copy.card("ends", "2"), copy.weights("ends", "2"))


def test_a_run_with_a_policy_resumes_and_gives_what_adding_one_later_does(tmp_path):
    def stop(progress):
        if progress.stage == "practising":
            raise Stop

    store, dataset = Store(tmp_path), level.simulate(500, seed=0)
    settings = TINY | {"steps": 16, "policy": BRIEF}
    with one_thread():
        with suppress(Stop):
            train_here(dataset, settings, store, device="cpu", report=stop)
        assert not store.names()
        card = train_here(dataset, settings, store, device="cpu")
        add_policy(card, store.weights("level", "1"), dataset, {"policy": BRIEF}, store, "level")
    assert len({(tmp_path / "level" / version / f"{POLICY}.safetensors").read_bytes() for version in "12"}) == 1
    assert store.card("level", "2").policy.comparison == card.policy.comparison


WHERE = [Covariate("day", (0, 10)), Covariate("site", values=[1, 2, 3])]


@amortix.simulator(
    amortix.setting("size", (1, 10)),
    latent("kind", labels=["slow", "fast"]),
    latent("nests", (0, 5), count=True),
    data("birds", at=WHERE, count=True),
    data("weather", at=WHERE, labels=["dry", "wet"]),
    data("area"),
    max_observations=6,
)
def survey(size, kind, nests, day, site, rng):
    birds = rng.poisson(size * (nests + day * (kind == "fast")))
    return birds, (rng.random(len(day)) < site / 4).astype(int), rng.normal(size)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_the_command_line_trains_a_policy_for_counts_categories_and_several_covariates(tmp_path):
    config = tmp_path / "settings.yaml"
    config.write_bytes(msgspec.json.encode(TINY | {"steps": 4, "policy": BRIEF | {"episodes": 256}}))
    common = ["--config", str(config), "--models", str(tmp_path)]
    for command in (["train", f"{__file__}:survey", "--policy"], ["policy", "survey", "--task", f"{__file__}:survey"]):
        result = CliRunner().invoke(app, command + common, catch_exceptions=False)
        assert "10 paired episodes" in result.stdout
    assert Store(tmp_path).versions("survey") == ["1", "2"]
    with amortix.local(tmp_path, "cpu") as client:
        post = client.model("survey").condition(size=3)
        found = [post.suggest(["kind"], 3, var=var, method="policy").x for var in ("birds", "weather")]
    assert all(len(np.unique(x, axis=0)) == 3 and set(x[:, 1]) <= {1, 2, 3} for x in found)


@pytest.mark.parametrize(("task", "words"), [("gaussian", "no covariates"), ("regression", "fixed bounds")])
def test_a_task_that_can_have_no_policy_is_refused_before_any_training(tmp_path, task, words):
    with pytest.raises(InvalidInput, match=words):
        train_here(SHIPPED[task], {"steps": 10**6, "policy": {}}, Store(tmp_path))
