"""Finds room for the arrays that a loop's body allocates. A GPU's units have no heap."""

from graphkiln_compiler.analysis.facts import Facts, map_nested
from graphkiln_compiler.errors import unsupported
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load, const
from graphkiln_compiler.ir.index import ONE, Index, maximum
from graphkiln_compiler.ir.rewrite import map_blocks, move, walk
from graphkiln_compiler.ir.statements import Alloc, Block
from graphkiln_compiler.ir.types import Buffer, Var

_PRIVATE_BYTES = 1024


def fix_extents(block: Block, facts: Facts, host: Facts) -> Block:
    """Gives every array an extent that the host knows, and clears it with a loop of its own."""
    known = host.arguments.vars | {var for var, _ in host.loops}
    b = Builder()
    for s in map_nested(block, facts, lambda inner, inside: fix_extents(inner, inside, host)):
        if not isinstance(s, Alloc) or s.extent == ONE:
            b.add(s)
            continue
        extent = facts.bound(s.extent, upper=True, keep=len(host.loops))
        if extent is None or not extent.vars <= known:
            raise unsupported("a parallel loop allocates an array whose size comes from data, which a GPU cannot do")
        b.add(Alloc(s.buffer, extent if host.holds(extent) else maximum(extent, 0), zeroed=False))
        _clear(b, s)
    return b.finish()


def clear_by_loops(block: Block, buffers: set[Buffer]) -> Block:
    b = Builder()
    for s in block:
        b.add(map_blocks(s, lambda inner: clear_by_loops(inner, buffers)))
        if isinstance(s, Alloc) and s.buffer in buffers:
            _clear(b, s)
    return b.finish()


def _clear(b: Builder, s: Alloc) -> None:
    if s.zeroed:
        with b.loop(s.extent) as at:
            b.store(Load(s.buffer, at), const(s.buffer.dtype, 0))


def without(block: Block, buffers: set[Buffer]) -> Block:
    """Drops the allocations of `buffers`."""
    kept = (s for s in block if not (isinstance(s, Alloc) and s.buffer in buffers))
    return tuple(map_blocks(s, lambda inner: without(inner, buffers)) for s in kept)


def to_global(block: Block, allocs: list[Alloc], owner: Index | Var, owners: Index) -> tuple[Block, tuple[Alloc, ...]]:
    """Replaces each of `allocs` by the owner's part of a new array, and returns the allocations of those."""
    wholes = {s: Alloc(Buffer(s.buffer.dtype), s.extent * owners, zeroed=False) for s in allocs}
    moves = {s.buffer: (whole.buffer, s.extent * owner) for s, whole in wholes.items()}
    return move(without(block, set(moves)), moves), tuple(wholes.values())


def too_large_for_a_unit(block: Block) -> list[Alloc]:
    allocs = {s.buffer: s for s in walk(block) if isinstance(s, Alloc)}.values()
    return [s for s in allocs if s.extent.constant is None or s.extent.constant * s.buffer.dtype.size > _PRIVATE_BYTES]
