"""A context on a server, and the exchanges that ask about it. The sync and async posteriors wrap this."""

from __future__ import annotations

import inspect
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypedDict, TypeVar
from urllib.parse import quote

import msgspec

from amortix.client.exchange import Exchange, Run, ask
from amortix.client.frames import Order, by_column, check_settings, column_order, in_order
from amortix.client.refusals import by_name
from amortix.client.results import USUAL_LEVELS, Draws, LogProb, Origin, Prediction, Summary, as_level
from amortix.client.results.estimates import summary_levels
from amortix.client.suggestions import Suggestions
from amortix.client.tokens import Given, to_queries, to_tokens
from amortix.spec import wire
from amortix.spec.arrays import whole
from amortix.spec.cards import Card
from amortix.spec.errors import (
    AmortixWarning,
    AtBoundWarning,
    ConflictWarning,
    ContextExpired,
    PoorFitWarning,
    Unavailable,
)

Reply = TypeVar("Reply", bound=wire.Answer)
Names = Sequence[str | Mapping[str, Any]]

# The server cannot store or fetch contexts, but answers when the tokens come with the question.
NO_STORE = ("redis_down", "redis_full")
# How long to send them so before trying the store again, which can take 2 s to fail.
INLINE_SECONDS = 10.0

_MUTED = ContextVar("muted", default=False)
_WARNINGS = {
    "poor_fit": PoorFitWarning,
    "untrusted_prior": PoorFitWarning,
    "at_bound": AtBoundWarning,
    "near_failures": AtBoundWarning,
    "conflict": ConflictWarning,
}


class Domain(TypedDict, total=False):
    """The bounds and the goal that some models take as part of their context."""

    bounds: list[tuple[float, float]]
    goal: str


def model_path(reference: str) -> str:
    return f"/v1/models/{quote(reference, safe='@')}"


def get_card(reference: str) -> Exchange[Card]:
    return ask("GET", model_path(reference), Card)


def condition(
    card: Card, given: Given, named: Mapping[str, Any], domain: Domain, earlier: Conditioned | None = None
) -> Exchange[Conditioned]:
    """Observations join the `earlier` ones, and a latent's or a setting's token replaces its earlier one."""
    given, named = by_column(card, given, named)
    before = earlier.tokens if earlier else []
    has_order = any(token.x is not None for token in before)
    order = earlier.order if earlier and has_order else column_order(card, given, named)
    added = to_tokens(card, *in_order((given, named), order))
    named_anew = {name for token in added for name in token.names} if before else set()
    replaced = named_anew & {v.name for v in card.parameters}
    tokens = [token for token in before if not replaced.issuperset(token.names)] + added
    with by_name("context", tokens) if given is None or isinstance(given, Mapping) else nullcontext():
        state = yield from store_context(card, tokens, domain, order)
    state.keep(earlier.lasting if earlier else [])
    return state


def store_context(card: Card, tokens: list[wire.Token], domain: Domain, order: Order = ()) -> Exchange[Conditioned]:
    try:
        reply = yield from _post_context(card, tokens, domain, store=True)
    except Unavailable as error:
        if error.code not in NO_STORE:
            raise
        reply = yield from _post_context(card, tokens, domain, store=False)
    warn(reply.warnings)
    return Conditioned(card, tokens, domain, reply, order)


class Conditioned:
    """It keeps its tokens, so that it can send them again, and its model's version, so that answers agree."""

    def __init__(
        self, card: Card, tokens: list[wire.Token], domain: Domain, reply: wire.ConditionReply, order: Order = ()
    ) -> None:
        self.card = card
        self.tokens = tokens
        self.domain = domain
        self.reply = reply
        self.order = order
        self.lasting: list[wire.Notice] = []
        self._latents = [variable.name for variable in card.latents]
        self._inline_until = 0.0 if reply.context_id else time.monotonic() + INLINE_SECONDS

    def keep(self, notices: list[wire.Notice]) -> None:
        """Warnings about how the tokens were made. The server cannot know them, so each answer gets them here."""
        self.lasting += notices
        self.reply.warnings += notices

    def queries(self, names: Names, located: Mapping[str, Any]) -> list[wire.Query]:
        """Of all latents, unless there are `names`."""
        check_settings(self.card, self.tokens, *names, located)
        return to_queries(self.card, in_order(tuple(names), self.order) or self._latents, in_order(located, self.order))

    def summary(self, level: float) -> Exchange[Summary]:
        levels = summary_levels(level)
        if not self._latents:
            return Summary(Prediction(self.reply, [], levels, Origin(self.card)), level, [])
        request = wire.PredictRequest(queries=self.queries((), {}), quantiles=levels, uninformed=True)
        reply = yield from self.ask("predict", request, wire.PredictReply)
        return Summary(Prediction(reply, reply.predictions, levels, Origin(self.card)), level, reply.uninformed or [])

    def predict(
        self, names: Names, located: Mapping[str, Any], quantiles: Sequence[float], run: Run | None = None
    ) -> Exchange[Prediction]:
        """With `run`, the prediction can fetch other quantiles, and draws, later."""
        queries = self.queries([*names, located] if located else names, {})
        asked = quantiles if isinstance(quantiles, Iterable) else [quantiles]
        levels = list(dict.fromkeys([*USUAL_LEVELS, *(as_level(level, "quantiles") for level in asked)]))
        return self.marginals(queries, levels, run)

    def marginals(self, queries: list[wire.Query], levels: list[float], run: Run | None = None) -> Exchange[Prediction]:
        request = wire.PredictRequest(queries=queries, quantiles=levels)
        with by_name("queries", queries):
            reply = yield from self.ask("predict", request, wire.PredictReply)
        if run is None:
            return Prediction(reply, reply.predictions, levels, Origin(self.card, self.tokens))
        origin = Origin(
            self.card,
            self.tokens,
            lambda *again: run(self.marginals(*again)),
            lambda *asked: run(self.draws(*asked)),
        )
        return Prediction(reply, reply.predictions, levels, origin)

    def sample(self, n: int, names: Names, located: Mapping[str, Any], seed: int | None) -> Exchange[Draws]:
        return self.draws(self.queries(names, located), n, seed)

    def draws(self, queries: list[wire.Query], n: int, seed: int | None) -> Exchange[Draws]:
        request = sample_request(queries, n, seed)
        with by_name("queries", queries):
            return Draws(self.card, queries, (yield from self.ask("sample", request, wire.SampleReply)), self.tokens)

    def log_prob(self, given: Given, named: Mapping[str, Any]) -> Exchange[LogProb]:
        check_settings(self.card, self.tokens, given)
        given, named = by_column(self.card, given, named, settings=False)
        request = wire.LogProbRequest(targets=to_tokens(self.card, *in_order((given, named), self.order)))
        with by_name("targets", request.targets) if given is None or isinstance(given, Mapping) else nullcontext():
            return LogProb((yield from self.ask("log_prob", request, wire.LogProbReply)))

    def suggest(self, request: wire.SuggestRequest) -> Exchange[Suggestions]:
        return Suggestions(self.card, (yield from self.ask("suggest", request, wire.SuggestReply)))

    def ask(self, route: str, request: wire.ContextRequest, kind: type[Reply], quiet: bool = False) -> Exchange[Reply]:
        path = f"{model_path(self.card.reference)}/{route}"
        reply = yield from self._ask_by_id(path, request, kind)
        if reply is None:  # Inline tokens work on whichever replica gets them.
            domain = {field: value for field, value in self.domain.items() if getattr(request, field) is None}
            reply = yield from ask("POST", path, kind, msgspec.structs.replace(request, context=self.tokens, **domain))
        reply.warnings += self.lasting
        if not quiet:
            self.warn_of(reply.warnings)
        return reply

    def _ask_by_id(self, path: str, request: wire.ContextRequest, kind: type[Reply]) -> Exchange[Reply | None]:
        """None if the server does not have the context. It is then stored again for next time, if it can be."""
        if time.monotonic() < self._inline_until:
            return None
        try:
            with suppress(ContextExpired):
                if context_id := self.reply.context_id:
                    body = msgspec.structs.replace(request, context_id=context_id)
                    return (yield from ask("POST", path, kind, body, NO_STORE))
            yield from self.store_again()
        except Unavailable as error:
            if error.code not in NO_STORE:
                raise
            self._inline_until = time.monotonic() + INLINE_SECONDS
        return None

    def store_again(self) -> Exchange[None]:
        stored = yield from _post_context(self.card, self.tokens, self.domain, store=True)
        stored.warnings += self.lasting
        self.reply = stored

    def warn_of(self, notices: Sequence[wire.Notice]) -> None:
        warn([notice for notice in notices if notice.code in _WARNINGS or notice not in self.reply.warnings])


def sample_request(queries: list[wire.Query], n: int, seed: int | None) -> wire.SampleRequest:
    return wire.SampleRequest(queries=queries, n=whole(n, "n"), seed=wire.as_seed(seed))


@contextmanager
def muted() -> Iterator[None]:
    """For a caller that tells the warnings itself. It holds for this thread or task alone."""
    before = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(before)


def warn(notices: Sequence[wire.Notice]) -> None:
    """Blamed on the user's own line, wherever that is."""
    if _MUTED.get():
        return
    frame = inspect.currentframe()
    level = 1
    while notices and frame and str(frame.f_globals.get("__package__")).partition(".")[0] == "amortix":
        frame = frame.f_back
        level += 1
    for notice in notices:
        warnings.warn(_WARNINGS.get(notice.code, AmortixWarning)(notice.message, notice.code), stacklevel=level)


def _post_context(card: Card, tokens: list[wire.Token], domain: Domain, store: bool) -> Exchange[wire.ConditionReply]:
    request = wire.ConditionRequest(context=tokens, store=store, **domain)
    return ask("POST", f"{model_path(card.reference)}/condition", wire.ConditionReply, request, NO_STORE)
