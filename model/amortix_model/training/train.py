"""Train a task, calibrate and evaluate the result, and publish it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np
import torch

from amortix.cards import Card, Training
from amortix.errors import InvalidInput
from amortix_model.evaluation.fit_calibration import calibrate_fit
from amortix_model.evaluation.quality import evaluate
from amortix_model.loading import choose_device, load_model
from amortix_model.store import SHIPPED_FOLDER, Store, check_name
from amortix_model.tasks.task import Task
from amortix_model.training.config import TrainConfig
from amortix_model.training.loop import Progress, Run
from amortix_model.training.simulation import Simulator


def train(
    task: Task,
    config: TrainConfig,
    store: Store,
    name: str,
    *,
    device: str = "auto",
    workers: int = 0,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Card:
    """An interrupted run goes on from its checkpoint when it is started again with the same settings."""
    check_publishable(store, name)
    checkpoint = checkpoint_path(store, name)
    run = Run(task, config, checkpoint, torch.device(choose_device(device)), workers)
    run.train(report)
    record = run.record
    weights = {key: tensor.half().cpu().numpy() for key, tensor in run.learner.network.state_dict().items()}
    card = Card(
        name=name,
        description=task.description,
        variables=record.variables,
        limits=record.limits,
        scaling=record.scaling,
        network=msgspec.to_builtins(config.network),
        example=list(task.example),
        training=Training(
            task=task.name,
            steps=record.step,
            simulations=record.simulations,
            minutes=round(record.seconds / 60, 2),
            device=record.device,
            config=msgspec.to_builtins(config),
            dropped_simulations=record.dropped,
        ),
    )
    # Measuring takes a tenth or so of the simulations that training did, within these bounds.
    simulations = int(np.clip(record.simulations // 100, 500, 4000))
    card = store.publish(measure(card, weights, task, simulations), weights)
    checkpoint.unlink()
    return card


def checkpoint_path(store: Store, name: str) -> Path:
    return store.folder / ".checkpoints" / f"{check_name(name)}.safetensors"


def check_publishable(store: Store, name: str) -> None:
    if Store(SHIPPED_FOLDER).has(check_name(name)) and store.folder.resolve() != SHIPPED_FOLDER.resolve():
        raise InvalidInput(f"{name} is a shipped model; choose another name, such as my-{name}", "name")


def measure(card: Card, weights: Mapping[str, np.ndarray], task: Task, simulations: int) -> Card:
    """The card with its fit calibration and quality, for the weights just as they will be stored."""
    stored = {key: array.astype(np.float32) for key, array in weights.items()}
    calibration = calibrate_fit(load_model(card, stored), Simulator(task, selective=False), simulations)
    card = msgspec.structs.replace(card, fit_calibration=calibration)
    return msgspec.structs.replace(card, quality=evaluate(load_model(card, stored), Simulator(task), task, simulations))
