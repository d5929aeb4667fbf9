"""What a run learns from and is judged on, whether that is a simulator or a dataset."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from amortix.schema import Schema
from amortix.simulate.dataset_checks import FEWEST_ROWS
from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Limits
from amortix.spec.errors import TrainingFailed
from amortix.spec.variables import Variable
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.simulations.manifest import Manifest
from amortix_model.simulations.simulation import Source
from amortix_model.simulations.sources import AllBut, Fresh, InTurn, Rows, check_some_usable, in_blocks, usable_in
from amortix_model.tasks import Subject, is_shipped

HELD_OUT_SHARE, FEWEST_HELD_OUT, MOST_HELD_OUT = 0.07, 30, 4000
# NaN is looked for in so many calls for so many tables of so many rows, and in more if the function is vectorized.
PILOT_CALLS, PILOT_TABLES, PILOT_ROWS, PILOT_STREAM = 8, 128, 64, 6
# So much of stored tables is read to learn their designs.
SAMPLED_CELLS, SAMPLED_TABLES = 4_000_000, 2000


@dataclass(frozen=True)
class TrainingData:
    """`unseen()` gives simulations that training never gets; `unselected()` does so without `keep_probability`.

    `task` is the simulator, if it is a shipped one, and `simulator` if it is a user's.
    """

    name: str
    description: str
    variables: tuple[Variable, ...]
    limits: Limits
    source: Source
    unseen: Callable[[], Source]
    unselected: Callable[[], Source]
    example: Sequence[dict[str, Any]] = ()
    task: Simulator | None = None
    simulator: Simulator | None = None
    origin: str = ""
    # Of a fixed dataset: how many simulations are usable, are held out of those, and failed.
    rows: int | None = None
    held_out: int = 0
    failed: int = 0
    # Where the rows fill only a part of the prior: it draws more values [count, parameters] as theirs were drawn.
    proposal: Callable[[int, np.random.Generator], Floats] | None = None
    # Of stored trials: it gives the conditions [tables, trials, covariates] of a sample of them.
    conditions: Callable[[], Floats] | None = None
    # The data hold estimates of the latents.
    estimated: bool = False

    @property
    def trained_rows(self) -> int:
        """0 for fresh simulations."""
        return (self.rows or 0) - self.held_out

    def failed_beside(self, usable: int) -> int:
        """The failed simulations of a fixed dataset that go with so many usable ones."""
        return round(self.failed * usable / (self.rows or 1))


def training_data_of(subject: Subject) -> TrainingData:
    """A simulator's simulations are fresh ones."""
    return of_simulator(subject) if isinstance(subject, Simulator) else of_rows(subject, origin_of(subject))


def fingerprint(subject: Subject) -> str:
    """It changes with what the subject simulates or holds."""
    return Manifest.of(subject, 0).origin if isinstance(subject, Simulator) else origin_of(subject)


def of_simulator(simulator: Simulator, origin: str = "") -> TrainingData:
    task = simulator if is_shipped(simulator) else None
    if simulator.keeps_nan and not task:
        rng = np.random.default_rng([0, 0, PILOT_STREAM])
        for _ in range(PILOT_CALLS * (4 if simulator.vectorized else 1)):
            if not all(variable.nan_is_outcome for variable in simulator.schema.data):
                simulator = simulator.with_outcomes(simulator.draw(PILOT_TABLES, rng, PILOT_ROWS).schema)
    unselected = partial(Fresh, simulator, selective=False)
    return _of_schema(
        simulator.schema, Fresh(simulator), partial(Fresh, simulator), unselected, task=task, origin=origin
    )


def of_rows(rows: Rows, origin: str) -> TrainingData:
    schema = rows.schema
    check_some_usable(rows)
    if (usable := usable_in(rows)) < FEWEST_ROWS:
        raise TrainingFailed(
            f"{usable} usable simulations ({schema.failed} more failed) are too few; "
            f"training needs {FEWEST_ROWS}, and does well with 10,000"
        )
    held_out = held_out_rows(usable)
    source = AllBut(rows, np.sort(held_out))
    unseen = partial(InTurn, rows, held_out)
    found = _of_schema(
        schema, source, unseen, unseen, origin=origin, rows=usable, held_out=len(held_out), failed=schema.failed
    )
    has_conditions = schema.trials and schema.covariates
    return replace(found, conditions=partial(_conditions, rows, usable) if has_conditions else None)


def _conditions(rows: Rows, usable: int) -> Floats:
    schema = rows.schema
    count = min(
        usable,
        SAMPLED_TABLES,
        max(SAMPLED_CELLS // (schema.points[0] * (len(schema.data) + len(schema.covariates))), 1),
    )
    chosen = np.sort(np.random.default_rng(0).choice(usable, count, replace=False))
    return schema.table(rows.take(chosen))[..., len(schema.data) :]


def held_out_rows(usable: int) -> Ints:
    """At random, since a table may be sorted, and the same whatever the run's seed."""
    count = int(np.clip(math.ceil(HELD_OUT_SHARE * usable), FEWEST_HELD_OUT, MOST_HELD_OUT))
    return np.random.default_rng(usable).choice(usable, count, replace=False)


def origin_of(rows: Rows) -> str:
    content = hashlib.sha256(msgspec.json.encode([rows.schema.points, rows.schema.failed]))
    for block in in_blocks(rows, len(rows)):
        content.update(block.tobytes())
    return content.hexdigest()[:16]


def _of_schema(
    schema: Schema, source: Source, unseen: Callable[[], Source], unselected: Callable[[], Source], **more: Any
) -> TrainingData:
    example = schema.example or ()
    return TrainingData(
        schema.name, schema.description, schema.variables, schema.limits, source, unseen, unselected, example, **more
    )
