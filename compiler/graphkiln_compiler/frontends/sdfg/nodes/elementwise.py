"""Element-wise tensor nodes."""

from collections.abc import Sequence
from typing import Any

from graphkiln_compiler.frontends.sdfg import problems, tasklets
from graphkiln_compiler.frontends.sdfg.nodes.node import Node, library_node
from graphkiln_compiler.frontends.sdfg.problems import Invalid
from graphkiln_compiler.frontends.sdfg.tasklets import Formula
from graphkiln_compiler.frontends.sdfg.variables import convert
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Const, Expr, cast, const, op, select
from graphkiln_compiler.ir.index import ONE
from graphkiln_compiler.ir.types import BOOL, F64, I64, U64
from graphkiln_compiler.tensor import activations, core
from graphkiln_compiler.tensor.core import Operand
from graphkiln_compiler.tensor.view import View


def _operands(node: Node, result: str, names: Sequence[str], one_type: bool = True) -> tuple[View, list[Operand]]:
    operands = {name: node.operand(name) for name in names}
    out = node.result(result, in_place=True)
    node.require_shape(result, out.shape, node.sizes("shape"))
    for name, operand in operands.items():
        if isinstance(operand, View) and any(size != ONE for size in operand.shape):
            node.require_shape(name, operand.shape, out.shape)
        elif isinstance(operand, View):
            operands[name] = operand[[size - 1 for size in operand.shape]]
    quantized = node.is_quantized(out)
    if one_type:
        node.require_type(operands[names[0]].dtype if quantized else out.dtype, **operands)
    return out, list(operands.values())


def _apply(node: Node, result: str, names: Sequence[str], formula: Formula, one_type: bool = True) -> None:
    out, operands = _operands(node, result, names, one_type)
    core.elementwise(node.b, out, operands, formula, node.label)


def _either(on_floats: str, on_integers: str) -> Formula:
    """An IR operation on floats, and a tasklet on anything else."""
    return lambda *xs: op(on_floats, *xs) if xs[0].dtype.is_float else tasklets.BY_NAME[on_integers].apply(xs)


def _binary(code: str, formula: Formula) -> None:
    library_node(f"ml::{code}", ["C"])(lambda node: _apply(node, "C", ["A", "B"], formula))


def _unary(code: str, formula: Formula, one_type: bool = True) -> None:
    library_node(f"ml::{code}", ["Y"])(lambda node: _apply(node, "Y", ["X"], formula, one_type))


def _activation(code: str, formula: Formula, *parameters: str) -> None:
    """A function of reals. Integers go through float64, as they do in C."""

    def expand(node: Node) -> None:
        values = [node.value(name) for name in parameters]
        out, (x,) = _operands(node, "Y", ["X"])
        dtype = core.working_type(x.dtype) if x.dtype.is_float else F64
        operands = [x, *[convert(value, dtype) for value in values]]
        core.elementwise(node.b, out, operands, lambda v, *ps: formula(node.b.let(cast(v, dtype)), *ps), node.label)

    library_node(f"ml::{code}", ["Y"])(expand)


def _elu(x: Expr, alpha: Expr) -> Expr:
    return select(op("lt", const(x.dtype, 0), x), x, op("mul", alpha, op("expm1", x)))


def _hard_sigmoid(x: Expr, alpha: Expr, beta: Expr) -> Expr:
    return op("fmax", const(x.dtype, 0), op("fmin", const(x.dtype, 1), op("add", op("mul", alpha, x), beta)))


_binary("Add", _either("add", "int_add"))
_binary("Sub", _either("sub", "int_sub"))
_binary("Mul", _either("mul", "int_mul"))
_binary("Div", _either("div", "int_sdiv"))
_binary("Minimum", _either("fmin", "int_smin"))
_binary("Maximum", _maximum := _either("fmax", "int_smax"))
_unary("Abs", _either("abs", "int_abs"))
_unary("ReLU", lambda x: _maximum(x, const(x.dtype, 0)))
_unary("LogicalNot", lambda x: op("not", cast(x, BOOL)), one_type=False)
_unary("Cast", lambda x: x, one_type=False)
_unary("Fill", lambda x: x, one_type=False)
_activation("Sqrt", lambda x: op("sqrt", x))
_activation("Rsqrt", lambda x: op("div", const(x.dtype, 1), op("sqrt", x)))
_activation("Exp", lambda x: op("exp", x))
_activation("Tanh", lambda x: op("tanh", x))
_activation("Erf", lambda x: op("erf", x))
_activation("Sigmoid", activations.sigmoid)
_activation("Elu", _elu, "alpha")
_activation("LeakyReLU", lambda x, a: select(op("lt", x, const(x.dtype, 0)), op("mul", a, x), x), "alpha")
_activation("HardSigmoid", _hard_sigmoid, "alpha", "beta")


@library_node("ml::GELU", ["Y"])
def gelu(node: Node) -> None:
    formula = activations.gelu_tanh if node.field("tanh_approx", bool, False) else activations.gelu_erf
    _apply(node, "Y", ["X"], lambda x: formula(x if x.dtype.is_float else node.b.let(cast(x, F64))))


@library_node("ml::Pow", ["C"])
def power(node: Node) -> None:
    _apply(node, "C", ["A", "B"], lambda x, n: op("pow", x, n) if x.dtype.is_float else _integer_power(node.b, x, n))


def _integer_power(b: Builder, base: Expr, exponent: Expr) -> Expr:
    """Exact and wrapping, by squaring. A negative exponent gives the real result cut toward zero."""
    x = b.let(cast(base, I64))
    if isinstance(exponent, Const) and 0 <= exponent.value <= 8:
        product: Expr = const(I64, 1)
        for _ in range(int(exponent.value)):
            product = op("mul", product, x)
        return product
    result, square = b.cell(const(I64, 1)), b.cell(x)
    with b.loop(base.dtype.bits, "Pow") as bit:
        is_set = cast(op("and", op("shr", cast(exponent, U64), cast(bit, U64)), const(U64, 1)), BOOL)
        b.store(result, select(is_set, op("mul", result, square), result))
        b.store(square, op("mul", square, square))
    if base.dtype.kind != "int":
        return result
    vanishes = op("and", op("lt", cast(exponent, I64), const(I64, 0)), op("ne", op("abs", x), const(I64, 1)))
    return select(vanishes, const(I64, 0), result)


def _first_input(fields: dict[str, Any]) -> list[str]:
    return problems.items(fields, "inputs", str)[:1]


def _listed(node: Node, count: int) -> tuple[str, list[str]]:
    names = node.items("inputs", str)
    if len(names) != count + 1 or len(set(names)) != len(names):
        raise Invalid(f"'inputs' must name the result and {count} operands")
    return names[0], names[1:]


@library_node("ml::CMath", _first_input)
def cmath(node: Node) -> None:
    stem = node.field("cmath_function", str)
    out, operands = _operands(node, *_listed(node, tasklets.cmath(stem, F64)[0]))
    core.elementwise(node.b, out, operands, tasklets.cmath(stem, operands[0].dtype)[1], node.label)


@library_node("ml::Tasklet", _first_input)
def tasklet(node: Node) -> None:
    found = tasklets.tasklet(node.field("tasklet_code", int))
    _apply(node, *_listed(node, found.operands), lambda *values: found.apply(values), one_type=False)
