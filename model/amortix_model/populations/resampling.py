"""Whole studies of the table's design, resampled from a population's emulated patients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from amortix.populations.network import Array
from amortix.populations.rows import block_of, blocks_of, places_in_block, samples_of
from amortix.populations.statistics import Statistic
from amortix.spec.arrays import Floats
from amortix_model.populations.forward import Forward, Patients
from amortix_model.populations.summary_statistics import FLOOR, Cell
from amortix_model.populations.transforms import SinhArcsinh, SpacingTransform, for_levels, for_widths, with_spacings

RESAMPLES, RESAMPLES_PER_ROW = 2000, 10
# How the moments change takes fewer, so a large table gets only about this many values resampled for that.
QUICK_VALUES, LEAST_QUICK = 4_000_000, 300
# So many stay in the processor's cache.
VALUES_AT_ONCE = 2**17
# In units of a readout's knee. The emulator's single precision resolves nothing finer.
FINEST = 1e-7

# For each statistic, the cells' numbers and their series. A block has that for each set of its patients.
Wanted = dict[Statistic, list[tuple[int, int]]]
Block = dict[tuple[int, ...], Wanted]


class Resampler:
    """It draws the same patients at every population, so that differences between populations are not noise.

    `blocks` list the fitted cells that share patients, and `rounding` is each one's last digit.
    """

    def __init__(self, forward: Forward, seed: int) -> None:
        self._forward = forward
        self._seed = seed
        self.blocks = blocks_of(cell.row for cell in forward.cells)
        rounding = np.array([fact.rounding for fact in forward.facts])
        self.rounding: Floats = np.maximum(rounding / forward.units(forward.cells), FINEST)
        self._count = max(RESAMPLES, RESAMPLES_PER_ROW * max(map(len, self.blocks)))
        values = sum(sample[0].n for sample in samples_of(forward.rows))
        self._quick = min(max(QUICK_VALUES // values, LEAST_QUICK), RESAMPLES)
        self._luck = np.random.default_rng([seed, 6]).random(len(forward.crowd.normals.T))
        self._fitted = self._plan(forward.cells)
        # Errors as large as rounding's.
        digits = np.random.default_rng([seed, 4]).uniform(-0.5, 0.5, (self._count, len(rounding)))
        self._errors: Floats = self.rounding * digits

    def studies(self, patients: Patients) -> Floats:
        """[resamples, fitted cells], rounded."""
        return self._studies(patients, self._fitted, self._count) + self._errors

    def quick_studies(self, point: Floats) -> Floats:
        patients, _ = self._forward.patients(point, self._forward.few)
        return self._studies(patients, self._fitted, self._quick) + self._errors[: self._quick]

    def printed(self, patients: Patients) -> Floats:
        """[resamples, the table's rows], in the user's units."""
        cells = self._forward.printed
        return self._studies(patients, self._plan(cells), RESAMPLES) * self._forward.units(cells)

    def viable(self, patients: Patients, series: Sequence[int]) -> Array:
        """The members who are viable in the arms of all these series."""
        members = np.arange(patients.values.shape[1])
        if patients.chances is None:
            return members
        viable = self._luck[members] < patients.chances[np.unique(self._forward.arm[list(series)])].min(0)
        return members[viable] if viable.sum() > 1 else members

    def _plan(self, cells: Sequence[Cell]) -> list[Block]:
        plan = []
        for block in blocks_of(cell.row for cell in cells):
            places = places_in_block(
                [row for row in self._forward.rows if block_of(row) == block_of(cells[block[0]].row)]
            )
            cohorts: Block = defaultdict(lambda: defaultdict(list))
            for i in block:
                series, row, statistic = cells[i]
                cohorts[tuple(places[row.cohort][: row.n])][statistic].append((i, series))
            plan.append(cohorts)
        return plan

    def _studies(self, patients: Patients, plan: Sequence[Block], count: int) -> Floats:
        rng = np.random.default_rng([self._seed, 2])
        columns: dict[int, Array] = {}
        for block in plan:
            chosen = rng.integers(patients.values.shape[1], size=(count, 1 + max(map(max, block))), dtype=np.int32)
            if patients.chances is not None:
                used = [series for each in block.values() for cells in each.values() for _, series in cells]
                # The next viable member stands in, so that few of them change when the population does.
                viable = self.viable(patients, used)
                chosen = viable[np.searchsorted(viable, np.arange(patients.values.shape[1])) % len(viable)][chosen]
            for places, statistics in block.items():
                members = chosen[:, places].astype(np.intp)
                for ordered in (False, True):
                    alike = {each: cells for each, cells in statistics.items() if each.needs_order == ordered}
                    columns.update(_printed_by(members, patients.values, alike, ordered))
        return np.array([columns[i] for i in range(len(columns))], np.float64).T

    def transform(self, patients: Patients, studies: Floats) -> SpacingTransform:
        """The one that makes these studies, of these patients, most nearly Gaussian."""
        cells = self._forward.cells
        finest = {
            cells[i].series: self.rounding[i] for i in np.argsort(-self.rounding) if not cells[i].statistic.is_width
        }
        levels = {
            series: for_levels(patients.values[series, self.viable(patients, [series])], rounding)
            for series, rounding in finest.items()
        }
        chosen = [
            for_widths(column, rounding) if cell.statistic.is_width else levels[cell.series]
            for cell, column, rounding in zip(cells, studies.T, self.rounding, strict=True)
        ]
        sample_of = {id(row): i for i, sample in enumerate(samples_of(self._forward.rows)) for row in sample}
        samples: dict[int, list[int]] = defaultdict(list)
        for i, cell in sorted(enumerate(cells), key=lambda each: each[1].statistic):
            if cell.statistic.kind == "quantile":
                samples[sample_of[id(cell.row)]].append(i)
        return with_spacings(SinhArcsinh(*np.array(chosen).T), list(samples.values()), studies, self.rounding)

    def deviations(self, transformed: Floats) -> Floats:
        """Widened so that their covariance has an unbiased inverse (Hartlap et al. 2007)."""
        deviations = transformed - transformed.mean(0)
        for block in self.blocks:
            deviations[:, block] *= np.sqrt(len(deviations) / (len(deviations) - len(block) - 2))
        return np.asarray(deviations)

    def covariance(self, deviations: Floats) -> Floats:
        covariance = np.zeros((len(self.rounding), len(self.rounding)))
        for block in self.blocks:
            part = deviations[:, block]
            covariance[np.ix_(block, block)] = part.T @ part / len(part)
        return covariance


def _printed_by(members: Array, values: Array, wanted: Wanted, ordered: bool) -> Iterator[tuple[int, Array]]:
    """Each cell's number and [resamples], for cohorts of these `members` [resamples, patients]."""
    every = sorted({series for cells in wanted.values() for _, series in cells})
    step = max(VALUES_AT_ONCE // members.size, 1)
    for some in (every[start : start + step] for start in range(0, len(every), step)):
        if ordered:
            cohorts = values[some].take(members, 1)
            cohorts.sort()
        else:
            # Sums are several times quicker with the patients outermost in memory.
            cohorts = values[some].take(members.T, 1).swapaxes(1, 2)
        for statistic, cells in wanted.items():
            found = {i: some.index(series) for i, series in cells if series in some}
            taken = cohorts if list(found.values()) == list(range(len(some))) else cohorts[list(found.values())]
            taken = np.maximum(taken, FLOOR) if statistic.needs_positive else taken
            yield from zip(found, statistic.of_sorted(taken), strict=True)
