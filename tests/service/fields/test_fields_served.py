"""From a field simulator to a posterior from one recording: in this process, through a server, and as a job."""

import asyncio
import shutil
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import safetensors.numpy
import yaml
from processes import AMORTIX, clean_environment, cold_server, http_client, redis_server, running
from toy_fields import LEAST, SMALL, camera, heat, hot_spot, noisy_heat
from typer.testing import CliRunner

import amortix
from amortix_model.fields import pipeline
from amortix_model.fields.config import to_field_config
from amortix_model.fields.section import STUDY
from amortix_model.fields.stored import load_world
from amortix_model.fields.study import unpack
from amortix_model.fields.world import World
from amortix_model.store import Store
from amortix_service.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::amortix.AtBoundWarning")


def recorded(spread, leak, seed=5):
    return camera(heat(spread, leak, hot_spot(rng := np.random.default_rng(seed))), rng)


CLEAN, RECORDING = heat(0.2, 0.1, hot_spot(np.random.default_rng(5))), recorded(0.2, 0.1)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    with amortix.local(folder / "models", "cpu") as client:
        model = client.train(noisy_heat, config=SMALL, workers=0, progress=False)
        yield SimpleNamespace(folder=folder, models=folder / "models", store=Store(folder / "models"), model=model)


@pytest.fixture(scope="module")
def served(made, needs):
    needs("redis-server")
    with (
        redis_server(made.folder) as redis,
        cold_server("--models", made.models, "--redis", redis.url, "--device", "cpu") as server,
        amortix.connect(server.url) as client,
        http_client(server.url) as http,
    ):
        yield SimpleNamespace(redis=redis, url=server.url, client=client, http=http)


@pytest.fixture(scope="module")
def few():
    return noisy_heat.simulate(200, seed=3, workers=0, progress=False)


def test_posteriors_of_new_true_fields_are_calibrated_and_far_narrower_than_the_prior(made):
    card, fresh, rows = made.model.card, noisy_heat.simulate(200, seed=1, workers=0, progress=False), []
    unusual = []
    assert all(check.passed for check in card.field.checks)
    assert (card.field.rollouts, card.quality.calibrated) == (SMALL["rollouts"], True)
    for truth, field in zip(fresh.parameters, fresh.recordings, strict=True):
        with warnings.catch_warnings(action="ignore"), suppress(amortix.UnfamiliarField):
            low, high = (posterior := made.model.condition(field=field)).predict().interval(0.9)
            unusual += [posterior] * ("unusual_field" in repr(posterior.warnings))
            rows.append([(low <= truth) & (truth <= high), high - low])
    covered, width = np.mean(rows, 0)
    assert len(rows) >= 190
    assert 0 < len(unusual) < 25
    assert "may be chance" in repr(unusual[0].condition(leak=amortix.Prior(mean=0.15, sd=0.05)))
    for answer in (unusual[0].summary(), unusual[0].predict(), unusual[0].sample(2)):
        assert [notice.code for notice in answer.warnings].count("unusual_field") == 1
    assert covered == pytest.approx([0.9, 0.9], abs=0.08)
    assert (width < 0.15 * 0.9 * np.array([0.4, 0.28])).all()
    assert not list((made.models / ".checkpoints").iterdir())


def test_draws_are_correlated_as_the_errors_of_repeated_recordings_are(made):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):
        contexts = [made.model.tokenize(camera(CLEAN, rng), strict=False).tokens for _ in range(60)]
    repeated = np.corrcoef([[token.value for token in tokens[:2]] for tokens in contexts], rowvar=False)[0, 1]
    draws = made.model.condition(field=RECORDING).sample(1000, seed=0)
    assert repeated < -0.4
    assert np.corrcoef(draws["spread"], draws["leak"])[0, 1] == pytest.approx(repeated, abs=0.25)


def test_one_call_gives_the_same_posterior_everywhere(made, served):
    async def asked():
        async with amortix.connect_async(served.url) as client:
            behaviour = await client.model("heat").tokenize(RECORDING)
            return behaviour, await (await client.model("heat").condition(field=RECORDING)).predict()

    here = made.model.condition(field=RECORDING)
    there = served.client.model("heat").condition({"field": RECORDING[:, None].tolist()})
    behaviour, prediction = asyncio.run(asked())
    assert here.fit.ok
    assert here.tokens == there.tokens == behaviour.tokens
    for other in (there.predict(), prediction):
        np.testing.assert_allclose(other.mean, here.predict().mean, rtol=1e-4)
    np.testing.assert_allclose(prediction.mean, [0.2, 0.1], rtol=0.4)

    for field in (RECORDING, RECORDING[:, None]):
        raw = served.http.post("/v1/models/heat/tokenize", json={"field": field.tolist()}).json()
        assert raw == msgspec.to_builtins(behaviour)
    prior = amortix.Prior(mean=0.099, sd=0.002)
    first, later = made.model.condition(field=RECORDING, leak=prior), made.model.condition(leak=prior)
    assert first.context_id == later.condition(field=RECORDING).context_id
    assert first.predict("leak").sd < here.predict("leak").sd


def test_a_recording_under_another_name_is_told_the_right_one(made):
    for given, named in [(RECORDING, {}), (RECORDING.tolist(), {}), (None, {"heat": list(RECORDING)})]:
        with pytest.raises(amortix.InvalidInput, match=r"condition\(field="):
            made.model.condition(given, **named)


def test_a_posterior_takes_one_recording(made):
    first = made.model.condition(field=RECORDING)
    for again in (first.condition, partial(made.model.condition, first.tokens)):
        with pytest.raises(amortix.InvalidInput, match="takes one recording"):
            again(field=RECORDING)


@pytest.mark.parametrize("leak", [0.29, amortix.Prior(mean=0.28, sd=0.005)])
def test_a_belief_that_the_field_contradicts_fails_the_fit_check(made, leak):
    with pytest.warns(amortix.PoorFitWarning):
        posterior = made.model.condition(field=recorded(0.2, 0.04), leak=leak)
    assert not posterior.fit.ok


def test_true_values_and_wide_priors_contradict_no_field(made, few):
    """The wide prior is given where the truth is within two of its SDs. Further out, a conflict is real."""
    wide, told = amortix.Prior(mean=0.2, sd=0.05), []
    for (spread, leak), field in zip(few.parameters[:80], few.recordings, strict=False):
        for beliefs in [{"spread": spread, "leak": leak}] + [{"spread": wide}] * int(abs(spread - 0.2) < 0.1):
            with warnings.catch_warnings(action="ignore"), suppress(amortix.UnfamiliarField):
                notices = made.model.condition(field=field, **beliefs).warnings
                told.append(any(each.code == "conflict" and "do not trust" in each.message for each in notices))
    assert len(told) > 100
    assert sum(told) <= 1


def test_commands_that_take_no_field_say_what_does(made, few, tmp_path):
    few.save(saved := tmp_path / "few")
    (table := tmp_path / "table.csv").write_text("t,y\n1,2\n")
    for command, message in [
        (["evaluate", "heat"], "amortix fields report heat@1"),
        (["policy", "heat"], "amortix fields report heat@1"),
        (["fit", "heat", table], "condition(field="),
        (["train", saved], "amortix fields train"),
    ]:
        assert message in str(CliRunner().invoke(app, [*map(str, command), "--models", str(made.models)]).exception)


def spoiled(value):
    field = RECORDING.copy()
    field[3, 2, 1] = value
    return field


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (RECORDING[:-1], r"shape \(6, 8, 8\); this model takes \(7, 1, 8, 8\).*6 frames, not 7"),
        (RECORDING[..., None], "axes are in another order"),
        (np.stack([RECORDING[:, :4]] * 2, 1), "2 channels, not 1; 4 rows, not 8"),
        (RECORDING[0], "has 2 axes"),
        (spoiled(np.nan), r"1 of the field's values are NaN.*\(3, 2, 1\)"),
        (spoiled(-np.inf), "infinite"),
        (spoiled(1e300), "beyond"),
        (np.ma.masked_greater(RECORDING, 0.5), "recorded whole"),
        ([[1, 2], [3]], "real numbers"),
        ("recording.npy", "real numbers"),
        (None, "real numbers"),
    ],
)
def test_a_malformed_field_is_refused(made, field, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        made.model.condition(field=field)


@pytest.mark.parametrize(
    "field",
    [
        np.random.default_rng(0).random(RECORDING.shape),
        RECORDING + np.random.default_rng(0).normal(0, 0.05, RECORDING.shape),
        1000 * RECORDING,
        RECORDING + 273.15,
        RECORDING[::-1],
        np.zeros_like(RECORDING),
        recorded(0.2, -0.1),
        np.array([np.roll(frame, 2 * time, 0) for time, frame in enumerate(RECORDING)]),
    ],
    ids=["noise", "noisy", "units", "offset", "reversed", "blank", "growing", "drifting"],
)
def test_a_foreign_field_gets_no_confident_answer(served, field):
    model = served.client.model("heat")
    with pytest.raises(amortix.UnfamiliarField, match="unlike those"):
        model.condition(field=field)
    with pytest.warns(amortix.PoorFitWarning, match="do not trust"):
        assert not model.tokenize(field, strict=False).familiar


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("heat", "{}", "give a field"),
        ("heat", '{"field": [[[[1.0]]]], "features": []}', "not both"),
        ("heat", '{"field": []}', "this model takes"),
        ("heat", '{"field": [[[[1.0], []]]]}', "real numbers"),
        ("heat", '{"features": [1.0]}', "45 finite"),
        ("heat", f'{{"features": [{"0, " * 44}NaN]}}', "45 finite"),
        ("heat", f'{{"features": [{"0, " * 44}0]}}', "63 finite"),
        ("heat", f'{{"features": [{"-1.7e308, " * 44}1.7e308], "reading": [{"1.7e308, " * 62}0]}}', "unlike those"),
        ("gaussian", '{"features": []}', "takes no field"),
    ],
)
def test_the_route_refuses_what_is_no_field(served, model, body, message):
    reply = served.http.post(f"/v1/models/{model}/tokenize", content=body)
    assert reply.status_code == 422
    assert message in reply.json()["error"]["message"]


def test_serving_needs_no_torch(made):
    program = (
        "import sys, numpy, amortix\n"
        "print(amortix.local(sys.argv[1], 'cpu').model('heat').condition(field=numpy.load(sys.argv[2])).fit.ok)\n"
        "print('torch' in sys.modules)"
    )
    np.save(made.folder / "field.npy", RECORDING)
    printed = subprocess.check_output([sys.executable, "-c", program, made.models, made.folder / "field.npy"])
    assert printed.split() == [b"True", b"False"]


def test_a_version_keeps_its_own_tokenizer_or_is_not_served(made, tmp_path):
    with pytest.raises(amortix.InvalidInput, match="without its tokenizer"):
        made.store.publish(made.model.card, made.store.weights("heat", "1"))
    shutil.copytree(made.models / "heat", tmp_path / "heat")
    arrays = made.store.part(made.model.card, "tokenizer")
    with amortix.local(tmp_path, "cpu") as client:
        for content in (b"", safetensors.numpy.save(arrays | {"summary.codebooks": arrays["summary.codebooks"][1:]})):
            (tmp_path / "heat/1/tokenizer.safetensors").write_bytes(content)
            client._retries = 0
            with pytest.raises(amortix.BadModel, match="the tokenizer of heat@1"):
                client.model("heat").condition(field=RECORDING)


def test_the_stored_world_model_follows_the_simulator(made):
    predicted = load_world("heat", made.models, "cpu").rollout([[0.2, 0.1]], CLEAN[None, :1])[0, :, 0]
    assert np.sqrt(np.mean((predicted - CLEAN) ** 2)) < 0.2 * np.sqrt(np.mean((CLEAN[0] - CLEAN) ** 2))


def test_the_report(made, tmp_path):
    result = CliRunner().invoke(app, ["fields", "report", "heat", str(tmp_path), "--models", str(made.models)])
    assert "rollout_rmse" in result.output, result.exception
    page, pictures = (tmp_path / "index.html").read_text(), sorted(tmp_path.glob("*.png"))
    assert len(pictures) == 5
    assert all(f'src="{path.name}"' in page and path.stat().st_size > 5000 for path in pictures)
    (told,) = unpack(made.store.part(made.model.card, STUDY)).rounds
    assert len(told.transitions) == SMALL["exploration"]["simulations"]


def test_a_world_model_that_fails_its_checks_makes_no_training_data(few, tmp_path, monkeypatch):
    rows, rollouts = [], World.rollouts
    monkeypatch.setattr(World, "rollouts", lambda self, p, i: rows.append(len(p)) or rollouts(self, p, i))
    few.save(tmp_path / "heat.safetensors")
    (tmp_path / "least.yaml").write_text(yaml.safe_dump(msgspec.to_builtins(LEAST)))
    options = ["--models", tmp_path, "--config", tmp_path / "least.yaml", "--device", "cpu"]
    result = CliRunner().invoke(app, ["fields", "train", *map(str, [tmp_path / "heat.safetensors", *options])])
    assert "FAILED" in result.output, result.exception
    assert "learned from true trajectories alone" in result.output
    card = Store(tmp_path).card("heat", "1")
    assert (card.field.rollouts, card.training.dataset_rows) == (0, 200)
    assert sum(rows) < 100
    with pytest.raises(amortix.InvalidInput, match="failed its checks"):
        load_world("heat", tmp_path)


def test_a_barely_trained_model_of_fields_does_not_replace_a_good_one(made, few, tmp_path):
    shutil.copytree(made.models / "heat", tmp_path / "heat")
    card = pipeline.train_fields(few, to_field_config(LEAST, {"steps": 5}), Store(tmp_path), device="cpu")
    assert (card.comparison.against, card.comparison.worse, Store(tmp_path).current("heat")) == ("heat@1", True, "1")


def test_a_posterior_that_rollouts_leave_uncalibrated_is_trained_again_without_them(few, tmp_path, monkeypatch):
    """They pass for recordings, and all claim the same parameters."""

    def misleading(self, truth, world, observer, checks):
        return np.tile(np.column_stack([[[0.2, 0.1]] * 200, observer.data_of(few.recordings)]), (500, 1))

    monkeypatch.setattr(pipeline.Pipeline, "_rollouts", misleading)
    card = pipeline.train_fields(few, to_field_config(LEAST, {"steps": 96}), Store(tmp_path), device="cpu")
    assert card.field.rollouts == 0
    assert "was not calibrated on held-out true" in card.training.notes[0]


def test_dynamics_that_are_nearly_the_simulators_are_refused_for_their_misfit(made):
    """A breeze of a tenth of a cell a frame, which changes next to none of the features."""
    breeze = np.exp(-0.2j * np.pi * np.arange(len(CLEAN))[:, None, None] * np.fft.rfftfreq(8))
    field = np.fft.irfft2(np.fft.rfft2(CLEAN) * breeze) + (RECORDING - CLEAN)
    with pytest.raises(amortix.UnfamiliarField, match="no parameters explain"):
        made.model.condition(field=field)
    assert made.model.tokenize(RECORDING).misfit < made.model.card.field.reader.caution


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_diffusion_that_depends_on_direction_is_flagged(made, few):
    down = np.arange(len(CLEAN))[:, None, None] * (2 * np.pi * np.fft.fftfreq(8)[:, None]) ** 2
    misfits = []
    for (spread, _), clean, recording in zip(few.parameters[:40], few.fields[:, :, 0], few.recordings, strict=False):
        stretched = np.fft.irfft2(np.fft.rfft2(clean) * np.exp(-0.3 * spread * down))
        misfits.append(made.model.tokenize(recording[:, 0] + (stretched - clean), strict=False).misfit)
    assert np.mean(np.array(misfits) > made.model.card.field.reader.caution) >= 0.9


def test_a_model_of_fields_speaks_of_recordings(made):
    assert "held-out recordings" in " ".join(repr(made.model.diagnose()).split())
    assert "observations" not in made.model._repr_html_()


@pytest.mark.filterwarnings("ignore::amortix.AmortixWarning")
def test_a_worker_trains_on_uploaded_trajectories(made, served):
    client = served.client

    @amortix.field_simulator(*heat.variables, initial=lambda rng: hot_spot(rng) * [[[1]], [[2]]], noise=camera)
    def gray_scott(spread, leak, initial):
        """Named, and with two channels, as the route's example expects."""
        return heat(spread, leak, initial[0])[:, None] * [[[1]], [[2]]]

    environment = clean_environment(AMORTIX_REDIS=served.redis.url, AMORTIX_MODELS=str(made.models))
    with running([*AMORTIX, "worker", "--device", "cpu"], env=environment):
        model = client.train(gray_scott, simulations=200, workers=0, config=LEAST, progress=False)
    assert (model.card.reference, model.card.field.shape) == ("gray_scott@1", (7, 2, 8, 8))
    assert client.jobs()[0].request.kind == "fields"
    assert model.condition(field=gray_scott.simulate(1, progress=False).recordings[0]).summary()
    assert not client.datasets()
    assert not list((made.models / ".checkpoints").iterdir())

    route = served.http.get("/openapi.json").json()["paths"]["/v1/models/{model}/tokenize"]["post"]
    example = route["requestBody"]["content"]["application/json"]["example"]
    reply = served.http.post(f"/v1/models/{route['parameters'][0]['example']}/tokenize", json=example)
    assert len(reply.json()["codes"]) == 3


def test_jobs_and_uploads_that_cannot_work_are_refused_at_once(served, few):
    client = served.client
    for options, kind, message in [
        ({"simulations": 10**6}, amortix.TooLarge, "takes up to"),
        ({"config": {"world": {"width": 512}}}, amortix.InvalidInput, "too much for a job"),
        ({"config": {"posterior": {"network": {"layers": 99}}}}, amortix.InvalidInput, "too much for a job"),
        ({"config": {"tokens": 3}}, amortix.InvalidInput, "the settings are"),
        ({"name": "gaussian"}, amortix.InvalidInput, "shipped"),
    ]:
        with pytest.raises(kind, match=message):
            client.submit(heat, **options)
    broken = amortix.Trajectories(few.schema, few.parameters, few.fields * np.nan)
    with pytest.raises(amortix.InvalidInput, match="NaN"):
        client.upload(broken)
    assert served.http.post("/v1/datasets?kind=fields", content=few.encode()[:-9]).status_code == 422
    info = client.upload(few)
    assert (info.kind, info.simulations) == ("fields", 200)
    assert "kind fields" in served.http.post("/v1/jobs", json={"name": "plain", "dataset": info.id}).text
    client.delete_dataset(info)
