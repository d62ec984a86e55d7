"""Moves a temporary into the one loop that uses it, at the size that one iteration needs."""

from graphkiln_compiler.analysis.dependences import body_accesses, slab
from graphkiln_compiler.analysis.effects import effects, users
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.index import Index
from graphkiln_compiler.ir.rewrite import move, with_body
from graphkiln_compiler.ir.statements import Alloc, Block, For, Statement
from graphkiln_compiler.ir.types import Buffer


def shrink(block: Block, facts: Facts) -> Block:
    """Works on one level."""
    allocs = [s for s in block if isinstance(s, Alloc) and not s.buffer.pinned]
    if not allocs:
        return block
    used_by = users(block)
    inner: dict[int, list[Alloc]] = {}
    moves: dict[int, dict[Buffer, tuple[Buffer, Index]]] = {}
    for alloc in allocs:
        positions = used_by.get(alloc.buffer, [])
        if len(positions) != 1 or not isinstance(loop := block[positions[0]], For):
            continue
        if part := window(loop, alloc.buffer, facts.inside(loop)):
            small = Buffer(alloc.buffer.dtype)
            inner.setdefault(positions[0], []).append(Alloc(small, part[1], alloc.zeroed))
            moves.setdefault(positions[0], {})[alloc.buffer] = (small, -part[0])
    gone = {buffer for moved in moves.values() for buffer in moved}
    result: list[Statement] = []
    for position, s in enumerate(block):
        if isinstance(s, For) and position in moves:
            result.append(with_body(s, (*inner[position], *move(s.body, moves[position]))))
        elif not (isinstance(s, Alloc) and s.buffer in gone):
            result.append(s)
    return tuple(result)


def window(loop: For, buffer: Buffer, inside: Facts) -> tuple[Index, Index] | None:
    """(start, length) of the part that an iteration has to itself."""
    slabs = [slab(access, inside) for access in body_accesses(loop)[buffer]]
    known = [found for found in slabs if found is not None]
    if len(known) < len(slabs) or len({step for step, _, _ in known}) > 1 or buffer not in effects(loop).writes:
        return None
    step = known[0][0]
    low = next((a for _, a, _ in known if all(inside.holds(b - a) for _, b, _ in known)), None)
    high = next((a for _, _, a in known if all(inside.holds(a - b) for _, _, b in known)), None)
    if low is None or high is None or not step.terms:
        return None
    length = high - low + 1
    return (step * loop.var + low, length) if inside.holds(step - length) or inside.holds(-step - length) else None
