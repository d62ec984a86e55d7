"""Tasklet codes and C's maths functions, as functions from operands to a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphkiln_compiler.frontends.sdfg.problems import Invalid, Unsupported, quote
from graphkiln_compiler.frontends.sdfg.variables import convert, is_small
from graphkiln_compiler.ir.expressions import MATH, Const, Expr, cast, op
from graphkiln_compiler.ir.index import Index, index
from graphkiln_compiler.ir.types import BOOL, DTYPES, F32, F64, I32, I64, DType, Var
from graphkiln_compiler.tensor.core import widen

Formula = Callable[..., Expr]

# docc also writes these for the other kind of number: in an integer einsum, for `-x` on an int32, and to compare
# arrays of bools, or of integers with floats. Each has one plain meaning there.
_EITHER_KIND = {
    *("fp_fma", "fp_neg", "int_eq", "int_ne"),
    *(f"fp_o{name}" for name in ("eq", "ne", "ge", "gt", "le", "lt")),
    *(f"int_s{name}" for name in ("ge", "gt", "le", "lt")),
}


@dataclass(frozen=True)
class Tasklet:
    name: str
    operands: int
    meet: Callable[[Sequence[Expr]], list[Expr]]  # brings the operands to one type
    formula: Formula

    def apply(self, values: Sequence[Expr]) -> Expr:
        if len(values) != self.operands:
            raise Invalid(f"{self.name} takes {self.operands} operands, not {len(values)}")
        floats = sum(value.dtype.is_float for value in values)
        if not self.name.startswith("int_" if floats else "fp_"):
            return self.formula(*self.meet(values))
        if self.name not in _EITHER_KIND:
            raise Invalid(f"{self.name} cannot take {' and '.join(value.dtype.name for value in values)}")
        return self.formula(*(_as_floats if floats else _as_integers)(values))


def _integer_type(kind: str, size: int) -> DType:
    return DTYPES[f"{kind}{8 * size}"]


def _promoted(dtype: DType) -> DType:
    return I32 if dtype.size < 4 else dtype


def _as_floats(values: Sequence[Expr]) -> list[Expr]:
    dtype = F64 if any(value.dtype is F64 for value in values) else F32
    return [convert(value, dtype) for value in values]


def _as_integers(values: Sequence[Expr]) -> list[Expr]:
    """C's usual conversions: the widest type wins, and between equals the unsigned one."""
    dtype = max((_promoted(value.dtype) for value in values), key=lambda t: (t.size, t.kind == "uint"))
    return [convert(value, dtype) for value in values]


def _as_bits(values: Sequence[Expr]) -> list[Expr]:
    return list(values) if all(value.dtype is BOOL for value in values) else _as_integers(values)


def _unsigned(value: Expr) -> Expr:
    return convert(value, _integer_type("uint", value.dtype.size))


def _as_unsigned(values: Sequence[Expr]) -> list[Expr]:
    return _as_integers([_unsigned(value) for value in values])


def _as_shift(values: Sequence[Expr]) -> list[Expr]:
    """The count may widen a shift, but only the shifted value says whether it has a sign."""
    shifted = _promoted(values[0].dtype)
    dtype = _integer_type(shifted.kind, max(shifted.size, values[1].dtype.size))
    return [convert(value, dtype) for value in values]


def _as_unsigned_shift(values: Sequence[Expr]) -> list[Expr]:
    return _as_shift([_unsigned(values[0]), values[1]])


def _plain(name: str) -> Formula:
    return lambda *values: op(name, *values)


def _swapped(name: str) -> Formula:
    return lambda a, b: op(name, b, a)


def _negated(formula: Formula) -> Formula:
    return lambda a, b: op("not", formula(a, b))


def _polynomial(name: str, combine: Callable[[Index, Index], Index]) -> Formula:
    """int64 arithmetic stays an `Index`, so that sizes worked out by tasklets can be compared and evaluated."""

    def formula(a: Expr, b: Expr) -> Expr:
        sides = [index(int(v.value) if isinstance(v, Const) else v) for v in (a, b) if isinstance(v, _SIMPLE)]
        if a.dtype is I64 and len(sides) == 2 and all(map(is_small, sides)):
            return combine(*sides)
        return op(name, a, b)

    return formula


_SIMPLE = Const | Var | Index


def _ordered(a: Expr, b: Expr) -> Expr:
    return op("and", op("eq", a, a), op("eq", b, b))


def _differ(a: Expr, b: Expr) -> Expr:
    return op("or", op("lt", a, b), op("lt", b, a))


def _three_way(a: Expr, b: Expr) -> Expr:
    return op("sub", cast(op("lt", b, a), I32), cast(op("lt", a, b), I32))


def _absolute(a: Expr) -> Expr:
    return a if a.dtype.kind == "uint" else op("abs", a)


_GE, _GT, _LE, _LT = _swapped("le"), _swapped("lt"), _plain("le"), _plain("lt")
_ORDERS = {"ge": _GE, "gt": _GT, "le": _LE, "lt": _LT}
_EXTREMES = {"min": _plain("min"), "max": _plain("max"), "cmp": _three_way}

# In the order of their codes.
TASKLETS = [
    Tasklet("assign", 1, list, lambda a: a),
    Tasklet("fp_neg", 1, _as_floats, _plain("neg")),
    *[Tasklet(f"fp_{name}", 2, _as_floats, _plain(name)) for name in ("add", "sub", "mul", "div", "rem")],
    Tasklet("fp_fma", 3, _as_floats, lambda a, b, c: op("add", op("mul", a, b), c)),
    Tasklet("fp_oeq", 2, _as_floats, _plain("eq")),
    Tasklet("fp_one", 2, _as_floats, _differ),
    *[Tasklet(f"fp_o{name}", 2, _as_floats, formula) for name, formula in _ORDERS.items()],
    Tasklet("fp_ord", 2, _as_floats, _ordered),
    Tasklet("fp_ueq", 2, _as_floats, _negated(_differ)),
    Tasklet("fp_une", 2, _as_floats, _plain("ne")),
    Tasklet("fp_ugt", 2, _as_floats, _negated(_LE)),
    Tasklet("fp_uge", 2, _as_floats, _negated(_LT)),
    Tasklet("fp_ult", 2, _as_floats, _negated(_GE)),
    Tasklet("fp_ule", 2, _as_floats, _negated(_GT)),
    Tasklet("fp_uno", 2, _as_floats, _negated(_ordered)),
    Tasklet("int_add", 2, _as_integers, _polynomial("add", Index.__add__)),
    Tasklet("int_sub", 2, _as_integers, _polynomial("sub", Index.__sub__)),
    Tasklet("int_mul", 2, _as_integers, _polynomial("mul", Index.__mul__)),
    *[Tasklet(f"int_s{name}", 2, _as_integers, _plain(name)) for name in ("div", "rem")],
    *[Tasklet(f"int_u{name}", 2, _as_unsigned, _plain(name)) for name in ("div", "rem")],
    *[Tasklet(f"int_{name}", 2, _as_bits, _plain(name)) for name in ("and", "or", "xor")],
    Tasklet("int_shl", 2, _as_shift, _plain("shl")),
    Tasklet("int_ashr", 2, _as_shift, _plain("shr")),
    Tasklet("int_lshr", 2, _as_unsigned_shift, _plain("shr")),
    *[Tasklet(f"int_s{name}", 2, _as_integers, formula) for name, formula in _EXTREMES.items()],
    *[Tasklet(f"int_u{name}", 2, _as_unsigned, formula) for name, formula in _EXTREMES.items()],
    *[Tasklet(f"int_{name}", 2, _as_bits, _plain(name)) for name in ("eq", "ne")],
    *[Tasklet(f"int_s{name}", 2, _as_integers, formula) for name, formula in _ORDERS.items()],
    *[Tasklet(f"int_u{name}", 2, _as_unsigned, formula) for name, formula in _ORDERS.items()],
    Tasklet("int_abs", 1, _as_integers, _absolute),
]
BY_NAME = {entry.name: entry for entry in TASKLETS}


def tasklet(code: int) -> Tasklet:
    if not 0 <= code < len(TASKLETS):
        raise Unsupported(f"the tasklet code {quote(code)} is unknown")
    return TASKLETS[code]


def _to_integer(rounding: str) -> Formula:
    return lambda x: cast(op(rounding, x), I64)


_CMATH: dict[str, tuple[int, Formula]] = {
    **{name: (count, _plain(name)) for name, count in MATH.items()},
    **{name: (2, _plain(name)) for name in ("fmin", "fmax")},
    **dict.fromkeys(("rint", "nearbyint"), (1, _plain("roundeven"))),
    **dict.fromkeys(("lround", "llround"), (1, _to_integer("round"))),
    **dict.fromkeys(("lrint", "llrint"), (1, _to_integer("roundeven"))),
    "fabs": (1, _plain("abs")),
    "fmod": (2, _plain("rem")),
    "fma": (3, _plain("fma")),
}


def cmath(stem: str, precision: DType) -> tuple[int, Formula]:
    """A C function's operand count and formula. Integers are computed in float64, as C would."""
    if stem not in _CMATH or (stem == "nextafter" and precision.is_half):
        raise Unsupported(f"the maths function {quote(stem)} is not supported in {precision}")
    count, formula = _CMATH[stem]
    precision = precision if precision.is_float else F64

    def call(*values: Expr) -> Expr:
        result = formula(*[widen(convert(value, precision)) for value in values])
        return cast(result, precision) if result.dtype.is_float else result

    return count, call
