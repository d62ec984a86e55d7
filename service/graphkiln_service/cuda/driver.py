"""Every call into CUDA's driver."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver


class DriverError(RuntimeError):
    """Some of these spoil the context for good, so the process should end."""


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(driver, name)(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(f"{name} gave {status.name}")
    return results[0] if results else None


def open_device() -> int:
    """Makes the first visible GPU this thread's, and returns its compute capability: 90 for 9.0."""
    _call("cuInit", 0)
    device = _call("cuDeviceGet", 0)
    _call("cuCtxSetCurrent", _call("cuDevicePrimaryCtxRetain", device))
    kinds = driver.CUdevice_attribute
    major = _call("cuDeviceGetAttribute", kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = _call("cuDeviceGetAttribute", kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return int(10 * major + minor)


def synchronize() -> None:
    _call("cuCtxSynchronize")


class Module:
    """A kernel's PTX on the open device, as a `gpu.running.Device`."""

    def __init__(self, ptx: bytes) -> None:
        self._module = _call("cuModuleLoadData", ptx + b"\0")
        self._functions: dict[str, Any] = {}
        self.stream = 0  # copies use the default stream, and are ordered only with work on that one

    def close(self) -> None:
        _call("cuModuleUnload", self._module)

    def allocate(self, size: int) -> int:
        return int(_call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        synchronize()  # a launch may still be using it
        _call("cuMemFree", address)

    def zero(self, address: int, size: int) -> None:
        _call("cuMemsetD8Async", address, 0, size, self.stream)

    def upload(self, address: int, source: int, size: int) -> None:
        _call("cuMemcpyHtoD", address, source, size)

    def download(self, target: int, address: int, size: int) -> None:
        _call("cuMemcpyDtoH", target, address, size)

    def launch(self, kernel: str, grid: Sequence[int], block: Sequence[int], parameters: Sequence[int]) -> None:
        if kernel not in self._functions:
            self._functions[kernel] = _call("cuModuleGetFunction", self._module, kernel.encode())
        values = tuple(parameters), (ctypes.c_void_p,) * len(parameters)
        _call("cuLaunchKernel", self._functions[kernel], *grid, *block, 0, self.stream, values, 0)
