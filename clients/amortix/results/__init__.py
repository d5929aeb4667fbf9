"""Answers as NumPy arrays and tables. Each carries the fit check and its warnings."""

from amortix.results.base import Result
from amortix.results.densities import Evidence, LogProb
from amortix.results.draws import Draws
from amortix.results.estimates import USUAL_LEVELS, Estimate, as_level, interval_levels, rounded
from amortix.results.marginals import Origin, Prediction, Summary
from amortix.schema import Floats

__all__ = [
    "USUAL_LEVELS",
    "Draws",
    "Estimate",
    "Evidence",
    "Floats",
    "LogProb",
    "Origin",
    "Prediction",
    "Result",
    "Summary",
    "as_level",
    "interval_levels",
    "rounded",
]
