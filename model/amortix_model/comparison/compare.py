"""Train both arms on each seed, and sum up what they share and how they differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from amortix.spec.errors import AmortixError, InvalidInput
from amortix.spec.progress import Report, ignore
from amortix_model.comparison.paired import SEEDS, check_seeds
from amortix_model.comparison.report import save
from amortix_model.comparison.runs import Result, Runs
from amortix_model.comparison.summary import Comparison, summarize
from amortix_model.runtime.gpus import choose_device
from amortix_model.tasks import Subject

# Given a run's title, a place to report its progress.
Watch = Callable[[str], AbstractContextManager[Report]]


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Mapping[str, Any]

    def on(self, seed: int) -> dict[str, Any]:
        """Without a policy, which is trained after the network and changes none of its weights."""
        return {**self.settings, "seed": seed, "policy": None}


def compare(
    subject: Subject,
    a: Arm,
    b: Arm,
    folder: Path,
    *,
    seeds: Sequence[int] = SEEDS,
    cases: int = 2000,
    device: str = "auto",
    workers: int | None = None,
    watch: Watch = lambda title: nullcontext(ignore),
) -> Comparison:
    """Writes its tables and plots in `folder`, and goes on from the runs that are there."""
    check_seeds(seeds)
    runs = Runs(subject, folder / "runs", choose_device(device), workers)
    arms = {f"A ({a.name})": a, f"B ({b.name})": b}
    for title, arm in arms.items():
        with _blaming(title):
            runs.check(arm.on(seeds[0]))
    if runs.key(a.on(0)) == runs.key(b.on(0)):
        raise InvalidInput(
            f"{a.name} and {b.name} train the same network in the same way; "
            "let one differ in a setting other than seed and policy, such as 'tracewall: true'"
        )
    results: tuple[list[Result], list[Result]] = [], []
    with _alone_in(folder):
        for seed in seeds:
            for (name, arm), finished in zip(arms.items(), results, strict=True):
                with watch(title := f"{name}, seed {seed}") as report, _blaming(title):
                    finished.append(runs.result(arm.on(seed), cases, report))
        notes = ["No policy was trained or compared."] * any(arm.settings.get("policy") is not None for arm in (a, b))
        if runs.training_data.rows:
            notes.append("The cases are the dataset's held-out rows, which also chose the weights that each run kept.")
        comparison = summarize(runs.training_data.name, (a.name, b.name), seeds, *results, notes)
        histories = {
            (arm, seed): result.history
            for arm, finished in zip("AB", results, strict=True)
            for seed, result in zip(seeds, finished, strict=True)
        }
        save(comparison, histories, folder)
    return comparison


@contextmanager
def _blaming(title: str) -> Iterator[None]:
    try:
        yield
    except AmortixError as error:
        error.field = f"{title}: {error.field}" if error.field else title
        raise


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / "runs" / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InvalidInput(f"another comparison is at work in {folder}; wait, or use another folder", "out") from None
    with lock:
        yield
