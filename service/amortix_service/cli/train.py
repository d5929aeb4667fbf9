from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from amortix.spec.errors import InvalidInput
from amortix_service.cli.options import Device, ModelsFolder
from amortix_service.cli.publishing import ConfigFile, Force, Restart, Task, Workers, announce


def train(
    task: Task,
    minutes: Annotated[float | None, Option(help="The budget in minutes. Default: 5.")] = None,
    steps: Annotated[int | None, Option(help="The budget in steps.")] = None,
    name: Annotated[str | None, Option(help="The name to serve it by. Default: the simulator's, or my-TASK.")] = None,
    models: ModelsFolder = None,
    simulations: Annotated[int | None, Option(help="Simulate only so many, and keep them in a pool.")] = None,
    pool: Annotated[Path | None, Option(file_okay=False, help="The pool's folder. Default: in MODELS/.pools.")] = None,
    focus: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Spend the simulations where this table's or JSON file's data point."),
    ] = None,
    workers: Workers = None,
    config: ConfigFile = None,
    seed: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    policy: Annotated[bool, Option("--policy", help="Also learn where to measure next.")] = False,
    tracewall: Annotated[bool, Option("--tracewall", help="Add TraceWall's corrections (experimental).")] = False,
    device: Device = "auto",
    force: Force = False,
    restart: Restart = False,
) -> None:
    """Train a model, evaluate it and publish it. Run it again to resume after an interruption."""
    from amortix.spec.progress import progress_bar
    from amortix_model import plugins
    from amortix_model.evaluation.report import table
    from amortix_model.store import Store
    from amortix_model.tasks import find_task
    from amortix_model.training.config import read_settings, with_section

    flags = {"minutes": minutes, "steps": steps, "seed": seed, "batch_size": batch_size, "learning_rate": learning_rate}
    settings = read_settings(config, flags | {"simulations": simulations})
    store = Store(models)
    if tracewall and not settings.get("tracewall"):
        settings["tracewall"] = True
    settings = with_section(settings, "policy", {}) if policy else settings
    subject = find_task(task)
    from amortix_model.publishing.local import train_here  # After the checks, since it imports torch.

    trainer = partial(train_here, subject, settings, store, pool=pool, restart=restart)
    if focus:
        if pool:
            raise InvalidInput("a pool holds simulations of the whole prior; leave it out, or --focus", "pool")
        trainer = plugins.load("trainers", "focus")(subject, store, settings, {"focus": focus})
    with progress_bar() as report:
        card = trainer(name, device=device, workers=workers, force=force, report=report)
    if card and card.quality:
        print(table(card.quality), *plugins.reports_of(card), sep="\n")
        announce(card, store)
