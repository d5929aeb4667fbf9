"""Focused training through a server. A simulator runs here, and each round is a job; an installed task is one job."""

from __future__ import annotations

from functools import partial

import msgspec
from msgspec.structs import replace

from amortix.client import training
from amortix.client.exchange import Exchange, blocking
from amortix.focus.rounds import Rounds
from amortix.focus.wire import KIND, Guidance
from amortix.simulate.dataset import Dataset
from amortix.spec.cards import Card
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import JobInfo, JobRequest
from amortix.spec.progress import progress_bar


def train(subject: training.Subject, options: training.Options) -> Exchange[Card]:
    progress = options.get("progress", True)
    finish = partial(training.wait, progress=progress)
    if isinstance(subject, str):
        return (yield from training.run_job(_of_task(subject, options), lambda: None, finish))
    training.check_options(subject, options)
    flags = {key: value for key, value in options.items() if key in training.FLAGS and value is not None}
    settings = {**(options.get("config") or {}), **flags}
    rounds = Rounds(subject, options["focus"], settings, options.get("workers"))
    request = JobRequest(options.get("name") or rounds.name, force=options.get("force", False), kind=KIND)
    first = {KIND: msgspec.to_builtins(rounds.round), "simulations": None}
    yield from training.check(replace(request, config=settings | first))
    while True:
        dataset = yield from blocking(_simulate, rounds, progress)
        request = replace(request, config=rounds.settings() | {KIND: msgspec.to_builtins(rounds.round)})
        run = partial(training.run_job, request, partial(training.upload_for, dataset, {}))
        if not rounds.round.left:
            return (yield from run(finish))
        job = yield from run(partial(training.finished, progress=progress))
        training.succeeded(job)
        rounds.follow(msgspec.json.decode((yield from training.result(job)), type=Guidance))


def submit(subject: training.Subject, options: training.Options) -> Exchange[JobInfo]:
    if not isinstance(subject, str):
        cause = "it simulates between its rounds, so only a task that the workers have installed can be left to them"
        raise InvalidInput(f"{cause}; for a simulator of your own, use train", "focus")
    return training.start(_of_task(subject, options), lambda: None)


def _of_task(task: str, options: training.Options) -> JobRequest:
    """Only the workers know the task's variables, so they read the values."""
    request = training.request_for(task, options)
    try:
        context = msgspec.json.decode(msgspec.json.encode(options["focus"], enc_hook=lambda array: array.tolist()))
    except (AttributeError, TypeError):
        raise InvalidInput("for an installed task, give lists or arrays by name, or tokens", "focus") from None
    config = (request.config or {}) | {KIND: {"context": context}}
    return replace(request, name=options.get("name") or f"{request.name}-focused", config=config, kind=KIND)


def _simulate(rounds: Rounds, progress: bool) -> Dataset:
    with progress_bar(progress) as report:
        return rounds.simulate(report)
