"""New cases by day or week, as they are reported, and the reproduction number behind them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.simulate.simulators import simulator
from amortix.spec.variables import Covariate, data, setting
from amortix_model.chances import Chances
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.tasks.renewal import DAY_ZERO, LEAD, outbreaks

SPAN, HORIZON = 735, 56
DAY = Covariate("day", unit="days", span=SPAN, reach=(LEAD, HORIZON))
MEAN, SD = (1.5, 25.0), (0.5, 15.0)
MOST_CASES = 1e8
CASES, REPRODUCTION = range(2)
# Outbreaks are simulated in groups that end before these days, so that short ones stay cheap.
LENGTHS = [110, 280]
# Simulated with an R of 1.8, which falls to 0.8 on day 20.
EXAMPLE = "4 9 8 8 10 8 8 23 17 18 25 30 36 22 53 77 54 68 54 69 35 31 45 36 43 42 33 39 48 29 28 26 25 24 35 29"


def design(observed: Ints, points: int, rng: np.random.Generator) -> dict[str, Any]:
    """A series of counts, and then R on any day, forecasts and missing counts. Few contexts hold values of R."""
    draw = Chances(len(observed), rng, flat=True)
    counted = observed - draw.chance(0.04) * (rng.random(draw.rows) ** 3 * observed).astype(np.int64)
    period = np.where(draw.chance(np.where(counted <= 53, 0.3, 0.12)) & (7 * counted <= SPAN + 7), 7, 1)[:, None]
    days = period * _reporting_turns(counted, period[:, 0], points, draw) + period - 1
    first = days[:, :1]
    last = np.take_along_axis(days, np.maximum(counted[:, None] - 1, 0), 1)

    turn = np.arange(points)
    is_count = rng.random(days.shape) < rng.choice([0.0, 0.25, 0.5, 0.9], (draw.rows, 1), p=[0.15, 0.45, 0.25, 0.15])
    is_count &= turn >= observed[:, None]
    # Which days are asked about: any of the series, its last ones, or later ones.
    which, place = rng.random((2, *days.shape))
    is_later = which < np.where(is_count, rng.uniform(0.1, 1.2, (draw.rows, 1)), 0.15)
    is_recent = ~is_count & (which > 0.88)
    horizon = np.where(draw.chance(0.4), HORIZON, 21)[:, None]
    # The fit check may ask far beyond the part of a series that it starts from.
    margin = np.where(draw.chance(0.8), 1, np.where(draw.chance(0.85), LEAD, 70))[:, None]
    start = first - period - margin + 1
    within = start + place * (last + margin - start)
    asked = np.floor(np.select([is_later, is_recent], [last + 1 + horizon * place**1.3, last + 1 - 8 * place], within))
    on_grid = is_count & draw.chance(0.9)[:, None]
    asked += on_grid * ((last - asked) % period)

    # Most generation times have an SD of a fifth to all of their mean.
    mean = np.where(draw.chance(0.5), draw.size(2.5, 9), draw.size(*MEAN))
    sd = mean * np.where(draw.chance(0.7), rng.uniform(0.25, 0.8, draw.rows), draw.size(0.12, 1.2))
    return {
        "places": np.where(turn < counted[:, None], days, asked),
        "outputs": np.where((turn < counted[:, None]) | is_count, CASES, REPRODUCTION),
        "generation_mean": mean,
        "generation_sd": np.where(draw.chance(0.95) & (sd > SD[0]) & (sd < SD[1]), sd, draw.size(*SD)),
        "period": period[:, 0],
    }


def _reporting_turns(counted: Ints, period: Ints, points: int, draw: Chances) -> Ints:
    """[draws, points]: the days or weeks with a count, from 0. Some lack weekends, single counts or a long stretch."""
    rng = draw.rng
    turn = np.arange(points)
    style = rng.choice(4, draw.rows, p=[0.62, 0.3, 0.05, 0.03])[:, None]
    missing = np.where(draw.chance(0.5), draw.size(0.01, 0.3), rng.uniform(0.3, 0.6, draw.rows))[:, None]
    turns = turn + (style == 1) * np.floor(np.log1p(-rng.random((draw.rows, points))) / np.log(missing)).cumsum(1)
    turns += (style == 2) * (period[:, None] == 1) * 2 * ((turn + rng.integers(5, size=(draw.rows, 1))) // 5)
    turns *= np.where(style == 3, rng.integers(2, 8, (draw.rows, 1)), 1)
    pause = draw.chance(0.15) * np.ceil(np.where(draw.chance(0.9), draw.size(3, 90), draw.size(90, 600)) / period)
    resumed = 1 + np.floor(rng.beta(0.6, 0.6, draw.rows) * (counted - 1))
    turns += pause[:, None] * (turn >= resumed[:, None])
    ends = np.take_along_axis(turns, np.maximum(counted[:, None] - 1, 0), 1)
    return np.where((ends - turns[:, :1]) * period[:, None] <= SPAN, turns, turn).astype(np.int64)


def reports(expected: Floats, day: Ints, period: Ints, rng: np.random.Generator) -> Floats:
    """Counts [draws, points] with these means, but for the day of the week. Each is a report of its own."""
    draw = Chances(len(day), rng, flat=True)
    is_daily = period == 1
    # Weekends are low, to the point of no reports at all, and other days may differ too.
    dip = draw.chance(0.7) * np.where(
        draw.chance(0.88), rng.uniform(0.1, 0.7, draw.rows), rng.uniform(0.7, 1.15, draw.rows)
    )
    weekend = np.c_[np.zeros((draw.rows, 5)), rng.uniform(0.5, 1.5, draw.rows).clip(max=1), np.ones(draw.rows)]
    others = (draw.chance(0.7) * draw.size(0.03, 0.4))[:, None] * rng.standard_normal((draw.rows, 7))
    wave = (draw.chance(0.2) * rng.uniform(0.1, 0.5, draw.rows))[:, None] * np.sin(2 * np.pi / 7 * np.arange(7))
    pattern = (1 - dip[:, None] * weekend).clip(min=0) * np.exp(others + wave)
    pattern = np.where((is_daily & draw.chance(0.55))[:, None], pattern / pattern.mean(1, keepdims=True), 1.0)
    mean = expected * np.take_along_axis(pattern, (day + rng.integers(7, size=(draw.rows, 1))) % 7, 1)

    variance = draw.chance(0.68) * draw.size(0.003, 0.5) * np.where(is_daily, 1.0, draw.size(1 / 7, 0.6)) + 1e-8
    mean *= variance[:, None] * rng.standard_gamma(1 / variance[:, None], day.shape)
    # Holidays and backlogs.
    is_odd = rng.random(day.shape) < (draw.chance(0.2) * draw.size(0.01, 0.06))[:, None]
    mean[is_odd] *= np.exp(rng.normal(0, 1.1, is_odd.sum()))
    # Where most infections are found, counts scatter less around them than Poisson counts do.
    sure = rng.uniform(-2, 3, (draw.rows, 1)).clip(0, 1)
    counts: Floats = np.floor(sure * mean + rng.random(day.shape)) + rng.poisson((1 - sure) * mean)
    return np.minimum(counts, MOST_CASES)


@simulator(
    data("cases", (0, MOST_CASES), at=DAY, count=True, covers="period", unit="people", description="new cases"),
    data("reproduction", (0.02, 30), at=DAY, log=True, description="the instantaneous reproduction number R"),
    setting("generation_mean", MEAN, log=True, unit="days", description="mean time from one infection to the next"),
    setting("generation_sd", SD, log=True, unit="days", description="the SD of that time"),
    setting("period", labels=["1", "7"], description="a count covers so many days, which end on its day"),
    vectorized=True,
    min_observations=2,
    max_observations=400,
    max_joint=128,
    design=design,
    example=[
        {"var": "generation_mean", "value": 5},
        {"var": "generation_sd", "value": 2},
        {"var": "period", "value": "1"},
        *({"var": "cases", "x": day, "value": count} for day, count in enumerate(map(int, EXAMPLE.split()))),
    ],
)
def incidence(
    generation_mean: Floats, generation_sd: Floats, period: NDArray[np.str_], day: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The reproduction number over time, and a forecast, from counts of new cases by day or week. For the number of
    people who are ill on each day, use the model epidemic."""
    draw = Chances(len(day), rng, flat=True)
    days = np.rint(day).astype(np.int64)
    covered = period.astype(np.int64)
    reported = np.where(draw.chance(0.5), 1.0, draw.size(0.005, 1))
    # No generation time is known exactly, nor is it exactly a gamma distribution.
    mean = generation_mean[:, 0] * np.exp(0.025 * draw.normal())
    sd = generation_sd[:, 0] * np.exp(0.06 * draw.normal())
    totals, reproduction = np.empty((2, *day.shape))
    group = np.searchsorted(LENGTHS, days.max(1))
    for rows in (np.flatnonzero(group == each) for each in np.unique(group)):
        infections, r = outbreaks(mean[rows], sd[rows], reported[rows], max(days[rows].max(), 0) + 1, rng)
        so_far = infections.cumsum(0, np.float64)
        at = DAY_ZERO + days[rows]
        own = np.arange(len(rows))[:, None]
        totals[rows] = so_far[at, own] - so_far[at - covered[rows], own]
        reproduction[rows] = r[at, own]
    # A little scatter keeps the density of a constant R finite.
    reproduction *= np.exp(0.008 * rng.standard_normal(day.shape))
    return reports(reported[:, None] * totals, days, covered[:, 0], rng), reproduction
