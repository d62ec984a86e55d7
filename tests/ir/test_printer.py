import itertools
import struct
from dataclasses import replace

import pytest

from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Const, Load, bitcast, cast, const, op
from graphkiln_compiler.ir.index import ONE, ZERO, div, index, minimum
from graphkiln_compiler.ir.printer import show, show_block
from graphkiln_compiler.ir.types import BF16, F16, F32, F64, I32, I64, U32, Buffer, Var

X, Y, N = Buffer(F32, "x"), Buffer(F32, "y"), Var(I64, "n")


def kernel(*body, **fields):
    return s.Kernel("k", (X, Y, N), body, **fields)


def test_a_kernel_reads_like_python():
    b = Builder()
    total = b.cell(const(F32, 0))
    with b.loop(index(N) - 1, "RowSum") as i:
        value = b.let(Load(X, 2 * i + 1))
        with b.when(op("lt", value, const(F32, 0.5))):
            b.store(total, op("mul", op("add", value, value), op("exp", value)), "add")
    b.store(Load(Y, ZERO), total)
    assert show(kernel(*b.finish(), extents={X: 2 * index(N)}, positive=(N,))).splitlines() == [
        "kernel k(",
        "    x: f32[2*n],",
        "    y: f32[],",
        "    n: i64 >= 1,",
        "):",
        "    t0 = zeros(f32, 1)",
        "    t0[0] = 0.0_f32",
        "    for i0 in range(n - 1):  # RowSum",
        "        v0: f32 = x[2*i0 + 1]",
        "        if v0 < 0.5_f32:",
        "            t0[0] += (v0 + v0) * exp(v0)",
        "    y[0] = t0[0]",
    ]


def test_the_order_of_creation_and_of_terms_leaves_no_mark():
    texts = set()
    for order in itertools.permutations(range(3)):
        made = [Var() for _ in order]
        i, j, k = (made[n] for n in order)
        terms = [index(i) * j * k, 3 * div(j, k) * minimum(i, 4), -index(k)]
        body = (s.Store(X, sum(terms[n] for n in order), const(F32, 1)),)
        for var in (k, j, i):
            body = (s.For(var, index(N), body),)
        texts.add(show_block(body))
    assert len(texts) == 1


def test_kernels_that_differ_in_any_field_print_differently():
    one, x, n, t = const(F32, 1), Load(X, ZERO), index(N), Buffer(F32)
    loop, store, check = s.For(Var(), n, ()), s.Store(X, ZERO, one), s.Check(ZERO, n)
    matrix = s.Matrix(X, ZERO, n, ONE)
    product = s.MatMul(matrix, matrix, matrix, n, n, n, one, one)
    other_nan = Const(F32, struct.unpack(">d", bytes.fromhex("7ff8100000000000"))[0], "nan")
    values = [
        *(const(F32, v) for v in (0.0, -0.0, float("nan"), -float("nan"), float("inf"), 1, 1 + 2**-23)),
        *(const(dtype, 1) for dtype in (F16, BF16, F64, I32, U32)),
        other_nan,
        op("sub", op("sub", x, x), x),
        op("sub", x, op("sub", x, x)),
        *(op(name, x, one) for name in ("min", "fmin", "lt", "le")),
        *(convert(x, dtype) for convert in (cast, bitcast) for dtype in (I32, U32)),
        div(n, 2),
        div(2, n),
    ]
    schedules = [
        s.Schedule(lanes=8),
        s.Schedule(lanes=8, registers=2),
        s.Schedule(work=n),
        s.Schedule(work=ONE),
        s.Schedule(note="why"),
    ]
    statements = [
        *(s.Let(Var(value.dtype), value) for value in values),
        *(replace(store, combine=combine) for combine in (None, *s.COMBINERS)),
        *(replace(loop, schedule=schedule) for schedule in schedules),
        *(replace(loop, label=label) for label in ("", "why", "note: 'why'")),
        *(replace(product, **{key: ONE}) for key in "mnk"),
        *(replace(product, **{key: replace(matrix, buffer=Y)}) for key in "abc"),
        *(replace(product, **{key: x}) for key in ("alpha", "beta")),
        *(replace(product, a=replace(matrix, **{key: 2 * n})) for key in ("offset", "row_stride", "column_stride")),
        *(replace(check, array=array) for array in (None, "", "x")),
        *(replace(loop, space=space) for space in ("cubes", "units")),
        *(s.Atomic(Var(F32), X, ZERO, name, one) for name in ("add", "swap")),
        *(s.Atomic(Var(F32), X, ZERO, "compare_swap", one, expected) for expected in (one, x)),
        replace(check, exact=True),
        replace(check, fault=s.Fault.MEMORY_LIMIT),
        *(s.Alloc(t, n, zeroed) for zeroed in (True, False)),
        *(s.Alias(t, n, choices) for choices in ((X, Y), (Y, X))),
        s.If(op("lt", x, x), (store,)),
        s.If(op("lt", x, x), (), (store,)),
        s.While((store,)),
    ]
    kernels = [kernel(statement) for statement in statements]
    kernels += [kernel(), kernel(extents={X: n}), kernel(extents={Y: n}), kernel(positive=(N,))]
    kernels += [kernel(loop, store), kernel(replace(loop, body=(store,))), replace(kernel(), name="other")]
    kernels += [kernel(assumptions=(n,)), kernel(assumptions=(-n,)), kernel(assumptions=(n,), fallback=(store,))]
    assert len({show(k) for k in kernels}) == len(kernels)


@pytest.mark.parametrize("name", ["v0", "t1", "i0", "True", "a + b", "x]\n", "é", "\ud83d\ude00", "\0", "'x'", ""])
def test_a_name_that_could_be_mistaken_is_quoted(name):
    buffer = Buffer(F32, name)
    text = show(s.Kernel(name, (buffer,), (s.Check(ZERO, index(buffer.length)),)))
    assert text.isascii() and len(text.splitlines()) == 4
    assert f"len({name!a})" in text
