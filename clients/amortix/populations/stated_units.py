"""The units that a table states, against the simulator's.

A population fits values in another unit as well as the right ones, with other centres, so no later check would notice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from amortix.populations.rows import Fault, readouts_named
from amortix.populations.statistics import Statistic
from amortix.schema import Schema
from amortix.table_file import Table
from amortix.tables.cells import shown
from amortix.tables.columns import Column
from amortix.tables.units import same_unit, unit_of


def unit_columns(table: Table, numbers: Mapping[str, Column]) -> dict[str, Column]:
    """For each of these columns, one such as `time unit`. A plain `unit` is the value's."""
    stems = {name: ("", name) if name == "value" else (name, column.header) for name, column in numbers.items()}
    titles = ((name, stem + end) for name in numbers for stem in stems[name] for end in ("unit", "units"))
    return {name: column for name, title in titles if (column := table.find(title))}


def unit_faults(table: Table, schema: Schema, numbers: Mapping[str, Column]) -> Iterator[Fault]:
    """`numbers` are the columns of the value, the time and the settings. A unit that is in doubt gets a note."""
    declared = {v.name: (v.name, v.unit) for v in schema.parameters if v.role == "setting"}
    if schema.covariates:
        declared["time"] = "the time", unit_of(schema.covariates[0])
    beside = unit_columns(table, numbers)
    readouts = table.column("readout").texts()
    statistics = (Statistic.named(text or "") for text in table.column("statistic").texts())
    unitless = {number for number, each in zip(table.rows, statistics, strict=True) if each and each.is_relative}
    told = set()
    for name, column in numbers.items():
        units = beside[name].texts() if name in beside else [None] * len(readouts)
        for number, cell, unit, readout in zip(table.rows, column.cells, units, readouts, strict=True):
            what, wanted = declared.get(name, ("", ""))
            if name == "value":
                what, wanted = next(((v.name, v.unit) for v in readouts_named(readout or "", schema.data)), ("", ""))
            stated = unit or column.unit
            if (
                cell == ""
                or not (what and stated)
                or (what, stated) in told
                or (name == "value" and number in unitless)
            ):
                continue
            told.add((what, stated))
            if (same := same_unit(stated, wanted) if wanted else None) is False:
                cause = f"{what} is in {shown(stated)} here, and in {wanted} in the simulator"
                yield number, f"{cause}; convert every such row, or give each its own in a column '{name} unit'"
            elif same is None:
                theirs = wanted or "the simulator's unit, which it does not declare"
                table.source.note(f"{what} in {shown(stated)} was taken to be in {theirs}; nothing is converted")
