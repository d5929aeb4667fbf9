"""What the commands that train have in common."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from amortix.spec.cards import Card
    from amortix_model.store import Store

Task = Annotated[str, Argument(help="file.py:name, a saved dataset, or a shipped task's name.")]
ConfigFile = Annotated[Path | None, Option(help="A YAML file of settings; flags override it.")]
Workers = Annotated[int | None, Option(min=0, help="Processes that simulate. Default: as many as help.")]
Force = Annotated[bool, Option("--force", help="Make it current even if it is uncalibrated or clearly worse.")]
Restart = Annotated[bool, Option("--restart", help="Discard this name's unfinished run.")]


def announce(card: Card, store: Store) -> None:
    from amortix.client.diagnosis import Diagnosis
    from amortix.client.training import notices, outcome_of

    print(Diagnosis(card), file=sys.stderr)
    for notice in notices(outcome_of(card, store.current(card.name) == card.version)):
        print(notice.message, file=sys.stderr)
    print(f"Published {card.reference} in {store.folder}", file=sys.stderr)
