"""TraceWall's rank, projections and probe, and its wrapper around torch's optimizers."""

import copy
import io
import itertools
import math
import re
import warnings

import numpy as np
import pytest
import torch
from paths import ROOT
from torch import nn
from torch.nn import functional as F

from amortix import InvalidInput
from amortix_model.evaluation.ecs import ecs_rank
from amortix_model.tracewall import TraceWall
from amortix_model.tracewall.config import TraceWallConfig
from amortix_model.tracewall.correction import correct
from amortix_model.tracewall.rotation import Rotation
from amortix_model.tracewall.subspace import Subspace

ROWS = 40
X = torch.randn(ROWS, 12, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
Y = X[:, :6].sin()
OPTIMIZERS = [
    lambda p: torch.optim.AdamW(p, 1e-2),
    lambda p: torch.optim.SGD(p, 5e-2, momentum=0.9),
    lambda p: torch.optim.LBFGS(p, 0.1, max_iter=2),
]


def random_spectra():
    rng = np.random.default_rng(0)
    yield from (np.linalg.svd(rng.normal(size=rng.integers(3, 60, 2)), compute_uv=False) for _ in range(20))
    yield from (np.sort(rng.pareto(tail, 50) + 0.01)[::-1] for tail in np.linspace(0.8, 6, 20))


def rank_by_definition(values):
    squares, logs = [float(value) ** 2 for value in values], {}
    for m in range(2, len(squares) + 1):
        rest = squares[m:]
        dimension = m + (sum(rest) ** 2 / sum(s * s for s in rest) if rest else 0)
        logs[m] = sum(math.log(s * dimension / sum(squares)) for s in squares[:m])
    beside = {m for pair in itertools.pairwise(logs) if logs[pair[0]] * logs[pair[1]] < 0 for m in pair}
    return min(beside or logs, key=lambda m: abs(logs[m]))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 16), *middle, nn.Tanh(), nn.Linear(16, 6)).double()


def wrap(model, make=OPTIMIZERS[0], loss=None, **settings):
    loss = loss or (lambda rows: F.mse_loss(model(X[rows]), Y[rows]))
    return TraceWall(make(model.parameters()), model, loss, **{"rows": ROWS, "every": 1} | settings)


def learn(model, optimizer, steps=1, schedule=None):
    def closure():
        optimizer.zero_grad()
        (loss := F.mse_loss(model(X), Y)).backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
        if schedule:
            schedule.step()
    return model


def plain(steps=1, *middle, make=OPTIMIZERS[0]):
    model = network(*middle)
    return learn(model, make(model.parameters()), steps)


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_the_rank_follows_its_definition():
    ranks = [(ecs_rank(values), rank_by_definition(values)) for values in random_spectra()]
    assert all(found == expected for found, expected in ranks)
    assert len(set(ranks)) > 15


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 3.7, 1e200])
def test_the_rank_ignores_scale(scale):
    for values in [*random_spectra(), np.ones(9)]:
        assert ecs_rank(scale * values) == ecs_rank(values)


def test_the_ranks_of_degenerate_matrices():
    assert [ecs_rank(np.array(values)) for values in ([0.0, 0], [2.0, 0, 0], [3.0, 1], [5.0] * 7)] == [0, 1, 2, 7]
    assert Subspace(torch.outer(X[:, 0], X[0]).float()).rank == 1
    assert Subspace(nn.init.orthogonal_(torch.empty(20, 20))).rank == 20


def test_the_tangent_projection_is_onto_the_moves_that_keep_the_rank():
    space, gradient = Subspace(X[:7, :5] * torch.tensor([3, 2, 1, 0.1, 0.05])), X[7:14, :5]
    assert 2 <= space.rank < 5
    left, right = space.left.numpy(), space.right.numpy()
    spans = {"core": np.kron(left, right), "tangent": np.c_[np.kron(left, np.eye(5)), np.kron(np.eye(7), right)]}
    for projection, span in spans.items():
        nearest = span @ np.linalg.lstsq(span, gradient.numpy().ravel(), rcond=1e-9)[0]
        np.testing.assert_allclose(space.project(gradient, projection).ravel(), nearest, atol=1e-10)


@pytest.mark.parametrize("projection", ["core", "tangent"])
@pytest.mark.parametrize("rate", [1e-8, 1e-3, 0.1])
def test_a_correction_lies_in_its_subspace_and_lowers_the_probe_loss(projection, rate):
    def make(parameters):
        return torch.optim.Adam(parameters, rate)

    first, base, model = network(), plain(make=make), network()
    learn(model, wall := wrap(model, make, projection=projection, batch_rows=16))
    [correction] = wall.corrections
    before, after = copy.deepcopy(base), copy.deepcopy(base)
    for name, rank in correction.ranks.items():
        weight = base.get_parameter(name).detach()
        move = (model.get_parameter(name) - weight).detach()
        left, values, right = torch.linalg.svd(weight)
        turned = left.T @ move @ right.T
        outside = [turned[rank:, rank:]] + [turned[rank:], turned[:, rank:]] * (projection == "core")
        assert max(part.norm() for part in outside) < 1e-9 * move.norm()
        assert (turned[:rank, rank:].norm() > 0.01 * move.norm()) == (projection == "tangent")
        stepped = (weight - first.get_parameter(name).detach()).norm()
        length = (0.25 * stepped).clamp(1e-5 * weight.norm(), 2.5e-3 * weight.norm())
        assert move.norm() == pytest.approx(correction.scale * length)
        before.get_parameter(name).data = left[:, :rank] * values[:rank] @ right[:rank]
        after.get_parameter(name).data = before.get_parameter(name).data + move
    losses = [F.mse_loss(truncated(X), Y).item() for truncated in (before, after)]
    assert list(correction.ranks) == ["0.weight", "2.weight"]
    assert [correction.loss_before, correction.loss_after] == pytest.approx(losses, rel=1e-12)
    assert losses[1] < losses[0]
    assert model[0].bias.equal(base[0].bias)


@pytest.mark.parametrize(("distance", "scale", "trials"), [(1.0, 1.0, 1), (0.1, 1 / 8, 4), (1e-3, 0.0, 8)])
def test_backtracking_halves_until_the_loss_falls(distance, scale, trials):
    """On a bowl whose bottom is this share of the full step away, any step under twice as far is lower."""
    weight, asked = X[:8, :8].clone(), []
    truncated = Subspace(weight).truncated
    bottom = truncated * (1 + distance * 2.5e-3 * weight.norm() / truncated.norm())

    def bowl(with_gradient):
        asked.append(with_gradient)
        return float((weight - bottom).square().sum()), [2 * (weight - bottom)]

    assert correct({"w": weight}, [0 * weight], [bowl], TraceWallConfig(), 1).scale == scale
    assert asked == [True] + [False] * trials
    assert weight.equal(X[:8, :8]) == (not scale)


def test_a_fall_far_short_of_the_slope_is_refused():
    weight, losses = X[:8, :8].clone(), itertools.chain([1.0], itertools.repeat(1 - 1e-12))
    assert not correct(
        {"w": weight}, [0 * weight], [lambda _: (next(losses), [X[8:16, :8]])], TraceWallConfig(), 1
    ).scale


@pytest.mark.parametrize("good_calls", [0, 1])
@pytest.mark.parametrize("fault", [math.nan, math.inf, -math.inf, RuntimeError, KeyboardInterrupt, "rises"])
def test_a_rejected_correction_leaves_the_weights_untouched(fault, good_calls):
    model, calls = network(), itertools.count()

    def loss(rows):
        honest = F.mse_loss(model(X[rows]), Y[rows])
        if (call := next(calls)) < good_calls:
            return honest
        if isinstance(fault, type):
            raise fault
        return honest + call if fault == "rises" else honest * fault

    wall = wrap(model, loss=loss)
    if isinstance(fault, type):
        with pytest.raises(fault):
            learn(model, wall)
    else:
        learn(model, wall)
        assert [correction.accepted for correction in wall.corrections] == [False]
    assert_same(model, plain())
    assert model.training


def test_weights_that_are_zero_or_not_finite_are_left_alone():
    for weight in (torch.zeros(4, 4), torch.full((4, 4), math.nan)):
        kept = weight.clone()
        assert not correct({"w": weight}, [kept], [lambda _: (1.0, [X[:4, :4]])], TraceWallConfig(), 1).accepted
        torch.testing.assert_close(weight, kept, equal_nan=True, rtol=0, atol=0)


def test_a_probe_disturbs_neither_dropout_nor_batch_norm_nor_gradients():
    def layers():
        return nn.Dropout(), nn.BatchNorm1d(16), nn.Dropout().eval()

    model = network(*layers())
    wall = wrap(model, loss=lambda rows: 0 * model(X[rows] + torch.randn(12)).sum())
    learn(model, wall, 3)
    unwrapped = plain(3, *layers())
    assert_same(model, unwrapped)
    assert model[0].weight.grad.equal(unwrapped[0].weight.grad)
    assert [module.training for module in model[1:4]] == [True, True, False]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_an_interrupted_run_equals_an_unbroken_one(make):
    def begin():
        wall = wrap(model := network(), make, every=2, warmup=3, probe_rows=15, batch_rows=8, seed=5)
        return model, wall, torch.optim.lr_scheduler.CosineAnnealingLR(wall, 14)

    with warnings.catch_warnings(action="error"):
        unbroken, stopped, resumed = begin(), begin(), begin()
        learn(*unbroken[:2], 14, unbroken[2])
        learn(*stopped[:2], 7, stopped[2])
        torch.save([part.state_dict() for part in stopped], file := io.BytesIO())
        for part, state in zip(resumed, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True):
            part.load_state_dict(state)
        learn(*resumed[:2], 7, resumed[2])
    assert_same(resumed[0], unbroken[0])
    assert resumed[1].corrections == unbroken[1].corrections
    assert [(c.step, c.accepted) for c in resumed[1].corrections] == [(step, True) for step in range(4, 15, 2)]
    assert resumed[1].base.param_groups[0]["lr"] == pytest.approx(0)


def test_a_scheduler_drives_the_base_optimizer():
    found = []
    for wrapped in (False, True):
        model = network()
        optimizer = wrap(model, every=99) if wrapped else OPTIMIZERS[0](model.parameters())
        (optimizer.base if wrapped else optimizer).load_state_dict(OPTIMIZERS[0](model.parameters()).state_dict())
        found.append(learn(model, optimizer, 9, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)))
    assert_same(*found)


def test_kernels_sparse_embeddings_and_unused_layers_work_and_frozen_ones_are_left_out():
    torch.manual_seed(0)
    layers = {"words": nn.Embedding(9, 6, sparse=True), "kernel": nn.Conv1d(6, 5, 3), "unused": nn.Linear(4, 4)}
    model = nn.ModuleDict(layers | {"frozen": nn.Linear(4, 4).requires_grad_(False), "later": nn.Linear(4, 4)})

    def loss(rows):
        return model.kernel(model.words(rows[:, None].expand(-1, 3)).mT).square().mean()

    wall = TraceWall(torch.optim.SGD(list(model.parameters())[:-2], 0.1), model, loss, rows=9, every=1)
    unused = model.unused.weight.clone()
    loss(torch.arange(9)).backward()
    with torch.no_grad():
        wall.step()
    assert wall.corrections[0].accepted
    assert list(wall.corrections[0].ranks) == ["words.weight", "kernel.weight", "unused.weight"]
    assert model.unused.weight.equal(unused)
    wall.add_param_group({"params": model.later.parameters()})
    assert "later.weight" in wall.matrices()
    assert len(wall.base.param_groups) == 2


@pytest.mark.parametrize(("rows", "size"), [(12, 4), (10, 4), (7, 5), (5, 9), (1, 1)])
def test_the_rotation_takes_each_row_once_a_round_and_never_twice_in_a_draw(rows, size):
    rotation = Rotation(rows, size, 3)
    draws = [rotation.draw(number).tolist() for number in range(3 * rows)]
    assert {len(set(draw)) for draw in draws} == {min(size, rows)}
    rounds = np.reshape(draws, (-1, rows))
    assert (np.sort(rounds) == np.arange(rows)).all()
    assert rows == 1 or len({tuple(order) for order in rounds}) > 1
    for number in (2, 0, 3 * rows - 1):
        assert Rotation(rows, size, 3).draw(number).tolist() == rotation.draw(number).tolist() == draws[number]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"every": 0}, "every: this must be 1 or more"),
        ({"rows": 0}, "rows: this must be 1 or more"),
        ({"every": 2.5}, "Expected `int`"),
        ({"projection": "corr"}, "corr"),
        ({"probe_size": 3}, "the settings are .*probe_rows"),
        ({"least_change": 0.1}, "must not exceed most_change"),
        ({"matrices": ["fc*"]}, "matches none of the matrices: 0.weight, 2.weight"),
        ({"loss": lambda rows: 0.5}, "the mean loss, as a tensor"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        learn(model := network(), wrap(model, **settings))


def test_the_example_in_the_docs(capsys):
    page = (ROOT / "docs/how-to/tracewall.md").read_text()
    torch.manual_seed(0)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "5 of 5 accepted\n"


def test_the_state_of_another_probe_is_refused():
    wall = wrap(network())
    with pytest.raises(InvalidInput, match="own settings"):
        wall.load_state_dict(wrap(network(), seed=1).state_dict())
    with pytest.raises(InvalidInput, match="without TraceWall"):
        wall.load_state_dict(wall.base.state_dict())
