"""The second tier: bytes by key, in Redis or on disk. A store never raises. When it fails, it misses."""

from typing import Protocol


class Store(Protocol):
    name: str

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes) -> bool:
        """Whether it was stored."""

    async def touch(self, key: str) -> bool:
        """Restarts the key's expiry. False if it isn't there."""

    async def lock(self, key: str, seconds: float, renew: bool = False) -> bool:
        """False only if another replica is known to hold it."""

    async def locked(self, key: str) -> bool: ...

    async def unlock(self, key: str) -> None: ...

    async def healthy(self) -> bool: ...

    async def close(self) -> None: ...


class ArrayStore(Store, Protocol):
    """Holds resident arrays within a size of their own, so that they can't push the kernels out."""

    async def make_room(self, digest: str, pieces: int, size: int) -> bool:
        """Counts these arrays as just used, and evicts older ones. False if they can't fit."""
