"""The seams through which applications extend the core. The package's `__init__` says which application uses which.

| Seam | A plugin is | Its name is |
|---|---|---|
| architectures | `(card, weights) -> Model`, for a network that is not ours | the card's `architecture` |
| sections | a `Section` | a member of the card |
| scalers | `(layout, transform) -> Scaler`, or None for a model that is not its own | free |
| goals | `(model, context, search) ->` the work of a suggestion, or None for a goal that is not its own | free |
| settings | a Struct, in a module that imports no torch | its section of the training settings |
| callbacks | a `training.run.RunCallback` | that of its section |
| tasks | a simulator whose model is shipped | the model's |
"""

from __future__ import annotations

import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

_TARGETS: dict[str, dict[str, str]] = defaultdict(dict)


@dataclass(frozen=True)
class Section:
    """What goes with an optional member of a card. A part is a further file of arrays in the model's version."""

    attach: Callable[[Any, Any], None] | None = None  # given the loaded model and its weights
    parts: tuple[str, ...] = ()  # without these, the model is not published
    read_with_weights: bool = False
    report: str = ""  # `module:name` of what gives a card's measurements as text, after training


def register(seam: str, **targets: str) -> None:
    """Each target is `module:name`, and is imported when it is first needed."""
    _TARGETS[seam].update(targets)


def names(seam: str) -> list[str]:
    return list(_TARGETS[seam])


@cache
def load(seam: str, name: str) -> Any:
    return pkgutil.resolve_name(_TARGETS[seam][name])


def load_all(seam: str) -> dict[str, Any]:
    return {name: load(seam, name) for name in names(seam)}


def first(seam: str, *arguments: Any) -> Any:
    """The first answer that is not None, of the seam's plugins in turn."""
    answers = (load(seam, name)(*arguments) for name in names(seam))
    return next((answer for answer in answers if answer is not None), None)


def sections_of(card: object) -> list[Section]:
    return [load("sections", name) for name in names("sections") if getattr(card, name)]


def reports_of(card: object) -> list[str]:
    texts = (pkgutil.resolve_name(section.report)(card) for section in sections_of(card) if section.report)
    return list(filter(None, texts))
