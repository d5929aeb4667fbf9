"""The KL from the exact posterior of a served model. The likelihood runs here, since a server runs no user's code."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.client.conditioned import model_path
from amortix.client.exchange import Exchange, ask, blocking
from amortix.client.tokens import to_tokens
from amortix.simulate.dataset import Dataset
from amortix.simulate.likelihoods import divergence_from_exact
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.arrays import NO_VALUE
from amortix.spec.cards import Card
from amortix.spec.declarations import as_declared
from amortix.spec.errors import AmortixError, InvalidInput
from amortix.spec.space import Space, place_of

CASES, FEWEST_CASES, DRAWS = 48, 8, 256
# A slow likelihood gets fewer cases.
SECONDS = 3.0
MOST_TRIES = 2000
STREAM = 24


def after_training(card: Card, subject: object) -> Exchange[Card]:
    """With the KL, if the subject has a likelihood that the training did not have. A model is not lost over that."""
    joint = card.quality and card.quality.joint
    if isinstance(subject, Simulator) and subject.log_likelihood and joint and joint.kl is None:
        with suppress(AmortixError):
            return (yield from with_divergence(card, subject))
    return card


def with_divergence(card: Card, simulator: Simulator | None) -> Exchange[Card]:
    """A copy of the card whose quality has the KL, on new simulations under the default priors."""
    if simulator is None:
        return card
    if not isinstance(simulator, Simulator) or not simulator.log_likelihood:
        raise InvalidInput("give a simulator that has a function marked with @SIMULATOR.likelihood", "simulator")
    if [v.name for v in simulator.schema.variables] != [v.name for v in card.variables]:
        raise InvalidInput(f"{simulator.name} has other variables than {card.reference}", "simulator")
    if not (card.quality and card.quality.joint) or card.focus:
        raise InvalidInput(f"for this model, use `amortix evaluate {card.reference} --task file.py:name`", "simulator")
    rng = np.random.default_rng([0, 0, STREAM])
    deadline = time.monotonic() + SECONDS
    found: list[float] = []
    while len(found) < CASES and (len(found) < FEWEST_CASES or time.monotonic() < deadline):
        request = yield from blocking(_request, card, simulator, rng)
        reply = yield from ask("POST", f"{model_path(card.reference)}/propose", wire.ProposeReply, request)
        found.append((yield from blocking(_divergence, card, simulator, reply)))
    joint = replace(card.quality.joint, kl=round(float(np.mean(found)), 4))
    return replace(card, quality=replace(card.quality, joint=joint))


def _request(card: Card, simulator: Simulator, rng: np.random.Generator) -> wire.ProposeRequest:
    """About one simulation. Where its length is open, it is any that the model takes, and mostly short."""
    outputs = len(simulator.schema.data)
    points = max(1, card.limits.max_observations // outputs) if simulator.schema.points[0] > 1 else 1
    if simulator.open_ended:
        least = max(1, -(-card.limits.min_observations // outputs))
        points = round(least * (points / least) ** rng.random())
    tries = (Dataset.of(*simulator.run(1, rng, points)) for _ in range(MOST_TRIES))
    if (made := next((each for each in tries if each.usable), None)) is None:
        raise InvalidInput(f"{MOST_TRIES} simulations in a row failed", "simulator")
    truth = list(zip(card.parameters, made.rows[0], strict=False))
    first = [place_of(v, value) for v, value in truth if v.role != "setting"]
    named: dict[str, Any] = {v.name: as_declared(v, value[None]).item() for v, value in truth if v.role == "setting"}
    for variable, [values], [x] in made.schema.series(made.rows):
        lacks = values[:points] == NO_VALUE
        column = np.where(lacks, np.array(None), as_declared(variable, np.where(lacks, 0, values[:points]))).tolist()
        if variable.trials:
            named |= {c.name: as_declared(c, x[:points, d]) for d, c in enumerate(variable.covariates)}
        named[variable.name] = (x[:points], column) if variable.covariates and not variable.trials else column
    return wire.ProposeRequest(context=to_tokens(card, None, named), n=DRAWS, seed=wire.next_seed(rng), first=first)


def _divergence(card: Card, simulator: Simulator, reply: wire.ProposeReply) -> float:
    assert simulator.log_likelihood
    score = simulator.log_likelihood.bind(card.variables, reply.observations)
    proposed = map(np.array, (reply.places, reply.log_density, reply.network_log_density))
    return divergence_from_exact(Space(card.variables, reply.beliefs), score, *proposed)
