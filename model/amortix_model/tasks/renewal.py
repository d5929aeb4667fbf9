"""Infections by the renewal equation (Fraser 2007), under many kinds of history of the reproduction number R."""

from __future__ import annotations

import numpy as np
from scipy import special

from amortix_model.chances import Chances
from amortix_model.encoding.layout import Bools, Floats, Tokens

# Hardly any generation time is longer.
LAGS = 80
# Infections are simulated from so many days before day 0. Earlier ones grew steadily, or there were none.
LEAD = 14
# The position of day 0 in a history.
DAY_ZERO = LAGS + LEAD
LEAST_R, MOST_R = 0.03, 25.0


def generation_weights(mean: Floats, sd: Floats) -> Floats:
    """[lags from 1, outbreaks]: a gamma distribution from half a day, rounded to days, with about this mean and SD."""
    scale = (sd**2 - 1 / 12) / (mean - 0.5)
    below = special.gammainc((mean - 0.5) / scale, np.arange(LAGS + 1)[:, None] / scale)
    return np.asarray(np.diff(below, axis=0) / below[-1])


def outbreaks(mean: Floats, sd: Floats, reported: Floats, days: int, rng: np.random.Generator) -> tuple[Tokens, Tokens]:
    """Infections and R, each [DAY_ZERO + days, outbreaks], for generation times of this mean and SD.

    The share that is `reported` only sets their size, so that the counts that people see are of every size.
    """
    count = len(mean)
    draw = Chances(count, rng, flat=True)
    steps = LEAD + days
    weights = generation_weights(mean, sd)[::-1].astype(np.float32)

    # R may jump, swing, drift, fall as the susceptible run out, or keep to a trend. Many outbreaks have just one.
    kind = rng.choice(6, count, p=[0.18, 0.13, 0.09, 0.09, 0.41, 0.1])
    jumps, swings, drifts, depletes = ((kind == own) | ((kind == 4) & draw.chance(0.55)) for own in range(4))
    trend = ((kind == 5) | ((kind == 4) & draw.chance(0.25))) * _trend(steps, draw)
    size = draw.size(0.15, 0.7)
    hazard = jumps * draw.size(1 / 120, 1 / 15)
    easing = np.where(draw.chance(0.55), 1.0, 1 / draw.size(1.3, 10))
    # People act when there are many cases, and relax when there are few.
    alarm = draw.size(10, 3e4) / reported
    reaction = rng.uniform(0, 1, count) * size
    noise = rng.standard_normal((steps, count), np.float32)
    drift = (drifts * draw.size(0.01, 0.1) + draw.chance(0.3) * draw.size(0.002, 0.015)) * noise
    memory = 1 - draw.size(0.003, 0.05)
    # An endemic disease neither dies out nor explodes.
    damping = (swings | drifts) * draw.chance(0.45) * rng.uniform(0.1, 0.6, count)
    swing = swings * size * _waves(steps, draw)
    population = np.where(depletes, draw.size(300, 3e6), draw.size(1e6, 3e7)) / reported
    waning = draw.chance(0.4) * draw.size(1 / 1000, 1 / 100)

    # Half are seen from their first cases, and half are under way.
    is_new = draw.chance(0.5)
    rises = draw.chance(np.where(is_new, 0.85, 0.3) * np.where(jumps | depletes, 1.0, 0.25)) | (kind == 3)
    rises |= (kind == 5) & draw.chance(0.7)
    target = np.where(rises, 0.62 + 0.3 * draw.normal(), 0.08 + 0.5 * size * draw.normal())
    target += (is_new & draw.chance(0.05)) * rng.uniform(0, 1.8, count)
    infections = np.zeros((LAGS + steps, count), np.float32)
    usual = np.minimum(np.where(draw.chance(0.8), draw.size(2, 500), draw.size(0.3, 1e5)) / reported, population / 300)
    spread = (sd / mean).clip(max=1) ** 2
    growth = np.expm1((target + swing[0] - damping * _concern(usual, alarm)) * spread) / (mean * spread)
    earlier = growth.clip(-0.04, 0.6) * np.arange(-LAGS, 0)[:, None] - growth.clip(-0.1, 0.25) * LEAD
    infections[:LAGS] = ~is_new * usual * np.exp(earlier.clip(min=-30))
    arrivals = _arrivals(steps, is_new, reported, draw)

    # People differ in how many they infect, and days in how much they favour infection.
    superspreading = draw.chance(0.35) * draw.size(0.3, 8) + 1e-6
    daily_variance = draw.chance(0.25) * draw.size(0.002, 0.25) + 1e-7
    log_r = np.empty((steps, count), np.float32)
    jumping = rng.random((steps, count), np.float32)
    level = eased = target.copy()
    wander = immune = np.zeros(count)
    for day in range(steps):
        pressure = np.einsum("lo,lo->o", weights, infections[day : day + LAGS]) + 1e-9
        concern = _concern(pressure, alarm)
        is_urgent = (concern > 0) & (target > 0.1)
        if len(now := np.flatnonzero(jumping[day] < hazard * (1 + 3 * is_urgent))):
            centre = -0.6 * reaction[now] * concern[now] - 0.2 * target[now] - np.log1p(-0.7 * immune[now])
            target[now] = centre + size[now] * rng.standard_normal(len(now))
        eased = eased + easing * (target - eased)
        level = level + easing * (eased - level)
        wander = memory * wander + drift[day]
        log_r[day] = own = (level + wander + swing[day] + trend[day] - damping * concern + np.log1p(-immune)).clip(
            np.log(LEAST_R), np.log(MOST_R)
        )
        variance = np.minimum(superspreading / pressure, 1e3) + daily_variance
        expected = np.exp(own) * pressure * variance * rng.standard_gamma(1 / variance)
        infections[LAGS + day] = new = rng.poisson(np.minimum(expected, population) + arrivals[day])
        immune = np.minimum(immune * (1 - waning) + new / population, 0.999)
    return infections, np.exp(np.concatenate([log_r[:1].repeat(LAGS, 0), log_r]))


def _concern(infections: Floats, alarm: Floats) -> Floats:
    """From -1 to 1."""
    return np.asarray(np.tanh(0.4 * np.log(infections / alarm)))


def _waves(steps: int, draw: Chances) -> Floats:
    """[steps, outbreaks]: one to three waves, of periods from weeks to a year."""
    total = np.zeros((steps, draw.rows), np.float32)
    for share in (1.0, 0.5, 0.3):
        period = draw.size(24, 400)
        angle = np.arange(steps)[:, None] * (2 * np.pi / period) + draw.rng.uniform(0, 2 * np.pi, draw.rows)
        # Slow waves are low, or counts would leave every range.
        height = (
            draw.chance(share) * share**0.5 * draw.rng.uniform(0.5, 1.4, draw.rows) * (90 / period).clip(max=1) ** 0.5
        )
        total += height.astype(np.float32) * np.sin(angle.astype(np.float32))
    return total.astype(np.float64)


def _trend(steps: int, draw: Chances) -> Floats:
    """[steps, outbreaks]: from some day, log R moves steadily for weeks or months. Mostly control tightens."""
    since = (np.arange(steps)[:, None] - LEAD - draw.size(5, 150)).clip(0, draw.size(20, 200))
    moved = draw.size(0.008, 0.09) * since
    return np.asarray(np.where(draw.chance(0.85), -moved, np.minimum(moved / 2, 0.7)))


def _arrivals(steps: int, is_new: Bools, reported: Floats, draw: Chances) -> Floats:
    """[steps, outbreaks]: the expected infections from outside, which are a new outbreak's first, and any imports."""
    first = np.where(draw.chance(0.5), LEAD, draw.rng.integers(0, LEAD + 10, draw.rows))
    first += draw.chance(0.1) * draw.size(5, 200).astype(np.int64)
    lasting = np.where(draw.chance(0.5), 1, draw.rng.integers(2, 11, draw.rows))
    since = np.arange(steps)[:, None] - first
    seeds = is_new * draw.size(2, 100) / reported**0.7 / np.sqrt(lasting)
    imports = draw.chance(0.3) * draw.size(0.01, 3) / np.sqrt(reported)
    return np.asarray(((since >= 0) & (since < lasting)) * seeds + imports)
