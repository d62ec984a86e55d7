"""Copies the row, column or element that one loop reads and the next overwrites, so that the two can merge."""

from graphkiln_compiler.analysis.dependences import Access, all_apart, body_accesses
from graphkiln_compiler.analysis.effects import effects
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.expressions import Load
from graphkiln_compiler.ir.index import ONE, ZERO, Index, index
from graphkiln_compiler.ir.rewrite import Place, redirect, walk
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, MatMul, Statement, Store
from graphkiln_compiler.ir.types import Buffer, Var

_MAX_COPIES = 4


def snapshot(first: For, second: For, facts: Facts) -> Block:
    """The copies, then `first` reading them; or nothing, if that would not be cheap and safe."""
    slices: dict[Place, tuple[Var, Index] | None] = {}
    for buffer, later in body_accesses(second).items():
        for access in body_accesses(first).get(buffer, ()):
            if all_apart([access], later, facts.inside(first)):
                continue
            axes = _axes(access, first)
            smaller = all(len(axes) < len(_axes(other, second)) for other in later if other.kind != "read")
            if access.at is None or len(axes) > 1 or not smaller or buffer in effects(first).writes or buffer.pinned:
                return ()
            axis = axes[0] if axes else None
            if slices.setdefault((buffer, access.at), axis) != axis:
                return ()
    if len(slices) > _MAX_COPIES or not _reads_are_certain(first, facts):
        return ()
    copies: list[Statement] = []
    moved: dict[Place, Place] = {}
    for (buffer, at), axis in slices.items():
        copy, value, var = Buffer(buffer.dtype), Var(buffer.dtype), Var()
        moved[buffer, at] = (copy, index(axis[0]) if axis else ZERO)
        copies.append(Alloc(copy, axis[1] if axis else ONE, zeroed=False))
        source = Load(buffer, at.substitute({axis[0]: index(var)}) if axis else at)
        body = (Let(value, source), Store(copy, index(var) if axis else ZERO, value))
        copies += [For(var, axis[1], body, "Copy")] if axis else body
    return (*copies, *redirect((first,), moved))


def _axes(access: Access, loop: For) -> list[tuple[Var, Index]]:
    own = [(loop.var, loop.count)] if access.at is not None and loop.var in access.at.vars else []
    return [*own, *access.loops]


def _reads_are_certain(loop: For, facts: Facts) -> bool:
    """Whether each access was proved safe over its whole range, and that range is a fixed, non-empty box."""
    inner = list(walk((loop,)))
    counts = [s.count for s in inner if isinstance(s, For)]
    fixed = all(count.vars <= facts.arguments.vars and facts.holds(count - 1) for count in counts)
    return fixed and not effects(loop).checks and not any(isinstance(s, MatMul) for s in inner)
