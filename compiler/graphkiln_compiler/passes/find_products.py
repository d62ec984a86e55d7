"""Turns three plain loops that multiply matrices into a `MatMul`."""

from itertools import permutations

from graphkiln_compiler.analysis.facts import Facts, map_nested
from graphkiln_compiler.ir.expressions import Expr, Load, Op, const
from graphkiln_compiler.ir.index import ONE, ZERO, Index
from graphkiln_compiler.ir.rewrite import perfect_nest
from graphkiln_compiler.ir.statements import Block, For, Let, MatMul, Matrix, Statement, Store
from graphkiln_compiler.ir.types import Var
from graphkiln_compiler.passes.products import suits_routine


def find_products(block: Block, facts: Facts) -> Block:
    """It reorders sums. It must follow the guard pass, and takes only nests that needed no check."""
    found = tuple(_product(s, facts) or s if isinstance(s, For) else s for s in block)
    return map_nested(found, facts, find_products)


def _product(outer: For, facts: Facts) -> Statement | None:
    nest = perfect_nest(outer)
    *lets, store = nest[-1].body or (None,)
    values = {s.var: s.value for s in lets if isinstance(s, Let)}
    if (
        len(nest) != 3
        or not isinstance(store, Store)
        or store.combine != "add"
        or not 3 <= len(lets) == len(values) <= 4
    ):
        return None
    factors = _factors(store.value, values)
    loads, scales = [x for x in factors if isinstance(x, Load)], [x for x in factors if not isinstance(x, Load)]
    if not store.buffer.dtype.is_float or len(loads) != 2 or len(scales) > 1 or any(isinstance(x, Op) for x in scales):
        return None
    if not all(facts.is_tame(loop.count) and facts.holds(loop.count - 1) and not loop.space for loop in nest):
        return None
    one = const(store.buffer.dtype, 1)
    for (i, j, k), (left, right) in ((order, pair) for order in permutations(nest) for pair in permutations(loads)):
        c = _matrix(Load(store.buffer, store.index), i, j, k, facts)
        a, b = _matrix(left, i, k, j, facts), _matrix(right, k, j, i, facts)
        if c and a and b and c.column_stride == ONE:
            product = MatMul(c, a, b, i.count, j.count, k.count, scales[0] if scales else one, one)
            return product if suits_routine(product) else None
    return None


def _factors(value: Expr, values: dict[Var, Expr]) -> list[Expr]:
    made = values.get(value, value) if isinstance(value, Var) else value
    if isinstance(made, Op) and made.name == "mul":
        return [factor for arg in made.args for factor in _factors(arg, values)]
    return [made]


def _matrix(load: Load, rows: For, columns: For, other: For, facts: Facts) -> Matrix | None:
    strides: list[Index] = []
    rest = load.index
    for loop in (rows, columns, other):
        if (parts := rest.linear(loop.var)) is None:
            return None
        strides.append(parts[0])
        rest = parts[1]
    if strides[2] != ZERO or ZERO in strides[:2] or not all(map(facts.is_tame, (rest, *strides))):
        return None
    return Matrix(load.buffer, rest, strides[0], strides[1])
