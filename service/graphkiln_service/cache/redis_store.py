"""Redis, behind a circuit breaker: one command waits out a hang, and the rest miss at once until it answers again."""

import asyncio
import logging
import time
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from graphkiln_service.cache.keys import ARRAY_INDEX, PROBE, array_pieces

log = logging.getLogger("graphkiln")

_CONNECTIONS = 32
_PROBE_PAUSE = 0.25
_MOST_PIECES = 1 << 16  # the index isn't signed
_FAILED = object()


class RedisStore:
    name = "redis"

    def __init__(self, url: str, timeout: float, ttl: int, array_bytes: int) -> None:
        # The one retry is for a pooled connection that Redis has closed meanwhile.
        retry = Retry(NoBackoff(), 1, (RedisConnectionError,))
        pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS, timeout=None, retry=retry)
        self._redis = Redis.from_pool(pool)
        self._timeout = timeout
        self._ttl = ttl
        self._array_bytes = array_bytes
        self._reachable = True
        self._recovery: asyncio.Task[None] | None = None  # runs for as long as the cache is degraded

    async def get(self, key: str) -> bytes | None:
        value = await self._command("GET", key)
        return value if isinstance(value, bytes) else None

    async def put(self, key: str, value: bytes) -> bool:
        return await self._command("SET", key, value, "EX", self._ttl) is True

    async def touch(self, key: str) -> bool:
        return await self._command("EXPIRE", key, self._ttl) is True

    async def lock(self, key: str, seconds: float, renew: bool = False) -> bool:
        return await self._command("SET", key, b"", "PX", int(seconds * 1000), *(() if renew else ("NX",))) is not None

    async def locked(self, key: str) -> bool:
        left = await self._command("PTTL", key)
        return isinstance(left, int) and left > 0

    async def unlock(self, key: str) -> None:
        await self._command("DEL", key)

    async def make_room(self, digest: str, pieces: int, size: int) -> bool:
        # Redis evicts without regard to kind, so arrays may have at most half of its memory.
        info = await self._command("INFO", "memory")
        maxmemory = info.get("maxmemory") if isinstance(info, dict) else None
        room = min(self._array_bytes, maxmemory // 2) if maxmemory else self._array_bytes
        if size > room:
            return False
        # Each command has one key, as Redis Cluster requires. Replicas that race evict a little more or less.
        await self._command("ZADD", ARRAY_INDEX, time.time(), f"{size} {pieces} {digest}")
        await self.touch(ARRAY_INDEX)
        newest_first = await self._command("ZREVRANGE", ARRAY_INDEX, 0, -1)
        if not isinstance(newest_first, list):
            return False
        for member in newest_first:
            match member.decode(errors="replace").split():
                case [taken, count, old] if taken.isdecimal() and count.isdecimal():
                    room -= int(taken)
                    if room >= 0:
                        continue
                    await self._command("UNLINK", *array_pieces(old, min(int(count), _MOST_PIECES)))
            await self._command("ZREM", ARRAY_INDEX, member)
        return True

    async def healthy(self) -> bool:
        if self._recovery is None:
            await self._command("SET", PROBE, b"", "EX", 10)
        return self._recovery is None

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        await self._redis.aclose()

    async def _command(self, *words: object) -> Any:
        return await self._send(*words) if self._reachable else _FAILED

    async def _send(self, *words: object) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                reply = await self._redis.execute_command(*words)  # type: ignore[no-untyped-call]
        except ResponseError as error:  # full or read-only: what it holds can still be read
            self._reachable = True
            if not str(error).startswith("WRONGTYPE") and words[0] != "INFO":
                self._degrade(error)
        except (RedisError, OSError) as error:
            self._reachable = False
            self._degrade(error)
        else:
            self._reachable = True
            return reply
        return _FAILED

    def _degrade(self, error: Exception) -> None:
        if self._recovery is None:
            log.warning("the cache is degraded: Redis failed with %r", error)
            self._recovery = asyncio.create_task(self._recover())

    async def _recover(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_PAUSE)
            if await self._send("SET", PROBE, b"", "EX", 10) is True:
                break
        log.info("Redis works again")
        self._recovery = None
