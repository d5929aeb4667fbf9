"""Stored contexts: the tokens behind a `context_id`."""

from __future__ import annotations

import hashlib
import threading
import time
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

import msgspec

from amortix_model.encoding.context import Context
from amortix_model.inference.model import Model

# What an entry's small objects take, beside its arrays.
ENTRY_BYTES, PLACE_BYTES = 1024, 200

_vocabularies: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def vocabulary(model: Model) -> str:
    """Stands for what a context's numbers mean. A context can outlive its model's folder, and a name be reused."""
    if model not in _vocabularies:
        meaning = msgspec.json.encode([model.card.variables, model.card.limits])
        _vocabularies[model] = hashlib.sha256(meaning).hexdigest()[:16]
    return _vocabularies[model]


@dataclass(frozen=True, slots=True)
class Stored:
    model: str  # name@version
    owner: str
    context: Context
    vocabulary: str

    @property
    def size(self) -> int:
        context = self.context
        arrays = context.points, context.is_loose, *context.beliefs.arrays
        others = context.beliefs.shaped_bytes + PLACE_BYTES * len(context.failed) + len(context.arrival)
        return ENTRY_BYTES + sum(array.nbytes for array in arrays) + others

    @property
    def id(self) -> str:
        context = self.context
        identity = (self.model, self.owner, self.vocabulary, context.missing, context.inputs, sorted(context.stated))
        return hashlib.sha256(repr((*identity, *context.failed)).encode() + context.key + context.loose).hexdigest()[
            :32
        ]


class ContextStore(Protocol):
    """A context lasts for a fixed time after it was last stored. Only its owner can see or delete it."""

    async def put(self, stored: Stored) -> None: ...

    async def get(self, context_id: str, owner: str) -> Stored | None: ...

    async def delete(self, context_id: str, owner: str) -> bool: ...


class MemoryContexts:
    """When an owner's `max_bytes` are full, their oldest go first; the SDK sends them again."""

    def __init__(self, seconds: float, max_bytes: int) -> None:
        self._seconds = seconds
        self._max_bytes = max_bytes
        self._entries: dict[str, OrderedDict[str, tuple[Stored, float]]] = defaultdict(OrderedDict)
        self._bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    async def put(self, stored: Stored) -> None:
        now = time.monotonic()
        context_id = stored.id
        owner = stored.owner
        with self._lock:
            self._drop(context_id, owner)
            entries = self._entries[owner]
            entries[context_id] = stored, now + self._seconds
            self._bytes[owner] += stored.size
            for _ in range(len(entries) - 1):
                oldest, (_, expiry) = next(iter(entries.items()))
                if expiry > now and self._bytes[owner] <= self._max_bytes:
                    break
                self._drop(oldest, owner)

    async def get(self, context_id: str, owner: str) -> Stored | None:
        stored, expiry = self._entries[owner].get(context_id, (None, 0.0))
        return stored if expiry > time.monotonic() else None

    async def delete(self, context_id: str, owner: str) -> bool:
        found = await self.get(context_id, owner) is not None
        with self._lock:
            self._drop(context_id, owner)
        return found

    def _drop(self, context_id: str, owner: str) -> None:
        if entry := self._entries[owner].pop(context_id, None):
            self._bytes[owner] -= entry[0].size
