import numpy as np
import pytest

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.expressions import Load, cast, const, op
from graphkiln_compiler.ir.index import ONE, ZERO, div, index
from graphkiln_compiler.ir.interpreter import KernelFault, run
from graphkiln_compiler.ir.statements import Fault
from graphkiln_compiler.ir.types import F32, I64, Buffer, Var

X, N, T, P, I = Buffer(F32, "x"), Var(I64, "n"), Buffer(F32), Buffer(F32), Var()  # noqa: E741
n, i, one = index(N), index(I), const(F32, 1)


def after(*body, size=4, x=(1, 2, 3, 4), **fields):
    array = np.array(x, np.float32)
    run(s.Kernel("k", (X, N), body, **fields), {"x": array, "n": size}, max_iterations=1000)
    return array.tolist()


def fault_of(*body, **given):
    with pytest.raises(KernelFault) as caught:
        after(*body, **given)
    return caught.value.args


def jump_at(position, kind):
    return s.If(op("eq", i, index(position)), (s.Jump(kind),))


@pytest.mark.parametrize(
    ("kind", "expected"), [("continue", [2, 2, 4, 50]), ("break", [2, 2, 3, 40]), ("return", [2, 2, 3, 4])]
)
def test_jumps(kind, expected):
    loop = s.For(I, n, (jump_at(1, kind), s.Store(X, i, one, "add")))
    assert after(loop, s.Store(X, index(3), const(F32, 10), "mul")) == expected


def test_while_runs_until_it_is_left():
    stop = s.If(op("lt", const(F32, 100), Load(X, ZERO)), (s.Jump("break"),))
    assert after(s.While((stop, s.Store(X, ZERO, const(F32, 3), "mul"))))[0] == 243
    with pytest.raises(TimeoutError):
        after(s.While(()))


def test_an_access_outside_its_buffer_names_the_array():
    assert fault_of(s.Store(X, n, one)) == (Fault.OUT_OF_BOUNDS, "x", 4, 4)
    assert fault_of(s.Store(X, ZERO, Load(X, -ONE))) == (Fault.OUT_OF_BOUNDS, "x", -1, 4)
    assert fault_of(s.Alloc(T, -n), s.Store(T, ZERO, one)) == (Fault.OUT_OF_BOUNDS, None, 0, 0)
    assert fault_of(s.Check(n, ONE, "a", Fault.MEMORY_LIMIT)) == (Fault.MEMORY_LIMIT, "a", 4, 1)


def test_an_index_wraps_but_a_count_or_an_extent_may_not():
    assert after(s.Store(X, n * n + 1, one), size=2**32) == [1, 1, 3, 4]
    assert fault_of(s.For(I, n * n, ()), size=2**32)[0] == Fault.OUT_OF_BOUNDS
    assert fault_of(s.Alloc(T, n * n), size=2**32)[0] == Fault.MEMORY_LIMIT


def test_an_exact_check_does_not_wrap():
    assert after(s.Check(n * n, ONE), size=2**32) == [1, 2, 3, 4]
    assert fault_of(s.Check(n * n, ONE, exact=True), size=2**32)[0] == Fault.OUT_OF_BOUNDS


@pytest.mark.parametrize(("size", "first"), [(2, 1), (1, 4), (0, 4), (2**32, 4)])
def test_the_fallback_runs_if_an_assumption_is_negative_overflows_or_divides_by_zero(size, first):
    fallback = (s.Store(X, ZERO, const(F32, 4)),)
    assert after(size=size, assumptions=(div(9, n), n * n - 2), fallback=fallback)[0] == first


def test_division_by_zero():
    assert fault_of(s.Store(X, div(1, n), one), size=0)[0] == Fault.DIVISION_BY_ZERO
    assert fault_of(s.Store(X, ZERO, cast(op("rem", N, N), F32)), size=0)[0] == Fault.DIVISION_BY_ZERO


def test_declared_extents_and_sizes_are_checked():
    assert fault_of(extents={X: n + 1}) == (Fault.OUT_OF_BOUNDS, "x", 4, 4)
    assert fault_of(s.Store(X, n - 1, one), extents={X: n - 1}) == (Fault.OUT_OF_BOUNDS, "x", 3, 3)
    assert fault_of(positive=(N,), size=0)[0] == Fault.INVALID_ARGUMENTS
    assert after(s.Store(X, ZERO, cast(X.length, F32)), extents={X: ONE}) == [4, 2, 3, 4]


def test_memory_is_zero_unless_a_pass_has_said_that_nobody_can_tell():
    read = s.Store(X, ZERO, Load(T, ZERO))
    assert after(s.Alloc(T, ONE), read)[0] == 0
    assert after(s.Alloc(T, ONE), s.Store(T, ZERO, one), s.Resize(T, n), read)[0] == 0
    for use in (read, s.Store(T, ZERO, one, "add")):
        with pytest.raises(CompilerBug, match="before it is written"):
            after(s.Alloc(T, ONE, zeroed=False), use)


def test_an_alias_is_the_buffer_that_it_chooses():
    body = (s.Alloc(T, n), s.Alias(P, n - 1, (T, X)), s.Store(P, ONE, one))
    assert after(*body, size=2) == [1, 1, 3, 4]
    assert fault_of(*body, size=3) == (Fault.OUT_OF_BOUNDS, None, 1, 0)


@pytest.mark.parametrize(
    ("name", "expected", "stored"),
    [("add", None, 3), ("swap", None, 1), ("compare_swap", 2, 1), ("compare_swap", 7, 2)],
)
def test_an_atomic_gives_the_old_value(name, expected, stored):
    old = Var(F32)
    atomic = s.Atomic(old, X, ONE, name, one, expected and const(F32, expected))
    assert after(atomic, s.Store(X, ZERO, old))[:2] == [2, stored]


def test_a_matrix_product_reads_before_it_writes():
    x, two = s.Matrix(X, ZERO, index(2), ONE), index(2)
    assert after(s.MatMul(x, x, x, two, two, two, const(F32, 2), one)) == [15, 22, 33, 48]
    assert after(s.MatMul(x, x, x, two, two, ZERO, one, const(F32, 0)), x=[np.nan] * 4) == [0] * 4
    one_row = s.Matrix(x.buffer, ZERO, ZERO, ONE)
    assert after(s.MatMul(one_row, x, x, two, two, two, one, one)) == [23, 34, 3, 4]
    assert fault_of(s.MatMul(x, x, x, two, two, n, one, one))[:2] == (Fault.OUT_OF_BOUNDS, "x")


def test_a_copy_keeps_the_bits_of_a_nan():
    bits = np.array([0x7FA00001, 0], np.uint32)
    run(s.Kernel("k", (X,), (s.Store(X, ONE, Load(X, ZERO)),)), {"x": bits.view(np.float32)})
    assert bits.tolist() == [0x7FA00001] * 2
