from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from amortix_service.cli.options import AsJson, ModelsFolder


def evaluate(
    model: Annotated[str, Argument(help="name, or name@version.")],
    task: Annotated[str | None, Option(help="What to simulate from. Default: the task it was trained on.")] = None,
    simulations: Annotated[int, Option(min=50, max=1_000_000)] = 2000,
    seed: Annotated[int, Option(min=0)] = 0,
    plot: Annotated[Path | None, Option(help="Save the rank histograms in this PNG, SVG or PDF file.")] = None,
    models: ModelsFolder = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on fresh simulations: log density, coverage, calibration and KL from the exact answer."""
    from amortix.errors import InvalidInput
    from amortix_model.evaluation import quality, report
    from amortix_model.store import default_folder
    from amortix_model.tasks import find_task
    from amortix_model.training.simulation import Simulator
    from amortix_service.catalog import Shelf

    shelf = Shelf(models or default_folder())
    card = shelf.card(model)
    chosen = find_task(task or (card.training.task if card.training else card.name))
    if tuple(chosen.variables) != card.variables:
        raise InvalidInput(f"the task {chosen.name} has other variables than {card.reference}", "task")
    measured = quality.evaluate(shelf.load(card, "cpu"), Simulator(chosen), chosen, simulations, seed)
    print(msgspec.json.encode(measured).decode() if as_json else report.table(measured))
    if plot:
        report.save_figure(measured, card.reference, plot)
