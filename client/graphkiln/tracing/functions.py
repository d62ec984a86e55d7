"""What `graphkiln` exports for traced functions. `library/own.py` and `library/control.py` define them."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from graphkiln.errors import TraceError
from graphkiln.tracing.tensor import Tensor, running, trace_of

Operand: TypeAlias = Any  # a tensor, an array or a number


def _trace(operands: Any) -> Any:
    if trace := trace_of(operands) or running.get(None):
        return trace
    raise TraceError("gk's functions work only inside a @gk.jit function, on arrays that were passed to it")


def _call(name: str, *args: Any) -> Tensor:
    result: Tensor = _trace(args).call(f"gk.{name}", args, {})
    return result


def relu(x: Operand) -> Tensor:
    """Gives 0 for a NaN, which `np.maximum(x, 0)` would keep."""
    return _call("relu", x)


def silu(x: Operand) -> Tensor:
    return _call("silu", x)


def gelu(x: Operand) -> Tensor:
    """The tanh approximation."""
    return _call("gelu", x)


def sigmoid(x: Operand) -> Tensor:
    return _call("sigmoid", x)


def tanh(x: Operand) -> Tensor:
    return _call("tanh", x)


def exp(x: Operand) -> Tensor:
    return _call("exp", x)


def log(x: Operand) -> Tensor:
    return _call("log", x)


def sqrt(x: Operand) -> Tensor:
    return _call("sqrt", x)


def rsqrt(x: Operand) -> Tensor:
    return _call("rsqrt", x)


def erf(x: Operand) -> Tensor:
    return _call("erf", x)


def minimum(a: Operand, b: Operand) -> Tensor:
    return _call("min", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    return _call("max", a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Tensor:
    """a * b + c"""
    return _call("fma", a, b, c)


def modulate(x: Operand, scale: Operand, shift: Operand) -> Tensor:
    """x * (1 + scale) + shift"""
    return _call("modulate", x, scale, shift)


def clamp(x: Operand, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """Gives `low` for a NaN, which `np.clip` would keep."""
    return _call("clamp", x, low, high)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return _call("where", condition, a, b)


def cast(x: Operand, dtype: Any) -> Tensor:
    return _call("cast", x, dtype)


def rms_norm(x: Operand, gamma: Operand | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _call("rms_norm", x, gamma, None, eps)


def layer_norm(x: Operand, gamma: Operand | None = None, beta: Operand | None = None, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return _call("layer_norm", x, gamma, beta, eps)


def softmax(x: Operand, axis: int = -1) -> Tensor:
    return _call("softmax", x, axis)


def row_sum(x: Operand) -> Tensor:
    return _call("row_sum", x)


def row_max(x: Operand) -> Tensor:
    return _call("row_max", x)


def row_mean(x: Operand) -> Tensor:
    return _call("row_mean", x)


def matmul(a: Operand, b: Operand) -> Tensor:
    return _call("matmul", a, b)


def store(target: Tensor, value: Operand) -> Tensor:
    """The same as `target[...] = value`."""
    return _call("store", target, value)


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): value = body_fun(i, value)`, as one loop of the kernel."""
    return _call("fori_loop", lower, upper, body_fun, init_val)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(value): value = body_fun(value)`"""
    return _call("while_loop", cond_fun, body_fun, init_val)


def scan(f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: Any = None, reverse: bool = False) -> Any:
    """`for x in xs: carry, y = f(carry, x)`. Gives the last carry, and the stack of every `y`."""
    return _call("scan", f, init, xs, length, reverse)


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Both are traced, and only one runs."""
    return _call("cond", pred, true_fun, false_fun, *operands)
