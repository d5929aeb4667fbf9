"""ALINE's policy (Huang et al. 2025): a small head that scores candidate points from the network's final states.

It reads the network and never changes it. It runs on the CPU, whichever runner answers the model's other passes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from amortix.spec.cards import Card
from amortix.spec.errors import BadModel
from amortix_model.arrays.namespace import NUMPY, Array, Namespace
from amortix_model.arrays.passes import Parameters
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Layout, Tokens
from amortix_model.inference.model import Model
from amortix_model.loading import load_network, load_runner
from amortix_model.network.constants import HIDDEN_LOGIT
from amortix_model.network.heads import Mixture, OutputHeads
from amortix_model.network.transformer import Transformer
from amortix_model.plugins import Section
from amortix_model.runtime.chain import ChainRunner
from amortix_model.runtime.sessions import LocalGraphs
from amortix_model.store import Weights, network_weights, part_of

FORMAT_VERSION = 1
# Its part of a stored version, and its place among a model's extensions.
POLICY = "policy"
SPREAD_FEATURES = 3
PAIR_FEATURES = 6
HEADS = 4


class View(NamedTuple):
    """What the policy reads. Each array has a leading axis of rows."""

    candidates: Array  # [candidates, features]
    goal: Array
    context: Array  # [sources, states]
    is_padding: Array  # [sources]
    to_goal: Array  # [candidates, goal, PAIR_FEATURES]
    to_context: Array


# From sources and queries: the distributions, a state for each query, and one for each source.
Read = Callable[[Tokens, Tokens], Sequence[Tokens]]


class Policy:
    def __init__(self, layout: Layout, heads: OutputHeads, read: Read, weights: Mapping[str, Tokens]) -> None:
        self.layout = layout
        self.weights = weights
        self._heads = heads
        self._read = read

    def scores(self, sources: Tokens, candidates: Tokens, goal: Tokens) -> Tokens:
        """[rows, candidates]: the higher, the more a candidate should teach about the goal's tokens."""
        return np.asarray(logits(NUMPY, self.weights, self.view(sources, candidates, goal)).mean(-1))

    def view(self, sources: Tokens, candidates: Tokens, goal: Tokens) -> View:
        layout = self.layout
        queries = np.concatenate([candidates, goal], 1)
        distributions, states, context = self._read(sources, queries)
        spreads = _spreads(self._heads.numbers(distributions))
        # Final states say little of what was asked, once they hold the answer.
        which = 4 * (queries[..., col.VAR, None] == np.arange(len(layout.variables)))
        features = np.concatenate([states, spreads, which, 2 * queries[..., col.X : layout.probs]], -1, dtype="f4")
        asked = np.split(features, [candidates.shape[1]], 1)
        is_padding = (sources[..., col.STAGE] >= col.PADDING_STAGE).astype(np.float32)
        pairs = (_pairs(candidates, others, layout.x_size) for others in (goal, sources))
        return View(asked[0], asked[1], context, is_padding, *pairs)


def _reader_of(network: Transformer, frozen: Weights) -> Read:
    score = network.passes["score"]
    width = network.config.width
    outputs = {**score.outputs, "states": ("rows", "asked", width), "context": ("rows", "new", width)}
    graphs = LocalGraphs({"read": replace(score, function=partial(_read, network), outputs=outputs)}, frozen)
    return lambda sources, queries: graphs.run("read", {"sources": sources, "queries": queries})


def _read_summary(runner: ChainRunner, sources: Tokens, queries: Tokens) -> list[Tokens]:
    """Without attention, every query has the context's one summary, and a source has only its own features."""
    distributions, memories = runner.encode(sources, queries)
    width = runner.network.config.width  # A first estimate follows the states.
    summary = NUMPY.rms_norm(np.array([memory.state.summary[..., :width] for memory in memories]))
    own = sources[..., col.SPREAD :][..., :width]
    return [distributions, summary.repeat(queries.shape[1], 1), NUMPY.pad(own, width - own.shape[-1], -1)]


def _read(network: Transformer, xp: Namespace, w: Parameters, sources: Array, queries: Array) -> list[Array]:
    result = network.forward(xp, w, sources, queries)
    # The context's last states are the values that the last layer reads.
    context = xp.flatten(xp.permute(result.kept[-1], (0, 2, 1, 3)), 2)
    return [result.distributions, result.states, xp.rms_norm(context)]


def policy_shapes(layout: Layout, states: int, width: int) -> dict[str, tuple[int, ...]]:
    """What a stored policy holds."""
    asked = states + SPREAD_FEATURES + len(layout.variables) + layout.x_size
    return {
        "candidate": (asked, width),
        "candidate_bias": (width,),
        "attend": (asked, HEADS * PAIR_FEATURES),
        "attend_bias": (HEADS * PAIR_FEATURES,),
        "key": (states, HEADS),
        "value": (states, width // HEADS),
        "read": (width + HEADS * PAIR_FEATURES, width),
        "mix": (width, width),
        "goal": (asked, width),
        "goal_pair": (PAIR_FEATURES, width),
        "hidden": (width, width),
        "hidden_bias": (width,),
        "out": (width,),
        "goal_out": (asked, width),
    }


def logits(xp: Namespace, w: Parameters, view: View) -> Array:
    """[rows, candidates, goal]. A goal's reward is the mean over its tokens, and so is its logit."""
    rows, count = view.candidates.shape[:2]
    # Each candidate chooses which distances to look at, and reads the context's tokens that lie there.
    wanted = xp.reshape(view.candidates @ w["attend"] + w["attend_bias"], (rows, count, HEADS, PAIR_FEATURES))
    salience = (view.context @ w["key"]).mT + HIDDEN_LOGIT * view.is_padding[:, None]
    attention = xp.softmax(wanted @ view.to_context.mT + salience[:, None])  # [rows, candidates, heads, sources]
    values = xp.reshape(attention, (rows, count * HEADS, -1)) @ (view.context @ w["value"])
    read = xp.concat([xp.reshape(part, (rows, count, -1)) for part in (values, attention @ view.to_context)], -1)
    own = xp.silu(view.candidates @ w["candidate"] + w["candidate_bias"] + read @ w["read"]) @ w["mix"]
    both = xp.silu(own[:, :, None] + (view.goal @ w["goal"])[:, None] + view.to_goal @ w["goal_pair"])
    # What helps one latent often hinders another, so each of the goal's tokens weighs the features its own way.
    weighed = xp.silu(both @ w["hidden"] + w["hidden_bias"]) * (w["out"] + view.goal @ w["goal_out"] / 4)[:, None]
    return xp.sum(weighed, -1)


def load_policy(card: Card, frozen: Weights, policy: Weights) -> Policy:
    assert card.policy is not None
    if card.policy.format_version > FORMAT_VERSION:
        raise BadModel(f"the policy of {card.reference} has a later format; upgrade Amortix to read it")
    network = load_network(card, frozen)
    read: Read
    if isinstance(network, Transformer):
        layout = network.layout
        read = _reader_of(network, frozen)
    else:
        runner = load_runner(card, frozen)
        assert isinstance(runner, ChainRunner)
        layout = runner.layout
        read = partial(_read_summary, runner)
    wanted = policy_shapes(layout, network.config.width, card.policy.width)
    if {name: array.shape for name, array in policy.items()} != wanted:
        raise BadModel(f"the policy of {card.reference} is missing, or not of the shapes that its card describes")
    return Policy(layout, network.output_heads, read, policy)


def _attach(model: Model, weights: Weights) -> None:
    model.extensions[POLICY] = load_policy(model.card, network_weights(weights), part_of(weights, POLICY))


SECTION = Section(_attach, (POLICY,), read_with_weights=True, report="amortix_model.design.comparison:report")


def _spreads(mixture: Mixture) -> Tokens:
    """How wide each mixture is, and how unsure of its own width."""
    mean, scale = mixture.mean, mixture.scale
    weight = np.exp(mixture.log_weight)
    log_scale = np.log(scale)
    usual, centre = ((weight * part).sum(-1, keepdims=True) for part in (log_scale, mean))
    variance = (weight * (scale**2 + (mean - centre) ** 2)).sum(-1)
    doubt = np.sqrt((weight * (log_scale - usual) ** 2).sum(-1))
    return np.stack([usual[..., 0] + 2, 0.5 * np.log(variance) + 2, 4 * doubt], -1)


def _pairs(readers: Tokens, others: Tokens, x_size: int) -> Tokens:
    offsets = readers[:, :, None, col.X : col.X + x_size] - others[:, None, :, col.X : col.X + x_size]
    distance = np.sqrt((offsets**2).sum(-1))
    same_variable = readers[:, :, None, col.VAR] == others[:, None, :, col.VAR]
    features = [-0.5 * np.log(distance + 1e-3), *(2 * np.exp(-rate * distance) for rate in (3, 12, 1e3))]
    stacked = np.stack([*features, np.tanh(100 * offsets[..., 0]), same_variable], -1, dtype=np.float32)
    return stacked * others[:, None, :, col.PLACED, None]
