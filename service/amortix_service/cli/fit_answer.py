"""The questions that `amortix fit` puts to a model. Refusals are restated in terms of rows and options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from amortix import Draws, InvalidInput, Model, NoLikelihood, Posterior, Prediction, RefinementFailed, Summary
from amortix.client.results.observed import Observed
from amortix.spec.arrays import Floats, evenly_chosen
from amortix.spec.wire import Notice, Token
from amortix.table_tokens import Observations
from amortix.tables.cells import is_missing
from amortix_model.inference.information import BINS, LEAST_INFORMATION, binned_divergence

FITTED_PLACES = 11
PLAIN_DRAWS = 4000


@dataclass(frozen=True)
class Answer:
    """A model without latents is summarized by its curve, which is the `prediction` where no place is `wanted`."""

    posterior: Posterior
    summary: Summary
    wanted: Mapping[str, Floats | None]
    prediction: Prediction | None
    draws: Draws | None
    seed: int
    refine: bool

    @property
    def warnings(self) -> list[Notice]:
        results = [each for each in (self.summary, self.prediction, self.draws) if each is not None]
        return list(dict.fromkeys(notice for result in results for notice in result.warnings))


def condition(model: Model, found: Observations, stated: Sequence[Token], domain: Mapping[str, Any]) -> Posterior:
    tokens = [*found.tokens, *stated]
    given = {token.var for token in tokens} | {v.covers for v in model.card.variables if v.covers}
    if lacking := [v.name for v in model.card.variables if v.role == "setting" and v.name not in given]:
        flags = " ".join(f"--set {name}=VALUE" for name in lacking)
        raise InvalidInput(f"add {flags}, or a column of that name", model.card.name)
    try:
        return model.condition(tokens, **domain)
    except InvalidInput as error:
        place = re.match(r"context\[(\d+)\]", error.field or "")
        if place and int(place[1]) >= len(found.tokens):
            token = tokens[int(place[1])]
            names = ",".join(token.names)
            raise InvalidInput(error.message, f"{'--prior' if token.prior else '--set'} {names}") from None
        if error.field == "context" or (error.field or "").endswith(".rows"):
            raise found.table.refusal(error.message) from None
        raise found.locate(error) from None


def ask(
    posterior: Posterior, wanted: Mapping[str, Floats | None], level: float, n: int, seed: int, refine: bool
) -> Answer:
    """`n` is 0 where no draws are needed."""
    latents = [variable.name for variable in posterior.card.latents]
    places = wanted if wanted or latents else _fitted_places(posterior)
    try:
        draws = posterior.sample(n, *latents, places, seed=seed, refine=refine) if n else None
        if refine and draws is not None:
            summary = draws.summary(level)
            summary.uninformed = _still_uninformed(posterior, draws)
            prediction = draws.marginals(*places) if places else None
        else:
            summary = posterior.summary(level)
            prediction = posterior.predict(places) if places else None
    except NoLikelihood:
        raise InvalidInput(
            f"the likelihood of {posterior.card.name} is not installed; leave it out", "--refine"
        ) from None
    except InvalidInput as error:
        if error.field == "queries" or error.field in places:
            raise InvalidInput(error.message, "the forecast") from None
        raise
    return Answer(posterior, summary, wanted, prediction, draws, seed, refine)


def _still_uninformed(posterior: Posterior, exact: Draws) -> list[str]:
    """Of the latents that the network left at their priors, those that the likelihood leaves there too."""
    if not (names := posterior.summary().uninformed):
        return []
    plain = posterior.sample(PLAIN_DRAWS, *names, seed=exact.seed)
    # Chance alone adds this much, times a chi-square. Resampled draws err once as weighted ones, and once more.
    chance = (1 / getattr(exact, "ess", exact.n) + 1 / exact.n + 1 / plain.n) / 2

    def differs(name: str) -> bool:
        edges = np.unique(np.sort(plain[name])[:: plain.n // BINS])
        after, before = (
            np.bincount(np.searchsorted(edges, each[name], "right").clip(min=1) - 1, minlength=len(edges)) / each.n
            for each in (exact, plain)
        )
        return bool(binned_divergence(after, before) > LEAST_INFORMATION + chance * len(edges))

    return [name for name in names if not differs(name)]


@contextmanager
def blaming_gaps(found: Observations) -> Iterator[None]:
    """A likelihood that fails on a table with empty cells most likely needs them, and cannot say where they are."""
    try:
        yield
    except (InvalidInput, RefinementFailed) as error:
        gaps = [column.where(i) for column in found.y.values() for i, c in enumerate(column.cells) if is_missing(c)]
        if not gaps or not (error.code == "likelihood_failed" or error.message.startswith("some rows lack")):
            raise
        raise found.table.refusal(
            f"{gaps[0]} is empty, and the model's likelihood did not take these data; fill the cell, delete its row, "
            f"or leave out --refine ({error.message.partition(';')[0]})"
        ) from None


def _fitted_places(posterior: Posterior) -> dict[str, Floats | None]:
    """Evenly along one input; with several, at observations evenly spread in order of value."""
    places: dict[str, Floats | None] = {}
    for variable in posterior.card.variables:
        seen = Observed.of(variable, posterior.tokens)
        if variable.role == "data" and not variable.covariates:
            places |= {variable.name: None} if len(seen.open(np.zeros((1, 0)))) else {}
        elif variable.trials:
            places[variable.name] = np.array(list(dict.fromkeys(map(tuple, seen.x)))[:FITTED_PLACES], object)
        elif variable.covariates:
            ranked = seen.x[np.lexsort((*seen.x.T, seen.values))]
            x = seen.grid(FITTED_PLACES)[:, None] if seen.inputs == 1 else seen.open(ranked)
            places |= {variable.name: x[evenly_chosen(len(x), FITTED_PLACES)]} if len(x) else {}
    return places
