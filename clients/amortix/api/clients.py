"""The way in: a client of a server, or of one that runs in this process."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import httpx

from amortix.api.posterior import AsyncModel, Model
from amortix.client import training
from amortix.client.conditioned import get_card
from amortix.client.connection import Connection
from amortix.client.exchange import Exchange, ask, blocking, run, run_async
from amortix.client.loop_pools import LoopPools
from amortix.exact.divergence import after_training
from amortix.fields.trajectories import Trajectories
from amortix.focus import calls as focus
from amortix.populations import calls
from amortix.populations import study as studies
from amortix.populations.result import Population
from amortix.simulate.dataset import Dataset
from amortix.spec.cards import Card
from amortix.spec.errors import MissingExtra
from amortix.spec.job_wire import DatasetInfo, JobInfo, Outcome
from amortix.spec.wire import ModelList

T = TypeVar("T")


class _Remote:
    """Jobs on a server. A local client trains, and fits populations, in its own way."""

    def _train(self, subject: training.Subject, options: training.Options) -> Exchange[Card]:
        if options.get("focus") is not None:
            return focus.train(subject, options)
        return training.train(subject, options, partial(after_training, subject=subject))

    def _submit(self, subject: training.Subject, options: training.Options) -> Exchange[JobInfo]:
        return (training.start_training if options.get("focus") is None else focus.submit)(subject, options)

    def _fit_population(self, study: studies.Study) -> Exchange[Population]:
        return calls.fit_on_server(study)


class Client(Connection[httpx.Client, httpx.BaseTransport], _Remote):
    """A connection to the server at `url`, which threads may share. `amortix.connect` is this class.

    `api_key` defaults to AMORTIX_API_KEY. A reply may take `timeout` seconds, and a busy or unreachable server is
    tried `retries` more times.

        with amortix.connect("http://127.0.0.1:8000") as client:
            model = client.model("epidemic")
    """

    _kind = httpx.Client

    def models(self) -> list[Card]:
        """The cards of the models that are served: `[card.name for card in client.models()]`."""
        return self.run(ask("GET", "/v1/models", ModelList)).models

    def model(self, reference: str) -> Model:
        """The current version of a name, or one version: `client.model("epidemic")`, `client.model("epidemic@2")`."""
        return Model(self.run, self.run(get_card(reference)))

    def train(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> Model:
        """Train a model, and return it once it is served.

        `subject` is a simulator, a dataset, an uploaded dataset or an installed task's name. A simulator runs here,
        `simulations` times on `workers` processes, and only its simulations are sent. The budget is `minutes` or
        `steps`, and `config` has other training settings. `force` makes the model current even if it fails its checks.
        `focus` takes what `condition` takes: the simulations then go where those data point, for a model of them alone.

            model = client.train(decay, name="decay", minutes=2, seed=0)
            model = client.train(decay, focus={"level": (days, levels)}, minutes=3)
        """
        return Model(self.run, self.run(self._train(subject, options)))

    def submit(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> JobInfo:
        """As `train`, but it returns the queued job: `job = client.submit(decay, minutes=30)`."""
        return self.run(self._submit(subject, options))

    def wait(self, job: JobInfo | str, progress: bool = True) -> Model:
        """The model that a job makes, or else `TrainingFailed`: `client.wait(job)`. `progress` shows a bar."""
        return Model(self.run, self.run(training.wait(job, progress)))

    def population(self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]) -> Population:
        """Each parameter's centre and spread between patients, from a table of the summaries that papers print.

        `subject` is a simulator of one patient, or a pool of its simulations. `centres` and `spreads` hold priors or
        known values by name, and `settings` what the table leaves out. docs/how-to/populations.md has every option.

            population = client.population(bolus, "summaries.csv", settings={"dose": 200}, seed=0)
        """
        return self.run(calls.population(subject, summaries, options, self._fit_population))

    def submit_population(
        self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]
    ) -> JobInfo:
        """As `population`, but it returns the queued job: `job = client.submit_population(bolus, "summaries.csv")`."""
        return self.run(calls.submit(subject, summaries, options))

    def wait_population(self, job: JobInfo | str, progress: bool = True) -> Population:
        """The population that a job fits, or else `PopulationFailed`: `client.wait_population(job)`."""
        return self.run(calls.wait(job, progress))

    def job(self, job: JobInfo | str) -> JobInfo:
        """A job's present state, progress and result, given the job or its id: `client.job(job).state`."""
        return self.run(training.get(job))

    def jobs(self) -> list[JobInfo]:
        """This key's jobs: `[job.id for job in client.jobs() if not job.done]`."""
        return self.run(training.jobs())

    def cancel(self, job: JobInfo | str) -> JobInfo:
        """Stop a job, and return its state: `client.cancel(job)`. Submitted again, it resumes."""
        return self.run(training.cancel(job))

    def upload(self, dataset: Dataset | Trajectories) -> DatasetInfo:
        """Keep simulations on the server. The result stands for them: `client.train(client.upload(dataset))`."""
        return self.run(training.upload(dataset))

    def datasets(self) -> list[DatasetInfo]:
        """This key's uploads: `[dataset.name for dataset in client.datasets()]`."""
        return self.run(training.datasets())

    def delete_dataset(self, dataset: DatasetInfo | str) -> None:
        """Remove an upload, given it or its id: `client.delete_dataset(uploaded)`."""
        self.run(training.delete_dataset(dataset))

    def restore(self, reference: str) -> Model:
        """Make a version the current one of its name, and return it: `client.restore("decay@2")`."""
        return Model(self.run, self.run(training.restore(reference)))

    def run(self, exchange: Exchange[T]) -> T:
        """Carry out one of the SDK's exchanges. The other calls are built on this."""
        return run(exchange, self._http, self._retries)

    def close(self) -> None:
        """Close the connections, as leaving a `with` block does."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Connection[httpx.AsyncClient, httpx.AsyncBaseTransport], _Remote):
    """`Client`, which documents each call, with `await`. It works on any event loop, and on several at once.

    For example: `posterior = await amortix.connect_async().model("gaussian").condition(y=[0.3, 1.2])`.
    """

    _kind = httpx.AsyncClient

    async def models(self) -> list[Card]:
        return (await self.run(ask("GET", "/v1/models", ModelList))).models

    def model(self, reference: str) -> AsyncModel:
        return AsyncModel(self.run, reference)

    async def train(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> AsyncModel:
        card = await self.run(self._train(subject, options))
        model = self.model(card.reference)
        model.card = card
        return model

    async def submit(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> JobInfo:
        return await self.run(self._submit(subject, options))

    async def wait(self, job: JobInfo | str, progress: bool = True) -> AsyncModel:
        return await self.model((await self.run(training.wait(job, progress))).reference)

    async def population(
        self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]
    ) -> Population:
        return await self.run(calls.population(subject, summaries, options, self._fit_population))

    async def submit_population(
        self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]
    ) -> JobInfo:
        return await self.run(calls.submit(subject, summaries, options))

    async def wait_population(self, job: JobInfo | str, progress: bool = True) -> Population:
        return await self.run(calls.wait(job, progress))

    async def job(self, job: JobInfo | str) -> JobInfo:
        return await self.run(training.get(job))

    async def jobs(self) -> list[JobInfo]:
        return await self.run(training.jobs())

    async def cancel(self, job: JobInfo | str) -> JobInfo:
        return await self.run(training.cancel(job))

    async def upload(self, dataset: Dataset | Trajectories) -> DatasetInfo:
        return await self.run(training.upload(dataset))

    async def datasets(self) -> list[DatasetInfo]:
        return await self.run(training.datasets())

    async def delete_dataset(self, dataset: DatasetInfo | str) -> None:
        await self.run(training.delete_dataset(dataset))

    async def restore(self, reference: str) -> AsyncModel:
        return await self.model((await self.run(training.restore(reference))).reference)

    async def run(self, exchange: Exchange[T]) -> T:
        # A given transport holds its own connections, and must outlive each loop. A closed client refuses the call.
        shared = self._has_transport or self._http.is_closed
        return await run_async(exchange, self._http if shared else await self._pools.current(), self._retries)

    async def close(self) -> None:
        await self._http.aclose()
        await self._pools.close()

    @cached_property
    def _pools(self) -> LoopPools:
        """Threads that come at once must get the same one."""
        pools: LoopPools = vars(self).setdefault("_pools", LoopPools(self._open))
        return pools

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


connect = Client
connect_async = AsyncClient


class _Local(Connection[Any, Any], _Remote):
    """It runs jobs in this process, with no Redis and no worker."""

    def __init__(self, models: str | Path | None, device: str) -> None:
        try:
            from amortix_service.local import LocalTransport
        except ModuleNotFoundError as error:
            raise MissingExtra("amortix.local() needs the whole of Amortix, not the SDK alone") from error
        self._transport = LocalTransport(None if models is None else Path(models).expanduser(), device)
        super().__init__(transport=self._transport)

    def _train(self, subject: training.Subject, options: training.Options) -> Exchange[Card]:
        outcome = yield from blocking(_train_here, self._transport, subject, options)
        return (yield from training.card_of(outcome, options.get("progress", True)))

    def _fit_population(self, study: studies.Study) -> Exchange[Population]:
        return blocking(_population_here, study)


class LocalClient(_Local, Client):
    def run(self, exchange: Exchange[T]) -> T:
        return run(exchange, self._http, self._retries, self._transport.shortcut)


class AsyncLocalClient(_Local, AsyncClient):
    pass


def local(models: str | Path | None = None, device: str = "auto") -> Client:
    """A `Client` that needs no server, and runs its models on `device`.

    `models` is a folder of your own, served beside the shipped ones.

        model = amortix.local().model("epidemic")
    """
    return LocalClient(models, device)


def local_async(models: str | Path | None = None, device: str = "auto") -> AsyncClient:
    """As `local`, for an `AsyncClient`."""
    return AsyncLocalClient(models, device)


def _train_here(transport: Any, subject: training.Subject, options: training.Options) -> Outcome:
    from amortix_service.jobs.local import train_for

    return train_for(transport.service.settings, subject, options)


def _population_here(study: studies.Study) -> Population:
    from amortix_service.populations.local import population_for

    return population_for(study)
