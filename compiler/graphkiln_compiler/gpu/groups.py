"""Gives a unit several neighbouring iterations, so that its loads and stores can be 16 bytes wide.

The iterations are interleaved statement by statement. LLVM then joins the accesses whose alignment it can prove.
"""

from collections.abc import Iterator, Sequence

from graphkiln_compiler.analysis.costs import code_size
from graphkiln_compiler.ir.expressions import Expr
from graphkiln_compiler.ir.index import ONE, Index, index
from graphkiln_compiler.ir.rewrite import Place, Rewriter, place, walk
from graphkiln_compiler.ir.statements import Block, Check, Let, Statement, Store
from graphkiln_compiler.ir.types import I64, Buffer, Var

_ACCESS_BYTES = 16
_WIDEST = 8
_LARGEST_BODY = 600  # instructions; a longer body is not limited by memory


def is_straight(body: Block) -> bool:
    return all(isinstance(s, Let | Store | Check) for s in body)


def contiguous(body: Block, var: Var) -> Iterator[Place]:
    """The accesses that `var` moves by one element, each with its index where `var` is 0."""
    for s in walk(body):
        if (where := place(s)) and (parts := where[1].linear(var)) and parts[0] == ONE:
            yield where[0], parts[1]


def width(loops: Sequence[tuple[Var, Block]]) -> int:
    """The iterations that fill 16 bytes of the narrowest array, or 1 if the bodies are not worth interleaving."""
    if not all(is_straight(body) and code_size(body) <= _LARGEST_BODY for _, body in loops):
        return 1
    sizes = [buffer.dtype.size for var, body in loops for buffer, _ in contiguous(body, var)]
    return min(_ACCESS_BYTES // min(sizes, default=_ACCESS_BYTES), _WIDEST)


def starts(loops: Sequence[tuple[Var, Block]]) -> list[Index]:
    return [start for var, body in loops for _, start in contiguous(body, var)]


def are_multiples(values: Sequence[Index], factor: int, given: Var | None = None) -> bool:
    """`given` is known to be a multiple."""
    return all(c % factor == 0 or given in monomial for value in values for monomial, c in value.terms.items())


class _Copy(Rewriter):
    def __init__(self, var: Var, position: Index, places: dict[Place, Place]) -> None:
        self.indices, self.places = {var: position}, places
        self.names: dict[Var, Var] = {}

    def index(self, value: Index) -> Index:
        return value.substitute(self.indices)

    def place(self, buffer: Buffer, at: Index) -> Place:
        return self.places.get((buffer, at)) or (buffer, self.index(at))

    def expression(self, value: Expr) -> Expr:
        if isinstance(value, Var):
            return self.indices.get(value) or self.names.get(value, value)
        return super().expression(value)

    def statement(self, s: Statement) -> Statement:
        if not isinstance(s, Let):
            return super().statement(s)
        made = Let(Var(s.var.dtype), self.expression(s.value))
        if s.var.dtype is I64:
            self.indices[s.var] = index(made.var)
        else:
            self.names[s.var] = made.var
        return made


def interleave(
    body: Block, var: Var, first: Index, count: int, registers: Sequence[Buffer] = (), slot: int = 0
) -> Block:
    """Runs `count` iterations from `first` on. Their elements of `registers` are those from `slot` on."""
    copies = [
        _Copy(var, first + k, {(buffer, index(var)): (buffer, index(slot + k)) for buffer in registers})
        for k in range(count)
    ]
    return tuple(copy.statement(s) for s in body for copy in copies)
