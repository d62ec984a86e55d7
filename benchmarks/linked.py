"""Calls a downloaded Graphkiln object through its C ABI, as a user's program would."""

import ctypes
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln_compiler.ir.statements import Fault


class _Run(ctypes.Structure):
    """The start of `gk_run`, which tells its own size."""

    _fields_ = (("size", ctypes.c_int64), ("threads", ctypes.c_int64), ("memory_limit", ctypes.c_int64))


def _docc_sizes(arguments: Mapping[str, Any]) -> dict[str, int]:
    """docc numbers the distinct dimensions in the order in which it meets them."""
    distinct = dict.fromkeys(size for value in arguments.values() for size in np.shape(value))
    return {f"_s{i}": size for i, size in enumerate(distinct)}


class LinkedKernel:
    """`folder` holds `kernel.o` and `manifest.json`. `expected` gives only the shapes of the results."""

    def __init__(self, folder: Path, arguments: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        manifest = json.loads((folder / "manifest.json").read_text())
        subprocess.run(["cc", "-shared", "kernel.o", "-o", "kernel.so", "-lm", "-lpthread"], cwd=folder, check=True)
        self._library = ctypes.CDLL(str(folder / "kernel.so"))
        self._entry = self._library[manifest["symbol"]]
        given = _docc_sizes(arguments) | dict(arguments)
        self._arrays, results = [], {}
        for argument in manifest["arguments"]:
            name, dtype = argument["name"], argument["dtype"]
            if argument["role"] == "out":
                given[name] = results[name] = np.zeros(expected[name].shape, dtype)
            self._arrays.append(np.asarray(given[name], dtype))
        self._results = tuple(results[name] for name in sorted(results))
        words = [word for array in self._arrays for word in (array.ctypes.data, array.nbytes)]
        self._args = (ctypes.c_int64 * len(words))(*words)

    def __call__(self) -> tuple[Any, ...]:
        if code := self._entry(self._args, None):
            raise RuntimeError(f"the kernel returned {Fault(code).name}")
        return self._results

    def scratch_bytes(self) -> int:
        """The lowest memory limit under which it runs, to within 2%."""
        low, high = 0, 1
        while not self._fits(high):
            low, high = high, 4 * high
        while high - low > max(high // 50, 1):
            middle = (low + high) // 2
            low, high = (low, middle) if self._fits(middle) else (middle, high)
        return high if low else 0

    def _fits(self, limit: int) -> bool:
        return bool(self._entry(self._args, ctypes.byref(_Run(ctypes.sizeof(_Run), 0, limit))) != Fault.MEMORY_LIMIT)
