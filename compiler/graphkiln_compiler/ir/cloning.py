"""Copies statements under fresh names."""

from graphkiln_compiler.ir.expressions import Expr
from graphkiln_compiler.ir.index import Index, index
from graphkiln_compiler.ir.rewrite import Place, Rewriter
from graphkiln_compiler.ir.statements import Alloc, Let, Statement
from graphkiln_compiler.ir.types import I64, Buffer, Var


class Cloner(Rewriter):
    """Renames what `Let` and `Alloc` bind, and puts `values` in the place of their variables."""

    def __init__(self, values: dict[Var, Index]) -> None:
        self.indices = values
        self.vars: dict[Var, Var] = {}
        self.buffers: dict[Buffer, Buffer] = {}

    def index(self, value: Index) -> Index:
        return value.substitute(self.indices)

    def place(self, buffer: Buffer, at: Index) -> Place:
        return self.buffers.get(buffer, buffer), self.index(at)

    def expression(self, value: Expr) -> Expr:
        return self.vars.get(value, value) if isinstance(value, Var) else super().expression(value)

    def statement(self, s: Statement) -> Statement:
        if isinstance(s, Alloc):
            self.buffers[s.buffer] = Buffer(s.buffer.dtype)
            return Alloc(self.buffers[s.buffer], self.index(s.extent), s.zeroed)
        if not isinstance(s, Let):
            return super().statement(s)
        value = self.expression(s.value)
        var = self.vars[s.var] = Var(s.var.dtype)
        if var.dtype is I64:
            self.indices[s.var] = index(var)
        return Let(var, value)
