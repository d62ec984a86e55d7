"""Finds blocks whose edges leave their meaning open.

Some of docc's expansions write a variable through one access node and read it through another, with no edge between.
They mean the order in which the nodes were made, which only the element ids record.
"""

from collections import defaultdict
from collections.abc import Sequence

from graphkiln_compiler.frontends.sdfg.dataflow import Access
from graphkiln_compiler.frontends.sdfg.declarations import Declarations
from graphkiln_compiler.frontends.sdfg.graph import Memlet, Move, Step
from graphkiln_compiler.ir.types import DType

MAX_STEPS = 4096  # the sets below grow with the square of this; a larger block is taken to have a race
Place = tuple[object, ...]  # a variable's name, and for an element of an array, its subset too


def creation_order(step: Step) -> str:
    number = step.where.element.get("element_id") if isinstance(step.where.element, dict) else None
    return f"{number:020}" if type(number) is int and 0 <= number < 1 << 64 else ""


def has_race(steps: Sequence[Step], accesses: Sequence[Access], declared: Declarations) -> bool:
    """Whether two of `steps`, which are in some valid order, touch one place with no path of edges between them."""
    if len(steps) > MAX_STEPS:
        return True
    sources: dict[Step, list[Access]] = defaultdict(list)
    for access in accesses:
        for step in access.readers:
            sources[step].append(access)
    # Sets of steps are bit masks.
    ancestors: dict[Step, int] = {}
    written_by: dict[Place, int] = defaultdict(int)
    touched_by: dict[Place, int] = defaultdict(int)
    for number, step in enumerate(steps):
        before = own = 1 << number
        for access in sources[step]:
            for writer in access.writers:
                before |= ancestors.get(writer, 0)
        ancestors[step] = before
        reads, writes = _places(step, declared)
        if any(written_by[place] & ~before for place in reads) or any(touched_by[place] & ~before for place in writes):
            return True
        for place in writes:
            written_by[place] |= own
        for place in (*reads, *writes):
            touched_by[place] |= own
    return False


def _places(step: Step, declared: Declarations) -> tuple[list[Place], list[Place]]:
    def place(memlet: Memlet) -> Place:
        is_variable = isinstance(declared.containers.get(str(memlet.data)), DType) or not memlet.subset
        return (memlet.data,) if is_variable else (memlet.data, *[term.text for term in memlet.subset])

    if isinstance(step, Move):
        pointer = Memlet(step.pointer.data, step.pointer.base, ())
        inputs, outputs = ([pointer], [step.place]) if step.kind == "store" else ([step.place], [pointer])
    else:
        inputs, outputs = list(step.inputs.values()), [m for memlets in step.outputs.values() for m in memlets]
    reads = [place(memlet) for memlet in inputs]
    for memlet in (*inputs, *outputs):
        if memlet.subset:
            reads += [(memlet.data,), *[(symbol,) for term in memlet.subset for symbol in term.symbols]]
    return reads, [place(memlet) for memlet in outputs]
