"""The models that a server offers: the shipped ones and the operator's own."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from amortix.spec.cards import Card
from amortix.spec.errors import AmortixError, BadModel, NotFound, Unavailable
from amortix_model.inference.model import Model
from amortix_model.inference.warm_up import warm_up
from amortix_model.loading import load_model
from amortix_model.store import SHIPPED_FOLDER, Store, Weights
from amortix_service.engine.engine import OWN_THREAD, Engine

T = TypeVar("T")
Loader = Callable[[Card, Weights], Model]

# How long a name's current version is remembered before the store is read again.
CURRENT_SECONDS = 1.0
# How long a model that failed to load is refused without another try.
BROKEN_SECONDS = 10.0
MOST_LOADED = 32

log = logging.getLogger(__name__)


class ModelRegistry:
    """Finds cards by reference, in the operator's folder first."""

    def __init__(self, folder: Path | None) -> None:
        self.stores = [Store(folder), Store(SHIPPED_FOLDER)]

    def names(self) -> list[str]:
        return sorted({name for store in self.stores for name in store.names()})

    def store_of(self, name: str) -> Store:
        for store in self.stores:
            if store.has(name):
                return store
        raise NotFound(f"there is no model {name[:80]!r}; the models are {', '.join(self.names())}", "model")

    def card(self, reference: str) -> Card:
        name, pinned, version = reference.partition("@")
        store = self.store_of(name)
        return store.card(name, version if pinned else store.current(name))

    def cards(self) -> list[Card]:
        """The current version of each name. One that cannot be read is logged and left out."""
        cards = []
        for name in self.names():
            try:
                cards.append(self.card(name))
            except AmortixError as error:
                log.error("cannot serve %s: %s", name, error)
        return cards

    def weights(self, card: Card) -> Weights:
        return self.store_of(card.name).weights(card.name, card.version)

    def load(self, card: Card, device: str) -> Model:
        return load_model(card, self.weights(card), device)


class Catalog:
    """Loads models when they are first asked for, and follows new versions. The disk is read off the event loop."""

    def __init__(self, registry: ModelRegistry, engine: Engine, load: Loader) -> None:
        self.registry = registry
        self._engine = engine
        self._build = load
        self.loaded: OrderedDict[str, Model] = OrderedDict()
        # What cannot be served, by name or name@version: why, and when it is worth another try.
        self.broken: dict[str, tuple[str, float]] = {}
        self._current: dict[str, tuple[str, float]] = {}
        self._compared: dict[str, float] = {}  # Until when a loaded model is taken to be the one on the disk.
        self._underway: dict[tuple[str, str], asyncio.Task[Any]] = {}

    async def model(self, reference: str) -> Model:
        if "@" not in reference:
            current, until = self._current.get(reference, ("", 0.0))
            reference = current if time.monotonic() < until else await self._shared(self._resolve, reference)
        # A local caller's thread has no event loop, and has asked for the card anyway.
        if reference in self.loaded and time.monotonic() > self._compared.get(reference, 0) and not OWN_THREAD.get():
            self._compared[reference] = time.monotonic() + CURRENT_SECONDS
            with suppress(AmortixError):
                await self.card(reference)
        return self.ready(reference) or await self._shared(self._load, reference)

    def ready(self, reference: str) -> Model | None:
        """The model `name@version`, if it is loaded. Any thread may ask."""
        try:
            self.loaded.move_to_end(reference)
            return self.loaded[reference]
        except KeyError:
            return None

    async def card(self, reference: str) -> Card:
        """A model may have been deleted, and another given its name and version. The old one is then dropped."""
        card = await asyncio.to_thread(self.registry.card, reference)
        if (old := self.loaded.get(card.reference)) and old.card != card:
            del self.loaded[card.reference]
            self._engine.cache.shrink(0)
        return card

    async def cards(self) -> list[Card]:
        return [card for card in await asyncio.to_thread(self.registry.cards) if card.reference not in self.broken]

    async def warm_up(self) -> None:
        for name in (await asyncio.to_thread(self.registry.names))[:MOST_LOADED]:
            with suppress(BadModel, NotFound):  # Reported where it was found.
                model = await self.model(name)
                try:
                    with self._blaming(model.reference):
                        await asyncio.wrap_future(self._engine.call(partial(warm_up, model)))
                except Unavailable as error:
                    log.warning("%s is not warm: %s", name, error)

    async def review(self) -> None:
        """Try what is broken again, so that a repair or a removal clears the report with no request."""
        for reference in list(self.broken):
            with suppress(AmortixError):
                await self.model(reference)

    async def _shared(self, work: Callable[[str], Coroutine[Any, Any, T]], reference: str) -> T:
        """Callers that want the same thing wait for one attempt, which goes on if some of them leave."""
        problem, until = self.broken.get(reference, ("", 0.0))
        if time.monotonic() < until:
            raise BadModel(problem, "model")
        if (task := self._underway.get(key := (work.__name__, reference))) is None:
            task = self._underway[key] = asyncio.create_task(work(reference))
            task.add_done_callback(lambda done: (self._underway.pop(key), done.cancelled() or done.exception()))
        result: T = await asyncio.shield(task)
        return result

    async def _resolve(self, name: str) -> str:
        with self._blaming(name):
            version = await asyncio.to_thread(lambda: self.registry.store_of(name).current(name))
        self._current[name] = f"{name}@{version}", time.monotonic() + CURRENT_SECONDS
        return f"{name}@{version}"

    async def _load(self, reference: str) -> Model:
        with self._blaming(reference):
            card = await self.card(reference)
            weights = await asyncio.to_thread(self.registry.weights, card)
            model = await asyncio.wrap_future(self._engine.call(partial(self._build, card, weights)))
            if reference in self.broken:  # It may be one that loads well, and then fails to answer.
                await asyncio.wrap_future(self._engine.call(partial(warm_up, model)))
        self.loaded[reference] = model
        if len(self.loaded) > MOST_LOADED:
            self.loaded.popitem(last=False)
        return model

    @contextmanager
    def _blaming(self, reference: str) -> Iterator[None]:
        """Whatever goes wrong with one model's files is that model's fault, and is remembered for a while."""
        try:
            yield
        except (NotFound, Unavailable):
            self.broken.pop(reference, None)
            raise
        except Exception as error:
            known = isinstance(error, AmortixError)
            problem = str(error) if known else f"{reference[:80]} cannot be loaded ({type(error).__name__})"
            if reference not in self.broken:
                log.error("cannot serve %s: %s", reference[:80], problem, exc_info=not known)
            self.broken[reference] = problem, time.monotonic() + BROKEN_SECONDS
            self.loaded.pop(reference, None)
            raise BadModel(problem, "model") from error
        self.broken.pop(reference, None)
