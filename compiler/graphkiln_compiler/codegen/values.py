"""Evaluates operands and operations, as one scalar where all lanes agree and as a vector where they may not."""

import operator
from collections.abc import Callable

import numpy as np

from graphkiln_compiler.analysis.costs import cost
from graphkiln_compiler.codegen import division, operations
from graphkiln_compiler.codegen.frame import Frame, Value
from graphkiln_compiler.codegen.text import literal, scalar_type, suffix, value_type
from graphkiln_compiler.codegen.value import Value as Typed
from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir.expressions import Const, Expr, Op
from graphkiln_compiler.ir.index import Atom, Call, Index, Monomial
from graphkiln_compiler.ir.types import BF16, BOOL, I32, I64, U32, DType, Var

_OUTLINED_ABOVE = 8  # instructions
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "icmp eq": operator.eq,
    "icmp slt": operator.lt,
}


def widened(f: Frame, value: Value, dtype: DType) -> str:
    """The value in every lane."""
    if value.varying or f.lanes == 1:
        return value.text
    element, vector = scalar_type(dtype), value_type(dtype, f.lanes)
    if not value.text.startswith("%"):
        return f"splat ({element} {value.text})"
    first = f.pure(f"insertelement {vector} poison, {element} {value.text}, i64 0")
    return f.pure(f"shufflevector {vector} {first}, {vector} poison, <{f.lanes} x i32> zeroinitializer")


def ramp(lanes: int, step: int = 1, element: str = "i64", start: int = 0) -> str:
    return "<" + ", ".join(f"{element} {I64.wrap(start + lane * step)}" for lane in range(lanes)) + ">"


def constant(value: Const) -> str:
    if value.dtype is BF16:
        return literal(BF16, int(np.float32(value.value).view(np.uint32)) >> 16)
    return literal(value.dtype, int(np.float16(value.value).view(np.uint16)) if value.dtype.is_half else value.value)


def evaluate(f: Frame, value: Expr) -> Value:
    match value:
        case Var():
            return _atom(f, value, None) if value.dtype is I64 else f.values[value]
        case Index():
            return _polynomial(f, value, None)
        case Const():
            return Value(constant(value))
        case Op("lt", _, (Index() as at, Index() as limit)) if f.lanes > 1 and (below := is_below(f, at, limit)):
            return below
        case Op():
            return operate(f, value.name, value.dtype, [(evaluate(f, arg), arg.dtype) for arg in value.args])
    raise CompilerBug(f"a load is nested in an expression: {value}")


def operate(f: Frame, name: str, dtype: DType, args: list[tuple[Value, DType]]) -> Value:
    varying = any(value.varying for value, _ in args)
    if f.context.has_cubes and dtype in (I32, U32) and (position := _position(f, name, args)):
        return position
    texts = [widened(f, value, kind) if varying else value.text for value, kind in args]
    if name == "div" and dtype.is_float and not args[1][0].varying and varying == (f.lanes > 1):
        divisor = Typed(f.fn, dtype, 1, args[1][0].text)
        if division.pays(f, divisor):
            x, by = (Typed(f.fn, dtype, f.lanes, text) for text in texts)
            quotient = division.quotient(f, x, by, lambda: widened(f, Value(division.reciprocal(f, divisor)), dtype))
            return Value(quotient.text, varying)
    shared = f.context.plain or f.context.outlined_math
    outlined = shared and cost(name, args[-1][1]) > _OUTLINED_ABOVE
    emit = operations.emit_outlined if outlined else operations.emit
    return Value(emit(f.fn, name, dtype, args[-1][1], f.lanes if varying else 1, texts), varying)


def _position(f: Frame, name: str, args: list[tuple[Value, DType]]) -> Value | None:
    """Units compute their positions in 32 bits, where they use them. Like an index, that leaves loops and branches."""
    (a, source), (b, _) = args[0], args[-1]
    if name in ("add", "sub", "mul"):
        return integer(f, name, a, b, source)
    if name == "cast" and source is I64 and not a.varying:
        return Value(f.pure(f"trunc i64 {a.text} to i32"))
    return None


def varies(f: Frame, value: Index) -> bool:
    return f.lanes > 1 and any(var is f.lane_var or f.values[var].varying for var in value.vars)


def exactly(f: Frame, value: Index) -> tuple[Value, Value]:
    """The value, and whether anything overflowed or was divided by zero on the way."""
    troubles: list[Value] = []
    result = _polynomial(f, value, troubles)
    failed = troubles.pop() if troubles else Value("false")
    for trouble in troubles:
        failed = integer(f, "or", failed, trouble, BOOL)
    return result, failed


def integer(f: Frame, instruction: str, a: Value, b: Value, dtype: DType = I64) -> Value:
    """A two-operand instruction or comparison."""
    if not (a.varying or b.varying):
        # LLVM runs no pass that would fold this before it has made a loop or a branch of it.
        if dtype is I64 and instruction in _FOLDED and "%" not in a.text and "%" not in b.text:
            found = _FOLDED[instruction](I64.wrap(int(a.text)), I64.wrap(int(b.text)))
            return Value(literal(BOOL if isinstance(found, bool) else I64, found))
        return Value(f.pure(f"{instruction} {scalar_type(dtype)} {a.text}, {b.text}"))
    operands = f"{widened(f, a, dtype)}, {widened(f, b, dtype)}"
    return Value(f.pure(f"{instruction} {value_type(dtype, f.lanes)} {operands}"), True)


def clamped(f: Frame, value: Value, most: int) -> Value:
    """With instructions that can leave their loops."""
    is_less = integer(f, "icmp slt", value, Value(str(most))).text
    return Value(f.pure(f"select i1 {is_less}, i64 {value.text}, i64 {most}"))


def is_below(f: Frame, at: Index, limit: Index) -> Value | None:
    """`0 <= at < limit`, if that can be had from 32-bit lanes: `at` is a lane of the line that a u32 counts."""
    lane = at.terms.get((), 0)
    match list((at - lane).terms.items()):
        case [((var,), size)] if var in f.unsigned and 0 <= lane < size <= U32.highest >> 2:
            lines = evaluate(f, f.unsigned[var])
        case _:
            return None
    if not lines.varying or not (limit.atom in f.lengths or 0 < (limit.constant or 0) <= I64.highest):
        return None
    room = evaluate(f, limit - lane - 1)
    last = clamped(f, integer(f, "sdiv", room, Value(str(size))), U32.highest)
    fits = integer(f, "icmp ule", lines, Value(f.pure(f"trunc i64 {last.text} to i32")), U32)
    return integer(f, "and", fits, integer(f, "icmp sge", room, Value("0")), BOOL)


def _arithmetic(f: Frame, name: str, a: Value, b: Value, troubles: list[Value] | None) -> Value:
    if troubles is None:
        return integer(f, name, a, b)
    varying = a.varying or b.varying
    lanes = f.lanes if varying else 1
    kind = value_type(I64, lanes)
    pair, callee = f"{{{kind}, {value_type(BOOL, lanes)}}}", f"llvm.s{name}.with.overflow.{suffix(I64, lanes)}"
    f.context.module.parts.setdefault(callee, f"declare {pair} @{callee}({kind}, {kind})")
    x, y = (widened(f, side, I64) if varying else side.text for side in (a, b))
    both = f.pure(f"call {pair} @{callee}({kind} {x}, {kind} {y})")
    troubles.append(Value(f.pure(f"extractvalue {pair} {both}, 1"), varying))
    return Value(f.pure(f"extractvalue {pair} {both}, 0"), varying)


def _rank(f: Frame, atom: Atom) -> int:
    if isinstance(atom, Var):
        return f.ranks[atom] + (1 << 40 if atom is f.lane_var or f.values[atom].varying else 0)
    return max((_rank(f, var) for var in atom.vars), default=0)


def _polynomial(f: Frame, value: Index, troubles: list[Value] | None) -> Value:
    """Takes what changes least first, so that LLVM finds whole prefixes to hoist."""

    if (atom := value.atom) is not None:
        return _atom(f, atom, troubles)

    def order(term: tuple[Monomial, int]) -> list[int]:
        return sorted((_rank(f, atom) for atom in term[0]), reverse=True)

    total: Value | None = None
    for monomial, coefficient in sorted(value.terms.items(), key=order):
        if troubles is not None and coefficient != I64.wrap(coefficient):
            troubles.append(Value("true"))
        subtract = coefficient == -1 and total is not None and bool(monomial)
        term = None if monomial and (coefficient == 1 or subtract) else Value(str(I64.wrap(coefficient)))
        for atom in sorted(monomial, key=lambda atom: _rank(f, atom)):
            factor = _atom(f, atom, troubles)
            term = factor if term is None else _arithmetic(f, "mul", factor, term, troubles)
        assert term is not None
        total = term if total is None else _arithmetic(f, "sub" if subtract else "add", total, term, troubles)
    return total or Value("0")


def _atom(f: Frame, atom: Atom, troubles: list[Value] | None) -> Value:
    if atom is f.lane_var and f.lanes > 1:
        return integer(f, "add", f.values[atom], Value(ramp(f.lanes), True))
    if isinstance(atom, Var):
        extension = "sext" if atom.dtype.kind == "int" else "zext"
        value = f.values[atom]
        return value if atom.dtype.size == 8 else Value(f.pure(f"{extension} i{atom.dtype.bits} {value.text} to i64"))
    if f.context.special and troubles is None:  # each call of a program repeats the sizes of those before it
        return Value(f.once(atom, lambda: _call(f, atom, None).text))
    return _call(f, atom, troubles)


def _call(f: Frame, atom: Call, troubles: list[Value] | None) -> Value:
    a, b = _polynomial(f, atom.a, troubles), _polynomial(f, atom.b, troubles)
    if troubles is not None and atom.op in ("div", "mod") and (atom.b.constant or 0) <= 0:
        lowest = integer(f, "icmp eq", a, Value(str(I64.lowest)))
        troubles.append(integer(f, "and", lowest, integer(f, "icmp eq", b, Value("-1")), BOOL))
        troubles.append(integer(f, "icmp eq", b, Value("0")))
    if atom.op in ("div", "mod") and 0 < (atom.b.constant or 0) <= I64.highest and not a.varying:
        return integer(f, "sdiv" if atom.op == "div" else "srem", a, b)  # it can't trap, so it may leave its loops
    return operate(f, "rem" if atom.op == "mod" else atom.op, I64, [(a, I64), (b, I64)])


def in_first_lane(f: Frame, value: Index) -> str:
    """For an index in which only the vector loop's own variable varies."""
    lane_var, f.lane_var = f.lane_var, None
    result = _polynomial(f, value, None)
    f.lane_var = lane_var
    return result.text
