"""What a card says of a model of fields."""

from __future__ import annotations

from msgspec import UNSET, Struct, UnsetType

# Frames, channels, height and width. The first frame is the initial state.
Shape = tuple[int, int, int, int]


class Check(Struct, frozen=True):
    """One figure on held-out true trajectories, and the limit that it must not pass."""

    name: str
    value: float
    limit: float
    passed: bool


class ReaderCard(Struct, frozen=True):
    """A reading has `size` numbers. A field whose misfit is above `threshold` is refused, and one above `caution` gets
    a warning. `checksum` tells these weights from any others."""

    size: int
    threshold: float
    caution: float
    checksum: str


class FieldCard(Struct, frozen=True, kw_only=True):
    """A model whose data are what its `reader` reads in a field of this `shape`, or without one the field's tokens.

    `reconstruction_error` is the mean squared error of standardized features on held-out true trajectories. A field
    whose novelty is above `threshold` is refused, and one above `caution` gets a warning. `checks` are the world
    model's, and `rollouts` counts the ones that the posterior learned from: none unless it passed them all.
    """

    format_version: int = 1
    shape: Shape
    features_version: int
    tokens: tuple[int, int, int]
    categories: int
    reconstruction_error: float
    threshold: float
    caution: float
    checks: tuple[Check, ...] = ()
    trajectories: int = 0
    rollouts: int = 0
    reader: ReaderCard | UnsetType = UNSET
