"""The world model of a published version."""

from __future__ import annotations

from pathlib import Path

import torch

from amortix.fields.wire import field_card
from amortix.spec.errors import BadModel, InvalidInput
from amortix_model.fields.section import STUDY, WORLD
from amortix_model.fields.study import unpack
from amortix_model.fields.world import World
from amortix_model.runtime.gpus import choose_device
from amortix_model.store import Store


def load_world(reference: str, models: str | Path, device: str = "auto", unchecked: bool = False) -> World:
    """The world model of a published version.

    Args:
        reference: `name` or `name@version`.
        models: The folder of models.
        device: Where it runs: "auto", "cpu" or "cuda".
        unchecked: Whether to give even one that failed its checks.

    Returns:
        The world model, whose `rollout` stands in for the simulator.

    Raises:
        InvalidInput: The model has no world model, or one that failed its checks.
        NotFound: There is no such model.
        BadModel: Its files are damaged.

    Example:
        load_world("heat", "models").rollout([[0.2, 0.1]], heat.initial(rng)[None])
    """
    store = Store(Path(models).expanduser())
    name, _, version = reference.partition("@")
    card = store.card(name, version or store.current(name))
    checks = field_card(card).checks
    study = unpack(store.part(card, STUDY))
    if study.config.world is None:
        raise InvalidInput(f"{card.reference} was trained without a world model", "model")
    if not unchecked and (failed := [check.name for check in checks if not check.passed]):
        raise InvalidInput(
            f"the world model of {card.reference} failed its checks ({', '.join(failed)}), so its rollouts are no "
            "stand-in for the simulator's; give unchecked=True to look at them",
            "model",
        )
    try:
        return World(study.schema, study.config.world, store.part(card, WORLD), torch.device(choose_device(device)))
    except (KeyError, RuntimeError) as error:
        raise BadModel(f"the world model of {card.reference} is not the one that its study describes") from error
