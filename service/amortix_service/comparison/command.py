from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from amortix.spec.errors import InvalidInput
from amortix.spec.progress import Report, progress_bar
from amortix_service.cli.options import AsJson, Device
from amortix_service.cli.publishing import Task, Workers


def compare(
    task: Task,
    a: Annotated[Path, Argument(help="A YAML file of settings, as `train --config` takes.")],
    b: Annotated[Path, Argument(help="Another one.")],
    out: Annotated[Path, Option(file_okay=False, help="For the tables, plots and runs.")] = Path("comparison"),
    seeds: Annotated[str, Option(help="Two or more. Each trains both configurations.")] = "1337,2027,31415",
    minutes: Annotated[float | None, Option(help="Each run's budget, in place of the files'.")] = None,
    steps: Annotated[int | None, Option(help="Each run's budget, in place of the files'.")] = None,
    cases: Annotated[int, Option(min=50, max=1_000_000, help="Held-out cases for each seed.")] = 2000,
    workers: Workers = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train two configurations on paired seeds, and say whether one is better. Run it again to resume."""
    from amortix_model.tasks import find_task
    from amortix_model.training.config import read_settings

    try:
        chosen = [int(seed) for seed in seeds.replace(",", " ").split()]
    except ValueError:
        raise InvalidInput("give whole numbers with commas between them, such as 1,2,3", "seeds") from None
    settings = [read_settings(path, {"minutes": minutes, "steps": steps}) for path in (a, b)]
    subject = find_task(task)
    from amortix_model.comparison import compare, report  # After the checks, since it imports torch.

    names = [path.name if a.name != b.name else str(path) for path in (a, b)]
    first, second = map(compare.Arm, names, settings)
    comparison = compare.compare(
        subject, first, second, out, seeds=chosen, cases=cases, device=device, workers=workers, watch=_announced
    )
    print(msgspec.json.encode(comparison).decode() if as_json else report.text(comparison))
    print(f"The tables, with each layer's spectrum, are in {out}", file=sys.stderr)


@contextmanager
def _announced(title: str) -> Iterator[Report]:
    print(title, file=sys.stderr)
    with progress_bar() as report:
        yield report
