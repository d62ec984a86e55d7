import numpy as np
import pytest

from graphkiln_compiler.ir import expressions as e
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.index import ZERO, div, index
from graphkiln_compiler.ir.interpreter import KernelFault
from graphkiln_compiler.ir.statements import Fault, If, Jump, Kernel
from graphkiln_compiler.ir.types import F64, I32, I64, Buffer, Var
from tests.support.kernels import call, load


class Writer(Builder):
    """A kernel of two arrays and two integers."""

    def __init__(self, dtype=F64):
        super().__init__()
        self.x, self.y, self.n, self.k = Buffer(dtype, "x"), Buffer(dtype, "y"), Var(I64, "n"), Var(I64, "k")

    def compile(self):
        kernel = Kernel("guarded", (self.x, self.y, self.n, self.k), self.finish())
        loaded = load(kernel)

        def run(x, y, n, k=0, **limits):
            x, y = np.array(x, self.x.dtype.name), np.array(y, self.y.dtype.name)
            call(loaded, kernel, {"x": x, "y": y, "n": n, "k": k}, **limits)
            return y.tolist()

        return run


def fault_of(run, *arguments, **limits):
    with pytest.raises(KernelFault) as caught:
        run(*arguments, **limits)
    return caught.value.fault, caught.value.array, caught.value.index, caught.value.extent


@pytest.fixture(scope="module")
def strided_copy():
    b = Writer()
    with b.loop(b.n) as i:
        b.store(e.Load(b.y, i), e.Load(b.x, i * b.k))
    return b.compile()


@pytest.mark.parametrize(
    ("n", "k", "expected"),
    [(4, 1, ("y", 3, 3)), (3, 3, ("x", 6, 5)), (2, -1, ("x", -1, 5)), (2, 1 << 61, ("x", 1 << 61, 5))],
)
def test_a_fault_names_the_array_the_index_and_the_extent(strided_copy, n, k, expected):
    assert fault_of(strided_copy, range(5), [0] * 3, n, k) == (Fault.OUT_OF_BOUNDS, *expected)


@pytest.mark.parametrize(("n", "k", "expected"), [(3, 2, [0, 2, 4]), (1, 1 << 62, [0, 9, 9]), (-5, 99, [9, 9, 9])])
def test_input_that_breaks_an_assumption_may_still_be_legal(strided_copy, n, k, expected):
    assert strided_copy(range(5), [9] * 3, n, k) == expected


def test_a_loop_may_promise_more_than_exists_if_it_breaks_in_time():
    b = Writer()
    with b.loop(b.n) as i:
        b.add(If(e.op("lt", e.Load(b.x, i), e.const(F64, 0)), (Jump("break"),)))
        b.store(e.Load(b.y, ZERO), e.Load(b.x, i), "add")
    run = b.compile()
    assert run([1, 2, -1], [0], I64.highest) == [3]
    assert fault_of(run, [1, 2, 3], [0], I64.highest) == (Fault.OUT_OF_BOUNDS, "x", 3, 3)


@pytest.mark.parametrize("bad", [-1, 40, 1 << 61, I64.lowest])
def test_a_gather_reports_the_first_lane_that_is_outside(bad):
    b = Writer(I64)
    with b.loop(b.n) as i:
        at = b.index(e.Load(b.y, i))
        b.store(e.Load(b.y, i), e.cast(e.op("exp", e.op("log", e.cast(e.Load(b.x, at), F64))), I64))
    positions = [*range(21), bad, 41, 0]
    assert fault_of(b.compile(), [1] * 40, positions, 24) == (Fault.OUT_OF_BOUNDS, "x", bad, 40)


def test_a_temporary_that_fusion_removes_is_still_guarded():
    b = Writer()
    t = b.alloc(F64, b.n)
    with b.loop(b.n) as i:
        b.store(e.Load(t, i), e.Load(b.x, i))
    with b.loop(b.k) as i:
        b.store(e.Load(b.y, i), e.Load(t, i))
    run = b.compile()
    assert run(range(9), [0] * 4, 5, 4) == [0, 1, 2, 3]
    assert fault_of(run, range(9), [0] * 4, 3, 4) == (Fault.OUT_OF_BOUNDS, None, 3, 3)


def test_division():
    b = Writer(I32)
    with b.loop(b.n) as i:
        b.store(e.Load(b.y, i), e.op("div", e.Load(b.x, i), e.Load(b.y, i)))
    with b.loop(div(6, b.k)):
        b.store(e.Load(b.y, ZERO), e.const(I32, 1), "add")
    run = b.compile()
    assert run([7, I32.lowest, -7], [2, -1, 2], 3, 7) == [3, I32.lowest, -3]
    assert fault_of(run, [1, 1, 1], [1, 0, 1], 3, 7)[0] == Fault.DIVISION_BY_ZERO
    assert fault_of(run, [1], [1], 1, 0)[0] == Fault.DIVISION_BY_ZERO


@pytest.fixture(scope="module")
def sparse_temporary():
    b = Writer()
    t = b.alloc(F64, index(b.n) * b.n)
    b.store(e.Load(t, index(b.k)), e.Load(b.x, ZERO))
    with b.loop(4) as i:
        b.store(e.Load(b.y, i), e.Load(t, i))
    return b.compile()


def test_memory_that_was_not_written_is_zero(sparse_temporary):
    assert sparse_temporary([7], [1] * 4, 30, 1) == [0, 7, 0, 0]
    assert sparse_temporary([8], [1] * 4, 30, 2) == [0, 0, 8, 0]


@pytest.mark.parametrize("n", [1000, 1 << 31, (1 << 32) + 2])
def test_allocation_past_the_cap_or_past_64_bits(sparse_temporary, n):
    assert fault_of(sparse_temporary, [7], [1] * 4, n, memory_limit=1 << 20)[0] == Fault.MEMORY_LIMIT


def test_a_large_temporary_of_fixed_size_stays_off_the_stack():
    b = Writer()
    t = b.alloc(F64, 1 << 23)
    b.store(e.Load(t, index(b.k)), e.Load(b.x, ZERO))
    b.store(e.Load(b.y, ZERO), e.Load(t, index(b.n)))
    assert b.compile()([5], [0], 8_000_000, 8_000_000) == [5]
