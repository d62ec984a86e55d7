"""Runs a GPU's cubes on a CPU: the units of a cube become loops, which are split wherever the units must meet."""

from collections.abc import Callable
from dataclasses import replace

from graphkiln_compiler.analysis.effects import has_cubes
from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.cubes.bounds import drop_lane_checks
from graphkiln_compiler.cubes.counting import count_loops
from graphkiln_compiler.cubes.divisors import assume_divisors, drop_empty_notes
from graphkiln_compiler.cubes.group import Group
from graphkiln_compiler.cubes.interior import version_interiors
from graphkiln_compiler.cubes.lines import reroll_lines
from graphkiln_compiler.cubes.repeats import roll_repeats
from graphkiln_compiler.cubes.rows import cut_into_rows
from graphkiln_compiler.cubes.splitting import split
from graphkiln_compiler.cubes.threads import join_cube_loops
from graphkiln_compiler.cubes.tiles import drop_tile_checks
from graphkiln_compiler.ir.collectives import PLANE_SIZE, Barrier, Plane
from graphkiln_compiler.ir.rewrite import map_blocks, perfect_nest, walk, with_body
from graphkiln_compiler.ir.statements import Alias, Block, For, Kernel, Statement
from graphkiln_compiler.ir.types import Buffer, Var

__all__ = [
    "assume_divisors",
    "count_loops",
    "cut_into_rows",
    "drop_empty_notes",
    "drop_lane_checks",
    "join_cube_loops",
    "roll_repeats",
    "specialize_cubes",
    "split_barriers",
]


def split_barriers(kernel: Kernel) -> Kernel:
    """The same kernel without any `Barrier` or `Plane`."""
    everything = list(walk(kernel.body + kernel.fallback))
    if not any(isinstance(s, Barrier | Plane) for s in everything):
        return kernel
    aliased = {buffer for s in everything if isinstance(s, Alias) for buffer in (s.buffer, *s.choices)}
    return replace(kernel, body=_block(kernel.body, aliased), fallback=_block(kernel.fallback, aliased))


def specialize_cubes(
    block: Block, facts: Facts, tidy: Callable[[Block], Block], likely_ones: tuple[Var, ...], fast: bool
) -> Block:
    """Makes the cubes that lie inside their arrays run as plain loops. It takes guarded code."""
    if not has_cubes(block):
        return block
    block = drop_lane_checks(drop_tile_checks(drop_empty_notes(block)))
    return reroll_lines(tidy(version_interiors(block, facts, likely_ones)), fast)


def _block(block: Block, aliased: set[Buffer]) -> Block:
    out: list[Statement] = []
    for s in block:
        if isinstance(s, For) and s.space == "units":
            out += _nest([loop for loop in perfect_nest(s) if loop.space == "units"], aliased)
        else:
            out.append(map_blocks(s, lambda inner: _block(inner, aliased)))
    return tuple(out)


def _nest(nest: list[For], aliased: set[Buffer]) -> Block:
    body = nest[-1].body
    collectives = [s for s in walk(body) if isinstance(s, Barrier | Plane)]
    if not collectives:
        return (nest[0],)
    if nest[-1].count.constant != PLANE_SIZE or any(isinstance(s, Barrier) and s.scope == "cube" for s in collectives):
        return split(body, Group(nest), aliased)
    # Planes that never meet can run one after the other. More is uniform within a plane, and less must be kept.
    block = split(body, Group(nest[-1:]), aliased)
    for loop in reversed(nest[:-1]):
        block = (with_body(loop, block),)
    return block
