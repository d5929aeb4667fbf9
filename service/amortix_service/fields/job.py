"""The job that trains a model of fields on uploaded trajectories."""

from __future__ import annotations

import math
from pathlib import Path

import safetensors.numpy
from msgspec.structs import replace

from amortix.fields.trajectories import Trajectories
from amortix.spec.errors import BadModel, InvalidInput
from amortix.spec.job_wire import JobRequest, Outcome
from amortix.spec.progress import Report
from amortix_model.fields.config import FieldConfig, migrated_field_settings, to_field_config
from amortix_model.fields.workspace import Workspace
from amortix_model.store import Store
from amortix_service.jobs import training
from amortix_service.jobs.datasets import Datasets
from amortix_service.jobs.kinds import Job, Kind, Product

MOST_ROLLOUTS = 1_000_000
WIDEST_WORLD = 128
# Of batch_size x window x width x depth x cells, to which a step's memory is proportional.
MOST_HELD = 2**27


def config_of(request: JobRequest) -> FieldConfig:
    flags = {"minutes": request.minutes, "steps": request.steps, "seed": request.seed}
    return to_field_config(request.config or {}, flags)


def check(request: JobRequest, models: Path) -> None:
    config = config_of(request)
    if request.task is not None or "simulations" in (request.config or {}):
        raise InvalidInput("this job learns from uploaded trajectories; leave task and simulations out", "dataset")
    training.check(replace(request, config=config.posterior, minutes=None, steps=None), models)
    sizes = [("rollouts", config.rollouts, MOST_ROLLOUTS)]
    for part, budget in (("tokenizer", config.tokenizer), ("reader", config.reader), ("world", config.world)):
        sizes += [(f"{part}.{key}", getattr(budget, key, 0) or 0, training.MOST[key]) for key in ("steps", "minutes")]
    for name, size, most in [*sizes, ("world.width", config.world.width if config.world else 0, WIDEST_WORLD)]:
        if size > most:
            raise InvalidInput(f"this is too much for a job; this server takes up to {most}", name, "over_limit")


def run(job: Job, report: Report) -> Product:
    request = job.request
    worker_config = job.worker_config
    workspace = Workspace(job.checkpoint)
    trajectories = Trajectories.open(Datasets(worker_config.models, job.owner).path(request.dataset or ""))
    config = config_of(replace(request, config=migrated_field_settings(request.config or {})))
    frames, _, *grid = trajectories.schema.shape
    if world := config.world:
        held = world.batch_size * min(world.window, frames - 1) * world.width * world.depth * math.prod(grid)
        if held > MOST_HELD:
            raise InvalidInput(
                f"batch_size x window x width x depth x cells is {held}; this server takes up to {MOST_HELD}",
                "world",
                "over_limit",
            )
    from amortix_model.fields.pipeline import Pipeline

    def attempt() -> Product:
        pipeline = Pipeline(trajectories, config, workspace, worker_config.device, 0, report)
        card, arrays = pipeline.run(Store(worker_config.models), request.name)
        return Product(safetensors.numpy.save(dict(arrays)), card)

    try:
        return attempt()
    except BadModel:  # A file of an earlier attempt does not fit, and the job's owner could not delete it.
        workspace.clear()
        return attempt()


def publish(job: Job, product: Product) -> Outcome:
    outcome = training.publish(job, product)
    Workspace(job.checkpoint).clear()
    return outcome


KIND = Kind(check, run, publish)
