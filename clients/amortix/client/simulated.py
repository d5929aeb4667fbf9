"""Draws whose latents come from a model or its prior, and whose data come from the caller's own simulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from amortix.client.conditioned import Conditioned, Names, warn
from amortix.client.exchange import Exchange, blocking
from amortix.client.frames import check_settings, in_order
from amortix.client.results import Draws
from amortix.client.results.observed import observed_queries
from amortix.client.tokens import to_queries, to_tokens
from amortix.simulate.dataset_checks import as_numbers
from amortix.simulate.reruns import check_can_rerun, has_memory, rerun, rows_of
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.declarations import as_declared, listed
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable, base_name

OwnSimulator = Simulator | Callable[..., Any]


class Scenario:
    """What is asked of a simulator. It is checked here, before any latent is drawn.

    The simulator may have other outputs and further settings than the model. A latent or a setting among `located`
    is `changed` to that value. With no data asked for, the observed ones are replicated.
    """

    def __init__(self, state: Conditioned, simulator: OwnSimulator, names: Names, located: Mapping[str, Any]) -> None:
        self.state = state
        self.simulator = simulator = as_simulator(simulator, state.card)
        card = state.card
        further = [v for v in simulator.schema.parameters if v.name not in card.named]
        self.card = card_of(simulator, card, [*card.parameters, *further])
        known = {v.name for v in self.card.parameters} | {base_name(v.name) for v in self.card.parameters}
        stated = to_tokens(self.card, None, {name: value for name, value in located.items() if name in known})
        self.changed = values_of(stated, self.card, takes_priors=False)
        if lacking := [v.name for v in further if v.name not in self.changed]:
            cause = f"{simulator.name} takes this, and {card.name} has only {listed(v.name for v in card.parameters)}"
            raise InvalidInput(f"{cause}; give {lacking[0]}=...", lacking[0])
        if unused := [name for name in self.changed if name not in {v.name for v in simulator.schema.parameters}]:
            raise InvalidInput(f"{simulator.name} does not take this, so changing it would do nothing", unused[0])
        located = {name: x for name, x in located.items() if name not in known}
        self.values = values_of(state.tokens, card) | self.changed
        check_settings(
            self.card, [wire.Token(name, value=value) for name, value in self.values.items()], *names, located
        )
        latents = [v.name for v in card.latents]
        self.queries = to_queries(
            self.card, in_order(tuple(names), state.order) or latents, in_order(located, state.order)
        )
        outputs = {v.name for v in simulator.schema.data}
        self.observed = [query for query in observed_queries(card, state.tokens) if query.var in outputs]
        self.is_replicate = not any(query.var in outputs for query in self.queries)
        if self.is_replicate and not self.observed:
            first = simulator.schema.data[0]
            example = f"{first.name}=[...]" if first.covariates else repr(base_name(first.name))
            raise InvalidInput(f"say what to simulate, such as {example}", "queries")
        self.queries += self.observed * self.is_replicate
        self.asked = [query for query in self.queries if query.var in outputs]

    def sample(self, latents: Draws, is_prior: bool = False) -> Exchange[Draws]:
        is_continued = self.simulator.exact_forecast and self.observed and not (self.is_replicate or self.changed)
        series = None
        if is_continued:
            request = wire.LikelihoodRequest()
            reply = yield from self.state.ask("log_likelihood", request, wire.LikelihoodReply, quiet=True)
            series = next(each for each in reply.observations if each.var == self.asked[0].var)
        draws = yield from blocking(self._simulate, latents, series, is_prior)
        warn(draws.warnings[len(latents.warnings) :])
        return draws

    def _simulate(self, latents: Draws, series: wire.Series | None, is_prior: bool) -> Draws:
        simulator = self.simulator
        drawn, parameters = parameters_of(simulator.schema.parameters, latents, self.values)
        table = np.column_stack(list(parameters.values()))
        told: list[wire.Notice] = []
        if series and (forecast := simulator.exact_forecast):
            at = np.array([x for x, _ in rows_of(simulator.schema.covariates, self.asked)]).reshape(len(self.asked), -1)
            values = forecast.draw_seeded(series, parameters, at, latents.n, latents.seed + 1)
            values[np.isinf(values)] = np.nan
        else:
            values, told = simulated(simulator, table, self.asked, latents.seed, is_prior)
            if not self.changed and has_memory(simulator, table, self.observed, self.asked, latents.seed):
                message = (
                    f"the values of {simulator.name} depend on each other, so these are new runs with the posterior's "
                    f"latents, which do not carry on from the observed ones; declare {simulator.name}.forecast for that"
                )
                told.append(wire.Notice("not_continued", message))
        card, columns = as_columns(self.card, self.asked, values)
        data = iter(columns)
        columns = [drawn[query.var] if query.var in drawn else next(data) for query in self.queries]
        reply = replace(latents.reply, draws=columns, warnings=latents.warnings + told)
        draws = type(latents)(card, self.queries, reply, latents.tokens)
        draws.changed = dict(self.changed)
        return draws


def as_simulator(given: OwnSimulator, card: Card) -> Simulator:
    """A plain function is taken to make one draw of the model's own variables."""
    if not callable(given):
        raise InvalidInput(f"{given!r:.80} is no function; give the one that was declared with @simulator", "simulator")
    simulator = given if isinstance(given, Simulator) else Simulator(given, card.variables)
    check_can_rerun(simulator)
    return simulator


def card_of(simulator: Simulator, model: Card | None = None, parameters: Sequence[Variable] = ()) -> Card:
    """For reading a user's values, and for results. NaN is an outcome wherever the `model` knows it to be."""
    schema = simulator.schema.marking([v.name for v in model.variables if v.nan_is_outcome] if model else ())
    variables = (*(parameters or schema.parameters), *schema.data)
    return replace(model or schema.untrained_card(), variables=variables, network={"encoder": schema.encoder})


def values_of(tokens: Sequence[wire.Token], card: Card, takes_priors: bool = True) -> dict[str, Any]:
    """The settings and known latents among these."""
    names = {v.name for v in card.parameters}
    own = [token for token in tokens if token.vars or token.var in names]
    if not takes_priors and (stated := [token for token in own if token.prior or token.value is None]):
        raise InvalidInput("give one value here; a simulator has only its declared priors", stated[0].var or "context")
    return {token.var: token.value for token in own if token.prior is None}


def parameters_of(
    variables: Sequence[Variable], draws: Draws, values: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The draws with these fixed values among them; and of that, these variables as numbers."""
    drawn = dict(draws) | {name: np.full(draws.n, value) for name, value in values.items()}
    return drawn, {v.name: as_numbers(v, drawn[v.name]) for v in variables}


def simulated(
    simulator: Simulator, parameters: Floats, asked: Sequence[wire.Query], seed: int, is_prior: bool
) -> tuple[Floats, list[wire.Notice]]:
    values, failed = rerun(simulator, parameters, asked, np.random.default_rng([seed, 1]))
    if failed.all():
        raise InvalidInput(f"{simulator.name} failed in all {len(failed)} simulations", "simulator")
    which = f"{failed.sum()} of {len(failed)} simulations failed{' under the prior' * is_prior}"
    message = f"{which}; their data are NaN, and summaries are of the others"
    return values, [wire.Notice("failed_simulations", message)] * bool(failed.any())


def as_columns(card: Card, asked: Sequence[wire.Query], values: Floats) -> tuple[Card, list[Any]]:
    """As a reply has them, with a card on which the variables that got NaN can have it."""
    lacking = {query.var for query, drawn in zip(asked, values.T, strict=True) if np.isnan(drawn).any()}
    card = replace(
        card, variables=tuple(replace(v, nan_is_outcome=True) if v.name in lacking else v for v in card.variables)
    )
    columns = []
    for query, column in zip(asked, values.T, strict=True):
        variable = card.named[query.var][0]
        if variable.labels and variable.nan_is_outcome:
            columns.append(np.where(np.isnan(column), None, as_declared(variable, np.nan_to_num(column))))  # type: ignore[call-overload]
        else:
            columns.append(column if variable.nan_is_outcome else as_declared(variable, column))
    return card, columns
