"""Rough costs, in instructions, that guide inlining and scheduling."""

from graphkiln_compiler.codegen.operations import cost
from graphkiln_compiler.ir.expressions import Op
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Block, Let


def operation_cost(value: Op) -> int:
    return cost(value.name, value.args[-1].dtype)


def code_size(block: Block) -> int:
    return sum(operation_cost(s.value) if isinstance(s, Let) and isinstance(s.value, Op) else 1 for s in walk(block))
