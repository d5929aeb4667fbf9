"""The files that commands write for a user, and the JSON that they print."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require

_SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "draws": (".csv",)}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def check_targets(*sources: Path | None, **targets: Path | None) -> None:
    """Before any work. `targets` go by their options' names."""
    taken = list(filter(None, sources))
    for name, path in targets.items():
        if path is None:
            continue
        if name in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[name]:
            raise InvalidInput(f"name a file that ends in {' or '.join(_SUFFIXES[name])}", f"--{name}")
        if not path.parent.is_dir():
            raise InvalidInput(f"there is no folder {path.parent}", f"--{name}")
        if path.is_dir():
            raise InvalidInput("this is a folder; name a file", f"--{name}")
        if any(_is_same(path, other) for other in taken):
            raise InvalidInput("this would overwrite your data or another result; name another file", f"--{name}")
        taken.append(path)
    if targets.get("plot"):
        require("matplotlib", "plot")


def save_columns(columns: Mapping[str, Iterable[Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        csv.writer(file).writerows(map(_as_data, row) for row in rows)


def indented_json(body: object) -> str:
    return msgspec.json.format(msgspec.json.encode(body)).decode()


def _is_same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def _as_data(cell: object) -> object:
    """A spreadsheet would run a label that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
