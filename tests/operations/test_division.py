"""Division by a value that a loop doesn't change, which is done with products."""

import json
import random

import numpy as np
import pytest

from graphkiln_compiler import pipeline
from graphkiln_compiler.ir.expressions import Load, const, op
from graphkiln_compiler.ir.index import index
from graphkiln_compiler.ir.statements import For, Kernel, Let, Store
from graphkiln_compiler.ir.types import F32, F64, I64, Buffer, Var
from tests.operations.running import TARGETS
from tests.support.kernels import call_native, prepare, run_native

DTYPES = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def whole_range(dtype, count):
    info, rng = np.finfo(dtype.name), np.random.default_rng(0)
    edges = [0, np.inf, np.nan, 1, 3, 0.1, info.max, info.tiny, info.smallest_subnormal, 1e-39, 2.0**64, 2.0**-64]
    spread = np.ldexp(rng.uniform(0.5, 0.999, count), rng.integers(info.minexp - info.nmant, info.maxexp + 1, count))
    sizes = np.concatenate([edges, spread]).astype(dtype.name)
    return np.concatenate([sizes, -sizes])


def assert_quotients(got, x, d):
    with np.errstate(all="ignore"):
        want = x / d
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def divided(x, divisors, target="host"):
    """Each row by its own divisor."""
    dtype, m, n, i, j = {4: F32, 8: F64}[x.itemsize], Var(I64, "m"), Var(I64, "n"), Var(), Var()
    rows, d, at = Buffer(dtype, "x"), Buffer(dtype, "d"), index(i) * index(n) + index(j)
    divide = Store(rows, at, op("div", Load(rows, at), Load(d, index(i))))
    kernel = Kernel("table", (m, n, rows, d), (For(i, index(m), (For(j, index(n), (divide,)),)),))
    call_native(kernel, {"m": len(x), "n": x.shape[1], "x": (y := x.copy()), "d": divisors}, target)
    return y


@DTYPES
@pytest.mark.parametrize("target", TARGETS)
def test_by_a_variable_over_the_whole_range(dtype, target):
    """Runs of one value keep an extreme lane from sending its neighbours to the divider."""
    divisors = whole_range(dtype, 100)
    x = np.tile(divisors.repeat(64), (divisors.size, 1))
    assert_quotients(divided(x, divisors, target), x, divisors[:, None])
    x = np.tile(divisors, (divisors.size, 1))
    assert_quotients(divided(x, divisors, target), x, divisors[:, None])


@DTYPES
@pytest.mark.parametrize("scales", [(0, 0), (-93, -31), (95, 32), (-110, -50), (-120, -31)])
def test_quotients_that_are_nearly_halfway_between_two_floats(dtype, scales):
    """`x * 2**shift` is within a few units of an odd multiple of `d`."""
    digits, rng = np.finfo(dtype.name).nmant + 1, random.Random(0)
    divisors = [2**digits - 1, *(rng.randrange(2 ** (digits - 1) + 1, 2**digits, 2) for _ in range(1000))]
    nearly = [
        [miss * pow(2, -shift, d) % d for shift in (digits, digits + 1) for miss in range(-31, 32, 2)] for d in divisors
    ]
    powers = [scale * (8 if dtype is F64 else 1) + 1 - digits for scale in scales]
    x, d = (np.ldexp(np.array(each, dtype.name), power) for each, power in zip((nearly, divisors), powers, strict=True))
    assert_quotients(divided(x, d), x, d[:, None])


def divided_by_constants(dtype, x, divisors, in_turn):
    """Each row by its own. With `in_turn`, each quotient replaces the element before, which keeps the loop scalar."""
    n, i, rows, loops = Var(I64, "n"), Var(), Buffer(dtype, "x"), []
    for row, d in enumerate(divisors):
        at, value = (index(n) + 1) * row + index(i), Var(dtype)
        body = [Let(value, op("div", Load(rows, at + 1), const(dtype, float(d)))), Store(rows, at + 1, value)]
        if in_turn:
            body.append(Store(rows, (index(n) + 1) * row, op("sub", value, Load(rows, at))))
        loops.append(For(i, index(n), tuple(body)))
    table = np.pad(x, [(0, 0), (1, 0)])
    call_native(Kernel("table", (n, rows), tuple(loops)), {"n": x.shape[1], "x": table})
    return table[:, 1:]


@DTYPES
@pytest.mark.parametrize("in_turn", [False, True])
def test_by_constants(dtype, in_turn):
    divisors = np.array([3, -0.1, 9, -5, 1e9, 3 * 2.0**-31, 0.25, 1e-39, 3e38, 1e19, 0, np.inf], dtype.name)
    x = np.tile(np.concatenate([np.sort(whole_range(dtype, 20_000)), divisors]), (divisors.size, 1))
    assert_quotients(divided_by_constants(dtype, x, divisors, in_turn), x, divisors[:, None])


@DTYPES
@pytest.mark.parametrize("in_turn", [False, True])
def test_quotients_by_constants_that_are_nearly_halfway(dtype, in_turn):
    """The divisors' last bit is 0, and the one before it is 1."""
    digits, rng = np.finfo(dtype.name).nmant + 1, random.Random(0)
    halves = [2 ** (digits - 1) - 1, *(rng.randrange(2 ** (digits - 2) + 1, 2 ** (digits - 1), 2) for _ in range(15))]
    misses = [(shift, miss) for shift in (digits - 1, digits, digits + 1) for miss in range(-15, 16, 2)]
    nearly = [[miss * pow(2, -shift, d) % d + k * d for shift, miss in misses for k in (1, 2, 3)] for d in halves]
    x, d = (np.ldexp(np.array(each, dtype.name), -digits) for each in (nearly, halves))
    assert_quotients(divided_by_constants(dtype, x, d, in_turn), x, d[:, None])


def trace(*nodes):
    x = {"id": 0, "op": "Input", "name": "x", "dtype": "FP32", "rows": "R", "cols": "C"}
    rest = [{"id": id, "op": name, "inputs": inputs} for id, (name, *inputs) in enumerate(nodes, 1)]
    return json.dumps({"nodes": [x, *rest]}).encode()


def test_a_row_over_its_maximum_reaches_one():
    graph, x = trace(("RowMax", 0), ("Div", 0, 1)), np.random.default_rng(0).random((5000, 137), np.float32)
    assert b"llvm.fma" in pipeline.build(prepare(graph, "x86-64-v3")).files["llvm"]
    (y,) = run_native(graph, {"x": x}).values()
    np.testing.assert_array_equal(y.max(axis=1), 1)
