"""Named columns of the same rows."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile

from amortix.spec.errors import InvalidInput
from amortix.tables.cells import shown
from amortix.tables.columns import Column, Source
from amortix.tables.layout import bare_key, name_key


@dataclass(frozen=True)
class Table:
    """Cells are judged only when their column is asked for, so one that is not used may hold anything."""

    columns: Sequence[Column]
    source: Source

    @property
    def rows(self) -> Sequence[int]:
        """Each row's number in the file."""
        return self.columns[0].rows

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed so far, for the user to see."""
        return self.source.notes

    def print_notes(self, is_named: bool = False) -> None:
        for note in self.notes:
            print(f"Note{f' on {self.source.name}' if is_named else ''}: {note}.", file=sys.stderr)

    def note_unused(self, used: Iterable[Column]) -> None:
        places = {column.place for column in used}
        if unused := [column for column in self.columns if column.header and column.place not in places]:
            self.source.note(f"did not use {replace(self, columns=unused).listing()}")

    def find(self, name: str) -> Column | None:
        """By name, whatever its case, spaces or unit in brackets."""
        for key in (str, name_key, bare_key):
            wanted = name if key is str else name_key(name)
            found = [column for column in self.columns if key(column.name) == wanted]
            if len(found) > 1:
                places = " and ".join(str(column.place) for column in found[:5])
                raise self.refusal(f"columns {places} are all called {shown(name)}; rename one, or give its number")
            if found:
                return found[0]
        return None

    def column(self, name: str) -> Column:
        """As `find`, or by its number from 1."""
        if found := self.find(name) or next((c for c in self.columns if str(c.place) == name), None):
            return found
        raise self.refusal(f"there is no column {shown(name)}; the columns are {self.listing()}")

    def select(self, indices: Sequence[int]) -> Table:
        rows = [self.rows[i] for i in indices]
        return replace(self, columns=[replace(c, rows=rows, cells=[c.cells[i] for i in indices]) for c in self.columns])

    def with_empty_rows(self) -> Table:
        """For data in which a row with nothing in it means something: those among its rows, and directly after them."""
        rows = {*self.rows, *(row for row in self.source.empty_rows if row < self.rows[-1])}
        following = set(self.source.empty_rows)
        rows.update(takewhile(following.__contains__, count(self.rows[-1] + 1)))
        numbers = sorted(rows)
        gap = next((row + 1 for row in numbers[:-1] if row + 1 not in rows), None)
        # Between several columns, a text file has separators even where the cells are empty.
        if gap and (len(self.columns) == 1 or self.source.separator is None):
            raise self.refusal(f"row {gap} is blank, which could mean the outcome NaN; write NA in it, or delete it")
        cells = [dict(zip(self.rows, column.cells, strict=True)) for column in self.columns]
        filled = ([own.get(row, "") for row in numbers] for own in cells)
        columns = [replace(c, rows=numbers, cells=own) for c, own in zip(self.columns, filled, strict=True)]
        return replace(self, columns=columns)

    def listing(self) -> str:
        return ", ".join(shown(column.name) for column in self.columns[:30]) + ", ..." * (len(self.columns) > 30)

    def refusal(self, message: str, code: str | None = None) -> InvalidInput:
        return InvalidInput(message, self.source.name, code)
