"""What a tokenizer learns besides its weights: the features' scales, categories of behaviour, and what is unusual."""

from __future__ import annotations

import math

import numpy as np
from scipy.cluster import hierarchy

from amortix.schema import Floats
from amortix_model.fields.tokenizer import Tokenized, Tokenizer
from amortix_model.inference.fit import ALARM_LEVEL

# A feature that never varies is scaled by this share of its own size, so that rounding is no surprise.
STEADY = 1e-4
MOST_CLUSTERED = 4000
# A category's usual misses lean towards those of all categories as much as so many rows would, and have a floor.
PRIOR_ROWS, SMALLEST_MISS = 3, 1e-3


def scales_of(features: Floats) -> dict[str, Floats]:
    size = np.abs(features).max(0)
    floor = STEADY * np.where(size > 0, size, size.max() or 1.0)
    return {"centre": features.mean(0), "spread": np.maximum(features.std(0), floor)}


def with_categories(tokenizer: Tokenizer, known: Tokenized, count: int) -> Tokenizer:
    """Ward's clustering of what the tokens say of behaviour. The commonest category is 0."""
    said = known.reconstruction[:MOST_CLUSTERED, tokenizer.later_features]
    labels = hierarchy.fcluster(hierarchy.ward(said), count, "maxclust")
    centroids = np.array([said[labels == label].mean(0) for label in np.unique(labels)])
    sizes = np.bincount(Tokenizer(tokenizer.arrays | {"centroids": centroids}).categories(known))
    centroids = centroids[np.argsort(-sizes, stable=True)[: np.count_nonzero(sizes)]]
    tokenizer = Tokenizer(tokenizer.arrays | {"centroids": centroids})

    member = tokenizer.categories(known) == np.arange(len(centroids))[:, None]
    squares = np.square(known.features - known.reconstruction)
    usual = (member @ squares + PRIOR_ROWS * squares.mean(0)) / (member.sum(1, keepdims=True) + PRIOR_ROWS)
    return Tokenizer(tokenizer.arrays | {"misses": np.maximum(np.sqrt(usual), SMALLEST_MISS)})


def threshold_of(novelty: Floats) -> float:
    """Of held-out true trajectories: the conformal bound that a further one passes as often as a fit check fails."""
    rank = math.ceil((1 - ALARM_LEVEL) * (len(novelty) + 1))
    return float(np.sort(novelty)[min(rank, len(novelty)) - 1])
