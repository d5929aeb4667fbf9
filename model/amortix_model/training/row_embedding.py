"""The first part of training for long tables: short ones teach the rows' embedding, which then stays fixed."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Generator

import numpy as np
import torch
from msgspec.structs import replace

from amortix.simulate.dataset import Dataset
from amortix.spec.progress import Report
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.features import WHITENING, Features
from amortix_model.encoding.layout import Floats, Tokens
from amortix_model.encoding.observed import Observed
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.network.building import network_for
from amortix_model.network.chain_network import FREQUENCIES
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.sources import AllBut, Fresh
from amortix_model.simulations.summaries import SHORTEST, SPARE_ROWS, Summarizer
from amortix_model.training.batches import AnyBatch
from amortix_model.training.budget import Deadline
from amortix_model.training.callbacks import ProgressReport
from amortix_model.training.chain_batches import ChainBatches
from amortix_model.training.checkpoint import HeldOutState, Record
from amortix_model.training.distributed import ALONE
from amortix_model.training.learner import Learner
from amortix_model.training.loop import Round, fit
from amortix_model.training.optimizer import Tuning, scheduled_rate

# Shares of a budget in minutes: for simulating short tables, and for learning from them.
SHORT_SHARE, LEARNING_SHARE = 0.02, 0.08
# For each step of a budget in steps: these steps, and the short tables.
STEPS_A_STEP, TABLES_A_STEP = 0.15, 2
# The short tables hold up to so many numbers.
MOST_SHORT = 2**24
SHORT_AT_ONCE, BATCH = 128, 192
# A block of summaries has so many of its shortest tables, or as many as are simulated in this share of the budget.
BLOCK_TABLES, BLOCK_SHARE = 256, 0.001
# Frequencies start within these radians for an output's mean deviation, and at about these for conditions.
SLOWEST, FASTEST, ON_CONDITIONS, ON_LABELS = 0.1, 2.5, 0.4, 0.6
# Whitening raises no direction that varies less than this share of the first one's variance.
# The pool of incomplete rows has fewer tables to go by.
LEAST_VARIANCES = 1e-5, 1e-3
STREAM = 13


def learn_embedding(
    source: Source,
    record: Record,
    codec: Codec,
    scales: dict[str, Tokens],
    tuning: Tuning,
    device: torch.device,
    report: Report,
) -> dict[str, Tokens]:
    """The frequencies, and the scale that whitens the mean of their waves, by their names in a checkpoint."""
    config = replace(record.config, batch_size=min(BATCH, record.config.batch_size))
    rng = np.random.default_rng([config.seed, 0, STREAM])
    short = _short_tables(source, record, rng)
    # One pool is enough to teach the frequencies.
    network = replace(config.network, missing_patterns=False)
    batches = ChainBatches(short, codec, record.limits, config, Features(codec.layout, network, scales))
    learner = Learner(network_for(codec.layout, network), config.seed, tuning._replace(fixed=None), device)
    features = Features(codec.layout, config.network, scales)
    frequencies = learner.network.get_parameter(FREQUENCIES).detach()
    frequencies.copy_(torch.from_numpy(_first_frequencies(features.observed, config.network.row_width, rng)))
    state = HeldOutState(total_steps=math.ceil(STEPS_A_STEP * (config.steps or 5000)))
    state.budget = record.budget and LEARNING_SHARE * record.budget

    def rounds() -> Generator[Round[AnyBatch], None, None]:
        for number in itertools.count():
            chunk = batches.chunk(number).batches[: state.total_steps - state.step]
            yield Round(chunk, len(chunk))

    def learn(step: int, batch: AnyBatch) -> None:
        learner.step(batch, scheduled_rate(config.learning_rate, step, state.total_steps, config.warmup_steps))

    fit(state, rounds(), learn, [Deadline(state, ALONE), ProgressReport(report, "embedding")])
    learned = frequencies.cpu().numpy()
    summarizer = Summarizer(short, codec, features, learned, batches.lengths[-1], 2 * BLOCK_TABLES, config.seed)
    block = summarizer.block(0)
    observed = features.observed
    assert isinstance(observed, PooledRows)
    are_long = (observed.pool_sizes(block.states) >= np.median(block.states[:, 0])).T & ~block.buffered
    means = np.hsplit(observed.pooled(block.states), len(are_long))
    pools = zip(means, are_long, LEAST_VARIANCES, strict=False)
    whitening = np.hstack([_whitening(mean[is_long], least) for mean, is_long, least in pools])
    return {f"network.{FREQUENCIES}": learned, WHITENING: whitening}


def _short_tables(source: Source, record: Record, rng: np.random.Generator) -> Source:
    """Kept and used again, since a simulator may cost more than learning from it does. Its speed sizes the blocks."""
    record.block_tables = BLOCK_TABLES
    if not isinstance(source, Fresh):
        return source
    config = record.config
    began = time.monotonic()
    parts = []
    for count in itertools.count(SHORT_AT_ONCE, SHORT_AT_ONCE):
        parts.append(stored := source.table(SHORT_AT_ONCE, (config.longest_row or SHORTEST) + SPARE_ROWS, rng))
        is_enough = count >= TABLES_A_STEP * (config.steps or math.inf) or count * stored.schema.width > MOST_SHORT
        if (seconds := time.monotonic() - began) > SHORT_SHARE * (record.budget or math.inf) or is_enough:
            break
    if record.budget:
        record.block_tables = int(np.clip(BLOCK_SHARE * record.budget * count / seconds, 4, BLOCK_TABLES))
    return AllBut(Dataset(stored.schema, np.concatenate([part.rows for part in parts])), np.zeros(0, np.int64))


def _first_frequencies(observed: Observed, count: int, rng: np.random.Generator) -> Floats:
    """Each wave follows an output or two, and a condition or two. Short tables alone would teach none fine enough."""
    assert isinstance(observed, PooledRows)
    columns = observed.columns
    frequencies = ON_LABELS * rng.normal(size=(observed.row_size, count))
    # The first feature is 1, then come the columns' numbers, and then whether each is there.
    frequencies[0] = rng.uniform(0, 2 * np.pi, count)
    frequencies[1 : 1 + 2 * len(columns)] = 0.0
    outputs, conditions = np.split(np.arange(len(columns)), [observed.outputs])
    outputs, conditions = (some[columns.labels[some] == 0] for some in (outputs, conditions))
    frequencies[1 + conditions] = ON_CONDITIONS * _sparse(len(conditions), count, rng)
    if len(outputs):
        directions = _sparse(len(outputs), count, rng)
        directions[np.arange(count) % len(outputs), np.arange(count)] = rng.choice([-1, 1], count)
        # The more numbers a row has, the more waves are slow, to tell how those go together.
        speeds = FASTEST * np.linspace(0, 1, count) ** (1 + 0.5 * np.log2(len(outputs) + len(conditions)))
        frequencies[1 + outputs] = directions / np.linalg.norm(directions, axis=0) * (SLOWEST + speeds)
    return frequencies


def _sparse(rows: int, count: int, rng: np.random.Generator) -> Floats:
    """Normal numbers in one or two places of each column."""
    return np.asarray(rng.normal(size=(rows, count)) * (rows * rng.random((rows, count)) < 1.5))


def _whitening(pooled: Tokens, least: float) -> Tokens:
    """A matrix, and below it the offsets. What long tables tell lies mostly in directions that vary little."""
    variances, directions = np.linalg.eigh(np.cov(pooled.T))
    matrix = directions / np.sqrt(variances.clip(min=0) + least * variances.max() + 1e-12)
    return np.ascontiguousarray(np.vstack([matrix, -pooled.mean(0) @ matrix]), np.float32)
