"""Lets a nest write its result over the temporary that it reads for the last time.

When the result is an argument, the temporary is built there in the first place, and a final copy vanishes.
"""

from graphkiln_compiler.analysis.dependences import all_apart, body_accesses
from graphkiln_compiler.analysis.effects import effects, jumps, users
from graphkiln_compiler.analysis.facts import Facts, map_nested
from graphkiln_compiler.analysis.liveness import Liveness
from graphkiln_compiler.ir.expressions import const
from graphkiln_compiler.ir.index import ONE, ZERO, Index
from graphkiln_compiler.ir.rewrite import move
from graphkiln_compiler.ir.statements import Alloc, Block, Check, For, MatMul, Store
from graphkiln_compiler.ir.types import Buffer, Var


def reuse(block: Block, facts: Facts) -> Block:
    block = map_nested(block, facts, reuse)
    # A row stays in a small buffer of its own, which is always in cache.
    if facts.loops and not any(isinstance(s, MatMul) for s in block):
        return block
    return _Reuser(block, facts).run()


class _Reuser:
    def __init__(self, block: Block, facts: Facts) -> None:
        self.block = list(block)
        self.facts = facts
        self.liveness = Liveness(block, facts)
        self.allocs = {s.buffer: (p, s) for p, s in enumerate(block) if isinstance(s, Alloc) and not s.buffer.pinned}
        self.users = users(block) if self.allocs else {}
        self.replaced: dict[int, Block] = {}

    def run(self) -> Block:
        for position in range(len(self.block)) if self.allocs else ():
            loop = self.block[position]
            if not isinstance(loop, For) or effects(loop).checks:
                continue
            dying = [b for b in effects(loop).reads if b in self.allocs and self.users[b][-1] == position]
            for source in sorted(dying, key=lambda b: b.length.order)[:4]:
                if self.allocs[source][1].extent != ONE and self.users[source][0] < position:
                    self._try_targets(position, source)
        return tuple(new for p, s in enumerate(self.block) for new in self.replaced.get(p, (s,)))

    def _try_targets(self, position: int, source: Buffer) -> None:
        loop, (born, alloc) = self.block[position], self.allocs[source]
        assert isinstance(loop, For)
        flow = self.liveness.of(loop)
        start = born if alloc.zeroed else self.users[source][0]
        for target, (shift, axes) in list(flow.written.items())[:8]:
            if target is source or target.dtype is not source.dtype or target.pinned or target in flow.exposed:
                continue
            if not self.liveness.covers(source, (ZERO, axes)) or not self.facts.is_tame(shift) or shift.calls:
                continue
            if any(start <= p < position for p in self.users.get(target, [start])):
                continue
            if any(isinstance(s, Check) or jumps(s) for s in self.block[start:position]):
                continue
            if not _reads_come_first(loop, source, target, shift, self.facts):
                continue
            if target not in self.allocs:
                self.replaced[born] = (_clear(target, shift, alloc.extent),) if alloc.zeroed else ()
                return self._rename(source, target, shift)
            if self.users[target][0] == position and self.allocs[target][1].extent == alloc.extent and shift == ZERO:
                self.replaced[self.allocs[target][0]] = ()
                return self._rename(target, source, ZERO)
        return None

    def _rename(self, old: Buffer, new: Buffer, shift: Index) -> None:
        del self.allocs[old]
        for position in self.users[old]:
            (self.block[position],) = move((self.block[position],), {old: (new, shift)})
        self.users[new] = sorted({*self.users[new], *self.users[old]})


def _reads_come_first(loop: For, source: Buffer, target: Buffer, shift: Index, facts: Facts) -> bool:
    """Whether no element of `source` is touched once the same element of `target` has been written."""
    inside, found = facts.inside(loop), body_accesses(loop)
    shifted = [a._replace(at=None if a.at is None else a.at + shift) for a in found[source]]
    if not all_apart(shifted, found[target], inside):
        return False
    last = max(p for p, s in enumerate(loop.body) if effects(s).touches(source))
    first = min(p for p, s in enumerate(loop.body) if effects(s).touches(target))
    if last != first:
        return last < first
    shared = loop.body[first]
    return isinstance(shared, For) and _reads_come_first(shared, source, target, shift, inside)


def _clear(buffer: Buffer, start: Index, size: Index) -> For:
    var = Var()
    return For(var, size, (Store(buffer, start + var, const(buffer.dtype, 0)),), "Fill")
