"""Conversions round once, saturate, and link on every x86 level."""

from functools import cache

import numpy as np
import pytest

from graphkiln_compiler.ir.types import BF16, DTYPES, F16, F32, F64
from tests.operations.running import TARGETS, Call, numpy_type, run
from tests.operations.values import assert_exact, edges, reference


def _hard_values(dtype):
    """Each integer type's limits, and values a hair from a tie in each float type, which two roundings get wrong."""
    ties = [
        (1 << top) + (odd << top - digits)
        for digits in (8, 11, 24)
        for top in (14, 30, 62)
        for odd in (1, 3)
        if top >= digits
    ]
    limits = [1 << bits for bits in (7, 8, 15, 16, 31, 32, 53, 63, 64)]
    whole = [sign * (n + step) for n in (*ties, *limits, 65520) for step in (-1, 0, 1) for sign in (1, -1)]
    if dtype.is_integer:
        return np.array([dtype.wrap(n) for n in whole], dtype.name)
    with np.errstate(over="ignore"):
        values = np.array([float(n) for n in whole]).astype(numpy_type(dtype))
    return values if dtype.is_half else np.concatenate([values, np.nextafter(values, 0)])


@cache
def _every_pair():
    calls = []
    for source in DTYPES.values():
        values = edges(source) if source.kind == "bool" else np.concatenate([edges(source), _hard_values(source)])
        calls += [Call("cast", (values,), to) for to in DTYPES.values() if to is not source]
    return [(call, reference(call)) for call in calls]


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("target", TARGETS)
def test_every_pair_of_types(target, lanes):
    calls = [call for call, _ in _every_pair()]
    for (call, wanted), got in zip(_every_pair(), run(calls, target, lanes), strict=True):
        assert_exact(call, got, wanted)


@pytest.mark.parametrize("half", [F16, BF16])
@pytest.mark.parametrize("target", TARGETS)
def test_every_16_bit_value_widens(target, half):
    values = np.arange(1 << 16, dtype=np.uint16).view(numpy_type(half))
    (got,) = run([Call("cast", (values,), F32)], target, 32)
    wanted = values.astype(np.float32)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(got), ~numbers)
    np.testing.assert_array_equal(got.view(np.uint32)[numbers], wanted.view(np.uint32)[numbers])


@pytest.mark.parametrize("source", [F32, F64])
@pytest.mark.parametrize(("half", "infinity", "past_largest"), [(F16, 0x7C00, 2.0**16), (BF16, 0x7F80, 2.0**128)])
@pytest.mark.parametrize("target", TARGETS)
def test_both_sides_of_every_tie(target, half, infinity, past_largest, source):
    lower = np.arange(infinity, dtype=np.uint16)
    steps = np.append(lower.view(numpy_type(half)).astype(np.float64), past_largest)
    ties = ((steps[:-1] + steps[1:]) / 2).astype(source.name)
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    wanted = np.concatenate([lower, lower + lower % 2, lower + 1])
    (got,) = run([Call("cast", (np.concatenate([values, -values]),), half)], target, 16)
    np.testing.assert_array_equal(got.view(np.uint16), np.concatenate([wanted, wanted | 0x8000]))
