"""Runs kernels on an NVIDIA GPU. Only the `cuda` worker imports `driver`."""

import ctypes
from importlib import metadata


def why_no_worker() -> str | None:
    """What can be told without starting one."""
    try:
        metadata.version("cuda-bindings")
        ctypes.CDLL("libcuda.so.1")
    except metadata.PackageNotFoundError:
        return "the `cuda` extra is not installed"
    except OSError:
        return "there is no NVIDIA driver"
    return None
