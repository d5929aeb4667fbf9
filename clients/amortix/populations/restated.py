"""What is fitted in the printed rows' place.

An SD, a CV% and a confidence interval of the same values are one fact, which must count once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from amortix.populations.rows import Fault, refuse, samples_of, statistic_of
from amortix.populations.statistics import Statistic
from amortix.populations.wire import Row

# How far, beyond their rounding, two statements of one width may differ, and an interval may be lopsided.
LEEWAY = 0.15


class Fact(NamedTuple):
    """A statistic of the values that `row` is of, and the last digit that it is good to."""

    row: Row
    statistic: Statistic
    value: float
    rounding: float


def restate(rows: Sequence[Row]) -> list[Fact]:
    """Raises `InvalidInput` for rows that contradict each other."""
    facts: list[Fact] = []
    faults: list[Fault] = []
    for sample in samples_of(rows):
        printed = list(_printed(sample))
        kept = [fact for fact in printed if fact.statistic.kind in ("quantile", "iqr")]
        for fact in (fact for fact in printed if fact.statistic.of == "median"):
            n = fact.row.n
            if not (rank := fact.statistic.as_quantile(n)):
                faults.append((fact.row.row, f"{n} patients are too few for such a CI of a median; delete it"))
            elif not any(np.allclose(rank.rank_weights(n), other.statistic.rank_weights(n)) for other in kept):
                kept.append(fact._replace(statistic=rank))
        arithmetic = [f for f in printed if f.statistic.kind in ("mean", "sd", "se", "cv") or f.statistic.of == "mean"]
        geometric = [f for f in printed if f.statistic.needs_positive and f.statistic.kind != "cv"]
        facts += kept + _moments(arithmetic, "mean", faults) + _moments(geometric, "geometric mean", faults)
    refuse(faults)
    return sorted(facts, key=lambda fact: fact.row.row)


def _printed(sample: Sequence[Row]) -> Iterator[Fact]:
    """Each is rounded to the finest digit that is printed in its unit."""
    statistics = list(map(statistic_of, sample))
    digits = [min(int(Decimal(repr(row.value)).normalize().as_tuple().exponent), 0) for row in sample]
    units = [(each.is_relative, each.kind == "geometric sd") for each in statistics]
    for row, statistic, unit in zip(sample, statistics, units, strict=True):
        finest = min(digit for digit, other in zip(digits, units, strict=True) if other == unit)
        yield Fact(row, statistic, row.value, 10.0**finest)


def _moments(printed: Sequence[Fact], location: str, faults: list[Fault]) -> list[Fact]:
    """At most one mean and one SD, of the values or of their logs."""
    logs = location != "mean"
    width = Statistic("log sd" if logs else "sd")
    mean = next((fact for fact in printed if fact.statistic.kind == location), None)
    limits = sorted((fact for fact in printed if fact.statistic.kind == "ci"), key=lambda fact: fact.statistic.level)
    stated = [fact for fact in printed if fact.statistic.is_width]
    if limits and not mean:
        if limits[0].statistic.level + limits[-1].statistic.level != 1:
            faults.append((limits[0].row.row, f"a confidence limit needs the other one, or the {location}"))
            return []
        low, high = limits[0].value, limits[-1].value
        middle = math.sqrt(low * high) if logs else (low + high) / 2
        mean = limits[0]._replace(statistic=Statistic(location), value=middle)
    if not mean and not logs:
        return stated
    sds = [_as_sd(fact, width, mean.value if mean else 0) for fact in stated]
    for level in sorted({round(abs(fact.statistic.level - 0.5), 9) for fact in limits}):
        assert mean
        pair = [_limit_as_sd(f, width, mean) for f in limits if math.isclose(abs(f.statistic.level - 0.5), level)]
        if _differ(pair[0], pair[-1]):
            cause = (
                f"this CI does not lie evenly about the {location}{', on a log scale' * logs}, so it is of another kind"
            )
            faults.append((pair[0].row.row, f"{cause}; for a range of patients, write percentiles such as 2.5%"))
        sds.append(
            pair[0]._replace(value=max((pair[0].value + pair[-1].value) / 2, 0), rounding=pair[0].rounding / len(pair))
        )
    for other in sds[1:]:
        if _differ(sds[0], other):
            cause = f"it makes the SD{' of the logs' * logs} {other.value:.3g}, and row {sds[0].row.row}"
            faults.append((other.row.row, f"{cause} makes it {sds[0].value:.3g}; check both and n, or keep one"))
    return ([mean] if mean else []) + sds[:1]


def _as_sd(fact: Fact, width: Statistic, mean: float) -> Fact:
    kind = fact.statistic.kind
    if kind == "geometric sd":
        return Fact(fact.row, width, math.log(fact.value), fact.rounding / fact.value)
    if kind == "geometric cv":
        sd = math.sqrt(2 * math.log(math.hypot(1, fact.value / 100)))
        return Fact(fact.row, width, sd, fact.rounding * sd / fact.value)
    factor = {"sd": 1, "se": math.sqrt(fact.row.n), "cv": abs(mean) / 100}[kind]
    return Fact(fact.row, width, fact.value * factor, fact.rounding * factor)


def _limit_as_sd(limit: Fact, width: Statistic, mean: Fact) -> Fact:
    gap, rounding = limit.value - mean.value, limit.rounding
    if width.is_relative:
        gap, rounding = math.log(limit.value / mean.value), rounding / min(limit.value, mean.value)
    reach = limit.statistic.reach(limit.row.n)
    return Fact(limit.row, width, gap / reach, math.sqrt(2) * rounding / abs(reach))


def _differ(one: Fact, other: Fact) -> bool:
    return abs(one.value - other.value) > LEEWAY * max(one.value, other.value) + one.rounding + other.rounding
