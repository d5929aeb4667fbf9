"""Encoded contexts, kept on the device up to a number of bytes. Losing one costs one encode."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Sequence

from amortix_model.encoding.context import Context
from amortix_model.inference import beliefs
from amortix_model.inference.model import Coming, Encoded, Model

# What an entry's small objects take, beside its arrays.
ENTRY_BYTES = 2048
SUSPECT_BYTES = 200
# Most contexts that come with their question never come again. Until they do, they get only this share of the room,
# as in 2Q (Johnson and Shasha 1994): they then push out no others, and reuse their memory, which a new server would
# otherwise spend its first thousands of requests faulting in.
PASSING_SHARE = 1 / 16

Key = tuple[str, bytes]


class EncodedCache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self.hits = self.misses = self.evictions = 0
        self.fits: Counter[tuple[str, bool]] = Counter()  # by model name and verdict
        self._entries: OrderedDict[Key, Encoded] = OrderedDict()
        # The sizes of the entries that were used once, and the hashes of the keys of those that were dropped.
        self._passing: OrderedDict[Key, int] = OrderedDict()
        self._passing_bytes = 0
        self._passed: OrderedDict[int, None] = OrderedDict()
        self._lock = threading.Lock()

    def holds(self, model: Model, context: Context) -> bool:
        return (model.reference, context.key) in self._entries

    def encode(self, model: Model, contexts: Sequence[Context], coming: Coming = None) -> list[Encoded]:
        """Those that are not here are encoded together, each once, and with the points that are `coming`."""
        found: dict[bytes, Encoded] = {}
        new: dict[bytes, Context] = {}
        with self._lock:
            for context in contexts:
                if entry := self._entries.get(key := (model.reference, context.key)):
                    self._entries.move_to_end(key)
                    self._passing_bytes -= self._passing.pop(key, 0)
                    found[context.key] = entry
                else:
                    new[context.key] = context
        entries = list(map(model.guard, beliefs.encode(model, list(new.values()), coming)))
        with self._lock:
            while self._passing_bytes > PASSING_SHARE * self.max_bytes and entries:
                self._passed[hash(key := next(iter(self._passing)))] = None
                self._drop(key)
            while len(self._passed) > self.max_bytes // ENTRY_BYTES:
                self._passed.popitem(last=False)
            for entry in entries:
                key = (model.reference, entry.context.key)
                # Another thread may have encoded it meanwhile.
                found[entry.context.key] = kept = self._entries.setdefault(key, entry)
                if kept is entry:
                    self.bytes += (size := _size(entry))
                    if coming and entry.context.key in coming and hash(key) not in self._passed:
                        self._passing[key] = size
                        self._passing_bytes += size
                    self.fits[model.card.name, entry.fit.ok] += 1
            self.hits += len(contexts) - len(new)
            self.misses += len(new)
        self.shrink(self.max_bytes)
        return [found[context.key] for context in contexts]

    def shrink(self, to_bytes: int) -> None:
        with self._lock:
            while self.bytes > to_bytes:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: Key) -> None:
        self.bytes -= _size(self._entries.pop(key))
        self._passing_bytes -= self._passing.pop(key, 0)
        self.evictions += 1


def _size(entry: Encoded) -> int:
    tables = entry.reweighted.posterior.warps if entry.reweighted else ()
    priors = entry.context.beliefs.shaped_bytes + sum(table.nbytes for table in tables)
    suspects = SUSPECT_BYTES * sum(len(misfit.observations) for misfit in entry.fit.misfits)
    foreseen = sum(len(points) + raw.nbytes for points, raw in entry.foreseen.items())
    return entry.memory.size + foreseen + entry.context.points.nbytes + priors + suspects + ENTRY_BYTES
