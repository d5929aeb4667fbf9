"""Whether summaries make sense, alone and for a simulator. What does not is refused by its row."""

from __future__ import annotations

import math
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice, pairwise

from msgspec.structs import replace

from amortix.populations.statistics import KNOWN, LOCATIONS, TYPES, Statistic
from amortix.populations.wire import MOST_ARMS, MOST_COHORTS, MOST_PATIENTS, MOST_ROWS, Row
from amortix.schema import Schema
from amortix.spec.declarations import listed
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Covariate, Variable
from amortix.tables.cells import number_readings, shown
from amortix.tables.layout import name_key

Fault = tuple[int, str]
FAULTS_SHOWN = 5
LARGEST = 1e100


def statistic_of(row: Row) -> Statistic:
    statistic = Statistic.named(row.statistic, row.type)
    assert statistic is not None
    return statistic


def block_of(row: Row) -> tuple[bool, str]:
    """The same for rows that share patients."""
    return bool(row.patients), row.patients or row.cohort


def blocks_of(rows: Iterable[Row]) -> list[list[int]]:
    """The places of the rows that share patients."""
    blocks: dict[Hashable, list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        blocks[block_of(row)].append(i)
    return list(blocks.values())


def arm_of(row: Row) -> tuple[tuple[str, float | str], ...]:
    return tuple(sorted(row.settings.items()))


def samples_of(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows that are statistics of the very same values."""
    samples: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        own = row.cohort if row.shared is not None and row.shared < row.n else ""
        samples[block_of(row), arm_of(row), row.readout, row.time, row.n, own].append(row)
    return list(samples.values())


def places_in_block(rows: Sequence[Row]) -> dict[str, list[int]]:
    """For cohorts that share patients, which of those each has. A row is of the first n."""
    end = max(row.n if row.shared is None else row.shared for row in rows)
    places = {}
    for row in sorted(rows, key=lambda row: -row.n):
        if row.cohort not in places:
            shared = row.n if row.shared is None else row.shared
            places[row.cohort] = [*range(shared), *range(end, end := end + row.n - shared)]
    return places


def describe(row: Row) -> str:
    return f"{row.cohort}: {row.statistic} of {row.readout}" + ("" if row.time is None else f" at {row.time:g}")


def numbers_of(rows: Sequence[Row]) -> str:
    return ", ".join(str(row.row) for row in rows[:FAULTS_SHOWN]) + ", ..." * (len(rows) > FAULTS_SHOWN)


def refuse(faults: Iterable[Fault], field: str = "summaries") -> None:
    if found := sorted(set(faults)):
        lines = [f"row {number}: {cause}" for number, cause in found[:FAULTS_SHOWN]]
        more = [f"and {len(found) - FAULTS_SHOWN} more"] * (len(found) > FAULTS_SHOWN)
        raise InvalidInput("\n".join(lines + more), field, "bad_row")


def check_size(count: int) -> None:
    if not 0 < count <= MOST_ROWS:
        raise InvalidInput(f"there are {count} rows; give 1 to {MOST_ROWS}", "summaries", "over_limit")


def checked(rows: Sequence[Row], schema: Schema | None = None) -> list[Row]:
    """Numbered, and with the usual names of statistics. With a schema, also in its spellings and at its times."""
    check_size(len(rows))
    rows = [replace(row, row=row.row or place) for place, row in enumerate(rows, 1)]
    refuse((row.row, cause) for row in rows for cause in islice(_faults_alone(row), 1))
    rows = [replace(row, statistic=statistic_of(row).name) for row in rows]
    if schema:
        rows = _matched(rows, schema)
    for what, count, most in (
        ("cohorts", len({row.cohort for row in rows}), MOST_COHORTS),
        ("different combinations of settings", len(set(map(arm_of, rows))), MOST_ARMS),
    ):
        if count > most:
            raise InvalidInput(f"there are {count} {what}; a fit takes up to {most}", "summaries", "over_limit")
    refuse(_misspelled(rows))
    rows = _with_limits_named(rows)
    refuse(_faults_together(rows))
    return rows


def _with_limits_named(rows: list[Row]) -> list[Row]:
    """A CI that does not say what it is of, is of the one location beside it."""
    named = {}
    faults = []
    for sample in samples_of(rows):
        beside = [name for name in LOCATIONS if any(row.statistic == name for row in sample)]
        for row in sample:
            if (statistic := statistic_of(row)).kind == "ci" and not statistic.of:
                named[id(row)] = replace(row, statistic=f"{row.statistic} of the {[*beside, 'mean'][0]}")
                if len(beside) != 1:
                    cause = f"this CI may be of the {' or the '.join(beside or LOCATIONS)}; say which"
                    faults.append((row.row, f"{cause}, as in '{named[id(row)].statistic}'"))
    refuse(faults)
    return [named.get(id(row), row) for row in rows]


def _faults_alone(row: Row) -> Iterator[str]:
    if not all(text.isprintable() for text in (row.cohort, row.readout, row.patients)) or not row.cohort:
        yield "a cohort needs a name, and names must be on one line"
    if not 1 <= row.n <= MOST_PATIENTS:
        yield f"n is {row.n}; a cohort has from 1 to {MOST_PATIENTS} patients"
    if row.type not in TYPES:
        yield f"there is no quantile type {row.type}; use Hyndman and Fan's {', '.join(map(str, TYPES))}"
    if not abs(row.value) < LARGEST or not math.isfinite(row.time or 0):
        yield f"the value and the time must be finite numbers, within {LARGEST:g} of 0"
    if not (statistic := Statistic.named(row.statistic)):
        yield f"{shown(row.statistic)} is no statistic that can be fitted; use {KNOWN}"
    elif (statistic.is_width and row.value < 0) or ((statistic.is_width or statistic.kind == "ci") and row.n < 2):
        yield f"the {statistic.name} needs two patients or more" + ", and cannot be negative" * statistic.is_width
    elif statistic.kind == "geometric sd" and row.value < 1:
        yield "a geometric SD is a factor of 1 or more; for the SD of natural logs, s, write exp(s)"
    elif statistic.is_relative and row.value < 1:
        yield f"a CV is in percent, so write 35 and not 0.35; if it really is {row.value:g}%, give the SD"
    elif statistic.needs_positive and row.value <= 0:
        yield f"the {statistic.name} must be above 0"
    if row.shared is not None and not (row.patients and row.shared >= 0):
        yield "shared counts the patients who are of the group named under patients; name it, and use 0 or more"


def _misspelled(rows: Sequence[Row]) -> Iterator[Fault]:
    """Two spellings of one name would count the same patients twice, as independent ones."""
    firsts: dict[Hashable, tuple[str, int]] = {}
    for row in rows:
        for column, name in (("cohort", row.cohort), ("patients", row.patients)):
            key = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
            other, number = firsts.setdefault((column, key), (name, row.row))
            if other != name:
                yield (
                    row.row,
                    f"{shown(name)} is nearly {shown(other)} of row {number}; spell them alike, or rename one",
                )


def _faults_together(rows: Sequence[Row]) -> Iterator[Fault]:
    firsts: dict[Hashable, Row] = {}
    largest = {row.cohort: row.n for row in sorted(rows, key=lambda row: row.n)}
    for row in rows:
        first = firsts.setdefault(row.cohort, row)
        if (row.settings, row.patients, row.shared) != (first.settings, first.patients, first.shared):
            yield row.row, f"its settings or patients differ from row {first.row}'s; give it a cohort of its own"
        first = firsts.setdefault((row.cohort, row.readout, row.time), row)
        if row.n != first.n:
            yield row.row, f"n is {row.n}, but {first.n} in row {first.row}, of the same cohort, readout and time"
        if (row.shared or 0) > largest[row.cohort]:
            yield row.row, f"{row.shared} patients are shared, but the cohort has {largest[row.cohort]}"
    for sample in samples_of(rows):
        yield from _faults_in_sample(sample)


def _faults_in_sample(rows: Sequence[Row]) -> Iterator[Fault]:
    named: dict[str, Row] = {}
    for row in rows:
        first = named.setdefault("SD" if row.statistic == "SE" else row.statistic, row)
        if first is not row:
            yield row.row, f"it repeats row {first.row}, the {first.statistic} of the same patients; keep one"
    if {"Q1", "Q3", "IQR"} <= named.keys():
        yield named["IQR"].row, f"the IQR repeats rows {named['Q1'].row} and {named['Q3'].row}; keep those"
    first, *others = named.values()
    for row in others if first.n == 1 else ():
        if row.value != first.value:
            yield row.row, f"n is 1, and one patient cannot give both this and row {first.row}'s {first.value:g}"
    quantiles = sorted((row for row in named.values() if statistic_of(row).kind == "quantile"), key=statistic_of)
    means = [named[name] for name in ("min", "geometric mean", "mean", "max") if name in named]
    ranks = {row.statistic: statistic_of(row) for row in rows}
    intervals = [
        sorted(
            (row for name, row in named.items() if of in (name, ranks[row.statistic].of)),
            key=lambda row: ranks[row.statistic].level or 0.5,
        )
        for of in LOCATIONS
    ]
    for low, high in (pair for rising in (quantiles, means, *intervals) for pair in pairwise(rising)):
        if high.value < low.value:
            cause = f"the {high.statistic}, {high.value:g}, is below the {low.statistic} in row {low.row}"
            yield high.row, f"{cause}, {low.value:g}; they are out of order"


def clock_of(schema: Schema) -> Covariate | None:
    if len(schema.covariates) > 1:
        raise InvalidInput("a population's readouts have one covariate, the time; make the others settings", "time")
    return next(iter(schema.covariates), None)


def _matched(rows: Sequence[Row], schema: Schema) -> list[Row]:
    clock_of(schema)
    matched = []
    faults = []
    for row in rows:
        try:
            readout = _readout(row, schema.data)
            settings = _settings(row, [v for v in schema.parameters if v.role == "setting"])
            matched.append(replace(row, readout=readout.name, time=_time(row, readout), settings=settings))
        except InvalidInput as error:
            faults.append((row.row, error.message))
    refuse(faults)
    return matched


def readouts_named(name: str, readouts: Sequence[Variable]) -> list[Variable]:
    return [v for v in readouts if v.name == name] or [v for v in readouts if name_key(v.name) == name_key(name)]


def _readout(row: Row, readouts: Sequence[Variable]) -> Variable:
    found = readouts_named(row.readout, readouts)
    if len(found) != 1:
        raise InvalidInput(f"there is no readout {shown(row.readout)}; use {listed(v.name for v in readouts)}")
    if found[0].labels:
        raise InvalidInput(f"{found[0].name} is a category, which has no quantiles or mean")
    if row.value < 0 and statistic_of(row).kind != "ci" and (found[0].scale == "log" or found[0].type == "count"):
        raise InvalidInput(f"the value is {row.value:g}, but {found[0].name} is never negative")
    return found[0]


def _time(row: Row, readout: Variable) -> float | None:
    if not readout.covariates:
        if row.time is not None:
            raise InvalidInput(f"{readout.name} has no time; leave the cell empty")
        return None
    [clock] = readout.covariates
    assert clock.bounds is not None
    if row.time is None:
        raise InvalidInput(f"the time is missing; {readout.name} is measured at some {clock.name}")
    if clock.values:
        nearest = min(clock.values, key=lambda time: abs(time - (row.time or 0)))
        if not math.isclose(nearest, row.time, rel_tol=1e-6):
            times = ", ".join(f"{time:.7g}" for time in clock.values[:30]) + ", ..." * (len(clock.values) > 30)
            raise InvalidInput(f"nothing was simulated at the time {row.time:g}, only at {times}")
        return nearest
    if not clock.bounds[0] <= row.time <= clock.bounds[1]:
        raise InvalidInput(
            f"the time is {row.time:g}; {clock.name} runs from {clock.bounds[0]:g} to {clock.bounds[1]:g}"
        )
    return row.time


def _settings(row: Row, settings: Sequence[Variable]) -> dict[str, float | str]:
    if unknown := row.settings.keys() - {v.name for v in settings}:
        raise InvalidInput(f"there is no setting {shown(min(unknown))}")
    found: dict[str, float | str] = {}
    for variable in settings:
        if (given := row.settings.get(variable.name)) is None:
            raise InvalidInput(f"the setting {variable.name} is missing; give it a column, or one value for all rows")
        if variable.labels:
            same = [label for label in variable.labels if given in (label, number_readings(label).get("point"))]
            if not same:
                raise InvalidInput(f"{variable.name} is {shown(given)}; use {', '.join(variable.labels)}")
            found[variable.name] = same[0]
            continue
        assert variable.bounds is not None
        low, high = variable.bounds
        whole = variable.type == "count"
        if isinstance(given, str) or not low <= given <= high or (whole and given % 1):
            allowed = f"a {'whole ' * whole}number from {low:g} to {high:g}"
            raise InvalidInput(f"{variable.name} is {shown(given)}; use {allowed}")
        found[variable.name] = float(given)
    return found
