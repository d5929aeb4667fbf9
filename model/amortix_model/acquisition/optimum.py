"""Suggestions that look for the lowest or the highest value."""

from __future__ import annotations

import numpy as np

from amortix.errors import InvalidInput
from amortix_model.acquisition.search import Chosen, Search
from amortix_model.context import Context
from amortix_model.inference.model import Encoded, Model
from amortix_model.runners.base import Steps


def checked(model: Model, context: Context, search: Search) -> Search:
    if model.layout.is_categorical[search.var]:
        raise InvalidInput("a category has no lowest or highest value", "goal")
    return search


def choose(model: Model, search: Search, encoded: Encoded) -> Steps[Chosen]:
    yield
    return Chosen(search.spread(search.n, np.random.default_rng(search.seed))[: search.n], "spread")
