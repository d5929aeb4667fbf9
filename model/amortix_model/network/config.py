"""The size of a network."""

from __future__ import annotations

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, convert

from amortix.spec.cards import Card
from amortix.spec.declarations import Encoder
from amortix.spec.errors import InvalidInput

LEAST_ROW_WIDTH = 96


class NetworkConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """With a `period`, in the first covariate's units, attention also knows how near two points are within it.

    With `neighbours`, each token is told so many of the nearest values on either side.
    With a `window`, it is told each variable's mean in stretches on either side, which end at these distances.
    With `cycles`, each token is told a trend and cycles that were fitted to the context.
    With `rows`, the network knows which values share a row.
    With `chain`, latents depend on each other through links that need no attention.
    Without attention as its `encoder`, `layers` counts the blocks that summarize a context, and only `width`, `hidden`
    and `components` matter besides.
    With `first_estimate`, a network without attention reads and draws latents relative to an estimate of each.
    With `long_tables`, it does so too, and pooled rows are embedded as sines.
    With `linear_start`, it does so too, and that estimate starts from the data's linear one.
    With `partners`, a value of a fixed shape is predicted directly from the other outputs at its place, or without a
    grid from the two that are closest to it.
    With `principal_axes`, it is also told a fixed shape's scores on those.
    With `residuals`, it is told how much of each output a factor model leaves.
    With `missing_patterns`, it is told how many pooled rows hold each pair of outputs, and a long table's complete rows
    are pooled apart from the rest.
    """

    width: int = 64
    layers: int = 4
    heads: int = 4
    hidden: int = 128
    components: int = 8
    x_octaves: int = 5
    value_octaves: int = 4
    period: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    neighbours: Annotated[int, Meta(ge=0, le=8)] = 0
    rows: bool = False
    chain: bool = False
    encoder: Encoder = "attention"
    long_tables: bool = False
    window: Annotated[tuple[Annotated[float, Meta(gt=0, le=1e300)], ...], Meta(max_length=16)] | UnsetType = UNSET
    cycles: bool | UnsetType = UNSET
    first_estimate: bool | UnsetType = UNSET
    linear_start: bool | UnsetType = UNSET
    partners: bool | UnsetType = UNSET
    principal_axes: bool | UnsetType = UNSET
    residuals: bool | UnsetType = UNSET
    missing_patterns: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        sizes = (self.width, self.heads, self.hidden, self.components, self.x_octaves, self.value_octaves)
        if min(sizes) < 1 or self.layers < 2 or self.width % self.heads:
            raise InvalidInput(
                "sizes must be positive, with 2 or more layers and a width that the heads divide", "network"
            )
        if self.window and (list(self.window) != sorted(set(self.window)) or self.encoder != "attention"):
            raise InvalidInput("give increasing distances, and for attention only", "network.window")
        if self.reads_cycles and (self.encoder != "attention" or self.window or self.width < 4 * self.heads):
            raise InvalidInput("cycles need attention, no window, and a width of 4 or more a head", "network.cycles")
        if self.long_tables and self.encoder != "pooled":
            raise InvalidInput("only pooled rows make long tables; leave this out", "network.long_tables")

    @staticmethod
    def of(card: Card) -> NetworkConfig:
        """An imported model has none of these features."""
        return convert(card.network if card.architecture == "amortix" else {}, NetworkConfig)

    @property
    def starts_linear(self) -> bool:
        return self.linear_start is True

    @property
    def reads_partners(self) -> bool:
        return self.partners is True and self.encoder == "fixed"

    @property
    def reads_axes(self) -> bool:
        return self.principal_axes is True and self.encoder == "fixed"

    @property
    def reads_residuals(self) -> bool:
        return self.residuals is True and self.encoder == "fixed"

    @property
    def reads_patterns(self) -> bool:
        return self.missing_patterns is True and self.encoder == "pooled"

    @property
    def pools(self) -> int:
        """How many mean embeddings there are."""
        return 1 + (self.reads_patterns and self.long_tables)

    @property
    def reads_cycles(self) -> bool:
        return self.cycles is True

    @property
    def row_width(self) -> int:
        """Of a pooled row's embedding."""
        return max(2 * self.width, LEAST_ROW_WIDTH) if self.long_tables else self.width

    @property
    def stored_as(self) -> str:
        """A network without attention is small, and its scales need every digit."""
        return "float16" if self.encoder == "attention" else "float32"
