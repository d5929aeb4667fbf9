"""Training an emulator: which latents matter, the readouts, and which patients are viable."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from amortix.populations.network import LARGEST_LINK, Array, Network
from amortix.populations.viability import chance_from, chance_slope
from amortix.spec.arrays import Floats
from amortix.spec.perceptron import perceptron
from amortix.spec.progress import Report
from amortix_model.populations.emulator import Emulator
from amortix_model.populations.pool import Pool
from amortix_model.training.callbacks import ProgressReport
from amortix_model.training.checkpoint import TrainState
from amortix_model.training.loop import fit, numbered_rounds
from amortix_model.training.optimizer import clipped_step, linear_rate
from amortix_model.training.threads import torch_threads

HELD_OUT_EVERY, MOST_HELD_OUT, MOST_NOISE = 6, 2048, 4096
BATCH = 256
LEARNING_RATE = 1e-2
WARMUP_STEPS = 50
ROUND_STEPS = 100
# Up to so many latents are all kept. Of more, one is kept if it makes this share of some output's variance.
FEW_LATENTS, LEAST_SHARE = 12, 0.003
MOST_SELECTED, MOST_BLENDS = 64, 16
# The group lasso's weight, by which an input that does not help is dropped (Yuan and Lin 2006).
SPARSITY = 0.01
# Below this share of simulations that fail, there is no viability to learn.
FEW_FAILED = 0.001

# Of the network's outputs for these simulations, and how far the training is.
Loss = Callable[[Tensor, Tensor, float], Tensor]


def train_emulator(pool: Pool, steps: int, report: Report) -> Emulator:
    """Operations this small run fastest, and repeat exactly, on one thread."""
    with torch.enable_grad(), torch_threads(1):
        return _emulator(pool, _Trainer(steps, pool.latents, torch.Generator().manual_seed(0), report))


def _emulator(pool: Pool, trainer: _Trainer) -> Emulator:
    viable = ~np.isnan(pool.values[:, 0])
    inputs = pool.inputs[viable]
    knees = _knees(pool.values[viable])
    values = pool.values[viable] / knees
    # The first and the last run at each point, which are the same one unless it was repeated.
    fingerprints = (inputs * np.random.default_rng(0).random(inputs.shape[1])).sum(1)
    _, first, point = np.unique(fingerprints, return_index=True, return_inverse=True)
    last = np.zeros_like(first)
    np.maximum.at(last, point, np.arange(len(inputs)))
    noisy = (np.abs(values[first] - values[last]) > 1e-6 * (1 + np.abs(values[first]))).any(0)
    held = np.random.default_rng(0).permutation(len(first)) < min(len(first) // HELD_OUT_EVERY, MOST_HELD_OUT)
    x, y = inputs[~held[point]], values[~held[point]]
    readouts = _readout_task(x, y, noisy)
    failures = _viability_task(pool.inputs, viable) if 1 - viable.mean() > FEW_FAILED else None

    selected = np.arange(pool.latents)
    blends = np.zeros((0, pool.latents))
    if pool.latents > FEW_LATENTS:
        scale = np.arcsinh(y).std(0)
        shares = trainer.shares(readouts, lambda given: given[: len(knees)] / scale[:, None])
        if failures:
            shares = np.maximum(shares, trainer.shares(failures, lambda given: np.tanh(given / 2)))
        selected = np.sort(np.argsort(-shares)[: np.clip((shares > LEAST_SHARE).sum(), 1, MOST_SELECTED)])
        rough, _ = trainer.train(readouts, selected, blends, 0.2)
        left = np.arcsinh(y) - rough(trainer.inputs(x, selected, blends).T)[0][: len(knees)].T
        blends = _blends(x[:, : pool.latents], left / scale, selected, len(x) * len(first) / len(inputs))
    network, blends = trainer.train(readouts, selected, blends)
    viability, error = None, np.zeros(1)
    if failures:
        viability, _ = trainer.train(failures, selected, blends, fixed=True)
        every = trainer.inputs(pool.inputs, selected, blends).T
        # As of a logistic regression, in which only the simulations near the edge count.
        error += math.sqrt((len(every) + 1) / (chance_slope(chance_from(viability(every)[0])).sum() + 1))

    inputs = trainer.inputs(inputs, selected, blends)
    given = network(inputs.T)[0].T
    link = given[:, : len(knees)]
    misses = (values - np.sinh(link)) / np.cosh(link)
    noise = np.zeros((1, len(knees)))
    if noisy.any():
        noise = np.clip(misses / np.exp(given[:, len(knees) :]), -8, 8)[:MOST_NOISE] * noisy
    pairs = np.stack([misses[first[held]], misses[last[held]]], 1)
    return Emulator(selected, blends, knees, noisy, network, viability, error, inputs[first[held]], pairs, noise)


def _knees(values: Floats) -> Floats:
    """Below its knee an output is learnt in absolute terms, and above it in relative ones."""
    small, middle, large = np.quantile(np.abs(values), [0.1, 0.5, 0.9], axis=0)
    signed = np.minimum((values < 0).mean(0), (values > 0).mean(0)) > 0.02
    return np.asarray(np.max([np.where(signed, middle, small), 1e-3 * large, 1e-5 * np.abs(values).max(0)], 0))


def _blends(latents: Floats, left: Floats, selected: Array, points: float) -> Floats:
    """The combinations of minor latents that go with what is `left` more than chance would: canonical correlations."""
    minor = np.setdiff1d(np.arange(latents.shape[1]), selected)
    left = left - left.mean(0)
    sizes, axes = np.linalg.eigh(left.T @ left / len(left))
    kept = np.flatnonzero(sizes > 1e-3 * sizes[-1])[-4 * MOST_BLENDS :]
    crossed = math.sqrt(3) * latents[:, minor].T @ (left @ (axes[:, kept] / np.sqrt(sizes[kept]))) / len(left)
    directions, correlations, _ = np.linalg.svd(crossed, full_matrices=False)
    chance = 1.2 * (math.sqrt(len(minor)) + math.sqrt(len(kept))) / math.sqrt(points)
    blends = np.zeros((min((correlations > chance).sum(), MOST_BLENDS), latents.shape[1]))
    blends[:, minor] = directions.T[: len(blends)]
    return blends


@dataclass(frozen=True)
class _Task:
    """`start` is what the network gives before it learns. With rows to `judge` it on, its best round is kept.

    The output is multiplied by `gain`, so that a sharp edge is learnt soon.
    """

    x: Tensor
    start: Tensor
    loss: Loss
    width: int | None = None
    judge: Tensor | None = None
    gain: float = 1.0


def _readout_task(x: Floats, values: Floats, noisy: Array) -> _Task:
    y = torch.tensor(values).float()
    link = y.asinh()
    spread = link.std(0)
    count = len(spread)

    def loss(given: Tensor, rows: Tensor, done: float) -> Tensor:
        if noisy.any() and done > 0.2:
            return _noisy_loss(given[:, :count], given[:, count:], y[rows])
        return (((given[:, :count] - link[rows]) / spread) ** 2).mean(0).add(1e-12).log().mean() / 2

    start = torch.cat([link.mean(0), torch.full([count * bool(noisy.any())], -1.0)])
    return _Task(torch.tensor(x).float(), start, loss)


def _noisy_loss(link: Tensor, log_noise: Tensor, y: Tensor) -> Tensor:
    """A normal's log density in the output's own units, whose best mean and SD are the true ones for any noise."""
    log_sd = log_noise + link.cosh().log()
    squares = ((y - link.sinh()) / log_sd.exp()) ** 2
    # Beyond ten SDs it grows only slowly, so that one wild simulation does not undo the training.
    return (log_sd + torch.where(squares < 100, squares, 100 * (1 + (squares.clamp(min=100) / 100).log())) / 2).mean()


def _viability_task(x: Floats, viable: Array) -> _Task:
    """Failures that come by chance are soon learnt by heart, so some simulations are kept to tell when."""
    order = np.random.default_rng(0).permutation(len(x))
    y = torch.tensor(viable[order]).float()

    def loss(given: Tensor, rows: Tensor, done: float) -> Tensor:
        return functional.binary_cross_entropy_with_logits(given[:, 0], y[rows])

    judge = torch.arange(len(x) - len(x) // HELD_OUT_EVERY, len(x))
    return _Task(torch.tensor(x[order]).float(), y.mean().logit()[None], loss, 32, judge, 20.0)


@dataclass(frozen=True)
class _Trainer:
    steps: int
    latents: int
    generator: torch.Generator
    report: Report

    def inputs(self, x: Floats, selected: Array, blends: Floats) -> Floats:
        return np.hstack([x[:, selected], x[:, : self.latents] @ blends.T, x[:, self.latents :]])

    def shares(self, task: _Task, scaled: Callable[[Array], Array]) -> Floats:
        """For each latent, the most of any output's variance that it makes, in a network that is given them all."""
        network, _ = self.train(task, np.arange(self.latents), np.zeros((0, self.latents)), 0.3, SPARSITY)
        x, others = task.x[:256].numpy().T, task.x[-256:].numpy().T
        given = scaled(network(x)[0])
        changed = (np.where(np.arange(len(x))[:, None] == i, others[:, : x.shape[1]], x) for i in range(self.latents))
        return np.array([((scaled(network(each)[0]) - given) ** 2).mean(1).max() / 2 for each in changed])

    def train(
        self, task: _Task, selected: Array, blends: Floats, share: float = 1, sparsity: float = 0, fixed: bool = False
    ) -> tuple[Network, Floats]:
        """For a `share` of the steps. The blends are learnt too unless they are `fixed`, and stay orthonormal."""
        steps = max(int(share * self.steps), min(self.steps, 600))
        x = torch.tensor(self.inputs(task.x.numpy(), selected, blends)).float()
        # Every step of the sampler passes the whole cloud through it, so it is no wider than its inputs call for.
        width = task.width or (48 if x.shape[1] <= 5 else 96 if x.shape[1] <= 12 else 128)
        layers = [
            (self._normal(after, before) / math.sqrt(before), self._normal(after))
            for before, after in pairwise([x.shape[1], width, width, len(task.start)])
        ]
        layers[-1][0].mul_(0.1 / task.gain)
        layers[-1][1].copy_(task.start / task.gain)
        weights = [each.requires_grad_() for layer in layers for each in layer]
        # Its entries are small, so it moves in small steps.
        change = torch.zeros(blends.shape, requires_grad=not fixed and len(blends) > 0)
        reach = 0.03 * torch.tensor(blends != 0)
        blended = slice(len(selected), len(selected) + len(blends))
        optimizer = torch.optim.Adam([*weights, change], betas=(0.9, 0.99), fused=True)
        rows = len(x) if task.judge is None else int(task.judge[0])
        best: list[tuple[float, list[Tensor]]] = []

        def output(batch: Tensor) -> Tensor:
            given = x[batch]
            if change.requires_grad:
                given[:, blended] += task.x[batch, : self.latents] @ (reach * change).T
            last: Tensor = perceptron(layers, given, functional.silu)
            return last * task.gain if task.gain > 1 else last.clamp(-LARGEST_LINK, LARGEST_LINK)

        def learn(step: int, _: int) -> None:
            if task.judge is not None and (step % 20 == 0 or step == steps - 1):
                score = task.loss(output(task.judge), task.judge, 1).item()
                # Each gain must be worth more than chance could give.
                if not best or score < best[0][0] * (1 - 2 / len(task.judge)):
                    best[:] = [(score, [each.detach().clone() for each in weights])]
            batch = torch.randint(rows, [BATCH], generator=self.generator)
            loss = task.loss(output(batch), batch, step / steps)
            if sparsity:
                loss = loss + sparsity * layers[0][0][:, : self.latents].norm(dim=0).sum()
            clipped_step(optimizer, loss, linear_rate(LEARNING_RATE, step, steps, WARMUP_STEPS), max_norm=1.0)

        record = TrainState(total_steps=steps)
        fit(record, numbered_rounds(record, ROUND_STEPS, BATCH), learn, [ProgressReport(self.report, "emulating")])
        found = [each.detach().numpy() for each in (best[0][1] if best else weights)]
        if change.requires_grad:
            basis, mixing = np.linalg.qr((blends + (reach * change).detach().numpy()).T)
            blends = basis.T * (blends != 0)
            found[0][:, blended] = found[0][:, blended] @ mixing.T
        halves = zip(found[::2], found[1::2], (0.5, 0.5, task.gain), strict=True)
        return Network([(k * weight, k * bias[:, None]) for weight, bias, k in halves]), blends

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator)
