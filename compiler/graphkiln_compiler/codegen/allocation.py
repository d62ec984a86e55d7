"""Temporaries: small ones of fixed size on the stack, all others from the runtime, under the run's memory cap."""

from graphkiln_compiler.codegen.access import base_of, stored_as
from graphkiln_compiler.codegen.frame import Frame, Memory, Value
from graphkiln_compiler.codegen.text import value_type
from graphkiln_compiler.codegen.values import evaluate, exactly, operate
from graphkiln_compiler.ir.index import Index
from graphkiln_compiler.ir.statements import Alias, Alloc, Block, Fault, For, Resize
from graphkiln_compiler.ir.types import I64, Buffer

_ON_STACK = 4096  # bytes in one temporary
_STACK_BUDGET = 32768  # bytes of arrays in one function


def _fits_stack(f: Frame, s: Alloc, lanes: int) -> bool:
    count = s.extent.constant
    if count is None or s.buffer.pinned:
        return False
    size = count * lanes * s.buffer.dtype.size
    return count == 1 or (0 < size <= _ON_STACK and f.stack_bytes + size <= _STACK_BUDGET)


def _reserve(f: Frame, buffer: Buffer, extent: Index, lanes: int, slot: str | None = None) -> Memory:
    if slot is None:
        slot = f.fn.alloca("[2 x i64]", "[2 x i64] zeroinitializer")
        f.slots.append(slot)
    count, overflowed = exactly(f, extent)
    if overflowed.text != "false":
        count = Value(f.fn.emit(f"select i1 {overflowed.text}, i64 {I64.highest}, i64 {count.text}"))
    pointer = f.call("ptr", "gk.reserve", ("ptr", slot), ("i64", count.text), ("i64", str(buffer.dtype.size * lanes)))
    with f.failing(f.fn.emit(f"icmp eq ptr {pointer}, null")):
        f.leave(str(int(Fault.MEMORY_LIMIT)))
    return Memory(pointer, lanes, slot=slot)


def _clear(f: Frame, buffer: Buffer, memory: Memory, extent: Index) -> None:
    count = operate(f, "max", I64, [(evaluate(f, extent), I64), (Value("0"), I64)]).text
    if extent.constant == 1:
        kind = value_type(stored_as(buffer.dtype), memory.lanes)
        return f.fn.do(f"store {kind} zeroinitializer, ptr {memory.pointer}, align {buffer.dtype.size}")
    size = f.pure(f"mul i64 {count}, {buffer.dtype.size * memory.lanes}")
    f.fn.call("void", "llvm.memset.p0.i64", [("ptr", memory.pointer), ("i8", "0"), ("i64", size), ("i1", "false")])


def reserve_ahead(f: Frame, block: Block, lanes: int) -> list[Buffer]:
    """Reserves now what a loop's body would ask for in every turn. Forget the buffers when the loop ends."""
    buffers = []
    for s in block:
        if isinstance(s, For):
            buffers += reserve_ahead(f, s.body, max(lanes, s.schedule.lanes)) if s.schedule.work is None else []
        elif isinstance(s, Alloc) and s.extent.vars <= f.tame and not s.buffer.pinned:
            if s.buffer in f.reserved or _fits_stack(f, s, lanes):
                continue
            f.reserved[s.buffer] = _reserve(f, s.buffer, s.extent, lanes)
            buffers.append(s.buffer)
    return buffers


def allocate(f: Frame, s: Alloc) -> None:
    if s.buffer in f.reserved:
        memory = f.reserved[s.buffer]
    elif _fits_stack(f, s, f.lanes):
        count, kind = s.extent.constant or 0, value_type(stored_as(s.buffer.dtype), f.lanes)
        f.stack_bytes += count * f.lanes * s.buffer.dtype.size if count > 1 else 0
        memory = Memory(f.fn.alloca(kind if count == 1 else f"[{count} x {kind}], align 64"))
    else:
        memory = _reserve(f, s.buffer, s.extent, f.lanes)
    memory = Memory(memory.pointer, f.lanes, f.mask, memory.slot)
    if s.zeroed:
        _clear(f, s.buffer, memory, s.extent)
    f.memory[s.buffer] = pinned_at(f, memory.pointer, memory.slot) if s.buffer.pinned else memory


def pinned_at(f: Frame, pointer: str, slot: str | None = None) -> Memory:
    holder = f.fn.alloca("ptr")
    f.fn.do(f"store ptr {pointer}, ptr {holder}")
    return Memory(holder, slot=slot)


def adopt(f: Frame, buffer: Buffer, table: str, entry: int) -> None:
    """Binds a buffer that belongs to the caller, whose address is in a table."""
    f.memory[buffer] = Memory(table, entry=entry, foreign=True)
    if not (f.context.crowded or buffer.pinned):
        f.memory[buffer] = Memory(base_of(f, buffer), foreign=True)


def resize(f: Frame, s: Resize) -> None:
    old = f.memory[s.buffer]
    if s.extent.constant == 0:
        release(f, s.buffer)
        return
    new = _reserve(f, s.buffer, s.extent, 1, old.slot)
    _clear(f, s.buffer, new, s.extent)
    f.fn.do(f"store ptr {new.pointer}, ptr {old.pointer}")


def alias(f: Frame, s: Alias) -> None:
    selector, pointer = evaluate(f, s.selector).text, "null"
    for number, choice in enumerate(s.choices):
        chosen = f.pure(f"icmp eq i64 {selector}, {number}")
        pointer = f.fn.emit(f"select i1 {chosen}, ptr {base_of(f, choice)}, ptr {pointer}")
    f.memory[s.buffer] = pinned_at(f, pointer)


def release(f: Frame, buffer: Buffer) -> None:
    if (slot := f.memory[buffer].slot) is not None:
        f.call("void", "gk.release", ("ptr", slot))
