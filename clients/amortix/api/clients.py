"""The way in: a client of a server, or of one that runs in this process."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, cast

import httpx

from amortix.api.posterior import AsyncModel, Model
from amortix.client import training
from amortix.client.conditioned import get_card
from amortix.client.connection import Connection
from amortix.client.exchange import Exchange, ask, blocking, run, run_async
from amortix.client.loop_pools import LoopPools
from amortix.client.twins import documented_as
from amortix.exact.divergence import after_training
from amortix.fields.trajectories import Trajectories
from amortix.focus import calls as focus
from amortix.populations import calls
from amortix.populations import study as studies
from amortix.populations.result import Population
from amortix.simulate.dataset import Dataset
from amortix.simulate.simulators import Simulator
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
    """A connection to a server, which threads may share. `amortix.connect` is this class.

    Any call may also raise `Unavailable` if the server is down or busy, and `Unauthorized` or `Forbidden` for its key.

    Args:
        url: The server's address, with any path prefix.
        api_key: The default is the variable AMORTIX_API_KEY.
        timeout: The seconds that a reply may take.
        retries: How many more times a busy or unreachable server is tried.
        transport: An httpx transport, in place of the network.
    Raises:
        InvalidInput: The address or the key is malformed.
    Example:
        with amortix.connect("http://127.0.0.1:8000") as client:
            model = client.model("epidemic")
    """

    _kind = httpx.Client

    def models(self) -> list[Card]:
        """List the models.

        Returns:
            The `Card` of each name's current version.
        Example:
            [card.name for card in client.models()]
        """
        return self.run(ask("GET", "/v1/models", ModelList)).models

    def model(self, reference: str) -> Model:
        """Choose a model.

        Args:
            reference: A name for its current version, or "name@version".
        Returns:
            The `Model`, which stays on that version.
        Raises:
            NotFound: There is no such name or version.
            BadModel: Its files are damaged.
        Example:
            client.model("epidemic@2")
        """
        return Model(self.run, self.run(get_card(reference)))

    def train(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> Model:
        """Train a model, and wait until it is served. A simulator runs here: a server gets only its simulations.

        Args:
            subject: A `Simulator`, a `Dataset`, an uploaded one, or the name of a task that the workers have.
            name: The model's name. The default is the subject's.
            minutes: The budget. The default is 5.
            steps: A budget that gives the same weights however busy the machine is.
            seed: Decides the simulations, the batches and the first weights.
            simulations: Simulate only so many. For a server the default is 10,000.
            workers: Processes that simulate. The default is as many as help.
            focus: What `Model.condition` takes. The simulations then go where those data point, for a model of them.
            config: Other training settings, by name.
            force: Make it the current version even if it is uncalibrated or clearly worse.
            progress: Show a bar.
        Returns:
            The `Model`.
        Raises:
            InvalidInput: An option is wrong, or the simulator disagrees with its declaration.
            TrainingFailed: The run cannot go on.
        Example:
            model = client.train(decay, minutes=2, seed=0)
        """
        return Model(self.run, self.run(self._train(subject, options)))

    def submit(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> JobInfo:
        """Queue a training job on a server, without waiting. `subject` and `options` are as for `train`.

        Returns:
            The `JobInfo`.
        Raises:
            InvalidInput: An option is wrong.
            Unavailable: The server has no Redis, as `amortix.local()` has none.
        Example:
            job = client.submit(decay, minutes=30)
        """
        return self.run(self._submit(subject, options))

    def wait(self, job: JobInfo | str, progress: bool = True) -> Model:
        """Wait for a training `job`, given as itself or its id. `progress` shows a bar.

        Returns:
            The `Model` that it made.
        Raises:
            TrainingFailed: It failed, or was cancelled.
        Example:
            model = client.wait(job)
        """
        return Model(self.run, self.run(training.wait(job, progress)))

    def population(self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]) -> Population:
        """Each parameter's centre and spread between patients, from a table of the summaries that papers print.

        Args:
            subject: A simulator of one patient, or a pool of its simulations, whose emulator is kept for later tables.
            summaries: A file's path, a data frame, a list of rows or a dict of columns, with one number to a row.
            **options: `centres` and `spreads` hold priors or known values by name; `centres` also takes SciPy's
                distributions and draws, under a name or a tuple of names. `correlations` are between patients.
                `assay_cv` is each readout's noise, by default unknown where the simulator has none. `plausible` has
                ranges of readouts, and `settings` what the table leaves out. docs/how-to/populations.md has them all.
        Returns:
            A `Population`.
        Raises:
            InvalidInput: A row, an option or the pool is wrong.
            PopulationFailed: No population that can be trusted was found. Its `code` says why.
        Example:
            population = client.population(bolus, "summaries.csv", settings={"dose": 200}, assay_cv=0.1)
        """
        return self.run(calls.population(subject, summaries, options, self._fit_population))

    def submit_population(
        self, subject: studies.Subject, summaries: Any, /, **options: Unpack[studies.Options]
    ) -> JobInfo:
        """Queue a fit on a server's workers. `subject`, `summaries` and `options` are as for `population`.

        Returns:
            The job, for `wait_population`. Its pool stays on the server until `delete_dataset`.
        Raises:
            InvalidInput: A row or an option is wrong.
        Example:
            job = client.submit_population(bolus, "summaries.csv")
        """
        return self.run(calls.submit(subject, summaries, options))

    def wait_population(self, job: JobInfo | str, progress: bool = True) -> Population:
        """Wait for a `job` of `submit_population`, given as itself or its id. `progress` shows a bar.

        Returns:
            The `Population` that it fitted.
        Raises:
            PopulationFailed: The fit failed, or was cancelled.
            InvalidInput: The job is of another kind, or its pool does not suit its table.
        Example:
            population = client.wait_population(job)
        """
        return self.run(calls.wait(job, progress))

    def job(self, job: JobInfo | str) -> JobInfo:
        """Look up a `job`, given as itself or its id.

        Returns:
            A `JobInfo` with its present state, progress and result.
        Raises:
            NotFound: This key has no such job.
        Example:
            client.job(job).state
        """
        return self.run(training.get(job))

    def jobs(self) -> list[JobInfo]:
        """List this key's jobs.

        Returns:
            A `JobInfo` for each, the newest first.
        Example:
            [job.id for job in client.jobs() if not job.done]
        """
        return self.run(training.jobs())

    def cancel(self, job: JobInfo | str) -> JobInfo:
        """Stop a `job`, given as itself or its id. Submitted again, it resumes.

        Returns:
            Its `JobInfo`.
        Raises:
            NotFound: This key has no such job.
        Example:
            client.cancel(job)
        """
        return self.run(training.cancel(job))

    def upload(self, dataset: Dataset | Trajectories) -> DatasetInfo:
        """Keep a `dataset` of simulations, or trajectories, on the server.

        Returns:
            A `DatasetInfo`, which stands for it in `train` and `submit`.
        Raises:
            TooLarge: It is over the server's limit.
        Example:
            uploaded = client.upload(decay.simulate(10_000))
        """
        return self.run(training.upload(dataset))

    def datasets(self) -> list[DatasetInfo]:
        """List this key's uploads.

        Returns:
            A `DatasetInfo` for each.
        Example:
            [dataset.name for dataset in client.datasets()]
        """
        return self.run(training.datasets())

    def delete_dataset(self, dataset: DatasetInfo | str) -> None:
        """Remove an uploaded `dataset`, given as its `DatasetInfo` or its id.

        Raises:
            NotFound: This key has no such upload.
        Example:
            client.delete_dataset(uploaded)
        """
        self.run(training.delete_dataset(dataset))

    def restore(self, reference: str) -> Model:
        """Make the version `reference`, written "name@version", the current one of its name.

        Returns:
            That `Model`.
        Raises:
            NotFound: There is no such version.
            Forbidden: The name belongs to another key.
        Example:
            client.restore("decay@2")
        """
        return Model(self.run, self.run(training.restore(reference)))

    def run(self, exchange: Exchange[T]) -> T:
        """Carry out one of the SDK's exchanges. The other calls are built on this."""
        return run(exchange, self._http, self._retries)

    def close(self) -> None:
        """Close the connections, as leaving a `with` block does.

        Example:
            amortix.connect().close()
        """
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@documented_as(Client)
class AsyncClient(Connection[httpx.AsyncClient, httpx.AsyncBaseTransport], _Remote):
    """`Client`, with the same arguments, and `await` on every call that asks something. It works on any event loop.

    Example:
        posterior = await amortix.connect_async().model("gaussian").condition(y=[0.3, 1.2])
    """

    _kind = httpx.AsyncClient

    async def models(self) -> list[Card]:
        return (await self.run(ask("GET", "/v1/models", ModelList))).models

    def model(self, reference: str) -> AsyncModel:
        return AsyncModel(self.run, reference)

    async def train(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> AsyncModel:
        return await self._model_of(self._train(subject, options))

    async def submit(self, subject: training.Subject, /, **options: Unpack[training.Options]) -> JobInfo:
        return await self.run(self._submit(subject, options))

    async def wait(self, job: JobInfo | str, progress: bool = True) -> AsyncModel:
        return await self._model_of(training.wait(job, progress))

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
        return await self._model_of(training.restore(reference))

    async def run(self, exchange: Exchange[T]) -> T:
        # A given transport holds its own connections, and must outlive each loop. A closed client refuses the call.
        shared = self._has_transport or self._http.is_closed
        return await run_async(exchange, self._http if shared else await self._pools.current(), self._retries)

    async def close(self) -> None:
        await self._http.aclose()
        await self._pools.close()

    async def _model_of(self, exchange: Exchange[Card]) -> AsyncModel:
        card = await self.run(exchange)
        model = self.model(card.reference)
        model.card = card
        return model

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

    def __init__(self, models: str | Path | None, device: str, likelihoods: Iterable[Simulator] = ()) -> None:
        try:
            from amortix_service.local import LocalTransport
        except ModuleNotFoundError as error:
            raise MissingExtra("amortix.local() needs the whole of Amortix, not the SDK alone") from error
        self._transport = LocalTransport(None if models is None else Path(models).expanduser(), device)
        super().__init__(transport=self._transport)
        self._exact = cast(Any, self._transport.service.extensions["exact"])
        for simulator in likelihoods:
            self._exact.adopt(simulator)

    def _train(self, subject: training.Subject, options: training.Options) -> Exchange[Card]:
        outcome = yield from blocking(_train_here, self._transport, subject, options)
        card = yield from training.card_of(outcome, options.get("progress", True))
        if isinstance(subject, Simulator) and subject.log_likelihood:
            yield from blocking(self._exact.adopt, subject)
        return self._transport.service.described(card)

    def _fit_population(self, study: studies.Study) -> Exchange[Population]:
        return blocking(_population_here, study)


class LocalClient(_Local, Client):
    def run(self, exchange: Exchange[T]) -> T:
        return run(exchange, self._http, self._retries, self._transport.shortcut)


class AsyncLocalClient(_Local, AsyncClient):
    pass


def local(models: str | Path | None = None, device: str = "auto", likelihoods: Iterable[Simulator] = ()) -> Client:
    """Work without a server: the server's own code runs in this process.

    Args:
        models: The folder of your own models, beside the shipped ones. The default is the variable AMORTIX_MODELS,
            or ~/.local/share/amortix/models.
        device: "auto", "cpu", "cuda" or "cuda:N".
        likelihoods: Simulators whose likelihoods serve the models that were trained on them earlier, for exact answers
            and groups. One that this client trains needs no mention.
    Returns:
        A `Client`.
    Raises:
        MissingExtra: Only the SDK is installed.
    Example:
        model = amortix.local().model("epidemic")
    """
    return LocalClient(models, device, likelihoods)


def local_async(
    models: str | Path | None = None, device: str = "auto", likelihoods: Iterable[Simulator] = ()
) -> AsyncClient:
    """As `local`, with the same `models`, `device` and `likelihoods`, for use with `await`.

    Returns:
        An `AsyncClient`.
    Raises:
        MissingExtra: Only the SDK is installed.
    Example:
        posterior = await amortix.local_async().model("gaussian").condition(y=[0.3, 1.2])
    """
    return AsyncLocalClient(models, device, likelihoods)


def _train_here(transport: Any, subject: training.Subject, options: training.Options) -> Outcome:
    from amortix_service.jobs.local import train_for

    return train_for(transport.service.settings, subject, options)


def _population_here(study: studies.Study) -> Population:
    from amortix_service.populations.local import population_for

    return population_for(study)
