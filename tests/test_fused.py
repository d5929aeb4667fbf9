"""The compiled training step must give what torch's autograd gives."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from random_models import EVERY_KIND
from toy_simulators import Stop, one_thread, stop_at

from amortix import InvalidInput, Limits, TrainingFailed
from amortix_model.tasks import SHIPPED, Task
from amortix_model.training import fused, optimizer
from amortix_model.training.config import to_config
from amortix_model.training.loop import Run

SMALL = {"width": 32, "heads": 2, "layers": 3, "hidden": 48, "components": 3}


def simulate(parameters, x, rng):
    shape, shift = x.shape[:2], parameters["shift"][:, None]
    return {
        "level": rng.normal(shift + x[..., 0]),
        "mass": rng.lognormal(size=shape),
        "cases": rng.poisson(np.exp(shift), shape),
        "defects": rng.poisson(2, shape),
        "colour": rng.integers(4, size=shape),
    }


MIXED = Task("mixed", EVERY_KIND, simulate, limits=Limits(max_observations=40, max_joint=16))


@pytest.fixture(autouse=True)
def _on_one_thread():
    with one_thread():
        yield


def start(task, checkpoint=None, steps=40, **network):
    settings = {"steps": steps, "fused": True, "batch_size": 9, "shortest_row": 16, "network": SMALL | network}
    return Run(task, to_config(settings), checkpoint)


def assert_same_as_autograd(run):
    run.train()  # The blocks' outputs start at zero, which would hide most gradients.
    learner = run.learner
    step = fused.FusedStep(learner.network, learner.optimizer.parameters)
    sizes = [parameter.numel() for parameter in learner.optimizer.parameters]
    for block in learner.network.layers:
        block.precision = nullcontext
    for batch in {batch.sources.shape: batch for batch in run.batches.chunk(3).batches}.values():
        loss = learner.loss(*learner.tensors(batch))
        assert step.loss(batch) == pytest.approx(loss.item(), abs=1e-4)
        for found, expected in zip(
            step.gradient.split(sizes), learner.optimizer.gradient(loss).split(sizes), strict=True
        ):
            assert (found - expected).norm() <= 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("task", "network"),
    [(MIXED, {"period": 3.0, "neighbours": 2}), (SHIPPED["gaussian"], {"layers": 2}), (SHIPPED["regression"], {})],
)
def test_the_loss_and_every_gradient_match_autograd(task, network):
    assert_same_as_autograd(start(task, **network))


def test_it_also_matches_when_built_for_any_processor(monkeypatch):
    monkeypatch.setattr(fused, "FLAGS", [flag for flag in fused.FLAGS if "native" not in flag] + ["-O1"])
    portable = fused.library.__wrapped__()
    monkeypatch.setattr(fused, "library", lambda: portable)
    assert_same_as_autograd(start(MIXED, steps=10))


def test_orthogonalizing_matches_torch():
    tall = torch.randn(3, 96, 32, generator=torch.Generator().manual_seed(0))
    tall /= tall.norm(dim=(1, 2), keepdim=True)
    expected = optimizer.orthogonalize(tall)
    assert (fused.orthogonalize(tall.clone()) - expected).norm() < 0.05 * expected.norm()  # bfloat16, five times over


def test_a_resumed_run_is_identical_to_an_unbroken_one(tmp_path):
    unbroken = start(MIXED, steps=140)
    unbroken.train()
    with pytest.raises(Stop):
        start(MIXED, tmp_path / "run", 140).train(stop_at(64))
    resumed = start(MIXED, tmp_path / "run", 140)
    assert resumed.record.step == 64
    resumed.train()
    np.testing.assert_equal(resumed.weights(), unbroken.weights())


def test_sizes_that_it_cannot_take_are_refused():
    with pytest.raises(InvalidInput, match="width of 16 for each head"):
        start(MIXED, heads=4)


def test_a_period_needs_a_covariate_with_bounds():
    with pytest.raises(InvalidInput, match="first covariate with bounds"):
        start(SHIPPED["regression"], period=1.0)


def test_without_a_compiler_the_error_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "none"))
    with pytest.raises(TrainingFailed, match="fused: false"):
        fused.library.__wrapped__()
