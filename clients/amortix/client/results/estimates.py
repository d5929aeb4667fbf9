"""A distribution in a few numbers, and tables of those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from amortix.client.results import display
from amortix.spec.errors import InvalidInput
from amortix.spec.rows import coordinates
from amortix.spec.wire import Location, Marginal, Query
from amortix.tables import format_table


def as_level(level: Any, field: str = "level") -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(level) < 1:
            return round(float(level), 12)
    raise InvalidInput(f"{level!s:.80} is no level; use one share between 0 and 1, such as 0.9", field)


def interval_levels(level: float) -> list[float]:
    """The quantiles at the ends of a central interval."""
    level = as_level(level)
    return [round((1 - level) / 2, 12), round((1 + level) / 2, 12)]


def summary_levels(level: float) -> list[float]:
    """The quantiles of an `Estimate`, in its order."""
    return [0.5, *interval_levels(level)]


def interval_titles(level: float) -> list[str]:
    return [f"{100 * end:g}%" for end in interval_levels(level)]


# Every prediction comes with its median and these central intervals.
USUAL_INTERVALS = (0.5, 0.68, 0.8, 0.9, 0.95, 0.99)
USUAL_LEVELS = (0.5, *(end for level in USUAL_INTERVALS for end in interval_levels(level)))


@dataclass(frozen=True)
class Estimate:
    """A row of a summary. A category has `probs` alone. With `p_nan`, the rest is given that there is a value."""

    mean: float = math.nan
    sd: float = math.nan
    median: float = math.nan
    low: float = math.nan
    high: float = math.nan
    probs: dict[str, float] | None = None
    p_nan: float | None = None

    @staticmethod
    def of(marginal: Marginal, places: Sequence[int] = range(3)) -> Estimate:
        """`places` are those of `summary_levels` among its quantiles."""
        p_nan = None if marginal.p_nan is UNSET else marginal.p_nan
        if marginal.mean is UNSET or marginal.sd is UNSET or not marginal.quantiles:
            return Estimate(probs=marginal.probs or None, p_nan=p_nan)
        median, low, high = (marginal.quantiles[place] for place in places)
        return Estimate(marginal.mean, marginal.sd, median, low, high, p_nan=p_nan)

    def records(self) -> list[dict[str, Any]]:
        nan = {} if self.p_nan is None else {"p_nan": self.p_nan}
        if self.probs:
            return [{"label": label, "probability": p, **nan} for label, p in self.probs.items()]
        return [{"mean": self.mean, "sd": self.sd, "low": self.low, "median": self.median, "high": self.high, **nan}]


def marginal_of(query: Query, draws: NDArray[Any], levels: Sequence[float], labels: Sequence[str] = ()) -> Marginal:
    """It has `p_nan` if some draws lack a value."""
    lacks = np.equal(draws, None) if labels else np.isnan(draws)  # type: ignore[call-overload]
    p_nan = float(lacks.mean()) or UNSET
    # Where every draw is NaN, nothing is known of the values.
    values = np.array([np.nan]) if lacks.all() else draws[~lacks]
    if labels:
        probs = {label: float((values == label).mean()) for label in labels}
        return Marginal(query.var, query.x, probs=probs, p_nan=p_nan)
    quantiles = np.quantile(values, levels, method="inverted_cdf").astype(np.float64).tolist()
    # About the first draw, so that a known latent comes out exactly.
    offsets = values - values[0]
    return Marginal(query.var, query.x, float(values[0] + offsets.mean()), float(offsets.std()), quantiles, p_nan=p_nan)


def query_name(var: str, x: Location) -> str:
    shown = (each if isinstance(each, str) else f"{each:.10g}" for each in coordinates(x))
    return var if x is None else f"{var}({', '.join(shown)})"


def as_grids(estimates: Sequence[tuple[str, Estimate]], level: float) -> list[display.Grid]:
    """The numbers, and the categories."""
    low, high = interval_titles(level)
    numbers = [
        [name, *(rounded(number, e.sd) for number in (e.mean, e.sd, e.low, e.median, e.high))]
        for name, e in estimates
        if e.probs is None
    ]
    labels = [[name, label, f"{p:.1%}"] for name, e in estimates for label, p in (e.probs or {}).items()]
    labels += [[name, "NaN", f"{e.p_nan:.1%}"] for name, e in estimates if e.p_nan is not None]
    return [(["", "mean", "sd", low, "median", high], numbers, 1), (["", "label", "probability"], labels, 2)]


def as_text(estimates: Sequence[tuple[str, Estimate]], level: float) -> str:
    numbers = as_grids(estimates, level)[0]
    lines = [format_table(*numbers)] if numbers[1] else []
    for name, estimate in estimates:
        if estimate.probs:
            lines.append(f"{name}: " + ", ".join(f"{label} {p:.1%}" for label, p in estimate.probs.items()))
    if nan := [f"{name} {estimate.p_nan:.1%}" for name, estimate in estimates if estimate.p_nan is not None]:
        lines.append(f"These are given a value. NaN has the probability: {', '.join(nan)}")
    return "\n".join(lines)


def rounded(number: float, sd: float) -> str:
    """Four digits, or as many more as it takes to see differences of a tenth of the sd."""
    if math.isnan(number):
        return "nan"
    digits = math.ceil(math.log10(abs(number) / sd)) + 2 if number and sd else 6
    whole = len(str(int(abs(number)))) if abs(number) < 1e9 else 0
    return f"{number:.{min(max(4, digits, whole), 15)}g}"


def brief(estimate: Estimate) -> str:
    if estimate.probs:
        label = max(estimate.probs, key=estimate.probs.__getitem__)
        return f"{label} {estimate.probs[label]:.0%}"
    digits = 1 - math.floor(math.log10(estimate.sd)) if estimate.sd > 0 else 12
    return f"{round(estimate.mean, digits):z.15g} +- {round(estimate.sd, digits):.15g}"
