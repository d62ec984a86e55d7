"""Products and norms."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphkiln.errors import TraceError
from graphkiln.tracing.library.promotion import common_type, float_type
from graphkiln.tracing.library.registry import Operand, define, defines, only
from graphkiln.tracing.tensor import Tensor
from graphkiln.tracing.trace import BOOL, I64, node, tensor, weakly, without_unit_symbols, wrap
from graphkiln_compiler.graph.functions import einsum as notation
from graphkiln_compiler.graph.functions import linear, matrices
from graphkiln_compiler.graph.tensor import Tensor as Node


def _multiplied(function: Callable[..., Node], operands: Any, dtype: Any = None) -> Tensor:
    dtype = common_type(*(weakly(tensor(x), False) for x in operands)) if dtype is None else np.dtype(dtype)
    wide = I64 if dtype == BOOL else np.dtype(np.int32) if dtype.itemsize == 1 else dtype
    return wrap(function(*(node(wrap(node(x, dtype), dtype), wide) for x in operands)), dtype)


@defines("matmul linalg.matmul gk.matmul")
def matmul(a: Operand, b: Operand) -> Tensor:
    if not (a.ndim and b.ndim):
        raise TraceError("`@` takes arrays. To multiply by a number, write `*`")
    if a._example[-1] != b._example[-min(b.ndim, 2)]:
        raise TraceError(f"the inner sizes of {a._example} @ {b._example} differ")
    if b.ndim > 2 and a._example[:-2] != b._example[:-2]:
        return _multiplied(lambda *pair: linear.matmul(*map(without_unit_symbols, pair)), (a, b))
    return _multiplied(linear.matmul, (a, b))


@defines("einsum")
def einsum(subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise TraceError("in a trace, np.einsum takes its subscripts as a string")
    found = _multiplied(lambda *xs: notation.einsum(subscripts, list(map(without_unit_symbols, xs))), operands, dtype)
    if len(operands) == 1 and found.ndim:
        found._lock = "NumPy's einsum of one array may be a view of it. Write to a .copy()"
    return found


@defines("tensordot linalg.tensordot")
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Any:
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (normalize_axis_tuple(own, x.ndim) for own, x in zip(pair, (a, b), strict=True))
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, inner, columns = a.shape[: a.ndim - len(left)], b.shape[: len(right)], b.shape[len(right) :]
    if a.shape[len(rows) :] != inner:
        raise ValueError(
            "shape-mismatch for sum: the axes that are summed over must have the same sizes in both arrays"
        )
    depth = math.prod(inner)
    return matmul(a.reshape((*rows, depth)), b.reshape(depth, math.prod(columns))).reshape((*rows, *columns))


@defines("dot")
def dot(a: Operand, b: Operand) -> Any:
    if not (a.ndim and b.ndim):
        return weakly(a, False) * weakly(b, False)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@defines("vecdot linalg.vecdot")
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Any:
    return matmul(np.moveaxis(x1, axis, -1)[..., None, :], np.moveaxis(x2, axis, -1)[..., None])[..., 0, 0][()]


@defines("kron")
def kron(a: Operand, b: Operand) -> Any:
    a, b = (x[(*[None] * (max(a.ndim, b.ndim) - x.ndim), ...)] for x in (a, b))
    spread = a[(*(slice(None), None) * a.ndim, ...)] * b[(*(None, slice(None)) * b.ndim, ...)]
    return spread.copy().reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@defines("cross linalg.cross")
def cross(a: Operand, b: Operand, *, axis: int = -1) -> Any:
    left, right = np.unstack(a, axis=axis), np.unstack(b, axis=axis)
    if (len(left), len(right)) != (3, 3):
        raise TraceError("in a trace, np.cross takes vectors of three elements")
    return np.stack([left[i - 2] * right[i - 1] - left[i - 1] * right[i - 2] for i in range(3)], axis)


@defines("linalg.vector_norm")
def vector_norm(x: Operand, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    sizes = abs(x.astype(float_type(x)))
    if ord == 2:
        return np.sqrt(np.square(x.astype(sizes.dtype)).sum(axis, keepdims=keepdims))
    if abs(ord) == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if not ord:
        return (sizes != 0).astype(sizes.dtype).sum(axis, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@defines("linalg.norm")
def norm(x: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2) or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise TraceError(f"a trace has no norm of order {ord!r} over {len(axes)} axes. Call it outside the function")
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))


@defines("linalg.matrix_power")
def matrix_power(a: Operand, n: int) -> Any:
    only("the exponent's sign", n < 0, False)
    if n < 2:
        return a if n else np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype, like=a), a.shape).copy()
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@defines("trace")
def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


define(
    "inner", lambda a, b: tensordot(tensor(a), tensor(b), (-1, -1))[()] if np.ndim(a) and np.ndim(b) else np.dot(a, b)
)
define("outer linalg.outer", lambda a, b: tensor(a).ravel()[:, None] * tensor(b).ravel())
define("vdot", lambda a, b: matmul(tensor(a).ravel(), tensor(b).ravel()))
define("matvec", lambda x1, x2: matmul(tensor(x1), tensor(x2)[..., None])[..., 0])
define("vecmat", lambda x1, x2: matmul(tensor(x1)[..., None, :], tensor(x2))[..., 0, :])
define("linalg.matrix_norm", lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))
define("linalg.trace", lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))
define("linalg.det", lambda a: wrap(matrices.determinant(node(a, float_type(a))), float_type(a)))
define("linalg.multi_dot", lambda arrays: reduce(matmul, map(tensor, arrays)))
