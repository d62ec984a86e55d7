"""Element-wise operations on sizes, so that a model's shape arithmetic folds while its sizes stay symbolic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from graphkiln_compiler.errors import GraphError
from graphkiln_compiler.graph.primitive import Unfoldable
from graphkiln_compiler.graph.primitives.leaves import Ratio, as_size
from graphkiln_compiler.graph.sizes import Sizes
from graphkiln_compiler.ir.expressions import COMPARISONS
from graphkiln_compiler.ir.index import ZERO, Index, div, index, mod
from graphkiln_compiler.ir.types import BOOL, F32, F64, I32, I64, DType

if TYPE_CHECKING:
    from graphkiln_compiler.graph.tensor import Tensor

Element: TypeAlias = Index | Ratio | float
_EXACT_IN_FLOAT32 = 1 << 24
_MOST_TERMS = 64
_FINEST = 1 << 8  # denominator of a constant


def function(name: str, node: Tensor) -> Callable[..., Element]:
    """It raises Unfoldable where no formula gives exactly what the operation would."""
    rules, source = node.graph.sizes, node.operands[-1].dtype
    if not {source, node.dtype} <= {BOOL, I32, I64, F32, F64}:
        raise Unfoldable

    def apply(*values: Element) -> Element:
        try:
            if source.is_float:
                return _bounded(_on_ratios(name, node.dtype, rules, *map(_as_ratio, values)))
            return _bounded(_on_integers(name, node.dtype, rules, *map(as_size, values)))  # type: ignore[arg-type]
        except GraphError:  # the polynomial grew too long
            raise Unfoldable from None

    return apply


def _bounded(value: Element) -> Element:
    """A formula is over true integers, so it can't stand for arithmetic that wraps."""
    numerator, denominator = _as_ratio(value)
    if len(numerator.terms) > _MOST_TERMS or max(denominator, *map(abs, numerator.terms.values()), 0) > I64.highest:
        raise Unfoldable
    return value


def _on_integers(name: str, dtype: DType, rules: Sizes, a: Index, *others: Index) -> Element:
    b = others[0] if others else ZERO

    def equal() -> Index:
        return rules.indicator(a - b) * rules.indicator(b - a)

    def quotient() -> Index:
        if rules.holds(a) and rules.holds(b) and b != ZERO:
            return rules.floor_divide(a, b)
        if not rules.holds(b - 1):
            raise Unfoldable
        return div(a, b)

    table: dict[str, Callable[[], Element]] = {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b,
        "neg": lambda: -a,
        "abs": lambda: rules.maximum(a, -a),
        "min": lambda: rules.minimum(a, b),
        "max": lambda: rules.maximum(a, b),
        "div": quotient,
        "rem": lambda: a - quotient() * b if b.constant or quotient() * b == a else mod(a, rules.maximum(b, 1)),
        "eq": equal,
        "ne": lambda: 1 - equal(),
        "le": lambda: rules.indicator(b - a),
        "lt": lambda: rules.indicator(b - a - 1),
        "select": lambda: a * b + (1 - a) * others[1],
        "cast": lambda: Ratio(a, 1) if dtype.is_float else 1 - equal() if dtype is BOOL else a,
    }
    if dtype is BOOL:
        table |= {"and": lambda: a * b, "or": lambda: a + b - a * b, "xor": lambda: 1 - equal(), "not": lambda: 1 - a}
    if name not in table:
        raise Unfoldable
    return table[name]()


def _as_ratio(value: Element) -> Ratio:
    if isinstance(value, Index | Ratio):
        return value if isinstance(value, Ratio) else Ratio(value, 1)
    if not math.isfinite(value) or abs(value) > _EXACT_IN_FLOAT32 or value * _FINEST % 1:
        raise Unfoldable
    numerator, denominator = value.as_integer_ratio()
    return Ratio(index(numerator), denominator)


def _on_ratios(name: str, dtype: DType, rules: Sizes, a: Ratio, *others: Ratio) -> Element:
    """Only a last division may round: the floor of its result is still that of the true quotient."""
    is_cut = name == "trunc" or (name == "cast" and dtype.is_integer)
    if is_cut or name in ("floor", "ceil"):
        for extreme in (a.numerator, -a.numerator):
            rules.require_at_most(
                extreme, _EXACT_IN_FLOAT32, "a size that is computed in floats must be small enough to be exact"
            )
        whole = (rules.ceil_divide if name == "ceil" else rules.floor_divide)(*a)
        whole = div(*a) if is_cut and not rules.holds(a.numerator) else whole
        return Ratio(whole, 1) if dtype.is_float else whole
    if any(x.denominator & x.denominator - 1 for x in (a, *others)):
        raise Unfoldable
    b = others[0] if others else a
    if name == "mul":
        return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)
    if name == "div" and (divisor := b.numerator.constant):
        return Ratio(a.numerator * b.denominator * (1 if divisor > 0 else -1), a.denominator * abs(divisor))
    if name == "cast" and dtype.is_float:
        return a
    if name not in ("add", "sub", "neg", "abs", "min", "max", *COMPARISONS):
        raise Unfoldable
    common = max(a.denominator, b.denominator)
    result = _on_integers(name, I64, rules, *(x.numerator * (common // x.denominator) for x in (a, b)))
    return Ratio(as_size(result), common) if dtype.is_float else result  # type: ignore[arg-type]
