"""The whole road from a graph's bytes to its artifacts. Importing this loads LLVM."""

import gc
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

from graphkiln_compiler import frontends
from graphkiln_compiler.analysis.steadiness import is_steady
from graphkiln_compiler.backends import Job, backend_for, size_parameters
from graphkiln_compiler.codegen import runtime
from graphkiln_compiler.codegen.backend import emit_assembly
from graphkiln_compiler.codegen.dot import draw
from graphkiln_compiler.codegen.library import write_library
from graphkiln_compiler.codegen.library.sizing import start_sizer
from graphkiln_compiler.errors import Problem
from graphkiln_compiler.evidence import Evidence
from graphkiln_compiler.graph.compiling import as_kernel, lower, rewritten
from graphkiln_compiler.graph.drawing import draw_graph
from graphkiln_compiler.graph.graph import Graph
from graphkiln_compiler.graph.primitive import Values
from graphkiln_compiler.ir.programs import Program
from graphkiln_compiler.ir.statements import Kernel
from graphkiln_compiler.kernel_id import fingerprint, kernel_id, symbol
from graphkiln_compiler.optimizer import optimize
from graphkiln_compiler.options import Limits, Options
from graphkiln_compiler.signature import Argument, Signature
from graphkiln_compiler.target import Target, resolve

__all__ = [
    "Artifacts",
    "Prepared",
    "assembly",
    "build",
    "fingerprint",
    "optimize",
    "prepare",
    "size_parameters",
    "warm_up",
]

_WARM_UP_GRAPH = b"""{"nodes": [{"id": 0, "op": "Input", "dtype": "FP32", "rows": "R", "cols": "C"},
                                {"id": 1, "op": "Softmax", "inputs": [0]}]}"""


@dataclass(frozen=True)
class Prepared:
    """A valid graph in canonical form. Only its warnings and the values of its weights are not covered by the id."""

    id: str
    source: Kernel | Graph
    signature: Signature
    target: Target
    math: str
    timings: dict[str, float]
    weights: dict[str, Values]  # those of `signature.weights`, unless the caller supplies them

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return () if isinstance(self.source, Kernel) else self.source.warnings

    @cached_property
    def kernel(self) -> Kernel:
        """All of it as plain loops."""
        return self.source if isinstance(self.source, Kernel) else as_kernel(self.source)


@dataclass(frozen=True)
class Artifacts:
    manifest: dict[str, Any]
    evidence: Evidence
    files: dict[str, bytes]
    timings: dict[str, float]  # seconds in each stage


@contextmanager
def _without_collections() -> Iterator[None]:
    """The cycle collector would walk the growing IR again and again, for over half of a large graph's compile."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.laps[stage], self._last = now - self._last, now


@_without_collections()
def prepare(data: bytes, options: Options, limits: Limits) -> Prepared:
    watch = _Stopwatch()
    target = resolve(options.target)
    source, signature = frontends.translate(data, options, limits)
    watch.lap("translate")
    identity = kernel_id(source, signature, target, options.math)
    watch.lap("identify")
    given = {} if options.separate_weights else source.weights
    weights = {name: values for name in sorted(signature.weights) if (values := given.get(name))}
    return Prepared(identity, source, signature, target, options.math, watch.laps, weights)


@_without_collections()
def build(prepared: Prepared) -> Artifacts:
    watch = _Stopwatch()
    name = prepared.source.name
    job = Job(name, symbol(name, prepared.id), prepared.signature, prepared.target, prepared.math)
    sizer = None if job.target.is_gpu else start_sizer(job.signature, job.target)
    code, drawing = _lower(prepared)
    backend, steady = backend_for(code, job), is_steady(code)
    backend.optimize()
    watch.lap("optimize")
    llvm = backend.generate()
    watch.lap("generate")
    files = {kind: text.encode() for kind, text in {"llvm": llvm, "ir": backend.show(), "dot": drawing()}.items()}
    files = backend.compile(llvm) | files
    watch.lap("llvm")
    manifest = _manifest(prepared, job.symbol, code.spent_weights if isinstance(code, Program) else ()) | job.fields
    if sizer:
        files["library"] = write_library(files["object"], sizer.result(), manifest, job.signature, job.target, steady)
    watch.lap("describe")
    return Artifacts(manifest, prepared.signature.evidence, files, prepared.timings | watch.laps)


def _lower(prepared: Prepared) -> tuple[Kernel | Program, Callable[[], str]]:
    """The loops, and what draws them. That can wait until LLVM is busy."""
    source = prepared.source
    if isinstance(source, Kernel):
        return source, partial(draw, source)
    results = rewritten(source, prepared.target, prepared.math == "fast")
    code = lower(source, results, prepared.target)
    return code, partial(draw_graph, source, results, code.laps if isinstance(code, Program) else ())


def _manifest(prepared: Prepared, name: str, spent: Collection[str]) -> dict[str, Any]:
    target = prepared.target
    return {
        "id": prepared.id,
        "name": prepared.source.name,
        "format": prepared.signature.format,
        "symbol": name,
        "math": prepared.math,
        "target": {
            "name": target.name,
            "triple": target.triple,
            "cpu": target.cpu,
            "features": sorted(target.features),
        },
        "arguments": [_describe(argument, prepared.signature, spent) for argument in prepared.signature.arguments],
    } | ({"assertions": list(prepared.signature.assertions)} if prepared.signature.assertions else {})


def _describe(argument: Argument, signature: Signature, spent: Collection[str]) -> dict[str, Any]:
    fields = asdict(argument) | {"shape": None if argument.shape is None else list(argument.shape)}
    flags = {"weight": signature.weights, "prepared": spent}
    return fields | {flag: True for flag, names in flags.items() if argument.name in names}


def assembly(manifest: Mapping[str, Any], llvm: bytes) -> bytes:
    """Costs as much as a compile, so it is made only when somebody asks."""
    fields = manifest["target"]
    target = Target(fields["name"], fields["triple"], fields["cpu"], frozenset(fields["features"]))
    return emit_assembly(llvm.decode(), target).encode()


def warm_up(products: bool = True) -> None:
    """Pays now for all that a process does only once. The routines for matrix products take most of the time."""
    if products:
        runtime.warm_up(resolve("host"))
    build(prepare(_WARM_UP_GRAPH, Options(), Limits()))
