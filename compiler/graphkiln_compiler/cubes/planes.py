"""A plane operation as loops over an array that has an element for each unit."""

from graphkiln_compiler.cubes.group import Group
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.collectives import PLANE_SIZE, SHUFFLES, Plane
from graphkiln_compiler.ir.expressions import Expr, Load, cast, const, identity, neutral, op, select
from graphkiln_compiler.ir.index import index
from graphkiln_compiler.ir.statements import Alloc, Block, Let, Store
from graphkiln_compiler.ir.types import U32, Buffer


class Exchange:
    """All units run what `offer` returns, and then what `take` returns. Both write what runs once to the builder."""

    def __init__(self, s: Plane, group: Group, b: Builder) -> None:
        self.s, self.group, self.b = s, group, b
        self.values = Buffer(s.var.dtype)
        self._combine = "or" if s.op == "ballot" else s.combine

    def offer(self, some_sleep: bool) -> Store:
        s, dtype, size = self.s, self.values.dtype, self.group.planes * PLANE_SIZE
        self.b.add(Alloc(self.values, index(size), zeroed=False))
        if some_sleep or size != self.group.size:
            with self.b.loop(size) as unit:
                absent = neutral(self._combine, dtype) if self._combine else const(dtype, 0)
                self.b.store(Load(self.values, unit), absent)
        value = op("shl", cast(s.value, U32), cast(self.group.lane, U32)) if s.op == "ballot" else s.value
        return Store(self.values, self.group.unit, value)

    def take(self) -> Block:
        if self.s.op in SHUFFLES:
            return self._shuffled()
        assert self._combine
        self._fold(self._combine)
        return (Let(self.s.var, Load(self.values, self.group.unit)),)

    def _fold(self, combine: str) -> None:
        b, name = self.b, self.s.op
        with b.loop(self.group.planes) as plane:
            total = b.cell((identity if name == "exclusive" else neutral)(combine, self.values.dtype))
            with b.loop(PLANE_SIZE) as lane:
                place = Load(self.values, plane * PLANE_SIZE + lane)
                value = b.let(place)
                if name == "exclusive":
                    b.store(place, total)
                b.store(total, value, combine)
                if name == "inclusive":
                    b.store(place, total)
            if name in ("reduce", "ballot"):
                result = b.let(total)
                with b.loop(PLANE_SIZE) as lane:
                    b.store(Load(self.values, plane * PLANE_SIZE + lane), result)

    def _shuffled(self) -> Block:
        assert self.s.lane is not None
        b, last = Builder(), const(U32, PLANE_SIZE - 1)
        own = b.let(cast(self.group.lane, U32))
        source: Expr = b.let(op("and", self.s.lane, last))
        if self.s.op != "shuffle":
            name = {"shuffle_xor": "xor", "shuffle_up": "sub", "shuffle_down": "add"}[self.s.op]
            moved = b.let(op(name, own, source))
            source = select(op("le", moved, last), moved, own)
        b.add(Let(self.s.var, Load(self.values, self.group.unit - self.group.lane + b.index(source))))
        return b.finish()
