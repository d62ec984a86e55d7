"""Redis as a store. Every command stays within one hash slot, as Redis Cluster requires."""

import time

from graphkiln_service.cache.keys import ARRAY_INDEX, array_pieces
from graphkiln_service.cache.redis_link import RedisLink

_MOST_PIECES = 1 << 16  # the index isn't signed


class RedisStore:
    name = "redis"

    def __init__(self, url: str, timeout: float, ttl: int, array_bytes: int) -> None:
        self._link = RedisLink(url, timeout)
        self._command = self._link.command
        self._ttl = ttl
        self._array_bytes = array_bytes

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
        # Replicas that race evict a little more or less.
        await self._command("ZADD", ARRAY_INDEX, time.time(), f"{size} {pieces} {digest}")
        await self.touch(ARRAY_INDEX)
        newest_first = await self._command("ZREVRANGE", ARRAY_INDEX, 0, -1)
        if not isinstance(newest_first, list):
            return False
        for member in newest_first:
            match member.decode(errors="replace").split():
                case [taken, count, old] if taken.isdecimal() and count.isdecimal() and int(count):
                    room -= int(taken)
                    if room >= 0:
                        continue
                    await self._command("UNLINK", *array_pieces(old, min(int(count), _MOST_PIECES)))
            await self._command("ZREM", ARRAY_INDEX, member)
        return True

    async def healthy(self) -> bool:
        return await self._link.healthy()

    async def close(self) -> None:
        await self._link.close()
