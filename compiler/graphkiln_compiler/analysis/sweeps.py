"""Recognizes a time loop whose steps sweep over the rows of arrays, each row needing only the rows near it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product as pairs
from typing import NamedTuple

from graphkiln_compiler.analysis.dependences import body_accesses, carried, slab
from graphkiln_compiler.analysis.effects import effects, leaves_early
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.analysis.polynomials import divide, exact_quotient
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index, minimum
from graphkiln_compiler.ir.rewrite import substitute, walk
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, MatMul, Statement, Store
from graphkiln_compiler.ir.types import Buffer, Var

PIECE = 512  # elements of a flat array that count as a row
_FURTHEST = 4  # rows
_MOST_SWEEPS = 16
_MOST_SPANS = 48  # of one buffer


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
    spans: tuple[Span, ...]  # in the buffers that the time loop changes


@dataclass(frozen=True)
class TimeLoop:
    clocks: list[For]  # a perfect nest, all of which counts the steps
    allocs: Block  # the steps' temporaries, which one allocation can serve
    values: Block  # what a step computes once, from nothing that the loop changes
    sweeps: list[Sweep]
    reach: int  # rows further apart than this share no element
    row_bytes: Index


def time_loop(outer: For, facts: Facts) -> TimeLoop | None:
    clocks, inside = _clocks(outer, facts)
    body, fixed = clocks[-1].body, effects(outer).uses
    changed = {buffer for s in body for buffer in effects(s).writes}
    allocs = tuple(s for s in body if isinstance(s, Alloc) and not s.zeroed and s.extent.vars <= fixed)
    values = tuple(s for s in body if isinstance(s, Let) and effects(s).reads.isdisjoint(changed))
    others = [s for s in body if not isinstance(s, Let | Alloc)]
    if len(allocs) + len(values) + len(others) < len(body) or not 0 < len(others) <= _MOST_SWEEPS:
        return None
    if any(clock.space or leaves_early(clock) or not clock.count.vars <= fixed for clock in clocks):
        return None
    if effects(outer).checks or any(b.pinned for b in changed) or any(isinstance(s, MatMul) for s in walk(body)):
        return None
    if not all(facts.is_tame(clock.count) and facts.holds(clock.count - 1) for clock in clocks):
        return None
    finder = _Finder(inside, changed, fixed, is_flat=not any(map(_is_over_rows, others)))
    found = {}
    for s in sorted(others, key=_is_over_rows, reverse=True):  # those first, since they show how long a row is
        if (sweep := finder.sweep(s)) is None:
            return None
        found[s] = sweep
    sweeps = [found[s] for s in others]
    reach = _reach({span: None for sweep in sweeps for span in sweep.spans}, facts)
    row_bytes = sum((pitch * buffer.dtype.size for buffer, pitch in finder.pitches.items()), ZERO)
    return None if reach is None else TimeLoop(clocks, allocs, values, sweeps, reach, row_bytes)


def _clocks(outer: For, facts: Facts) -> tuple[list[For], Facts]:
    clocks, inside = [outer], facts.inside(outer)
    while len(body := clocks[-1].body) == 1 and _is_over_rows(inner := body[0]):
        assert isinstance(inner, For)
        if carried(inner, inside).is_parallel:
            break
        clocks.append(inner)
        inside = inside.inside(inner)
    return clocks, inside


def _is_over_rows(s: Statement) -> bool:
    return isinstance(s, For) and s.schedule.lanes == 1 and any(isinstance(x, For) for x in s.body)


def _reach(spans: dict[Span, None], facts: Facts) -> int | None:
    reach = 0
    for buffer in {span.buffer: None for span in spans}:
        own = [span for span in spans if span.buffer is buffer]
        if len(own) > _MOST_SPANS:
            return None
        for a, b in pairs(own, own):
            while (a.writes or b.writes) and not facts.holds(a.pitch * (reach + 1) + b.low - a.high - 1):
                if (reach := reach + 1) > _FURTHEST:
                    return None
    return reach


class _Finder:
    """All sweeps must agree on how long each buffer's rows are."""

    def __init__(self, facts: Facts, changed: set[Buffer], fixed: set[Var], is_flat: bool) -> None:
        self.facts, self.changed, self.fixed, self.is_flat = facts, changed, fixed, is_flat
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
        if isinstance(s, For) and not s.space and not leaves_early(s) and self._are_fixed(s.count):
            yield from self._loop_readings(s) if carried(s, self.facts).is_parallel else ()
        if isinstance(s, For | Store) and not _is_over_rows(s):
            yield from self._as_one_row(s)

    def _loop_readings(self, loop: For) -> Iterator[Sweep]:
        # A loop down a column of known rows gives up its lanes.
        if _is_over_rows(loop) or not self.pitches.keys().isdisjoint(body_accesses(loop)):
            yield from self._as_rows(loop, loop) if not self.is_flat else ()
        if self.is_flat:
            yield from self._in_pieces(loop, index(PIECE), div(loop.count - 1, PIECE) + 1)
        for pitch in dict.fromkeys(self.pitches.values()) if loop.schedule.lanes > 1 and not self.is_flat else ():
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
        return self._as_rows(For(row, rows, (clipped,)), For(row, rows, (whole,)))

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
