"""Shapes, constants and rearrangements."""

from itertools import accumulate
from typing import Any, Literal

import numpy as np

from graphkiln_compiler.errors import invalid, unsupported
from graphkiln_compiler.frontends.onnx.calls import known
from graphkiln_compiler.frontends.onnx.registry import Ints, Sizes, operator
from graphkiln_compiler.frontends.onnx.tensors import table
from graphkiln_compiler.graph.functions.elementwise import widened
from graphkiln_compiler.graph.functions.indexing import extend
from graphkiln_compiler.graph.graph import MAX_ELEMENTS, Graph
from graphkiln_compiler.graph.primitives import placing, views
from graphkiln_compiler.graph.primitives.leaves import as_size
from graphkiln_compiler.graph.primitives.pointwise import pointwise
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.index import ONE, ZERO, Index, product
from graphkiln_compiler.ir.types import F32, F64, I64


@operator("Constant")
def constant(
    *,
    graph: Graph,
    value: Tensor | None = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Tensor:
    lists = (value_int, np.int64), (value_ints, np.int64), (value_float, np.float32), (value_floats, np.float32)
    given = [table(graph, np.array(x, dtype)) for x, dtype in lists if x is not None] + ([value] if value else [])
    if len(given) != 1:
        raise invalid("it must have exactly one value")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, graph: Graph, value: Tensor | None = None) -> Tensor:
    return views.broadcast_to(views.reshape(value or graph.literal(0, F32), ()), graph.shape(shape))


@operator("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    graph, (first, last, step) = start.graph, (widened(views.reshape(x, ())) for x in (start, limit, delta))
    origin, end, stride = (x.item() for x in known(first, last, step))
    if not isinstance(stride, int | float) or not stride:
        raise unsupported("its step must be a constant other than 0")
    if start.dtype.is_float:
        count = as_size(known(pointwise("ceil", (last - first).cast(F64) / stride).cast(I64))[0].item())
    else:
        count = graph.sizes.ceil_divide((as_size(end) - as_size(origin)) * (1 if stride > 0 else -1), abs(int(stride)))
    steps = graph.iota(graph.sizes.maximum(count, 0)).cast(first.dtype)
    return (steps if (origin, stride) == (0, 1) else steps * step + first).cast(start.dtype)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.graph.literal(x.shape[start:end])


operator("Size")(lambda x: x.graph.literal(x.size))
operator("Concat")(lambda *parts, axis: placing.concatenate(parts, axis))


@operator("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    """A size that is computed from others and happens to be 0 means 0, as it did in the exporter's program."""
    rules, sizes = x.graph.sizes, list[Index | None]()
    for axis, given in enumerate(shape):
        sizes.append(None if given == -ONE else x.shape[axis] if given == ZERO and not allowzero else given)
        if given.vars and -ONE in shape and not allowzero and axis < x.rank and given != x.shape[axis]:
            # Beside a -1, ONNX's reading of such a 0 gives a result too, and it is another.
            rules.require_at_most(
                rules.minimum(x.shape[axis], 1),
                given,
                "a computed size may not be 0 here, where ONNX would copy the input's size",
            )
    return views.reshape(x, sizes)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    cut = axis if axis == x.rank else views.axis_of(axis, x.rank)
    return views.reshape(x, [product(x.shape[:cut]), product(x.shape[cut:])])


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if size == ONE]
        for size in (size for size in x.shape if size.constant is None):
            x.graph.sizes.require_at_most(
                1,
                (size - 1) * (size - 1),
                "with no axes, a size of 1 would change the rank, so fix such a size with dims.NAME",
            )
    return views.squeeze(x, axes)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return views.unsqueeze(x, axes)


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return views.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return views.broadcast_to(x, views.broadcast_shapes(x.graph, x.shape, x.graph.shape(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = views.unsqueeze(x, range(0, 2 * x.rank, 2))
    copies = views.broadcast_to(spread, x.graph.shape([size for pair in pairs for size in pair]))
    return views.reshape(copies, [count * size for count, size in pairs])


@operator("Slice")
def slice_(x: Tensor, starts: Sizes, ends: Sizes, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    axes = views.axes_of(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        if step < 0 and start != -ONE:  # unlike Python, ONNX moves a start that lies ahead of the axis onto it
            is_ahead = (start.constant or 0) < -MAX_ELEMENTS
            start = ZERO if is_ahead else x.graph.sizes.maximum(start, -x.shape[axis])
        x = views.sliced(x, axis, start, end, step)
    return x


@operator("Split")
def split(x: Tensor, split: Sizes | None = None, *, axis: int, outputs: int, num_outputs: int = 0) -> list[Tensor]:
    rules, size = x.graph.sizes, x.shape[views.axis_of(axis, x.rank)]
    if not split:
        each = rules.ceil_divide(size, outputs)
        split = [*[each] * (outputs - 1), size - each * (outputs - 1) if num_outputs else each]
    if len(split) != outputs or num_outputs not in (0, outputs):
        raise invalid(f"it has {outputs} outputs for {num_outputs or len(split)} parts")
    rules.same(sum(split, ZERO), size, "the parts must fill the axis")
    return [
        views.narrow(x, axis, start, count) for start, count in zip(accumulate([ZERO, *split]), split, strict=False)
    ]


@operator("Pad")
def pad(
    x: Tensor,
    pads: Sizes,
    value: Tensor | float = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    axes = views.axes_of(range(x.rank) if axes is None else axes, x.rank)
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    widths = [given.get(axis, (ZERO, ZERO)) for axis in range(x.rank)]
    if mode != "constant":
        return extend(x, widths, mode)
    fill = value if not isinstance(value, Tensor) else 0 if value.size == ZERO else views.reshape(value, ())
    return placing.pad(x, widths, fill)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (count, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = x.graph.sizes.floor_divide(channels, blocksize**2)
    split = views.reshape(x, (count, *((*block, depth) if mode == "DCR" else (depth, *block)), height, width))
    moved = views.transpose(split, [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3])
    return views.reshape(moved, (count, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    count, channels, *sizes = x.shape
    height, width = (x.graph.sizes.floor_divide(size, blocksize) for size in sizes)
    split = views.reshape(x, (count, channels, height, blocksize, width, blocksize))
    moved = views.transpose(split, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return views.reshape(moved, (count, channels * blocksize**2, height, width))
