"""How large the fit score gets on a model's own simulations, by context size."""

from __future__ import annotations

import numpy as np

from amortix.spec.cards import FitCalibration, Limits
from amortix_model.encoding.layout import Floats
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.inference.model import Model
from amortix_model.simulations.simulation import Source

LEVELS = [0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005]
# Keeps these simulations apart from those of training and evaluation.
STREAM = 2
# A quantile is measured only if so many different simulations lie beyond it.
FEWEST_BEYOND = 5
LONG, FEWEST_LONG = 500, 100


def size_ranges(limits: Limits) -> list[tuple[int, int]]:
    """The least and the greatest size in each. They grow by a factor of about three."""
    low = min(limits.min_observations + 1, limits.max_observations)
    highs = [size for size in (3 * 3**k for k in range(8)) if low < size < limits.max_observations / 1.5]
    return list(zip([low, *(high + 1 for high in highs)], [*highs, limits.max_observations], strict=True))


def calibrate_fit(model: Model, source: Source, simulations: int, distinct: int = 0) -> FitCalibration:
    """`simulations` for each range of sizes, of which only so many may be `distinct`."""
    rng = np.random.default_rng([0, 0, STREAM])
    ranges = size_ranges(model.card.limits)
    table = []
    for low, high in ranges:
        # Long tables are dear, so there are fewer.
        count = min(simulations, max(FEWEST_LONG, simulations * LONG // high)) if model.has_long_tables else simulations
        batches = simulate_cases(model, source, rng.integers(low, high + 1, count), rng)
        scores = [case.encoded.fit_score for batch in batches for case in batch.cases]
        table.append(_quantiles(scores, min(count, distinct or count)).round(4).tolist())
    return FitCalibration([high for _, high in ranges], LEVELS, table)


def _quantiles(scores: list[float], distinct: int) -> Floats:
    """Past those that can be measured, scores grow at least as the log of their level, as exact ones do."""
    levels = np.array(LEVELS)
    last = min(FEWEST_BEYOND / distinct, 0.5)
    extended = np.maximum(np.quantile(scores, 1 - last) / -np.log(last), 1) * -np.log(levels)
    measured = np.quantile(scores, 1 - levels)
    return np.asarray(np.where(levels < last, np.maximum(measured, extended), measured))
