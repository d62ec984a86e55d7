"""Every way to look at a tensor without moving its elements. All are one primitive, so views of views cancel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.primitive import Array, Measure, Position, Primitive, Shape
from graphkiln_compiler.graph.sizes import describe, typical
from graphkiln_compiler.ir.expressions import Expr
from graphkiln_compiler.ir.index import ONE, ZERO, Index, IndexLike, index, product
from graphkiln_compiler.tensor.view import dense_strides, restrided

if TYPE_CHECKING:
    from graphkiln_compiler.graph.graph import Graph
    from graphkiln_compiler.graph.lowering import Lowering
    from graphkiln_compiler.graph.tensor import Tensor


@dataclass(frozen=True)
class Strided(Primitive):
    """Element `at` is element `offset + at * strides` of its operand, which is never a view itself."""

    strides: Shape
    offset: Index
    is_free = True

    def positions(self, shape: Shape, measure: Measure) -> Array:
        grids = np.indices([measure(size) for size in shape], np.int64, sparse=True)
        steps = (grid * measure(stride) for grid, stride in zip(grids, self.strides, strict=True))
        flat = np.asarray(sum(steps, measure(self.offset)))
        if flat.size and flat.min() < 0:
            raise IndexError
        return flat

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        flat = self.positions(node.shape, measure)
        return operands[0].reshape(-1)[flat.reshape(-1)].reshape(flat.shape)


@dataclass(frozen=True)
class Copy(Primitive):
    """Makes a view dense."""

    is_elementwise = True

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        return operands[0]

    def element(self, lowering: Lowering, node: Tensor, at: Position) -> Expr:
        return lowering.element(node.operands[0], at)

    def nest_of(self, operand: int) -> int | None:
        return 0


def base_of(x: Tensor) -> Tensor:
    return x.operands[0] if isinstance(x.op, Strided) else x


def layout_of(x: Tensor) -> Strided:
    return x.op if isinstance(x.op, Strided) else Strided(_without_units(x.shape, dense_strides(x.shape)), ZERO)


def _without_units(shape: Sequence[Index], strides: Sequence[Index]) -> Shape:
    return tuple([ZERO if size == ONE else stride for size, stride in zip(shape, strides, strict=True)])


def view(x: Tensor, shape: Sequence[Index], strides: Sequence[Index], offset: Index) -> Tensor:
    """Another view of the memory under `x`. The caller sees to it that it stays inside."""
    base, layout = base_of(x), Strided(_without_units(shape, strides), offset)
    if tuple(shape) == base.shape and layout == layout_of(base):
        return base
    return x.graph.make(layout, [base], x.dtype, tuple(shape))


def contiguous(x: Tensor) -> Tensor:
    """`x`, with its elements side by side in C order."""
    is_dense = layout_of(x).strides == _without_units(x.shape, dense_strides(x.shape))
    return x if is_dense else x.graph.make(Copy(), [x], x.dtype, x.shape)


def axis_of(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    if not -rank <= axis < rank:
        raise invalid(f"axis {axis} is outside a shape of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise invalid(f"the axes {found} name one axis twice")
    return found


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order, layout = axes_of(order, x.rank), layout_of(x)
    if len(order) != x.rank:
        raise invalid(f"the order {order} does not name each axis of a shape of rank {x.rank}")
    return view(x, [x.shape[axis] for axis in order], [layout.strides[axis] for axis in order], layout.offset)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return transpose(x, order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reshaped_in_place(x: Tensor, shape: Shape) -> Tensor | None:
    """None if no strides give that shape. The two must have as many elements."""
    layout = layout_of(x)
    strides = restrided(x.shape, layout.strides, shape)
    return None if strides is None else view(x, shape, strides, layout.offset)


def is_whole(x: Tensor) -> bool:
    """Whether it has the elements of the tensor under it, in their order."""
    base = base_of(x)
    return x is base or (x.size == base.size and reshaped_in_place(x, base.shape) is base)


def reshape(x: Tensor, sizes: Sequence[IndexLike | None]) -> Tensor:
    """One size may be None, which stands for what the others leave."""
    rules, stated = x.graph.sizes, [size for size in sizes if size is not None]
    if len(sizes) > len(stated) + 1:
        raise invalid("a reshape may leave only one size open")
    rest = rules.floor_divide(x.size, product(x.graph.shape(stated))) if len(stated) < len(sizes) else ONE
    shape = x.graph.shape([rest if size is None else size for size in sizes])
    if x.size != product(shape):
        rules.same(x.size, product(shape), f"({describe(*x.shape)}) is reshaped to ({describe(*shape)})")
    return reshaped_in_place(x, shape) or view(
        dense := contiguous(x), shape, dense_strides(shape), layout_of(dense).offset
    )


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Inserts axes of size 1, at these positions of the result."""
    layout = layout_of(x)
    shape, strides = list(x.shape), list(layout.strides)
    for axis in sorted(axes_of(axes, x.rank + len(axes))):
        shape.insert(axis, ONE)
        strides.insert(axis, ZERO)
    return view(x, shape, strides, layout.offset)


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes, layout = axes_of(axes, x.rank), layout_of(x)
    for axis in axes:
        x.graph.sizes.same(x.shape[axis], ONE, f"axis {axis} is squeezed out")
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return view(x, [x.shape[axis] for axis in kept], [layout.strides[axis] for axis in kept], layout.offset)


def broadcast_shapes(graph: Graph, *shapes: Shape) -> Shape:
    """Only a size that is 1 in every run stretches. All others must be equal."""
    rules = graph.sizes
    result, *others = sorted(shapes, key=len, reverse=True)
    for shape in others:
        if shape and shape != result:
            reason = f"({describe(*result)}) and ({describe(*shape)}) must broadcast, and only a fixed 1 stretches"
            pairs = zip(result, (*[ONE] * (len(result) - len(shape)), *shape), strict=True)
            result = tuple([b if a == ONE else a if b == ONE else rules.same(a, b, reason) for a, b in pairs])
    return result


def broadcast(*operands: Tensor) -> list[Tensor]:
    shape = broadcast_shapes(operands[0].graph, *(x.shape for x in operands))
    return [broadcast_to(x, shape) for x in operands]


def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if x.rank > len(shape):
        raise invalid(f"({describe(*x.shape)}) does not broadcast to ({describe(*shape)})")
    extra, layout = len(shape) - x.rank, layout_of(x)
    for own, wanted in zip(x.shape, shape[extra:], strict=True):
        if own not in (ONE, wanted):
            x.graph.sizes.same(own, wanted, f"({describe(*x.shape)}) is broadcast to ({describe(*shape)})")
    return view(x, shape, (*[ZERO] * extra, *layout.strides), layout.offset)


def narrow(x: Tensor, axis: int, start: IndexLike, count: IndexLike, step: int = 1) -> Tensor:
    """`count` elements from `start` on, which must all exist."""
    axis, rules, (size,) = axis_of(axis, x.rank), x.graph.sizes, x.graph.shape([count])
    if size != ZERO:
        low, high = (index(start), index(start) + (size - 1) * step)[:: 1 if step > 0 else -1]
        for slack in (low, x.shape[axis] - 1 - high):
            if not rules.holds(slack):
                rules.require_at_most(0, slack * rules.minimum(size, 1), f"a slice must stay inside axis {axis}")
    return _stepped(x, axis, index(start), size, step)


def _stepped(x: Tensor, axis: int, start: Index, count: Index, step: int) -> Tensor:
    layout = layout_of(x)
    shape, strides = list(x.shape), list(layout.strides)
    shape[axis], strides[axis] = count, strides[axis] * (step if count != ZERO else 0)
    return view(x, shape, strides, layout.offset + start * layout.strides[axis])


def sliced(x: Tensor, axis: int, start: IndexLike | None, stop: IndexLike | None, step: int = 1) -> Tensor:
    """As in Python: a negative end counts from the back, and ends beyond the axis are moved onto it."""
    axis, rules = axis_of(axis, x.rank), x.graph.sizes
    if not step:
        raise invalid("a slice's step may not be 0")
    size, step = x.shape[axis], max(-(1 << 62), min(step, 1 << 62))
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)

    def end(given: IndexLike | None, default: Index) -> Index:
        if given is None:
            return default
        value = index(given)
        if abs(value.constant or 0) >= 1 << 60:  # no axis is this long
            return high if (value.constant or 0) > 0 else low
        return rules.minimum(rules.maximum(value + size * rules.indicator(-value - 1), low), high)

    first, last = end(start, low if step > 0 else high), end(stop, high if step > 0 else low)
    count = rules.ceil_divide(rules.maximum(last - first if step > 0 else first - last, 0), abs(step))
    return _stepped(x, axis, first, count, step)


def flip(x: Tensor, axis: int) -> Tensor:
    return sliced(x, axis, None, None, -1)


def diagonal(x: Tensor, first: int, second: int) -> Tensor:
    """The diagonal takes the place of axis `first`, and `second` goes."""
    (first, second), layout = axes_of([first, second], x.rank), layout_of(x)
    shape, strides = list(x.shape), list(layout.strides)
    shape[first], strides[first] = x.graph.sizes.minimum(shape[first], shape[second]), strides[first] + strides[second]
    del shape[second], strides[second]
    return view(x, shape, strides, layout.offset)


def window_count(graph: Graph, length: Index, size: IndexLike, step: int, dilation: int) -> Index:
    if not (0 < step < 1 << 31 and 0 < dilation < 1 << 31):
        raise invalid(f"a window has the stride {step} and the dilation {dilation}, but both must be 1 to 2**31 - 1")
    graph.sizes.require_at_most(1, size, "a window may not be empty")
    reach = (index(size) - 1) * dilation + 1
    graph.sizes.require_at_most(reach, length, "a window must fit in its padded axis")
    return graph.sizes.floor_divide(length - reach + step, step)


def windows(x: Tensor, axis: int, size: IndexLike, step: int = 1, dilation: int = 1) -> Tensor:
    """Slides a window along `axis`, which then counts its positions. A new last axis runs through the window."""
    axis, layout = axis_of(axis, x.rank), layout_of(x)
    shape, strides = [*x.shape, index(size)], [*layout.strides, layout.strides[axis] * dilation]
    shape[axis], strides[axis] = window_count(x.graph, shape[axis], size, step, dilation), strides[axis] * step
    return view(x, shape, strides, layout.offset)


def memory_order(x: Tensor) -> list[int]:
    """The axes from the slowest to the fastest. Those along which nothing moves stay where they are."""
    strides = [abs(typical(stride)) for stride in layout_of(x).strides] if isinstance(x.op, Strided) else []
    moving = iter(sorted((axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -strides[axis]))
    return [next(moving) if strides and strides[axis] else axis for axis in range(x.rank)]


def in_memory_order(x: Tensor, build: Callable[[list[int]], Tensor]) -> Tensor:
    """Has `build` work on operands that are transposed to the order of `x` in memory, and turns its result back.

    Results thus keep the layout of their operands, as under NumPy's order "K". That is all it takes for a chain of
    convolutions to stay channels-last.
    """
    order = memory_order(x)
    return transpose(build(order), inverse(order))
