"""The statistics that papers print: their names, and their values for a cohort."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix.spec.scores import special
from amortix.tables.layout import name_key

TYPES = (2, 6, 7, 8, 9)
KNOWN = (
    "median, Q1, Q3, a percentile such as 5% or p95, mean, SD, SE, IQR, min, max, CV%, geometric mean, geometric CV%, "
    "GSD, 95% CI lower or 95% CI upper"
)
# What a confidence interval can be of.
LOCATIONS = ("mean", "geometric mean", "median")

_SPELLINGS: dict[str | float, str] = {
    0.0: "min minimum lowest",
    0.25: "q1 lowerquartile firstquartile 1stquartile 1stqu quartile1",
    0.5: "median med mdn q2",
    0.75: "q3 upperquartile thirdquartile 3rdquartile 3rdqu quartile3",
    1.0: "max maximum highest",
    "mean": "mean average avg arithmeticmean arithmean",
    "geometric mean": "geometricmean geomean geommean gmean gm gmt gmc meangeometric geometricaverage",
    "cv": "cv arithmeticcv coefficientofvariation coeffofvariation coeffvar rsd relativestandarddeviation",
    "geometric cv": "geometriccv geocv geomcv gcv cvgeometric cvgeo cvb geometricmeancv geomeancv cvgeomean "
    "cvgeometricmean geometriccoefficientofvariation",
    "geometric sd": "gsd geometricsd geosd geomsd sdgeometric sdgeo geometricstd geostd gstd geometricstdev geostdev "
    "geometricstddev geometricstandarddeviation geometricsdfactor geosdfactor",
    "sd": "sd std stdev stddev standarddeviation",
    "se": "se sem stderr standarderror standarderrorofthemean",
    "iqr": "iqr interquartilerange",
}
_MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words.split()}
_NUMBER = r"(\d{1,3}(?:\.\d{1,6})?)"
# Q4 and Q5 are left out: they may be quartiles or quintiles.
_PERCENT = re.compile(rf"p{_NUMBER}|q(\d\d(?:\.\d{{1,6}})?)|{_NUMBER}(?:%|(?:st|nd|rd|th)?(?:per)?centile)")
# A spreadsheet stores 25% as 0.25.
_SHARE = re.compile(r"(?:q|quantile)?(0\.\d{1,8})")
_NAMES = {0.0: "min", 0.25: "Q1", 0.5: "median", 0.75: "Q3", 1.0: "max"}
_TITLES = {"sd": "SD", "se": "SE", "iqr": "IQR", "cv": "CV%", "geometric cv": "geometric CV%", "geometric sd": "GSD"}
_PUNCTUATION = re.compile(r"[()\[\],:]")
# The parts of a confidence limit's name, which come in any order.
_LIMIT = re.compile(
    r"(?P<of>geometricmean|geom?mean|gmean|gm[tc]?|(?:arithmetic)?mean|median)|(?P<ci>confidence(?:interval)?|c[il])"
    r"|(?P<lower>lower|low?|l[lb]|l(?=c[il]))|(?P<upper>upper|up|high|hi|u[lb]|u(?=c[il]))|(?P<percent>[5-9]\d%?)"
    r"|limit|bound|of|for|the"
)


@dataclass(frozen=True, order=True)
class Statistic:
    """`kind` is quantile, ci, log sd, or one of the words in `_SPELLINGS`.

    The least and greatest values are the quantiles at levels 0 and 1. The lower limit of a 95% CI has the level 0.025,
    and is `of` one of `LOCATIONS`, once that is known.
    """

    kind: str
    level: float = 0.0
    type: int = 7
    of: str = ""

    @staticmethod
    def named(text: str, type: int = 7) -> Statistic | None:
        key = name_key(_PUNCTUATION.sub("", text))
        if limit := _confidence_limit(key):
            return limit
        meaning = _MEANINGS.get(key)
        if (bare := _MEANINGS.get(re.sub("%|percent|pct", "", key))) in ("cv", "geometric cv"):
            meaning = bare
        plain = re.sub(r"[\s_]", "", text.lower()).replace(",", ".")
        if percent := _PERCENT.fullmatch(plain):
            meaning = round(float(percent[percent.lastindex or 0]) / 100, 10)
        elif share := _SHARE.fullmatch(plain):
            meaning = float(share[1])
        if isinstance(meaning, str):
            return Statistic(meaning, type=type if meaning == "iqr" else 7)
        return None if meaning is None or meaning > 1 else Statistic("quantile", meaning, type)

    @property
    def name(self) -> str:
        if self.kind == "quantile":
            return _NAMES.get(self.level, f"{100 * self.level:g}%")
        if self.kind == "ci":
            side = "lower" if self.level < 0.5 else "upper"
            return f"{200 * abs(self.level - 0.5):g}% CI {side}" + f" of the {self.of}" * bool(self.of)
        return _TITLES.get(self.kind, self.kind)

    @property
    def is_width(self) -> bool:
        return self.kind in _TITLES or self.kind == "log sd"

    @property
    def is_relative(self) -> bool:
        """Whether it has no unit."""
        return self.kind in ("cv", "geometric cv", "geometric sd", "log sd")

    @property
    def needs_positive(self) -> bool:
        return self.is_relative or "geometric mean" in (self.kind, self.of)

    @property
    def needs_order(self) -> bool:
        return self.kind in ("quantile", "iqr") or self.of == "median"

    def reach(self, n: int) -> float:
        """How many SDs a mean's confidence limit lies above it, by Student's t."""
        return float(special().stdtrit(n - 1, self.level)) / math.sqrt(n)

    def as_quantile(self, n: int) -> Statistic | None:
        """A median's confidence limit: the innermost value that has at least that confidence, if any has."""
        outside = int((special().bdtr(np.arange(n), n, 0.5) <= min(self.level, 1 - self.level)).sum())
        rank = outside - 1 if self.level < 0.5 else n - outside
        return Statistic("quantile", rank / (n - 1)) if outside else None

    def rank_weights(self, n: int) -> NDArray[np.float64]:
        """What each of a cohort's sorted values counts for, in a mean, a quantile or an IQR."""
        if self.kind == "mean":
            return np.full(n, 1 / n)
        if self.kind == "iqr":
            return _quantile_weights(n, 0.75, self.type) - _quantile_weights(n, 0.25, self.type)
        return _quantile_weights(n, self.level, self.type)

    def of_sorted(self, cohorts: NDArray[Any]) -> NDArray[Any]:
        """What cohorts would print, from their values on the last axis, sorted if it `needs_order`."""
        n = cohorts.shape[-1]
        mean, sd = Statistic("mean").of_sorted, Statistic("sd").of_sorted
        match self.kind, self.of:
            # Sums are of the gaps from a cohort's first value, which single precision is enough for.
            case "mean", _:
                return np.asarray(cohorts[..., 0] + (cohorts - cohorts[..., :1]).sum(-1).astype(np.float64) / n)
            case "sd" | "se", _:
                gaps = cohorts - cohorts[..., :1]
                squares = np.einsum("...i,...i", gaps, gaps) - gaps.sum(-1).astype(np.float64) ** 2 / n
                return np.asarray(np.sqrt(np.maximum(squares, 0) / (n - 1) / (n if self.kind == "se" else 1)))
            case "cv", _:
                return np.asarray(100 * sd(cohorts) / mean(cohorts))
            case "log sd", _:
                return sd(np.log(cohorts))
            case "geometric cv", _:
                return np.asarray(100 * np.sqrt(np.expm1(sd(np.log(cohorts)) ** 2)))
            case "geometric sd", _:
                return np.asarray(np.exp(sd(np.log(cohorts))))
            case "geometric mean", _:
                return np.asarray(np.exp(mean(np.log(cohorts))))
            case "ci", "geometric mean":
                return np.asarray(np.exp(Statistic("ci", self.level, of="mean").of_sorted(np.log(cohorts))))
            case "ci", "mean":
                return np.asarray(mean(cohorts) + self.reach(n) * sd(cohorts))
            case "ci", _ if quantile := self.as_quantile(n):
                return quantile.of_sorted(cohorts)
        weights = self.rank_weights(n)
        return np.asarray(sum(cohorts[..., rank] * weights[rank] for rank in np.flatnonzero(weights)))


def _confidence_limit(key: str) -> Statistic | None:
    words = list(_LIMIT.finditer(key))
    parts = {word.lastgroup: word[0] for word in words}
    is_whole = "".join(word[0] for word in words) == key and {"ci", "percent"} <= parts.keys()
    if not is_whole or ("lower" in parts) == ("upper" in parts):
        return None
    level = 0.5 + int(parts["percent"][:2]) / (200 if "upper" in parts else -200)
    of = _MEANINGS.get(parts.get("of", ""), "")
    return Statistic("ci", round(level, 10), of=of if isinstance(of, str) else "median")


def _quantile_weights(n: int, level: float, type: int) -> NDArray[np.float64]:
    """Hyndman and Fan (1996): a quantile lies at a place between two ranks, counted from 1."""
    place = round(n * level, 9)
    if type == 2:
        place = place + 0.5 if place % 1 == 0 else math.ceil(place)
    else:
        place += {6: level, 7: 1 - level, 8: (level + 1) / 3, 9: level / 4 + 3 / 8}[type]
    return np.asarray(np.maximum(1 - np.abs(np.arange(1, n + 1) - min(max(place, 1), n)), 0))
