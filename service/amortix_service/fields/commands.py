from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from amortix.spec.errors import InvalidInput
from amortix_service.cli.options import Device, ModelsFolder
from amortix_service.cli.publishing import ConfigFile, Force, Restart, Workers, announce

if TYPE_CHECKING:
    from amortix import FieldSimulator, Trajectories

app = typer.Typer(help="Models whose observation is a whole field over time.", no_args_is_help=True)


@app.command()
def train(
    source: Annotated[str, Argument(help="file.py:name of a field simulator, or saved trajectories.")],
    name: Annotated[str | None, Option(help="The name to serve it by. Default: the simulator's.")] = None,
    models: ModelsFolder = None,
    config: ConfigFile = None,
    simulations: Annotated[int | None, Option(help="How many true trajectories to simulate. Default: 2000.")] = None,
    workers: Workers = None,
    seed: int | None = None,
    device: Device = "auto",
    report: Annotated[Path | None, Option(file_okay=False, help="Also write the report into this folder.")] = None,
    force: Force = False,
    restart: Restart = False,
    keep: Annotated[bool, Option("--keep", help="Keep simulations and checkpoints, to try other settings.")] = False,
) -> None:
    """Train a tokenizer, a world model and a posterior, and publish them. Run it again to resume."""
    from amortix.spec.progress import progress_bar
    from amortix_model.fields.config import to_field_config
    from amortix_model.fields.report import as_text, write_report
    from amortix_model.store import Store
    from amortix_model.training.config import read_yaml

    settings = to_field_config(read_yaml(config), {"simulations": simulations, "seed": seed})
    subject = _subject(source, simulations)
    store = Store(models)
    from amortix_model.fields.pipeline import train_fields  # After the checks, since it imports torch.

    run = partial(train_fields, device=device, workers=workers, force=force, restart=restart, keep=keep)
    with progress_bar() as bar:
        card = run(subject, settings, store, name, report=bar)
    print(as_text(store, card))
    announce(card, store)
    if report:
        print(f"The report is {write_report(store, card, report)}", file=sys.stderr)


@app.command("report")
def report_on(
    model: Annotated[str, Argument(help="name, or name@version.")],
    folder: Annotated[Path | None, Argument(file_okay=False, help="Where to write the page and its pictures.")] = None,
    models: ModelsFolder = None,
) -> None:
    """Print a model's figures. With a folder, also draw its kinds of behaviour, its rollouts and its exploration."""
    from amortix_model.fields.report import as_text, write_report
    from amortix_service.engine.catalog import ModelRegistry

    registry = ModelRegistry(models)
    card = registry.card(model)
    print(as_text(registry.store_of(card.name), card))
    if folder:
        print(f"The report is {write_report(registry.store_of(card.name), card, folder)}", file=sys.stderr)


def _subject(source: str, simulations: int | None) -> FieldSimulator | Trajectories:
    from amortix import FieldSimulator, Trajectories
    from amortix_model.tasks.loading import in_file, load_named

    subject: FieldSimulator | Trajectories
    if declared := in_file(source):
        subject = load_named(*declared, (FieldSimulator, Trajectories), "field_simulator")
    elif Path(source).is_file():
        subject = Trajectories.load(source)
    else:
        raise InvalidInput(f"there is no file {source}; give file.py:name, or saved trajectories", "source")
    if simulations and isinstance(subject, Trajectories):
        raise InvalidInput("a dataset has the simulations that it has; leave this out", "simulations")
    return subject
