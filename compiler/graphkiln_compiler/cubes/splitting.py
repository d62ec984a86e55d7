"""Cuts a unit's code into stretches between collectives, and moves the control flow around those outside.

Where units go different ways, those that wait are asleep: each holds the number of the point at which it wakes.
Code outside the stretches runs only while some unit is awake, so it can cause no fault that no unit would.
"""

from itertools import count

from graphkiln_compiler.cubes.footprints import Footprints
from graphkiln_compiler.cubes.group import Group
from graphkiln_compiler.cubes.planes import Exchange
from graphkiln_compiler.cubes.spilling import Stretch, spill
from graphkiln_compiler.cubes.uniformity import Uniformity
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.collectives import PLANE_SIZE, Barrier, Plane
from graphkiln_compiler.ir.expressions import TRUE, Expr, Load, cast, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index, index, minimum
from graphkiln_compiler.ir.rewrite import map_blocks, walk
from graphkiln_compiler.ir.statements import Alloc, Block, Check, Fault, For, If, Jump, Let, Statement, Store, While
from graphkiln_compiler.ir.types import BOOL, I32, I64, Buffer, Var

_AWAKE = const(I32, 0)
_FINISHED = const(I32, -1)


def split(body: Block, group: Group, aliased: set[Buffer]) -> Block:
    footprints = Footprints()
    end = max(position for position, s in enumerate(body) if footprints[s].meets) + 1
    uniformity = Uniformity(body[:end], body[end:], group, footprints, aliased)
    splitter = _Splitter(group, footprints, uniformity)
    block = splitter.run(body[:end], body[end:])
    return spill(block, splitter.stretches, splitter.results, group, footprints)


class _Splitter:
    def __init__(self, group: Group, footprints: Footprints, uniformity: Uniformity) -> None:
        self.group, self.footprints, self.uniformity = group, footprints, uniformity
        self.b = Builder()
        self.stretches: dict[Statement, Stretch] = {}  # by the statement that stands in for each
        self.results: set[Buffer] = set()  # of plane operations
        self._pending: list[Statement] = []
        self._pending_uses: set[Var | Buffer] = set()
        self._state = Load(Buffer(I32), group.unit)
        self._left: Load | None = None  # whether a unit has passed a "leave", if any can
        self._some_sleep = False
        self._parted = False  # whether units that have not ended may be asleep
        self._points = (const(I32, number) for number in count(1))
        self._wakes: dict[str, Expr] | None = None  # where each kind of jump leads, if it puts a unit to sleep

    def run(self, body: Block, tail: Block) -> Block:
        if self.uniformity.divergent:
            self.b.add(Alloc(self._state.buffer, index(self.group.size)))
        if any(isinstance(s, Barrier) and s.kind == "leave" for s in walk(body)):
            self._left = Load(self.b.alloc(BOOL, self.group.size), self.group.unit)
        if None in self.uniformity.divergent:
            self._wakes = {"continue": _FINISHED}
        with self.b.loop(ONE):  # "continue" leaves it
            self._block(body)
            self._per_unit(*tail)
            self._cut()
        return self.b.finish()

    def _per_unit(self, *statements: Statement) -> None:
        self._pending += statements
        self._pending_uses.update(used for s in statements for used in self.footprints[s].uses)

    def _cut(self) -> None:
        if self._pending:
            stand_in = While(())
            awake = op("eq", self._state, _AWAKE) if self._some_sleep else None
            self.stretches[stand_in] = Stretch(tuple(self._pending), awake)
            self.b.add(stand_in)
            self._pending, self._pending_uses = [], set()

    def _block(self, block: Block) -> None:
        planes_are_whole = False  # a barrier has found them so, and no unit has gone another way since
        for s in block:
            footprint, some_slept = self.footprints[s], self._some_sleep
            if isinstance(s, Barrier) and s.scope == "plane" and planes_are_whole:
                self._cut()
            elif isinstance(s, Barrier):
                self._barrier(s)
                planes_are_whole = s.kind == "whole"
            elif isinstance(s, Plane):
                self._plane(s)
            elif footprint.meets:
                self._open(s)
                self._some_sleep = some_slept
            elif s in self.uniformity.per_unit:
                self._per_unit(*self._with_sleep((s,)))
            else:  # it goes ahead of the stretch, unless that could tell
                if footprint.jumps or not self._pending_uses.isdisjoint(footprint.writes):
                    self._cut()
                self.b.add(s)
            planes_are_whole &= not footprint.jumps
            if footprint.jumps and self._wakes:
                self._cut()
                self._some_sleep = True
                self._jump_if_all_sleep("continue")

    def _with_sleep(self, block: Block) -> Block:
        """Makes each jump put its unit to sleep."""
        out: list[Statement] = []
        for s in block:
            if isinstance(s, Jump) and self._wakes:
                out += self._sleep(self._wakes[s.kind]), Jump("continue")
            else:
                out.append(map_blocks(s, self._with_sleep) if self.footprints[s].jumps else s)
        return tuple(out)

    def _closed(self, block: Block) -> Block:
        with self.b.block() as out:
            self._block(block)
            self._cut()
        return tuple(out)

    def _open(self, s: Statement) -> None:
        outer, some_slept, parted = self._wakes, self._some_sleep, self._parted
        if s in self.uniformity.divergent:
            self._parted = True
            if isinstance(s, If):
                self._divergent_branch(s)
            else:
                assert isinstance(s, For | While)
                self._divergent_loop(s)
        else:
            self._cut()
            self._wakes = outer if isinstance(s, If) else None

            def change(block: Block) -> Block:
                self._some_sleep = some_slept
                return self._closed(block)

            self.b.add(map_blocks(s, change))
        self._wakes, self._parted = outer, parted

    def _divergent_branch(self, s: If) -> None:
        otherwise, after = next(self._points), next(self._points)
        self._per_unit(self._sleep(select(s.condition, _AWAKE, otherwise)))
        self._cut()
        self._region(s.then)
        if s.orelse:
            self._change_states({_AWAKE: after, otherwise: _AWAKE})
            self._region(s.orelse)
        self._change_states({after if s.orelse else otherwise: _AWAKE})

    def _region(self, block: Block) -> None:
        self._some_sleep = True
        with self.b.loop(ONE):
            self._jump_if_all_sleep("continue")
            self.b.add(*self._closed(block))

    def _divergent_loop(self, loop: For | While) -> None:
        after, again = next(self._points), next(self._points)
        limit, turn = Var(), Load(Buffer(I64), ZERO)
        if isinstance(loop, For):
            self._per_unit(Let(limit, loop.count))
            self.b.add(Alloc(turn.buffer, ONE))
        self._cut()
        self._wakes, self._some_sleep = {"break": after, "continue": again}, True
        with self.b.block() as body:
            if isinstance(loop, For):
                self.b.add(Let(loop.var, turn))
                self.b.store(turn, index(loop.var) + 1)
                self._per_unit(self._sleep(select(op("lt", loop.var, limit), _AWAKE, after)))
                self._cut()
            self._jump_if_all_sleep("break")
            with self.b.loop(ONE):
                self.b.add(*self._closed(loop.body))
            self._change_states({again: _AWAKE})
        self.b.add(While(tuple(body)))
        self._change_states({after: _AWAKE})

    def _sleep(self, until: Expr) -> Store:
        return Store(self._state.buffer, self._state.index, until)

    def _change_states(self, changes: dict[Expr, Expr]) -> None:
        with self.b.loop(self.group.size) as unit:
            state = Load(self._state.buffer, unit)
            new = old = self.b.let(state)
            for before, after in changes.items():
                new = select(op("eq", old, before), after, new)
            self.b.store(state, new)

    def _count(self, first: Index, units: Index, or_ended: bool = False) -> Index:
        """Of the units that are awake."""
        total = self.b.cell(const(I32, 0))
        with self.b.loop(units) as unit:
            state = Load(self._state.buffer, first + unit)
            counts = op("le" if or_ended else "eq", state, _AWAKE)
            if or_ended and self._left:
                counts = op("or", counts, Load(self._left.buffer, first + unit))
            self.b.store(total, cast(counts, I32), "add")
        return self.b.index(total)

    def _jump_if_all_sleep(self, kind: str) -> None:
        with self.b.when(op("eq", self._count(ZERO, index(self.group.size)), ZERO)):
            self.b.add(Jump(kind))

    def _barrier(self, barrier: Barrier) -> None:
        if barrier.kind == "leave" and self._left:
            return self._per_unit(Store(self._left.buffer, self._left.index, TRUE))
        self._cut()
        excuses = barrier.kind == "wait"
        if not self._some_sleep or (excuses and not self._parted):
            return
        size = self.group.size
        span = size if barrier.scope == "cube" else min(size, PLANE_SIZE)
        with self.b.loop(-(-size // span)) as part:
            units = minimum(span, size - part * span) if size % span else index(span)
            awake = self._count(part * span, units)
            arrived = self._count(part * span, units, or_ended=True) if excuses else awake
            self.b.add(Check(awake * (units - arrived), ONE, fault=Fault.DIVERGENT_BARRIER))
        may_have_ended = self._left is not None or None in self.uniformity.divergent
        self._some_sleep = span < size or (excuses and may_have_ended)

    def _plane(self, s: Plane) -> None:
        exchange = Exchange(s, self.group, self.b)
        self._per_unit(exchange.offer(self._some_sleep))
        self._cut()
        self._per_unit(*exchange.take())
        self.results.add(exchange.values)
