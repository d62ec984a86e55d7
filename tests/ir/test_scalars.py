import math

import numpy as np
import pytest

from graphkiln_compiler.ir.expressions import OPERATIONS
from graphkiln_compiler.ir.interpreter import numpy_type
from graphkiln_compiler.ir.scalars import apply, from_bits, to_bits
from graphkiln_compiler.ir.types import BF16, BOOL, F16, F32, F64, I8, I32, I64, U8, U64

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("name", "dtype", "values", "expected"),
    [
        ("add", I8, (127, 1), -128),
        ("sub", U8, (0, 1), 255),
        ("div", I8, (-7, 2), -3),
        ("rem", I8, (-7, 2), -1),
        ("div", I64, (-(2**63), -1), -(2**63)),
        ("abs", I8, (-128,), -128),
        ("shl", I8, (1, -1), 0),
        ("shr", I8, (-8, 100), -1),
        ("shr", U64, (2**63, 64), 0),
        ("clz", I32, (0,), 32),
        ("ctz", I8, (-128,), 7),
        ("popcount", I8, (-1,), 8),
        ("bitreverse", I8, (1,), -128),
        ("not", BOOL, (1,), 0),
        ("add", F32, (2.0**24, 1.0), 2.0**24),
        ("mul", F32, (2.0**127, 2.0), INF),
        ("div", F64, (1.0, -0.0), -INF),
        ("div", F64, (0.0, 0.0), NAN),
        ("rem", F64, (-7.0, 2.0), -1.0),
        ("min", F32, (1.0, NAN), NAN),
        ("max", F32, (NAN, 1.0), NAN),
        ("fmin", F32, (1.0, NAN), 1.0),
        ("fmax", F32, (NAN, 1.0), 1.0),
        ("fma", F32, (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-100), 1 + 2.0**-11 + 2.0**-23),
        ("log", F32, (0.0,), -INF),
        ("sqrt", F64, (-1.0,), NAN),
        ("round", F64, (2.5,), 3.0),
        ("roundeven", F64, (2.5,), 2.0),
        ("nextafter", F32, (1.0, 2.0), 1 + 2.0**-23),
    ],
)
def test_edge_values(name, dtype, values, expected):
    assert repr(apply(name, dtype, dtype, values)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "dtype", "value", "expected"),
    [
        (F32, I8, -1.9, -1),
        (F32, U8, -5.0, 0),
        (F64, I64, INF, 2**63 - 1),
        (F64, I32, NAN, 0),
        (F32, BOOL, NAN, 1),
        (I32, BOOL, 256, 1),
        (I8, U64, -1, 2**64 - 1),
        (BOOL, F16, 1, 1.0),
        (F32, F16, 65520.0, INF),
        (F64, F16, -(2.0**-25), -0.0),
        # Each of these comes out differently if it is rounded in two steps.
        (F64, BF16, 1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-7),
        (I64, F32, 2**60 + 2**36 + 1, 2.0**60 + 2.0**37),
    ],
)
def test_casts(source, dtype, value, expected):
    assert repr(apply("cast", dtype, source, [value])) == repr(expected)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=repr)
def test_narrowing_agrees_with_numpy(dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, 4000, np.uint32)
    with np.errstate(all="ignore"):
        values = np.concatenate([bits, bits >> 12 << 12, bits >> 15 << 15]).view(np.float32)
        expected = values.astype(numpy_type(dtype)).astype(np.float64)
    np.testing.assert_array_equal([apply("cast", dtype, F32, [x]) for x in values.tolist()], expected)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=repr)
def test_every_bit_pattern_survives_a_bitcast(dtype):
    patterns = [top << dtype.bits - 12 | low for top in range(4096) for low in (0, 1)]
    assert [to_bits(from_bits(bits, dtype), dtype) for bits in patterns] == patterns


def test_every_operation_has_a_meaning():
    for name, (count, kinds) in OPERATIONS.items():
        for dtype in (t for t in (BOOL, I32, U8, F32, F64) if t.kind in kinds):
            assert isinstance(apply(name, dtype, dtype, [1.0 if dtype.is_float else 1] * count), int | float)


def test_an_integer_divided_by_zero_raises():
    with pytest.raises(ZeroDivisionError):
        apply("rem", I32, I32, (1, 0))
