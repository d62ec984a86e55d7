"""Writes IR statement by statement."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir.expressions import Const, Expr, Load, Op, cast
from graphkiln_compiler.ir.index import ONE, ZERO, Index, IndexLike, index
from graphkiln_compiler.ir.statements import Alloc, Block, For, If, Let, Schedule, Statement, Store
from graphkiln_compiler.ir.types import I64, Buffer, DType, Var


class Builder:
    def __init__(self) -> None:
        self._open: list[list[Statement]] = [[]]

    def finish(self) -> Block:
        return tuple(self._open.pop())

    def add(self, *statements: Statement) -> None:
        self._open[-1].extend(statements)

    def let(self, value: Expr) -> Expr:
        """Evaluates `value` here, so that it can be used many times."""
        if not isinstance(value, Op | Load):
            return value
        var = Var(value.dtype)
        self.add(Let(var, value))
        return var

    def index(self, value: Expr) -> Index:
        """`value` as an int64, for use in index expressions."""
        if isinstance(value, Const) and not value.dtype.is_float:
            return index(I64.wrap(int(value.value)))
        wide = self.let(cast(value, I64))
        assert isinstance(wide, Var | Index)
        return index(wide)

    def named(self, value: Index) -> Index:
        """One unknown in place of a long expression."""
        if value.constant is not None:
            return value
        var = Var()
        self.add(Let(var, value))
        return index(var)

    def alloc(self, dtype: DType, extent: IndexLike = ONE) -> Buffer:
        buffer = Buffer(dtype)
        self.add(Alloc(buffer, index(extent)))
        return buffer

    def cell(self, initial: Expr) -> Load:
        """A mutable scalar, as the expression that reads it."""
        place = Load(self.alloc(initial.dtype), ZERO)
        self.store(place, initial)
        return place

    def store(self, place: Load, value: Expr, combine: str | None = None) -> None:
        """Writes to the element that `place` reads."""
        if value.dtype is not place.dtype:
            raise CompilerBug(f"cannot store {value.dtype} in an array of {place.dtype}")
        self.add(Store(place.buffer, place.index, value, combine))

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collects statements into the yielded list, for the caller to place."""
        self._open.append([])
        try:
            yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def loop(self, count: IndexLike, label: str = "", note: str = "", space: str = "") -> Iterator[Index]:
        var = Var()
        with self.block() as body:
            yield index(var)
        self.add(For(var, index(count), tuple(body), label, Schedule(note=note), space))

    @contextmanager
    def loops(self, shape: Sequence[IndexLike], label: str = "", space: str = "") -> Iterator[tuple[Index, ...]]:
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self.loop(count, label, space=space)) for count in shape)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.block() as body:
            yield
        self.add(If(condition, tuple(body)))
