"""A model's inputs: their sizes, and the values of those that decide a shape."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from onnx import GraphProto, ValueInfoProto

from graphkiln_compiler.errors import ArgumentError, GraphError, Problem, UserError, invalid, unsupported
from graphkiln_compiler.frontends.onnx.tensors import dtype_of
from graphkiln_compiler.graph.graph import Graph
from graphkiln_compiler.graph.primitives.leaves import LARGEST_LITERAL, Input, Parameter
from graphkiln_compiler.graph.tensor import Tensor, in_order
from graphkiln_compiler.ir.index import index
from graphkiln_compiler.ir.types import I64, DType, Var, numpy_type
from graphkiln_compiler.onnx_files import unique
from graphkiln_compiler.options import Options

Dimension = int | str | None
_NAMELESS = ("", "?", "None", "-1", "*")  # what exporters write for a size that has nothing to do with any other


def text(name: str | bytes) -> str:
    if isinstance(name, bytes) or not name:
        raise invalid(f"the name {name[:80]!r} is empty or not UTF-8")
    return name


def read_inputs(
    main: GraphProto, weights: Iterable[str], options: Options, most_nodes: int
) -> tuple[Graph, dict[str, Tensor]]:
    """A graph that has just its inputs, and those by name, the built-in ones included."""
    initialized = {tensor.name for tensor in main.initializer}
    declared = {text(x.name): (n, x) for n, x in enumerate(main.input) if x.name not in initialized}
    for option, names in (("dims", options.dims), ("value", options.values)):
        if strangers := sorted(names.keys() - declared.keys()):
            raise ArgumentError(f"{option}.{strangers[0]}: the model has no such input. It has {', '.join(declared)}")
    kinds = {name: _kind(x, f"/graph/input/{n}", options) for name, (n, x) in declared.items()}
    taken = dict.fromkeys([*declared, *weights, *(x.name for x in main.output)], 1)
    symbols: dict[object, Var] = {}
    for name in (name for name in kinds if name not in options.values):
        for axis, size in enumerate(kinds[name][1]):
            if not isinstance(size, int) and size not in symbols:
                symbols[size or (name, axis)] = Var(I64, unique(size or f"{name}_{axis}", taken))
    graph, inputs = Graph(str(main.name) or "model", list(symbols.values()), 0, most_nodes), {}
    for name, (dtype, dimensions) in kinds.items():
        if name in options.values:
            inputs[name] = _built_in(graph, name, dtype, dimensions, options.values[name])
        else:
            shape = [n if isinstance(n, int) else index(symbols[n or (name, a)]) for a, n in enumerate(dimensions)]
            inputs[name] = graph.input(name, dtype, shape)
    return graph, inputs


def _kind(declared: ValueInfoProto, pointer: str, options: Options) -> tuple[DType, list[Dimension]]:
    name, tensor = declared.name, declared.type.tensor_type
    try:
        if (kind := declared.type.WhichOneof("value")) != "tensor_type":
            raise unsupported(
                f"its type is {(kind or 'missing').removesuffix('_type')}, but only tensors are supported"
            )
        if name in options.dims:
            sizes = [int(n) if n.isdecimal() and len(n) < 19 else n or None for n in options.dims[name]]
            return dtype_of(tensor.elem_type), sizes
        if not tensor.HasField("shape"):
            raise unsupported(f"the model does not state its rank. Declare its shape, as in dims.{name}=batch,3")
        return dtype_of(tensor.elem_type), [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else _size_name(d.dim_param)
            for d in tensor.shape.dim
        ]
    except GraphError as error:
        raise GraphError(error.code, [Problem(f"the input {name!r}: {error}", pointer)]) from None


def _size_name(name: str) -> str | None:
    return None if name in _NAMELESS else text(name)


def _built_in(graph: Graph, name: str, dtype: DType, dimensions: list[Dimension], elements: Sequence[str]) -> Tensor:
    words = [{"true": "1", "false": "0"}.get(word.strip().lower(), word) for word in elements if word]
    shape = [size if isinstance(size, int) else -1 for size in dimensions]
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        values = np.array(list(map(float if dtype.is_float else int, words)), numpy_type(dtype)).reshape(shape)
        if values.size <= LARGEST_LITERAL:
            return graph.literal(values, dtype)
    count = f"at most {LARGEST_LITERAL}" if -1 in shape or math.prod(shape) > LARGEST_LITERAL else math.prod(shape)
    raise ArgumentError(f"value.{name} must be {count} numbers of type {dtype}, with commas between them")


def ask_for_values(main: GraphProto, unknown: Sequence[Tensor], node: str) -> UserError:
    """The error for tensors that decide a shape, but that only a run could tell."""
    varying = [x for x in in_order(unknown) if x.op.varies]
    sources = [x for x in varying if isinstance(x.op, Input | Parameter)]
    if not varying:
        return unsupported(
            "a size or an axis follows from large weights, or from the inputs' sizes by more than integer arithmetic."
            " Declare fixed sizes, as in dims.NAME=1,3,224,224"
        )
    if not sources or not all(map(_could_be_built_in, sources)):
        names = ", ".join(repr(x.op.name) for x in sources if isinstance(x.op, Input))
        return unsupported(f"a size or an axis would depend on data{f' (that of {names})' * bool(names)}")
    wanted = {x.op.name for x in sources if isinstance(x.op, Input)}
    message = "the input {0!r} decides a shape in {1}, so it must be built in: give its elements as value.{0}"
    problems = [
        Problem(message.format(x.name, node), f"/graph/input/{n}") for n, x in enumerate(main.input) if x.name in wanted
    ]
    return UserError("invalid-arguments", problems)


def _could_be_built_in(x: Tensor) -> bool:
    count = x.size.constant
    return isinstance(x.op, Input) and (x.rank == 1 if count is None else count <= LARGEST_LITERAL)
