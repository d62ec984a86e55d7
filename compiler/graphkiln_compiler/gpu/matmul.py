"""A matrix product, with a cube for each tile of the result. The operands pass through shared memory in slices."""

from collections.abc import Sequence
from itertools import product

from graphkiln_compiler.gpu.launches import Axis, Launch, locate, pieces, points
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.collectives import Barrier
from graphkiln_compiler.ir.expressions import Expr, Load, const, op
from graphkiln_compiler.ir.index import ONE, Index, div, index, maximum, mod
from graphkiln_compiler.ir.statements import Alloc, MatMul, Matrix
from graphkiln_compiler.ir.types import Buffer, Var
from graphkiln_compiler.passes.folding import literal

_SIDE = 16  # units along each side of a tile
_PATCH = 4  # elements of the result along each side of a unit's patch
_TILE = _SIDE * _PATCH
_DEPTH = 16  # of a slice
_PITCH = _TILE + 4  # spreads a column over the banks, and keeps rows 16-byte aligned


def multiply(batch: Sequence[Axis], s: MatMul) -> Launch:
    dtype = s.c.buffer.dtype
    cube, down, across, row, column = (Var() for _ in range(5))
    axes = [*batch, (row, pieces(maximum(s.m, 0), _TILE)), (column, pieces(maximum(s.n, 0), _TILE))]
    top, left, unit = index(row) * _TILE, index(column) * _TILE, index(down) * _SIDE + across
    slices = Buffer(dtype), Buffer(dtype)
    b = Builder()
    locate(b, axes, index(cube))
    sums = {at: b.cell(const(dtype, 0)) for at in product(range(_PATCH), repeat=2)}
    with b.loop(pieces(maximum(s.k, 0), _DEPTH)) as step:
        turned = Matrix(s.b.buffer, s.b.offset, s.b.column_stride, s.b.row_stride)
        _stage(b, slices[0], s.a, (top, step * _DEPTH), (s.m, s.k), unit)
        _stage(b, slices[1], turned, (left, step * _DEPTH), (s.n, s.k), unit)
        b.add(Barrier())
        with b.loop(_DEPTH) as k:
            xs, ys = (
                [b.let(Load(staged, k * _PITCH + index(var) * _PATCH + i)) for i in range(_PATCH)]
                for staged, var in zip(slices, (down, across), strict=True)
            )
            for (i, j), total in sums.items():
                b.store(total, op("fma", xs[i], ys[j], b.let(total)))
        b.add(Barrier())
    for (i, j), total in sums.items():
        _finish(b, s, top + index(down) * _PATCH + i, left + index(across) * _PATCH + j, b.let(total))
    shared = tuple(Alloc(staged, index(_DEPTH * _PITCH), zeroed=False) for staged in slices)
    return Launch(((cube, points(axes)),), shared, ((down, index(_SIDE)), (across, index(_SIDE))), b.finish())


def _stage(
    b: Builder, staged: Buffer, x: Matrix, corner: tuple[Index, Index], shape: tuple[Index, Index], unit: Index
) -> None:
    """Copies `_TILE` rows and `_DEPTH` columns, transposed, with zeros past the edges."""
    values = []
    for start in range(0, _TILE * _DEPTH, _SIDE * _SIDE):
        # Neighbouring units read neighbouring elements.
        if x.column_stride == ONE:
            i, k = div(unit, _DEPTH) + start // _DEPTH, mod(unit, _DEPTH)
        else:
            i, k = mod(unit, _TILE), div(unit, _TILE) + start // _TILE
        row, column, value = corner[0] + i, corner[1] + k, b.cell(const(x.buffer.dtype, 0))
        with b.when(_is_inside(row, column, *shape)):
            b.store(value, b.let(_element(x, row, column)))
        values.append((Load(staged, k * _PITCH + i), value))
    for target, value in values:
        b.store(target, b.let(value))


def _finish(b: Builder, s: MatMul, row: Index, column: Index, total: Expr) -> None:
    target = _element(s.c, row, column)
    with b.when(_is_inside(row, column, s.m, s.n)):
        value = b.cell(op("mul", s.alpha, total))
        if literal(s.beta) != 0:
            with b.when(op("ne", s.beta, const(total.dtype, 0))):
                b.store(value, op("mul", s.beta, b.let(target)), "add")
        b.store(target, b.let(value))


def _element(x: Matrix, row: Index, column: Index) -> Load:
    return Load(x.buffer, x.offset + x.row_stride * row + x.column_stride * column)


def _is_inside(row: Index, column: Index, rows: Index, columns: Index) -> Expr:
    return op("and", op("lt", row, rows), op("lt", column, columns))
