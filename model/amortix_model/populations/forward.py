"""From a population to the expected value of each row.

Values are in units of their outputs' knees, so that float32 is enough whatever the user's units.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from amortix.populations.inputs import with_settings
from amortix.populations.network import Array, Pull
from amortix.populations.parameters import Variation
from amortix.populations.restated import restate
from amortix.populations.rows import arm_of, statistic_of
from amortix.populations.viability import chance_from, chance_slope
from amortix.populations.wire import Question
from amortix.spec.arrays import Floats
from amortix_model.populations.emulator import Emulator
from amortix_model.populations.pool import Pool
from amortix_model.populations.summary_statistics import Cell, ExpectedStatistics
from amortix_model.populations.unknowns import Unknowns

LEAST_CLOUD, MOST_CLOUD, LEAST_FEW, LEAST_CROWD = 256, 2048, 2048, 8192
MOST_ENLARGED = 4
# With a viability. In a posterior's tail few members may be viable, however many are at its mode.
WEIGHTED_CLOUD = 1024
# A cloud is larger than the least only while it has fewer values than this. An arm costs as much as so many series.
CLOUD_VALUES, ARM_SERIES = 2**17, 64
# The cloud's log odds of viability rise by no more in a population's SD, so that members enter and leave it smoothly.
STEEPEST = 16.0


@dataclass(frozen=True)
class Cloud:
    """Correlated standard normals [inputs, members], and the simulator's and the assay's noise [series, members]."""

    normals: Array
    noise: Array
    assay: Array

    def first(self, count: int) -> Cloud:
        return Cloud(self.normals[:, :count], self.noise[:, :count], self.assay[:, :count])


class Patients(NamedTuple):
    """`values` are [series, members]. `chances` of being viable are [arms, members], or None if all are."""

    values: Array
    chances: Array | None
    inputs: Array

    @property
    def viable(self) -> float:
        """The share who are, in the arm that has fewest."""
        return 1.0 if self.chances is None else float(self.chances.mean(1).min())


class Forward:
    """An arm is a combination of settings, and a series is one output in one arm.

    `printed` has a cell for each of the table's `rows`, and `cells` one for each of the `facts` that are fitted.
    """

    def __init__(self, pool: Pool, emulator: Emulator, variation: Variation, question: Question) -> None:
        self.pool = pool
        self.emulator = emulator
        self.variation = variation
        self.unknowns = Unknowns(pool, emulator, variation, question)
        self.size = self.unknowns.size
        self.rows = question.rows
        self.facts = restate(self.rows)
        arms = {each: i for i, each in enumerate(dict.fromkeys(map(arm_of, self.rows)))}
        outputs = {each: i for i, each in enumerate(pool.outputs)}
        places = {id(row): (arms[arm_of(row)], outputs[row.readout, row.time]) for row in self.rows}
        series = {place: i for i, place in enumerate(sorted(set(places.values())))}
        self.cells = [Cell(series[places[id(fact.row)]], fact.row, fact.statistic) for fact in self.facts]
        self.printed = [Cell(series[places[id(row)]], row, statistic_of(row)) for row in self.rows]
        self.arm, self.output = np.array(list(series)).T
        self.observed: Floats = np.array([fact.value for fact in self.facts]) / self.units(self.cells)
        self.settings = np.array([pool.settings(dict(each)) for each in arms], np.float32)
        self._series = [slice(*np.searchsorted(self.arm, [i, i + 1])) for i in range(len(arms))]
        self._readout = np.array([self.unknowns.readouts.index(pool.outputs[output][0]) for output in self.output])
        scales = np.array([self.unknowns.assay_scales.get(name, 0) for name in self.unknowns.readouts])
        self._added = scales > 0
        self._scales = (scales[self._readout] / emulator.knees[self.output]).astype(np.float32)[:, None]
        self._noisy = bool(emulator.noisy[self.output].any())
        self._networks = [emulator.network.giving(self._given(series)) for series in self._series]

        self._affordable = CLOUD_VALUES // (len(series) + ARM_SERIES * len(arms))
        self._seed = question.seed
        self._draw(np.zeros(self.size))

    def adapt(self, point: Floats, stretch: Floats) -> None:
        """Those who are not viable take up places too, so there are more members if populations near this have many."""
        if self.emulator.viability:
            near = point + np.random.default_rng(0).standard_normal((32, self.size)) @ stretch
            shares = [self.patients(each, self.cloud)[0].viable for each in near]
            least, usual = np.quantile(shares, [0.1, 0.5]).clip(1 / MOST_ENLARGED)
            self._draw(point, 2 ** round(-math.log2(least)), 2 ** round(-math.log2(usual)))

    def _draw(self, point: Floats, larger: int = 1, more: int = 1) -> None:
        """The cloud is so many times `larger` than it would be if all were viable, and the crowd `more`."""
        emulator, rng = self.emulator, np.random.default_rng([self._seed, 1])
        most = max(row.n for row in self.rows)
        wanted = max(3 * most // 2, 64 * self.unknowns.inputs, WEIGHTED_CLOUD if emulator.viability else 0)
        wanted = min(wanted, self._affordable // 2, MOST_CLOUD // larger)
        normals = _normals(self.unknowns.inputs + 2, larger * max(wanted, LEAST_CLOUD), rng).astype(np.float32)
        # Only each series' own distribution matters here, so all share their noise.
        noise = normals[-2] * emulator.noisy[self.output, None]
        self.cloud = Cloud(self.unknowns.factor @ normals[:-2], noise, np.broadcast_to(normals[-1], noise.shape))
        self.expected = ExpectedStatistics(self.cells, normals.shape[1])
        # Whole patients are resampled from a far larger one, whose noise is the simulator's own.
        crowd = _normals(self.unknowns.inputs, max(32 * most, more * LEAST_CROWD), rng)
        if emulator.viability:
            # Neighbours stand in for each other, and Sobol's are unlike.
            crowd = crowd.reshape(len(crowd), -1, LEAST_FEW)[..., rng.permutation(LEAST_FEW)].reshape(crowd.shape)
        chosen = rng.integers(len(emulator.noise), size=(len(self.settings), crowd.shape[1]))
        noise = emulator.noise.astype(np.float32)[chosen[self.arm], self.output[:, None]]
        self.crowd = Cloud(self.unknowns.factor @ crowd, noise, rng.standard_normal(noise.shape, np.float32))
        # How studies change with the population takes only the first few of those.
        self.few = self.crowd.first(more << (max(8 * most, 4 * self._affordable, LEAST_FEW) - 1).bit_length())
        self.softness = self._softness(point)
        self._soft = emulator.viability and emulator.viability.giving(slice(None), self.softness)

    def _softness(self, point: Floats) -> float:
        if not (viability := self.emulator.viability):
            return 1.0
        logits, pull = viability(self.emulator.held_out.T)
        slopes = pull(np.ones_like(logits))[: self.unknowns.inputs, np.abs(logits[0]).argsort()[:16]]
        (centres, log_spreads, _, _), _ = self.unknowns.values(point)
        sds = self.unknowns.to_inputs(centres[:, None] + np.exp(log_spreads[:, None]) * self.cloud.normals)[0].std(1)
        steepness = np.linalg.norm(slopes * sds[:, None], axis=0)
        return STEEPEST / max(float(np.median(steepness[steepness > 0])) if steepness.any() else 0, STEEPEST)

    def units(self, cells: Sequence[Cell]) -> Floats:
        knees = self.emulator.knees[self.output]
        return np.array([1.0 if cell.statistic.is_relative else knees[cell.series] for cell in cells])

    def __call__(self, point: Floats) -> tuple[Array, Pull]:
        patients, pull_patients = self.patients(point, self.cloud, pulled=True)
        statistics, pull_statistics = self.expected(patients.values, self.weights(patients))
        return statistics, lambda gradient: pull_patients(*pull_statistics(gradient))

    def weights(self, patients: Patients) -> Array | None:
        """[series, members]. Where none is viable, all count alike."""
        return None if patients.chances is None else patients.chances[self.arm] + 1e-12

    def patients(
        self, point: Floats, cloud: Cloud, pulled: bool = False
    ) -> tuple[Patients, Callable[[Array, Array | None], Array]]:
        """The pull takes the gradients of the values and the weights. Unless `pulled`, its memory is let go at once."""
        (centres, log_spreads, log_cvs, layer), pull_point = self.unknowns.values(point)
        deviations = np.exp(log_spreads[:, None].clip(max=20)) * cloud.normals
        inputs, slopes = self.unknowns.to_inputs(centres[:, None] + deviations)
        values = np.empty(cloud.noise.shape, np.float32)
        viability = self._soft if cloud is self.cloud else self.emulator.viability
        chances = np.empty((len(self.settings), inputs.shape[1]))
        pulls = []
        for arm, series in enumerate(self._series):
            given = with_settings(inputs, self.settings[arm])
            values[series], pull_arm = self._arm(arm, given, cloud.noise[series])
            logits, pull_logits = viability(given) if viability else (np.zeros(1), pull_arm)
            chances[arm] = chance_from(logits) if viability else 1
            pulls += [(pull_arm, pull_logits)] * pulled
        values, pull_assay = self._with_assay(values, log_cvs, cloud.assay)
        patients = Patients(values, chances if viability else None, inputs)
        if layer.size:
            by_series = layer.reshape(2, -1)[:, self._readout, None]
            widened, pull_values, pull_layer = _with_discrepancy(values, by_series, self.weights(patients))
            patients = patients._replace(values=widened)

        def pull(gradient: Array, by_weight: Array | None) -> Array:
            rest = []
            if layer.size:
                rest = [np.bincount(self._readout, part) for part in pull_layer(gradient)]
                gradient = pull_values(gradient).astype(np.float32)
            gradient, by_cv = pull_assay(gradient)
            by_input = np.zeros_like(inputs)
            for series, chance, (pull_arm, pull_logits) in zip(self._series, chances, pulls, strict=True):
                by_input += pull_arm(gradient[series])[: len(inputs)]
                if by_weight is not None:
                    by_logit = by_weight[series].sum(0) * chance_slope(chance)
                    by_input += pull_logits(by_logit[None].astype(np.float32))[: len(inputs)]
            by_input *= slopes
            return pull_point(np.concatenate([by_input.sum(1), np.vecdot(by_input, deviations), by_cv, *rest]))

        return patients, pull

    def _with_assay(
        self, values: Array, log_cvs: Floats, standard: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """The pull gives the gradients of the values and of the log CVs."""
        if not self.unknowns.assay:
            return values, lambda gradient: (gradient, np.zeros_like(log_cvs))
        cvs = np.exp(log_cvs.clip(-30, 2))
        sds = np.where(self._added, cvs, np.sqrt(np.log1p(cvs**2)))
        slopes = np.where(self._added, cvs, cvs**2 / (1 + cvs**2) / sds) * (log_cvs < 2)
        noise = sds.astype(np.float32)[self._readout, None] * standard
        factors = np.exp(noise * (self._scales == 0))
        measured = values * factors + noise * self._scales

        def pull(gradient: Array) -> tuple[Array, Array]:
            by_noise = gradient * np.where(self._scales, self._scales, measured)
            return gradient * factors, slopes * np.bincount(self._readout, np.vecdot(by_noise, standard))

        return measured, pull

    def _given(self, series: slice) -> Array:
        links = self.output[series]
        return np.concatenate([links, links + len(self.emulator.knees)]) if self._noisy else links

    def _arm(self, arm: int, inputs: Array, standard: Array) -> tuple[Array, Pull]:
        given, pull_given = self._networks[arm](inputs)
        links = given[: len(standard)]
        sinh, cosh = np.sinh(links), np.cosh(links)
        if not self._noisy:
            return sinh, lambda gradient: pull_given(gradient * cosh)
        noise = np.exp(given[len(standard) :]) * standard

        def pull(gradient: Array) -> Array:
            return pull_given(np.vstack([gradient * (cosh + sinh * noise), gradient * cosh * noise]))

        return sinh + cosh * noise, pull


def _normals(count: int, least: int, rng: np.random.Generator) -> Floats:
    """[count, a power of two], from Sobol points, with means of exactly 0 and exactly no correlation."""
    power = (least - 1).bit_length()
    places = qmc.Sobol(count, seed=rng).random_base2(power).T
    # In the middle of its slice, each member stands for exactly as many patients as any other.
    normals = special.ndtri((np.floor(places * 2**power) + 0.5) / 2**power)
    return np.asarray(np.linalg.solve(np.linalg.cholesky(normals @ normals.T / 2**power), normals), np.float64)


def _with_discrepancy(values: Array, layer: Floats, weights: Array | None) -> tuple[Array, Pull, Pull]:
    """Each series widens about its own level, so that a width moves no level and an offset widens nothing.

    `layer` has each series' log offset and log width. The gradients are the values', and the layer's. They take the
    weights as fixed, which costs the sampler a little speed and no accuracy.
    """
    link = np.arcsinh(values)
    shares = 1 / link.shape[1] if weights is None else weights / weights.sum(1, keepdims=True)
    level = (shares * link).sum(1, keepdims=True)
    factor, width = np.exp(layer.clip(-5, 5))
    apart = width * (link - level)
    widened = (level + apart).clip(-30, 30)
    result, slope = np.sinh(widened) * factor, np.cosh(widened) * factor

    def pull_values(gradient: Array) -> Array:
        gradient = gradient * slope
        return np.asarray((width * gradient + (1 - width) * shares * gradient.sum(1, keepdims=True)) / np.cosh(link))

    return result, pull_values, lambda gradient: np.stack([gradient * result, gradient * slope * apart]).sum(-1)
