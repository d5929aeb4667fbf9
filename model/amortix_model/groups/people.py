"""A person as the network knows them. The pooled latents go first in its chain, which gives their marginal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.plans import draw_plan
from amortix_model.inference.rows import points_of
from amortix_model.runtime.base import Steps

# Keeps a place off the ends of its range, and a level off 0 and 1.
MARGIN = 1e-12


def check_context(model: Model, context: Context, pooled: list[int]) -> None:
    if not len(context.points):
        raise InvalidInput("this data set has no observations; leave it out")
    for var in context.stated.intersection(model.layout.latents):
        name = model.layout.variables[var].name
        if var in pooled:
            raise InvalidInput(f"Across takes the place of a value or a prior of {name}; condition without it")
        # Such a prior reaches the other latents only by averaging over draws, whose tails are too rough to multiply.
        if np.isnan(context.beliefs.known[var]):
            advice = (
                f"condition without it, and give everyone a normal prior with {name}=Across(mean=NUMBER, sd=NUMBER)"
            )
            raise InvalidInput(f"a prior stated for {name} cannot be pooled; {advice}")


class NetworkPerson:
    def __init__(self, model: Model, encoded: Encoded, pooled: list[int]) -> None:
        self._model = model
        self._encoded = encoded
        self._pooled = pooled
        self._known = encoded.context.beliefs.known
        self._plan = draw_plan(model, encoded, points_of(model.layout, pooled, np.ones(len(pooled))))

    def draw(self, count: int, rng: np.random.Generator) -> Steps[Floats]:
        noise = rng.uniform(MARGIN, 1 - MARGIN, (count, len(self._pooled), 2))
        z = yield from self._model.runner.draw(self._encoded.memory, self._plan, noise)
        return np.asarray(self._plan.transform.to_user(z).T)

    def log_likelihood(self, values: Floats) -> Steps[Floats]:
        runner = self._model.runner
        plan = self._plan
        z = plan.transform.forward(values.T).clip(MARGIN - 1, 1 - MARGIN)
        logs = -self._log_prior(z)
        group = runner.group_size(self._encoded.memory, plan)
        for rows in (slice(start, start + group) for start in range(0, len(z), group)):
            stepper = runner.stepper(self._encoded.memory, plan)
            raw = stepper.first()
            stepper.branch(np.zeros(len(z[rows]), np.int64))
            for j in range(len(self._pooled)):
                if j:
                    raw = stepper.step(plan.buffered(j - 1, z[rows, j - 1]), plan.queries[j])
                logs[rows] += plan.heads.numbers(raw.astype(np.float64), 1.0).log_density(z[rows, j])
                yield
        return logs

    def completed(self, values: Floats, rng: np.random.Generator) -> Steps[Floats]:
        """Every latent [latents, draws], with the others drawn given these values of the pooled ones."""
        layout = self._model.layout
        table = np.tile(self._known[:, None], values.shape[1])
        table[self._pooled] = values
        if others := [var for var in layout.latents if np.isnan(table[var, 0])]:
            given = len(self._pooled)
            order = self._pooled + others
            plan = draw_plan(self._model, self._encoded, points_of(layout, order, np.ones(len(order))))
            noise = rng.uniform(MARGIN, 1 - MARGIN, (values.shape[1], len(order), 2))
            noise[:, :given, 0] = self._plan.transform.forward(values.T)
            z = yield from self._model.runner.draw(self._encoded.memory, replace(plan, given=given), noise)
            table[others] = plan.transform.to_user(z).T[given:]
        return table[layout.latents]

    def _log_prior(self, z: Floats) -> Floats:
        dependence = self._model.layout.dependence
        priors = self._encoded.context.beliefs.priors
        logs = np.zeros(len(z))
        values = np.tile(self._known, (len(z), 1)) if dependence else z
        for j, var in enumerate(self._pooled):
            prior = dependence.prior(var, values) if var in dependence else priors[var]
            logs += prior.log_density((z[:, j] + 1) / 2)
            if var in dependence:
                values[:, var] = self._plan.transform[j].inverse(z[:, j])
        return logs
