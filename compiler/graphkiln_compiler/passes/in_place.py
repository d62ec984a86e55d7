"""Builds a temporary right where it is finally copied to."""

from graphkiln_compiler.analysis.effects import effects, jumps, users
from graphkiln_compiler.analysis.facts import Facts, map_nested
from graphkiln_compiler.analysis.nests import tiling
from graphkiln_compiler.ir.expressions import Load, const
from graphkiln_compiler.ir.index import Index, index
from graphkiln_compiler.ir.rewrite import move, perfect_nest
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, Statement, Store
from graphkiln_compiler.ir.types import Buffer, Var


def write_in_place(block: Block, facts: Facts) -> Block:
    block = map_nested(block, facts, write_in_place)
    allocs = {s.buffer: (p, s) for p, s in enumerate(block) if isinstance(s, Alloc) and not s.buffer.pinned}
    if not allocs:
        return block
    used_by = users(block)
    result: list[Block] = [(s,) for s in block]
    taken: set[Buffer] = set()
    for position in reversed(range(len(block))):
        copy = _whole_copy(block[position], facts)
        if copy is None or copy[0] not in allocs or taken & {copy[0], copy[1]}:
            continue
        source, target, shift, size = copy
        (born, alloc), uses = allocs[source], used_by[source]
        start = born if alloc.zeroed else uses[0]
        if alloc.extent != size or target.pinned or (target in allocs and allocs[target][0] > start):
            continue
        if any(start <= p <= uses[-1] and p != position for p in used_by[target]) or any(
            map(jumps, block[start:position])
        ):
            continue
        if any(p > position and source in effects(block[p]).writes for p in uses):
            continue
        for p in uses:
            result[p] = move(result[p], {source: (target, shift)})
        result[position] = ()
        result[born] = (_clear(target, shift, size),) if alloc.zeroed else ()
        taken |= {source, target}
    return tuple(s for group in result for s in group)


def _whole_copy(s: Statement, facts: Facts) -> tuple[Buffer, Buffer, Index, Index] | None:
    """(source, target, shift, size) if it is `target[shift : shift + size] = source[:size]`."""
    nest = perfect_nest(s) if isinstance(s, For) else []
    match nest[-1].body if nest else ():
        case (Let(var=var, value=Load() as load), Store(combine=None) as store) if store.value in (var, index(var)):
            shift, tiled = store.index - load.index, tiling(load.index, nest, facts)
            if tiled and facts.is_tame(shift) and store.buffer is not load.buffer:
                return load.buffer, store.buffer, shift, tiled.size
    return None


def _clear(buffer: Buffer, start: Index, size: Index) -> For:
    var = Var()
    return For(var, size, (Store(buffer, start + var, const(buffer.dtype, 0)),), "Fill")
