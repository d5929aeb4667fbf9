"""Simulations as training rows: drawn afresh, or taken from a fixed dataset."""

from __future__ import annotations

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_checks import check_rows
from amortix.simulate.dataset_file import BLOCK_BYTES
from amortix.simulate.experiments import keep_chances
from amortix.simulate.parallel import HOPELESS, all_failed
from amortix.simulate.simulators import Simulator
from amortix.spec.errors import TrainingFailed
from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats, Ints
from amortix_model.simulations.arranging import arrange, as_designed, trials_for
from amortix_model.simulations.simulation import Simulations, Stored

PATIENT_SECONDS = 10.0
# How often in a row a design may fail for the contexts that are left, before it is given up on.
ATTEMPTS = 2000


class Rows(Protocol):
    """Simulations by number: first the usable ones, then those that failed."""

    @property
    def schema(self) -> Schema: ...

    def __len__(self) -> int: ...

    def take(self, indices: NDArray[np.int64], columns: slice = ...) -> Floats: ...


class Fresh:
    """A simulator's new simulations. Unless it is `selective`, all are kept, whatever their `keep_probability`."""

    def __init__(self, simulator: Simulator, selective: bool = True) -> None:
        self.simulator = simulator
        self.keep_probability = simulator.keep_probability if selective else None

    def draw(
        self, series: Ints, observed: Ints, points: int, rng: np.random.Generator, by_row: bool = False
    ) -> Simulations:
        schema = self.simulator.schema
        parameters = np.empty((len(series), len(schema.variables)))
        table = np.empty((len(series), points, col.POINT_X + max(1, len(schema.covariates))))
        missing = np.arange(len(series))
        began = time.perf_counter()
        attempts = itertools.count()
        usable = tried = last_usable = 0
        while len(missing):
            attempt = next(attempts)
            if self.simulator.context_options:
                # Rows that are hard to fill get several tries at once.
                asked = missing.repeat(min(2**attempt, max(1, len(series) // len(missing)), 8))
            else:
                # Never more than are missing, so that the share dropped is the share that fails.
                asked = missing[: self._at_once(trials_for(schema, points)) if usable else HOPELESS]
            rows, drawn, simulated = self._simulate(asked, series, observed, points, rng, by_row)
            usable += len(rows)
            tried += len(asked)
            last_usable = attempt if len(rows) else last_usable
            if not usable and _is_hopeless(tried, began):
                raise all_failed(schema, simulated, tried)
            if self.simulator.has_design and attempt - last_usable > ATTEMPTS:
                raise TrainingFailed(f"{schema.name} always fails at its design for {series[missing[0]]} observations")
            kept = self._kept(drawn.points, observed[rows], rng)
            parameters[rows[kept]] = drawn.parameters[kept]
            table[rows[kept]] = drawn.points[kept]
            missing = np.setdiff1d(missing, rows[kept])
        return Simulations(parameters, table, tried - usable)

    def table(self, count: int, points: int, rng: np.random.Generator) -> Stored:
        began = time.perf_counter()
        parts = []
        usable = tried = 0
        while usable < count:
            asked = min(count - usable, self._at_once(points) if usable else HOPELESS)
            made = Dataset.of(*self.simulator.run(asked, rng, points))
            parts.append(made.rows[: made.usable])
            usable += made.usable
            tried += asked
            if not usable and _is_hopeless(tried, began):
                raise all_failed(made.schema, made.rows, tried)
        return Stored(made.schema, np.concatenate(parts), tried - usable)

    def _at_once(self, points: int) -> int:
        schema = self.simulator.schema
        return _rows_at_once(schema.with_points(points) if schema.trials else schema)

    def _simulate(
        self, asked: Ints, series: Ints, observed: Ints, points: int, rng: np.random.Generator, by_row: bool
    ) -> tuple[Ints, Simulations, Floats]:
        """Which of the rows `asked` for got a usable simulation, those simulations, and all as they were made."""
        simulator = self.simulator
        if not simulator.has_design:
            made = Dataset.of(*simulator.run(len(asked), rng, trials_for(simulator.schema, points)))
            rows = asked[: made.usable]
            return rows, arrange(made.schema, made.rows[: made.usable], series[rows], points, rng, by_row), made.rows
        # With several outputs, half of the rows measure them all at each place, and the rest one at a place.
        outputs = 1 if simulator.chooses_outputs else len(simulator.schema.data)
        per_place = np.where(rng.integers(min(outputs, 2), size=len(asked)), outputs, 1)
        # An adaptive design may see only what is in the context from the start.
        sizes = (observed if simulator.adaptive_design else series)[asked]
        schema, simulated, failed = simulator.run(len(asked), rng, points, observed=-(-sizes // per_place))
        usable = simulated[~failed]
        check_rows(schema, usable)
        return asked[~failed], as_designed(schema, usable, sizes[~failed], per_place[~failed], rng, by_row), simulated

    def _kept(self, points: Floats, observed: Ints, rng: np.random.Generator) -> Bools | slice:
        if not self.keep_probability or not len(points):
            return slice(None)
        values = np.where(np.arange(points.shape[1]) < observed[:, None], points[..., col.POINT_VALUE], np.nan)
        contexts = {
            variable: np.where(points[..., col.POINT_VAR] == i, values, np.nan)
            for i, variable in enumerate(self.simulator.schema.variables)
            if variable.role == "data"
        }
        return rng.random(len(points)) < keep_chances(self.keep_probability, contexts)


class StoredRows(ABC):
    """A source that takes its simulations from `rows`."""

    rows: Rows

    @abstractmethod
    def _choose(self, count: int, rng: np.random.Generator) -> Ints:
        """The numbers of the next so many."""

    def draw(
        self, series: Ints, observed: Ints, points: int, rng: np.random.Generator, by_row: bool = False
    ) -> Simulations:
        chosen = self._choose(len(series), rng)
        parts = []
        for block in _blocks(self.rows.schema, len(series)):
            stored = self._read(chosen[block], trials_for(self.rows.schema, points), rng)
            parts.append(arrange(stored.schema, stored.rows, series[block], points, rng, by_row))
        return Simulations(np.concatenate([p.parameters for p in parts]), np.concatenate([p.points for p in parts]))

    def table(self, count: int, points: int, rng: np.random.Generator) -> Stored:
        return self._read(self._choose(count, rng), points, rng)

    def _read(self, chosen: Ints, points: int, rng: np.random.Generator) -> Stored:
        """Of long tables of trials, only a stretch of so many `points` is read."""
        schema = self.rows.schema
        if not schema.trials or points >= schema.points[0]:
            return Stored(schema, self.rows.take(chosen))
        parameters = len(schema.parameters)
        columns = len(schema.points) + len(schema.covariates)
        start = parameters + columns * int(rng.integers(schema.points[0] - points + 1))
        parts = [self.rows.take(chosen, part) for part in (slice(parameters), slice(start, start + columns * points))]
        return Stored(schema.with_points(points), np.concatenate(parts, 1))


class AllBut(StoredRows):
    """Rows at random, other than the held-out ones, which are sorted."""

    def __init__(self, rows: Rows, held_out: Ints) -> None:
        self.rows = rows
        self._before = held_out - np.arange(len(held_out))
        self.count = usable_in(rows) - len(held_out)

    def in_turn(self, places: Ints) -> InTurn:
        """The rows at these places among the `count` that are not held out."""
        return InTurn(self.rows, self._numbers(places))

    def _choose(self, count: int, rng: np.random.Generator) -> Ints:
        return self._numbers(rng.choice(self.count, count, replace=count > self.count))

    def _numbers(self, places: Ints) -> Ints:
        return places + np.searchsorted(self._before, places, "right")


class InTurn(StoredRows):
    """The chosen rows one after another, and then again."""

    def __init__(self, rows: Rows, chosen: Ints) -> None:
        self.rows = rows
        self.chosen = chosen
        self._next = 0

    def _choose(self, count: int, rng: np.random.Generator) -> Ints:
        self._next += count
        return self.chosen[np.arange(self._next - count, self._next) % len(self.chosen)]


def usable_in(rows: Rows) -> int:
    return len(rows) - rows.schema.failed


def check_some_usable(rows: Rows) -> None:
    if not usable_in(rows):
        raise all_failed(rows.schema, rows.take(np.arange(min(3, len(rows)))), len(rows))


def in_blocks(rows: Rows, count: int) -> Iterator[Floats]:
    """The first `count` of them."""
    return map(rows.take, _blocks(rows.schema, count))


def _blocks(schema: Schema, count: int) -> Iterator[Ints]:
    step = _rows_at_once(schema)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def _is_hopeless(failures: int, began: float) -> bool:
    """A quick simulator gets many more chances, so that one that seldom succeeds is not given up on by chance."""
    return failures >= HOPELESS * (1 if time.perf_counter() - began > PATIENT_SECONDS else 20)


def _rows_at_once(schema: Schema) -> int:
    """Few where they are long, since only some points of each are kept."""
    return max(1, BLOCK_BYTES // (8 * schema.width))
