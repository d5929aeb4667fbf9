"""A comparison as text, and as the files in its folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from amortix.spec.errors import MissingExtra
from amortix.storage.files import write_atomically
from amortix_model.comparison import plots
from amortix_model.comparison.paired import as_csv, table
from amortix_model.comparison.spectrum_log import History, history_csv
from amortix_model.comparison.summary import Comparison

WITHOUT_PLOTS = "Plots need matplotlib; install it, or Amortix with the extra [plot], and run this again."


def text(comparison: Comparison) -> str:
    changed = [f"  {name}: {_setting(a)} in A, {_setting(b)} in B" for name, (a, b) in comparison.changed.items()]
    method = (
        f"Means and 95% Student-t intervals over the seeds {', '.join(map(str, comparison.seeds))}, "
        f"each with {comparison.cases} held-out cases."
    )
    parts = [[_title(comparison), *changed], [table(comparison.scores)], [method, *comparison.notes]]
    return "\n\n".join([*map("\n".join, parts), comparison.verdict])


def save(comparison: Comparison, histories: Mapping[tuple[str, int], History], folder: Path) -> None:
    """Adds a note to the comparison if it cannot be drawn."""
    title = _title(comparison)
    progress = 100 * np.array(comparison.progress)
    figures = {
        "scores.png": lambda: plots.scores(comparison.scores, title),
        "spectra.png": lambda: plots.layers(comparison.spectra, title),
        "spectra-by-step.png": lambda: plots.spectra_by_step(histories, title),
        "losses.png": lambda: plots.curves(progress, comparison.losses, "% of the run", title),
    }
    if not save_figures(figures, folder):
        comparison.notes.append(WITHOUT_PLOTS)
    tables = {
        "report.txt": f"{text(comparison)}\n\n{table(comparison.spectra)}\n",
        "scores.csv": as_csv(comparison.scores, comparison.seeds),
        "spectra.csv": as_csv(comparison.spectra, comparison.seeds),
        "spectra-by-step.csv": history_csv(histories),
        "comparison.json": msgspec.json.encode(comparison).decode(),
    }
    for name, content in tables.items():
        write_atomically(folder / name, content.encode(errors="replace"))


def save_figures(figures: Mapping[str, Callable[[], bytes]], folder: Path) -> bool:
    """Whether they could be drawn. If not, those of an earlier comparison do not stay beside this one's tables."""
    for name in figures:
        (folder / name).unlink(missing_ok=True)
    try:
        for name, draw in figures.items():
            write_atomically(folder / name, draw())
    except MissingExtra:
        return False
    return True


def _title(comparison: Comparison) -> str:
    return "{}: A is {}, B is {}".format(comparison.task, *comparison.names)


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_setting(part)}' for name, part in value.items() if part is not None)}}}"
    return "none" if value is None else msgspec.json.encode(value).decode().strip('"')
