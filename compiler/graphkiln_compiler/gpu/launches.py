"""One launch: a nest of cubes, their shared memory, a nest of units, and what each unit runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.index import Index, IndexLike, div, index, product
from graphkiln_compiler.ir.rewrite import blocks, perfect_nest
from graphkiln_compiler.ir.statements import Alloc, Block, For, Let, Statement
from graphkiln_compiler.ir.types import Var

Axis: TypeAlias = tuple[Var, Index]  # a loop's variable and count

UNITS = 256  # in a cube, where nothing speaks for another number
SHARED_BYTES = 48 << 10  # the most that a kernel can declare


@dataclass(frozen=True)
class Launch:
    cubes: tuple[Axis, ...]  # outermost first
    shared: tuple[Alloc, ...]
    units: tuple[Axis, ...]
    body: Block
    temporaries: tuple[Alloc, ...] = ()  # in global memory, for this launch alone

    @property
    def size(self) -> int:
        return prod(count.constant or 0 for _, count in self.units)

    @property
    def shared_bytes(self) -> int:
        return sum(shared_bytes(s) for s in self.shared)

    def statements(self, label: str = "") -> Block:
        body = self.body
        for var, count in reversed(self.units):
            body = (For(var, count, body, label, space="units"),)
        body = (*self.shared, *body)
        for var, count in reversed(self.cubes):
            body = (For(var, count, body, label, space="cubes"),)
        return (*self.temporaries, *body)

    @classmethod
    def of(cls, loop: For) -> "Launch":
        cubes = [inner for inner in perfect_nest(loop) if inner.space == "cubes"]
        *shared, first = cubes[-1].body
        assert isinstance(first, For)
        units = [inner for inner in perfect_nest(first) if inner.space == "units"]
        allocs = tuple(s for s in shared if isinstance(s, Alloc))
        assert len(allocs) == len(shared)
        return cls(_axes(cubes), allocs, _axes(units), units[-1].body)


def _axes(loops: Sequence[For]) -> tuple[Axis, ...]:
    return tuple((loop.var, loop.count) for loop in loops)


def shared_bytes(s: Alloc) -> int:
    """Each array starts on a multiple of 16 bytes."""
    return -(-max(s.extent.constant or 0, 1) * s.buffer.dtype.size // 16) * 16


def is_launch(s: Statement) -> bool:
    return isinstance(s, For) and s.space == "cubes"


def launches(block: Block) -> Iterator[For]:
    for s in block:
        if isinstance(s, For) and is_launch(s):
            yield s
        else:
            for inner in blocks(s):
                yield from launches(inner)


def pieces(count: IndexLike, size: IndexLike) -> Index:
    """How many pieces of `size` cover `count`, which is not negative."""
    return div(index(count) + size - 1, size)


def points(axes: Sequence[Axis]) -> Index:
    return product(count for _, count in axes)


def locate(b: Builder, axes: Sequence[Axis], position: Index) -> None:
    """Binds the axes' variables to the point with that number."""
    for var, count in reversed(axes[1:]):
        rest = Var()
        b.add(Let(rest, div(position, count)), Let(var, position - count * rest))
        position = index(rest)
    if axes:
        b.add(Let(axes[0][0], position))
