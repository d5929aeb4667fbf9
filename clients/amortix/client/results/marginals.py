"""Marginal distributions as arrays: what tables and figures read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amortix.client.results.arrays import DrawArrays
from amortix.client.results.base import Result, absent
from amortix.client.results.estimates import Estimate, as_level, interval_levels, query_name, summary_levels
from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import places_array
from amortix.spec.variables import base_name
from amortix.spec.wire import Answer, Marginal, Query, Token


@dataclass(frozen=True)
class Origin:
    """What marginals were made from. Only the sync client can `fetch` other quantiles, and `draw`, later."""

    card: Card
    tokens: Sequence[Token] = ()
    fetch: Callable[[list[Query], list[float]], Marginals] | None = None
    draw: Callable[[list[Query], int, int | None], DrawArrays] | None = None


class Marginals(Result):
    def __init__(self, answer: Answer, marginals: Sequence[Marginal], levels: Sequence[float], origin: Origin) -> None:
        super().__init__(answer)
        self._origin = origin
        self.card = origin.card
        self.tokens = origin.tokens
        self._answer = answer
        self.marginals = list(marginals)
        self._levels = list(levels)

    @property
    def x(self) -> NDArray[Any]:
        """Each query's covariates, or NaN where it has none."""
        return places_array([m.x for m in self.marginals])

    @property
    def mean(self) -> Floats:
        """Each query's mean."""
        return self._numbers("mean")

    @property
    def sd(self) -> Floats:
        """Each query's standard deviation."""
        return self._numbers("sd")

    @property
    def probs(self) -> dict[str, Floats]:
        """For a category, each label's probability."""
        tables = [m.probs for m in self.marginals if m.probs]
        if len(tables) < len(self.marginals) or len({m.var for m in self.marginals}) > 1:
            raise InvalidInput("probs are for one category; pick it with prediction[name]")
        return {label: np.array([table[label] for table in tables]) for label in tables[0]}

    @property
    def p_nan(self) -> Floats:
        """Each query's probability that its outcome is NaN. All else here is given that it is not."""
        return np.array([m.p_nan or 0.0 for m in self.marginals])

    def quantile(self, level: float) -> Floats:
        """Get each query's quantile at `level`, between 0 and 1.

        Returns:
            An array with an entry for each query.
        Raises:
            InvalidInput: The level was not fetched, and the prediction is async or unpickled. Name it in `quantiles`.
        Example:
            median = prediction.quantile(0.5)
        """
        return self._quantiles([as_level(level)]).ravel()

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """Get each query's central interval of probability `level`.

        Returns:
            The lower ends and the upper ends.
        Raises:
            InvalidInput: As for `quantile`.
        Example:
            low, high = prediction.interval(0.9)
        """
        low, high = self._quantiles(interval_levels(level))
        return low, high

    def __getstate__(self) -> dict[str, Any]:
        """A copy in a file or in another process has no client to ask for more."""
        return self.__dict__ | {"_origin": Origin(self.card, self.tokens)}

    def __len__(self) -> int:
        return len(self.marginals)

    def __getitem__(self, name: str) -> Self:
        if not (chosen := [m for m in self.marginals if name in (m.var, base_name(m.var))]):
            raise absent(name, [m.var for m in self.marginals], "predicted")
        return type(self)(self._answer, chosen, self._levels, self._origin)

    def _numbers(self, field: str) -> Floats:
        if category := next((m.var for m in self.marginals if m.probs), None):
            raise InvalidInput(f"{category} is a category, which has probs; pick variables with prediction[name]")
        return np.array([getattr(m, field) for m in self.marginals], np.float64)

    def _quantiles(self, levels: list[float]) -> Floats:
        if set(levels) <= set(self._levels):
            return self._numbers("quantiles").T[[self._levels.index(level) for level in levels]]
        return self._again(levels)._quantiles(levels)

    def _again(self, levels: list[float]) -> Marginals:
        if self._origin.fetch is None:
            raise InvalidInput(f"these were not fetched; call predict with quantiles={levels}", "level")
        return self._origin.fetch([Query(m.var, m.x) for m in self.marginals], levels)

    def _estimates(self, level: float) -> list[tuple[str, Estimate]]:
        levels = summary_levels(level)
        if not set(levels) <= set(self._levels):
            return self._again(levels)._estimates(level)
        places = [self._levels.index(each) for each in levels]
        return [(query_name(m.var, m.x), Estimate.of(m, places)) for m in self.marginals]
