from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from amortix_service.cli.options import ModelsFolder, Origin
from amortix_service.cli.publishing import Force, announce


def policy(
    model: Annotated[str, Argument(help="name, or name@version.")],
    task: Origin = None,
    episodes: Annotated[int | None, Option(help="How many simulated experiments to learn from. Default: 4000.")] = None,
    compared: Annotated[int | None, Option(help="How many to compare the methods on. Default: 300 a goal.")] = None,
    seed: int | None = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings, whose `policy` is read.")] = None,
    name: Annotated[str | None, Option(help="The name to serve it by. Default: its own, or my-MODEL.")] = None,
    models: ModelsFolder = None,
    force: Force = False,
) -> None:
    """Teach a trained model where to measure next, and publish it as a new version with the same network."""
    from amortix.spec.progress import progress_bar
    from amortix_model.publishing.reevaluation import subject_of
    from amortix_model.store import SHIPPED_FOLDER, Store
    from amortix_model.training.config import read_settings, with_section
    from amortix_service.engine.catalog import ModelRegistry

    flags = {"episodes": episodes, "compared": compared, "seed": seed}
    settings = with_section(read_settings(config), "policy", flags)
    store = Store(models)
    registry = ModelRegistry(store.folder)
    card = registry.card(model)
    subject = subject_of(card, task)
    shipped = registry.store_of(card.name).folder == SHIPPED_FOLDER
    from amortix_model.design.comparison import table
    from amortix_model.design.policy_training import add_policy  # After the checks, since it imports torch.

    with progress_bar() as report:
        card = add_policy(
            card, registry.weights(card), subject, settings, store, name or "my-" * shipped + card.name, report, force
        )
    assert card.policy is not None
    assert card.policy.comparison is not None
    print(table(card.policy.comparison))
    announce(card, store)
