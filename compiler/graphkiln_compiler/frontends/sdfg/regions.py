"""Typed memory, and pointers into it.

Memory never changes its type, and a pointer is never a number: it is a region, which a selector names at run time
where need be, and an offset in that region's elements. A structure is one region per member.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from graphkiln_compiler.frontends.sdfg.types import PointerType, Type
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import op, select
from graphkiln_compiler.ir.index import ZERO, Index, index
from graphkiln_compiler.ir.statements import Alias
from graphkiln_compiler.ir.types import Buffer


@dataclass(eq=False)
class Region:
    number: int  # its selector, from 1; members follow their structure
    element: Type  # never an array
    buffers: tuple[Buffer, ...]  # a scalar's values, or a pointer's selectors and offsets
    members: tuple[tuple[Region, Index], ...] = ()  # each with its element count in one structure
    on_heap: bool = False
    scope: object = None  # the block that allocates it, if no pointer to it outlives that block
    freed: bool = False

    def holds(self, element: Type) -> bool:
        both_pointers = isinstance(element, PointerType) and isinstance(self.element, PointerType)
        return both_pointers or self.element == element

    def leaves(self, count: Index) -> Iterator[tuple[Buffer, Index]]:
        """Each buffer, with its extent when the region has `count` elements."""
        for buffer in self.buffers:
            yield buffer, count
        for member, each in self.members:
            yield from member.leaves(count * each)


@dataclass(frozen=True)
class Pointer:
    regions: tuple[Region, ...]
    selector: Index | None = None  # None if it surely points into the one region
    offset: Index = ZERO

    @property
    def number(self) -> Index:
        return index(self.regions[0].number) if self.selector is None else self.selector

    def moved(self, distance: Index) -> Pointer:
        return Pointer(self.regions, self.selector, self.offset + distance) if distance.terms else self

    def member(self, position: int) -> Pointer:
        """All regions must hold the same structure."""
        first = self.regions[0]
        inner, each = first.members[position]
        selector = None if self.selector is None else self.selector + (inner.number - first.number)
        return Pointer(tuple(region.members[position][0] for region in self.regions), selector, self.offset * each)

    def holding(self, element: Type) -> Pointer:
        """Leaves out the regions of other types. To point into one of those is then a fault."""
        kept = tuple(region for region in self.regions if region.holds(element))
        return self if len(kept) == len(self.regions) else replace(self, regions=kept)

    def buffer(self, b: Builder, part: int = 0) -> Buffer:
        choices = tuple(region.buffers[part] for region in self.regions)
        if self.selector is None:
            return choices[0]
        first = self.regions[0].number
        position = self.selector - first
        if self.regions[-1].number - first != len(choices) - 1:
            position = index(-1)
            for choice, region in enumerate(self.regions):
                position = b.index(select(op("eq", self.selector, index(region.number)), index(choice), position))
        b.add(Alias(buffer := Buffer(choices[0].dtype), position, choices))
        return buffer

    def may_overlap(self, other: Pointer) -> bool:
        return any(region in other.regions for region in self.regions)
