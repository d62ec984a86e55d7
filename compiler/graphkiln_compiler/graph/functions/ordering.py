"""Sorting, extremes and running totals. As in NumPy, NaN is the largest value, and equal values keep their order."""

from graphkiln_compiler.graph.functions.elementwise import equal, is_nan, widened
from graphkiln_compiler.graph.functions.indexing import coordinates, take_along
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.primitives.placing import pad
from graphkiln_compiler.graph.primitives.pointwise import bitcast, where
from graphkiln_compiler.graph.primitives.reductions import argsort_integers, reduce, scan, sort_rows
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.expressions import identity
from graphkiln_compiler.ir.index import ONE, ZERO, Index
from graphkiln_compiler.ir.types import F32, I32, I64, U8


def _keys(x: Tensor) -> Tensor:
    """Integers that are ordered as the elements are."""
    if not x.dtype.is_float:
        return x if x.dtype.is_integer else x.cast(U8)
    x = widened(x)
    magnitude = bitcast(abs(x), I32 if x.dtype is F32 else I64)
    return where(is_nan(x), magnitude.dtype.highest, where(x < 0, -magnitude, magnitude))


def argsort(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    return argsort_integers(~_keys(x) if descending else _keys(x), axis)


def sort(x: Tensor, axis: int) -> Tensor:
    """-0.0 goes ahead of 0.0."""
    rows = views.move_axis(x, axis, -1)
    if rows.shape[-1] == ONE or rows.size == ZERO:
        return x
    return views.move_axis(sort_rows(widened(rows) if x.dtype.is_float else _keys(rows)).cast(x.dtype), -1, axis)


def top(x: Tensor, count: Index, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `count` values in sorted order, and their positions."""
    size = x.shape[views.axis_of(axis, x.rank)]
    x.graph.sizes.require_at_most(count, size, f"axis {axis} must have at least k elements to pick from")
    if count == ONE:
        positions = arg_extreme(_keys(x), "max" if largest else "min", axis)
    else:
        positions = views.narrow(argsort(x, axis, largest), axis, 0, count)
    return take_along(x, positions, axis), positions


def arg_extreme(x: Tensor, combine: str, axis: int, keep: bool = True, last: bool = False) -> Tensor:
    """Where the "min" or "max" first occurs, or last. A NaN counts as either. The axis should not be empty."""
    x = widened(x) if x.dtype.is_float else _keys(x)
    is_hit = equal(x, reduce(x, combine, [axis])) | is_nan(x)
    dtype = I32 if x.graph.sizes.holds(I32.highest - x.shape[axis]) else I64
    positions = where(is_hit, coordinates(x, axis).cast(dtype), -1 if last else dtype.highest)
    return reduce(positions, "max" if last else "min", [axis], keep).cast(I64)


def cumulative(x: Tensor, combine: str, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = views.axis_of(axis, x.rank)
    if reverse:
        return views.flip(cumulative(views.flip(x, axis), combine, axis, exclusive), axis)
    if exclusive:
        x = pad(x, [(1, -1) if n == axis else (0, 0) for n in range(x.rank)], identity(combine, x.dtype).value)
    return scan(x, combine, axis)
