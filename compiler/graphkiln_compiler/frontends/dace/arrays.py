"""Memory with a shape. A complex argument has its parts side by side; a temporary has a buffer for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphkiln_compiler.frontends.dace.numbers import Numbers, Value, packed
from graphkiln_compiler.frontends.dace.types import Type
from graphkiln_compiler.frontends.sdfg.problems import Invalid, quote
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load
from graphkiln_compiler.ir.index import ONE, ZERO, Index, product
from graphkiln_compiler.ir.types import Buffer
from graphkiln_compiler.tensor.view import View, dense_strides, restrided

Shape = tuple[Index, ...]


@dataclass(frozen=True)
class Array:
    type: Type
    buffers: tuple[Buffer, ...]  # one for all parts, or one for each
    shape: Shape
    strides: Shape
    offset: Index = ZERO

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def parts(self) -> list[View]:
        count = len(self.type.parts)
        if len(self.buffers) == count:
            return [View(buffer, self.shape, self.strides, self.offset) for buffer in self.buffers]
        strides = tuple(stride * count for stride in self.strides)
        return [View(self.buffers[0], self.shape, strides, self.offset * count + part) for part in range(count)]

    def places(self, at: Sequence[Index] | None = None) -> list[Load]:
        """Of one element; by default the first."""
        return [part.start if at is None else part[at] for part in self.parts]

    def load(self, m: Numbers, at: Sequence[Index] | None = None) -> Value:
        return packed(self.type, [m.let(place) for place in self.places(at)])

    def store(self, m: Numbers, at: Sequence[Index] | None, value: Value, combine: str | None = None) -> None:
        for place, part in zip(self.places(at), m.parts(value, self.type), strict=True):
            m.b.store(place, part, combine)

    def axes(self, chosen: Sequence[int]) -> Array:
        return replace(self, shape=tuple(self.shape[a] for a in chosen), strides=tuple(self.strides[a] for a in chosen))

    @property
    def squeezed(self) -> Array:
        return self.axes([axis for axis, size in enumerate(self.shape) if size != ONE])

    @property
    def transposed(self) -> Array:
        """On its last two axes."""
        rank = len(self.shape)
        return self.axes([*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else self

    def cut(self, axis: int, start: Index, size: Index) -> Array:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def broadcast(self, shape: Sequence[Index]) -> Array:
        kept = (ZERO if size == ONE else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[ZERO] * (len(shape) - len(self.shape)), *kept))

    def reshaped(self, shape: Sequence[Index]) -> Array | None:
        """The same elements in the same order, if strides can walk them."""
        own = self.squeezed
        if own.shape == tuple(size for size in shape if size != ONE):
            steps = iter(own.strides)
            return replace(self, shape=tuple(shape), strides=tuple(ONE if n == ONE else next(steps) for n in shape))
        strides = restrided(self.shape, self.strides, shape)
        return None if strides is None else replace(self, shape=tuple(shape), strides=strides)

    def element(self, name: str, at: Sequence[Index]) -> Array:
        """Axes of size 1 may be left out."""
        x = self if len(at) == len(self.shape) else self.squeezed if self.size != ONE else self.axes([0])
        if len(at) != len(x.shape):
            raise Invalid(f"{quote(name)} has {len(x.shape)} axes, and {len(at)} indices")
        offset = sum((position * stride for position, stride in zip(at, x.strides, strict=True)), x.offset)
        return Array(self.type, self.buffers, (), (), offset)

    def overlaps(self, other: Array) -> bool:
        return not set(self.buffers).isdisjoint(other.buffers)


def span(shape: Shape, strides: Shape) -> Index:
    """The elements from the first to the last."""
    if strides == dense_strides(shape):
        return product(shape)
    return sum(((size - 1) * stride for size, stride in zip(shape, strides, strict=True)), ONE)


def allocate(b: Builder, kind: Type, shape: Sequence[Index], strides: Shape | None = None) -> Array:
    strides = strides or dense_strides(shape)
    return Array(kind, tuple(b.alloc(part, span(tuple(shape), strides)) for part in kind.parts), tuple(shape), strides)


def fill(m: Numbers, out: Array, value: Callable[[Shape], Value], label: str = "Copy", space: str = "") -> Array:
    with m.b.loops(out.shape, label, space) as at:
        out.store(m, at, value(at))
    return out


def copied(m: Numbers, x: Array, kind: Type | None = None) -> Array:
    return fill(m, allocate(m.b, kind or x.type, x.shape), lambda at: x.load(m, at))


def in_shape(m: Numbers, x: Array, shape: Sequence[Index]) -> Array:
    """For reading only: it may be a copy."""
    found = x.reshaped(shape) or copied(m, x).reshaped(shape)
    assert found
    return found
