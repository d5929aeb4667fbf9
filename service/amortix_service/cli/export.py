from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from amortix_service.cli.options import ModelsFolder

app = Typer(help="Write models in another server's format.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def triton(
    repository: Annotated[Path, Argument(file_okay=False, help="Added to, if it exists.")] = Path("triton-models"),
    chosen: Annotated[
        list[str] | None, Option("--model", help="A name or name@version; may be repeated. Default: all current ones.")
    ] = None,
    models: ModelsFolder = None,
) -> None:
    """Write a Triton model repository, for `amortix serve --triton`."""
    from amortix_model.loading import is_imported, load_network
    from amortix_service.engine.catalog import ModelRegistry
    from amortix_service.triton.repository import export, triton_name

    registry = ModelRegistry(models)
    for card in [registry.card(reference) for reference in chosen] if chosen else registry.cards():
        if is_imported(card):
            print(f"{card.reference} has no graphs for Triton; the server runs it in process", file=sys.stderr)
            continue
        weights = registry.weights(card)
        name = triton_name(card, weights)
        export(repository, name, load_network(card, weights).passes, weights)
        print(f"{card.reference} -> {repository / name}")
