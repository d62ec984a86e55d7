"""Merges loops of one count when each iteration needs only the same iteration of the other."""

from dataclasses import dataclass, field

from graphkiln_compiler.analysis.dependences import Accesses, all_apart, body_accesses, carried
from graphkiln_compiler.analysis.effects import Effects, effects, leaves_early
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.statements import COMBINERS, Atomic, Block, Check, For, Let, Statement
from graphkiln_compiler.passes.snapshot import snapshot

_MAX_PASSES = 32  # LLVM's time grows with the square of the loops in a function
_LABELS = 8
_WINDOW = 48  # statements that a loop looks back over; it keeps merging linear in the size of the graph


@dataclass
class _Item:
    """A statement, or a growing run of merged loops."""

    first: Statement
    effects: Effects
    body: list[Statement] = field(default_factory=list)
    accesses: Accesses | None = None  # None if it takes no part in merging
    passes: int = 0  # inner reductions, each of which stays a loop of its own
    labels: dict[str, None] = field(default_factory=dict)

    def depends_on(self, earlier: "_Item") -> bool:
        defines = isinstance(earlier.first, Let | Atomic) and earlier.first.var in self.effects.uses
        return defines or self.effects.conflicts(earlier.effects)

    def absorb(self, later: "_Item") -> None:
        assert self.accesses is not None and later.accesses is not None
        self.body += later.body
        self.labels |= later.labels
        self.passes += later.passes
        self.effects.add(later.effects)
        for buffer, group in later.accesses.items():
            self.accesses.setdefault(buffer, {}).update(group)

    def statement(self) -> Statement:
        loop = self.first
        if not isinstance(loop, For) or self.accesses is None or len(self.body) == len(loop.body):
            return loop
        return For(loop.var, loop.count, tuple(self.body), " + ".join(list(self.labels)[:_LABELS]), space=loop.space)


def merge(block: Block, facts: Facts, fast: bool) -> Block:
    """Works on one level of simplified IR, where sibling loops share their variable."""
    # Producers and consumers pair up first, lest an unrelated neighbour come between the halves of one formula.
    return _sweep(_sweep(block, facts, fast, feeding=True), facts, fast, feeding=False)


def _sweep(block: Block, facts: Facts, fast: bool, feeding: bool) -> Block:
    if sum(isinstance(s, For) for s in block) < 2:
        return block
    items: list[_Item] = []
    for statement in block:
        item = _item(statement, facts, fast)
        if item.accesses is None or not _join(items, item, facts, fast, feeding):
            items.append(item)
    return tuple(item.statement() for item in items)


def _item(s: Statement, facts: Facts, fast: bool) -> _Item:
    if not isinstance(s, For) or not _runs_in_any_order(s, facts, fast):
        return _Item(s, effects(s))
    item = _Item(s, Effects(), [], {})
    item.absorb(
        _Item(
            s, effects(s), list(s.body), body_accesses(s), _passes(s), dict.fromkeys(filter(None, s.label.split(" + ")))
        )
    )
    return item


def _passes(loop: For) -> int:
    inner = (s for s in loop.body if isinstance(s, For))
    return sum(any(a.kind in COMBINERS for group in body_accesses(s).values() for a in group) for s in inner)


def _runs_in_any_order(loop: For, facts: Facts, fast: bool) -> bool:
    """A loop that doesn't would cost its neighbour vectors and threads."""
    ties = carried(loop, facts)
    if ties.obstacle or leaves_early(loop) or not ties.may_reorder(fast):
        return False
    return all(access.at is not None for buffer in ties.reductions for access in body_accesses(loop)[buffer])


def _join(items: list[_Item], new: _Item, facts: Facts, fast: bool, feeding: bool) -> bool:
    assert isinstance(new.first, For)
    for position in reversed(range(max(0, len(items) - _WINDOW), len(items))):
        old = items[position]
        if old.effects.jumps:
            return False
        loop = old.first
        if old.accesses is None or not isinstance(loop, For) or _header(loop) != _header(new.first):
            continue
        if new.passes and old.passes + new.passes > _MAX_PASSES:
            return False
        if feeding and not any(
            b.name is None and b in old.effects.writes for b in new.effects.reads | new.effects.writes
        ):
            continue
        before, after = _partition(old, items[position + 1 :])
        # A check may be all that makes a later access safe, so nothing passes one.
        if any(new.depends_on(x) or isinstance(x.first, Check) for x in after):
            return False
        if not _are_aligned(old, new, facts.inside(loop)):
            prepared = _with_snapshots(old, new, facts, fast)
            if prepared is None:
                continue
            *copies, old = prepared
            before += copies
        old.absorb(new)
        items[position:] = [*before, old, *after]
        return True
    return False


def _header(loop: For) -> tuple[object, ...]:
    return loop.var, loop.count, loop.space


def _partition(old: _Item, between: list[_Item]) -> tuple[list[_Item], list[_Item]]:
    """Splits what stands between two loops into what can go ahead of the first, and what must follow it."""
    before: list[_Item] = []
    after: list[_Item] = []
    for item in between:
        (after if any(item.depends_on(x) for x in (old, *after)) else before).append(item)
    return before, after


def _are_aligned(old: _Item, new: _Item, inside: Facts) -> bool:
    assert old.accesses is not None and new.accesses is not None
    return all(all_apart(old.accesses.get(buffer, {}), group, inside) for buffer, group in new.accesses.items())


def _with_snapshots(old: _Item, new: _Item, facts: Facts, fast: bool) -> list[_Item] | None:
    """Copies of the slices that are in the way, then the first loop reading those."""
    if old.effects.writes.isdisjoint(new.effects.reads) or old.effects.reads.isdisjoint(new.effects.writes):
        return None
    first, second = old.statement(), new.first
    assert isinstance(first, For) and isinstance(second, For)
    items = [_item(s, facts, fast) for s in snapshot(first, second, facts)]
    return items if items and items[-1].accesses and _are_aligned(items[-1], new, facts.inside(first)) else None
