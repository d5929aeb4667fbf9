"""Train a policy for a finished network by policy gradient, on simulated experiments.

As in ALINE, a step's reward is the gain in the mean log density of the goal's true values. A simulation knows the
outcome of every candidate, so each is tried in the buffer, and REINFORCE's gradient is summed over all the actions
instead of sampled. That needs no baseline, and stays exact when a step is replayed.
"""

from __future__ import annotations

import secrets
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch

from amortix.spec.cards import Card, PolicyCard
from amortix.spec.errors import InvalidInput, TrainingFailed
from amortix.spec.progress import Report, ignore
from amortix_model.arrays.namespace import NUMPY
from amortix_model.arrays.tensors import Torch
from amortix_model.design.comparison import compare, some_of
from amortix_model.design.config import PolicyConfig
from amortix_model.design.episodes import Episodes, log_densities, pick, take
from amortix_model.design.policy import POLICY, Policy, View, load_policy, logits, policy_shapes
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.layout import Bools, Tokens
from amortix_model.inference.model import Model
from amortix_model.network.config import NetworkConfig
from amortix_model.publishing.reevaluation import check_same_variables
from amortix_model.publishing.replacing import compared, model_of
from amortix_model.runtime.base import finish
from amortix_model.simulations.training_data import TrainingData, training_data_of
from amortix_model.store import Store, Weights, as_part, check_publishable, network_weights, release
from amortix_model.tasks import Subject
from amortix_model.training.callbacks import ProgressReport
from amortix_model.training.checkpoint import TrainState
from amortix_model.training.config import TrainConfig, to_config
from amortix_model.training.loop import Round, fit
from amortix_model.training.optimizer import clipped_step, linear_rate
from amortix_model.training.run import RunCallback, Trained

BATCH = 64
# A step is rewarded for so many latents, or predictions, at most.
GOAL_TOKENS = 6
# The weight of the policy's entropy, in nats of reward. It keeps candidates that are nearly as good in play.
TEMPERATURE = 0.03
# Each new step is followed by so many updates, on steps drawn from the latest ones.
REPLAYS = 5
REPLAY_BYTES = 2**29


@dataclass(frozen=True)
class Experience:
    """One step of a batch of episodes."""

    view: View
    rewards: Tokens  # [episodes, candidates, goal]
    offered: Bools
    counts: Bools
    predicts: bool

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.view)


class PolicyCallback(RunCallback):
    """Trains a policy once the network is finished."""

    @staticmethod
    def check(settings: PolicyConfig, training_data: TrainingData, config: TrainConfig) -> None:
        check_trainable(training_data)

    def after_evaluation(self, trained: Trained, training_data: TrainingData, report: Report) -> Trained:
        return with_policy(*trained, training_data, self.settings, report)


def add_policy(
    card: Card,
    weights: Weights,
    subject: Subject,
    settings: Mapping[str, Any],
    store: Store,
    name: str,
    report: Report = ignore,
    force: bool = False,
) -> Card:
    """Publish a model again, with the same network and a policy that learned from this subject's simulations."""
    check_publishable(store, name)
    check_same_variables(card, subject)
    if card.training is None or card.architecture != "amortix":
        raise InvalidInput(f"{card.reference} is imported; only a network that Amortix trained takes a policy", "model")
    training_data = training_data_of(subject)
    config = to_config(settings).sections().get("policy", PolicyConfig())
    told = card.training.config | {"policy": msgspec.to_builtins(config)}
    training = msgspec.structs.replace(card.training, run=secrets.token_hex(8), config=told)
    card = msgspec.structs.replace(card, name=name, training=training)
    kind = NetworkConfig.of(card).stored_as
    stored = {key: array.astype(kind) for key, array in weights.items()}
    card, arrays = with_policy(card, stored, training_data, config, report)
    return release(store, compared(store, card, arrays, training_data), arrays, force)


def check_trainable(training_data: TrainingData) -> None:
    codec = Codec(training_data.variables, {})
    if not codec.layout.covariates:
        raise InvalidInput(f"the data of {training_data.name} have no covariates, so a policy has no choice", "policy")
    if codec.layout.trials:
        raise InvalidInput("a model of trials does not choose their conditions; leave it out", "policy")
    if codec.scaler.from_context or training_data.limits.max_observations <= max(
        1, training_data.limits.min_observations
    ):
        raise InvalidInput(
            "a policy needs covariates with fixed bounds, data in fixed units, and room for a second observation; "
            "leave it out, and suggestions will use information gain",
            "policy",
        )


def with_policy(
    card: Card,
    weights: Mapping[str, np.ndarray],
    training_data: TrainingData,
    config: PolicyConfig,
    report: Report = ignore,
) -> tuple[Card, dict[str, np.ndarray]]:
    """The same network with a new policy, which its card compares with the other methods."""
    check_trainable(training_data)
    began = time.monotonic()
    network = network_weights(weights)
    limits = card.limits
    most = min(limits.max_observations - 1, max(1, limits.min_observations) + 2 * config.steps - 1)
    stated = PolicyCard(config.width, most, config.episodes, 0.0)
    card = msgspec.structs.replace(card, policy=stated)
    stored = network | as_part(POLICY, _learn(card, network, training_data, config, report))
    minutes = round((time.monotonic() - began) / 60, 2)
    comparison = compare(model_of(card, stored), training_data, config.compared, config.steps, config.seed, report)
    stated = msgspec.structs.replace(stated, minutes=minutes, comparison=comparison)
    return msgspec.structs.replace(card, policy=stated), stored


def _learn(
    card: Card, network: Mapping[str, np.ndarray], training_data: TrainingData, config: PolicyConfig, report: Report
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([config.seed, 0, 3])
    model = model_of(msgspec.structs.replace(card, policy=None), network)
    shapes = policy_shapes(model.layout, card.network["width"], config.width)
    weights = {
        name: (rng.normal(size=shape) * (0 if name.endswith("out") else shape[0] ** -0.5)).astype(np.float32)
        for name, shape in shapes.items()
    }
    # These share their memory with `weights`, so the episodes always follow the latest policy.
    parameters = {name: torch.from_numpy(array).requires_grad_() for name, array in weights.items()}
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=0.05, fused=True)
    policy = load_policy(card, {name: array.astype(np.float32) for name, array in network.items()}, weights)
    record = TrainState(total_steps=config.episodes)
    replay = deque[Experience]()
    kept = 0

    def replayed(turn: int) -> Iterator[Experience]:
        nonlocal kept
        for experience in _play(model, policy, training_data, config, turn, rng):
            replay.append(experience)
            kept += experience.size
            while kept > REPLAY_BYTES and len(replay) > 1:
                kept -= replay.popleft().size
            yield from (replay[place] for place in rng.integers(len(replay), size=REPLAYS))

    def learn(_: int, experience: Experience) -> None:
        rate = linear_rate(config.learning_rate, record.step, config.episodes)
        clipped_step(optimizer, _loss(parameters, experience, rng), rate, max_norm=0.1)

    # The budget is in episodes, and a round plays one batch of them.
    starts = range(0, config.episodes, BATCH)
    rounds = (Round(replayed(done // BATCH), min(BATCH, config.episodes - done)) for done in starts)
    fit(record, rounds, learn, [ProgressReport(report, "practising")])
    halved = {name: array.astype(np.float16) for name, array in weights.items()}
    if not all(np.isfinite(array).all() for array in halved.values()):
        raise TrainingFailed("the policy's weights are not finite; lower its learning_rate")
    return halved


def _play(
    model: Model, policy: Policy, training_data: TrainingData, config: PolicyConfig, turn: int, rng: np.random.Generator
) -> Iterator[Experience]:
    """Every other batch predicts. Half start from one point, and the rest from data that a user might bring."""
    limits = model.card.limits
    predicts = bool(turn % 2) or not model.layout.latents
    first = max(1, limits.min_observations)
    last = min(limits.max_observations, first + 2 * config.steps)
    observed = (
        first if turn % 4 < 2 else int(rng.integers(limits.min_observations, max(last - config.steps, first) + 1))
    )
    episodes = Episodes.start(model, training_data.source, BATCH, observed, predicts, limits.takes_priors, rng)
    aim = some_of(episodes.counts, rng)
    for _ in range(min(config.steps, last - observed)):
        if not episodes.is_open.any():
            return
        places, offered = pick(episodes.is_open, config.candidates, rng)
        chosen, counts = pick(episodes.counts, GOAL_TOKENS, rng)
        candidates = take(episodes.points, places)
        goal = take(episodes.goal, chosen)
        scenarios, before = episodes.encode(goal)
        asked = goal[:, None].repeat(places.shape[1], 1)
        after = log_densities(finish(scenarios.answers(candidates[:, :, None], asked)), asked)
        view = policy.view(episodes.sources, episodes.queries(candidates), episodes.queries(goal))
        halved = View(*(array.astype(np.float16) for array in view))
        yield Experience(halved, (after - before[:, None]).astype(np.float32), offered, counts, predicts)
        aimed = counts if predicts else counts & np.take_along_axis(aim, chosen, 1)
        scores = (logits(NUMPY, policy.weights, view) * _shares(aimed)).sum(-1) + rng.gumbel(size=places.shape)
        episodes = episodes.reveal(places[np.arange(BATCH), scores.argmax(1)])


def _loss(parameters: Mapping[str, torch.Tensor], experience: Experience, rng: np.random.Generator) -> torch.Tensor:
    """Each latent has a reward of its own, so a replay can aim at another subset of them."""
    shares = torch.from_numpy(_shares(experience.counts if experience.predicts else some_of(experience.counts, rng)))
    view = View(*(torch.from_numpy(array).float() for array in experience.view))
    scores: torch.Tensor = (logits(Torch(), parameters, view) * shares).sum(-1)
    log_policy = scores.masked_fill(torch.from_numpy(~experience.offered), -1e4).log_softmax(-1)
    rewards = (torch.from_numpy(experience.rewards) * shares).sum(-1)
    return -(log_policy.exp() * (rewards - TEMPERATURE * log_policy)).sum(-1).mean()


def _shares(aimed: Bools) -> Tokens:
    return np.asarray(aimed / np.maximum(aimed.sum(1, keepdims=True), 1), np.float32)[:, None]
