"""What format 1 stored with the setting `fused`, which new settings may not give."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from paths import V1
from toy_fields import LEAST

from amortix import InvalidInput
from amortix.spec.job_wire import JobRequest
from amortix_model.fields.study import unpack
from amortix_service.fields import job as fields
from amortix_service.jobs import training
from amortix_service.jobs.datasets import Datasets
from amortix_service.jobs.kinds import Job, WorkerConfig


def test_a_study_opens():
    arrays = safetensors.numpy.load_file(V1 / "models" / "plate" / "1" / "study.safetensors")
    stored = json.loads(arrays["json"].tobytes())
    stored["config"]["posterior"]["fused"] = True
    assert unpack({"json": np.frombuffer(json.dumps(stored).encode(), np.uint8)}) == unpack(arrays)


def test_a_field_job_is_refused_when_submitted_and_runs_if_already_queued(tmp_path, monkeypatch):
    config = LEAST | {"world": None, "posterior": LEAST["posterior"] | {"fused": True}}
    request = JobRequest(name="plate", kind="fields", dataset="any", config=config)
    with pytest.raises(InvalidInput, match="fused has been removed; delete it"):
        fields.check(request, tmp_path)
    monkeypatch.setattr(Datasets, "path", lambda *_: V1 / "trajectories.safetensors")
    job = Job("id", "owner", request, WorkerConfig(tmp_path, {}, "cpu"), tmp_path / "run")
    assert fields.run(job, lambda progress: None).card.training.steps == 16


def test_an_interrupted_job_goes_on_from_its_checkpoint(tmp_path):
    config = json.loads((V1 / "checkpoints" / "settings.json").read_text())["fused"]
    request = JobRequest(name="resumed", task="gaussian", config=config)
    with pytest.raises(InvalidInput, match="fused has been removed; delete it"):
        training.check(request, tmp_path)
    checkpoint = shutil.copyfile(V1 / "checkpoints" / "fused.safetensors", tmp_path / "run")
    job = Job("id", "owner", request, WorkerConfig(tmp_path, {"gaussian": "gaussian"}, "cpu"), checkpoint)
    steps = []
    card = training.run(job, lambda progress: steps.append(progress.step)).card
    assert (steps[0], card.training.run) == (96, "7b76687957cc29e5")
