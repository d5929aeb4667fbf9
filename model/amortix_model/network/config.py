"""The size of a network."""

from __future__ import annotations

from msgspec import Struct

from amortix.errors import InvalidInput


class NetworkConfig(Struct, frozen=True, forbid_unknown_fields=True):
    width: int = 64
    layers: int = 4
    heads: int = 4
    hidden: int = 128
    components: int = 8
    x_octaves: int = 5
    value_octaves: int = 4

    def __post_init__(self) -> None:
        sizes = (self.width, self.heads, self.hidden, self.components, self.x_octaves, self.value_octaves)
        if min(sizes) < 1 or self.layers < 2 or self.width % self.heads:
            raise InvalidInput(
                "sizes must be positive, with 2 or more layers and a width that the heads divide", "network"
            )
