"""From a goal to the method that serves it."""

from __future__ import annotations

from collections.abc import Callable

from amortix.spec.wire import Suggestion
from amortix_model import plugins
from amortix_model.encoding.context import Context
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.search import Chosen, Search
from amortix_model.runtime.base import Steps


def plan(model: Model, context: Context, search: Search) -> Callable[[Encoded], Steps[Chosen]]:
    """Refuses at once what cannot be served. The work that it returns runs on the engine's thread."""
    work: Callable[[Encoded], Steps[Chosen]] = plugins.first("goals", model, context, search)
    return work


def as_suggestions(model: Model, search: Search, chosen: Chosen) -> list[Suggestion]:
    """`x` is one number or label where the model has one covariate, and otherwise a list."""
    covariates = model.layout.covariates
    rows = [
        [c.labels[int(x)] if c.labels else x for c, x in zip(covariates, place, strict=False)]
        for place in chosen.places.tolist()
    ]
    places = [row[0] if len(covariates) == 1 else row for row in rows]
    scores = [None] * len(places) if chosen.scores is None else chosen.scores.tolist()
    name = model.layout.variables[search.var].name
    return [Suggestion(x, name, score) for x, score in zip(places, scores, strict=True)]
