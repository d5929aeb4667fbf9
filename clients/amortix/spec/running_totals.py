"""Whether counts are a running total. One model of noisy counts is fitted to them, and to their differences."""

from __future__ import annotations

import math

import numpy as np

from amortix.spec.arrays import Floats

# Of the log Bayes factor: odds of over 1,000 to 1.
OVERWHELMING = 7.0
FEWEST = 6
# A total falls only where it is corrected: in up to this share of its steps, each of which costs so much evidence.
MOST_FALLS, FALL = 0.05, 5.0
# Further counts would only add to the time taken.
LONGEST = 400
# Each case is a variance of the growth rate's steps, a variance of log counts beyond Poisson's, and whether the noise
# carries over to later counts, as it does where a generation is short.
_GRID = np.array(np.meshgrid(np.geomspace(1e-6, 0.3, 9), np.geomspace(1e-5, 1, 9), [0, 1])).reshape(3, -1)


def evidence_of_total(times: Floats, counts: Floats) -> float:
    """The log Bayes factor for a running total against new counts, at increasing times.

    New counts scatter at least as Poisson counts do, so they fall now and then unless their growth outruns that. A
    total is far smoother, and its differences have the scatter.
    """
    times, counts = times[:LONGEST], counts[:LONGEST]
    falls = int((np.diff(counts) < 0).sum())
    if falls > MOST_FALLS * len(counts) or not (np.diff(times) > 0).all():
        return -math.inf
    # A total stands still on days without reports.
    moves = np.flatnonzero(counts > 0)
    moves = moves[np.diff(counts[moves], prepend=0) != 0]
    if len(moves) < FEWEST:
        return -math.inf
    gaps, counts = np.diff(times[moves]) / np.diff(times).min(), counts[moves]
    as_total = _log_densities(gaps[1:], np.abs(np.diff(counts)), gaps, *_GRID).sum(0)
    as_new = _log_densities(gaps, counts, np.ones(len(counts)), *_GRID)[1:].sum(0)
    # A curve that was computed and rounded has no noise, and is no total either.
    as_curve = _log_densities(gaps, counts, np.ones(len(counts)), np.geomspace(1e-9, 0.3, 12), None, 0)[1:].sum(0)
    return _log_mean(as_total) - max(_log_mean(as_new), _log_mean(as_curve)) - FALL * falls


def _log_densities(
    gaps: Floats, counts: Floats, lengths: Floats, curvature: Floats, excess: Floats | None, carried: Floats | int
) -> Floats:
    """[counts after the first, cases]: each given the earlier ones, by a Kalman filter of log rate and slope."""
    rates = np.log(counts / lengths)
    noise = 0.15 / counts[:, None] ** 2 if excess is None else 1 / counts[:, None] + excess
    level, slope, variance, cross, slope_variance = rates[0], 0.0, noise[0] * (1 - carried), 0.0, 0.3**2
    densities = []
    for gap, count, rate, own in zip(gaps, counts[1:], rates[1:], noise[1:], strict=True):
        level = level + gap * slope
        variance = variance + gap * (2 * cross + gap * slope_variance + curvature * gap**2 / 3 + carried * own)
        cross = cross + gap * (slope_variance + curvature * gap / 2)
        spread = variance + (1 - carried) * own
        error = rate - level
        densities.append(-(np.log(spread) + error**2 / spread) / 2 - math.log(count))
        level, slope = level + variance / spread * error, slope + cross / spread * error
        slope_variance = slope_variance + curvature * gap - cross**2 / spread
        variance, cross = variance * (1 - variance / spread), cross * (1 - variance / spread)
    return np.array(densities)


def _log_mean(logs: Floats) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))
