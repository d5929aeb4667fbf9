"""Whether the world model and the tokenizer compose: rollouts against the true trajectories of the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special, stats

from amortix.fields.features import features_of
from amortix.fields.schema import Fields
from amortix.simulate.dataset_checks import CORRELATION_LIMIT
from amortix.spec.arrays import Floats
from amortix.spec.field_card import Check
from amortix_model.encoding.layout import Ints
from amortix_model.fields.tokenizer import Tokenized, Tokenizer
from amortix_model.training.pilot import NOTABLE_SHARE

if TYPE_CHECKING:
    from amortix_model.fields.truth import Example, Record
    from amortix_model.fields.world import World

KL_BINS = 16
# A feature whose true values span fewer standard deviations than this gets bins as if they spanned so many.
NARROWEST = 1.0
STREAM = 19


@dataclass(frozen=True)
class Comparison:
    """Mean squared errors [rows, later frames], with each channel in units of its standard deviation."""

    rollout: Floats
    repeating: Floats  # of taking every frame for the first
    predicted: Tokenized

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.rollout.mean()))


def compare(
    world: World, tokenizer: Tokenizer, examples: Sequence[Example], record: Record | None = None
) -> Comparison:
    """Errors are against the clean fields. Tokens are of the rollouts as `record` would record them."""
    errors = []
    repeating = []
    features = []
    spread = world.spread[:, None, None]
    rng = np.random.default_rng(STREAM)
    parameters = np.stack([row for row, _ in examples])
    for rows, predicted in world.rollouts(parameters, (field[:1][0] for _, field in examples)):
        truth = np.stack([field[:] for _, field in examples[rows]])
        errors.append(np.square((predicted - truth)[:, 1:] / spread).mean((2, 3, 4), np.float64))
        repeating.append(np.square((truth[:, :1] - truth[:, 1:]) / spread).mean((2, 3, 4), np.float64))
        features.append(features_of(recorded(predicted, record, rng)))
    return Comparison(np.concatenate(errors), np.concatenate(repeating), tokenizer.tokenize(np.concatenate(features)))


def recorded(fields: Fields, record: Record | None, rng: np.random.Generator) -> Fields:
    return np.stack([record(field, rng) for field in fields]) if record else fields


def composition_checks(tokenizer: Tokenizer, comparison: Comparison, true: Tokenized) -> list[Check]:
    """The initial family is the same on both sides, and would only dilute the differences."""
    predicted = comparison.predicted
    features = tokenizer.later_features
    tokens = tokenizer.later_tokens
    lost = [np.square(side.features - side.reconstruction)[:, features].mean() for side in (predicted, true)]
    divergences = feature_divergences(true.features[:, features], predicted.features[:, features])
    return [
        _check("rollout_rmse", comparison.rmse, 0.5),
        _check("against_repeating", comparison.rmse / max(np.sqrt(comparison.repeating.mean()), 1e-12), 0.5),
        _check("reconstruction_ratio", lost[0] / max(lost[1], 1e-12), 2.0),
        _check("feature_kl", divergences.mean(), 0.1),
        _check("token_mismatch", 1 - token_overlap(true.tokens[:, tokens], predicted.tokens[:, tokens]), _apart(true)),
    ]


def prior_checks(parameters: Floats, initial_features: Floats, failed: int) -> list[Check]:
    """Rollouts pair any parameters with any initial state, and never fail. The simulator must be like that too."""
    ranks = stats.rankdata(parameters, axis=0)
    standard = [(x - x.mean(0)) / np.maximum(x.std(0), 1e-6) for x in (ranks, initial_features)]
    dependence = np.abs(standard[0].T @ standard[1]).max() / len(parameters)
    return [
        _check("failed_share", failed / (failed + len(parameters)), NOTABLE_SHARE),
        _check("initial_dependence", dependence, CORRELATION_LIMIT / len(parameters) ** 0.5),
    ]


def feature_divergences(true: Floats, other: Floats) -> Floats:
    """KL(true || other) for each feature, from equal bins over the true range with one more at each end.

    The ends of the range lie mid-bin, since many fields share them exactly, such as all that die out.
    """
    low = true.min(0)
    width = np.maximum(np.ptp(true, axis=0), NARROWEST) / KL_BINS

    def shares(rows: Floats) -> Floats:
        bins = np.clip(np.round((rows - low) / width), -1, KL_BINS + 1) + 1
        counts = counts_of(bins.astype(np.int64), KL_BINS + 3) + 0.5
        return np.asarray(counts / counts.sum(1, keepdims=True))

    return np.asarray(special.rel_entr(shares(true), shares(other)).sum(1))


def token_overlap(first: Ints, second: Ints) -> float:
    """The share of use that two sets of tokens have in common, over their places: 1 if each code is used as often."""
    codes = 1 + max(first.max(), second.max())
    return float(np.minimum(*(counts_of(side, codes) / len(side) for side in (first, second))).sum(1).mean())


def counts_of(rows: Ints, size: int) -> Ints:
    """[columns, size]: how often each value occurs in each column."""
    return np.array([np.bincount(column, minlength=size) for column in rows.T])


def _apart(true: Tokenized) -> float:
    """Samples of one distribution differ by chance alone, by about this much. A tenth is allowed on top."""
    half = len(true.tokens) // 2
    return 0.1 + (1 - token_overlap(true.tokens[:half], true.tokens[half:])) / 2**0.5


def _check(name: str, value: float, limit: float) -> Check:
    value = float(value) if np.isfinite(value) else 1e30  # JSON has no infinity.
    return Check(name, round(value, 5), round(limit, 5), bool(value <= limit))
