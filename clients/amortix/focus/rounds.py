"""The simulations of each round, and its part of the budget."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from amortix.focus.wire import (
    FEWEST_SIMULATIONS,
    MOST_PARAMETERS,
    MOST_SIMULATIONS,
    ROUND_SHARE,
    Guidance,
    Round,
    tokens_for,
)
from amortix.simulate.dataset import Dataset
from amortix.simulate.dry_run import dry_run
from amortix.simulate.parallel import block_size, simulate_blocks
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import DEFAULT_MINUTES, USUAL_BYTES, USUAL_SIMULATIONS, model_name
from amortix.spec.progress import Report

# Without a number of simulations, they get this share of the minutes, up to so many.
SIMULATING_SHARE, PLENTY = 0.25, 100_000
# However long the earlier rounds took, so much of the minutes counts as left.
LEAST_LEFT = 0.25
STREAM = 31


class Rounds:
    """Call `simulate`, train on that with `settings`, and `follow` the guidance, until the round is the last."""

    def __init__(self, simulator: object, focus: Any, settings: Mapping[str, Any], workers: int | None) -> None:
        if not isinstance(simulator, Simulator):
            cause = "it runs new simulations where the data point, so a dataset or a field cannot be focused"
            raise InvalidInput(f"{cause}; give a function marked with @amortix.simulator(...)", "focus")
        if simulator.context_options:
            cause = "rounds keep their simulations in a table, which cannot hold the option"
            raise InvalidInput(f"{cause} {next(iter(simulator.context_options))}; leave one of the two out", "focus")
        schema = simulator.schema
        schema.check_storable()
        if all(v.role != "latent" for v in schema.variables) or len(schema.parameters) > MOST_PARAMETERS:
            raise InvalidInput(f"it needs a latent, and takes up to {MOST_PARAMETERS} latents and settings", "focus")
        self._settings = {name: value for name, value in settings.items() if value is not None}
        self._total = self._settings.pop("simulations", None)
        if self._total is not None and self._total not in range(FEWEST_SIMULATIONS, MOST_SIMULATIONS + 1):
            raise InvalidInput(f"focus takes {FEWEST_SIMULATIONS} to {MOST_SIMULATIONS} in all", "simulations")
        self.simulator = simulator
        # A model that answers for any data is not to be replaced by accident.
        self.name = f"{model_name(schema.name)[:56]}-focused"
        self.round = Round(msgspec.to_builtins(tokens_for(schema, focus)))
        self._workers = workers
        self._seed = self._settings.get("seed", 0)
        self._steps = self._settings.pop("steps", None)
        self._minutes = self._settings.pop("minutes", DEFAULT_MINUTES)
        self._seconds = 0.0
        self._kept: list[Dataset] = []
        self._levels = np.zeros((0, 0))

    def simulate(self, report: Report) -> Dataset:
        """All that this round trains on."""
        began = time.monotonic()
        if self.round.number == 1:
            dry_run(self.simulator)
            total = int(self._total or self._affordable())
            first = int(ROUND_SHARE * total)
            self.round = replace(self.round, spent=first, left=total - first)
            rng = np.random.default_rng([self._seed, 0, STREAM])
            self._levels = rng.random((first, len(self.simulator.schema.parameters)))
        numbered: Any = np.column_stack([np.arange(len(self._levels)), self._levels])
        report = in_round(report, self.round)
        draw: Any = partial(_block, self.round.number)
        blocks = simulate_blocks(self.simulator, [numbered], self._seed, self._workers, report, draw)
        dataset = Dataset.join([*self._kept, *blocks])
        self._kept = [Dataset(replace(dataset.schema, is_focused=True), dataset.rows)]
        # As ever, simulations that were asked for by number come on top of the minutes.
        self._seconds += 0 if self._total else time.monotonic() - began
        return self._kept[0]

    def settings(self) -> dict[str, Any]:
        share = ROUND_SHARE if self.round.left else 1.0
        if self._steps:
            left = self._steps * (1 - ROUND_SHARE) ** (self.round.number - 1)
            return self._settings | {"steps": max(1, int(share * left))}
        return self._settings | {"minutes": share * max(self._minutes - self._seconds / 60, LEAST_LEFT * self._minutes)}

    def follow(self, guidance: Guidance) -> None:
        [last] = self._kept
        failed = sum(row >= last.usable for row in guidance.kept)
        self._kept = [Dataset(replace(last.schema, failed=failed), last.rows[guidance.kept])]
        self._levels = np.array(guidance.levels)
        self._seconds += guidance.seconds
        self.round = guidance.round

    def _affordable(self) -> float:
        """A budget in steps never lets the clock decide."""
        count: float = USUAL_SIMULATIONS
        if not self._steps:
            self.simulator.prepare()
            began = time.perf_counter()
            timed = self.simulator.draw(block_size(self.simulator), np.random.default_rng(0))
            count = SIMULATING_SHARE * 60 * self._minutes * len(timed) / (time.perf_counter() - began)
        return max(min(count, PLENTY, USUAL_BYTES / (8 * self.simulator.schema.width)), FEWEST_SIMULATIONS)


def in_round(report: Report, current: Round) -> Report:
    return lambda progress: report(replace(progress, part=f"round {current.number}"))


def _block(number: int, simulator: Simulator, seed: int, numbered: Floats) -> Dataset:
    rng = np.random.default_rng([seed, number, int(numbered[0, 0]), STREAM])
    return Dataset.of(*simulator.run(len(numbered), rng, places=numbered[:, 1:]))
