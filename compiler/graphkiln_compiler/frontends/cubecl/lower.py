"""Writes a program as IR: its control flow here, and every other instruction in the module for its family."""

from collections.abc import Callable

from graphkiln_compiler.frontends.cubecl import arithmetic, atomics, matrices, memory, planes
from graphkiln_compiler.frontends.cubecl.envelope import Envelope
from graphkiln_compiler.frontends.cubecl.json_nodes import Problems
from graphkiln_compiler.frontends.cubecl.program import Instruction, Program, Scope
from graphkiln_compiler.frontends.cubecl.unit import Unit
from graphkiln_compiler.ir.expressions import FALSE, TRUE, Expr, Load, cast, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index
from graphkiln_compiler.ir.statements import Alloc, Block, Check, Fault, For, If, Jump, Kernel, While
from graphkiln_compiler.ir.types import BOOL, I64, U32, U64, Buffer, Var

_HANDLERS: dict[str, Callable[[Unit, Instruction], None]] = {
    "Metadata": memory.metadata,
    "Atomic": atomics.atomic,
    "Synchronization": planes.synchronize,
    "Plane": planes.plane,
    "CoopMma": matrices.cooperate,
    **dict.fromkeys(("Index", "UncheckedIndex"), memory.read_item),
    **dict.fromkeys(("IndexAssign", "UncheckedIndexAssign"), memory.write_item),
    **dict.fromkeys(("CopyMemory", "CopyMemoryBulk"), memory.copy_items),
}


def lower(program: Program, envelope: Envelope, problems: Problems) -> Kernel:
    u = Unit(program, envelope)
    body = _Flow(u, problems).scope(program.body)
    # CubeCL holds each of these in a u32.
    checks = [Check(index(size), index(1 << 32), size.name, Fault.INVALID_ARGUMENTS) for size in envelope.sizes]
    launch = u.grid.around(tuple(u.per_cube), body)
    return Kernel(envelope.name, (*envelope.arguments, *envelope.sizes), (*checks, *u.per_kernel, *launch))


class _Flow:
    """A unit ends by continuing the loop over units. From inside its own loops, it sets a flag and breaks out."""

    def __init__(self, u: Unit, problems: Problems) -> None:
        self.u, self.b, self.problems = u, u.b, problems
        self._loops = 0
        self._returns = 0  # seen so far
        self._finished = Load(Buffer(BOOL), ZERO)

    def scope(self, scope: Scope) -> Block:
        with self.b.block() as out:
            for instruction in scope.instructions:
                for slot in instruction.declares:
                    self.u.declare(slot)
                with self.problems.noted():
                    self._instruction(instruction)
                if instruction.name in ("Return", "Break"):
                    break
        return tuple(out)

    def _instruction(self, instruction: Instruction) -> None:
        match instruction.name:
            case "If" | "IfElse":
                self.b.add(If(self.u.scalar(instruction.operands[0], BOOL), *map(self.scope, instruction.scopes)))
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
                self._leave()
            case "Copy" if instruction.target.type.atomic:
                atomics.copy_pointer(self.u, instruction)
            case name:
                handler = _HANDLERS.get(instruction.family) or _HANDLERS.get(name, arithmetic.evaluate)
                handler(self.u, instruction)

    def _leave(self) -> None:
        self.b.add(Jump("break" if self._loops else "continue"))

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
            self._finished = Load(Buffer(BOOL), ZERO)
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
