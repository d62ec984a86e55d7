"""The trace format's ops. Arithmetic and comparisons are a tensor's operators."""

import math
from typing import Any

import numpy as np

from graphkiln.arrays import dtype_named
from graphkiln.errors import TraceError
from graphkiln.tracing import algebra
from graphkiln.tracing.algebra import Operand, along_rows, elementwise, reduce, tensors
from graphkiln.tracing.nodes import BOOL, Node, checked_dtype
from graphkiln.tracing.tensor import Tensor


def relu(x: Operand) -> Tensor:
    """Gives 0 for a NaN, which `np.maximum(x, 0)` would keep."""
    return elementwise("ReLU", x)


def silu(x: Operand) -> Tensor:
    return elementwise("SiLU", x)


def gelu(x: Operand) -> Tensor:
    """The tanh approximation."""
    return elementwise("GELU", x)


def sigmoid(x: Operand) -> Tensor:
    return elementwise("Sigmoid", x)


def tanh(x: Operand) -> Tensor:
    return elementwise("Tanh", x)


def exp(x: Operand) -> Tensor:
    return elementwise("Exp", x)


def log(x: Operand) -> Tensor:
    return elementwise("Log", x)


def sqrt(x: Operand) -> Tensor:
    return elementwise("Sqrt", x)


def rsqrt(x: Operand) -> Tensor:
    return elementwise("Rsqrt", x)


def erf(x: Operand) -> Tensor:
    return elementwise("Erf", x)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("Min", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("Max", a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Tensor:
    """a * b + c"""
    return elementwise("FMA", a, b, c)


def modulate(x: Operand, scale: Operand, shift: Operand) -> Tensor:
    """x * (1 + scale) + shift"""
    return elementwise("Modulate", x, scale, shift)


def clamp(x: Operand, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """Gives `low` for a NaN, which `np.clip` would keep."""
    return elementwise("Clamp", x, scalars=(low, high))


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    operands = tensors(condition, a, b)
    choices = zip((a, b), operands[1:], strict=True)
    is_mask = all(isinstance(x, bool) if algebra.is_number(x) else t.dtype == BOOL for x, t in choices)
    dtype = BOOL if is_mask else algebra.promoted((a, b), operands[1:])
    return elementwise("Where", *operands, dtype=dtype)._as_scalar(False)


def cast(x: Operand, dtype: Any) -> Tensor:
    """Rounds to `dtype`. Only a comparison does so too, until a result is written."""
    (source,) = tensors(x)
    wanted = checked_dtype(dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype), "the dtype to cast to")
    if wanted == BOOL:
        result = elementwise("Where", source, 1, 0, dtype=BOOL)
    else:
        node = source._read()
        result = Tensor(source._trace, Node("Cast", (node,), node.matrix, dtype=wanted), source.shape, wanted)
    return result._as_scalar(source._is_scalar)


def rms_norm(x: Operand, gamma: Operand | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _norm("RMSNorm", x, [] if gamma is None else [gamma], eps)


def layer_norm(x: Operand, gamma: Operand | None = None, beta: Operand | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    weights = [] if gamma is None else [gamma]
    return _norm("LayerNorm", x, weights if beta is None else [*(weights or [1]), beta], eps)


def _norm(op: str, x: Operand, weights: list[Operand], eps: float) -> Tensor:
    result = along_rows(op, x, *weights, scalars=(eps,))
    if not np.float32(eps) > 0:
        raise TraceError(f"eps is {eps}, and must be above 0 as a float32: the format takes anything else for 1e-5")
    return result


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """Over the last axis, or the first of a matrix."""
    (source,) = tensors(x)
    if axis in (-1, source.ndim - 1):
        return along_rows("Softmax", source)
    if source.ndim == 2 and axis in (0, -2):
        return along_rows("Softmax", source.T).T
    raise TraceError(f"a softmax can't run over axis {axis} of {source.shape}. Move it to the end before the call")


def row_sum(x: Operand) -> Tensor:
    return reduce("RowSum", x, -1, keepdims=True)


def row_max(x: Operand) -> Tensor:
    return reduce("RowMax", x, -1, keepdims=True)


def row_mean(x: Operand) -> Tensor:
    return reduce("RowMean", x, -1, keepdims=True)


def matmul(a: Operand, b: Operand) -> Tensor:
    return algebra.matmul(a, b)


def store(target: Tensor, value: Operand) -> Tensor:
    """The same as `target[...] = value`."""
    return algebra.store(target, value)
