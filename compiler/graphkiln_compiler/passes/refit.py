"""Keeps proofs sound when an integer that went through memory turns out to be a function of loop variables.

The guard pass saw such a value as opaque, and so assumed nothing about its size. Once fusion forwards it, the prover
would reason about it as if it could not wrap.
"""

from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.ir.index import Index
from graphkiln_compiler.ir.rewrite import blocks, operands, walk
from graphkiln_compiler.ir.statements import Block, Check, For, Store


def stores_indices(block: Block) -> bool:
    return any(isinstance(s, Store) and s.buffer.dtype.is_integer and s.buffer.dtype.size == 8 for s in walk(block))


def assume_no_overflow(block: Block, facts: Facts) -> None:
    for s in block:
        risky = [s.count] if isinstance(s, For) else [s.index] if isinstance(s, Check) else []
        calls = [atom for value in operands(s) if isinstance(value, Index) for atom in value.calls]
        while calls:
            atom = calls.pop()
            risky += (atom.a, atom.b)
            calls += atom.a.calls + atom.b.calls
        for value in filter(facts.is_tame, risky):
            facts.assume_fits(value)
        for inner in blocks(s):
            assume_no_overflow(inner, facts.inside(s) if isinstance(s, For) else facts)
