"""Divides by a float that a loop doesn't change, to the same bits as the divider, which takes longer.

With `r = 1 / d` and `q = x * r`, the quotient is `q + (x - q * d) * r` in two fused multiply-adds. For a constant whose
last bit is 0, such as 9, it is `x * r + x * e` in one, where `e` is what `r` lacks of `1 / d`. Brisebarre, Muller and
Raina (2004) prove that both are correctly rounded if no step overflows or underflows. So where a lane's quotient is far
from 1, or is no number, the divider runs after all.
"""

from collections.abc import Callable
from fractions import Fraction
from math import frexp, nan

import numpy as np

from graphkiln_compiler.analysis.costs import code_size
from graphkiln_compiler.codegen.frame import Frame
from graphkiln_compiler.codegen.text import literal, scalar_type
from graphkiln_compiler.codegen.value import Value
from graphkiln_compiler.ir.expressions import Op
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Let

_DIVIDED = ("div", "sqrt")
_BUSY = 22  # instructions for each division


def pays(f: Frame, divisor: Value) -> bool:
    """Masked turns are too few to be worth the code, and LLVM divides by a power of two with one product."""
    known = divisor.constant
    is_hot = f.mask is None and not f.context.plain and not divisor.target.is_gpu
    if not (is_hot and divisor.target.has_fma and (known is None or abs(frexp(known)[0]) != 0.5)):
        return False
    if f.lanes == 1:  # a loop that has stayed scalar is likely to wait for each turn's result
        return bool(f.loops and _split_reciprocal(divisor))
    if f.lanes * divisor.dtype.size < 32:
        return False
    # The divider works beside the other units, so it is free in a loop that keeps those busy for as long.
    divisions = sum(
        isinstance(s, Let) and isinstance(s.value, Op) and s.value.name in _DIVIDED for s in walk(f.vector_body)
    )
    return code_size(f.vector_body) < _BUSY * divisions


def reciprocal(f: Frame, divisor: Value) -> str:
    """NaN unless the exponent is in the middle quarter of its range. It is written outside the loops."""
    width, real = divisor.dtype.bits, scalar_type(divisor.dtype)
    bits = f.pure(f"bitcast {divisor} to i{width}")
    moved = f.pure(f"sub i{width} {bits}, {3 << width - 4}")
    beyond = f.pure(f"and i{width} {moved}, {3 << width - 3}")
    is_moderate = f.pure(f"icmp eq i{width} {beyond}, 0")
    inverse = f.pure(f"fdiv {divisor.like(1)}, {divisor.text}")
    return f.pure(f"select i1 {is_moderate}, {real} {inverse}, {real} {literal(divisor.dtype, nan)}")


def _split_reciprocal(divisor: Value) -> tuple[float, float] | None:
    """`r` and `e`, for a constant of moderate size whose last bit is 0."""
    known, real = divisor.constant, np.dtype(divisor.dtype.name).type
    if known is None or not 2**-30 < abs(known) < 2**30 or frexp(known)[0] * 2 ** np.finfo(real).nmant % 1:
        return None
    rounded = float(real(1) / real(known))
    return rounded, float(real(1 - Fraction(rounded) * Fraction(known)) / real(known))


def quotient(f: Frame, x: Value, divisor: Value, write_inverse: Callable[[], str]) -> Value:
    if parts := _split_reciprocal(divisor):
        rough = quick = x.mul_add(parts[0], x * parts[1])
    else:
        inverse = Value(f.fn, x.dtype, x.lanes, write_inverse())
        rough = x * inverse
        quick = (-rough).mul_add(divisor, x).mul_add(inverse, rough)
    # With that exponent in the middle half of its range, the correction can't underflow.
    width = x.dtype.bits
    is_extreme = ((rough.bits() - (1 << width - 3)) & (1 << width - 2)).ne(0).text
    before = f.fn.block
    with f.when(f.fn.emit(f"freeze i1 {f.any(is_extreme) if x.lanes > 1 else is_extreme}"), rarely=True):
        slow, divided = x / divisor, f.fn.block
    return x.then(f"phi {x.type} [{quick.text}, %{before}], [{slow.text}, %{divided}]")
