"""Picking elements by index, as NumPy does: a negative one counts from the back."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.functions.elementwise import clip, equal, floor_mod, minimum
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.primitives.indexing import gather, scatter
from graphkiln_compiler.graph.primitives.leaves import Iota
from graphkiln_compiler.graph.primitives.placing import pad
from graphkiln_compiler.graph.primitives.pointwise import pointwise, uniform_value, where
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.index import Index, IndexLike
from graphkiln_compiler.ir.types import F64, I64, U64

Border: TypeAlias = Literal["edge", "wrap", "reflect", "symmetric"]  # how an axis goes on, named as in NumPy


def wrapped(indices: Tensor, size: Index) -> Tensor:
    """One that is too far below 0 stays as it is, for the fault to show."""
    if indices.dtype.kind != "int" or isinstance(views.base_of(indices).op, Iota):
        return indices
    indices = indices.cast(I64)
    return where((indices < 0) & (indices >= -size), indices + size, indices)


def pick(x: Tensor, axis: int, position: int) -> Tensor:
    """`x` at one position of an axis, which goes."""
    size = x.shape[views.axis_of(axis, x.rank)]
    x.graph.sizes.require_at_most(
        max(position + 1, -position), size, f"axis {axis} must be long enough for the index {position}"
    )
    return views.squeeze(views.narrow(x, axis, position if position >= 0 else size + position, 1), [axis])


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The axes of `indices` take the place of `axis`."""
    axis = views.axis_of(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.size.constant == 1 and (only := uniform_value(indices)) is not None:
        return views.reshape(pick(x, axis, int(only)), shape)
    after = range(axis + indices.rank, len(shape))
    picks = views.unsqueeze(wrapped(indices, x.shape[axis]), range(indices.rank, indices.rank + len(after)))
    return gather(x, [*range(axis), picks, *after], shape)


def along(x: Tensor, indices: Tensor, axis: int) -> list[Tensor | int]:
    """The position in `x` that takes `axis` from `indices`, and all other axes as they come."""
    axis = views.axis_of(axis, x.rank)
    if indices.rank != x.rank:
        raise invalid(f"the indices have rank {indices.rank}, but the data has rank {x.rank}")
    return [wrapped(indices, x.shape[axis]) if other == axis else other for other in range(x.rank)]


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return gather(x, along(x, indices, axis), indices.shape)


def spread(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Its elements, lying along one axis of a tensor of that rank."""
    return views.reshape(vector, [vector.size, *[1] * (rank - 1 - views.axis_of(axis, rank))])


def coordinates(x: Tensor, axis: int) -> Tensor:
    """Each element's position along an axis, ready to be broadcast."""
    return spread(x.graph.iota(x.shape[views.axis_of(axis, x.rank)]), axis, x.rank)


def take_grid(x: Tensor, picks: Mapping[int, Tensor]) -> Tensor:
    """Takes a vector of positions, none negative, from each of some axes. The layout in memory is kept."""

    def build(order: list[int]) -> Tensor:
        position = [spread(picks[axis], n, x.rank) if axis in picks else n for n, axis in enumerate(order)]
        shape = tuple(picks[axis].size if axis in picks else x.shape[axis] for axis in order)
        return gather(views.transpose(x, order), position, shape)

    return views.in_memory_order(x, build) if picks else x


def folded(positions: Tensor, size: Index, border: Border) -> Tensor:
    """Brings positions from beyond an axis onto it."""
    if border == "edge":
        return clip(positions, 0, size - 1)
    period = size if border == "wrap" else 2 * size - 2 * (border == "reflect")
    phase = floor_mod(positions, positions.graph.literal(positions.graph.sizes.maximum(period, 1)))
    return phase if border == "wrap" else minimum(phase, -phase + period - int(border == "symmetric"))


def extend(x: Tensor, widths: Sequence[tuple[IndexLike, IndexLike]], border: Border) -> Tensor:
    """Pads `x` with its own elements. Negative widths crop it first."""
    rules, picks = x.graph.sizes, {}
    x = pad(x, [(rules.minimum(before, 0), rules.minimum(after, 0)) for before, after in widths])
    for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
        before, after = (rules.maximum(width, 0) for width in pair)
        if before.terms or after.terms:
            picks[axis] = folded(x.graph.iota(before + size + after) - before, size, border)
    return take_grid(x, picks)


def one_hot(indices: Tensor, depth: Index, axis: int) -> Tensor:
    """A new axis, true at each index. One that is out of range marks nothing."""
    indices = views.unsqueeze(wrapped(indices.cast(I64), depth), [axis])
    return equal(indices, spread(indices.graph.iota(depth), axis, indices.rank))


def scatter_mean(table: Tensor, position: Sequence[Tensor | int], updates: Tensor) -> Tensor:
    """Each element is averaged with its updates. Integers are rounded down."""
    graph, wide = table.graph, F64 if table.dtype.is_float else I64 if table.dtype.kind == "int" else U64
    counts = scatter(graph.full(table.shape, 1, wide), position, graph.full(updates.shape, 1, wide), "add")
    values = updates.cast(wide)
    if wide is F64:
        return (scatter(table.cast(wide), position, values, "add") / counts).cast(table.dtype)
    # The sum itself could overflow, so quotients and remainders are added up apart.
    start, shares = table.cast(wide), gather(counts, position, updates.shape)
    wholes = scatter(start / counts, position, values / shares, "add")
    rests = scatter(pointwise("rem", start, counts), position, pointwise("rem", values, shares), "add")
    return (wholes + (rests - floor_mod(rests, counts)) / counts).cast(table.dtype)


def at_turn(x: Tensor, turn: Tensor) -> Tensor:
    """`x[turn]`, for the turn of a loop."""
    return gather(x, [turn, *range(x.rank - 1)], x.shape[1:])
