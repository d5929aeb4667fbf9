from __future__ import annotations

from typing import Annotated

from amortix_service.cli.options import Device, Many, MetricsHost, MetricsPort, ModelsFolder, env_flag


def worker(
    redis: Annotated[str, env_flag("redis", "The servers' Redis.")] = "redis://127.0.0.1:6379/0",
    models: ModelsFolder = None,
    tasks: Annotated[Many, env_flag("task", "file.py:name, a simulator that jobs may ask for. Repeatable.")] = None,
    device: Device = "auto",
    workers: Annotated[
        int | None, env_flag("workers", "Processes that simulate. Default: as many as help.", min=0)
    ] = None,
    lease_seconds: Annotated[int, env_flag("lease_seconds", "A worker that is silent this long is dead.", min=2)] = 30,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Run jobs from Redis, one at a time. Start more workers to run more."""
    from prometheus_client import start_http_server

    from amortix.spec.errors import InvalidInput
    from amortix_model.drafts import tidy_models
    from amortix_model.runtime.gpus import choose_device
    from amortix_model.store import default_folder
    from amortix_model.tasks import SHIPPED, find_task
    from amortix_service.jobs.gauges import Gauges
    from amortix_service.jobs.kinds import WorkerConfig
    from amortix_service.jobs.worker import work
    from amortix_service.logs import start_log

    start_log()
    installed = {name: name for name in SHIPPED}
    for reference in tasks or ():
        name = find_task(reference).schema.name
        if installed.setdefault(name, reference) != reference:
            raise InvalidInput(f"there is a task {name} already; rename the function in {reference}", "task")
    folder = (models or default_folder()).resolve()
    gauges = Gauges()
    (folder / ".checkpoints").mkdir(parents=True, exist_ok=True)
    tidy_models(folder)
    if metrics_port:
        start_http_server(metrics_port, metrics_host, gauges.registry)
    work(redis, WorkerConfig(folder, installed, choose_device(device), workers), gauges, lease_seconds)
