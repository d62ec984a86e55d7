"""One worker process, as the HTTP process sees it."""

import array
import asyncio
import contextlib
import itertools
import logging
import mmap
import os
import signal
import socket
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphkiln_service.errors import ServiceError, internal
from graphkiln_service.workers import frames
from graphkiln_service.workers.frames import Message
from graphkiln_service.workers.launching import launch

log = logging.getLogger("graphkiln")

_START_TIMEOUT = 120
_MEMORY_POLL = 0.02
_MOST_ATTACHED = 256
_LARGEST_REPLY = 1 << 30

_keys = itertools.count()


@dataclass(frozen=True)
class Kind:
    name: str  # also the module in this package that it runs
    config: Message  # never a secret
    retire_bytes: int  # a worker that keeps more than this between jobs is replaced
    memory_bytes: int | None = None  # a job that takes more is ended


@dataclass(frozen=True)
class Brake:
    """A way to end a job that keeps the worker, and with it the kernels and arrays of every other caller."""

    pull: Callable[[], None]
    grace: float  # seconds until a worker that runs on is killed after all


class Undelivered(Exception):
    """The worker had died before it read the job, so another one can take it."""


class Attachment:
    """What a worker keeps from job to job: an arena, a sealed file or a kernel. It lets go when this object dies."""

    def __init__(self, description: Message, blob: bytes = b"", fd: int | None = None) -> None:
        self.key = next(_keys)
        self.description = description
        self.blob = blob
        self.fd = fd
        self.holders: weakref.WeakSet[Worker] = weakref.WeakSet()
        self.soon = _scheduler(asyncio.get_running_loop())
        weakref.finalize(self, self.soon, _detach, self.key, fd, self.holders).atexit = False


def _scheduler(loop: asyncio.AbstractEventLoop) -> Callable[..., None]:
    """For finalizers, which run in any thread and at any point."""

    def soon(callback: Callable[..., None], *args: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(callback, *args)

    return soon


def _detach(key: int, fd: int | None, holders: "weakref.WeakSet[Worker]") -> None:
    if fd is not None:
        os.close(fd)
    for worker in holders:
        worker.detach(key)


class Worker:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._loop = asyncio.get_running_loop()
        self._socket, self._process = launch(kind.name)
        self._socket.setblocking(False)
        self._statm = os.open(f"/proc/{self._process.pid}/statm", os.O_RDONLY)  # read after most runs
        self._loop.add_reader(self._socket.fileno(), self._read)
        self._received = bytearray()
        self._unsent = memoryview(b"")
        self._reply: asyncio.Future[tuple[Message, bytes]] | None = None
        self._overdue: ServiceError | None = None  # what the job ends with, whatever the worker replies
        self._attached: OrderedDict[int, None] = OrderedDict()
        self._stale: list[int] = []
        self._memory_timer: asyncio.TimerHandle | None = None
        self._stopped = asyncio.Event()
        self.alive = True
        self.cached_bytes = 0  # what it says that it keeps on purpose, which is no reason to replace it

    async def start(self) -> Message:
        return (await self.call(self._kind.config, timeout=_START_TIMEOUT))[0]

    async def call(
        self,
        job: Message,
        blob: bytes = b"",
        *,
        timeout: float,
        spent: float = 0,
        using: Sequence[Attachment] = (),
        files: Sequence[int] = (),
        brake: Brake | None = None,
    ) -> tuple[Message, bytes]:
        """Runs one job. A deadline or a cancellation pulls the brake, or kills the worker if there is none.

        The worker keeps what it is `using`, and gets the descriptors in `files` for this job alone.
        """
        if not self.alive:
            raise Undelivered
        reply: asyncio.Future[tuple[Message, bytes]] = self._loop.create_future()
        self._reply = reply
        self._timer = self._loop.call_later(timeout - spent, self._interrupt, brake, timeout)
        self._watch_memory()
        try:
            self._send_job(job, blob, using, files)
            await asyncio.wait([reply])  # unlike `await reply`, this leaves it pending on a cancellation
            message, blob = reply.result()
            return (message | {"error": self._overdue.to_message()} if self._overdue else message), blob
        except asyncio.CancelledError:
            if not (reply.done() or self._overdue):
                self._interrupt(brake, timeout)
            await asyncio.wait([reply])
            reply.exception()  # nobody is left to tell
            raise
        finally:
            if not reply.done():
                self.stop()
            self._timer.cancel()
            if self._memory_timer:
                self._memory_timer.cancel()
            self._reply = self._overdue = None
            del reply  # it may hold the exception, whose traceback holds this frame
            self._send_stale()

    def detach(self, key: int) -> None:
        if key in self._attached:
            del self._attached[key]
            self._stale.append(key)
            self._send_stale()

    def private_bytes(self) -> int:
        resident, shared = os.pread(self._statm, 256, 0).split()[1:3]
        return (int(resident) - int(shared)) * mmap.PAGESIZE

    def stop(self, error: Exception | None = None) -> None:
        if error and self._reply and not self._reply.done():
            self._reply.set_exception(error)
        if self.alive:
            self.alive = False
            self._process.kill()
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            os.close(self._statm)
            self._unsent = memoryview(b"")
            self._stopped.set()

    async def ended(self) -> None:
        """Waits until the process is gone, and tells the job that it was running why."""
        await self._stopped.wait()
        status = await asyncio.to_thread(self._process.wait)
        if status != -signal.SIGKILL:
            log.error("%s worker %d ended with status %d", self._kind.name, self._process.pid, status)
        killed = status in (-signal.SIGKILL, -signal.SIGTERM)
        self.stop(ServiceError("unavailable", "the worker was killed; try again") if killed else internal())

    def _send_job(self, job: Message, blob: bytes, using: Sequence[Attachment], files: Sequence[int]) -> None:
        new = []
        for attachment in using:
            if attachment.key not in self._attached:
                self._attached[attachment.key] = None
                attachment.holders.add(self)
                new.append(attachment)
            self._attached.move_to_end(attachment.key)
        while len(self._attached) > _MOST_ATTACHED:
            self._stale.append(self._attached.popitem(last=False)[0])
        if new:
            job = job | {"attach": [a.description | {"key": a.key, "blob": len(a.blob)} for a in new]}
            blob = b"".join([*(a.blob for a in new), blob])
        self._send(frames.pack(job, blob), [*(a.fd for a in new if a.fd is not None), *files])

    def _send_stale(self) -> None:
        # Never during a job: unread bytes at the worker's death are how an undelivered job is told from a crash.
        if self._stale and self.alive and self._reply is None:
            stale, self._stale = self._stale, []
            self._send(frames.pack({"detach": stale}), [])

    def _send(self, frame: bytes, fds: list[int]) -> None:
        if self._unsent:  # only a worker that has stopped reading can leave the last frame unsent
            self.stop(Undelivered())
            return
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        try:
            sent = self._socket.sendmsg([frame], rights)
        except OSError:
            self.stop(Undelivered())
            return
        if sent < len(frame):
            self._unsent = memoryview(frame)[sent:]
            self._loop.add_writer(self._socket.fileno(), self._write)

    def _write(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except OSError:
            self.stop(Undelivered())
            return
        if not self._unsent:
            self._unsent = memoryview(b"")
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        try:
            data = self._socket.recv(frames.READ_SIZE)
            self._received += data
            frame = frames.take(self._received)
        except BlockingIOError:
            return
        except ConnectionResetError:  # it closed its end with bytes unread
            self.stop(Undelivered())
            return
        except (ValueError, RecursionError):
            self.stop(internal())
            return
        if not data or self._reply is None or len(self._received) > _LARGEST_REPLY:
            self.stop()
        elif frame and not self._reply.done():
            self.cached_bytes = frame[0].get("cached_bytes", 0)
            self._reply.set_result(frame)

    def _interrupt(self, brake: Brake | None, timeout: float) -> None:
        what, setting = ("the compile", "COMPILE") if self._kind.name == "compile" else ("the run", "EXECUTE")
        detail = (
            f"{what} was stopped at its deadline of {timeout:g} s; GRAPHKILN_{setting}_TIMEOUT is the server's limit"
        )
        self._overdue = ServiceError("timeout", detail)
        self._timer.cancel()
        if brake:
            brake.pull()
            self._timer = self._loop.call_later(brake.grace, self._give_up)
        else:
            self.stop(self._overdue)

    def _give_up(self) -> None:
        log.warning("%s worker %d did not stop its job, and is killed", self._kind.name, self._process.pid)
        self.stop(self._overdue)

    def _watch_memory(self) -> None:
        if self._kind.memory_bytes is not None:
            self._memory_timer = self._loop.call_later(_MEMORY_POLL, self._check_memory, self._kind.memory_bytes)

    def _check_memory(self, limit: int) -> None:
        # Watched from here because LLVM aborts when malloc fails, which would look like any other crash.
        if self.alive and self.private_bytes() > limit:
            self.stop(
                ServiceError(
                    "memory-limit",
                    f"the compile needs more than its {limit:d} bytes of memory (GRAPHKILN_COMPILE_MEMORY_BYTES)",
                )
            )
        else:
            self._watch_memory()


def checked(reply: Message) -> Message:
    """Raises the error that a worker's reply carries, if any."""
    if "bug" in reply:
        log.error("a worker failed:\n%s", reply["bug"])
        raise internal()
    if "error" in reply:
        raise ServiceError(**reply["error"])
    return reply
