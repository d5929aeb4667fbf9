from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amortix_service.cli.options import Device, ModelsFolder


def train(
    task: Annotated[str, Argument(help="A shipped task's name.")],
    minutes: Annotated[float | None, Option(help="The budget in minutes. Default: 5.")] = None,
    steps: Annotated[int | None, Option(help="The budget in steps.")] = None,
    name: Annotated[str | None, Option(help="The name to serve it by. Default: my-TASK.")] = None,
    models: ModelsFolder = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings; flags override it.")] = None,
    seed: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    device: Device = "auto",
    workers: Annotated[int, Option(min=0, help="Processes that simulate ahead of training.")] = 0,
) -> None:
    """Train a model, evaluate it and publish it. Run it again to resume after an interruption."""
    from amortix_model.evaluation.report import table
    from amortix_model.store import Store, default_folder
    from amortix_model.tasks import find_task
    from amortix_model.training import train as trainer
    from amortix_model.training.config import load_config
    from amortix_model.training.progress import progress_bar

    flags = {"minutes": minutes, "steps": steps, "seed": seed, "batch_size": batch_size, "learning_rate": learning_rate}
    chosen, settings, store = find_task(task), load_config(config, flags), Store(models or default_folder())
    with progress_bar() as report:
        card = trainer.train(
            chosen, settings, store, name or f"my-{chosen.name}", device=device, workers=workers, report=report
        )
    assert card.quality is not None
    print(table(card.quality))
    print(f"Published {card.reference} in {store.folder}", file=sys.stderr)
