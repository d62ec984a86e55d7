"""Hints to the caches: prefetches, and stores that go straight to memory.

An ordinary store first reads the line that it is about to overwrite. When the arrays are too large for the cache, that
read is wasted, and it is a quarter to a third of an element-wise kernel's traffic.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from graphkiln_compiler.analysis.effects import block_effects
from graphkiln_compiler.codegen.frame import Frame, Value
from graphkiln_compiler.codegen.text import value_type
from graphkiln_compiler.codegen.values import in_first_lane, integer
from graphkiln_compiler.ir.rewrite import Place, walk
from graphkiln_compiler.ir.statements import Block, For, Store
from graphkiln_compiler.ir.types import Buffer
from graphkiln_compiler.target import Target

STREAM_ABOVE = 40 << 20  # bytes of arguments
_SHORTEST_EVEN, _SHORTEST_RAGGED = 256, 32768  # elements
_LINE = 64
_ALIGNMENT = 16  # what `malloc` gives, and all that a narrow streaming store needs


def streamed_buffers(block: Block, target: Target) -> frozenset[Buffer]:
    """The arguments that a top-level loop on threads writes, and nothing reads."""
    if not target.triple.startswith("x86"):
        return frozenset()
    threaded = (s for s in block if isinstance(s, For) and s.schedule.work is not None)
    written = {s.buffer for loop in threaded for s in walk(loop.body) if isinstance(s, Store)}
    reads = block_effects(block).reads | {s.buffer for s in walk(block) if isinstance(s, Store) and s.combine}
    return frozenset(b for b in written if b.name is not None and not b.pinned and b not in reads)


@contextmanager
def over_range(f: Frame, begin: Value, end: Value, lanes: int) -> Iterator[None]:
    """A line that is only partly streamed is slow, so a run must be long, or of some length and have no ragged end."""
    outer = f.streaming
    if end.text.isdecimal() and int(end.text) < _SHORTEST_EVEN:
        f.streaming = "false"
    elif outer != "false":
        length = integer(f, "sub", end, begin)
        even = integer(f, "icmp eq", integer(f, "and", length, Value(str(lanes - 1))), Value("0"))
        least = f.pure(f"select i1 {even.text}, i64 {_SHORTEST_EVEN}, i64 {_SHORTEST_RAGGED}")
        f.streaming = f.pure(f"and i1 {outer}, {integer(f, 'icmp sge', length, Value(least)).text}")
    yield
    f.streaming = outer


def try_streaming(f: Frame, kind: str, value: str, pointer: str) -> str:
    """Streams a whole vector where it can, and goes on in the case that it can't. Returns the label to join after."""
    low = f.fn.emit(f"and i64 {f.fn.emit(f'ptrtoint ptr {pointer} to i64')}, {_ALIGNMENT - 1}")
    able = f.fn.emit(f"and i1 {f.streaming}, {f.fn.emit(f'icmp eq i64 {low}, 0')}")
    if f.mask:
        able = f.fn.emit(f"and i1 {able}, {f.fn.emit(f'icmp eq i{f.lanes} {f.bits(f.mask)}, -1')}")
    otherwise, end = f.branch(able), f.fn.fresh("stored")
    f.context.module.parts["!1"] = "!1 = !{i32 1}"
    f.fn.do(f"store {kind} {value}, ptr {pointer}, align {_ALIGNMENT}, !nontemporal !1")
    f.fn.do(f"br label %{end}")
    f.fn.start(otherwise)
    return end


def fence(f: Frame) -> None:
    """Streamed stores are not ordered with others, so a task must finish them before it reports back."""
    if f.streaming != "false":
        with f.when(f.streaming):
            f.fn.call("void", "llvm.x86.sse.sfence", [])


def prefetch(f: Frame, places: tuple[Place, ...]) -> None:
    for buffer, at in () if f.context.crowded else places:
        start = in_first_lane(f, at)
        for lane in range(0, f.lanes, _LINE // buffer.dtype.size):
            offset = f.pure(f"add i64 {start}, {lane}")
            line = f.pure(f"getelementptr {value_type(buffer.dtype)}, ptr {f.memory[buffer].pointer}, i64 {offset}")
            f.fn.call("void", "llvm.prefetch.p0", [("ptr", line), ("i32", "0"), ("i32", "3"), ("i32", "1")])
