"""Batched matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.lowering import Lowering
from graphkiln_compiler.graph.primitive import Array, Measure, Primitive, Shape, Unfoldable
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.sizes import describe
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.index import Index, product
from graphkiln_compiler.ir.types import F32, I32, DType, numpy_type
from graphkiln_compiler.tensor import core
from graphkiln_compiler.tensor.view import View, restrided, temporary


@dataclass(frozen=True)
class Product(Primitive):
    """`[batch..., rows..., depth...]` times `[batch..., depth, columns]` gives `[batch..., rows..., columns]`."""

    takes_epilogue = True

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        if any(x.dtype == object for x in operands):
            raise Unfoldable
        a, b = (x.astype(numpy_type(node.dtype)) for x in operands)
        shape = [measure(size) for size in node.shape]
        rows = math.prod(shape[b.ndim - 2 : -1])
        return np.asarray(a.reshape(*b.shape[:-2], rows, b.shape[-2]) @ b).reshape(shape)

    def flops(self, node: Tensor) -> Index:
        return node.size * node.operands[1].shape[-2] * 2

    def write(self, lowering: Lowering, node: Tensor) -> View:
        b, out, (left, right) = lowering.b, lowering.memory(node), map(lowering.view, node.operands)
        *batch, depth, columns = right.shape
        rows = product(node.shape[len(batch) : -1])
        core.matmul(b, _reshaped(b, out, (*batch, rows, columns)), _reshaped(b, left, (*batch, rows, depth)), right)
        return out


def _reshaped(b: Builder, x: View, shape: Shape) -> View:
    """A copy, if no strides give that shape."""
    if (strides := restrided(x.shape, x.strides, shape)) is not None:
        return View(x.buffer, shape, strides, x.offset)
    core.copy(b, whole := temporary(b, x.dtype, x.shape), x)
    return _reshaped(b, whole, shape)


def sum_type(a: Tensor, b: Tensor) -> DType:
    dtype, other = (F32 if x.dtype.is_half else I32 if x.dtype.size == 1 else x.dtype for x in (a, b))
    if dtype is not other:
        raise invalid(f"the factors are {a.dtype} and {b.dtype}, but must have one type")
    return dtype


def contract(a: Tensor, b: Tensor, batch: int = 0, depth: int = 1) -> Tensor:
    """Sums over the last `depth` axes of `a`, and those of `b` that follow the `batch` axes, which broadcast.

    Sums of 16-bit floats come back as float32, and those of 8-bit integers, of either sign, as int32.
    """
    if a.rank < batch + depth or b.rank != batch + depth + 1:
        raise invalid(f"({describe(*a.shape)}) cannot be multiplied by ({describe(*b.shape)})")
    dtype, reason = sum_type(a, b), f"the inner sizes of ({describe(*a.shape)}) @ ({describe(*b.shape)}) must match"
    inner = [
        a.graph.sizes.same(x, y, reason) for x, y in zip(b.shape[batch:-1], a.shape[a.rank - depth :], strict=True)
    ]
    common, rows = views.broadcast_shapes(a.graph, a.shape[:batch], b.shape[:batch]), a.shape[batch : a.rank - depth]
    b = views.broadcast_to(b, (*b.shape[:batch], *inner, b.shape[-1]))
    b = views.reshape(b, (*b.shape[:batch], product(inner), b.shape[-1]))
    operands = views.broadcast_to(a, (*common, *rows, *inner)), views.broadcast_to(b, (*common, *b.shape[batch:]))
    return a.graph.make(Product(), operands, dtype, (*common, *rows, b.shape[-1]))
