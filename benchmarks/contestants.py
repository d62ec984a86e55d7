"""Graphkiln and its peers. A peer's library is imported only in its own process."""

import importlib
import importlib.metadata
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.cases import Case
from graphkiln_compiler.cores import usable_cores

Function = Callable[..., Any]
GRAPHKILN = "graphkiln"


class CannotRun(Exception):
    """The peer has no way to run this kernel."""


@dataclass(frozen=True)
class Contestant:
    name: str
    suites: tuple[str, ...]
    packages: tuple[str, ...]
    programs: tuple[str, ...] = ()
    compiler: Callable[[Function], Function] | None = None
    source: str | None = None  # a module of `benchmarks.programs`, in place of the NumPy functions
    rewritten: bool = False  # it runs other source than the graph was made from

    def missing(self) -> str | None:
        for package in self.packages:
            try:
                importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                return f"{package} is not installed"
        return next((f"{program} is not on PATH" for program in self.programs if not shutil.which(program)), None)

    def version(self) -> str:
        return importlib.metadata.version(self.packages[0])

    def bind(self, case: Case, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """A call on the arguments' own memory. The first one compiles."""
        if self.source is None:
            return self._bound(case.numpy_function(), list(arguments.values()))
        function = getattr(importlib.import_module(f"benchmarks.programs.{self.source}"), case.name, None)
        if function is None:
            raise CannotRun("it has no version of this kernel")
        return self._bound(function, list(arguments.values()))

    def warm_up(self) -> None:
        """Starts the peer's compiler, so that no kernel is charged for that."""
        if self.compiler:
            self._bound(_unrelated, [np.ones((300, 200), np.float32)])()

    def as_numpy(self, returned: Any) -> Any:
        if "torch" not in self.packages or returned is None:
            return returned
        return returned.float().numpy().astype(str(returned.dtype).removeprefix("torch."))

    def _bound(self, function: Function, values: Sequence[Any]) -> Callable[[], Any]:
        if "torch" in self.packages:
            values = [_tensor(value) for value in values]
        return partial(self.compiler(function) if self.compiler else function, *values)


def _unrelated(x):  # type: ignore[no-untyped-def]  # docc reads annotations
    return x * x + x


def _tensor(array: Any) -> Any:
    import torch

    torch.set_num_threads(usable_cores())  # its default leaves out hardware threads
    torch.set_grad_enabled(False)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _torch_compile(function: Function) -> Any:
    import torch

    return torch.compile(function, dynamic=False)


def _docc(function: Function) -> Function:
    from docc.python import native

    program = native(function, target="openmp")
    compiled: list[Function] = []

    def call(*args: Any) -> Any:
        if not compiled:  # calling the program itself would look its signature up each time
            compiled.append(program.compile(*args))
        return compiled[0](*args)

    return call


def _numba(function: Function, parallel: bool) -> Any:
    import numba

    # The liberties that Graphkiln's default `math=fast` takes.
    return numba.njit(function, parallel=parallel, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


_NUMBA = ("numba", "scipy")  # it takes its BLAS from SciPy
_serial, _parallel = partial(_numba, parallel=False), partial(_numba, parallel=True)
CONTESTANTS = {
    contestant.name: contestant
    for contestant in (
        Contestant(GRAPHKILN, ("trace", "sdfg"), ("graphkiln",), ("cc",)),
        Contestant("numpy", ("trace", "sdfg"), ("numpy",)),
        Contestant("torch", ("trace",), ("torch",), source="trace_torch"),
        Contestant("torch.compile", ("trace",), ("torch",), ("g++",), _torch_compile, "trace_torch"),
        Contestant("docc", ("sdfg",), ("docc-compiler",), ("clang++-21",), _docc),
        Contestant("numba", ("sdfg",), _NUMBA, (), _serial),
        Contestant("numba-parallel", ("sdfg",), _NUMBA, (), _parallel),
        Contestant("numba-loops", ("sdfg",), _NUMBA, (), _serial, "sdfg_loops", rewritten=True),
        Contestant("numba-loops-parallel", ("sdfg",), _NUMBA, (), _parallel, "sdfg_loops", rewritten=True),
    )
}
