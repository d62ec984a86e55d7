"""Operands at the edges of each type, and a comparison with the interpreter's results."""

import itertools
import math

import ml_dtypes
import numpy as np

from graphkiln_compiler.ir import scalars
from graphkiln_compiler.ir.types import BOOL
from tests.operations.running import numpy_type


def edges(dtype):
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        near = [0, 1, 2, 3, 7, 100, dtype.bits - 1, dtype.bits, dtype.bits + 1, dtype.highest // 3, dtype.highest]
        return np.array([dtype.wrap(value) for n in near for value in (n, -n - 1)], dtype.name)
    info = ml_dtypes.finfo(numpy_type(dtype))
    whole, eps = 2.0**info.nmant, float(info.eps)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.3, 0.5 - eps / 4, 0.5, 1, 1.5, 2, 2.5, 3, whole - 0.5, whole + 1]
    sizes = [float(size) for size in (*sizes, info.max, math.inf, math.nan)]
    values = np.array([*sizes, *(-size for size in sizes)]).astype(numpy_type(dtype))
    signalling_nan = np.array([math.inf], values.dtype).view(f"u{dtype.size}") + 1
    return np.concatenate([values, signalling_nan.astype(f"u{dtype.size}").view(values.dtype)])


def combinations(values, count):
    picks = np.array(list(itertools.product(range(len(values)), repeat=count)))
    return tuple(values[column] for column in picks.T)


def as_numbers(array):
    with np.errstate(invalid="ignore"):
        return (array if array.dtype.kind in "iub" else array.astype(np.float64)).tolist()


def reference(call):
    function = scalars.function(call.name, call.dtype, call.operand_dtype)
    columns = [as_numbers(arg) if isinstance(arg, np.ndarray) else itertools.repeat(arg) for arg in call.args]

    def value(row):
        try:
            return function(*row)
        except ZeroDivisionError:
            return None  # any value will do, as long as nothing traps

    return [value(row) for row in zip(*columns, strict=False)]


def assert_exact(call, got, wanted):
    zeros_have_signs = call.dtype.is_float and call.name not in ("min", "max", "fmin", "fmax")
    for i, (a, b) in enumerate(zip(as_numbers(got), wanted, strict=True)):
        same = a == b and not (zeros_have_signs and math.copysign(1, a) != math.copysign(1, b))
        if not (same or b is None or (a != a and b != b)):
            operands = [arg[i] if isinstance(arg, np.ndarray) else arg for arg in call.args]
            raise AssertionError(f"{call.name}{operands} from {call.operand_dtype} to {call.dtype}: {a}, not {b}")
