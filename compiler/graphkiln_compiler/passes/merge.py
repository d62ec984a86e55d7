"""Merges loops of one count when each iteration needs only the same iteration of the other."""

from collections import deque
from dataclasses import dataclass, field

from graphkiln_compiler.analysis.dependences import Accesses, all_apart, body_accesses, carried
from graphkiln_compiler.analysis.effects import Effects, effects, leaves_early
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.statements import COMBINERS, Atomic, Block, Check, For, Let, Statement
from graphkiln_compiler.passes.snapshot import snapshot

_WINDOW = 48  # statements that a loop looks back over; it keeps merging linear in the size of the graph
_MAX_PASSES = 32  # LLVM's time grows with the square of the loops in a function
_LABELS = 8


@dataclass
class _Item:
    """A statement, or a growing run of merged loops."""

    first: Statement
    effects: Effects
    body: deque[Statement] | None = None  # None if it takes no part in merging
    accesses: Accesses = field(default_factory=dict)
    passes: int = 0  # inner reductions, each of which stays a loop of its own
    labels: tuple[str, ...] = ()

    def depends_on(self, earlier: "_Item") -> bool:
        defines = isinstance(earlier.first, Let | Atomic) and earlier.first.var in self.effects.uses
        return defines or self.effects.conflicts(earlier.effects)

    def feeds(self, later: "_Item") -> bool:
        written = self.effects.writes
        return any(b.name is None for used in (later.effects.reads, later.effects.writes) for b in written & used)

    def matches(self, other: "_Item") -> bool:
        a, b = self.first, other.first
        if self.body is None or not isinstance(a, For) or not isinstance(b, For):
            return False
        return (a.var, a.count, a.space) == (b.var, b.count, b.space)

    def followed_by(self, later: "_Item") -> "_Item":
        """Uses both up. The larger takes in the smaller, which keeps long chains linear."""
        assert self.body is not None and later.body is not None
        if len(self.body) >= len(later.body):
            large, small = self, later
            self.body.extend(later.body)
        else:
            large, small = later, self
            later.body.extendleft(reversed(self.body))
        large.effects.add(small.effects)
        for buffer, group in small.accesses.items():
            large.accesses.setdefault(buffer, {}).update(group)
        large.labels = tuple(dict.fromkeys(self.labels + later.labels))[:_LABELS]
        large.passes += small.passes
        return large

    def statement(self) -> Statement:
        loop = self.first
        if not isinstance(loop, For) or self.body is None or len(self.body) == len(loop.body):
            return loop
        return For(loop.var, loop.count, tuple(self.body), " + ".join(self.labels), space=loop.space)


def merge(block: Block, facts: Facts, fast: bool) -> Block:
    """Works on one level of simplified IR, where sibling loops share their variable."""
    if sum(isinstance(s, For) for s in block) < 2:
        return block
    merger = _Merger(facts, fast)
    # Producers and consumers pair up first, lest an unrelated neighbour come between the halves of one formula.
    items = merger.sweep([merger.item(s) for s in block], feeding=True)
    return tuple(item.statement() for item in merger.sweep(items, feeding=False))


@dataclass(frozen=True)
class _Merger:
    facts: Facts
    fast: bool

    def item(self, s: Statement) -> _Item:
        if not isinstance(s, For) or not self._runs_in_any_order(s):
            return _Item(s, effects(s))
        own = Effects()
        own.add(effects(s))
        accesses = {buffer: dict(group) for buffer, group in body_accesses(s).items()}
        return _Item(s, own, deque(s.body), accesses, _passes(s), tuple(filter(None, s.label.split(" + "))))

    def _runs_in_any_order(self, loop: For) -> bool:
        """A loop that doesn't would cost its neighbour vectors and threads."""
        ties = carried(loop, self.facts)
        if ties.obstacle or leaves_early(loop) or not ties.may_reorder(self.fast):
            return False
        return all(access.at is not None for buffer in ties.reductions for access in body_accesses(loop)[buffer])

    def sweep(self, pending: list[_Item], feeding: bool) -> list[_Item]:
        items: list[_Item] = []
        for item in pending:
            following: list[_Item] = []
            while item.body is not None and (joined := self._join(items, item, feeding)):
                item, passed = joined
                following = passed + following
            items += (item, *following)
        return items

    def _join(self, items: list[_Item], new: _Item, feeding: bool) -> tuple[_Item, list[_Item]] | None:
        """Takes a partner out of `items`. Returns the merged loop, and what must now follow it."""
        for position in reversed(range(max(0, len(items) - _WINDOW), len(items))):
            old = items[position]
            if old.effects.jumps:
                return None
            if not old.matches(new) or (feeding and not old.feeds(new)):
                continue
            before, after = _partition(old, items[position + 1 :])
            # A check may be all that makes a later access safe, so nothing passes one.
            if any(new.depends_on(x) or isinstance(x.first, Check) for x in after):
                return None
            if old.passes and new.passes and old.passes + new.passes > _MAX_PASSES:
                return None
            if prepared := [old] if self._are_aligned(old, new) else self._with_snapshots(old, new):
                items[position:] = before + prepared[:-1]
                return prepared[-1].followed_by(new), after
        return None

    def _are_aligned(self, old: _Item, new: _Item) -> bool:
        assert isinstance(old.first, For)
        inside = self.facts.inside(old.first)
        shared = (old.effects.writes & new.effects.writes) | (old.effects.writes & new.effects.reads)
        shared |= old.effects.reads & new.effects.writes
        return all(all_apart(old.accesses.get(b, {}), new.accesses.get(b, {}), inside) for b in shared)

    def _with_snapshots(self, old: _Item, new: _Item) -> list[_Item]:
        """Copies of the slices that are in the way, then the first loop reading those."""
        if old.effects.writes.isdisjoint(new.effects.reads) or old.effects.reads.isdisjoint(new.effects.writes):
            return []
        first, second = old.statement(), new.statement()
        assert isinstance(first, For) and isinstance(second, For)
        items = [self.item(s) for s in snapshot(first, second, self.facts)]
        return items if items and items[-1].body and self._are_aligned(items[-1], new) else []


def _passes(loop: For) -> int:
    inner = (s for s in loop.body if isinstance(s, For))
    return sum(any(a.kind in COMBINERS for group in body_accesses(s).values() for a in group) for s in inner)


def _partition(old: _Item, between: list[_Item]) -> tuple[list[_Item], list[_Item]]:
    """Splits what stands between two loops into what can go ahead of the first, and what must follow it."""
    before: list[_Item] = []
    after: list[_Item] = []
    for item in between:
        (after if any(item.depends_on(x) for x in (old, *after)) else before).append(item)
    return before, after
