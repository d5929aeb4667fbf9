"""Marginal distributions, summarized in user units."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable
from amortix.spec.wire import Marginal, Query
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference import stated
from amortix_model.inference.answers import Answers
from amortix_model.inference.information import information
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.rows import in_passes
from amortix_model.runtime.base import Steps, finish

# The work in one piece of a long request, counted in queries.
PIECE = 256
# One query can ask for more densities than fit a piece.
PIECE_DENSITIES = 16 * PIECE
SMALLEST_LEVEL = 1e-9


@dataclass(frozen=True, slots=True)
class Question:
    queries: Sequence[Query]
    points: Floats
    levels: tuple[float, ...]
    with_information: bool = False

    @staticmethod
    def read(
        model: Model,
        context: Context,
        queries: Sequence[Query],
        levels: Sequence[float] = (),
        with_information: bool = False,
    ) -> Question:
        for position, level in enumerate(levels):
            if not SMALLEST_LEVEL <= level <= 1 - SMALLEST_LEVEL:
                raise InvalidInput(
                    f"{level} is no quantile; use levels between 0 and 1, and {SMALLEST_LEVEL:g} or more from either",
                    f"quantiles[{position}]",
                )
        return Question(queries, model.reader.queries(queries, context), tuple(levels), with_information)

    def costs(self) -> list[float]:
        return [1 + len(self.levels) / 3 + len(query.at or ()) / 16 for query in self.queries]

    def pieces(self, size: float = PIECE) -> Iterator[Question]:
        start = 0
        cost = 0.0
        for end, each in enumerate(self.costs(), 1):
            cost += each
            if cost >= size or end == len(self.queries):
                yield Question(self.queries[start:end], self.points[start:end], self.levels, self.with_information)
                start = end
                cost = 0.0


def predict(model: Model, encoded: Sequence[Encoded], questions: Sequence[Question]) -> list[list[Marginal]]:
    # A remembered token costs a small part of what a query does.
    sizes = [len(q.queries) + len(e.memory.tokens) // 8 for e, q in zip(encoded, questions, strict=True)]
    return in_passes(lambda *some: finish(_predict(model, *some)), sizes, model.pass_tokens, encoded, questions)


def predict_in_pieces(model: Model, encoded: Encoded, question: Question) -> Steps[list[Marginal]]:
    """Queries never read each other, so splitting them changes nothing."""
    marginals = []
    # An average over draws of the latents is a far larger mixture.
    for piece in question.pieces(PIECE / 3 if encoded.reweighted or model.predicts_from_latents else PIECE):
        marginals += (yield from _predict(model, [encoded], [piece]))[0]
        yield
    return marginals


def nullable(log_densities: Floats) -> list[float | None]:
    return [None if value == -math.inf else value for value in log_densities.tolist()]


def _predict(model: Model, encoded: Sequence[Encoded], questions: Sequence[Question]) -> Steps[list[list[Marginal]]]:
    answers = yield from stated.marginals(model, encoded, [question.points for question in questions])
    queries = [query for question in questions for query in question.queries]
    variables = [model.layout.variables[var] for var in answers.var.tolist()]
    marginals = [Marginal(query.var, query.x) for query in queries]
    levels = [questions[owner].levels for owner in answers.owner.tolist()]
    _add_summaries(marginals, answers, levels)
    yield from _add_densities(marginals, answers, queries, variables)
    for row, variable in enumerate(variables):
        if variable.labels:
            probs = np.exp(answers.label_log_probs[row, : len(variable.labels)])
            probs /= probs.sum() if variable.nan_is_outcome else 1.0
            marginals[row].probs = dict(zip(variable.labels, probs.tolist(), strict=True))
        if variable.nan_is_outcome:
            marginals[row].p_nan = answers.p_nan(row)
        if variable.role != "data":
            known = float(encoded[answers.owner[row]].context.beliefs.known[answers.var[row]])
            if not math.isnan(known):
                marginals[row] = _certain(queries[row], variable, known, len(levels[row]))
    for owner in (owner for owner, question in enumerate(questions) if question.with_information):
        for row, nats in information(model, encoded[owner], answers, np.flatnonzero(answers.owner == owner)).items():
            marginals[row].information = nats
    ends = list(accumulate(len(question.queries) for question in questions))
    return [marginals[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _add_summaries(marginals: list[Marginal], answers: Answers, levels: list[tuple[float, ...]]) -> None:
    by_count = defaultdict(list)
    for row, wanted in enumerate(levels):
        by_count[len(wanted)].append(row)
    for count, listed in by_count.items():
        rows = np.array(listed)
        for places, distributions in answers.numeric(rows):
            chosen = rows[places].tolist()
            means, sds = distributions.moments()
            quantiles = distributions.quantiles(np.array([levels[row] for row in chosen])).tolist() if count else None
            for i, (row, mean, sd) in enumerate(zip(chosen, means.tolist(), sds.tolist(), strict=True)):
                marginal = marginals[row]
                marginal.mean = mean
                marginal.sd = sd
                marginal.quantiles = quantiles[i] if quantiles else []


def _add_densities(
    marginals: list[Marginal], answers: Answers, queries: list[Query], variables: list[Variable]
) -> Steps[None]:
    # A query's values are taken together, since setting up its mixture can cost more than its densities.
    # Lists within a factor of two in length share a table, in which the shorter ones repeat.
    by_length: defaultdict[int, dict[int, list[float | str]]] = defaultdict(dict)
    for row, query in enumerate(queries):
        if query.at is not None:
            labels = variables[row].labels
            values = [labels.index(str(value)) for value in query.at] if labels else query.at
            by_length[len(values).bit_length()][row] = list(values)
    for number, asked in enumerate(by_length.values()):
        rows = np.array(list(asked))
        longest = max(map(len, asked.values()))
        table = np.array([at + at[: longest - len(at)] for at in asked.values()], np.float64)
        step = max(1, PIECE_DENSITIES // len(rows))
        densities = np.empty(table.shape)
        for start in range(0, longest, step):
            if number or start:
                yield
            densities[:, start : start + step] = answers.log_densities(table[:, start : start + step], rows)
        for (row, at), own in zip(asked.items(), densities, strict=True):
            marginals[row].log_density = nullable(own[: len(at)])


def _certain(query: Query, variable: Variable, known: float, levels: int) -> Marginal:
    value: float | str = variable.labels[int(known)] if variable.labels else known
    marginal = Marginal(query.var, query.x)
    if variable.labels:
        marginal.probs = {label: float(label == value) for label in variable.labels}
    else:
        marginal.mean = known
        marginal.sd = 0.0
        marginal.quantiles = [known] * levels
    if query.at is not None:
        marginal.log_density = [0.0 if each == value else None for each in query.at]
    return marginal
