"""The units that run in step."""

from math import prod

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir.collectives import PLANE_SIZE
from graphkiln_compiler.ir.index import ZERO, index, mod
from graphkiln_compiler.ir.rewrite import with_body
from graphkiln_compiler.ir.statements import Block, For


class Group:
    def __init__(self, nest: list[For]) -> None:
        counts = [loop.count.constant or 0 for loop in nest]
        if min(counts) < 1:
            raise CompilerBug("a loop over units that meet needs a positive constant count")
        self._nest = nest
        self.counters = {loop.var for loop in nest}
        self.size = prod(counts)
        self.planes = -(-self.size // PLANE_SIZE)
        self.unit = ZERO
        for loop, count in zip(nest, counts, strict=True):
            self.unit = self.unit * count + loop.var
        self.lane = index(nest[-1].var) if counts[-1] == PLANE_SIZE else mod(self.unit, PLANE_SIZE)

    def for_each_unit(self, body: Block) -> Block:
        for loop in reversed(self._nest):
            body = (with_body(loop, body),)
        return body
