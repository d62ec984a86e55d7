"""Merges loops and shrinks temporaries, from the outermost level inward."""

from functools import partial

from graphkiln_compiler.analysis.facts import Facts, map_nested
from graphkiln_compiler.ir.statements import Block
from graphkiln_compiler.passes.merge import merge
from graphkiln_compiler.passes.shrink import shrink


def fuse(block: Block, facts: Facts, fast: bool) -> Block:
    return map_nested(shrink(merge(block, facts, fast), facts), facts, partial(fuse, fast=fast))
