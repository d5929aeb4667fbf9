"""From a nanoACE checkpoint to a measured, published model."""

from __future__ import annotations

from pathlib import Path

import msgspec
import numpy as np

from amortix.spec.cards import Card, Limits, Training
from amortix.spec.errors import BadModel, InvalidInput
from amortix_model.inference.warm_up import warm_up
from amortix_model.nanoace.checkpoint import Checkpoint
from amortix_model.nanoace.config import ARCHITECTURE, Config
from amortix_model.nanoace.manifest import MANIFEST, read_manifest
from amortix_model.nanoace.tasks import BASE_TASKS, BaseTask
from amortix_model.publishing.measuring import measure
from amortix_model.publishing.replacing import compared, model_of
from amortix_model.simulations.training_data import of_simulator
from amortix_model.store import Store, check_publishable, release

SIMULATIONS = 1000
# nanoACE's priors are Betas whose shapes sum to at most this.
STRONGEST_PRIOR = 1000
# A joint density encodes once for each value, in one turn of the engine, so its cost grows with the square of this.
MOST_OBSERVATIONS = 64


def import_checkpoint(
    path: Path,
    task_name: str,
    name: str,
    store: Store,
    *,
    observations: tuple[int, int] | None = None,
    simulations: int = SIMULATIONS,
    force: bool = False,
) -> Card:
    """`observations` are the least and most that it was trained on, where the checkpoint does not say.

    A model that is uncalibrated or clearly worse gets a version, but replaces a current one only by force.
    """
    if not (task := BASE_TASKS.get(task_name)):
        raise InvalidInput(f"nanoACE has no base task {task_name[:80]!r}; use one of {', '.join(BASE_TASKS)}", "task")
    check_publishable(store, name)
    simulated = of_simulator(task.simulated)
    try:
        checkpoint = read_checkpoint(path, task)
        model = model_of(make_card(checkpoint, task, name, observations), checkpoint.weights)
        warm_up(model)  # Weights that overflow fail here, and not in a user's request.
        card = measure(model, checkpoint.weights, simulated, simulations)
    except BadModel as error:
        raise BadModel(f"cannot import {path} as {task.name}: {error.message}") from error
    card = compared(store, card, checkpoint.weights, simulated)
    return release(store, card, checkpoint.weights, force)


def read_checkpoint(path: Path, task: BaseTask) -> Checkpoint:
    """`path` is a `.pt` file, a manifest, the weights beside one, or the folder that holds both."""
    if path.is_dir():
        checkpoint = read_manifest(path / MANIFEST, task)
    elif path.suffix == ".json":
        checkpoint = read_manifest(path, task)
    elif path.suffix == ".bin":
        checkpoint = read_manifest(path.with_name(MANIFEST), task, path)
    else:
        from amortix_model.nanoace.torch_file import read_torch_file

        checkpoint = read_torch_file(path, task)
    for name, array in checkpoint.weights.items():
        if not np.isfinite(array).all():
            raise BadModel(f"the tensor {name} is not all finite")
    return checkpoint


def make_card(checkpoint: Checkpoint, task: BaseTask, name: str, observations: tuple[int, int] | None = None) -> Card:
    least, most = observations or checkpoint.observations or task.observations
    # Without observations a model answers with the stated priors, and gp1d would have no token at all.
    least = 1 if least == 0 else least
    if not 1 <= least <= most <= MOST_OBSERVATIONS:
        raise InvalidInput(
            f"contexts of {least} to {most} observations are not served; give a range within 1 to {MOST_OBSERVATIONS}",
            "observations",
        )
    limits = Limits(
        min_observations=least,
        max_observations=most,
        # Drawn values join the context. Predictions of data hold up to three times its trained size.
        max_joint=2 * most + 1,
        max_prior_strength=STRONGEST_PRIOR,
        takes_priors=task.takes_priors,
    )
    example = list(task.simulated.schema.example or ())
    return Card(
        name=name,
        description=f"{task.simulated.schema.description} Imported from nanoACE.",
        variables=task.variables,
        limits=limits,
        scaling={"y": task.scaling},
        architecture=ARCHITECTURE,
        network=msgspec.to_builtins(Config(checkpoint.sizes, task.order, task.ranges)),
        example=example if least <= len(example) <= most else [],
        training=Training(task=task.name, steps=checkpoint.steps, simulations=0, minutes=0.0, device="", config={}),
    )
