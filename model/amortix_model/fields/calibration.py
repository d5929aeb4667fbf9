"""What is learned besides the weights: the features' scales, categories of behaviour, and what is unusual."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from amortix.fields.features import feature_channels
from amortix.fields.reader import Reader
from amortix.spec.arrays import Floats
from amortix_model.encoding.layout import Bools, Ints
from amortix_model.fields.observer import Observer
from amortix_model.fields.tokenizer import Tokenized, Tokenizer
from amortix_model.inference.fit import ALARM_LEVEL

# As shares of its channel's size: a feature that varies less than the first, as those of a fixed initial state do, is
# scaled by the second, so that rounding is no surprise.
ROUNDING = 1e-6
STEADY_SPREAD = 0.1
MOST_CLUSTERED = 4000
# What is usual in a category leans towards what is in all as much as so many rows would.
PRIOR_ROWS = 1
# In standard deviations: no smaller difference makes a field unusual.
FINEST = 1e-3
# The quantile of true trajectories at which doubts are made equal, in each category that has enough of them.
USUAL = 0.9
FEWEST_MEMBERS = 10
# The shares of true fields that are refused, and that at least get a warning.
REFUSED = ALARM_LEVEL
CAUTIONED = 0.05
# So many true fields get a warning for their misfit, and so many times that misfit is refused.
MISFITTING, GROSS_MISFIT = 0.02, 1.5
COMPONENTS = 4
# For each misfit, and for a law's scores, what is usual in a category leans towards all as much as so many rows would.
ROWS_A_MISFIT, ROWS_A_SCORE = 1.0, 20.0


def scales_of(features: Floats) -> dict[str, Floats]:
    channels = feature_channels(features.shape[1])
    spread = features.std(0)
    size = np.array([np.abs(features[:, channels == own]).max() or 1.0 for own in np.unique(channels)])[channels]
    return {"centre": features.mean(0), "spread": np.where(spread > ROUNDING * size, spread, STEADY_SPREAD * size)}


def with_categories(tokenizer: Tokenizer, known: Tokenized, count: int) -> Tokenizer:
    """Ward's clustering of what the tokens say of behaviour. The commonest category is 0."""
    said = known.reconstruction[:MOST_CLUSTERED, tokenizer.later_features]
    labels = hierarchy.fcluster(hierarchy.ward(said), count, "maxclust")
    centroids = np.array([said[labels == label].mean(0) for label in np.unique(labels)])
    sizes = np.bincount(Tokenizer(tokenizer.arrays | {"centroids": centroids}).categories(known))
    centroids = centroids[np.argsort(-sizes, stable=True)[: np.count_nonzero(sizes)]]
    return Tokenizer(tokenizer.arrays | {"centroids": centroids})


def with_doubts(tokenizer: Tokenizer, known: Tokenized, held_out: Tokenized) -> Tokenizer:
    """With all that `novelty` needs."""
    categories = tokenizer.categories(known)
    members = [categories == category for category in range(len(tokenizer.arrays["centroids"]))]
    means, whitening = _shapes(known.features, members, PRIOR_ROWS)
    arrays = tokenizer.arrays | {
        "means": means,
        "misses": _spreads(known.features - known.reconstruction, members, PRIOR_ROWS),
        "whitening": whitening,
    }
    doubts = Tokenizer(arrays).doubts(held_out)
    return Tokenizer(arrays | {"usual_doubts": _usual(doubts, tokenizer.categories(held_out), len(members))})


def observer_of(
    tokenizer: Tokenizer, reader: Reader, known: Tokenized, readings: Floats, training: Ints, held_out: Ints
) -> Observer:
    """From the tokens and the readings of all true recordings."""
    features = known.features[training]
    arrays = {"axes": np.linalg.eigh(features.T @ features)[1][:, -COMPONENTS:]}
    numbers = Observer(tokenizer, reader, arrays).data(known, readings)[:, :-1]
    room = np.ptp(numbers, axis=0)
    arrays["bounds"] = np.stack([numbers.min(0) - room, numbers.max(0) + room])
    categories = tokenizer.categories(known)
    misfits, scores = reader.evidence(readings[training])
    members = [categories[training] == category for category in range(len(tokenizer.arrays["centroids"]))]
    arrays["means"], arrays["whitening"] = _shapes(misfits, members, ROWS_A_MISFIT * misfits.shape[1])
    arrays["score_means"] = np.array([scores[own].sum(0) / (own.sum() + ROWS_A_SCORE) for own in members])
    arrays["score_spreads"] = _spreads(scores - arrays["score_means"][categories[training]], members, ROWS_A_SCORE)
    doubts = Observer(tokenizer, reader, arrays).doubts(categories[held_out], readings[held_out])
    usual = _usual(doubts, categories[held_out], len(members))
    # The scores are each category's own already, and a quantile of its few rows would only blur them.
    usual[:, 1] = max(np.quantile(doubts[:, 1], USUAL), FINEST)
    return Observer(tokenizer, reader, arrays | {"usual": usual})


def _spreads(offsets: Floats, members: Sequence[Bools], prior_rows: float) -> Floats:
    """Each category's root mean squares."""
    squares = np.square(offsets)
    means = [(squares[own].sum(0) + prior_rows * squares.mean(0)) / (own.sum() + prior_rows) for own in members]
    return np.asarray(np.sqrt(np.array(means) + FINEST**2))


def _shapes(rows: Floats, members: Sequence[Bools], prior_rows: float) -> tuple[Floats, Floats]:
    """Each category's mean, and the matrix that whitens its rows."""
    means = np.array([rows[own].mean(0) for own in members])
    offsets = rows - means[np.argmax(members, 0)]
    pooled = offsets.T @ offsets / len(offsets)
    whitening = []
    for own in members:
        variances, axes = np.linalg.eigh(
            (offsets[own].T @ offsets[own] + prior_rows * pooled) / (own.sum() + prior_rows)
        )
        whitening.append(axes / np.sqrt(np.maximum(variances, 0) + FINEST**2))
    return means, np.array(whitening)


def _usual(doubts: Floats, categories: Ints, count: int) -> Floats:
    groups = [doubts[categories == category] for category in range(count)]
    return np.maximum(
        [np.quantile(own if len(own) >= FEWEST_MEMBERS else doubts, USUAL, axis=0) for own in groups], FINEST
    )


def threshold_of(novelty: Floats, share: float = REFUSED) -> float:
    """Of held-out true trajectories: the conformal bound that this share of further ones will pass."""
    rank = math.ceil((1 - share) * (len(novelty) + 1))
    return float(np.sort(novelty)[min(rank, len(novelty)) - 1])
