"""Training batches for a network without attention.

One row in four asks for data, and the others for latents. No choice looks at an unseen value, so none changes a
posterior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix.spec.cards import Limits
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.columns import joined
from amortix_model.encoding.features import Features
from amortix_model.encoding.fixed_shape import FixedShape
from amortix_model.encoding.layout import Bools, Ints, Tokens
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.network.chain_network import GROUPS
from amortix_model.simulations.beliefs import attach_beliefs
from amortix_model.simulations.masks import context_sizes, earlier_in_row, fixed_shape_mask, latent_times, with_gaps
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.sources import Fresh
from amortix_model.simulations.tables import Table, table_of
from amortix_model.training.batches import LABEL, Batches, targets_of
from amortix_model.training.config import TrainConfig

# The links that a row asks for. Beside the cost of pooling, more are cheap.
MOST_LINKS, POOLED_LINKS = 10, 6
SHARE_WITH_BELIEFS = 0.4
# A function that makes one draw a call costs more than learning from it, so each draw fills so many rows.
REUSE = 4
# A chunk's tokens hold about so many numbers at most.
CHUNK_NUMBERS = 2**22
NAN = np.float32(np.nan)


class ChainBatch(NamedTuple):
    """The inputs of `ChainNetwork.taught`, and the targets."""

    sources: Tokens
    rows: Tokens
    queries: Tokens
    targets: Tokens


class Asked(NamedTuple):
    """What each row observes, and the true values of the columns that it could ask for."""

    states: Tokens
    rows: Tokens  # their features, or their mean embedding where that is known
    beside: Tokens
    truths: Tokens  # [rows, links], NaN where that is observed


class ChainBatches(Batches):
    """A length counts pooled rows, and means nothing for a fixed shape."""

    multiple = GROUPS

    def __init__(self, source: Source, codec: Codec, limits: Limits, config: TrainConfig, features: Features) -> None:
        super().__init__(source, codec, limits, config)
        self.features = features
        self.rows = [GROUPS * -(-rows // GROUPS) for rows in self.rows]
        self.chunk_steps = int(np.clip(CHUNK_NUMBERS // (self.rows[0] * len(features.token_sd())), 2, 32))
        self.reuse = REUSE if isinstance(source, Fresh) and not source.simulator.vectorized else 1
        is_dear = features.observed.row_size and not config.network.long_tables
        fewest = POOLED_LINKS if is_dear else min(len(features.data), 2 if features.latents else 4)
        self.links = min(max(features.latents, fewest), MOST_LINKS)
        # Where a linear fit answers whole contexts from the start, it is the partial ones that need learning.
        self._whole_share = config.whole_share ** (4 if features.is_wholly_linear else 1)
        self._emulated: Table | None = None
        self._emulated_share = 0.0
        layout = codec.layout
        self._parameters = Codec([layout.variables[i] for i in (*features.parameters.var, layout.data[0])], {})

    def mix_in(self, emulated: Table, share: float) -> None:
        """From now on, an emulator's rows fill this share of each batch."""
        self._emulated = emulated
        self._emulated_share = share

    def build(self, rows: int, length: int, rng: np.random.Generator) -> tuple[ChainBatch, int]:
        features = self.features
        latents = features.latents
        count = GROUPS * -(-rows // GROUPS)
        table, dropped = self.table(count, length, rng)
        row = np.arange(count)[:, None]
        asks_data = self.asks_data(count)
        step_rows = self.rows[self.lengths.index(length)]
        latent = choose_links(count, step_rows, latents, self.links, rng)
        column = choose_links(count, step_rows, len(features.data), self.links, rng)
        link = np.where(asks_data, latents + column, latent)
        asked = self._observe(table, np.where(asks_data, column, -1), length, rng)

        # A link sees the latents whose time is before its own. Data come at the time 0.
        priors = self._priors(table.parameters, rng)
        times = latent_times(asks_data, (priors != features.default_priors).any(2), len(features.parameters), rng)
        own_time = np.where(asks_data, 0, times[row, np.minimum(latent, latents - 1)]) if latents else 0.0 * link
        known = np.where(times[:, None] < own_time[..., None], table.parameters[:, None], NAN)
        read = np.where(asks_data | ~features.is_latent, known[:, 0], NAN)
        states = features.needed(asked.states, read)
        asked.rows[~features.needs_rows(read)[:, 0]] = 0.0
        token = features.token(states, read, priors)
        guesses = features.guesses(link, row, features.estimates(token, states), priors)
        queries = joined([features.told(known, asked.beside * asks_data[..., None]), guesses, link[..., None]])

        z = np.where(asks_data, asked.truths, table.parameters[row, latent] if latents else NAN)
        is_fixed = features.layout.dependence.is_fixed(link, np.isnan(known), features.layout.latents)
        on_latents = ~(is_fixed | _is_repeated(link))
        weights = np.where(asks_data, 1 / self.config.latent_weight if latents else 1.0, on_latents) * ~np.isnan(z)
        targets = targets_of_scaled(self.codec, features.link_var[link], np.where(np.isnan(z), 0, z), weights)
        return ChainBatch(token, asked.rows, queries, targets), dropped

    def asks_data(self, count: int) -> Bools:
        """[count, 1]"""
        return np.asarray((np.arange(count)[:, None] % GROUPS == 0) | (not self.features.latents))

    def table(self, count: int, length: int, rng: np.random.Generator) -> tuple[Table, int]:
        """Simulations, and how many failed."""
        is_emulated = rng.random(count) < self._emulated_share
        real = max(1, -(-int((~is_emulated).sum()) // self.reuse))
        stored = self.source.table(real, length + self.links, rng)
        table = table_of(stored, self.codec, self.features)
        if self._emulated is None:
            return table.take(rng.permutation(count) % real) if self.reuse > 1 else table, stored.dropped
        mixed = self._emulated.take(rng.integers(len(self._emulated.data), size=count))
        for target, source in zip(mixed, table, strict=True):
            target[~is_emulated] = source[: (~is_emulated).sum()]
        return mixed, stored.dropped

    def _observe(self, table: Table, column: Ints, length: int, rng: np.random.Generator) -> Asked:
        """`column` [rows, links] is what a row would ask for, or -1."""
        observed = self.features.observed
        row = np.arange(len(column))[:, None]
        if isinstance(observed, FixedShape):
            focus = column[row, rng.integers(column.shape[1], size=row.shape)]
            seen = fixed_shape_mask(observed, self.codec.layout, focus, self._whole_share, self.limits, rng)
            states = np.where(seen, observed.columns.squashed(table.data), NAN)
            truths = np.where(seen[row, column] | _is_repeated(column), NAN, table.data[row, column])
            return Asked(states, np.zeros((len(row), 0, 0), np.float32), observed.beside(states, row, column), truths)

        assert isinstance(observed, PooledRows)
        count = table.data.shape[1]
        data = table.data[row, rng.random(table.data.shape[:2]).argsort(1)]
        sizes = context_sizes(len(row), length, length == self.lengths[0], self._whole_share, rng)
        context = with_gaps(data[:, :length], observed.outputs, sizes, rng)
        # Each link asks in a row of its own, from the table's other end.
        new = count - 1 - np.arange(self.links) % count
        beside, truths = self._in_rows(data[:, new], column, rng)
        return Asked(*observed.of_table(context), beside, np.where(new < sizes, NAN, truths))

    def _in_rows(self, rows: Tokens, column: Ints, rng: np.random.Generator) -> tuple[Tokens, Tokens]:
        """For links that each ask in one of `rows` [tables, links, columns]: what they see of it, and the truths."""
        observed = self.features.observed
        assert isinstance(observed, PooledRows)
        outputs = rows[..., : observed.outputs]
        truths = np.take_along_axis(outputs, column[..., None], 2)[..., 0]
        outputs[~earlier_in_row(column, observed.outputs, rng)] = NAN
        return observed.columns.features(rows), truths

    def _priors(self, parameters: Tokens, rng: np.random.Generator) -> Tokens:
        features = self.features
        priors = np.tile(features.default_priors, (len(parameters), 1, 1))
        stated = np.flatnonzero(rng.random(len(parameters)) < SHARE_WITH_BELIEFS)
        if features.latents and len(stated):
            values = self._parameters.transform.to_user(np.pad(parameters[stated], [(0, 0), (0, 1)]).astype(np.float64))
            beliefs = attach_beliefs(self._parameters, values, self.limits.max_prior_strength, rng)
            drawn = beliefs.features[:, : features.latents]
            is_default = np.isclose(drawn, features.default_priors).all(2, keepdims=True)
            priors[stated] = np.where(is_default, features.default_priors, drawn)
        return priors


def _is_repeated(link: Ints) -> Bools:
    return np.asarray(np.tril(link[:, :, None] == link[:, None], -1).any(2))


def choose_links(count: int, step_rows: int, offered: int, links: int, rng: np.random.Generator) -> Ints:
    """[count, links], the same within each group of a step's rows. They repeat only if too few are offered."""
    row = np.arange(count)
    groups = GROUPS * -(-count // step_rows)
    order = rng.random((groups, max(offered, 1))).argsort(1)[:, np.arange(links) % max(offered, 1)]
    return np.asarray(order[row // step_rows * GROUPS + row % GROUPS])


def targets_of_scaled(codec: Codec, var: Ints, z: Tokens, weights: np.ndarray) -> Tokens:
    """As `targets_of`, for values on the network's scale."""
    lacks = z == NO_VALUE
    low = np.where(lacks, 0, z).astype(np.float64)
    high = low.copy()
    values = low.copy()
    if (counted := codec.layout.is_count[var]).any():
        transform = codec.transform[var[counted]]
        values[counted] = transform.to_user(low[counted])
        low[counted], high[counted] = transform.cell(values[counted])
    targets = targets_of(codec.layout, var, values, low, high, weights)
    targets[lacks, LABEL] = 1
    return targets
