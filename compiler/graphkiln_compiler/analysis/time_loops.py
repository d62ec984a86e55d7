"""Recognizes a time loop whose steps sweep over the rows of arrays, each row needing only the rows near it."""

from dataclasses import dataclass
from itertools import product as pairs

from graphkiln_compiler.analysis.dependences import carried
from graphkiln_compiler.analysis.effects import effects, leaves_early
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.analysis.sweeps import FURTHEST, MOST_SWEEPS, Span, Sweep, as_sweeps, is_over_rows
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let

_MOST_SPANS = 48  # of one buffer


@dataclass(frozen=True)
class TimeLoop:
    clocks: list[For]  # a perfect nest, all of which counts the steps
    allocs: Block  # the steps' temporaries, which one allocation can serve
    values: Block  # what a step computes once, from nothing that the loop changes
    sweeps: list[Sweep]
    reach: int  # rows further apart than this share no element


def time_loop(outer: For, facts: Facts) -> TimeLoop | None:
    clocks, inside = _clocks(outer, facts)
    body, fixed = clocks[-1].body, effects(outer).uses
    changed = {buffer for s in body for buffer in effects(s).writes}
    allocs = tuple(s for s in body if isinstance(s, Alloc) and not s.zeroed and s.extent.vars <= fixed)
    values = tuple(s for s in body if isinstance(s, Let) and effects(s).reads.isdisjoint(changed))
    others = [s for s in body if not isinstance(s, Let | Alloc)]
    if len(allocs) + len(values) + len(others) < len(body) or not 0 < len(others) <= MOST_SWEEPS:
        return None
    if any(clock.space or leaves_early(clock) or not clock.count.vars <= fixed for clock in clocks):
        return None
    if effects(outer).checks or any(b.pinned for b in changed):
        return None
    if not all(facts.is_tame(clock.count) and facts.holds(clock.count - 1) for clock in clocks):
        return None
    if (sweeps := as_sweeps(others, inside, changed, fixed)) is None:
        return None
    reach = _reach({span: None for sweep in sweeps for span in sweep.spans}, facts)
    return None if reach is None else TimeLoop(clocks, allocs, values, sweeps, reach)


def _clocks(outer: For, facts: Facts) -> tuple[list[For], Facts]:
    clocks, inside = [outer], facts.inside(outer)
    while len(body := clocks[-1].body) == 1 and is_over_rows(inner := body[0]):
        assert isinstance(inner, For)
        if carried(inner, inside).is_parallel:
            break
        clocks.append(inner)
        inside = inside.inside(inner)
    return clocks, inside


def _reach(spans: dict[Span, None], facts: Facts) -> int | None:
    reach = 0
    for buffer in {span.buffer: None for span in spans}:
        own = [span for span in spans if span.buffer is buffer]
        if len(own) > _MOST_SPANS:
            return None
        for a, b in pairs(own, own):
            while (a.writes or b.writes) and not facts.holds(a.pitch * (reach + 1) + b.low - a.high - 1):
                if (reach := reach + 1) > FURTHEST:
                    return None
    return reach
