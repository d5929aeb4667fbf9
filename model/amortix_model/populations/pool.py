"""The part of a dataset that a table of summaries needs, as an emulator's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from amortix.populations.pool import LEAST_POOL, MOST_POOL
from amortix.populations.rows import refuse
from amortix.populations.viability import is_implausible
from amortix.populations.wire import Question
from amortix.schema import Schema
from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.transforms import to_unit
from amortix.spec.variables import Variable

Output = tuple[str, float | None]
# A parameter's values may leave no gap wider than this share of its range.
WIDEST_GAP = 0.25
# Of a pool with no more outputs than this, all are learnt, so that the emulator serves any table.
MOST_OUTPUTS = 512


@dataclass(frozen=True)
class Pool:
    """`inputs` run from -1 to 1, latents first. `values` has a column for each of `outputs`, NaN if not viable."""

    schema: Schema
    outputs: list[Output]
    inputs: Floats
    values: Floats

    @staticmethod
    def of(dataset: Dataset | DatasetFile, question: Question) -> Pool:
        schema = dataset.schema
        _check_size(len(dataset), len(dataset) - schema.failed)
        wanted = {(row.readout, row.time) for row in question.rows}
        times = schema.covariates[0].values if schema.covariates else ()
        every: set[Output] = {
            (v.name, t) for v in schema.data if not v.labels for t in (times if v.covariates else [None])
        }
        outputs = sorted(wanted | every if len(every) <= MOST_OUTPUTS else wanted)
        blocks = [dataset.rows] if isinstance(dataset, Dataset) else dataset.blocks(0, len(dataset))
        parts = [
            (
                b[:, : len(schema.parameters)].copy(),
                _values(schema, b, outputs),
                is_implausible(schema, b, question.plausible),
            )
            for b in blocks
        ]
        parameters, values, lost = map(np.concatenate, zip(*parts, strict=True))
        lost[len(dataset) - schema.failed :] = True
        _check_size(len(dataset), int((~lost).sum()))
        values[lost] = np.nan
        columns = dict(zip((v.name for v in schema.parameters), parameters.T, strict=True))
        for variable in schema.parameters:
            if variable.type == "continuous":
                _check_varied(variable, columns[variable.name])
        faults = {output: _fault(column) for output, column in zip(outputs, values[~lost].T, strict=True)}
        refuse((row.row, fault) for row in question.rows if (fault := faults[row.readout, row.time]))
        ordered = sorted(schema.parameters, key=lambda variable: variable.role != "latent")
        inputs = np.hstack([encode(v, columns[v.name]) for v in ordered])
        return Pool(schema, [o for o in outputs if not faults[o]], inputs, values[:, [not faults[o] for o in outputs]])

    @cached_property
    def logs(self) -> NDArray[np.bool_]:
        """Whether each latent is declared on the log scale."""
        return np.array([v.scale == "log" for v in self.schema.parameters if v.role == "latent"])

    @property
    def latents(self) -> int:
        return len(self.logs)

    def values_of(self, readout: str) -> Floats:
        """[viable simulations, times]"""
        values: Floats = self.values[:, [name == readout for name, _ in self.outputs]]
        return values[~np.isnan(values[:, 0])]

    def settings(self, given: Mapping[str, float | str]) -> Floats:
        """A cohort's settings, as the last of the inputs."""
        parts = [
            encode(v, np.array([v.labels.index(str(given[v.name])) if v.labels else given[v.name]], np.float64))[0]
            for v in self.schema.parameters
            if v.role == "setting"
        ]
        return np.concatenate([np.empty(0), *parts])


def _check_size(count: int, viable: int) -> None:
    if viable < LEAST_POOL // 2 or count > MOST_POOL:
        cause = f"the pool has {count} simulations, {viable} of them usable"
        raise InvalidInput(f"{cause}; an emulator learns from {LEAST_POOL} to {MOST_POOL}", "dataset", "over_limit")


def encode(variable: Variable, values: Floats) -> Floats:
    if variable.labels:
        return np.where(values[:, None] == np.arange(len(variable.labels)), 1.0, -1.0)
    return 2 * to_unit(variable, values)[:, None] - 1


def _values(schema: Schema, block: Floats, outputs: Sequence[Output]) -> Floats:
    series = {v.name: (values, x) for v, values, x in schema.series(block)}
    columns = []
    for name, time in outputs:
        values, x = series[name]
        there = np.ones(values.shape, bool) if time is None else x[..., 0] == time
        columns.append(np.where(there.any(1), values[np.arange(len(block)), there.argmax(1)], np.nan))
    return np.column_stack(columns)


def _check_varied(variable: Variable, values: Floats) -> None:
    if np.diff(np.sort(to_unit(variable, values)), prepend=0, append=1).max() > WIDEST_GAP:
        cause = f"the pool never varied this across its bounds: it has only {values.min():g} to {values.max():g}"
        raise InvalidInput(f"{cause}; simulate one with amortix.sobol_pool", variable.name, "not_varied")


def _fault(values: Floats) -> str:
    if np.isnan(values).any():
        return "not every simulation in the pool has this readout at this time; simulate one with amortix.sobol_pool"
    if np.ptp(values) <= 1e-12 * np.abs(values).max():
        return f"the simulator gives {values[0]:g} here whatever the parameters, so this row says nothing; delete it"
    return ""
