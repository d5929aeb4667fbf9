"""How far some long work has come, and a bar that shows it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from msgspec import Struct


class Progress(Struct, frozen=True):
    """While simulating, the steps are simulations; while a policy practises and is compared, episodes.

    `part` names what the stage is about, where a job makes several things.
    """

    step: int
    total_steps: int
    loss: float | None = None
    seconds_left: float | None = None
    stage: Literal[
        "waiting",
        "simulating",
        "training",
        "evaluating",
        "practising",
        "comparing",
        "emulating",
        "sampling",
        "embedding",
    ] = "training"
    part: str = ""


Report = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The report of work that nobody watches."""


@contextmanager
def counting_bar(total: int, shown: bool = True) -> Iterator[Callable[[], object]]:
    """A bar of data sets, and the call that counts one."""
    with _tqdm()(total=total, desc="Conditioning", unit=" data sets", disable=not shown) as bar:
        yield bar.update


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Report]:
    """One bar for each stage, on standard error."""
    tqdm = _tqdm()
    bars: list[Any] = []
    titles = {"waiting": "Waiting for a worker", "evaluating": "Evaluating"}

    shown_title = ""

    def report(progress: Progress) -> None:
        nonlocal shown_title
        title = titles.get(progress.stage, progress.stage.capitalize()) + f" {progress.part}".rstrip()
        if not bars or shown_title != title:
            shown_title = title
            if bars:
                bars.pop().close()
            plain = "{desc} [{elapsed}]" if progress.stage in titles else None
            bars.append(
                tqdm(desc=title, total=progress.total_steps, initial=progress.step, mininterval=1, bar_format=plain)
            )
        bars[0].total = progress.total_steps
        if progress.loss is not None:
            bars[0].set_postfix(loss=f"{progress.loss:.3f}", refresh=False)
        bars[0].update(progress.step - bars[0].n)

    try:
        yield report if shown else ignore
    finally:
        for bar in bars:
            bar.close()


def _tqdm() -> Any:
    # In a notebook without widgets, the import asks for them and then draws a good bar in text.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm
    return tqdm
