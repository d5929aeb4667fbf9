"""Predictions, and the summary of the latents."""

from __future__ import annotations

from typing import Any

from amortix.client.results import conversions, display, plots
from amortix.client.results.base import ByName, Result
from amortix.client.results.estimates import Estimate, as_grids, as_text
from amortix.client.results.marginals import Marginals
from amortix.spec.declarations import covariates_of, listed
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import coordinates
from amortix.spec.wire import Query

_COLUMNS = ("variable", "mean", "sd", "low", "median", "high", "label", "probability", "p_nan")

# A rival this likely has next to none of their priors in its latents.
SURE = 0.9999


class Prediction(Marginals):
    """Marginal distributions. Arrays have one entry for each query; `prediction[name]` picks one variable's."""

    def plot(self, ax: Any = None) -> Any:
        """Plot the median, the 50 and 90% intervals and the observations, on the axes `ax` if given.

        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            prediction.plot()
        """
        return plots.plot_prediction(self, ax)

    def records(self, level: float = 0.9) -> list[dict[str, Any]]:
        """Convert without pandas, with intervals of probability `level`.

        Returns:
            A dictionary for each query, or for each label of a category, with the columns of `to_pandas`.
        Example:
            prediction.records()[0]["median"]
        """
        names = [c.name for c in covariates_of(self.card.variables)]
        records = []
        for m, (_, estimate) in zip(self.marginals, self._estimates(level), strict=True):
            x = zip(names, coordinates(m.x), strict=False)
            place = {f"{name}_" if name in _COLUMNS else name: number for name, number in x}
            records += [{"variable": m.var, **place, **record} for record in estimate.records()]
        return records

    def to_pandas(self, level: float = 0.9) -> Any:
        """Convert to a table, with intervals of probability `level`.

        Returns:
            A data frame with a row for each query.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            prediction.to_pandas()["median"]
        """
        return conversions.data_frame(self.records(level), result=self)

    def to_arviz(self, n: int = 1000, seed: int | None = None) -> Any:
        """Export `n` joint draws of these queries, with the observations. The same `seed` repeats them.

        Returns:
            An `InferenceData`, or since ArviZ 1.0 a `DataTree`.
        Raises:
            MissingExtra: ArviZ is not installed.
        Example:
            prediction.to_arviz(500, seed=0)
        """
        if self._origin.draw is None:
            raise InvalidInput("an async or stored prediction cannot draw; use (await post.sample(...)).to_arviz()")
        draws = self._origin.draw([Query(m.var, m.x) for m in self.marginals], n, seed)
        return conversions.for_arviz(conversions.groups_of(draws), draws, draws.seed)

    def __repr__(self) -> str:
        return self._with_warnings(as_text(self._estimates(0.9), 0.9))

    def _repr_html_(self) -> str:
        return display.html(as_grids(self._estimates(0.9), 0.9), display.verdict(self.model, self.fit), self.warnings)


class Summary(Result, ByName[Estimate]):
    """Each latent's mean, sd, median and central interval, by name: `summary["beta"].low`. It prints as a table.

    `uninformed` names the latents that these data say nothing about, as far as the model has learned. A summary of
    draws cannot tell, and has None.
    """

    _verb = "summarized"

    def __init__(self, prediction: Prediction, level: float, uninformed: list[str] | None = None) -> None:
        super().__init__(prediction._answer)
        self.uninformed = uninformed
        self.level = level
        self._members = dict(prediction._estimates(level))

    def records(self) -> list[dict[str, Any]]:
        """Convert without pandas.

        Returns:
            A dictionary for each latent, or for each label of a category, with the columns of `to_pandas`.
        Example:
            posterior.summary().records()[0]["mean"]
        """
        return [{"variable": name, **record} for name, estimate in self.items() for record in estimate.records()]

    def to_pandas(self) -> Any:
        """Convert to a table.

        Returns:
            A data frame with a row for each latent.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            posterior.summary().to_pandas().loc["beta", "mean"]
        """
        return conversions.data_frame(self.records(), ["variable"], self)

    def __repr__(self) -> str:
        body = as_text(list(self.items()), self.level) if self else "This model has no latents; use predict."
        return self._with_warnings("\n".join([body, *self._unknown(), display.verdict(self.model, self.fit)]))

    def _unknown(self) -> list[str]:
        """Until `model` is given, the latents of `one_of` stay near their priors for another reason than the data."""
        probs = (self["model"].probs if "model" in self else None) or {}
        mixed = [name for name in self for rival, p in probs.items() if p < SURE and name.startswith(f"{rival}_")]
        names = [name for name in self.uninformed or () if name not in mixed]
        lines = [f"These data say little about {listed(names)}, as far as the model has learned."] * bool(names)
        return lines + ["A rival's latents are mixed with their priors unless model is given as it."] * bool(mixed)

    def _repr_html_(self) -> str:
        footer = " ".join([*self._unknown(), display.verdict(self.model, self.fit)])
        footer += ". It has no latents; use predict." * (not self)
        return display.html(as_grids(list(self.items()), self.level), footer, self.warnings)
