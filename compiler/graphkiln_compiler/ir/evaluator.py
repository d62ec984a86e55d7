"""The interpreter's lower half: turns expressions into closures, and checks each access to memory."""

from collections.abc import Callable
from typing import Any, TypeAlias

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir import scalars
from graphkiln_compiler.ir.expressions import Const, Expr, Load, Op
from graphkiln_compiler.ir.index import Call, Index, evaluate_call
from graphkiln_compiler.ir.statements import Fault
from graphkiln_compiler.ir.types import I64, Buffer, DType, Var

Thunk: TypeAlias = Callable[[], Any]
Memory: TypeAlias = list[Any]  # an element is None until it is first written


class KernelFault(Exception):
    def __init__(self, fault: Fault, array: str | None = None, index: int = 0, extent: int = 0) -> None:
        super().__init__(fault, array, index, extent)
        self.fault, self.array, self.index, self.extent = fault, array, index, extent


class Evaluator:
    def __init__(self) -> None:
        self.values: dict[Var | Buffer, Any] = {}  # a number for each variable, a `Memory` for each buffer
        self.parameters: dict[str | None, Memory] = {}

    def function(self, name: str, dtype: DType, operand_dtype: DType) -> scalars.Function:
        return scalars.function(name, dtype, operand_dtype)

    def locate(self, memory: Memory, position: int) -> int:
        """The element that an unwrapped index means, or a fault."""
        position = I64.wrap(position)
        if 0 <= position < len(memory):
            return position
        name = next((name for name, passed in self.parameters.items() if passed is memory), None)
        raise KernelFault(Fault.OUT_OF_BOUNDS, name, position, len(memory))

    def read(self, buffer: Buffer, position: int) -> Any:
        memory = self.values[buffer]
        value = memory[self.locate(memory, position)]
        if value is None:
            raise CompilerBug(f"{buffer}[{position}] is read before it is written, and was not zeroed")
        return value

    def unwrapped(self, index: Index) -> Thunk:
        """The index in unbounded arithmetic."""
        values, offset = self.values, index.terms.get((), 0)
        terms = [(monomial, coefficient) for monomial, coefficient in index.terms.items() if monomial]
        if all(len(monomial) == 1 and isinstance(monomial[0], Var) for monomial, _ in terms):
            linear: list[Any] = [part for (var,), coefficient in terms for part in (var, coefficient)]
            match linear:
                case []:
                    return lambda: offset
                case [x, a]:
                    return lambda: offset + a * values[x]
                case [x, a, y, b]:
                    return lambda: offset + a * values[x] + b * values[y]
        products = [(coefficient, [self._atom(atom) for atom in monomial]) for monomial, coefficient in terms]

        def polynomial() -> int:
            total = offset
            for term, factors in products:
                for factor in factors:
                    term *= factor()
                total += term
            return total

        return polynomial

    def exactly(self, index: Index) -> int | None:
        """The value, or None if it or the operand of a call overflows."""
        value: int = self.unwrapped(index)()
        fits = all(self.exactly(side) is not None for call in index.calls for side in (call.a, call.b))
        return value if fits and value == I64.wrap(value) else None

    def _atom(self, atom: Var | Call) -> Thunk:
        if isinstance(atom, Var):
            return self.expression(atom)
        name, a, b = atom.op, self.expression(atom.a), self.expression(atom.b)
        return lambda: evaluate_call(name, a(), b())

    def expression(self, value: Expr) -> Thunk:
        values = self.values
        if isinstance(value, Var):
            return lambda: values[value]
        if isinstance(value, Const):
            number = value.value
            return lambda: number
        if isinstance(value, Index):
            exact = self.unwrapped(value)
            return lambda: (exact() + 2**63) % 2**64 - 2**63
        return self._load(value) if isinstance(value, Load) else self._operation(value)

    def _load(self, load: Load) -> Thunk:
        values, buffer, at = self.values, load.buffer, self.unwrapped(load.index)

        def element() -> Any:
            memory, position = values[buffer], at()
            if 0 <= position < len(memory) and (value := memory[position]) is not None:
                return value
            return self.read(buffer, position)

        return element

    def _operation(self, node: Op) -> Thunk:
        function = self.function(node.name, node.dtype, node.args[-1].dtype)
        a, *others = [self.expression(arg) for arg in node.args]
        if not others:
            return lambda: function(a())
        b, c = others[0], others[-1]
        if len(others) == 1:
            return lambda: function(a(), b())
        return lambda: function(a(), b(), c())
