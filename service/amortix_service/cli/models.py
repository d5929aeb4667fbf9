from __future__ import annotations

from typing import Annotated

import msgspec
from typer import Argument, Option

from amortix.cards import Card
from amortix_service.cli.options import AsJson, ModelsFolder


def models(
    name: Annotated[str | None, Argument(help="List this model's versions instead.")] = None,
    restore: Annotated[str | None, Option(help="name@version, to make that version current.")] = None,
    folder: ModelsFolder = None,
    as_json: AsJson = False,
) -> None:
    """List the models that a server would offer, or go back to an earlier version of one."""
    from amortix.tables import format_table
    from amortix.wire import ModelList
    from amortix_model import store
    from amortix_service.catalog import Shelf

    shelf = Shelf(folder or store.default_folder())
    if restore:
        name = store.restore(shelf.stores[0], restore).name
    if name:
        own = shelf.store_of(name)
        cards, current = [own.card(name, version) for version in own.versions(name)], own.current(name)
        header = ["model", "current", "calibration", "steps"]
        rows = [[c.reference, "yes" * (c.version == current), *_how_trained(c)] for c in cards]
    else:
        cards, header = shelf.cards(), ["model", "description"]
        rows = [[card.reference, card.description] for card in cards]
    print(msgspec.json.encode(ModelList(cards)).decode() if as_json else format_table(header, rows, text_columns=3))


def _how_trained(card: Card) -> list[str]:
    verdict = "" if card.quality is None else "passed" if card.quality.calibrated else "FAILED"
    return [verdict, str(card.training.steps) if card.training else ""]
