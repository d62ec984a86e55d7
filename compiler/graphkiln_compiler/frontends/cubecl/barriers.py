"""Barriers and asynchronous copies. A copy is done at once, so waiting for it is only waiting for the other units."""

from graphkiln_compiler.frontends.cubecl import versions
from graphkiln_compiler.frontends.cubecl.memory import element
from graphkiln_compiler.frontends.cubecl.program import Instruction
from graphkiln_compiler.frontends.cubecl.unit import Unit
from graphkiln_compiler.ir.collectives import Barrier
from graphkiln_compiler.ir.expressions import Load, const, op
from graphkiln_compiler.ir.index import Index, div


def meets(instruction: Instruction) -> bool:
    """Whether it is, or holds, something that may wait for other units."""
    inner = (meets(x) for scope in instruction.scopes for x in scope.instructions)
    return instruction.family in ("Synchronization", "Barrier") or any(inner)


def synchronize(u: Unit, instruction: Instruction) -> None:
    if instruction.name != "SyncProxyShared":  # that only orders copies that are under way
        u.b.add(Barrier("plane" if instruction.name == "SyncPlane" else "cube"))


def barrier(u: Unit, instruction: Instruction) -> None:
    name = instruction.name
    if name == "CopyAsync":
        return _copy_with_zeros(u, instruction)
    level = versions.barrier_level(instruction.fields["barrier"])
    if name.startswith("MemCopyAsync"):
        _copy(u, instruction, together=level == "CubeCoop" or name.endswith("Cooperative"))
    if level == "Unit":
        return
    if u.arrivals:
        u.arrivals.write(instruction)
    if name == "Init" or (name == "ArriveAndWait" and not u.arrivals):
        u.b.add(Barrier())


def _copy(u: Unit, instruction: Instruction, together: bool) -> None:
    count = u.index(instruction.operands[1]) * instruction.operands[0].type.lanes
    if not together:
        with u.b.loop(count) as at:
            return _move(u, instruction, at)
    u.b.add(Barrier(kind="whole"))
    first, step = u.grid.builtins["UnitPos"], u.grid.units
    with u.b.loop(div(count - first + step - 1, step)) as turn:
        _move(u, instruction, first + turn * step)


def _copy_with_zeros(u: Unit, instruction: Instruction) -> None:
    source, length = instruction.operands[:2]
    count = instruction.fields["copy_length"].integer(0, 16) // source.type.dtype.size
    if not instruction.fields["checked"].flag():
        with u.b.loop(count) as at:
            return _move(u, instruction, at)
    with u.b.loop(count) as at:
        u.b.store(_target(u, instruction, at), const(instruction.target.type.dtype, 0))
        with u.b.when(op("lt", at, u.index(length) * source.type.lanes)):
            _move(u, instruction, at)


def _target(u: Unit, instruction: Instruction, at: Index) -> Load:
    out = instruction.target
    return element(u, out, u.index(instruction.operands[3]) * out.type.lanes + at, writing=True)


def _move(u: Unit, instruction: Instruction, at: Index) -> None:
    source, _, offset, _ = instruction.operands
    if source.type.dtype is not instruction.target.type.dtype:
        raise instruction.error(f"it cannot copy {source.type.dtype} to {instruction.target.type.dtype}")
    value = u.b.let(element(u, source, u.index(offset) * source.type.lanes + at, writing=False))
    u.b.store(_target(u, instruction, at), value)
