"""`gk.usable_cores`: what `cores.usable_cores` tells Python, for objects that run without it."""

from graphkiln_compiler.codegen.runtime.code import define
from graphkiln_compiler.codegen.text import Module

_PATH_BYTES = 1024
_MASK_BYTES = 1024
_UNLIMITED = 1 << 30


def build_usable_cores(module: Module, membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> None:
    _build_read(module)
    _build_quota(module)
    with define(module, "i64", "gk.usable_cores") as code:
        mask, cores = code.stack(_MASK_BYTES), code.variable(0)
        code.return_if(code.call("i32", "sched_getaffinity", code.value(0, "i32"), _MASK_BYTES, mask).ne(0), 1)
        with code.loop(0, _MASK_BYTES, 8) as offset:
            cores.add(code.call("i64", "llvm.ctpop.i64", mask[offset]))

        file, line = code.call("ptr", "fopen", code.string(membership), code.string("re")), code.stack(_PATH_BYTES)
        code.return_if(file.eq(0), cores.get())
        with code.forever():
            code.break_if(code.call("ptr", "fgets", line, code.value(_PATH_BYTES, "i32"), file).eq(0))
            newline = code.call("ptr", "strchr", line, code.value(ord("\n"), "i32"))
            group = code.call("ptr", "strchr", line, code.value(ord("/"), "i32"))
            with code.when(newline.ne(0) & group.ne(0)):
                newline[0] = code.value(0, "i8")
                # A line is "0::/group" in cgroup v2, and "3:cpu,cpuacct:/group" in v1.
                marks = {"0::/": root, ":cpu:": f"{root}/cpu", ":cpu,": f"{root}/cpu", ",cpu:": f"{root}/cpu"}
                for mark, mount in marks.items():
                    with code.when(code.call("ptr", "strstr", line, code.string(mark)).ne(0)):
                        cores.set(cores.get().min(code.call("i64", "gk.quota", code.string(mount), group)))
        code.call("i32", "fclose", file)
        code.ret(cores.get().max(1))


def _build_read(module: Module) -> None:
    """Reads up to two numbers from the file `mount/group/name`."""
    with define(module, "void", "gk.read_numbers", "ptr", "ptr", "ptr", "ptr", "ptr") as code:
        mount, group, name, first, second = code.parameters
        path = code.stack(2 * _PATH_BYTES)
        code.call("i32", "snprintf", path, 2 * _PATH_BYTES, code.string("%s%s/%s"), mount, group, name, fixed=3)
        file = code.call("ptr", "fopen", path, code.string("re"))
        code.return_if(file.eq(0))
        code.call("i32", "fscanf", file, code.string("%ld %ld"), first, second, fixed=2)
        code.call("i32", "fclose", file)


def _build_quota(module: Module) -> None:
    """The tightest quota of a group and its ancestors, in cores, rounded up. It cuts the group's name short."""
    with define(module, "i64", "gk.quota", "ptr", "ptr") as code:
        mount, group = code.parameters
        quota, period, cores = code.stack(8), code.stack(8), code.variable(_UNLIMITED)
        with code.forever():
            quota[0] = period[0] = 0
            for name, first in (("cpu.max", quota), ("cpu.cfs_quota_us", quota), ("cpu.cfs_period_us", period)):
                code.call("void", "gk.read_numbers", mount, group, code.string(name), first, period)
            with code.when((quota[0] > 0) & (period[0] > 0)):
                cores.set(cores.get().min(quota[0].ceil_div(period[0])))
            slash = code.call("ptr", "strrchr", group, code.value(ord("/"), "i32"))
            code.return_if(slash.eq(0), cores.get())
            slash[0] = code.value(0, "i8")
