"""Stored contexts in Redis, where every replica finds them."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import numpy as np
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from amortix.spec.errors import InvalidInput, Unavailable
from amortix.spec.priors import LatentPrior
from amortix.spec.wire import Belief
from amortix_model.encoding.context import Beliefs, Context, Places
from amortix_service.engine.contexts import Stored
from amortix_service.engine.dependencies import Dependency

FORMAT_VERSION = 3
TIMEOUT_SECONDS = 2.0
CONNECTIONS = 32
_ID = re.compile(r"[0-9a-f]{32}")

# Each owner has an index of ids by age and a hash of their sizes, which bound what they keep without an
# eviction policy: that would evict jobs too. KEYS: index, sizes, context. ARGV: prefix, id, and for a put
# the content, size, milliseconds and room.
_DROP = """
local function drop(id)
    redis.call('HINCRBY', KEYS[2], 'total', 0 - (redis.call('HGET', KEYS[2], id) or 0))
    redis.call('HDEL', KEYS[2], id)
    redis.call('ZREM', KEYS[1], id)
end
"""
_PUT = """
redis.call('SET', KEYS[3], ARGV[3], 'PX', ARGV[5])
drop(ARGV[2])
local now = redis.call('TIME')
redis.call('ZADD', KEYS[1], now[1] .. string.format('%06d', now[2]), ARGV[2])
redis.call('HSET', KEYS[2], ARGV[2], ARGV[4])
redis.call('HINCRBY', KEYS[2], 'total', ARGV[4])
while tonumber(redis.call('HGET', KEYS[2], 'total')) > tonumber(ARGV[6]) do
    local oldest = redis.call('ZRANGE', KEYS[1], 0, 0)[1]
    if oldest == ARGV[2] then break end
    redis.call('DEL', ARGV[1] .. oldest)
    drop(oldest)
end
for i = 1, 2 do
    if redis.call('PTTL', KEYS[i]) < tonumber(ARGV[5]) then redis.call('PEXPIRE', KEYS[i], ARGV[5]) end
end
"""
_DELETE = """
local found = redis.call('DEL', KEYS[3])
if found == 1 then drop(ARGV[2]) end
return found
"""


class _Record(msgspec.Struct):
    format_version: int
    model: str
    vocabulary: str
    arrays: list[tuple[list[int], bytes]]  # points, known, features and any domain, as little-endian float64
    priors: dict[int, Belief]
    stated: frozenset[int]
    inputs: int
    missing: int
    failed: Places
    loose: bytes
    arrival: bytes = b""


class RedisContexts:
    """When an owner's `max_bytes` are full, their oldest go first."""

    def __init__(self, url: str, seconds: float, max_bytes: int) -> None:
        # One more try, because a connection from before a restart fails once.
        again = Retry(NoBackoff(), 1, (exceptions.ConnectionError,))
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=CONNECTIONS, retry=again)
        except ValueError:
            raise InvalidInput("this is no Redis address; use one such as redis://127.0.0.1:6379/0", "redis") from None
        self._redis = Redis.from_pool(pool)
        self._limits = (math.ceil(1000 * seconds), max_bytes)
        self._put, self._delete = (self._redis.register_script(_DROP + script) for script in (_PUT, _DELETE))
        self._trying = False
        advice = "try again shortly, or send the tokens as `context` with each request"
        self.dependency = Dependency("Redis", False, advice, lambda: self._ask(self._redis.ping), self._redis.aclose)

    async def put(self, stored: Stored) -> None:
        await self._run(self._put, stored.id, stored.owner, _pack(stored), stored.size, *self._limits)

    async def get(self, context_id: str, owner: str) -> Stored | None:
        content = _ID.fullmatch(context_id) and await self._ask(lambda: self._redis.get(_prefix(owner) + context_id))
        stored = _unpack(content, owner) if content else None
        # The id is a hash of the content, so a damaged record is never believed.
        return stored if stored and stored.id == context_id else None

    async def delete(self, context_id: str, owner: str) -> bool:
        return bool(_ID.fullmatch(context_id) and await self._run(self._delete, context_id, owner))

    async def _run(self, script: Any, context_id: str, owner: str, *arguments: bytes | int) -> Any:
        prefix = _prefix(owner)
        keys = [prefix + name for name in ("index", "sizes", context_id)]
        return await self._ask(lambda: script(keys, [prefix, context_id, *arguments]))

    async def _ask(self, command: Callable[[], Any | Awaitable[Any]]) -> Any:
        """While Redis is down, one caller at a time finds out whether it is back; the others do not wait."""
        if trial := not self.dependency.up:
            if self._trying:
                raise self.dependency.outage()
            self._trying = True
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                result = await command()
        except exceptions.OutOfMemoryError:
            raise Unavailable(f"Redis is full; {self.dependency.advice}", code="redis_full") from None
        except (exceptions.RedisError, OSError) as error:
            raise self.dependency.failed(error) from None
        finally:
            if trial:
                self._trying = False
        self.dependency.worked()
        return result


def _prefix(owner: str) -> str:
    return f"amortix:context:{{{owner or 'anyone'}}}:"


def _pack(stored: Stored) -> bytes:
    context = stored.context
    parts = (context.points, *context.beliefs.arrays)
    arrays = [(list(part.shape), part.astype("<f8").tobytes()) for part in parts]
    priors = {var: prior.to_wire("") for var, prior in context.beliefs.priors.items()}
    counts = context.stated, context.inputs, context.missing, context.failed, context.loose, context.arrival
    return msgspec.msgpack.encode(_Record(FORMAT_VERSION, stored.model, stored.vocabulary, arrays, priors, *counts))


def _unpack(content: bytes, owner: str) -> Stored | None:
    """None for what this release cannot read: the caller then sends the tokens again."""
    try:
        record = msgspec.msgpack.decode(content, type=_Record)
        points, known, *beliefs = (np.frombuffer(data, "<f8").reshape(shape) for shape, data in record.arrays)
        priors = {var: LatentPrior.from_wire(belief) for var, belief in record.priors.items()}
        counts = record.stated, record.inputs, record.missing, record.failed
        flags = np.frombuffer(record.loose, bool), np.frombuffer(record.arrival, "<i4")
        context = Context.of(points, Beliefs(known, priors, *beliefs), *counts, *flags)
    except (msgspec.MsgspecError, ValueError, TypeError, IndexError):
        return None
    return Stored(record.model, owner, context, record.vocabulary) if record.format_version == FORMAT_VERSION else None
