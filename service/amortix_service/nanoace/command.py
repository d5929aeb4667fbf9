from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amortix_service.cli.options import ModelsFolder
from amortix_service.cli.publishing import Force


def import_model(
    path: Annotated[Path, Argument(help="A .pt file, or a folder with manifest.json and weights.bin.")],
    task: Annotated[str, Option(help="What it was trained on: gaussian, sir, gp1d or bo1d.")],
    name: Annotated[str, Option(help="The name to serve it by.")],
    models: ModelsFolder = None,
    observations: Annotated[
        tuple[int, int] | None,
        Option(
            metavar="LEAST MOST",
            help="The context sizes it was trained on. Default: what it records, or those of the published weights.",
        ),
    ] = None,
    simulations: Annotated[
        int, Option(min=50, max=1_000_000, help="For calibrating the fit check, and for evaluating.")
    ] = 1000,
    force: Force = False,
) -> None:
    """Publish a checkpoint of nanoACE as a model, after measuring it on simulations."""
    from amortix.client.training import notices, outcome_of
    from amortix_model.evaluation.report import table
    from amortix_model.nanoace.importing import import_checkpoint
    from amortix_model.store import Store

    store = Store(models)
    card = import_checkpoint(path, task, name, store, observations=observations, simulations=simulations, force=force)
    notes = []
    if card.quality is None:
        notes.append(f"There is no simulator of {task}, so its quality is unmeasured and its fit check uncalibrated.")
    else:
        print(table(card.quality))
        if not card.quality.calibrated:
            notes.append(f"Every answer will warn that it is uncalibrated. Was it trained on {task}, and for long?")
    current = store.current(name)
    notes += [told.message for told in notices(outcome_of(card, current == card.version)) if told.code == "worse"]
    if current != card.version:
        notes.append(f"{name} still stands for {name}@{current}; --force would replace it.")
    sizes = f"{card.limits.min_observations} to {card.limits.max_observations} observations"
    print(*notes, f"Published {card.reference}, for {sizes}, in {store.folder}", sep="\n", file=sys.stderr)
