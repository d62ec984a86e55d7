"""Reductions, running totals and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from graphkiln.pytorch.operators.registry import as_tensor, axes, operator, vector, working
from graphkiln.tracing.trace import current
from graphkiln_compiler.graph.functions import norms, ordering, statistics
from graphkiln_compiler.graph.functions.elementwise import equal, is_nan, maximum, widened
from graphkiln_compiler.graph.functions.indexing import coordinates, take_along
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.primitives.pointwise import where
from graphkiln_compiler.graph.primitives.reductions import reduce, scan
from graphkiln_compiler.graph.tensor import Operand, Tensor
from graphkiln_compiler.ir.index import IndexLike, index, product
from graphkiln_compiler.ir.types import BOOL, I64, DType

Dims = Sequence[int] | int | None


def _terms(x: Tensor, combine: str, out: DType) -> tuple[Tensor, str]:
    x = as_tensor(x, out)
    return (x, "or" if combine in ("add", "max") else "and") if out is BOOL else (widened(x), combine)


def _reduced(combine: str, x: Tensor, dims: Dims = None, keep: bool = False, *, out: DType) -> Tensor:
    return reduce(*_terms(x, combine, out), axes(x, dims), keep)


def _running(combine: str, x: Tensor, axis: int, *, out: DType) -> Tensor:
    return scan(*_terms(vector(x), combine, out), axis)


def _kept(found: Sequence[Tensor], axis: int, keep: bool) -> list[Tensor]:
    return [x if keep else views.squeeze(x, [axis]) for x in found]


def _position(combine: str, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    if axis is not None:
        return ordering.arg_extreme(vector(x), combine, axis, keep)
    return views.reshape(ordering.arg_extreme(views.reshape(x, [x.size]), combine, 0), [1] * x.rank * keep)


def _extreme(combine: str, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    return [_reduced(combine, x, axis, keep, out=x.dtype), _position(combine, x, axis, keep)]


def _running_extreme(combine: str, x: Tensor, axis: int) -> list[Tensor]:
    """With the last position at which each occurs."""
    x = vector(x).cast(working(x.dtype))
    best = scan(x, combine, axis)
    return [best, scan(where(equal(x, best) | is_nan(x), coordinates(x, axis), 0), "max", axis)]


for _names, _combine in {"sum": "add", "prod": "mul", "amax max.default": "max", "amin min.default": "min"}.items():
    operator(_names)(partial(_reduced, _combine))
for _combine in ("min", "max"):
    operator(f"arg{_combine}")(partial(_position, _combine))
    operator(f"{_combine}.dim")(partial(_extreme, _combine))
    operator(f"cum{_combine}")(partial(_running_extreme, _combine))
operator("cumsum")(partial(_running, "add"))
operator("cumprod")(partial(_running, "mul"))
operator("_softmax")(lambda x, axis, _, *, out: statistics.softmax(x.cast(out), axes(x, axis)))
operator("_log_softmax")(lambda x, axis, _, *, out: norms.log_softmax(x.cast(out), axes(x, axis)))


@operator("any")
def any_of(x: Tensor, dims: Dims = None, keep: bool = False) -> Tensor:
    return reduce(x.cast(BOOL), "or", [] if dims == [] else axes(x, dims), keep)


@operator("mean")
def mean(x: Tensor, dims: Dims = None, keep: bool = False, *, out: DType) -> Tensor:
    return statistics.mean(x.cast(out), axes(x, dims), keep)


@operator("var_mean.correction")
def variance_and_mean(x: Tensor, dims: Dims, *, correction: Operand | None, keepdim: bool) -> list[Tensor]:
    x, own = widened(x), axes(x, dims)
    _, average, variance = statistics.moments(x, own)
    count = as_tensor(product(x.shape[axis] for axis in own), x.dtype)
    if correction != 0:
        variance *= count / maximum(count - as_tensor(1 if correction is None else correction, x.dtype), 0)
    return [y if keepdim else views.squeeze(y, own) for y in (variance, average)]


@operator("var.correction")
def variance(x: Tensor, dims: Dims, *, correction: Operand | None, keepdim: bool) -> Tensor:
    return variance_and_mean(x, dims, correction=correction, keepdim=keepdim)[0]


@operator("sort.default")
def sort(x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    positions = ordering.argsort(vector(x), axis, descending)
    return [take_along(vector(x), positions, axis), positions]


operator("sort.stable")(lambda x, *, stable, dim, descending: sort(x, dim, descending))


@operator("topk")
def top(x: Tensor, count: IndexLike, axis: int, largest: bool, _: bool) -> Sequence[Tensor]:
    return ordering.top(vector(x), index(count), axis, largest)


@operator("kthvalue")
def kth(x: Tensor, k: IndexLike, axis: int, keep: bool) -> list[Tensor]:
    return _kept([views.narrow(y, axis, index(k) - 1, 1) for y in sort(x, axis, False)], axis, keep)


def _median(skips_nan: bool, x: Tensor, axis: int, keep: bool = False) -> list[Tensor]:
    """The lower of two middle values. NaN is sorted to the end."""
    x = vector(x)
    current().sizes.require_at_most(1, x.shape[axis], "the axis of a median may not be empty")
    count = reduce((~is_nan(x.cast(working(x.dtype)))).cast(I64), "add", [axis])
    middle = maximum(count - 1, 0) / 2
    middle = middle if skips_nan else where(count < x.shape[axis], count, middle)
    return _kept([take_along(y, middle, axis) for y in sort(x, axis, False)], axis, keep)


for _name, _skips in {"median": False, "nanmedian": True}.items():
    operator(f"{_name}.dim")(partial(_median, _skips))
    operator(_name)(lambda x, _skips=_skips: _median(_skips, views.reshape(x, [x.size]), 0)[0])
