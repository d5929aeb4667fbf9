"""Stored contexts: the tokens behind a `context_id`."""

from __future__ import annotations

import hashlib
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

from amortix_model.context import Context

# What an entry's small objects take, beside its arrays.
ENTRY_BYTES = 1024


@dataclass(frozen=True, slots=True)
class Stored:
    model: str  # name@version
    owner: str
    context: Context

    @property
    def id(self) -> str:
        context = self.context
        identity = repr((self.model, self.owner, context.missing, context.inputs, sorted(context.stated)))
        return hashlib.sha256(identity.encode() + context.key).hexdigest()[:32]


class ContextStore(Protocol):
    """A context lasts for a fixed time after it was last stored. Only its owner can see or delete it."""

    async def put(self, stored: Stored) -> None: ...

    async def get(self, context_id: str, owner: str) -> Stored | None: ...

    async def delete(self, context_id: str, owner: str) -> bool: ...


class MemoryContexts:
    """When it is full, the oldest go first; their owners send them again."""

    def __init__(self, seconds: float, max_bytes: int) -> None:
        self._seconds, self._max_bytes, self._bytes = seconds, max_bytes, 0
        self._entries: OrderedDict[str, tuple[Stored, float]] = OrderedDict()

    async def put(self, stored: Stored) -> None:
        now, context_id = time.monotonic(), stored.id
        self._drop(context_id)
        self._entries[context_id] = stored, now + self._seconds
        self._bytes += _size(stored)
        for _ in range(len(self._entries) - 1):
            oldest, (_, expiry) = next(iter(self._entries.items()))
            if expiry > now and self._bytes <= self._max_bytes:
                break
            self._drop(oldest)

    async def get(self, context_id: str, owner: str) -> Stored | None:
        stored, expiry = self._entries.get(context_id, (None, 0.0))
        return stored if stored and stored.owner == owner and expiry > time.monotonic() else None

    async def delete(self, context_id: str, owner: str) -> bool:
        found = await self.get(context_id, owner) is not None
        if found:
            self._drop(context_id)
        return found

    def _drop(self, context_id: str) -> None:
        if entry := self._entries.pop(context_id, None):
            self._bytes -= _size(entry[0])


def _size(stored: Stored) -> int:
    return stored.context.points.nbytes + ENTRY_BYTES
