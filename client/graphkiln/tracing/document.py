"""Writes the nodes that the results need as a trace's JSON.

Nodes have the sizes of one call. So that one kernel serves other calls too, each input's rows (and a 1-D input's
length) become a symbol, unless an op ties them to a width or stretches them from 1.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln.tracing.nodes import DTYPE_NAMES, ROW_OPS, DType, Node


@dataclass(frozen=True)
class Output:
    name: str
    node: Node
    dtype: DType
    over: Node | None = None  # the Input that it replaces


class _Size:
    """A set of axes that must be equal, as a union-find."""

    __slots__ = ("is_fixed", "parent", "value")

    def __init__(self, value: int, is_fixed: bool) -> None:
        self.value, self.is_fixed = value, is_fixed
        self.parent = self

    def root(self) -> "_Size":
        size = self
        while size.parent is not size:
            size.parent = size.parent.parent
            size = size.parent
        return size

    def tie(self, other: "_Size") -> None:
        mine, theirs = self.root(), other.root()
        mine.is_fixed |= theirs.is_fixed
        theirs.parent = mine


def _broadcast(a: _Size, b: _Size) -> _Size:
    for small, large in ((b.root(), a.root()), (a.root(), b.root())):
        if small.value == 1 and (small.is_fixed or large.value != 1):
            small.is_fixed = True
            return large
    a.tie(b)
    return a


def _sizes(node: Node, operands: Sequence[tuple[_Size, _Size]]) -> tuple[_Size, _Size]:
    if node.array is not None:
        return _Size(node.matrix[0], node.array.ndim < 2), _Size(node.matrix[1], node.array.ndim != 1)
    rows, cols = operands[0]
    if node.op in ROW_OPS:
        return rows, _Size(1, True)
    if node.op == "Transpose":
        return cols, rows
    if node.op == "MatMul":
        cols.tie(operands[1][0])
        return rows, operands[1][1]
    for other in operands[1:]:
        if node.op in ("RMSNorm", "LayerNorm", "Copy"):  # one operand has the node's shape, and mustn't stretch
            for pair in zip((rows, cols), other, strict=True):
                small, large = pair if node.op == "Copy" else pair[::-1]
                if large.value == 1 and not small.root().is_fixed:
                    large.tie(small)
        rows, cols = _broadcast(rows, other[0]), _broadcast(cols, other[1])
    return rows, cols


def live_nodes(roots: Iterable[Node]) -> list[Node]:
    """Operands first. Not recursive: an unrolled loop can be thousands of nodes deep."""
    order: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        if waiting := [operand for operand in stack[-1].operands if operand not in order]:
            stack += waiting[::-1]
        else:
            order[stack.pop()] = None
    return list(order)


def write(name: str, nodes: Sequence[Node], outputs: Sequence[Output]) -> dict[str, Any]:
    """`nodes` are the live ones."""
    sizes: dict[Node, tuple[_Size, _Size]] = {}
    for node in nodes:
        sizes[node] = _sizes(node, [sizes[operand] for operand in node.operands])
    for output in outputs:
        if output.over in sizes:
            for own, target in zip(sizes[output.node], sizes[output.over], strict=True):
                own.tie(target)
    symbols: dict[_Size, str] = {}

    def spell(size: _Size) -> int | str:
        root = size.root()
        return root.value if root.is_fixed else symbols.setdefault(root, f"R{len(symbols) or ''}")

    entries: dict[Node, dict[str, Any]] = {}
    for node in nodes:
        entry = entries[node] = {"id": len(entries), "op": node.op}
        if node.operands:
            entry["inputs"] = [entries[x]["id"] for x in (node.operands[:1] if node.op == "Copy" else node.operands)]
        if node.name:
            entry["name"] = node.name
        if node.dtype is not None:
            entry["dtype"] = DTYPE_NAMES[node.dtype.name]
        if node.op in ("Input", "Copy"):
            entry["rows"], entry["cols"] = map(spell, sizes[node])
        for key, scalar in zip(("scalar", "scalar2"), node.scalars, strict=False):
            entry[key] = str(scalar) if math.isinf(scalar) else scalar
    return {"format": "trace", "version": 1, "name": name, "nodes": _with_outputs(entries, outputs)}


def _with_outputs(entries: dict[Node, dict[str, Any]], outputs: Sequence[Output]) -> list[dict[str, Any]]:
    listed = list(entries.values())
    dtypes = {node.dtype for node in entries if node.dtype is not None}
    for output in outputs:
        entry = entries[output.node]
        is_taken = "name" in entry or "is_inplace" in entry
        precedes_target = output.over in entries and entry["id"] < entries[output.over]["id"]
        # The format infers dtypes by another rule than NumPy. Where they could differ, a Copy states ours.
        if dtypes != {output.dtype} or is_taken or precedes_target:
            entry = {"id": len(listed), "op": "Copy", "inputs": [entry["id"]], "dtype": DTYPE_NAMES[output.dtype.name]}
            listed.append(entry)
        if output.over in entries:
            entry |= {"is_inplace": True, "inplace_target_slot": entries[output.over]["id"]}
        else:
            entry |= {"name": output.name}
        entry["is_live_at_end"] = True
    return listed
