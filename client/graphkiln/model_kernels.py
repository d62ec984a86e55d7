"""The kernels of an ONNX model: one, or one for each value of the inputs that decide its shapes."""

import copy
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Never, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from graphkiln.arrays import as_argument
from graphkiln.calling import Argument, Results, joined
from graphkiln.connection import Connection, Query
from graphkiln.errors import InputError, ServerError
from graphkiln.kernel import Kernel, Resident
from graphkiln.local import cpu
from graphkiln.local.inputs import viewed
from graphkiln.local.kernel import LoadedKernel
from graphkiln.models import Model
from graphkiln_compiler.onnx_files import LARGEST_DECIDING

Values: TypeAlias = tuple[tuple[str, str], ...]  # names in order, each with its elements as `value.NAME` takes them

_KERNELS_KEPT = 128
_INPUT = re.compile(r"/graph/input/(\d+)")


def compile_model(connection: Connection, model: Model, options: Query, values: Mapping[str, Any]) -> Kernel:
    compiler = _Compiler(connection, model, options)
    fixed = {name: compiler.spell(name, value) for name, value in values.items()}
    try:
        return compiler.kernel(tuple(sorted(fixed.items())))
    except _Undecided as undecided:
        return KernelFamily(compiler, fixed, undecided.names)


class _Undecided(Exception):
    """The server needs the values of these inputs."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class _Compiler:
    def __init__(self, connection: Connection, model: Model, options: Query) -> None:
        self.model = model
        self._connection = connection
        self._options = [*options, ("weights", "separate")]
        self._residents: dict[tuple[Argument, ...], Resident] = {}

    def spell(self, name: str, value: Any) -> str:
        declared = next((argument for argument in self.model.inputs if argument.name == name), None)
        if declared is None:
            raise InputError(f"the model has no input {name!r} to give a value")
        if isinstance(value, str):  # spelled already, as on a command line
            return value
        array = as_argument(name, value, declared.dtype, False)
        if not _fits(array.shape, declared.shape):
            raise InputError(
                f"{name!r} has the shape {list(array.shape)}, and the model takes {list(declared.shape or ())}"
            )
        if array.size > LARGEST_DECIDING:
            raise InputError(f"{name!r} has {array.size} elements, which is too many to build into a kernel")
        return joined(map(repr, np.ravel(array.astype(int) if array.dtype == bool else array).tolist()))

    def kernel(self, values: Values) -> Kernel:
        options = [*self._options, *((f"value.{name}", elements) for name, elements in values)]
        try:
            kernel = Kernel(self._connection, self.model.graph, options)
        except ServerError as error:
            asked = [self.model.inputs[int(at[1])].name for p in error.problems if (at := _INPUT.fullmatch(p.pointer))]
            if error.code == "invalid-arguments" and asked and dict(values).keys().isdisjoint(asked):
                raise _Undecided(asked) from None
            raise
        weights = tuple(argument for argument in kernel.arguments if argument.weight)
        if not weights:
            return kernel
        if weights not in self._residents:
            self._residents[weights] = Resident(self._connection, self.model.weights(weights), upload=False)
        return kernel._using(self._residents[weights])


def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...] | None) -> bool:
    if declared is None or len(declared) != len(shape):
        return declared is None
    return all(isinstance(wanted, str) or wanted == size for wanted, size in zip(declared, shape, strict=True))


class KernelFamily(Kernel):
    """Stands for a model's kernel while an input that decides a shape has no value. A call picks, or compiles, one."""

    def __init__(self, compiler: _Compiler, fixed: dict[str, str], deciding: list[str]) -> None:
        model = compiler.model
        self._compiler = compiler
        self._kernel = lru_cache(_KERNELS_KEPT)(compiler.kernel)
        self._fixed = fixed
        self._bound: dict[str, Any] = {}
        self._bindings: WeakKeyDictionary[Kernel, Kernel] = WeakKeyDictionary()
        self.deciding = frozenset(deciding)  # one value may show that another is needed
        self.name = model.name
        inputs = [a for a in model.inputs if a.name not in fixed and a.name not in model.stored]
        self.arguments = (*inputs, *model.outputs)

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r}, compiled for each value of {', '.join(sorted(self.deciding))}>"

    def __getattr__(self, name: str) -> Any:
        if name in ("manifest", "_residents"):  # all that needs one certain kernel starts from these
            raise InputError(
                f"the model has a kernel for each value of {', '.join(map(repr, sorted(self.deciding)))}; "
                "choose one with compile(..., values={NAME: VALUE}), or --value NAME=VALUE"
            )
        raise AttributeError(name)

    def choose(self, inputs: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
        if twice := inputs.keys() & self._bound.keys():
            raise InputError(f"{min(twice)!r} is bound already; use the kernel that `bind` was called on")
        given = {**self._bound, **inputs}
        while True:
            deciding = self.deciding
            if missing := deciding - given.keys():
                raise InputError(f"the input {min(missing)!r} is missing")
            values = self._fixed | {name: self._compiler.spell(name, given[name]) for name in deciding}
            try:
                kernel = self._kernel(tuple(sorted(values.items())))
                break
            except _Undecided as undecided:
                self.deciding = deciding.union(undecided.names)
        if bound := {name: value for name, value in self._bound.items() if name not in deciding}:
            kernel = self._bindings.get(kernel) or self._bindings.setdefault(kernel, kernel.bind(**bound))
        return kernel, {name: value for name, value in inputs.items() if name not in deciding}

    def run(self, inputs: Mapping[str, Any], **options: Any) -> Results:
        kernel, others = self.choose(inputs)
        return kernel.run(others, **options)

    def load(self) -> LoadedKernel:
        cpu.own_target()  # this system can load kernels
        return _LoadedFamily(self)

    def bind(self, /, **inputs: Any) -> Self:
        """They are copied now, and uploaded when a call has chosen a kernel."""
        if twice := inputs.keys() & self._bound.keys():
            raise InputError(f"{min(twice)!r} is bound already; use the kernel that `bind` was called on")
        bound = copy.copy(self)
        bound._bound, bound._bindings = self._bound | copy.deepcopy(inputs), WeakKeyDictionary()
        return bound


class _LoadedFamily(LoadedKernel):
    """Loads each kernel when a call first picks it."""

    def __init__(self, family: KernelFamily) -> None:
        self._family = family
        self._loaded: WeakKeyDictionary[Kernel, LoadedKernel] = WeakKeyDictionary()
        self.name, self.arguments = family.name, family.arguments

    def __repr__(self) -> str:
        return repr(self._family).replace("Kernel", "LoadedKernel", 1)

    def __getattr__(self, name: str) -> Any:
        return self._family.manifest if name == "manifest" else object.__getattribute__(self, name)

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Results:
        if unnamed:
            raise self._family._needs_names()
        return self.run(inputs)

    def run(self, inputs: Mapping[str, Any], **options: Any) -> Results:
        kernel, others = self._family.choose({name: viewed(name, value) for name, value in inputs.items()})
        return (self._loaded.get(kernel) or self._loaded.setdefault(kernel, kernel.load())).run(others, **options)

    def bind(self, /, **inputs: Any) -> Self:
        return type(self)(self._family.bind(**{name: viewed(name, value) for name, value in inputs.items()}))
