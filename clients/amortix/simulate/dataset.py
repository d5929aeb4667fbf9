"""A table of simulations that already exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from amortix.schema import Schema
from amortix.simulate.dataset_checks import as_numbers, check_design, check_prior, check_rows, mark_outcomes
from amortix.simulate.dataset_file import WHOLE, DatasetFile, encode
from amortix.spec.arrays import NO_VALUE, Floats
from amortix.spec.cards import Limits
from amortix.spec.declarations import (
    MOST_JOINT,
    Declared,
    by_name,
    covariates_of,
    flatten,
    most_observations,
    most_trials,
)
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Covariate, Variable
from amortix.storage.files import save_file

# A covariate that takes no more different values than this is known at those alone.
FEW_VALUES = 16

Series = tuple[Floats, Floats]


class Dataset:
    """Stored simulations, from `from_columns`, `load` or `Simulator.simulate`. `dataset[name]` has a variable's."""

    def __init__(self, schema: Schema, rows: Floats, path: Path | None = None) -> None:
        self.path = path  # Where it was last loaded from or saved to.
        self.schema = schema
        self.rows = rows

    @staticmethod
    def from_columns(variables: Declared, columns: Any, *, name: str = "dataset", description: str = "") -> Dataset:
        """Declare a table of simulations that exist already.

        Args:
            variables: What `simulator` takes.
            columns: A mapping or a data frame, with an entry for each simulation. A vector is [simulations, parts].
                Data at covariates are a pair `(x, values)`, whose `x` is shared or differs by simulation. An output of
                `trials` is [simulations, trials], and so is a condition, unless it is [trials] for all. A NaN marks a
                failed simulation, unless its `x` is missing too; in independent rows it is an outcome.
            name: The default name of a model that learns from it.
            description: For that model's card.
        Returns:
            The `Dataset`.
        Raises:
            InvalidInput: The columns disagree with the variables, or the latents are not draws from their priors,
                or the places or conditions depend on them.
        Example:
            mass = np.random.default_rng(0).uniform(1, 5, 1000)
            columns = {"mass": mass, "weight": np.random.default_rng(1).normal(mass, 0.1)}
            amortix.Dataset.from_columns([latent("mass", (1, 5)), data("weight")], columns)
        """
        declared = flatten(variables)
        given = dict(_by_part(declared, columns))
        parameters = {v.name: as_numbers(v, given[v.name]) for v in declared if v.role != "data"}
        trials = most_trials(declared)
        if trials:
            series = _trials(declared, given, columns)
        else:
            series = {v.name: _series(v, given[v.name]) for v in declared if v.role == "data"}
        count = len(next(iter(series.values()))[0])
        for key, array in (parameters | {key: values[:, 0] for key, (values, _) in series.items()}).items():
            if array.shape != (count,):
                raise InvalidInput(f"give one entry for each of the {count} simulations, not {array.shape}", key)

        failed = np.zeros(count, bool)
        observed = np.zeros(count, np.int64)
        for values, x in series.values():
            present = ~np.isnan(x).any(2)
            failed |= (present & ~np.isfinite(values)).any(1)
            observed += present.sum(1)
            values[~present] = np.nan
        narrowed = _as_tried(declared, series) if trials else _as_observed(declared, series)
        points = tuple(values.shape[1] for values, _ in series.values())
        most = most_trials(narrowed) * len(series) or int(observed.max())
        schema = Schema(
            name=name,
            description=description,
            variables=narrowed,
            limits=Limits(
                min(max(most, 1), most_observations(narrowed, points)), max_joint=min(max(most, 2), MOST_JOINT)
            ),
            points=points,
        )
        outputs = [values for values, _ in series.values()]
        if schema.encoder == "pooled":
            failed = mark_outcomes(outputs)
        blocks = [part.reshape(count, -1) for values, x in series.values() for part in (values, x)]
        if trials:
            # Training takes a part of a table for a table, so it must not be sorted by condition or by outcome.
            table = np.dstack([*outputs, next(iter(series.values()))[1]])
            order = np.random.default_rng(0).random(table.shape[:2]).argsort(1)
            blocks = [table[np.arange(count)[:, None], order].reshape(count, -1)]
        rows = np.column_stack([*parameters.values(), *blocks])
        dataset = Dataset.of(schema, rows, failed | (observed == 0))
        check_prior(schema, dataset.rows[:, : len(parameters)])
        check_design(schema, rows)
        return dataset

    @staticmethod
    def of(schema: Schema, rows: Floats, failed: NDArray[np.bool_]) -> Dataset:
        """Checked, and with the failed rows last."""
        schema, failed = _with_outcomes(schema, rows, failed)
        count = int(failed.sum())
        rows = rows[np.argsort(failed, kind="stable")] if count else rows
        check_rows(schema, rows[: len(rows) - count])
        if count:
            check_rows(schema, rows[-count:], failed=True)
        return Dataset(replace(schema, failed=count), rows)

    @staticmethod
    def join(parts: Sequence[Dataset]) -> Dataset:
        rows = np.concatenate([p.rows[: p.usable] for p in parts] + [p.rows[p.usable :] for p in parts])
        schema = parts[0].schema.with_outcomes(p.schema for p in parts)
        usable = sum(p.usable for p in parts)
        if usable < len(rows) and any(v.nan_is_outcome for v in schema.variables):
            return Dataset.of(schema, rows, np.arange(len(rows)) >= usable)
        return Dataset(replace(schema, failed=len(rows) - usable), rows)

    @staticmethod
    def load(path: str | Path) -> Dataset:
        """Read the file at `path` that `save` wrote.

        Returns:
            The `Dataset`.
        Raises:
            InvalidInput: It is damaged, or no such file.
        Example:
            decay.simulate(100).save("decay.safetensors")
            amortix.Dataset.load("decay.safetensors")["rate"]
        """
        file = DatasetFile.open(Path(path))
        file.check()
        return Dataset(file.schema, np.concatenate(list(file.blocks(0, len(file)))), file.path.absolute())

    def save(self, path: str | Path) -> None:
        """Write a safetensors file at `path`. A file that is there stays whole until this one is.

        Raises:
            OSError: It cannot be written.
        Example:
            decay.simulate(100).save("decay.safetensors")
        """
        save_file(path, encode(self.schema, self.rows))
        self.path = Path(path).absolute()

    @property
    def failed(self) -> int:
        """How many simulations failed."""
        return self.schema.failed

    @property
    def usable(self) -> int:
        """How many did not fail."""
        return len(self) - self.failed

    def take(self, indices: NDArray[np.int64], columns: slice = WHOLE) -> Floats:
        return self.rows[indices, columns]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Floats:
        """A variable's numbers in the usable simulations; a vector's parts are on the last axis."""
        schema = self.schema
        rows = self.rows[: self.usable]
        found = dict(zip((v.name for v in schema.parameters), rows.T, strict=False))
        for variable, values, x in schema.series(rows):
            values = np.where(values == NO_VALUE, np.nan, values) if variable.nan_is_outcome else values
            found[variable.name] = values[:, 0] if values.shape[1] == 1 else values
            found |= {covariate.name: x[..., d] for d, covariate in enumerate(variable.covariates) if variable.trials}
        return found[name] if name in found else np.stack([found[v.name] for v in by_name(schema.variables)[name]], -1)

    def __repr__(self) -> str:
        return f"<Dataset {self.schema.name}: {self.usable} simulations, and {self.failed} that failed>"


def _with_outcomes(schema: Schema, rows: Floats, failed: NDArray[np.bool_]) -> tuple[Schema, NDArray[np.bool_]]:
    """NaN is an outcome if a table has it beside values. Otherwise a table that is NaN throughout has failed."""
    if schema.encoder != "pooled":
        return schema, failed
    lacks = [values == NO_VALUE for _, values, _ in schema.series(rows)]
    is_blank = np.all([each.all(1) for each in lacks], 0)
    kept = ~failed & ~is_blank
    found = [each.any(1)[kept].any() or v.nan_is_outcome for v, each in zip(schema.data, lacks, strict=True)]
    if not any(found):
        return schema, failed | is_blank
    new = [
        v.name for v, has in zip(schema.data, found, strict=True) if (has or is_blank.any()) and not v.nan_is_outcome
    ]
    return schema.marking(new), failed & ~is_blank


def _trials(variables: Sequence[Variable], given: Mapping[str, Any], columns: Any) -> dict[str, Series]:
    outputs = {v.name: as_numbers(v, _listed(v.name, given[v.name])) for v in variables if v.role == "data"}
    covariates = covariates_of(variables)
    if lacking := [c.name for c in covariates if c.name not in columns]:
        raise InvalidInput("give this condition as a column, [simulations, trials] or [trials]", lacking[0])
    conditions = {c.name: as_numbers(c, _listed(c.name, columns[c.name])) for c in covariates}
    shape = next(iter(outputs.values())).shape
    for name, array in (outputs | conditions).items():
        if len(shape) != 2 or not array.size or array.shape not in (shape, shape[name in conditions :]):
            raise InvalidInput(f"give [simulations, trials], alike in every column, not the shape {array.shape}", name)
    x = np.empty((*shape, len(covariates)))
    for d, (name, array) in enumerate(conditions.items()):
        if np.isnan(array).any():
            raise InvalidInput("every trial needs its conditions, and every simulation as many trials", name)
        x[..., d] = array
    return {name: (values, x) for name, values in outputs.items()}


def _listed(name: str, column: Any) -> Any:
    """A data frame's column of arrays, as one array can be made of it."""
    column = list(column) if getattr(column, "dtype", None) == np.dtype(object) and np.ndim(column) == 1 else column
    if isinstance(column, list) and len(lengths := set(map(np.size, column))) > 1:
        cause = f"these tables have {min(lengths)} to {max(lengths)} trials; cut them to one length"
        raise InvalidInput(f"{cause}, since NaN would be an outcome and not padding", name)
    return column


def _as_tried(variables: Sequence[Variable], series: Mapping[str, Series]) -> tuple[Variable, ...]:
    """As `_as_observed`, for trials."""
    x = next(iter(series.values()))[1]
    covariates = []
    for d, covariate in enumerate(covariates_of(variables)):
        if absent := [label for place, label in enumerate(covariate.labels or ()) if not (x[..., d] == place).any()]:
            raise InvalidInput(f"no trial has the label {absent[0]!r}; leave it out", covariate.name)
        covariates.append(covariate if covariate.labels else _narrowed(covariate, x[..., d].ravel(), False))
    most = min(most_trials(variables), x.shape[1])
    return tuple(replace(v, covariates=tuple(covariates), trials=most) if v.trials else v for v in variables)


def _by_part(variables: Sequence[Variable], columns: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, parts in by_name(variables).items():
        if all(v.name in columns for v in parts):
            yield from ((v.name, columns[v.name]) for v in parts)
        elif name not in columns:
            raise InvalidInput(f"there is no such column; there are {', '.join(map(str, columns))}", name)
        else:
            is_series = parts[0].covariates and not parts[0].trials
            x, given = _pair(parts[0], columns[name]) if is_series else (None, columns[name])
            numbers = as_numbers(parts[0], given)
            if numbers.ndim < 2 or numbers.shape[-1] != len(parts):
                raise InvalidInput(f"give {len(parts)} parts on the last axis, not the shape {numbers.shape}", name)
            for i, part in enumerate(parts):
                yield part.name, (x, numbers[..., i]) if is_series else numbers[..., i]


def _pair(variable: Variable, given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple) and len(given) == 2:
        return given
    if len(variable.covariates) == 1 and variable.covariates[0].values:
        variable.covariates[0].check_order("give the data as a pair (x, values)")
        return variable.covariates[0].replicated, given
    raise InvalidInput(f"give a pair: ({variable.covariates[0].name}, values)", variable.name)


def _series(variable: Variable, given: Any) -> Series:
    """Values [simulations, points], and covariates [simulations, points, covariates] that are NaN for padding."""
    inputs = len(variable.covariates)
    x, given = _pair(variable, given) if inputs else (None, given)
    values = _padded(variable, given) if inputs else as_numbers(variable, given)
    values = values[:, None] if values.ndim == 1 and not inputs else values
    if values.ndim != 2 or not values.size:
        raise InvalidInput(f"give one row of values for each simulation, not the shape {values.shape}", variable.name)
    if not inputs:
        return values, np.empty((*values.shape, 0))
    at = _padded(Variable(variable.name, "data"), x)
    at = at[..., None] if inputs == 1 and at.shape in (values.shape, values.shape[1:]) else at
    if at.shape not in ((*values.shape, inputs), (values.shape[1], inputs)):
        raise InvalidInput(f"x has the shape {at.shape}, which does not fit values of {values.shape}", variable.name)
    at = np.stack([covariate.rounded(at[..., d]) for d, covariate in enumerate(variable.covariates)], -1)
    return values, np.broadcast_to(at, (*values.shape, inputs))


def _padded(variable: Variable, given: Any) -> Floats:
    given = list(given) if getattr(given, "dtype", None) == np.dtype(object) or isinstance(given, range) else given
    if not (isinstance(given, list | tuple) and given and all(np.ndim(row) for row in given)):
        return as_numbers(variable, given)
    rows = [as_numbers(variable, row) for row in given]
    if len({row.shape[1:] for row in rows}) > 1:
        raise InvalidInput("every point needs the same number of covariates", variable.name)
    padded = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), np.nan)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def _as_observed(variables: Sequence[Variable], series: Mapping[str, Series]) -> tuple[Variable, ...]:
    """The declaration, narrowed to where the table has observations: elsewhere a model could only guess."""
    placed = [x for _, x in series.values() if x.shape[2]]
    shared = all(not x.strides[0] or np.array_equal(x, np.broadcast_to(x[0], x.shape), equal_nan=True) for x in placed)
    covariates = tuple(
        _narrowed(covariate, np.concatenate([x[: 1 if shared else None, :, d].ravel() for x in placed]), shared)
        for d, covariate in enumerate(covariates_of(variables))
    )
    narrowed = []
    for variable in variables:
        if variable.role == "data":
            x = series[variable.name][1]
            repeats = 0 if variable.covariates else x.shape[1]
            variable = replace(variable, covariates=covariates if variable.covariates else (), repeats=repeats)
            if variable.covariates and shared:
                variable = variable.simulated_at(x[0])
        narrowed.append(variable)
    return tuple(narrowed)


def _narrowed(covariate: Covariate, x: Floats, shared: bool) -> Covariate:
    seen = np.unique(x[np.isfinite(x)])
    if not len(seen):
        raise InvalidInput("the table has no finite value of this covariate", covariate.name)
    if shared or len(seen) <= FEW_VALUES:
        return Covariate(covariate.name, covariate.bounds, covariate.unit, values=seen.tolist())
    low, high = covariate.bounds or (seen[0], seen[-1])
    if seen[-1] - seen[0] < 0.9 * (high - low):
        raise InvalidInput(f"the table covers only {seen[0]:.6g} to {seen[-1]:.6g}; narrow the bounds", covariate.name)
    return Covariate(covariate.name, (low, high), covariate.unit, values=tuple(covariate.values))
