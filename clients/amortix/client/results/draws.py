"""Joint draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from amortix.client.results import conversions, display
from amortix.client.results.arrays import DrawArrays, values_array
from amortix.client.results.base import absent
from amortix.client.results.derived import as_derived, as_latent, parts_of
from amortix.client.results.draws_plots import plot_draws
from amortix.client.results.estimates import (
    USUAL_LEVELS,
    as_grids,
    marginal_of,
    query_name,
    summary_levels,
)
from amortix.client.results.marginals import Origin
from amortix.client.results.predictions import Prediction, Summary
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import base_name
from amortix.spec.wire import Query, SampleReply, Token


class Draws(DrawArrays):
    """Joint draws by name: [n] for a latent, [n, points] for data at covariates, [n, parts] for a vector.

    Assign a derived quantity, as in `draws["R0"] = draws["beta"] / draws["gamma"]`, and it is treated as a latent.
    `x` has the covariates by name, and `seed` repeats the draws. Refined draws have `ess`, `pareto_k`, `evaluations`
    and `method`, which are otherwise None. `changed` has the values that a simulator got instead of the posterior's.
    """

    def __init__(self, card: Card, queries: Sequence[Query], reply: SampleReply, tokens: Sequence[Token] = ()) -> None:
        super().__init__(card, queries, reply, tokens)
        self.changed: dict[str, Any] = {}
        self._derived: set[str] = set()
        self.queries = list(queries)
        self.reply = reply
        self.ess = reply.ess or None
        self.evaluations = reply.evaluations or None
        self.method = reply.method or None
        self.pareto_k = reply.pareto_k if isinstance(reply.pareto_k, float) else None

    def __setitem__(self, name: str, values: Any) -> None:
        """Add a derived quantity, [n] or a vector [n, parts]: `draws["R0"] = draws["beta"] / draws["gamma"]`.

        Summaries, plots and conversions then treat it as a latent. Setting it again replaces it.
        """
        values = as_derived(name, values, self.n, self.card.named.keys() - self._derived)
        if name in self._derived:
            del self[name]
        self._derived.add(name)
        parts = parts_of(name, values, values.ndim > 1)
        self._members |= parts
        self.card = replace(self.card, variables=(*self.card.variables, *map(as_latent, parts, parts.values())))
        self.queries += map(Query, parts)
        self.reply = replace(self.reply, draws=[*self.reply.draws, *parts.values()])

    def __delitem__(self, name: str) -> None:
        if name not in self._derived:
            raise absent(name, sorted(self._derived), "derived")
        self._derived.remove(name)
        parts = {v.name for v in self.card.named[name]}
        kept = [i for i, query in enumerate(self.queries) if query.var not in parts]
        self._members = {part: array for part, array in self._members.items() if part not in parts}
        self.card = replace(self.card, variables=tuple(v for v in self.card.variables if v.name not in parts))
        self.queries = [self.queries[i] for i in kept]
        self.reply = replace(self.reply, draws=[self.reply.draws[i] for i in kept])

    def marginals(self, *names: str) -> Prediction:
        """Describe each query by itself, or only the variables with these `names`.

        Returns:
            A `Prediction` from these draws.
        Raises:
            KeyError: A name was not drawn.
        Example:
            draws.marginals("infected").mean
        """
        drawn = [name for query in self.queries for name in (base_name(query.var), query.var)]
        if missing := [name for name in names if name not in drawn]:
            raise absent(missing[0], drawn, "drawn")
        chosen = [q for q in self.queries if not names or {q.var, base_name(q.var)} & set(names)]
        return self._marginals(chosen, list(USUAL_LEVELS))

    def summary(self, level: float = 0.9) -> Summary:
        """Summarize the latents and derived quantities, with intervals of probability `level`.

        Returns:
            The `Summary`.
        Raises:
            InvalidInput: No latent was drawn.
        Example:
            print(draws.summary())
        """
        latents = [Query(v.name) for v in self.card.latents if v.name in self._members]
        if not latents and self.card.latents:
            raise InvalidInput("no latent was drawn; marginals() describes these draws")
        return Summary(self._marginals(latents, summary_levels(level)), level)

    @property
    def proof(self) -> str:
        """The diagnostics of reweighted draws in words, or else nothing."""
        return ""

    def columns(self) -> dict[str, list[Any]]:
        """Convert without pandas.

        Returns:
            A list for each query, named as "beta" or "infected(14)". A place that was asked for again gets "#2".
        Example:
            draws.columns()["infected(14)"]
        """
        columns = {}
        counts = Counter[str]()
        for query, values in zip(self.queries, self.reply.draws, strict=True):
            counts[name := query_name(query.var, query.x)] += 1
            drawn = values_array(self.card.named[query.var][0], values)
            columns[name if counts[name] == 1 else f"{name}#{counts[name]}"] = drawn.tolist()
        return columns

    def plot(self, *names: str) -> Any:
        """Plot up to 8 latents in pairs, and joint curves of the data. `names` chooses among them.

        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            draws.plot("beta", "gamma")
        """
        return plot_draws(self, names)

    def to_pandas(self) -> Any:
        """Convert to a table.

        Returns:
            A data frame of `columns`, with a row for each draw.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            draws.to_pandas().corr()
        """
        return conversions.data_frame(self.columns(), result=self)

    def to_arviz(self) -> Any:
        """Export the draws as one chain, with the observations.

        Returns:
            An `InferenceData`, or since ArviZ 1.0 a `DataTree`.
        Raises:
            MissingExtra: ArviZ is not installed.
        Example:
            draws.to_arviz().posterior
        """
        return conversions.for_arviz(conversions.groups_of(self), self, self.seed)

    def _marginals(self, queries: list[Query], levels: list[float]) -> Prediction:
        # The first of the queries that are alike.
        drawn = {(q.var, repr(q.x)): values for q, values in [*zip(self.queries, self.reply.draws, strict=True)][::-1]}
        marginals = []
        for query in queries:
            variable = self.card.named[query.var][0]
            values = values_array(variable, drawn[query.var, repr(query.x)])
            marginals.append(marginal := marginal_of(query, values, levels, variable.labels))
            if variable.nan_is_outcome:
                marginal.p_nan = marginal.p_nan or 0.0
        return Prediction(
            self.reply, marginals, levels, Origin(self.card, () if self.changed else self.tokens, fetch=self._marginals)
        )

    def _verdict(self) -> str:
        return display.verdict(self.model, self.fit)

    def _remarks(self) -> list[str]:
        """What a subclass adds to the printed form."""
        return []

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.items())
        heading = f"{self.n} joint draws from {self.model} (seed {self.seed}): {shapes}"
        return self._with_warnings("\n".join([heading, *self._remarks()]))

    def _repr_html_(self) -> str:
        footer = f"{self.n} joint draws (seed {self.seed}). {self._verdict()}"
        footer += "".join(f". {remark[0].upper()}{remark[1:]}" for remark in self._remarks())
        return display.html(as_grids(self.marginals()._estimates(0.9), 0.9), footer, self.warnings)
