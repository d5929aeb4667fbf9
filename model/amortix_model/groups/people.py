"""A person as the network knows them. The pooled latents go first in its chain, which gives their marginal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from amortix.spec.errors import InvalidInput
from amortix_model.encoding.context import Context
from amortix_model.encoding.layout import Floats
from amortix_model.inference.links import Links, without_faint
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
        self.others = [var for var in model.layout.latents if np.isnan(self._known[var]) and var not in pooled]
        self._prior = encoded.context.beliefs.space(model.layout, pooled)
        # No draws share a step, which would roughen a thin ridge.
        self._links = replace(Links.of(model, encoded, np.array(pooled)), together=0.0)
        self._transform = self._links.plan.transform

    def draw(self, count: int, rng: np.random.Generator) -> Steps[Floats]:
        places, *_ = self._links.draw(rng.uniform(MARGIN, 1 - MARGIN, (count, len(self._pooled), 2)))
        yield
        return np.asarray(self._transform.to_user(2 * places - 1).T)

    def log_likelihood(self, values: Floats) -> Steps[Floats]:
        places = self._places(values)
        logs = self._links.log_densities(places).sum(1) - self._prior.log_density(places)
        yield
        return np.asarray(logs)

    def proposed(self, values: Floats, rng: np.random.Generator) -> Steps[tuple[Floats, Floats, Floats]]:
        """Places of all unknown latents with these values, their log density, and the values' `log_likelihood`."""
        given = len(self._pooled)
        order = np.array(self._pooled + self.others)
        links = replace(Links.of(self._model, self._encoded, order), together=0.0)
        places, logs = np.zeros((2, values.shape[1], len(order)))
        places[:, :given] = self._places(values)
        for j, own in enumerate(links.distributions(places)):
            raw = without_faint(links.plan.heads, own)
            if j >= given:
                places[:, j] = links.drawn(j, raw, rng.uniform(MARGIN, 1 - MARGIN, (len(places), 2)))
            logs[:, j] = links.log_density(j, raw, places[:, j])
            yield
        likelihood = logs[:, :given].sum(1) - self._prior.log_density(places[:, :given])
        return places[:, order.argsort()], logs.sum(1), likelihood

    def completed(self, values: Floats, rng: np.random.Generator) -> Steps[Floats]:
        """Every latent [latents, draws], with the others drawn given these values of the pooled ones."""
        layout = self._model.layout
        table = np.tile(self._known[:, None], values.shape[1])
        table[self._pooled] = values
        if others := self.others:
            given = len(self._pooled)
            order = self._pooled + others
            plan = draw_plan(self._model, self._encoded, points_of(layout, order, np.ones(len(order))))
            noise = rng.uniform(MARGIN, 1 - MARGIN, (values.shape[1], len(order), 2))
            noise[:, :given, 0] = self._transform.forward(values.T)
            z = yield from self._model.runner.draw(self._encoded.memory, replace(plan, given=given), noise)
            table[others] = plan.transform.to_user(z).T[given:]
        return table[layout.latents]

    def _places(self, values: Floats) -> Floats:
        return np.asarray((self._transform.forward(values.T) + 1) / 2).clip(MARGIN, 1 - MARGIN)
