"""Modes found by climbing. Draws must hit a narrow mode itself, where a climb need only start on its slopes."""

from __future__ import annotations

import numpy as np

from amortix.exact.run import Run
from amortix.exact.target import Target
from amortix.spec.arrays import Floats
from amortix.spec.normals import Normals
from amortix.spec.weights import resample, shares_of

SCOUTS, KNOWN, NEIGHBOURS, MOST_CLIMBS, MOST_STEPS = 1024, 128, 6, 8, 30
NUDGE = 1e-8
STRIDES = 4.0 ** np.arange(-3, 3)
# In nats: a step that gains less ends a climb, and a peak with so much less mass than the rest is left out.
LEAST_GAIN, NEGLIGIBLE = 0.01, 10.0


def missed_peaks(network: Run, rng: np.random.Generator) -> Normals | None:
    """Laplace's approximation of each peak that may have mass, and none of the network's draws."""
    target = network.target
    size = target.space.size
    places, log_weights = network.tally.pool()
    known = places[resample(shares_of(log_weights), KNOWN, rng)] if len(places) else places
    scouts = np.concatenate([target.space.draw(SCOUTS, rng), known])
    logs = target.log_density(scouts)
    # A climb starts from each draw that is above its neighbours (Törn and Viitanen's topographical method).
    distances = (scouts**2).sum(1) - 2 * scouts[:SCOUTS] @ scouts.T
    around = logs[np.argpartition(distances, NEIGHBOURS, 1)[:, : NEIGHBOURS + 1]].max(1)
    starts = np.flatnonzero((logs[:SCOUTS] >= around) & (around > -np.inf))
    starts = starts[np.argsort(-logs[starts])[:MOST_CLIMBS]]
    peaks, heights, covariances = _climbed(target, scouts[starts], logs[starts])
    variances, axes = np.linalg.eigh(covariances)
    variances = variances.clip(NUDGE**2, 1).clip(1e-12 * variances[:, -1:])
    masses = heights + np.log(2 * np.pi * variances).sum(1) / 2
    squares = (((known - peaks[:, None]) @ axes) ** 2 / variances[:, None]).sum(2)
    kept = squares.min(1, initial=np.inf) > 4 * size
    kept &= masses > masses.max(initial=network.tally.log_mean) - NEGLIGIBLE
    covariances = axes * variances[:, None] @ axes.mT
    return Normals(np.full(kept.sum(), 1 / kept.sum()), peaks[kept], covariances[kept]) if kept.any() else None


def _climbed(target: Target, places: Floats, logs: Floats) -> tuple[Floats, Floats, Floats]:
    """The tops, their logs and their inverse curvatures, by BFGS. All climbs share each call of the likelihood."""
    count, size = places.shape
    identity = np.eye(size)

    def logs_at(points: Floats) -> Floats:
        return target.log_density(points.reshape(-1, size)).reshape(points.shape[:2])

    def slopes_at(climbs: np.ndarray) -> Floats:
        rises = logs_at(places[climbs, None] + NUDGE * identity) - logs[climbs, None]
        return np.where(np.isfinite(rises), rises / NUDGE, 0)

    going = np.arange(count)
    slopes = slopes_at(going)
    inverses = identity * 0.003 / (1 + np.linalg.norm(slopes, axis=1))[:, None, None]
    for number in range(MOST_STEPS):
        steps = STRIDES[:, None] * (inverses[going] @ slopes[going, :, None]).mT
        reached = logs_at(places[going, None] + steps)
        has_gained = reached.max(1) > logs[going] + LEAST_GAIN
        going = going[has_gained]
        if not len(going):
            break
        taken = steps[has_gained, reached[has_gained].argmax(1)]
        places[going] += taken
        logs[going] = reached[has_gained].max(1)
        for climb, step, slope in zip(going, taken, slopes_at(going), strict=True):
            change = slopes[climb] - slope
            slopes[climb] = slope
            if (bend := step @ change) > 0:
                turn = identity - np.outer(step, change) / bend
                before = inverses[climb] if number else identity * bend / (change @ change)
                inverses[climb] = turn @ before @ turn.T + np.outer(step, step) / bend
    return places, logs, inverses
