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

    def step(name: str, result: Block, cleanup: Callable[[Block], Block] = tidy) -> Block:
        result = result if result == body else cleanup(result)
        if watch:
            watch(name, replace(kernel, body=result, assumptions=tuple(arguments.assumptions), fallback=plain))
        return result

    mark_pointers(kernel.body)
    # The fallback branches off here, before anything is assumed.
    body = plain = tidy(expand_products(kernel.body, fast))
    body = step("simplify", body)
    for size in sorted(sizes, key=lambda var: var.order):
        facts.assume(index(size) - 1)
    body = step("recover indices", uncollapse(widen(body, facts), facts))
    # Guards come ahead of fusion, which shrinks and removes the allocations that they measure against.
    # They also assume that loops are not empty, after which it pays to prune again, even if nothing changed.
    guarded = guard(body, facts, kernel.extents, sizes)
    body = step("guard", tidy(guarded) if arguments.assumptions or guarded != body else body, cleanup=tuple)
    body = step("find products", find_products(body, facts) if fast else body)
    body = step("fuse", fuse(body, facts, fast))
    # Inlining repeats work, so it gets only what merging could not remove.
    merged = body
    body = step("inline", inline(body, facts))
    body = step("fuse again", body if body == merged else fuse(body, facts, fast))
    body = step("reuse", reuse(body, facts))
    body = step("reshape loops", reshape_loops(attach_epilogues(body, facts), facts))
    # Hoisting turns elements that a loop accumulates into into cells, which are all that lanes can reduce into.
    body = step("hoist", hoist(body, facts, fast), cleanup=tuple)
    body = step("vectorize", vectorize(body, facts, target, fast), cleanup=tuple)
    body = step("parallelize", parallelize(body, facts, target, fast), cleanup=tuple)
    body = step("prefetch", prefetch(body), cleanup=tuple)
    assumptions = tuple(arguments.assumptions)
    fallback = simplify(check_everything(plain, facts, kernel.extents), arguments.vars) if assumptions else ()
    return replace(kernel, body=body, assumptions=assumptions, fallback=fallback)
