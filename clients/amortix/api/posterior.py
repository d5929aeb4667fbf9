"""Models, and models that have been told something."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, Unpack, overload

import numpy as np

from amortix.api.export import export, refinement
from amortix.api.overview import plot_posterior
from amortix.client import many
from amortix.client.batch import Batch, By, DataSets, Errors
from amortix.client.conditioned import Conditioned, condition, get_card, muted
from amortix.client.diagnosis import Diagnosis
from amortix.client.exchange import Exchange, Run, RunAsync
from amortix.client.frames import check_settings, in_order
from amortix.client.replicating import affordable, prior_draws, replicates
from amortix.client.results import Draws, LogProb, Prediction, Summary, display
from amortix.client.results.replicates import Replicates
from amortix.client.results.suspects import cells_of
from amortix.client.simulated import OwnSimulator, Scenario
from amortix.client.suggestions import Suggestions, SuggestOptions, suggest_request
from amortix.client.tokens import Given, split
from amortix.client.twins import documented_as
from amortix.exact.divergence import with_divergence
from amortix.exact.refining import LocalLikelihood, Refine, Refining, off_the_loop
from amortix.exact.results import Evidence
from amortix.fields import calls as fields
from amortix.fields.wire import Behaviour
from amortix.groups.group import AsyncGroup, Group
from amortix.groups.wire import Across
from amortix.optimize.domains import in_domain, take_domain
from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.wire import Fit, Notice, Token

Name = str | Mapping[str, Any]
How = Refine | LocalLikelihood
Pooled = Mapping[str, Across] | None
P = TypeVar("P")

USUAL_DRAWS = 1000


class Model:
    """One version of a model, from `Client.model` or `Client.train`. Its `card` says what it takes."""

    def __init__(self, run: Run, card: Card) -> None:
        self._run = run
        self.card = card

    def condition(self, given: Given = None, /, **named: Any) -> Posterior:
        """Say what you know: observations, settings, known latents and priors.

        Args:
            given: What `named` takes, as a dictionary or a data frame; or tokens; or draws, as a prior. In a
                dictionary, a tuple of names takes a joint prior.
            named: Data as `(x, values)`, or `values` where there are no covariates; NaN and None are missing. A setting
                takes its value, and a latent its value, a `Prior` or a scipy.stats distribution. The model `optimize`
                also takes `bounds` and `goal`, and a model of fields takes a recording as `field`.
        Returns:
            The `Posterior`. If the fit check fails, it comes with a `PoorFitWarning`.
        Raises:
            InvalidInput: The input is malformed, or outside what the model was trained for.
        Example:
            posterior = model.condition(infected=([0, 1, 2], [3, 8, 26]), population=763)
        """
        return Posterior(self._run, self._run(_condition(self.card, given, named)))

    def tokenize(self, field: Any, strict: bool = True) -> Behaviour:
        """What a model of fields makes of one recording, without a posterior.

        Args:
            field: (frames, channels, height, width), on the simulator's own grid and times.
            strict: If false, an unfamiliar field gives a warning, and not an error.

        Returns:
            Its tokens, which are a context for this model, its category of behaviour, and how foreign it is.

        Raises:
            InvalidInput: The model takes no field, or this one has another shape or missing values.
            UnfamiliarField: The field is unlike those that the model learned from.

        Example:
            model.tokenize(recording).category
        """
        return self._run(fields.tokenize(self.card, field, strict))

    def condition_many(
        self,
        data_sets: DataSets,
        shared: Mapping[str, Any] | None = None,
        /,
        *,
        by: By = None,
        level: float = 0.9,
        errors: Errors = "raise",
        progress: bool = True,
        **named: Any,
    ) -> Posteriors[Posterior]:
        """Condition on many data sets, each by itself.

        Args:
            data_sets: A list or a dictionary of what `condition` takes, or a data frame.
            shared: What holds for all, as does what is `named` here.
            by: The column, or columns, that split a data frame. A setting's column gives each data set its value.
            level: The probability of the intervals in the summaries.
            errors: With "skip", a data set that is refused is left out.
            progress: Show a bar.
        Returns:
            The `Posteriors`, by name or position.
        Raises:
            InvalidInput: A data set is refused. The message names it.
        Example:
            client.model("gaussian").condition_many(frame, by="subject").to_pandas()
        """
        common = {**(shared or {}), **named}
        batch = Batch(partial(_condition, self.card), data_sets, common, level, errors, by)
        return Posteriors(batch.on_threads(self._run, progress), partial(Posterior, self._run))

    def diagnose(self, simulator: Simulator | None = None) -> Diagnosis:
        """Say whether it learned: each latent's recovery, contraction and calibration, as its card has them.

        Args:
            simulator: If it states a likelihood, the KL from exact is measured anew. Both run here.
        Returns:
            The `Diagnosis`.
        Raises:
            InvalidInput: The simulator has no likelihood, or other variables than the model.
        Example:
            print(model.diagnose())
        """
        return Diagnosis(self._run(with_divergence(self.card, simulator)))

    def __repr__(self) -> str:
        return f"<Model {self.card.reference}: {self.card.description}>"

    def _repr_html_(self) -> str:
        return display.card_html(self.card)


@documented_as(Model)
class AsyncModel:
    """`Model`, with `await` on each call. Its card is fetched on first use, or by awaiting it."""

    card: Card

    def __init__(self, run: RunAsync, reference: str) -> None:
        self._run = run
        self._reference = reference

    async def condition(self, given: Given = None, /, **named: Any) -> AsyncPosterior:
        await self
        return AsyncPosterior(self._run, await self._run(_condition(self.card, given, named)))

    async def tokenize(self, field: Any, strict: bool = True) -> Behaviour:
        await self
        return await self._run(fields.tokenize(self.card, field, strict))

    async def condition_many(
        self,
        data_sets: DataSets,
        shared: Mapping[str, Any] | None = None,
        /,
        *,
        by: By = None,
        level: float = 0.9,
        errors: Errors = "raise",
        progress: bool = True,
        **named: Any,
    ) -> Posteriors[AsyncPosterior]:
        await self
        common = {**(shared or {}), **named}
        batch = Batch(partial(_condition, self.card), data_sets, common, level, errors, by)
        return Posteriors(await batch.on_tasks(self._run, progress), partial(AsyncPosterior, self._run))

    async def diagnose(self, simulator: Simulator | None = None) -> Diagnosis:
        return Diagnosis(await self._run(with_divergence((await self).card, simulator)))

    def __await__(self) -> Generator[Any, None, AsyncModel]:
        if not hasattr(self, "card"):
            self.card = yield from self._run(get_card(self._reference)).__await__()
        return self


class _Posterior:
    _state: Conditioned

    @property
    def card(self) -> Card:
        """The model's variables, limits and measured quality."""
        return self._state.card

    @property
    def tokens(self) -> list[Token]:
        """All that it was told, as the HTTP interface takes it."""
        return list(self._state.tokens)

    @property
    def context_id(self) -> str:
        """Empty if the server could not store the context; the tokens then go with each question."""
        return self._state.reply.context_id

    @property
    def fit(self) -> Fit:
        """Whether the model could have produced these observations."""
        return self._state.reply.fit

    @property
    def suspects(self) -> dict[str, list[int]]:
        """By variable, the positions of the values that `fit.misfits` lists, as for `frame.iloc[suspects["rt"]]`."""
        found: dict[str, set[int]] = {}
        for cell in (cell for misfit in self.fit.misfits for cell in cells_of(self.card, self.tokens, misfit)):
            found.setdefault(cell.var, set()).add(cell.position)
        return {name: sorted(positions) for name, positions in found.items()}

    @property
    def warnings(self) -> list[Notice]:
        """Each `code` and `message` that conditioning gave."""
        return self._state.reply.warnings

    def _count(self, n: int | None, seed: object, located: dict[str, Any]) -> int:
        """`n=` is the number of draws, and leaves `located`, unless it gives the places of a variable of that name."""
        named = self.card.named
        if "seed" in named and np.ndim(seed):  # type: ignore[arg-type]
            raise InvalidInput('this is the seed of the draws; for the variable, use sample(n, {"seed": ...})', "seed")
        if n is None and not ("n" in named and np.ndim(located.get("n", 0))):
            n = located.pop("n", None)
        return USUAL_DRAWS if n is None else n

    def _suggest(self, goal: str | Sequence[str] | None, n: int, options: SuggestOptions) -> Exchange[Suggestions]:
        check_settings(self.card, self.tokens, options)
        request = suggest_request(self.card, goal, n, in_order(options, self._state.order))
        return self._state.suggest(in_domain(request, self._state.domain))

    def __repr__(self) -> str:
        verdict = "passed" if self.fit.ok else "FAILED"
        lines = [f"<Posterior of {self.card.reference}: {len(self._state.tokens)} tokens, fit check {verdict}>"]
        return "\n".join(lines + display.warning_lines(self.warnings))


class Posterior(_Posterior):
    """A model that has been told something, by `Model.condition`. Asking it never changes it."""

    def __init__(self, run: Run, state: Conditioned) -> None:
        self._run = run
        self._state = state

    def condition(self, given: Given = None, /, **named: Any) -> Posterior:
        """Add to what is known. `given` and `named` are as for `Model.condition`.

        Returns:
            A new `Posterior`. Observations are added; a latent's or setting's earlier value or prior is replaced.
        Raises:
            InvalidInput: The input is malformed, or outside what the model was trained for.
        Example:
            informed = posterior.condition(gamma=amortix.Prior(mean=0.5, sd=0.05))
        """
        return Posterior(self._run, self._run(_condition(self.card, given, named, self._state)))

    def summary(self, level: float = 0.9) -> Summary:
        """Summarize the latents, with central intervals of probability `level`.

        Returns:
            A `Summary` of each one's mean, SD, median and interval, or of its labels' probabilities.
        Raises:
            InvalidInput: The level is not between 0 and 1.
        Example:
            posterior.summary()["beta"].median
        """
        return self._run(self._state.summary(level))

    def predict(self, /, *names: Name, quantiles: Sequence[float] = (), **located: Any) -> Prediction:
        """Get marginal distributions, each by itself. For several quantities together, use `sample`.

        Args:
            names: Variables, or a dictionary or data frame of places. The default is all latents.
            quantiles: Levels to fetch beside the median and the 50, 68, 80, 90, 95 and 99% intervals.
            located: The places at which to predict, by variable.
        Returns:
            The `Prediction`.
        Raises:
            InvalidInput: A name is unknown, or a place is outside the model's range.
        Example:
            low, high = posterior.predict(infected=[14, 15]).interval(0.9)
        """
        return self._run(self._state.predict(names, located, quantiles, self._run))

    def sample(
        self,
        n: int | None = None,
        /,
        *names: Name,
        seed: int | None = None,
        refine: How | bool = False,
        simulator: OwnSimulator | None = None,
        **located: Any,
    ) -> Draws:
        """Draw latents and data jointly.

        Args:
            n: How many draws. The default is 1,000.
            names: The variables to draw. The default is all latents.
            seed: The same one repeats the draws.
            refine: Make them exact. True uses the server's likelihood, a function runs here, and `Refine` has options.
            simulator: It runs here, and makes the data from each draw's latents. Places may then lie beyond the
                model's range, and settings and latents may be given other values by name.
            located: The places at which to draw data, by variable.
        Returns:
            The `Draws`.
        Raises:
            InvalidInput: A name is unknown, a place is out of range, or there are more values than `max_joint`.
            NoLikelihood: With `refine`, the server has no likelihood for this model.
            RefinementFailed: No exact answer that can be trusted was reached.
        Example:
            peaks = posterior.sample(500, seed=0, infected=range(14))["infected"].max(axis=1)
        """
        n = self._count(n, seed, located)
        if simulator is not None:
            scenario = Scenario(self._state, simulator, names, located)
            return self._run(scenario.sample(self.sample(n, seed=seed, refine=refine)))
        if refine:
            return Refining(self._state, Refine.of(refine), self._run).sample(n, names, located, seed)
        return self._run(self._state.sample(n, names, located, seed))

    def replicates(
        self,
        n: int | None = None,
        *,
        simulator: OwnSimulator | None = None,
        prior: bool = False,
        seed: int | None = None,
        refine: How | bool = False,
    ) -> Replicates:
        """Draw data sets at the observed places, for a predictive check.

        Args:
            n: How many. The default is 1,000, or fewer of long tables.
            simulator: It makes the data, here. Without it the server's exact forecast does, or else the network.
            prior: The latents come from the priors that this posterior was told.
            seed: As for `sample`, and so is `refine`.
        Returns:
            The `Replicates`, to print, to plot or to convert.
        Raises:
            InvalidInput: The simulator does not suit this model.
        Example:
            print(posterior.replicates(200))
        """
        n = affordable(self.card, self.tokens, simulator) if n is None else n
        latents = self._run(prior_draws(self._state, n, seed)) if prior else self.sample(n, seed=seed, refine=refine)
        return self._run(replicates(self._state, latents, simulator, prior))

    def evidence(self, how: How | None = None, /, *, seed: int | None = None) -> Evidence:
        """Estimate the log marginal likelihood of the observations, to compare models or priors.

        Args:
            how: A likelihood that runs here, or a `Refine`. The default is the server's likelihood.
            seed: The same one repeats the estimate.
        Returns:
            The `Evidence`.
        Raises:
            NoLikelihood: None was given, and the server has none for this model.
            RefinementFailed: No estimate that can be trusted was reached.
        Example:
            posterior.evidence(seed=0).log_evidence
        """
        return Refining(self._state, Refine.of(how), self._run).evidence(seed)

    def log_prob(self, given: Given = None, /, **named: Any) -> LogProb:
        """Get the log density of values, which `given` and `named` hold as for `condition`.

        Returns:
            The `LogProb`.
        Raises:
            InvalidInput: A name is unknown, a place is out of range, or there are more values than `max_joint`.
        Example:
            posterior.log_prob(beta=1.8, gamma=0.5).joint
        """
        return self._run(self._state.log_prob(given, named))

    def suggest(
        self, goal: str | Sequence[str] | None = None, n: int = 1, **options: Unpack[SuggestOptions]
    ) -> Suggestions:
        """Choose where to measure next.

        Args:
            goal: "minimize", "maximize", "predict", or the names of the latents to learn.
            n: How many different places.
            bounds: A (low, high) for each covariate, to search within.
            candidates: The only places allowed.
            pending: Places whose results are not in yet.
            var: What will be measured, if the model has several outputs.
            targets: What "predict" is about, as places by variable.
            method: To optimize, "expected_improvement", "thompson" or "entropy_search". To learn, "information_gain",
                "policy" or "uncertainty".
            seed: The same one repeats the suggestions.
        Returns:
            The `Suggestions`.
        Raises:
            InvalidInput: The model has no covariates, or the method cannot serve this goal.
        Example:
            days = posterior.suggest(["gamma"], n=2, candidates=range(10, 14), seed=0).x
        """
        return self._run(self._suggest(goal, n, options))

    def plot(self, *, seed: int = 0, refine: How | bool = False, figure: Any = None, **reach: Any) -> Any:
        """Plot the data within the model's bands, and each latent.

        Args:
            seed: As for `sample`, and so is `refine`.
            figure: A matplotlib figure to draw on.
            reach: How far to draw the bands, by variable.
        Returns:
            The matplotlib figure.
        Raises:
            MissingExtra: matplotlib is not installed.
        Example:
            figure = posterior.plot(infected=21)
        """
        return plot_posterior(self, reach, seed, refine, figure)

    def to_pandas(self, level: float = 0.9) -> Any:
        """Convert the summary, with intervals of probability `level`.

        Returns:
            A data frame with a row for each latent.
        Raises:
            MissingExtra: pandas is not installed.
        Example:
            posterior.to_pandas().loc["beta", "mean"]
        """
        return self.summary(level).to_pandas()

    def to_arviz(
        self,
        n: int | Draws | None = None,
        /,
        *names: Name,
        seed: int | None = None,
        refine: How | bool | None = None,
        simulator: OwnSimulator | None = None,
        likelihood: LocalLikelihood | None = None,
        checks: bool = True,
        **located: Any,
    ) -> Any:
        """Export draws with the observations, the prior, replicates and the pointwise log likelihood.

        Args:
            n: With `names`, `seed` and `located`, as for `sample`; data that are asked for take the place of
                replicates. Or `Draws` of this posterior, whose data become the group `predictions`.
            refine: As for `sample`. By default, draws are refined if there is a likelihood and nothing is named.
            simulator: It makes the data and, if it states one, gives the likelihood.
            likelihood: A function that runs here. The default is that of `refine`, the simulator's or the server's.
            checks: False gives only the draws and the observations.
        Returns:
            An `InferenceData`, or since ArviZ 1.0 a `DataTree`.
        Raises:
            MissingExtra: ArviZ is not installed.
            RefinementFailed: No exact draws were reached; `refine=False` takes the network's.
        Example:
            for_loo = posterior.to_arviz()
        """
        were_given = isinstance(n, Draws)
        if not isinstance(n, Draws):
            is_chosen = bool(names or located.keys() - {"n"})
            how = refinement(self.card, refine, simulator, likelihood, checks and not is_chosen)
            n = self.sample(n, *names, seed=seed, refine=how, simulator=simulator if is_chosen else None, **located)
        return self._run(export(self._state, n, simulator, likelihood, refine, checks, were_given))

    def _repr_html_(self) -> str | None:
        with muted(), suppress(InvalidInput):  # Paired rows have no summary; the notebook then shows the repr.
            return self.summary()._repr_html_()
        return None


@documented_as(Posterior)
class AsyncPosterior(_Posterior):
    """`Posterior`, with `await` on each call. It has no `plot` or `to_pandas`: its results have."""

    def __init__(self, run: RunAsync, state: Conditioned) -> None:
        self._run = run
        self._state = state

    async def condition(self, given: Given = None, /, **named: Any) -> AsyncPosterior:
        return AsyncPosterior(self._run, await self._run(_condition(self.card, given, named, self._state)))

    async def summary(self, level: float = 0.9) -> Summary:
        return await self._run(self._state.summary(level))

    async def predict(self, /, *names: Name, quantiles: Sequence[float] = (), **located: Any) -> Prediction:
        return await self._run(self._state.predict(names, located, quantiles))

    async def sample(
        self,
        n: int | None = None,
        /,
        *names: Name,
        seed: int | None = None,
        refine: How | bool = False,
        simulator: OwnSimulator | None = None,
        **located: Any,
    ) -> Draws:
        n = self._count(n, seed, located)
        if simulator is not None:
            scenario = Scenario(self._state, simulator, names, located)
            return await self._run(scenario.sample(await self.sample(n, seed=seed, refine=refine)))
        if refine:
            how = Refine.of(refine)
            return await off_the_loop(self._state, how, self._run, lambda it: it.sample(n, names, located, seed))
        return await self._run(self._state.sample(n, names, located, seed))

    async def replicates(
        self,
        n: int | None = None,
        *,
        simulator: OwnSimulator | None = None,
        prior: bool = False,
        seed: int | None = None,
        refine: How | bool = False,
    ) -> Replicates:
        n = affordable(self.card, self.tokens, simulator) if n is None else n
        drawing = self._run(prior_draws(self._state, n, seed)) if prior else self.sample(n, seed=seed, refine=refine)
        return await self._run(replicates(self._state, await drawing, simulator, prior))

    async def to_arviz(
        self,
        n: int | Draws | None = None,
        /,
        *names: Name,
        seed: int | None = None,
        refine: How | bool | None = None,
        simulator: OwnSimulator | None = None,
        likelihood: LocalLikelihood | None = None,
        checks: bool = True,
        **located: Any,
    ) -> Any:
        were_given = isinstance(n, Draws)
        if not isinstance(n, Draws):
            is_chosen = bool(names or located.keys() - {"n"})
            how = refinement(self.card, refine, simulator, likelihood, checks and not is_chosen)
            n = await self.sample(
                n, *names, seed=seed, refine=how, simulator=simulator if is_chosen else None, **located
            )
        return await self._run(export(self._state, n, simulator, likelihood, refine, checks, were_given))

    async def evidence(self, how: How | None = None, /, *, seed: int | None = None) -> Evidence:
        return await off_the_loop(self._state, Refine.of(how), self._run, lambda it: it.evidence(seed))

    async def log_prob(self, given: Given = None, /, **named: Any) -> LogProb:
        return await self._run(self._state.log_prob(given, named))

    async def suggest(
        self, goal: str | Sequence[str] | None = None, n: int = 1, **options: Unpack[SuggestOptions]
    ) -> Suggestions:
        return await self._run(self._suggest(goal, n, options))


class Posteriors(many.Posteriors[P]):
    """What `Model.condition_many` gives. As with a pandas Series, index it by name and iterate over the posteriors.

    `summaries` has each one's summary, and `errors` the data sets that were refused and skipped.
    """

    @overload
    def pool(
        self: Posteriors[Posterior],
        across: Pooled = None,
        /,
        *,
        strict: bool = True,
        refine: bool = True,
        **named: Across,
    ) -> Group: ...

    @overload
    def pool(
        self: Posteriors[AsyncPosterior],
        across: Pooled = None,
        /,
        *,
        strict: bool = True,
        refine: bool = True,
        **named: Across,
    ) -> AsyncGroup: ...

    def pool(
        self: Posteriors[Any], across: Pooled = None, /, *, strict: bool = True, refine: bool = True, **named: Across
    ) -> Any:
        """Treat the data sets as one group, in which each pooled latent is normal over the people.

        Args:
            across: What `named` takes, as a dictionary.
            strict: Data that fail the fit check or disagree with the group, and a mean too sharp for the network, are
                an error and not a warning.
            refine: Use the model's likelihood, if the server has it, so that the network's errors do not add up.
            named: An `Across` for each latent to pool. The others keep their priors.
        Returns:
            The `Group`.
        Raises:
            InvalidInput: There are under two data sets, or no latent is named.
        Example:
            group = posteriors.pool(mu=amortix.Across(mean=stats.norm(0, 0.5), sd=stats.halfnorm(scale=0.3)))
        """
        if len(self) < 2:
            raise InvalidInput("a group needs two or more data sets", "data_sets")
        first = next(iter(self))
        states = {name: posterior._state for name, posterior in self.items()}
        kind = Group if isinstance(first, Posterior) else AsyncGroup
        return kind(first._run, self, states, {**(across or {}), **named}, strict, refine)


def _condition(
    card: Card, given: Given, named: Mapping[str, Any], earlier: Conditioned | None = None
) -> Exchange[Conditioned]:
    """The applications first take what is theirs from the values: bounds and a goal, or a field."""
    listed, values = split(given, named)
    card, domain = take_domain(card, values, earlier.domain if earlier else {})
    listed, notices = yield from fields.take_field(card, listed, values, earlier.tokens if earlier else ())
    state = yield from condition(card, listed, values, domain, earlier)
    state.keep(notices)
    return state
