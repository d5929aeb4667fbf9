"""Which likelihood belongs to which model. A name alone never decides: anyone who may train can choose one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput, NoLikelihood
from amortix.spec.variables import Variable
from amortix_model.simulations.manifest import Manifest
from amortix_model.tasks import SHIPPED
from amortix_model.tasks.loading import in_file, load_declared


@dataclass(frozen=True)
class Installed:
    """`pinned` is the `name@version` that its operator says was trained on it; else cards say so themselves."""

    simulator: Simulator
    manifest: Manifest
    pinned: str = ""

    def made(self, card: Card) -> bool:
        if essence(card.variables) != essence(self.simulator.schema.variables):
            return False
        if self.pinned or not card.training:
            return self.pinned == card.reference
        return (
            card.training.origin
            == msgspec.structs.replace(self.manifest, seed=card.training.config.get("seed", 0)).origin
        )


class Likelihoods:
    def __init__(self) -> None:
        self.installed: list[Installed] = []

    def install(self, simulator: Simulator, pinned: str = "") -> None:
        self.installed.insert(0, Installed(simulator, Manifest.of(simulator, 0), pinned))

    def find(self, card: Card) -> Simulator | None:
        for installed in self.installed:
            if installed.made(card):
                return installed.simulator
        # Only a shipped task leaves the origin empty, whether it was trained here or by nanoACE.
        task = SHIPPED.get(card.training.task) if card.training and not card.training.origin else None
        return (
            task if task and task.log_likelihood and essence(task.schema.variables) == essence(card.variables) else None
        )

    def require(self, card: Card, field: str) -> Simulator:
        if simulator := self.find(card):
            return simulator
        raise NoLikelihood(
            f"{card.reference} has no likelihood on this server, so it has no exact answers. Its operator can install "
            "one with --likelihood, or you can give the SDK a function: sample(refine=function), evidence(function)",
            field,
        )

    def marked(self, card: Card) -> Card:
        return msgspec.structs.replace(card, refinable=self.find(card) is not None)


def read_option(option: str) -> tuple[Simulator, str]:
    """An operator's `[name@version=]file.py[:simulator]`: the simulator, and the model that it is pinned to."""
    import cloudpickle

    pinned, _, reference = option.partition("=") if "=" in option.partition(".py")[0] else ("", "", option)
    if not (declared := in_file(reference)) or (pinned and "@" not in pinned):
        raise InvalidInput(f"{option!r} does not work; use file.py:name, or model@version=file.py:name", "likelihood")
    simulator = load_declared(*declared)
    if not isinstance(simulator, Simulator) or simulator.log_likelihood is None:
        raise InvalidInput(
            f"{reference} is no simulator with a likelihood; mark a function with @SIMULATOR.likelihood", "likelihood"
        )
    try:
        cloudpickle.dumps((simulator.log_likelihood, simulator.exact_forecast))
    except Exception as error:
        message = f"it runs in another process, where it cannot be copied ({error}); open files and locks inside it"
        raise InvalidInput(message, "likelihood") from error
    return simulator, pinned


def essence(variables: Sequence[Variable]) -> list[object]:
    """Field by field, so that a reworded description or a later release's new field is no difference."""
    return [
        (
            v.name,
            v.role,
            v.type,
            v.bounds,
            v.prior,
            v.scale,
            v.labels,
            [(c.name, c.labels or c.bounds) for c in v.covariates],
        )
        for v in variables
    ]
