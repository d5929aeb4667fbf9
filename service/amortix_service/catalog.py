"""The models that a server offers: the shipped ones and the operator's own."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import OrderedDict
from functools import partial
from pathlib import Path

from amortix.cards import Card
from amortix.errors import AmortixError, NotFound
from amortix_model.inference.model import Model
from amortix_model.inference.warm_up import warm_up
from amortix_model.loading import load_model
from amortix_model.store import SHIPPED_FOLDER, Store
from amortix_service.engine import Engine

# How long a name's current version is remembered before the store is read again.
CURRENT_SECONDS = 1.0
MOST_LOADED = 32

log = logging.getLogger(__name__)


class Shelf:
    """Finds cards by reference, in the operator's folder first."""

    def __init__(self, folder: Path) -> None:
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

    def load(self, card: Card, device: str) -> Model:
        return load_model(card, self.store_of(card.name).weights(card.name, card.version), device)


class Catalog:
    """Loads models on the engine's thread when they are first asked for, and follows new versions."""

    def __init__(self, shelf: Shelf, engine: Engine, device: str) -> None:
        self.shelf, self._engine, self._device = shelf, engine, device
        self._loaded: OrderedDict[str, Model] = OrderedDict()
        self._current: dict[str, tuple[str, float]] = {}

    async def model(self, reference: str) -> Model:
        if "@" not in reference:
            reference = self._resolve(reference)
        if model := self._loaded.get(reference):
            return model
        return await asyncio.wrap_future(self._engine.call(lambda: self._load(reference)))

    async def warm_up(self) -> None:
        for card in self.shelf.cards()[:MOST_LOADED]:
            try:
                model = await self.model(card.reference)
                await asyncio.wrap_future(self._engine.call(partial(warm_up, model)))
            except AmortixError as error:
                log.error("cannot serve %s: %s", card.name, error)

    def _resolve(self, name: str) -> str:
        reference, until = self._current.get(name, ("", 0.0))
        if (now := time.monotonic()) > until:
            reference = f"{name}@{self.shelf.store_of(name).current(name)}"
            self._current[name] = reference, now + CURRENT_SECONDS
        return reference

    def _load(self, reference: str) -> Model:
        if reference not in self._loaded:
            self._loaded[reference] = self.shelf.load(self.shelf.card(reference), self._device)
            if len(self._loaded) > MOST_LOADED:
                self._loaded.popitem(last=False)
        return self._loaded[reference]
