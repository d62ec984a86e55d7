"""Writes a kernel's module: the exported entry, the checks on its arguments, its body and its fallback."""

from dataclasses import replace

from graphkiln_compiler.analysis.costs import code_size
from graphkiln_compiler.codegen import allocation, runtime, streaming
from graphkiln_compiler.codegen.access import stored_as
from graphkiln_compiler.codegen.frame import Context, Frame, Value, new_frame
from graphkiln_compiler.codegen.statements import write_body
from graphkiln_compiler.codegen.target import Target
from graphkiln_compiler.codegen.text import Module, value_type
from graphkiln_compiler.codegen.values import evaluate, exactly, integer
from graphkiln_compiler.ir.index import ZERO, index
from graphkiln_compiler.ir.statements import Fault, Kernel
from graphkiln_compiler.ir.types import BOOL, Buffer

_INLINED_SIZE = 1000  # instructions; in a larger kernel, math functions are called


def write_module(kernel: Kernel, symbol: str, target: Target, fast: bool) -> str:
    module = Module(target)
    positions = {param.name or "": position for position, param in enumerate(kernel.params)}
    context = Context(module, positions, fast, outlined_math=code_size(kernel.body) > _INLINED_SIZE)
    context = replace(context, streamed=streaming.streamed_buffers(kernel.body, target))
    f = _open(context, "body", kernel)
    _check_arguments(f, kernel)
    if kernel.assumptions:
        fallback = _open(replace(context, plain=True), "fallback", kernel)
        write_body(fallback, kernel.fallback)
        fallback.finish()
        with f.failing(_any_assumption_fails(f, kernel)):
            f.leave(f.fn.call("i32", "fallback", [("ptr", "%state"), ("ptr", "%args")]))
    if context.streamed:
        size = sum((index(p.length) * p.dtype.size for p in kernel.params if isinstance(p, Buffer)), ZERO)
        f.streaming = integer(f, "icmp ugt", evaluate(f, size), Value(str(streaming.STREAM_ABOVE))).text
    write_body(f, kernel.body)
    f.finish()
    runtime.define_entry(module, symbol, "body")
    return module.text()


def _open(context: Context, name: str, kernel: Kernel) -> Frame:
    """Starts a function that has the kernel's parameters bound."""
    f = new_frame(context, name, "ptr %args")
    for position, param in enumerate(kernel.params):
        data, size = (f.fn.emit(f"getelementptr i64, ptr %args, i64 {2 * position + field}") for field in (0, 1))
        data, size = f.fn.emit(f"load ptr, ptr {data}"), f.fn.emit(f"load i64, ptr {size}")
        if not context.plain:
            with f.failing(f.fn.emit(f"icmp slt i64 {size}, {0 if isinstance(param, Buffer) else param.dtype.size}")):
                f.fault(Fault.INVALID_ARGUMENTS, param.name)
        if isinstance(param, Buffer):
            allocation.adopt(f, param, data)
            f.bind(param.length, Value(f.fn.emit(f"lshr i64 {size}, {param.dtype.size.bit_length() - 1}")))
            f.lengths.add(param.length)
        else:
            value = f.fn.emit(f"load {value_type(stored_as(param.dtype))}, ptr {data}, align 1")
            f.bind(param, Value(f.fn.emit(f"icmp ne i8 {value}, 0") if param.dtype is BOOL else value))
    f.tame = set(f.values)
    return f


def _check_arguments(f: Frame, kernel: Kernel) -> None:
    for size in kernel.positive:
        with f.failing(integer(f, "icmp slt", f.values[size], Value("1")).text):
            f.fault(Fault.INVALID_ARGUMENTS, size.name, f.values[size].text)
    for buffer, extent in kernel.extents.items():
        needed, overflowed = exactly(f, extent)
        length = evaluate(f, index(buffer.length))
        with f.failing(integer(f, "or", integer(f, "icmp sgt", needed, length), overflowed, BOOL).text):
            f.fault(Fault.OUT_OF_BOUNDS, buffer.name, integer(f, "sub", needed, Value("1")).text, length.text)


def _any_assumption_fails(f: Frame, kernel: Kernel) -> str:
    signs, failed = Value("0"), Value("false")
    for assumption in kernel.assumptions:
        value, overflowed = exactly(f, assumption)
        signs, failed = integer(f, "or", signs, value), integer(f, "or", failed, overflowed, BOOL)
    return integer(f, "or", failed, integer(f, "icmp slt", signs, Value("0")), BOOL).text
