"""Data sets like the observed one, from the posterior or the prior, for predictive checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.client.conditioned import Conditioned, model_path, sample_request, warn
from amortix.client.exchange import Exchange, ask, blocking
from amortix.client.frames import by_column
from amortix.client.results import Draws
from amortix.client.results.observed import Observed, observed_queries
from amortix.client.results.replicates import Replicates
from amortix.client.simulated import OwnSimulator, Scenario, as_columns, card_of, simulated, values_of
from amortix.client.tokens import Given, to_tokens
from amortix.simulate.dataset_checks import as_numbers
from amortix.simulate.designs import draw_trials, grid_points, is_grid
from amortix.simulate.reruns import check_can_rerun, rows_of
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.arrays import whole
from amortix.spec.cards import Card
from amortix.spec.declarations import as_declared, covariates_of
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput

# Unless told how many, replicates have about so many values: from attention, otherwise from a server, or made here.
ATTENTION_VALUES, SERVER_VALUES, SIMULATOR_VALUES = 15_000, 150_000, 2_000_000
FEWEST, MOST = 50, 1000
# What a server's default limits take in one request.
PIECE_DRAWS, PIECE_VALUES = 10_000, 100_000
# Without data, a prior is shown at so many places, or in so many rows.
PLACES = 60


def affordable(card: Card, tokens: Sequence[wire.Token], simulator: object) -> int:
    values = max(len(observed_queries(card, tokens)), 1)
    is_dear = card.network.get("encoder", "attention") == "attention" and not card.refinable
    budget = SIMULATOR_VALUES if simulator else ATTENTION_VALUES if is_dear else SERVER_VALUES
    return int(np.clip(budget // values, FEWEST, MOST))


def prior_draws(state: Conditioned, n: int, seed: int | None) -> Exchange[Draws]:
    """Under the priors that the posterior was told."""
    queries = state.queries((), {})
    return Draws(state.card, queries, (yield from _without_data(state, sample_request(queries, n, seed))), state.tokens)


def replicates(
    state: Conditioned, latents: Draws, simulator: OwnSimulator | None, is_prior: bool
) -> Exchange[Replicates]:
    """One for each of these draws."""
    if not (observed := observed_queries(state.card, state.tokens)):
        raise InvalidInput("nothing was observed; use sample, or amortix.prior_predictive(simulator)", "context")
    if simulator:
        draws = yield from Scenario(state, simulator, (), {}).sample(latents, is_prior)
        return Replicates(draws.card, draws.queries, draws.reply, state.tokens, is_prior)
    columns = yield from _from_server(state, latents, observed)
    reply = replace(latents.reply, draws=[*latents.reply.draws, *columns])
    return (yield from blocking(Replicates, latents.card, latents.queries + observed, reply, state.tokens, is_prior))


def given_latents(state: Conditioned, latents: Draws, draws: slice) -> dict[str, list[wire.Value]]:
    known = values_of(state.tokens, state.card)
    unknown = [v.name for v in state.card.parameters if v.name not in known]
    return {name: latents[name][draws].tolist() for name in unknown}


def _from_server(state: Conditioned, latents: Draws, asked: list[wire.Query]) -> Exchange[list[Any]]:
    """Given the latents alone, or they would cling to the observed values.

    They come in pieces of as many as the model draws jointly. Each piece has whole rows, and the same latents.
    """
    card = state.card
    rows = rows_of(covariates_of(card.data), asked)
    order = sorted(range(len(asked)), key=rows.__getitem__)
    most = card.limits.max_joint
    width = most - most % len(card.data) or most
    step = min(PIECE_DRAWS, PIECE_VALUES // (width + len(card.variables)))
    rng = np.random.default_rng([latents.seed, 1])
    columns = [list[Any]() for _ in asked]
    for start in range(0, latents.n, step):
        given = given_latents(state, latents, slice(start, start + step))
        for some in (order[first : first + width] for first in range(0, len(order), width)):
            queries = [asked[i] for i in some]
            count = min(step, latents.n - start)
            seed = wire.next_seed(rng)
            request = wire.SampleRequest(queries=queries, n=count, given=given, simulate=True, seed=seed)
            for i, column in zip(some, (yield from _without_data(state, request)).draws, strict=True):
                columns[i].extend(column)
    return columns


def _without_data(state: Conditioned, request: wire.SampleRequest) -> Exchange[wire.SampleReply]:
    if least := state.card.limits.min_observations:
        raise InvalidInput(f"{state.card.name} needs {least} observations, so it cannot start afresh", "model")
    names = {v.name for v in state.card.parameters}
    tokens = [token for token in state.tokens if token.vars or token.var in names]
    path = f"{model_path(state.card.reference)}/sample"
    return ask("POST", path, wire.SampleReply, replace(request, context=tokens, **state.domain))


def prior_predictive(
    simulator: Simulator, given: Given = None, /, *, n: int | None = None, seed: int | None = None, **named: Any
) -> Replicates:
    """Draw data sets from a simulator's declared priors, to hold against your own before any training.

    Args:
        simulator: A function that was declared with `simulator`.
        given: Your data, settings and known latents, here or `named`, as for `Model.condition`. The simulations have
            the same places. Without data they cover the covariates, and settings that are not given are drawn.
        n: How many. The default is 1,000, or fewer of long tables.
        seed: The same one repeats them.
    Returns:
        The `Replicates`, to print, to plot or to convert.
    Raises:
        InvalidInput: The data do not suit the declaration.
    Example:
        print(amortix.prior_predictive(decay, level=([1, 3, 8], [3.9, 2.1, 0.4]), dose=5))
    """
    if not isinstance(simulator, Simulator):
        raise InvalidInput("give a function that was declared with @simulator", "simulator")
    check_can_rerun(simulator)
    card = card_of(simulator)
    tokens = to_tokens(card, *by_column(card, given, named))
    count = affordable(card, tokens, simulator) if n is None else whole(n, "n", 1)
    seed = wire.some_seed(seed)
    if simulator.keeps_nan:
        # Which of the observed NaN are outcomes, and so are replicated, shows only in simulations.
        card = _from_prior(simulator, card, tokens, FEWEST, seed)[0]
    card, queries, reply = _from_prior(simulator, card, tokens, count, seed)
    warn(reply.warnings)
    return Replicates(card, queries, reply, tokens, is_prior=True)


def _from_prior(
    simulator: Simulator, card: Card, tokens: Sequence[wire.Token], count: int, seed: int
) -> tuple[Card, list[wire.Query], wire.SampleReply]:
    rng = np.random.default_rng(seed)
    parameters = card.parameters
    dependence = Dependence(parameters)
    table = dependence.from_unit(rng.random((count, len(parameters))))
    known = values_of(tokens, card, takes_priors=False)
    for column, variable in enumerate(parameters):
        if variable.name in known:
            if column in dependence:
                raise InvalidInput("this has a multivariate prior, so it cannot be fixed here", variable.name)
            table[:, column] = as_numbers(variable, np.array([known[variable.name]]))
    asked = observed_queries(card, tokens) or _usual_queries(simulator, rng)
    values, told = simulated(simulator, table, asked, seed, is_prior=True)
    card, columns = as_columns(card, asked, values)
    drawn: list[Any] = [as_declared(v, column) for v, column in zip(parameters, table.T, strict=True)]
    reply = wire.SampleReply(model=card.name, fit=wire.Fit(True, 1.0), warnings=told, draws=drawn + columns, seed=seed)
    return card, [*(wire.Query(v.name) for v in parameters), *asked], reply


def _usual_queries(simulator: Simulator, rng: np.random.Generator) -> list[wire.Query]:
    schema = simulator.schema
    covariates = schema.covariates
    if len(covariates) == 1 and not schema.trials:
        x = Observed.of(next(v for v in schema.data if v.covariates), ()).grid(PLACES)[:, None]
    elif is_grid(covariates) and not schema.trials:
        x = grid_points(covariates)
    else:
        x = np.concatenate(draw_trials(covariates, 4 * PLACES, 1, rng)) if covariates else np.zeros((PLACES, 0))
    columns = [as_declared(c, column).tolist() for c, column in zip(covariates, x.T, strict=True)]
    places: list[Any] = list(map(list, zip(*columns, strict=True))) if len(columns) > 1 else next(iter(columns), [])
    return [
        wire.Query(v.name, place)
        for v in schema.data
        for place in (places if v.covariates else [None] * (1 if v.repeats == 1 else PLACES))
    ]
