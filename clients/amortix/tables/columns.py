"""A column's cells as text, numbers or dates. What could be read in two ways is refused, with its row."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from amortix.spec.errors import InvalidInput
from amortix.tables.cells import Cell, Decimal, Order, as_text, date_readings, is_missing, number_readings, shown
from amortix.tables.layout import BRACKETS

Style = TypeVar("Style", Decimal, Order)
T = TypeVar("T")

_DATE_HEADER = re.compile(r"(?<![a-z])(dates?|datetime|datum|fecha)(?![a-z])", re.IGNORECASE)
_SERIAL_ZERO = datetime(1899, 12, 30)
_PACKED_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")


@dataclass
class Source:
    """What a file's columns share. `notes` grows as they are read."""

    name: str
    separator: str | None
    decimal: Decimal | None
    dates: Order | None
    notes: list[str]
    marks_seen: set[Decimal] = field(default_factory=set)
    empty_rows: list[int] = field(default_factory=list)  # below the header, with cells that hold nothing

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True)
class Column:
    """`place` counts from 1, and `rows` has each cell's row in the file. A missing value is None.

    `below` is its cell in a row of units under the header.
    """

    header: str
    place: int
    rows: Sequence[int]
    cells: Sequence[Cell]
    source: Source
    below: str = ""

    @property
    def name(self) -> str:
        return self.header or f"column {self.place}"

    @property
    def unit(self) -> str:
        """What stands in brackets after its name or below it."""
        found = BRACKETS.search(self.below or self.header)
        return found[0][1:-1].strip() if found else ""

    @property
    def kind(self) -> str:
        """What most of the cells are: "number", "date", "text" or "empty"."""
        kinds = Counter(
            "date" if date_readings(cell) else "number" if number_readings(cell) else "text"
            for cell in self._dated().values()
        )
        return max(("date", "number", "text"), key=kinds.__getitem__) if kinds else "empty"

    def texts(self) -> list[str | None]:
        return [unicodedata.normalize("NFC", as_text(cell)) or None for cell in self.cells]

    def numbers(self) -> list[float | None]:
        readings = self._readings(self._present(), number_readings, _why_no_number)
        styles = self._agreed(readings, self.source.decimal, "decimal mark")
        if (doubt := _first_doubt(readings, styles)) is not None:
            styles = [self._likely_mark(readings, doubt)]
        return [readings[i][styles[0]] if i in readings else None for i in range(len(self.cells))]

    def dates(self) -> list[datetime | None]:
        cells = self._dated()
        readings = self._readings(cells, date_readings, lambda _: "is not a date; write it as 2024-01-31")
        orders = self._agreed(readings, self.source.dates, "order of day, month and year")
        if (doubt := _first_doubt(readings, orders)) is not None:
            if "dmy" not in orders or not re.match(r"\d+\.", as_text(cells[doubt])):
                options = " or ".join(f"{readings[doubt][order]:%Y-%m-%d} ({order})" for order in orders)
                cause = f"could be {options}; write dates as 2024-01-31, or say which order they have"
                raise self.refusal(doubt, cause, "ambiguous_dates")
            self.source.note(f"dates such as {shown(cells[doubt])} were read with the day first")
        if cells != self._present():
            i = next(iter(cells))
            self.source.note(f"numbers such as {shown(self.cells[i])} were read as dates: {as_text(cells[i])}")
        dates = {i: each[orders[0]] for i, each in readings.items()}
        self._check_alike(dates)
        return [dates.get(i) for i in range(len(self.cells))]

    def refusal(self, index: int, cause: str, code: str | None = None) -> InvalidInput:
        """An error about one cell, which `cause` goes on from."""
        cell = "the empty cell" if self.cells[index] == "" else shown(self.cells[index])
        return InvalidInput(f"{self.where(index)}: {cell} {cause}", self.source.name, code)

    def where(self, index: int) -> str:
        return f"row {self.rows[index]}, column {shown(self.header) if self.header else self.place}"

    def _present(self) -> dict[int, Cell]:
        return {i: cell for i, cell in enumerate(self.cells) if not is_missing(cell)}

    def _dated(self) -> dict[int, Cell]:
        """With 20240131 or a spreadsheet's serial 45322 spelled out, if the whole column is like that."""
        cells = self._present()
        if _DATE_HEADER.search(self.header):
            serials = {i: number_readings(cell) for i, cell in cells.items()}
            days = {i: max(each.values(), default=0) for i, each in serials.items() if len(set(each.values())) == 1}
            if len(days) == len(cells) and all(10_000 <= day < 80_000 for day in days.values()):
                return {i: _SERIAL_ZERO + timedelta(seconds=round(day * 86_400)) for i, day in days.items()}
        spelled: dict[int, Cell] = {}
        for i, cell in cells.items():
            if not (match := _PACKED_DATE.fullmatch(as_text(cell))) or not date_readings("-".join(match.groups())):
                return cells
            spelled[i] = "-".join(match.groups())
        return spelled

    def _readings(
        self, cells: Mapping[int, Cell], read: Callable[[Cell], dict[Style, T]], why: Callable[[Cell], str]
    ) -> dict[int, dict[Style, T]]:
        readings = {i: read(cell) for i, cell in cells.items()}
        for i, each in readings.items():
            if not each:
                raise self.refusal(i, why(cells[i]))
        return readings

    def _agreed(self, readings: Mapping[int, Mapping[Style, T]], told: Style | None, what: str) -> list[Style]:
        """The styles that fit every cell."""
        counts = Counter(style for each in readings.values() for style in each)
        best = told or max(counts, key=counts.__getitem__, default=None)
        for i, each in readings.items():
            if best not in each:
                raise self.refusal(i, f"does not have the {what} {'you gave' if told else 'of the other rows'}, {best}")
        return [told] if told else [style for style in counts if counts[style] == len(readings)]

    def _likely_mark(self, readings: Mapping[int, Mapping[Decimal, float]], doubt: int) -> Decimal:
        """For a column whose only marks stand before three digits, as in 1,234."""
        source = self.source
        text = as_text(self.cells[doubt])
        if len(source.marks_seen) == 1:
            return next(iter(source.marks_seen))
        if source.separator == "," and "." in text and not source.marks_seen:
            return "point"
        mark: Decimal = "point" if "." in text else "comma"
        all_marked = all(each["point"] != each["comma"] for each in readings.values())
        usual = source.separator == ";" if mark == "comma" else all_marked and source.separator not in (";", None)
        if usual and not source.marks_seen:
            source.note(f"numbers such as {shown(text)} were read with a decimal {mark}")
            return mark
        options = " or ".join(f"{number:.15g} (decimal {style})" for style, number in readings[doubt].items())
        cause = f"could be {options}; write numbers without thousands marks, or say which decimal mark they have"
        raise self.refusal(doubt, cause, "ambiguous_numbers")

    def _check_alike(self, dates: Mapping[int, datetime]) -> None:
        first = next(iter(dates), 0)
        has_real_dates = any(isinstance(cell, datetime) for cell in self.cells)
        for i, date in dates.items():
            cell = self.cells[i]
            if (date.tzinfo is None) != (dates[first].tzinfo is None):
                raise self.refusal(i, f"and row {self.rows[first]} must both have a time zone, or neither")
            if has_real_dates and isinstance(cell, str) and not re.match(r"\d{4}", cell):
                # A spreadsheet set to another order turns the dates that it can, wrongly, and leaves the rest.
                raise self.refusal(i, "is text among real dates, whose days and months may be swapped; retype them")
            if abs(date.year - dates[first].year) > 50 and str(date.year) not in as_text(cell):
                raise self.refusal(i, f"could be in another century than {date.year}; write the year in full")


def marks_in(columns: Iterable[Column]) -> set[Decimal]:
    """The decimal marks that some number in a column of numbers leaves no doubt about."""
    marks: set[Decimal] = set()
    for column in columns:
        readings = [number_readings(cell) for cell in column.cells[:200] if not is_missing(cell)]
        if all(readings):
            marks.update(style for each in readings if len(each) == 1 for style in each)
    return marks


def _first_doubt(readings: Mapping[int, Mapping[Style, T]], styles: Sequence[Style]) -> int | None:
    return next((i for i, each in readings.items() if len({each[style] for style in styles}) > 1), None)


def _why_no_number(cell: Cell) -> str:
    text = as_text(cell)
    if date_readings(cell):
        return "is a date, where a number is needed; a spreadsheet may have turned it into one"
    if text.startswith("="):
        return "is a formula without a result; open the file in a spreadsheet program and save it again"
    if text.endswith("%"):
        return "is a percentage; write the number that the model takes, such as 0.12 for 12%"
    return "is not a number; write one such as -12.5, or leave the cell empty if the value is missing"
