"""Kernels that once went wrong, put before the fuzzer's judge on every level."""

import numpy as np
import pytest

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load, const, op
from graphkiln_compiler.ir.index import ONE, ZERO, index, mod
from graphkiln_compiler.ir.statements import Alias, Kernel, MatMul, Matrix
from graphkiln_compiler.ir.types import F32, I64, Buffer, Var
from tests.fuzz.generator import Sample
from tests.fuzz.judge import LEVELS, Setup, judge


def a_dead_temporary_that_is_combined_into(b, x, n):
    t = b.alloc(F32, n * n)
    with b.loop(n) as i:
        b.store(Load(t, n * i), op("max", const(F32, 4), Load(t, n * i)))


def a_pointer_in_an_unrolled_loop(b, x, n):
    t, pointer = b.alloc(F32), Buffer(F32)
    with b.loop(4) as i:
        b.add(Alias(pointer, mod(i, 2), (t, x)))
        b.store(Load(pointer, ZERO), const(F32, 1), "add")


def a_constant_mask_at_the_end_of_an_array(b, x, n):
    """With AVX2, LLVM can turn the all-off half of a wide masked load into a plain load."""
    square = Matrix(x, ZERO, index(4), ONE)
    turned = Matrix(x, ZERO, ONE, index(4))
    b.add(MatMul(square, turned, square, index(4), index(4), index(4), const(F32, 1), const(F32, 1)))


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(
    "write",
    [a_dead_temporary_that_is_combined_into, a_pointer_in_an_unrolled_loop, a_constant_mask_at_the_end_of_an_array],
)
def test_it_stays_right(write, target):
    b, x, n = Builder(), Buffer(F32, "x"), Var(I64, "n")
    write(b, x, index(n))
    sample = Sample(Kernel("k", (x, n), b.finish()), "fast", [{"x": np.arange(16, dtype=np.float32), "n": 3}])
    assert judge(sample, Setup(target)) is None
