"""The C library calls that Python doesn't offer, or offers only with the GIL held or a descriptor kept open."""

import ctypes
import os
from ctypes import c_int, c_long, c_size_t, c_ulong, c_void_p

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
_libc.mmap.restype = c_long
_libc.munmap.argtypes = [c_void_p, c_size_t]
_libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
_libc.prctl.argtypes = [c_int, c_ulong, c_ulong, c_ulong, c_ulong]

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mmap(fd: int, size: int, protection: int, flags: int) -> int:
    return _checked(_libc.mmap(None, size, protection, flags, fd, 0))


def munmap(address: int, size: int) -> None:
    _checked(_libc.munmap(address, size))


def madvise(address: int, size: int, advice: int) -> None:
    _checked(_libc.madvise(address, size, advice))


def signal_on_parent_death(number: int) -> None:
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0))


def keep_freed_memory(up_to: int) -> None:
    """Has malloc serve everything from one heap that stays mapped, so that a second run pays no page faults."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_ARENA_MAX, 1)
    _libc.mallopt(_M_TRIM_THRESHOLD, up_to)
