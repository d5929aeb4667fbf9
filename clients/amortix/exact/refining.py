"""Exact answers in the SDK: from the server's likelihood, or from a function that runs here."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from amortix.client.conditioned import Conditioned, Names
from amortix.client.exchange import Exchange, Run, RunAsync
from amortix.client.replicating import PIECE_DRAWS, PIECE_VALUES
from amortix.client.results import Draws
from amortix.exact.integrate import EVALUATIONS, aim_for, integrate
from amortix.exact.results import Evidence, RefinedDraws
from amortix.exact.run import Aim
from amortix.exact.target import Target
from amortix.exact.weighted import Weighted
from amortix.simulate.likelihoods import Likelihood
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.arrays import Floats, whole
from amortix.spec.declarations import as_declared
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require
from amortix.spec.space import Space

T = TypeVar("T")
LocalLikelihood = Likelihood | Simulator | Callable[..., Any]


class Refine(Struct, frozen=True):
    """Options for an exact answer, from `Posterior.sample` or `Posterior.evidence`.

    Args:
        likelihood: It runs in this process. The default is the server's.
        ess: The run ends at so many effective draws. The default is the number of draws, kept within 1,000 to 20,000,
            and 4,000 for the evidence, whose standard error is below 1 / sqrt(ess).
        max_evaluations: The budget. The default is the server's limit, or 2,000,000 here.
        search: Look for the mass even if the network's proposal seems sound.
    Example:
        posterior.sample(500, refine=amortix.Refine(ess=2000))
    """

    likelihood: LocalLikelihood | None = None
    ess: int | None = None
    max_evaluations: int | None = None
    search: bool = False

    @staticmethod
    def of(given: Refine | LocalLikelihood | bool | None) -> Refine:
        if isinstance(given, Refine):
            return given
        return Refine(None if given is None or isinstance(given, bool | np.bool_) else given)

    def effort(self) -> dict[str, Any]:
        counts = {"ess": self.ess, "max_evaluations": self.max_evaluations}
        counts = {name: whole(count, name) for name, count in counts.items() if count is not None}
        for name, count in counts.items():
            if count is not None and count < wire.FEWEST_EFFECTIVE:
                raise InvalidInput(f"{count} is too few; use {wire.FEWEST_EFFECTIVE} or more", name)
        return {"search": bool(self.search)} | counts


@dataclass(frozen=True)
class Refining:
    """`run` carries out an exchange and waits for it. `check` raises once the caller has given up."""

    state: Conditioned
    how: Refine
    run: Run
    check: Callable[[], None] = lambda: None

    def sample(self, n: int, names: Names, located: Mapping[str, Any], seed: int | None) -> Draws:
        card = self.state.card
        n = whole(n, "n")
        seed = wire.some_seed(seed)
        queries = self.state.queries(names, located)
        request = wire.SampleRequest(queries=queries, n=n, seed=seed)
        if self.how.likelihood is None:
            request = replace(request, refine=True, **self.how.effort())
            reply = self.run(self.state.ask("sample", request, wire.SampleReply))
            return RefinedDraws(card, queries, reply, self.state.tokens)
        if n < 1:
            raise InvalidInput(f"{n} draws are too few; ask for 1 or more", "n")
        about = self._propose(1, 0)
        space = Space(card.variables, about.beliefs)
        # A bad query is refused before the likelihood has been paid for.
        trial = replace(request, n=1, given=_as_given(space, space.parameters(np.array(about.places)), slice(1)))
        self.run(self.state.ask("sample", trial, wire.SampleReply, quiet=True))
        rng = np.random.default_rng(seed)
        aim = aim_for(self.how.ess, n)
        posterior = self._integrate(about, aim, rng)
        drawn = space.parameters(posterior.draw(n, rng))
        columns = [list[Any]() for _ in queries]
        step = min(PIECE_DRAWS, PIECE_VALUES // (len(queries) + space.size))
        for start in range(0, n, step):
            given = _as_given(space, drawn, slice(start, start + step))
            piece = replace(request, n=min(step, n - start), given=given, seed=wire.next_seed(rng))
            reply = self.run(self.state.ask("sample", piece, wire.SampleReply, quiet=True))
            for column, more in zip(columns, reply.draws, strict=True):
                column.extend(more)
        told = self._warn(reply.warnings + posterior.notices(aim.ess))
        reply = replace(reply, draws=columns, seed=seed, warnings=told, **posterior.proof())
        return RefinedDraws(card, queries, reply, self.state.tokens)

    def evidence(self, seed: int | None) -> Evidence:
        seed = wire.some_seed(seed)
        if self.how.likelihood is None:
            request = wire.EvidenceRequest(seed=seed, **self.how.effort())
            return Evidence(self.run(self.state.ask("evidence", request, wire.EvidenceReply)))
        aim = aim_for(self.how.ess)
        about = self._propose(1, 0)
        posterior = self._integrate(about, aim, np.random.default_rng(seed))
        told = self._warn(about.warnings + posterior.notices(aim.ess))
        return Evidence(posterior.evidence(seed, about.model, about.fit, told))

    def _warn(self, notices: list[wire.Notice]) -> list[wire.Notice]:
        self.state.warn_of(notices)
        return notices

    def _propose(self, count: int, seed: int) -> wire.ProposeReply:
        self.check()
        request = wire.ProposeRequest(n=count, seed=seed)
        return self.run(self.state.ask("propose", request, wire.ProposeReply, quiet=True))

    def _integrate(self, about: wire.ProposeReply, aim: Aim, rng: np.random.Generator) -> Weighted:
        def propose(count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            reply = self._propose(count, wire.next_seed(rng))
            return np.array(reply.places), np.array(reply.log_density)

        likelihood = as_likelihood(self.how.likelihood)
        variables = self.state.card.variables
        effort = self.how.effort()
        require("arviz_stats", "exact")
        space = Space(variables, about.beliefs)
        score = likelihood.bind(variables, about.observations, self.check)
        observed = any(series.values for series in about.observations)
        target = Target(space, score if observed else None, effort.get("max_evaluations", EVALUATIONS), self.check)
        return integrate(target, propose, aim, rng, self.how.search)


async def off_the_loop(
    state: Conditioned,
    how: Refine,
    run: RunAsync,
    work: Callable[[Refining], T],
) -> T:
    """The arithmetic runs on a thread, and its requests on the caller's loop. Cancelling stops both."""
    loop = asyncio.get_running_loop()
    cancelled = threading.Event()
    pending = list[Any]()

    def check() -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError

    def run_there(exchange: Exchange[Any]) -> Any:
        pending[:] = [asyncio.run_coroutine_threadsafe(run(exchange), loop)]
        if cancelled.is_set():
            pending[0].cancel()
        return pending[0].result()

    try:
        return await asyncio.to_thread(work, Refining(state, how, run_there, check))
    finally:
        cancelled.set()
        for future in pending:
            future.cancel()


def _as_given(space: Space, drawn: Mapping[str, Floats], draws: slice) -> dict[str, list[wire.Value]]:
    return {v.name: as_declared(v, drawn[v.name][draws]).tolist() for v in space.latents}


def as_likelihood(given: Any) -> Likelihood:
    if not isinstance(given, Simulator):
        return given if isinstance(given, Likelihood) else Likelihood(given)
    if given.log_likelihood is None:
        raise InvalidInput(f"{given.name} states none; mark a function with @{given.name}.likelihood", "likelihood")
    return given.log_likelihood
