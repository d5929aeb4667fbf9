"""Files in each stored format that was ever released must open. Never write the ones in fixtures/ again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import amortix
from amortix_model.store import Store
from amortix_model.tasks import find_task
from amortix_model.training.checkpoint import load_checkpoint
from amortix_model.training.plan import make_plan
from amortix_model.training.train import checkpoint_path, train

V1 = Path(__file__).with_name("fixtures") / "v1"
# What the release that wrote the files got from them.
EXPECTED = json.loads((V1 / "expected.json").read_text())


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
    material = make_plan(find_task(str(V1 / "dataset.safetensors")), {}, checkpoint).material
    card = train(material, record.config, store, "resumed", device="cpu", report=lambda p: steps.append(p.step))
    assert (record.step, steps[0], card.training.steps, card.training.run) == (128, 160, 160, record.run)
    assert card.quality.joint.log_density == pytest.approx(EXPECTED["log_density"], abs=0.15)
