"""Differences, integrals and convolutions along an axis."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from graphkiln.errors import TraceError
from graphkiln.tracing.library.promotion import common_type, float_type, widened
from graphkiln.tracing.library.registry import Operand, define, defines, only
from graphkiln.tracing.trace import BOOL, tensor

_LONGEST_WRITTEN_OUT = 64  # taps


def _cut(x: Any, axis: int, start: Any, stop: Any) -> Any:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), slice(start, stop))]


@defines("diff")
def diff(a: Operand, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n and (prepend is not None or append is not None):
        edge = [1 if i == normalize_axis_index(axis, a.ndim) else size for i, size in enumerate(a.shape)]
        parts = (tensor(x) for x in (prepend, a, append) if x is not None)
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == BOOL else np.subtract)(_cut(a, axis, 1, None), _cut(a, axis, None, -1))
    return a


@defines("gradient")
def gradient(f: Operand, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    only("edge_order", edge_order, 1)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if any(map(np.ndim, varargs)) or any(f._example[n] < 2 for n in axes):
        raise TraceError("in a trace, np.gradient takes even spacings, and axes of at least two elements")
    f, found = f.astype(float_type(f)), []
    for n, step in zip(axes, varargs if len(varargs) > 1 else (varargs or (1,)) * len(axes), strict=True):
        first, last = (diff(x, axis=n) / step for x in (_cut(f, n, None, 2), _cut(f, n, -2, None)))
        inner = (_cut(f, n, 2, None) - _cut(f, n, None, -2)) / (2 * step)
        found.append(np.concatenate([first, inner, last], n, dtype=f.dtype))
    return found[0] if len(found) == 1 else tuple(found)


@defines("trapezoid")
def trapezoid(y: Operand, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if x is not None:
        behind = y.ndim - 1 - normalize_axis_index(axis, y.ndim)
        dx = diff(tensor(x))[(..., *[None] * behind)] if np.ndim(x) == 1 else diff(tensor(x), axis=axis)
    return (dx * (_cut(y, axis, 1, None) + _cut(y, axis, None, -1)) / 2.0).sum(axis)


@defines("unwrap")
def unwrap(p: Operand, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    if not isinstance(period, float) and p.dtype.kind != "f":
        raise TraceError("in a trace, np.unwrap works on floats. Write the period as a float, such as 4.0")
    steps = diff(p, axis=axis)
    shortest = np.mod(steps + period / 2, period) - period / 2
    shortest = np.where((shortest == -period / 2) & (steps > 0), period / 2, shortest)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps)
    return np.concatenate(
        [_cut(p, axis, None, 1), _cut(p, axis, 1, None) + jumps.cumsum(axis)], axis, dtype=jumps.dtype
    )


@defines("correlate")
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Any:
    only("mode", mode, "valid", "same", "full")
    a, v = np.atleast_1d(a, v)
    if a.ndim > 1 or v.ndim > 1 or 0 in (*a._example, *v._example):
        raise ValueError("the operands must be vectors that aren't empty")
    if a.shape[0] < v.shape[0]:
        return correlate(v, a, mode)[::-1].copy()
    dtype, taps = common_type(a, v), len(v)
    widths = {"valid": (0, 0), "same": (taps // 2, taps - 1 - taps // 2), "full": (taps - 1, taps - 1)}[mode]
    windows = sliding_window_view(np.pad(a.astype(widened(dtype)), widths), taps)
    weights = v.astype(widened(dtype))
    if taps > _LONGEST_WRITTEN_OUT:
        return (windows * weights).sum(-1).astype(dtype)
    return sum((windows[:, n] * weights[n] for n in range(1, taps)), windows[:, 0] * weights[0]).astype(dtype)


@defines("convolve")
def convolve(a: Operand, v: Operand, mode: str = "full") -> Any:
    longer, shorter = sorted(map(tensor, np.atleast_1d(a, v)), key=lambda x: -x._example[0])
    return correlate(longer, shorter[::-1], mode)


define("ediff1d", lambda ary: diff(ary.ravel()))
