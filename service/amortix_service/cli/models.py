from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from amortix.spec.cards import Card
from amortix.spec.errors import BadModel
from amortix_service.cli.hand_over import SHOWN
from amortix_service.cli.options import AsJson, ModelsFolder


def models(
    name: Annotated[str | None, Argument(help="List this model's versions instead.")] = None,
    restore: Annotated[str | None, Option(help="name@version, to make that version current.")] = None,
    folder: ModelsFolder = None,
    as_json: AsJson = False,
) -> None:
    """List the models that a server would offer, or go back to an earlier version of one."""
    from amortix.spec.wire import ModelList
    from amortix.tables import format_table
    from amortix_model import store
    from amortix_service.engine.catalog import ModelRegistry

    registry = ModelRegistry(folder)
    if restore:
        name = store.restore(registry.stores[0], restore).name
    if name:
        own = registry.store_of(name)
        current = own.current(name)
        header = ["model", "current", "calibration", "steps"]
        cards = []
        rows = []
        for version in own.versions(name):
            try:
                cards.append(own.card(name, version))
                trained = _how_trained(cards[-1])
            except BadModel:  # The others are listed, to choose one to restore.
                trained = ["DAMAGED", ""]
            rows.append([f"{name}@{version}", "yes" * (version == current), *trained])
    else:
        cards = registry.cards()
        header = ["model", "description"]
        rows = [[card.reference, card.description] for card in cards]
        if any(owners := [_owner(registry.stores[0].folder / card.name) for card in cards]):
            header.append("owner")
            rows = [[*row, owner] for row, owner in zip(rows, owners, strict=True)]
    print(msgspec.json.encode(ModelList(cards)).decode() if as_json else format_table(header, rows, text_columns=3))


def _owner(folder: Path) -> str:
    from amortix_model.owners import owner_of

    try:
        return (owner_of(folder) or "")[:SHOWN]
    except BadModel:
        return "DAMAGED"


def _how_trained(card: Card) -> list[str]:
    verdict = "" if card.quality is None else "passed" if card.quality.calibrated else "FAILED"
    if card.quality and card.quality.learned_nothing:
        verdict = "LEARNED NOTHING"
    return [verdict, str(card.training.steps) if card.training else ""]
