"""Writes a program as IR: its control flow here, and every other instruction in the module for its family."""

from collections.abc import Callable

from graphkiln_compiler.frontends.cubecl import arithmetic, atomics, barriers, matrices, memory, planes
from graphkiln_compiler.frontends.cubecl.envelope import MAX_WIDE_SIZE, Envelope
from graphkiln_compiler.frontends.cubecl.json_nodes import Problems
from graphkiln_compiler.frontends.cubecl.program import Instruction, Program, Scope
from graphkiln_compiler.frontends.cubecl.unit import Unit
from graphkiln_compiler.ir.collectives import Barrier
from graphkiln_compiler.ir.expressions import FALSE, TRUE, Expr, Load, cast, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index
from graphkiln_compiler.ir.statements import Alloc, Block, Check, Fault, For, If, Jump, Kernel, While
from graphkiln_compiler.ir.types import BOOL, I64, U32, U64, Buffer, Var

_HANDLERS: dict[str, Callable[[Unit, Instruction], None]] = {
    "Metadata": memory.metadata,
    "Atomic": atomics.atomic,
    "Synchronization": barriers.synchronize,
    "Barrier": barriers.barrier,
    "Plane": planes.plane,
    "CoopMma": matrices.cooperate,
    **dict.fromkeys(("Index", "UncheckedIndex"), memory.read_item),
    **dict.fromkeys(("IndexAssign", "UncheckedIndexAssign"), memory.write_item),
    **dict.fromkeys(("CopyMemory", "CopyMemoryBulk"), memory.copy_items),
}


def lower(program: Program, envelope: Envelope, problems: Problems) -> tuple[Kernel, dict[str, list[int]]]:
    """The kernel, and the sites at which each of its own arrays can fault."""
    u = Unit(program, envelope)
    body = _Flow(u, problems).scope(program.body, is_last=True)
    if u.arrivals:
        body = u.arrivals.around(body)
    limit = index(1 << 32 if envelope.address is U32 else MAX_WIDE_SIZE)
    checks = [Check(index(size), limit, size.name, Fault.INVALID_ARGUMENTS) for size in envelope.sizes]
    launch = u.grid.around(tuple(u.per_cube), body)
    params = (*envelope.arguments, *envelope.sizes)
    last_strides = tuple(array.strides[-1] for array in envelope.buffers.values() if array.strides)
    return Kernel(envelope.name, params, (*checks, *u.per_kernel, *launch), likely_ones=last_strides), u.faults.sites


class _Flow:
    """A unit ends by continuing the loop over units. From inside its own loops, it sets a flag and breaks out."""

    def __init__(self, u: Unit, problems: Problems) -> None:
        self.u, self.b, self.problems = u, u.b, problems
        self._loops = 0
        self._loops_meet = False  # whether the outermost has a barrier
        self._returns = 0  # seen so far
        self._finished = Load(Buffer(BOOL), ZERO)

    def scope(self, scope: Scope, is_last: bool = False) -> Block:
        """`is_last` says that the unit ends after it."""
        with self.b.block() as out:
            for instruction in scope.instructions:
                for slot in instruction.declares:
                    self.u.declare(slot)
                    self.u.faults.homes[slot] = out
                self.u.bounds.note(instruction)
                with self.problems.noted(), self.u.faults.around(instruction):
                    self._instruction(instruction, is_last and instruction is scope.instructions[-1])
                if instruction.name in ("Return", "Break"):
                    break
        return tuple(out)

    def _instruction(self, instruction: Instruction, is_last: bool) -> None:
        match instruction.name:
            case "If" | "IfElse":
                self._branch(instruction, is_last)
            case "Switch":
                self._switch(instruction)
            case "Loop" | "RangeLoop":
                self._loop(instruction)
            case "Break" if not self._loops:
                raise instruction.error("there is no loop to leave")
            case "Break":
                self.b.add(Jump("break"))
            case "Return":
                self._returns += 1
                if self._loops:
                    self.b.store(self._finished, TRUE)
                    self.b.add(*[Barrier(kind="leave")] * self._loops_meet)
                self._leave()
            case "Copy" if instruction.target.type.atomic:
                atomics.copy_pointer(self.u, instruction)
            case name:
                handler = _HANDLERS.get(instruction.family) or _HANDLERS.get(name, arithmetic.evaluate)
                handler(self.u, instruction)

    def _leave(self) -> None:
        self.b.add(Jump("break" if self._loops else "continue"))

    def _branch(self, branch: Instruction, is_last: bool) -> None:
        """Units that end without reaching a barrier go first, so that it knows not to wait for them."""
        condition = self.u.scalar(branch.operands[0], BOOL)
        then, orelse = (*branch.scopes, Scope([], []))[:2]
        ends = is_last or any(instruction.name == "Return" for instruction in orelse.instructions)
        waits = [any(map(barriers.meets, side.instructions)) for side in (then, orelse)]
        first, second = self.scope(then, is_last), self.scope(orelse, is_last)
        if waits[0] == waits[1] or not (ends if waits[0] else is_last):
            return self.b.add(If(condition, first, second))
        ending, staying = (second, first) if waits[0] else (first, second)
        ending += () if ending and isinstance(ending[-1], Jump) else (Jump("continue"),)
        self.b.add(If(op("not", condition) if waits[0] else condition, ending), *staying)

    def _switch(self, switch: Instruction) -> None:
        """One branch after the other, since a chain of `else` would nest as deep as there are cases."""
        dtype = switch.operands[0].type.dtype
        arithmetic.require(switch, dtype, ("int", "uint", "bool"))
        value, *cases = (self.u.scalar(operand, dtype) for operand in switch.operands)
        matched: Expr = FALSE
        for case, scope in zip(cases, switch.scopes, strict=False):
            equal = self.b.let(op("eq", value, case))
            self.b.add(If(op("and", equal, op("not", matched)), self.scope(scope)))
            matched = self.b.let(op("or", matched, equal))
        self.b.add(If(op("not", matched), self.scope(switch.scopes[-1])))

    def _loop(self, instruction: Instruction) -> None:
        returns, outermost = self._returns, not self._loops
        if outermost:
            self._finished, self._loops_meet = Load(Buffer(BOOL), ZERO), barriers.meets(instruction)
        self._loops += 1
        try:
            loop = self._range(instruction) if instruction.out else While(self.scope(instruction.scopes[0]))
        finally:
            self._loops -= 1
        if self._returns == returns:
            return self.b.add(loop)
        self.b.add(*[Alloc(self._finished.buffer, ONE)] * outermost, loop)
        with self.b.when(self._finished):
            self._leave()

    def _range(self, loop: Instruction) -> For:
        """As in Rust, the bounds are read once and the counter never wraps."""
        dtype, inclusive = loop.target.type.dtype, loop.fields["inclusive"].flag()
        arithmetic.require(loop, dtype, ("int", "uint"))
        start, end = (self.u.scalar(bound, dtype) for bound in loop.operands[:2])
        step_value = self.u.scalar(loop.operands[2], U32) if loop.operands[2:] else const(U32, 1)
        step = self.b.index(step_value)
        if dtype.size < 8:
            count = div(self.b.index(end) + inclusive - self.b.index(start) + step - 1, step)
        else:
            count = self._wide_count(start, end, step_value, inclusive)
        var = Var()
        with self.b.block() as head:
            # In the counter's own type, which the optimizer can follow into the indices that are made of it.
            self.u.write(loop.target, [op("add", start, op("mul", cast(step_value, dtype), cast(var, dtype)))])
        return For(var, count, (*head, *self.scope(loop.scopes[0])))

    def _wide_count(self, start: Expr, end: Expr, step: Expr, inclusive: bool) -> Index:
        """The distance may not fit an int64. No run lasts for 2**62 turns, so those beyond are left out."""
        distance = op("sub", op("sub", cast(end, U64), cast(start, U64)), const(U64, not inclusive))
        later = op("min", op("div", distance, cast(step, U64)), const(U64, 1 << 62))
        runs = op("le" if inclusive else "lt", start, end)
        return self.b.index(select(runs, cast(later, I64), const(I64, -1))) + 1
