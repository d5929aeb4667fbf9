"""Simulated data sets beside the observed one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from amortix.client.results import conversions, display
from amortix.client.results.draws import Draws
from amortix.client.results.observed import observations
from amortix.client.results.predictive_plots import plot_replicates
from amortix.spec.cards import Card
from amortix.spec.wire import Query, SampleReply, Token

LEVEL = 0.98


class Replicates(Draws):
    """`Draws` of the latents, each with a data set at the observed places. They are of the prior if `is_prior`."""

    def __init__(
        self, card: Card, queries: Sequence[Query], reply: SampleReply, tokens: Sequence[Token], is_prior: bool
    ) -> None:
        super().__init__(card, queries, reply, tokens)
        self.is_prior = is_prior

    def plot(self, *names: str, figure: Any = None) -> Any:
        """Plot each output, or those with these `names`, against its replicates, on `figure` if given.

        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            posterior.replicates(200).plot()
        """
        return plot_replicates(self, names, self._verdict(), self.is_prior, figure)

    def to_arviz(self) -> Any:
        """Export with the observations, for ArviZ's predictive checks.

        Returns:
            An `InferenceData`, or since ArviZ 1.0 a `DataTree`.
        Raises:
            MissingExtra: ArviZ is not installed.
        Example:
            posterior.replicates(200).to_arviz().posterior_predictive
        """
        groups = conversions.groups_of(self)
        named = {name.replace("posterior", "prior") if self.is_prior else name: each for name, each in groups.items()}
        return conversions.for_arviz(named, self, self.seed)

    def _verdict(self) -> str:
        kind = f"{self.n} {'prior' if self.is_prior else 'posterior'} predictive data sets"
        return f"{self.model}: {kind}" if self.is_prior else f"{display.verdict(self.model, self.fit)}, {kind}"

    def _remarks(self) -> list[str]:
        outside = []
        for seen in observations(self.card, self.tokens):
            if len(seen.values) and not seen.variable.labels and seen.variable.name in self._members:
                drawn = self[seen.variable.name].reshape(self.n, -1)
                beyond = np.maximum((drawn < seen.values).sum(0), (drawn > seen.values).sum(0))
                outside += (beyond > (1 + LEVEL) / 2 * (drawn == drawn).sum(0))[~np.isnan(seen.values)].tolist()
        told = f"{sum(outside)} of {len(outside)} observations lie outside the central {LEVEL:.0%} of their replicates"
        return [told] * bool(outside)
