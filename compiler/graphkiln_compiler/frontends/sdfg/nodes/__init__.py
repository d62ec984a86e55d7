"""Library nodes. To add one, write a function in the module where it fits and mark it with `@library_node`."""

from graphkiln_compiler.frontends.sdfg.graph import Compute
from graphkiln_compiler.frontends.sdfg.nodes import (  # noqa: F401  (importing a module registers its nodes)
    elementwise,
    memory,
    movement,
    products,
    reductions,
    scalar,
    windows,
)
from graphkiln_compiler.frontends.sdfg.nodes.node import REGISTRY, Node
from graphkiln_compiler.frontends.sdfg.problems import Invalid, Unsupported
from graphkiln_compiler.frontends.sdfg.state import State


def result_connectors(step: Compute) -> list[str]:
    """The connectors that a node writes through, although their edges run into it."""
    if step.code not in REGISTRY:
        return []
    results = REGISTRY[step.code].results
    try:
        return results(step.fields) if callable(results) else list(results)
    except Invalid:  # `expand` meets this too, and reports it
        return []


def expand(step: Compute, state: State) -> None:
    node = Node(step, state)
    if isinstance(step.code, int):
        scalar.run_tasklet(node, step.code)
    elif step.code in REGISTRY:
        REGISTRY[step.code].expand(node)
    else:
        raise Unsupported("this library node is not supported")
    node.finish()
