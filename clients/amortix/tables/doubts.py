"""Signs that a table does not hold what a model takes. Each is refused until the user settles it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Literal

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.running_totals import OVERWHELMING, evidence_of_total
from amortix.spec.variables import Covariate, Variable
from amortix.tables.cells import is_missing, shown
from amortix.tables.columns import Column
from amortix.tables.table import Table
from amortix.tables.units import TIMES, time_unit, unit_of

# What a user can vouch for: that a column counts what the model takes, and that all rows are one data set.
Confirmation = Literal["counts", "together"]

NEW, CURRENT, CUMULATIVE = "new cases", "those who are ill at the time", "a running total"
# The first that fits decides, so that "active cases" are current and "new infected" are new.
_COUNTS = (
    (CUMULATIVE, "cumulative|cumul|cum|total|to date|so far"),
    (NEW, "new|newly|newcases|incidence|incident|onsets?|admissions?|admitted|notifications?|notified"),
    (CURRENT, "current|currently|active|prevalence|infected|infectious|ill|sick|in bed"),
    (NEW, "cases|infections|reported|confirmed"),
)
_LEAST_RISES = 7
_PEOPLE = (
    "subject|subj|participant|person|patient|animal|id|name|group|cohort|school|ward|site|hospital|household|"
    "town|city|county|district|region|state|country|location|batch|outbreak"
)


def counted(text: str) -> str | None:
    """What a header or a description says is counted, if it does."""
    return next((kind for kind, words in _COUNTS if _has(text, words)), None)


def counted_by(variable: Variable) -> str | None:
    if not any(time_unit(unit_of(covariate)) for covariate in variable.covariates):
        return None
    return NEW if variable.covers else counted(f"{variable.name} {variable.description}")


def check_counts(card: Card, table: Table, variable: Variable, column: Column) -> None:
    given, wanted = counted(column.header), counted_by(variable)
    if given and wanted and given != wanted and column is not table.find(variable.name):
        cause = f"{shown(column.name)} seems to count {given}, but {card.name} takes {wanted}"
        raise table.refusal(cause, "other_counts")


def check_not_running_total(card: Card, table: Table, variable: Variable, column: Column, series: Floats) -> None:
    """`series` is [times and counts, observations]. A doubt can be overruled, so levelling off makes up for evidence.

    The number who are ill may be as smooth as a total, so there only levelling off counts.
    """
    steps = np.diff(series[1])
    levels_off = (steps > 0).sum() >= _LEAST_RISES and steps.min() >= 0 and steps[-1] < steps.max() / 2
    is_new = counted_by(variable) == NEW
    if evidence_of_total(*series) > (0 if levels_off else OVERWHELMING) if is_new else levels_off:
        cause = f"{shown(column.name)} rises steadily, like {CUMULATIVE}"
        cure = f"{card.name} takes {counted_by(variable)}, and a total's differences are {NEW}"
        raise table.refusal(f"{cause}; {cure}", "other_counts")


def names_first_days(column: Column) -> bool:
    """Whether a header says that weeks are dated by their first day."""
    starts = "start|starts|starting|begin|begins|beginning|commencing|week of|w c"
    return _has(column.header, starts) and not _has(column.header, "end|ends|ending")


def time_factor(table: Table, covariate: Covariate, column: Column, told: str | None) -> float:
    """What turns a column of times into the covariate's unit. `told` is the column's own."""
    wanted = time_unit(unit_of(covariate))
    if not wanted:
        return 1.0
    if told:
        return TIMES[told][0] / TIMES[wanted][0]
    # A bare letter is a unit only in brackets.
    words = [column.unit, *(word for word in _words(column.header).split() if len(word) > 1)]
    named = [unit for word in words if (unit := time_unit(word.removeprefix("epi").removeprefix("iso")))]
    if named and named[0] != wanted:
        cause = f"{shown(column.name)} seems to be in {named[0]}, but {covariate.name} is in {wanted}"
        raise table.refusal(f"{cause}; say which unit it has", "unclear_unit")
    return 1.0


def group_column(table: Table, x: Sequence[Column], y: Sequence[Column]) -> Column | None:
    """An unused column that seems to tell data sets apart: by its name, by places that repeat, or by blocks of rows."""
    used = {column.place for column in (*x, *y)}
    rows = len(table.rows)
    places = list(zip(*(column.cells for column in x), strict=True))
    unused = [(c, len({cell for cell in c.cells if not is_missing(cell)})) for c in table.columns]
    unused = [(column, groups) for column, groups in unused if column.place not in used and 1 < groups < rows]

    def splits(column: Column, groups: int) -> bool:
        if len(set(places)) < len(places) == len(set(zip(places, column.cells, strict=False))):
            return True
        return len(list(groupby(column.cells))) == groups and column.kind == "text"

    named = (column for column, _ in unused if _has(column.header, _PEOPLE))
    shaped = (column for column, groups in unused if groups <= rows / 2 and splits(column, groups))
    return next(named, None) or next(shaped, None)


def check_one_data_set(table: Table, x: Sequence[Column], y: Sequence[Column]) -> None:
    if column := group_column(table, x, y):
        names = [shown(cell) for cell in dict.fromkeys(column.cells) if not is_missing(cell)]
        some = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        raise table.refusal(f"{shown(column.name)} seems to name {len(names)} data sets: {some}", "several_data_sets")


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def _has(text: str, words: str) -> bool:
    return bool(re.search(rf"\b({words})\b", _words(text)))
