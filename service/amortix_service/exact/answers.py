"""What the exact routes do, without HTTP."""

from __future__ import annotations

import logging
from asyncio import wrap_future
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from msgspec import UNSET

from amortix.exact.integrate import aim_for
from amortix.exact.target import Target
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.priors import LOG_ZERO
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.pairing import observations_of
from amortix_model.exact import predictions
from amortix_model.exact.likelihoods import Likelihoods, essence, read_option
from amortix_model.inference import joint
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.proposal import propose_from
from amortix_model.runtime.base import Steps
from amortix_model.tasks import is_shipped
from amortix_service.engine import work
from amortix_service.engine.catalog import ModelRegistry
from amortix_service.engine.verdicts import checked, verdict, within
from amortix_service.exact.executor import ExactExecutor, ExactRun
from amortix_service.exact.refiner import Refiner
from amortix_service.service import Service

T = TypeVar("T")

log = logging.getLogger(__name__)


class ExactAnswers:
    def __init__(self, service: Service) -> None:
        self.limits = service.limits
        self.engine = service.engine
        self.likelihoods = Likelihoods()
        self._adopted: list[Simulator] = []
        self.executor = ExactExecutor(service.limits.exact_seconds)
        for option in service.settings.likelihoods:
            self._install(option, service.catalog.registry)

    def adopt(self, simulator: Simulator) -> None:
        """For `amortix.local()`, whose caller's own code needs no process apart."""
        if not isinstance(simulator, Simulator) or simulator.log_likelihood is None:
            raise InvalidInput("give simulators, each with a function marked @SIMULATOR.likelihood", "likelihoods")
        self.likelihoods.install(simulator)
        self._adopted.append(simulator)

    def described(self, card: Card) -> Card:
        return self.likelihoods.marked(card)

    def close(self) -> None:
        self.executor.close()

    async def sample(
        self, model: Model, context: Context, points: Floats, request: wire.SampleRequest, seed: int
    ) -> wire.SampleReply | None:
        if request.simulate and request.given is None:
            raise InvalidInput('this is for "given" latents; refined draws use the exact forecast unasked', "simulate")
        if not request.refine:
            if request.given is None and not (request.ess or request.max_evaluations or request.search):
                return None
            return await self._sample_given(model, context, points, request, seed)
        if request.given is not None:
            raise InvalidInput("given latents leave nothing to refine; leave one of the two out", "given")
        refiner = self._refiner(model, context, request, request.n, seed, "refine")
        work.limited(request.n, work.of_draw_given(model, context, points), self.limits.work, "draws", "n")
        posterior, draws, told = await self.executor.run(partial(refiner.sample, points), refiner.is_long)

        def start(_: Encoded) -> Steps[list[Any]]:
            return joint.as_columns(model.layout, points, draws)

        cost = draws.size / work.NUMBERS_A_TOKEN
        encoded, columns = await wrap_future(self.engine.stepped(model, context, start, draws.size, cost))
        about = verdict(model, context, encoded)
        about["warnings"] += posterior.notices(refiner.aim.ess) + told
        return wire.SampleReply(draws=columns, seed=seed, **posterior.proof(), **about)

    async def evidence(self, model: Model, context: Context, request: wire.EvidenceRequest) -> wire.EvidenceReply:
        refiner = self._refiner(model, context, request, 0, wire.some_seed(request.seed), "model")
        posterior = await self.executor.run(refiner.evidence, refiner.is_long)
        encoded, _ = await wrap_future(self.engine.encoded(model, context))
        about = verdict(model, context, encoded)
        about["warnings"] += posterior.notices(refiner.aim.ess)
        return posterior.evidence(refiner.seed, **about)

    async def propose(self, model: Model, context: Context, request: wire.ProposeRequest) -> wire.ProposeReply:
        values = request.n * (len(model.layout.latents) + 1)
        seed = wire.some_seed(request.seed)
        _check_bounded(model, "model")
        within(request.n, wire.MOST_PROPOSED, "draws", "n")
        within(values, self.limits.values, "values (draws times latents)", "n")
        each = work.of_proposal(model, context, len(model.layout.latents))
        cost = work.limited(request.n, each, self.limits.work, "draws", "n")
        start: Callable[[Encoded], Steps[tuple[Any, Any, Any]]] = partial(
            propose_from, request.first, model, count=request.n, seed=seed
        )
        encoded, (places, log_density, network) = await wrap_future(
            self.engine.stepped(model, context, start, values, cost)
        )
        return wire.ProposeReply(
            places=places,
            log_density=log_density,
            network_log_density=UNSET if request.first is None else network.clip(min=LOG_ZERO),
            beliefs=context.beliefs.to_wire(model.layout),
            observations=observations_of(model.layout, context),
            seed=seed,
            **verdict(model, context, encoded),
        )

    async def log_likelihood(
        self, model: Model, context: Context, request: wire.LikelihoodRequest
    ) -> wire.LikelihoodReply:
        observations = await checked(self.engine, partial(observations_of, model.layout, context), len(context.points))
        logs: Any = []
        if request.given is not None:
            refiner = self._refiner(model, context, wire.ExactRequest(), request.n, 0, "model")
            within(request.n, self.limits.draws, "draws", "n")
            values = request.n * (len(context.points) + len(model.layout.variables))
            within(values, self.limits.values, "values (draws times observations)", "n")
            if not len(context.points):
                raise InvalidInput("there are no observations", "context")
            table = await self._read_given(model, context, request.given, request.n)
            logs = await self.executor.run(partial(refiner.pointwise, observations, table), refiner.is_long)
        encoded, _ = await wrap_future(self.engine.encoded(model, context))
        return wire.LikelihoodReply(observations=observations, log_likelihood=logs, **verdict(model, context, encoded))

    async def with_targets(
        self, model: Model, contexts: Iterable[Context], work: Callable[[ExactRun, list[Target]], T]
    ) -> T:
        """Long work of another application, which needs each context's likelihood."""
        refiners = [self._refiner(model, context, wire.ExactRequest(), 0, 0, "model") for context in contexts]
        return await self.executor.run(lambda run: work(run, [each.target(run) for each in refiners]), long=True)

    async def _sample_given(
        self, model: Model, context: Context, points: Floats, request: wire.SampleRequest, seed: int
    ) -> wire.SampleReply:
        if request.given is None or request.ess or request.max_evaluations or request.search:
            raise InvalidInput('ess, max_evaluations and search are for refined draws; add "refine": true', "refine")
        _check_bounded(model, "given")
        within(request.n * len(model.layout.variables), 2 * self.limits.values, "values (draws times variables)", "n")
        cost = work.limited(request.n, work.of_draw_given(model, context, points), self.limits.work, "draws", "n")
        table = await self._read_given(model, context, request.given, request.n)
        exact = None
        if request.simulate and (process := self.likelihoods.find(model.card)) and process.exact_forecast:
            refiner = self._refiner(model, context, request, request.n, seed, "simulate")
            exact = await self.executor.run(partial(refiner.forecast, points, table, seed), refiner.is_long)

        def draw(encoded: Encoded) -> Steps[list[Any]]:
            draws = (yield from predictions.by_network(model, encoded, points, table, seed)) if exact is None else exact
            return (yield from joint.as_columns(model.layout, points, draws))

        size = table.size + request.n * len(points)
        encoded, columns = await wrap_future(self.engine.stepped(model, context, draw, size, cost))
        about = verdict(model, context, encoded)
        about["warnings"] += predictions.caveats(model.layout, points) if exact is None else []
        return wire.SampleReply(draws=columns, seed=seed, **about)

    async def _read_given(self, model: Model, context: Context, given: dict[str, list[wire.Value]], n: int) -> Floats:
        read = partial(predictions.read_given, model, context, given, n)
        return await checked(self.engine, read, n * len(given) // work.NUMBERS_A_TOKEN)

    def _refiner(
        self, model: Model, context: Context, request: wire.ExactRequest, draws: int, seed: int, field: str
    ) -> Refiner:
        process = self.likelihoods.require(model.card, field)
        most = self.limits.evaluations
        within(request.max_evaluations or 0, most, "evaluations", "max_evaluations")
        within(request.ess or 0, most // 10, "effective draws", "ess")
        aim = aim_for(request.ess, draws)
        evaluations = request.max_evaluations or most
        runs_here = is_shipped(process) or process in self._adopted
        return Refiner(self.engine, model, context, process, runs_here, aim, evaluations, request.search, seed)

    def _install(self, option: str, registry: ModelRegistry) -> None:
        simulator, pinned = read_option(option)
        if pinned and essence(registry.card(pinned).variables) != essence(simulator.schema.variables):
            raise InvalidInput(f"{simulator.name} has other variables than {pinned}", "likelihood")
        self.likelihoods.install(simulator, pinned)
        if not pinned and not any(map(self.likelihoods.installed[0].made, registry.cards())):
            log.warning(
                "no current model was trained on %s as it is now; for one trained on its uploaded simulations, "
                "give --likelihood MODEL@VERSION=%s",
                simulator.name,
                option,
            )


def _check_bounded(model: Model, field: str) -> None:
    if any(not v.has_default_prior for v in model.card.latents):
        raise InvalidInput(f"the latents of {model.reference} have no fixed bounds, so it has no exact answers", field)
