"""Measure a published model again, on a task, a simulator or a dataset."""

from __future__ import annotations

import msgspec
import numpy as np

from amortix.simulate.simulators import Simulator
from amortix.spec.cards import Card, Quality
from amortix.spec.errors import InvalidInput
from amortix.spec.variables import Variable
from amortix_model.evaluation.quality import evaluate
from amortix_model.inference.model import Model
from amortix_model.simulations.sources import InTurn, check_some_usable, usable_in
from amortix_model.simulations.training_data import held_out_rows, of_simulator, origin_of
from amortix_model.tasks import SHIPPED, Subject, find_task


def reevaluate(model: Model, subject: Subject, simulations: int, seed: int) -> Quality:
    """Of the dataset that the model was trained on, only the rows that were held out count. Each counts once."""
    card = model.card
    check_same_variables(card, subject)
    task = subject if isinstance(subject, Simulator) else None
    if simulate := model.extensions.get("simulate"):  # It answers for only some of what the simulator makes.
        subject = simulate(subject, simulations, seed)
    if isinstance(subject, Simulator):
        return evaluate(model, of_simulator(subject).unseen(), task, simulations, seed)
    check_some_usable(subject)
    usable = usable_in(subject)
    chosen = np.random.default_rng(seed).choice(usable, min(usable, simulations), replace=False)
    if card.training and card.training.origin == origin_of(subject):
        chosen = held_out_rows(usable)[:simulations]
    quality = evaluate(model, InTurn(subject, chosen), task, len(chosen), seed)
    return msgspec.structs.replace(quality, dropped_simulations=round(subject.schema.failed * len(chosen) / usable))


def subject_of(card: Card, task: str | None) -> Subject:
    """The one that is named, or else the model's shipped task. A card never decides which file is run."""
    if card.field:
        raise InvalidInput(
            f"{card.reference} is a model of fields, which this command does not take; "
            f"`amortix fields report {card.reference}` gives its figures on held-out trajectories",
            "model",
        )
    own = card.training.task if card.training else card.name
    if not task and (own not in SHIPPED or (card.training and card.training.origin)):
        raise InvalidInput(f"say where {card.reference} came from: --task file.py:name, or a saved dataset", "task")
    return find_task(task or own)


def check_same_variables(card: Card, subject: Subject) -> None:
    declared = subject.schema
    if _essence(declared.variables) != _essence(card.variables):
        raise InvalidInput(f"{declared.name} has other variables than {card.reference}", "task")


def _essence(variables: tuple[Variable, ...]) -> list[Variable]:
    return [msgspec.structs.replace(variable, unit="", description="", nan_is_outcome=False) for variable in variables]
