"""An SDFG as it was read: well formed, with expressions parsed and each block's work in order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from graphkiln_compiler.frontends.sdfg.problems import Where
from graphkiln_compiler.frontends.sdfg.syntax import Term
from graphkiln_compiler.frontends.sdfg.types import Type
from graphkiln_compiler.ir.expressions import Const


@dataclass(eq=False, slots=True)
class Memlet:
    """An edge, with the container or constant at its far end."""

    data: str | Const
    base: Type
    subset: tuple[Term, ...]
    last: tuple[Term, ...] = ()  # in September 2025, the inclusive end of a range that starts at `subset`


@dataclass(eq=False, slots=True)
class Compute:
    """A tasklet, whose `code` is a number, or a library node."""

    where: Where
    code: int | str
    fields: dict[str, Any]
    inputs: dict[str, Memlet] = field(default_factory=dict)
    outputs: dict[str, list[Memlet]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Move:
    """An edge between two access nodes. `place` is the end that the subset addresses, `pointer` the other.

    "reference" is `pointer = &place`, "load" is `pointer = place` and "store" is `place = pointer`.
    """

    where: Where
    kind: Literal["reference", "load", "store"]
    pointer: Memlet
    place: Memlet


Step: TypeAlias = Compute | Move


@dataclass(eq=False, slots=True)
class Dataflow:
    steps: list[Step]


@dataclass(eq=False, slots=True)
class Assignment:
    where: Where
    symbol: str
    value: Term


@dataclass(eq=False, slots=True)
class Exit:
    kind: str  # "break", "continue" or "return"


@dataclass(eq=False, slots=True)
class Header:
    variable: str
    init: Term
    condition: Term
    update: Term


@dataclass(eq=False, slots=True)
class Loop:
    where: Where
    header: Header | None  # a `while` has none
    body: list[Item] = field(default_factory=list)
    written: set[str] = field(default_factory=set)  # the scalars and pointers that the body assigns
    exits: set[str] = field(default_factory=set)  # the kinds of `Exit` that act on this loop
    innermost: bool = True


@dataclass(eq=False, slots=True)
class Choice:
    where: Where
    branches: list[tuple[Term | None, list[Item]]]  # a last condition of None always holds
    written: set[str]


Item: TypeAlias = Dataflow | Assignment | Exit | Loop | Choice
