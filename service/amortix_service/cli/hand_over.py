from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer
from typer import Argument, Option

from amortix.spec.errors import BadModel, InvalidInput
from amortix_service.cli.options import ModelsFolder

# As much of an owner as the request log shows.
SHOWN = 8


def hand_over(
    names: Annotated[list[str] | None, Argument(help="The models' names.")] = None,
    former: Annotated[
        str | None, Option("--all-of", help="Every name of this owner, as `amortix models` and the log show it.")
    ] = None,
    models: ModelsFolder = None,
) -> None:
    """Give names to an API key. It is read from AMORTIX_NEW_KEY or asked for, so that no list of processes shows it."""
    from amortix_model import store
    from amortix_model.owners import owner_of
    from amortix_service.access import owner_for

    own = store.Store(models)
    chosen = list(names or ())
    for name in own.names() if former else ():
        with suppress(BadModel):
            if (owner_of(own.folder / name) or "")[:SHOWN] == former:
                chosen.append(name)
    if not chosen:
        raise InvalidInput("give a model's name, or with --all-of an owner that `amortix models` shows", "names")
    owner = owner_for((os.environ.get("AMORTIX_NEW_KEY") or typer.prompt("The new key", hide_input=True)).strip())
    store.hand_over(own, chosen, owner)
    print(f"Handed {', '.join(chosen)} over to {owner[:SHOWN]}", file=sys.stderr)
