"""What the routes do, without HTTP: check a request, queue it, and put the reply together."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec import UNSET

from amortix.spec import wire
from amortix.spec.cards import Card
from amortix.spec.errors import ContextExpired, InvalidInput
from amortix_model import plugins
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.pairing import check_network_can_read
from amortix_model.encoding.scaling import Range
from amortix_model.inference import joint, predict, suggest
from amortix_model.inference.information import uninformed
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.search import Chosen, Search, read_search
from amortix_model.loading import load_model
from amortix_model.runtime.base import Steps
from amortix_model.runtime.gpus import choose_device
from amortix_service.engine import work
from amortix_service.engine.catalog import Catalog, Loader, ModelRegistry
from amortix_service.engine.contexts import ContextStore, MemoryContexts, Stored, vocabulary
from amortix_service.engine.dependencies import Dependency
from amortix_service.engine.engine import Engine, outcome_of
from amortix_service.engine.verdicts import checked, verdict, within
from amortix_service.settings import Settings

# About how many numbers a search for suggestions holds, beside its candidates.
SEARCH_VALUES = 10_000


class Extension(Protocol):
    """An application's part of a running service."""

    def described(self, card: Card) -> Card:
        """The card as this server shows it."""

    async def sample(
        self, model: Model, context: Context, points: Floats, request: wire.SampleRequest, seed: int
    ) -> wire.SampleReply | None:
        """None for draws that are not its own."""

    def close(self) -> None: ...


class Service:
    """`owner` identifies the caller, whose stored contexts are theirs alone."""

    def __init__(self, settings: Settings) -> None:
        if settings.triton and settings.device not in ("auto", "cpu"):
            raise InvalidInput("with Triton the passes run there; leave the device out", "device")
        self.settings = settings
        self.limits = settings.limits
        self.device = choose_device("cpu" if settings.triton else settings.device)
        self.dependencies: list[Dependency] = []
        self.contexts, load = self._context_store(), self._loader()
        self.engine = Engine(settings.cache_bytes, settings.max_queue)
        self.catalog = Catalog(ModelRegistry(settings.models), self.engine, load)
        self.extensions: dict[str, Extension] = {
            name: make(self) for name, make in plugins.load_all("extensions").items()
        }

    def described(self, card: Card) -> Card:
        for extension in self.extensions.values():
            card = extension.described(card)
        return card

    def close(self) -> None:
        """Finish what was accepted, then stop."""
        for extension in self.extensions.values():
            extension.close()
        self.engine.close()

    async def condition(self, reference: str, request: wire.ConditionRequest, owner: str) -> wire.ConditionReply:
        model, context = await self.resolve(reference, request, owner)
        encoded, _ = await outcome_of(self.engine.encoded(model, context))
        if not request.store:
            return wire.ConditionReply(context_id="", expires_in=0, **verdict(model, context, encoded))
        stored = Stored(model.reference, owner, context, vocabulary(model))
        await self.contexts.put(stored)
        seconds = self.settings.context_seconds
        return wire.ConditionReply(context_id=stored.id, expires_in=seconds, **verdict(model, context, encoded))

    async def predict(self, reference: str, request: wire.PredictRequest, owner: str) -> wire.PredictReply:
        queries = request.queries
        levels = request.quantiles or ()
        limits = self.limits
        within(len(queries), limits.queries, "queries", "queries")
        within(len(levels), limits.quantiles, "quantiles", "quantiles")
        densities = [len(query.at) for query in queries if query.at]
        within(max(densities, default=0), limits.at_values, "values in one query's at", "queries")
        values = len(queries) * (2 + len(levels)) + sum(densities)
        within(values, limits.values, "quantiles and densities in all", "queries")
        model, context = await self.resolve(reference, request, owner)
        check_network_can_read(model.layout, context)
        read = partial(predict.Question.read, model, context, queries, levels, request.uninformed)
        question = await checked(self.engine, read, len(queries) + values // work.NUMBERS_A_TOKEN)
        tokens = sum(question.costs()) * work.averaged(model, context, question.points)
        each = work.of_tokens(model, context, tokens / len(queries))
        cost = work.limited(len(queries), each, limits.work, "queries", "queries")
        if tokens <= predict.PIECE:
            future = self.engine.batched(model, context, predict.predict, question, int(tokens), cost, question.points)
        else:
            start = partial(predict.predict_in_pieces, model, question=question)
            future = self.engine.stepped(model, context, start, values, cost)
        encoded, marginals = await outcome_of(future)
        names = uninformed(model.card, marginals) if request.uninformed else UNSET
        return wire.PredictReply(predictions=marginals, uninformed=names, **verdict(model, context, encoded))

    async def sample(self, reference: str, request: wire.SampleRequest, owner: str) -> wire.SampleReply:
        values = request.n * len(request.queries)
        within(len(request.queries), self.limits.queries, "queries", "queries")
        within(request.n, self.limits.draws, "draws", "n")
        within(values, self.limits.values, "values (draws times queries)", "n")
        model, context = await self.resolve(reference, request, owner)
        read = partial(model.reader.queries, request.queries, context)
        points = await checked(self.engine, read, len(request.queries))
        joint.check_joint_size(model, points, "queries")
        seed = wire.some_seed(request.seed)
        for extension in self.extensions.values():
            if reply := await extension.sample(model, context, points, request, seed):
                return reply
        check_network_can_read(model.layout, context)
        cost = work.limited(request.n, work.of_draw(model, context, points), self.limits.work, "draws", "n")

        def draw(encoded: Encoded) -> Steps[list[Any]]:
            draws = yield from joint.sample(model, encoded, points, request.n, seed)
            return (yield from joint.as_columns(model.layout, points, draws))

        encoded, columns = await outcome_of(self.engine.stepped(model, context, draw, values, cost))
        return wire.SampleReply(draws=columns, seed=seed, **verdict(model, context, encoded))

    async def log_prob(self, reference: str, request: wire.LogProbRequest, owner: str) -> wire.LogProbReply:
        within(len(request.targets), self.limits.tokens, "targets", "targets")
        model, context = await self.resolve(reference, request, owner)
        check_network_can_read(model.layout, context)
        read = partial(model.reader.targets, request.targets, context)
        points = await checked(self.engine, read, work.of_reading(request.targets))
        joint.check_joint_size(model, points, "targets")
        each = work.of_tokens(model, context, 3 * work.averaged(model, context, points, jointly=True))
        cost = work.limited(len(points), each, self.limits.work, "targets", "targets")
        future = self.engine.batched(model, context, joint.log_prob, points, 3 * len(points), cost, points)
        encoded, (together, singly) = await outcome_of(future)
        whole, *marginals = predict.nullable(np.r_[together, singly])
        return wire.LogProbReply(joint=whole, marginals=marginals, **verdict(model, context, encoded))

    async def suggest(self, reference: str, request: wire.SuggestRequest, owner: str) -> wire.SuggestReply:
        within(len(request.candidates or ()), self.limits.queries, "candidates", "candidates")
        within(len(request.targets or ()), self.limits.queries, "targets", "targets")
        within(len(request.pending), self.limits.tokens, "pending points", "pending")
        model, context = await self.resolve(reference, request, owner)
        check_network_can_read(model.layout, context)
        places = len(request.candidates or ()) + len(request.targets or ()) + len(request.pending)

        def plan() -> tuple[Search, Callable[[Encoded], Steps[Chosen]]]:
            search = read_search(model, context, request, wire.some_seed(request.seed))
            return search, suggest.plan(model, context, search)

        search, start = await checked(self.engine, plan, places)
        each = work.of_tokens(model, context, work.SUGGESTION_TOKENS + places)
        cost = work.limited(search.n, each, self.limits.work, "suggestions", "n")
        encoded, chosen = await outcome_of(self.engine.stepped(model, context, start, places + SEARCH_VALUES, cost))
        suggestions = suggest.as_suggestions(model, search, chosen)
        told = verdict(model, context, encoded)
        return wire.SuggestReply(suggestions=suggestions, method=chosen.method, seed=search.seed, **told)

    async def forget(self, context_id: str, owner: str) -> None:
        if not await self.contexts.delete(context_id, owner):
            raise ContextExpired("there is no such context; it may have expired", "context_id")

    async def resolve(self, reference: str, request: wire.ContextRequest, owner: str) -> tuple[Model, Context]:
        """A stored context keeps the version that it was made with."""
        tokens = request.context or ()
        within(len(tokens), self.limits.tokens, "tokens", "context")
        if not self.settings.triton:  # The event loop must never wait for another machine.
            await self.engine.arrive()
        if request.context_id is None:
            model = await self.catalog.model(reference)
            read = partial(model.reader.context, tokens, None, *_domain(model, request))
            return model, await checked(self.engine, read, work.of_reading(tokens))
        stored = await self.contexts.get(request.context_id, owner)
        if stored is None:
            raise ContextExpired("this context has expired or never existed; send its tokens again", "context_id")
        if reference not in (stored.model, stored.model.partition("@")[0]):
            raise InvalidInput(f"this context belongs to {stored.model}; ask that model", "context_id")
        model = await self.catalog.model(stored.model)
        if stored.vocabulary != vocabulary(model):
            raise ContextExpired(f"{stored.model} was replaced by another model; send the tokens again", "context_id")
        if not tokens and request.bounds is None and request.goal is None:
            return model, stored.context
        read = partial(model.reader.context, tokens, stored.context, *_domain(model, request))
        return model, await checked(self.engine, read, work.of_reading(tokens))

    def _context_store(self) -> ContextStore:
        settings = self.settings
        # Equal shares, so that no key can push out another's contexts.
        share = settings.context_bytes // max(1, settings.access.key_count)
        if not settings.redis:
            return MemoryContexts(settings.context_seconds, share)
        from amortix_service.engine.redis_contexts import RedisContexts

        store = RedisContexts(settings.redis, settings.context_seconds, share)
        self.dependencies.append(store.dependency)
        return store

    def _loader(self) -> Loader:
        if not self.settings.triton:
            return partial(load_model, device=self.device)
        from amortix_service.triton.client import Triton

        triton = Triton(self.settings.triton)
        self.dependencies.append(triton.dependency)
        return triton.load_model


def _domain(model: Model, request: wire.ContextRequest) -> tuple[list[Range] | None, wire.Goal | None]:
    """The bounds and goal that belong to the context, and not only to a request for suggestions."""
    if not isinstance(request, wire.SuggestRequest):
        return request.bounds, request.goal
    if not model.codec.scaler.takes_domain:
        return None, None
    return request.bounds, request.goal if request.goal in ("minimize", "maximize") else None
