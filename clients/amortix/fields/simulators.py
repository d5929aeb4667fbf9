"""A user's function from parameters and an initial state to a trajectory."""

from __future__ import annotations

import inspect
import itertools
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import UNSET

from amortix.fields.schema import AXES, Fields, FieldSchema, as_array, as_field, is_usable, parameters_of
from amortix.fields.trajectories import Trajectories, check_upload_size
from amortix.simulate.parallel import HOPELESS, PARALLEL_SECONDS, all_failed, cores, in_order
from amortix.simulate.randomness import Randomness
from amortix.spec.arrays import Floats, is_missing, whole
from amortix.spec.declarations import as_arguments, by_name, one_draw
from amortix.spec.dependence import Dependence
from amortix.spec.errors import InvalidInput, TrainingFailed
from amortix.spec.job_wire import JobSubject
from amortix.spec.progress import Progress, Report, progress_bar
from amortix.spec.variables import Variable

BLOCK = 20
USUAL_TRAJECTORIES = 2000
# Keeps these simulations apart from all others of the same seed.
STREAM = 11
NOISE_STREAM = 16

Noise = Callable[[Any, np.random.Generator], Any]


def field_simulator(
    *variables: Variable | list[Variable], initial: Any, noise: Noise | None = None
) -> Callable[[Callable[..., Any]], FieldSimulator]:
    """Declare a function as the simulator of a field.

    The function is given each parameter by name, the state `initial`, and `rng` if it names that. It returns the clean
    trajectory, as (frames, channels, height, width) or (frames, height, width), whose first frame is the initial state.
    NaN or None means that it failed.

    Args:
        variables: The latents and settings.
        initial: A function from `rng` to a random initial state, or one fixed array.
        noise: A function from a clean trajectory and `rng` to a recording of it, in the same shape. The world model
            learns the clean fields, and all that reads a field learns the recordings.

    Returns:
        A decorator, which makes a `FieldSimulator`.

    Raises:
        InvalidInput: A declaration is wrong, or a function does not take what it will be given.

    Example:
        @amortix.field_simulator(
            amortix.latent("leak", (0.02, 0.3)),
            initial=lambda rng: rng.random((8, 8)),
            noise=lambda field, rng: field + rng.normal(0, 0.01, field.shape),
        )
        def cooling(leak, initial):
            return initial * np.exp(-leak * np.arange(9))[:, None, None]
    """
    return lambda function: FieldSimulator(function, variables, initial, noise)


class FieldSimulator(JobSubject):
    """What `field_simulator` makes. Calling it calls the function, and so gives a clean trajectory.

    Example:
        model = client.train(heat)
        model.condition(field=heat.record(heat(0.2, 0.1, heat.initial(rng)[0]), rng))
    """

    job_kind = Trajectories.job_kind
    misplaced_advice = "a field simulator; use `amortix fields train`"

    def __init__(
        self, function: Callable[..., Any], variables: Sequence[Any], initial: Any, noise: Noise | None = None
    ) -> None:
        if noise is not None and not callable(noise):
            raise InvalidInput("give a function, as in lambda field, rng: rng.normal(field, 0.01)", "noise")
        self._noise = noise
        self._noise_randomness = Randomness("noise", noise)
        self.function = function
        self.variables = parameters_of(variables)
        self._initial = initial
        self.name: str = getattr(function, "__name__", "field")
        self._randomness = Randomness(self.name, function)
        self._initial_randomness = Randomness("initial", initial)
        self._state_shape: tuple[int, ...] = ()
        signature = inspect.signature(function)
        self._takes_rng = "rng" in signature.parameters
        names = [*by_name(self.variables), "initial", *["rng"] * self._takes_rng]
        try:
            signature.bind(**dict.fromkeys(names))
        except TypeError as error:
            raise InvalidInput(f"the function must take {', '.join(names)}, by name: {error}", self.name) from None

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    @cached_property
    def schema(self) -> FieldSchema:
        """The first simulation that succeeds tells the shape."""
        self._prepare()
        rng = np.random.default_rng(0)
        for row in (rows := draw_parameters(self.variables, HOPELESS, rng)):
            if (field := self._call(row, self.initial(rng), rng)) is not None:
                description = " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())[:2000]
                return FieldSchema(
                    name=self.name,
                    description=description,
                    variables=self.variables,
                    shape=field.shape,
                    noisy=True if self._noise else UNSET,
                )
        raise all_failed(
            FieldSchema(name=self.name, variables=self.variables, shape=(2, 1, 1, 1)).table(), rows, HOPELESS
        )

    def initial(self, rng: np.random.Generator) -> Fields:
        """A random initial state.

        Args:
            rng: The source of its randomness.

        Returns:
            (channels, height, width).

        Raises:
            InvalidInput: The declared function gave no finite array, or one of another shape than before.

        Example:
            heat.initial(np.random.default_rng(0))
        """
        self._initial_randomness.prepare(self._probe_initial)
        return self._draw_initial(rng)

    def _draw_initial(self, rng: np.random.Generator) -> Fields:
        with self._initial_randomness.seeded(rng):
            try:
                given = self._initial(rng) if callable(self._initial) else self._initial
            except Exception as error:
                raise TrainingFailed(f"the function for initial states, called with rng, raised {error!r}") from error
        state = as_array(given, "initial").copy()  # The function may fill the same array again.
        if state.ndim not in (2, 3) or not is_usable(state):
            raise InvalidInput(
                f"give finite numbers as (channels, height, width) or (height, width); the shape is {state.shape}",
                "initial",
            )
        self._state_shape = self._state_shape or state.shape
        if state.shape != self._state_shape:
            raise InvalidInput(f"it gave the shape {state.shape}, after {self._state_shape}; keep to one", "initial")
        return state[None] if state.ndim == 2 else state

    def record(self, field: Any, rng: np.random.Generator) -> Fields:
        """A recording of a clean trajectory, by the declared `noise`.

        Args:
            field: A trajectory in the simulator's shape.
            rng: The source of the noise.

        Returns:
            (frames, channels, height, width). Without any `noise` it is the field itself.

        Raises:
            InvalidInput: The field or its recording has a wrong shape, or is not finite.
            TrainingFailed: The function `noise` raised an error.

        Example:
            model.condition(field=heat.record(heat(0.2, 0.1, start), np.random.default_rng(0)))
        """
        clean = as_field(field, self.schema.shape)
        if not self._noise:
            return clean
        self._noise_randomness.prepare(lambda _, source: {"the recording": self._recorded(clean, source)})
        return self._recorded(clean, rng)

    def _recorded(self, field: Fields, rng: np.random.Generator) -> Fields:
        assert self._noise
        clean = field.reshape(-1, *self._state_shape).astype(np.float64)
        with self._noise_randomness.seeded(rng):
            try:
                given = self._noise(clean, rng)
            except Exception as error:
                raise TrainingFailed(
                    f"the function for noise, called with a field and rng, raised {error!r}"
                ) from error
        recording = as_array(given, "noise").copy()
        if recording.shape != clean.shape or not is_usable(recording):
            raise InvalidInput(
                f"give the whole recording, as finite numbers in the field's shape {clean.shape}; "
                f"the shape is {recording.shape}",
                "noise",
            )
        return recording.reshape(field.shape)

    def run(self, parameters: Floats, initial: Fields, rng: np.random.Generator) -> Fields:
        """One simulation for each row of parameters and initial state. One that fails is all NaN."""
        self._prepare()
        shape = self.schema.shape
        fields = np.full((len(parameters), *shape), np.nan, np.float32)
        for target, row, state in zip(fields, parameters, initial, strict=True):
            if (field := self._call(row, state, rng)) is not None:
                if field.shape != shape:
                    raise InvalidInput(f"it gave the shape {field.shape}, after {shape}; keep to one", self.name)
                target[:] = field
        return fields

    def draw(self, seed: int, block: range) -> Trajectories:
        """The simulations with these numbers, which start at a multiple of `BLOCK`."""
        rng = np.random.default_rng([seed, block.start, STREAM])
        parameters = draw_parameters(self.variables, BLOCK, rng)[: len(block)]
        initial = np.stack([self.initial(rng) for _ in range(BLOCK)][: len(block)])
        made = Trajectories.of(self.schema, parameters, self.run(parameters, initial, rng))
        if not self._noise:
            return made
        rng = np.random.default_rng([seed, block.start, NOISE_STREAM])
        recordings = np.empty(made.fields.shape, np.float32)
        for recording, field in zip(recordings, made.fields, strict=True):
            recording[:] = self.record(field, rng)
        return Trajectories(made.schema, made.parameters, made.fields, recordings)

    def simulate(self, n: int, *, seed: int = 0, workers: int | None = None, progress: bool = True) -> Trajectories:
        """Trajectories from the default prior, with their recordings, in memory.

        Args:
            n: How many.
            seed: With the same seed, the result is the same for any number of `workers`.
            workers: How many processes simulate. By default a slow simulator gets one for each core.
            progress: Whether to show a bar.

        Returns:
            The trajectories, with those that failed set apart.

        Raises:
            InvalidInput: A function gave a wrong shape, or the same noise each time.
            TrainingFailed: A function raised an error, or all the simulations failed.

        Example:
            heat.simulate(2000).save("heat.safetensors")
        """
        n = whole(n, "simulations", 1)
        seed = whole(seed, "seed", 0)
        with progress_bar(progress) as report:
            return Trajectories.join(list(self.draw_blocks(blocks_of(n), seed, workers, report)))

    def job_settings(self, config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        settings = dict(config)
        check_upload_size(self.schema, whole(settings.pop("simulations", USUAL_TRAJECTORIES), "simulations"))
        return self.name, settings

    def job_upload(self, config: Mapping[str, Any], seed: int, workers: int | None, progress: bool) -> bytes:
        count = config.get("simulations", USUAL_TRAJECTORIES)
        return self.simulate(count, seed=seed, workers=workers, progress=progress).encode()

    def draw_blocks(
        self, blocks: Sequence[range], seed: int, workers: int | None, report: Report
    ) -> Generator[Trajectories, None, None]:
        self._prepare()
        work = partial(self.draw, seed)
        began = time.monotonic()
        done = 0
        total = sum(map(len, blocks))
        first = [work(block) for block in blocks[:1]]
        if workers is None:
            workers = cores() if (time.monotonic() - began) * (len(blocks) - 1) > PARALLEL_SECONDS else 0
        with closing(in_order(work, blocks[1:], workers if workers > 1 else 0)) as rest:
            for part in itertools.chain(first, rest):
                yield part
                done += len(part)
                report(Progress(done, total, None, (time.monotonic() - began) * (total / done - 1), "simulating"))

    def _prepare(self) -> None:
        self._initial_randomness.prepare(self._probe_initial)
        self._randomness.prepare(self._probe)

    def _probe_initial(self, _: np.random.Generator, rng: np.random.Generator) -> dict[str, Fields]:
        return {"the initial state": self._draw_initial(rng)}

    def _probe(self, inputs: np.random.Generator, rng: np.random.Generator) -> dict[str, Fields]:
        field = self._call(draw_parameters(self.variables, 1, inputs)[0], self.initial(inputs), rng)
        return {} if field is None else {"the field": field.copy()}

    def _call(self, row: Floats, state: Fields, rng: np.random.Generator) -> Fields | None:
        named = as_arguments(self.variables, {v.name: row[i : i + 1] for i, v in enumerate(self.variables)})
        arguments = one_draw(named, 0)
        try:
            with self._randomness.seeded(rng), np.errstate(all="ignore"):
                start = state.reshape(self._state_shape).astype(np.float64)
                result = self.function(**arguments, initial=start, **({"rng": rng} if self._takes_rng else {}))
        except Exception as error:
            raise TrainingFailed(
                f"{self.name} raised {error!r} for {arguments}; return NaN for a simulation that is to be dropped"
            ) from error
        if is_missing(result) or not is_usable(field := as_array(result, self.name)):
            return None
        field = field[:, None] if field.ndim == 3 else field
        if field.shape[1:] != state.shape or len(field) < 2:
            raise InvalidInput(
                f"it gave the shape {np.shape(result)} from an initial state of {start.shape}; give {AXES}", self.name
            )
        if np.abs(field[0] - state).max() > 1e-4 * np.abs(state).max():
            raise InvalidInput(
                "its first frame differs from the initial state; start the trajectory there, "
                "and copy each frame of a state that changes in place",
                self.name,
            )
        return field


def draw_parameters(variables: Sequence[Variable], count: int, rng: np.random.Generator) -> Floats:
    return Dependence(variables).from_unit(rng.random((len(variables), count)).T)


def blocks_of(count: int) -> list[range]:
    return [range(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK)]
