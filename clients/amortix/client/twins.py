"""An async class is documented by its sync twin."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Kind = TypeVar("Kind", bound=type)


def documented_as(twin: type) -> Callable[[Kind], Kind]:
    def document(kind: Kind) -> Kind:
        for name, method in vars(kind).items():
            if inspect.isfunction(method) and not method.__doc__ and not name.startswith("_"):
                method.__doc__ = getattr(twin, name).__doc__
        return kind

    return document
