"""Runs products and the row-wise work between them a block of rows at a time, so that the block stays in cache.

Each block packs the right-hand matrices anew. Where those are large, or the rows few, there is a single block.
"""

from dataclasses import replace

from graphkiln_compiler.analysis.dependences import carried
from graphkiln_compiler.analysis.effects import block_effects, effects, leaves_early, users
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import op, select
from graphkiln_compiler.ir.index import ONE, Index, div, index, minimum
from graphkiln_compiler.ir.rewrite import move, substitute
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, MatMul, Schedule, Statement
from graphkiln_compiler.ir.types import Buffer, Var
from graphkiln_compiler.passes.shrink import window

_ROWS = 96
_LEAST_BLOCKS = 6
_MOST_PACKED = 1 << 20  # bytes in a right-hand matrix
_MOST_STEPS = 16


def block_rows(block: Block, facts: Facts) -> Block:
    """Works on the top level, once everything else is scheduled."""
    if not any(isinstance(s, MatMul) for s in block):
        return block
    used_by = users(block)
    allocs = {s.buffer: s for s in block if isinstance(s, Alloc) and not s.buffer.pinned}
    out: list[Statement] = []
    gone: set[Buffer] = set()
    start = 0
    while start < len(block):
        ahead, steps, end = _run(block, start, facts)
        # A product with nothing but epilogues is blocked already.
        if not any(isinstance(s, For) and not s.schedule.epilogue for s in steps):
            out.append(block[start])
            start += 1
            continue
        touched = block_effects(steps).writes
        inner = [allocs[b] for b in allocs if b in touched and start <= used_by[b][0] and used_by[b][-1] < end]
        blocked, shrunk = _blocked(steps, inner, facts)
        out += (*ahead, *blocked) if shrunk else block[start:end]
        gone |= shrunk
        start = end
    return tuple(s for s in out if not (isinstance(s, Alloc) and s.buffer in gone))


def _run(block: Block, start: int, facts: Facts) -> tuple[Block, Block, int]:
    """The longest run from a product on in which no row needs another: what can go ahead of it, its steps, its end."""
    first = block[start]
    found: tuple[Block, Block, int] = ((), (), start)
    if not isinstance(first, MatMul) or not first.m.vars <= facts.arguments.vars or not facts.holds(first.m - 1):
        return found
    ahead: Block = ()
    steps: Block = ()
    for position, s in enumerate(block[start : start + _MOST_STEPS], start):
        if isinstance(s, Let | Alloc) and not effects(s).conflicts(block_effects(steps)):
            ahead += (s,)
            continue
        steps += (s,)
        rows = s.m if isinstance(s, MatMul) else s.count if isinstance(s, For) and s.schedule.lanes == 1 else None
        if (
            rows != first.m
            or (isinstance(s, For) and leaves_early(s))
            or not carried(_as_one_loop(steps), facts).is_parallel
        ):
            break
        following = block[position + 1 : position + 2]
        if not any(isinstance(x, For) and x.schedule.epilogue for x in following):
            found = ahead, steps, position + 1
    return found


def _from_row(s: Statement, start: Index, rows: Index) -> Statement:
    if isinstance(s, For):
        return replace(s, count=rows, body=substitute(s.body, {s.var: start + s.var}))
    assert isinstance(s, MatMul)
    c, a = (replace(x, offset=x.offset + x.row_stride * start) for x in (s.c, s.a))
    return replace(s, c=c, a=a, m=rows)


def _as_one_loop(steps: Block) -> For:
    """The steps on one row after another, which is the form that the dependence tests take."""
    first, row = steps[0], Var()
    assert isinstance(first, MatMul)
    return For(row, first.m, tuple(_from_row(s, index(row), ONE) for s in steps))


def _blocked(steps: Block, inner: list[Alloc], facts: Facts) -> tuple[Block, set[Buffer]]:
    """The blocked loop, and the temporaries that it now holds a block of."""
    loop, b = _as_one_loop(steps), Builder()
    size = b.index(select(op("lt", loop.count, index(_ROWS * _LEAST_BLOCKS)), loop.count, index(_ROWS)))
    for s in steps:
        if isinstance(s, MatMul):
            size = b.index(select(op("lt", index(_MOST_PACKED // s.b.buffer.dtype.size), s.k * s.n), loop.count, size))
    moves: dict[Buffer, tuple[Buffer, Index]] = {}
    number = Var()
    with b.block() as body:
        start = size * number
        for alloc in inner:
            part = window(loop, alloc.buffer, facts.inside(loop))
            if part and part[0] == part[1] * loop.var:
                moves[alloc.buffer] = (Buffer(alloc.buffer.dtype), -part[1] * start)
                b.add(Alloc(moves[alloc.buffer][0], part[1] * size, alloc.zeroed))
        rows = Var()
        b.add(Let(rows, minimum(size, loop.count - start)))
        b.add(*move(tuple(_from_row(s, start, index(rows)) for s in steps), moves))
    b.add(For(number, div(loop.count - 1, size) + 1, tuple(body), "MatMul", Schedule(work=index(1 << 20))))
    return b.finish(), set(moves)
