"""Builds a tensor from pieces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.lowering import Lowering
from graphkiln_compiler.graph.primitive import Array, Measure, Primitive, Shape
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.tensor import Operand, Tensor
from graphkiln_compiler.ir.index import ZERO, Index, IndexLike, index
from graphkiln_compiler.tensor.view import View, dense_strides


@dataclass(frozen=True)
class Place(Primitive):
    """Writes each operand in turn to a window on the result. Together they cover it."""

    windows: tuple[tuple[Shape, Index], ...]  # strides and offset

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        out = np.empty(measure(node.size), np.result_type(*operands))
        for x, values, window in zip(node.operands, operands, self.windows, strict=True):
            out[views.Strided(*window).positions(x.shape, measure).reshape(-1)] = values.reshape(-1)
        return out.reshape([measure(size) for size in node.shape])

    def write(self, lowering: Lowering, node: Tensor) -> View:
        out = lowering.memory(node)
        for x, (strides, offset) in zip(node.operands, self.windows, strict=True):
            window = View(out.buffer, x.shape, strides, out.offset + offset)
            with lowering.loops(x.shape, node.label, space="apart") as at:
                lowering.b.store(window[at], lowering.element(x, at))
        return out

    def nest_of(self, operand: int) -> int | None:
        return operand


def _assemble(shape: Shape, pieces: Sequence[tuple[Tensor, Sequence[Index]]], steps: Sequence[int] = ()) -> Tensor:
    """Each piece comes with the position of its first element. `steps` spread out the last one."""
    strides, first = dense_strides(shape), pieces[0][0]
    windows = [
        (strides, sum((at * step for at, step in zip(corner, strides, strict=True)), ZERO)) for _, corner in pieces
    ]
    if steps:
        windows[-1] = tuple(stride * step for stride, step in zip(strides, steps, strict=True)), windows[-1][1]
    kept = [number for number, (x, _) in enumerate(pieces) if x.size != ZERO] or [0]
    if len(kept) == 1 and pieces[kept[0]][0].shape == shape:
        return pieces[kept[0]][0]
    place = Place(tuple(windows[number] for number in kept))
    return first.graph.make(place, [pieces[number][0] for number in kept], first.dtype, shape)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    if not parts or any(x.rank != parts[0].rank or x.dtype is not parts[0].dtype for x in parts):
        raise invalid("the parts to join must have one rank and one type")
    axis, shape = views.axis_of(axis, parts[0].rank), list(parts[0].shape)
    for x in parts[1:]:
        for other in (other for other in range(x.rank) if other != axis):
            shape[other] = x.graph.sizes.same(
                shape[other], x.shape[other], f"parts that are joined along axis {axis} must match on axis {other}"
            )
    shape[axis] = sum((x.shape[axis] for x in parts), ZERO)

    def build(order: list[int]) -> Tensor:
        pieces, start = [], ZERO
        for x in parts:
            fitted = views.broadcast_to(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
            pieces.append((views.transpose(fitted, order), [start if other == axis else ZERO for other in order]))
            start += x.shape[axis]
        return _assemble(tuple(shape[other] for other in order), pieces)

    return views.in_memory_order(parts[0], build)


def pad(
    x: Tensor, widths: Sequence[tuple[IndexLike, IndexLike]], fill: Operand = 0, steps: Sequence[int] = ()
) -> Tensor:
    """Adds `fill` before and after each axis; a negative width crops. `steps` set the elements that far apart."""
    graph, rules = x.graph, x.graph.sizes
    value = fill if isinstance(fill, Tensor) else graph.literal(fill, x.dtype)
    if len(widths) != x.rank or value.dtype is not x.dtype or value.shape or min(steps, default=1) < 1:
        raise invalid(f"padding takes two widths for each of the {x.rank} axes, and a scalar of {x.dtype}")
    added = [(rules.maximum(before, 0), rules.maximum(after, 0)) for before, after in widths]

    def build(order: list[int]) -> Tensor:
        spread = [steps[axis] for axis in order] if set(steps) - {1} else []
        return _surrounded(views.transpose(x, order), [added[axis] for axis in order], value, spread)

    padded = views.in_memory_order(x, build)
    for axis, ((before, after), (low, high)) in enumerate(zip(widths, added, strict=True)):
        if (index(before), index(after)) != (low, high):
            padded = views.narrow(padded, axis, low - before, padded.shape[axis] - low - high + before + after)
    return padded


def _surrounded(x: Tensor, widths: list[tuple[Index, Index]], fill: Tensor, steps: list[int]) -> Tensor:
    spans = [x.graph.sizes.maximum((n - 1) * step + 1, 0) for n, step in zip(x.shape, steps, strict=False)] or x.shape
    shape = tuple(low + span + high for span, (low, high) in zip(spans, widths, strict=True))
    corner = [low for low, _ in widths]
    if steps:
        return _assemble(shape, [(views.broadcast_to(fill, shape), [ZERO] * x.rank), (x, corner)], steps)
    pieces = [(x, corner)]
    for axis, (low, high) in enumerate(widths):
        for start, width in ((ZERO, low), (low + x.shape[axis], high)):
            border = views.broadcast_to(fill, (*x.shape[:axis], width, *shape[axis + 1 :]))
            pieces.append((border, [*corner[:axis], start, *[ZERO] * (x.rank - axis - 1)]))
    return _assemble(shape, pieces)
