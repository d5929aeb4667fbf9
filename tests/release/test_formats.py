"""Files in each stored format that was ever released must open. Never write the ones in fixtures/ again.

Commit b96b321 wrote those that fixtures/v1/released.json and fixtures/v1/answers.json describe, from
stored_simulators.py, and those two files hold what it got from them. The imported model's weights are random.

A pool or a checkpoint of a user's simulator is identified by the simulator's code and by what it draws for a seed, and
a field run's files by the very bits of their features. Where Python, NumPy or the processor alone would change that
identity, resuming is skipped, or a field run is told its files' names. Amortix has no part in that judgement, so no
change of its own can cause either. With OPENBLAS_CORETYPE=Haswell, a processor with AVX-512 rounds as theirs did.
"""

import ast
import hashlib
import inspect
import json
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors
from paths import V1
from processes import call_amortix, cold_server, http_client
from recorded_answers import TOLERANCE, differences, for_any_processor, replay
from stored_simulators import CALLS, decay

import amortix
from amortix_model.fields.stored import load_world
from amortix_model.fields.workspace import Workspace
from amortix_model.publishing.local import train_here
from amortix_model.publishing.train import checkpoint_path
from amortix_model.store import Store
from amortix_model.tasks import find_task
from amortix_model.training.checkpoint import load_checkpoint

CHECKPOINTS = V1 / "checkpoints"
# What the release that wrote the files got from them.
EXPECTED = json.loads((V1 / "expected.json").read_text())
RELEASED = json.loads((V1 / "released.json").read_text())
SETTINGS = json.loads((CHECKPOINTS / "settings.json").read_text())
MODELS = ["clinic", "guided", "imported", "plate", "compiled"]


def test_a_model_gives_the_answers_that_it_gave():
    with amortix.local(V1 / "models", "cpu") as client:
        found = client.model("level").condition(y=([0, 1, 2], [0.9, 0.3, 0.6])).summary()["level"]
    assert [found.mean, found.sd] == pytest.approx(EXPECTED["posterior"], abs=1e-4)


def test_a_dataset_holds_the_simulations_that_it_held():
    dataset = amortix.Dataset.load(V1 / "dataset.safetensors")
    assert (dataset.usable, dataset.failed, dataset.schema.covariates[0].values) == (195, 5, (0, 1, 2))
    np.testing.assert_array_equal([dataset["level"][7], *dataset["y"][7]], EXPECTED["eighth_simulation"])


def test_a_checkpoint_resumes_and_is_published(tmp_path):
    store = Store(tmp_path)
    checkpoint = checkpoint_path(store, "resumed")
    checkpoint.parent.mkdir()
    shutil.copy(V1 / "checkpoint.safetensors", checkpoint)
    record, steps = load_checkpoint(checkpoint)[0], []
    dataset = find_task(str(V1 / "dataset.safetensors"))
    settings = msgspec.to_builtins(record.config)
    card = train_here(dataset, settings, store, "resumed", device="cpu", report=lambda p: steps.append(p.step))
    assert (record.step, steps[0], card.training.steps, card.training.run) == (128, 160, 160, record.run)
    assert card.quality.joint.log_density == pytest.approx(EXPECTED["log_density"], abs=0.15)


def read_json(path):
    return json.loads(path.read_text())


def read_stored(path):
    """The arrays and the header's JSON, by safetensors alone."""
    with safetensors.safe_open(path, "np") as file:
        return file.get_tensors(), [json.loads(text) for text in (file.metadata() or {}).values()]


def assert_holds(found, stored, tolerance=0.0):
    """Every stored field, at any depth, is in what was found."""
    plain = json.loads(msgspec.json.encode(found))
    assert [where for size, where in differences(stored, plain) if size > tolerance] == []


def without_fused(settings):
    """The one setting of format 1 that a user deletes on upgrading."""
    return {name: value for name, value in settings.items() if name != "fused"}


def assert_same_arrays(found, stored):
    assert stored
    for name, array in stored.items():
        np.testing.assert_array_equal(found[name], array, name)


def needs_the_same(what, found):
    if found != RELEASED[what]:
        pytest.skip(f"the stored run is tied to the {what} of the Python, NumPy and processor that wrote it")


def first_step(shown, title):
    """Where a progress bar began."""
    return int(re.search(rf"{title}:[^\r\n]*?(\d+)/\d+", shown)[1])


def simulations_here():
    """How Python writes a simulator's code, and what NumPy draws for a seed."""
    source = ast.parse(Path(inspect.getfile(decay.function)).read_text())
    [function] = [node for node in source.body if getattr(node, "name", "") == "decay"]
    rng = np.random.default_rng(0)
    draws = [*rng.random(4), *rng.standard_normal(4), *rng.integers(100, size=4), *rng.permutation(4)]
    return [*map(ast.unparse, function.body), " ".join(f"{number:.5e}" for number in draws)]


def rounding_here():
    """The bits of the kinds of arithmetic that features are made of."""
    numbers = np.random.default_rng(0).uniform(0.5, 1.5, (256, 4, 4))
    flat = numbers.reshape(-1, 16)
    results = [np.fft.rfft2(numbers), np.abs(np.fft.rfft2(numbers.astype(np.float32))), flat.mean(1), flat.std(0)]
    results.append(np.einsum("wt,rt->rw", flat, flat))
    results.append(flat.reshape(64, 4, 1, 16)[..., :12] @ flat[:12, :4])
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:16]


def figures_in(text):
    return re.findall(r"\d+(?:\.\d+)?", text)


def resume(name, folder):
    """Make the call again that was interrupted. Gives the card, and a posterior if the model takes plain data."""
    (folder / ".checkpoints").mkdir()
    for path in CHECKPOINTS.glob(f"{name}.safetensors*"):
        shutil.copy(path, folder / ".checkpoints")
    shutil.copytree(V1 / "pools", folder / ".pools")
    curve = {"y": ([0.5, 2], [0.8, 0.5])}
    subject, observed = {
        "fused": ("gaussian", {"y": [0.9, 0.4]}),
        "tracewall": (decay, curve),
        "pooled": (decay, curve),
        "dataset": (amortix.Dataset.load(V1 / "clinic.safetensors"), {"dose": 5, "level": ([1, 4], [6, 2])}),
        "field": (amortix.Trajectories.load(V1 / "trajectories.safetensors"), None),
    }[name]
    with amortix.local(folder, "cpu") as client:
        model = client.train(subject, name=name, config=without_fused(SETTINGS[name]), workers=0)
        if observed is None:
            return model.card, None
        found = model.condition(**observed).summary()["mu" if name == "fused" else "rate"]
        return model.card, {"mean": found.mean, "sd": found.sd}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A copy, since opening may migrate a file."""
    return shutil.copytree(V1 / "models", tmp_path_factory.mktemp("v1") / "models")


@pytest.fixture(scope="module")
def served(models):
    with cold_server("--models", models, "--device", "cpu") as server, http_client(server.url) as http:
        yield http


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_every_field_of_its_card(served, name):
    stored = read_json(V1 / "models" / name / "1" / "card.json")
    # The server sets this one. The recorded answers have what it said.
    del stored["refinable"]
    assert_holds(served.get(f"/v1/models/{name}").json(), stored)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_every_array(models, name):
    store = Store(models)
    stored = {path.stem: read_stored(path)[0] for path in (V1 / "models" / name / "1").glob("*.safetensors")}
    weights = stored.pop("weights") | {f"policy/{key}": array for key, array in stored.pop("policy", {}).items()}
    assert_same_arrays(store.weights(name, "1"), weights)
    for part, arrays in stored.items():
        assert_same_arrays(store.part(store.card(name, "1"), part), arrays)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_each_kind_gives_its_recorded_answers(served, name):
    recorded = for_any_processor(V1 / "answers.json")
    found = replay(served, [exchange for exchange in recorded if exchange["model"] == name])
    assert found
    assert [where for size, where in found if size > TOLERANCE] == []


def test_a_world_model_rolls_out_as_it_did(models):
    given = RELEASED["rollout"]
    found = load_world("plate", models, "cpu", unchecked=True).rollout(given["parameters"], given["initial"])
    # Where the processor has it, a world model computes in bfloat16.
    np.testing.assert_allclose(found, given["fields"], atol=0.01)


def test_a_field_report_has_the_figures_and_pictures_that_it_had(models, tmp_path):
    done = call_amortix("fields", "report", "plate", tmp_path / "report", "--models", models)
    assert done.returncode == 0, done.stderr
    assert figures_in(done.stdout.replace(str(tmp_path), "")) == figures_in("\n".join(RELEASED["report"]))
    assert {path.name for path in (tmp_path / "report").iterdir()} >= set(RELEASED["report_files"])


def test_a_dataset_with_every_kind_of_variable_opens_whole():
    arrays, [schema] = read_stored(V1 / "clinic.safetensors")
    dataset = amortix.Dataset.load(V1 / "clinic.safetensors")
    assert_same_arrays({"rows": dataset.rows}, arrays)
    assert_holds(dataset.schema, schema)
    assert [dataset.usable, dataset.failed] == RELEASED["dataset"]["counts"]
    assert_same_arrays(
        {name: dataset[name][7] for name in RELEASED["dataset"]["eighth"]}, RELEASED["dataset"]["eighth"]
    )


def test_trajectories_open_whole():
    arrays, [schema] = read_stored(V1 / "trajectories.safetensors")
    trajectories = amortix.Trajectories.load(V1 / "trajectories.safetensors")
    assert_same_arrays({"parameters": trajectories.parameters, "fields": trajectories.fields}, arrays)
    assert_holds(trajectories.schema, schema)
    assert [len(trajectories), trajectories.usable] == RELEASED["trajectories"]


@pytest.mark.parametrize("name", ["population", "bolus"])
def test_a_population_opens_whole(name):
    arrays, [record] = read_stored(V1 / f"{name}.safetensors")
    population = amortix.Population.load(V1 / f"{name}.safetensors")
    assert_same_arrays(population.arrays, arrays)
    assert_holds(population.record, record)
    assert_holds(population.summary(), RELEASED["populations"][name], 1e-9)


@pytest.mark.parametrize("name", ["fused", "tracewall", "dataset", "pooled"])
def test_a_checkpoint_opens_whole(name):
    arrays, [stored] = read_stored(CHECKPOINTS / f"{name}.safetensors")
    record, tensors = load_checkpoint(CHECKPOINTS / f"{name}.safetensors")
    assert_same_arrays(tensors, arrays)
    assert_holds(record, stored | {"config": without_fused(stored["config"])})


def test_the_shards_of_a_pool_open_whole():
    shards = sorted(V1.glob("pools/*/*.safetensors"))
    assert len(shards) == 2
    for path in shards:
        arrays, [schema] = read_stored(path)
        shard = amortix.Dataset.load(path)
        assert_same_arrays({"rows": shard.rows}, arrays)
        assert_holds(shard.schema, schema)


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
@pytest.mark.parametrize("name", ["fused", "tracewall", "dataset", "pooled"])
def test_a_checkpoint_of_each_kind_goes_on_from_its_step_and_is_published(name, tmp_path, capsys):
    if name in ("tracewall", "pooled"):
        needs_the_same("simulations", simulations_here())
    [stored] = read_stored(CHECKPOINTS / f"{name}.safetensors")[1]
    card, posterior = resume(name, tmp_path)
    assert first_step(capsys.readouterr().err, "Training") == RELEASED["resumed"][name]["first_step"] > stored["step"]
    assert (card.version, card.training.run, card.training.steps) == ("1", stored["run"], stored["total_steps"])
    training = RELEASED["resumed"][name]["training"]
    assert_holds(card.training, training | {"config": without_fused(training["config"])})
    # TraceWall's count includes the corrections from before the interruption.
    assert any("of 11 corrections" in note for note in card.training.notes) == (name == "tracewall")
    # Steps amplify another processor's rounding.
    assert_holds(posterior, RELEASED["resumed"][name]["posterior"], 0.005)
    assert not list(tmp_path.glob(".checkpoints/*.safetensors"))


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_pool_is_used_without_simulating_again(tmp_path, capsys):
    needs_the_same("simulations", simulations_here())
    pools = shutil.copytree(V1 / "pools", tmp_path / ".pools")
    config = SETTINGS["pooled"] | {"steps": 1}
    before = CALLS[0]
    with amortix.local(tmp_path, "cpu") as client:
        training = client.train(decay, config=config, workers=0).card.training
    # A few calls identify and time the simulator. The smaller shard alone would take 100.
    assert CALLS[0] - before < 50
    assert "Simulating" not in capsys.readouterr().err
    assert [path.name for path in pools.iterdir()] == [training.origin]
    assert_holds(training, {key: RELEASED["resumed"]["pooled"]["training"][key] for key in ("origin", "dataset_rows")})


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_field_run_goes_on_with_its_tokenizer_and_its_world_model(tmp_path, capsys, monkeypatch):
    if rounding_here() != RELEASED["rounding"]:
        stored = {path.suffix[1:].partition("-")[0]: path.name for path in CHECKPOINTS.glob("field.*")}
        named = Workspace.path

        def as_stored(workspace, step, *inputs):
            path = named(workspace, step, *inputs)
            return path.with_name(stored.get(step, path.name))

        monkeypatch.setattr(Workspace, "path", as_stored)
    card, _ = resume("field", tmp_path)
    shown = capsys.readouterr().err
    # Both stopped at step 20, and report every tenth.
    assert [first_step(shown, f"Training the {part}") for part in ("tokenizer", "world model")] == [30, 30]
    assert_holds(card.field, RELEASED["resumed"]["field"], 0.02)
    assert Store(tmp_path).card("field", "1").field.reader
    assert not list(tmp_path.glob(".checkpoints/field.*"))
