"""A table of printed summaries, from a file, a data frame or a list of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from amortix.populations.rows import check_size, numbers_of, refuse
from amortix.populations.stated_units import unit_columns, unit_faults
from amortix.populations.statistics import Statistic
from amortix.populations.wire import Row
from amortix.schema import Schema
from amortix.spec import arrays
from amortix.spec.bounds import snap_one
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Bounds
from amortix.table_file import Table, read_file
from amortix.tables.cells import is_missing, shown
from amortix.tables.columns import Column, Source

NEEDED = ("cohort", "n", "readout", "statistic", "value")
COLUMNS = (*NEEDED, "time", "type", "patients", "shared")
WHOLE = ("n", "type", "shared")


def read_summaries(path: str | PathLike[str], **how: Any) -> Table:
    """Read a table of summaries, with one printed number to a row.

    Args:
        path: A CSV file or a workbook.
        **how: `sheet`, `encoding` and `decimal` ("point" or "comma") settle what the file leaves in doubt.

    Returns:
        A table for `Client.population`, which checks its rows against the simulator.

    Raises:
        InvalidInput: The file cannot be read, holds no table, or is ambiguous.

    Example:
        population = client.population(bolus, amortix.read_summaries("papers.xlsx", sheet="Table 2"))
    """
    try:
        return read_file(Path(path).expanduser(), expect=COLUMNS, **how)
    except OSError as error:
        raise InvalidInput(f"this file cannot be read: {error.strerror}", str(path)) from None


def to_rows(summaries: Any, schema: Schema, settings: Mapping[str, Any]) -> tuple[list[Row], list[str]]:
    """The rows, not yet checked, and notes on how they were read. `settings` hold where the table gives none."""
    table = read_summaries(summaries) if isinstance(summaries, str | PathLike) else _as_table(summaries)
    check_size(len(table.rows))
    clock = schema.covariates[0] if schema.covariates else None
    columns = {name: table.find(name) for name in COLUMNS}
    if absent := [name for name in NEEDED if not columns[name]]:
        layout = "Give each printed number a row of its own, with its cohort, n, readout, time, statistic and value"
        raise table.refusal(f"there is no column {' or '.join(map(repr, absent))}, only {table.listing()}. {layout}")
    columns["time"] = columns["time"] or (table.find(clock.name) if clock else None)
    declared = [v for v in schema.parameters if v.role == "setting"]
    if unknown := settings.keys() - {v.name for v in declared}:
        known = ", ".join(v.name for v in declared) or "none"
        raise InvalidInput(f"there is no setting {shown(str(min(unknown)))}; the simulator has {known}", "settings")
    own = {v: column for v in declared if (column := table.find(v.name))}
    for variable, column in own.items():
        if column in columns.values():
            raise table.refusal(f"the setting {variable.name} has the name of one of the table's columns; rename it")
    numbers = {name: column for name in ("value", "time") if (column := columns[name])}
    numbers |= {v.name: column for v, column in own.items() if not v.labels}
    used = (*columns.values(), *own.values(), *unit_columns(table, numbers).values())
    for column in table.columns:
        if column not in used:
            table.source.note(f"the column {shown(column.name)} was not used")

    cells = {name: _read(column, name in ("value", "time", *WHOLE)) for name, column in columns.items() if column}
    given = {v.name: _read(column, not v.labels) for v, column in own.items()}
    rows = []
    faults = list(unit_faults(table, schema, numbers))
    for i, number in enumerate(table.rows):
        row = {name: values[i] for name, values in cells.items() if values[i] is not None}
        if missing := [name for name in NEEDED if name not in row]:
            cure = "delete a row that the paper gives no number for" if "value" in missing else "fill in every row"
            faults.append((number, f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing; {cure}"))
        elif broken := [name for name in WHOLE if row.get(name, 0) % 1 or abs(row.get(name, 0)) > 1e9]:
            faults.append((number, f"{broken[0]} is {row[broken[0]]:g}; use a whole number, such as 7"))
        elif any(isinstance(cell, str) and len(cell) > 80 for cell in row.values()):
            faults.append((number, "a name is too long; use up to 80 characters"))
        elif row.get("patients") == f"{row['n']:g}":
            faults.append((number, "patients is a count here, but it labels cohorts that share patients; use a word"))
        else:
            row |= {name: int(row[name]) for name in WHOLE if name in row}
            stated = {name: values[i] for name, values in given.items() if values[i] is not None}
            stated = {name: _cell(v) for name, v in settings.items()} | stated
            stated |= {v.name: _within(stated[v.name], v.bounds) for v in declared if v.name in stated}
            if clock and "time" in row:
                row["time"] = _within(row["time"], clock.bounds)
            rows.append(Row(**row, settings=stated, row=number))
    refuse(faults, table.source.name)
    if zeros := numbers_of([row for row in rows if row.value == 0]):
        table.source.note(f"a 0 was taken as measured (row {zeros}); delete any that means below a detection limit")
    if cvs := numbers_of(_doubtful_cvs(rows)):
        table.source.note(f"CV% was taken as 100 SD / mean (row {cvs}); write 'geometric CV%' where a paper means that")
    return rows, table.notes


def _doubtful_cvs(rows: Sequence[Row]) -> list[Row]:
    """Those of a cohort with geometric means and no geometric CV. Other cohorts may be from other papers."""
    named = [(row, statistic.kind) for row in rows if (statistic := Statistic.named(row.statistic))]
    means, cvs = ({row.cohort for row, kind in named if kind == each} for each in ("geometric mean", "geometric cv"))
    doubtful = means - cvs
    return [row for row, kind in named if kind == "cv" and row.cohort in doubtful]


def _read(column: Column, numbers: bool) -> Sequence[Any]:
    if numbers:
        return column.numbers()
    return [None if is_missing(cell) else text for cell, text in zip(column.cells, column.texts(), strict=True)]


def _as_table(summaries: Any) -> Table:
    if isinstance(summaries, Table):
        return summaries
    if isinstance(summaries, Sequence) and all(isinstance(row, Mapping) for row in summaries):
        check_size(len(summaries))
        names = dict.fromkeys(name for row in summaries for name in row)
        summaries = {name: [row.get(name) for row in summaries] for name in names}
    try:
        lists = {str(name): [cells] if _is_one(cells) else list(cells) for name, cells in summaries.items()}
        count = max(map(len, lists.values()))
    except (AttributeError, TypeError, ValueError):
        raise InvalidInput(
            "give a file's path, a data frame, a list of rows or a dict of columns", "summaries"
        ) from None
    check_size(count)
    if uneven := [name for name, cells in lists.items() if len(cells) not in (1, count)]:
        raise InvalidInput(f"the column {shown(uneven[0])} needs {count} entries, or one for all rows", "summaries")
    source = Source("summaries", None, "point", None, [])
    numbers = range(1, count + 1)
    columns = [
        Column(name, place, numbers, list(map(_cell, cells)) * (count // len(cells)), source)
        for place, (name, cells) in enumerate(lists.items(), 1)
    ]
    return Table(columns, source)


def _is_one(cells: Any) -> bool:
    return arrays.is_missing(cells) or isinstance(cells, str | Real)


def _cell(given: Any) -> float | str:
    if arrays.is_missing(given):
        return ""
    return float(given) if isinstance(given, Real) else str(given).strip()


def _within(cell: Any, bounds: Bounds | None) -> Any:
    return snap_one(cell, *bounds) if bounds and isinstance(cell, float) else cell
