"""A table as a model's tokens: which column is which variable, and dates as time since the first."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.cards import Card
from amortix.spec.declarations import covariates_of
from amortix.spec.errors import AmortixError, InvalidInput, restated
from amortix.spec.rows import join_rows, label_for, paired_groups
from amortix.spec.variables import Covariate, Variable
from amortix.spec.wire import Token, Value
from amortix.tables import doubts
from amortix.tables.cells import as_text, is_missing, is_value, number_readings, shown
from amortix.tables.clock import Clock
from amortix.tables.columns import Column
from amortix.tables.matching import match_columns
from amortix.tables.table import Table
from amortix.tables.units import same_unit, time_unit, unit_of

MOST_NOTES = 8
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal)( .*)?", re.IGNORECASE)
_STATISTIC = re.compile(r"mean|average|avg|median|sd|std|stdev|variance|mittelwert|moyenne", re.IGNORECASE)


@dataclass
class Observations:
    """`x` and `y` hold the columns by covariate and by variable, and `clocks` the covariates that were dates."""

    table: Table
    x: dict[str, Column]
    y: dict[str, Column]
    clocks: dict[str, Clock] = field(default_factory=dict)
    tokens: list[Token] = field(default_factory=list)
    cells: list[tuple[Column, int]] = field(default_factory=list)
    paired_rows: dict[int, list[int]] = field(default_factory=dict)  # each `rows` token's rows in the table

    def note_unused(self) -> None:
        self.table.note_unused([*self.x.values(), *self.y.values(), *(cell[0] for cell in self.cells)])

    def locate(self, error: AmortixError) -> AmortixError:
        """An error about `context[3].value` as one about a row. The context must start with `tokens`."""
        match = re.fullmatch(r"context\[(\d+)\](?:\.(\w+))?(?:\.(.+)\[(\d+)\])?", error.field or "")
        if not match or int(match[1]) >= len(self.cells):
            return error
        column, index = self.cells[int(match[1])]
        named = [each for name, each in self.x.items() if error.message.startswith(f"{name} ")]
        if match[3]:
            column = next(iter(named), (self.x | self.y)[match[3]])
            index = self.paired_rows[int(match[1])][int(match[4])]
        elif match[2] == "x":
            column = next(iter(named or self.x.values()), column)
        return restated(error, self.table.source.name, f"{column.where(index)}: {error.message}")


def expected_names(card: Card, *chosen: str) -> list[str]:
    """For `read_table`'s `expect`: the model's own names, and the columns chosen as for `observations`."""
    own = [v.name for v in card.data] + [c.name for c in covariates_of(card.variables)]
    return [*own, *chosen, *(each.partition("=")[2] for each in chosen if "=" in each)]


def observations(
    card: Card,
    table: Table,
    x: Sequence[str] = (),
    y: Sequence[str] = (),
    *,
    given: Sequence[str] = (),
    unit: str | None = None,
    confirmed: Collection[doubts.Confirmation] = (),
) -> Observations:
    """`x` and `y` choose columns, as COLUMN or NAME=COLUMN; the rest are matched by name.

    A column named after a setting gives its value, unless the setting is in `given`. What was assumed joins
    `table.notes`, and what is in doubt is refused. The code `unclear_unit` is settled by the `unit` of the times, such
    as "weeks"; `other_counts` and `several_data_sets` by "counts" and "together" in `confirmed`.
    """
    if name := card.whole_input:
        raise InvalidInput(
            f"{card.name} takes a whole {name}, which no table holds; in Python, call condition({name}=...)", "model"
        )
    table = _without_summaries(card, table)
    found = Observations(table, *match_columns(card, table, x, y))
    covariates = [c for c in covariates_of(card.variables) if c.name in found.x]
    outputs = [v for v in card.variables if v.name in found.y]
    if not covariates and len(outputs) == len(table.columns) and all(v.nan_is_outcome for v in outputs):
        table = table.with_empty_rows()
        found = Observations(table, *match_columns(card, table, x, y))
    for variable in () if "counts" in confirmed else outputs:
        doubts.check_counts(card, table, variable, found.y[variable.name])
    if "together" not in confirmed:
        doubts.check_one_data_set(table, list(found.x.values()), list(found.y.values()))
    conditions = {covariate.name: _covariate(found, covariate, unit) for covariate in covariates}
    if any(variable.covers for variable in outputs):
        conditions = {name: _last_days(found, name, days) for name, days in conditions.items()}
    places = list(zip(*conditions.values(), strict=True))
    if card.takes_table:
        _add_rows(found, outputs, conditions)
    for variable in card.variables:
        if not card.takes_table and (column := found.y.get(variable.name)):
            _add_data(found, variable, column, places)
        elif variable.role == "setting" and variable.name not in given and (column := table.find(variable.name)):
            _add_setting(found, variable, column)
    for group in () if card.takes_table else paired_groups(card.variables):
        _join_paired(found, group)
    for variable in () if "counts" in confirmed else outputs:
        if variable.type == "count" and doubts.counted_by(variable) in (doubts.NEW, doubts.CURRENT):
            doubts.check_not_running_total(card, table, variable, found.y[variable.name], _series(found, variable))
    return found


def people(
    card: Card, table: Table, by: str, *, confirmed: Collection[doubts.Confirmation] = (), **choices: Any
) -> dict[str, Observations]:
    """As `observations`, for each person that the column `by` names."""
    choices["confirmed"] = [*confirmed, "together"]
    notes = table.notes
    # The whole table first, which drops a row of totals and judges each column by all its cells.
    no_settings: dict[str, Any] = {"given": [variable.name for variable in card.parameters]}
    table = observations(card, table, **choices | no_settings).table
    notes[:] = [note for note in notes if not note.startswith("the dates in")]
    column = table.column(by)
    rows: dict[str, list[int]] = {}
    for index, name in enumerate(column.texts()):
        if name and not is_missing(name):
            rows.setdefault(name, []).append(index)
        elif any(is_value(other.cells[index]) for other in table.columns):
            raise column.refusal(index, "does not say whose row this is; fill it")
    spellings: dict[str, str] = {}
    for name, own in rows.items():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            raise column.refusal(own[0], f"is all but {shown(other)}; write one person's name one way")
    found = {name: observations(card, table.select(own), **choices) for name, own in rows.items()}
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"and {len(notes) - MOST_NOTES} more like these"]
    return found


def label_of(declared: Variable | Covariate, text: str) -> str | None:
    """Whatever its case, unless that is all that tells two labels apart. 1.0 and TRUE can stand for the label 1."""
    labels = declared.labels or ()
    if text in labels:
        return text
    alike = [label for label in labels if label.casefold() == text.casefold()]
    number = {"true": 1.0, "false": 0.0}.get(text.casefold(), number_readings(text).get("point"))
    if not alike and number is not None and (label := label_for(labels, number)) in labels:
        return label
    return alike[0] if len(alike) == 1 else None


def _numbers(declared: Variable | Covariate, column: Column) -> list[float | None]:
    if column.unit and (unit := unit_of(declared)) and same_unit(column.unit, unit) is False:
        cause = f"{shown(column.name)} is in {column.unit}, but {declared.name} is in {unit}"
        raise InvalidInput(f"{cause}; convert it, or correct its header", column.source.name, "other_unit")
    return column.numbers()


def _values(variable: Variable | Covariate, column: Column) -> Sequence[Value | None]:
    if not variable.labels:
        return _numbers(variable, column)
    if label_of(variable, column.header) and column.header.casefold() != variable.name.casefold():
        cause = f"the header {shown(column.header)} is a label of {variable.name}; put a row of column names above it"
        raise InvalidInput(cause, column.source.name)
    values: list[Value | None] = []
    for index, text in enumerate(column.texts()):
        label = label_of(variable, text or "")
        if label is None and not is_missing(text or ""):
            raise column.refusal(index, f"is no label of {variable.name}; use one of {', '.join(variable.labels)}")
        values.append(label)
    return values


def _covariate(found: Observations, covariate: Covariate, told: str | None) -> Sequence[Value | None]:
    column = found.x[covariate.name]
    unit = time_unit(unit_of(covariate))
    if covariate.labels or (column.kind != "date" and not unit):
        return _values(covariate, column)
    if column.kind != "date":
        return _times(found.table, covariate, column, told)
    if covariate.unit and not unit:
        raise found.table.refusal(f"{shown(column.name)} holds dates, but {covariate.name} is in {covariate.unit}")
    dates = column.dates()
    unit = unit or "days"
    clock = found.clocks[covariate.name] = Clock(min(filter(None, dates)), unit)
    found.table.source.note(f"the dates in {shown(column.name)} count as {unit} since {as_text(clock.origin)}")
    return [clock.number(date) if date else None for date in dates]


def _last_days(found: Observations, name: str, days: Sequence[Value | None]) -> Sequence[Value | None]:
    """A total is placed on the last day that it covers, but tables often date a week by its first."""
    column = found.x[name]
    is_weekly = name in found.clocks and all(float(day) % 7 == 0 for day in days if day is not None)
    if not (is_weekly and doubts.names_first_days(column)):
        return days
    found.table.source.note(f"each week in {shown(column.name)} is placed on its last day, 6 days later")
    return [None if day is None else float(day) + 6 for day in days]


def _series(found: Observations, variable: Variable) -> Floats:
    """Its places and values, in the order of the places, if those are single numbers."""
    pairs = [(token.x, token.value) for token in found.tokens if token.var == variable.name]
    timed = [(x, value) for x, value in pairs if isinstance(x, int | float) and isinstance(value, int | float)]
    return np.array(sorted(timed), np.float64).reshape(-1, 2).T


def _times(table: Table, covariate: Covariate, column: Column, told: str | None) -> list[float | None]:
    factor = doubts.time_factor(table, covariate, column, told)
    if factor == 1:
        return column.numbers() if told else _numbers(covariate, column)
    numbers = column.numbers()
    present = [number for number in numbers if number is not None]
    for i, (last, number) in enumerate(pairwise(numbers if told == "weeks" else []), 1):
        if last in (51, 52, 53) and number in (1, 2) and present[0] > 2:
            raise column.refusal(i, "seems to start a new year; number the weeks on past 52, or give dates")
    # Weeks of the year, and years, count from no start of the process, just as dates do not.
    is_calendar = factor > 1 and covariate.bounds and max(present, default=0) * factor > covariate.bounds[1]
    origin = min(present) if is_calendar and told in ("weeks", "months", "years") else 0.0
    since = f" since {as_text(origin)}" if origin else ""
    table.source.note(f"the {told} in {shown(column.name)} were turned into {time_unit(unit_of(covariate))}{since}")
    return [None if number is None else float(f"{(number - origin) * factor:.14g}") for number in numbers]


def _add_rows(
    found: Observations, outputs: Sequence[Variable], conditions: Mapping[str, Sequence[Value | None]]
) -> None:
    """Independent rows are one token, just as the table has them."""
    rows = {v.name: list(_values(v, found.y[v.name])) for v in outputs}
    for variable in outputs:
        _note_gaps(found, variable, rows[variable.name])
    found.paired_rows[len(found.tokens)] = list(range(len(found.table.rows)))
    found.tokens.append(Token(rows=rows | {name: list(column) for name, column in conditions.items()}))
    found.cells.append((found.y[outputs[0].name], 0))


def _add_data(
    found: Observations, variable: Variable, column: Column, places: Sequence[Sequence[Value | None]]
) -> None:
    values = _values(variable, column)
    for index, value in enumerate(values):
        if value is not None:
            place = places[index] if variable.covariates else ()
            for each, number in zip(found.x.values(), place, strict=False):
                if number is None:
                    raise each.refusal(index, f"leaves {shown(column.name)} without a place; fill it or delete the row")
            x = [number for number in place if number is not None]
            found.tokens.append(Token(variable.name, x[0] if len(x) == 1 else x or None, value))
            found.cells.append((column, index))
    _note_gaps(found, variable, values)


def _note_gaps(found: Observations, variable: Variable, values: Sequence[Value | None]) -> None:
    column = found.y[variable.name]
    empty = [str(row) for row, value in zip(column.rows, values, strict=True) if value is None]
    if len(empty) == len(values) and len(found.y) == 1 and not variable.nan_is_outcome:
        raise found.table.refusal(f"the column {shown(column.name)} has no values")
    if empty:
        rows = (
            f"row{'s' * (len(empty) > 1)} {', '.join(empty[:10])}{f' and {len(empty) - 10} more' * (len(empty) > 10)}"
        )
        meaning = "taken as the outcome NaN" if variable.nan_is_outcome else "left out"
        found.table.source.note(f"{shown(column.name)} has no value in {rows}, {meaning}")
    numbers = [value for value in values if isinstance(value, float)]
    if not variable.covariates and len(numbers) > 3 and numbers[-1] and math.isclose(sum(numbers[:-1]), numbers[-1]):
        found.table.source.note(f"the last {shown(column.name)} is the sum of the others; delete it if it is a total")


def _join_paired(found: Observations, group: Sequence[Variable]) -> None:
    """Puts a `rows` token in the place of values that only their row of the table pairs."""
    names = [variable.name for variable in group if variable.name in found.y]
    cells = list(zip(found.tokens, found.cells, strict=True))
    own = {(token.var, index): token for token, (_, index) in cells if token.var in names}
    places = dict(sorted({index: token.x for (_, index), token in own.items()}.items()))
    columns = {name: [own.get((name, i), Token(name, x, None)) for i, x in places.items()] for name in names}
    if joined := [token for token in join_rows(group, columns) if token.rows]:
        others = [(token, cell) for token, cell in cells if token.var not in names]
        # Earlier `rows` tokens keep their positions, and with them their entries in `paired_rows`.
        others.insert(len(found.paired_rows), (joined[0], (found.y[names[0]], 0)))
        found.paired_rows[len(found.paired_rows)] = list(places)
        found.tokens = [token for token, _ in others]
        found.cells = [cell for _, cell in others]


def _add_setting(found: Observations, variable: Variable, column: Column) -> None:
    stated = [(index, value) for index, value in enumerate(_values(variable, column)) if value is not None]
    for index, value in stated:
        if value != stated[0][1]:
            cause = f"differs from row {column.rows[stated[0][0]]}, but {variable.name} has one value in a data set"
            raise column.refusal(index, cause, "several_data_sets")
    if stated:
        index, value = stated[0]
        found.tokens.append(Token(variable.name, value=value))
        found.cells.append((column, index))
        found.table.source.note(f"{variable.name} is {as_text(value)}, from the column {shown(column.name)}")


def _without_summaries(card: Card, table: Table) -> Table:
    """A last row of totals is dropped. Any other row that sums up the rest is refused, as it is no observation."""
    declared: list[Variable | Covariate] = [*card.variables, *covariates_of(card.variables)]
    labels = {label.casefold() for each in declared for label in each.labels or ()}
    last = len(table.rows) - 1
    for column in table.columns:
        words = {i: cell.rstrip(":") for i, cell in enumerate(column.cells) if isinstance(cell, str)}
        marked = [i for i, word in words.items() if _TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word)]
        # Such a word marks a row unless it is a label, stands among remarks, or is what the whole table holds.
        marked = [i for i in marked if words[i].casefold() not in labels]
        if marked and column.kind == "text":
            marked = [i for i in marked if _opens_row(table, column, i)]
        if marked == [last] and last and _TOTAL.fullmatch(words[last]):
            table.source.note(f"row {table.rows[last]} was skipped as a total")
            return _without_summaries(card, table.select(range(last)))
        if 0 < len(marked) <= last:
            raise column.refusal(marked[0], "marks a summary of other rows, which is no observation; delete the row")
    return table


def _opens_row(table: Table, column: Column, index: int) -> bool:
    return next(each for each in table.columns if each.cells[index] != "") is column
