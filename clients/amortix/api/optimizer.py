"""Optimization as ask and tell, and in one line."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Unpack

import numpy as np

from amortix.api.clients import AsyncClient, Client, local, local_async
from amortix.api.posterior import AsyncPosterior, Posterior
from amortix.client.conditioned import warn
from amortix.client.tokens import to_numbers
from amortix.client.twins import documented_as
from amortix.optimize.campaign import Campaign, CampaignOptions
from amortix.spec import wire
from amortix.spec.arrays import Floats, whole
from amortix.spec.errors import InvalidInput

Function = Callable[[Floats], Any]


class Optimizer(Campaign):
    """Ask where to evaluate, evaluate wherever you like, and tell the result.

    `pending` is the list of points that were asked for and not yet told, which you may edit.

    Args:
        bounds: A (low, high) for each of one to six inputs.
        goal: "minimize" or "maximize".
        client: Whom to ask. The default runs here.
        prior: A `Prior` or None for each input, on where the optimum is. A number fixes that input.
        seed: The same one repeats a search.
        method: "expected_improvement", which is the default, "thompson" or "entropy_search".
        model: The default is "optimize".
    Raises:
        InvalidInput: The bounds, the goal or an option is wrong.
    Example:
        optimizer = amortix.Optimizer([(0, 10), (100, 400)], seed=0)
        x = optimizer.ask()
        optimizer.tell(x, cost(x))
    """

    def __init__(
        self, bounds: Any, goal: str = "minimize", *, client: Client | None = None, **options: Unpack[CampaignOptions]
    ) -> None:
        super().__init__(bounds, goal, options)
        self._client = client or _own_client(os.getpid())
        self._asking = threading.Lock()

    def ask(self, n: int | None = None) -> Floats:
        """Get the next point to evaluate, or `n` different ones. They are pending until told.

        Returns:
            An array [inputs], or [n, inputs].
        Raises:
            InvalidInput: With those pending, there would be more than the model's `max_joint`.
        Example:
            batch = optimizer.ask(4)
        """
        with self._asking:
            return self._client.run(self._ask(n))

    def posterior(self) -> Posterior:
        """Say what the results show so far.

        Returns:
            A `Posterior` of the optimum's place `x_opt`, its value `y_opt`, and the function `y`.
        Example:
            print(optimizer.posterior().summary())
        """
        return Posterior(self._client.run, self._client.run(self._condition()))

    def run(self, function: Function, evaluations: int = 50) -> Optimum:
        """Ask, evaluate `function` and tell, for so many more `evaluations`. One that raises an exception has failed.

        Returns:
            The `Optimum` of all results so far.
        Raises:
            InvalidInput: The function does not give one number.
            Exception: The function's own, if every evaluation failed.
        Example:
            optimizer.run(cost, 3).x
        """
        if whole(evaluations, "evaluations") < 1:
            raise InvalidInput("ask for one evaluation or more", "evaluations")
        last = None
        try:
            for _ in range(evaluations):
                last = self._evaluate(function) or last
        except BaseException as error:
            # They may have been costly, and a caller of `minimize` has no other way to them.
            error.optimizer = self  # type: ignore[attr-defined]
            error.add_note(f"The evaluations so far are kept in this exception's `optimizer`: {self!r}")
            raise
        if last is not None and np.isnan(self.values).all():
            raise last
        return Optimum(*self.best, self)

    def _evaluate(self, function: Function) -> Exception | None:
        x = self.ask()
        try:
            value = function(x.copy())
        except Exception as error:
            self.tell(x, None)
            warn([wire.Notice("failed_evaluation", f"the function failed at {x.tolist()}: {error!r}")])
            return error
        if (size := to_numbers(value, "function").size) != 1:
            raise InvalidInput(f"it gave {size} values at {x.tolist()}; it must give one number", "function")
        self.tell(x, value)
        return None


@documented_as(Optimizer)
class AsyncOptimizer(Campaign):
    """`Optimizer`, with `await` on `ask` and `posterior`, and without `run`."""

    def __init__(
        self,
        bounds: Any,
        goal: str = "minimize",
        *,
        client: AsyncClient | None = None,
        **options: Unpack[CampaignOptions],
    ) -> None:
        super().__init__(bounds, goal, options)
        self._client = client or local_async()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def ask(self, n: int | None = None) -> Floats:
        if self._loop is not (loop := asyncio.get_running_loop()):  # A lock serves one loop only.
            self._loop = loop
            self._asking = asyncio.Lock()
        async with self._asking:
            return await self._client.run(self._ask(n))

    async def posterior(self) -> AsyncPosterior:
        return AsyncPosterior(self._client.run, await self._client.run(self._condition()))


@dataclass(frozen=True)
class Optimum:
    """The best point `x` that was evaluated, its `value`, and the `optimizer`, which has every result and can go on."""

    x: Floats
    value: float
    optimizer: Optimizer


def minimize(
    function: Function,
    bounds: Any,
    evaluations: int = 50,
    *,
    client: Client | None = None,
    **options: Unpack[CampaignOptions],
) -> Optimum:
    """Search for the least value of a costly function.

    Args:
        function: Takes an array of one to six inputs, and returns a number.
        bounds: A (low, high) for each input.
        evaluations: How many times to call it.
        client: As for `Optimizer`, and so are the `options`.
    Returns:
        The `Optimum`.
    Raises:
        InvalidInput: The bounds or an option is wrong. Any exception that ends the search has the results so far in
            its attribute `optimizer`.
    Example:
        best = amortix.minimize(lambda x: (x[0] - 3) ** 2, [(0, 10)], evaluations=10, seed=0)
    """
    return Optimizer(bounds, "minimize", client=client, **options).run(function, evaluations)


def maximize(
    function: Function,
    bounds: Any,
    evaluations: int = 50,
    *,
    client: Client | None = None,
    **options: Unpack[CampaignOptions],
) -> Optimum:
    """Search for the greatest value. `function`, `bounds`, `evaluations`, `client` and `options` are `minimize`'s.

    Returns:
        The `Optimum`.
    Raises:
        InvalidInput: As for `minimize`.
    Example:
        best = amortix.maximize(lambda x: x[0] * np.exp(-x[0]), [(0, 10)], evaluations=10)
    """
    return Optimizer(bounds, "maximize", client=client, **options).run(function, evaluations)


@cache
def _own_client(process: int) -> Client:
    """One for each process, since a fork has none of its parent's threads."""
    return local()
