"""Joint draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from amortix.client.results import conversions, display, plots
from amortix.client.results.arrays import DrawArrays, values_array
from amortix.client.results.base import absent
from amortix.client.results.estimates import USUAL_LEVELS, as_grids, interval_levels, query_name
from amortix.client.results.marginals import Origin
from amortix.client.results.predictions import Prediction, Summary
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Marginal, Query, SampleReply


class Draws(DrawArrays):
    """Joint draws by name: [n] for a latent, [n, points] for data at covariates, [n, parts] for a vector.

    `x` has the covariates by name, and `seed` repeats the draws. Draws that were reweighted have `ess`, `pareto_k`,
    `evaluations` and `method`, which are otherwise None.
    """

    def __init__(self, card: Card, queries: Sequence[Query], reply: SampleReply) -> None:
        super().__init__(card, queries, reply)
        self._queries = list(queries)
        self._reply = reply
        self.ess, self.evaluations, self.method = reply.ess or None, reply.evaluations or None, reply.method or None
        self.pareto_k = reply.pareto_k if isinstance(reply.pareto_k, float) else None

    def marginals(self, *names: str) -> Prediction:
        """Each query's distribution in these draws, or the named variables': `draws.marginals("beta").mean`."""
        drawn = [part for query in self._queries for part in (query.var.partition("[")[0], query.var)]
        if missing := [name for name in names if name not in drawn]:
            raise absent(missing[0], drawn, "drawn")
        chosen = [q for q in self._queries if not names or {q.var, q.var.partition("[")[0]} & set(names)]
        return self._marginals(chosen, list(USUAL_LEVELS))

    def summary(self, level: float = 0.9) -> Summary:
        """The latents as these draws show them, with intervals at `level`: `print(draws.summary())`."""
        latents = [Query(v.name) for v in self.card.variables if v.role == "latent" and v.name in self._arrays]
        if not latents and any(v.role == "latent" for v in self.card.variables):
            raise InvalidInput("no latent was drawn; marginals() describes these draws")
        return Summary(self._marginals(latents, [0.5, *interval_levels(level)]), level)

    @property
    def proof(self) -> str:
        """The diagnostics of reweighted draws in words, or else nothing."""
        return ""

    def columns(self) -> dict[str, list[Any]]:
        """One for each query, named as `beta` or `infected(14)`. A place asked for again gets `#2`."""
        columns = {}
        counts = Counter[str]()
        for query, values in zip(self._queries, self._reply.draws, strict=True):
            counts[name := query_name(query.var, query.x)] += 1
            drawn = values_array(self.card.named[query.var][0], values)
            columns[name if counts[name] == 1 else f"{name}#{counts[name]}"] = drawn.tolist()
        return columns

    def plot(self, *names: str) -> Any:
        """A matplotlib figure of the latents in pairs, and curves of data. Names choose: `draws.plot("beta")`."""
        return plots.plot_draws(self, names)

    def to_pandas(self) -> Any:
        """A data frame of `columns`, with a row for each draw: `draws.to_pandas().corr()`."""
        return conversions.data_frame(self.columns(), result=self)

    def to_arviz(self) -> Any:
        """The draws as one chain, for ArviZ: `arviz.summary(draws.to_arviz())`."""
        return conversions.inference_data(self)

    def _marginals(self, queries: list[Query], levels: list[float]) -> Prediction:
        # The first of the queries that are alike.
        drawn = {
            (q.var, repr(q.x)): values for q, values in [*zip(self._queries, self._reply.draws, strict=True)][::-1]
        }
        marginals = []
        for query in queries:
            variable = self.card.named[query.var][0]
            every = drawn[query.var, repr(query.x)]
            # Where every draw is NaN, nothing is known of the values.
            values = np.array([value for value in every if value is not None] or [np.nan])
            if variable.labels:
                probs = {label: float((values == label).mean()) for label in variable.labels}
                marginals.append(Marginal(query.var, query.x, probs=probs))
            else:
                quantiles = np.quantile(values, levels, method="inverted_cdf").astype(np.float64).tolist()
                # About the first draw, so that a known latent comes out exactly.
                mean, sd = values[0] + (values - values[0]).mean(), (values - values[0]).std()
                marginals.append(Marginal(query.var, query.x, float(mean), float(sd), quantiles))
            if variable.nan_is_outcome:
                marginals[-1].p_nan = sum(value is None for value in every) / len(every)
        return Prediction(self._reply, marginals, levels, Origin(self.card, fetch=self._marginals))

    def _remarks(self) -> list[str]:
        """What a subclass adds to the printed form."""
        return []

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.items())
        heading = f"{self.n} joint draws from {self.model} (seed {self.seed}): {shapes}"
        return self._with_warnings("\n".join([heading, *self._remarks()]))

    def _repr_html_(self) -> str:
        footer = f"{self.n} joint draws (seed {self.seed}). {display.verdict(self.model, self.fit)}"
        footer += "".join(f". {remark[0].upper()}{remark[1:]}" for remark in self._remarks())
        return display.html(as_grids(self.marginals()._estimates(0.9), 0.9), footer, self.warnings)
