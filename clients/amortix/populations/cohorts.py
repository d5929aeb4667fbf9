"""Studies of a given design, run on the simulator itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from amortix.populations.parameters import Variation
from amortix.populations.rows import arm_of, blocks_of, places_in_block, statistic_of
from amortix.populations.viability import Ranges, draw_viable, is_implausible
from amortix.populations.wire import Normal, Row
from amortix.simulate.simulators import Simulator
from amortix.spec.arrays import Floats
from amortix.spec.transforms import to_unit

PATIENTS_AT_ONCE = 100_000
# For each viable patient, at most.
TRIES = 100


@dataclass(frozen=True)
class Cohorts:
    """`simulator` has the rows' times, and `assay` the priors of log CVs, from which each study draws its own.

    A readout with one of the `scales` has its noise added.
    """

    simulator: Simulator
    variation: Variation
    rows: Sequence[Row]
    assay: Mapping[str, Normal]
    scales: Mapping[str, float]
    plausible: Ranges

    def printed(self, centres: Floats, spreads: Floats, rng: np.random.Generator) -> Floats:
        """[studies, rows], for populations [studies, parameters]. It is NaN where hardly any patient is viable."""
        printed = np.empty((len(centres), len(self.rows)))
        cvs = {name: rng.lognormal(prior.mean, prior.sd, len(centres)) for name, prior in self.assay.items()}
        for block in blocks_of(self.rows):
            rows = [self.rows[i] for i in block]
            places = places_in_block(rows)
            count = 1 + max(map(max, places.values()))
            series = {(arm_of(row), row.readout, row.time): row for row in rows}
            step = max(PATIENTS_AT_ONCE // count, 1)
            for some in (slice(start, start + step) for start in range(0, len(centres), step)):
                populations = np.stack([centres[some], spreads[some]]).repeat(count, 1)
                propose = partial(self._patients, list(series.values()), populations, rng)
                values = draw_viable(propose, populations.shape[1], rng, TRIES).T.reshape(len(series), -1, count)
                for each, row in zip(values, series.values(), strict=True):
                    if scale := self.scales.get(row.readout):
                        each += rng.normal(0, scale * cvs[row.readout][some, None], each.shape)
                    elif row.readout in cvs:
                        each *= rng.lognormal(0, np.sqrt(np.log1p(cvs[row.readout][some, None] ** 2)), each.shape)
                measured = dict(zip(series, values, strict=True))
                for i, row in zip(block, rows, strict=True):
                    cohorts = np.sort(measured[arm_of(row), row.readout, row.time][:, places[row.cohort][: row.n]])
                    with np.errstate(all="ignore"):
                        printed[some, i] = statistic_of(row).of_sorted(cohorts) + 0 * cohorts[:, -1]
        return printed

    def _patients(
        self, series: Sequence[Row], populations: Floats, rng: np.random.Generator, which: NDArray[np.int64]
    ) -> tuple[Floats, Floats]:
        """[patients, series], and whether each is viable in every arm.

        A patient beyond a parameter's bounds is held at them, since the simulator was declared for no more.
        """
        centres, spreads = populations[:, which]
        patients = self.variation.patients(centres, spreads, rng.standard_normal(centres.shape))
        values = np.empty((len(which), len(series)))
        viable = np.ones(len(which))
        for arm in dict.fromkeys(map(arm_of, series)):
            latents = iter(patients.T)
            places = []
            for variable in self.simulator.schema.parameters:
                given = next(latents) if variable.role == "latent" else dict(arm)[variable.name]
                number = variable.labels.index(str(given)) if variable.labels else given
                places.append(to_unit(variable, np.broadcast_to(np.asarray(number, np.float64), len(which))).clip(0, 1))
            schema, table, failed = self.simulator.run(len(which), rng, 1, np.column_stack(places))
            viable *= ~failed & ~is_implausible(schema, table, self.plausible)
            readouts = {v.name: each for v, each, _ in schema.series(table)}
            for i, row in enumerate(series):
                if arm_of(row) == arm:
                    point = 0 if row.time is None else schema.covariates[0].replicated.index(row.time)
                    values[:, i] = readouts[row.readout][:, point]
        return values, viable
