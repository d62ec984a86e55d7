"""Puts each block's steps in an order that its edges allow and that only the graph's structure decides.

The kernel id hashes the IR, so the order must not follow element ids, listed order or the names of temporaries.
Where several steps are ready, the one with the lowest structural hash goes first.
"""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphkiln_compiler.frontends.sdfg import syntax
from graphkiln_compiler.frontends.sdfg.dataflow import Access
from graphkiln_compiler.frontends.sdfg.declarations import Declarations
from graphkiln_compiler.frontends.sdfg.graph import (
    Assignment,
    Choice,
    Compute,
    Dataflow,
    Item,
    Loop,
    Memlet,
    Move,
    Step,
)
from graphkiln_compiler.frontends.sdfg.problems import Invalid, quote
from graphkiln_compiler.frontends.sdfg.types import ArrayType, PointerType, StructureType, TensorType, Type

Rename = Callable[[str], str]
_NO_EFFECT = ("element_id", "debug_info", "implementation_type")


def ordered(steps: Sequence[Step], accesses: Sequence[Access], key: Callable[[Step], str]) -> tuple[list[Step], bool]:
    """The steps in order, and whether `key` had a say in it."""
    position = {step: number for number, step in enumerate(steps)}
    waits_for = dict.fromkeys(steps, 0)
    unwritten: dict[Access, int] = {}
    writes: dict[Step, list[Access]] = defaultdict(list)
    for access in accesses:
        if writers := [step for step in access.writers if step in position]:
            unwritten[access] = len(writers)
            for step in writers:
                writes[step].append(access)
            for step in access.readers:
                if step in position:
                    waits_for[step] += 1
    ready = sorted((key(step), position[step]) for step in steps if not waits_for[step])
    order, chose = [], False
    while ready:
        chose |= len(ready) > 1
        order.append(steps[heapq.heappop(ready)[1]])
        for access in writes[order[-1]]:
            unwritten[access] -= 1
            for step in () if unwritten[access] else access.readers:
                if step in position:
                    waits_for[step] -= 1
                    if not waits_for[step]:
                        heapq.heappush(ready, (key(step), position[step]))
    if len(order) < len(steps):
        stuck = next(access for access, count in unwritten.items() if count)
        raise Invalid(f"its dataflow has a cycle, so {quote(stuck.data)} is never ready")
    return order, chose


def structural_key(root: list[Item], declared: Declarations) -> Callable[[Step], str]:
    """Hashes a step with each temporary's name replaced by a digest of all the ways that the graph uses it."""
    arguments = set(declared.arguments)
    names = dict.fromkeys(declared.containers, "")
    for _ in range(2):  # the second round tells apart temporaries whose neighbours differ
        uses: dict[str, list[str]] = defaultdict(list)
        for number, item in enumerate(_items(root)):
            for part in item.steps if isinstance(item, Dataflow) else (item,):
                met: list[str] = []
                shape = _digest(_shape(part, _renamer(names, arguments, met)))
                for order, name in enumerate(met):
                    uses[name].append(f"{number} {shape} {order}")
        names = {name: _digest([_type(declared.containers[name], lambda _: ""), sorted(uses[name])]) for name in names}
    rename = _renamer(names, arguments, [])
    return lambda step: _digest(_shape(step, rename))


def _renamer(names: dict[str, str], arguments: set[str], met: list[str]) -> Rename:
    def rename(name: str) -> str:
        if name in arguments or name not in names:
            return name
        met.append(name)
        return "%" + names[name]

    return rename


def _digest(shape: object) -> str:
    return hashlib.blake2b(ascii(shape).encode(), digest_size=10).hexdigest()


def _items(body: list[Item]) -> Iterator[Item]:
    stack = body[::-1]
    while stack:
        yield (item := stack.pop())
        if isinstance(item, Loop):
            stack += item.body[::-1]
        elif isinstance(item, Choice):
            stack += [inner for _, branch in item.branches for inner in branch][::-1]


def _shape(part: Step | Item, rename: Rename) -> object:
    if isinstance(part, Move):
        return [part.kind, _memlet(part.pointer, rename), _memlet(part.place, rename)]
    if isinstance(part, Assignment):
        return [rename(part.symbol), _tree(part.value.tree, rename)]
    if isinstance(part, Loop):
        h = part.header
        return h and [rename(h.variable), *[_tree(term.tree, rename) for term in (h.init, h.condition, h.update)]]
    if isinstance(part, Choice):
        return [_tree(condition.tree, rename) for condition, _ in part.branches if condition]
    if not isinstance(part, Compute):
        return None
    inputs = [(name, _memlet(part.inputs[name], rename)) for name in sorted(part.inputs)]
    outputs = [(name, sorted(_digest(_memlet(m, rename)) for m in part.outputs[name])) for name in sorted(part.outputs)]
    return [part.code, inputs, outputs, None if isinstance(part.code, int) else _json(part.fields, rename, 0)]


def _memlet(memlet: Memlet, rename: Rename) -> object:
    data = rename(memlet.data) if isinstance(memlet.data, str) else (memlet.data.text, memlet.data.dtype)
    return [data, _type(memlet.base, rename), [_tree(term.tree, rename) for term in memlet.subset]]


def _type(kind: Type | None, rename: Rename) -> object:
    if isinstance(kind, TensorType):
        return [kind.dtype, [_tree(term.tree, rename) for term in (*kind.shape, *kind.strides, kind.offset)]]
    if isinstance(kind, ArrayType):
        return [_type(kind.element, rename), _tree(kind.count.tree, rename)]
    if isinstance(kind, PointerType):
        return [_type(kind.pointee, rename)]
    return "structure" if isinstance(kind, StructureType) else kind


def _tree(tree: syntax.Tree, rename: Rename) -> object:
    if isinstance(tree, tuple):
        return [tree[0], *[_tree(operand, rename) for operand in tree[1:]]]
    return rename(tree) if isinstance(tree, str) else tree


def _json(value: Any, rename: Rename, depth: int) -> object:
    """A library node's fields, any string of which may be an expression."""
    if isinstance(value, str):
        return syntax.NAME.sub(lambda match: rename(match[0]), value)
    if isinstance(value, list) and depth < 3:
        return [_json(entry, rename, depth + 1) for entry in value]
    if isinstance(value, dict) and depth < 3:
        return [(key, _json(value[key], rename, depth + 1)) for key in sorted(value) if key not in _NO_EFFECT]
    return quote(value)
