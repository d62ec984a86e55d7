"""Writes a checked trace as IR.

Every order here comes from the arguments' names and the operands' positions, never from ids or from the list, so that
equal graphs give equal kernels.
"""

from collections.abc import Iterable
from typing import Literal

from graphkiln_compiler.frontends.trace.fields import Size
from graphkiln_compiler.frontends.trace.graph import Graph
from graphkiln_compiler.frontends.trace.infer import Node
from graphkiln_compiler.frontends.trace.ops import Step
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.index import Index, index, product
from graphkiln_compiler.ir.statements import Block, Kernel
from graphkiln_compiler.ir.types import I64, Buffer, Var
from graphkiln_compiler.signature import Argument, Signature
from graphkiln_compiler.tensor import core
from graphkiln_compiler.tensor.view import View, dense


def lower(graph: Graph) -> tuple[Kernel, Signature]:
    """The arguments are the Inputs, the symbols and the other results, each sorted by name."""
    sizes = _size_parameters(graph)
    outputs = sorted(graph.results.keys() - graph.inputs.keys())
    arrays: dict[str, View] = {}
    arguments: list[Argument] = []

    def add_array(name: str, node: Node, role: Literal["in", "out", "inout"]) -> None:
        assert node.shape and node.dtype
        arrays[name] = dense(Buffer(node.dtype, name), _indices(node.shape, sizes))
        shape = tuple(size if isinstance(size, int) else str(sizes[size].name) for size in node.shape)
        arguments.append(Argument(name, "array", role, node.dtype.name, shape))

    for name in sorted(graph.inputs):
        add_array(name, graph.inputs[name], "inout" if name in graph.results else "in")
    arguments += [Argument(str(size.name), "scalar", "size", I64.name) for size in sizes.values()]
    for name in outputs:
        add_array(name, graph.results[name], "out")

    buffers = [view.buffer for view in arrays.values()]
    params: list[Var | Buffer] = [*buffers[: len(graph.inputs)], *sizes.values(), *buffers[len(graph.inputs) :]]
    extents = {view.buffer: product(view.shape) for view in arrays.values()}
    kernel = Kernel(graph.name, tuple(params), _body(graph, arrays, sizes), extents, tuple(sizes.values()))
    return kernel, Signature("trace", tuple(arguments))


def _size_parameters(graph: Graph) -> dict[str, Var]:
    """Arguments share one set of names, so a symbol that is spelled like an array gets underscores after it."""
    symbols = {size for node in graph.inputs.values() for size in node.shape or () if isinstance(size, str)}
    arrays = graph.inputs.keys() | graph.results.keys()
    taken = arrays | symbols
    sizes = {}
    for symbol in sorted(symbols):
        name = symbol
        while symbol in arrays and name in taken:
            name += "_"
        taken.add(name)
        sizes[symbol] = Var(I64, name)
    return sizes


def _indices(shape: Iterable[Size], sizes: dict[str, Var]) -> tuple[Index, ...]:
    return tuple(index(sizes[size] if isinstance(size, str) else size) for size in shape)


def _body(graph: Graph, arrays: dict[str, View], sizes: dict[str, Var]) -> Block:
    b = Builder()
    values = {node: arrays[name] for name, node in graph.inputs.items()}
    names = sorted(graph.results)
    pending = [graph.results[name] for name in reversed(names)]
    while pending:
        node = pending[-1]
        if node in values:
            pending.pop()
        elif missing := [x for x in reversed(node.operands) if x not in values]:
            pending += missing
        else:
            assert node.operation and node.operation.emit and node.shape and node.dtype
            operands = [values[x] for x in node.operands]
            step = Step(b, node.operation.name, _indices(node.shape, sizes), node.dtype, operands, node.scalars)
            values[node] = node.operation.emit(step)

    # Stores come last, since an Input's id means its old value. For the same reason a result that is a mere view of
    # an overwritten Input is copied first.
    overwritten = {arrays[name].buffer for name in names}
    sources = [values[graph.results[name]] for name in names]
    sources = [core.computed(b, x, [x], lambda v: v, "Transpose") if x.buffer in overwritten else x for x in sources]
    for name, source in zip(names, sources, strict=True):
        core.copy(b, arrays[name], source, "Store")
    return b.finish()
