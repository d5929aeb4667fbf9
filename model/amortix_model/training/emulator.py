"""More simulations than a dataset has, from a network that has learned the data given the latents.

That is mostly a far simpler function than the posterior, and so takes fewer simulations to learn (Papamakarios et al.
2019). Its draws, mixed with the real ones, keep the posterior's network from learning those by heart.
"""

from __future__ import annotations

from collections.abc import Callable, Generator

import msgspec
import numpy as np
import torch

from amortix.spec.dependence import Dependence
from amortix.spec.progress import Report
from amortix_model.encoding import features as guess
from amortix_model.encoding.columns import joined
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.network.chain_network import ChainNetwork, Shapes
from amortix_model.runtime.sessions import LocalGraphs
from amortix_model.simulations.tables import Table
from amortix_model.training.batches import LOW, WIDTH
from amortix_model.training.callbacks import ProgressReport
from amortix_model.training.chain_batches import ChainBatch, ChainBatches, choose_links, targets_of_scaled
from amortix_model.training.checkpoint import HeldOutState
from amortix_model.training.early_stopping import EarlyStopping
from amortix_model.training.learner import Learner
from amortix_model.training.loop import Round, fit
from amortix_model.training.optimizer import Tuning, scheduled_rate

MOST_LINKS = 6
BATCH, ROUND_STEPS, HELD_OUT_BATCHES = 256, 32, 8
LEARNING_RATE, WARMUP_STEPS = 0.015, 30
TUNING = Tuning(weight_decay=0.1, balance=5.0)
DRAWN_AT_ONCE = 2048
STREAM = 11


class Emulator:
    """A chain over the columns of data in their order, on their squashed scale, given the latents and settings.

    It reads earlier columns as residuals from a first estimate, so noise is learned once for all values of the latents.
    """

    def __init__(self, batches: ChainBatches, real: Table, device: torch.device) -> None:
        self.batches = batches
        self.real = real
        self.columns = columns = batches.features.data
        self._lowest = np.nanmin(real.data, 0)
        self._highest = np.nanmax(real.data, 0)
        self._varying = np.flatnonzero(self._highest > self._lowest)
        labels = batches.codec.layout.most_labels
        self._guesses = np.zeros((len(columns), guess.PROBS + labels), np.float32)
        self._guesses[:, guess.SPREAD] = 1.0
        self._guesses[:, guess.PROBS :] = np.arange(labels) < columns.labels[:, None]
        count = len(columns)
        self._owner = np.concatenate([np.tile(np.arange(count), 2), np.arange(count).repeat(columns.labels)])
        token_sd = batches.features.parameters.initial_sd(0.6)
        told_sd = np.full(len(self._owner), 0.1 * count**-0.5, np.float32)
        shapes = Shapes(token_sd, told_sd, count, labels, told_columns=count, estimable=count)
        config = msgspec.structs.replace(batches.config.network, layers=3, first_estimate=True, linear_start=False)
        self.learner = Learner(ChainNetwork(shapes, config), batches.config.seed, TUNING, device)

    def train(self, held_out: Table, steps: int, report: Report) -> None:
        rng = np.random.default_rng([self.batches.config.seed, 0, STREAM])
        record = HeldOutState(total_steps=steps)
        checked = self._batches(held_out, np.arange(HELD_OUT_BATCHES * BATCH) % len(held_out.data), rng)
        self._stopping = EarlyStopping(self.learner, checked, len(self.real.data) / BATCH)

        def rounds() -> Generator[Round[ChainBatch], None, None]:
            while count := min(ROUND_STEPS, record.total_steps - record.step):
                yield Round(self._batches(self.real, rng.integers(len(self.real.data), size=count * BATCH), rng), count)

        def learn(step: int, batch: ChainBatch) -> None:
            self.learner.step(batch, scheduled_rate(LEARNING_RATE, step, steps, WARMUP_STEPS))

        if len(self._varying):
            fit(record, rounds(), learn, [self._stopping, ProgressReport(report, "emulating")])

    def draw(
        self, count: int, all_usable: bool, proposal: Callable[[int, np.random.Generator], Floats] | None = None
    ) -> Table:
        """Latents come from the `proposal` or the prior if `all_usable`. Failures change it, so else they are real."""
        rng = np.random.default_rng([self.batches.config.seed, 1, STREAM])
        features = self.batches.features
        layout = features.layout
        parameters = self.real.parameters[rng.integers(len(self.real.parameters), size=count)]
        if all_usable and proposal:
            var = features.parameters.var
            values = proposal(count, rng)[:, np.searchsorted(layout.parameters, var)]
            parameters[:] = self.batches.codec.transform[var].forward(values)
        elif all_usable:
            prior = Dependence([layout.variables[i] for i in layout.latents])
            latents = prior.from_unit(rng.random((count, features.latents)))
            parameters[:, : features.latents] = self.batches.codec.transform[layout.latents].forward(latents)
        network = self.learner.network.network
        graphs = LocalGraphs(network.passes, {k: t.cpu().numpy() for k, t in self._stopping.best.state_dict().items()})
        data = np.tile(self._lowest, (count, 1))
        for start in range(0, count, DRAWN_AT_ONCE):
            self._fill(graphs, parameters[start : start + DRAWN_AT_ONCE], data[start : start + DRAWN_AT_ONCE], rng)
        return Table(parameters, data)

    def _fill(self, graphs: LocalGraphs, parameters: Tokens, data: Tokens, rng: np.random.Generator) -> None:
        heads = self.learner.network.network.output_heads
        [summary] = graphs.run("summarize", {"token": self.batches.features.parameters.features(parameters)})
        for column in self._varying.tolist():
            inputs = {
                "summary": summary[None],
                "told": self._told(data, np.array([[column]])).swapaxes(0, 1),
                "guesses": self._guesses[None, None, column],
                "asked": np.array([column], np.float32),
            }
            raw = graphs.run("link", inputs)[0][0]
            pick, level = rng.uniform(1e-9, 1 - 1e-9, (2, len(data)))
            if self.columns.labels[column]:
                data[:, column] = heads.categories(raw).draw(pick, level)
                continue
            z = self.columns.unsquashed(heads.numbers(raw).draw(pick, level).clip(-60, 60), column)
            z = z.clip(self._lowest[column], self._highest[column])
            transform = self.batches.codec.transform[self.columns.var[column]]
            data[:, column] = transform.rounded(z) if transform.warp.is_count else z

    def _told(self, data: Tokens, link: Ints) -> Tokens:
        """[rows, links, features] of the columns before each link."""
        return np.asarray(self.columns.features(data)[:, None] * (self._owner < link[..., None]))

    def _batches(self, table: Table, chosen: Ints, rng: np.random.Generator) -> list[ChainBatch]:
        parameters, data = table.take(chosen)
        varying = self._varying if len(self._varying) else np.zeros(1, np.int64)
        link = varying[choose_links(len(data), BATCH, len(varying), min(len(varying), MOST_LINKS), rng)]
        z = np.take_along_axis(data, link, 1)
        targets = targets_of_scaled(self.batches.codec, self.columns.var[link], np.nan_to_num(z), ~np.isnan(z))
        low, high = (self.columns.squashed(targets[..., LOW] + end * targets[..., WIDTH], link) for end in (0, 1))
        targets[..., LOW] = low
        targets[..., WIDTH] = high - low
        whole = ChainBatch(
            self.batches.features.parameters.features(parameters),
            np.zeros((len(data), 0, 0), np.float32),
            joined([self._told(data, link), self._guesses[link], link[..., None]]),
            targets,
        )
        return [
            ChainBatch(*parts) for parts in zip(*(np.split(part, len(data) // BATCH) for part in whole), strict=True)
        ]
