"""A `--prior` that is a distribution of scipy.stats, or a file of draws or of a density."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from amortix import Card, InvalidInput, Prior, Variable
from amortix.spec.distributions import MULTIVARIATE, parameter_names, scipy_family
from amortix.spec.errors import named
from amortix.table_file import read_file
from amortix.table_tokens import label_of
from amortix.tables.cells import shown
from amortix.tables.columns import Column

CALL = re.compile(r"(?:scipy\.)?(?:stats\.)?(\w+)\s*\(.*\)", re.DOTALL)


def is_file(text: str) -> bool:
    return text.lower().endswith((".csv", ".tsv", ".txt", ".xlsx"))


def of_call(text: str, field: str) -> dict[str, Any] | None:
    """Such as `lognorm(0.5, scale=0.4)`, as JSON. It is parsed, and never run."""
    if not (match := CALL.fullmatch(text)):
        return None
    family = match[1]
    with named(field):
        names = MULTIVARIATE.get(family) or parameter_names(scipy_family(family))
    try:
        call = ast.parse(text, mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError
        given = [*zip(names[: len(call.args)], call.args, strict=True), *((k.arg, k.value) for k in call.keywords)]
        if len(parameters := {name: ast.literal_eval(value) for name, value in given}) < len(given):
            raise ValueError
    except (SyntaxError, TypeError, ValueError, RecursionError):
        raise InvalidInput(
            f"{shown(text)} does not work; give {family} numbers for {', '.join(names)}", field
        ) from None
    return {"family": family, "parameters": parameters}


def of_file(card: Card, variables: Sequence[Variable], path: str, options: dict[str, Any]) -> tuple[list[str], Prior]:
    """A latent's column with one named `density` is a grid, and otherwise the rows are draws.

    Without `variables`, it is of every latent that has a column.
    """
    latents = variables or card.latents
    table = read_file(path, expect=[v.name for v in latents], **options)
    found = [(v, column) for v in latents if (column := table.column(v.name) if variables else table.find(v.name))]
    if not found:
        raise table.refusal(f"no column is named after a latent of {card.name}; the columns are {table.listing()}")
    density = None if any(v.name == "density" for v, _ in found) else table.find("density")
    table.note_unused([column for _, column in found] + ([density] if density else []))
    try:
        columns = {v.name: _filled(column, v) for v, column in found}
        heights = _filled(density) if density else None
    finally:
        table.print_notes(is_named=True)
    if heights:
        return list(columns), Prior(grid=columns[found[0][0].name], density=heights)
    if weights := next(
        (c for name in ("weight", "weights") if name not in card.named and (c := table.find(name))), None
    ):
        raise table.refusal(f"draws count alike, so {shown(weights.name)} would be ignored; resample them by it")
    first = columns[found[0][0].name]
    if len(found) == 1 < len(table.columns) and first == sorted(first):
        raise table.refusal("these values rise like a grid, and not like draws; name the column of heights density")
    return list(columns), Prior(draws=columns)


def _filled(column: Column, variable: Variable | None = None) -> list[Any]:
    values: list[Any] = column.texts() if variable and variable.labels else column.numbers()
    if None in values:
        raise column.refusal(values.index(None), "has no value, and a prior needs one in every row")
    return [label_of(variable, value) or value for value in values] if variable and variable.labels else values
