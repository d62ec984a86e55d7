"""A cube's `Barrier` objects, as counters in shared memory. A phase is over when it has all its arrivals and bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkiln_compiler.frontends.cubecl import versions
from graphkiln_compiler.frontends.cubecl.program import Instruction, Scope
from graphkiln_compiler.frontends.cubecl.rounds import Await, in_rounds
from graphkiln_compiler.frontends.cubecl.variables import Variable
from graphkiln_compiler.ir.expressions import Load, op
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index, maximum, mod
from graphkiln_compiler.ir.statements import Alloc, Atomic, Block
from graphkiln_compiler.ir.types import BOOL, I64, U32, Buffer, Var

if TYPE_CHECKING:
    from graphkiln_compiler.frontends.cubecl.unit import Unit

# A barrier's counters: the phases that are over, all arrivals so far, the bytes still due, and the arrivals in a phase.
_PHASES, _ARRIVED, _BYTES, _PER_PHASE, _COUNTERS = range(5)
_COUNTING = ("InitManual", "Arrive", "ArriveTx", "ExpectTx", "MemCopyAsyncTx", "Wait", "WaitParity")


def needs_counting(scope: Scope, units: int, in_branch: bool = False) -> bool:
    """If all units arrive and wait in one step, and at one place, that step is just a `sync_cube()`."""
    for x in scope.instructions:
        if _is_on_shared_barrier(x) and (x.name in _COUNTING or (x.name == "ArriveAndWait" and in_branch)):
            return True
        if _is_on_shared_barrier(x) and x.name == "Init" and not _is_cube_size(x.operands[0], units):
            return True
        if any(needs_counting(inner, units, in_branch or not x.name.endswith("Loop")) for inner in x.scopes):
            return True
    return False


def _is_on_shared_barrier(instruction: Instruction) -> bool:
    has_barrier = instruction.family == "Barrier" and instruction.name != "CopyAsync"
    return has_barrier and versions.barrier_level(instruction.fields["barrier"]) != "Unit"


def _is_cube_size(count: Variable, units: int) -> bool:
    return count.id == "CubeDim" or (count.kind == "ConstantScalar" and count.value == units)


class Arrivals:
    def __init__(self, u: Unit) -> None:
        self.u, self.b = u, u.b
        self._counters, self._tokens = Buffer(I64), Buffer(I64)  # a unit has one token for each barrier
        self._numbers: dict[int, int] = {}

    def around(self, body: Block) -> Block:
        """It takes the whole of a unit's code."""
        self.u.per_cube.append(Alloc(self._counters, index(len(self._numbers) * _COUNTERS)))
        return Alloc(self._tokens, index(len(self._numbers))), *in_rounds(body, self._counters, self.u.per_cube)

    def write(self, instruction: Instruction) -> None:
        number, operands = self._number(instruction), instruction.operands
        first, token = index(number * _COUNTERS), Load(self._tokens, index(number))
        match instruction.name:
            case "Init":
                with self.b.when(self.u.scalar(operands[1], BOOL)):
                    self._start(first, self._count(instruction, 0))
            case "InitManual":
                self._start(first, self._count(instruction, 0))
            case "Arrive":
                self.b.store(token, self._arrive(first, ONE))
            case "ArriveTx":
                self._add(first + _BYTES, self._count(instruction, 1))
                self.b.store(token, self._arrive(first, self._count(instruction, 0)))
            case "ExpectTx":
                self._add(first + _BYTES, self._count(instruction, 0))
                self._settle(first)
            case "MemCopyAsyncTx":
                dtype, lanes, _ = operands[0].type
                self._add(first + _BYTES, self._count(instruction, 1) * -(lanes * dtype.size))
                self._settle(first)
            case "Wait":
                self.b.add(Await(counter=first, goal=self.b.index(token)))
            case "ArriveAndWait":
                self.b.add(Await(counter=first, goal=self._arrive(first, ONE)))
            case "WaitParity":
                self.b.add(Await(counter=first, goal=self._parity_goal(first, self._count(instruction, 0))))

    def _number(self, instruction: Instruction) -> int:
        kind, payload = instruction.fields["barrier"]["kind"].variant()
        if kind not in ("Shared", "Barrier"):
            raise instruction.error("a barrier that is copied, or kept in an array, is not supported", "unsupported")
        return self._numbers.setdefault(payload["id"].integer(), len(self._numbers))

    def _count(self, instruction: Instruction, position: int) -> Index:
        return self.b.index(self.u.scalar(instruction.operands[position], U32))

    def _start(self, first: Index, per_phase: Index) -> None:
        for counter, value in ((_PHASES, ZERO), (_ARRIVED, ZERO), (_BYTES, ZERO), (_PER_PHASE, per_phase)):
            self.b.store(Load(self._counters, first + counter), value)

    def _add(self, counter: Index, amount: Index) -> Index:
        before = Var()
        self.b.add(Atomic(before, self._counters, counter, "add", amount))
        return index(before)

    def _phases_in(self, first: Index, arrivals: Index) -> Index:
        return div(arrivals, maximum(self.b.index(Load(self._counters, first + _PER_PHASE)), ONE))

    def _settle(self, first: Index) -> None:
        """A phase that is over stays so, whatever bytes the next one comes to expect."""
        with self.b.when(op("eq", self._add(first + _BYTES, ZERO), ZERO)):
            phases = self._phases_in(first, self._add(first + _ARRIVED, ZERO))
            self.b.add(Atomic(Var(), self._counters, first + _PHASES, "max", phases))

    def _arrive(self, first: Index, arrivals: Index) -> Index:
        """Gives the count of phases that includes the one they came in."""
        earlier = self._add(first + _ARRIVED, arrivals)
        self._settle(first)
        return self._phases_in(first, earlier) + 1

    def _parity_goal(self, first: Index, parity: Index) -> Index:
        """The parity names the present phase, or else the one before it, which is over."""
        phase = self._add(first + _PHASES, ZERO)
        return phase + mod(phase + parity + 1, 2)
