"""The error function."""

from graphkiln_compiler.codegen.operations import avx512
from graphkiln_compiler.codegen.operations import coefficients as fitted
from graphkiln_compiler.codegen.operations.exponential import exp_of_moderate
from graphkiln_compiler.codegen.operations.reduction import rounding_key
from graphkiln_compiler.codegen.operations.values import Value, select
from graphkiln_compiler.ir.types import F32, F64

# Both as in tools/fit_coefficients.py.
_ROUNDS_TO_ONE = {F32: 3.921875, F64: 5.921875}
_PIECES_PER_UNIT = {F32: 8, F64: 2.5}


def erf(x: Value) -> Value:
    magnitude = abs(x).at_most(_ROUNDS_TO_ONE[x.dtype])
    result = avx512.by_register(_by_pieces, magnitude) if x.target.has_masks else _by_two_formulas(magnitude)
    return result.with_sign_of(x)


def _by_pieces(x: Value) -> Value:
    """Each lane looks up the short polynomial of its own piece of the range."""
    key, _ = rounding_key(x, _PIECES_PER_UNIT[x.dtype])
    centre, *polynomial = avx512.look_up("erf", fitted.ERF_PIECES[x.dtype], key)
    return (x - centre).polynomial(polynomial)


def _by_two_formulas(x: Value) -> Value:
    near_zero = x.mul_add((x * x).polynomial(fitted.ERF[x.dtype]), x)
    return select(x >= 1, 1 - exp_of_moderate((x - 1).polynomial(fitted.ERF_TAIL[x.dtype])), near_zero)
