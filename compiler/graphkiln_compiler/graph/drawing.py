"""Draws a graph in Graphviz's DOT: a box for each of its operations, or for each region if it has several."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby

from graphkiln_compiler.codegen.dot import MAX_ARROWS, MAX_BOXES, TOO_LARGE, argument, digraph, label
from graphkiln_compiler.graph.graph import Graph
from graphkiln_compiler.graph.primitives.leaves import Weight
from graphkiln_compiler.graph.primitives.pointwise import Pointwise
from graphkiln_compiler.graph.primitives.reductions import Reduce
from graphkiln_compiler.graph.primitives.views import base_of
from graphkiln_compiler.graph.regions import partition
from graphkiln_compiler.graph.sizes import describe
from graphkiln_compiler.graph.tensor import Tensor, in_order
from graphkiln_compiler.ir.programs import Lap

_MOST_OPERATIONS = 100  # that are drawn one by one


def draw_graph(graph: Graph, results: Mapping[str, Tensor], laps: Sequence[Lap] = ()) -> str:
    """`results` are the graph's, rewritten. Weights, and the work on them alone, show only as a count of bytes."""
    laps_of: dict[Hashable, list[int]] = {}
    for number, lap in enumerate(laps):
        for node in dict.fromkeys(lap.nodes):
            laps_of.setdefault(node, []).append(number)
    drawn_nodes = in_order(results.values(), lambda x: x.is_static and x.is_weighted)
    boxes = _boxes(drawn_nodes, list(results.values()), laps_of if len(laps) > 1 else {})
    inputs, outputs = list(graph.inputs.items())[:MAX_BOXES], list(results.items())[:MAX_BOXES]
    homes = {x: f"in{number}" for number, (_, x) in enumerate(inputs)}
    lines, arrows = [], []
    for number, nodes in enumerate(boxes[:MAX_BOXES], 1):
        homes |= dict.fromkeys(nodes, f"n{number}")
        own = " ".join(map(str, _laps(nodes, laps_of)))
        comment = f', comment="laps {own}"' if own else ""
        lines.append(f"n{number} [{label(*_caption(nodes))}{comment}];")
        arrows += [(homes.get(base_of(x)), f"n{number}") for node in nodes for x in node.operands]
    arrows += [(homes.get(base_of(x)), f"out{number}") for number, (_, x) in enumerate(outputs)]
    for side, named in (("in", inputs), ("out", outputs)):
        lines += [argument(side, n, name, f"{x.dtype}[{describe(*x.shape)}]") for n, (name, x) in enumerate(named)]
    drawn = [f"{source} -> {end};" for source, end in dict.fromkeys(arrows) if source not in (None, end)]
    is_cut = len(drawn) > MAX_ARROWS or max(len(boxes), len(graph.inputs), len(results)) > MAX_BOXES
    return digraph(graph.name, [*lines, *[TOO_LARGE] * is_cut, *drawn[:MAX_ARROWS]])


def _laps(nodes: Sequence[Tensor], laps_of: Mapping[Hashable, list[int]]) -> list[int]:
    """Those that compute the box's result."""
    return next((laps_of[x] for x in reversed(nodes) if not x.op.is_free and x in laps_of), [])


def _boxes(
    nodes: Sequence[Tensor], results: Sequence[Tensor], laps_of: Mapping[Hashable, list[int]]
) -> list[list[Tensor]]:
    steps: dict[int, list[Tensor]] = {}
    for node in nodes:
        if node.operands and not node.op.is_free:
            steps.setdefault(node.step.number, []).append(node)
    if laps_of or len(steps) > _MOST_OPERATIONS:  # a chain of products is several parts, and one lap
        chains = groupby(partition(nodes, results), lambda part: _laps(part.nodes, laps_of) or id(part))
        return [[node for part in parts for node in part.nodes] for _, parts in chains]
    return [steps[number] for number in sorted(steps)]


def _caption(nodes: Sequence[Tensor]) -> list[str]:
    work = [node for node in nodes if not node.op.is_free]
    counts = Counter(step.label for step in dict.fromkeys(node.step for node in work))
    title = ", ".join(name if count == 1 else f"{name} x {count}" for name, count in counts.items())
    operations = [
        x.op.name if isinstance(x.op, Pointwise) else f"reduce {x.op.combine}"
        for x in work
        if isinstance(x.op, Pointwise | Reduce)
    ]
    weights = in_order([x for node in nodes for x in node.operands if x.is_static])
    size = sum((x.size.constant or 0) * x.dtype.size for x in weights if isinstance(x.op, Weight))
    shape = " x ".join(f"({describe(n)})" if len(n.terms) > 1 else describe(n) for n in work[-1].shape)
    return [
        title,
        shape,
        ", ".join(dict.fromkeys(operations)) if len(counts) == 1 else "",
        f"{size:,} bytes of weights" * bool(size),
    ]
