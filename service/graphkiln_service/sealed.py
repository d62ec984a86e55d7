"""Bytes in shared memory that no process can change: how graphs and resident arrays reach the workers."""

import asyncio
import hashlib
import os

from graphkiln_service import libc
from graphkiln_service.workers.process import Attachment

_STEP = 1 << 20


class Sealed(Attachment):
    """It grows by `append` until it is sealed. The bytes lie from `start` on."""

    def __init__(self, kind: str, start: int = 0) -> None:
        self.file = libc.memfd_create(f"graphkiln-{kind}", sealable=True)
        super().__init__({"kind": kind}, fd=self.file)
        self._digest = hashlib.sha256()
        self.start = start
        self.size = 0

    @property
    def id(self) -> str:
        return self._digest.hexdigest()

    def append(self, data: bytes | memoryview) -> None:
        for offset in range(0, len(data), _STEP):
            piece = bytes(data[offset : offset + _STEP])  # a worker could change an arena between the next two lines
            self._digest.update(piece)
            self.size += os.pwrite(self.file, piece, self.start + self.size)

    async def extend(self, data: bytes | memoryview) -> None:
        """`append` for data that may be large enough to hold up other requests."""
        if len(data) > _STEP:
            await asyncio.to_thread(self.append, data)
        else:
            self.append(data)

    def seal(self) -> None:
        libc.seal(self.file)
        self.description["size"] = self.start + self.size

    def take_over(self) -> None:
        """Seals what a worker has written to the file, in place of `append`."""
        libc.seal(self.file)
        while piece := os.pread(self.file, _STEP, self.start + self.size):
            self._digest.update(piece)
            self.size += len(piece)
        self.description["size"] = self.start + self.size


class GraphFile:
    """A graph as it arrives. A small one gets its shared memory only if no cache knows it."""

    def __init__(self) -> None:
        self._small = bytearray()
        self._large: Sealed | None = None

    @property
    def id(self) -> str:
        return self._large.id if self._large else hashlib.sha256(self._small).hexdigest()

    def append(self, data: bytes | memoryview) -> None:
        if self._is_small_with(data):
            self._small += data
        else:
            self._shared().append(data)

    async def extend(self, data: bytes | memoryview) -> None:
        if self._is_small_with(data):
            self._small += data
        else:
            await self._shared().extend(data)

    def sealed(self) -> Sealed:
        """Call it once, when all has arrived."""
        shared = self._shared()
        shared.seal()
        return shared

    def _is_small_with(self, data: bytes | memoryview) -> bool:
        return not self._large and len(self._small) + len(data) <= _STEP

    def _shared(self) -> Sealed:
        if self._large is None:
            self._large = Sealed("graph")
            self._large.append(memoryview(self._small))
            self._small = bytearray()
        return self._large
