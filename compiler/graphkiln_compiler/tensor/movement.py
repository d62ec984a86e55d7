"""Operations that move or pick elements. Callers see to it that a result overlaps no operand."""

import math
from collections.abc import Sequence
from dataclasses import replace

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Const, Expr, Load, cast, const, op, select
from graphkiln_compiler.ir.index import ONE, ZERO, Index, maximum, product
from graphkiln_compiler.ir.statements import Check
from graphkiln_compiler.ir.types import F64, I64, DType
from graphkiln_compiler.tensor import core
from graphkiln_compiler.tensor.view import View, dense, temporary


def is_dense(shape: Sequence[Index], strides: Sequence[Index]) -> bool:
    """Whether the elements surely lie side by side in C order."""
    return all(shape[axis] == ONE or stride == product(shape[axis + 1 :]) for axis, stride in enumerate(strides))


def part(x: View, at: Sequence[Index]) -> View:
    """`x[at]`, for positions on its leading axes."""
    offset = sum((position * stride for position, stride in zip(at, x.strides, strict=False)), x.offset)
    return View(x.buffer, x.shape[len(at) :], x.strides[len(at) :], offset)


def cut(x: View, axis: int, start: Index, size: Index) -> View:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return replace(x, shape=shape, offset=x.offset + start * x.strides[axis])


def reshape(b: Builder, out: View, x: View) -> None:
    """Copies in the row-major order of each view. They must have as many elements."""
    if x.shape == out.shape:
        core.copy(b, out, x)
    elif is_dense(x.shape, x.strides):
        core.copy(b, out, replace(dense(x.buffer, out.shape), offset=x.offset))
    elif is_dense(out.shape, out.strides):
        core.copy(b, replace(dense(out.buffer, x.shape), offset=out.offset), x)
    else:
        core.copy(b, packed := temporary(b, x.dtype, x.shape), x)
        reshape(b, out, packed)


def concatenate(b: Builder, out: View, parts: Sequence[View], axis: int) -> None:
    start = ZERO
    for x in parts:
        core.copy(b, cut(out, axis, start, x.shape[axis]), x, "Concat")
        start += x.shape[axis]


def pad(b: Builder, out: View, x: View, pads: Sequence[tuple[Index, Index]], fill: Expr, label: str = "Pad") -> None:
    """`pads` holds what to add before and after each axis. A negative amount crops."""
    core.copy(b, out, fill, label)
    for axis, (before, after) in enumerate(pads):
        skipped = maximum(-before, 0)
        size = x.shape[axis] - skipped - maximum(-after, 0)
        x, out = cut(x, axis, skipped, size), cut(out, axis, before + skipped, size)
    core.copy(b, out, x, label)


def _checked(b: Builder, position: Expr, x: View, axis: int) -> Index:
    """A position past its own axis may still be inside the buffer, where no other guard would notice."""
    at = b.index(position)
    b.add(Check(at, x.shape[axis], x.buffer.name))
    return at


def gather(b: Builder, out: View, x: View, indices: Sequence[View], first_axis: int, label: str) -> None:
    """NumPy's `x[:, ..., i0, i1, ...]`, for index arrays of one shape that start at `first_axis`."""
    with b.loops(out.shape[: first_axis + len(indices[0].shape)], label) as at:
        picks = [_checked(b, view[at[first_axis:]], x, first_axis + n) for n, view in enumerate(indices)]
        core.copy(b, part(out, at), part(x, [*at[:first_axis], *picks]), label)


def renormalize(b: Builder, out: View, table: View, indices: View, limit: Expr, order: Expr) -> None:
    """`table`, with each indexed row scaled down to a norm of `limit`. Rows are read from `table`, so scaled once."""
    label, dtype = "EmbeddingRenorm", core.working_type(table.dtype)
    core.copy(b, out, table, label)
    with b.loops(indices.shape, label) as at:
        row = [_checked(b, indices[at], table, 0)]
        norm = op("add", _norm(b, part(table, row), order, label), const(dtype, 1e-7))
        scale = op("fmin", const(dtype, 1), op("div", limit, norm))
        core.elementwise(b, part(out, row), [part(table, row), scale], lambda v, s: op("mul", v, s), label)


def _norm(b: Builder, x: View, order: Expr, label: str) -> Expr:
    def total(combine: str, formula: core.Formula) -> Expr:
        terms = core.computed(b, x, [x], formula, label)
        return core.reduced(b, terms, range(len(x.shape)), combine, label)[[ZERO] * len(x.shape)]

    if isinstance(order, Const) and order.value == 2:
        return op("sqrt", total("add", lambda v: op("mul", v, v)))
    powers = total("add", lambda v: op("pow", op("abs", v), order))
    finite = op("pow", powers, op("div", const(order.dtype, 1), order))
    return select(op("eq", order, const(order.dtype, math.inf)), total("fmax", lambda v: op("abs", v)), finite)


def upsample_bilinear(b: Builder, out: View, x: View, align_corners: bool, scales: Sequence[float | None]) -> None:
    """Over the last two axes. A scale of None is the ratio of the sizes."""
    label, dtype = "Upsample", core.working_type(x.dtype)
    rows, columns = (
        _samples(b, x.shape[axis], out.shape[axis], align_corners, scale, dtype)
        for axis, scale in zip((-2, -1), scales, strict=True)
    )
    with b.loops(out.shape, label) as (*at, i, j):
        top, left = b.index(rows[0][[i]]), b.index(columns[0][[j]])
        bottom, right = b.index(rows[1][[i]]), b.index(columns[1][[j]])
        upper, lower = (_blend(b, x[*at, row, left], x[*at, row, right], columns[2][[j]]) for row in (top, bottom))
        b.store(out[*at, i, j], cast(_blend(b, upper, lower, rows[2][[i]]), out.dtype))


def _blend(b: Builder, first: Expr, second: Expr, share: Load) -> Expr:
    weight = b.let(share)
    rest = op("sub", const(weight.dtype, 1), weight)
    return b.let(op("add", op("mul", core.widen(first), rest), op("mul", core.widen(second), weight)))


def _samples(
    b: Builder, size: Index, count: Index, align_corners: bool, scale: float | None, dtype: DType
) -> tuple[View, View, View]:
    """For each of `count` outputs: its two neighbours among `size` inputs, and the weight of the second."""
    lower, upper, weight = (temporary(b, kind, [count]) for kind in (I64, I64, dtype))
    half = const(F64, 0.5)
    with b.loop(count, "Upsample") as o:
        if align_corners:
            where = op("div", cast(o * (size - 1), F64), cast(maximum(count - 1, 1), F64))
        else:
            ratio = op("div", cast(size, F64), cast(count, F64)) if scale is None else const(F64, 1 / scale)
            where = op("fmax", const(F64, 0), op("sub", op("mul", op("add", cast(o, F64), half), ratio), half))
        position = b.let(op("fmin", where, cast(size - 1, F64)))
        whole = b.index(position)
        b.store(lower[[o]], whole)
        b.store(upper[[o]], op("min", whole + 1, size - 1))
        b.store(weight[[o]], cast(op("sub", position, cast(whole, F64)), dtype))
    return lower, upper, weight
