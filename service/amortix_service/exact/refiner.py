"""Refined draws and evidence: the engine proposes, and a thread weighs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from amortix.exact.integrate import integrate
from amortix.exact.pointwise import pointwise
from amortix.exact.run import Aim
from amortix.exact.target import Target
from amortix.exact.weighted import Weighted
from amortix.simulate.likelihoods import Score, discreetly, score_rows
from amortix.simulate.simulators import Simulator
from amortix.spec import wire
from amortix.spec.errors import RefinementFailed
from amortix.spec.space import Space
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.encoding.pairing import observations_of
from amortix_model.exact import predictions
from amortix_model.inference.model import Model
from amortix_model.inference.proposal import propose
from amortix_service.engine import work
from amortix_service.engine.engine import Engine
from amortix_service.exact.executor import ExactRun

# A run that wants more draws, or effective draws, is a long one.
SHORT_DRAWS = 4000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refiner:
    """One request's work. Its methods run on a thread of the executor."""

    engine: Engine
    model: Model
    context: Context
    simulator: Simulator
    runs_here: bool
    aim: Aim
    evaluations: int
    search: bool
    seed: int

    @property
    def is_long(self) -> bool:
        return self.search or max(self.aim) > SHORT_DRAWS

    def evidence(self, exact_run: ExactRun) -> Weighted:
        return self._integrate(exact_run, np.random.default_rng(self.seed))[1]

    def sample(self, points: Floats, exact_run: ExactRun) -> tuple[Weighted, Floats, list[wire.Notice]]:
        layout = self.model.layout
        count = self.aim.draws
        rng = np.random.default_rng(self.seed)
        space, posterior = self._integrate(exact_run, rng)
        table = predictions.table_of(layout, space.parameters(posterior.draw(count, rng)), count)
        seed = wire.next_seed(rng)
        if self.simulator.exact_forecast:
            return posterior, self.forecast(points, table, seed, exact_run), []
        start = partial(predictions.by_network, self.model, points=points, table=table, seed=seed)
        cost = count * work.of_draw_given(self.model, self.context, points)
        _, draws = exact_run.result(self.engine.stepped(self.model, self.context, start, count * len(points), cost))
        return posterior, draws, predictions.caveats(layout, points)

    def forecast(self, points: Floats, table: Floats, seed: int, exact_run: ExactRun) -> Floats:
        forecast = self.simulator.exact_forecast
        assert forecast is not None
        [series] = observations_of(self.model.layout, self.context)
        if self.runs_here:
            draw = partial(forecast.draw, series, count=len(table), seed=seed, check=exact_run.check)
        else:
            draw = partial(self._apart, exact_run, partial(forecast.draw_seeded, series, count=len(table), seed=seed))
        return predictions.by_forecast(draw, self.model.layout, points, table)

    def pointwise(self, observations: Sequence[wire.Series], table: Floats, exact_run: ExactRun) -> Floats:
        """For `table` [draws, variables]."""
        assert self.simulator.log_likelihood is not None
        parameters = predictions.parameters_of(self.model.layout, table)
        terms = partial(pointwise, self.simulator.log_likelihood, self.model.card.variables, observations, parameters)
        return terms(exact_run.check) if self.runs_here else self._apart(exact_run, discreetly, terms)

    def target(self, exact_run: ExactRun) -> Target:
        space = self.context.beliefs.space(self.model.layout)
        score = self._score(exact_run, observations_of(self.model.layout, self.context))
        return Target(space, score if len(self.context.points) else None, self.evaluations, exact_run.check)

    def _integrate(self, exact_run: ExactRun, rng: np.random.Generator) -> tuple[Space, Weighted]:
        target = self.target(exact_run)
        space = target.space

        def from_network(count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            start = partial(propose, self.model, count=count, seed=wire.next_seed(rng))
            values = count * (space.size + 1)
            cost = count * work.of_proposal(self.model, self.context, space.size)
            return exact_run.result(self.engine.stepped(self.model, self.context, start, values, cost))[1]

        return space, integrate(target, from_network, self.aim, rng, self.search)

    def _score(self, exact_run: ExactRun, observations: Sequence[wire.Series]) -> Score:
        likelihood = self.simulator.log_likelihood
        variables = self.model.card.variables
        assert likelihood is not None
        if self.runs_here:
            return likelihood.bind(variables, observations)
        return partial(self._apart, exact_run, partial(score_rows, likelihood, variables, observations))

    def _apart(self, exact_run: ExactRun, function: Callable[..., Floats], *arguments: object) -> Floats:
        """An operator's code runs in another process, and only the log tells why it failed."""
        try:
            return exact_run.apart(function, *arguments)
        except RefinementFailed as error:
            if error.code != "likelihood_failed":
                raise
            log.error("the likelihood of %s failed: %s", self.model.reference, error.message)
            message = f"the likelihood of {self.model.reference} failed; the server's log has the cause"
            raise RefinementFailed(message, code=error.code) from None
