"""The second wall around a kernel: a process that can compute, and talk to the server, and nothing else."""

import errno
import os
import resource

from graphkiln_service.workers.child import limit
from graphkiln_service.workers.frames import MAX_FDS

_ALLOWED = (
    *("brk", "mmap", "mprotect", "mremap", "munmap", "madvise", "close"),
    *("futex", "sched_yield", "sched_getaffinity", "getcpu", "nanosleep", "clock_nanosleep", "restart_syscall"),
    *("clock_gettime", "gettimeofday", "getrandom", "getpid", "gettid"),
    *("rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "exit", "exit_group"),
)
_STDERR = 2


def enter(channel: int, memory: int) -> str | None:
    """Confines every thread of this process for good. Returns why there is no seccomp filter, if there is none."""
    limit(resource.RLIMIT_DATA, memory)
    problem = None
    try:
        # Importing it looks for libseccomp by running a program, so the limit on processes comes later.
        import pyseccomp as seccomp
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        problem = f"libseccomp is not usable: {error}"
    limit(resource.RLIMIT_NOFILE, 2 * MAX_FDS + channel)
    limit(resource.RLIMIT_NPROC, 0)
    if problem:
        return problem
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _ALLOWED:
        rules.add_rule(seccomp.ALLOW, name)
    for name, first in (("recvmsg", channel), ("sendto", channel), ("write", _STDERR), ("tgkill", os.getpid())):
        rules.add_rule(seccomp.ALLOW, name, seccomp.Arg(0, seccomp.EQ, first))
    try:
        rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)
        rules.load()
    except OSError as error:
        return f"the kernel refused the filter: {error}"
    return None
