"""The passes, in order: from a front end's kernel to one that is guarded, fused and scheduled."""

from collections.abc import Callable
from dataclasses import replace

from graphkiln_compiler.analysis.effects import mark_pointers
from graphkiln_compiler.analysis.facts import Arguments, Facts
from graphkiln_compiler.codegen.target import Target
from graphkiln_compiler.cubes import split_barriers
from graphkiln_compiler.ir.index import index
from graphkiln_compiler.ir.statements import Block, Kernel
from graphkiln_compiler.ir.types import Var
from graphkiln_compiler.passes.epilogues import attach_epilogues
from graphkiln_compiler.passes.find_products import find_products
from graphkiln_compiler.passes.fuse import fuse
from graphkiln_compiler.passes.guard import check_everything, guard
from graphkiln_compiler.passes.hoist import hoist
from graphkiln_compiler.passes.inline import inline
from graphkiln_compiler.passes.parallelize import parallelize
from graphkiln_compiler.passes.prefetch import prefetch
from graphkiln_compiler.passes.products import expand_products
from graphkiln_compiler.passes.prune import prune
from graphkiln_compiler.passes.reshape_loops import reshape_loops
from graphkiln_compiler.passes.reuse import reuse
from graphkiln_compiler.passes.simplify import simplify
from graphkiln_compiler.passes.uncollapse import uncollapse
from graphkiln_compiler.passes.vectorize import vectorize
from graphkiln_compiler.passes.widen import widen

Watch = Callable[[str, Kernel], None]


def optimize(
    kernel: Kernel, target: Target, math: str, watch: Watch | None = None, sizes: frozenset[Var] = frozenset()
) -> Kernel:
    """`watch` sees the kernel after each step. `sizes` are the parameters that are dimensions of arrays."""
    kernel = split_barriers(kernel)
    fast = math == "fast"
    arguments = Arguments(kernel)
    facts = Facts(arguments)

    def tidy(block: Block) -> Block:
        return prune(simplify(block, arguments.vars), facts)

    def step(name: str, block: Block) -> Block:
        if watch:
            watch(name, replace(kernel, body=block, assumptions=tuple(arguments.assumptions), fallback=plain))
        return block

    mark_pointers(kernel.body)
    # The fallback branches off here, before anything is assumed.
    plain = tidy(expand_products(kernel.body, fast))
    body = step("simplify", plain)
    for size in sorted(sizes, key=lambda var: var.order):
        facts.assume(index(size) - 1)
    body = step("recover indices", simplify(uncollapse(widen(body, facts), facts), arguments.vars))
    # Guards come ahead of fusion, which shrinks and removes the allocations that they measure against.
    body = step("guard", tidy(guard(body, facts, kernel.extents, sizes)))
    body = step("find products", find_products(body, facts) if fast else body)
    body = step("fuse", tidy(fuse(body, facts, fast)))
    # Inlining repeats work, so it gets only what merging could not remove.
    body = step("inline", tidy(inline(body, facts)))
    body = step("fuse again", tidy(fuse(body, facts, fast)))
    body = step("reuse", tidy(reuse(body, facts)))
    body = step("reshape loops", tidy(reshape_loops(attach_epilogues(body, facts), facts)))
    # Hoisting turns elements that a loop accumulates into into cells, which are all that lanes can reduce into.
    body = step("hoist", hoist(body, facts, fast))
    body = step("vectorize", vectorize(body, facts, target, fast))
    body = step("parallelize", parallelize(body, facts, target, fast))
    body = step("prefetch", prefetch(body))
    assumptions = tuple(arguments.assumptions)
    fallback = simplify(check_everything(plain, facts, kernel.extents), arguments.vars) if assumptions else ()
    return replace(kernel, body=body, assumptions=assumptions, fallback=fallback)
