"""The state of one LLVM function while it is written: what is bound, which lanes run, and how it leaves."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln_compiler.codegen import runtime
from graphkiln_compiler.codegen.text import Function, Module, vector_of
from graphkiln_compiler.ir.expressions import Expr
from graphkiln_compiler.ir.statements import Block, Statement
from graphkiln_compiler.ir.types import Buffer, Var

_NAME = re.compile(r"%v(\d+)")


class Value(NamedTuple):
    text: str
    varying: bool = False  # a vector with one element per lane, rather than one scalar for all


@dataclass(frozen=True)
class Memory:
    pointer: str  # for a pinned buffer, where its address is kept
    lanes: int = 1  # above 1, each lane has its own copy, and the copies are interleaved
    mask: str | None = None  # the lanes that were running when it was allocated
    slot: str | None = None  # the runtime's record of it, if it is on the heap
    entry: int | None = None  # if set, `pointer` is a table, and this entry of it holds the address
    foreign: bool = False  # other threads may see it


@dataclass(frozen=True)
class Context:
    """What all the functions of one body share."""

    module: Module
    positions: dict[str, int]  # of the parameters
    plain: bool = False  # the fallback: it has no assumptions to lean on, and is quick to compile rather than to run
    outlined_math: bool = False
    is_brief: bool = False  # its caller looks at the stop flag often enough
    # Sees each statement first, and returns whether it wrote it: for what only one kind of target has.
    special: Callable[[Frame, Statement], bool] | None = None
    # With very many arrays, their addresses are loaded at each use: keeping all in registers takes quadratic time.
    crowded: bool = False
    has_cubes: bool = False  # it runs a GPU's kernel on a CPU
    streamed: frozenset[Buffer] = frozenset()  # written past the caches, when the arguments are large


@dataclass
class LoopExits:
    """Scalar loops jump to labels. Among lanes a jump only records, in these slots, which lanes took it."""

    leave: str
    again: str


@dataclass
class _Preheader:
    start: int  # values with higher numbers were defined inside the loop
    lines: list[str]
    known: dict[str, str] = field(default_factory=dict)


@dataclass
class Frame:
    context: Context
    fn: Function
    values: dict[Var, Value] = field(default_factory=dict)
    ranks: dict[Var, int] = field(default_factory=dict)  # later bound, higher: they change more often
    tame: set[Var] = field(default_factory=set)  # the kernel's parameters
    lengths: set[Var] = field(default_factory=set)  # those of them that count elements, and so are never negative
    counters: set[Var] = field(default_factory=set)  # variables of the enclosing loops that tame values count
    memory: dict[Buffer, Memory] = field(default_factory=dict)
    reserved: dict[Buffer, Memory] = field(default_factory=dict)  # ahead of the loops that allocate them
    lanes: int = 1
    lane_var: Var | None = None  # its entry in `values` is lane 0's
    vector_body: Block = ()
    mask: str | None = None  # None if every lane runs
    loops: list[LoopExits] = field(default_factory=list)
    partials: dict[Buffer, Memory] = field(default_factory=dict)  # each lane's share of the reductions into cells
    kept_partials: dict[tuple[Buffer, int], Memory] = field(default_factory=dict)  # between vector loops, by lanes
    factors: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)  # of each `fused_mul`, for its store
    unsigned: dict[object, Expr] = field(default_factory=dict)  # the u32 that each int64 was cast from, among cubes
    streaming: str = "false"  # whether they are
    stack_bytes: int = 0
    slots: list[str] = field(default_factory=list)
    _known: dict[Hashable, str] = field(default_factory=dict)
    _exits: list[tuple[str, str]] = field(default_factory=list)
    _preheaders: list[_Preheader] = field(default_factory=list)
    _hoisted: dict[str, int] = field(default_factory=dict)
    _bound: int = 0

    def bind(self, var: Var, value: Value) -> None:
        self._bound += 1
        self.values[var], self.ranks[var] = value, self._bound

    def pure(self, instruction: str) -> str:
        """Emits an instruction without effects, unless an enclosing scope already has, outside all loops that it can.

        LLVM would do both, but the passes for it take longer than the rest of the compile.
        """
        if instruction not in self._known:
            depth = max(map(self._depth, _NAME.findall(instruction)), default=0) if self._preheaders else 0
            if depth == len(self._preheaders):
                self._known[instruction] = self.fn.emit(instruction)
            else:
                self._known[instruction] = self._hoist(instruction, depth)
        return self._known[instruction]

    def once(self, key: Hashable, write: Callable[[], str]) -> str:
        """What `write` gave for an equal key, if that was in an enclosing scope."""
        if key not in self._known:
            self._known[key] = write()
        return self._known[key]

    def _depth(self, number: str) -> int:
        """How many of the open loops hold a value's definition."""
        depth = self._hoisted.get(number)
        return sum(loop.start < int(number) for loop in self._preheaders) if depth is None else depth

    def _hoist(self, instruction: str, depth: int) -> str:
        loop = self._preheaders[depth]
        if instruction not in loop.known:
            name = loop.known[instruction] = self.fn.fresh("%v")
            loop.lines.append(f"  {name} = {instruction}")
            self._hoisted[name[2:]] = depth
        return loop.known[instruction]

    @contextmanager
    def looping(self) -> Iterator[None]:
        """Enter it just before the branch into a loop."""
        if not self.context.plain:
            self._preheaders.append(_Preheader(int(self.fn.fresh("")), self.fn.gap()))
        yield
        if not self.context.plain:
            self._preheaders.pop()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that does not dominate what follows it."""
        size, mask = len(self._known), self.mask
        yield
        self.mask = mask
        while len(self._known) > size:
            self._known.popitem()

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        """Calls the runtime, which always takes the run's state first."""
        runtime.require(self.context.module, name)
        return self.fn.call(result, name, [("ptr", "%state"), *args])

    def branch(self, condition: str, rarely: bool = False) -> str:
        """Goes on in a new block if the condition holds, and returns the label for when it doesn't."""
        then, otherwise = self.fn.fresh("then"), self.fn.fresh("else")
        if rarely:
            self.context.module.parts["!0"] = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        self.fn.do(f"br i1 {condition}, label %{then}, label %{otherwise}" + ", !prof !0" * rarely)
        self.fn.start(then)
        return otherwise

    def join(self, label: str) -> None:
        self.fn.do(f"br label %{label}")
        self.fn.start(label)

    @contextmanager
    def when(self, condition: str, rarely: bool = False) -> Iterator[None]:
        otherwise = None if condition == "true" else self.branch(condition, rarely)
        with self.scope():
            yield
        if otherwise:
            self.join(otherwise)

    @contextmanager
    def failing(self, condition: str) -> Iterator[None]:
        """The body runs rarely, and must end with `leave`."""
        otherwise = self.branch(condition, rarely=True)
        with self.scope():
            yield
        self.fn.start(otherwise)

    def leave(self, code: str) -> None:
        self._exits.append((code, self.fn.block))
        self.fn.do("br label %exit")

    def fault(self, code: int, array: str | None = None, at: str = "0", extent: str = "0", site: int = 0) -> None:
        position = str(self.context.positions.get(array, -1) if array is not None else -1)
        details = [("i64", text) for text in (at, extent, str(site))]
        self.leave(self.call("i32", "gk.fault", ("i32", str(int(code))), ("i32", position), *details))

    def pass_on(self, code: str) -> None:
        with self.failing(self.fn.emit(f"icmp ne i32 {code}, 0")):
            self.leave(code)

    def finish(self) -> None:
        self.leave("0")
        self.fn.start("exit")
        code = self.fn.emit("phi i32 " + ", ".join(f"[{code}, %{block}]" for code, block in self._exits))
        for slot in self.slots:
            self.call("void", "gk.release", ("ptr", slot))
        self.fn.do(f"ret i32 {code}")
        self.fn.finish()

    @property
    def mask_type(self) -> str:
        return vector_of("i1", self.lanes)

    @property
    def active(self) -> str:
        return self.mask or "splat (i1 true)"

    def restrict(self, condition: str) -> str:
        """The running lanes for which a varying condition holds."""
        return self.pure(f"and {self.mask_type} {self.mask}, {condition}") if self.mask else condition

    def invert(self, mask: str) -> str:
        return self.pure(f"xor {self.mask_type} {mask}, splat (i1 true)")

    def bits(self, mask: str) -> str:
        return self.pure(f"bitcast {self.mask_type} {mask} to i{self.lanes}")

    def any(self, mask: str) -> str:
        return self.pure(f"icmp ne i{self.lanes} {self.bits(mask)}, 0")


def new_frame(context: Context, name: str, parameters: str, linkage: str = "internal") -> Frame:
    attributes = 'nounwind "probe-stack"="inline-asm"' + (" optnone noinline" if context.plain else "")
    header = f"{linkage} i32 @{name}(ptr %state, {parameters}) {attributes}"
    context.module.parts[name] = ""
    return Frame(context, Function(context.module, name, header))
