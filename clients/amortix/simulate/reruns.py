"""A simulator run again at chosen latents and places, which it is given in the form that it had in training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from amortix.simulate.dataset_checks import as_numbers
from amortix.simulate.designs import APART, grid_points, is_grid
from amortix.simulate.options import has_free_units
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats
from amortix.spec.declarations import MOST_POINTS
from amortix.spec.errors import InvalidInput, TrainingFailed
from amortix.spec.rows import coordinates
from amortix.spec.variables import Covariate
from amortix.spec.wire import Query

# Covariates, and how many rows have had them before.
Row = tuple[tuple[float, ...], int]

MOST_VALUES, CALL_VALUES = 50_000_000, 2**19
# Shared noise is looked for in batches of runs: one batch for so many draws, within these numbers.
PROBES, DRAWS_A_BATCH, BATCHES = 128, 64, (4, 32)
# Between so many observed and new values. Chance gives any pair this normal score once in 30,000 times.
PROBED, LEAST_MEMORY = (32, 4), 5.4


def check_can_rerun(simulator: Simulator) -> None:
    variables = simulator.schema.variables
    is_free = has_free_units(variables) or any(c.span for c in simulator.schema.covariates)
    if simulator.adaptive_design or is_free or any(v.optimum_of for v in variables):
        cause = "chooses its own places, origin, units or optimum, so it cannot be run at yours"
        raise InvalidInput(f"{simulator.name} {cause}", "simulator")


def rerun(
    simulator: Simulator, parameters: Floats, asked: Sequence[Query], rng: np.random.Generator
) -> tuple[Floats, NDArray[np.bool_]]:
    """[draws, asked] for `parameters` [draws, latents and settings], and which draws failed.

    A label is its position, and NaN stands for a failure and for the outcome NaN.
    """
    rows = rows_of(simulator.schema.covariates, asked)
    design = {row: place for place, row in enumerate(_design(simulator, list(dict.fromkeys(rows))))}
    x = np.array([x for x, _ in design]).reshape(len(design), -1)
    first = next(iter(simulator.schema.covariates), None)
    if first and first.bounds and not (first.values or simulator.schema.trials or simulator.has_design):
        ties = np.arange(len(x)) - np.searchsorted(x[:, 0], x[:, 0])
        x[:, 0] += APART * (first.bounds[1] - first.bounds[0]) * ties
    size = len(x) * len(simulator.schema.data)
    if len(parameters) * max(size, len(asked)) > MOST_VALUES:
        raise InvalidInput(f"that makes over {MOST_VALUES:,} values; ask for fewer draws", "n", "over_limit")
    wanted: dict[str, list[int]] = {}
    for column, query in enumerate(asked):
        wanted.setdefault(query.var, []).append(column)
    places = np.array([design[row] for row in rows])
    values = np.empty((len(asked), len(parameters)))
    failed = np.empty(len(parameters), bool)
    step = max(1, CALL_VALUES // size)
    for some in (slice(start, start + step) for start in range(0, len(parameters), step)):
        try:
            outputs, failed[some] = simulator.run_at(parameters[some], x, rng)
        except TrainingFailed as error:
            raise InvalidInput(error.message, "simulator") from error.__cause__
        for name, columns in wanted.items():
            values[columns, some] = outputs[name].take(places[columns], 1, mode="clip").T
    values[~np.isfinite(values) | failed] = np.nan
    return values.T, failed


def rows_of(covariates: Sequence[Covariate], asked: Sequence[Query]) -> list[Row]:
    """The i-th value of each variable at a place is in the i-th row there. Data without covariates fill the first."""
    placed = [coordinates(query.x) for query in asked if query.x is not None]
    if any(len(x) != len(covariates) for x in placed):
        raise InvalidInput(f"each place needs {', '.join(c.name for c in covariates) or 'no covariates'}", "queries")
    columns = [as_numbers(c, np.array(each)) for c, each in zip(covariates, zip(*placed, strict=True), strict=False)]
    if not np.isfinite(columns).all():
        raise InvalidInput("each place needs finite numbers", "queries")
    places = list(zip(*(column.tolist() for column in columns), strict=True))
    first = places[0] if places else tuple((c.values or c.bounds or [0.0])[0] for c in covariates)
    turns = iter(places)
    return _counted((query.var, first if query.x is None else next(turns)) for query in asked)


def _counted(cells: Iterable[tuple[str, tuple[float, ...]]]) -> list[Row]:
    counts = Counter[tuple[str, tuple[float, ...]]]()
    rows = []
    for cell in cells:
        rows.append((cell[1], counts[cell]))
        counts[cell] += 1
    return rows


def _design(simulator: Simulator, rows: list[Row]) -> list[Row]:
    """A function of a fixed grid may step from each point to the next, so it gets them all, and no gap after them."""
    covariates = simulator.schema.covariates
    if simulator.schema.trials:
        return rows
    if not is_grid(covariates):
        return sorted(rows)
    grid = _counted(("", tuple(x)) for x in grid_points(covariates).tolist())
    others = set(rows).difference(grid)
    if others and (ignored := [c.name for c in covariates if not simulator.takes(c.name)]):
        raise InvalidInput(
            f"{simulator.name} does not take {ignored[0]}, so it has only its declared values", "queries"
        )
    values = np.array(covariates[0].replicated)
    steps = np.diff(values)
    if others and len(covariates) == 1 and len(steps) and np.allclose(steps, steps[0], 1e-6, 0):
        asked = np.array([x[0] for x, _ in others])
        later = np.arange(1, min((asked.max() - values[-1]) / steps[0], MOST_POINTS))
        gaps = later[~np.isin(later, ((asked - values[-1]) / steps[0]).round(4))]
        others |= {((x,), 0) for x in (values[-1] + steps[0] * gaps).tolist()}
    return sorted([*grid, *others])


def has_memory(
    simulator: Simulator, parameters: Floats, observed: Sequence[Query], asked: Sequence[Query], seed: int
) -> bool:
    """Whether, given draws of the `parameters`, new values share noise with the observed ones, or with their sum."""
    old, new = (
        {(q.var, () if q.x is None else tuple(coordinates(q.x))): q for q in each} for each in (observed, asked)
    )
    new = {cell: query for cell, query in new.items() if cell not in old}
    if simulator.schema.trials or not old or not new:
        return False
    size = len(simulator.schema.covariates)
    there, here = (np.array([x or (0,) * size for _, x in cells], np.float64) for cells in (old, new))
    nearest = np.argsort([np.abs(there - x).sum(1).min() for x in here], kind="stable")[: PROBED[1]]
    around = np.argsort(np.abs(there - here[nearest[0]]).sum(1), kind="stable")[: PROBED[0]]
    probed = [list(cells.values())[i] for cells, chosen in ((old, around), (new, nearest)) for i in chosen]
    rng = np.random.default_rng([seed, 2])
    total = np.zeros((len(around) + 1, len(nearest)))
    for batch in range(np.clip(-(-len(parameters) // DRAWS_A_BATCH), *BATCHES)):
        values, _ = rerun(simulator, np.tile(parameters[batch % len(parameters)], (PROBES, 1)), probed, rng)
        before, after = np.split(_ranks(values), [len(around)], 1)
        total += np.hstack([before, _ranks(before.sum(1, keepdims=True))]).T @ after
        if np.abs(total).max() * np.sqrt(PROBES / (batch + 1)) > LEAST_MEMORY:
            return True
    return False


def _ranks(values: Floats) -> Floats:
    """Centred, so that NaN has none. Columns have the length 1, or less where ties leave chance too much to say."""
    ranks = (values[:, None] > values).sum(1) - (values[:, None] < values).sum(1)
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=0), np.sqrt(len(values) ** 3 / 12)))
