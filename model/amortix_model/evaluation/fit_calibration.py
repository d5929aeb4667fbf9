"""How large the fit score gets on a model's own simulations, by context size and by region."""

from __future__ import annotations

import numpy as np
from msgspec import UNSET, UnsetType
from scipy import optimize, spatial

from amortix.spec.cards import FitCalibration, Leeway, Limits
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.evaluation.cases import simulate_cases
from amortix_model.inference.fit import CONTRAST, EXTREME, SCORE, WIDTH, adjusted, leeway_at
from amortix_model.inference.model import Model
from amortix_model.simulations.simulation import PointSource, Simulations

LEVELS = [0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005]
# Keeps these simulations apart from those of training and evaluation.
STREAM = 2
# A quantile is measured only if so many different simulations lie beyond it.
FEWEST_BEYOND = 5
LONG, FEWEST_LONG = 500, 100
# The leeway is fitted to the tail alone: below this score it only matters that one is below.
HIGH_SCORE = 3.0
# It takes so many scores that are near an alarm.
ALARMING, FEWEST_ALARMING = 4.0, 20
# Of a region. Where a network errs by more, its answers deserve the warning.
LEAST_LEEWAY, MOST_LEEWAY = 0.01, 30.0
# Within a region the network's error still varies, so the tail is heavier than an exponential's.
TAIL_SHAPE = 0.6
# So many regions may stand out. A weight's prior has this precision, for a trait in its own SDs.
REGIONS, PRECISION = 8, 1.0
FOLDS = 4
# From so many simulations on, as many again are each chosen from several tries.
THOROUGH, TRIES, NEIGHBOURS = 2000, 16, 8


def size_ranges(limits: Limits) -> list[tuple[int, int]]:
    """The least and the greatest size in each. They grow by a factor of about three."""
    low = min(limits.min_observations + 1, limits.max_observations)
    highs = [size for size in (3 * 3**k for k in range(8)) if low < size < limits.max_observations / 1.5]
    return list(zip([low, *(high + 1 for high in highs)], [*highs, limits.max_observations], strict=True))


def calibrate_fit(model: Model, source: PointSource, simulations: int, distinct: int = 0) -> FitCalibration:
    """`simulations` for each range of sizes, of which only so many may be `distinct`."""
    rng = np.random.default_rng([0, 0, STREAM])
    ranges = size_ranges(model.card.limits)
    found = []
    for low, high in ranges:
        count, least = simulations, low
        if model.has_long_tables and high > LONG:
            # Long tables are dear, so there are fewer. The network's error shows most in the longest.
            count, least = min(simulations, max(FEWEST_LONG, simulations * LONG // high)), max(low, 3 * high // 4)
        records, parameters = _replayed(model, source, rng.integers(least, high + 1, count), rng)
        found.append(records)
    share = min(distinct / simulations, 1) or 1
    leeway, scores = fit_leeway(np.concatenate(found), SCORE, share)
    # A network errs most in corners that the prior seldom visits. With attention, simulations are cheap beside passes.
    if leeway and parameters.size and model.encoder == "attention" and not distinct and simulations >= THOROUGH:
        hard = _HardCases(source, model.layout.parameters, parameters, leeway_at(leeway, records))
        more, _ = _replayed(model, hard, rng.integers((low + high) // 2, high + 1, simulations), rng)
        leeway, scores = fit_leeway(np.concatenate([*found, more]), SCORE)
    contrast_leeway: Leeway | UnsetType = UNSET
    if model.fit_check.has_conditions:
        contrast_leeway, contrasts = fit_leeway(np.concatenate(found), CONTRAST, share)
        contrast_leeway = contrast_leeway or Leeway([], [], [], [], [])
        scores = np.maximum(scores[: len(contrasts)], contrasts)
    *parts, _ = np.split(scores, np.cumsum([len(part) for part in found]))
    table = [_quantiles(part, min(len(part), distinct or len(part))).round(4).tolist() for part in parts]
    return FitCalibration([high for _, high in ranges], LEVELS, table, leeway, contrast_leeway)


def _replayed(model: Model, source: PointSource, sizes: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each simulation's record, and its true parameters."""
    batches = simulate_cases(model, source, sizes, rng)
    records, truths = zip(*((case.encoded.fit_record, case.truth) for b in batches for case in b.cases), strict=True)
    return np.array(records), np.array(truths)[:, model.layout.parameters]


class _HardCases:
    """Of several simulations, one is kept: most often one whose neighbours among earlier `parameters` had leeway."""

    def __init__(self, source: PointSource, var: list[int], parameters: Floats, leeways: Floats) -> None:
        self._source = source
        self._var = var
        self._sorted = np.sort(parameters.T)
        self._excess = leeways - 1
        self._tree = spatial.KDTree(self._ranks(parameters))

    def draw(
        self, series: Ints, observed: Ints, points: int, rng: np.random.Generator, by_row: bool = False
    ) -> Simulations:
        drawn = self._source.draw(series.repeat(TRIES), observed.repeat(TRIES), points, rng, by_row)
        _, nearest = self._tree.query(self._ranks(drawn.parameters[:, self._var]), NEIGHBOURS)
        chances = self._excess[nearest].mean(1) ** 2 / rng.exponential(size=len(nearest))
        kept = TRIES * np.arange(len(series)) + chances.reshape(-1, TRIES).argmax(1)
        return Simulations(drawn.parameters[kept], drawn.points[kept])

    def _ranks(self, parameters: Floats) -> Ints:
        return np.transpose(list(map(np.searchsorted, self._sorted, parameters.T)))


def fit_leeway(records: Floats, column: int, share_distinct: float = 1.0) -> tuple[Leeway | UnsetType, Floats]:
    """A score's leeway, if it holds up in cross-validation, and each score adjusted by one fitted without it."""
    # An extreme value gets no leeway, so it must not earn any for others.
    scores = np.where(records[:, column] > records[:, EXTREME], records[:, column], 0.0)
    if share_distinct * (scores > ALARMING).sum() < FEWEST_ALARMING:
        return UNSET, records[:, column]
    traits = records[:, WIDTH:]
    unseen = np.empty(len(scores))
    for fold in range(FOLDS):
        own = np.arange(len(scores)) % FOLDS == fold
        unseen[own] = leeway_at(_regression(scores[~own], traits[~own]), records[own])
    if _misfit(scores, unseen)[0] >= _misfit(scores, np.ones(len(scores)))[0]:
        return UNSET, records[:, column]
    return _regression(scores, traits), adjusted(records, column, unseen)


def _regression(scores: Floats, traits: Floats) -> Leeway:
    centre = traits.mean(0)
    spread = np.where(traits.std(0) > 1e-6, traits.std(0), np.inf)
    standard = (traits - centre) / spread

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights, biases = flat[REGIONS:].reshape(REGIONS, -1), flat[:REGIONS]
        excess = np.exp(np.minimum(standard @ weights.T + biases, 30.0))
        misfit, slope = _misfit(scores, 1 + excess.sum(1))
        slopes = slope[:, None] * excess
        gradient = np.r_[slopes.sum(0), (slopes.T @ standard + PRECISION * weights).ravel()]
        return misfit + PRECISION * (weights**2).sum() / 2, gradient

    # Regions that start alike end as one.
    slants = np.random.default_rng(0).normal(0, min(1, (8 / len(centre)) ** 0.5), (REGIONS, len(centre)))
    start = np.r_[np.full(REGIONS, -6.0), slants.ravel()]
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
    weights = best[REGIONS:].reshape(REGIONS, -1) / spread
    biases = best[:REGIONS] - weights @ centre
    # A misfit may combine traits as hardly any simulation did, and must gain nothing by that.
    most = np.minimum(np.sort(traits @ weights.T + biases, 0)[-FEWEST_BEYOND], np.log(MOST_LEEWAY))
    regions = [part[most > np.log(LEAST_LEEWAY)] for part in (weights, biases, most)]
    return Leeway(*(part.round(4).tolist() for part in (traits.min(0), traits.max(0), *regions)))


def _misfit(scores: Floats, leeways: Floats) -> tuple[float, Floats]:
    """Minus the log likelihood of Weibull scores, censored below HIGH_SCORE, and its slope in each leeway."""
    is_high = scores > HIGH_SCORE
    hazard = HIGH_SCORE * (np.maximum(scores / HIGH_SCORE, 1) / leeways) ** TAIL_SHAPE
    share_low = -np.expm1(-hazard)
    each = np.where(is_high, TAIL_SHAPE * np.log(leeways) + hazard, -np.log(share_low))
    slope = np.where(is_high, 1 - hazard, hazard * (1 - share_low) / share_low)
    return float(each.sum()), TAIL_SHAPE * slope / leeways


def _quantiles(scores: Floats, distinct: int) -> Floats:
    """Past those that can be measured, scores grow at least as the log of their level, as exact ones do."""
    levels = np.array(LEVELS)
    last = min(FEWEST_BEYOND / distinct, 0.5)
    extended = np.maximum(np.quantile(scores, 1 - last) / -np.log(last), 1) * -np.log(levels)
    # By this method a new score exceeds a quantile at just its level, on average, however few the scores.
    measured = np.quantile(scores, 1 - levels, method="weibull")
    return np.asarray(np.where(levels < last, np.maximum(measured, extended), measured))
