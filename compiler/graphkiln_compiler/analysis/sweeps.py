"""Reads statements as sweeps over the rows of arrays, and finds where each row reaches."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from graphkiln_compiler.analysis.dependences import body_accesses, carried, slab
from graphkiln_compiler.analysis.effects import jumps, leaves_early
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.analysis.polynomials import divide, exact_quotient
from graphkiln_compiler.analysis.work import SCALE, work
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index, minimum
from graphkiln_compiler.ir.rewrite import substitute, walk
from graphkiln_compiler.ir.statements import For, MatMul, Statement, Store
from graphkiln_compiler.ir.types import Buffer, Var

PIECE = 512  # elements of a flat array that count as a row
FURTHEST = 4  # rows that a neighbour may be away
MOST_SWEEPS = 16


class Span(NamedTuple):
    """Row r of a sweep touches `pitch * r + [low, high]`."""

    buffer: Buffer
    writes: bool
    pitch: Index
    low: Index
    high: Index


@dataclass(frozen=True)
class Sweep:
    loop: For  # turn i is row `first` + i; the turns may run in any order
    first: Index
    spans: tuple[Span, ...]  # in the buffers that are followed
    flat: tuple[For, Index] | None = None  # the loop that was cut into these rows, and their length


def as_sweeps(
    block: Sequence[Statement], facts: Facts, changed: set[Buffer], fixed: Set[Var], width: Index | None = None
) -> list[Sweep] | None:
    """Follows the `changed` buffers. Counts and strides may depend on the `fixed` variables alone."""
    is_flat = width is None and not any(map(is_over_rows, block))
    finder, found = _Finder(facts, changed, fixed, width, is_flat), {}
    for s in sorted(block, key=is_over_rows, reverse=True):  # those first, since they show how long a row is
        if (sweep := finder.sweep(s)) is None:
            return None
        found[s] = sweep
    return [found[s] for s in block]


def collapsed_width(block: Sequence[Statement], changed: set[Buffer], facts: Facts) -> Index | None:
    """Nests over whole rows have become flat loops, in which only the distance to a neighbour shows a row's length."""
    loops = [] if any(map(is_over_rows, block)) else [s for s in block if isinstance(s, For)]
    for offset, rows in product(_offsets(loops, changed), range(FURTHEST, 0, -1)):
        width = exact_quotient(offset, index(rows)) if offset.constant not in range(FURTHEST * PIECE) else None
        if width is None or not (width.vars <= facts.arguments.vars and facts.holds(width - 1)):
            continue
        if all(exact_quotient(loop.count, width) is not None for loop in loops):
            return width
    return None


def _offsets(loops: list[For], buffers: set[Buffer]) -> Iterator[Index]:
    for loop in loops:
        for access in (a for buffer, group in body_accesses(loop).items() if buffer in buffers for a in group):
            if access.at is not None and (parts := access.at.linear(loop.var)):
                yield parts[1]


def pitches_of(sweeps: list[Sweep]) -> dict[Buffer, Index]:
    return {span.buffer: span.pitch for sweep in sweeps for span in sweep.spans}


def row_bytes(sweeps: list[Sweep]) -> Index:
    return sum((pitch * buffer.dtype.size for buffer, pitch in pitches_of(sweeps).items()), ZERO)


def row_cycles(sweeps: list[Sweep], facts: Facts) -> Index:
    rows = (sweep.loop.body for sweep in sweeps if sweep.loop.count != ONE)
    return div(sum((work(row, facts.known) for row in rows), ZERO), SCALE) + 1


def is_over_rows(s: Statement) -> bool:
    return isinstance(s, For) and s.schedule.lanes == 1 and any(isinstance(x, For) for x in s.body)


class _Finder:
    """All sweeps must agree on how long each buffer's rows are."""

    def __init__(self, facts: Facts, changed: set[Buffer], fixed: Set[Var], width: Index | None, is_flat: bool) -> None:
        self.facts, self.changed, self.fixed, self.is_flat = facts, changed, fixed, is_flat
        self.widths = [] if width is None else [width]
        self.pitches: dict[Buffer, Index] = {}

    def sweep(self, s: Statement) -> Sweep | None:
        for sweep in self._readings(s):
            pitches = {span.buffer: span.pitch for span in sweep.spans} | self.pitches
            if all(self._suits(span, pitches[span.buffer]) for span in sweep.spans):
                self.pitches = pitches
                return sweep
        return None

    def _suits(self, span: Span, pitch: Index) -> bool:
        return span.pitch == pitch and self._are_fixed(pitch, span.low, span.high) and self.facts.holds(pitch - 1)

    def _are_fixed(self, *values: Index) -> bool:
        return all(value.vars <= self.fixed and self.facts.is_tame(value) for value in values)

    def _readings(self, s: Statement) -> Iterator[Sweep]:
        # A `return` would end only its own row, and a product shares out its work itself.
        if jumps(s) or any(isinstance(x, MatMul) for x in walk((s,))):
            return
        if isinstance(s, For) and not s.space and not leaves_early(s) and self._are_fixed(s.count):
            yield from self._loop_readings(s) if carried(s, self.facts).is_parallel else ()
        if isinstance(s, For | Store) and not is_over_rows(s):
            yield from self._as_one_row(s)

    def _loop_readings(self, loop: For) -> Iterator[Sweep]:
        # A loop down a column of known rows gives up its lanes.
        if is_over_rows(loop) or not self.pitches.keys().isdisjoint(body_accesses(loop)):
            yield from self._as_rows(loop, loop) if not self.is_flat else ()
        if self.is_flat:
            yield from self._in_pieces(loop, index(PIECE), div(loop.count - 1, PIECE) + 1)
        widths = dict.fromkeys([*self.widths, *self.pitches.values()])
        for pitch in widths if loop.schedule.lanes > 1 and not self.is_flat else ():
            if (rows := exact_quotient(loop.count, pitch)) is not None and rows != ONE:
                yield from self._in_pieces(loop, pitch, rows)

    def _as_rows(self, loop: For, measured: For) -> Iterator[Sweep]:
        """`measured` touches all that `loop` does, and perhaps more."""
        spans = []
        for buffer, group in body_accesses(measured).items():
            for access in group if buffer in self.changed else ():
                if (found := slab(access, self.facts.inside(measured))) is None:
                    return
                spans.append(Span(buffer, access.kind != "read", *found))
        yield Sweep(loop, ZERO, tuple(spans))

    def _in_pieces(self, loop: For, width: Index, rows: Index) -> Iterator[Sweep]:
        row = Var()
        whole = replace(loop, count=width, body=substitute(loop.body, {loop.var: width * row + loop.var}))
        clipped = replace(whole, count=minimum(width, loop.count - width * row))
        for sweep in self._as_rows(For(row, rows, (clipped,)), For(row, rows, (whole,))):
            yield replace(sweep, flat=(loop, width))

    def _as_one_row(self, s: Statement) -> Iterator[Sweep]:
        """Such as a boundary condition."""
        once = For(Var(), ONE, (s,))
        for sweep in self._as_rows(once, once):
            if sweep.spans and all(span.buffer in self.pitches for span in sweep.spans):
                spans = [span._replace(pitch=self.pitches[span.buffer]) for span in sweep.spans]
                row = divide(spans[0].low, spans[0].pitch)[0]
                if self.facts.holds(row):
                    moved = (x._replace(low=x.low - x.pitch * row, high=x.high - x.pitch * row) for x in spans)
                    yield Sweep(once, row, tuple(moved))
