"""Drops the checks on a position in a tile, which units work out from their own with quotients, masks and swizzles.

Those are no polynomials, so the guard pass cannot follow them. But none is negative, and the highest is easily told.
"""

import operator
from collections.abc import Callable
from math import inf, prod

from graphkiln_compiler.ir.expressions import Const, Expr, Op
from graphkiln_compiler.ir.index import Atom, Index
from graphkiln_compiler.ir.rewrite import map_blocks
from graphkiln_compiler.ir.statements import Block, Check, For, Let, Statement
from graphkiln_compiler.ir.types import Var


def _all_bits(a: float, b: float) -> float:
    return (1 << int(max(a, b)).bit_length()) - 1


# The highest result, from the highest operands.
_RULES: dict[str, Callable[..., float]] = {
    "cast": operator.pos,
    "add": operator.add,
    "mul": operator.mul,
    "min": min,
    "and": min,
    "or": _all_bits,
    "xor": _all_bits,
}
_BY_A_CONSTANT: dict[str, Callable[[int, int], int]] = {
    "div": operator.floordiv,
    "rem": lambda a, b: min(a, b - 1),
    "shr": lambda a, b: a >> min(b, 64),
    "shl": lambda a, b: a << min(b, 64),
}


def drop_tile_checks(block: Block) -> Block:
    return _Dropper().block(block)


class _Dropper:
    def __init__(self) -> None:
        self.known: dict[Atom, float] = {}

    def block(self, block: Block) -> Block:
        out: list[Statement] = []
        for s in block:
            if isinstance(s, Check) and self.highest(s.index) < (s.extent.constant or 0):
                continue
            if isinstance(s, Let):
                self.known[s.var] = self._result(s.value) if isinstance(s.value, Op) else self.highest(s.value)
            elif isinstance(s, For):
                self.known[s.var] = max(self.highest(s.count) - 1, 0)
            out.append(map_blocks(s, self.block))
        return tuple(out)

    def highest(self, value: Expr) -> float:
        """Infinity if it may be negative, or is no integer."""
        found = inf
        if isinstance(value, Index) and all(c > 0 for c in value.terms.values()):
            terms = ([c, *(self.known.get(atom, inf) for atom in atoms)] for atoms, c in value.terms.items())
            found = sum(inf if inf in factors else prod(factors) for factors in terms)
        elif isinstance(value, Const) and value.dtype.is_integer and value.value >= 0:
            found = value.value
        elif isinstance(value, Var):
            found = self.known.get(value, inf)
        return _within(found, value)

    def _result(self, value: Op) -> float:
        highest = [self.highest(arg) for arg in value.args]
        if inf in highest:
            return inf
        if value.name in _BY_A_CONSTANT and isinstance(value.args[1], Const) and highest[1]:
            return _within(_BY_A_CONSTANT[value.name](*map(int, highest)), value)
        return _within(_RULES[value.name](*highest), value) if value.name in _RULES else inf


def _within(highest: float, value: Expr) -> float:
    """What passes the end of its type wraps around."""
    dtype = value.dtype
    if dtype.is_integer and highest <= dtype.highest:
        return highest
    return dtype.highest if dtype.kind == "uint" else inf
