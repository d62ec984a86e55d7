import pytest

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.expressions import TRUE, Const, Load, Op, const
from graphkiln_compiler.ir.index import ONE, ZERO, index
from graphkiln_compiler.ir.types import F16, F32, F64, I8, I32, Buffer, Var
from graphkiln_compiler.ir.verifier import verify

X, H, T, V, J = Buffer(F32, "x"), Buffer(F16, "h"), Buffer(F32), Var(F32), Var()
one = const(F32, 1)
halves = s.Matrix(H, ZERO, ONE, ONE)

BROKEN = {
    "before it is bound": [s.Let(V, V)],
    "outside its scope": [s.For(J, ONE, ()), s.Store(X, index(J), one)],
    "bound again": [s.For(J, ONE, ()), s.For(J, ONE, (s.For(J, ONE, ()),))],
    "float64 where float32": [s.Store(X, ZERO, const(F64, 1))],
    "float32 where bool": [s.If(one, ())],
    "an index takes int64": [s.Let(V, one), s.Check(index(V), ONE)],
    "where an Index belongs": [s.Alloc(T, 4)],
    "add cannot make": [s.Store(X, ZERO, Op("add", F32, (one, const(I32, 1))))],
    "bitcast cannot make": [s.Store(X, ZERO, Op("bitcast", F32, (Load(H, ZERO),)))],
    "not a value of int8": [s.Let(Var(I8), Const(I8, 200, "200"))],
    "xor cannot combine": [s.Store(X, ZERO, one, "xor")],
    "takes an expected value": [s.Atomic(V, X, ZERO, "compare_swap", one)],
    "no space": [s.For(J, ONE, (), space="warps")],
    "no break is possible": [s.While((s.Jump("break"),)), s.If(TRUE, (s.Jump("break"),))],
    "was not allocated": [s.Resize(X, ONE)],
    "cannot choose h": [s.Alias(T, ZERO, (X, H))],
    "is no parameter": [s.Let(Var(F32, "secret"), one)],
    "matrix product cannot take": [s.MatMul(halves, halves, halves, ONE, ONE, ONE, const(F16, 1), const(F16, 0))],
}


def complaints(body):
    with pytest.raises(CompilerBug) as caught:
        verify(s.Kernel("k", (X, H), tuple(body)))
    return str(caught.value).splitlines()[1:]


@pytest.mark.parametrize("words", BROKEN)
def test_each_mistake_gets_one_complaint(words):
    (complaint,) = complaints(BROKEN[words])
    assert words in complaint


def test_a_narrow_integer_may_be_in_an_index_only_as_a_parameter():
    size, local = Var(I32, "n"), Var(I32)
    verify(s.Kernel("k", (size,), (s.Check(index(size), ONE),)))
    assert "takes int64" in complaints([s.Let(local, const(I32, 0)), s.Check(index(local), ONE)])[0]


def test_every_problem_is_listed_beside_its_statement():
    first, second = complaints([s.Jump("continue"), s.Store(X, ONE, const(F64, 2))])
    assert first.endswith("`continue`") and second.endswith("`x[1] = 2.0_f64`")
