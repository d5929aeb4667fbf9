"""The sizes and budgets of all that is trained for a field simulator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from amortix.fields.schema import MOST_TRAJECTORIES
from amortix.fields.simulators import USUAL_TRAJECTORIES
from amortix.spec.errors import InvalidInput
from amortix_model.training.config import Count, migrated, to_config, to_struct

Rate = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=100)]
Minutes = Annotated[float, Meta(gt=0, le=1e6)]
Levels = Annotated[int, Meta(ge=1, le=16)]
FEWEST_TRAJECTORIES = 200
READER_PASSES, MOST_READER_STEPS = 60, 20_000


class Budget(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`minutes`, where it is given, takes the place of `steps`."""

    steps: Count = 2000
    minutes: Minutes | None = None
    learning_rate: Rate = 4e-3


class TokenizerConfig(Budget, frozen=True, kw_only=True):
    """Each family is encoded into `dimensions` numbers, and quantized into its `tokens`, each one of `codes`."""

    steps: Count = 800
    tokens: tuple[Levels, Levels, Levels] = (8, 8, 6)
    codes: Annotated[int, Meta(ge=2, le=256)] = 32
    dimensions: Annotated[int, Meta(ge=2, le=64)] = 12
    width: Annotated[int, Meta(ge=4, le=1024)] = 64
    batch_size: Annotated[int, Meta(ge=16, le=4096)] = 256
    commitment: Weight = 0.25
    entropy: Weight = 0.001
    categories: Annotated[int, Meta(ge=2, le=20)] = 8


class ReaderConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Its two networks are `width` wide. Without `steps` or `minutes`, it goes through its recordings 60 times."""

    steps: Count | None = None
    minutes: Minutes | None = None
    learning_rate: Rate = 0.01
    width: Annotated[int, Meta(ge=4, le=256)] = 64
    batch_size: Annotated[int, Meta(ge=2, le=64)] = 16

    def budget(self, rows: int) -> Budget:
        steps = self.steps or min(READER_PASSES * rows // self.batch_size + 1, MOST_READER_STEPS)
        return Budget(steps=steps, minutes=self.minutes, learning_rate=self.learning_rate)


class WorldConfig(Budget, frozen=True, kw_only=True):
    """The operator is `width` wide, with `depth` Fourier blocks of `modes` waves a side.

    Gradients reach back through `window` frames. The first step from the initial state weighs `initial_weight`.
    `batch_size` counts grids of up to 64 x 64 cells, and a larger one as so many of those.
    """

    steps: Count = 4000
    learning_rate: Rate = 5e-3
    width: Annotated[int, Meta(ge=4, le=512, multiple_of=4)] = 32
    depth: Annotated[int, Meta(ge=1, le=16)] = 2
    modes: Annotated[int, Meta(ge=1, le=16)] = 4
    periodic: bool = False
    window: Annotated[int, Meta(ge=1, le=256)] = 2
    batch_size: Annotated[int, Meta(ge=2, le=1024)] = 16
    initial_weight: Weight = 0.1


class ExplorationConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """Each round rolls out `candidates`, spends true `simulations` on the most surprising, and fine-tunes `steps`.

    A candidate's parameters move by about `reach` of their range, and its initial state by up to `blend` of the way
    to another known one.
    """

    rounds: Annotated[int, Meta(ge=0, le=100)] = 2
    candidates: Annotated[int, Meta(ge=1, le=100_000)] = 400
    simulations: Count = 40
    steps: Count = 150
    reach: Annotated[float, Meta(ge=0, le=1)] = 0.1
    blend: Annotated[float, Meta(ge=0, le=1)] = 0.3

    def __post_init__(self) -> None:
        if self.simulations > self.candidates:
            raise InvalidInput(f"a round chooses among its {self.candidates} candidates; ask for fewer", "simulations")


class FieldConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`simulations` are asked of a simulator, and `rollouts` of a world model that passes its checks.

    Without a `world`, the posterior learns from true trajectories alone. `posterior` holds the ordinary trainer's
    settings.
    """

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    simulations: Annotated[int, Meta(ge=FEWEST_TRAJECTORIES, le=MOST_TRAJECTORIES)] = USUAL_TRAJECTORIES
    rollouts: Annotated[int, Meta(ge=0, le=10**7)] = 2000
    tokenizer: TokenizerConfig = TokenizerConfig()
    reader: ReaderConfig = ReaderConfig()
    world: WorldConfig | None = WorldConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    posterior: dict[str, Any] = {}

    def __post_init__(self) -> None:
        chosen = to_config(self.posterior, "posterior")
        if "policy" in chosen.sections() or chosen.simulations:
            raise InvalidInput("policy and simulations do not apply to a posterior from a field", "posterior")


_SECTIONS: dict[str, type[Struct]] = {
    "tokenizer": TokenizerConfig,
    "reader": ReaderConfig,
    "world": WorldConfig,
    "exploration": ExplorationConfig,
}


def migrated_field_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a stored study or job, as `to_field_config` takes them."""
    return {**stored, "posterior": migrated(stored.get("posterior", {}))}


def to_field_config(settings: Mapping[str, Any], flags: Mapping[str, Any] | None = None) -> FieldConfig:
    """With the flags that are not None on top. Of those, `minutes` and `steps` are the posterior's budget."""
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    budget = {name: given.pop(name) for name in ("minutes", "steps") if name in given}
    config = to_struct({**settings, **given}, FieldConfig, "config", _SECTIONS)
    if not budget:
        return config
    return msgspec.structs.replace(config, posterior=config.posterior | {"minutes": None, "steps": None} | budget)
