"""How many cores this process may keep busy."""

import math
import os
from pathlib import Path, PurePosixPath


def usable_cores(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores in the affinity mask, capped by the CPU quota of the process's cgroup and of each one above it."""
    cores = len(os.sched_getaffinity(0))
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, group = root / "cpu" if controllers else root, PurePosixPath(name.lstrip("/"))
        # A container may see its own group at the mount point, and not under the name that the kernel gives.
        for folder in (mount / part for part in (group, *group.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for file in files for word in _read(folder / file).split()]
            if len(words) == 2 and words[0].isdigit():  # no quota is "max" in cgroup v2, and -1 in v1
                cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return max(cores, 1)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
