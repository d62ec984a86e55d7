"""A small structured language over LLVM text, so that the runtime reads like C.

Integers are signed 64-bit unless cast. Adding to a pointer moves it by bytes, and `p[offset]` is the i64 found there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphkiln_compiler.codegen.text import Function, Module


class Value:
    def __init__(self, code: Code, type: str, text: str) -> None:
        self.code = code
        self.type = type
        self.text = text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time")

    def apply(self, operation: str, other: Operand, result: str | None = None) -> Value:
        return self.code.emit(result or self.type, f"{operation} {self}, {self.code.value(other, self.type).text}")

    def __add__(self, other: Operand) -> Value:
        if self.type == "ptr":
            return self.code.emit("ptr", f"getelementptr i8, {self}, {self.code.value(other)}")
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("mul", other)

    def __floordiv__(self, other: Operand) -> Value:
        """Of values that aren't negative."""
        return self.apply("udiv", other)

    def __mod__(self, other: Operand) -> Value:
        return self.apply("urem", other)

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __invert__(self) -> Value:
        return self.apply("xor", -1)

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self.apply("icmp slt", other, "i1")

    def __le__(self, other: Operand) -> Value:
        return self.apply("icmp sle", other, "i1")

    def __gt__(self, other: Operand) -> Value:
        return self.apply("icmp sgt", other, "i1")

    def __ge__(self, other: Operand) -> Value:
        return self.apply("icmp sge", other, "i1")

    def eq(self, other: Operand) -> Value:
        return self.apply("icmp eq", other, "i1")

    def ne(self, other: Operand) -> Value:
        return self.apply("icmp ne", other, "i1")

    def min(self, other: Operand) -> Value:
        return self.code.call("i64", "llvm.smin.i64", self, other)

    def max(self, other: Operand) -> Value:
        return self.code.call("i64", "llvm.smax.i64", self, other)

    def ceil_div(self, other: Operand) -> Value:
        return (self + other - 1) // other

    def saturating_times(self, other: Operand) -> Value:
        return self.code.call("i64", "llvm.smul.fix.sat.i64", self, other, self.code.value(0, "i32"))

    def cast(self, operation: str, type: str) -> Value:
        return self.code.emit(type, f"{operation} {self} to {type}")

    def select(self, yes: Operand, no: Operand) -> Value:
        first = self.code.value(yes, no.type if isinstance(no, Value) else "i64")
        return self.code.emit(first.type, f"select {self}, {first}, {self.code.value(no, first.type)}")

    def load(self, type: str, offset: Operand = 0) -> Value:
        return self.code.emit(type, f"load {type}, {self + offset}, align 1")

    def __getitem__(self, offset: Operand) -> Value:
        return self.load("i64", offset)

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        self.code.do(f"store {self.code.value(value)}, {self + offset}, align 1")

    def atomic_load(self) -> Value:
        return self.code.emit("i64", f"load atomic i64, {self} seq_cst, align 8")

    def atomic_store(self, value: Operand) -> None:
        self.code.do(f"store atomic {self.code.value(value)}, {self} release, align 8")

    def atomic(self, operation: str, value: Operand) -> Value:
        """Returns what was there before."""
        return self.code.emit("i64", f"atomicrmw {operation} {self}, {self.code.value(value)} seq_cst")

    def swap_if(self, expected: Operand, new: Operand) -> Value:
        """Returns whether it swapped."""
        code = self.code
        pair = code.emit("{i64, i1}", f"cmpxchg {self}, {code.value(expected)}, {code.value(new)} seq_cst seq_cst")
        return code.emit("i1", f"extractvalue {pair}, 1")


Operand = Value | int


class Variable:
    def __init__(self, initial: Value) -> None:
        self._code, self._type = initial.code, initial.type
        self._address = self._code.function.alloca(self._type)
        self.set(initial)

    def get(self) -> Value:
        return self._code.emit(self._type, f"load {self._type}, ptr {self._address}")

    def set(self, value: Operand) -> None:
        self._code.do(f"store {self._code.value(value, self._type)}, ptr {self._address}")

    def add(self, amount: Operand) -> None:
        self.set(self.get() + amount)


class Code:
    """The body of one function."""

    def __init__(self, function: Function, result: str, parameters: Sequence[str]) -> None:
        self.function = function
        self.module = function.module
        self.result = result
        self.parameters = [Value(self, type, f"%p{position}") for position, type in enumerate(parameters)]
        self._exits: list[str] = []

    def emit(self, type: str, instruction: str) -> Value:
        return Value(self, type, self.function.emit(instruction))

    def do(self, instruction: str) -> None:
        self.function.do(instruction)

    def value(self, operand: Operand, type: str = "i64") -> Value:
        if isinstance(operand, Value):
            return operand
        return Value(self, type, "zeroinitializer" if operand == 0 else str(operand))

    def variable(self, initial: Operand, type: str = "i64") -> Variable:
        return Variable(self.value(initial, type))

    def stack(self, size: int) -> Value:
        return Value(self, "ptr", self.function.alloca(f"[{size} x i8], align 64"))

    def address(self, name: str) -> Value:
        return Value(self, "ptr", f"@{name}")

    def string(self, text: str) -> Value:
        name = f"gk.text.{len(self.module.parts)}"
        self.module.parts[name] = f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        return self.address(name)

    def call(self, result: str, callee: str | Value, *args: Operand, fixed: int | None = None) -> Value:
        """`fixed` is the number of named parameters of a variadic function."""
        values = [self.value(arg) for arg in args]
        types = [value.type for value in values]
        signature = ", ".join(types if fixed is None else [*types[:fixed], "..."])
        if isinstance(callee, str):
            self.module.parts.setdefault(callee, f"declare {result} @{callee}({signature}) nounwind")
            callee = self.address(callee)
        text = f"call {result} ({signature}) {callee.text}({', '.join(map(str, values))})"
        if result != "void":
            return self.emit(result, text)
        self.do(text)
        return Value(self, "void", "")

    def ret(self, value: Operand = 0) -> None:
        self.do("ret void" if self.result == "void" else f"ret {self.value(value, self.result)}")
        self.function.start(self.function.fresh("dead"))

    def return_if(self, condition: Value, value: Operand = 0) -> None:
        with self.when(condition):
            self.ret(value)

    def _go(self, destination: str, then_start: str) -> None:
        self.do(f"br label %{destination}")
        self.function.start(then_start)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.function.fresh("then"), self.function.fresh("after")
        self.do(f"br {condition}, label %{then}, label %{after}")
        self.function.start(then)
        yield
        self._go(after, after)

    def either(self, condition: Value) -> Iterator[bool]:
        """`for holds in code.either(condition)` writes the loop's body twice, once for each outcome."""
        yes, no, after = (self.function.fresh(stem) for stem in ("yes", "no", "after"))
        self.do(f"br {condition}, label %{yes}, label %{no}")
        self.function.start(yes)
        yield True
        self._go(after, no)
        yield False
        self._go(after, after)

    @contextmanager
    def forever(self) -> Iterator[None]:
        head, after = self.function.fresh("loop"), self.function.fresh("done")
        self._go(head, head)
        self._exits.append(after)
        yield
        self._exits.pop()
        self._go(head, after)

    def break_if(self, condition: Value) -> None:
        onward = self.function.fresh("on")
        self.do(f"br {condition}, label %{self._exits[-1]}, label %{onward}")
        self.function.start(onward)

    @contextmanager
    def loop(self, begin: Operand, end: Operand, step: Operand = 1) -> Iterator[Value]:
        counter = self.variable(begin)
        with self.forever():
            index = counter.get()
            self.break_if(index >= end)
            yield index
            counter.set(index + step)


@contextmanager
def define(module: Module, result: str, name: str, *parameters: str, linkage: str = "internal") -> Iterator[Code]:
    """A function that returns zero if it reaches its end. Other objects may call a `hidden` one, until linked."""
    listed = ", ".join(f"{type} %p{position}" for position, type in enumerate(parameters))
    code = Code(Function(module, name, f"{linkage} {result} @{name}({listed}) nounwind"), result, parameters)
    yield code
    code.ret()
    code.do("unreachable")
    code.function.finish()
