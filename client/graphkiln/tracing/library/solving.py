"""Small linear systems, by plain elimination in float64. Each may be a batch."""

from typing import Any, NamedTuple

import numpy as np

from graphkiln.tracing import functions as gk
from graphkiln.tracing.library.promotion import float_type
from graphkiln.tracing.library.reductions import checked
from graphkiln.tracing.library.registry import Operand, defines


def _side(a: Any) -> Any:
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError("the matrix must be square: its last two axes must have the same size")
    return a.shape[-1]


def _pivoted(m: Any, rows: Any, k: Any) -> tuple[Any, Any]:
    """With the largest of what is left of column k on the diagonal; and whether that took a swap."""
    best = np.where(rows < k, -1, abs(m[..., k, None])).argmax(-2, keepdims=True)
    return np.take_along_axis(m, np.where(rows == k, best, np.where(rows == best, k, rows)), -2), best[..., 0, 0] != k


@defines("linalg.solve")
def solve(a: Operand, b: Operand) -> Any:
    """By Gaussian elimination with partial pivoting. A singular matrix makes the run fail."""
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    n, batch = _side(a), np.broadcast_arrays(a[..., :1, :1], b[..., :1, :1])[0].shape[:-2]
    rows = np.arange(n, like=a)[:, None]

    def eliminate(k: Any, m: Any) -> Any:
        m = _pivoted(m, rows, k)[0]
        pivot = m[..., k, k, None, None]
        row = m[..., k, None, :] / checked(pivot, pivot != 0)
        return np.where(rows == k, row, np.where(rows > k, m - m[..., k, None] * row, m))

    def substitute(turn: Any, x: Any) -> Any:
        k = n - 1 - turn
        return np.where(rows < k, x - upper[..., k, None] * x[..., k, None, :], x)

    both = np.concatenate([np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)], -1, dtype=float)
    upper = gk.fori_loop(0, n, eliminate, both)
    return gk.fori_loop(0, n, substitute, upper[..., n:]).astype(float_type(a, b))


@defines("linalg.inv")
def inv(a: Operand) -> Any:
    return solve(a, np.eye(_side(a), dtype=a.dtype, like=a))


@defines("linalg.cholesky")
def cholesky(a: Operand) -> Any:
    """It reads the lower triangle. A matrix that isn't positive definite makes the run fail."""
    places = np.arange(_side(a), like=a)

    def step(k: Any, m: Any) -> Any:
        pivot = m[..., k, k, None, None]
        column = m[..., k, None] / np.sqrt(checked(pivot, pivot > 0))
        return np.where(places == k, column, np.where(places > k, m - column * column.mT, m))

    return np.tril(gk.fori_loop(0, _side(a), step, a.astype(float))).astype(float_type(a))


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@defines("linalg.slogdet")
def slogdet(a: Operand) -> Any:
    rows = np.arange(_side(a), like=a)[:, None]

    def eliminate(k: Any, state: Any) -> Any:
        m, is_swapped = _pivoted(state[0], rows, k)
        pivot = m[..., k, k, None, None]
        factors = np.where((rows > k) & (pivot != 0), m[..., k, None] / pivot, 0)
        return m - factors * m[..., k, None, :], np.where(is_swapped, -state[1], state[1])

    upper, sign = gk.fori_loop(0, _side(a), eliminate, (a.astype(float), np.ones(a.shape[:-2], like=a)))
    pivots = np.linalg.diagonal(upper)
    found = sign * np.sign(pivots).prod(-1) + 0.0, np.log(abs(pivots)).sum(-1)
    return SlogdetResult(*(x.astype(float_type(a)) for x in found))


@defines("polyfit")
def polyfit(x: Operand, y: Operand, deg: int) -> Any:
    """By modified Gram-Schmidt. Too few distinct points for the degree make the run fail."""
    if y.ndim == 1:
        return polyfit(x, y[:, None], deg)[:, 0]
    x, rest = x.astype(float), y.astype(float)
    columns = [x**power for power in range(deg + 1)]
    scales = [np.linalg.norm(column) for column in columns]
    upper = np.zeros((deg + 1, deg + 1 + y.shape[1]), like=x)
    for k in range(deg + 1):
        length = np.linalg.norm(columns[k])
        unit = columns[k] / checked(length, ~(length <= scales[k] * 1e-13))
        upper[k, k], upper[k, deg + 1 :] = length, (shares := unit @ rest)
        rest = rest - unit[:, None] * shares
        for later in range(k + 1, deg + 1):
            upper[k, later] = share = unit @ columns[later]
            columns[later] = columns[later] - share * unit
    return solve(upper[:, : deg + 1], upper[:, deg + 1 :])[::-1].copy()
