"""Writes a kernel's modules: the exported entry, the checks on its arguments, its body and its fallback."""

from collections.abc import Set

from graphkiln_compiler.analysis.costs import code_size
from graphkiln_compiler.analysis.effects import has_cubes
from graphkiln_compiler.codegen import access, allocation, listing, runtime, streaming
from graphkiln_compiler.codegen.frame import Context, Frame, Value, new_frame
from graphkiln_compiler.codegen.statements import write_body
from graphkiln_compiler.codegen.text import Module
from graphkiln_compiler.codegen.values import evaluate, exactly, integer
from graphkiln_compiler.ir.index import ZERO, Index, index
from graphkiln_compiler.ir.statements import Block, Fault, Kernel
from graphkiln_compiler.ir.types import BOOL, Buffer, Var
from graphkiln_compiler.target import Target

_CROWDED = 40  # parameters
_INLINED_SIZE = 1000  # instructions; in a larger kernel, math functions are called


def write_module(kernel: Kernel, symbol: str, target: Target) -> str:
    """The kernel's LLVM IR, as the backend takes it."""
    return listing.join([write_hot(kernel, target), write_cold(kernel, symbol, target)])


def write_hot(kernel: Kernel, target: Target) -> Module:
    """The body, for arguments that have passed the checks."""
    f = new_frame(body_context(Module(target), kernel, _positions(kernel)), "body", "ptr %args", "hidden")
    _bind_arguments(f, kernel)
    size = sum((index(p.length) * p.dtype.size for p in kernel.params if isinstance(p, Buffer)), ZERO)
    write_streaming_body(f, kernel.body, size)
    return f.context.module


def write_cold(kernel: Kernel, symbol: str, target: Target) -> Module:
    """What runs once a call or hardly ever. LLVM compiles it six times as quickly without optimizing.

    That takes a module of its own: in an optimized one, even `optnone` functions pay for most machine passes.
    """
    module = Module(target, "cold", optimized=False)
    context = Context(
        module, _positions(kernel), plain=True, crowded=_is_crowded(kernel), has_cubes=has_cubes(kernel.body)
    )
    f = new_frame(context, "start", "ptr %args")
    check_arguments(f, kernel)
    if kernel.is_safe:
        fail_unless_assumed(f, kernel)
    elif kernel.assumptions:
        # Its own function, so that calls that don't need it don't pay for its frame.
        fallback = new_frame(context, "fallback", "ptr %args")
        _bind_arguments(fallback, kernel)
        write_body(fallback, kernel.fallback)
        fallback.finish()
        with f.failing(_any_assumption_fails(f, kernel)):
            f.leave(_forward(f, "fallback"))
    module.parts["body"] = "declare hidden i32 @body(ptr, ptr) nounwind"
    f.pass_on(_forward(f, "body"))
    f.finish()
    runtime.define_entry(module, symbol, "start")
    return module


def _positions(kernel: Kernel) -> dict[str, int]:
    return {param.name or "": position for position, param in enumerate(kernel.params)}


def _is_crowded(kernel: Kernel) -> bool:
    return len(kernel.params) > _CROWDED


def body_context(module: Module, kernel: Kernel, positions: dict[str, int]) -> Context:
    crowded = _is_crowded(kernel)
    streamed = frozenset() if crowded else streaming.streamed_buffers(kernel.body, module.target)
    outlined = code_size(kernel.body) > _INLINED_SIZE
    cubes = has_cubes(kernel.body) and not module.target.is_gpu
    return Context(module, positions, outlined_math=outlined, crowded=crowded, has_cubes=cubes, streamed=streamed)


def write_streaming_body(f: Frame, body: Block, argument_bytes: Index) -> None:
    if f.context.streamed:
        f.streaming = integer(f, "icmp ugt", evaluate(f, argument_bytes), Value(str(streaming.STREAM_ABOVE))).text
    write_body(f, body)
    f.finish()


def _forward(f: Frame, name: str) -> str:
    """Calls a function with the same arguments."""
    return f.fn.call("i32", name, [("ptr", "%state"), ("ptr", "%args")])


def _field(f: Frame, kind: str, position: int) -> str:
    return f.fn.emit(f"load {kind}, ptr {f.fn.emit(f'getelementptr i64, ptr %args, i64 {position}')}")


def _positioned(kernel: Kernel, without: Set[object]) -> list[tuple[int, Var | Buffer]]:
    return [(position, param) for position, param in enumerate(kernel.params) if param not in without]


def _bind_arguments(f: Frame, kernel: Kernel, without: Set[object] = frozenset()) -> None:
    for position, param in _positioned(kernel, without):
        if isinstance(param, Buffer):
            allocation.adopt(f, param, "%args", 2 * position)
            size = _field(f, "i64", 2 * position + 1)
            f.bind(param.length, Value(f.fn.emit(f"lshr i64 {size}, {param.dtype.size.bit_length() - 1}")))
            f.lengths.add(param.length)
        else:
            data = _field(f, "ptr", 2 * position)
            f.bind(param, access.load_scalar(f, data, param.dtype))
    f.tame = set(f.values)


def check_arguments(f: Frame, kernel: Kernel, without: Set[object] = frozenset()) -> None:
    """Binds them too, once it is safe to read them."""
    for position, param in _positioned(kernel, without):
        least = 0 if isinstance(param, Buffer) else param.dtype.size
        with f.failing(f.fn.emit(f"icmp slt i64 {_field(f, 'i64', 2 * position + 1)}, {least}")):
            f.fault(Fault.INVALID_ARGUMENTS, param.name)
    _bind_arguments(f, kernel, without)
    for size in (size for size in kernel.positive if size not in without):
        with f.failing(integer(f, "icmp slt", f.values[size], Value("1")).text):
            f.fault(Fault.INVALID_ARGUMENTS, size.name, f.values[size].text)
    for buffer, extent in ((b, n) for b, n in kernel.extents.items() if b not in without):
        needed, overflowed = exactly(f, extent)
        length = evaluate(f, index(buffer.length))
        with f.failing(integer(f, "or", integer(f, "icmp sgt", needed, length), overflowed, BOOL).text):
            f.fault(Fault.OUT_OF_BOUNDS, buffer.name, integer(f, "sub", needed, Value("1")).text, length.text)


def fail_unless_assumed(f: Frame, kernel: Kernel) -> None:
    if kernel.assumptions:
        with f.failing(_any_assumption_fails(f, kernel)):
            f.fault(Fault.INVALID_ARGUMENTS)


def _any_assumption_fails(f: Frame, kernel: Kernel) -> str:
    signs, failed = Value("0"), Value("false")
    for assumption in kernel.assumptions:
        value, overflowed = exactly(f, assumption)
        signs, failed = integer(f, "or", signs, value), integer(f, "or", failed, overflowed, BOOL)
    return integer(f, "or", failed, integer(f, "icmp slt", signs, Value("0")), BOOL).text
