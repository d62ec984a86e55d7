"""Assumes that an argument that the units divide by is not 0.

Where a quotient may go unused, the front end divides by 1 in place of 0, and a note of that travels with the value to
each use. The assumption removes all of it, and leaves such launches to the fallback.
"""

from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.expressions import FALSE, Const, Expr, Load, Op, const
from graphkiln_compiler.ir.index import Index, index
from graphkiln_compiler.ir.rewrite import map_blocks, walk
from graphkiln_compiler.ir.statements import Alloc, Atomic, Block, Let, Store
from graphkiln_compiler.ir.types import U64, Var

_NO_NOTE = const(U64, 0)


def assume_divisors(block: Block, facts: Facts) -> Block:
    """`simplify` must follow."""
    made: dict[Expr, Op] = {s.var: s.value for s in walk(block) if isinstance(s, Let) and isinstance(s.value, Op)}
    settled: set[Expr] = set()
    for division in (value for value in made.values() if value.name in ("div", "rem") and value.dtype.kind == "uint"):
        match made.get(division.args[1]):
            case Op("select", _, (is_zero, Const(value=1), divisor)) if _tests_for_zero(made.get(is_zero), divisor):
                size = _argument(divisor, made, facts)
                if size and facts.try_to_assume(size - 1) and facts.try_to_assume(_highest(divisor) - size):
                    settled.add(is_zero)

    def settle(inner: Block) -> Block:
        return tuple(
            Let(s.var, FALSE) if isinstance(s, Let) and s.var in settled else map_blocks(s, settle) for s in inner
        )

    return settle(block)


def _highest(value: Expr) -> int:
    return min(value.dtype.highest, 1 << 62)


def _tests_for_zero(test: Op | None, value: Expr) -> bool:
    match test:
        case Op("eq", _, (tested, Const(value=0))):
            return tested == value
    return False


def _argument(value: Expr, made: dict[Expr, Op], facts: Facts) -> Index | None:
    """An argument, or a product of them, such as a count of tiles."""
    source = made[value].args[0] if value in made and made[value].name == "cast" else value
    if isinstance(source, Var) and source.dtype.is_integer and source.dtype is not U64:
        source = index(source)
    if not isinstance(source, Index) or len(source.terms) != 1 or source.calls:
        return None
    return source if source.vars <= facts.arguments.vars else None


def drop_empty_notes(block: Block) -> Block:
    """A mutable local's note is a cell, and many now only ever get 0. It takes guarded code; `simplify` must follow."""
    everything = list(walk(block))
    empty = {s.buffer for s in everything if isinstance(s, Alloc) and s.buffer.dtype is U64 and not s.buffer.pinned}
    for s in everything:
        if isinstance(s, Atomic) or (isinstance(s, Store) and s.value != _NO_NOTE):
            empty.discard(s.buffer)

    def without(inner: Block) -> Block:
        return tuple(
            Let(s.var, _NO_NOTE)
            if isinstance(s, Let) and isinstance(s.value, Load) and s.value.buffer in empty
            else map_blocks(s, without)
            for s in inner
        )

    return without(block) if empty else block
