"""Local rules that replace one operation by a value that already exists, or by an index expression."""

from collections.abc import Callable

from graphkiln_compiler.ir.expressions import MATH, Const, Expr, Op, const
from graphkiln_compiler.ir.index import Index, call, index
from graphkiln_compiler.ir.scalars import apply
from graphkiln_compiler.ir.types import BOOL, I32, I64, U64, Var

Definition = Callable[[Expr], Op | None]
Emit = Callable[[Op], Expr]


def operand(value: Var | Const) -> Expr:
    """The normal form of a variable or constant: int64 ones are indices."""
    if value.dtype is not I64:
        return value
    return index(value if isinstance(value, Var) else int(value.value))


def literal(value: Expr) -> int | float | None:
    if isinstance(value, Index):
        return None if value.constant is None else I64.wrap(value.constant)
    return value.value if isinstance(value, Const) else None


def fold(value: Op, definition: Definition, tame: set[Var], emit: Emit) -> Expr | None:
    name, dtype, args = value.name, value.dtype, value.args
    literals = [x for arg in args if (x := literal(arg)) is not None]
    if name in ("div", "rem") and dtype.is_integer and literal(args[1]) == 0:
        return None
    if len(literals) == len(args) and name != "bitcast" and (name not in MATH or name == "sqrt"):
        return operand(const(dtype, apply(name, dtype, args[-1].dtype, literals)))
    if name == "cast" and dtype is I64 and _is_narrow_parameter(args[0], tame):
        return _lifted(args[0], definition, tame)
    if name in ("cast", "bitcast"):
        return _conversion(value, definition, emit)
    if name == "select":
        return _select(value, definition, emit)
    if dtype is I64 and isinstance(args[0], Index) and isinstance(args[-1], Index):
        return _polynomial(name, args[0], args[-1], tame)
    if dtype.is_integer and name in ("add", "sub", "mul"):
        a, b = (emit(Op("cast", I64, (x,))) if dtype is U64 else _lifted(x, definition, tame) for x in args)
        if isinstance(a, Index) and isinstance(b, Index) and (wide := _polynomial(name, a, b, tame)):
            return emit(Op("cast", dtype, (wide,)))
    if name in ("eq", "ne"):
        return _flag_test(value, definition, emit)
    return _clamped_away(value, definition) or _neutral(value, emit)


def _is_narrow_parameter(value: Expr, tame: set[Var]) -> bool:
    return value in tame and value.dtype.is_integer and value.dtype.size < 8


def _lifted(value: Expr, definition: Definition, tame: set[Var]) -> Index | None:
    """An index of tame values whose low bits are the narrow integer's."""
    if isinstance(value, Const):
        return index(int(value.value))
    if isinstance(value, Var) and _is_narrow_parameter(value, tame):
        return index(value)
    made = definition(value)
    source = made.args[0] if made and made.name == "cast" else None
    return source if isinstance(source, Index) and source.vars <= tame else None


def _conversion(value: Op, definition: Definition, emit: Emit) -> Expr | None:
    (source,) = value.args
    if source.dtype is value.dtype:
        return source
    if value.name == "bitcast" and value.dtype.is_integer and source.dtype.is_integer:
        return emit(Op("cast", value.dtype, value.args))
    made = definition(source)
    if value.name != "cast" or made is None or made.name != "cast" or made.args[0].dtype is not value.dtype:
        return None
    same_kind = source.dtype.is_float == value.dtype.is_float and source.dtype is not BOOL
    wide_enough = source.dtype.size >= value.dtype.size + value.dtype.is_float
    return made.args[0] if value.dtype is BOOL or (same_kind and wide_enough) else None


def _select(value: Op, definition: Definition, emit: Emit) -> Expr | None:
    condition, if_true, if_false = value.args
    if isinstance(condition, Const) or if_true == if_false:
        return if_false if isinstance(condition, Const) and not condition.value else if_true
    # An inner choice on the same condition is already made.
    for side in (1, 2):
        if (made := definition(value.args[side])) and made.name == "select" and made.args[0] == condition:
            return emit(Op("select", value.dtype, (*value.args[:side], made.args[side], *value.args[side + 1 :])))
    # Narrowing after the choice lets LLVM see when it changes nothing, as in a 16-bit checksum.
    a, b = (_before_narrowing(side, definition) for side in (if_true, if_false))
    if a and b:
        return emit(Op("cast", value.dtype, (emit(Op("select", I32, (condition, a, b))),)))
    if (literal(if_true), literal(if_false)) == (1, 0) and not value.dtype.is_float:
        return emit(Op("cast", value.dtype, (condition,)))
    made = definition(condition)
    if value.dtype.is_integer and made and made.name in ("lt", "le") and {*made.args} == {if_true, if_false}:
        return emit(Op("min" if made.args[0] == if_true else "max", value.dtype, made.args))
    return None


def _before_narrowing(value: Expr, definition: Definition) -> Expr | None:
    made = definition(value) if value.dtype.is_integer and value.dtype.size < 4 else None
    return made.args[0] if made and made.name == "cast" and made.args[0].dtype is I32 else None


def _flag_test(value: Op, definition: Definition, emit: Emit) -> Expr | None:
    """`int(flag) != 0` is `flag`."""
    for number, other in (value.args, value.args[::-1]):
        made = definition(number)
        flag = made.args[0] if made and made.name == "cast" else number
        if flag.dtype is BOOL and literal(other) in (0, 1):
            return flag if (value.name == "eq") == literal(other) else emit(Op("not", BOOL, (flag,)))
    return None


def _polynomial(name: str, a: Index, b: Index, tame: set[Var]) -> Index | None:
    """Small ones only: a polynomial is evaluated anew at each use."""
    if len(a.terms) + len(b.terms) > 8 or any(c.depth > 2 for c in a.calls + b.calls):
        return None
    if name in ("div", "rem", "min", "max"):
        return call("mod" if name == "rem" else name, a, b) if a.vars | b.vars <= tame else None
    if name not in ("add", "sub", "mul", "neg"):
        return None
    result = a + b if name == "add" else a - b if name == "sub" else a * b if name == "mul" else -a
    return result if all(len(m) <= 4 and abs(c) < 1 << 31 for m, c in result.terms.items()) else None


def _clamped_away(value: Op, definition: Definition) -> Expr | None:
    """Traces have no constants, so their producers write one as a clamp to a single value."""
    made = definition(value.args[0]) if value.name == "fmin" else None
    low, high = literal(made.args[1]) if made and made.name == "fmax" else None, literal(value.args[-1])
    return value.args[1] if low is not None and high is not None and low >= high else None


def _neutral(value: Op, emit: Emit) -> Expr | None:
    name, dtype, args = value.name, value.dtype, value.args
    if len(args) != 2:
        return None
    if name == "pow" and literal(args[1]) in (1, 2):
        return args[0] if literal(args[1]) == 1 else emit(Op("mul", dtype, (args[0], args[0])))
    if name in ("add", "or", "xor") and dtype.is_integer and 0 in map(literal, args):
        return args[literal(args[0]) == 0]
    if name in ("mul", "div") and literal(args[1]) == 1:
        return args[0]
    return args[1] if name == "mul" and literal(args[0]) == 1 else None
