"""Fresh noise from every source of randomness that a user's function reaches, or an error that names the cause."""

from __future__ import annotations

import hashlib
import math
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from amortix.simulate.generators import Opaque, global_generators, reached_from, reseed, restore, state_of
from amortix.simulate.noise_checks import (
    GeneratorTrace,
    NoiseFindings,
    Outputs,
    Probe,
    attempt,
    check_not_copied,
    check_not_fixed,
)

# A search for generators that takes longer than this is repeated only so often that it takes a hundredth of the time.
QUICK_SEARCH_SECONDS = 0.001
# Of the generators of a call: `rng`, and the global ones of `np.random` and `random`.
ALWAYS_THERE = 3

# The functions that have had their first call in this process.
_started: set[uuid.UUID] = set()


class Randomness(Opaque):
    """The generators of some functions. Each is seeded from `rng` for a call, and is then put back as it was."""

    def __init__(self, name: str, *functions: Any) -> None:
        self.name = name
        self._functions = functions
        self._identity = uuid.uuid4()
        self._checked = self._needs_first_call = self._in_first_call = self.is_noiseless = False
        self._found: dict[int, Any] = {}
        self._found_until = 0.0
        self._trace: GeneratorTrace | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Each block's copy searches for its own generators, unless the search was slow and found none.
        is_futile = self._checked and self._found_until > 0 and not self._found
        return vars(self) | {"_found": {}, "_found_until": math.inf if is_futile else 0.0}

    def prepare(self, probe: Probe) -> None:
        """Comes before any simulation. The checks run once, and a copy in another process does not repeat them."""
        if self._checked:
            if self._needs_first_call and self._identity not in _started:
                self._first_call(probe)
            return
        self._first_call(probe)
        findings = NoiseFindings(partial(self._traced_call, probe))
        reached = self._reached().values()
        check_not_fixed(self.name, findings)
        if findings.unrepeatable and not any(isinstance(each, random.SystemRandom) for each in reached):
            check_not_copied(self.name, probe, findings)
        self._needs_first_call = bool(reached) or any(place >= ALWAYS_THERE for place in findings.drawn)
        self.is_noiseless = bool(findings.seen) and not (findings.noisy or findings.drawn)
        self._checked = True

    @contextmanager
    def seeded(self, rng: np.random.Generator, source: np.random.Generator | None = None) -> Iterator[None]:
        """For a call that gets `rng`. Four numbers from `source`, or else `rng`, seed any number of generators."""
        seed = (source or rng).integers(2**32, size=4)
        shared = global_generators()
        others = {
            way: each
            for way, each in (*((-place, each) for place, each in enumerate(shared[2:], 1)), *self._reached().items())
            if each is not rng.bit_generator and not isinstance(each, random.SystemRandom)
        }
        generators = [*shared[:2], *others.values()]
        states = list(map(state_of, generators))
        try:
            np.random.seed(seed)  # noqa: NPY002
            random.seed(seed[::-1].tobytes())
            for way, generator in () if self._in_first_call else others.items():
                reseed(generator, int.from_bytes(hashlib.sha256(b"%d %b" % (way, seed.tobytes())).digest()))
            with self._trace.over([rng.bit_generator, *generators]) if self._trace else nullcontext():
                yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                restore(generator, state)

    def _first_call(self, probe: Probe) -> None:
        """So that generators made on first use exist, and constants drawn on first use are the same everywhere."""
        self._in_first_call = True
        try:
            attempt(probe, 0, 0)
        finally:
            self._in_first_call = False
        self._found_until = 0.0
        _started.add(self._identity)

    def _traced_call(self, probe: Probe, inputs: int, noise: int, trace: GeneratorTrace) -> Outputs:
        self._trace = trace
        try:
            return attempt(probe, inputs, noise)
        finally:
            self._trace = None

    def _reached(self) -> dict[int, Any]:
        if (began := time.perf_counter()) >= self._found_until:
            self._found = reached_from(self._functions)
            self._found_until = 0.0
            if (spent := time.perf_counter() - began) > QUICK_SEARCH_SECONDS:
                self._found_until = began + 100 * spent
        return self._found
