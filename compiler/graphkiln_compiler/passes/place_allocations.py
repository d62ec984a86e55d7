"""Allocates each temporary just before its first use, wherever the graph declared it."""

from graphkiln_compiler.analysis.effects import users
from graphkiln_compiler.ir.rewrite import map_blocks
from graphkiln_compiler.ir.statements import Alloc, Block, For, Statement


def place_allocations(block: Block) -> Block:
    block = tuple([map_blocks(s, place_allocations) for s in block])
    if not any(isinstance(s, Alloc) for s in block):
        return block
    used_by = users(block)
    ahead: dict[int, list[Statement]] = {}
    for position, s in enumerate(block):
        if isinstance(s, Alloc) and not s.buffer.pinned and s.buffer in used_by:
            position = used_by[s.buffer][0]
            # An epilogue stays right behind its product.
            position -= isinstance(user := block[position], For) and user.schedule.epilogue
            ahead.setdefault(position, []).append(s)
    moved = {s for allocs in ahead.values() for s in allocs}
    return tuple(x for position, s in enumerate(block) if s not in moved for x in (*ahead.get(position, ()), s))
