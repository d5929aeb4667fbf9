"""A classical fit to each context, of a trend and up to two cycles along the first covariate.

A network does not find periods by itself. Peaks of periodograms propose them, a Bayesian linear model refines each,
and its evidence says which to keep. The model's variances are set by MacKay's fixed-point updates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import fft

from amortix_model.encoding import layout as col
from amortix_model.encoding.layout import Bools, Floats

CYCLES = 2
HARMONICS = np.arange(1, 7)
KNOTS = np.linspace(-1, 1, 12)[1:-1]
# A cycle has a cosine and a sine for each harmonic, then its growth, and then a correction to its frequency.
CYCLE_TERMS = 2 * len(HARMONICS) + 2
# Frequencies count the cycles in the range. Periodograms bin the range, and take so many steps to a cycle.
SLOWEST, FASTEST = 1.5, 256
BINS, STEPS = 1024, 4
FREQUENCIES = np.arange(FASTEST * STEPS + 1) / STEPS
FEWEST_POINTS = 8
# The periods, in steps between places, whose harmonics are summed.
WHOLE_PERIODS = np.arange(2, 61)
# Beyond the log of its frequency, a cycle needs so many nats at a glance to be refined, and then to be kept.
LEAST_PEAK, LEAST_GAIN = 3.0, 2.0
ROUNDS = 4
# The variance of the trend's bends, where it is to leave slow cycles alone.
STIFF = 1e-5
LEAST_NOISE = 1e-6


class Fit(NamedTuple):
    """Each array has the rows first. An absent cycle is all zeros."""

    frequency: Floats  # [cycles]
    gain: Floats  # [cycles], in log evidence
    shape: Floats  # [cycles, 2 * harmonics]: the weights that growth and correction are relative to
    variance: Floats  # [terms], of the weights' prior
    weights: Floats  # [terms]
    covariance: Floats  # [terms, terms], as a multiple of the noise
    noise: Floats  # a variance
    evidence: Floats

    def rows(self, chosen: np.ndarray) -> Fit:
        return Fit(*(part[chosen] for part in self))

    def widened(self) -> Fit:
        """With room for one more cycle."""
        more = [[1], [1], [1, 0], [CYCLE_TERMS], [CYCLE_TERMS], [CYCLE_TERMS] * 2, [], []]
        wide = [
            np.zeros((len(part), *np.add(part.shape[1:], n).astype(int))) for part, n in zip(self, more, strict=True)
        ]
        for new, old in zip(wide, self, strict=True):
            new[tuple(map(slice, old.shape))] = old
        return Fit(*wide)


class Cycles:
    """`x` is [rows, points, inputs], and like `y` on the network's scale."""

    def __init__(self, inputs: int) -> None:
        # Terms share a variance within a group: the line, its curvature, its bends, and each other input's parabola.
        # A cycle's groups are its first harmonic, the others, its growth and its correction.
        sizes = [2, 1, len(KNOTS), *[2] * (inputs - 1)]
        self.trend_terms = sum(sizes)
        self.bends = slice(3, 3 + len(KNOTS))
        group = np.repeat(np.arange(len(sizes) + 4 * CYCLES), [*sizes, *[2, CYCLE_TERMS - 4, 1, 1] * CYCLES])
        self.together = 1.0 * (group == group[:, None])
        self.share = np.r_[np.ones(self.trend_terms), np.tile([*HARMONICS.repeat(2) ** -2.0, 1, 1], CYCLES)]
        self.is_learned = np.r_[0, 0, np.ones(self.trend_terms - 2), ([1] * (CYCLE_TERMS - 1) + [0]) * CYCLES] > 0
        terms = len(group)
        self.shapes = [(CYCLES,), (CYCLES,), (CYCLES, CYCLE_TERMS - 2), (terms,), (terms,), (terms, terms), (), ()]
        self.ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])

    def fit(self, x: Floats, y: Floats, seen: Bools) -> Floats:
        """[rows, numbers], from the points that are `seen`."""
        rows = len(y)
        y = np.where(seen, y, 0.0).clip(-col.LARGEST_VALUE, col.LARGEST_VALUE)
        trend = self._trend(x) * seen[..., None]
        none = np.zeros((rows, 0))
        start = np.ones((rows, self.trend_terms))
        start[:, self.bends] = 0.2
        fit = Fit(none, none, np.zeros((rows, 0, CYCLE_TERMS - 2)), start, start, none, np.full(rows, 0.1), none)
        fit = self._refined(fit, trend, y)
        searched = np.flatnonzero(seen.sum(1) >= FEWEST_POINTS)
        for _ in range(CYCLES):
            before = fit
            fit = fit.widened()
            if not len(searched):
                continue
            row, tried = self._proposed(before.rows(searched), trend[searched], y[searched])
            row = searched[row]
            if len(row):
                tried = self._refined(tried, trend[row], y[row])
                needed = LEAST_GAIN + np.log(tried.frequency[:, -1].clip(1))
                tried.gain[:, -1] = tried.evidence - before.evidence[row] - needed
                rising = np.argsort(tried.gain[:, -1], kind="stable")
                kept = rising[tried.gain[rising, -1] > 0]
                for whole, part in zip(fit, tried, strict=True):
                    whole[row[kept]] = part[kept]  # Of a row's several, the last stays.
            searched = np.flatnonzero(fit.gain[:, -1])
        return np.concatenate([part.reshape(rows, -1) for part in fit], 1)

    def found(self, packed: Floats) -> Bools:
        """Which rows have a cycle."""
        return np.asarray(packed[:, :CYCLES].any(1))

    def columns(self, packed: Floats, x: Floats) -> Floats:
        """What a token at each place is told, as `layout.py` lists it."""
        parts = zip(np.split(packed, self.ends[:-1], 1), self.shapes, strict=True)
        fit = Fit(*(part.reshape(len(x), *shape) for part, shape in parts))
        terms = self._terms(fit, self._trend(x))
        each = terms * fit.weights[:, None]
        cycles = each[..., self.trend_terms :].reshape(*x.shape[:2], CYCLES, CYCLE_TERMS).sum(-1)
        leverage = np.einsum("rpt,rpt->rp", terms @ fit.covariance, terms)
        told = np.empty((*x.shape[:2], col.CYCLE_COLUMNS))
        told[..., col.FITTED] = each.sum(-1)
        told[..., col.CYCLE : col.LEVERAGE] = cycles
        told[..., col.LEVERAGE] = np.log1p(leverage.clip(0))
        told[..., col.PHASE : col.NOISE] = terms[..., self.trend_terms : self.trend_terms + 2]
        told[..., col.NOISE :] = (
            col.LOG_SCALE * np.c_[np.log(fit.noise) / 2, np.log1p(fit.gain), np.log1p(fit.frequency)][:, None]
        )
        return told.clip(-col.LARGEST_VALUE, col.LARGEST_VALUE)

    def _trend(self, x: Floats) -> Floats:
        """Its first two terms are 1 and the first covariate."""
        x = x.clip(-3, 3)
        parabolas = np.stack([x, x * x], -1).reshape(*x.shape[:2], 2 * x.shape[2])
        bends = np.maximum(x[..., :1] - KNOTS, 0)
        return np.concatenate([np.ones_like(x[..., :1]), parabolas[..., :2], bends, parabolas[..., 2:]], -1)

    def _terms(self, fit: Fit, trend: Floats) -> Floats:
        parts = [trend]
        time = trend[..., 1:2]
        for frequency, shape in zip(fit.frequency.T[..., None, None], fit.shape.swapaxes(0, 1), strict=True):
            turn = np.exp(1j * np.pi * frequency * time) * (trend[..., :1] * (frequency != 0))
            waves = turn.repeat(len(HARMONICS), -1).cumprod(-1).view(np.float64)
            slope = (np.ascontiguousarray(shape).view(np.complex128) * HARMONICS * -1j).view(np.float64)
            parts += [waves, time * (waves @ np.stack([shape, slope], -1))]
        return np.concatenate(parts, -1)

    def _refined(self, fit: Fit, trend: Floats, y: Floats) -> Fit:
        """Each round moves the variances toward more evidence, and the frequencies by a Gauss-Newton step."""
        count = trend[..., 0].sum(1)
        size = fit.variance.shape[1]
        share = self.share[:size]
        for turn in range(ROUNDS):
            terms = self._terms(fit, trend)
            ridge = fit.noise[:, None] / (fit.variance * share)
            precision = _precision(terms, ridge)
            covariance = np.asarray(np.linalg.inv(precision), np.float64)
            weights = (covariance @ (terms.mT @ y[..., None]))[..., 0]
            squares = ((y - (terms @ weights[..., None])[..., 0]) ** 2).sum(1)
            used = (1 - ridge * covariance.diagonal(0, 1, 2)).clip(0)
            noise = (squares + fit.noise / 2) / (count - used.sum(1) + 0.5).clip(0.5) + LEAST_NOISE
            if turn == ROUNDS - 1:
                break
            together = self.together[:size, :size]
            variance = (weights**2 / share) @ together / (used @ together + 1e-6)
            own = weights[:, self.trend_terms :].reshape(len(y), -1, CYCLE_TERMS)
            step = own[..., -1].clip(-1, 1)
            fit = fit._replace(frequency=fit.frequency + step / np.pi, shape=own[..., :-2], noise=noise)
            fit = fit._replace(variance=np.where(self.is_learned[:size], variance.clip(1e-7, 100), fit.variance))
        misfit = squares + (ridge * weights**2).sum(1) + LEAST_NOISE * (count + 1)
        evidence = (np.log(ridge).sum(1) - np.linalg.slogdet(precision)[1] - count * np.log(misfit)) / 2
        return fit._replace(weights=weights, covariance=covariance, noise=noise, evidence=evidence)

    def _proposed(self, fit: Fit, trend: Floats, y: Floats) -> tuple[np.ndarray, Fit]:
        """Rows, and their fits with another cycle to refine. A row has up to four: the highest peak in what a stiff
        trend leaves; the peak that stands out most in what the fit leaves; and on a grid the best period of whole
        steps, both free and held fixed."""
        terms = self._terms(fit, trend)
        stiff = fit.variance.copy()
        stiff[:, self.bends] = STIFF * fit.noise[:, None]
        ridge = fit.noise[:, None] / (stiff * self.share[: stiff.shape[1]])
        weights = np.linalg.solve(_precision(terms, ridge), terms.mT @ y[..., None])
        left = y - (terms @ np.concatenate([weights, fit.weights[..., None]], -1)).transpose(2, 0, 1)
        count = trend[..., 0].sum(1)
        squares = (left**2).sum(-1) + LEAST_NOISE * count
        power = _periodogram(trend[..., 1], left / np.sqrt(squares)[..., None])
        gaps = _gaps(trend[..., 1], trend[..., 0] > 0)
        frequency, height = np.concatenate([_peaks(power, gaps), *[_whole_period(power.max(0), gaps)] * 2], 1)
        explained = (2 * height / count).clip(0, 0.99)
        worth = (frequency > 0) & ((2 - count / 2) * np.log1p(-explained) > LEAST_PEAK + np.log(frequency.clip(1)))
        for later in (1, 2):
            worth[later] &= ~(worth[:later] & (np.abs(frequency[:later] - frequency[later]) < 0.6)).any(0)
        worth[2:] &= gaps[:, 0] > 0.9997 * gaps[:, 1]
        kind, row = np.nonzero(worth)
        tried = fit.rows(row).widened()
        tried.frequency[:, -1] = frequency[worth]
        # A trend that had bent to follow a slow cycle starts again from less.
        tried.variance[kind == 0, self.bends] = np.minimum(fit.variance[:, self.bends], 1e-2)[row[kind == 0]]
        tried.variance[:, -CYCLE_TERMS:] = (explained * squares[[0, 1, 1, 1]] / count)[worth][:, None]
        tried.variance[:, -1] = np.where(kind == 3, 1e-9, 0.5)
        return row, tried


def _peaks(power: Floats, gaps: Floats) -> Floats:
    """[frequency and power, 2, rows]. On a grid, cycles of under two gaps look just like slower ones."""
    sums = power[1].cumsum(-1)
    steps = np.arange(len(FREQUENCIES))
    low = (steps * 2 // 3 - 4 * STEPS).clip(0)
    high = (steps * 4 // 3 + 4 * STEPS).clip(max=steps[-1])
    around = (sums.take(high, 1) - sums.take(low, 1)) / (high - low).astype(np.float32)
    allowed = (FREQUENCIES >= SLOWEST) & (1 / gaps[:, 1:] + 0.1 > FREQUENCIES)
    peak = np.stack([(score * allowed).argmax(-1) for score in (power[0], power[1] / (around + 1e-3))])
    return np.stack([FREQUENCIES[peak], np.take_along_axis(power, peak[..., None], -1)[..., 0]])


def _whole_period(power: Floats, gaps: Floats) -> Floats:
    """[frequency and power, 1, rows]. The power is all its harmonics', less what chance gives."""
    frequency = 2 / (gaps[:, 1:] * WHOLE_PERIODS)
    places = (frequency[..., None] * (HARMONICS * STEPS) + 0.4871).clip(max=FASTEST * STEPS).astype(np.int64)
    # Overtones count a little less, or a multiple of the period would do as well.
    each = power[np.arange(len(power))[:, None, None], places] * HARMONICS**-0.2 - 1.5 * (HARMONICS > 1)
    height = (each * (WHOLE_PERIODS[:, None] >= 2 * HARMONICS)).sum(-1)
    height *= (frequency > SLOWEST - 1e-3) & (frequency < FASTEST)
    return np.take_along_axis(np.stack([frequency, height]), height.argmax(1)[None, :, None], 2).mT


def _precision(terms: Floats, ridge: Floats) -> Floats:
    precision = terms.mT @ terms
    np.einsum("rtt->rt", precision)[:] += ridge
    return precision


def _periodogram(time: Floats, values: Floats) -> Floats:
    """[..., rows, frequencies], of values [..., rows, points]."""
    series = np.arange(values[..., 0].size).reshape(*values.shape[:-1], 1)
    # An odd offset, so that rounding does not move the points of a regular grid between bins.
    places = series * (BINS + 1) + ((time.clip(-1, 1) + 1) * BINS / 2 + 0.4871).astype(np.int64)
    binned = np.bincount(places.ravel(), values.ravel(), series.size * (BINS + 1)).reshape(*series.shape[:-1], -1)
    amplitude = fft.rfft(binned.astype(np.float32), BINS * STEPS)[..., : len(FREQUENCIES)]
    return np.asarray(amplitude.real**2 + amplitude.imag**2)


def _gaps(time: Floats, seen: Bools) -> Floats:
    """[rows, 2]: the least and the median between distinct places."""
    gaps = np.diff(np.sort(np.where(seen, time, np.nan)), append=np.nan)
    distinct = gaps > 1e-9
    gaps = np.sort(np.where(distinct, gaps, np.inf))
    return np.take_along_axis(gaps, distinct.sum(1, keepdims=True) // 2 * np.arange(2), 1)
