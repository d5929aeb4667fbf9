"""Asking where to measure next, and the answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from amortix.client.results import Result, conversions
from amortix.client.rows import new_trials
from amortix.client.tokens import to_bounds, to_places, to_queries
from amortix.spec import wire
from amortix.spec.arrays import Floats, whole
from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of
from amortix.spec.errors import InvalidInput, check_keywords
from amortix.spec.variables import base_name
from amortix.tables import format_table


class SuggestOptions(TypedDict, total=False):
    bounds: Any
    candidates: Any
    pending: Any
    var: str | None
    targets: Mapping[str, Any] | None
    method: str | None
    seed: int | None


class Suggestions(Result):
    """Where to measure: `x` is [n] for one covariate, and otherwise [n, inputs]. Iterating gives each place.

    It also has the `method`, its `scores` and the `seed`. With labelled conditions, `x` holds objects.
    """

    def __init__(self, card: Card, reply: wire.SuggestReply) -> None:
        super().__init__(reply)
        self.var = reply.suggestions[0].var
        self.method = reply.method
        self.seed = reply.seed
        covariates = card.named[self.var][0].covariates
        kind = object if any(c.labels for c in covariates) else np.float64
        self.x: NDArray[Any] = np.array([each.x for each in reply.suggestions], kind)
        self.scores: Floats = np.array([each.score for each in reply.suggestions], np.float64)
        self._names = [c.name for c in covariates]
        self._what = "the next trials" if card.takes_table else f"where to measure {self.var}"

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, position: int) -> Any:
        return self.x[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.x)

    def to_pandas(self) -> Any:
        """Convert to a table, such as the trials to run.

        Returns:
            A data frame with a row for each place, and a column for each covariate.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            posterior.suggest(["gamma"], candidates=[10, 13]).to_pandas()
        """
        return conversions.data_frame(dict(zip(self._names, self.x.reshape(len(self), -1).T.tolist(), strict=False)))

    def __repr__(self) -> str:
        places = self.x.reshape(len(self), -1)
        rows = [
            [str(i + 1), *(x if isinstance(x, str) else f"{x:.6g}" for x in place)] for i, place in enumerate(places)
        ]
        table = format_table(["", *self._names[: places.shape[1]]], rows)
        return self._with_warnings(f"{table}\n{self.model}: {self._what}, by {self.method}")


def _places(card: Card, given: Any, field: str) -> list[Any]:
    if not card.takes_table or not covariates_of(card.variables):
        return to_places(given, field)
    return new_trials(card, given.x if isinstance(given, Suggestions) else given) if np.size(given) else []


def suggest_request(
    card: Card, goal: str | Sequence[str] | None, n: int, options: SuggestOptions
) -> wire.SuggestRequest:
    check_keywords(options, SuggestOptions, "goal", "n")
    if isinstance(goal, str):
        is_latent = any(goal in (v.name, base_name(v.name)) for v in card.latents)
        goal = [goal] if is_latent and goal not in wire.GOALS else goal
    elif goal is not None and not isinstance(goal, Sequence):
        raise InvalidInput(f"{goal!r:.80} is no goal; use one of {', '.join(wire.GOALS)}, or a list of latents", "goal")
    candidates = options.get("candidates")
    pending = options.get("pending")
    if not isinstance(targets := options.get("targets"), Mapping | None):
        raise InvalidInput('give the places to predict by variable, as in {"y": [0.5, 0.7]}', "targets")
    return wire.SuggestRequest(
        goal=goal if goal is None or isinstance(goal, str) else [str(name) for name in goal],
        n=whole(n, "n"),
        bounds=to_bounds(options.get("bounds")),
        candidates=None if candidates is None else _places(card, candidates, "candidates"),
        pending=[] if pending is None else [*_places(card, pending, "pending")],
        var=options.get("var"),
        targets=None if targets is None else to_queries(card, (), targets),
        method=options.get("method"),
        seed=wire.as_seed(options.get("seed")),
    )
