"""Initial weights for a shipped task, carried over from one of its versions to a network that may read more."""

from __future__ import annotations

import numpy as np

from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix_model.arrays.namespace import NUMPY
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.layout import Floats
from amortix_model.loading import load_network
from amortix_model.network.constants import SKIP_LAYERS
from amortix_model.network.transformer import Transformer
from amortix_model.simulations.training_data import TrainingData
from amortix_model.store import SHIPPED_FOLDER, Store
from amortix_model.training.batches import Batches
from amortix_model.training.config import TrainConfig

# Inputs are matched on so many rows.
ROWS = 256
RIDGE = 1e-6
SHARED_SIZES = ("width", "heads", "hidden", "components")


def starting_card(training_data: TrainingData, config: TrainConfig) -> Card:
    """That of the version `config.start_from`, if a run can start from it."""
    store = Store(SHIPPED_FOLDER)
    name = training_data.name
    if not training_data.task or str(config.start_from) not in store.versions(name):
        raise InvalidInput(f"{name} has no shipped version {config.start_from}; leave this out", "start_from")
    card = store.card(name, str(config.start_from))
    if [(v.name, v.covariates) for v in card.variables] != [(v.name, v.covariates) for v in training_data.variables]:
        raise InvalidInput(f"{card.reference} has other variables than the task has now", "start_from")
    for size in SHARED_SIZES:
        if card.network[size] != getattr(config.network, size):
            raise InvalidInput(f"{card.reference} has {card.network[size]}; use the same", f"network.{size}")
    return card


def carried_over(card: Card, new: Transformer, batches: Batches) -> dict[str, Floats]:
    """Those of the new network's weights that make it answer as the version does. Its new inputs count for nothing."""
    stored = Store(SHIPPED_FOLDER).weights(card.name, card.version)
    old = load_network(card, stored)
    assert isinstance(old, Transformer)
    # Links are numbered on from the layers.
    moved = () if old.config.layers == new.config.layers else range(min(old.config.layers, new.config.layers), 99)
    weights = {
        name: stored[name].astype(np.float64)
        for name in old.weights.keys() & new.weights.keys()
        if not name.startswith(tuple(f"blocks.{layer}." for layer in moved))
    }
    codec = Codec(card.variables, card.scaling, old.config)
    before = _inputs(old, Batches(batches.source, codec, batches.limits, batches.config))
    after = _inputs(new, batches)
    gram = after.T @ after + RIDGE * len(after) * np.eye(after.shape[1])
    weights["embedding.expand.weight"] = weights["embedding.expand.weight"] @ np.linalg.solve(gram, after.T @ before).T
    for name, weight in weights.items():
        if name.endswith(".distance"):
            weights[name] = _resized(weight, new.pair_features - 1)
        elif name.startswith("head.out."):
            weights[name] = _with_gates(weight, old, new)
    return weights


def _inputs(network: Transformer, batches: Batches) -> Floats:
    """[tokens, features]: what its embedding reads of some rows, which are the same whatever the codec."""
    (sources, queries, _), _ = batches.build(ROWS, batches.lengths[0], np.random.default_rng(0))
    tokens = np.concatenate([sources, queries], 1)
    parts = [network.nearby(NUMPY, tokens, sources, 0), *network.embedding.features(NUMPY, tokens)]
    return np.concatenate(parts, -1).reshape(tokens[..., 0].size, -1).astype(np.float64)


def _with_gates(weight: Floats, old: Transformer, new: Transformer) -> Floats:
    """The head's last weight or bias. A mean draws on attention's averages as before, and on no new value."""
    *mixture, gates, labels = np.split(weight, np.cumsum(old.readout.sizes)[:-1])
    count = old.config.components
    gates = gates.reshape(count, old.readout.gates[1], -1)
    averages, nearest = np.split(gates, [gates.shape[1] - old.carried], 1)
    averages = _resized(averages.reshape(count * SKIP_LAYERS, old.channels, -1), new.channels)
    nearest = _resized(nearest * (old.carried == new.carried), new.carried)
    gates = np.concatenate([averages.reshape(count, -1, gates.shape[2]), nearest], 1)
    return np.concatenate([*mixture, gates.reshape(-1, *weight.shape[1:]), labels])


def _resized(array: Floats, size: int) -> Floats:
    """Cut, or filled up with zeros, along its second axis."""
    resized = np.zeros((len(array), size, *array.shape[2:]))
    resized[:, : array.shape[1]] = array[:, :size]
    return resized
