"""Walks a transposing nest in tiles. Each is turned in registers first, which spares the gathers."""

from dataclasses import replace

from graphkiln_compiler.analysis.dependences import body_accesses
from graphkiln_compiler.analysis.effects import effects
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load
from graphkiln_compiler.ir.index import ONE, Index, div, index, minimum
from graphkiln_compiler.ir.rewrite import Place, map_blocks, redirect, substitute
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, Schedule, Store
from graphkiln_compiler.ir.types import BOOL, Buffer, Var

_ROWS = 32
_COLUMNS = 128
_MOST_LANES = 16
_MOST_TILES = 2


def tile(block: Block) -> Block:
    """Takes only loops that are on threads, and so known to be parallel."""
    return tuple((_tiled(s) if isinstance(s, For) else None) or map_blocks(s, tile) for s in block)


def _transposed_reads(rows: For, columns: For) -> list[Place]:
    found = []
    for buffer, group in body_accesses(columns).items():
        for access in group if buffer not in effects(rows).writes and buffer in body_accesses(rows) else ():
            down, along = (access.at.linear(loop.var) if access.at else None for loop in (rows, columns))
            if access.at and down and along and down[0] == ONE and along[0].constant not in range(-8, 9):
                found.append((buffer, access.at))
    outside = effects(rows).uses | {rows.var, columns.var}
    return [(b, at) for b, at in found if at.vars <= outside and b.dtype is not BOOL and not b.pinned][:_MOST_TILES]


def _tiled(rows: For) -> For | None:
    *setup, columns = rows.body or (None,)
    if rows.schedule.work is None or rows.schedule.lanes > 1 or not isinstance(columns, For) or rows.space:
        return None
    if not all(isinstance(s, Let) and not effects(s).conflicts(effects(columns)) for s in setup):
        return None
    # With no branches or checks, the tiles hold just the elements that the nest reads.
    if columns.schedule.lanes == 1 or not all(isinstance(s, Let | Store) for s in columns.body):
        return None
    if not columns.count.vars <= effects(rows).uses or not (reads := _transposed_reads(rows, columns)):
        return None
    if any(loop.count.constant in range(_ROWS) for loop in (rows, columns)):
        return None
    band, b = Var(), Builder()
    with b.loop(div(columns.count + _COLUMNS - 1, _COLUMNS)) as strip:
        _one_tile(b, rows, columns, reads, _ROWS * index(band), _COLUMNS * strip)
    schedule = replace(rows.schedule, work=rows.schedule.work * _ROWS)
    return For(band, div(rows.count - 1, _ROWS) + 1, b.finish(), rows.label, schedule)


def _one_tile(b: Builder, rows: For, columns: For, reads: list[Place], top: Index, left: Index) -> None:
    """A tile is stored as a run of narrow ones, each a vector wide."""
    lanes = min(columns.schedule.lanes, _MOST_LANES)
    height, narrow, row, column = minimum(_ROWS, rows.count - top), Var(), Var(), Var()
    count, start = div(minimum(_COLUMNS, columns.count - left) - 1, lanes) + 1, left + lanes * index(narrow)
    own = (index(narrow) * _ROWS + row) * lanes
    turned: dict[Place, Place] = {}
    for buffer, at in reads:
        copy = Buffer(buffer.dtype)
        b.add(Alloc(copy, index(_ROWS * _COLUMNS), zeroed=False))
        turned[buffer, at] = (copy, own + column)
        # Past the last column, the last column is read again.
        places = ({rows.var: top + row, columns.var: minimum(start + k, columns.count - 1)} for k in range(lanes))
        loads = [Let(Var(buffer.dtype), Load(buffer, at.substitute(place))) for place in places]
        stores = [Store(copy, own + k, load.var) for k, load in enumerate(loads)]
        b.add(For(narrow, count, (For(row, height, (*loads, *stores), schedule=Schedule(lanes)),)))
    body = substitute(redirect(columns.body, turned), {columns.var: start + column})
    vector = For(column, minimum(lanes, columns.count - start), body, columns.label, Schedule(lanes))
    b.add(For(row, height, substitute((*rows.body[:-1], For(narrow, count, (vector,))), {rows.var: top + row})))
