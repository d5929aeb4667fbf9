"""A CSV file or a workbook, as people save them, as named columns.

    table = read_table(content, "flu.csv", expect=["date", "in_bed"])
    table.column("In bed").numbers(), table.column("date").dates(), table.column("ward").texts(), table.notes

`amortix.table_tokens.observations` turns a table into a model's tokens.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

from amortix.spec.errors import AmortixError, InvalidInput, TooLarge, named
from amortix.tables.cells import Decimal, Order, as_text
from amortix.tables.columns import Column, Source, marks_in
from amortix.tables.layout import Layout, find_table, sheet_merit, upright
from amortix.tables.rows import MOST_BYTES, Grid, text_grid, workbook_grid
from amortix.tables.table import Table

__all__ = ["Table", "read_table"]

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pdf", ".json", ".zip", ".gz")


def read_table(
    content: bytes,
    name: str = "table.csv",
    *,
    expect: Collection[str] = (),
    sheet: str | None = None,
    encoding: str = "utf-8",
    decimal: Decimal | None = None,
    dates: Order | None = None,
    layout: Layout | None = None,
) -> Table:
    """`name` tells a workbook from text, and is the `field` of errors. `expect` names columns that mark the header.

    Raises `InvalidInput` or `TooLarge`. The codes `wrong_encoding`, `ambiguous_numbers` and `ambiguous_dates`
    mean that `encoding`, `decimal` or `dates` would settle it. `layout` says whether variables lie in columns or rows.
    """
    return table_in(read_grid(content, name, expect, sheet, encoding), name, expect, decimal, dates, layout)


def read_file(path: str | Path, **options: Any) -> Table:
    """With the options of `read_table`."""
    with Path(path).open("rb") as file:
        return read_table(file.read(MOST_BYTES + 1), str(path), **options)


def read_grid(content: bytes, name: str, expect: Collection[str], sheet: str | None, encoding: str) -> Grid:
    """The first half of `read_table`: the cells."""
    with named(name, AmortixError):
        return _grid(content, PurePath(name).suffix.lower(), sheet, encoding, expect)


def table_in(
    grid: Grid, name: str, expect: Collection[str], decimal: Decimal | None, dates: Order | None, layout: Layout | None
) -> Table:
    """The second half of `read_table`: the columns."""
    with named(name, AmortixError):
        if not grid.rows:
            raise InvalidInput("this is empty; give a table with a row of column names above the data")
        grid = upright(grid, expect, layout)
        header, body, notes = find_table(grid, expect)
    source = Source(name, grid.separator, decimal, dates, grid.notes + notes)
    names = header.cells if header else []
    rows = [row.number for row in body]
    # The one row that can be skipped below a header is a row of units.
    units = next(
        (dict(enumerate(row.cells)) for row in grid.rows if header and header.number < row.number < rows[0]), {}
    )
    columns = []
    for place in range(max(header.width if header else 0, *(row.width for row in body))):
        title = " ".join(as_text(names[place]).split()) if place < len(names) else ""
        cells = [row.cells[place] if place < len(row.cells) else "" for row in body]
        if title or any(cell != "" for cell in cells):
            columns.append(Column(title, place + 1, rows, cells, source, as_text(units.get(place, ""))))
    source.empty_rows = [number for number in grid.empty if number > (header.number if header else 0)]
    source.marks_seen = marks_in(columns)
    return Table(columns, source)


def _grid(content: bytes, suffix: str, sheet: str | None, encoding: str, expect: Collection[str]) -> Grid:
    if len(content) > MOST_BYTES:
        raise TooLarge(f"a file may have {MOST_BYTES // 10**6} MB; keep only the rows and columns that you need")
    if suffix in _OTHER_FORMATS:
        raise InvalidInput(f"{suffix} files are not read; save the table as .xlsx or CSV")
    if suffix in _WORKBOOKS:
        return workbook_grid(content, sheet, lambda rows: sheet_merit(rows, expect))
    if sheet is not None:
        raise InvalidInput("only an .xlsx workbook has sheets")
    return text_grid(content, encoding)
