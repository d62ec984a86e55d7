"""Lets units wait for each other at different places, as those that load and those that compute do.

The units run in rounds. In a round each goes on to its next wait, notes that point, and passes over the rest of its
code. Then all meet, and those whose wait is over take the next round: they pass over their code up to that point, and
go on from there. If no wait is over, none ever will be, and that is a fault.

A wait can split a plane, so ahead of the next plane operation its units wait for those that are further back.
"""

from dataclasses import dataclass
from functools import partial
from itertools import count, groupby

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.collectives import Barrier, Plane
from graphkiln_compiler.ir.expressions import FALSE, TRUE, Expr, Load, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index, index
from graphkiln_compiler.ir.rewrite import Place, Rewriter, blocks, map_blocks, walk
from graphkiln_compiler.ir.statements import (
    Alloc,
    Atomic,
    Block,
    Check,
    Fault,
    For,
    If,
    Jump,
    Let,
    Statement,
    Store,
    While,
)
from graphkiln_compiler.ir.types import BOOL, I32, I64, Buffer, DType, Var

_RUNNING, _ENDED = const(I32, 0), const(I32, -1)
_SCOPES = {"cube": index(-1), "plane": index(-2), "join": index(-3)}  # what a unit watches, where that is no counter


@dataclass(frozen=True, eq=False, slots=True)
class Await(Barrier):
    """Waits until the counter at `counter` has reached `goal`."""

    counter: Index = ZERO
    goal: Index = ZERO


def in_rounds(body: Block, counters: Buffer, per_cube: list[Statement]) -> Block:
    """A unit's code without any `Await`. What all units do alike at its start stays as it is."""
    starts = (at for at, s in enumerate(body) if any(isinstance(x, Await | Jump) for x in walk((s,))))
    start = next(starts, len(body))
    if not _awaits(body[start:]):
        return body
    notices = Buffer(I64)
    per_cube.append(Alloc(notices, index(3)))
    return body[:start] + _Rounds(counters, notices).around(_with_joins(_without_leaves(body[start:])))


def _without_leaves(block: Block) -> Block:
    """A unit that has ended still meets the others after each round."""
    kept = (s for s in block if not (isinstance(s, Barrier) and s.kind == "leave"))
    return tuple(map_blocks(s, _without_leaves) for s in kept)


def _with_joins(block: Block, repeats: bool = False) -> Block:
    """A join comes as late as it can, since the units that are ahead may have yet to end the others' wait."""
    found: list[Statement] = []
    is_split = False
    for s in block:
        if is_split and _needs_plane((s,)):
            found.append(Await(counter=_SCOPES["join"]))
            is_split = False
        found.append(map_blocks(s, partial(_with_joins, repeats=isinstance(s, For | While))))
        is_split |= _awaits((s,))
    if is_split and repeats and _needs_plane(block):
        found.append(Await(counter=_SCOPES["join"]))
    return tuple(found)


def _needs_plane(block: Block) -> bool:
    return any(isinstance(s, Plane) or (isinstance(s, Barrier) and s.scope == "plane") for s in walk(block))


def _awaits(block: Block) -> bool:
    return any(isinstance(s, Await) for s in walk(block))


def _waits(s: Statement) -> bool:
    """A plane's matrix operations need no round of their own, since its units go on together."""
    return any(isinstance(x, Barrier) and (x.kind == "wait" or x.scope == "cube") for x in walk((s,)))


class _Rounds:
    def __init__(self, counters: Buffer, notices: Buffer) -> None:
        self.b, self.counters = Builder(), counters
        # Each holds the last round in which it was true of some unit, so that nobody has to clear it.
        self._away, self._woken, self._alive = (Load(notices, index(at)) for at in range(3))
        self._point, self._watched, self._goal = (self._cell(dtype) for dtype in (I32, I64, I64))
        self._running = op("eq", self._point, _RUNNING)
        self._points = (const(I32, number) for number in count(1))  # an earlier one has a higher number
        self._kept: dict[Var, Load] = {}  # values that outlast a wait
        self._bound: set[Var] = set()  # by the code that runs in rounds
        self._used_later: set[Buffer] = set()

    def _cell(self, dtype: DType) -> Load:
        return Load(self.b.alloc(dtype), ZERO)

    def around(self, body: Block) -> Block:
        b = self.b
        self._bound = {s.var for s in walk(body) if isinstance(s, Let | Atomic | Plane | For)}
        resumable, ready, number = self._resumable(body), b.cell(TRUE), self._cell(I64)
        with b.block() as one_round:
            with b.when(ready):
                b.add(For(Var(), ONE, resumable))  # a unit that ends continues this loop
                b.store(self._point, select(self._running, _ENDED, self._point))
            b.store(number, ONE, "add")
            self._meet(ready, b.let(number))
        b.add(While(tuple(one_round)))
        return b.finish()

    def _meet(self, ready: Load, number: Expr) -> None:
        b = self.b
        alive, watched = b.let(op("ne", self._point, _ENDED)), b.index(self._watched)
        with b.when(op("and", alive, op("ne", watched, _SCOPES["cube"]))):
            b.store(self._away, number)
        b.add(Barrier())
        in_plane, hindmost = Var(BOOL), Var(I32)
        b.add(Plane(hindmost, "reduce", b.let(self._point), "max"))
        b.add(Plane(in_plane, "reduce", op("or", op("not", alive), op("eq", watched, _SCOPES["plane"])), "and"))
        b.store(ready, FALSE)
        with b.when(alive):
            b.store(self._alive, number)
            b.store(ready, select(op("eq", watched, _SCOPES["plane"]), in_plane, op("ne", self._away, number)))
            with b.when(op("eq", watched, _SCOPES["join"])):
                b.store(ready, op("eq", self._point, hindmost))
            with b.when(op("le", ZERO, watched)):
                b.store(ready, op("le", self._goal, Load(self.counters, watched)))
        with b.when(ready):
            b.store(self._woken, number)
        b.add(Barrier())
        with b.when(op("ne", self._woken, number)):
            b.add(Check(b.index(op("eq", self._alive, number)), ONE, fault=Fault.DIVERGENT_BARRIER), Jump("break"))

    def _resumable(self, block: Block) -> Block:
        """It is written from its end, so that each part knows which of its values a later one needs."""
        parts: list[Block] = []
        for waits, statements in groupby(reversed(block), _waits):
            if waits:
                parts += map(self._open, statements)
            else:
                parts.append(self._while_running(tuple(statements)[::-1]))
        return tuple(s for part in reversed(parts) for s in part)

    def _open(self, s: Statement) -> Block:
        if isinstance(s, Barrier):
            return self._wait(s)
        if isinstance(s, If):
            sides, taken = [self._resumable(side) for side in blocks(s)], self._cell(BOOL)
            return (*self._while_running((_store(taken, s.condition),)), If(taken, *sides))
        assert isinstance(s, For | While)
        body = (*self._resumable(s.body), If(op("not", self._running), (Jump("break"),)))
        if isinstance(s, While):
            return (While(body),)
        turn, limit = self._cell(I64), self._cell(I64)
        leave = If(op("le", limit, turn), (Jump("break"),))
        head = self._while_running((leave, Let(s.var, turn), _store(turn, index(s.var) + 1)))
        return (*self._while_running((_store(turn, ZERO), _store(limit, s.count))), While(head + body))

    def _wait(self, s: Barrier) -> Block:
        watched, goal = (s.counter, s.goal) if isinstance(s, Await) else (_SCOPES[s.scope], ZERO)
        note = self._while_running((_store(self._watched, watched), _store(self._goal, goal)))
        here = next(self._points)
        point = select(self._running, here, select(op("eq", self._point, here), _RUNNING, self._point))
        # The wait brings the units into one round, and the barrier itself then finds any that are missing.
        return (*note, _store(self._point, point), *[If(self._running, (s,))] * (s.kind == "whole"))

    def _while_running(self, run: Block) -> Block:
        """For code that holds no wait."""
        own = {s.var for s in walk(run) if isinstance(s, Let | Atomic | Plane | For)}
        reader = _Reader(self._bound - own)
        body = Builder()
        for s in reader.block(run):
            if isinstance(s, Alloc) and s.buffer in self._used_later:
                self.b.add(s)
                with body.loop(s.extent) as at:
                    body.store(Load(s.buffer, at), const(s.buffer.dtype, 0))
                continue
            body.add(s)
            if isinstance(s, Let | Atomic | Plane) and s.var in self._kept:
                body.store(self._kept[s.var], s.var)
        self._used_later |= reader.buffers
        self._kept |= {var: self._cell(var.dtype) for var in reader.copies if var not in self._kept}
        loads = (Let(copy, self._kept[var]) for var, copy in reader.copies.items())
        return (If(self._running, (*loads, *body.finish())),)


def _store(place: Load, value: Expr) -> Store:
    return Store(place.buffer, place.index, value)


class _Reader(Rewriter):
    """Gives each of `earlier` that the code uses a new name, and notes the buffers."""

    def __init__(self, earlier: set[Var]) -> None:
        self.earlier = earlier
        self.copies: dict[Var, Var] = {}
        self.buffers: set[Buffer] = set()

    def _copy(self, var: Var) -> Var:
        return self.copies.setdefault(var, Var(var.dtype))

    def index(self, value: Index) -> Index:
        used = sorted(value.vars & self.earlier, key=lambda var: var.order)
        return value.substitute({var: index(self._copy(var)) for var in used})

    def place(self, buffer: Buffer, at: Index) -> Place:
        self.buffers.add(buffer)
        return buffer, self.index(at)

    def expression(self, value: Expr) -> Expr:
        return self._copy(value) if isinstance(value, Var) and value in self.earlier else super().expression(value)
