"""A kernel that runs in this process, with the call, the results and the errors of one on a server."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, Never, Self

import numpy as np

from graphkiln.arrays import Array
from graphkiln.calling import Callee, Results, joined
from graphkiln.local.inputs import dense, viewed
from graphkiln.local.library import Library
from graphkiln.local.program import Plan, Program, as_the_server_would, refusal
from graphkiln_compiler.sizes.bindings import Shape
from graphkiln_compiler.sizes.calls import chosen_results

_PLANS_KEPT = 1024

_Prepared = tuple[Plan, list[tuple[str, int]]]  # with each result's place among the call's arrays


class _Results(Results):
    """Few callers ask for more than the arrays, so the rest is put together only for them."""

    __slots__ = ("plan", "spent")
    plan: Plan
    spent: float

    def __getattr__(self, name: str) -> Any:
        if name not in Results.__annotations__:
            raise AttributeError(name)
        self.sizes, self.guessed = dict(self.plan.sizes.values), self.plan.sizes.guessed
        self.seconds = {"queue": 0.0, "compile": 0.0, "kernel": self.spent}
        return getattr(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (dict(self),), {name: getattr(self, name) for name in Results.__annotations__}


class LoadedKernel(Callee):
    """Made by `Kernel.load` and `graphkiln.load`. Threads may share it. Its code is unloaded with it."""

    def __init__(self, program: Program, bound: Mapping[str, Array]) -> None:
        self._describe(program.manifest)
        self._program = program
        self._integers = [a.name for a in self.arguments if a.kind == "scalar" and "float" not in a.dtype]
        self._hold(bound)

    @classmethod
    def of(cls, image: bytes, arrays: Mapping[str, Array]) -> Self:
        """From a server's library, with its weights and bound arrays, which nobody may change."""
        program = Program(Library(image, "the server's library"), arrays)
        return cls(program, {name: arrays[name] for name in arrays if name not in program.signature.weights})

    def _hold(self, bound: Mapping[str, Array]) -> None:
        self._bound = {name: dense(array) for name, array in bound.items()}
        self._updated = {name: x for name, x in self._bound.items() if self._inputs[name].role == "inout"}
        self._plans: dict[object, _Prepared] = {}
        self._quick: dict[object, _Prepared] = {}  # for inputs that go to the kernel just as they are

    def _is_bound(self, name: str) -> bool:
        return name in self._bound or self._inputs[name].weight

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Results:
        """Runs the kernel. Arrays that it updates are among the results; the caller's own are never changed."""
        if unnamed:
            raise self._needs_names()
        key: list[object] = []
        for name, x in inputs.items():
            if type(x) is not np.ndarray:
                return self.run(inputs)
            key += name, x.dtype, x.shape, x.flags.num
        if (prepared := self._quick.get(tuple(key))) is None:
            arrays = self._passed(inputs)
            prepared = self._prepared(arrays)
            if any(x is not inputs.get(name) or name in self._integers for name, x in arrays.items()):
                return self._finish(prepared, arrays.values())
            _remember(self._quick, tuple(key), prepared)
        return self._finish(prepared, inputs.values())

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Iterable[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        exact: bool = False,
        threads: int | None = None,
        timeout: float | None = None,
        cubes: Sequence[int] | None = None,
        strides: Mapping[str, Sequence[int]] | None = None,
    ) -> Results:
        """A call with the options of `Kernel.run`. Without them there is no limit on threads, time or memory."""
        for name, limit in {"threads": threads, "timeout": timeout}.items():
            if limit is not None and not 0 < limit < math.inf:
                raise refusal("invalid-arguments", f"`{name}` is {limit}, and must be finite and above 0")
        arrays, launch = self._passed(inputs), None if cubes is None else _numbers("cubes", cubes)
        plan, places = self._prepared(arrays, _each("shape", shapes), exact, launch, _each("strides", strides))
        if outputs is not None:
            with as_the_server_would():
                wanted = chosen_results(self._results, [outputs] if isinstance(outputs, str) else outputs)
            places = [(name, place) for name, place in places if name in wanted]
        return self._finish((plan, places), arrays.values(), min(threads or 0, 1 << 30), timeout)

    def laps(self, inputs: Mapping[str, Any], threads: int | None = None) -> Array:
        """Runs the kernel, and gives the nanoseconds and the count of tasks of each of the manifest's `laps`."""
        arrays, laps = self._passed(inputs), np.zeros((len(self.manifest.get("laps", ())), 2), np.int64)
        self._program.call(
            self._prepared(arrays)[0], arrays.values(), min(threads or 0, 1 << 30), None, laps.ctypes.data
        )
        return laps

    def bind(self, /, **inputs: Any) -> Self:
        """A kernel whose calls leave these arguments out. They are copied now."""
        bound = copy.copy(self)
        bound._hold(self._bound | {name: array.copy() for name, array in self._viewed(inputs).items()})
        return bound

    def _viewed(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return self._arrays({name: viewed(name, value) for name, value in inputs.items()})

    def _passed(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        return {name: dense(array) for name, array in self._viewed(inputs).items()} | self._updated

    def _prepared(
        self,
        arrays: dict[str, Array],
        shapes: tuple[tuple[str, Shape], ...] = (),
        exact: bool = False,
        cubes: Shape | None = None,
        strides: tuple[tuple[str, Shape], ...] = (),
    ) -> _Prepared:
        integers = [arrays[name].tobytes() for name in self._integers if name in arrays]
        key = (*((name, array.shape) for name, array in arrays.items()), *integers, shapes, exact, cubes, strides)
        if (prepared := self._plans.get(key)) is None:
            fixed = {name: array for name, array in self._bound.items() if name not in arrays}
            plan = self._program.plan(arrays, fixed, dict(shapes), exact, cubes, dict(strides))
            _remember(self._plans, key, prepared := (plan, [(name, plan.names.index(name)) for name in self._results]))
        return prepared

    def _finish(
        self, prepared: _Prepared, passed: Iterable[Array], threads: int = 0, timeout: float | None = None
    ) -> Results:
        plan, places = prepared
        began = perf_counter()
        arrays = self._program.call(plan, passed, threads, timeout)
        results = _Results()
        results.spent, results.plan = perf_counter() - began, plan
        for name, place in places:
            results[name] = arrays[place]
        return results


def _remember(plans: dict[object, _Prepared], key: object, prepared: _Prepared) -> None:
    if len(plans) >= _PLANS_KEPT:
        plans.clear()
    plans[key] = prepared


def _each(option: str, values: Mapping[str, Sequence[int]] | None) -> tuple[tuple[str, Shape], ...]:
    return tuple((name, _numbers(f"{option}.{name}", numbers)) for name, numbers in values.items()) if values else ()


def _numbers(option: str, numbers: Sequence[int]) -> Shape:
    text = joined(numbers)
    if text and not all(word.strip().isdecimal() for word in text.split(",")):
        raise refusal("invalid-arguments", f"`{option}` is {text!r}, and must be whole numbers that aren't negative")
    return tuple(map(int, text.split(","))) if text else ()
