"""A user's function, with the variables that it takes and gives."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace
from numpy.typing import NDArray

from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_checks import as_numbers, mark_outcomes
from amortix.simulate.designs import draw_design, draw_trials, grid_points, grid_size, is_grid
from amortix.simulate.experiments import Designed, Experiment, call_option, read_design
from amortix.simulate.forecasts import Forecast
from amortix.simulate.hints import after_exception, wrong_shape
from amortix.simulate.likelihoods import Likelihood
from amortix.simulate.options import check_design, check_optimum, check_units, has_free_units
from amortix.simulate.parallel import simulate_blocks
from amortix.simulate.randomness import Randomness
from amortix.simulate.signatures import arguments_of, check_order, is_returned, outputs_of
from amortix.spec.arrays import NO_VALUE, Floats, as_builtins, is_missing, whole
from amortix.spec.cards import Limits
from amortix.spec.declarations import (
    MOST_JOINT,
    MOST_POINTS,
    Declared,
    as_arguments,
    as_declared,
    by_name,
    covariates_of,
    flatten,
    most_observations,
    most_trials,
    one_draw,
)
from amortix.spec.dependence import Dependence
from amortix.spec.errors import AmortixError, InvalidInput, TrainingFailed
from amortix.spec.progress import progress_bar
from amortix.spec.transforms import Transform
from amortix.spec.variables import MOST_TRIALS, Variable

USUAL_OBSERVATIONS = 32
# The draws of a vectorized function in one trial call.
TRIAL_DRAWS = 4
# The trials of a simulation that is made only to check, time or identify the function.
FEW_TRIALS = 32


def simulator(
    *variables: Variable | list[Variable],
    vectorized: bool = False,
    max_observations: int | None = None,
    max_joint: int | None = None,
    min_observations: int = 0,
    example: Sequence[Mapping[str, Any]] = (),
    design: Callable[..., Any] | None = None,
    adaptive_design: Callable[..., Any] | None = None,
    keep_probability: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Simulator]:
    """Declare a function as the simulator of these variables. Its docstring's first paragraph describes the model.

    It is given what it names: latents, settings, covariates, `rng`, and `size`, the shape of the values wanted.
    It returns the data: the one output, or several as a tuple, a dict or a data frame. NaN or None means that it
    failed, but NaN in some of its independent rows, or `trials`, is an outcome.

    Args:
        variables: From `latent`, `setting`, `data`, `vector` and `trials`.
        vectorized: It makes many draws at once. Covariates are then [draws, points], and latents and settings
            [draws, 1], or [draws] where every output is a single value. A vector's parts are on the first axis.
        max_observations: The most values in a context, where a row of two outputs counts twice. The default is 32 for
            each output up to 128, or all points where they are fixed. Trials have `most` instead.
        max_joint: The most data values in one joint draw, up to 128. The default is 32, 128 for trials, or all points
            where they are fixed.
        min_observations: The smallest context.
        example: Tokens of a context to try the model with. By default the card gets a simulated one.
        design: `design(observed, points, rng)` returns the places [draws, points, covariates]. Each draw's first
            `observed` [draws] places are its context, and the others are predicted. It may return a dict instead:
            those `places`, the position of the one output that each of them has as `outputs` [draws, points], and any
            settings [draws] that it chooses.
        adaptive_design: `adaptive_design(measure, observed, points, rng)` calls `measure(places)` until it has
            measured `points` in all. It gets the values back, with NaN for those beyond the context. The function
            takes `experiment` in the place of covariates, and returns `experiment(observe)`.
        keep_probability: Takes each output by name, as [draws, points] with NaN outside the context and a label as its
            position, and returns the probability [draws], from 0.001 to 1, that training keeps the simulation.
    Returns:
        A decorator that makes a `Simulator`.
    Raises:
        InvalidInput: The variables do not go together, or the function's arguments are not theirs.
    Example:
        @amortix.simulator(latent("rate", (0.05, 2)), data("level", at=Covariate("day", (0, 30))))
        def fading(rate, day, rng):
            return rng.normal(np.exp(-rate * day), 0.2)
    """
    if len(variables) == 1 and callable(variables[0]):
        example = 'latent("rate", (0, 1)), data("y")'
        raise InvalidInput(f"it was given only the function; declare them, as in @simulator({example})", "variables")
    return partial(
        Simulator,
        variables=variables,
        vectorized=vectorized,
        max_observations=max_observations,
        max_joint=max_joint,
        min_observations=min_observations,
        example=example,
        design=design,
        adaptive_design=adaptive_design,
        keep_probability=keep_probability,
    )


class Outputs(NamedTuple):
    """Where a function's results go."""

    groups: dict[str, list[Variable]]
    targets: dict[Variable, Floats]  # [draws, points]
    vectors: dict[str, Floats]  # the same memory as [parts, draws, points], to take a whole array at once


class Simulator:
    """What `simulator` makes of a function. Calling it calls the function."""

    # The simulators that it chooses among, if `one_of` made it.
    rivals: tuple[Simulator, ...] = ()

    def __init__(
        self,
        function: Callable[..., Any],
        variables: Declared,
        vectorized: bool = False,
        max_observations: int | None = None,
        max_joint: int | None = None,
        *,
        min_observations: int = 0,
        example: Sequence[Mapping[str, Any]] = (),
        design: Callable[..., Any] | None = None,
        adaptive_design: Callable[..., Any] | None = None,
        keep_probability: Callable[..., Any] | None = None,
    ) -> None:
        declared = flatten(variables, stored=False)
        sizes: dict[str, object] = {"max_observations": max_observations, "max_joint": max_joint}
        sizes = {name: size for name, size in sizes.items() if size is not None} | {
            "min_observations": min_observations
        }
        if broken := [name for name, size in sizes.items() if not isinstance(size, int | np.integer)]:
            raise InvalidInput("give a whole number", broken[0])
        options = {"design": design, "adaptive_design": adaptive_design, "keep_probability": keep_probability}
        # These act on each context as training makes it.
        self.context_options = {name: option for name, option in options.items() if option is not None}
        if strange := [name for name, option in self.context_options.items() if not callable(option)]:
            raise InvalidInput("give a function", strange[0])
        trials = most_trials(declared)
        if trials and (unfit := [*self.context_options, *sizes.keys() & {"max_observations"}]):
            raise InvalidInput("trials have designs of their own, and up to most= rows; leave this out", unfit[0])
        if adaptive_design and (design or not vectorized):
            raise InvalidInput("it needs vectorized=True, and takes the place of design", "adaptive_design")
        self.function = function
        self.vectorized = vectorized
        self.design = design
        self.adaptive_design = adaptive_design
        self.keep_probability = keep_probability
        self.has_design = bool(design or adaptive_design)
        self.log_likelihood: Likelihood | None = None
        self.exact_forecast: Forecast | None = None
        self.name: str = getattr(function, "__name__", "simulator")
        self._randomness = Randomness(self.name, function, *filter(None, (design, adaptive_design)))
        covariates = covariates_of(declared)
        self._replicated = not covariates and "size" in inspect.signature(function).parameters.keys() - by_name(
            declared
        )
        check_design(declared, "design" if design else "adaptive_design" if adaptive_design else "", self._replicated)
        check_optimum(declared)
        check_units(declared, min_observations, bool(keep_probability))
        self._wanted = arguments_of(function, declared, bool(adaptive_design))
        check_order(function, list(by_name([v for v in declared if v.role == "data"])))
        # Whether a simulation can have any number of points, or always has the same ones.
        self.open_ended = self._replicated or bool(trials) or (bool(covariates) and not is_grid(covariates))
        # Whether NaN in a row is kept. The options need attention, which cannot read it.
        self.keeps_nan = bool(self._replicated or trials) and not self.context_options
        self._failure = np.inf if self.keeps_nan else np.nan
        self.few_points = FEW_TRIALS if trials else None
        points, replicates = grid_size(covariates) if is_grid(covariates) and not trials else (1, 0)
        declared = tuple(
            replace(v, repeats=replicates if self._is_series(v) else 1) if v.role == "data" else v for v in declared
        )
        if 1 < replicates <= points <= MOST_POINTS:
            declared = tuple(v.simulated_at(grid_points(covariates)) if v.covariates else v for v in declared)
        data = [v for v in declared if v.role == "data"]
        if trials:
            limits = Limits(trials * len(data), min_observations, max_joint=max_joint or MOST_JOINT)
            points = trials + -(-limits.max_joint // len(data))
        elif self.open_ended:
            most = min(USUAL_OBSERVATIONS * len(data), 4 * USUAL_OBSERVATIONS)
            limits = Limits(
                most if max_observations is None else max_observations,
                min_observations,
                max_joint=max_joint or USUAL_OBSERVATIONS,
            )
            points = min(limits.max_observations, MOST_TRIALS) + limits.max_joint
        else:
            counts = [points if v.covariates else 1 for v in data]
            total = sum(counts)
            most = min(total, most_observations(declared, counts) if max_observations is None else max_observations)
            limits = Limits(most, min_observations, max_joint=max(2, min(total, max_joint or MOST_JOINT)))
        self.schema = Schema(
            name=self.name,
            description=" ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())[:2000],
            variables=declared,
            limits=limits,
            points=tuple(points if self._is_series(v) else 1 for v in data),
            example=as_builtins(tuple(example)) or UNSET,
        )
        self._dependence = Dependence(self.schema.parameters)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def likelihood(self, function: Callable[..., Any]) -> Likelihood:
        """Declare this simulator's log likelihood, for exact answers.

        Args:
            function: As `Likelihood` describes it. It is vectorized if the simulator is, unless it comes as a
                `Likelihood` that says otherwise.
        Returns:
            The function, as a `Likelihood`.
        Raises:
            InvalidInput: It leaves out a variable, or names one that is not declared.
        Example:
            @decay.likelihood
            def log_likelihood(rate, dose, hours, level):
                return stats.norm.logpdf(level, dose * np.exp(-rate * hours), 0.2)
        """
        self._check_fixed_units("likelihood")
        stated = function if isinstance(function, Likelihood) else Likelihood(function, self.vectorized)
        stated.wanted(self.schema.variables)
        self.log_likelihood = stated
        return stated

    def forecast(self, function: Callable[..., Any]) -> Forecast:
        """Declare a function that draws further data exactly, given the latents and the context.

        Args:
            function: Takes what a simulator takes, with the covariates that are asked about, in any order. It may
                also take the context: `observed_y` for an output `y`, and `observed_t` for a covariate `t`. It returns
                the one output, given all those, and is vectorized if the simulator is.
        Returns:
            The function, as a `Forecast`.
        Raises:
            InvalidInput: The simulator has several outputs, or the function names something that is not declared.
        Example:
            decay.forecast(decay.function)  # Only if its values are independent, given the latents.
        """
        self._check_fixed_units("forecast")
        self.exact_forecast = Forecast(function, self.schema.variables, self.vectorized)
        return self.exact_forecast

    def _check_fixed_units(self, field: str) -> None:
        if has_free_units(self.schema.variables):
            raise InvalidInput("it would hold in one set of units, and this model takes any", field)

    def with_outcomes(self, found: Schema) -> Simulator:
        """A copy that knows where NaN is an outcome, as some of its simulations showed."""
        informed = copy.copy(self)
        informed.schema = self.schema.with_outcomes([found])
        return informed

    @property
    def is_noiseless(self) -> bool:
        """As far as the trial calls of `prepare` showed."""
        return self._randomness.is_noiseless

    @property
    def is_storable(self) -> bool:
        try:
            self.check_storable()
        except InvalidInput:
            return False
        return True

    def check_storable(self) -> None:
        """Raises `InvalidInput` if a table of simulations would lose part of the declaration."""
        if self.context_options:
            raise InvalidInput(
                "it acts on each context as training makes it, so a dataset, a pool or an upload cannot keep it. Train "
                f"{self.name} on this machine without a pool, or have an operator install it with --task",
                next(iter(self.context_options)),
            )
        self.schema.check_storable()

    def simulate(self, n: int, *, seed: int = 0, workers: int | None = None, progress: bool = True) -> Dataset:
        """Run the simulator on draws from the declared priors.

        Args:
            n: How many times.
            seed: It decides the simulations, whatever the number of workers.
            workers: How many processes. By default a slow simulator gets one for each core.
            progress: Show a bar.
        Returns:
            The `Dataset`.
        Raises:
            InvalidInput: The function disagrees with its declaration, or has a design, which a table would lose.
        Example:
            decay.simulate(100)["level"].shape
        """
        n = whole(n, "simulations", 1)
        seed = whole(seed, "seed", 0)
        with progress_bar(progress) as report:
            return Dataset.join(list(simulate_blocks(self, [range(n)], seed, workers, report)))

    def draw(self, count: int, rng: np.random.Generator, points: int | None = None) -> Dataset:
        """`points` sets the length of each series, where the simulator leaves that open."""
        self.check_storable()
        return Dataset.of(*self.run(count, rng, points))

    def run(
        self,
        count: int,
        rng: np.random.Generator,
        points: int | None = None,
        places: Floats | None = None,
        observed: NDArray[np.int64] | None = None,
    ) -> tuple[Schema, Floats, NDArray[np.bool_]]:
        """Rows in order, and which failed. `places` [count, parameters] are quantiles of the default prior.

        `observed` is the size of each row's context, for a design.
        """
        self.prepare()
        return self._run(count, rng, rng, points, places, observed)

    def run_at(
        self, parameters: Floats, x: Floats, rng: np.random.Generator
    ) -> tuple[dict[str, Floats], NDArray[np.bool_]]:
        """Each output [draws, points] for `parameters` [draws, some] at `x` [points, covariates], and which failed."""
        groups = by_name(self.schema.data)
        blocks = {
            name: np.empty((len(parts), len(parameters), len(x) if self._is_series(parts[0]) else 1))
            for name, parts in groups.items()
        }
        targets = {v: block for name, parts in groups.items() for v, block in zip(parts, blocks[name], strict=True)}
        plain = [
            name for name, parts in groups.items() if len(parts) > 1 and not (parts[0].covariates or parts[0].labels)
        ]
        outputs = Outputs(groups, targets, {name: blocks[name] for name in plain})
        with self._randomness.seeded(rng), np.errstate(all="ignore"):
            self._call_all(parameters, x[None].repeat(len(parameters), 0), outputs, {"rng": rng})
        is_bad = np.isinf if self.keeps_nan else lambda values: ~np.isfinite(values)
        failed = np.any([is_bad(block).any((0, 2)) for block in blocks.values()], 0)
        return {v.name: values for v, values in targets.items()}, failed

    def takes(self, name: str) -> bool:
        return name in self._wanted

    def prepare(self) -> None:
        """Raises `InvalidInput` if the function's noise would repeat. The first time, it makes a few trial calls."""
        self._randomness.prepare(self._probe)

    def twice(self, count: int, points: int) -> Floats:
        """[2, count, points, columns]: tables of trials, in pairs that share their latents and conditions."""
        self.prepare()
        runs = [
            self._run(count, np.random.default_rng(0), np.random.default_rng(n), points, None, None) for n in (1, 2)
        ]
        return np.array([schema.table(rows) for schema, rows, _ in runs])

    def _probe(self, inputs: np.random.Generator, rng: np.random.Generator) -> dict[str, Floats]:
        schema, rows, _ = self._run(TRIAL_DRAWS if self.vectorized else 1, inputs, rng, self.few_points, None, None)
        return {v.name: np.where(values == NO_VALUE, np.nan, values) for v, values, _ in schema.series(rows)}

    def _run(
        self,
        count: int,
        inputs: np.random.Generator,
        rng: np.random.Generator,
        points: int | None,
        places: Floats | None,
        observed: NDArray[np.int64] | None,
    ) -> tuple[Schema, Floats, NDArray[np.bool_]]:
        schema = self.schema.with_points(points) if points and self.open_ended else self.schema
        points = max(schema.points)
        if observed is None:
            observed = np.full(count, min(points, self.schema.limits.max_observations))
        rows = np.empty((count, schema.width))
        drawn = self._from_prior(count, inputs) if places is None else self._dependence.from_unit(places)
        rows[:, : len(schema.parameters)] = drawn
        chosen = None
        if not self.has_design:
            x = (draw_trials if schema.trials else draw_design)(schema.covariates, count, points, inputs)
        targets = {variable: values for variable, values, _ in schema.series(rows)}
        targets |= {v: rows[:, i : i + 1] for i, v in enumerate(schema.parameters) if is_returned(v, schema.variables)}
        outputs = Outputs(by_name(list(targets)), targets, schema.vectors(rows))
        with self._randomness.seeded(rng, rng.spawn(1)[0] if self.has_design else rng), np.errstate(all="ignore"):
            if self.adaptive_design:
                experiment = Experiment(self.adaptive_design, schema.variables, observed, points, inputs)
                self._call_all(rows, experiment.places, outputs, {"rng": rng, "experiment": experiment})
                experiment.check(schema.data[0], targets[schema.data[0]])
                x = experiment.places
                _clear_unused(schema, rows, x)
            else:
                if self.design:
                    x, settings, chosen = self._designed(observed, points, inputs)
                    for column, values in settings.items():
                        rows[:, column] = values
                    _clear_unused(schema, rows, x)
                self._call_all(rows, x, outputs, {"rng": rng})
        placed = [at for variable, _, at in schema.series(rows) if variable.covariates]
        for at in placed[: 1 if schema.trials else None]:
            at[:] = x
        # A lone row of a function that takes `size` is one simulation, as a population's members are.
        if self.keeps_nan and (points > 1 or schema.trials):
            return schema, rows, mark_outcomes(list(targets.values()))
        failed = ~np.all([np.isfinite(values).all(1) for values in targets.values()], 0)
        for variable in targets.keys() - schema.data:
            targets[variable][failed] = 0.0  # A failed simulation's latents are numbers too.
        for position, variable in enumerate(() if chosen is None else schema.data):
            targets[variable][chosen != position] = np.nan
        return schema, rows, failed

    def _designed(self, observed: NDArray[np.int64], points: int, rng: np.random.Generator) -> Designed:
        assert self.design
        given = call_option("design", self.design, observed.copy(), points, rng)
        return read_design(given, self.schema.variables, len(observed), points)

    @cached_property
    def chooses_outputs(self) -> bool:
        """Whether its design says which of several outputs each place has. The others are then NaN there."""
        if not self.design or len(self.schema.data) == 1:
            return False
        observed = np.array([self.schema.limits.max_observations])
        return self._designed(observed, max(self.schema.points), np.random.default_rng(0)).outputs is not None

    def _from_prior(self, count: int, rng: np.random.Generator) -> Floats:
        """Either way gives the default prior. Stored pools are tied to the first, and the recipes to the second."""
        parameters = self.schema.parameters
        if not self.has_design or any(variable.prior for variable in parameters):
            return self._dependence.from_unit(rng.random((len(parameters), count)).T)
        columns = [
            rng.integers(len(v.labels), size=count) if v.labels else Transform.of(v).to_user(rng.uniform(-1, 1, count))
            for v in parameters
        ]
        return np.array(columns, np.float64).reshape(len(parameters), count).T

    def _call_all(self, rows: Floats, x: Floats, outputs: Outputs, shared: dict[str, Any]) -> None:
        parameters = self.schema.parameters
        covariates = self.schema.covariates
        named = as_arguments(parameters, {v.name: rows[:, i] for i, v in enumerate(parameters)})
        places = {c.name: as_declared(c, x[..., d]) for d, c in enumerate(covariates)}
        if self.vectorized:
            axis = (..., None) if covariates or self._replicated else (...,)
            arguments = {name: array[axis] for name, array in named.items()} | places
            self._call(shared | {"size": x.shape[: len(axis)]} | arguments, outputs, slice(None), rows[0])
            return
        for i, row in enumerate(rows):
            arguments = one_draw(named, i) | {name: array[i] for name, array in places.items()}
            self._call(shared | {"size": x.shape[1]} | arguments, outputs, i, row)

    def _is_series(self, variable: Variable) -> bool:
        return self._replicated or bool(variable.covariates)

    def _call(self, arguments: Mapping[str, Any], outputs: Outputs, draws: int | slice, row: Floats) -> None:
        try:
            result = self.function(**{name: arguments[name] for name in self._wanted})
        except Exception as error:
            if self.adaptive_design and isinstance(error, AmortixError):
                raise
            among = "many draws, the first of them " * self.vectorized
            fix = after_exception(error, {name: arguments[name] for name in self._wanted}, arguments, self.vectorized)
            raise TrainingFailed(f"{self.name} raised {error!r} for {among}{self.schema.show(row)}; {fix}") from error
        if is_missing(result):
            for target in outputs.targets.values():
                target[draws] = self._failure
            return
        for name, given in outputs_of(outputs.groups, result):
            parts = outputs.groups[name]
            if name in outputs.vectors and type(given) is np.ndarray and given.dtype.kind in "fiu":
                target = outputs.vectors[name][:, draws]
                if len(target) == len(given) and given.shape in self._shapes(parts[0], target):
                    target[...] = given.reshape(target.shape)
                    continue
            for variable, part in zip(parts, given, strict=True):
                try:
                    values = as_numbers(variable, part)
                except InvalidInput as error:
                    labels = ". Words need labels=[...] in the declaration" * ("string to float" in error.message)
                    raise InvalidInput(f"{error.message}{labels}{self.schema.order_of_outputs}", error.field) from None
                self._store(variable, values, outputs.targets[variable][draws])

    def _shapes(self, variable: Variable, target: Floats) -> list[tuple[int, ...]]:
        return [target.shape] if self._is_series(variable) else [target.shape[:-1], target.shape]

    def _store(self, variable: Variable, values: Floats, target: Floats) -> None:
        if values.shape in (shapes := self._shapes(variable, target)):
            target[...] = values.reshape(target.shape)
        elif np.isnan(values).all():
            target[...] = self._failure
        else:
            wanted = wrong_shape(variable, values.shape, shapes[0], self.vectorized, self._is_series(variable))
            raise InvalidInput(f"{self.name} gave the shape {values.shape}; it must give {wanted}", variable.name)


def _clear_unused(schema: Schema, rows: Floats, x: Floats) -> None:
    """An optional covariate that is 0 throughout is not in use, and its optimum is 0 too."""
    optional = {c.name: d for d, c in enumerate(schema.covariates) if c.optional}
    for column, variable in enumerate(schema.parameters):
        if variable.optimum_of in optional:
            rows[:, column] *= x[..., optional[variable.optimum_of]].any(1)
