"""Each round trains a network on its region's simulations. Its posterior gives the next region, or it is the model."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from amortix.focus.rounds import Rounds, in_round
from amortix.focus.wire import ROUND_SHARE, Guidance, Round, tokens_for
from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.cards import FocusCard
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput, TrainingFailed
from amortix.spec.progress import Report
from amortix.spec.wire import Token
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.reader import Reader
from amortix_model.focus.guard import MOST_OUTSIDE, posterior_scores, share_outside
from amortix_model.focus.region import Region, levels_of, scores_of
from amortix_model.inference import beliefs
from amortix_model.network.config import NetworkConfig
from amortix_model.publishing.declared import ANY_SIZE
from amortix_model.publishing.defaults import suited_config
from amortix_model.publishing.plan import within_reach
from amortix_model.publishing.replacing import model_of
from amortix_model.publishing.train import card_of, describe, finish_run
from amortix_model.simulations.manifest import Manifest
from amortix_model.simulations.training_data import of_rows, origin_of
from amortix_model.training.budget import evaluation_seconds
from amortix_model.training.config import DEFAULT_MINUTES, to_config
from amortix_model.training.run import Trained

FEWEST_ROUNDS, MOST_ROUNDS = 3, 7
# A region has settled when it keeps this share of the last one's prior mass, and little of the posterior left that.
SETTLED = 0.5
DRAWS = 4000
WHOLE_SHARE = 0.9
STREAM = 32


def train_rounds(rounds: Rounds, name: str, device: str, report: Report) -> Trained:
    """All of them, where the simulator is."""
    simulator = rounds.simulator
    _checked(simulator.schema, rounds.round, rounds.settings())
    origin = Manifest.of(simulator, to_config(rounds.settings()).seed).origin
    while True:
        dataset = rounds.simulate(report)
        outcome = train_round(dataset, rounds.round, rounds.settings(), name, device, report, origin)
        if not isinstance(outcome, Guidance):
            return outcome
        rounds.follow(outcome)


def train_round(
    dataset: Dataset | DatasetFile,
    current: Round,
    settings: Mapping[str, Any],
    name: str,
    device: str,
    report: Report,
    origin: str = "",
) -> Guidance | Trained:
    began = time.monotonic()
    schema = dataset.schema
    report = in_round(report, current)
    tokens, observations = _checked(schema, current, settings)
    size = len(schema.parameters)
    region = Region(current.region) if current.region else Region.whole(size)
    rng = np.random.default_rng([to_config(settings).seed, current.number, STREAM])
    simulated = scores_of(schema.parameters, dataset.take(np.arange(len(dataset)), slice(size)), rng)
    region.check_source_of(simulated, schema.parameters, rng)

    prior = Dependence(schema.parameters)
    if schema.encoder == "fixed":
        # No context will have fewer observations than the focus.
        settings = {"whole_share": WHOLE_SHARE * (observations == schema.limits.max_observations), **settings}
    config = suited_config(dataset, True, settings)
    data = dataclasses.replace(
        within_reach(of_rows(dataset, origin or origin_of(dataset)), config),
        example=msgspec.to_builtins(tokens),
        proposal=lambda count, rng: prior.from_unit(levels_of(region.draw(count, rng))),
    )
    # Only the last round is measured, so the others train for that time too.
    unused = evaluation_seconds(config.minutes or DEFAULT_MINUTES, data.limits) if current.left else 0.0
    run = finish_run(data, config, None, device, 0, report, spent=time.monotonic() - began - unused)
    model = model_of(card_of(run, data, name), run.weights())
    [encoded] = beliefs.encode(model, [model.reader.context(tokens)])
    outside = share_outside(model, encoded, region)

    if not current.left:
        if outside > MOST_OUTSIDE:
            raise TrainingFailed(
                f"after {current.number} rounds, {outside:.0%} of the posterior lies outside the region that was "
                "simulated, so it would be cut off. Give more simulations or time, and check that the simulator can "
                "produce data like these"
            )
        card, weights = describe(run, data, name, report)
        return replace(card, focus=FocusCard(card.example, region.card, current.number, current.spent)), weights

    draws = posterior_scores(model, encoded, DRAWS)
    core = Region.around(draws, rng)
    following = core.with_strays(draws, False, rng)
    number = current.number + 1
    has_settled = number >= FEWEST_ROUNDS and following.card.mass > SETTLED * region.card.mass
    is_last = number >= MOST_ROUNDS or (has_settled and outside < MOST_OUTSIDE / 2)
    following = core.with_strays(draws, True, rng) if is_last else following
    count = current.left if is_last else max(1, int(ROUND_SHARE * current.left))
    kept, scores = following.refill(region, simulated, count, rng)
    told = Round(current.context, number, current.spent + count, current.left - count, following.card)
    return Guidance(told, np.flatnonzero(kept).tolist(), levels_of(scores).tolist(), time.monotonic() - began)


def _checked(schema: Schema, current: Round, settings: Mapping[str, Any]) -> tuple[list[Token], int]:
    """The focus as tokens, and how many observations it has. What no model would take is refused before training."""
    if sections := to_config(settings).sections():
        raise InvalidInput("this does not go with focus; leave one of the two out", min(sections))
    tokens = tokens_for(schema, current.context)
    codec = Codec(schema.variables, dict.fromkeys((v.name for v in schema.data), ANY_SIZE), NetworkConfig(rows=True))
    if not (observations := len(Reader(codec, schema.limits).context(tokens).points)):
        raise InvalidInput(f'give the data to focus on, such as {{"{schema.data[0].name}": ...}}', "focus")
    return tokens, observations
