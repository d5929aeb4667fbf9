"""One figure of a posterior: the data beside what the model expects, and each latent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from amortix.client.conditioned import muted
from amortix.client.results import Draws, Prediction, Summary, plots
from amortix.client.results.observed import Observed, observations
from amortix.spec.arrays import Floats, evenly_chosen
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import base_name
from amortix.spec.wire import Fit, Token

GRID = 200
REFINED_GRID = 40
DRAWS, TRIAL_DRAWS = 2000, 50
LATENTS_ABREAST = 4
MOST_PANELS = 24


class Posterior(Protocol):
    @property
    def card(self) -> Card: ...
    @property
    def fit(self) -> Fit: ...
    @property
    def tokens(self) -> list[Token]: ...
    def summary(self) -> Summary: ...
    def predict(self, /, *names: Any) -> Prediction: ...
    def sample(self, /, n: int, *names: Any, seed: int, refine: Any) -> Draws: ...


def plot_posterior(posterior: Posterior, reach: Mapping[str, Any], seed: int, refine: object, figure: Any) -> Any:
    """`reach` extends a variable's bands to more places."""
    every = observations(posterior.card, posterior.tokens)
    curves = [seen.variable.name for seen in every if seen.inputs == 1 and not seen.variable.trials]
    if unknown := reach.keys() - set(curves):
        raise InvalidInput(f"only data along one input have bands; here that is {curves or 'none'}", min(unknown))
    if dated := [seen for seen in every if seen.has_calendar]:
        # Outputs share one stretch of time, whether they were observed or not.
        places = np.concatenate([*(seen.x[:, 0] for seen in dated), *map(np.ravel, reach.values())])
        reach = {seen.variable.name: [places.min(), places.max()] for seen in dated}
    panels = _Panels(posterior, seed, refine)
    shown = [
        partial(panels.draw, seen=seen, reach=np.ravel(reach.get(seen.variable.name, ())).tolist())
        for seen in every
        if _can_show(seen) or seen.has_calendar
    ]
    # Single numbers leave nothing to predict, so they are shown only if the fit check names them.
    for name in dict.fromkeys(misfit.var for misfit in posterior.fit.misfits):
        parts = [seen for seen in every if base_name(seen.variable.name) == name]
        if parts and not any(seen.inputs or seen.variable.labels or seen.variable.repeats != 1 for seen in parts):
            shown.insert(0, partial(panels.draw_parts, parts=parts))
    shown = shown[:MOST_PANELS]
    with muted():
        draws = panels.sample() if posterior.card.latents else None
        verdict = draws or posterior.summary()
        latents = plots.varying(draws)[:MOST_PANELS] if draws else []
        abreast = 1 if len(shown) <= 2 else 3
        upper = -(-len(shown) // abreast)
        lower = -(-len(latents) // LATENTS_ABREAST)
        heights = [height for height in (upper * (3.4 if upper == 1 else 2.4), lower * 1.7) if height] or [1]
        figure = plots.new_figure(9, sum(heights) + 0.5, figure)
        grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        for paint, axes in zip(shown, _cells(figure, grid[0], len(shown), abreast), strict=True):
            paint(axes)
    if draws:
        for variable, axes in zip(latents, _cells(figure, grid[-1], len(latents), LATENTS_ABREAST), strict=True):
            plots.draw_marginal(axes, variable, draws[variable.name])
    return plots.finish(figure, verdict)


def _cells(figure: Any, area: Any, count: int, abreast: int) -> list[Any]:
    if not count:
        return []
    grid = area.subgridspec(-(-count // abreast), min(abreast, count))
    return [figure.add_subplot(grid[place]) for place in range(count)]


def _can_show(seen: Observed) -> bool:
    if seen.variable.trials and seen.inputs:
        return bool(len(seen.values))
    if seen.inputs == 1:
        return bool(len(seen.values) or len(seen.grid(2)))
    if seen.inputs:
        return not seen.variable.labels and 0 < len(seen.x) == len(seen.open(seen.x))
    return bool(len(seen.open(np.zeros((1, 0)))))


@dataclass(frozen=True)
class _Panels:
    posterior: Posterior
    seed: int
    refine: object

    def sample(self, *names: Any) -> Draws:
        return self.posterior.sample(DRAWS, *names, seed=self.seed, refine=self.refine)

    def draw(self, axes: Any, seen: Observed, reach: list[float]) -> None:
        if seen.variable.trials or not seen.inputs:
            self._next_observation(axes, seen)
        elif seen.inputs > 1:
            self._against_expected(axes, seen)
        elif len(grid := seen.grid(GRID, [*reach, *self._searched(seen)])):
            plots.draw_prediction(axes, self._expected(seen, grid[self._affordable(len(grid)), None]), seen)
        else:
            plots.draw_observations(axes, seen)
            plots.mark_misfits(axes, self.posterior.fit, seen.variable, lambda suspect: suspect.x)
            plots.legend(axes)

    def draw_parts(self, axes: Any, parts: list[Observed]) -> None:
        plots.draw_parts(axes, parts, self.posterior.fit)
        plots.legend(axes)

    def _searched(self, seen: Observed) -> tuple[float, ...]:
        """An optimum may lie anywhere within the bounds, so all of them are shown."""
        is_search = any(variable.optimum_of for variable in self.posterior.card.variables)
        return (is_search and seen.variable.covariates[0].bounds) or ()

    def _affordable(self, count: int) -> Any:
        """Refined bands come from joint draws, which take fewer places."""
        most = min(REFINED_GRID, self.posterior.card.limits.max_joint) if self.refine else count
        return evenly_chosen(count, most)

    def _expected(self, seen: Observed, x: Floats) -> Prediction:
        asked = {seen.variable.name: x}
        return self.sample(asked).marginals() if self.refine else self.posterior.predict(asked)

    def _next_observation(self, axes: Any, seen: Observed) -> None:
        """Of trials with conditions: under those of some of the observed ones, at random."""
        name = seen.variable.name
        if seen.inputs:
            most = self.posterior.card.limits.max_joint
            chosen = np.random.default_rng(self.seed).permutation(len(seen.x))[:most]
            # Shares depend on the conditions, so they are of the same trials.
            compared = seen.values[chosen]
            draws = self.posterior.sample(TRIAL_DRAWS, {name: seen.x[chosen]}, seed=self.seed, refine=self.refine)
        else:
            compared = seen.values
            draws = self.sample(name)
        drawn = plots.draw_marginal(axes, seen.variable, draws[name].ravel())
        title = "new trials, under the observed conditions" if seen.inputs else "the next observation"
        if seen.variable.nan_is_outcome and len(seen.values):
            observed = np.isnan(plots.positions(seen.variable, compared)).mean()
            title += f". NaN: {np.isnan(drawn).mean():.0%}, against {observed:.0%} observed"
        axes.set_title(title, fontsize=9)
        if not len(seen.values):
            return
        if seen.variable.labels:
            heights = [drawn.size * (compared == label).mean() for label in seen.variable.labels]
            axes.plot(heights, "o", color=plots.INK, label="observed share")
        else:
            plots.draw_rug(axes, seen.values, color=plots.INK, label="observed")
            plots.mark_misfits(axes, self.posterior.fit, seen.variable)
        plots.legend(axes)

    def _against_expected(self, axes: Any, seen: Observed) -> None:
        chosen = self._affordable(len(seen.x))
        expected = self._expected(seen, seen.x[chosen])
        median = expected.quantile(0.5)
        name = plots.titled(seen.variable)
        axes.vlines(median, *expected.interval(0.9), color=plots.BLUE, alpha=0.3, label="90%")
        plots.draw_against(
            axes, median, Observed(seen.variable, seen.x[chosen], seen.values[chosen]), self.posterior.fit
        )
        axes.axline((median[0], median[0]), slope=1, color=plots.BLUE, linewidth=1)
        axes.set(xlabel=f"median {name} at the same inputs, given all the data", ylabel=name)
        plots.legend(axes)
