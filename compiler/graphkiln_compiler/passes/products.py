"""Leaves as `MatMul` only what the blocked routine can take and is good at. The rest becomes loops, which fuse."""

from dataclasses import replace

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Expr, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index
from graphkiln_compiler.ir.rewrite import map_blocks
from graphkiln_compiler.ir.statements import Block, MatMul, Matrix
from graphkiln_compiler.passes.folding import literal
from graphkiln_compiler.tensor.core import copy
from graphkiln_compiler.tensor.view import View, matrix_view, temporary

_TINY = 512  # multiply-adds


def expand_products(block: Block, fast: bool) -> Block:
    b = Builder()
    for s in block:
        if not isinstance(s, MatMul):
            b.add(map_blocks(s, lambda inner: expand_products(inner, fast)))
        elif not fast or _is_thin(s):
            _finish(b, s, _by_loops(b, s))
        elif not _has_own_result(s):
            total = temporary(b, s.c.buffer.dtype, (s.m, s.n))
            one, zero = const(total.dtype, 1), const(total.dtype, 0)
            b.add(MatMul(Matrix(total.buffer, ZERO, s.n, ONE), s.a, s.b, s.m, s.n, s.k, one, zero))
            _finish(b, s, total)
        else:
            b.add(s)
    return b.finish()


def mark_symmetric(block: Block) -> Block:
    return tuple(
        replace(s, symmetric=True) if isinstance(s, MatMul) and _is_symmetric(s) else map_blocks(s, mark_symmetric)
        for s in block
    )


def _is_symmetric(s: MatMul) -> bool:
    transposed = replace(s.a, row_stride=s.a.column_stride, column_stride=s.a.row_stride)
    return s.b == transposed and s.m == s.n and literal(s.beta) == 0


def suits_routine(s: MatMul) -> bool:
    return not _is_thin(s) and _has_own_result(s)


def _is_thin(s: MatMul) -> bool:
    work = (s.m * s.n * s.k).constant
    return ONE in (s.m, s.n, s.k) or (work is not None and work <= _TINY)


def _has_own_result(s: MatMul) -> bool:
    """Whether each element of the result has a place of its own, apart from the operands."""

    def tiles(outer: Index, inner: Index, count: Index) -> bool:
        return inner == ONE and (slack := (outer - count).constant) is not None and slack >= 0

    c = s.c
    distinct = tiles(c.row_stride, c.column_stride, s.n) or tiles(c.column_stride, c.row_stride, s.m)
    return distinct and c.buffer.family not in (s.a.buffer.family, s.b.buffer.family)


def _by_loops(b: Builder, s: MatMul) -> View:
    total = temporary(b, s.c.buffer.dtype, (s.m, s.n))
    copy(b, total, const(total.dtype, 0), "MatMul")
    if s.n == ONE:
        order = "jik" if s.a.column_stride == ONE else "jki"
    else:
        order = "ikj" if s.b.column_stride == ONE else "ijk"
    counts = {"i": s.m, "j": s.n, "k": s.k}
    with b.loops([counts[axis] for axis in order], "MatMul") as at:
        i, j, k = (at[order.index(axis)] for axis in "ijk")
        b.store(total[i, j], op("mul", matrix_view(s.a, s.m, s.k)[i, k], matrix_view(s.b, s.k, s.n)[k, j]), "add")
    return total


def _finish(b: Builder, s: MatMul, total: View) -> None:
    with b.loops((s.m, s.n), "MatMul") as at:
        target = matrix_view(s.c, s.m, s.n)[at]
        value: Expr = b.let(op("mul", s.alpha, total[at]))
        if literal(s.beta) != 0:
            kept = op("add", value, op("mul", s.beta, target))
            value = select(op("eq", s.beta, const(total.dtype, 0)), value, kept)
        b.store(target, value)
