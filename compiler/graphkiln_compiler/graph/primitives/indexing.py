"""Reads and writes at positions that come from data. Each is checked against its own axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.lowering import Lowering
from graphkiln_compiler.graph.primitive import Array, Measure, Position, Primitive, Shape, Unfoldable
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.primitives.leaves import Input, Weight
from graphkiln_compiler.graph.primitives.reductions import UFUNCS, check_combiner
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.expressions import Expr
from graphkiln_compiler.ir.statements import Check
from graphkiln_compiler.ir.types import F32
from graphkiln_compiler.tensor.view import View


@dataclass(frozen=True)
class _Indexed(Primitive):
    """Its first operand is the table, and its last ones are the indices."""

    axes: tuple[int | None, ...]  # for each of the table's: the loop that runs along it, or None if an index picks

    def _indices(self, operands: Sequence[Any]) -> Sequence[Any]:
        return operands[len(operands) - self.axes.count(None) :]

    def _picks(self, operands: Sequence[Array], shape: Sequence[int]) -> tuple[Array, ...]:
        indices, grids = iter(self._indices(operands)), np.indices(shape, np.int64)
        picks = tuple(next(indices) if axis is None else grids[axis] for axis in self.axes)
        if any(pick.dtype == object for pick in picks):
            raise Unfoldable
        if any(
            pick.size and not 0 <= pick.min() <= pick.max() < n
            for pick, n in zip(picks, operands[0].shape, strict=True)
        ):
            raise IndexError
        return tuple(pick.astype(np.int64).reshape(-1) for pick in picks)

    def _position(self, lowering: Lowering, node: Tensor, at: Position) -> Position:
        table, indices, position = node.operands[0], iter(self._indices(node.operands)), []
        for size, axis in zip(table.shape, self.axes, strict=True):
            position.append(lowering.b.index(lowering.element(next(indices), at)) if axis is None else at[axis])
            if axis is None:
                lowering.b.add(Check(position[-1], size, _origin(table)))
        return tuple(position)


def _origin(table: Tensor) -> str | None:
    """The argument for a fault to name."""
    while table.operands and (table.op.is_free or table.op.is_elementwise):
        table = table.operands[0]
    return table.op.name if isinstance(table.op, Input | Weight) else None


@dataclass(frozen=True)
class Gather(_Indexed):
    is_elementwise = True

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        shape = [measure(size) for size in node.shape]
        return operands[0][self._picks(operands, shape)].reshape(shape)

    def element(self, lowering: Lowering, node: Tensor, at: Position) -> Expr:
        return lowering.view(node.operands[0])[self._position(lowering, node, at)]

    def nest_of(self, operand: int) -> int | None:
        return 0 if operand else None


@dataclass(frozen=True)
class Scatter(_Indexed):
    """Its second operand holds the updates, which are made in C order."""

    combine: str | None

    def reference(self, node: Tensor, operands: Sequence[Array], measure: Measure) -> Array:
        if self.combine and any(x.dtype == object for x in operands):
            raise Unfoldable
        out, picks = operands[0].astype(np.result_type(*operands[:2])), self._picks(operands, operands[1].shape)
        for *at, value in zip(*picks, operands[1].reshape(-1), strict=True):
            out[*at] = UFUNCS[self.combine](out[*at], value) if self.combine else value
        return out

    def write(self, lowering: Lowering, node: Tensor) -> View:
        out = lowering.memory(node)
        lowering.fill(out, partial(lowering.element, node.operands[0]), node.label)
        self.update(lowering, node, out)
        return out

    def update(self, lowering: Lowering, node: Tensor, out: View) -> None:
        """`out` holds the table."""
        updates = node.operands[1]
        with lowering.loops(updates.shape, node.label) as at:
            lowering.b.store(out[self._position(lowering, node, at)], lowering.element(updates, at), self.combine)

    def nest_of(self, operand: int) -> int | None:
        """Updates that are combined go one by one, so their indices are computed ahead, as vectors."""
        return None if operand > 1 and self.combine else min(operand, 1)


def gather(table: Tensor, position: Sequence[Tensor | int], shape: Shape) -> Tensor:
    """`result[at] = table[position]`.

    For each axis of the table, `position` has an integer tensor that broadcasts to `shape`, or the number of the
    result's axis whose coordinate to use. A negative index is out of bounds.
    """
    axes, indices = _checked(table, position, shape)
    return table.graph.make(Gather(axes), [table, *indices], table.dtype, shape)


def scatter(table: Tensor, position: Sequence[Tensor | int], updates: Tensor, combine: str | None = None) -> Tensor:
    """A copy of `table` after `table[position] = updates[at]`, with `position` as for `gather`."""
    if updates.dtype is not table.dtype:
        raise invalid(f"the updates are {updates.dtype}, but the tensor is {table.dtype}")
    if combine and table.dtype.is_half:
        return scatter(table.cast(F32), position, updates.cast(F32), combine).cast(table.dtype)
    if combine:
        check_combiner(combine, table.dtype)
    axes, indices = _checked(table, position, updates.shape)
    return table.graph.make(Scatter(axes, combine), [table, updates, *indices], table.dtype, table.shape)


def _checked(
    table: Tensor, position: Sequence[Tensor | int], shape: Shape
) -> tuple[tuple[int | None, ...], list[Tensor]]:
    if len(position) != table.rank or not position:
        raise invalid(f"a tensor of rank {table.rank} is indexed along {len(position)} axes")
    for axis, (size, part) in enumerate(zip(table.shape, position, strict=True)):
        if isinstance(part, int):
            table.graph.sizes.require_at_most(
                shape[part], size, f"the indices may not be longer than the data on axis {axis}"
            )
        elif not part.dtype.is_integer:
            raise invalid(f"the indices are {part.dtype}, but must be integers")
    indices = [views.broadcast_to(part, shape) for part in position if isinstance(part, Tensor)]
    return tuple(part % len(shape) if isinstance(part, int) else None for part in position), indices
