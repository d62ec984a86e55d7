"""The first tier: this process's memory."""

import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


@dataclass(slots=True)
class _Entry(Generic[V]):
    value: V
    size: int
    used: float


class Recent(Generic[K, V]):
    """Drops what was used longest ago when it is over its size, and what hasn't been used for `ttl` seconds.

    The newest entry stays even if it alone is too large, so that what was just made can be used.
    """

    def __init__(self, capacity: int, ttl: float) -> None:
        self._capacity = capacity
        self._ttl = ttl
        self._entries: OrderedDict[K, _Entry[V]] = OrderedDict()
        self._size = 0

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        now = time.monotonic()
        if now - entry.used > self._ttl:
            self._drop(key)
            return None
        entry.used = now
        self._entries.move_to_end(key)
        return entry.value

    def put(self, key: K, value: V, size: int) -> None:
        if key in self._entries:
            self._drop(key)
        now = time.monotonic()
        self._entries[key] = _Entry(value, size, now)
        self._size += size
        while len(self._entries) > 1:
            oldest, entry = next(iter(self._entries.items()))
            if self._size <= self._capacity and now - entry.used <= self._ttl:
                break
            self._drop(oldest)

    def _drop(self, key: K) -> None:
        self._size -= self._entries.pop(key).size
