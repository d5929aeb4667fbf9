from __future__ import annotations

import msgspec

from amortix_service.cli.options import AsJson, ModelsFolder


def models(folder: ModelsFolder = None, as_json: AsJson = False) -> None:
    """List the models that a server would offer."""
    from amortix.tables import format_table
    from amortix.wire import ModelList
    from amortix_model.store import default_folder
    from amortix_service.catalog import Shelf

    cards = Shelf(folder or default_folder()).cards()
    if as_json:
        print(msgspec.json.encode(ModelList(cards)).decode())
    else:
        print(
            format_table(
                ["model", "description"], [[card.reference, card.description] for card in cards], text_columns=2
            )
        )
