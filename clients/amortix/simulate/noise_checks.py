"""A few trial calls find the noise that seeding cannot make fresh: a fixed seed, or a state that is kept."""

from __future__ import annotations

import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.simulate.generators import state_of
from amortix.simulate.parallel import in_order
from amortix.spec.errors import AmortixError, InvalidInput

Outputs = Mapping[str, NDArray[Any]]
# Outputs by name, for inputs that the first generator decides and noise that the second does.
Probe = Callable[[np.random.Generator, np.random.Generator], Outputs]

# So many inputs are tried. A slow function that raises no suspicion gets fewer.
INPUTS = 16
PATIENT_SECONDS = 0.25
# Shares of an output's size. A solver that starts from its last solution keeps a state, but that is no noise.
ROUNDING = 1e-12
SOLVER_ERROR = 1e-6
# Keeps these calls apart from all simulations.
STREAM = 21

_DECORATED_BY_ERRSTATE = np.errstate()(lambda: None).__code__
_MERSENNE_WORDS = 624


class GeneratorTrace:
    """What one call does to the generators that were seeded for it, and which it seeds itself.

    With `shift`, each NumPy generator that it makes gets another seed, which shows the outputs that depend on it.
    """

    def __init__(self, traced: bool = False, shift: bool = False) -> None:
        self._traced = traced
        self._shift = shift
        self.starts: list[bytes] = []
        self.ends: list[bytes] = []
        self.python_seeds: set[str] = set()
        self.can_shift = self.hides_seed = False

    @contextmanager
    def over(self, generators: Sequence[Any]) -> Iterator[None]:
        self.starts += map(_position, generators)
        profiler: Any = sys.getprofile()
        if self._traced:
            sys.setprofile(self._note)
        try:
            yield
        finally:
            if self._traced:
                getattr(profiler, "enable", partial(sys.setprofile, profiler))()
            self.ends += map(_position, generators)

    def _note(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "c_call":
            self.hides_seed |= result.__name__ == "manual_seed"
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            if (seed := frame.f_locals["a"]) is not None:
                self.python_seeds.add(repr(seed))
        # NumPy's generators are compiled, all but this wrapper of `SeedSequence.generate_state`.
        elif (
            event == "return"
            and frame.f_code is _DECORATED_BY_ERRSTATE
            and isinstance(result, np.ndarray)
            and isinstance(next(iter(frame.f_locals["args"]), None), np.random.SeedSequence)
        ):
            self.can_shift = True
            # A RandomState overwrites this state from its seed.
            self.hides_seed |= result.size == _MERSENNE_WORDS
            if self._shift:
                np.invert(result, out=result)


Traced = Callable[[int, int, GeneratorTrace], Outputs]


def attempt(probe: Probe, inputs: int, noise: int) -> Outputs:
    """Nothing if the call fails. The simulations themselves report that."""
    try:
        return probe(np.random.default_rng([inputs, STREAM]), np.random.default_rng([inputs, STREAM, 1 + noise]))
    except AmortixError:
        return {}


class NoiseFindings:
    """What some calls show of a function. The sets hold names of outputs."""

    def __init__(self, call: Traced) -> None:
        self.seen: set[str] = set()
        self.continuous: set[str] = set()
        self.noisy: set[str] = set()
        self.unrepeatable: set[str] = set()
        self.shifted: set[str] = set()
        self._follow_seed: set[str] = set()
        # Places among the seeded generators.
        self.drawn: set[int] = set()
        self.fixes_seed = self.hides_seed = False
        began = time.monotonic()
        for inputs in range(INPUTS):
            self._try(partial(call, inputs))
            suspect = (self.fixes_seed or self.hides_seed or self.shifted) and self.seen - self.noisy
            if self.seen and not (suspect or self.with_undrawn_noise()) and time.monotonic() - began > PATIENT_SECONDS:
                break

    def with_fixed_noise(self) -> set[str]:
        """Whole numbers can hide real noise, so they pass if the function draws any."""
        quiet = (self.seen & self.continuous if self.drawn else self.seen) - self.noisy
        return quiet if self.fixes_seed or (self.hides_seed and not self.noisy) else quiet & self.shifted

    def with_undrawn_noise(self) -> set[str]:
        """Noise that follows the seed, though no generator moved on, is the same in the next call."""
        return set() if self.drawn else self._follow_seed - self.unrepeatable

    def _try(self, call: Callable[[int, GeneratorTrace], Outputs]) -> None:
        first = call(0, trace := GeneratorTrace(traced=True))
        other = call(1, other_trace := GeneratorTrace(traced=bool(trace.python_seeds)))
        self.seen |= {name for name, values in first.items() if np.isfinite(values).any()}
        self.continuous |= {name for name, values in first.items() if (values[np.isfinite(values)] % 1).any()}
        self.noisy |= _differing(first, other)
        self._follow_seed |= _differing(first, other, SOLVER_ERROR)
        self.unrepeatable |= _differing(first, call(0, GeneratorTrace()), SOLVER_ERROR)
        self.noisy |= self.unrepeatable
        pairs = enumerate(zip(trace.starts, trace.ends, strict=True))
        self.drawn |= {place for place, (start, end) in pairs if start != end and end not in other_trace.ends}
        self.fixes_seed |= bool({*trace.ends} & {*other_trace.ends} or trace.python_seeds & other_trace.python_seeds)
        self.hides_seed |= trace.hides_seed
        if trace.can_shift and self.seen - self.noisy:
            self.shifted |= _differing(first, call(0, GeneratorTrace(traced=True, shift=True)))


def check_not_fixed(name: str, findings: NoiseFindings) -> None:
    if fixed := findings.with_fixed_noise():
        raise InvalidInput(
            f"it seeds a random generator on each call, as default_rng(0) or np.random.seed(0) does, so {min(fixed)} "
            "has the same noise in every simulation; take the argument rng and draw the noise from that, "
            "and draw any fixed constants outside the function",
            name,
        )
    if undrawn := findings.with_undrawn_noise() & findings.continuous:
        raise InvalidInput(
            f"it draws from a copy of a random generator, or puts the generator's state back, so {min(undrawn)} has "
            "the same noise in one simulation after another; take the argument rng and draw from that itself",
            name,
        )


def check_not_copied(name: str, probe: Probe, findings: NoiseFindings) -> None:
    """For outputs that differ between calls with one seed. Two new processes tell true entropy from a kept state."""
    work = partial(_twice_each, probe, 2 if findings.unrepeatable <= findings.continuous else 2 * INPUTS)
    cure = "take the argument rng, and draw the noise, or the seed of whatever makes it, from that"
    try:
        [first], [second] = (in_order(work, [None], 1) for _ in range(2))
    except Exception as error:
        raise InvalidInput(
            f"{min(findings.unrepeatable)} depends on a counter or a random generator that cannot be reseeded, and a "
            f"trial of whether its noise would repeat in another process failed ({type(error).__name__}); {cure}",
            name,
        ) from error
    varying = set[str]().union(*map(partial(_differing, share=SOLVER_ERROR), first[::2], first[1::2]))
    if copied := varying.difference(*map(_differing, first, second)):
        raise InvalidInput(
            f"{min(copied)} depends on a state that is kept between calls, such as a counter or a random generator "
            f"that cannot be reseeded, so every process and every restart would repeat the same noise; {cure}",
            name,
        )


def _position(generator: Any) -> bytes:
    children = getattr(getattr(generator, "seed_seq", None), "n_children_spawned", 0)
    return pickle.dumps((state_of(generator), children))


def _twice_each(probe: Probe, count: int, _: None) -> list[Outputs]:
    attempt(probe, 0, 0)
    return [attempt(probe, number // 2, 0) for number in range(2 * count)]


def _differing(first: Outputs, second: Outputs, share: float = ROUNDING) -> set[str]:
    """By more than this share of their size, and where both calls succeeded."""
    with np.errstate(all="ignore"):
        return {
            name
            for name, values in first.items()
            if name in second
            and values.shape == second[name].shape
            and (np.abs(values - second[name]) > share * np.abs(values)).any()
        }
