"""Data sets that belong to one group, for the sync and the async client."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Mapping
from contextlib import suppress
from typing import Any, Self

import msgspec

from amortix.client.conditioned import NO_STORE, Conditioned, model_path, warn
from amortix.client.exchange import Exchange, Run, RunAsync, ask, blocking
from amortix.client.many import Posteriors
from amortix.client.tokens import find_variables
from amortix.client.twins import documented_as
from amortix.groups.draws import GroupDraws, GroupSummary
from amortix.groups.wire import Across, PoolReply, PoolRequest
from amortix.spec.arrays import whole
from amortix.spec.errors import ContextExpired, InvalidInput, TooLarge, Unavailable
from amortix.spec.wire import ContextRequest, as_seed

# A summary and a figure are of so many draws.
SUMMARIZED = 2000


class _Group:
    def __init__(
        self,
        posteriors: Posteriors[Any],
        states: Mapping[Hashable, Conditioned],
        across: Mapping[str, Any],
        strict: bool,
        refine: bool,
    ) -> None:
        if len(set(map(str, states))) != len(states):
            raise InvalidInput("two data sets' names read the same; rename one", "data_sets")
        self._posteriors = posteriors
        self._states = states
        self._options = {"strict": bool(strict), "refine": bool(refine)}
        self._summarized: GroupDraws | None = None
        self.card = next(iter(states.values())).card
        self.across = dict(across)
        if not across:
            raise InvalidInput("name the latents to pool, as in pool(drift=amortix.Across())", "across")
        for name, each in across.items():
            find_variables(self.card, name)
            if not isinstance(each, Across):
                raise InvalidInput("give amortix.Across(mean=..., sd=...)", name)

    def _sample(self, n: int, seed: int | None) -> Exchange[GroupDraws]:
        seed = as_seed(seed)
        request = PoolRequest(data_sets={}, across=self.across, n=whole(n, "n"), seed=seed, **self._options)
        reply = yield from self._ask_by_id(request)
        try:
            reply = reply or (yield from self._ask(request, by_id=False))
        except TooLarge:
            cause = "the server has no room to store these data sets, and they are too long to send at once"
            raise TooLarge(f"{cause}; pool fewer, or use a server with a larger --context-mb", "data_sets") from None
        # Conditioning has given its own warnings already.
        told = {notice.code: notice for notice in self._posteriors.warnings}
        warn([notice for notice in reply.warnings if notice.code not in told or notice.code == "poor_fit"])
        reply.warnings += [told["skipped"]] if "skipped" in told else []
        logs = [v.name for name, each in self.across.items() if each.log for v in find_variables(self.card, name)]
        return (yield from blocking(GroupDraws, self.card, list(self._states), reply, logs))

    def _ask_by_id(self, request: PoolRequest) -> Exchange[PoolReply | None]:
        """None if the server cannot keep all the contexts."""
        try:
            with suppress(ContextExpired):
                return (yield from self._ask(request, by_id=True))
            for state in self._states.values():
                yield from state.store_again()
            with suppress(ContextExpired):
                return (yield from self._ask(request, by_id=True))
        except Unavailable as error:
            if error.code not in NO_STORE:
                raise
        return None

    def _ask(self, request: PoolRequest, by_id: bool) -> Exchange[PoolReply]:
        data_sets = {
            str(name): ContextRequest(context_id=state.reply.context_id)
            if by_id
            else ContextRequest(context=state.tokens)
            for name, state in self._states.items()
        }
        request = msgspec.structs.replace(request, data_sets=data_sets, packed=True)
        return ask("POST", f"{model_path(self.card.reference)}/pool", PoolReply, request, NO_STORE)

    def _kept(self) -> Exchange[GroupDraws]:
        if self._summarized is None:
            self._summarized = yield from self._sample(SUMMARIZED, 0)
        return self._summarized

    def __repr__(self) -> str:
        return f"<Group of {len(self._states)} data sets of {self.card.reference}, pooling {', '.join(self.across)}>"


class Group(_Group):
    """Data sets whose latents come from a common distribution, by `Posteriors.pool`."""

    def __init__(self, run: Run, *group: Any) -> None:
        super().__init__(*group)
        self._run = run

    def sample(self, n: int = 1000, *, seed: int | None = None) -> GroupDraws:
        """Make `n` joint draws of the group's means and SDs, and of each person's latents. A `seed` repeats them.

        Returns:
            The `GroupDraws`.
        Raises:
            PoolingFailed: The answer cannot be trusted. The message says why, and for whom.
        Example:
            group.sample(500, seed=0)["mu_mean"].mean()
        """
        return self._run(self._sample(n, seed))

    def summary(self, level: float = 0.9) -> GroupSummary:
        """Summarize 2,000 draws, with intervals of probability `level`.

        Returns:
            The `GroupSummary`.
        Raises:
            PoolingFailed: As for `sample`.
        Example:
            print(group.summary())
        """
        return self._run(self._kept()).summary(level)

    def plot(self, *, figure: Any = None) -> Any:
        """Plot each person's estimates, alone and pooled, on `figure` if given.

        Returns:
            The matplotlib figure.
        Raises:
            PoolingFailed: As for `sample`.
        Example:
            group.plot()
        """
        return self._run(self._kept()).plot(self._posteriors.summaries, figure)

    def to_arviz(self, n: int = 1000, *, seed: int | None = None) -> Any:
        """Export draws, with `n` and `seed` as for `sample`.

        Returns:
            What `GroupDraws.to_arviz` does.
        Raises:
            PoolingFailed: As for `sample`.
        Example:
            group.to_arviz(500).posterior
        """
        return self.sample(n, seed=seed).to_arviz()


@documented_as(Group)
class AsyncGroup(_Group):
    """`Group`, with `await` on `sample` and `summary`. Its draws make the plots and conversions."""

    def __init__(self, run: RunAsync, *group: Any) -> None:
        super().__init__(*group)
        self._run = run

    async def sample(self, n: int = 1000, *, seed: int | None = None) -> GroupDraws:
        return await self._run(self._sample(n, seed))

    async def summary(self, level: float = 0.9) -> GroupSummary:
        return (await self._run(self._kept())).summary(level)

    def __await__(self) -> Generator[Any, None, Self]:
        """Making a group asks nothing of the server, so `await posteriors.pool(...)` may leave the `await` out."""
        yield from ()
        return self
