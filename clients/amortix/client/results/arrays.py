"""Joint draws as arrays by name: what figures and conversions read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.client.results.base import ByName, Result
from amortix.spec.cards import Card
from amortix.spec.rows import places_array
from amortix.spec.variables import Variable, base_name
from amortix.spec.wire import Query, SampleReply, Token

_KINDS = {"continuous": np.float64, "count": np.int64, "categorical": np.str_}


def values_array(variable: Variable, values: Sequence[Any]) -> NDArray[Any]:
    """An outcome of NaN is None among labels. Counts that can have it are floats."""
    if variable.nan_is_outcome:
        return np.array(values, object if variable.labels else np.float64)
    return np.array(values, _KINDS[variable.type])


class NamedArrays(Result, ByName[NDArray[Any]]):
    """A vector's name gives its parts on a last axis."""

    _verb = "drawn"

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._members and (parts := [a for part, a in self._members.items() if base_name(part) == name]):
            return np.stack(parts, -1)
        return super().__getitem__(name)


class DrawArrays(NamedArrays):
    def __init__(self, card: Card, queries: Sequence[Query], reply: SampleReply, tokens: Sequence[Token] = ()) -> None:
        super().__init__(reply)
        self.tokens = tokens
        self.card = card
        self.seed = reply.seed
        self.n = len(reply.draws[0])
        self.x: dict[str, NDArray[Any]] = {}
        self._members = {}
        asked: dict[str, list[int]] = {}
        for i, query in enumerate(queries):
            asked.setdefault(query.var, []).append(i)
        for variable in card.parameters if asked.keys() <= {v.name for v in card.parameters} else card.variables:
            if places := asked.get(variable.name):
                columns: NDArray[Any] = values_array(variable, [reply.draws[i] for i in places]).T
                single = variable.role != "data" or (len(places) == 1 and not variable.covariates)
                self._members[variable.name] = columns[:, 0] if single else columns
                if variable.covariates:
                    self.x[variable.name] = places_array([queries[i].x for i in places])
