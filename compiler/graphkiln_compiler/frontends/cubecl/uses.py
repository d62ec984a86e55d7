"""Finds the values that are sure to be used. CubeCL computes both sides of `select`, `&&` and `||`, and GPUs let a
bad read or division pass if nothing comes of it. Only a value that may go unused carries its fault along.
"""

from typing import TypeAlias

from graphkiln_compiler.frontends.cubecl.program import Instruction, Scope
from graphkiln_compiler.frontends.cubecl.variables import Slot

Used: TypeAlias = set[Slot | None]  # the slots whose present values will be


def mark_uses(body: Scope, checked: bool) -> None:
    _scope(body, set(), set(), checked)


def _scope(scope: Scope, after: Used, outer: set[Slot], checked: bool) -> Used:
    """`outer` has the mutable slots that the innermost loop has declared around this scope."""
    used = set(after)
    own = outer | {slot for instruction in scope.instructions for slot in instruction.declares}
    for instruction in reversed(scope.instructions):
        if instruction.name.endswith("Loop"):
            used = _loop(instruction, used, checked)
        elif instruction.family == "Branch":
            ways = [_scope(inner, used, own, checked) for inner in instruction.scopes]
            ways += [used] * (instruction.name == "If")
            used = set.intersection(*ways) if ways else set()
        elif instruction.is_pure and (slot := instruction.target.slot):
            # What a loop keeps from turn to turn counts as used, so that an accumulator carries nothing more.
            instruction.is_used = slot in used or (slot.mutable and slot not in own)
            used.discard(slot)
        if instruction.is_used:
            used.update(x.slot for at, x in enumerate(instruction.operands) if not instruction.may_ignore(at, checked))
    return used


def _loop(loop: Instruction, after: Used, checked: bool) -> Used:
    inside = _scope(loop.scopes[0], set(), set(), checked)
    used = set() if loop.contains("Return") else after
    return used | inside if all(bound.kind == "ConstantScalar" for bound in loop.operands) else used
