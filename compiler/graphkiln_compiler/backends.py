"""The stages that differ between kinds of target, and between one kernel and a program of regions."""

import hashlib
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphkiln_compiler.codegen import listing, machine, runtime
from graphkiln_compiler.codegen.backend import link
from graphkiln_compiler.codegen.dividing import divided
from graphkiln_compiler.codegen.header import write_header
from graphkiln_compiler.codegen.kernel import write_cold, write_hot
from graphkiln_compiler.codegen.programs import write_program, write_region
from graphkiln_compiler.codegen.text import Module
from graphkiln_compiler.gpu.module import write_gpu_module
from graphkiln_compiler.gpu.plan import write_plan
from graphkiln_compiler.gpu.schedule import schedule
from graphkiln_compiler.gpu.written import is_written
from graphkiln_compiler.graph.sizes import formula
from graphkiln_compiler.ir.printer import show, show_program
from graphkiln_compiler.ir.programs import Program, Region
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Check, Kernel
from graphkiln_compiler.ir.types import Var
from graphkiln_compiler.optimizer import optimize
from graphkiln_compiler.passes.prefetch import prefetch_next_tile
from graphkiln_compiler.signature import Signature
from graphkiln_compiler.target import Target

_KEPT_REGIONS = 256
_RECENT: dict[tuple[str, Target], "_Compiled"] = {}  # the oldest first


@dataclass
class Job:
    name: str
    symbol: str
    signature: Signature
    target: Target
    math: str
    fields: dict[str, Any] = field(default_factory=dict)  # that the stages add to the manifest


class Backend(ABC):
    """Its stages run in this order. LLVM starts on each module as soon as it is written, beside the later stages."""

    job: Job
    _images: list[Future[bytes]]

    @abstractmethod
    def optimize(self) -> None: ...

    @abstractmethod
    def generate(self) -> str:
        """The LLVM IR."""

    @abstractmethod
    def show(self) -> str: ...

    def compile(self, llvm: str) -> dict[str, bytes]:
        """The artifacts that only this kind has."""
        job = self.job
        header = write_header(job.symbol, job.name, job.signature, job.fields.get("prepared_bytes", 0))
        return {"object": link([image.result() for image in self._images], job.target), "header": header.encode()}


def backend_for(code: Kernel | Program, job: Job) -> Backend:
    if isinstance(code, Program):
        return _Regions(job, code)
    return (_Gpu if job.target.is_gpu else _Cpu)(job, code)


def size_parameters(kernel: Kernel, signature: Signature) -> frozenset[Var]:
    pairs = zip(kernel.params, signature.arguments, strict=True)
    return frozenset(param for param, a in pairs if isinstance(param, Var) and signature.is_dimension(a))


@dataclass
class _Cpu(Backend):
    job: Job
    kernel: Kernel

    def optimize(self) -> None:
        sizes = size_parameters(self.kernel, self.job.signature)
        self.kernel = optimize(self.kernel, self.job.target, self.job.math, sizes=sizes)

    def generate(self) -> str:
        job = self.job
        modules = divided(write_hot(self.kernel, job.target))
        self._images = [_start(module) for module in modules]
        modules.append(write_cold(self.kernel, job.symbol, job.target))
        self._images.append(_start(modules[-1]))
        return listing.join(modules)

    def show(self) -> str:
        return show(self.kernel)


class _Gpu(_Cpu):
    def optimize(self) -> None:
        self._is_written = is_written(self.kernel)
        self.kernel = schedule(self.kernel, self.job.math, size_parameters(self.kernel, self.job.signature))

    def generate(self) -> str:
        self.job.fields["launch"], entries = write_plan(self.kernel, self.job.symbol)
        return write_gpu_module(self.kernel, entries, self.job.target, not self._is_written)

    def compile(self, llvm: str) -> dict[str, bytes]:
        return {"ptx": machine.compile_assembly(llvm, self.job.target).encode()}


class _Compiled(NamedTuple):
    kernel: Kernel
    module: Module
    image: Future[bytes]


@dataclass
class _Regions(Backend):
    job: Job
    program: Program

    def optimize(self) -> None:
        job, regions = self.job, self.program.regions
        positions = {argument.name: position for position, argument in enumerate(job.signature.arguments)}
        names = job.fields["regions"] = [_name(region, positions, job) for region in regions]
        # The calls are the largest module, so they go first.
        self._own = write_program(self.program, job.symbol, names, job.target)
        self._images = [_start(module) for module in self._own]
        self._regions = [_compiled(region, name, positions, job) for region, name in zip(regions, names, strict=True)]
        self._images += [region.image for region in self._regions]

    def generate(self) -> str:
        job, program = self.job, self.program
        job.fields["prepared_bytes"] = program.prepared_offsets[-1]
        job.fields["steps"] = [[weight.name for weight in step.weights] for step in program.steps]
        job.fields["laps"] = [
            {"region": lap.region, "steps": list(map(list, lap.steps)), "flops": formula(lap.flops)}
            for lap in program.laps
        ]
        return listing.join([*self._own, *(region.module for region in self._regions)])

    def show(self) -> str:
        return show_program(replace(self.program, regions=tuple(Region(x.kernel) for x in self._regions)))


def _name(region: Region, positions: dict[str, int], job: Job) -> str:
    blamed = [positions.get(s.array or "") for s in walk(region.kernel.body) if isinstance(s, Check)]
    text = f"{show(region.kernel)} {region.kind} {blamed} {job.math}"
    return f"region.{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _compiled(region: Region, name: str, positions: dict[str, int], job: Job) -> _Compiled:
    """A process keeps the regions of its latest programs, so an edited model compiles only what changed."""
    if (found := _RECENT.pop((name, job.target), None)) is None:
        kernel = region.kernel
        if region.kind != "scheduled":
            kernel = optimize(kernel, job.target, job.math, threaded=region.kind == "threaded")
        if region.kind == "epilogue":
            kernel = replace(kernel, body=prefetch_next_tile(kernel.body, kernel.params[0]))
        module = write_region(region._replace(kernel=kernel), name, positions, job.target)
        found = _Compiled(kernel, module, _start(module))
    _RECENT[name, job.target] = found
    if len(_RECENT) > _KEPT_REGIONS:
        del _RECENT[next(iter(_RECENT))]
    return found


def _start(module: Module) -> Future[bytes]:
    for unit in runtime.units_for(module.parts):
        runtime.start_unit(unit, module.target)
    return machine.start_object(module.text(), module.target, module.optimized)
